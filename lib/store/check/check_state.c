#include "store/check/check_state.h"

#include <inttypes.h>

#include "store/state/apply.h"
#include "store/state/deferred.h"

void
mq_check_state_report_loss(const struct mq_check_state *check,
    const struct mq_batch_head *head, uint64_t first, uint64_t next)
{
	mq_notice(&check->store->observer,
	    "topic %.*s, queue %" PRIu32 ": offsets %" PRIu64 " to %" PRIu64
	    " are lost",
	    MQ_BYTES_ARG(head->topic), head->queue, first, next - 1);
}

static int
report_gap(struct mq_check_state *check, const struct mq_batch_head *head,
    struct mq_error *e)
{
	struct mq_queue_state queue;

	if (mq_state_get_queue(&check->state,
		(struct mq_queue_id){ head->generation, head->queue }, &queue,
		e) == -1)
		return -1;
	if (head->first_offset > queue.next_offset)
		mq_check_state_report_loss(check, head, queue.next_offset,
		    head->first_offset);
	return 0;
}

static int
verify_messages(struct mq_check_state *check, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_unpacker *const unpacker = &check->unpacker;
	struct mq_message message;
	int rc;

	if (mq_unpack_start(unpacker, frame, &check->store->format.store_id,
		e) == -1)
		return -1;
	while ((rc = mq_unpack_next(unpacker, &message, e)) == 1)
		continue;
	if (rc == 0 && check->report_gaps && frame->type == MQ_FRAME_MESSAGES)
		rc = report_gap(check, &unpacker->head, e);
	return rc;
}

int
mq_check_state_frame(void *arg, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_check_state *const check = arg;
	struct mq_frame inner = *frame;
	struct mq_batch_head head;
	struct mq_deferred deferred;

	if (frame->type == MQ_FRAME_DEFERRED &&
	    mq_deferred_decode(frame, &deferred, &head, &inner, e) == -1)
		return -1;
	if (mq_frame_has_messages(frame) &&
	    verify_messages(check, &inner, e) == -1)
		return -1;
	mq_buf_clear(&check->state.entries);
	mq_buf_clear(&check->state.names);
	return mq_apply_frame(&check->state, &check->tail, frame, e);
}

void
mq_check_state_free(struct mq_check_state *check)
{
	mq_state_free(&check->state);
	mq_unpack_free(&check->unpacker);
}
