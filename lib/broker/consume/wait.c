/* mq_wait for a local store: sleeping on a futex in the control page until
 * there may be more to read. */
#include "broker/consume/consumer.h"
#include "store/view.h"

/* Polling interval with a private view.  Nothing wakes us when another process
 * recovers the store. */
#define RETRY_US (200 * MQ_MS)

/* Whether the store has changed without waking us.  The caller refreshes after
 * every true result, so it has seen everything up to the saved progress
 * value. */
static bool
missed_wakeup(struct mq_consumer *c)
{
	const struct mq_control *const control = c->store->control;
	const uint64_t before = c->canceller.progress;

	if (!mq_view_is_current(c->store))
		return true;
	c->canceller.progress = control->sequence +
	    control->election.high_watermark;
	return c->canceller.progress != before;
}

static int
sleep_until(struct mq_consumer *c, int64_t deadline_us, struct mq_error *e)
{
	const struct mq_control *const control = c->store->control;
	struct mq_sleep sleep = { .seen = c->news,
		.cancel_fd = c->options.cancel_fd,
		.deadline_us = deadline_us };
	int64_t recheck_us;
	int rc;

	if (c->store->view == MQ_VIEW_SHARED) {
		sleep.word = mq_control_channel(control, &c->buckets,
		    &sleep.bits);
		/* A write wakes all the bits of its bucket's futex, so we are
		 * free to choose one.  With a bit of our own, cancelling this
		 * wait leaves most other followers asleep. */
		if (sleep.word != &control->any_news)
			sleep.bits = 1U << c->store->pid % 32;
	}
	do {
		recheck_us = mq_clock_steady_us() + MQ_RECHECK_US;
		rc = mq_futex_cancel_sleep(&c->canceller, &sleep, e);
	} while (rc == 0 && recheck_us < deadline_us &&
	    mq_clock_steady_us() >= recheck_us && !missed_wakeup(c));
	return rc;
}

int
mq_consumer_may_wait(struct mq_consumer *c, int64_t *deadline_us,
    struct mq_error *e)
{
	int64_t due_us = c->due_us;

	if (mq_watch_idle(c, e) == -1)
		return -1;
	if (c->view != c->store->views || c->member.stale ||
	    c->member.reassigned)
		return 0; /* the last round is out of date */
	due_us = mq_sooner(due_us, mq_watch_due(c));
	if (c->options.until_us != MQ_NEVER && c->options.follow &&
	    !c->past_until)
		due_us = mq_sooner(due_us,
		    mq_clock_steady_at(c->options.until_us + 1));
	if (c->store->view != MQ_VIEW_SHARED)
		due_us = mq_sooner(due_us, mq_clock_steady_us() + RETRY_US);
	/* The wall clock may be set meanwhile. */
	if (due_us != MQ_NEVER)
		due_us = mq_sooner(due_us, mq_clock_steady_us() + MQ_IDLE_US);
	*deadline_us = mq_sooner(*deadline_us, due_us);
	return 1;
}

int
mq_local_wait(struct mq_consumer *c, int64_t deadline_us, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	int rc = mq_consumer_may_wait(c, &deadline_us, e);

	if (rc != 1)
		return rc;
	rc = sleep_until(c, mq_sooner(deadline_us, now_us + MQ_IDLE_US), e);
	if (c->member.peers.size > 0)
		mq_assign_count_idle(c, mq_clock_steady_us() - now_us);
	/* An idle reader must not keep deleted files on the disk. */
	if (mq_clock_steady_us() >= now_us + MQ_IDLE_US) {
		mq_log_close(&c->own_log);
		mq_log_close(&c->store->log);
		mq_queues_close(&c->store->queues);
	}
	return rc;
}
