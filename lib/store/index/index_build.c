#include "store/index/index_build.h"
#include "model/settings.h"
#include "store/reserve.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <errno.h>
#include <fcntl.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "base/io.h"
#include "log/error_codes.h"
#include "store/index/index_log.h"

/*
 * Limits of one file: its entries (which bounds memory, at 16 bytes each) and
 * its range of the log.
 */
#define ENTRIES_MAX (4 * MQ_MIB)
#define SPAN_MAX MQ_GIB

#define RETRY_US (20 * MQ_MS)
#define HEARTBEAT_BYTES (4 * MQ_MIB)

/*
 * A file is dropped, to be rebuilt, once less than 1/LIVE_SHARE of its frames'
 * bytes are live.
 */
#define LIVE_SHARE 4

struct builder {
	struct mq_store *store;
	int lock_fd;
	struct mq_index_log in;
	struct mq_unpacker unpacker;
	struct mq_buf ranges; /* of the files that existed at the start */
	/* Ranges of the files before the one being built. */
	struct mq_buf chain;
	struct mq_index_head head;
	struct mq_buf entries, scratch;
	/* Positions: where work began, and of the last heartbeat. */
	uint64_t from, last_heartbeat;
};

/*
 * Lock the index directory.  Returns 1, or 0 if it is locked and wait is false.
 * The holder keeps updating the directory's mtime, and a waiter times out only
 * if that stops.
 */
static int
lock_index(struct builder *b, bool wait, struct mq_error *e)
{
	const struct mq_dir *const dir = &b->store->dir;
	struct stat st, seen = { 0 };
	int64_t since_us = mq_clock_steady_us();

	b->lock_fd = mq_file_open(dir, MQ_INDEX_DIR,
	    O_RDONLY | O_DIRECTORY | O_CREAT, e);
	if (b->lock_fd == -1)
		return -1;
	while (flock(b->lock_fd, LOCK_EX | LOCK_NB) == -1) {
		const int64_t now_us = mq_clock_steady_us();

		if (errno != EWOULDBLOCK || fstat(b->lock_fd, &st) == -1)
			return mq_file_fail(e, dir, "lock", MQ_INDEX_DIR);
		if (!wait)
			return 0;
		if (st.st_mtim.tv_sec != seen.st_mtim.tv_sec ||
		    st.st_mtim.tv_nsec != seen.st_mtim.tv_nsec)
			since_us = now_us;
		else if (now_us - since_us >= b->store->timeout_us)
			return mq_refuse(e, EX_TEMPFAIL,
			    "lock %s/" MQ_INDEX_DIR
			    ": the process that is indexing makes no progress",
			    dir->path);
		seen = st;
		(void)mq_poll(NULL, 0, now_us + RETRY_US);
	}
	return 1;
}

static void
show_progress(struct builder *b, uint64_t position)
{
	if (position - b->last_heartbeat < HEARTBEAT_BYTES)
		return;
	b->last_heartbeat = position;
	(void)futimens(b->lock_fd, NULL); /* at worst, a waiter gives up */
	mq_progress(&b->store->observer, "indexing", position - b->from,
	    b->in.limit - b->from);
}

static bool
is_file_valid(struct builder *b, struct mq_range range)
{
	struct mq_index_file file;
	bool valid = mq_index_log_open_file(&b->in, range, &file);

	for (uint64_t i = 0; valid && i < mq_index_blocks(&file.head); i++)
		valid = mq_index_file_read(&file, i);
	mq_index_file_close(&file);
	(void)futimens(b->lock_fd, NULL);
	return valid;
}

static int
list_files(struct builder *b, enum mq_index_depth depth, struct mq_error *e)
{
	if (mq_index_list(b->store, true, &b->ranges, e) == -1)
		return -1;
	if (depth == MQ_INDEX_IF_FREE)
		return 0;
	for (size_t i = 0; i < MQ_BUF_COUNT(&b->ranges, struct mq_range); i++) {
		const struct mq_range range = MQ_BUF_ITEMS(&b->ranges,
		    struct mq_range)[i];

		if ((depth == MQ_INDEX_AFRESH || !is_file_valid(b, range)) &&
		    mq_index_remove(b->store, range, e) == -1)
			return -1;
	}
	if (mq_file_remove(&b->store->dir, MQ_INDEX_DRAFT, e) == -1)
		return -1;
	return mq_index_list(b->store, true, &b->ranges, e);
}

static void
widen_times(struct mq_index_head *head, int64_t oldest_us, int64_t newest_us)
{
	if (oldest_us < head->oldest_us)
		head->oldest_us = oldest_us;
	if (newest_us > head->newest_us)
		head->newest_us = newest_us;
}

static void
add_entry(struct builder *b, struct mq_bytes key, const struct mq_frame *frame)
{
	const uint64_t entry = mq_index_entry(mq_checksum(0, key),
	    frame->position - b->head.base);
	const size_t count = MQ_BUF_COUNT(&b->entries, uint64_t);

	if (count == 0 ||
	    MQ_BUF_ITEMS(&b->entries, uint64_t)[count - 1] != entry)
		mq_buf_add(&b->entries, &entry, sizeof(entry));
}

static int
add_message_keys(struct builder *b, struct mq_frame *frame, struct mq_error *e)
{
	struct mq_unpacker *const u = &b->unpacker;
	struct mq_message message;
	int rc = mq_index_log_body(&b->in, frame, e);

	if (rc != 1)
		return rc;
	if (mq_unpack_start(u, frame, &b->store->format.store_id, e) == -1)
		return -1;
	while ((rc = mq_unpack_next(u, &message, e)) == 1) {
		if (message.key.data != NULL)
			add_entry(b, message.key, frame);
		if (u->delimiter != -1)
			break; /* plain lines all have the same key */
	}
	return rc;
}

/*
 * Add the entries for one messages frame.  A moved batch is also indexed by its
 * first message's id, since the position in that id is of the original frame.
 */
static int
add_keys(struct builder *b, struct mq_frame *frame, struct mq_error *e)
{
	const size_t before = b->entries.size;
	struct mq_batch_head batch;

	if (mq_batch_head_decode(&batch, frame, e) == -1)
		return -1;
	if (before == 0)
		b->head.base = frame->position;
	if (batch.options & MQ_BATCH_MOVED)
		add_entry(b, mq_bytes_at(&batch.origin, MQ_ID_SIZE), frame);
	if (mq_batch_may_have_keys(&batch) &&
	    add_message_keys(b, frame, e) == -1)
		return -1;
	if (b->entries.size > before) {
		b->head.keyed_bytes += frame->size;
		widen_times(&b->head, frame->time_us, frame->time_us);
	}
	return mq_buf_check(&b->entries, e);
}

static size_t
entry_count(const struct builder *b)
{
	return MQ_BUF_COUNT(&b->entries, uint64_t);
}

/* Collect the entries for as much of the gap as fits in one file. */
static int
collect_entries(struct builder *b, struct mq_range gap, struct mq_error *e)
{
	struct mq_index_head *const head = &b->head;

	*head = (struct mq_index_head){ .range = { gap.start, gap.start },
		.oldest_us = INT64_MAX,
		.newest_us = INT64_MIN };
	mq_buf_clear(&b->entries);
	while (head->range.end < gap.end &&
	    entry_count(b) + MQ_FRAME_MESSAGES_MAX < ENTRIES_MAX &&
	    (entry_count(b) == 0 || head->range.end - head->base < SPAN_MAX)) {
		struct mq_frame frame;

		show_progress(b, head->range.end);
		if (mq_index_log_around(&b->in, head->range.end, &frame, e) ==
			-1 ||
		    (frame.type == MQ_FRAME_MESSAGES &&
			add_keys(b, &frame, e) == -1))
			return -1;
		head->range.end = frame.position + frame.size;
		head->last = (struct mq_frame_marker){ frame.position,
			head->range.end, frame.head_checksum,
			frame.epoch_mark };
		if (frame.epoch_mark != 0)
			head->epoch_mark = frame.epoch_mark;
	}
	return 0;
}

/*
 * Merge with the previous file only if it is not much larger than the new one.
 * Then each entry is rewritten a logarithmic number of times, and the number of
 * files stays logarithmic too.
 */
static bool
is_worth_merging(const struct builder *b, const struct mq_index_head *old)
{
	const uint64_t count = entry_count(b);

	return old->range.end == b->head.range.start &&
	    old->count <= 2 * count + MQ_INDEX_BLOCK &&
	    old->count + count <= ENTRIES_MAX &&
	    (old->count == 0 || b->head.range.end - old->base < SPAN_MAX);
}

/*
 * Insert an older file's entries before ours.  On failure, ours are unchanged.
 */
static bool
merge_file(struct builder *b, struct mq_index_file *file)
{
	const struct mq_index_head *const old = &file->head;
	struct mq_index_head *const head = &b->head;
	const uint64_t base = old->count > 0 ? old->base : head->base;
	struct mq_buf *const both = &b->scratch, ours = b->entries;

	mq_buf_clear(both);
	for (uint64_t i = 0; i < mq_index_blocks(old); i++) {
		if (!mq_index_file_read(file, i))
			return false;
		mq_buf_add(both, file->entries, file->have * sizeof(uint64_t));
	}
	for (size_t i = 0; i < entry_count(b); i++) {
		const uint64_t entry = MQ_BUF_ITEMS(&ours, uint64_t)[i] +
		    (head->base - base);

		mq_buf_add(both, &entry, sizeof(entry));
	}
	if (both->failed)
		return false;
	b->entries = *both;
	*both = ours;
	head->range.start = old->range.start;
	head->base = base;
	head->keyed_bytes += old->keyed_bytes;
	widen_times(head, old->oldest_us, old->newest_us);
	if (head->epoch_mark == 0)
		head->epoch_mark = old->epoch_mark;
	return true;
}

/*
 * Merge with as many previous files as is worthwhile.  Returns how many remain.
 */
static size_t
merge_earlier_files(struct builder *b)
{
	size_t left = MQ_BUF_COUNT(&b->chain, struct mq_range);

	for (; left > 0; left--) {
		struct mq_index_file file;
		const bool merged =
		    mq_index_log_open_file(&b->in,
			MQ_BUF_ITEMS(&b->chain, struct mq_range)[left - 1],
			&file) &&
		    is_worth_merging(b, &file.head) && merge_file(b, &file);

		mq_index_file_close(&file);
		if (!merged)
			break;
	}
	return left;
}

/* One stable pass of a radix sort. */
static void
sort_by_byte(const uint64_t *from, uint64_t *to, size_t count, int shift)
{
	size_t places[UINT8_MAX + 2] = { 0 };

	for (size_t i = 0; i < count; i++)
		places[(from[i] >> shift & UINT8_MAX) + 1]++;
	for (size_t i = 1; i < MQ_COUNT(places); i++)
		places[i] += places[i - 1];
	for (size_t i = 0; i < count; i++)
		to[places[from[i] >> shift & UINT8_MAX]++] = from[i];
}

/*
 * Sort the entries and drop duplicates.  Those with the same hash are already
 * in order, so a stable sort on the hash is enough.
 */
static int
sort_entries(struct builder *b, struct mq_error *e)
{
	uint64_t *const entries = MQ_BUF_ITEMS(&b->entries, uint64_t);
	const size_t count = entry_count(b);
	size_t kept = 0;

	mq_buf_clear(&b->scratch);
	if (count > 0 && mq_buf_room(&b->scratch, b->entries.size) == NULL)
		return mq_buf_check(&b->scratch, e);
	for (int shift = 32; shift < 64; shift += 16) {
		uint64_t *const scratch = MQ_BUF_ITEMS(&b->scratch, uint64_t);

		sort_by_byte(entries, scratch, count, shift);
		sort_by_byte(scratch, entries, count, shift + 8);
	}
	for (size_t i = 0; i < count; i++)
		if (kept == 0 || entries[i] != entries[kept - 1])
			entries[kept++] = entries[i];
	b->head.count = kept;
	return 0;
}

/* The index leaves as much space free as producers do by default. */
static int
check_room(const struct builder *b, struct mq_error *e)
{
	const struct mq_dir *const dir = &b->store->dir;
	struct statvfs fs;

	if (fstatvfs(b->lock_fd, &fs) == -1)
		return mq_file_fail(e, dir, "measure", MQ_INDEX_DIR);
	if (fs.f_blocks == 0 ||
	    (uint64_t)fs.f_bavail * fs.f_frsize >=
		b->head.count * sizeof(uint64_t) +
		    mq_min_free_bytes(MQ_AUTO,
			(uint64_t)fs.f_blocks * fs.f_frsize))
		return 0;
	return mq_fail(e, ENOSPC, "write %s/" MQ_INDEX_DIR, dir->path);
}

/*
 * Fail if the store was recovered while we read it.  The log may have been
 * truncated, so the entries and head.last could come from different histories.
 */
static int
check_history(const struct mq_store *store, struct mq_error *e)
{
	if (mq_mapping_intact(&store->control_file) &&
	    store->control->incarnation == store->incarnation)
		return 0;
	return mq_fault(e, MQ_MOVED, "%s was recovered while being indexed",
	    store->dir.path);
}

/*
 * Build one file.  It hides the files merged into it, which are then removed.
 */
static int
build_file(struct builder *b, struct mq_range gap, struct mq_error *e)
{
	size_t left;

	if (collect_entries(b, gap, e) == -1)
		return -1;
	left = merge_earlier_files(b);
	if (sort_entries(b, e) == -1 || check_room(b, e) == -1 ||
	    check_history(b->store, e) == -1 ||
	    mq_index_file_write(b->store, &b->head,
		MQ_BUF_ITEMS(&b->entries, uint64_t), e) == -1)
		return -1;
	for (size_t i = left; i < MQ_BUF_COUNT(&b->chain, struct mq_range); i++)
		if (mq_index_remove(b->store,
			MQ_BUF_ITEMS(&b->chain, struct mq_range)[i], e) == -1)
			return -1;
	b->chain.size = left * sizeof(struct mq_range);
	return 0;
}

static int
fill_gaps(struct builder *b, struct mq_error *e)
{
	const struct mq_range *const ranges = MQ_BUF_ITEMS(&b->ranges,
	    struct mq_range);
	const size_t count = MQ_BUF_COUNT(&b->ranges, struct mq_range);
	struct mq_range last = { 0 };

	for (size_t next = 0; last.end < b->in.limit;) {
		const struct mq_range gap = { last.end,
			next < count ? mq_min(ranges[next].start, b->in.limit) :
				       b->in.limit };

		if (gap.start < gap.end) {
			if (b->head.range.end == 0)
				b->from = b->last_heartbeat = gap.start;
			if (build_file(b, gap, e) == -1)
				return -1;
			last = b->head.range;
		} else if (ranges[next++].end > last.end) {
			last = ranges[next - 1];
		} else {
			continue;
		}
		mq_buf_add(&b->chain, &last, sizeof(last));
		if (mq_buf_check(&b->chain, e) == -1)
			return -1;
	}
	return 0;
}

int
mq_index_update(struct mq_store *store, enum mq_index_depth depth,
    struct mq_error *e)
{
	struct builder b = { store, .lock_fd = -1 };
	int rc;

	if (mq_store_need_write(store, e) == -1)
		return -1;
	if (store->view != MQ_VIEW_SHARED)
		return 0; /* a private view's end may still be truncated */
	if ((rc = lock_index(&b, depth != MQ_INDEX_IF_FREE, e)) == 1) {
		if (mq_index_log_open(&b.in, store, e) == -1 ||
		    list_files(&b, depth, e) == -1 || fill_gaps(&b, e) == -1)
			rc = -1;
		mq_progress(&store->observer, "indexing", 1, 1);
		mq_index_log_close(&b.in);
	}
	mq_close_fd(&b.lock_fd);
	mq_unpack_free(&b.unpacker);
	mq_buf_free(&b.ranges);
	mq_buf_free(&b.chain);
	mq_buf_free(&b.entries);
	mq_buf_free(&b.scratch);
	return rc;
}

/*
 * Whether too little of what a file points to is still live.  Segments that
 * only partly overlap its range count in full, which errs towards keeping it.
 * A file without entries is always kept: it costs nothing, and saves a scan.
 */
static bool
has_expired(const struct mq_liveness *liveness,
    const struct mq_index_head *head)
{
	const struct mq_segment_usage *const segments =
	    MQ_BUF_ITEMS(&liveness->segments, struct mq_segment_usage);
	uint64_t live_bytes = 0;

	if (head->count == 0 ||
	    head->range.end > mq_table_position(&liveness->state.staged))
		return false;
	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&liveness->segments, struct mq_segment_usage);
	     i++)
		if (segments[i].base < head->range.end &&
		    segments[i].end > head->base &&
		    segments[i].newest_us != INT64_MIN)
			live_bytes += segments[i].live_bytes;
	return live_bytes * LIVE_SHARE < head->keyed_bytes;
}

/* No lock is needed: an index file may be deleted at any time. */
int
mq_index_gc(struct mq_store *store, const struct mq_liveness *liveness,
    struct mq_error *e)
{
	struct mq_buf ranges = { 0 };
	int rc = mq_index_list(store, true, &ranges, e);

	for (size_t i = 0;
	     rc == 0 && i < MQ_BUF_COUNT(&ranges, struct mq_range); i++) {
		const struct mq_range range = MQ_BUF_ITEMS(&ranges,
		    struct mq_range)[i];
		struct mq_index_file file;

		if (!mq_index_file_open(&file, store, range) ||
		    has_expired(liveness, &file.head))
			rc = mq_index_remove(store, range, e);
		mq_index_file_close(&file);
	}
	mq_buf_free(&ranges);
	return rc;
}
