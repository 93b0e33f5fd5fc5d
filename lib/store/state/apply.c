#include "store/state/apply.h"

#include <inttypes.h>

#include "log/messages.h"
#include "store/state/consume_queue.h"
#include "store/state/gaps.h"
#include "store/state/history.h"
#include "store/state/producer_sequence.h"
#include "store/state/records.h"
#include "store/state/uniques.h"
#include "store/state/work_records.h"

static int
set_topic(struct mq_state *state, const struct mq_topic_record *record,
    uint64_t position, struct mq_error *e)
{
	struct mq_topic_state topic;
	const int found = mq_state_get_topic(state, record->name, &topic, e);

	if (found == -1)
		return -1;
	if (found &&
	    (record->queues == 0 || record->generation != topic.generation) &&
	    mq_state_drop_topic(state, topic.generation, topic.queues, e) == -1)
		return -1;
	topic.position = position;
	topic.generation = record->generation;
	topic.queues = record->queues;
	memmove(topic.settings, record->settings.data, record->settings.size);
	topic.settings[record->settings.size] = '\0';
	return mq_state_put_topic(state, record->name, &topic, e);
}

static int
apply_topic(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_decoder d = { .rest = frame->body };
	struct mq_topic_record record;

	mq_topic_decode(&d, &record);
	return d.bad ? mq_frame_malformed(frame, e) :
		       set_topic(state, &record, frame->position, e);
}

/*
 * Returns 1 with the queue's state, or 0 if its topic has since been deleted
 * and created again.  A queue that does not exist is created, because a repair
 * may have removed the frame that created its topic.
 */
static int
find_or_create_queue(struct mq_state *state, struct mq_bytes name,
    struct mq_queue_id id, struct mq_queue_state *queue, struct mq_error *e)
{
	struct mq_topic_record record = { name, id.generation, id.number + 1,
		mq_bytes_of("") };
	struct mq_topic_state topic;
	int found = mq_state_get_queue(state, id, queue, e);

	if (found != 0)
		return found;
	if ((found = mq_state_get_topic(state, name, &topic, e)) == -1)
		return -1;
	if (found && topic.generation > id.generation)
		return 0;
	if (found && topic.generation == id.generation) {
		if (id.number < topic.queues)
			return 1;
		record.settings = mq_bytes_of(topic.settings);
	}
	return set_topic(state, &record, topic.position, e) == -1 ? -1 : 1;
}

/*
 * Store the topic's name in state->names for a pending entry, unless the
 * previous entry has the same topic.  Returns the name's offset there.
 */
static size_t
remember_name(struct mq_state *state, const struct mq_batch_head *head)
{
	const size_t count = MQ_BUF_COUNT(&state->entries, struct mq_pending);
	const struct mq_pending *const pending = MQ_BUF_ITEMS(&state->entries,
	    struct mq_pending);
	const size_t at = state->names.size;

	if (count > 0 &&
	    pending[count - 1].queue.generation == head->generation)
		return pending[count - 1].name;
	mq_buf_add_bytes(&state->names, head->topic);
	mq_buf_add(&state->names, "", 1);
	mq_buckets_add(&state->touched, mq_topic_bucket(head->topic));
	return at;
}

static int
apply_messages(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_pending pending = { 0 };
	struct mq_queue_state queue;
	struct mq_batch_head head;
	int found;

	if (mq_batch_head_decode(&head, frame, e) == -1)
		return -1;
	if (!mq_name_is_safe(head.topic))
		return mq_frame_malformed(frame, e);
	pending.queue = (struct mq_queue_id){ head.generation, head.queue };
	found = find_or_create_queue(state, head.topic, pending.queue, &queue,
	    e);
	if (found != 1)
		return found;
	if (head.first_offset < queue.next_offset)
		return mq_frame_malformed(frame, e);

	if (queue.next_entry == 0 || frame->time_us < queue.last_time_us ||
	    queue.rising == UINT32_MAX)
		queue.rising = 0;
	else
		queue.rising++;
	pending.index = queue.next_entry++;
	pending.name = remember_name(state, &head);
	pending.entry = (struct mq_entry){ .first_offset = head.first_offset,
		.position = frame->position,
		.time_us = frame->time_us,
		.size = frame->size,
		.count = head.count,
		.is_private = (head.options & MQ_BATCH_PRIVATE) != 0,
		.rising = (uint32_t)queue.rising };
	for (size_t at = 0; at < head.tag_hashes.size; at += 4)
		pending.entry.tags |=
		    mq_tag_bits((uint32_t)mq_le_get(head.tag_hashes.data + at,
			4));
	mq_buf_add(&state->entries, &pending, sizeof(pending));

	queue.next_offset = head.first_offset + head.count;
	queue.bytes += frame->size;
	queue.last_position = frame->position;
	queue.last_time_us = frame->time_us;
	if (mq_buf_check(&state->entries, e) == -1 ||
	    mq_buf_check(&state->names, e) == -1)
		return -1;
	return mq_state_put_queue(state, pending.queue, &queue, e);
}

/* Set a group's cursor or, if group.data is NULL, the queue's first offset. */
static int
set_offset(struct mq_state *state, const struct mq_cursor_record *record,
    struct mq_bytes group, uint64_t position, struct mq_error *e)
{
	struct mq_queue_state queue;
	const int found = find_or_create_queue(state, record->topic,
	    record->queue, &queue, e);

	if (found != 1)
		return found;
	/*
	 * A cursor alone must not create a record for an empty queue.  That
	 * record would remain after the group was deleted, whereas a replay of
	 * the packed log would not have it.
	 */
	if (group.data != NULL && record->offset <= queue.next_offset)
		return mq_state_put_cursor(state, record->queue, group,
		    record->offset, position, e);
	if (group.data == NULL) {
		queue.first_offset = mq_max(queue.first_offset, record->offset);
		queue.expiry_position = position;
	}
	/*
	 * The messages before this offset may have been packed away or lost.
	 * Their offsets must never be used again.
	 */
	queue.next_offset = mq_max(queue.next_offset, record->offset);
	if (mq_state_put_queue(state, record->queue, &queue, e) == -1)
		return -1;
	return group.data == NULL ? 0 :
				    mq_state_put_cursor(state, record->queue,
					group, record->offset, position, e);
}

static int
apply_offsets(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_decoder d = { .rest = frame->body };
	struct mq_bytes group = { 0 };

	if (frame->type == MQ_FRAME_CURSORS) {
		group = mq_decode_string(&d);
		d.bad |= !mq_name_is_safe(group);
	}
	while (mq_decoder_more(&d)) {
		struct mq_cursor_record record;

		mq_cursor_decode(&d, &record);
		if (!d.bad &&
		    set_offset(state, &record, group, frame->position, e) == -1)
			return -1;
	}
	return d.bad ? mq_frame_malformed(frame, e) : 0;
}

static int
apply_gaps(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_cursor_record head;
	struct mq_queue_state queue;
	int found;

	if (mq_gaps_decode(frame, &head, NULL, e) == -1)
		return -1;
	if ((found = find_or_create_queue(state, head.topic, head.queue, &queue,
		 e)) != 1)
		return found;
	/* After a repair, a new message must not get an offset in a gap. */
	queue.next_offset = mq_max(queue.next_offset, head.offset);
	if (mq_state_put_queue(state, head.queue, &queue, e) == -1)
		return -1;
	return mq_state_put(state,
	    mq_key_in(MQ_KIND_GAPS, head.queue, mq_bytes_of("")),
	    &frame->position, sizeof(frame->position), e);
}

static int
apply_ungroup(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_decoder d = { .rest = frame->body };
	const struct mq_bytes group = mq_decode_string(&d);

	if (d.bad || !mq_name_is_safe(group))
		return mq_frame_malformed(frame, e);
	return mq_state_drop_group(state, group, frame->position, e);
}

static int
apply_deferred(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_batch_head head;
	struct mq_frame inner;
	struct mq_queue_state queue;
	struct mq_deferred deferred;

	/*
	 * Create the topic if necessary, or the message would be dropped when
	 * due.
	 */
	if (mq_deferred_decode(frame, &deferred, &head, &inner, e) == -1 ||
	    find_or_create_queue(state, head.topic,
		(struct mq_queue_id){ head.generation, head.queue }, &queue,
		e) == -1)
		return -1;
	/* A waiting consumer may now have to wake earlier. */
	if (deferred.transaction == 0)
		mq_buckets_add(&state->touched, mq_topic_bucket(head.topic));
	if (head.first_offset == MQ_DEFERRED_RELATIVE &&
	    mq_delays_record(state, head.generation, frame->time_us, e) == -1)
		return -1;
	return mq_deferred_add(state, &deferred, 1, e);
}

/*
 * Like a messages frame, a uniques frame creates its topic if necessary.
 * Packing may have left only the frame that deletes the topic, and that frame
 * must find the topic in order to remove the record made here.
 */
static int
apply_uniques(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_uniques_head head;
	struct mq_queue_state queue;
	int found;

	if (mq_uniques_head_decode(&head, frame, e) == -1)
		return -1;
	found = find_or_create_queue(state, head.topic,
	    (struct mq_queue_id){ head.generation, 0 }, &queue, e);
	if (found != 1)
		return found;
	return mq_state_put(state, mq_key_at(MQ_KIND_UNIQUES, head.generation),
	    &frame->position, sizeof(frame->position), e);
}

int
mq_apply_frame(struct mq_state *state, struct mq_tail_state *tail,
    const struct mq_frame *frame, struct mq_error *e)
{
	if (frame->type != MQ_FRAME_PADDING)
		tail->epoch_mark = frame->epoch_mark;
	tail->last_position = frame->position;
	tail->last_checksum = frame->head_checksum;
	tail->last_time_us = frame->time_us;
	tail->sealed = frame->type == MQ_FRAME_SEAL;

	switch (frame->type) {
	case MQ_FRAME_PADDING:
		return frame->flags & MQ_FRAME_LOST ?
		    mq_repair_apply(state, frame, e) :
		    0;
	case MQ_FRAME_SEAL:
		return 0;
	case MQ_FRAME_EPOCH:
		return mq_epoch_apply(state, tail, frame, e);
	case MQ_FRAME_TOPIC:
		return apply_topic(state, frame, e);
	case MQ_FRAME_MESSAGES:
		return apply_messages(state, frame, e);
	case MQ_FRAME_CURSORS:
	case MQ_FRAME_EXPIRY:
		return apply_offsets(state, frame, e);
	case MQ_FRAME_GAPS:
		return apply_gaps(state, frame, e);
	case MQ_FRAME_UNGROUP:
		return apply_ungroup(state, frame, e);
	case MQ_FRAME_DEFERRED:
		return apply_deferred(state, frame, e);
	case MQ_FRAME_WORK:
		return mq_work_apply(state, frame, e);
	case MQ_FRAME_PROGRESS:
		return mq_producer_sequence_apply(state, frame, e);
	case MQ_FRAME_UNIQUES:
		return apply_uniques(state, frame, e);
	default:
		if (frame->flags & MQ_FRAME_IGNORABLE)
			return 0;
		return mq_refuse(e, EX_CONFIG,
		    "the frame at position %" PRIu64
		    " is of type %u, which this mq does not know; upgrade mq",
		    frame->position, frame->type);
	}
}
