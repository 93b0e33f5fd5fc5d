/* Bookmarks, which let a consumer without a group resume.  Frames are read in
 * log order, so one log position marks the consumer's place in all its
 * queues. */
#include "base/checksum.h"
#include "base/heap.h"
#include "broker/consume/consumer.h"

static const struct mq_bookmark *
own_bookmark(const struct mq_consumer *c)
{
	return mq_bookmark_find(c->options.bookmarks,
	    c->options.bookmark_store);
}

int
mq_bookmark_at(struct mq_consumer *c, uint64_t position,
    const struct mq_queue_reader *reader, uint64_t offset,
    struct mq_bookmark *bookmark, struct mq_error *e)
{
	*bookmark = (struct mq_bookmark){ c->options.bookmark_store,
		.position = position, .offset = offset, .scope = c->scope,
		.others = c->offset_sum -
		    (reader != NULL ? reader->offset : 0) };
	return position <= 1 ?
	    0 :
	    mq_consumer_mark_at(c, position - 1, &bookmark->epoch_mark, e);
}

/* Returns a hash of what the consumer reads, or 0 if it cannot count missed
 * messages.  Two sums of offsets are comparable only if they cover the same
 * queues, and no group or end time has moved or stopped the reader in any. */
static uint32_t
scope_of(const struct mq_consumer_options *options)
{
	uint32_t hash = options->queue;

	if (options->bookmarks == NULL || options->missed == NULL ||
	    options->group != NULL || options->until_us != MQ_NEVER)
		return 0;
	for (size_t i = 0; i < options->topic_count; i++)
		hash += mq_checksum(0, mq_bytes_of(options->topics[i]));
	return hash | 1U << 31;
}

void
mq_bookmark_begin(struct mq_consumer *c)
{
	c->scope = scope_of(&c->options);
	if (own_bookmark(c) != NULL && c->options.start != MQ_START_OFFSET)
		c->options.start = MQ_START_OLDEST;
}

/* Reject a bookmark from another history of the log.  Resuming at its position
 * would skip messages that were never read. */
static int
check_bookmark(struct mq_consumer *c, const struct mq_bookmark *bookmark,
    struct mq_error *e)
{
	struct mq_bookmark here;

	if (bookmark->position <= 1)
		return 0;
	if (mq_bookmark_at(c, bookmark->position, NULL, 0, &here, e) == -1)
		return -1;
	if (bookmark->position <= mq_store_end(c->store) &&
	    (here.epoch_mark == 0 || here.epoch_mark == bookmark->epoch_mark))
		return 0;
	return mq_refuse(e, EX_CONFIG,
	    "the place to go on from is not in this store's log: it is of "
	    "another store, or the end of the log was lost; start again");
}

static int
skip_read(struct mq_consumer *c, struct mq_queue_reader *reader,
    const struct mq_bookmark *bookmark, struct mq_error *e)
{
	uint64_t low, high, offset;

	if (mq_queue_reader_load(c->store, reader, e) == -1)
		return -1;
	offset = reader->state.next_offset;
	for (low = reader->state.first_entry, high = reader->state.next_entry;
	     low < high;) {
		const uint64_t middle = low + (high - low) / 2;
		struct mq_entry entry;

		if (mq_queue_reader_entry(c->store, reader, middle, &entry,
			e) == -1)
			return -1;
		if (entry.position < bookmark->position) {
			low = middle + 1;
			continue;
		}
		high = middle;
		offset = entry.first_offset;
		if (entry.position == bookmark->position)
			offset = mq_min(mq_max(offset, bookmark->offset),
			    offset + entry.count);
	}
	/* Never move a resumed reader back or up to the first stored message:
	 * its own offset shows how many expired unread. */
	if (offset > reader->state.first_offset)
		reader->offset = mq_max(reader->offset, offset);
	reader->fetched = reader->done = reader->committed = reader->offset;
	reader->placed = false;
	return 0;
}

/* Count the messages that expired unread since the bookmark.  Their positions
 * are no longer known, but the sum of the consumer's offsets has grown by their
 * number.  The count is capped, because they can only be in a queue that is now
 * read from its oldest message and has had an expiry since the bookmark. */
static void
count_missed(struct mq_consumer *c, const struct mq_bookmark *bookmark)
{
	const uint64_t before = bookmark->others + bookmark->offset;
	uint64_t sum = 0, most = 0;

	for (size_t i = 0; i < mq_consumer_reader_count(c); i++) {
		const struct mq_queue_reader *const reader =
		    mq_consumer_reader(c, i);

		sum += reader->offset;
		if (reader->offset == reader->state.first_offset &&
		    reader->state.expiry_position >= bookmark->position)
			most += reader->offset;
	}
	if (sum > before && most > 0)
		mq_consumer_report_missed(c,
		    mq_consumer_reader_count(c) == 1 ?
			mq_consumer_reader(c, 0) :
			NULL,
		    mq_min(sum - before, most));
}

int
mq_bookmark_place(struct mq_consumer *c, struct mq_error *e)
{
	const struct mq_bookmark *const bookmark = c->started ? NULL :
								own_bookmark(c);

	if (bookmark == NULL)
		return 0;
	if (check_bookmark(c, bookmark, e) == -1)
		return -1;
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++)
		if (skip_read(c, mq_consumer_reader(c, i), bookmark, e) == -1)
			return -1;
	if (c->scope != 0 && c->scope == bookmark->scope &&
	    (c->resumption == NULL || c->resumption->limit == 0))
		count_missed(c, bookmark);
	return 0;
}

int
mq_bookmark_start(struct mq_consumer *c, struct mq_error *e)
{
	const struct mq_heap_item *const first = MQ_BUF_ITEMS(&c->heap,
	    struct mq_heap_item);
	const bool any = c->heap.size > 0;
	const struct mq_queue_reader *const reader = any ?
	    mq_consumer_reader(c, first->index) :
	    NULL;
	struct mq_bookmark start;

	if (c->options.bookmarks == NULL || c->options.start != MQ_START_LAST)
		return 0;
	if (mq_bookmark_at(c, any ? first->rank : c->limit, reader,
		any ? reader->offset : 0, &start, e) == -1)
		return -1;
	return mq_bookmark_put(c->options.bookmarks, &start, e);
}
