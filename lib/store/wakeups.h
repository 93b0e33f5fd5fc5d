/*
 * Waking consumers after a write, for a handle that writes very often and has
 * an event loop.  A read-only consumer cannot say that it sleeps, so a writer
 * must always ask the kernel, which costs as much as a tenth of a small write.
 *
 * Here a futex on which nobody has slept lately is woken at once only for the
 * first write of each period, and for the others at the period's end.  So a
 * consumer that begins to wait during a burst may be late once, by one period.
 */
#ifndef MQ_STORE_WAKEUPS_H
#define MQ_STORE_WAKEUPS_H

#include "store/control.h"

/* It starts as zeros. */
struct mq_wakeups {
	/* One for each bucket, and the last for any_news. */
	struct mq_wakeup {
		int64_t woken_us;
		int64_t
		    in_use_us; /* until when to assume that it has sleepers */
		uint32_t owed; /* the futex bits still to be woken */
	} futexes[MQ_BUCKETS + 1];

	int64_t due_us; /* when to call mq_wakeups_finish, or 0 */
};

/* In place of mq_control_announce. */
void mq_wakeups_announce(struct mq_wakeups *w, struct mq_control *control,
    const struct mq_buckets *set);

/* Do the wake-ups that have been put off.  control may be NULL. */
void mq_wakeups_finish(struct mq_wakeups *w, const struct mq_control *control);

#endif
