/* A copy of a consumer's options that owns all that they point to.  A consumer
 * may still be opening or closing when the client that asked for it is gone. */
#ifndef MQ_SERVER_CORE_CONSUMER_COPY_H
#define MQ_SERVER_CORE_CONSUMER_COPY_H

#include "server/core/server.h"

/* It starts as zeros, and must not move once it is filled. */
struct mq_consumer_copy {
	struct mq_consumer_options options;
	struct mq_buf bookmarks;
	uint64_t missed;
	void *memory;
	size_t reserved;
	size_t for_queues; /* the part of that for the consumer's queues */
};

/* Copy the options, and count them and their consumer against --max-memory.
 * Call mq_consumer_copy_free even after a failure. */
int mq_consumer_copy(struct mq_consumer_copy *copy, struct mq_server *server,
    const struct mq_consumer_options *options, struct mq_error *e);
void mq_consumer_copy_free(struct mq_consumer_copy *copy,
    struct mq_server *server);

/* Count any queues that the consumer has gained. */
int mq_consumer_copy_count(struct mq_consumer_copy *copy,
    struct mq_server *server, const struct mq_consumer *consumer,
    struct mq_error *e);

#endif
