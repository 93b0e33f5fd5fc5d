#include "store/wakeups.h"

#include <limits.h>

#define PERIOD_US (10 * MQ_MS)
#define IN_USE_US (100 * MQ_MS)

static void
wake_now(struct mq_wakeups *w, const struct mq_control *control, uint32_t i,
    int64_t now_us)
{
	struct mq_wakeup *const futex = &w->futexes[i];

	if (mq_futex_wake(i < MQ_BUCKETS ? &control->news[i] :
					   &control->any_news,
		INT_MAX, futex->owed))
		futex->in_use_us = now_us + IN_USE_US;
	futex->woken_us = now_us;
	futex->owed = 0;
}

static void
wake(struct mq_wakeups *w, const struct mq_control *control, uint32_t i,
    uint32_t bits, int64_t now_us)
{
	struct mq_wakeup *const futex = &w->futexes[i];

	futex->owed |= bits;
	if (now_us < futex->in_use_us || now_us >= futex->woken_us + PERIOD_US)
		wake_now(w, control, i, now_us);
	else if (w->due_us == 0)
		w->due_us = now_us + PERIOD_US;
}

void
mq_wakeups_announce(struct mq_wakeups *w, struct mq_control *control,
    const struct mq_buckets *set)
{
	const int64_t now_us = mq_clock_steady_us();
	uint32_t bits = 0;

	mq_control_wake_replica_sources(control);
	for (uint32_t bucket = mq_buckets_next(set, 0); bucket < MQ_BUCKETS;
	     bucket = mq_buckets_next(set, bucket + 1)) {
		control->news[bucket]++;
		wake(w, control, bucket, UINT32_MAX, now_us);
		bits |= 1U << bucket % 32;
	}
	if (bits != 0) {
		control->any_news++;
		wake(w, control, MQ_BUCKETS, bits, now_us);
	}
}

void
mq_wakeups_finish(struct mq_wakeups *w, const struct mq_control *control)
{
	const int64_t now_us = mq_clock_steady_us();

	for (uint32_t i = 0; control != NULL && i <= MQ_BUCKETS; i++)
		if (w->futexes[i].owed != 0)
			wake_now(w, control, i, now_us);
	w->due_us = 0;
}
