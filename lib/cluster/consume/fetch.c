/* Merging the shards' batches by time.  Once no shard is known to have a batch
 * on its way, the next batch is the oldest of those that have arrived.  A shard
 * that has caught up is not waited for; it keeps a long poll open. */
#include "base/io.h"
#include "cluster/consume/shard.h"

/* How long a shard's report that it has caught up stays valid.  A reader that
 * has paused for longer asks again, or it might get ahead of messages stored
 * there in the meantime. */
#define FRESH_US (200 * MQ_MS)

/* While some shards have batches ready, poll the others this often. */
#define POLL_OTHERS_US MQ_MS

#define NO_NUMBER UINT32_MAX

/* The result of one pass over the shards. */
struct shard_scan {
	int64_t start_us; /* when the fetch began */
	struct mq_leg *best;
	int64_t best_us;

	/* When to stop waiting for a batch that is on its way; MQ_NEVER if none
	 * is. */
	int64_t due_us;

	bool armed; /* a long poll is open */
	bool again; /* something changed, so make another pass */
};

static int64_t
later(int64_t a_us, int64_t b_us)
{
	return a_us > b_us ? a_us : b_us;
}

/* Handle a shard whose request the server should answer at once, as it is not a
 * long poll.  Fail if the reply is overdue, and otherwise record its
 * deadline. */
static int
expect_batch(struct mq_leg *leg, struct shard_scan *o, struct mq_error *e)
{
	struct mq_remote *const r = mq_leg_remote(leg);
	const int64_t since_us = later(o->start_us, leg->consumer->asked_us);
	const int64_t heard_us = later(since_us, leg->heard_us);
	const int64_t silent_us = heard_us + r->patience_us;
	int64_t late_us = MQ_NEVER;

	/* Receiving part of a batch extends the deadline, but a keepalive does
	 * not. */
	if (mq_span_width(leg->span) > 1 && mq_span_follows(leg->span))
		late_us = MQ_LATE_US +
		    (mq_wire_unread(&r->wire).size > 0 ? heard_us : since_us);
	if (leg->span->polled_us >= silent_us)
		return mq_remote_silent(r, e);
	if (leg->span->polled_us >= late_us)
		return mq_remote_late(r, e);
	o->due_us = mq_sooner(o->due_us, mq_sooner(silent_us, late_us));
	return 0;
}

static int
scan_shard(struct mq_leg *leg, struct shard_scan *o, struct mq_error *e)
{
	struct mq_remote_consumer *const c = leg->consumer;
	int64_t time_us = 0;

	switch (mq_remote_prospect(c, e)) {
	case MQ_BATCH_HERE:
		if (mq_span_width(leg->span) > 1)
			time_us = mq_arrival_time(mq_remote_arrival(c, 0));
		if (o->best == NULL || time_us < o->best_us) {
			o->best = leg;
			o->best_us = time_us;
		}
		return 0;
	case MQ_BATCH_DUE:
		return expect_batch(leg, o, e);
	case MQ_NO_BATCH:
		o->armed |= c->asking;
		leg->finished = !c->asking && c->supply == MQ_FINISHED;
		c->refers = false;
		return 0;
	default:
		return -1;
	}
}

static bool
is_active(const struct mq_leg *leg)
{
	return mq_leg_is_up(leg) && !leg->finished;
}

static int
scan_shards(struct mq_spanning *s, struct shard_scan *o, struct mq_error *e)
{
	*o = (struct shard_scan){ o->start_us != 0 ? o->start_us : s->now_us,
		.due_us = MQ_NEVER };
	for (size_t i = 0; i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s, i);

		if (!is_active(leg))
			continue;
		if (mq_leg_hear(leg, e) == -1 ||
		    (mq_leg_is_up(leg) && scan_shard(leg, o, e) == -1 &&
			mq_leg_fail(leg, e) == -1))
			return -1;
		o->again |= !mq_leg_is_up(leg);
	}
	return 0;
}

static bool
has_caught_up(const struct mq_leg *leg)
{
	return is_active(leg) && !leg->consumer->asking &&
	    mq_remote_arrival(leg->consumer, 0) == NULL;
}

/* Before returning one shard's batch, make sure that each shard that has caught
 * up has a long poll open. */
static int
arm_others(struct mq_spanning *s, struct shard_scan *o, struct mq_error *e)
{
	for (size_t i = 0; i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s, i);

		if (!has_caught_up(leg))
			continue;
		if (leg->consumer->asked_us < o->start_us - FRESH_US) {
			leg->consumer->answered = false;
			o->again = true;
		} else if (mq_remote_arm(leg->consumer, e) == -1) {
			if (mq_leg_fail(leg, e) == -1)
				return -1;
			o->again = true;
		}
	}
	return 0;
}

/* Translate the batch's source from the shard's numbering to the cluster
 * consumer's. */
static int
renumber_source(struct mq_leg *leg, struct mq_batch *batch, struct mq_error *e)
{
	struct mq_buf *const sources = &leg->span->sources;
	const struct mq_leg_source source = { leg, .index = batch->source };
	uint32_t *number;

	while (MQ_BUF_COUNT(&leg->numbers, uint32_t) <= batch->source &&
	    !leg->numbers.failed)
		mq_buf_add_le(&leg->numbers, NO_NUMBER, sizeof(uint32_t));
	if (mq_buf_check(&leg->numbers, e) == -1)
		return -1;
	number = &MQ_BUF_ITEMS(&leg->numbers, uint32_t)[batch->source];
	if (*number == NO_NUMBER) {
		*number = (uint32_t)MQ_BUF_COUNT(sources, source);
		mq_buf_add(sources, &source, sizeof(source));
	}
	batch->source = *number;
	return mq_buf_check(sources, e);
}

/* Find the shard with the next batch.  Returns 1 with it in o->best, or 0 if
 * there is no batch for now. */
static int
choose_shard(struct mq_spanning *s, struct shard_scan *o, struct mq_error *e)
{
	for (;;) {
		int rc = mq_span_await(s, mq_leg_is_needed,
		    s->options.cancel_fd, e);

		if (rc != 0 || scan_shards(s, o, e) == -1)
			return rc == 1 ? 0 : -1;
		if (o->again)
			continue;
		if (o->due_us != MQ_NEVER)
			rc = mq_span_poll(s, -1, o->due_us, e);
		else if (o->armed &&
		    s->polled_us <
			o->start_us - (o->best != NULL ? POLL_OTHERS_US : 0))
			rc = mq_span_poll(s, -1, 0, e);
		else if (o->best == NULL)
			return 0;
		else if ((rc = arm_others(s, o, e)) == 0 && !o->again)
			return 1;
		if (rc == -1)
			return -1;
	}
}

/* Fast path for a single shard: there is nothing to choose, and upkeep can wait
 * until the current reply has been read.  Returns 1 with o->best if a batch is
 * ready, or 0. */
static int
try_single_shard(struct mq_spanning *s, struct shard_scan *o,
    struct mq_error *e)
{
	struct mq_leg *const leg = o->best = s->current;

	if (leg == NULL || mq_span_width(s) > 1 || s->failure.status != 0 ||
	    !mq_leg_is_up(leg) || !leg->consumer->asking ||
	    leg->consumer->asked_us > s->now_us)
		return 0;
	if (mq_remote_arrival(leg->consumer, 0) == NULL &&
	    mq_remote_poll(mq_leg_remote(leg), -1, 0, e) == -1)
		return mq_leg_fail(leg, e);
	return mq_remote_arrival(leg->consumer, 0) != NULL;
}

int
mq_cluster_fetch(struct mq_consumer *consumer, struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_spanning *const s = mq_spanning_of(consumer);
	struct shard_scan o = { 0 };
	int rc = try_single_shard(s, &o, e);

	s->current = NULL;
	while ((rc == 1 || (rc == 0 && (rc = choose_shard(s, &o, e)) == 1)) &&
	    (rc = mq_leg_fetch(o.best, batch, e)) == 0)
		continue;
	if (rc == 1) {
		s->current = o.best;
		s->current_refers = batch->frame.size > 0;
		if (s->member != 0 && s->now_us >= s->alive_us)
			mq_cluster_alive(consumer);
		return renumber_source(o.best, batch, e) == -1 ? -1 : 1;
	}
	/* These shards' replies have been used, so the next fetch must ask
	 * again. */
	for (size_t i = 0; i < mq_span_width(s); i++)
		if (has_caught_up(mq_span_leg(s, i)))
			mq_span_leg(s, i)->consumer->answered = false;
	return rc;
}

int
mq_cluster_next(struct mq_consumer *consumer, struct mq_message *message,
    struct mq_error *e)
{
	const struct mq_spanning *const s = mq_spanning_of(consumer);

	if (s->current == NULL)
		return 0;
	if (s->current_refers)
		return mq_referred_next(&s->current->referred, message, e);
	return mq_remote_next(mq_leg_inner(s->current), message, e);
}

/* Does the shard have something for the caller?  For a consumer that leases, a
 * shard that had no jobs keeps a long poll open, so the end of that poll is
 * news. */
static bool
has_news(const struct mq_leg *leg)
{
	const struct mq_remote_consumer *const c = leg->consumer;

	if (c->options.way != MQ_BY_QUEUE)
		return !c->asking;
	return mq_remote_arrival(c, 0) != NULL || c->failure.status != 0 ||
	    (c->answered && c->supply != MQ_CAUGHT_UP) ||
	    (c->asking && c->waiting_us == 0);
}

/* Returns 1 if a fetch or lease is worth trying.  Otherwise returns 0, with a
 * long poll open on every shard. */
static int
arm_all(struct mq_spanning *s, bool slept, struct mq_error *e)
{
	for (size_t i = 0; i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s, i);

		if (is_active(leg) && mq_leg_hear(leg, e) == -1)
			return -1;
		if (!is_active(leg))
			continue;
		/* Also return when a long poll has ended, so that the caller
		 * can show that it is alive. */
		if (has_news(leg) || (slept && leg->consumer->answered))
			return 1;
		if (mq_remote_arm(leg->consumer, e) == -1 &&
		    mq_leg_fail(leg, e) == -1)
			return -1;
	}
	return 0;
}

int
mq_cluster_wait(struct mq_consumer *consumer, int64_t deadline_us,
    struct mq_error *e)
{
	struct mq_spanning *const s = mq_spanning_of(consumer);
	struct pollfd cancel = { .fd = s->options.cancel_fd, .events = POLLIN };
	int rc;

	s->waited = true;
	if (mq_span_follows(s) && s->options.until_us != MQ_NEVER)
		deadline_us = mq_sooner(deadline_us,
		    mq_clock_steady_at(s->options.until_us + 1));
	for (bool slept = false;; slept = true) {
		if (mq_span_tend(s, e) == -1 ||
		    (rc = arm_all(s, slept, e)) == -1 ||
		    (rc == 0 && mq_span_check(s, mq_leg_is_needed, e) == -1))
			return -1;
		if (rc == 1)
			return !slept && cancel.fd != -1 &&
			    mq_poll(&cancel, 1, 0) == 1;
		if (slept && mq_clock_steady_us() >= deadline_us)
			return 0;
		if ((rc = mq_span_poll(s, cancel.fd, deadline_us, e)) != 0)
			return rc;
	}
}
