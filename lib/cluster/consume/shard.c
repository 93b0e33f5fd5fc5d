/* Keeping a cluster consumer's shards connected: detecting outages, retrying,
 * and polling.  See shard.h. */
#include "cluster/consume/shard.h"

#include <errno.h>

#include "base/io.h"
#include "log/error_codes.h"

/* The pause between attempts to reconnect a shard.  An attempt may block
 * briefly, so the pause also grows by RETRY_SHARE times its duration, which
 * leaves most of the time for the other shards. */
#define RETRY_MIN_US (20 * MQ_MS)
#define RETRY_MAX_US (250 * MQ_MS)
#define RETRY_SHARE 3

#define ALIVE_US (100 * MQ_MS)

bool
mq_shards_are_following(const struct mq_cluster_consumer *consumer)
{
	return consumer->options.follow &&
	    (consumer->options.until_us == MQ_NEVER ||
		mq_clock_wall_us() <= consumer->options.until_us);
}

bool
mq_shards_may_skip_down(const struct mq_cluster_consumer *consumer)
{
	for (size_t i = 0; i < mq_shard_count(consumer); i++)
		if (mq_shard_is_up(mq_shard_at(consumer, i)))
			return mq_shards_are_following(consumer);
	return false;
}

bool
mq_shard_is_needed(const struct mq_shard *shard)
{
	return !shard->finished && !mq_shards_may_skip_down(shard->owner);
}

static bool
is_connected(const struct mq_shard *shard)
{
	return shard->broker_group->mq != NULL &&
	    mq_shard_remote(shard)->greeted;
}

static void
report_down(struct mq_shard *shard)
{
	if (shard->reported || !mq_shards_may_skip_down(shard->owner))
		return;
	shard->reported = true;
	mq_notice(&shard->owner->cluster->options.observer,
	    "%s; its messages must wait", shard->why.what);
}

static void
mark_down(struct mq_shard *shard, const struct mq_error *why)
{
	shard->why = *why;
	mq_error_prefix(&shard->why, "broker group %s is down",
	    shard->broker_group->broker);
	if (!mq_shard_is_up(shard))
		return;
	shard->down_us = shard->heard_us = shard->retry_us =
	    mq_clock_steady_us();
	shard->tried = false;
}

int
mq_shard_fail(struct mq_shard *shard, struct mq_error *e)
{
	if (e->code == MQ_NOT_PRIMARY)
		mq_remote_disconnect(mq_shard_remote(shard), NULL);
	if (e->code != MQ_CONNECTION_LOST && e->code != MQ_NOT_PRIMARY &&
	    e->code != MQ_LATE) {
		if (mq_shard_count(shard->owner) > 1)
			mq_error_prefix(e, "broker group %s",
			    shard->broker_group->broker);
		return -1;
	}
	mark_down(shard, e);
	if (e->code == MQ_LATE) {
		shard->reply_timeout_us = mq_sooner(2 * shard->reply_timeout_us,
		    MQ_WAIT_MAX_US);
		report_down(shard);
	}
	return 0;
}

void
mq_shard_begin_call(struct mq_shard *shard)
{
	mq_shard_remote(shard)->fail_fast_us = shard->owner->options.follow &&
		mq_shard_count(shard->owner) > 1 ?
	    mq_clock_steady_us() + shard->reply_timeout_us :
	    MQ_NEVER;
}

int
mq_shard_end_call(struct mq_shard *shard, int rc, struct mq_error *e)
{
	struct mq_remote *const r = mq_shard_remote(shard);

	if (rc != -1 && shard->reply_timeout_us > MQ_LATE_US &&
	    r->fail_fast_us - shard->reply_timeout_us + MQ_LATE_US >
		mq_clock_steady_us())
		shard->reply_timeout_us -=
		    (shard->reply_timeout_us - MQ_LATE_US) / 8 + 1;
	r->fail_fast_us = 0;
	return rc == -1 ? mq_shard_fail(shard, e) : rc;
}

int
mq_shard_attach(struct mq_shard *shard, struct mq_error *e)
{
	if (shard->consumer == NULL &&
	    (shard->consumer = mq_remote_consumer_make(mq_shard_remote(shard),
		 &shard->options, shard->owner->member, e)) == NULL)
		return -1;
	/* This call gets no short deadline, because an open that was abandoned
	 * halfway cannot be repeated. */
	if (mq_remote_handle_open(&shard->consumer->handle, e) == -1)
		return mq_shard_fail(shard, e);
	if (shard->commit_pending && mq_shard_commit(shard, e) == -1)
		return -1;
	return mq_shard_send_pending_acks(shard, e);
}

static bool
has_batch(const struct mq_shard *shard)
{
	return mq_shard_is_up(shard) && shard->consumer != NULL &&
	    mq_remote_arrival(shard->consumer, 0) != NULL;
}

static int
read_input(struct mq_shard *shard, struct mq_error *e)
{
	struct mq_remote *const r = mq_shard_remote(shard);
	const uint64_t traffic = r->wire.traffic;
	int rc = shard->has_input || shard->owner->now_us >= r->wire.watch_us ||
	    mq_wire_unread(&r->wire).size > 0 || r->wire.stream.layer != NULL;

	while (rc == 1 && r->awaited.size > 0 && !has_batch(shard))
		rc = mq_remote_poll(r, -1, 0, e);
	shard->has_input = rc == 1 && r->awaited.size > 0;
	if (r->wire.traffic != traffic)
		shard->heard_us = mq_clock_steady_us();
	return rc == -1 ? -1 : 0;
}

/* Return the time at which an unanswered long poll means a lost connection. */
static int64_t
silence_due(const struct mq_shard *shard)
{
	const struct mq_remote_consumer *const c = shard->consumer;

	if (c == NULL || !c->asking || c->waiting_us == 0)
		return MQ_NEVER;
	return (int64_t)mq_max((uint64_t)c->waiting_us,
	    (uint64_t)(shard->heard_us + c->handle.remote->patience_us));
}

int
mq_shard_receive(struct mq_shard *shard, struct mq_error *e)
{
	struct mq_remote *const r = mq_shard_remote(shard);
	const bool overdue = shard->owner->now_us >= silence_due(shard);

	if (shard->consumer->handle.connection != r->connection) {
		mq_error_set(e, EX_UNAVAILABLE, MQ_CONNECTION_LOST,
		    "%s: the connection was lost", r->options.store);
		return mq_shard_fail(shard, e);
	}
	shard->has_input |= overdue;
	if (read_input(shard, e) == -1 ||
	    (overdue && mq_clock_steady_us() >= silence_due(shard) &&
		mq_remote_fail_silent(r, e) == -1))
		return mq_shard_fail(shard, e);
	return 0;
}

/* Read the overdue replies of a shard that is still connected.  Returns 1 once
 * all have come, or 0. */
static int
read_late_replies(struct mq_shard *shard, struct mq_error *e)
{
	struct mq_remote *const r = mq_shard_remote(shard);

	shard->has_input = true;
	if (read_input(shard, e) == -1 ||
	    (r->awaited.size > 0 &&
		mq_clock_steady_us() >= shard->heard_us + r->patience_us &&
		mq_remote_fail_silent(r, e) == -1))
		return mq_shard_fail(shard, e);
	return r->awaited.size == 0;
}

/* Make one attempt to connect.  Returns 1 on success, or 0 if the broker group
 * is still down. */
static int
connect_shard(struct mq_shard *shard, struct mq_error *e)
{
	if (mq_broker_group_try_connect(shard->owner->cluster,
		shard->broker_group, e) == 0)
		return 1;
	if (!mq_broker_group_is_down(shard->broker_group, e))
		return -1;
	if (shard->why.status == 0)
		shard->why = *e;
	return 0;
}

/* Try to bring a shard that is down back up, or schedule the next attempt. */
static int
retry_shard(struct mq_shard *shard, struct mq_error *e)
{
	const int64_t start_us = mq_clock_steady_us(), down_us = shard->down_us;
	const bool was_connected = is_connected(shard);
	const int rc = was_connected ? read_late_replies(shard, e) :
				       connect_shard(shard, e);
	int64_t now_us;

	if (rc == 1) {
		shard->down_us = 0;
		if (shard->owner->placed && mq_shard_attach(shard, e) == -1)
			return -1;
	}
	if (rc == -1 || mq_shard_is_up(shard)) {
		shard->reported = false;
		return rc == -1 ? -1 : 0;
	}
	now_us = mq_clock_steady_us();
	shard->down_us = down_us;
	shard->tried = !is_connected(shard) && (!was_connected || rc == 1);
	shard->retry_us = now_us + RETRY_SHARE * (now_us - start_us) +
	    mq_sooner(RETRY_MIN_US + (now_us - down_us) / 4, RETRY_MAX_US);
	if (!mq_shards_may_skip_down(shard->owner))
		shard->retry_us = mq_sooner(shard->retry_us,
		    now_us + RETRY_MAX_US);
	report_down(shard);
	return 0;
}

int
mq_shards_maintain(struct mq_cluster_consumer *consumer, struct mq_error *e)
{
	const int64_t now_us = consumer->now_us = mq_clock_steady_us();

	if (consumer->failure.status != 0) {
		*e = consumer->failure;
		return -1;
	}
	if (now_us >= consumer->discover_us &&
	    mq_shards_discover(consumer, e) == -1)
		return -1;
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (mq_shard_is_up(shard) ||
		    (now_us < shard->retry_us &&
			!(is_connected(shard) &&
			    (shard->has_input ||
				now_us >=
				    mq_shard_remote(shard)->wire.watch_us))))
			continue;
		if (retry_shard(shard, e) == -1) {
			consumer->failure = *e;
			return -1;
		}
	}
	return 0;
}

static bool
is_listened_to(const struct mq_shard *shard)
{
	return is_connected(shard) &&
	    mq_shard_remote(shard)->awaited.size > 0 && !has_batch(shard);
}

void
mq_shards_list_waits(const struct mq_cluster_consumer *consumer, bool all,
    struct mq_wait_set *set)
{
	static const struct pollfd none = { .fd = -1 };

	set->due_us = mq_sooner(set->due_us, consumer->discover_us);
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		const struct mq_shard *const shard = mq_shard_at(consumer, i);
		const bool up = mq_shard_is_up(shard);

		if (!up)
			set->due_us = mq_sooner(set->due_us, shard->retry_us);
		if ((up && !all) || !is_listened_to(shard)) {
			mq_buf_add(&set->fds, &none, sizeof(none));
			continue;
		}
		mq_wait_set_add(set, mq_shard_remote(shard));
		if (up)
			set->due_us = mq_sooner(set->due_us,
			    silence_due(shard));
	}
}

/* Poll the shards that are down, and with all, the others too.  Returns 1 if
 * cancel_fd is readable. */
static int
poll_shards(struct mq_cluster_consumer *consumer, bool all, int cancel_fd,
    int64_t deadline_us, struct mq_error *e)
{
	const struct pollfd cancel = { cancel_fd, .events = POLLIN };
	const size_t count = mq_shard_count(consumer);
	struct mq_wait_set *const set = &consumer->polled;
	struct pollfd *fds;

	mq_buf_clear(&set->fds);
	set->due_us = deadline_us;
	mq_shards_list_waits(consumer, all, set);
	mq_buf_add(&set->fds, &cancel, sizeof(cancel));
	if (mq_buf_check(&set->fds, e) == -1)
		return -1;
	fds = MQ_BUF_ITEMS(&set->fds, struct pollfd);
	if (mq_poll(fds, count + 1, set->due_us) == -1)
		return mq_fail(e, errno, "wait for the broker groups");
	for (size_t i = 0; i < count; i++)
		mq_shard_at(consumer, i)->has_input |= fds[i].revents != 0;
	if (all)
		consumer->polled_us = mq_clock_steady_us();
	return fds[count].revents != 0;
}

int
mq_shards_poll(struct mq_cluster_consumer *consumer, int cancel_fd,
    int64_t deadline_us, struct mq_error *e)
{
	return poll_shards(consumer, true, cancel_fd, deadline_us, e);
}

int
mq_shards_check(const struct mq_cluster_consumer *consumer,
    mq_shard_test_fn *needed, struct mq_error *e)
{
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		const struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (!mq_shard_is_up(shard) && shard->tried && needed(shard) &&
		    mq_clock_steady_us() >=
			shard->down_us + consumer->cluster->options.timeout_us)
			return mq_refuse(e, EX_TEMPFAIL, "%s%s",
			    shard->why.what,
			    shard->commit_pending ?
				"; what was read there is not all committed" :
				mq_shard_has_pending(shard) ?
				"; the work done for it is not all recorded" :
				"");
	}
	return 0;
}

bool
mq_shards_any_down(const struct mq_cluster_consumer *consumer,
    mq_shard_test_fn *needed)
{
	for (size_t i = 0; i < mq_shard_count(consumer); i++)
		if (!mq_shard_is_up(mq_shard_at(consumer, i)) &&
		    needed(mq_shard_at(consumer, i)))
			return true;
	return false;
}

int
mq_shards_await(struct mq_cluster_consumer *consumer, mq_shard_test_fn *needed,
    int cancel_fd, struct mq_error *e)
{
	int rc = mq_shards_maintain(consumer, e);

	while (rc == 0 && mq_shards_any_down(consumer, needed)) {
		mq_cluster_alive((struct mq_consumer *)(void *)consumer);
		if ((rc = mq_shards_check(consumer, needed, e)) == 0 &&
		    mq_shards_any_down(consumer, needed))
			rc = poll_shards(consumer, false, cancel_fd, MQ_NEVER,
			    e);
		if (rc == 0)
			rc = mq_shards_maintain(consumer, e);
	}
	return rc;
}

/* This also retries the shards that are down.  A member that did not rejoin a
 * recovered broker group would lose its queues there. */
void
mq_cluster_alive(struct mq_consumer *handle)
{
	struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);
	const int64_t now_us = mq_clock_steady_us();
	struct mq_error e; /* the next fetch or commit reports it */

	if (consumer->member == 0 || !consumer->placed ||
	    now_us < consumer->alive_us)
		return;
	consumer->alive_us = now_us + ALIVE_US;
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (!mq_shard_is_up(shard))
			continue;
		mq_shard_begin_call(shard);
		mq_alive(mq_shard_inner(shard));
		(void)mq_shard_end_call(shard, 0, &e);
		if (mq_shard_receive(shard, &e) == -1)
			consumer->failure = e;
	}
	(void)mq_shards_maintain(consumer, &e);
}
