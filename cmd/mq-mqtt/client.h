/* A connection, in its own thread.  These are called without the server's lock.
 * A failure with the status EX_PROTOCOL has MQTT's reason as its code. */
#ifndef MQ_MQTT_CLIENT_H
#define MQ_MQTT_CLIENT_H

#include "server.h"
#include "server/login.h"

#define RECEIVE_MAX 1024
#define ALIASES_MAX 64
#define WINDOW_MAX 1024 /* messages in flight to a client */
#define OUTPUT_BYTES (64 * MQ_KIB)

/* Publications to one topic that have been read, and are yet to be stored. */
struct batch {
	char topic[MQ_NAME_MAX + 1];
	struct mq_buf items, text, messages;
};

struct client {
	struct server *server;
	const struct mq_guest *guest;
	struct mq_pass pass;
	struct presence presence;
	struct session *session; /* NULL until it is accepted */
	uint8_t version;
	uint32_t max_packet;
	int64_t patience_us; /* for its next packet; 0 for no limit */
	int64_t heard_us, resume_us, retry_us; /* on the steady clock */
	bool ended;

	struct mq_buf in, out, scratch;
	size_t written;
	size_t replies;	  /* bytes of them since the output was last empty */
	size_t cleared;	  /* output that waits for nothing to be stored */
	bool must_save;	  /* its progress, before more is written */
	bool must_sync;	  /* the ledger, likewise */
	bool should_sync; /* the same, unless the disk is full */
	bool must_await;  /* the ledger's writes, before the batch is stored */
	struct mq_deferred_flush
	    unflushed; /* messages that the output acknowledges */
	struct batch batch;
	struct mq_buf *aliases;
	size_t unanswered; /* flights that were sent on this connection */
	bool resending;
};

int client_serve(void *server, const struct mq_guest *guest,
    struct mq_error *e);
void client_refuse(const struct mq_stream *stream, const struct mq_error *why);

/* Write the records that the batch depends on, without waiting for a flush. */
int client_record(struct client *c, struct mq_error *e);

/* Store and flush all that the output promises. */
int client_secure(struct client *c, struct mq_error *e);

enum mqtt_reason reason_of(const struct mq_error *e);

/* Set the topic of a name or filter, if the client has that right to it. */
int client_need(const struct client *c, unsigned int right,
    struct mq_bytes name, char topic[MQ_NAME_MAX + 1], struct mq_error *e);

/* connect.c */
int take_connect(struct client *c, const struct mqtt_packet *p,
    struct mq_error *e);
int take_disconnect(struct client *c, const struct mqtt_packet *p,
    struct mq_error *e);

/* publish.c.  The packet's bytes must last until the batch is stored. */
int take_publish(struct client *c, struct mqtt_packet *p, struct mq_error *e);
int take_release(struct client *c, const struct mqtt_packet *p,
    struct mq_error *e);

/* Store the batch and queue its acknowledgements.  batch_store leaves the flush
 * to client_secure, so that the batches of one read share it; batch_finish is
 * for the last of them. */
int batch_store(struct client *c, struct mq_error *e);
int batch_finish(struct client *c, struct mq_error *e);

/* After a failed flush: have each QoS 2 message stored again if it is resent.
 */
void receipts_doubt(struct client *c);

/* subscribe.c */
int take_subscribe(struct client *c, struct mqtt_packet *p, struct mq_error *e);
int take_unsubscribe(struct client *c, struct mqtt_packet *p,
    struct mq_error *e);

/* deliver.c.  The first returns 1 if it should be called again once the output
 * has been written. */
int deliver(struct client *c, struct mq_error *e);
int take_answer(struct client *c, const struct mqtt_packet *p,
    struct mq_error *e);

#endif
