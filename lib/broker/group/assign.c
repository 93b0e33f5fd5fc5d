/* The queues of a member that shares by queue: acquiring them, releasing them,
 * and losing them to another member. balance.c decides who should have which;
 * see member.h. */
#include <errno.h>
#include <inttypes.h>

#include "base/checksum.h"
#include "broker/consume/consumer.h"

static bool
has_uncommitted(const struct mq_source *source)
{
	return source->owned && source->handed > source->committed;
}

static bool
is_wanted(const struct mq_consumer *c, const struct mq_source *source)
{
	return c->member.retired ? mq_source_is_read(source) : !source->gone;
}

/* Acquire a queue.  This is the only place where a member does so.  It runs
 * under the write lock, so the previous owner's last commit is visible.  If the
 * queue is left unowned, the next poll tries again. */
static int
acquire_queue(struct mq_consumer *c, struct mq_source *source,
    struct mq_error *e)
{
	if (mq_clock_steady_us() < c->member.truce_us)
		return 0;
	if (mq_book_hand_over(c->store, c->options.group, source->queue.id,
		e) == -1)
		return -1;
	return mq_group_resume(c, source, e);
}

static void
release_queue(struct mq_source *source)
{
	source->owned = source->leaving = false;
	source->done = source->committed;
}

static int
fence_member(struct mq_consumer *c, const struct mq_source *source,
    struct mq_error *e)
{
	mq_error_set(&c->member.fenced, EX_TEMPFAIL, ESTALE,
	    "group %s: %s, queue %" PRIu32 " was taken from this member, so "
	    "what it had not committed goes to another; if it was only slow, "
	    "raise --stuck",
	    c->options.group, source->queue.topic, source->queue.id.number);
	c->member.stale = true;
	*e = c->member.fenced;
	return -1;
}

/* Returns 1 if someone else has moved the group's cursor.  A missing cursor
 * does not count, since cursors are deleted with their topic. */
static int
cursor_moved(const struct mq_consumer *c, const struct mq_source *source,
    struct mq_error *e)
{
	uint64_t cursor;
	const int found = mq_group_cursor(c, source, &cursor, e);

	return found == 1 ? cursor != source->committed : found;
}

int
mq_share_check_cursor(struct mq_consumer *c, const struct mq_source *source,
    struct mq_error *e)
{
	const int moved = cursor_moved(c, source, e);

	return moved == 1 ? fence_member(c, source, e) : moved;
}

static bool
another_owns(const struct mq_roster *roster, uint64_t id,
    struct mq_queue_id queue)
{
	for (size_t i = 0; i < mq_roster_size(roster); i++) {
		const struct mq_member *const member = mq_roster_member(roster,
		    i);

		if (member->id != id && mq_spans_hold(&member->owns, queue))
			return true;
	}
	return false;
}

int
mq_share_verify(struct mq_consumer *c, const struct mq_roster *roster,
    struct mq_error *e)
{
	for (size_t i = 0; i < mq_consumer_sources(c); i++) {
		struct mq_source *const source = mq_consumer_source(c, i);
		int lost;

		if (!source->owned || source->gone)
			continue;
		lost = another_owns(roster, c->member.seat.id,
			   source->queue.id) ?
		    1 :
		    cursor_moved(c, source, e);
		if (lost == -1)
			return -1;
		if (lost == 0)
			continue;
		if (has_uncommitted(source))
			return fence_member(c, source, e);
		release_queue(source);
		c->member.reshared = true;
	}
	return 0;
}

static int
list_spread_topics(const struct mq_consumer *c, struct mq_buf *deals,
    struct mq_error *e)
{
	const struct mq_subscription *const topics =
	    MQ_BUF_ITEMS(&c->subscriptions, struct mq_subscription);

	mq_buf_clear(deals);
	for (size_t i = 0; i < MQ_BUF_COUNT(&c->subscriptions, *topics); i++)
		if (topics[i].spread)
			mq_buf_add(deals,
			    &(struct mq_deal){ topics[i].generation,
				mq_checksum(0, mq_bytes_of(topics[i].name)) },
			    sizeof(struct mq_deal));
	return mq_buf_check(deals, e);
}

int
mq_share_describe(const struct mq_consumer *c, struct mq_member *member,
    struct mq_error *e)
{
	mq_buf_clear(&member->wants);
	mq_buf_clear(&member->owns);
	for (size_t i = 0; i < mq_consumer_sources(c); i++) {
		const struct mq_source *const source = mq_consumer_source(c, i);

		if (is_wanted(c, source))
			mq_spans_add(&member->wants, source->queue.id);
		if (c->options.way == MQ_BY_QUEUE && source->owned &&
		    !source->gone)
			mq_spans_add(&member->owns, source->queue.id);
	}
	if (list_spread_topics(c, &member->deals, e) == -1 ||
	    mq_spans_sort(&member->wants, e) == -1)
		return -1;
	return mq_spans_sort(&member->owns, e);
}

int
mq_share_follow(struct mq_consumer *c, const struct mq_buf *plan, uint32_t self,
    struct mq_error *e)
{
	struct mq_membership *const m = &c->member;
	bool wants_any = false, has_any = false;

	m->unsettled = false;
	for (size_t i = 0; i < c->unplaced; i++) {
		struct mq_source *const source = mq_consumer_source(c, i);
		const struct mq_allotment *const allotment =
		    mq_allotment_of(plan, source->queue.id);
		const bool due = allotment != NULL && allotment->heir == self;
		const bool was_read = mq_source_is_read(source);

		wants_any |= is_wanted(c, source);
		has_any |= due;
		if (due && allotment->owner == MQ_NOBODY) {
			if (acquire_queue(c, source, e) == -1)
				return -1;
			m->unsettled |= !source->owned;
		}
		source->coming = due && !source->owned;
		source->leaving = !due && source->owned;
		if (source->leaving && !has_uncommitted(source))
			release_queue(source);
		m->reshared |= was_read != mq_source_is_read(source);
	}
	m->shareless = wants_any && !has_any && !m->retired;
	return 0;
}

int
mq_share_awaits(struct mq_consumer *c, struct mq_error *e)
{
	for (size_t i = 0; i < mq_consumer_sources(c); i++) {
		struct mq_source *const source = mq_consumer_source(c, i);
		uint64_t cursor;

		if (!source->coming || source->gone)
			continue;
		if (mq_group_cursor(c, source, &cursor, e) == -1 ||
		    mq_source_load(c->store, source, e) == -1)
			return -1;
		if (mq_max(cursor, source->state.first_offset) <
		    mq_min(source->state.next_offset, source->stop_offset))
			return 1;
	}
	return 0;
}

bool
mq_share_is_clear(const struct mq_consumer *c)
{
	for (size_t i = 0; i < mq_consumer_sources(c); i++)
		if (has_uncommitted(mq_consumer_source(c, i)))
			return false;
	return true;
}

static bool
blocks_handover(const struct mq_source *source)
{
	return source->leaving && has_uncommitted(source);
}

/* Give up the uncommitted messages of a queue.  The next rebalance releases the
 * queue, and its new owner starts at the cursor. */
static void
abandon_queue(struct mq_consumer *c, struct mq_source *source)
{
	mq_notice(&c->store->observer,
	    "group %s: leaving %s, queue %" PRIu32
	    " to another member, which repeats what was not committed",
	    c->options.group, source->queue.topic, source->queue.id.number);
	source->handed = source->done = source->committed;
	c->member.stale = c->member.abandoned = true;
}

/* Give up waiting for a commit that may never come.  A pipeline stage such as
 * grep can buffer messages until more arrive, and no more arrive from a queue
 * that is being handed over.  A member that has stopped sending heartbeats does
 * not do this, and is evicted instead. */
void
mq_share_note_idle(struct mq_consumer *c, int64_t slept_us)
{
	struct mq_membership *const m = &c->member;
	const int64_t stuck_us = mq_stuck_us(&c->options);
	bool blocks = false;

	for (size_t i = 0; i < mq_consumer_sources(c); i++)
		blocks |= blocks_handover(mq_consumer_source(c, i));
	m->blocking_us = blocks ? m->blocking_us + slept_us : 0;
	if (m->blocking_us < stuck_us ||
	    mq_clock_steady_us() - m->beat_us > stuck_us - MQ_POLL_US)
		return;
	for (size_t i = 0; i < mq_consumer_sources(c); i++)
		if (blocks_handover(mq_consumer_source(c, i)))
			abandon_queue(c, mq_consumer_source(c, i));
}
