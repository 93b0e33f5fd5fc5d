/*
 * A message in memory, and the mapping between MQTT's properties and mq's
 * headers.
 */
#ifndef MQ_MQTT_MESSAGE_H
#define MQ_MQTT_MESSAGE_H

#include "model/bookmark.h"
#include "model/message.h"
#include "packet.h"

/* Reference-counted.  The server's lock protects the count. */
struct message {
	size_t refs, size;
	struct mq_bytes name, headers, body;
	struct mq_bytes origin; /* publisher's session key, for No Local */
	int64_t time_us, expires_us;

	/* The position is 0 unless the message was read from the log. */
	struct mq_bookmark place;

	uint8_t qos;
	bool retain;
};

/* Add the headers that represent a PUBLISH's properties, QoS and retain flag.
 * The origin may be absent. */
void message_add_headers(struct mq_buf *headers, const struct mqtt_message *m,
    struct mq_bytes origin);

/* Make a message with one reference, copying the name and m's headers, body and
 * time.  Returns NULL if out of memory. */
struct message *message_make(struct mq_bytes name, const struct mq_message *m);
struct message *message_ref(struct message *message);
void message_unref(struct message *message);

/* Add the MQTT 5 properties that the message's headers represent.  Headers that
 * MQTT cannot carry are left out. */
void message_add_properties(const struct message *message, int64_t now_us,
    struct mq_buf *out);

/* A message as it is kept in the state log.  Decoding returns NULL and marks
 * the decoder bad on failure. */
void message_encode(const struct message *message, struct mq_buf *out);
struct message *message_decode(struct mq_decoder *d);

#endif
