/*
 * The gateway's settings, and one client's session.  Any failure ends the
 * session with an ERROR frame.
 */
#ifndef STOMP_SESSION_H
#define STOMP_SESSION_H

#include "connection.h"
#include "mapping.h"
#include "server/deferred_flush.h"

struct stomp_server {
	struct mq_gateway gateway;
	uint64_t max_body, max_transaction, max_subscriptions, attempts;
	int64_t lease_us, backoff_us;

	_Atomic uint64_t subscriptions;
	pthread_t sweeper;
	int sweeper_stop_fd;
};

struct stomp_session {
	struct stomp_server *server;
	struct stomp_connection connection;
	struct stomp_parser parser;
	struct mq_login login;
	enum {
		CONNECTING,
		CONNECTED,
		DISCONNECTED
	} stage;
	struct mq_buf scratch;
	bool error_sent; /* an ERROR frame has been queued */

	/* Packed SENDs that are not stored yet, all with the same topic and
	 * delay. */
	struct mq_buf sends;
	struct mq_deferred_flush unflushed; /* stored SENDs that need a flush */
	struct mq_buf receipts; /* ids of RECEIPTs to send, a NUL after each */
	bool awaits_acks; /* one of those receipts is for an ACK or NACK */

	LIST_HEAD(, stomp_subscription) subscriptions;
	size_t subscription_count;
	uint64_t last_number; /* the last number given to a subscription */
	char *client_id;      /* or NULL */

	LIST_HEAD(, transaction) transactions;
	size_t transaction_count, transaction_bytes;
};

int session_serve(void *server, const struct mq_daemon_client *guest,
    struct mq_error *e);
void session_refuse(const struct mq_stream *stream, const struct mq_error *why);

/* Queue the pending RECEIPTs and then an ERROR frame, unless an ERROR has
 * already been queued.  The receipt may be NULL. */
void session_send_error(struct stomp_session *s, const char *receipt,
    const struct mq_error *e);

/* sends.c.  SENDs are collected until another kind of frame arrives or the
 * input pauses.  They are then stored together, and their receipts are added.
 * sends_store leaves the flush to receipts_send; use sends_finish when the
 * input is used up. */
int sends_add(struct stomp_session *s, const struct send *send,
    struct mq_error *e);
int sends_store(struct stomp_session *s, struct mq_error *e);
int sends_finish(struct stomp_session *s, struct mq_error *e);

/* receipts.c.  receipts_add ignores a NULL id.  receipts_send waits until
 * everything that the receipts acknowledge is flushed; if the flush fails, the
 * client gets an ERROR instead. */
void receipts_add(struct stomp_session *s, const char *id);
int receipts_send(struct stomp_session *s, struct mq_error *e);

#endif
