#include "store/gc/reclaim.h"

#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/search.h"
#include "log/pack_write.h"
#include "log/scan.h"
#include "store/flush.h"
#include "store/gc/gc_derived.h"
#include "store/gc/min_end.h"
#include "store/lock.h"
#include "store/replica/high_watermark.h"
#include "store/reserve.h"
#include "store/state/work_snapshot.h"
#include "store/write.h"

/* Rewriting once a quarter is dead copies at most three bytes to free one. */
#define DEAD_SHARE 4
#define DEAD_SHARE_LOW 16 /* when the disk is nearly full */

/* Neighbours with less than this share of a segment live are merged. */
#define SMALL_SHARE 16

/* Less is not worth a new segment, unless it is messages. */
#define SEAL_MIN (64 * MQ_KIB)
#define SEAL_MIN_LOW (16 * MQ_KIB)

#define LOCK_WAIT_US (10 * MQ_SECOND)
#define LOCK_POLL_US (20 * MQ_MS)

struct run {
	struct mq_store *store;
	struct mq_reclaim *reclaim;
	struct mq_census census;
	bool recycling;	      /* replaced files are kept as room for the next */
	bool declared;	      /* the file "whole" is ready for packing */
	uint64_t done, total; /* for the progress line */
};

static uint64_t
dead_bytes(const struct mq_tally *tally)
{
	return tally->frame_bytes -
	    mq_min(tally->live_bytes, tally->frame_bytes);
}

static bool
is_old(const struct mq_reclaim *reclaim, const struct mq_tally *tally)
{
	return !tally->packed && reclaim->pack_before_us != INT64_MIN &&
	    tally->newest_us <= reclaim->pack_before_us;
}

static bool
is_due(const struct mq_reclaim *reclaim, const struct mq_tally *tally)
{
	return is_old(reclaim, tally) ||
	    (dead_bytes(tally) > 0 &&
		dead_bytes(tally) >= tally->frame_bytes /
			(reclaim->low_on_space ? DEAD_SHARE_LOW : DEAD_SHARE));
}

static bool
is_worth_sealing(const struct mq_reclaim *reclaim, const struct mq_tally *open)
{
	return !reclaim->replica && is_due(reclaim, open) &&
	    (reclaim->expired ||
		dead_bytes(open) >=
		    (reclaim->low_on_space ? SEAL_MIN_LOW : SEAL_MIN) ||
		(is_old(reclaim, open) && open->newest_us != INT64_MIN));
}

static bool
is_small(const struct mq_reclaim *reclaim, const struct mq_tally *tally)
{
	return (tally->packed || is_due(reclaim, tally)) &&
	    tally->live_bytes <=
	    mq_max(reclaim->segment_bytes / SMALL_SHARE, 4 * MQ_KIB);
}

static size_t
tally_count(const struct mq_census *census)
{
	return MQ_BUF_COUNT(&census->tallies, struct mq_tally);
}

static struct mq_tally *
tally_at(const struct mq_census *census, size_t index)
{
	return &MQ_BUF_ITEMS(&census->tallies, struct mq_tally)[index];
}

void
mq_reclaim_estimate(const struct mq_census *census, struct mq_reclaim *reclaim)
{
	for (size_t i = 0; i < tally_count(census); i++) {
		const struct mq_tally *const tally = tally_at(census, i);

		if (i + 1 < tally_count(census) ?
			!is_due(reclaim, tally) :
			!is_worth_sealing(reclaim, tally))
			continue;
		reclaim->segments++;
		reclaim->bytes_before += tally->disk_bytes;
		reclaim->bytes_after += mq_min(tally->live_bytes,
		    tally->disk_bytes);
	}
}

/* Only this tells a replica that it has what its source has lost. */
static bool
is_repair(const struct mq_frame *frame)
{
	return frame->type == MQ_FRAME_PADDING && frame->flags & MQ_FRAME_LOST;
}

/* A program that skips gaps frames follows a consume queue into the gap.  If it
 * finds the head of padding there, it rebuilds the queue and reads on. */
static bool
pads_alone(const struct run *run, struct mq_frame *frame)
{
	if (mq_buf_find(&run->census.gap_starts, sizeof(uint64_t),
		mq_compare_u64, &frame->position) == NULL)
		return false;
	frame->type = MQ_FRAME_PADDING;
	return true;
}

static int
copy_live(struct run *run, struct mq_packer *packer,
    const struct mq_tally *tally, struct mq_error *e)
{
	struct mq_log *const log = &run->store->log;
	struct mq_scan scan = { log, tally->base, .trusted = UINT64_MAX };
	struct mq_frame frame;

	/* Not by a stale listing, which may name a file that this one hides. */
	if (mq_log_list(log, e) == -1 ||
	    mq_log_read_segment(log, tally->base, e) == -1)
		return -1;
	while (scan.position < tally->end) {
		int live;

		if (mq_scan_next(&scan, &frame, e) == -1 ||
		    (live = mq_census_is_live(run->store, &run->census, &frame,
			 e)) == -1 ||
		    (live && mq_log_read_body(log, 0, &frame, e) == -1) ||
		    ((live || is_repair(&frame) || pads_alone(run, &frame)) &&
			mq_packer_keep(packer, &frame, e) == -1))
			return -1;
		if (live && run->done + frame.size < run->total)
			mq_progress(&run->store->observer, "packing",
			    run->done += frame.size, run->total);
	}
	return mq_packer_pad(packer, tally->end, e);
}

/* What is dropped is dead only as of the census.  Without room to say so, no
 * file will do: packed segments are then taken to count on all of the log. */
static int
declare(struct run *run, struct mq_error *e)
{
	const struct mq_dir *const dir = &run->store->dir;
	struct mq_state *const state = &run->census.state;
	struct mq_tail_state tail;
	int rc;

	if (run->declared)
		return 0;
	if (mq_state_get_tail(state, &tail, e) == -1 ||
	    mq_store_lock(run->store, e) == -1)
		return -1;
	rc = mq_whole_raise(dir,
	    (struct mq_landmark){
		mq_table_position(&state->staged), (uint32_t)tail.epoch_mark },
	    e);
	if (rc == -1 && mq_is_disk_full(e))
		rc = mq_whole_remove(dir, e);
	mq_store_unlock(run->store);
	run->declared = rc == 0;
	return rc;
}

/* A reader that has the file open, such as the consumer that needs the room,
 * would keep its blocks.  Once it is empty, readers look for its successor. */
static int
remove_and_empty(const struct mq_dir *dir, const char *name, struct mq_error *e)
{
	struct mq_error ignored; /* it is then only removed */
	int fd = mq_file_open(dir, name, O_WRONLY | O_NOFOLLOW, &ignored);
	int rc = mq_file_remove(dir, name, e);
	struct stat st;

	if (rc == 0 && fd != -1 &&
	    (fstat(fd, &st) == -1 ||
		(st.st_nlink == 0 && ftruncate(fd, 0) == -1)))
		rc = mq_file_fail(e, dir, "empty", name);
	mq_close_fd(&fd);
	return rc;
}

/* Remove a file, or keep it as the reserve's room for packing. */
static int
discard(struct run *run, const char *name, struct mq_error *e)
{
	if (run->recycling) {
		if (mq_store_lock(run->store, e) == -1)
			return -1;
		mq_reserve_recycle(run->store, name);
		mq_store_unlock(run->store);
	}
	if (run->recycling || run->reclaim->for_consumer)
		return remove_and_empty(&run->store->dir, name, e);
	return mq_file_remove(&run->store->dir, name, e);
}

static int
discard_segment(struct run *run, uint64_t base, bool packed_too,
    struct mq_error *e)
{
	char name[MQ_PATH_SIZE];

	mq_segment_name(base, false, name);
	if (discard(run, name, e) == -1)
		return -1;
	mq_segment_name(base, true, name);
	return packed_too ? discard(run, name, e) : 0;
}

/* Put one packed file in place of count segments.  It hides them all from the
 * moment that it has its name.  They go oldest first, because a position is
 * looked for in the last file that starts at or before it. */
static int
pack(struct run *run, struct mq_tally *tallies, size_t count,
    struct mq_error *e)
{
	const struct mq_dir *const dir = &run->store->dir;
	struct mq_packer packer;
	struct mq_error ignored; /* the next run removes the draft */
	int rc;

	if (declare(run, e) == -1)
		return -1;
	rc = mq_packer_begin(&packer, dir, tallies[0].base, e);
	for (size_t i = 0; rc == 0 && i < count; i++)
		rc = copy_live(run, &packer, &tallies[i], e);
	mq_log_close(&run->store->log);
	if (rc == 0 && (rc = mq_packer_commit(&packer, e)) == 0)
		run->reclaim->bytes_after += packer.file_size;
	mq_packer_close(&packer);
	if (rc == -1)
		(void)discard(run, MQ_PACK_DRAFT, &ignored);
	for (size_t i = 0; rc == 0 && i < count; i++) {
		rc = discard_segment(run, tallies[i].base, i > 0, e);
		run->reclaim->segments++;
		run->reclaim->bytes_before += tallies[i].disk_bytes;
		tallies[i].packed = true; /* and so no longer due */
		tallies[i].frame_bytes = 0;
	}
	return rc;
}

/* How many segments from first on go into one file; 0 if it stays as it is. */
static size_t
group_size(const struct run *run, size_t first)
{
	const struct mq_reclaim *const reclaim = run->reclaim;
	const size_t sealed = tally_count(&run->census) - 1;
	uint64_t live = 0;
	size_t count = 0;

	while (first + count < sealed &&
	    live < reclaim->segment_bytes + 4 * MQ_KIB &&
	    is_small(reclaim, tally_at(&run->census, first + count)))
		live += tally_at(&run->census, first + count++)->live_bytes;
	return count > 1 ? count :
			   is_due(reclaim, tally_at(&run->census, first));
}

/* Returns 1 if some had to be left for want of room. */
static int
pack_all(struct run *run, struct mq_error *e)
{
	int cramped = 0;

	for (size_t i = 0, count; i + 1 < tally_count(&run->census);
	     i += (size_t)mq_max(count, 1)) {
		count = group_size(run, i);
		if (count == 0 ||
		    pack(run, tally_at(&run->census, i), count, e) == 0)
			continue;
		if (!mq_is_disk_full(e))
			return -1;
		cramped = 1;
	}
	return cramped;
}

/* Have every follower take a new view, and so close the files that are gone. */
static void
dismiss_readers(struct mq_store *store)
{
	struct mq_error ignored; /* they also close them after a long silence */

	if (mq_store_lock(store, &ignored) == -1)
		return;
	store->state.table_version = ++store->control->table_version;
	mq_store_unlock(store);
	mq_control_announce(store->control, NULL);
}

static int
pack_in_reserve(struct run *run, struct mq_tally *tally, struct mq_error *e)
{
	/* The spare may be a replaced segment.  A power cut must not give it
	 * back its old name once it has been written over. */
	if (mq_file_sync(&run->store->dir, "commitlog", e) == -1 ||
	    mq_store_lock(run->store, e) == -1)
		return -1;
	(void)mq_reserve_take_pack(run->store, MQ_PACK_DRAFT);
	mq_store_unlock(run->store);
	return pack(run, tally, 1, e);
}

static int
compare_larger(const void *left, const void *right)
{
	const struct mq_tally *const a = *(struct mq_tally *const *)left;
	const struct mq_tally *const b = *(struct mq_tally *const *)right;

	return a->disk_bytes != b->disk_bytes ?
	    mq_order(b->disk_bytes, a->disk_bytes) :
	    mq_order(a->base, b->base);
}

/* Pack the due segments one by one.  The largest goes first, so that each file
 * that is replaced has room for the next.  Returns 1 if some had to be left. */
static int
pack_each(struct run *run, struct mq_error *e)
{
	struct mq_buf due = { 0 };
	int rc;

	for (size_t i = 0; i + 1 < tally_count(&run->census); i++) {
		struct mq_tally *const tally = tally_at(&run->census, i);

		if (is_due(run->reclaim, tally))
			mq_buf_add(&due, &tally, sizeof(struct mq_tally *));
	}
	mq_buf_sort(&due, sizeof(struct mq_tally *), compare_larger);
	rc = mq_buf_check(&due, e);
	for (size_t i = 0;
	     rc != -1 && i < MQ_BUF_COUNT(&due, struct mq_tally *); i++) {
		struct mq_tally *const tally = MQ_BUF_ITEMS(&due,
		    struct mq_tally *)[i];
		struct mq_error failure;

		if (pack(run, tally, 1, &failure) == 0 ||
		    (run->recycling && mq_is_disk_full(&failure) &&
			pack_in_reserve(run, tally, &failure) == 0))
			continue;
		*e = failure;
		rc = mq_is_disk_full(e) ? 1 : -1;
	}
	mq_buf_free(&due);
	return rc;
}

/* The segments that fit make room for the others. */
static int
pack_while_room(struct run *run, struct mq_error *e)
{
	uint64_t before;
	int rc;

	do {
		before = run->reclaim->segments;
		rc = pack_each(run, e);
	} while (rc == 1 && run->reclaim->segments > before);
	return rc;
}

static int
pack_on_full_disk(struct run *run, struct mq_error *e)
{
	int rc;

	if (run->reclaim->for_consumer)
		return pack_while_room(run, e);
	dismiss_readers(run->store);
	run->recycling = true;
	if ((rc = pack_while_room(run, e)) != 1)
		return rc;
	/* Writing over a file takes new blocks where they are copied on write.
	 */
	if (mq_store_lock(run->store, e) == -1)
		return -1;
	mq_reserve_release(run->store);
	mq_store_unlock(run->store);
	run->recycling = false;
	return pack_while_room(run, e);
}

static int
pack_due(struct run *run, struct mq_error *e)
{
	int rc;

	for (size_t i = 0; i + 1 < tally_count(&run->census); i++)
		if (is_due(run->reclaim, tally_at(&run->census, i)))
			run->total += tally_at(&run->census, i)->live_bytes;
	if ((rc = pack_all(run, e)) == 1)
		rc = pack_on_full_disk(run, e);
	mq_progress(&run->store->observer, "packing", 1, 1);
	return rc == 0 ? 0 : -1;
}

static int
build_nothing(struct mq_store *store, void *arg, struct mq_error *e)
{
	(void)store;
	(void)arg;
	(void)e;
	return 0;
}

/* What the census counts as dead must be so on the disk too. */
static int
count(struct run *run, struct mq_error *e)
{
	struct mq_store *const store = run->store;
	int tries = 0, rc;

	do
		if ((rc = mq_store_flush_state(store, &run->census.state, e)) ==
		    0)
			rc = mq_census_take(store, &run->census, e);
	while (rc == -1 && mq_store_heal(store, &tries, e));
	return rc;
}

static int
remove_hidden(struct run *run, struct mq_error *e)
{
	const struct mq_census *const census = &run->census;
	const struct mq_dir *const dir = &run->store->dir;

	/* The name that hides them may not have been flushed. */
	if (mq_file_sync(dir, "commitlog", e) == -1 ||
	    discard(run, MQ_PACK_DRAFT, e) == -1)
		return -1;
	for (size_t i = 0; i < MQ_BUF_COUNT(&census->hidden, uint64_t); i++)
		if (discard_segment(run,
			MQ_BUF_ITEMS(&census->hidden, uint64_t)[i], true,
			e) == -1)
			return -1;
	for (size_t i = 0; i < tally_count(census); i++)
		if (tally_at(census, i)->packed &&
		    discard_segment(run, tally_at(census, i)->base, false, e) ==
			-1)
			return -1;
	return 0;
}

static int
reclaim_locked(struct run *run, struct mq_error *e)
{
	const bool for_consumer = run->reclaim->for_consumer;
	const struct mq_write seal = { build_nothing, .segment_bytes = 1,
		.frees_space = !for_consumer, .reclaiming = true };
	struct mq_census *const census = &run->census;
	struct mq_landmark whole;
	struct mq_error later; /* the first error is the one to report */

	/* A replay under way may span one round of packing, but not two. */
	if (mq_store_lock(run->store, e) == -1)
		return -1;
	/* What a killed run has left may be all the room that there is. */
	run->recycling = !for_consumer && run->reclaim->low_on_space &&
	    run->store->control->reserve_spent;
	if (for_consumer)
		mq_reserve_begin_packing(run->store);
	mq_store_unlock(run->store);
	if ((!run->reclaim->replica &&
		mq_store_restate(run->store, run->reclaim->unique_window_us,
		    !for_consumer, e) == -1) ||
	    count(run, e) == -1)
		return -1;
	/* A first copy is not yet a state to judge by. */
	if (mq_whole_read(&run->store->dir, &whole, e) == -1)
		return -1;
	if (run->reclaim->replica &&
	    mq_table_position(&census->state.staged) < whole.position)
		return 0;
	if (is_worth_sealing(run->reclaim,
		tally_at(census, tally_count(census) - 1)) &&
	    (mq_store_write(run->store, &seal, e) == -1 || count(run, e) == -1))
		return -1;
	/* What makes the old frames needless must not be cut by a failover. */
	if (mq_horizon_need_soon(run->store,
		mq_table_position(&census->state.staged), e) == -1 ||
	    remove_hidden(run, e) == -1)
		return -1;
	if (pack_due(run, e) == 0)
		return mq_store_sweep(run->store, census, e);
	/* The derived files may hold the room that the next run needs. */
	if (mq_is_disk_full(e))
		(void)mq_store_sweep(run->store, census, &later);
	return -1;
}

/* On a disk that is nearly full, the holder is likely a consumer that is making
 * room, and the next run may be too late. */
static int
lock_layout(const struct run *run, struct mq_error *e)
{
	const int64_t deadline_us = mq_clock_steady_us() +
	    mq_sooner(run->store->timeout_us, LOCK_WAIT_US);
	int rc;

	while ((rc = mq_layout_lock(run->store, MQ_LAYOUT_TRY, e)) == 0 &&
	    run->reclaim->low_on_space && mq_clock_steady_us() < deadline_us) {
		run->reclaim->waited = true;
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + LOCK_POLL_US);
	}
	run->reclaim->locked_out = rc == 0;
	return rc;
}

static int
renew_reserve(struct mq_store *store, struct mq_error *e)
{
	int rc = mq_store_lock(store, e);

	if (rc == 0) {
		rc = mq_reserve_renew(store, MQ_PACK_DRAFT, e);
		mq_store_unlock(store);
	}
	return rc;
}

int
mq_store_reclaim(struct mq_store *store, struct mq_reclaim *reclaim,
    struct mq_error *e)
{
	struct run run = { store, reclaim, .done = 0 };
	struct mq_error later; /* the first error is the one to report */
	int rc = lock_layout(&run, e);

	if (rc == 0)
		mq_notice(&store->observer,
		    "%s is being checked or cleaned by another process; its space is left for the next run",
		    store->dir.path);
	if (rc != 1)
		return rc;
	if (reclaim->for_consumer && reclaim->waited) {
		mq_layout_unlock(store); /* the holder may have made room */
		return 0;
	}
	rc = reclaim_locked(&run, e);
	if (reclaim->segments > 0)
		dismiss_readers(store);
	if (rc == 0)
		rc = renew_reserve(store, e);
	else if (mq_is_disk_full(e) || reclaim->for_consumer)
		(void)renew_reserve(store, &later);
	mq_layout_unlock(store);
	mq_census_free(&run.census);
	return rc;
}
