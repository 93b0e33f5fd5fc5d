/* A thread that turns a futex of the control page into the handle's descriptor.
 *
 * The engine looks at the futex itself in every run, and so sees its own writes
 * without help.  The thread only passes the futex's address to the kernel, so
 * the page may be unmapped at any time. */
#ifndef MQ_BROKER_READS_WATCHER_H
#define MQ_BROKER_READS_WATCHER_H

#include <pthread.h>

#include "async/async.h"
#include "store/control.h"

/* It starts as zeros, apart from async. */
struct mq_watcher {
	struct mq_async *async;
	bool started;
	pthread_t thread;
	mq_word state;
	_Atomic(const mq_word *) word;
	_Atomic uint32_t seen;
	atomic_bool engine_runs; /* it will look at the futex before it stops */
};

/* Start the thread, unless it is running. */
int mq_watcher_start(struct mq_watcher *watcher, struct mq_error *e);

/* Have the engine woken once *word differs from seen.  Set in_vain if the last
 * change was of no interest, and the thread lets further ones gather for a
 * moment.  This makes a system call only if the thread has woken the engine
 * since the last call. */
void mq_watcher_arm(struct mq_watcher *watcher, const mq_word *word,
    uint32_t seen, bool in_vain);

/* End the thread.  If its futex is no longer mapped, that may take
 * MQ_RECHECK_US. */
void mq_watcher_stop(struct mq_watcher *watcher);

#endif
