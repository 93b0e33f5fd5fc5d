/* One flush for several append requests.  This is for a client whose requests
 * must be stored one after another, or who may ask for a receipt later.  Set
 * defer_flush in each request, add the request to this set once it is done, and
 * wait on the set before acknowledging any of them. */
#ifndef MQ_SERVER_DEFERRED_FLUSH_H
#define MQ_SERVER_DEFERRED_FLUSH_H

#include "server/append_batcher.h"

/* A set of all zeros is empty.  It has room for a ticket from each of the
 * batcher's append threads and one more, and must not outlive them. */
struct mq_deferred_flush {
	size_t count;
	struct mq_flush_ticket tickets[MQ_APPEND_THREADS_MAX + 1];
};

void mq_deferred_flush_add(struct mq_deferred_flush *set,
    const struct mq_append_request *request);

/* Flush everything that was added, and empty the set.  After a failure, any of
 * those messages may be lost. */
int mq_deferred_flush_wait(struct mq_deferred_flush *set, struct mq_error *e);

#endif
