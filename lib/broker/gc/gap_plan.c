#include "broker/gc/gap_plan.h"

#include <bsd/string.h>

#include "store/state/inflight.h"
#include "store/write.h"

static struct mq_gaps
gaps_of(const struct mq_gap_change *change)
{
	return (struct mq_gaps){ MQ_BUF_ITEMS(&change->list, struct mq_gap),
		MQ_BUF_COUNT(&change->list, struct mq_gap), change->replaces };
}

/* Returns 1 if some group has in-flight ranges in the queue. */
static int
is_leased(struct mq_state *state, const struct mq_cursors *cursors,
    struct mq_queue_id queue, struct mq_error *e)
{
	struct mq_group_cursors group_cursors = { 0 };
	struct mq_inflight inflight;
	int found = 0;

	while (found == 0 &&
	    mq_cursors_next(cursors, queue.generation, &group_cursors))
		found = mq_inflight_get(state, queue,
		    mq_bytes_of(group_cursors.cursors->group), &inflight, e);
	return found;
}

/* Set *undone to the first offset, at or after the one given, that some group
 * has not finished. */
static int
find_undone(struct mq_state *state, const struct mq_cursors *cursors,
    struct mq_queue_id queue, uint64_t offset, uint64_t *undone,
    struct mq_error *e)
{
	struct mq_group_cursors group_cursors = { 0 };

	*undone = UINT64_MAX;
	while (mq_cursors_next(cursors, queue.generation, &group_cursors)) {
		const struct mq_bytes group =
		    mq_bytes_of(group_cursors.cursors->group);
		struct mq_inflight inflight;
		struct mq_run run;
		uint64_t first = 0;
		int found = mq_inflight_get(state, queue, group, &inflight, e);

		if (found == 0) {
			found = mq_state_get_cursor(state, queue, group, &first,
			    e);
		} else if (found == 1) {
			found = mq_inflight_find(state, &inflight, offset, &run,
			    e);
			first = found == 1 ? run.first : inflight.next_offset;
		}
		if (found == -1)
			return -1;
		*undone = mq_min(*undone, mq_max(first, offset));
	}
	return 0;
}

/* Append a range, merging it with the last if they touch.  It must not start
 * before any range in the list. */
static void
add_range(struct mq_buf *list, struct mq_gap range)
{
	const size_t count = MQ_BUF_COUNT(list, struct mq_gap);
	struct mq_gap *const gaps = MQ_BUF_ITEMS(list, struct mq_gap);

	if (count > 0 && gaps[count - 1].end >= range.first)
		gaps[count - 1].end = mq_max(gaps[count - 1].end, range.end);
	else
		mq_buf_add(list, &range, sizeof(range));
}

/* Append the old gaps, from index *next on, that start before offset. */
static void
add_old_gaps(struct mq_buf *list, const struct mq_gaps *old, size_t *next,
    uint64_t offset, uint64_t first_offset)
{
	for (; *next < old->count && old->list[*next].first < offset; ++*next)
		if (old->list[*next].end > first_offset)
			add_range(list, old->list[*next]);
}

/* Find the frames that every group has finished.  The queue's last frame is
 * always kept, because an older program that skips gaps frames needs it to
 * learn the queue's next offset. */
static int
find_gaps(struct mq_gap_plan *plan, struct mq_store *store,
    const struct mq_queue_reader *reader, const struct mq_cursors *cursors,
    struct mq_gap_bounds bounds, struct mq_gap_change *change,
    struct mq_error *e)
{
	struct mq_entries entries = { &store->queues, &store->state,
		&reader->queue, .end = reader->state.next_entry - 1 };
	const struct mq_entry *entry;
	uint64_t undone = 0;
	struct mq_gaps old;
	size_t next = 0;
	int rc;

	if (mq_queue_reader_find_offset(store, reader, bounds.first,
		&entries.index, e) == -1 ||
	    mq_gaps_get(store, &store->state, change->queue, &old, e) == -1)
		return -1;
	change->replaces = old.position;
	while ((rc = mq_entries_next(&entries, &entry, e)) == 1) {
		const struct mq_gap range = { entry->first_offset,
			entry->first_offset + entry->count };

		if (range.end > bounds.end || entry->position >= bounds.awaited)
			break;
		if (range.first < bounds.first ||
		    mq_gaps_find(&old, range.first, entry->count) != NULL)
			continue;
		if (undone < range.end &&
		    find_undone(&plan->copy, cursors, change->queue,
			range.first, &undone, e) == -1)
			return -1;
		if (undone < range.end)
			continue;
		add_old_gaps(&change->list, &old, &next, range.first,
		    reader->state.first_offset);
		add_range(&change->list, range);
		change->messages += entry->count;
		change->bytes += entry->size;
		change->reach = entry->position + 1;
	}
	add_old_gaps(&change->list, &old, &next, UINT64_MAX,
	    reader->state.first_offset);
	return rc == -1 ? -1 : mq_buf_check(&change->list, e);
}

int
mq_gap_plan_add(struct mq_gap_plan *plan, struct mq_store *store,
    const struct mq_queue_reader *reader, const struct mq_cursors *cursors,
    struct mq_gap_bounds bounds, struct mq_error *e)
{
	struct mq_gap_change change = { .queue = reader->queue.id };
	int rc;

	if (bounds.first >= bounds.end || reader->state.next_entry < 2)
		return 0;
	if ((rc = is_leased(&store->state, cursors, change.queue, e)) != 1)
		return rc;
	if (plan->copy.staged.base == NULL &&
	    mq_store_copy_state(store, &plan->copy, e) == -1)
		return -1;
	(void)strlcpy(change.topic, reader->queue.topic, sizeof(change.topic));
	rc = find_gaps(plan, store, reader, cursors, bounds, &change, e);
	if (rc == 0 && change.messages > 0) {
		mq_buf_add(&plan->changes, &change, sizeof(change));
		if ((rc = mq_buf_check(&plan->changes, e)) == 0)
			return 0;
	}
	mq_buf_free(&change.list);
	return rc;
}

void
mq_gap_plan_apply(const struct mq_gap_plan *plan, struct mq_queue_id queue,
    struct mq_gaps *gaps)
{
	for (size_t i = 0; i < mq_gap_plan_size(plan); i++)
		if (mq_queue_order(&mq_gap_plan_at(plan, i)->queue, &queue) ==
		    0)
			*gaps = gaps_of(mq_gap_plan_at(plan, i));
}

static int
is_still_valid(const struct mq_gap_change *change, struct mq_store *store,
    const struct mq_cursors *cursors, struct mq_error *e)
{
	const struct mq_gaps gaps = gaps_of(change);
	struct mq_queue_state queue;
	struct mq_gaps old;
	const int found = mq_state_get_queue(&store->state, change->queue,
	    &queue, e);

	if (found != 1)
		return found;
	if (mq_gaps_get(store, &store->state, change->queue, &old, e) == -1)
		return -1;
	if (old.position != change->replaces)
		return 0;
	for (size_t i = 0; i < gaps.count; i++) {
		const struct mq_gap gap = gaps.list[i];
		uint64_t undone;

		if (mq_gaps_find(&old, gap.first, gap.end - gap.first) != NULL)
			continue;
		if (find_undone(&store->state, cursors, change->queue,
			gap.first, &undone, e) == -1)
			return -1;
		if (undone < gap.end)
			return 0;
	}
	return 1;
}

int
mq_gap_plan_write(struct mq_gap_plan *plan, struct mq_store *store,
    const struct mq_cursors *cursors, struct mq_error *e)
{
	struct mq_buf body = { 0 };
	int rc = 0;

	for (size_t i = 0; rc != -1 && i < mq_gap_plan_size(plan); i++) {
		struct mq_gap_change *const change = mq_gap_plan_at(plan, i);
		const struct mq_gaps gaps = gaps_of(change);

		rc = change->messages == 0 ?
		    0 :
		    is_still_valid(change, store, cursors, e);
		if (rc == 0)
			change->messages = change->bytes = change->reach = 0;
		if (rc != 1)
			continue;
		mq_buf_clear(&body);
		mq_gaps_encode(mq_bytes_of(change->topic), change->queue, &gaps,
		    &body);
		rc = mq_unit_add_record(store, MQ_FRAME_GAPS, &body, e);
	}
	mq_buf_free(&body);
	return rc == -1 ? -1 : 0;
}

void
mq_gap_plan_free(struct mq_gap_plan *plan)
{
	for (size_t i = 0; i < mq_gap_plan_size(plan); i++)
		mq_buf_free(&mq_gap_plan_at(plan, i)->list);
	mq_buf_free(&plan->changes);
	mq_state_free(&plan->copy);
}
