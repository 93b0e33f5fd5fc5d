/* A sleep on a futex that also ends when a file descriptor becomes readable.  A
 * futex wait cannot watch a descriptor, so a helper thread polls it and wakes
 * the futex.  Ordinary wake-ups reach the sleeper directly. */
#ifndef MQ_BROKER_FUTEX_CANCEL_H
#define MQ_BROKER_FUTEX_CANCEL_H

#include <pthread.h>

#include "store/control.h"

/* The helper thread, which starts on first use.  Initialise to all zeros. */
struct mq_futex_cancel {
	bool started;
	pthread_t thread;
	int cancel_fd, quit_fd;
	_Atomic(const mq_word *) sleeping_on;
	_Atomic uint32_t bits; /* the sleeper's futex bits */
	mq_word state;
	/* The store's last seen progress, for consume/wait.c. */
	uint64_t progress;
};

struct mq_sleep {
	/* NULL to wait only for cancel_fd or the deadline. */
	const mq_word *word;
	uint32_t seen, bits;
	int cancel_fd; /* or -1; must be the same in every call */
	int64_t deadline_us;
};

/* Sleep until the word is woken or differs from seen, the deadline passes, or
 * cancel_fd is readable.  Returns 1 in the last case, otherwise 0.  A sleep on
 * a word lasts at most MQ_RECHECK_US. */
int mq_futex_cancel_sleep(struct mq_futex_cancel *canceller,
    const struct mq_sleep *sleep, struct mq_error *e);
void mq_futex_cancel_stop(struct mq_futex_cancel *canceller);

#endif
