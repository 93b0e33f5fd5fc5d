/* The commit log as one run of bytes, kept in segment files that are named by
 * their first position.  A frame never spans two segments. */
#ifndef MQ_LOG_LOG_H
#define MQ_LOG_LOG_H

#include <sys/uio.h>

#include "log/dir.h"
#include "log/frame.h"
#include "log/pack.h"

struct mq_segment {
	int fd;
	uint64_t base;
	uint64_t limit; /* the next one's base; UINT64_MAX if none was seen */
	bool packed;
};

/* A frame that was once in the log, by which to tell if the log was cut.  One
 * whose position is its end names only an epoch, with the mark as checksum. */
struct mq_witness {
	uint64_t position;
	uint64_t end; /* 0 if there is no witness */
	uint32_t head_checksum;
	uint32_t epoch_mark; /* of the frame; 0 if it is not known */
};

struct mq_log {
	const struct mq_dir *dir;
	struct mq_buf bases; /* uint64_t, sorted, as last listed */
	struct mq_segment reading;
	struct mq_pack pack; /* of that, if it is packed */
	struct mq_segment writing;
	struct mq_buf window; /* the bytes last read */
	uint64_t window_start;
	uint64_t unwritten; /* from here on, what cannot be read is zeros */
	_Atomic uint32_t *heartbeat; /* if set, raised as long work goes on */
};

void mq_log_init(struct mq_log *log, const struct mq_dir *dir);

/* Close files and forget what was read.  The log can be used again. */
void mq_log_close(struct mq_log *log);

void mq_segment_name(uint64_t base, bool packed, char name[MQ_PATH_SIZE]);
int mq_segment_remove(const struct mq_dir *dir, uint64_t base, bool packed_too,
    struct mq_error *e);

/* Bring bases up to date. */
int mq_log_list(struct mq_log *log, struct mq_error *e);

/* The last listed base at or below position; UINT64_MAX if there is none. */
uint64_t mq_log_base_of(const struct mq_log *log, uint64_t position);

/* The first listed base above position; UINT64_MAX if there is none. */
uint64_t mq_log_next_base(const struct mq_log *log, uint64_t position);

/* Start reading in this segment, plain or packed. */
int mq_log_read_segment(struct mq_log *log, uint64_t base, struct mq_error *e);

/* Start reading in the last segment, which spares a listing. */
int mq_log_read_last(struct mq_log *log, uint64_t base, struct mq_error *e);

/* Set *bytes to what the log holds from position on: at least size bytes
 * unless the segment ends sooner.  If that takes a read, ahead bytes are read.
 * They are good until the next call. */
int mq_log_read(struct mq_log *log, uint64_t position, size_t size,
    size_t ahead, struct mq_bytes *bytes, struct mq_error *e);

/* Step over any bytes from position on that the packed segment being read has
 * left out.  They read as zeros, and may stand for years of the log. */
uint64_t mq_log_skip_hole(const struct mq_log *log, uint64_t position);

/* Read and verify a head, and then the body that goes with it.  Anything but
 * an intact one is MQ_BAD_LOG. */
int mq_log_read_head(struct mq_log *log, uint64_t position, size_t ahead,
    struct mq_frame *frame, struct mq_error *e);
int mq_log_read_body(struct mq_log *log, size_t ahead, struct mq_frame *frame,
    struct mq_error *e);

/* Returns 1 if the frame once seen at position is still there, else 0. */
int mq_log_holds(struct mq_log *log, uint64_t position, uint32_t head_checksum,
    struct mq_error *e);

/* The same, but any position that has been packed counts; see also
 * mq_history_keeps. */
int mq_log_kept(struct mq_log *log, const struct mq_witness *witness,
    struct mq_error *e);

int mq_log_damaged(const struct mq_log *log, uint64_t position, const char *why,
    struct mq_error *e);

/* Make this the segment that the calls below write to.  Sets *end to the
 * position where its file ends.  flags may hold O_CREAT. */
int mq_log_select(struct mq_log *log, uint64_t base, int flags, uint64_t *end,
    struct mq_error *e);
int mq_log_write(struct mq_log *log, uint64_t position, struct iovec *parts,
    size_t count, struct mq_error *e);

/* Have the blocks for these bytes ready.  The write reports any failure. */
void mq_log_allocate(struct mq_log *log, uint64_t from, uint64_t to);
int mq_log_truncate(struct mq_log *log, uint64_t position, struct mq_error *e);

/* Flush the segments that hold positions from "from" on; last is the base of
 * the last one. */
int mq_log_sync(struct mq_log *log, uint64_t from, uint64_t last,
    struct mq_error *e);

/* Start the disk on these bytes of the selected segment, and do not wait. */
void mq_log_write_behind(struct mq_log *log, uint64_t from, uint64_t to);

/* Where the last byte that is not zero lies, plus one. */
int mq_log_apparent_end(struct mq_log *log, uint64_t *end, struct mq_error *e);

/* Write these bytes again as they are, so that the next sync covers them. */
int mq_log_rewrite(struct mq_log *log, uint64_t from, uint64_t to,
    struct mq_error *e);

/* Drop those segments from the page cache, to see what the disk holds.  Until
 * the log is closed, what the disk never took reads as zeros. */
int mq_log_uncache(struct mq_log *log, uint64_t from, struct mq_error *e);

#endif
