/* A member's cursors: storing where it starts, and committing. */
#include "broker/consume/consumer.h"
#include "store/state/cursor_filter.h"
#include "store/state/records.h"

int
mq_group_cursor(const struct mq_consumer *c,
    const struct mq_queue_reader *reader, uint64_t *offset, struct mq_error *e)
{
	return mq_state_get_cursor(&c->store->state, reader->queue.id,
	    mq_bytes_of(c->options.group), offset, e);
}

static int
add_cursors_frame(struct mq_consumer *c, struct mq_error *e)
{
	const struct mq_cursor_filter filter = { c->filtered_from,
		.terms = mq_buf_bytes(&c->terms) };

	if (c->cursors.size == 0)
		return mq_buf_check(&c->cursors, e);
	if (mq_consumer_check_log(c, e) == -1 ||
	    mq_unit_add_cursors(c->store, &filter, &c->cursors, e) == -1)
		return -1;
	mq_buf_clear(&c->cursors);
	return 0;
}

/* Add a cursor to the frame being built, unless its topic has been deleted.
 * from is the offset at which the filter began to apply in this queue.  A frame
 * has only one such offset, so a different one starts a new frame. */
static int
add_cursor(struct mq_consumer *c, const struct mq_queue_reader *reader,
    uint64_t offset, uint64_t from, struct mq_error *e)
{
	struct mq_cursor_record cursor = { mq_bytes_of(reader->queue.topic),
		reader->queue.id, offset };
	struct mq_topic_state topic;
	struct mq_queue_state queue;

	if (mq_state_get_topic(&c->store->state, cursor.topic, &topic, e) ==
		-1 ||
	    mq_state_get_queue(&c->store->state, cursor.queue, &queue, e) == -1)
		return -1;
	if (topic.generation != cursor.queue.generation)
		return 0;
	/* Expired messages cannot be read again, so use 0 for an offset among
	 * them.  That lets more queues share one frame. */
	if (c->terms.size == 0 || from <= queue.first_offset)
		from = 0;
	if (from != c->filtered_from && add_cursors_frame(c, e) == -1)
		return -1;
	c->filtered_from = from;
	if (c->cursors.size == 0)
		mq_buf_add_string(&c->cursors, mq_bytes_of(c->options.group));
	cursor.offset = mq_min(offset, queue.next_offset);
	mq_cursor_encode(&cursor, &c->cursors);
	return 0;
}

/* Store the group's first cursors.  This runs under the write lock, so that if
 * two members join at once, only one of them decides the start. */
static int
build_join(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_consumer *const c = arg;
	struct mq_filtered_cursor old;

	old.position = 0;
	mq_buf_clear(&c->cursors);
	for (size_t i = c->unplaced; i < mq_consumer_reader_count(c); i++) {
		const struct mq_queue_reader *const reader =
		    mq_consumer_reader(c, i);
		const int found = mq_filtered_cursor_load(store,
		    reader->queue.id, mq_bytes_of(c->options.group), &old, e);
		const uint64_t offset = found == 1 ? old.offset :
						     reader->offset;

		if (found == -1)
			return -1;
		if (found && (c->terms.size == 0 || old.filter.terms.size > 0))
			continue;
		if (add_cursor(c, reader, offset, offset, e) == -1)
			return -1;
	}
	return add_cursors_frame(c, e);
}

int
mq_group_join(struct mq_consumer *c, struct mq_error *e)
{
	const size_t count = mq_consumer_reader_count(c);
	struct mq_write write = { build_join, c, .producer = false };
	struct mq_durability durability = c->durability;
	size_t lacking = 0;
	int unstored;

	if (c->options.group == NULL)
		return 0;
	if ((unstored = mq_group_filter_check(c, c->unplaced, e)) == -1)
		return -1;
	for (size_t i = c->unplaced; i < count; i++) {
		uint64_t offset;
		const int found = mq_group_cursor(c, mq_consumer_reader(c, i),
		    &offset, e);

		if (found == -1)
			return -1;
		lacking += !found;
	}
	/* Join the member list first, so that a member that is going to be
	 * rejected writes nothing and reports only the rejection. */
	if (!c->started &&
	    (lacking > 0 || unstored || c->options.start != MQ_START_OLDEST) &&
	    mq_member_update(c, e) == -1)
		return -1;
	/* The start option applies only when a group first reads.  An existing
	 * group reads any queue that is new to it from the beginning. */
	if (lacking < count) {
		for (size_t i = c->unplaced; i < count; i++) {
			struct mq_queue_reader *const reader =
			    mq_consumer_reader(c, i);

			reader->offset = reader->state.first_offset;
			reader->before_start = false;
		}
		if (c->unplaced == 0 && c->options.start != MQ_START_OLDEST)
			mq_notice(&c->store->observer,
			    "group %s resumes at its cursor; the start given is ignored",
			    c->options.group);
	}
	if ((lacking == 0 && !unstored) || !mq_consumer_commits(c))
		return 0;
	/* Sync any start other than the oldest message.  Losing a commit only
	 * repeats messages, but losing a start could skip some. */
	if (mq_broker_write(c->mq, &write, e) == -1)
		return -1;
	if (c->options.start != MQ_START_OLDEST)
		durability.flush = MQ_FLUSH_SYNC;
	return mq_broker_make_durable(c->mq, durability, e);
}

int
mq_group_resume(struct mq_consumer *c, struct mq_queue_reader *reader,
    struct mq_error *e)
{
	uint64_t cursor;
	const int found = c->options.group == NULL ?
	    0 :
	    mq_group_cursor(c, reader, &cursor, e);

	if (found == -1)
		return -1;
	if (found == 1)
		reader->offset = cursor;
	reader->fetched = reader->done = reader->committed = reader->offset;
	reader->placed = false;
	reader->owned = true;
	return 0;
}

static bool
shares_by_queue(const struct mq_consumer *c)
{
	return mq_consumer_commits(c) && c->options.sharing == MQ_BY_QUEUE;
}

int
mq_group_claim(struct mq_consumer *c, struct mq_error *e)
{
	if (mq_member_update(c, e) == -1)
		return -1;
	c->member.reassigned = false;
	if (shares_by_queue(c) || c->owns_all)
		return 0;
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++) {
		struct mq_queue_reader *const reader = mq_consumer_reader(c, i);

		if (!reader->owned && !reader->gone &&
		    mq_group_resume(c, reader, e) == -1)
			return -1;
	}
	c->owns_all = true;
	return 0;
}

void
mq_local_done(struct mq_consumer *c, uint32_t index, uint64_t offset)
{
	struct mq_queue_reader *const reader = mq_consumer_reader(c, index);

	reader->done = mq_max(reader->done, offset);
}

static bool
has_moved(const struct mq_queue_reader *reader)
{
	return reader->owned && reader->done > reader->committed;
}

/* Add one queue's commit.  A member with a filter must first read the old
 * cursor, to preserve the offset at which the filter began. */
static int
add_commit(struct mq_consumer *c, const struct mq_queue_reader *reader,
    struct mq_filtered_cursor *old, struct mq_error *e)
{
	uint64_t from = 0;

	if (c->terms.size > 0) {
		if (mq_filtered_cursor_load(c->store, reader->queue.id,
			mq_bytes_of(c->options.group), old, e) == -1)
			return -1;
		from = old->filter.terms.size > 0 ? old->filter.from :
						    reader->committed;
	}
	return add_cursor(c, reader, reader->done, from, e);
}

int
mq_commit_stage(struct mq_consumer *c, struct mq_error *e)
{
	struct mq_filtered_cursor old;

	if (!mq_consumer_commits(c))
		return 0;
	old.position = 0;
	/* Check the log first, or a truncation would be reported as another
	 * member having moved the cursor. */
	if (mq_consumer_check_log(c, e) == -1 || mq_member_confirm(c, e) == -1)
		return -1;
	mq_buf_clear(&c->cursors);
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++) {
		const struct mq_queue_reader *const reader =
		    mq_consumer_reader(c, i);

		if (has_moved(reader) &&
		    ((shares_by_queue(c) &&
			 mq_assign_check_cursor(c, reader, e) == -1) ||
			add_commit(c, reader, &old, e) == -1))
			return -1;
	}
	return add_cursors_frame(c, e);
}

void
mq_commit_finish(struct mq_consumer *c)
{
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++) {
		struct mq_queue_reader *const reader = mq_consumer_reader(c, i);

		if (!has_moved(reader))
			continue;
		reader->committed = reader->done;
		c->member.blocking_us = 0;
		if (reader->leaving && reader->committed >= reader->fetched)
			c->member.stale = true;
	}
}

static int
build_commit(struct mq_store *store, void *arg, struct mq_error *e)
{
	(void)store;
	return mq_commit_stage(arg, e);
}

bool
mq_commit_is_needed(const struct mq_consumer *c)
{
	bool moved = false;

	for (size_t i = 0; i < mq_consumer_reader_count(c); i++)
		moved |= has_moved(mq_consumer_reader(c, i));
	return moved && mq_consumer_commits(c);
}

static int
fail_commit(const struct mq_consumer *c, struct mq_error *e)
{
	if (c->member.fenced.status == 0)
		mq_error_prefix(e, "commit group %s", c->options.group);
	return -1;
}

int
mq_commit_end(struct mq_consumer *c, struct mq_error *e)
{
	/* Other processes see these cursors now, even if the flush fails. */
	mq_commit_finish(c);
	if (mq_broker_make_durable(c->mq, c->durability, e) == -1)
		return fail_commit(c, e);
	/* Hand over queues now.  With a slow reader, the next fetch may be a
	 * long time away. */
	return mq_member_update(c, e);
}

int
mq_local_commit(struct mq_consumer *c, struct mq_error *e)
{
	struct mq_write write = { build_commit, c, .producer = false };

	if (!mq_commit_is_needed(c))
		return 0;
	return mq_broker_write(c->mq, &write, e) == -1 ? fail_commit(c, e) :
							 mq_commit_end(c, e);
}
