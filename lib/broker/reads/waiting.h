/* The reading operations that are waiting: for news of their topics, for a
 * time, or for their turn to run. */
#ifndef MQ_BROKER_READS_WAITING_H
#define MQ_BROKER_READS_WAITING_H

#include <bsd/sys/tree.h>

#include "broker/reads/watcher.h"
#include "store/store.h"

TAILQ_HEAD(mq_waiters, mq_waiter);

/* It starts as zeros, and is part of the caller's record of an operation. */
struct mq_waiter {
	struct mq_waiters *list; /* NULL if it is in none */
	TAILQ_ENTRY(mq_waiter) link;
	const struct mq_buckets *buckets; /* set while it waits for news */

	bool timed;
	int64_t due_us;
	RB_ENTRY(mq_waiter) timer;
};

struct mq_waiting {
	struct mq_waiters ready;
	struct mq_waiters of_bucket[MQ_BUCKETS], of_several;
	size_t listeners; /* how many wait for news */
	RB_HEAD(mq_wait_timers, mq_waiter) timers;

	/* The store as it was last seen. */
	uint64_t view;
	uint32_t any_news, news[MQ_BUCKETS];
	bool in_vain; /* the last news woke nobody */

	/* For finding writes that were not announced. */
	int64_t recheck_us;
	uint32_t foreign_sequence;
	uint64_t high_watermark;

	struct mq_watcher watcher;
};

/* *waiting must be zeros. */
void mq_waiting_init(struct mq_waiting *waiting, struct mq_async *async);

/* Make a waiter ready at due_us or, unless buckets is NULL, once they have news
 * that is later than the last mq_waiting_collect. */
void mq_waiting_add(struct mq_waiting *waiting, struct mq_waiter *waiter,
    const struct mq_buckets *buckets, int64_t due_us);
void mq_waiting_remove(struct mq_waiting *waiting, struct mq_waiter *waiter);

/* Put a waiter that is in no list into one of the caller's. */
void mq_waiters_add(struct mq_waiters *list, struct mq_waiter *waiter);

/* Make one waiter ready now, or a list of them, or all that wait for news. */
void mq_waiting_wake(struct mq_waiting *waiting, struct mq_waiter *waiter);
void mq_waiting_wake_list(struct mq_waiting *waiting, struct mq_waiters *list);
void mq_waiting_wake_all(struct mq_waiting *waiting);

/* Make ready the waiters that have news or are due.  store may be NULL. */
void mq_waiting_collect(struct mq_waiting *waiting, struct mq_store *store);

/* Remove and return the waiter that has been ready longest, or return NULL. */
struct mq_waiter *mq_waiting_take(struct mq_waiting *waiting);

/* Have the engine woken by news, and return when it must run without any. */
int64_t mq_waiting_arm(struct mq_waiting *waiting,
    const struct mq_store *store);

#endif
