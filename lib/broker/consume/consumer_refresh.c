/* Bringing a consumer up to date before each round: how far it may read, which
 * queues exist, and which of them it owns. */
#include <errno.h>

#include "broker/consume/consumer.h"
#include "broker/produce/release.h"
#include "log/error_codes.h"
#include "store/replica/high_watermark.h"
#include "store/state/history.h"

/* How long to wait for the in-sync set to confirm delayed messages that this
 * consumer has released. */
#define RELEASE_WAIT_US MQ_SECOND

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
	int found = 1;

	if (c->histories != c->store->histories)
		found = mq_history_contains(&c->store->state, &c->store->log,
		    mq_store_end(c->store), &c->seen, e);
	if (found == 0)
		return mq_refuse(e, EX_TEMPFAIL,
		    "%s: the end of the log was cut while it was being read; "
		    "start again",
		    c->store->dir.path);
	if (found == 1)
		c->histories = c->store->histories;
	return found == -1 ? -1 : 0;
}

/* Switch to a new view.  Whatever was cached from the old view's derived files
 * is no longer valid. */
static int
adopt_view(struct mq_consumer *c, struct mq_error *e)
{
	if (mq_consumer_check_log(c, e) == -1)
		return -1;
	mq_log_close(&c->own_log);
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++)
		mq_consumer_reader(c, i)->placed = false;
	if (c->store->view == MQ_VIEW_SHARED && c->pool == NULL &&
	    mq_log_read_last(&c->own_log, c->store->control->segment, e) ==
		-1 &&
	    e->code != ENOENT)
		return -1;
	return 0;
}

static int
limit_to_watermark(struct mq_consumer *c, uint64_t watermark,
    struct mq_error *e)
{
	uint32_t mark;

	/* A new term began after we waited for the high watermark, so it is
	 * unknown again.  A consumer cannot start without it. */
	if (watermark == 0 && !c->started)
		return mq_fault(e, MQ_MOVED, "the primary keeps changing");
	if (watermark <= c->limit)
		return 0;
	if (mq_consumer_mark_at(c, watermark - 1, &mark, e) == -1)
		return -1;
	c->limit = watermark;
	c->seen = (struct mq_frame_marker){ watermark, watermark,
		.head_checksum = mark };
	return 0;
}

static int
update_limit(struct mq_consumer *c, struct mq_error *e)
{
	struct mq_tail_state tail;
	uint64_t watermark;

	c->past_until = c->options.until_us != MQ_NEVER &&
	    mq_clock_wall_us() > c->options.until_us;
	if (mq_state_get_tail(&c->store->state, &tail, e) == -1 ||
	    mq_high_watermark_get(c->store, &watermark, e) == -1)
		return -1;
	if (watermark <= tail.last_position)
		return limit_to_watermark(c, watermark, e);
	c->limit = tail.last_position + 1;
	c->seen = (struct mq_frame_marker){ tail.last_position, c->limit,
		(uint32_t)tail.last_checksum, (uint32_t)tail.epoch_mark };
	if (tail.last_checksum == 0 && tail.last_position == 0)
		c->seen.end = 0; /* an empty log */
	return 0;
}

static int
await_released(struct mq_consumer *c, struct mq_error *e)
{
	const int confirmed = mq_high_watermark_wait(c->store, c->released_end,
	    c->confirm_by_us, e);

	if (confirmed == 0 && mq_clock_steady_us() < c->confirm_by_us)
		return mq_would_wait(e,
		    "released messages are not yet confirmed");
	c->released_end = 0;
	return confirmed;
}

/* Release the delayed messages that are due in the consumer's topics.  A
 * follower releases only a few at a time, so that it can deliver the first
 * without waiting for the last. */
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
	if (released && !c->options.follow) {
		c->released_end = c->store->written.frame.end;
		c->confirm_by_us = mq_clock_steady_us() + RELEASE_WAIT_US;
	}
	if (rc != -1 && c->released_end != 0) {
		released = true;
		rc = await_released(c, e);
	}
	if (rc != -1 && view != c->store->views)
		return mq_fault(e, MQ_MOVED, "the derived files keep changing");
	if (rc == -1)
		return -1;
	return released ? update_limit(c, e) : 0;
}

/* Any step may fail with a recoverable error, after which the caller runs all
 * of them again, so each must be safe to repeat. */
int
mq_consumer_refresh(struct mq_consumer *c, struct mq_error *e)
{
	const bool open_ended = c->options.follow || c->options.drain ||
	    !c->started;
	uint32_t version, bits;
	bool new_view;

	if ((c->started ? mq_read_pool_refresh(c->pool, c->store, e) :
			  mq_high_watermark_require(c->store, 0, e)) == -1)
		return -1;
	new_view = c->view != c->store->views;
	c->due_us = MQ_NEVER;
	if (c->store->damage.status != 0 && c->options.group != NULL) {
		*e = c->store->damage; /* the cursors may be past the damage */
		return -1;
	}
	/* Read the futex first, so that any write that this refresh misses ends
	 * the next wait at once. */
	if (c->store->view == MQ_VIEW_SHARED)
		c->news = *mq_control_channel(c->store->control, &c->buckets,
		    &bits);
	if ((new_view && adopt_view(c, e) == -1) ||
	    (open_ended && update_limit(c, e) == -1))
		return -1;
	version = mq_topics_version(c->mq);
	if ((new_view || version != c->topics_version) &&
	    mq_subscribe(c, e) == -1)
		return -1;
	c->topics_version = version;
	c->view = c->store->views;
	if (open_ended && release_timers(c, e) == -1)
		return -1;
	/* Releasing timers may have raised the limit past the frames of a new
	 * topic, which a bookmark must not skip. */
	if (c->options.bookmarks != NULL &&
	    version != mq_topics_version(c->mq) && mq_subscribe(c, e) == -1)
		return -1;
	if (c->unplaced < mq_consumer_reader_count(c) &&
	    (mq_start_place(c, e) == -1 || mq_group_join(c, e) == -1 ||
		(c->resumption != NULL && mq_resume_place(c, e) == -1)))
		return -1;
	c->unplaced = mq_consumer_reader_count(c);
	/* Check the filter again: until this member was on the member list,
	 * another could have stored a different one. */
	if (mq_group_claim(c, e) == -1 ||
	    (!c->started && mq_group_filter_check(c, 0, e) == -1) ||
	    mq_bookmark_place(c, e) == -1)
		return -1;
	c->started = true;
	return 0;
}
