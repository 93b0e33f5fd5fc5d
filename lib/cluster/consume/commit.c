/* Committing a cluster consumer's cursors.  Offsets given to mq_done are passed
 * to a shard only when it is about to commit.  So a commit that was postponed
 * covers only what was done when the caller asked for it. */
#include "cluster/consume/shard.h"

/* Commit this often even on a shard where nothing was done, since it may have
 * skipped expired messages. */
#define SWEEP_US MQ_SECOND

static size_t
source_count(const struct mq_cluster_consumer *consumer)
{
	return MQ_BUF_COUNT(&consumer->sources, struct mq_shard_source);
}

static struct mq_shard_source *
source_at(const struct mq_cluster_consumer *consumer, size_t index)
{
	return &MQ_BUF_ITEMS(&consumer->sources, struct mq_shard_source)[index];
}

void
mq_cluster_done(struct mq_consumer *handle, uint32_t number, uint64_t offset)
{
	struct mq_shard_source *const source =
	    source_at(mq_cluster_consumer_of(handle), number);

	source->done = mq_max(source->done, offset);
}

/* Mark everything that is done so far as due to be committed. */
static void
mark_done_as_due(struct mq_cluster_consumer *consumer)
{
	for (size_t i = 0; i < source_count(consumer); i++) {
		struct mq_shard_source *const source = source_at(consumer, i);

		source->shard->commit_pending |= source->done > 0;
		source->due = mq_max(source->due, source->done);
		source->done = 0;
	}
}

/* Pass the offsets that are due to the shard's remote consumer. */
static void
forward_due_offsets(const struct mq_shard *shard)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&shard->numbers, uint32_t); i++) {
		const uint32_t number = MQ_BUF_ITEMS(&shard->numbers,
		    uint32_t)[i];
		struct mq_shard_source *source;

		if (number >= source_count(shard->owner))
			continue;
		source = source_at(shard->owner, number);
		mq_done(mq_shard_inner(shard), source->index, source->due);
		source->due = 0;
	}
}

static int
commit_once(struct mq_shard *shard, struct mq_error *e)
{
	int rc;

	mq_shard_begin_call(shard);
	rc = mq_commit(mq_shard_inner(shard), e);
	shard->committing = rc == -1;
	return mq_shard_end_call(shard, rc, e);
}

/* A commit that got no reply is first repeated unchanged, because a server that
 * resumes a member allows for only one commit in doubt. */
int
mq_shard_commit(struct mq_shard *shard, struct mq_error *e)
{
	int rc = shard->committing ? commit_once(shard, e) : 0;

	if (!shard->committing) {
		forward_due_offsets(shard);
		rc = commit_once(shard, e);
	}
	/* If the shard is still up, the commit succeeded or its error is being
	 * returned now.  Either way it is not retried at close. */
	shard->commit_pending &= !mq_shard_is_up(shard);
	shard->committed_us = mq_clock_steady_us();
	return rc;
}

static bool
must_commit(const struct mq_shard *shard)
{
	return shard->commit_pending &&
	    !(shard->options.commit_later &&
		mq_shards_may_skip_down(shard->owner));
}

/* A failure on one shard does not keep the others from committing. */
int
mq_cluster_commit(struct mq_consumer *handle, struct mq_error *e)
{
	struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);
	const int64_t now_us = mq_clock_steady_us();
	struct mq_error later;
	int rc = 0;

	if (!mq_options_commit(&consumer->options))
		return 0;
	mark_done_as_due(consumer);
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (mq_shard_is_up(shard) &&
		    (shard->commit_pending ||
			now_us >= shard->committed_us + SWEEP_US) &&
		    mq_shard_commit(shard, rc == -1 ? &later : e) == -1)
			rc = -1;
	}
	if (rc == 0 &&
	    (rc = mq_shards_await(consumer, must_commit, -1, e)) == -1)
		consumer->options.commit_later =
		    false; /* close need not report it again */
	return rc;
}

int
mq_shards_flush(struct mq_cluster *cluster,
    struct mq_broker_group *broker_group, struct mq_error *e)
{
	struct mq_shard *const shard = mq_shard_if_postponing(cluster,
	    broker_group);

	if (shard == NULL)
		return mq_flush(broker_group->mq, e);
	if (!mq_shard_is_up(shard))
		return 0;
	mq_shard_begin_call(shard);
	return mq_shard_end_call(shard, mq_flush(broker_group->mq, e), e);
}

int
mq_shards_only_one(struct mq_consumer *handle,
    struct mq_broker_group **broker_group, struct mq_consumer **inner,
    struct mq_error *e)
{
	struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);
	struct mq_shard *shard;

	if (mq_shard_count(consumer) == 0)
		return mq_refuse(e, EX_NOINPUT, "topic %s: no such topic in %s",
		    consumer->options.topics[0],
		    consumer->cluster->options.store);
	if (mq_shard_count(consumer) > 1)
		return mq_refuse(e, EX_USAGE,
		    "%s is on broker groups %s and %s, and an atomic step lives in one log",
		    consumer->options.topics[0],
		    mq_shard_at(consumer, 0)->broker_group->broker,
		    mq_shard_at(consumer, 1)->broker_group->broker);
	if (mq_shards_await(consumer, mq_shard_is_needed, -1, e) == -1)
		return -1;
	shard = mq_shard_at(consumer, 0);
	mark_done_as_due(consumer);
	forward_due_offsets(shard);
	shard->commit_pending = false; /* the caller's atomic step commits */
	*broker_group = shard->broker_group;
	*inner = mq_shard_inner(shard);
	return 0;
}
