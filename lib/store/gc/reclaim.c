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

/*
 * A segment is packed once 1/DEAD_SHARE of it is dead.  That copies at most
 * three bytes for each byte freed.
 */
#define DEAD_SHARE 4
#define DEAD_SHARE_LOW 16 /* when the disk is nearly full */

/*
 * Adjacent segments are merged if each has less than 1/SMALL_SHARE of the
 * segment size live.
 */
#define SMALL_SHARE 16

/*
 * The fewest dead bytes for which the last segment is sealed, unless messages
 * have just expired.
 */
#define SEAL_MIN (64 * MQ_KIB)
#define SEAL_MIN_LOW (16 * MQ_KIB)

#define LOCK_WAIT_US (10 * MQ_SECOND)
#define LOCK_POLL_US (20 * MQ_MS)

struct gc_run {
	struct mq_store *store;
	struct mq_reclaim *reclaim;
	struct mq_liveness liveness;
	/* Keep replaced files as room for the next packing. */
	bool recycling;
	bool min_end_raised;  /* done for this run; see min_end.h */
	uint64_t done, total; /* for the progress line */
};

static uint64_t
dead_bytes(const struct mq_segment_usage *usage)
{
	return usage->frame_bytes -
	    mq_min(usage->live_bytes, usage->frame_bytes);
}

static bool
is_old(const struct mq_reclaim *reclaim, const struct mq_segment_usage *usage)
{
	return !usage->packed && reclaim->pack_before_us != INT64_MIN &&
	    usage->newest_us <= reclaim->pack_before_us;
}

static bool
is_due(const struct mq_reclaim *reclaim, const struct mq_segment_usage *usage)
{
	return is_old(reclaim, usage) ||
	    (dead_bytes(usage) > 0 &&
		dead_bytes(usage) >= usage->frame_bytes /
			(reclaim->low_on_space ? DEAD_SHARE_LOW : DEAD_SHARE));
}

static bool
is_worth_sealing(const struct mq_reclaim *reclaim,
    const struct mq_segment_usage *open)
{
	return !reclaim->replica && is_due(reclaim, open) &&
	    (reclaim->expired ||
		dead_bytes(open) >=
		    (reclaim->low_on_space ? SEAL_MIN_LOW : SEAL_MIN) ||
		(is_old(reclaim, open) && open->newest_us != INT64_MIN));
}

static bool
is_small(const struct mq_reclaim *reclaim, const struct mq_segment_usage *usage)
{
	return (usage->packed || is_due(reclaim, usage)) &&
	    usage->live_bytes <=
	    mq_max(reclaim->segment_bytes / SMALL_SHARE, 4 * MQ_KIB);
}

void
mq_reclaim_estimate(const struct mq_liveness *liveness,
    struct mq_reclaim *reclaim)
{
	for (size_t i = 0; i < mq_usage_count(liveness); i++) {
		const struct mq_segment_usage *const usage =
		    mq_usage_at(liveness, i);

		if (i + 1 < mq_usage_count(liveness) ?
			!is_due(reclaim, usage) :
			!is_worth_sealing(reclaim, usage))
			continue;
		reclaim->segments++;
		reclaim->bytes_before += usage->disk_bytes;
		reclaim->bytes_after += mq_min(usage->live_bytes,
		    usage->disk_bytes);
	}
}

/*
 * A repair's padding must be kept: nothing else tells a replica that it has
 * frames that its source has lost.
 */
static bool
is_repair(const struct mq_frame *frame)
{
	return frame->type == MQ_FRAME_PADDING && frame->flags & MQ_FRAME_LOST;
}

/*
 * If the frame is the first of a gap, turn it into padding with its own head,
 * and return true.  An older release that ignores gaps frames follows the
 * consume queue into the gap.  If it finds a padding head there, it rebuilds
 * the queue and reads on.
 */
static bool
pad_gap_start(const struct gc_run *run, struct mq_frame *frame)
{
	if (mq_buf_find(&run->liveness.gap_starts, sizeof(uint64_t),
		mq_compare_u64, &frame->position) == NULL)
		return false;
	frame->type = MQ_FRAME_PADDING;
	return true;
}

static int
copy_live(struct gc_run *run, struct mq_packer *packer,
    const struct mq_segment_usage *usage, struct mq_error *e)
{
	struct mq_log *const log = &run->store->log;
	struct mq_scan scan = { log, usage->base, .trusted = UINT64_MAX };
	struct mq_frame frame;

	/* List again: a stale listing may name a file that this one hides. */
	if (mq_log_list(log, e) == -1 ||
	    mq_log_read_segment(log, usage->base, e) == -1)
		return -1;
	while (scan.position < usage->end) {
		int live;

		if (mq_scan_next(&scan, &frame, e) == -1 ||
		    (live = mq_liveness_is_live(run->store, &run->liveness,
			 &frame, e)) == -1 ||
		    (live && mq_log_read_body(log, 0, &frame, e) == -1) ||
		    ((live || is_repair(&frame) ||
			 pad_gap_start(run, &frame)) &&
			mq_packer_keep(packer, &frame, e) == -1))
			return -1;
		if (live && run->done + frame.size < run->total)
			mq_progress(&run->store->observer, "packing",
			    run->done += frame.size, run->total);
	}
	return mq_packer_pad(packer, usage->end, e);
}

/*
 * Record the minimum end before the first packing: the frames to be dropped are
 * dead only if the log reaches the position at which we counted.  If the disk
 * is too full for that, remove the file, which means that packed segments
 * depend on the whole log.
 */
static int
raise_min_end(struct gc_run *run, struct mq_error *e)
{
	const struct mq_dir *const dir = &run->store->dir;
	struct mq_state *const state = &run->liveness.state;
	struct mq_tail_state tail;
	int rc;

	if (run->min_end_raised)
		return 0;
	if (mq_state_get_tail(state, &tail, e) == -1 ||
	    mq_store_lock(run->store, e) == -1)
		return -1;
	rc = mq_min_end_raise(dir,
	    (struct mq_log_point){
		mq_table_position(&state->staged), (uint32_t)tail.epoch_mark },
	    e);
	if (rc == -1 && mq_is_disk_full(e))
		rc = mq_min_end_remove(dir, e);
	mq_store_unlock(run->store);
	run->min_end_raised = rc == 0;
	return rc;
}

/*
 * Remove a file and truncate it.  Otherwise a reader that has it open, such as
 * the consumer that needs the room, would keep its blocks allocated.  A reader
 * that finds it empty looks for its replacement.
 */
static int
remove_and_empty(const struct mq_dir *dir, const char *name, struct mq_error *e)
{
	struct mq_error ignored; /* it is still removed */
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

/*
 * Remove a file or, when recycling, keep it as the reserve's spare for packing.
 */
static int
discard_file(struct gc_run *run, const char *name, struct mq_error *e)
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
discard_segment(struct gc_run *run, uint64_t base, bool packed_too,
    struct mq_error *e)
{
	char name[MQ_PATH_SIZE];

	mq_segment_name(base, false, name);
	if (discard_file(run, name, e) == -1)
		return -1;
	mq_segment_name(base, true, name);
	return packed_too ? discard_file(run, name, e) : 0;
}

/*
 * Replace count segments with one packed file, which hides them all as soon as
 * it is renamed into place.  They are removed oldest first, because readers
 * look for a position in the last file that starts at or before it.
 */
static int
pack_segments(struct gc_run *run, struct mq_segment_usage *segments,
    size_t count, struct mq_error *e)
{
	const struct mq_dir *const dir = &run->store->dir;
	struct mq_packer packer;
	struct mq_error ignored; /* the next run removes the draft */
	int rc;

	if (raise_min_end(run, e) == -1)
		return -1;
	rc = mq_packer_begin(&packer, dir, segments[0].base, e);
	for (size_t i = 0; rc == 0 && i < count; i++)
		rc = copy_live(run, &packer, &segments[i], e);
	mq_log_close(&run->store->log);
	if (rc == 0 && (rc = mq_packer_commit(&packer, e)) == 0)
		run->reclaim->bytes_after += packer.file_size;
	mq_packer_close(&packer);
	if (rc == -1)
		(void)discard_file(run, MQ_PACK_DRAFT, &ignored);
	for (size_t i = 0; rc == 0 && i < count; i++) {
		rc = discard_segment(run, segments[i].base, i > 0, e);
		run->reclaim->segments++;
		run->reclaim->bytes_before += segments[i].disk_bytes;
		segments[i].packed = true; /* so that it is no longer due */
		segments[i].frame_bytes = 0;
	}
	return rc;
}

/* How many segments, starting at first, to pack into one file; 0 for none. */
static size_t
group_size(const struct gc_run *run, size_t first)
{
	const struct mq_reclaim *const reclaim = run->reclaim;
	const size_t sealed = mq_usage_count(&run->liveness) - 1;
	uint64_t live = 0;
	size_t count = 0;

	while (first + count < sealed &&
	    live < reclaim->segment_bytes + 4 * MQ_KIB &&
	    is_small(reclaim, mq_usage_at(&run->liveness, first + count)))
		live +=
		    mq_usage_at(&run->liveness, first + count++)->live_bytes;
	return count > 1 ? count :
			   is_due(reclaim, mq_usage_at(&run->liveness, first));
}

/*
 * Pack all that is due.  Returns 1 if some was left for lack of room, else 0.
 */
static int
pack_all(struct gc_run *run, struct mq_error *e)
{
	int out_of_room = 0;

	for (size_t i = 0, count; i + 1 < mq_usage_count(&run->liveness);
	     i += (size_t)mq_max(count, 1)) {
		count = group_size(run, i);
		if (count == 0 ||
		    pack_segments(run, mq_usage_at(&run->liveness, i), count,
			e) == 0)
			continue;
		if (!mq_is_disk_full(e))
			return -1;
		out_of_room = 1;
	}
	return out_of_room;
}

/*
 * Make every reader take a new view, and so close the files that were removed.
 */
static void
make_readers_reopen(struct mq_store *store)
{
	struct mq_error ignored; /* idle readers close them eventually anyway */

	if (mq_store_lock(store, &ignored) == -1)
		return;
	store->state.table_version = ++store->control->table_version;
	mq_store_unlock(store);
	mq_control_announce(store->control, NULL);
}

static int
pack_in_reserve(struct gc_run *run, struct mq_segment_usage *usage,
    struct mq_error *e)
{
	/*
	 * The spare may be a recycled segment.  Sync its rename first, so that
	 * a power cut cannot restore its old name after it has been
	 * overwritten.
	 */
	if (mq_file_sync(&run->store->dir, "commitlog", e) == -1 ||
	    mq_store_lock(run->store, e) == -1)
		return -1;
	(void)mq_reserve_use_pack_spare(run->store, MQ_PACK_DRAFT);
	mq_store_unlock(run->store);
	return pack_segments(run, usage, 1, e);
}

static int
compare_larger(const void *left, const void *right)
{
	const struct mq_segment_usage *const a =
	    *(struct mq_segment_usage *const *)left;
	const struct mq_segment_usage *const b =
	    *(struct mq_segment_usage *const *)right;

	return a->disk_bytes != b->disk_bytes ?
	    mq_order(b->disk_bytes, a->disk_bytes) :
	    mq_order(a->base, b->base);
}

/*
 * Pack the due segments one by one, largest first, so that each replaced file
 * is big enough to hold the next.  Returns 1 if some were left for lack of
 * room.
 */
static int
pack_each(struct gc_run *run, struct mq_error *e)
{
	struct mq_buf due = { 0 };
	int rc;

	for (size_t i = 0; i + 1 < mq_usage_count(&run->liveness); i++) {
		struct mq_segment_usage *const usage =
		    mq_usage_at(&run->liveness, i);

		if (is_due(run->reclaim, usage))
			mq_buf_add(&due, &usage,
			    sizeof(struct mq_segment_usage *));
	}
	mq_buf_sort(&due, sizeof(struct mq_segment_usage *), compare_larger);
	rc = mq_buf_check(&due, e);
	for (size_t i = 0;
	     rc != -1 && i < MQ_BUF_COUNT(&due, struct mq_segment_usage *);
	     i++) {
		struct mq_segment_usage *const usage = MQ_BUF_ITEMS(&due,
		    struct mq_segment_usage *)[i];
		struct mq_error failure;

		if (pack_segments(run, usage, 1, &failure) == 0 ||
		    (run->recycling && mq_is_disk_full(&failure) &&
			pack_in_reserve(run, usage, &failure) == 0))
			continue;
		*e = failure;
		rc = mq_is_disk_full(e) ? 1 : -1;
	}
	mq_buf_free(&due);
	return rc;
}

/*
 * Keep packing while that makes progress: each segment frees room for others.
 */
static int
pack_while_room(struct gc_run *run, struct mq_error *e)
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
pack_on_full_disk(struct gc_run *run, struct mq_error *e)
{
	int rc;

	if (run->reclaim->for_consumer)
		return pack_while_room(run, e);
	make_readers_reopen(run->store);
	run->recycling = true;
	if ((rc = pack_while_room(run, e)) != 1)
		return rc;
	/*
	 * On a copy-on-write file system, overwriting a spare needs new blocks
	 * too.  Release the reserve and try with ordinary files.
	 */
	if (mq_store_lock(run->store, e) == -1)
		return -1;
	mq_reserve_release(run->store);
	mq_store_unlock(run->store);
	run->recycling = false;
	return pack_while_room(run, e);
}

static int
pack_due(struct gc_run *run, struct mq_error *e)
{
	int rc;

	for (size_t i = 0; i + 1 < mq_usage_count(&run->liveness); i++)
		if (is_due(run->reclaim, mq_usage_at(&run->liveness, i)))
			run->total +=
			    mq_usage_at(&run->liveness, i)->live_bytes;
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

/*
 * Count the live frames.  The log is flushed first, because a frame is only
 * safe to drop once the frames that supersede it are on the disk.
 */
static int
count_live(struct gc_run *run, struct mq_error *e)
{
	struct mq_store *const store = run->store;
	int tries = 0, rc;

	do
		if ((rc = mq_store_flush_state(store, &run->liveness.state,
			 e)) == 0)
			rc = mq_liveness_count(store, &run->liveness, e);
	while (rc == -1 && mq_store_recover_from_error(store, &tries, e));
	return rc;
}

static int
remove_hidden(struct gc_run *run, struct mq_error *e)
{
	const struct mq_liveness *const liveness = &run->liveness;
	const struct mq_dir *const dir = &run->store->dir;

	/*
	 * Sync first: the name of the packed file that hides them may not be
	 * durable yet.
	 */
	if (mq_file_sync(dir, "commitlog", e) == -1 ||
	    discard_file(run, MQ_PACK_DRAFT, e) == -1)
		return -1;
	for (size_t i = 0; i < MQ_BUF_COUNT(&liveness->hidden, uint64_t); i++)
		if (discard_segment(run,
			MQ_BUF_ITEMS(&liveness->hidden, uint64_t)[i], true,
			e) == -1)
			return -1;
	for (size_t i = 0; i < mq_usage_count(liveness); i++)
		if (mq_usage_at(liveness, i)->packed &&
		    discard_segment(run, mq_usage_at(liveness, i)->base, false,
			e) == -1)
			return -1;
	return 0;
}

static int
reclaim_locked(struct gc_run *run, struct mq_error *e)
{
	const bool for_consumer = run->reclaim->for_consumer;
	const struct mq_write seal = { build_nothing, .segment_bytes = 1,
		.frees_space = !for_consumer, .reclaiming = true };
	struct mq_liveness *const liveness = &run->liveness;
	struct mq_log_point min_end;
	struct mq_error later; /* the first error is the one to report */

	/*
	 * Wait for any recovery in progress: a replay can tolerate one round of
	 * packing, but not two.
	 */
	if (mq_store_lock(run->store, e) == -1)
		return -1;
	/* The files that a killed run left may be the only room there is. */
	run->recycling = !for_consumer && run->reclaim->low_on_space &&
	    run->store->control->reserve_spent;
	if (for_consumer)
		mq_reserve_begin_packing(run->store);
	mq_store_unlock(run->store);
	if ((!run->reclaim->replica &&
		mq_work_snapshot_write(run->store,
		    run->reclaim->unique_window_us, !for_consumer, e) == -1) ||
	    count_live(run, e) == -1)
		return -1;
	/*
	 * A replica that has not reached the minimum end has an incomplete
	 * state, which cannot tell what is dead.
	 */
	if (mq_min_end_read(&run->store->dir, &min_end, e) == -1)
		return -1;
	if (run->reclaim->replica &&
	    mq_table_position(&liveness->state.staged) < min_end.position)
		return 0;
	if (is_worth_sealing(run->reclaim,
		mq_usage_at(liveness, mq_usage_count(liveness) - 1)) &&
	    (mq_store_write(run->store, &seal, e) == -1 ||
		count_live(run, e) == -1))
		return -1;
	/*
	 * Wait until a failover can no longer truncate the frames that
	 * supersede those we drop.
	 */
	if (mq_high_watermark_require_soon(run->store,
		mq_table_position(&liveness->state.staged), e) == -1 ||
	    remove_hidden(run, e) == -1)
		return -1;
	if (pack_due(run, e) == 0)
		return mq_gc_derived(run->store, liveness, e);
	/* Removing derived files may free the room that the next run needs. */
	if (mq_is_disk_full(e))
		(void)mq_gc_derived(run->store, liveness, &later);
	return -1;
}

/*
 * Try for the layout lock, and wait a while for it if the disk is nearly full.
 * The holder is then probably a consumer making room, and our next run may come
 * too late.
 */
static int
lock_layout(const struct gc_run *run, struct mq_error *e)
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
	struct gc_run run = { store, reclaim, .done = 0 };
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
		make_readers_reopen(store);
	if (rc == 0)
		rc = renew_reserve(store, e);
	else if (mq_is_disk_full(e) || reclaim->for_consumer)
		(void)renew_reserve(store, &later);
	mq_layout_unlock(store);
	mq_liveness_free(&run.liveness);
	return rc;
}
