/* Committing a cluster consumer's cursors.  Offsets given to mq_done are passed
 * to a shard only when it is about to commit.  So a commit that was postponed
 * covers only what was done when the caller asked for it. */
#include "cluster/consume/shard.h"

/* Commit this often even on a shard where nothing was done, since it may have
 * skipped expired messages. */
#define SWEEP_US MQ_SECOND

static size_t
source_count(const struct mq_spanning *s)
{
	return MQ_BUF_COUNT(&s->sources, struct mq_leg_source);
}

static struct mq_leg_source *
source_at(const struct mq_spanning *s, size_t index)
{
	return &MQ_BUF_ITEMS(&s->sources, struct mq_leg_source)[index];
}

void
mq_cluster_done(struct mq_consumer *consumer, uint32_t number, uint64_t offset)
{
	struct mq_leg_source *const source = source_at(mq_spanning_of(consumer),
	    number);

	source->done = mq_max(source->done, offset);
}

/* Mark everything that is done so far as due to be committed. */
static void
mark_done_as_due(struct mq_spanning *s)
{
	for (size_t i = 0; i < source_count(s); i++) {
		struct mq_leg_source *const source = source_at(s, i);

		source->leg->owes_commit |= source->done > 0;
		source->due = mq_max(source->due, source->done);
		source->done = 0;
	}
}

/* Pass the offsets that are due to the shard's remote consumer. */
static void
forward_due_offsets(const struct mq_leg *leg)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&leg->numbers, uint32_t); i++) {
		const uint32_t number = MQ_BUF_ITEMS(&leg->numbers,
		    uint32_t)[i];
		struct mq_leg_source *source;

		if (number >= source_count(leg->span))
			continue;
		source = source_at(leg->span, number);
		mq_done(mq_leg_inner(leg), source->index, source->due);
		source->due = 0;
	}
}

static int
commit_once(struct mq_leg *leg, struct mq_error *e)
{
	int rc;

	mq_leg_enter(leg);
	rc = mq_commit(mq_leg_inner(leg), e);
	leg->committing = rc == -1;
	return mq_leg_leave(leg, rc, e);
}

/* A commit that got no reply is first repeated unchanged, because a server that
 * resumes a member allows for only one commit in doubt. */
int
mq_leg_commit(struct mq_leg *leg, struct mq_error *e)
{
	int rc = leg->committing ? commit_once(leg, e) : 0;

	if (!leg->committing) {
		forward_due_offsets(leg);
		rc = commit_once(leg, e);
	}
	/* If the shard is still up, the commit succeeded or its error is being
	 * returned now.  Either way it is not retried at close. */
	leg->owes_commit &= !mq_leg_is_up(leg);
	leg->committed_us = mq_clock_steady_us();
	return rc;
}

static bool
must_commit(const struct mq_leg *leg)
{
	return leg->owes_commit &&
	    !(leg->options.defers && mq_span_does_without(leg->span));
}

/* A failure on one shard does not keep the others from committing. */
int
mq_cluster_commit(struct mq_consumer *consumer, struct mq_error *e)
{
	struct mq_spanning *const s = mq_spanning_of(consumer);
	const int64_t now_us = mq_clock_steady_us();
	struct mq_error later;
	int rc = 0;

	if (!mq_options_commit(&s->options))
		return 0;
	mark_done_as_due(s);
	for (size_t i = 0; i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s, i);

		if (mq_leg_is_up(leg) &&
		    (leg->owes_commit ||
			now_us >= leg->committed_us + SWEEP_US) &&
		    mq_leg_commit(leg, rc == -1 ? &later : e) == -1)
			rc = -1;
	}
	if (rc == 0 && (rc = mq_span_await(s, must_commit, -1, e)) == -1)
		s->options.defers = false; /* close need not report it again */
	return rc;
}

int
mq_span_flush(struct mq_cluster *cluster, struct mq_part *part,
    struct mq_error *e)
{
	struct mq_leg *const leg = mq_span_deferring(cluster, part);

	if (leg == NULL)
		return mq_flush(part->mq, e);
	if (!mq_leg_is_up(leg))
		return 0;
	mq_leg_enter(leg);
	return mq_leg_leave(leg, mq_flush(part->mq, e), e);
}

int
mq_span_sole(struct mq_consumer *consumer, struct mq_part **part,
    struct mq_consumer **inner, struct mq_error *e)
{
	struct mq_spanning *const s = mq_spanning_of(consumer);
	struct mq_leg *leg;

	if (mq_span_width(s) == 0)
		return mq_refuse(e, EX_NOINPUT, "topic %s: no such topic in %s",
		    s->options.topics[0], s->cluster->options.store);
	if (mq_span_width(s) > 1)
		return mq_refuse(e, EX_USAGE,
		    "%s is on broker groups %s and %s, and an atomic step lives in one log",
		    s->options.topics[0], mq_span_leg(s, 0)->part->broker,
		    mq_span_leg(s, 1)->part->broker);
	if (mq_span_await(s, mq_leg_is_needed, -1, e) == -1)
		return -1;
	leg = mq_span_leg(s, 0);
	mark_done_as_due(s);
	forward_due_offsets(leg);
	leg->owes_commit = false; /* the caller's atomic step commits */
	*part = leg->part;
	*inner = mq_leg_inner(leg);
	return 0;
}
