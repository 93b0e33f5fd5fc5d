/* The gateway, and one client of it.  Any failure ends the session. */
#ifndef STOMP_SESSION_H
#define STOMP_SESSION_H

#include "link.h"
#include "mapping.h"
#include "server/deferred_flush.h"

struct server {
	struct mq_gateway gateway;
	uint64_t max_body, max_transaction, max_subscriptions, attempts;
	int64_t lease_us, backoff_us;

	_Atomic uint64_t subscriptions;
	pthread_t sweeper;
	int sweeper_stop_fd;
};

struct session {
	struct server *server;
	struct link link;
	struct parser parser;
	struct mq_pass pass;
	enum {
		GREETING,
		CONNECTED,
		DISCONNECTED
	} stage;
	struct mq_buf scratch;
	bool told; /* its ERROR is queued */

	struct mq_buf sends; /* packed; all for one producer, and not stored */
	struct mq_deferred_flush unflushed; /* SENDs that are stored */
	struct mq_buf
	    receipts; /* the ids of those not yet sent, a NUL after each */
	bool awaits_answers; /* one of them is for an ACK or a NACK */

	LIST_HEAD(, subscription) subscriptions;
	size_t subscription_count;
	uint64_t last_number; /* of a subscription */
	char *client_id;      /* or NULL */

	LIST_HEAD(, transaction) transactions;
	size_t transaction_count, transaction_bytes;
};

int session_serve(void *server, const struct mq_guest *guest,
    struct mq_error *e);
void session_refuse(const struct mq_stream *stream, const struct mq_error *why);

/* Queue the RECEIPTs that are due and the ERROR, unless an ERROR has been.  The
 * receipt may be NULL. */
void session_tell(struct session *s, const char *receipt,
    const struct mq_error *e);

/* sends.c: SENDs gather until another frame comes, or the input pauses.  They
 * are then stored, and their receipts are added.  sends_store leaves the flush
 * to receipts_send; sends_finish is for the end of the input. */
int sends_add(struct session *s, const struct send *send, struct mq_error *e);
int sends_store(struct session *s, struct mq_error *e);
int sends_finish(struct session *s, struct mq_error *e);

/* receipts.c.  The id may be NULL.  Sending waits until all that they promise
 * is flushed; if that fails, the client gets ERROR instead. */
void receipts_add(struct session *s, const char *id);
int receipts_send(struct session *s, struct mq_error *e);

#endif
