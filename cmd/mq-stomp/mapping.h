/* Between STOMP's destinations and headers, and mq's topics and messages. */
#ifndef STOMP_MAPPING_H
#define STOMP_MAPPING_H

#include "frame.h"
#include "mq.h"

struct destination {
	bool is_queue;
	const char *topic; /* in the frame */
};

int destination_of(const struct frame *f, struct destination *d,
    struct mq_error *e);

/* A SEND.  It borrows all its bytes. */
struct send {
	const char *topic;
	int64_t delay_us;
	const char *receipt; /* or NULL */
	struct mq_message message;
};

/* Its headers are kept in scratch. */
int send_of(const struct frame *f, struct send *s, struct mq_buf *scratch,
    struct mq_error *e);

/* To keep sends, in a buffer; and to take the first off what was kept. */
void send_pack(struct mq_buf *to, const struct send *s);
bool send_unpack(struct mq_decoder *d, struct send *s);

/* The headers that are the message's own, and its body. */
void message_add(struct mq_buf *to, enum version version,
    const struct mq_message *m);

#endif
