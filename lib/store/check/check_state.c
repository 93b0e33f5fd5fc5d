#include "store/check/check_state.h"

#include <inttypes.h>

#include "store/state/apply.h"
#include "store/state/deferred.h"

void
mq_shadow_name_loss(const struct mq_shadow *shadow,
    const struct mq_batch_head *head, uint64_t first, uint64_t next)
{
	mq_notice(&shadow->store->observer,
	    "topic %.*s, queue %" PRIu32 ": offsets %" PRIu64 " to %" PRIu64
	    " are lost",
	    MQ_BYTES_ARG(head->topic), head->queue, first, next - 1);
}

static int
name_gap(struct mq_shadow *shadow, const struct mq_batch_head *head,
    struct mq_error *e)
{
	struct mq_queue_state queue;

	if (mq_state_get_queue(&shadow->state,
		(struct mq_queue_id){ head->generation, head->queue }, &queue,
		e) == -1)
		return -1;
	if (head->first_offset > queue.next_offset)
		mq_shadow_name_loss(shadow, head, queue.next_offset,
		    head->first_offset);
	return 0;
}

static int
verify_messages(struct mq_shadow *shadow, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_unpacker *const unpacker = &shadow->unpacker;
	struct mq_message message;
	int rc;

	if (mq_unpack_start(unpacker, frame, &shadow->store->format.store_id,
		e) == -1)
		return -1;
	while ((rc = mq_unpack_next(unpacker, &message, e)) == 1)
		continue;
	if (rc == 0 && shadow->name_gaps && frame->type == MQ_FRAME_MESSAGES)
		rc = name_gap(shadow, &unpacker->head, e);
	return rc;
}

int
mq_shadow_frame(void *arg, const struct mq_frame *frame, struct mq_error *e)
{
	struct mq_shadow *const shadow = arg;
	struct mq_frame inner = *frame;
	struct mq_batch_head head;
	struct mq_held held;

	if (frame->type == MQ_FRAME_HELD &&
	    mq_held_decode(frame, &held, &head, &inner, e) == -1)
		return -1;
	if (mq_frame_has_messages(frame) &&
	    verify_messages(shadow, &inner, e) == -1)
		return -1;
	mq_buf_clear(&shadow->state.entries);
	mq_buf_clear(&shadow->state.names);
	return mq_derive(&shadow->state, &shadow->tail, frame, e);
}

void
mq_shadow_free(struct mq_shadow *shadow)
{
	mq_state_free(&shadow->state);
	mq_unpack_free(&shadow->unpacker);
}
