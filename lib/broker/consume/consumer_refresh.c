/* Before each round, a consumer looks at the store: how far it may read, which
 * queues there are, and which of them are its own. */
#include <errno.h>

#include "broker/consume/consumer.h"
#include "broker/produce/release.h"
#include "log/error_codes.h"
#include "store/replica/high_watermark.h"
#include "store/state/history.h"

/* For the in-sync set to confirm delayed messages that we have released. */
#define RELEASE_US MQ_SECOND

int
mq_consumer_mark_at(struct mq_consumer *c, uint64_t position, uint32_t *mark,
    struct mq_error *e)
{
	struct mq_tail_state tail;

	if (mq_state_get_tail(&c->store->state, &tail, e) == -1 ||
	    (tail.epoch_mark != c->epochs_mark &&
		mq_epochs_list(&c->store->state, UINT64_MAX, &c->epochs, e) ==
		    -1))
		return -1;
	c->epochs_mark = (uint32_t)tail.epoch_mark;
	*mark = mq_epochs_mark(&c->epochs, position);
	return 0;
}

int
mq_consumer_check_log(struct mq_consumer *c, struct mq_error *e)
{
	int held = 1;

	if (c->histories != c->store->histories)
		held = mq_history_keeps(&c->store->state, &c->store->log,
		    mq_store_end(c->store), &c->seen, e);
	if (held == 0)
		return mq_refuse(e, EX_TEMPFAIL,
		    "%s: the end of the log was cut while it was being read; "
		    "start again",
		    c->store->dir.path);
	if (held == 1)
		c->histories = c->store->histories;
	return held == -1 ? -1 : 0;
}

/* What was read of the derived files is of no use in another view. */
static int
adopt_view(struct mq_consumer *c, struct mq_error *e)
{
	if (mq_consumer_check_log(c, e) == -1)
		return -1;
	mq_log_close(&c->log);
	for (size_t i = 0; i < mq_consumer_sources(c); i++)
		mq_consumer_source(c, i)->placed = false;
	if (c->store->view == MQ_VIEW_SHARED &&
	    mq_log_read_last(&c->log, c->store->control->segment, e) == -1 &&
	    e->code != ENOENT)
		return -1;
	return 0;
}

static int
stop_at_horizon(struct mq_consumer *c, uint64_t horizon, struct mq_error *e)
{
	uint32_t mark;

	/* A new term has begun since we waited, and this is no place to start.
	 */
	if (horizon == 0 && !c->started)
		return mq_fault(e, MQ_MOVED, "the primary keeps changing");
	if (horizon <= c->limit)
		return 0;
	if (mq_consumer_mark_at(c, horizon - 1, &mark, e) == -1)
		return -1;
	c->limit = horizon;
	c->seen = (struct mq_witness){ horizon, horizon,
		.head_checksum = mark };
	return 0;
}

static int
take_limit(struct mq_consumer *c, struct mq_error *e)
{
	struct mq_tail_state tail;
	uint64_t horizon;

	c->past_until = c->options.until_us != MQ_NEVER &&
	    mq_clock_wall_us() > c->options.until_us;
	if (mq_state_get_tail(&c->store->state, &tail, e) == -1 ||
	    mq_horizon_get(c->store, &horizon, e) == -1)
		return -1;
	if (horizon <= tail.last_position)
		return stop_at_horizon(c, horizon, e);
	c->limit = tail.last_position + 1;
	c->seen = (struct mq_witness){ tail.last_position, c->limit,
		(uint32_t)tail.last_checksum, (uint32_t)tail.epoch_mark };
	if (tail.last_checksum == 0 && tail.last_position == 0)
		c->seen.end = 0; /* an empty log */
	return 0;
}

/* One that goes on looking takes them a few at a time, so the first is not kept
 * waiting for the last. */
static int
release_timers(struct mq_consumer *c, struct mq_error *e)
{
	const uint64_t view = c->store->views;
	int rc = mq_tree_is_used(&c->store->state, e);
	bool released = false;

	for (size_t i = 0; rc == 1 &&
	     i < MQ_BUF_COUNT(&c->subscriptions, struct mq_subscription);
	     i++) {
		const int some = mq_release_due(c->mq,
		    MQ_BUF_ITEMS(&c->subscriptions, struct mq_subscription)[i]
			.generation,
		    c->options.follow && c->started, &c->due_us, e);

		released |= some == 1;
		rc = some == -1 ? -1 : 1;
	}
	if (rc != -1 && released && !c->options.follow)
		rc = mq_horizon_await(c->store, c->store->written.frame.end,
		    mq_clock_steady_us() + RELEASE_US, e);
	if (rc != -1 && view != c->store->views)
		return mq_fault(e, MQ_MOVED, "the derived files keep changing");
	if (rc == -1)
		return -1;
	return released ? take_limit(c, e) : 0;
}

/* Any step may be cut short by a fault, and all is then done again. */
int
mq_consumer_look(struct mq_consumer *c, struct mq_error *e)
{
	const bool open_ended = c->options.follow || c->options.drain ||
	    !c->started;
	uint32_t version, bits;
	bool new_view;

	if ((c->started ? mq_store_refresh(c->store, e) :
			  mq_horizon_need(c->store, 0, e)) == -1)
		return -1;
	new_view = c->view != c->store->views;
	c->due_us = MQ_NEVER;
	if (c->store->damage.status != 0 && c->options.group != NULL) {
		*e = c->store->damage; /* its cursors may lie beyond */
		return -1;
	}
	/* First, so that whatever we then miss cuts the next wait short. */
	if (c->store->view == MQ_VIEW_SHARED)
		c->news = *mq_control_channel(c->store->control, &c->buckets,
		    &bits);
	if ((new_view && adopt_view(c, e) == -1) ||
	    (open_ended && take_limit(c, e) == -1))
		return -1;
	version = mq_topics_version(c->mq);
	if ((new_view || version != c->topics_version) &&
	    mq_subscribe(c, e) == -1)
		return -1;
	c->topics_version = version;
	c->view = c->store->views;
	if (open_ended && release_timers(c, e) == -1)
		return -1;
	/* That may have raised the limit past the frames of a new topic. */
	if (c->options.bookmarks != NULL &&
	    version != mq_topics_version(c->mq) && mq_subscribe(c, e) == -1)
		return -1;
	if (c->unplaced < mq_consumer_sources(c) &&
	    (mq_start_place(c, e) == -1 || mq_group_join(c, e) == -1 ||
		(c->resumption != NULL && mq_resume_place(c, e) == -1)))
		return -1;
	c->unplaced = mq_consumer_sources(c);
	/* The filter is checked again, as another member could store one until
	 * this one was on the roster. */
	if (mq_group_claim(c, e) == -1 ||
	    (!c->started && mq_group_filter_check(c, 0, e) == -1) ||
	    mq_bookmark_place(c, e) == -1)
		return -1;
	c->started = true;
	return 0;
}
