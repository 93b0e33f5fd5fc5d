/* Where a consumer starts and stops in each queue. */
#include <errno.h>
#include <stdlib.h>

#include "base/heap.h"
#include "broker/consume/consumer.h"
#include "broker/consume/filter.h"
#include "store/state/gaps.h"

/* Move the reader's offset back over up to *wanted messages in the entry's
 * frame, counting only those that pass the filter, and subtract them from
 * *wanted. */
static int
step_back(struct mq_consumer *c, struct mq_queue_reader *reader,
    const struct mq_entry *entry, uint64_t *wanted, struct mq_error *e)
{
	const uint64_t first = mq_max(entry->first_offset,
	    reader->state.first_offset);
	const uint64_t end = mq_max(entry->first_offset + entry->count, first);
	struct mq_buf passed = { 0 };
	struct mq_message message;
	uint64_t count;
	int rc;

	if (entry->is_private)
		return 0;
	if (mq_filter_is_empty(&c->options.filter)) {
		count = mq_min(*wanted, end - first);
		reader->offset = end - count;
		*wanted -= count;
		return 0;
	}
	if (!mq_filter_may_pass(&c->options.filter, entry))
		return 0;
	rc = mq_consumer_unpack(c, reader, entry, e);
	while (rc != -1 &&
	    (rc = mq_unpack_next(&c->unpacker, &message, e)) == 1)
		if (message.offset >= first &&
		    mq_filter_passes(&c->options.filter, &message))
			mq_buf_add(&passed, &message.offset, sizeof(uint64_t));
	count = mq_min(*wanted, MQ_BUF_COUNT(&passed, uint64_t));
	if (rc == 0 && (rc = mq_buf_check(&passed, e)) == 0 && count > 0) {
		reader->offset = MQ_BUF_ITEMS(&passed,
		    uint64_t)[MQ_BUF_COUNT(&passed, uint64_t) - count];
		*wanted -= count;
	}
	mq_buf_free(&passed);
	return rc;
}

/* Step a reader back to its previous entry, skipping gaps, and push that on the
 * heap, ranked so that the latest frame comes first. */
static int
push_previous(struct mq_consumer *c, uint32_t which, struct mq_entry *entries,
    struct mq_error *e)
{
	struct mq_queue_reader *const reader = mq_consumer_reader(c, which);
	const struct mq_gap *gap;
	struct mq_gaps gaps;

	if (mq_gaps_get(c->store, &c->store->state, reader->queue.id, &gaps,
		e) == -1)
		return -1;
	do {
		if (reader->index <= reader->state.first_entry)
			return 0;
		if (mq_queue_reader_entry(c->store, reader, --reader->index,
			&entries[which], e) == -1)
			return -1;
		gap = mq_gaps_find(&gaps, entries[which].first_offset,
		    entries[which].count);
		if (gap != NULL &&
		    entries[which].first_offset >
			mq_max(gap->first, reader->state.first_offset) &&
		    mq_queue_reader_find_offset(c->store, reader, gap->first,
			&reader->index, e) == -1)
			return -1;
	} while (gap != NULL);
	/* After a rebuild the queue lists expired frames, which packing may
	 * since have removed. */
	if (entries[which].first_offset + entries[which].count <=
	    reader->state.first_offset)
		return 0;
	mq_heap_push(&c->heap,
	    (struct mq_heap_item){
		UINT64_MAX - entries[which].position, which });
	return mq_buf_check(&c->heap, e);
}

/* Find the start for MQ_START_LAST by merging all the queues backwards from the
 * end, until count messages have been passed. */
static int
place_last(struct mq_consumer *c, struct mq_error *e)
{
	struct mq_entry *const entries = calloc(mq_consumer_reader_count(c),
	    sizeof(*entries));
	uint64_t wanted = c->options.count;
	struct mq_heap_item top;
	int rc = entries == NULL ? mq_fail(e, errno, "find the start") : 0;

	mq_buf_clear(&c->heap);
	for (uint32_t i = 0; rc == 0 && i < mq_consumer_reader_count(c); i++) {
		struct mq_queue_reader *const reader = mq_consumer_reader(c, i);

		reader->offset = mq_min(reader->stop_offset,
		    reader->state.next_offset);
		rc = mq_queue_reader_find_offset(c->store, reader,
		    reader->offset, &reader->index, e);
		if (rc == 0)
			rc = push_previous(c, i, entries, e);
	}
	while (rc == 0 && mq_heap_pop(&c->heap, &top)) {
		struct mq_queue_reader *const reader = mq_consumer_reader(c,
		    top.index);
		const struct mq_entry *const entry = &entries[top.index];

		if (entry->position >= c->limit) /* too new to count */
			reader->offset = entry->first_offset;
		else if (wanted == 0)
			break;
		else
			rc = step_back(c, reader, entry, &wanted, e);
		if (rc == 0)
			rc = push_previous(c, top.index, entries, e);
	}
	free(entries);
	return rc;
}

/* Move the start back before any frames that lie past the limit.  A failover
 * may still replace them, so their times are checked only when they are
 * read. */
static int
stay_within_limit(struct mq_consumer *c, struct mq_queue_reader *reader,
    struct mq_error *e)
{
	for (uint64_t index = reader->state.next_entry;
	     index > reader->state.first_entry;) {
		struct mq_entry entry;

		if (mq_queue_reader_entry(c->store, reader, --index, &entry,
			e) == -1)
			return -1;
		if (entry.position < c->limit)
			break;
		reader->before_start |= entry.first_offset <= reader->offset;
		reader->offset = mq_min(reader->offset, entry.first_offset);
	}
	return 0;
}

static int
place_reader(struct mq_consumer *c, struct mq_queue_reader *reader,
    struct mq_error *e)
{
	const struct mq_consumer_options *const options = &c->options;

	if (mq_queue_reader_load(c->store, reader, e) == -1)
		return -1;
	reader->offset = options->group == NULL ? 0 :
						  reader->state.first_offset;
	if (options->start == MQ_START_OFFSET && c->unplaced == 0)
		reader->offset = options->count;
	/* Messages that expired before the consumer opened do not count as
	 * missed.  In a queue that appeared later, they do. */
	if (options->group == NULL && !c->started)
		reader->offset = mq_max(reader->offset,
		    reader->state.first_offset);
	reader->end_offset = options->follow ? UINT64_MAX :
					       reader->state.next_offset;
	if (options->start == MQ_START_TIME) {
		if (mq_queue_reader_find_time(c->store, reader,
			options->since_us, &reader->offset, e) == -1)
			return -1;
		reader->before_start = reader->offset ==
		    reader->state.next_offset;
		if (stay_within_limit(c, reader, e) == -1)
			return -1;
	}
	if (options->until_us == MQ_NEVER)
		return 0;
	if (mq_queue_reader_find_time(c->store, reader, options->until_us + 1,
		&reader->stop_offset, e) == -1)
		return -1;
	if (options->follow && !c->past_until &&
	    reader->stop_offset == reader->state.next_offset)
		reader->stop_offset = UINT64_MAX;
	return 0;
}

int
mq_start_place(struct mq_consumer *c, struct mq_error *e)
{
	for (size_t i = c->unplaced; i < mq_consumer_reader_count(c); i++)
		if (place_reader(c, mq_consumer_reader(c, i), e) == -1)
			return -1;
	/* A queue that appears after opening is read from its start, as all its
	 * messages are new. */
	if (c->options.start == MQ_START_LAST && !c->started)
		return place_last(c, e);
	return 0;
}
