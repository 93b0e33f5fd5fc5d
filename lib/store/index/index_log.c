#include "store/index/index_log.h"

#include "log/error_codes.h"
#include "store/state/history.h"

#define READ_AHEAD (256 * MQ_KIB)
#define READ_GAP (8 * MQ_KIB) /* cheaper to read than to skip */

int
mq_index_log_open(struct mq_index_log *in, struct mq_store *store,
    struct mq_error *e)
{
	struct mq_tail_state tail;

	*in = (struct mq_index_log){ store, .limit = mq_store_end(store) };
	mq_log_init(&in->log, &store->dir);
	if (mq_state_get_tail(&store->state, &tail, e) == -1)
		return -1;
	in->epoch_mark = (uint32_t)tail.epoch_mark;
	return 0;
}

void
mq_index_log_close(struct mq_index_log *in)
{
	mq_log_close(&in->log);
	mq_buf_free(&in->epochs);
}

/*
 * Read a head.  The read-ahead doubles for as long as reads stay close
 * together.
 */
static int
read_head(struct mq_index_log *in, uint64_t position, struct mq_frame *frame,
    struct mq_error *e)
{
	in->ahead = in->ahead > 0 && position - in->read_end <= READ_GAP ?
	    (size_t)mq_min(2 * in->ahead, READ_AHEAD) :
	    MQ_HEAD_MAX;
	in->read_end = position;
	return mq_log_read_head(&in->log, position, in->ahead, frame, e);
}

/*
 * Find the frame that contains position the slow way: walk the heads from the
 * start of the segment, or from where the last walk ended.  Fails if there is
 * damage on the way or at position.
 */
static int
walk_to(struct mq_index_log *in, uint64_t position, struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_log *const log = &in->log;
	uint64_t at;

	mq_log_close(log);
	if (mq_log_list(log, e) == -1)
		return -1;
	if ((at = mq_log_base_of(log, position)) == UINT64_MAX)
		at = 0;
	/* Resume the last walk, unless packing has removed that frame too. */
	if (in->walked > at && in->walked <= position &&
	    read_head(in, in->walked, frame, e) == 0)
		at = in->walked;
	for (;; at += frame->size) {
		if (read_head(in, at, frame, e) == -1)
			return -1;
		in->walked = at;
		if (at + frame->size > position)
			return 0;
	}
}

/*
 * Whether the packed file is undamaged at position.  Padding reads as zeros,
 * and so does a damaged chunk, but only a damaged one is all zeros.
 */
static bool
is_chunk_intact(struct mq_log *log, uint64_t position)
{
	struct mq_pack *const pack = &log->pack;
	uint8_t byte;
	size_t size;

	if (mq_pack_read(pack, log->reading.fd, &byte, 1, position) != 1)
		return false;
	if (mq_pack_skip_hole(pack, position) != position)
		return true;
	size = MQ_BUF_ITEMS(&pack->chunks, struct mq_chunk)[pack->unpacked - 1]
		   .size;
	return pack->plain.data[0] != 0 ||
	    memcmp(pack->plain.data, pack->plain.data + 1, size - 1) != 0;
}

/*
 * After failing to read a head: whether packing explains that.  Only intact
 * frames are packed, so if the file is undamaged there, no frame starts there.
 * This saves walking the whole segment.
 */
static bool
is_packed_away(struct mq_log *log, uint64_t position)
{
	return log->reading.fd != -1 && log->reading.packed &&
	    position >= log->reading.base && is_chunk_intact(log, position) &&
	    is_chunk_intact(log,
		mq_min(position + MQ_HEAD_MAX, log->pack.end) - 1);
}

int
mq_index_log_around(struct mq_index_log *in, uint64_t position,
    struct mq_frame *frame, struct mq_error *e)
{
	if (read_head(in, position, frame, e) == 0)
		return 0;
	return e->code == MQ_BAD_LOG ? walk_to(in, position, frame, e) : -1;
}

int
mq_index_log_at(struct mq_index_log *in, uint64_t position,
    struct mq_frame *frame, struct mq_error *e)
{
	if (read_head(in, position, frame, e) == -1) {
		if (e->code != MQ_BAD_LOG)
			return -1;
		if (is_packed_away(&in->log, position))
			return 0;
		if (walk_to(in, position, frame, e) == -1)
			return -1;
	}
	return frame->position == position;
}

int
mq_index_log_head(struct mq_index_log *in, uint64_t position,
    struct mq_frame *frame, struct mq_error *e)
{
	const int found = mq_index_log_at(in, position, frame, e);

	return found == 1 ? frame->type == MQ_FRAME_MESSAGES : found;
}

int
mq_index_log_body(struct mq_index_log *in, struct mq_frame *frame,
    struct mq_error *e)
{
	const uint64_t position = frame->position;
	struct mq_error ignored; /* the first error is the one to report */

	in->read_end = position + frame->size;
	if (mq_log_read_body(&in->log, in->ahead, frame, e) == 0)
		return 1;
	/* A repair leaves the damaged frames in place, inside its padding. */
	return e->code == MQ_BAD_LOG &&
		walk_to(in, position, frame, &ignored) == 0 &&
		frame->type == MQ_FRAME_PADDING ?
	    0 :
	    -1;
}

/*
 * Whether the log still has the same epoch at the end of the file's range.
 * Anything written after a truncation is in a new epoch.
 */
static bool
ends_in_its_epoch(struct mq_index_log *in, const struct mq_index_head *head)
{
	struct mq_error ignored;

	if (in->epochs.size == 0 &&
	    mq_epochs_list(&in->store->state, UINT64_MAX, &in->epochs,
		&ignored) == -1)
		return false;
	return mq_epochs_mark(&in->epochs, head->range.end - 1) ==
	    head->epoch_mark;
}

static bool
is_of_this_log(struct mq_index_log *in, const struct mq_index_head *head)
{
	struct mq_error ignored;

	if (head->epoch_mark == in->epoch_mark && head->range.end <= in->limit)
		return true;
	if (mq_log_has_or_packed(&in->log, &head->last, &ignored) != 1)
		return false;
	/*
	 * The last frame may have been truncated, and its replacement packed.
	 */
	return !in->log.reading.packed || head->epoch_mark == 0 ||
	    ends_in_its_epoch(in, head);
}

bool
mq_index_log_open_file(struct mq_index_log *in, struct mq_range range,
    struct mq_index_file *file)
{
	if (mq_index_file_open(file, in->store, range) &&
	    !is_of_this_log(in, &file->head))
		mq_index_file_close(file);
	return file->fd != -1;
}
