/* Opening, flushing and closing a local store, the read and write helpers of
 * broker.h, and the maintenance calls. */
#include "broker/broker.h"

#include <errno.h>
#include <stdlib.h>

#include "broker/async/turn.h"
#include "broker/consume/read_pool.h"
#include "store/check/check.h"
#include "store/flush.h"
#include "store/index/index_build.h"
#include "store/rebuild.h"
#include "store/replica/election.h"
#include "store/replica/role.h"

/* MQ_FLUSH_ASYNC guarantees a sync within 500 ms.  Start it early enough to
 * leave time for the sync itself. */
#define ASYNC_FLUSH_US (300 * MQ_MS)

static const struct mq_driver driver = { MQ_DRIVER_TABLE(mq_local_) };

int
mq_local_open(struct mq **opened, const struct mq_options *options,
    struct mq_error *e)
{
	struct mq *mq;

	if ((mq = calloc(1, sizeof(*mq))) == NULL)
		return mq_fail(e, errno, "open store %s", options->store);
	mq->driver = &driver;
	mq->flush_due_us = MQ_NEVER;
	mq->store.observer = options->observer;
	mq->store.timeout_us = options->timeout_us;
	if (mq_store_open(&mq->store, options->store, options->create, e) ==
	    -1) {
		free(mq);
		return -1;
	}
	*opened = mq;
	return 0;
}

int64_t
mq_local_flush_due(const struct mq *mq)
{
	return mq->flush_due_us;
}

static int
flush_now(struct mq *mq, struct mq_error *e)
{
	if (mq_store_flush(&mq->store, e) == -1)
		return -1;
	mq->flush_due_us = MQ_NEVER;
	return 0;
}

int
mq_local_flush(struct mq *mq, struct mq_error *e)
{
	if (mq->flush_due_us == MQ_NEVER)
		return 0;
	mq_store_resume(&mq->store);
	return flush_now(mq, e);
}

int
mq_local_close(struct mq *mq, struct mq_error *e)
{
	int rc;

	mq_replica_source_close(mq);
	mq_replica_target_close(mq);
	mq_read_pool_free(mq->pool);
	mq_turn_close(mq->turn);
	if ((rc = mq_local_flush(mq, e)) == 0)
		rc = mq_store_checkpoint(&mq->store, e);
	mq_store_close(&mq->store);
	free(mq);
	return rc;
}

int
mq_broker_require_flush(struct mq *mq, enum mq_flush flush, struct mq_error *e)
{
	int64_t now_us;

	if (flush == MQ_FLUSH_NONE)
		return 0;
	now_us = mq_clock_steady_us();
	mq->flush_due_us = mq_sooner(mq->flush_due_us, now_us + ASYNC_FLUSH_US);
	if (flush == MQ_FLUSH_SYNC ||
	    (now_us >= mq->flush_due_us && !mq->store.no_wait))
		return flush_now(mq, e);
	mq_store_flush_soon(&mq->store);
	return 0;
}

int
mq_broker_read(struct mq *mq, int (*read)(void *, struct mq_error *), void *arg,
    struct mq_error *e)
{
	int tries = 0, rc;

	if (mq_store_refresh(&mq->store, e) == -1)
		return -1;
	do {
		rc = read(arg, e);
		/* Pages of the control file that could not be read appear as
		 * zeros, so the result may be wrong. */
		if (mq->store.control_file.failure == EIO)
			rc = mq_dir_check_mappings(&mq->store.dir, e);
	} while (rc == -1 &&
	    mq_store_recover_from_error(&mq->store, &tries, e));
	return rc;
}

int
mq_broker_need_primary(struct mq *mq, struct mq_error *e)
{
	if (mq_store_need_write(&mq->store, e) == -1 ||
	    mq_store_refresh(&mq->store, e) == -1)
		return -1;
	return mq_store_need_primary(&mq->store, e);
}

static int
read_defaults(void *mq, struct mq_error *e)
{
	return mq_defaults_load(mq, e);
}

int
mq_broker_write(struct mq *mq, struct mq_write *write, struct mq_error *e)
{
	/* Load the defaults only the first time.  After that, any build
	 * function that looks up a topic keeps them up to date. */
	if (mq_store_need_write(&mq->store, e) == -1 ||
	    (mq->defaults_view == 0 &&
		mq_broker_read(mq, read_defaults, mq, e) == -1))
		return -1;
	write->segment_bytes = mq->defaults.value[MQ_SET_SEGMENT_SIZE];
	write->min_free_bytes = mq->defaults.value[MQ_SET_MIN_FREE];
	if (mq_store_write(&mq->store, write, e) == 0)
		return 0;
	(void)mq_election_record_failure(&mq->store, e);
	return -1;
}

int
mq_local_check(struct mq *mq, bool repair, struct mq_error *e)
{
	if (!repair)
		return mq_store_check(&mq->store, e);
	if (mq_store_repair(&mq->store, e) == -1)
		return -1;
	return mq_store_snapshot(&mq->store, e);
}

int
mq_local_dump(struct mq *mq, mq_line_fn *emit, void *arg, struct mq_error *e)
{
	return mq_store_dump(&mq->store, emit, arg, e);
}

struct indexing {
	struct mq_store *store;
	enum mq_index_depth depth;
};

static int
index_keys(void *arg, struct mq_error *e)
{
	const struct indexing *const indexing = arg;

	return mq_index_update(indexing->store, indexing->depth, e);
}

int
mq_local_index(struct mq *mq, bool rebuild, struct mq_error *e)
{
	struct indexing indexing = { &mq->store,
		rebuild ? MQ_INDEX_AFRESH : MQ_INDEX_VERIFY };
	int rc;

	if (rebuild)
		rc = mq_store_rebuild(&mq->store, e);
	else if ((rc = mq_store_lock(&mq->store, e)) == 0)
		mq_store_unlock(&mq->store);
	if (rc == -1 || mq_store_snapshot(&mq->store, e) == -1)
		return -1;
	return mq_broker_read(mq, index_keys, &indexing, e) == -1 ? -1 : 0;
}

/* Only a cluster has broker groups. */
int
mq_local_brokers(struct mq *mq, struct mq_buf *brokers, struct mq_error *e)
{
	(void)mq;
	(void)brokers;
	(void)e;
	return 0;
}
