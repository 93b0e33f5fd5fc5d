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
	struct mq_shard *best;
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
expect_batch(struct mq_shard *shard, struct shard_scan *scan,
    struct mq_error *e)
{
	struct mq_remote *const r = mq_shard_remote(shard);
	const int64_t since_us = later(scan->start_us,
	    shard->consumer->asked_us);
	const int64_t heard_us = later(since_us, shard->heard_us);
	const int64_t silent_us = heard_us + r->patience_us;
	int64_t late_us = MQ_NEVER;

	/* Receiving part of a batch extends the deadline, but a keepalive does
	 * not. */
	if (mq_shard_count(shard->owner) > 1 &&
	    mq_shards_are_following(shard->owner))
		late_us = MQ_LATE_US +
		    (mq_wire_unread(&r->wire).size > 0 ? heard_us : since_us);
	if (shard->owner->polled_us >= silent_us)
		return mq_remote_fail_silent(r, e);
	if (shard->owner->polled_us >= late_us)
		return mq_remote_fail_late(r, e);
	scan->due_us = mq_sooner(scan->due_us, mq_sooner(silent_us, late_us));
	return 0;
}

static int
scan_shard(struct mq_shard *shard, struct shard_scan *scan, struct mq_error *e)
{
	struct mq_remote_consumer *const c = shard->consumer;
	int64_t time_us = 0;

	switch (mq_remote_peek(c, e)) {
	case MQ_BATCH_HERE:
		if (mq_shard_count(shard->owner) > 1)
			time_us = mq_arrival_time(mq_remote_arrival(c, 0));
		if (scan->best == NULL || time_us < scan->best_us) {
			scan->best = shard;
			scan->best_us = time_us;
		}
		return 0;
	case MQ_BATCH_DUE:
		return expect_batch(shard, scan, e);
	case MQ_NO_BATCH:
		scan->armed |= c->asking;
		shard->finished = !c->asking && c->supply == MQ_FINISHED;
		c->refers = false;
		return 0;
	default:
		return -1;
	}
}

static bool
is_active(const struct mq_shard *shard)
{
	return mq_shard_is_up(shard) && !shard->finished;
}

static int
scan_shards(struct mq_cluster_consumer *consumer, struct shard_scan *scan,
    struct mq_error *e)
{
	*scan = (struct shard_scan){ scan->start_us != 0 ? scan->start_us :
							   consumer->now_us,
		.due_us = MQ_NEVER };
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (!is_active(shard))
			continue;
		if (mq_shard_receive(shard, e) == -1 ||
		    (mq_shard_is_up(shard) &&
			scan_shard(shard, scan, e) == -1 &&
			mq_shard_fail(shard, e) == -1))
			return -1;
		scan->again |= !mq_shard_is_up(shard);
	}
	return 0;
}

static bool
has_caught_up(const struct mq_shard *shard)
{
	return is_active(shard) && !shard->consumer->asking &&
	    mq_remote_arrival(shard->consumer, 0) == NULL;
}

/* Before returning one shard's batch, make sure that each shard that has caught
 * up has a long poll open. */
static int
arm_others(struct mq_cluster_consumer *consumer, struct shard_scan *scan,
    struct mq_error *e)
{
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (!has_caught_up(shard))
			continue;
		if (shard->consumer->asked_us < scan->start_us - FRESH_US) {
			shard->consumer->answered = false;
			scan->again = true;
		} else if (mq_remote_start_wait(shard->consumer, e) == -1) {
			if (mq_shard_fail(shard, e) == -1)
				return -1;
			scan->again = true;
		}
	}
	return 0;
}

/* Translate the batch's source from the shard's numbering to the cluster
 * consumer's. */
static int
renumber_source(struct mq_shard *shard, struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_buf *const sources = &shard->owner->sources;
	const struct mq_shard_source source = { shard, .index = batch->source };
	uint32_t *number;

	while (MQ_BUF_COUNT(&shard->numbers, uint32_t) <= batch->source &&
	    !shard->numbers.failed)
		mq_buf_add_le(&shard->numbers, NO_NUMBER, sizeof(uint32_t));
	if (mq_buf_check(&shard->numbers, e) == -1)
		return -1;
	number = &MQ_BUF_ITEMS(&shard->numbers, uint32_t)[batch->source];
	if (*number == NO_NUMBER) {
		*number = (uint32_t)MQ_BUF_COUNT(sources, source);
		mq_buf_add(sources, &source, sizeof(source));
	}
	batch->source = *number;
	return mq_buf_check(sources, e);
}

/* Find the shard with the next batch.  Returns 1 with it in scan->best, or 0 if
 * there is no batch for now. */
static int
choose_shard(struct mq_cluster_consumer *consumer, struct shard_scan *scan,
    struct mq_error *e)
{
	for (;;) {
		int rc = mq_shards_await(consumer, mq_shard_is_needed,
		    consumer->options.cancel_fd, e);

		if (rc != 0 || scan_shards(consumer, scan, e) == -1)
			return rc == 1 ? 0 : -1;
		if (scan->again)
			continue;
		if (scan->due_us != MQ_NEVER)
			rc = mq_shards_poll(consumer, -1, scan->due_us, e);
		else if (scan->armed &&
		    consumer->polled_us < scan->start_us -
			    (scan->best != NULL ? POLL_OTHERS_US : 0))
			rc = mq_shards_poll(consumer, -1, 0, e);
		else if (scan->best == NULL)
			return 0;
		else if ((rc = arm_others(consumer, scan, e)) == 0 &&
		    !scan->again)
			return 1;
		if (rc == -1)
			return -1;
	}
}

/* Fast path for a single shard: there is nothing to choose, and upkeep can wait
 * until the current reply has been read.  Returns 1 with scan->best if a batch
 * is ready, or 0. */
static int
try_single_shard(struct mq_cluster_consumer *consumer, struct shard_scan *scan,
    struct mq_error *e)
{
	struct mq_shard *const shard = scan->best = consumer->current;

	if (shard == NULL || mq_shard_count(consumer) > 1 ||
	    consumer->failure.status != 0 || !mq_shard_is_up(shard) ||
	    !shard->consumer->asking ||
	    shard->consumer->asked_us > consumer->now_us)
		return 0;
	if (mq_remote_arrival(shard->consumer, 0) == NULL &&
	    mq_remote_poll(mq_shard_remote(shard), -1, 0, e) == -1)
		return mq_shard_fail(shard, e);
	return mq_remote_arrival(shard->consumer, 0) != NULL;
}

int
mq_cluster_fetch(struct mq_consumer *handle, struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);
	struct shard_scan o = { 0 };
	int rc = try_single_shard(consumer, &o, e);

	consumer->current = NULL;
	while ((rc == 1 ||
		   (rc == 0 && (rc = choose_shard(consumer, &o, e)) == 1)) &&
	    (rc = mq_shard_fetch(o.best, batch, e)) == 0)
		continue;
	if (rc == 1) {
		consumer->current = o.best;
		consumer->current_refers = batch->frame.size > 0;
		if (consumer->member != 0 &&
		    consumer->now_us >= consumer->alive_us)
			mq_cluster_alive(handle);
		return renumber_source(o.best, batch, e) == -1 ? -1 : 1;
	}
	/* These shards' replies have been used, so the next fetch must ask
	 * again. */
	for (size_t i = 0; i < mq_shard_count(consumer); i++)
		if (has_caught_up(mq_shard_at(consumer, i)))
			mq_shard_at(consumer, i)->consumer->answered = false;
	return rc;
}

int
mq_cluster_next(struct mq_consumer *handle, struct mq_message *message,
    struct mq_error *e)
{
	const struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);

	if (consumer->current == NULL)
		return 0;
	if (consumer->current_refers)
		return mq_replica_fetch_next(&consumer->current->replica_fetch,
		    message, e);
	return mq_remote_next(mq_shard_inner(consumer->current), message, e);
}

/* Does the shard have something for the caller?  For a consumer that leases, a
 * shard that had no jobs keeps a long poll open, so the end of that poll is
 * news. */
static bool
has_news(const struct mq_shard *shard)
{
	const struct mq_remote_consumer *const c = shard->consumer;

	if (c->options.sharing != MQ_BY_QUEUE)
		return !c->asking;
	return mq_remote_arrival(c, 0) != NULL || c->failure.status != 0 ||
	    (c->answered && c->supply != MQ_CAUGHT_UP) ||
	    (c->asking && c->waiting_us == 0);
}

/* Returns 1 if a fetch or lease is worth trying.  Otherwise returns 0, with a
 * long poll open on every shard. */
static int
arm_all(struct mq_cluster_consumer *consumer, bool slept, struct mq_error *e)
{
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (is_active(shard) && mq_shard_receive(shard, e) == -1)
			return -1;
		if (!is_active(shard))
			continue;
		/* Also return when a long poll has ended, so that the caller
		 * can show that it is alive. */
		if (has_news(shard) || (slept && shard->consumer->answered))
			return 1;
		if (mq_remote_start_wait(shard->consumer, e) == -1 &&
		    mq_shard_fail(shard, e) == -1)
			return -1;
	}
	return 0;
}

int
mq_cluster_wait(struct mq_consumer *handle, int64_t deadline_us,
    struct mq_error *e)
{
	struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);
	struct pollfd cancel = { .fd = consumer->options.cancel_fd,
		.events = POLLIN };
	int rc;

	consumer->waited = true;
	if (mq_shards_are_following(consumer) &&
	    consumer->options.until_us != MQ_NEVER)
		deadline_us = mq_sooner(deadline_us,
		    mq_clock_steady_at(consumer->options.until_us + 1));
	for (bool slept = false;; slept = true) {
		if (mq_shards_maintain(consumer, e) == -1 ||
		    (rc = arm_all(consumer, slept, e)) == -1 ||
		    (rc == 0 &&
			mq_shards_check(consumer, mq_shard_is_needed, e) == -1))
			return -1;
		if (rc == 1)
			return !slept && cancel.fd != -1 &&
			    mq_poll(&cancel, 1, 0) == 1;
		if (slept && mq_clock_steady_us() >= deadline_us)
			return 0;
		if ((rc = mq_shards_poll(consumer, cancel.fd, deadline_us,
			 e)) != 0)
			return rc;
	}
}

void
mq_cluster_set_limits(struct mq_consumer *handle, int cancel_fd,
    size_t lease_bytes)
{
	struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);

	consumer->options.cancel_fd = cancel_fd;
	for (size_t i = 0; i < mq_shard_count(consumer); i++)
		if (mq_shard_at(consumer, i)->consumer != NULL)
			mq_remote_set_limits(
			    mq_shard_inner(mq_shard_at(consumer, i)), -1,
			    lease_bytes);
	consumer->lease_bytes = lease_bytes;
}

int
mq_cluster_arm(struct mq_consumer *handle, bool polls, struct mq_wait_set *set,
    struct mq_error *e)
{
	struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);
	int rc = 0;

	if ((polls &&
		(mq_shards_poll(consumer, -1, 0, e) == -1 ||
		    mq_shards_maintain(consumer, e) == -1 ||
		    (rc = arm_all(consumer, false, e)) == -1)) ||
	    mq_shards_check(consumer, mq_shard_is_needed, e) == -1)
		return -1;
	if (mq_shards_any_down(consumer, mq_shard_is_needed)) {
		mq_shards_list_waits(consumer, false, set);
		return MQ_UNREACHABLE;
	}
	mq_shards_list_waits(consumer, true, set);
	if (mq_shards_are_following(consumer) &&
	    consumer->options.until_us != MQ_NEVER)
		set->due_us = mq_sooner(set->due_us,
		    mq_clock_steady_at(consumer->options.until_us + 1));
	consumer->waited = rc == 1;
	return rc == 1 ? MQ_READY : MQ_WAITING;
}
