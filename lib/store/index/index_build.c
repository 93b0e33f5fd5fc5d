#include "store/index/index_build.h"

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

/* A file ends at either.  The first bounds memory, at 16 bytes an entry. */
#define ENTRIES_MAX (4 * MQ_MIB)
#define SPAN_MAX MQ_GIB

#define RETRY_US (20 * MQ_MS)
#define BEAT_BYTES (4 * MQ_MIB)

/* What producers leave free by default, the index leaves too. */
#define SPARE_BYTES (64 * MQ_MIB)
#define SPARE_SHARE 16

/* Once less than this share of a file's frames is live, it is made again. */
#define LIVE_SHARE 4

struct builder {
	struct mq_store *store;
	int lock_fd;
	struct mq_index_log in;
	struct mq_unpacker unpacker;
	struct mq_buf ranges; /* of the files that were there */
	struct mq_buf chain;  /* of those that lead up to the one in hand */
	struct mq_index_head head;
	struct mq_buf entries, scratch;
	uint64_t from, beat; /* where work began, and last gave a sign */
};

/* Returns 1 with the lock.  Its holder touches the directory as it works. */
static int
take_turn(struct builder *b, bool wait, struct mq_error *e)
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
show_life(struct builder *b, uint64_t position)
{
	if (position - b->beat < BEAT_BYTES)
		return;
	b->beat = position;
	(void)futimens(b->lock_fd, NULL); /* at worst, a waiter gives up */
	mq_progress(&b->store->observer, "indexing", position - b->from,
	    b->in.limit - b->from);
}

static bool
is_sound(struct builder *b, struct mq_range range)
{
	struct mq_index_file file;
	bool sound = mq_index_log_open_file(&b->in, range, &file);

	for (uint64_t i = 0; sound && i < mq_index_blocks(&file.head); i++)
		sound = mq_index_file_read(&file, i);
	mq_index_file_close(&file);
	(void)futimens(b->lock_fd, NULL);
	return sound;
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

		if ((depth == MQ_INDEX_AFRESH || !is_sound(b, range)) &&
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
			break; /* the first line speaks for them all */
	}
	return rc;
}

/* A moved batch is also found by its first id, which names another frame. */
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

/* Take the entries of as much of the gap as one file holds. */
static int
gather(struct builder *b, struct mq_range gap, struct mq_error *e)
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

		show_life(b, head->range.end);
		if (mq_index_log_around(&b->in, head->range.end, &frame, e) ==
			-1 ||
		    (frame.type == MQ_FRAME_MESSAGES &&
			add_keys(b, &frame, e) == -1))
			return -1;
		head->range.end = frame.position + frame.size;
		head->last = (struct mq_witness){ frame.position,
			head->range.end, frame.head_checksum,
			frame.epoch_mark };
		if (frame.epoch_mark != 0)
			head->epoch_mark = frame.epoch_mark;
	}
	return 0;
}

/* Only a file not much larger than what we have, so that each entry is written
 * a logarithmic number of times, and as few files are left. */
static bool
is_worth_absorbing(const struct builder *b, const struct mq_index_head *old)
{
	const uint64_t count = entry_count(b);

	return old->range.end == b->head.range.start &&
	    old->count <= 2 * count + MQ_INDEX_BLOCK &&
	    old->count + count <= ENTRIES_MAX &&
	    (old->count == 0 || b->head.range.end - old->base < SPAN_MAX);
}

/* Put the file's entries before ours.  False leaves ours as they were. */
static bool
absorb(struct builder *b, struct mq_index_file *file)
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

/* Returns how many files of the chain are left. */
static size_t
absorb_chain(struct builder *b)
{
	size_t left = MQ_BUF_COUNT(&b->chain, struct mq_range);

	for (; left > 0; left--) {
		struct mq_index_file file;
		const bool absorbed =
		    mq_index_log_open_file(&b->in,
			MQ_BUF_ITEMS(&b->chain, struct mq_range)[left - 1],
			&file) &&
		    is_worth_absorbing(b, &file.head) && absorb(b, &file);

		mq_index_file_close(&file);
		if (!absorbed)
			break;
	}
	return left;
}

/* A stable pass of a radix sort. */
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

/* The entries of one hash are in order already, so only hashes are sorted. */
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
		    mq_min(SPARE_BYTES,
			(uint64_t)fs.f_blocks * fs.f_frsize / SPARE_SHARE))
		return 0;
	return mq_fail(e, ENOSPC, "write %s/" MQ_INDEX_DIR, dir->path);
}

/* Or the entries could be of one history, and the witness of another. */
static int
check_history(const struct mq_store *store, struct mq_error *e)
{
	if (mq_mapping_intact(&store->control_file) &&
	    store->control->incarnation == store->incarnation)
		return 0;
	return mq_fault(e, MQ_MOVED, "%s was recovered while being indexed",
	    store->dir.path);
}

/* Add one file to the chain.  It hides those it absorbs before they go. */
static int
build_file(struct builder *b, struct mq_range gap, struct mq_error *e)
{
	size_t left;

	if (gather(b, gap, e) == -1)
		return -1;
	left = absorb_chain(b);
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
				b->from = b->beat = gap.start;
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
		return 0; /* its end may yet be cut */
	if ((rc = take_turn(&b, depth != MQ_INDEX_IF_FREE, e)) == 1) {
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

/* Segments that only reach into the range count whole, which errs on the side
 * of keeping.  A file without entries costs nothing, and spares a scan. */
static bool
has_expired(const struct mq_census *census, const struct mq_index_head *head)
{
	const struct mq_tally *const tallies = MQ_BUF_ITEMS(&census->tallies,
	    struct mq_tally);
	uint64_t live_bytes = 0;

	if (head->count == 0 ||
	    head->range.end > mq_table_position(&census->state.staged))
		return false;
	for (size_t i = 0; i < MQ_BUF_COUNT(&census->tallies, struct mq_tally);
	     i++)
		if (tallies[i].base < head->range.end &&
		    tallies[i].end > head->base &&
		    tallies[i].newest_us != INT64_MIN)
			live_bytes += tallies[i].live_bytes;
	return live_bytes * LIVE_SHARE < head->keyed_bytes;
}

/* It takes no lock: any file may be deleted at any time. */
int
mq_index_sweep(struct mq_store *store, const struct mq_census *census,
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
		    has_expired(census, &file.head))
			rc = mq_index_remove(store, range, e);
		mq_index_file_close(&file);
	}
	mq_buf_free(&ranges);
	return rc;
}
