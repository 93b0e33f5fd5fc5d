/*
 * Reading the log: raw bytes through a cache (the window), and verified frames.
 */
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/checksum.h"
#include "base/io.h"
#include "log/error_codes.h"
#include "log/segment.h"

#define BLOCK_BYTES (4 * MQ_KIB)

void
mq_log_init(struct mq_log *log, const struct mq_dir *dir)
{
	*log = (struct mq_log){ .dir = dir,
		.reading.fd = -1,
		.writing.fd = -1,
		.unwritten = UINT64_MAX };
}

void
mq_log_close(struct mq_log *log)
{
	mq_close_fd(&log->reading.fd);
	mq_close_fd(&log->writing.fd);
	mq_buf_free(&log->bases);
	mq_buf_free(&log->window);
	log->unwritten = UINT64_MAX;
	mq_pack_free(&log->pack);
}

int
mq_log_read_last(struct mq_log *log, uint64_t base, struct mq_error *e)
{
	mq_buf_clear(&log->window);
	return mq_segment_open(log, &log->reading, base, false, O_RDONLY, e);
}

int
mq_log_read_segment(struct mq_log *log, uint64_t base, struct mq_error *e)
{
	struct mq_segment *const segment = &log->reading;

	mq_buf_clear(&log->window);
	if (mq_segment_open_either(log, segment, base, e) == -1)
		return -1;
	if (!segment->packed)
		return 0;
	if (mq_pack_load(&log->pack, segment->fd) == -1) {
		mq_close_fd(&segment->fd);
		return mq_segment_fail(log, "read", segment, e);
	}
	/*
	 * A packed file can replace several segments, which may still be
	 * listed.
	 */
	if (log->pack.end > base)
		segment->limit = log->pack.end;
	return 0;
}

/*
 * Read one block at a time.  A block that failed to be written may fail to be
 * read too; at or after log->unwritten, such a block reads as zeros.
 */
static ssize_t
read_by_blocks(const struct mq_log *log, uint8_t *to, size_t size,
    uint64_t offset)
{
	const struct mq_segment *const segment = &log->reading;
	size_t done = 0;

	while (done < size) {
		const size_t step = (size_t)mq_min(size - done,
		    BLOCK_BYTES - (offset + done) % BLOCK_BYTES);
		ssize_t n = mq_read_at(segment->fd, to + done, step,
		    offset + done);

		if (n == -1 &&
		    (errno != EIO ||
			segment->base + offset + done < log->unwritten))
			return -1;
		if (n == -1) {
			memset(to + done, 0, step);
			n = (ssize_t)step;
		}
		done += (size_t)n;
		if ((size_t)n < step)
			break;
	}
	return (ssize_t)done;
}

static int
fail_not_cached(struct mq_error *e)
{
	return mq_would_wait(e, "the log has to be read from the disk");
}

int
mq_log_need_cached(struct mq_log *log, uint64_t position, size_t size,
    struct mq_error *e)
{
	const struct mq_segment *const segment = &log->reading;
	uint8_t last;

	if (log->cached_only && !mq_log_has_cached(log, position, size) &&
	    segment->fd != -1 && !segment->packed &&
	    mq_read_cached_at(segment->fd, &last, 1,
		position + size - 1 - segment->base) == -1 &&
	    errno == EAGAIN) {
		mq_read_soon(segment->fd, size, position - segment->base);
		return fail_not_cached(e);
	}
	return 0;
}

/* Fill the window from the segment that, as far as we know, holds position. */
static int
fill_window(struct mq_log *log, uint64_t position, size_t size,
    struct mq_error *e)
{
	struct mq_segment *const segment = &log->reading;
	ssize_t n;

	mq_buf_clear(&log->window);
	log->window_start = position;
	mq_log_heartbeat(log);
	if (segment->fd == -1 || position < segment->base ||
	    position >= segment->limit) {
		const uint64_t base = mq_log_base_of(log, position);

		if (base == UINT64_MAX)
			return 0;
		if (mq_log_read_segment(log, base, e) == -1)
			return e->code == ENOENT ? 0 : -1;
	}
	if (position >= segment->limit)
		return 0;
	size = (size_t)mq_min(size, segment->limit - position);
	if (mq_buf_room(&log->window, size) == NULL)
		return mq_buf_check(&log->window, e);
	log->pack.cached_only = log->cached_only;
	if (segment->packed)
		n = mq_pack_read(&log->pack, segment->fd, log->window.data,
		    size, position);
	else
		n = (log->cached_only ? mq_read_cached_at :
					mq_read_at)(segment->fd,
		    log->window.data, size, position - segment->base);
	if (n == -1 && errno == EAGAIN && log->cached_only)
		return fail_not_cached(e);
	if (n == -1 && errno == EIO && !segment->packed &&
	    position + size > log->unwritten)
		n = read_by_blocks(log, log->window.data, size,
		    position - segment->base);
	if (n == -1)
		return mq_segment_fail(log, "read", segment, e);
	log->window.size = (size_t)n;
	return 0;
}

/*
 * Look for position in the packed segments before the one that should hold it.
 * One packed file can replace several segments, and a power cut can bring any
 * of those back.  A stale file that ends before position then hides the packed
 * one.
 */
static int
read_covering(struct mq_log *log, uint64_t position, size_t size,
    struct mq_error *e)
{
	if (mq_log_next_base(log, position) == UINT64_MAX)
		return 0; /* the end of the log */
	for (size_t i = mq_segments_up_to(log, position); i > 1; i--) {
		if (mq_log_read_segment(log,
			MQ_BUF_ITEMS(&log->bases, uint64_t)[i - 2], e) == -1 &&
		    e->code != ENOENT)
			return -1;
		if (log->reading.fd != -1 && log->reading.packed &&
		    log->pack.end > position)
			return fill_window(log, position, size, e);
	}
	mq_close_fd(&log->reading.fd);
	return 0;
}

int
mq_log_read(struct mq_log *log, uint64_t position, size_t size, size_t ahead,
    struct mq_bytes *bytes, struct mq_error *e)
{
	const size_t wanted = (size_t)mq_max(size, ahead);

	if (position < log->window_start || log->window.size == 0 ||
	    position + size > log->window_start + log->window.size) {
		if (fill_window(log, position, wanted, e) == -1)
			return -1;
		/* Nothing there: a segment may have been added since. */
		if (log->window.size == 0) {
			mq_close_fd(&log->reading.fd);
			if (mq_log_list(log, e) == -1 ||
			    fill_window(log, position, wanted, e) == -1)
				return -1;
		}
		if (log->window.size == 0 &&
		    read_covering(log, position, wanted, e) == -1)
			return -1;
	}
	*bytes = mq_buf_bytes(&log->window);
	bytes->data += position - log->window_start;
	bytes->size -= (size_t)(position - log->window_start);
	return 0;
}

uint64_t
mq_log_skip_hole(const struct mq_log *log, uint64_t position)
{
	const struct mq_segment *const segment = &log->reading;

	if (segment->fd == -1 || !segment->packed || log->pack.end == 0 ||
	    position < segment->base)
		return position;
	return mq_pack_skip_hole(&log->pack, position);
}

int
mq_log_damaged(const struct mq_log *log, uint64_t position, const char *why,
    struct mq_error *e)
{
	return mq_bad_log(e, position,
	    "%s: the log is damaged at position %" PRIu64
	    ": %s; mq-check --repair steps over it",
	    log->dir->path, position, why);
}

static int
fail_no_data(const struct mq_log *log, uint64_t position, struct mq_error *e)
{
	const uint64_t next = mq_log_next_base(log, position);
	char why[128] = "it ends too soon";

	if (next != UINT64_MAX)
		(void)snprintf(why, sizeof(why),
		    "there is a gap up to %" PRIu64
		    ", so a segment is missing or cut short",
		    next);
	return mq_log_damaged(log, position, why, e);
}

/*
 * On a full disk, mq-gc renames the file of a segment that it has packed, and
 * reuses it.  If that has happened to the file being read, close it and return
 * true, so that the caller reads again.
 */
static bool
close_if_recycled(struct mq_log *log)
{
	struct mq_segment *const segment = &log->reading;
	char name[MQ_PATH_SIZE];
	struct stat open, named;

	mq_segment_name(segment->base, segment->packed, name);
	if (segment->fd == -1 || fstat(segment->fd, &open) == -1 ||
	    open.st_nlink == 0 ||
	    (fstatat(log->dir->fd, name, &named, 0) == 0 &&
		named.st_ino == open.st_ino))
		return false;
	mq_close_fd(&segment->fd);
	mq_buf_clear(&log->window);
	return true;
}

static int
read_head(struct mq_log *log, uint64_t position, size_t ahead,
    struct mq_frame *frame, struct mq_error *e)
{
	struct mq_bytes bytes;
	const char *why;

	if (mq_log_read(log, position, MQ_FRAME_MIN, ahead, &bytes, e) == -1)
		return -1;
	if (bytes.size == 0)
		return fail_no_data(log, position, e);
	why = mq_frame_decode(frame, bytes, position);
	if (why != NULL && bytes.size < MQ_HEAD_MAX) {
		/* The window may merely end inside the head. */
		if (mq_log_read(log, position, MQ_HEAD_MAX, ahead, &bytes, e) ==
		    -1)
			return -1;
		why = mq_frame_decode(frame, bytes, position);
	}
	return why == NULL ? 0 : mq_log_damaged(log, position, why, e);
}

int
mq_log_read_head(struct mq_log *log, uint64_t position, size_t ahead,
    struct mq_frame *frame, struct mq_error *e)
{
	const int rc = read_head(log, position, ahead, frame, e);

	return rc == -1 && log->window.size > 0 && close_if_recycled(log) ?
	    read_head(log, position, ahead, frame, e) :
	    rc;
}

static int
read_body(struct mq_log *log, size_t ahead, struct mq_frame *frame,
    struct mq_error *e)
{
	const size_t head_size = mq_frame_head_size(frame);
	struct mq_bytes bytes;

	if (mq_log_read(log, frame->position, frame->size, ahead, &bytes, e) ==
	    -1)
		return -1;
	if (bytes.size < frame->size)
		return mq_log_damaged(log, frame->position,
		    "the segment is cut short", e);
	frame->fields.data = bytes.data + MQ_FRAME_MIN;
	frame->body = mq_bytes_at(bytes.data + head_size,
	    frame->size - head_size);
	if (mq_checksum(0, frame->body) != frame->body_checksum)
		return mq_log_damaged(log, frame->position,
		    "the frame's body fails its checksum", e);
	return 0;
}

int
mq_log_read_body(struct mq_log *log, size_t ahead, struct mq_frame *frame,
    struct mq_error *e)
{
	const int rc = read_body(log, ahead, frame, e);

	return rc == -1 && close_if_recycled(log) ?
	    read_body(log, ahead, frame, e) :
	    rc;
}

int
mq_log_has_frame(struct mq_log *log, uint64_t position, uint32_t head_checksum,
    struct mq_error *e)
{
	struct mq_frame frame;
	struct mq_bytes last = { 0 };
	int rc;

	mq_buf_clear(&log->window);
	rc = mq_log_read_head(log, position, MQ_HEAD_MAX, &frame, e);
	if (rc == 0 && frame.head_checksum == head_checksum)
		rc = mq_log_read(log, position + frame.size - 1, 1, 1, &last,
		    e);
	mq_buf_clear(&log->window); /* may hold uncommitted bytes */
	return rc == -1 && e->code != MQ_BAD_LOG ? -1 : last.size > 0;
}

int
mq_log_has_or_packed(struct mq_log *log, const struct mq_frame_marker *marker,
    struct mq_error *e)
{
	const int found = marker->end == 0 ?
	    1 :
	    mq_log_has_frame(log, marker->position, marker->head_checksum, e);

	/* Only flushed frames are packed, and those are never truncated. */
	return found == 0 && log->reading.fd != -1 && log->reading.packed ?
	    1 :
	    found;
}

int
mq_log_apparent_end(struct mq_log *log, uint64_t *end, struct mq_error *e)
{
	struct mq_bytes bytes;

	*end = 0;
	if (mq_log_list(log, e) == -1)
		return -1;
	if (log->bases.size == 0)
		return 0;
	*end = mq_log_base_of(log, UINT64_MAX);
	for (uint64_t position = *end;; position += bytes.size) {
		size_t size;

		if (mq_log_read(log, position, 1, MQ_LOG_STRIDE, &bytes, e) ==
		    -1)
			return -1;
		if (bytes.size == 0)
			return 0;
		for (size = bytes.size; size > 0 && bytes.data[size - 1] == 0;)
			size--;
		if (size > 0)
			*end = position + size;
	}
}
