/* Writing and syncing the log's segment files.  The interface is in log.h. */
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "log/segment.h"

int
mq_log_select(struct mq_log *log, uint64_t base, int flags, uint64_t *end,
    struct mq_error *e)
{
	struct statx st;

	if ((log->writing.fd == -1 || log->writing.base != base) &&
	    mq_segment_open(log, &log->writing, base, false, O_RDWR | flags,
		e) == -1)
		return -1;
	if (statx(log->writing.fd, "", AT_EMPTY_PATH, STATX_NLINK | STATX_SIZE,
		&st) == -1)
		return mq_segment_fail(log, "examine", &log->writing, e);
	if (st.stx_nlink == 0) { /* deleted or replaced since we opened it */
		mq_close_fd(&log->writing.fd);
		errno = ENOENT;
		return mq_segment_fail(log, "write", &log->writing, e);
	}
	*end = base + st.stx_size;
	return 0;
}

int
mq_log_write(struct mq_log *log, uint64_t position, struct iovec *parts,
    size_t count, struct mq_error *e)
{
	const struct mq_segment *const segment = &log->writing;

	if (mq_dir_check_mappings(log->dir, e) == -1)
		return -1;
	if (mq_writev_at(segment->fd, parts, count, position - segment->base) ==
	    -1)
		return mq_segment_fail(log, "write", segment, e);
	return 0;
}

void
mq_log_allocate(struct mq_log *log, uint64_t from, uint64_t to)
{
	(void)fallocate(log->writing.fd, FALLOC_FL_KEEP_SIZE,
	    (off_t)(from - log->writing.base), (off_t)(to - from));
}

int
mq_log_truncate(struct mq_log *log, uint64_t position, struct mq_error *e)
{
	const struct mq_segment *const segment = &log->writing;

	/* If the control page's mapping failed, position may be a bogus 0. */
	if (mq_dir_check_mappings(log->dir, e) == -1)
		return -1;
	mq_buf_clear(&log->window);
	if (ftruncate(segment->fd, (off_t)(position - segment->base)) == -1)
		return mq_segment_fail(log, "truncate", segment, e);
	return 0;
}

/*
 * Call act, which returns as fdatasync does, on each segment from position
 * "from" on.
 */
static int
each_segment(struct mq_log *log, uint64_t from, int (*act)(int),
    const char *verb, struct mq_error *e)
{
	struct mq_segment segment = { .fd = -1 };
	int rc = mq_log_list(log, e);

	for (size_t i = (size_t)mq_max(mq_segments_up_to(log, from), 1) - 1;
	     rc == 0 && i < MQ_BUF_COUNT(&log->bases, uint64_t); i++) {
		const uint64_t base = MQ_BUF_ITEMS(&log->bases, uint64_t)[i];

		mq_log_heartbeat(log);
		/* A missing segment was packed, and packing synced it. */
		if (mq_segment_open_either(log, &segment, base, e) == -1)
			rc = e->code == ENOENT &&
				base < MQ_BUF_ITEMS(&log->bases,
					   uint64_t)[MQ_BUF_COUNT(&log->bases,
							 uint64_t) -
					   1] ?
			    0 :
			    -1;
		else if (act(segment.fd) == -1)
			rc = mq_segment_fail(log, verb, &segment, e);
	}
	mq_close_fd(&segment.fd);
	return rc;
}

int
mq_log_sync(struct mq_log *log, uint64_t from, uint64_t last,
    struct mq_error *e)
{
	if (from > last && log->writing.fd != -1 && log->writing.base == last)
		return fdatasync(log->writing.fd) == -1 ?
		    mq_segment_fail(log, "sync", &log->writing, e) :
		    0;
	if (each_segment(log, from, fdatasync, "sync", e) == -1)
		return -1;
	/* On a segment's first sync, make its directory entry durable too. */
	return from > last ? 0 : mq_file_sync(log->dir, "commitlog", e);
}

/* Errors are left for the next sync to report. */
void
mq_log_write_behind(struct mq_log *log, uint64_t from, uint64_t to)
{
	const struct mq_segment *const segment = &log->writing;

	from = mq_max(from, segment->base);
	if (segment->fd != -1 && to > from)
		(void)sync_file_range(segment->fd,
		    (off_t)(from - segment->base), (off_t)(to - from),
		    SYNC_FILE_RANGE_WRITE);
}

int
mq_log_rewrite(struct mq_log *log, uint64_t from, uint64_t to,
    struct mq_error *e)
{
	while (from < to) {
		struct mq_bytes bytes;
		struct iovec part;
		uint64_t file_end;

		if (mq_log_read(log, from, 1, MQ_LOG_STRIDE, &bytes, e) == -1)
			return -1;
		if (bytes.size == 0)
			return mq_log_damaged(log, from, "it ends too soon", e);
		bytes.size = (size_t)mq_min(bytes.size, to - from);
		part = (struct iovec){ mq_unconst(bytes.data), bytes.size };
		if (!log->reading.packed &&
		    (mq_log_select(log, log->reading.base, 0, &file_end, e) ==
			    -1 ||
			mq_log_write(log, from, &part, 1, e) == -1))
			return -1;
		from += bytes.size;
	}
	return 0;
}

static int
uncache(int fd)
{
	errno = posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	return errno == 0 ? 0 : -1;
}

int
mq_log_uncache(struct mq_log *log, uint64_t from, struct mq_error *e)
{
	mq_buf_clear(&log->window);
	log->unwritten = from;
	return each_segment(log, from, uncache, "drop the cache of", e);
}
