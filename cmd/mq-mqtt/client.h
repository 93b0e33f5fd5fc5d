/*
 * One client's connection, served by its own thread.  Call these functions
 * without the server's lock.  An error with the status EX_PROTOCOL has an MQTT
 * reason as its code.
 */
#ifndef MQ_MQTT_CLIENT_H
#define MQ_MQTT_CLIENT_H

#include "server.h"
#include "server/login.h"

#define RECEIVE_MAX 1024
#define ALIASES_MAX 64
#define WINDOW_MAX 1024 /* messages in flight to a client */
#define OUTPUT_BYTES (64 * MQ_KIB)

/* Publications to one topic that have been read but not yet stored. */
struct mqtt_batch {
	char topic[MQ_NAME_MAX + 1];
	struct mq_buf items, text, messages;
};

struct mqtt_client {
	struct mqtt_server *server;
	const struct mq_daemon_client *guest;
	struct mq_login login;
	struct mqtt_connection connection;
	struct mqtt_session *session; /* NULL until CONNECT is accepted */
	uint8_t version;
	uint32_t max_packet;
	int64_t timeout_us; /* longest wait for a packet; 0 for no limit */
	/* On the steady clock: when the last packet came, when a quota pause
	 * ends, and when to retry a failed read of the backlog. */
	int64_t last_packet_us, resume_us, retry_us;
	bool ended;

	struct mq_buf in, out, scratch;
	size_t written;
	size_t replies;	  /* reply bytes since the output was last empty */
	size_t cleared;	  /* output bytes that are safe to send */
	bool must_save;	  /* save the session's progress before sending */
	bool must_sync;	  /* flush the state log before sending */
	bool should_sync; /* as must_sync, but tolerate a full disk */
	bool must_await;  /* write the state log before storing the batch */
	/* Messages that the output acknowledges, and that still need a
	 * flush. */
	struct mq_deferred_flush unflushed;
	struct mqtt_batch batch;
	struct mq_buf *aliases;
	size_t unacked; /* in-flight messages sent on this connection */
	bool resending;
};

/* The daemon's callbacks: serve a connection to its end, or turn it away. */
int client_serve(void *server, const struct mq_daemon_client *guest,
    struct mq_error *e);
void client_refuse(const struct mq_stream *stream, const struct mq_error *why);

/* Write the state records that the batch depends on, without a flush. */
int client_write_state(struct mqtt_client *c, struct mq_error *e);

/* Store and flush everything that the pending output acknowledges. */
int client_make_durable(struct mqtt_client *c, struct mq_error *e);

/* The MQTT reason code with which to report an error. */
enum mqtt_reason reason_of(const struct mq_error *e);

/* Set topic to the mq topic of an MQTT name or filter.  Fails unless the client
 * has the given right to that topic. */
int client_authorize(const struct mqtt_client *c, unsigned int right,
    struct mq_bytes name, char topic[MQ_NAME_MAX + 1], struct mq_error *e);

/* connect.c */
int handle_connect(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e);
int handle_disconnect(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e);

/* publish.c.  The batch points into a PUBLISH packet, so the packet's bytes
 * must stay valid until the batch is stored. */
int handle_publish(struct mqtt_client *c, struct mqtt_packet *p,
    struct mq_error *e);
int handle_pubrel(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e);

/* Store the batch and queue its acknowledgements.  batch_store leaves the flush
 * to client_make_durable, so that all batches from one read share a flush; use
 * batch_finish for the last batch of the read. */
int batch_store(struct mqtt_client *c, struct mq_error *e);
int batch_finish(struct mqtt_client *c, struct mq_error *e);

/* After a failed flush, mark every QoS 2 receipt as not stored, so that its
 * message is stored again if the client resends it. */
void receipts_mark_unstored(struct mqtt_client *c);

/* subscribe.c */
int handle_subscribe(struct mqtt_client *c, struct mqtt_packet *p,
    struct mq_error *e);
int handle_unsubscribe(struct mqtt_client *c, struct mqtt_packet *p,
    struct mq_error *e);

/* deliver.c.  deliver() adds queued messages to the output, and returns 1 if it
 * should be called again once the output has been written.  handle_ack takes a
 * PUBACK, PUBREC or PUBCOMP. */
int deliver(struct mqtt_client *c, struct mq_error *e);
int handle_ack(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e);

#endif
