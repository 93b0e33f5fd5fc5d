/*
 * One client's connection.
 *
 * The packets that arrive together form a batch.  Its input is paused while the
 * batch goes through these steps, skipping those that it does not need: write
 * the records that its messages depend on, append the messages, flush the
 * records, and reply.  Deliveries go on meanwhile.
 *
 * An error with the status EX_PROTOCOL has an MQTT reason as its code.
 */
#ifndef MQ_MQTT_CLIENT_H
#define MQ_MQTT_CLIENT_H

#include "server.h"

#define RECEIVE_MAX 1024
#define ALIASES_MAX 64
#define BATCH_TOPICS_MAX 255

/* A packet's place in the order of replies.  For a PUBLISH it is also the
 * message, whose key, headers, unique id and perhaps body lie one after another
 * in the batch's text, starting at the offset "at". */
struct item {
	enum mqtt_type reply; /* or 0 for none */
	uint16_t packet_id;
	uint8_t reason;

	uint8_t append; /* its place among the batch's appends, from 1; or 0 */
	uint32_t rank;	/* its place among that append's messages */
	uint32_t at, key_size, headers_size, unique_size;
	struct mq_bytes body; /* data is NULL if the body is in the text */
	struct message *retained, *replaced; /* references, or NULL */
};

struct batch {
	struct mq_buf items, text, appends, messages;
	struct mq_shared *input; /* keeps the packets' bytes, or is NULL */
	uint8_t slots[512];	 /* a hash table of places among the appends */
	size_t appending;	 /* how many appends are in progress */
	size_t held;		 /* the memory that is counted for it */
	struct mqtt_packet packet;   /* a CONNECT or SUBSCRIBE in progress */
	struct subscribing *filters; /* of that SUBSCRIBE */
	struct mq_buf last_reply;    /* a CONNACK, SUBACK or UNSUBACK */

	bool closed;	  /* it takes no more packets */
	bool deferred;	  /* nor the present one, which starts the next batch */
	bool suspended;	  /* the last packet's handler will call batch_run */
	bool must_save;	  /* save the session's progress */
	bool must_write;  /* write the state log before the messages */
	bool must_sync;	  /* flush the state log before replying */
	bool should_sync; /* as must_sync, but tolerate a full disk */
	bool ends;	  /* close the connection after replying */

	struct mq_error failure; /* why it ends; status is 0 if there is none */
};

struct mqtt_client {
	struct mqtt_server *server; /* NULL if it was refused at once */
	struct mq_connection *connection;
	struct mqtt_session *session; /* NULL before CONNECT and at the end */
	uint8_t version;
	bool accepted; /* CONNACK has been sent */
	uint32_t max_packet;

	struct batch *batch;
	struct waiter waiter; /* for the batch */
	struct mq_buf *aliases;
	size_t alias_bytes;

	size_t window, unacked; /* messages in flight on this connection */
	bool has_unsent;	/* some in flight have yet to be sent on it */
	struct waiter saving;	/* they wait for the session's progress */
	bool woken;
	bool has_credit; /* it may send one message without having room */
	TAILQ_ENTRY(mqtt_client) link;
};

/* client.c */
extern const struct mq_protocol mqtt_protocol;

/* The MQTT reason code with which to report an error. */
enum mqtt_reason reason_of(const struct mq_error *e);

/* Fail unless the client has the right to the topic, or for ANY_TOPIC to some
 * topic. */
int client_need(const struct mqtt_client *c, unsigned int right,
    const char *topic, struct mq_error *e);

/* Set topic to the mq topic of an MQTT name or filter, and check the right. */
int client_authorize(const struct mqtt_client *c, unsigned int right,
    struct mq_bytes name, char topic[MQ_NAME_MAX + 1], struct mq_error *e);

/* Leave the session and close the connection; why is NULL for a clean end. */
void client_end(struct mqtt_client *c, const struct mq_error *why);

/* Add a reply that has only a packet id and a reason. */
void batch_add_reply(struct batch *b, enum mqtt_type type, uint16_t packet_id,
    enum mqtt_reason reason);

/* For a handler: if the batch has messages or replies, leave the packet for the
 * next batch and return true. */
bool batch_defer(struct batch *b);

/* For a handler that must wait: keep the packet in the batch. */
int batch_suspend(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e);

/* End the connection with this error, unless it has one, after the replies. */
void batch_fail(struct batch *b, const struct mq_error *why);

/* Start the batch's steps, or go on with those after the appends.  With a
 * failure, the connection ends after them. */
void batch_run(struct mqtt_client *c, const struct mq_error *failure);
void batch_appended(struct mqtt_client *c);

/* connect.c */
int handle_connect(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e);
int handle_disconnect(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e);

/* publish.c */
int handle_publish(struct mqtt_client *c, struct mqtt_packet *p,
    struct mq_error *e);
void handle_pubrel(struct mqtt_client *c, const struct mqtt_packet *p);

/* Append the batch's messages, and then call batch_appended. */
void publish_append(struct mqtt_client *c);

/* Apply the results of the appends to the retained messages, the receipts and
 * the replies.  The replies end before the first message that failed. */
void publish_finish(struct mqtt_client *c);

/* subscribe.c */
int handle_subscribe(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e);
int handle_unsubscribe(struct mqtt_client *c, struct mqtt_packet *p,
    struct mq_error *e);
void subscribing_free(struct subscribing *filters);

/* deliver.c.  handle_ack takes a PUBACK, PUBREC or PUBCOMP. */
int handle_ack(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e);
void deliver(struct mqtt_client *c);

/* Have deliver called later in this turn, or cancel that. */
void deliver_soon(struct mqtt_client *c, bool woken);

/* Save the progress of the client's session, and of its shares. */
void client_save(struct mqtt_client *c);

#endif
