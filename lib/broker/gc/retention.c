#include "broker/gc/retention.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/heap.h"
#include "broker/consume/queue_reader.h"

#define ENTRIES_KEPT 65536 /* cached entries, over all the queues */

/* The retention of one topic.  The offset of each queue reader is the first
 * that the settings keep. */
struct plan {
	struct mq_store *store;
	const uint64_t *settings;
	const struct mq_cursors *cursors;
	const struct mq_replica *replica;
	struct mq_gap_plan *gaps;
	struct mq_queue_reader *readers;
	uint32_t count;
	uint64_t uncopied; /* messages kept only for the replica */
	bool ageless;	   /* the topic has no group, and no max-age was set */
};

uint64_t
mq_unread_floor(const struct mq_cursors *cursors, struct mq_queue_id queue)
{
	struct mq_group_cursors group_cursors = { 0 };
	uint64_t floor = UINT64_MAX;

	while (mq_cursors_next(cursors, queue.generation, &group_cursors))
		floor = mq_min(floor,
		    mq_group_cursors_offset(&group_cursors, queue.number));
	return floor;
}

/* Find a usable age for messages at the end of a queue whose times are in the
 * future.  No later message bounds their age, so an expiry frame does that
 * instead; packing keeps each queue's last expiry frame.  Returns 1 if a new
 * expiry frame is needed.  Otherwise returns 0 with *time_us set to that
 * frame's time, or to MQ_NEVER if there are no such messages. */
static int
date_future(struct mq_store *store, const struct mq_queue_state *queue,
    int64_t *time_us, struct mq_error *e)
{
	const int64_t now_us = mq_clock_wall_us();
	struct mq_frame frame;

	*time_us = MQ_NEVER;
	if (queue->first_offset == queue->next_offset ||
	    !mq_is_future(queue->last_time_us, now_us))
		return 0;
	if (queue->expiry_position < queue->last_position)
		return 1;
	if (mq_log_read_head(&store->log, queue->expiry_position, 0, &frame,
		e) == -1)
		return -1;
	*time_us = frame.time_us;
	return mq_is_future(frame.time_us, now_us);
}

/* Move *offset past the future-dated messages at the end of a queue, if their
 * expiry frame is older than since_us and all earlier messages have expired. */
static int
skip_future(struct mq_store *store, const struct mq_queue_reader *reader,
    int64_t since_us, uint64_t *offset, struct mq_error *e)
{
	struct mq_entry entry;
	int64_t time_us;
	uint64_t index;

	if (date_future(store, &reader->state, &time_us, e) == -1)
		return -1;
	if (time_us >= since_us || *offset >= reader->state.next_offset)
		return 0;
	if (mq_queue_reader_find_offset(store, reader, *offset, &index, e) ==
		-1 ||
	    mq_queue_reader_entry(store, reader, index, &entry, e) == -1)
		return -1;
	if (mq_is_future(entry.time_us, mq_clock_wall_us()))
		*offset = reader->state.next_offset;
	return 0;
}

/* Set *offset to the first message that is young enough to keep.  Messages
 * stored while the clock was far ahead expire together with the message after
 * them, which is really younger. */
static int
find_young(struct mq_store *store, const struct mq_queue_reader *reader,
    int64_t since_us, uint64_t *offset, struct mq_error *e)
{
	uint64_t index;

	if (mq_queue_reader_find_time(store, reader, since_us, offset, e) ==
		-1 ||
	    mq_queue_reader_find_offset(store, reader, *offset, &index, e) ==
		-1)
		return -1;
	for (; index > reader->state.first_entry; index--) {
		struct mq_entry entry;

		if (mq_queue_reader_entry(store, reader, index - 1, &entry,
			e) == -1)
			return -1;
		if (entry.time_us < since_us)
			break;
		*offset = entry.first_offset;
	}
	return skip_future(store, reader, since_us, offset, e);
}

static int
apply_age(const struct plan *plan, struct mq_queue_reader *reader,
    struct mq_error *e)
{
	const uint64_t age = plan->settings[MQ_SET_MAX_AGE];
	uint64_t offset = 0;

	if (mq_queue_reader_load(plan->store, reader, e) == -1)
		return -1;
	if (age == MQ_CONSUMED) {
		offset = mq_unread_floor(plan->cursors, reader->queue.id);
		/* If no group reads the topic, nothing has been consumed. */
		if (offset == UINT64_MAX)
			offset = 0;
	} else if (age != MQ_UNLIMITED && !plan->ageless &&
	    find_young(plan->store, reader, mq_clock_wall_us() - (int64_t)age,
		&offset, e) == -1) {
		return -1;
	}
	reader->offset = mq_min(mq_max(offset, reader->state.first_offset),
	    reader->state.next_offset);
	return 0;
}

/* Fill in the rest of an expiry whose to_offset is set.  First lower to_offset,
 * so that no frame at or after the position awaited expires. */
static int
measure_expiry(struct mq_store *store, const struct mq_queue_reader *reader,
    uint64_t awaited, struct mq_expiry *expiry, struct mq_error *e)
{
	struct mq_entries entries = { &store->queues, &store->state,
		&reader->queue, reader->state.first_entry,
		.end = reader->state.next_entry };
	const struct mq_entry *entry;
	struct mq_gaps gaps;
	int rc;

	if (mq_gaps_get(store, &store->state, reader->queue.id, &gaps, e) == -1)
		return -1;
	expiry->queue = reader->queue.id;
	expiry->from_offset = reader->state.first_offset;
	expiry->from_entry = expiry->first_entry = reader->state.first_entry;
	while ((rc = mq_entries_next(&entries, &entry, e)) == 1 &&
	    entry->first_offset < expiry->to_offset) {
		if (entry->position >= awaited &&
		    entry->first_offset + entry->count > expiry->from_offset) {
			expiry->to_offset = mq_max(entry->first_offset,
			    expiry->from_offset);
			break;
		}
		expiry->reach = entry->position + 1;
		if (entry->first_offset + entry->count > expiry->to_offset)
			break;
		expiry->first_entry++;
		expiry->bytes += entry->size;
		if (mq_gaps_find(&gaps, entry->first_offset, entry->count) !=
		    NULL)
			expiry->gap_bytes += entry->size;
	}
	expiry->gap_messages = mq_gaps_overlap(&gaps, expiry->from_offset,
	    expiry->to_offset);
	return rc == -1 ? -1 : 0;
}

static int
push_queue(const struct plan *plan, uint32_t which, struct mq_buf *heap,
    struct mq_error *e)
{
	struct mq_queue_reader *const reader = &plan->readers[which];
	const int rc = mq_queue_reader_peek(plan->store, reader,
	    (size_t)mq_min(ENTRIES_KEPT / plan->count + 1, 256), e);

	if (rc == 1)
		mq_heap_push(heap,
		    (struct mq_heap_item){
			reader->entries[reader->at].position, which });
	return rc == -1 ? -1 : mq_buf_check(heap, e);
}

/* Apply max-size.  The oldest frames expire first, whichever queues they are
 * in. */
static int
apply_size(const struct plan *plan, struct mq_error *e)
{
	const uint64_t limit = plan->settings[MQ_SET_MAX_SIZE];
	struct mq_buf heap = { 0 };
	struct mq_heap_item top;
	uint64_t total = 0;
	int rc = 0;

	for (uint32_t i = 0; i < plan->count; i++)
		total += plan->readers[i].state.bytes;
	if (total <= limit)
		return 0;
	for (uint32_t i = 0; rc == 0 && i < plan->count; i++) {
		struct mq_expiry aged = { .to_offset =
					      plan->readers[i].offset };

		rc = measure_expiry(plan->store, &plan->readers[i], UINT64_MAX,
		    &aged, e);
		if (rc == 0)
			rc = mq_queue_reader_measure_gaps(plan->store,
			    &plan->readers[i], aged.to_offset,
			    &aged.gap_messages, &aged.gap_bytes, e);
		total -= mq_min(aged.bytes + aged.gap_bytes, total);
		if (rc == 0)
			rc = push_queue(plan, i, &heap, e);
	}
	while (rc == 0 && total > limit && mq_heap_pop(&heap, &top)) {
		struct mq_queue_reader *const reader =
		    &plan->readers[top.index];

		total -= reader->entries[reader->at].size;
		mq_queue_reader_advance(reader);
		rc = push_queue(plan, top.index, &heap, e);
	}
	mq_buf_free(&heap);
	return rc;
}

static int
report_lagging_groups(const struct plan *plan, struct mq_error *e)
{
	const struct mq_queue *const first = &plan->readers[0].queue;
	struct mq_group_cursors group_cursors = { 0 };

	while (mq_cursors_next(plan->cursors, first->id.generation,
	    &group_cursors)) {
		uint64_t unread = 0;

		for (uint32_t i = 0; i < plan->count; i++) {
			const struct mq_queue_reader *const reader =
			    &plan->readers[i];
			const uint64_t from =
			    mq_max(mq_group_cursors_offset(&group_cursors, i),
				reader->state.first_offset);
			struct mq_gaps gaps;

			if (from >= reader->offset)
				continue;
			if (mq_gaps_get(plan->store, &plan->store->state,
				reader->queue.id, &gaps, e) == -1)
				return -1;
			mq_gap_plan_apply(plan->gaps, reader->queue.id, &gaps);
			unread += reader->offset - from -
			    mq_gaps_overlap(&gaps, from, reader->offset);
		}
		if (unread > 0)
			mq_notice(&plan->store->observer,
			    "topic %s: keeping %" PRIu64
			    " expired message%s that group %s has not read",
			    first->topic, unread, unread == 1 ? "" : "s",
			    group_cursors.cursors->group);
	}
	return 0;
}

/* Whether the topic is exempt from the built-in max-age.  That default is meant
 * for topics whose groups have had the messages.  A topic without a group may
 * be the only record of them. */
static bool
is_ageless(const struct mq *mq, const struct mq_topic *topic,
    const struct mq_cursors *cursors)
{
	struct mq_group_cursors group_cursors = { 0 };

	return !mq_setting_given(&topic->settings, MQ_SET_MAX_AGE) &&
	    !mq_setting_given(&mq->defaults, MQ_SET_MAX_AGE) &&
	    !mq_cursors_next(cursors, topic->generation, &group_cursors);
}

/* Tell the observer if the topic keeps old messages only because it has no
 * group. */
static int
report_ageless(const struct plan *plan, struct mq_error *e)
{
	const uint64_t age = plan->settings[MQ_SET_MAX_AGE];
	const char *const topic = plan->readers[0].queue.topic;
	char text[MQ_UNITS_TEXT_SIZE];
	uint64_t old = 0;

	for (uint32_t i = 0; i < plan->count; i++) {
		const struct mq_queue_reader *const reader = &plan->readers[i];
		uint64_t young;

		if (find_young(plan->store, reader,
			mq_clock_wall_us() - (int64_t)age, &young, e) == -1)
			return -1;
		old += young - mq_min(reader->offset, young);
	}
	mq_setting_format(MQ_SET_MAX_AGE, age, text);
	if (old > 0)
		mq_notice(&plan->store->observer,
		    "topic %s: keeping %" PRIu64 " message%s older than %s, as "
		    "it has no group and no max-age; choose one with mq-topic "
		    "set %s max-age=%s, or max-age=forever",
		    topic, old, old == 1 ? "" : "s", text, topic, text);
	return 0;
}

static int
add_expiry(struct plan *plan, const struct mq_queue_reader *reader,
    struct mq_buf *expiries, struct mq_error *e)
{
	struct mq_expiry expiry = {
		.keeps_unread = plan->settings[MQ_SET_UNREAD] == MQ_UNREAD_KEEP,
		.to_offset = reader->offset
	};
	const uint64_t awaited = expiry.keeps_unread && plan->replica != NULL ?
	    plan->replica->flushed :
	    UINT64_MAX;
	uint64_t wanted;
	int64_t time_us;
	const int undated = date_future(plan->store, &reader->state, &time_us,
	    e);

	if (undated == -1)
		return -1;
	if (expiry.keeps_unread)
		expiry.to_offset = mq_min(expiry.to_offset,
		    mq_unread_floor(plan->cursors, reader->queue.id));
	if (mq_gap_plan_add(plan->gaps, plan->store, reader, plan->cursors,
		(struct mq_gap_bounds){
		    mq_max(expiry.to_offset, reader->state.first_offset),
		    plan->settings[MQ_SET_MAX_AGE] == MQ_CONSUMED ?
			reader->state.next_offset :
			reader->offset,
		    awaited },
		e) == -1)
		return -1;
	wanted = mq_max(expiry.to_offset, reader->state.first_offset);
	if ((expiry.to_offset = wanted) == reader->state.first_offset &&
	    !undated)
		return 0;
	if (measure_expiry(plan->store, reader, awaited, &expiry, e) == -1)
		return -1;
	plan->uncopied += wanted - expiry.to_offset;
	if (expiry.to_offset > expiry.from_offset || undated)
		mq_buf_add(expiries, &expiry, sizeof(expiry));
	return mq_buf_check(expiries, e);
}

int
mq_retention_follow(struct mq *mq, const char *name,
    const struct mq_topic *topic, struct mq_buf *expiries, struct mq_error *e)
{
	for (uint32_t i = 0; i < topic->settings.value[MQ_SET_QUEUES]; i++) {
		struct mq_queue_reader reader = {
			.queue = { name, { topic->generation, i } }
		};
		struct mq_expiry expiry = { 0 };

		if (mq_queue_reader_load(&mq->store, &reader, e) == -1)
			return -1;
		expiry.to_offset = reader.state.first_offset;
		if (expiry.to_offset > 0 &&
		    measure_expiry(&mq->store, &reader, UINT64_MAX, &expiry,
			e) == -1)
			return -1;
		if (expiry.first_entry > expiry.from_entry)
			mq_buf_add(expiries, &expiry, sizeof(expiry));
	}
	return mq_buf_check(expiries, e);
}

int
mq_retention_plan(struct mq *mq, const char *name, const struct mq_topic *topic,
    const struct mq_holders *holders, struct mq_buf *expiries,
    struct mq_gap_plan *gaps, struct mq_error *e)
{
	struct plan plan = { &mq->store, topic->settings.value,
		holders->cursors, holders->replica, gaps,
		.count = (uint32_t)topic->settings.value[MQ_SET_QUEUES],
		.ageless = is_ageless(mq, topic, holders->cursors) };
	int rc = 0;

	if ((plan.readers = calloc(plan.count, sizeof(*plan.readers))) == NULL)
		return mq_fail(e, errno, "examine topic %s", name);
	for (uint32_t i = 0; rc == 0 && i < plan.count; i++) {
		plan.readers[i].queue = (struct mq_queue){ name,
			{ topic->generation, i } };
		rc = apply_age(&plan, &plan.readers[i], e);
	}
	if (rc == 0)
		rc = apply_size(&plan, e);
	for (uint32_t i = 0; rc == 0 && i < plan.count; i++)
		rc = add_expiry(&plan, &plan.readers[i], expiries, e);
	if (rc == 0 && plan.settings[MQ_SET_UNREAD] == MQ_UNREAD_KEEP)
		rc = report_lagging_groups(&plan, e);
	if (rc == 0 && plan.ageless)
		rc = report_ageless(&plan, e);
	if (rc == 0 && plan.uncopied > 0)
		mq_notice(&mq->store.observer,
		    "topic %s: keeping %" PRIu64
		    " expired message%s that replica %s has not copied",
		    name, plan.uncopied, plan.uncopied == 1 ? "" : "s",
		    plan.replica->name);
	for (uint32_t i = 0; i < plan.count; i++)
		free(plan.readers[i].entries);
	free(plan.readers);
	return rc;
}
