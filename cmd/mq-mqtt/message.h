/*
 * A message in memory, and the mapping between MQTT's properties and mq's
 * headers.
 */
#ifndef MQ_MQTT_MESSAGE_H
#define MQ_MQTT_MESSAGE_H

#include "packet.h"
#include "server/core/connection.h"

/* A message has one of three forms.  A view is on the stack, and points into
 * bytes that others own.  A kept message has a copy of them.  A reference has
 * no bytes, and stands for a message in the log. */
struct message {
	struct mqtt_server *server;
	size_t refs; /* 0 for a view */
	size_t size;
	struct mq_shared *shared; /* holds a kept message and its bytes */
	struct message *kept;	  /* of a view, once it has been kept */

	struct mq_bytes name, headers, body;
	struct mq_bytes origin; /* publisher's session key, for No Local */
	int64_t time_us, expires_us;
	uint8_t qos;
	bool retain;

	bool logged; /* it was read from the log, and has an id */
	bool gone;   /* it is a reference to a message that has expired */
	bool copied; /* it was restored from a copy in a session's record */
	struct mq_id id;
	struct mq_bookmark place; /* its position is 0 after a restart */
};

static inline bool
message_needs_loading(const struct message *message)
{
	return message->shared == NULL && !message->gone;
}

/* Add the headers that represent a PUBLISH's properties, QoS and retain flag.
 * The origin may be absent. */
void message_add_headers(struct mq_buf *headers, const struct mqtt_message *m,
    struct mq_bytes origin);

/* Make a view of m, which is from the log unless the place is NULL.  Call
 * message_unref on it afterwards. */
void message_view(struct message *view, struct mqtt_server *s,
    struct mq_bytes name, const struct mq_message *m,
    const struct mq_bookmark *place);

/* These return a message that needs message_unref, or NULL if out of memory.
 * message_keep copies a view once, and shares any other form.  message_make
 * copies a message that is not from the log, and is named by its key. */
struct message *message_keep(struct message *message);
struct message *message_make(struct mqtt_server *s, const struct mq_message *m);
struct message *message_reference(const struct message *message);
void message_unref(struct message *message); /* accepts NULL */

/* Add the MQTT 5 properties that the message's headers represent.  Headers that
 * MQTT cannot carry are left out. */
void message_add_properties(const struct message *message, int64_t now_us,
    struct mq_buf *out);

/* A message as it is kept in the state log.  Decoding returns NULL and marks
 * the decoder bad on failure. */
void message_encode(const struct message *message, struct mq_buf *out);
struct message *message_decode(struct mqtt_server *s, struct mq_decoder *d);

#endif
