/* Sleeping on a futex until a descriptor is readable.  A futex cannot watch
 * one, so a second thread does; a wake of the futex itself takes no detour. */
#ifndef MQ_BROKER_FUTEX_CANCEL_H
#define MQ_BROKER_FUTEX_CANCEL_H

#include <pthread.h>

#include "store/control.h"

/* All zeros to begin. */
struct mq_waker {
	bool started;
	pthread_t thread;
	int cancel_fd, quit_fd;
	_Atomic(const mq_word *) sleeping_on;
	_Atomic uint32_t bits; /* that it sleeps with */
	mq_word state;
	uint64_t progress; /* of the store, for wait.c */
};

struct mq_sleep {
	const mq_word *word; /* NULL for only the descriptor and the time */
	uint32_t seen, bits;
	int cancel_fd; /* or -1; the same each time */
	int64_t deadline_us;
};

/* Returns 1 if cancel_fd is readable, and otherwise 0.  A sleep on a word lasts
 * MQ_RECHECK_US at most. */
int mq_waker_sleep(struct mq_waker *waker, const struct mq_sleep *sleep,
    struct mq_error *e);
void mq_waker_stop(struct mq_waker *waker);

#endif
