#include "store/replica/replica_write.h"

#include <inttypes.h>

#include "base/checksum.h"
#include "log/error_codes.h"
#include "store/state/apply.h"

static int
fail_damaged(uint64_t position, const char *why, struct mq_error *e)
{
	return mq_bad_log(e, position,
	    "its log is damaged at position %" PRIu64 ": %s", position, why);
}

/* Parse the next frame, which should be at *position, and advance *position. */
static int
parse_frame(struct mq_decoder *d, uint64_t *position, struct mq_frame *frame,
    struct mq_error *e)
{
	const char *const why = mq_frame_decode(frame, d->rest, *position);

	if (why != NULL)
		return fail_damaged(*position, why, e);
	(void)mq_decode_bytes(d, mq_frame_head_size(frame));
	frame->body = mq_decode_bytes(d,
	    frame->type == MQ_FRAME_PADDING ?
		0 :
		frame->size - mq_frame_head_size(frame));
	if (d->bad)
		return fail_damaged(*position, "the frame is cut short", e);
	*position += frame->size;
	return 0;
}

static const char *
check_frame(const struct mq_frame *frame, bool in_unit, bool sealed)
{
	if (frame->type != MQ_FRAME_PADDING &&
	    mq_checksum(0, frame->body) != frame->body_checksum)
		return "the frame's body fails its checksum";
	if (in_unit != ((frame->flags & MQ_FRAME_CONTINUES) != 0))
		return "the frame belongs to another unit";
	return sealed ? "the frame follows a seal" : NULL;
}

int
mq_raw_frames_verify(struct mq_raw_frames *v, struct mq_error *e)
{
	struct mq_decoder d = { .rest = v->bytes };
	bool in_unit = false;

	v->end = v->position;
	v->dropped = UINT64_MAX;
	v->padded = v->sealed = v->has_messages = false;
	while (mq_decoder_more(&d)) {
		struct mq_frame frame;
		const char *why;

		if (parse_frame(&d, &v->end, &frame, e) == -1)
			return -1;
		if ((why = check_frame(&frame, in_unit, v->sealed)) != NULL)
			return fail_damaged(frame.position, why, e);
		in_unit = frame.flags & MQ_FRAME_MORE;
		v->sealed = frame.type == MQ_FRAME_SEAL;
		v->has_messages |= mq_frame_has_messages(&frame);
		v->padded |= frame.type == MQ_FRAME_PADDING;
		if (frame.type == MQ_FRAME_PADDING &&
		    !(frame.flags & MQ_FRAME_LOST))
			v->dropped = mq_min(v->dropped, frame.position);
	}
	return in_unit ? fail_damaged(v->end, "the unit is cut short", e) : 0;
}

int
mq_unit_add_raw_frames(struct mq_store *store, const struct mq_raw_frames *v,
    struct mq_error *e)
{
	struct mq_unit *const unit = &store->unit;
	struct mq_decoder d = { .rest = v->bytes };
	struct mq_frame frame;
	/*
	 * A time of 0 means that the last frame was padding, which has no mark.
	 */
	uint64_t mark = unit->tail.last_time_us == 0 ? 0 :
						       unit->tail.epoch_mark;

	if (unit->end != v->position)
		return mq_start_over(e, "%s no longer ends where it did",
		    store->dir.path);
	while (mq_decoder_more(&d)) {
		if (parse_frame(&d, &unit->end, &frame, e) == -1)
			return -1;
		if (!mq_frame_is_of_epoch(&frame, (uint32_t)mark))
			return fail_damaged(frame.position,
			    "the frame belongs to another epoch", e);
		mark = frame.epoch_mark;
		if (mq_apply_frame(&store->state, &unit->tail, &frame, e) == -1)
			return -1;
		store->control->heartbeat++;
	}
	unit->raw_frames = v;
	return 0;
}

static int
write_run(struct mq_log *log, uint64_t position, const uint8_t *start,
    const uint8_t *end, struct mq_error *e)
{
	struct iovec run = { mq_unconst(start), (size_t)(end - start) };

	return start == end ? 0 : mq_log_write(log, position, &run, 1, e);
}

int
mq_raw_frames_write(struct mq_log *log, const struct mq_raw_frames *v,
    struct mq_error *e)
{
	struct mq_decoder d = { .rest = v->bytes };
	uint64_t position = v->position, run_position = position;
	const uint8_t *run = v->bytes.data;
	struct mq_frame frame;

	while (v->padded && mq_decoder_more(&d)) {
		if (parse_frame(&d, &position, &frame, e) == -1)
			return -1;
		if (frame.type != MQ_FRAME_PADDING)
			continue;
		if (write_run(log, run_position, run, d.rest.data, e) == -1)
			return -1;
		run = d.rest.data;
		run_position = position;
	}
	if (run_position == v->end)
		return mq_log_truncate(log, v->end, e);
	return write_run(log, run_position, run, v->bytes.data + v->bytes.size,
	    e);
}
