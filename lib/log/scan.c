#include "log/scan.h"

#include "log/error_codes.h"

#define READ_AHEAD (256 * MQ_KIB)

/*
 * Read and verify the body of a frame whose head has been read.  With skip, and
 * for padding, only check that the body's bytes exist.
 */
static int
read_rest(struct mq_log *log, size_t ahead, bool skip, struct mq_frame *frame,
    struct mq_error *e)
{
	const uint64_t position = frame->position;
	struct mq_bytes last;

	if (!skip && frame->type != MQ_FRAME_PADDING)
		return mq_log_read_body(log, ahead, frame, e);
	if (position + frame->size <= log->window_start + log->window.size)
		return 0;
	if (mq_log_read(log, position + frame->size - 1, 1, 1, &last, e) == -1)
		return -1;
	if (last.size == 0)
		return mq_log_damaged(log, position, "the segment is cut short",
		    e);
	return mq_log_read_head(log, position, MQ_HEAD_MAX, frame, e);
}

static int
read_frame(struct mq_scan *scan, uint64_t position, struct mq_frame *frame,
    struct mq_error *e)
{
	bool skip;

	scan->broken = position;
	if (mq_log_read_head(scan->log, position,
		(size_t)mq_max(scan->ahead, MQ_HEAD_MAX), frame, e) == -1)
		return -1;
	skip = mq_frame_head_suffices(frame) && position < scan->trusted;
	/* Read ahead after small frames only: large bodies may be skipped. */
	scan->ahead = frame->size > READ_AHEAD / 8 ? 0 : READ_AHEAD;
	return read_rest(scan->log, scan->ahead, skip, frame, e);
}

/*
 * Check that a frame belongs after the previous one.  Even an intact frame may
 * be left over from before the log was truncated.
 */
static int
check_follows(const struct mq_scan *scan, uint32_t epoch_mark, bool in_unit,
    const struct mq_frame *frame, struct mq_error *e)
{
	if (scan->after_damage && frame->position == scan->position)
		return 0;
	if (in_unit != ((frame->flags & MQ_FRAME_CONTINUES) != 0))
		return mq_log_damaged(scan->log, frame->position,
		    "the frame belongs to another unit", e);
	if (!mq_frame_is_of_epoch(frame, epoch_mark))
		return mq_log_damaged(scan->log, frame->position,
		    "the frame belongs to another epoch", e);
	return 0;
}

static int
verify_unit(struct mq_scan *scan, struct mq_frame *frame, struct mq_error *e)
{
	uint64_t position = scan->position;
	uint32_t epoch_mark = scan->epoch_mark;

	do {
		if (read_frame(scan, position, frame, e) == -1 ||
		    check_follows(scan, epoch_mark, position > scan->position,
			frame, e) == -1)
			return -1;
		position += frame->size;
		epoch_mark = frame->epoch_mark;
	} while (frame->flags & MQ_FRAME_MORE);
	scan->unit_end = position;
	return 0;
}

int
mq_scan_next(struct mq_scan *scan, struct mq_frame *frame, struct mq_error *e)
{
	const bool starts_unit = scan->position >= scan->unit_end;

	if (starts_unit && verify_unit(scan, frame, e) == -1)
		return -1;
	if ((!starts_unit || frame->position != scan->position) &&
	    read_frame(scan, scan->position, frame, e) == -1)
		return -1;
	scan->position += frame->size;
	scan->after_damage = false;
	scan->epoch_mark = frame->epoch_mark;
	return 0;
}

/*
 * The first offset in bytes at which a head could start, judging by its
 * position field, or at which too few bytes are left to tell.
 */
static size_t
find_candidate(struct mq_bytes bytes, uint64_t position)
{
	enum {
		AT_POSITION = 16
	};
	size_t at = 0;

	while (at + MQ_FRAME_MIN <= bytes.size &&
	    mq_le_get(bytes.data + at + AT_POSITION, 8) != position + at)
		at++;
	return at;
}

int
mq_scan_resume(struct mq_log *log, uint64_t position, struct mq_frame *frame,
    struct mq_error *e)
{
	for (bool first = true; position != UINT64_MAX; first = false) {
		struct mq_bytes bytes;

		position = mq_log_skip_hole(log, position);
		if (mq_log_read(log, position, MQ_FRAME_MIN, READ_AHEAD, &bytes,
			e) == -1)
			return -1;
		if (bytes.size < MQ_FRAME_MIN) {
			if (mq_log_list(log, e) == -1)
				return -1;
			position = mq_log_next_base(log, position);
		} else if (find_candidate(bytes, position) > 0) {
			position += find_candidate(bytes, position);
		} else if (mq_log_read_head(log, position, READ_AHEAD, frame,
			       e) == -1) {
			if (e->code != MQ_BAD_LOG)
				return -1;
			position++;
		} else {
			/*
			 * Step over the whole frame when its head is valid, so
			 * that bytes in a message are never mistaken for a
			 * frame.
			 */
			const uint32_t size = frame->size;

			if (!first && read_rest(log, 0, false, frame, e) == 0)
				return 1;
			if (!first && e->code != MQ_BAD_LOG)
				return -1;
			position += size;
		}
	}
	return 0;
}
