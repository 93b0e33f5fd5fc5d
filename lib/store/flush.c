#include "store/flush.h"

#include <errno.h>
#include <sched.h>

#include "base/clock.h"
#include "store/checkpoint.h"
#include "store/lock.h"
#include "store/state/snapshot.h"
#include "store/view.h"

#define WRITE_BEHIND_BYTES (8 * MQ_MIB)
#define YIELDS_MAX 8

bool
mq_store_needs_recovery(const struct mq_store *store)
{
	const struct mq_control *const control = store->control;

	return store->view != MQ_VIEW_SHARED ||
	    store->control_file.failure != 0 ||
	    control->ready != MQ_CONTROL_READY || control->flush_failed ||
	    control->incarnation != store->incarnation;
}

static bool
is_flushed(const struct mq_control *control, uint64_t position)
{
	return control->flushed >= position && !control->flush_all;
}

static int
sync_log(struct mq_store *store, struct mq_error *e)
{
	const struct mq_control *const control = store->control;

	if (!control->flush_all)
		return mq_log_sync(&store->log, control->flushed,
		    control->segment, e);
	if (mq_log_sync(&store->log, 0, control->segment, e) == -1 ||
	    mq_file_sync(&store->dir, "format", e) == -1 ||
	    mq_file_sync(&store->dir, ".", e) == -1)
		return -1;
	/*
	 * Sync the store's own entry in its parent, if we may read the parent.
	 */
	if (mq_file_sync(&store->dir, "..", e) == -1 && e->code != EACCES)
		return -1;
	return 0;
}

/*
 * Yield the CPU a few times while the log is still growing, and return its end.
 * The writers that the last sync served are probably about to write again, and
 * this lets one sync serve them all.
 */
static uint64_t
wait_for_writers(const struct mq_control *control)
{
	for (int i = 0; i < YIELDS_MAX && control->waiters[MQ_LOCK_FLUSH] > 0;
	     i++) {
		const uint64_t end = control->end;

		(void)sched_yield();
		if (control->end == end && !control->writing)
			break;
	}
	return control->end;
}

/* Sync the log on behalf of all writers.  The caller holds the flush lock. */
static int
flush_locked(struct mq_store *store, struct mq_error *e)
{
	struct mq_control *const control = store->control;
	const uint64_t end = wait_for_writers(control);

	/* The kernel reports a failed writeback once, and then calls the pages
	 * clean.  A sync that failed, or whose caller died with the answer,
	 * would succeed if tried again, and prove nothing. */
	if (control->flushing) {
		control->flush_failed = 1;
		return 0;
	}
	control->flushing = 1;
	control->flush_goal = end;
	/* If our mapping is now private, others could not see a failure. */
	if (mq_dir_check_mappings(&store->dir, e) == -1)
		return -1;
	if (sync_log(store, e) == -1) {
		control->flush_failed = 1;
		store->flush_error = *e;
		return -1;
	}
	control->flushing = 0;
	control->flush_all = 0;
	control->flushed = end;
	return mq_checkpoint_write(store, end, e);
}

/*
 * Returns 1 once the log is durable up to position.  Returns 0 if the store
 * needs a recovery, or has had one since our view began, so that position may
 * no longer be valid.
 */
static int
flush_to(struct mq_store *store, uint64_t position, struct mq_error *e)
{
	struct mq_control *const control = store->control;
	struct mq_lock_waiter wait = { 0 };

	while (!mq_store_needs_recovery(store)) {
		int rc;

		if (is_flushed(control, position)) {
			mq_lock_decline(store, MQ_LOCK_FLUSH, &wait);
			return !mq_store_needs_recovery(store);
		}
		rc = mq_lock_try(store, MQ_LOCK_FLUSH, &wait, e);
		if (rc == 1) {
			wait.next_round = false;
			if (!mq_store_needs_recovery(store) &&
			    !is_flushed(control, position))
				rc = flush_locked(store, e);
			mq_lock_release(store, MQ_LOCK_FLUSH);
		} else if (rc == 0 && !is_flushed(control, position)) {
			wait.next_round = control->flushing &&
			    control->flush_goal < position;
			rc = mq_lock_wait(store, MQ_LOCK_FLUSH, &wait, e);
		}
		if (rc == -1)
			return -1;
	}
	return 0;
}

static int
recover(struct mq_store *store, struct mq_error *e)
{
	if (mq_store_lock(store, e) == -1)
		return -1;
	mq_store_unlock(store);
	return 0;
}

int
mq_store_require_flush(struct mq_store *store, struct mq_error *e)
{
	struct mq_tail_state tail;

	/*
	 * Read the committed tail: a unit stages its own only once it is built.
	 */
	if (mq_state_get_tail(&store->state, &tail, e) == -1)
		return -1;
	store->unflushed = (struct mq_frame_marker){ tail.last_position,
		store->control->end, (uint32_t)tail.last_checksum,
		(uint32_t)tail.epoch_mark };
	store->written = (struct mq_written){ store->unflushed,
		store->histories };
	return 0;
}

int
mq_store_adopt_unflushed(struct mq_store *store,
    const struct mq_frame_marker *marker, struct mq_error *e)
{
	/*
	 * Taking a new view checks that store->unflushed is still in the log.
	 */
	store->acknowledged = store->unflushed = *marker;
	mq_view_detach(store);
	if (mq_store_refresh(store, e) == -1)
		return -1;
	store->unflushed.end = mq_min(marker->end, mq_store_end(store));
	if (store->flush_error.status == 0)
		return 0;
	*e = store->flush_error;
	return -1;
}

void
mq_store_flush_soon(struct mq_store *store)
{
	const uint64_t end = store->unflushed.end;
	const uint64_t from = mq_max(store->writeback_end,
	    store->control->flushed);

	if (end >= from + WRITE_BEHIND_BYTES) {
		mq_log_write_behind(&store->log, from, end);
		store->writeback_end = end;
	}
}

int
mq_store_checkpoint_if_due(struct mq_store *store, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();

	if (store->next_checkpoint_us == 0)
		store->next_checkpoint_us = now_us + MQ_SECOND;
	if (now_us < store->next_checkpoint_us)
		return 0;
	store->next_checkpoint_us = 0;
	return mq_store_checkpoint(store, e);
}

int
mq_store_flush(struct mq_store *store, struct mq_error *e)
{
	int rc = 0;

	while (rc == 0 && store->flush_error.status == 0 &&
	    store->unflushed.end != 0)
		if ((rc = flush_to(store, store->unflushed.end, e)) == 0)
			rc = recover(store, e);
	if (store->flush_error.status != 0) {
		*e = store->flush_error;
		return -1;
	}
	if (rc == -1)
		return -1;
	store->unflushed.end = 0;
	return mq_store_checkpoint_if_due(store, e);
}

/*
 * With the last segment open, a sync needs no listing.  The file may not exist
 * yet, and the sync reports any other error.
 */
static void
select_last_segment(struct mq_store *store)
{
	const uint64_t base = store->control->segment;
	struct mq_error ignored;
	uint64_t file_end;

	if (store->log.writing.fd == -1 || store->log.writing.base != base)
		(void)mq_log_select(&store->log, base, 0, &file_end, &ignored);
}

int
mq_store_flush_committed(struct mq_store *store, struct mq_error *e)
{
	int rc = 0;

	mq_store_resume(store);
	while (rc == 0) {
		if (mq_store_needs_recovery(store) &&
		    (mq_store_refresh(store, e) == -1 ||
			(mq_store_needs_recovery(store) &&
			    recover(store, e) == -1)))
			return -1;
		select_last_segment(store);
		rc = flush_to(store, store->control->end, e);
	}
	return rc == -1 ? -1 : 0;
}

int
mq_store_flush_state(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e)
{
	int rc = 0;

	while (rc == 0) {
		if (mq_store_needs_recovery(store))
			rc = recover(store, e);
		if (rc == 0)
			rc = mq_store_copy_state(store, copy, e);
		if (rc == 0)
			rc = flush_to(store, mq_table_position(&copy->staged),
			    e);
	}
	return rc == -1 ? -1 : mq_checkpoint_sync(store, e);
}

int
mq_store_snapshot(struct mq_store *store, struct mq_error *e)
{
	struct mq_state copy = { 0 };
	int rc = mq_store_flush_state(store, &copy, e);

	if (rc == 0)
		rc = mq_snapshot_save(store, &copy, e);
	mq_state_free(&copy);
	return rc;
}

int
mq_store_checkpoint(struct mq_store *store, struct mq_error *e)
{
	int tries = 0;

	if (!store->checkpoint_unsynced)
		return 0;
	mq_store_resume(store);
	if (mq_snapshot_is_due(store))
		while (mq_store_snapshot(store, e) == -1) {
			/* A snapshot is optional, so skip it on a full disk. */
			if (e->status == EX_TEMPFAIL)
				break;
			if (!mq_store_recover_from_error(store, &tries, e))
				return -1;
		}
	return mq_checkpoint_sync(store, e);
}
