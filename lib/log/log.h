/*
 * The commit log as one run of bytes.  A position is a byte offset in that run.
 * The bytes are kept in segment files, each named by its base: the position of
 * its first byte.  A frame never spans two segments.  Reading is in log.c,
 * writing in log_write.c, and listing in segment.c.
 */
#ifndef MQ_LOG_LOG_H
#define MQ_LOG_LOG_H

#include <sys/uio.h>

#include "log/dir.h"
#include "log/frame.h"
#include "log/pack.h"

struct mq_segment {
	int fd;
	uint64_t base;
	uint64_t limit; /* next segment's base; UINT64_MAX if none is known */
	bool packed;
};

/*
 * Identifies a frame that was seen in the log, so that we can tell later
 * whether the log has been truncated before it.  If position equals end, this
 * identifies only an epoch, and head_checksum holds the epoch's mark.
 */
struct mq_frame_marker {
	uint64_t position;
	uint64_t end; /* 0 if this refers to nothing */
	uint32_t head_checksum;
	uint32_t epoch_mark; /* of the frame; 0 if it is not known */
};

struct mq_log {
	const struct mq_dir *dir;
	struct mq_buf bases; /* uint64_t: sorted, as of the last mq_log_list */
	struct mq_segment reading;
	/* Tables of the reading segment, if it is packed. */
	struct mq_pack pack;
	struct mq_segment writing;
	struct mq_buf window; /* cache of the bytes last read */
	uint64_t window_start;
	/* For bytes that are not in the page cache, ask the kernel to read them
	 * ahead, and fail with MQ_WOULD_WAIT. */
	bool cached_only;
	/* From this position on, unreadable blocks read as zeros. */
	uint64_t unwritten;
	/*
	 * If not NULL, incremented during long work to show that we are alive.
	 */
	_Atomic uint32_t *heartbeat;
};

void mq_log_init(struct mq_log *log, const struct mq_dir *dir);

/* Close the files and drop all cached data.  The log can be used again. */
void mq_log_close(struct mq_log *log);

void mq_segment_name(uint64_t base, bool packed, char name[MQ_PATH_SIZE]);
int mq_segment_remove(const struct mq_dir *dir, uint64_t base, bool packed_too,
    struct mq_error *e);

/* List the segment files into log->bases. */
int mq_log_list(struct mq_log *log, struct mq_error *e);

/* The last listed base at or below position; UINT64_MAX if there is none. */
uint64_t mq_log_base_of(const struct mq_log *log, uint64_t position);

/* The first listed base above position; UINT64_MAX if there is none. */
uint64_t mq_log_next_base(const struct mq_log *log, uint64_t position);

/* Open the segment with this base, plain or packed, for reading. */
int mq_log_read_segment(struct mq_log *log, uint64_t base, struct mq_error *e);

/* Open the last segment for reading, given its base.  Needs no listing. */
int mq_log_read_last(struct mq_log *log, uint64_t base, struct mq_error *e);

/*
 * Set *bytes to the log's content from position on: at least size bytes, unless
 * the segment ends sooner.  If they are not cached, ahead bytes are read.
 * *bytes is valid until the next read of the log.
 */
int mq_log_read(struct mq_log *log, uint64_t position, size_t size,
    size_t ahead, struct mq_bytes *bytes, struct mq_error *e);

/* Whether the window holds this range. */
static inline bool
mq_log_has_cached(const struct mq_log *log, uint64_t position, size_t size)
{
	return position >= log->window_start &&
	    position + size <= log->window_start + log->window.size;
}

/*
 * With cached_only, fail as a read would if a range of the segment being read
 * seems not to be in the page cache.  Only its last byte is tried.
 */
int mq_log_need_cached(struct mq_log *log, uint64_t position, size_t size,
    struct mq_error *e);

/*
 * If position is in a hole of the packed segment being read, return the end of
 * the hole; otherwise return position.  Holes read as zeros, but can be far too
 * long to read through.
 */
uint64_t mq_log_skip_hole(const struct mq_log *log, uint64_t position);

/*
 * Read and verify the head of the frame at position; then, if wanted, its body.
 * Both fail with MQ_BAD_LOG if the frame is not intact.  The frame points into
 * log->window, so it is valid until the next read.
 */
int mq_log_read_head(struct mq_log *log, uint64_t position, size_t ahead,
    struct mq_frame *frame, struct mq_error *e);
int mq_log_read_body(struct mq_log *log, size_t ahead, struct mq_frame *frame,
    struct mq_error *e);

/*
 * Returns 1 if the frame with this head checksum is still at position, else 0.
 */
int mq_log_has_frame(struct mq_log *log, uint64_t position,
    uint32_t head_checksum, struct mq_error *e);

/*
 * Like mq_log_has_frame, but also returns 1 if the frame's position is now in a
 * packed segment, which may have dropped it as garbage.  See also
 * mq_history_contains.
 */
int mq_log_has_or_packed(struct mq_log *log,
    const struct mq_frame_marker *marker, struct mq_error *e);
/* Fail with MQ_BAD_LOG, giving the position and the reason. */

int mq_log_damaged(const struct mq_log *log, uint64_t position, const char *why,
    struct mq_error *e);

/*
 * Select the segment that the calls below write to, and set *end to the
 * position at which its file ends.  flags is O_CREAT or 0.
 */
int mq_log_select(struct mq_log *log, uint64_t base, int flags, uint64_t *end,
    struct mq_error *e);
int mq_log_write(struct mq_log *log, uint64_t position, struct iovec *parts,
    size_t count, struct mq_error *e);

/*
 * Allocate disk blocks for a range.  Errors are left for the write to report.
 */
void mq_log_allocate(struct mq_log *log, uint64_t from, uint64_t to);
int mq_log_truncate(struct mq_log *log, uint64_t position, struct mq_error *e);

/*
 * Sync the segments that hold positions from "from" on.  last is the base of
 * the last segment.
 */
int mq_log_sync(struct mq_log *log, uint64_t from, uint64_t last,
    struct mq_error *e);

/*
 * Start writeback of a range of the selected segment, without waiting for it.
 */
void mq_log_write_behind(struct mq_log *log, uint64_t from, uint64_t to);

/* Set *end to the position just after the log's last nonzero byte. */
int mq_log_apparent_end(struct mq_log *log, uint64_t *end, struct mq_error *e);

/*
 * Write a range again unchanged.  This marks its pages dirty, so that the next
 * sync covers them even if an earlier writeback failed.
 */
int mq_log_rewrite(struct mq_log *log, uint64_t from, uint64_t to,
    struct mq_error *e);

/*
 * Drop the segments from position "from" on out of the page cache, so that
 * reads show what is really on the disk.  Until mq_log_close, blocks there that
 * cannot be read count as zeros.
 */
int mq_log_uncache(struct mq_log *log, uint64_t from, struct mq_error *e);

#endif
