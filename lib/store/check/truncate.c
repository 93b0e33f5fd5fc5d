#include "store/check/truncate.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"

#define COPY_BYTES (256 * MQ_KIB)

int
mq_log_copy(struct mq_log *log, uint64_t from, uint64_t to, uint64_t origin,
    int fd, const char *name, struct mq_error *e)
{
	for (uint64_t position = from; position < to;) {
		struct mq_bytes bytes;

		if (mq_log_read(log, position, 1, COPY_BYTES, &bytes, e) == -1)
			return -1;
		bytes.size = (size_t)mq_min(bytes.size, to - position);
		if (mq_write_at(fd, bytes, position - origin) == -1)
			return mq_file_fail(e, log->dir, "write", name);
		position = bytes.size > 0 ?
		    mq_log_skip_hole(log, position + bytes.size) :
		    mq_log_next_base(log, position);
	}
	return 0;
}

int
mq_log_save_to_lost(struct mq_store *store, uint64_t from, uint64_t to,
    char name[MQ_PATH_SIZE], struct mq_error *e)
{
	struct mq_error ignored;
	int fd, rc;

	(void)snprintf(name, MQ_PATH_SIZE, "lost/%020" PRIu64 ".%" PRId64, from,
	    mq_clock_wall_us());
	if ((fd = mq_file_open(&store->dir, name, O_WRONLY | O_CREAT, e)) == -1)
		return -1;
	rc = mq_log_copy(&store->log, from, to, from, fd, name, e);
	if (rc == 0 && fsync(fd) == -1)
		rc = mq_file_fail(e, &store->dir, "sync", name);
	mq_close_fd(&fd);
	if (rc == 0 && mq_file_sync(&store->dir, "lost", e) == 0)
		return mq_file_sync(&store->dir, ".", e);
	(void)mq_file_remove(&store->dir, name, &ignored);
	return -1;
}

static int
unpack_segment(struct mq_store *store, uint64_t base, struct mq_error *e)
{
	struct mq_log *const log = &store->log;
	char plain[MQ_PATH_SIZE], packed[MQ_PATH_SIZE], lost[MQ_PATH_SIZE];
	const uint64_t end =
	    mq_max(mq_min(log->pack.end, mq_log_next_base(log, base)), base);
	int fd, rc = 0;

	mq_segment_name(base, false, plain);
	mq_segment_name(base, true, packed);
	(void)snprintf(lost, sizeof(lost),
	    "lost/%020" PRIu64 ".%" PRId64 ".zst", base, mq_clock_wall_us());
	/* The packed file hides the plain one until that is complete. */
	if ((fd = mq_file_open(&store->dir, plain, O_WRONLY | O_CREAT | O_TRUNC,
		 e)) == -1)
		return -1;
	for (size_t i = 0;
	     rc == 0 && i < MQ_BUF_COUNT(&log->pack.chunks, struct mq_chunk);
	     i++) {
		const struct mq_chunk chunk = MQ_BUF_ITEMS(&log->pack.chunks,
		    struct mq_chunk)[i];

		rc = mq_log_copy(log, chunk.position,
		    mq_min(chunk.position + chunk.size, end), base, fd, plain,
		    e);
	}
	if (rc == 0 &&
	    (ftruncate(fd, (off_t)(end - base)) == -1 || fsync(fd) == -1))
		rc = mq_file_fail(e, &store->dir, "write", plain);
	mq_close_fd(&fd);
	mq_close_fd(&log->reading.fd);
	if (rc == -1 || mq_file_sync(&store->dir, "commitlog", e) == -1)
		return -1;
	return mq_file_rename(&store->dir, packed, lost, e);
}

int
mq_log_unpack(struct mq_store *store, uint64_t from, uint64_t to,
    struct mq_error *e)
{
	struct mq_log *const log = &store->log;

	if (mq_log_list(log, e) == -1)
		return -1;
	for (uint64_t base =
		 mq_min(mq_log_base_of(log, from), mq_log_next_base(log, from));
	     base < to; base = mq_log_next_base(log, base)) {
		if (mq_log_read_segment(log, base, e) == -1)
			return -1;
		/* Skip a segment that ends exactly where the range starts. */
		if (log->reading.packed &&
		    (base >= from || log->pack.end != from) &&
		    unpack_segment(store, base, e) == -1)
			return -1;
	}
	mq_log_close(log);
	return 0;
}

/*
 * Save the intact frames that follow a tear, and tell the user.  They exist
 * because a disk may keep a later write and lose an earlier one.  None of them
 * was flushed, so the store can go on without them.
 */
static void
save_stranded(struct mq_store *store, uint64_t end)
{
	char name[MQ_PATH_SIZE];
	struct mq_error e;

	if (mq_log_save_to_lost(store, end, UINT64_MAX, name, &e) == 0)
		mq_notice(&store->observer,
		    "%s: cut the unflushed log at a tear at position %" PRIu64
		    "; what followed is in %s",
		    store->dir.path, end, name);
	else
		mq_notice(&store->observer,
		    "%s: cut the unflushed log at a tear at position %" PRIu64
		    "; what followed is gone: %s",
		    store->dir.path, end, e.what);
}

static int
remove_after(struct mq_store *store, uint64_t end, struct mq_error *e)
{
	const struct mq_buf *const bases = &store->log.bases;
	size_t count = MQ_BUF_COUNT(bases, uint64_t);

	/* Remove the last first, so that a crash leaves no gap. */
	for (; count > 0 && MQ_BUF_ITEMS(bases, uint64_t)[count - 1] > end;
	     count--)
		if (mq_segment_remove(&store->dir,
			MQ_BUF_ITEMS(bases, uint64_t)[count - 1], true,
			e) == -1)
			return -1;
	/*
	 * Sync, because a segment that came back after a power cut would hide
	 * what is written in its range next.
	 */
	if (count < MQ_BUF_COUNT(bases, uint64_t))
		return mq_file_sync(&store->dir, "commitlog", e);
	return 0;
}

int
mq_log_truncate_at_scan(struct mq_store *store, const struct mq_scan *scan,
    uint64_t *segment, struct mq_error *e)
{
	static const uint8_t zeros[MQ_FRAME_MIN];
	struct mq_log *const log = &store->log;
	const uint64_t end = scan->position;
	struct mq_frame frame;
	struct mq_bytes next;
	uint64_t file_end;
	int stranded;
	bool torn;

	if ((stranded = mq_scan_resume(log, scan->broken, &frame, e)) == -1 ||
	    mq_log_read(log, end, sizeof(zeros), 0, &next, e) == -1)
		return -1;
	torn = memcmp(next.data, zeros, mq_min(next.size, sizeof(zeros))) != 0;
	if (stranded)
		save_stranded(store, end);
	if (mq_log_list(log, e) == -1 || remove_after(store, end, e) == -1)
		return -1;
	*segment = mq_log_base_of(log, end);
	if (*segment != UINT64_MAX &&
	    mq_log_read_segment(log, *segment, e) == -1)
		return -1;
	if (*segment == UINT64_MAX || log->reading.packed)
		*segment = end;
	if (mq_log_select(log, *segment, O_CREAT, &file_end, e) == -1 ||
	    (file_end > end && mq_log_truncate(log, end, e) == -1))
		return -1;
	return torn || stranded;
}
