/* The queues of a member that shares by queue: acquiring them, releasing them,
 * and losing them to another member. balance.c decides who should have which;
 * see member.h. */
#include <errno.h>
#include <inttypes.h>

#include "base/checksum.h"
#include "broker/consume/consumer.h"

static bool
has_uncommitted(const struct mq_queue_reader *reader)
{
	return reader->owned && reader->fetched > reader->committed;
}

static bool
is_wanted(const struct mq_consumer *c, const struct mq_queue_reader *reader)
{
	return c->member.retired ? mq_queue_reader_is_active(reader) :
				   !reader->gone;
}

/* Acquire a queue.  This is the only place where a member does so.  It runs
 * under the write lock, so the previous owner's last commit is visible.  If the
 * queue is left unowned, the next poll tries again. */
static int
acquire_queue(struct mq_consumer *c, struct mq_queue_reader *reader,
    struct mq_error *e)
{
	if (mq_clock_steady_us() < c->member.grace_until_us)
		return 0;
	if (mq_inflight_hand_over(c->store, c->options.group, reader->queue.id,
		e) == -1)
		return -1;
	return mq_group_resume(c, reader, e);
}

static void
release_queue(struct mq_queue_reader *reader)
{
	reader->owned = reader->leaving = false;
	reader->done = reader->committed;
}

static int
fence_member(struct mq_consumer *c, const struct mq_queue_reader *reader,
    struct mq_error *e)
{
	mq_error_set(&c->member.fenced, EX_TEMPFAIL, ESTALE,
	    "group %s: %s, queue %" PRIu32 " was taken from this member, so "
	    "what it had not committed goes to another; if it was only slow, "
	    "raise --stuck",
	    c->options.group, reader->queue.topic, reader->queue.id.number);
	c->member.stale = true;
	*e = c->member.fenced;
	return -1;
}

/* Returns 1 if someone else has moved the group's cursor.  A missing cursor
 * does not count, since cursors are deleted with their topic. */
static int
cursor_moved(const struct mq_consumer *c, const struct mq_queue_reader *reader,
    struct mq_error *e)
{
	uint64_t cursor;
	const int found = mq_group_cursor(c, reader, &cursor, e);

	return found == 1 ? cursor != reader->committed : found;
}

int
mq_assign_check_cursor(struct mq_consumer *c,
    const struct mq_queue_reader *reader, struct mq_error *e)
{
	const int moved = cursor_moved(c, reader, e);

	return moved == 1 ? fence_member(c, reader, e) : moved;
}

static bool
another_owns(const struct mq_members *member_list, uint64_t id,
    struct mq_queue_id queue)
{
	for (size_t i = 0; i < mq_members_count(member_list); i++) {
		const struct mq_member *const member =
		    mq_members_at(member_list, i);

		if (member->id != id &&
		    mq_queue_ranges_contain(&member->owns, queue))
			return true;
	}
	return false;
}

int
mq_assign_verify(struct mq_consumer *c, const struct mq_members *member_list,
    struct mq_error *e)
{
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++) {
		struct mq_queue_reader *const reader = mq_consumer_reader(c, i);
		int lost;

		if (!reader->owned || reader->gone)
			continue;
		lost = another_owns(member_list, c->member.file.id,
			   reader->queue.id) ?
		    1 :
		    cursor_moved(c, reader, e);
		if (lost == -1)
			return -1;
		if (lost == 0)
			continue;
		if (has_uncommitted(reader))
			return fence_member(c, reader, e);
		release_queue(reader);
		c->member.reassigned = true;
	}
	return 0;
}

static int
list_spread_topics(const struct mq_consumer *c, struct mq_buf *spread_topics,
    struct mq_error *e)
{
	const struct mq_subscription *const topics =
	    MQ_BUF_ITEMS(&c->subscriptions, struct mq_subscription);

	mq_buf_clear(spread_topics);
	for (size_t i = 0; i < MQ_BUF_COUNT(&c->subscriptions, *topics); i++)
		if (topics[i].spread)
			mq_buf_add(spread_topics,
			    &(struct mq_spread_topic){ topics[i].generation,
				mq_checksum(0, mq_bytes_of(topics[i].name)) },
			    sizeof(struct mq_spread_topic));
	return mq_buf_check(spread_topics, e);
}

int
mq_assign_describe(const struct mq_consumer *c, struct mq_member *member,
    struct mq_error *e)
{
	mq_buf_clear(&member->wants);
	mq_buf_clear(&member->owns);
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++) {
		const struct mq_queue_reader *const reader =
		    mq_consumer_reader(c, i);

		if (is_wanted(c, reader))
			mq_queue_ranges_add(&member->wants, reader->queue.id);
		if (c->options.sharing == MQ_BY_QUEUE && reader->owned &&
		    !reader->gone)
			mq_queue_ranges_add(&member->owns, reader->queue.id);
	}
	if (list_spread_topics(c, &member->spread_topics, e) == -1 ||
	    mq_queue_ranges_sort(&member->wants, e) == -1)
		return -1;
	return mq_queue_ranges_sort(&member->owns, e);
}

int
mq_assign_apply(struct mq_consumer *c, const struct mq_buf *plan, uint32_t self,
    struct mq_error *e)
{
	struct mq_membership *const m = &c->member;
	bool wants_any = false, has_any = false;

	m->acquire_pending = false;
	for (size_t i = 0; i < c->unplaced; i++) {
		struct mq_queue_reader *const reader = mq_consumer_reader(c, i);
		const struct mq_assignment *const assignment =
		    mq_assignment_find(plan, reader->queue.id);
		const bool due = assignment != NULL &&
		    assignment->assignee == self;
		const bool was_read = mq_queue_reader_is_active(reader);

		wants_any |= is_wanted(c, reader);
		has_any |= due;
		if (due && assignment->owner == MQ_NOBODY) {
			if (acquire_queue(c, reader, e) == -1)
				return -1;
			m->acquire_pending |= !reader->owned;
		}
		reader->coming = due && !reader->owned;
		reader->leaving = !due && reader->owned;
		if (reader->leaving && !has_uncommitted(reader))
			release_queue(reader);
		m->reassigned |= was_read != mq_queue_reader_is_active(reader);
	}
	m->standing_by = wants_any && !has_any && !m->retired;
	return 0;
}

int
mq_assign_awaits_backlog(struct mq_consumer *c, struct mq_error *e)
{
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++) {
		struct mq_queue_reader *const reader = mq_consumer_reader(c, i);
		uint64_t cursor;

		if (!reader->coming || reader->gone)
			continue;
		if (mq_group_cursor(c, reader, &cursor, e) == -1 ||
		    mq_queue_reader_load(c->store, reader, e) == -1)
			return -1;
		if (mq_max(cursor, reader->state.first_offset) <
		    mq_min(reader->state.next_offset, reader->stop_offset))
			return 1;
	}
	return 0;
}

bool
mq_assign_all_committed(const struct mq_consumer *c)
{
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++)
		if (has_uncommitted(mq_consumer_reader(c, i)))
			return false;
	return true;
}

static bool
blocks_handover(const struct mq_queue_reader *reader)
{
	return reader->leaving && has_uncommitted(reader);
}

/* Give up the uncommitted messages of a queue.  The next rebalance releases the
 * queue, and its new owner starts at the cursor. */
static void
abandon_queue(struct mq_consumer *c, struct mq_queue_reader *reader)
{
	mq_notice(&c->store->observer,
	    "group %s: leaving %s, queue %" PRIu32
	    " to another member, which repeats what was not committed",
	    c->options.group, reader->queue.topic, reader->queue.id.number);
	reader->fetched = reader->done = reader->committed;
	c->member.stale = c->member.abandoned = true;
}

/* Give up waiting for a commit that may never come.  A pipeline stage such as
 * grep can buffer messages until more arrive, and no more arrive from a queue
 * that is being handed over.  A member that has stopped sending heartbeats does
 * not do this, and is evicted instead. */
void
mq_assign_count_idle(struct mq_consumer *c, int64_t slept_us)
{
	struct mq_membership *const m = &c->member;
	const int64_t stuck_us = mq_stuck_us(&c->options);
	bool blocks = false;

	for (size_t i = 0; i < mq_consumer_reader_count(c); i++)
		blocks |= blocks_handover(mq_consumer_reader(c, i));
	m->blocking_us = blocks ? m->blocking_us + slept_us : 0;
	if (m->blocking_us < stuck_us ||
	    mq_clock_steady_us() - m->heartbeat_us > stuck_us - MQ_POLL_US)
		return;
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++)
		if (blocks_handover(mq_consumer_reader(c, i)))
			abandon_queue(c, mq_consumer_reader(c, i));
}
