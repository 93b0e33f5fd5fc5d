/* A thread that wakes the engine when a replica reports, since a futex cannot
 * be polled.  It never touches the control page itself, so that may be
 * unmapped. */
#ifndef MQ_BROKER_ASYNC_REPLICA_WATCH_H
#define MQ_BROKER_ASYNC_REPLICA_WATCH_H

#include <pthread.h>
#include <semaphore.h>

#include "async/async.h"
#include "store/control.h"

/* It starts as zeros, apart from async. */
struct mq_replica_watch {
	struct mq_async *async;
	pthread_t thread;
	sem_t start;
	bool running;
	atomic_bool exit_wanted;

	/* While this is set, word and seen belong to the thread. */
	atomic_bool armed;
	const mq_word *word;
	uint32_t seen;
};

/* Unless it is armed already, have it wake the engine once control->acks is not
 * seen, or after MQ_QUORUM_RECHECK_US at the latest. */
int mq_replica_watch_arm(struct mq_replica_watch *w, struct mq_control *control,
    uint32_t seen, struct mq_error *e);

void mq_replica_watch_end(struct mq_replica_watch *w);

#endif
