/* A reply of messages.  One that is short goes whole, so that a failure can
 * still be its status; a longer one is streamed. */
#ifndef MQ_HTTP_MESSAGE_WRITER_H
#define MQ_HTTP_MESSAGE_WRITER_H

#include "cli/output_format.h"
#include "exchange.h"

/* All zeros but for the first four. */
struct spout {
	struct exchange *exchange;
	const char *type;

	/* If set, it is called just before the headers go out. */
	int (*begin)(void *arg, struct mq_error *);
	void *arg;

	bool streaming;
	struct mq_buf held;
	struct mq_output output;
};

int spout_add(struct spout *s, struct mq_bytes bytes, struct mq_error *e);

/* Its envelope, and a newline. */
int spout_add_message(struct spout *s, const struct mq_message *message,
    struct mq_error *e);

/* Send what is held, as part of a stream; or as the end of the reply. */
int spout_flush(struct spout *s, struct mq_error *e);
int spout_finish(struct spout *s, struct mq_error *e);

void spout_free(struct spout *s);

/* Fails if the client has gone or we are stopping. */
int check_wanted(const struct exchange *x, struct mq_error *e);

/* After a fetch or a take found nothing, wait for news until the deadline.
 * Returns 1 if the client has gone or we are stopping. */
int await_news(struct mq *mq, struct mq_consumer *consumer, int64_t deadline_us,
    struct mq_error *e);

#endif
