/* The state of one of the append batcher's threads: its handle on the store,
 * and a cache of open producers. */
#ifndef MQ_SERVER_APPEND_THREAD_H
#define MQ_SERVER_APPEND_THREAD_H

#include <pthread.h>

#include "server/append_batcher.h"

#define MQ_CACHED_PRODUCERS 32

STAILQ_HEAD(mq_append_requests, mq_append_request);

/* Used by one thread at a time, except that any thread may call
 * mq_append_thread_flush. */
struct mq_append_thread {
	struct mq_gateway_store *store;
	int64_t due_us;
	_Atomic uint64_t flushed; /* the last serial that is on disk */

	/* Counts failed flushes that a ticket needed. */
	_Atomic uint64_t failures;

	pthread_mutex_t lock; /* protects the fields below */
	uint64_t serial;      /* numbers the writes with a deferred flush */
	struct mq_error failure;
	struct mq *mq;
	int64_t used_us;
	bool confirmed; /* it has flushed since used_us */
	size_t count;
	struct mq_cached_producer
	    *producers[MQ_CACHED_PRODUCERS]; /* most recently used first */
};

#define MQ_APPEND_THREAD_INITIALIZER(served)           \
	{                                              \
		.store = (served), .due_us = MQ_NEVER, \
		.lock = PTHREAD_MUTEX_INITIALIZER      \
	}

/* Store the requests in order, and call done for each. */
void mq_append_thread_store(struct mq_append_thread *appender,
    struct mq_append_requests *requests);

/* mq_append_thread_flush_if_due flushes the handle when a flush is due or after
 * a short idle time, and closes it after a long one.  Failures go to the
 * observer. mq_append_thread_due returns when to call it, on the steady clock.
 */
int64_t mq_append_thread_due(const struct mq_append_thread *appender);
void mq_append_thread_flush_if_due(struct mq_append_thread *appender);

/* Wait until the ticket's write is on disk.  Fails if any deferred flush of
 * that append thread has failed since the write. */
int mq_append_thread_flush(const struct mq_flush_ticket *ticket,
    struct mq_error *e);

int mq_append_thread_close(struct mq_append_thread *appender,
    struct mq_error *e);

#endif
