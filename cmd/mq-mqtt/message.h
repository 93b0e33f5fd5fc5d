/* A message in memory, and how MQTT's properties stand in its headers. */
#ifndef MQ_MQTT_MESSAGE_H
#define MQ_MQTT_MESSAGE_H

#include "model/bookmark.h"
#include "model/message.h"
#include "packet.h"

/* Its holds are counted under the server's lock. */
struct note {
	size_t holds, size;
	struct mq_bytes name, headers, body;
	struct mq_bytes origin; /* a client that does not want it back */
	int64_t time_us, expires_us;

	/* Position 0 unless it was read from the log. */
	struct mq_bookmark place;

	uint8_t qos;
	bool retain;
};

/* The origin may be absent. */
void note_add_headers(struct mq_buf *headers, const struct mqtt_message *m,
    struct mq_bytes origin);

/* Copy the message's headers, body and time.  NULL if there is no memory. */
struct note *note_make(struct mq_bytes name, const struct mq_message *m);
struct note *note_hold(struct note *n);
void note_drop(struct note *n);

/* Headers that MQTT cannot carry are left out. */
void note_add_properties(const struct note *n, int64_t now_us,
    struct mq_buf *out);

void note_encode(const struct note *n, struct mq_buf *out);
struct note *note_decode(struct mq_decoder *d);

#endif
