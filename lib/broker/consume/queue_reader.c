#include "broker/consume/queue_reader.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "broker/consume/filter.h"
#include "log/error_codes.h"
#include "store/state/gaps.h"
#include "store/view.h"

#define READ_AHEAD (256 * MQ_KIB)
#define REFRESHES_BEFORE_REBUILD 4

/* A bad queue or log may only mean that the topic was deleted or trimmed while
 * we read it.  So the first few such errors cause a refresh, and only later
 * ones a rebuild. */
bool
mq_queue_reader_recover(struct mq_store *store, int *tries, struct mq_error *e)
{
	if (*tries < REFRESHES_BEFORE_REBUILD &&
	    (e->code == MQ_BAD_QUEUE || e->code == MQ_BAD_LOG) &&
	    store->damage.status == 0)
		e->code = MQ_MOVED;
	return mq_store_recover_from_error(store, tries, e);
}

int
mq_queue_reader_load(struct mq_store *store, struct mq_queue_reader *reader,
    struct mq_error *e)
{
	return mq_state_get_queue(&store->state, reader->queue.id,
		   &reader->state, e) == -1 ?
	    -1 :
	    0;
}

int
mq_queue_reader_entry(struct mq_store *store,
    const struct mq_queue_reader *reader, uint64_t index,
    struct mq_entry *entry, struct mq_error *e)
{
	return mq_queue_read(&store->queues, &store->state, &reader->queue,
		   index, 1, entry, e) == -1 ?
	    -1 :
	    0;
}

/* A search finds the first entry that ends after offset, and was stored at or
 * after time_us and position. */
struct goal {
	uint64_t offset;
	int64_t time_us;
	uint64_t position;
};

/* Binary search of the entries from *low up to high.  Sets *low and *found to
 * the first that meets the goal.  If none does, sets *low to high. */
static int
search_entries(struct mq_store *store, const struct mq_queue_reader *reader,
    struct goal goal, uint64_t *low, uint64_t high, struct mq_entry *found,
    struct mq_error *e)
{
	/* Most readers are near the end, so the first probes are there. */
	static const uint64_t steps_back[] = { 1, 1, 8, 64 };

	for (size_t step = 0; *low < high; step++) {
		const uint64_t half = (high - *low + 1) / 2;
		const uint64_t probe = high -
		    (step < MQ_COUNT(steps_back) ?
			    mq_min(steps_back[step], half) :
			    half);
		struct mq_entry entry;

		if (mq_queue_reader_entry(store, reader, probe, &entry, e) ==
		    -1)
			return -1;
		if (entry.first_offset + entry.count > goal.offset &&
		    entry.time_us >= goal.time_us &&
		    entry.position >= goal.position) {
			*found = entry;
			high = probe;
		} else {
			*low = probe + 1;
		}
	}
	return 0;
}

int
mq_queue_reader_find_offset(struct mq_store *store,
    const struct mq_queue_reader *reader, uint64_t offset, uint64_t *index,
    struct mq_error *e)
{
	const struct mq_queue_state *const state = &reader->state;
	struct mq_entry found;
	const struct goal goal = { mq_max(offset, state->first_offset),
		.time_us = INT64_MIN };

	*index = goal.offset >= state->next_offset ? state->next_entry :
						     state->first_entry;
	if (goal.offset == 0)
		return 0;
	return search_entries(store, reader, goal, index, state->next_entry,
	    &found, e);
}

/* Times increase along a queue, except where the clock took a large step back,
 * so the queue consists of a few increasing runs.  Search each run, from the
 * last to the first, and use the earliest match.  Ignore a match whose time is
 * in the future if a later run shows that the clock was wrong. */
int
mq_queue_reader_find_time(struct mq_store *store,
    const struct mq_queue_reader *reader, int64_t time_us, uint64_t *offset,
    struct mq_error *e)
{
	const struct mq_queue_state *const state = &reader->state;
	const int64_t future_us = mq_clock_wall_us() + MQ_CLOCK_SLACK_US;

	*offset = state->next_offset;
	for (uint64_t end = state->next_entry; end > state->first_entry;) {
		struct mq_entry entry;
		uint64_t start, index;

		if (mq_queue_reader_entry(store, reader, end - 1, &entry, e) ==
		    -1)
			return -1;
		start = end - 1 -
		    mq_min(entry.rising, end - 1 - state->first_entry);
		index = start;
		if (search_entries(store, reader,
			(struct goal){ .time_us = time_us }, &index, end,
			&entry, e) == -1)
			return -1;
		if (index < end &&
		    (entry.time_us <= future_us || time_us > future_us ||
			end == state->next_entry))
			*offset = mq_max(entry.first_offset,
			    state->first_offset);
		end = start;
	}
	return 0;
}

int
mq_queue_reader_measure_gaps(struct mq_store *store,
    const struct mq_queue_reader *reader, uint64_t offset, uint64_t *messages,
    uint64_t *bytes, struct mq_error *e)
{
	struct mq_entries entries = { &store->queues, &store->state,
		.queue = &reader->queue };
	const struct mq_entry *entry;
	struct mq_gaps gaps;
	int rc;

	if (mq_gaps_get(store, &store->state, reader->queue.id, &gaps, e) == -1)
		return -1;
	*bytes = 0;
	if ((*messages = mq_gaps_overlap(&gaps, offset, UINT64_MAX)) == 0)
		return 0;
	if (mq_queue_reader_find_offset(store, reader, offset, &entries.index,
		e) == -1 ||
	    mq_queue_reader_find_offset(store, reader,
		gaps.list[gaps.count - 1].end, &entries.end, e) == -1)
		return -1;
	while ((rc = mq_entries_next(&entries, &entry, e)) == 1)
		if (mq_gaps_find(&gaps, entry->first_offset, entry->count) !=
		    NULL)
			*bytes += entry->size;
	return rc;
}

/* Read up to burst entries, starting at reader->index.  Returns 1, or 0 at the
 * end of the queue. */
static int
read_entries(struct mq_store *store, struct mq_queue_reader *reader,
    size_t burst, struct mq_error *e)
{
	int count;

	if (reader->index >= reader->state.next_entry)
		return 0;
	burst = (size_t)mq_min(burst, reader->state.next_entry - reader->index);
	if (burst > reader->capacity) {
		free(reader->entries);
		reader->entries = calloc(burst, sizeof(*reader->entries));
		reader->capacity = reader->entries == NULL ? 0 : burst;
		if (reader->entries == NULL)
			return mq_fail(e, errno, "read a consume queue");
	}
	count = mq_queue_read(&store->queues, &store->state, &reader->queue,
	    reader->index, burst, reader->entries, e);
	reader->at = 0;
	reader->have = count == -1 ? 0 : (size_t)count;
	if (count == -1)
		return -1;
	/* A rebuild omits the entries of frames that packing removed, so in the
	 * rebuilt files our index may point to a later frame. */
	if (reader->entries[0].first_offset >
		mq_max(reader->offset, reader->state.first_offset) &&
	    !mq_view_is_current(store)) {
		reader->have = 0;
		return mq_fault(e, MQ_MOVED,
		    "the consume queues keep being rebuilt");
	}
	return 1;
}

/* Discard the cached entries from the first one that lies in a gap.  If none is
 * left, move the index past the gap. */
static int
stop_at_gap(struct mq_store *store, struct mq_queue_reader *reader,
    struct mq_error *e)
{
	const size_t count = reader->have;
	const struct mq_gap *gap = NULL;
	struct mq_gaps gaps;

	if (reader->begun == 0)
		reader->begun = mq_store_end(store);
	reader->have = 0;
	if (mq_gaps_get(store, &store->state, reader->queue.id, &gaps, e) == -1)
		return -1;
	if (gaps.count == 0)
		reader->have = count;
	while (reader->have < count &&
	    (gap = mq_gaps_find(&gaps,
		 reader->entries[reader->have].first_offset,
		 reader->entries[reader->have].count)) == NULL)
		reader->have++;
	if (gap == NULL || reader->have > 0)
		return 0;
	reader->overtaken |= gaps.position >= reader->begun;
	reader->placed = false; /* in case the search fails */
	if (mq_queue_reader_find_offset(store, reader, gap->end, &reader->index,
		e) == -1)
		return -1;
	reader->placed = true;
	return 0;
}

int
mq_queue_reader_peek(struct mq_store *store, struct mq_queue_reader *reader,
    size_t burst, struct mq_error *e)
{
	if (!reader->placed || reader->index < reader->state.first_entry) {
		reader->at = reader->have = 0;
		if (mq_queue_reader_find_offset(store, reader, reader->offset,
			&reader->index, e) == -1)
			return -1;
		/* An offset beyond the end has no entry yet, so search again
		 * next time. */
		reader->placed = reader->offset <= reader->state.next_offset;
	}
	while (reader->at >= reader->have) {
		const int rc = read_entries(store, reader, burst, e);

		if (rc != 1)
			return rc;
		if (stop_at_gap(store, reader, e) == -1)
			return -1;
	}
	return 1;
}

size_t
mq_queue_reader_ahead(const struct mq_queue_reader *reader,
    const struct mq_log *log, const struct mq_filter *filter)
{
	const struct mq_entry *const first = &reader->entries[reader->at];
	uint64_t end = first->position + first->size;

	if (mq_log_has_cached(log, first->position, first->size))
		return first->size;
	for (size_t i = reader->at + 1; i < reader->have; i++) {
		const struct mq_entry *const next = &reader->entries[i];

		if (next->position - end > MQ_READ_GAP ||
		    next->position + next->size - first->position >
			READ_AHEAD ||
		    (filter != NULL && !mq_filter_may_pass(filter, next)))
			break;
		end = next->position + next->size;
	}
	return (size_t)(end - first->position);
}

static int
fail_differs(const struct mq_queue_reader *reader, struct mq_error *e)
{
	return mq_fault(e, MQ_BAD_QUEUE,
	    "a consume queue of topic %s differs from the log",
	    reader->queue.topic);
}

int
mq_queue_reader_check_head(const struct mq_queue_reader *reader,
    const struct mq_entry *entry, const struct mq_batch_head *head,
    struct mq_error *e)
{
	if (head->generation != reader->queue.id.generation ||
	    head->queue != reader->queue.id.number ||
	    head->first_offset != entry->first_offset)
		return fail_differs(reader, e);
	return 0;
}

int
mq_queue_reader_read_head(const struct mq_queue_reader *reader,
    const struct mq_entry *entry, struct mq_log *log, size_t ahead,
    struct mq_frame *frame, struct mq_batch_head *head, struct mq_error *e)
{
	if (mq_log_read_head(log, entry->position, ahead, frame, e) == -1)
		return -1;
	if (frame->type != MQ_FRAME_MESSAGES)
		return fail_differs(reader, e);
	if (mq_batch_head_decode(head, frame, e) == -1)
		return -1;
	return mq_queue_reader_check_head(reader, entry, head, e);
}

int
mq_queue_reader_unpack(struct mq_store *store,
    const struct mq_queue_reader *reader, const struct mq_entry *entry,
    struct mq_log *log, size_t ahead, struct mq_unpacker *unpacker,
    struct mq_error *e)
{
	struct mq_frame frame;

	if (mq_queue_reader_read_head(reader, entry, log, ahead, &frame,
		&unpacker->head, e) == -1 ||
	    mq_log_read_body(log, ahead, &frame, e) == -1)
		return -1;
	return mq_unpack_start(unpacker, &frame, &store->format.store_id, e);
}

void
mq_queue_reader_advance(struct mq_queue_reader *reader)
{
	const struct mq_entry *const entry = &reader->entries[reader->at++];

	reader->offset = mq_max(reader->offset,
	    entry->first_offset + entry->count);
	reader->index++;
}

int
mq_queue_reader_find_position(struct mq_store *store,
    const struct mq_queue_reader *reader, uint64_t position, uint64_t *offset,
    struct mq_error *e)
{
	const struct mq_queue_state *const state = &reader->state;
	struct mq_entry found = { .first_offset = state->next_offset };
	uint64_t index = state->first_entry;

	if (search_entries(store, reader,
		(struct goal){ 0, INT64_MIN, position }, &index,
		state->next_entry, &found, e) == -1)
		return -1;
	*offset = mq_max(found.first_offset, state->first_offset);
	return 0;
}
