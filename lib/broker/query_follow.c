/* Keeping the key index up to date as the log grows, and releasing delayed
 * messages that no reader is there to release. */
#include <errno.h>

#include "base/io.h"
#include "broker/produce/release.h"
#include "store/index/index_build.h"

/* The rest after each round, so that a trickle is indexed in batches. */
#define PACE_US (250 * MQ_MS)

/* Nothing announces room on the disk. */
#define IDLE_US (10 * MQ_SECOND)

struct follower {
	struct mq *mq;
	uint32_t news;
	int64_t due_us; /* of the next delayed message */
	bool cramped;
};

static int
catch_up(void *arg, struct mq_error *e)
{
	struct follower *const f = arg;
	struct mq_store *const store = &f->mq->store;

	/* First, so that whatever we then miss cuts the next wait short. */
	if (store->view == MQ_VIEW_SHARED)
		f->news = store->control->any_news;
	if (store->damage.status != 0) {
		*e = store->damage;
		return -1;
	}
	f->due_us = MQ_NEVER;
	if (mq_release_each(f->mq, &f->due_us, e) == -1)
		return -1;
	return mq_index_update(store, MQ_INDEX_IF_FREE, e);
}

int
mq_local_index_follow(struct mq *mq, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	struct follower f = { .mq = mq };

	for (;;) {
		const int rc = mq_broker_read(mq, catch_up, &f, e);

		if (rc == -1 && e->code != ENOSPC && e->code != EDQUOT)
			return -1;
		if (rc == -1 && !f.cramped)
			mq_notice(&store->observer, "%s; waiting for room",
			    e->what);
		f.cramped = rc == -1;
		/* An idle process must not keep deleted files on the disk. */
		mq_log_close(&store->log);
		mq_queues_close(&store->queues);
		if (mq_poll(NULL, 0,
			mq_clock_steady_us() +
			    (f.cramped ? IDLE_US : PACE_US)) == -1)
			return mq_fail(e, errno, "wait");
		mq_store_resume(store);
		if (rc == 1 && store->view == MQ_VIEW_SHARED)
			mq_futex_wait(&store->control->any_news, f.news,
			    UINT32_MAX,
			    mq_sooner(f.due_us,
				mq_clock_steady_us() + MQ_RECHECK_US));
	}
}
