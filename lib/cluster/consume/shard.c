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
mq_span_follows(const struct mq_spanning *s)
{
	return s->options.follow &&
	    (s->options.until_us == MQ_NEVER ||
		mq_clock_wall_us() <= s->options.until_us);
}

bool
mq_span_does_without(const struct mq_spanning *s)
{
	for (size_t i = 0; i < mq_span_width(s); i++)
		if (mq_leg_is_up(mq_span_leg(s, i)))
			return mq_span_follows(s);
	return false;
}

bool
mq_leg_is_needed(const struct mq_leg *leg)
{
	return !leg->finished && !mq_span_does_without(leg->span);
}

static bool
is_connected(const struct mq_leg *leg)
{
	return leg->part->mq != NULL && mq_leg_remote(leg)->greeted;
}

static void
report_down(struct mq_leg *leg)
{
	if (leg->told || !mq_span_does_without(leg->span))
		return;
	leg->told = true;
	mq_notice(&leg->span->cluster->options.observer,
	    "%s; its messages must wait", leg->why.what);
}

static void
mark_down(struct mq_leg *leg, const struct mq_error *why)
{
	leg->why = *why;
	mq_error_prefix(&leg->why, "broker group %s is down",
	    leg->part->broker);
	if (!mq_leg_is_up(leg))
		return;
	leg->down_us = leg->heard_us = leg->retry_us = mq_clock_steady_us();
	leg->tried = false;
}

int
mq_leg_fail(struct mq_leg *leg, struct mq_error *e)
{
	if (e->code == MQ_NOT_PRIMARY)
		mq_remote_hang_up(mq_leg_remote(leg), NULL);
	if (e->code != MQ_LINK_LOST && e->code != MQ_NOT_PRIMARY &&
	    e->code != MQ_LATE) {
		if (mq_span_width(leg->span) > 1)
			mq_error_prefix(e, "broker group %s",
			    leg->part->broker);
		return -1;
	}
	mark_down(leg, e);
	if (e->code == MQ_LATE) {
		leg->allowance_us = mq_sooner(2 * leg->allowance_us,
		    MQ_WAIT_MAX_US);
		report_down(leg);
	}
	return 0;
}

void
mq_leg_enter(struct mq_leg *leg)
{
	mq_leg_remote(leg)->hurry_us = leg->span->options.follow &&
		mq_span_width(leg->span) > 1 ?
	    mq_clock_steady_us() + leg->allowance_us :
	    MQ_NEVER;
}

int
mq_leg_leave(struct mq_leg *leg, int rc, struct mq_error *e)
{
	struct mq_remote *const r = mq_leg_remote(leg);

	if (rc != -1 && leg->allowance_us > MQ_LATE_US &&
	    r->hurry_us - leg->allowance_us + MQ_LATE_US > mq_clock_steady_us())
		leg->allowance_us -= (leg->allowance_us - MQ_LATE_US) / 8 + 1;
	r->hurry_us = 0;
	return rc == -1 ? mq_leg_fail(leg, e) : rc;
}

int
mq_leg_attach(struct mq_leg *leg, struct mq_error *e)
{
	if (leg->consumer == NULL &&
	    (leg->consumer = mq_remote_consumer_make(mq_leg_remote(leg),
		 &leg->options, leg->span->member, e)) == NULL)
		return -1;
	/* This call gets no short deadline, because an open that was abandoned
	 * halfway cannot be repeated. */
	if (mq_remote_reopen(leg->consumer, e) == -1)
		return mq_leg_fail(leg, e);
	if (leg->owes_commit && mq_leg_commit(leg, e) == -1)
		return -1;
	return mq_leg_settle_owed(leg, e);
}

static bool
has_batch(const struct mq_leg *leg)
{
	return mq_leg_is_up(leg) && leg->consumer != NULL &&
	    mq_remote_arrival(leg->consumer, 0) != NULL;
}

static int
read_input(struct mq_leg *leg, struct mq_error *e)
{
	struct mq_remote *const r = mq_leg_remote(leg);
	const uint64_t traffic = r->wire.traffic;
	int rc = leg->stirred || leg->span->now_us >= r->wire.watch_us ||
	    mq_wire_unread(&r->wire).size > 0 || r->wire.stream.layer != NULL;

	while (rc == 1 && r->awaited.size > 0 && !has_batch(leg))
		rc = mq_remote_poll(r, -1, 0, e);
	leg->stirred = rc == 1 && r->awaited.size > 0;
	if (r->wire.traffic != traffic)
		leg->heard_us = mq_clock_steady_us();
	return rc == -1 ? -1 : 0;
}

/* Return the time at which an unanswered long poll means a lost connection. */
static int64_t
silence_due(const struct mq_leg *leg)
{
	const struct mq_remote_consumer *const c = leg->consumer;

	if (c == NULL || !c->asking || c->waiting_us == 0)
		return MQ_NEVER;
	return (int64_t)mq_max((uint64_t)c->waiting_us,
	    (uint64_t)(leg->heard_us + c->remote->patience_us));
}

int
mq_leg_hear(struct mq_leg *leg, struct mq_error *e)
{
	struct mq_remote *const r = mq_leg_remote(leg);
	const bool overdue = leg->span->now_us >= silence_due(leg);

	if (leg->consumer->connection != r->connection) {
		mq_error_set(e, EX_UNAVAILABLE, MQ_LINK_LOST,
		    "%s: the connection was lost", r->options.store);
		return mq_leg_fail(leg, e);
	}
	leg->stirred |= overdue;
	if (read_input(leg, e) == -1 ||
	    (overdue && mq_clock_steady_us() >= silence_due(leg) &&
		mq_remote_silent(r, e) == -1))
		return mq_leg_fail(leg, e);
	return 0;
}

/* Read the overdue replies of a shard that is still connected.  Returns 1 once
 * all have come, or 0. */
static int
read_late_replies(struct mq_leg *leg, struct mq_error *e)
{
	struct mq_remote *const r = mq_leg_remote(leg);

	leg->stirred = true;
	if (read_input(leg, e) == -1 ||
	    (r->awaited.size > 0 &&
		mq_clock_steady_us() >= leg->heard_us + r->patience_us &&
		mq_remote_silent(r, e) == -1))
		return mq_leg_fail(leg, e);
	return r->awaited.size == 0;
}

/* Make one attempt to connect.  Returns 1 on success, or 0 if the broker group
 * is still down. */
static int
connect_shard(struct mq_leg *leg, struct mq_error *e)
{
	if (mq_part_try(leg->span->cluster, leg->part, e) == 0)
		return 1;
	if (!mq_part_is_down(leg->part, e))
		return -1;
	if (leg->why.status == 0)
		leg->why = *e;
	return 0;
}

/* Try to bring a shard that is down back up, or schedule the next attempt. */
static int
retry_shard(struct mq_leg *leg, struct mq_error *e)
{
	const int64_t start_us = mq_clock_steady_us(), down_us = leg->down_us;
	const bool was_connected = is_connected(leg);
	const int rc = was_connected ? read_late_replies(leg, e) :
				       connect_shard(leg, e);
	int64_t now_us;

	if (rc == 1) {
		leg->down_us = 0;
		if (leg->span->placed && mq_leg_attach(leg, e) == -1)
			return -1;
	}
	if (rc == -1 || mq_leg_is_up(leg)) {
		leg->told = false;
		return rc == -1 ? -1 : 0;
	}
	now_us = mq_clock_steady_us();
	leg->down_us = down_us;
	leg->tried = !is_connected(leg) && (!was_connected || rc == 1);
	leg->retry_us = now_us + RETRY_SHARE * (now_us - start_us) +
	    mq_sooner(RETRY_MIN_US + (now_us - down_us) / 4, RETRY_MAX_US);
	if (!mq_span_does_without(leg->span))
		leg->retry_us = mq_sooner(leg->retry_us, now_us + RETRY_MAX_US);
	report_down(leg);
	return 0;
}

int
mq_span_tend(struct mq_spanning *s, struct mq_error *e)
{
	const int64_t now_us = s->now_us = mq_clock_steady_us();

	if (s->failure.status != 0) {
		*e = s->failure;
		return -1;
	}
	if (now_us >= s->discover_us && mq_span_discover(s, e) == -1)
		return -1;
	for (size_t i = 0; i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s, i);

		if (mq_leg_is_up(leg) ||
		    (now_us < leg->retry_us &&
			!(is_connected(leg) &&
			    (leg->stirred ||
				now_us >= mq_leg_remote(leg)->wire.watch_us))))
			continue;
		if (retry_shard(leg, e) == -1) {
			s->failure = *e;
			return -1;
		}
	}
	return 0;
}

static bool
is_listened_to(const struct mq_leg *leg)
{
	return is_connected(leg) && mq_leg_remote(leg)->awaited.size > 0 &&
	    !has_batch(leg);
}

/* Poll the shards that are down, and with all, the others too.  Returns 1 if
 * cancel_fd is readable. */
static int
poll_shards(struct mq_spanning *s, bool all, int cancel_fd, int64_t deadline_us,
    struct mq_error *e)
{
	const size_t count = mq_span_width(s);
	struct pollfd *const fds = (void *)mq_buf_room(&s->fds,
	    (count + 1) * sizeof(*fds));

	if (fds == NULL)
		return mq_buf_check(&s->fds, e);
	for (size_t i = 0; i < count; i++) {
		const struct mq_leg *const leg = mq_span_leg(s, i);

		fds[i] = (struct pollfd){ .fd = -1, .events = POLLIN };
		if (!mq_leg_is_up(leg))
			deadline_us = mq_sooner(deadline_us, leg->retry_us);
		else if (!all)
			continue;
		if (!is_listened_to(leg))
			continue;
		fds[i].fd = mq_leg_remote(leg)->wire.stream.in;
		deadline_us = mq_sooner(deadline_us,
		    mq_leg_remote(leg)->wire.watch_us);
		if (mq_leg_is_up(leg))
			deadline_us = mq_sooner(deadline_us, silence_due(leg));
	}
	fds[count] = (struct pollfd){ .fd = cancel_fd, .events = POLLIN };
	if (mq_poll(fds, count + 1, mq_sooner(deadline_us, s->discover_us)) ==
	    -1)
		return mq_fail(e, errno, "wait for the broker groups");
	for (size_t i = 0; i < count; i++)
		mq_span_leg(s, i)->stirred |= fds[i].revents != 0;
	if (all)
		s->polled_us = mq_clock_steady_us();
	return fds[count].revents != 0;
}

int
mq_span_poll(struct mq_spanning *s, int cancel_fd, int64_t deadline_us,
    struct mq_error *e)
{
	return poll_shards(s, true, cancel_fd, deadline_us, e);
}

int
mq_span_check(const struct mq_spanning *s, mq_leg_test *needed,
    struct mq_error *e)
{
	for (size_t i = 0; i < mq_span_width(s); i++) {
		const struct mq_leg *const leg = mq_span_leg(s, i);

		if (!mq_leg_is_up(leg) && leg->tried && needed(leg) &&
		    mq_clock_steady_us() >=
			leg->down_us + s->cluster->options.timeout_us)
			return mq_refuse(e, EX_TEMPFAIL, "%s%s", leg->why.what,
			    leg->owes_commit ?
				"; what was read there is not all committed" :
				mq_leg_owes(leg) ?
				"; the work done for it is not all recorded" :
				"");
	}
	return 0;
}

static bool
is_needed_shard_down(const struct mq_spanning *s, mq_leg_test *needed)
{
	for (size_t i = 0; i < mq_span_width(s); i++)
		if (!mq_leg_is_up(mq_span_leg(s, i)) &&
		    needed(mq_span_leg(s, i)))
			return true;
	return false;
}

int
mq_span_await(struct mq_spanning *s, mq_leg_test *needed, int cancel_fd,
    struct mq_error *e)
{
	int rc = mq_span_tend(s, e);

	while (rc == 0 && is_needed_shard_down(s, needed)) {
		mq_cluster_alive((struct mq_consumer *)(void *)s);
		if ((rc = mq_span_check(s, needed, e)) == 0 &&
		    is_needed_shard_down(s, needed))
			rc = poll_shards(s, false, cancel_fd, MQ_NEVER, e);
		if (rc == 0)
			rc = mq_span_tend(s, e);
	}
	return rc;
}

/* This also retries the shards that are down.  A member that did not rejoin a
 * recovered broker group would lose its queues there. */
void
mq_cluster_alive(struct mq_consumer *consumer)
{
	struct mq_spanning *const s = mq_spanning_of(consumer);
	const int64_t now_us = mq_clock_steady_us();
	struct mq_error e; /* the next fetch or commit reports it */

	if (s->member == 0 || !s->placed || now_us < s->alive_us)
		return;
	s->alive_us = now_us + ALIVE_US;
	for (size_t i = 0; i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s, i);

		if (!mq_leg_is_up(leg))
			continue;
		mq_leg_enter(leg);
		mq_alive(mq_leg_inner(leg));
		(void)mq_leg_leave(leg, 0, &e);
		if (mq_leg_hear(leg, &e) == -1)
			s->failure = e;
	}
	(void)mq_span_tend(s, &e);
}
