/* mq_index_follow for a local store: keeping the key index up to date as the
 * log grows, and releasing delayed messages when no consumer is running to do
 * so. */
#include <errno.h>

#include "base/io.h"
#include "broker/produce/release.h"
#include "store/index/index_build.h"

/* The pause after each round, so that a slow trickle is indexed in batches. */
#define PACE_US (250 * MQ_MS)

/* The pause while the disk is full.  Nothing wakes us when there is room
 * again. */
#define DISK_FULL_US (10 * MQ_SECOND)

struct follower {
	struct mq *mq;
	uint32_t news;
	int64_t due_us; /* when the next delayed message is due */
	bool disk_full;
};

static int
catch_up(void *arg, struct mq_error *e)
{
	struct follower *const f = arg;
	struct mq_store *const store = &f->mq->store;

	/* Read the futex first, so that any write that this round misses ends
	 * the next wait at once. */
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
		if (rc == -1 && !f.disk_full)
			mq_notice(&store->observer, "%s; waiting for room",
			    e->what);
		f.disk_full = rc == -1;
		/* An idle process must not keep deleted files on the disk. */
		mq_log_close(&store->log);
		mq_queues_close(&store->queues);
		if (mq_poll(NULL, 0,
			mq_clock_steady_us() +
			    (f.disk_full ? DISK_FULL_US : PACE_US)) == -1)
			return mq_fail(e, errno, "wait");
		mq_store_resume(store);
		if (rc == 1 && store->view == MQ_VIEW_SHARED)
			mq_futex_wait(&store->control->any_news, f.news,
			    UINT32_MAX,
			    mq_sooner(f.due_us,
				mq_clock_steady_us() + MQ_RECHECK_US));
	}
}
