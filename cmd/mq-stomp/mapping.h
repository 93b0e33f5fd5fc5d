/*
 * The mapping between STOMP's destinations and headers and mq's topics and
 * messages.
 */
#ifndef STOMP_MAPPING_H
#define STOMP_MAPPING_H

#include "frame.h"
#include "mq.h"

struct destination {
	bool is_queue;
	const char *topic; /* points into the frame */
};

int destination_of(const struct frame *f, struct destination *d,
    struct mq_error *e);

/* A parsed SEND.  It points into the frame, or into a buffer of packed
 * sends. */
struct send {
	const char *topic;
	int64_t delay_us;
	struct mq_message message;

	/* Set by send_unpack: the topic and the delay as one string of bytes.
	 */
	struct mq_bytes producer;
};

/* Parse a SEND frame.  The message's headers are built in scratch. */
int send_of(const struct frame *f, struct send *s, struct mq_buf *scratch,
    struct mq_error *e);

/* send_pack appends a copy of a send to a buffer, so that it outlives its
 * frame.  send_unpack decodes the next one, or returns false at the end. */
void send_pack(struct mq_buf *to, const struct send *s);
bool send_unpack(struct mq_decoder *d, struct send *s);

/* Append the rest of a MESSAGE frame: the message's own headers and its
 * body. */
void message_add(struct mq_buf *to, enum version version,
    const struct mq_message *m);

#endif
