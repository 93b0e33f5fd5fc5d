#include "store/store.h"

#include <errno.h>
#include <unistd.h>

#include "base/io.h"
#include "base/path_check.h"
#include "log/error_codes.h"
#include "log/network_fs.h"
#include "store/check/damage.h"
#include "store/lock.h"
#include "store/recover.h"
#include "store/replica/election.h"
#include "store/reserve.h"
#include "store/state/history.h"
#include "store/view.h"

int
mq_store_open(struct mq_store *store, const char *path, bool create,
    struct mq_error *e)
{
	store->dir.fd = store->format.fd = store->checkpoint_fd = -1;
	store->pid = getpid();
	mq_log_init(&store->log, &store->dir);
	mq_queues_init(&store->queues, &store->dir, "queues", false);
	if (mq_store_path_check(path, e) == -1 ||
	    mq_network_fs_check(path, e) == -1 ||
	    mq_dir_open(&store->dir, path, create, e) == -1 ||
	    mq_format_open(&store->format, &store->dir, create, e) == -1 ||
	    mq_view_begin(store, e) == -1) {
		mq_store_close(store);
		return -1;
	}
	store->queues.writable = store->format.writable;
	return 0;
}

int
mq_store_open_again(struct mq_store *store, const struct mq_store *first,
    struct mq_error *e)
{
	*store = (struct mq_store){ first->observer,
		.timeout_us = first->timeout_us };
	store->observer.notices = NULL;
	if (mq_store_open(store, first->dir.path, false, e) == -1)
		return -1;
	if (store->dir.format_device == first->dir.format_device &&
	    store->dir.format_inode == first->dir.format_inode)
		return 0;
	mq_store_close(store);
	return mq_dir_fail_replaced(&first->dir, e);
}

void
mq_store_close(struct mq_store *store)
{
	mq_view_end(store);
	mq_queues_free(&store->queues);
	mq_buf_free(&store->unit.frames);
	mq_buf_free(&store->unit.heads);
	mq_buf_free(&store->unit.parts);
	mq_buf_free(&store->unit.fields);
	mq_close_fd(&store->format.fd);
	mq_dir_close(&store->dir);
}

void
mq_store_resume(struct mq_store *store)
{
	if (store->view == MQ_VIEW_SHARED && !mq_view_is_current(store))
		mq_view_detach(store);
}

uint64_t
mq_store_end(const struct mq_store *store)
{
	return store->view == MQ_VIEW_SHARED ? store->control->end :
					       store->private_end;
}

int
mq_store_need_write(const struct mq_store *store, struct mq_error *e)
{
	if (store->format.writable)
		return 0;
	return mq_refuse(e, EX_NOPERM,
	    "write to store %s: permission denied; this user can only read it",
	    store->dir.path);
}

static int
is_still_in_log(struct mq_store *store, const struct mq_frame_marker *marker,
    struct mq_error *e)
{
	return mq_history_contains(&store->state, &store->log,
	    mq_store_end(store), marker, e);
}

/*
 * Set store->flush_error if frames that we wrote and have yet to flush are gone
 * from the log.  A recovery may have truncated them.  So may a failover, which
 * is allowed to drop anything not acknowledged; that case gets a temporary
 * error.
 */
static int
check_unflushed(struct mq_store *store, struct mq_error *e)
{
	int leadership, kept = is_still_in_log(store, &store->unflushed, e);

	if (kept != 0)
		return kept == -1 ? -1 : 0;
	if ((leadership = mq_store_leadership(store, e)) == -1 ||
	    (leadership != MQ_UNELECTED &&
		(kept = is_still_in_log(store, &store->acknowledged, e)) == -1))
		return -1;
	if (kept == 1)
		mq_error_set(&store->flush_error, EX_TEMPFAIL, MQ_NOT_PRIMARY,
		    MQ_CUT_UNCONFIRMED, store->dir.path);
	else
		mq_error_set(&store->flush_error, EX_IOERR, 0,
		    "%s: the disk lost messages that were written but not yet "
		    "flushed",
		    store->dir.path);
	return 0;
}

/*
 * Get a valid shared view, and clean up after a previous holder of the write
 * lock that died.  The caller holds that lock.
 */
static int
recover_if_needed(struct mq_store *store, struct mq_error *e)
{
	const bool fresh = store->view != MQ_VIEW_SHARED ||
	    !mq_view_is_current(store);
	int good = fresh ? mq_view_attach(store, e) : 1;

	if (good == 1 && store->control->sequence % 2 != 0)
		good = 0;
	/* The table and the control page disagree, so trust neither. */
	if (good == 1 &&
	    mq_table_position(&store->state.shared) != store->control->end) {
		store->control->ready = 0;
		good = 0;
	}
	if (good == 1 && store->control->writing)
		good = mq_recover_drop_unit(store, e);
	if (good == 1 && fresh && (good = mq_view_agrees(store, e)) == 0)
		store->control->ready = 0;
	if (good == -1 ||
	    (good == 0 && mq_recover(store, MQ_FROM_SNAPSHOT, e) == -1))
		return -1;
	return fresh || !good ? check_unflushed(store, e) : 0;
}

int
mq_store_lock(struct mq_store *store, struct mq_error *e)
{
	if (mq_store_need_write(store, e) == -1 ||
	    mq_lock_acquire(store, MQ_LOCK_WRITE, e) == -1)
		return -1;
	if (recover_if_needed(store, e) == 0 &&
	    mq_dir_check_mappings(&store->dir, e) == 0)
		return 0;
	mq_view_detach(store);
	mq_store_unlock(store);
	return -1;
}

void
mq_store_unlock(struct mq_store *store)
{
	mq_lock_release(store, MQ_LOCK_WRITE);
}

/*
 * Try to attach the shared view without the write lock.  Returns 1 on success,
 * or 0 if the store needs a recovery or is in the middle of a commit.
 */
static int
attach_unlocked(struct mq_store *store, struct mq_error *e)
{
	for (;;) {
		int rc = mq_view_attach(store, e);
		uint32_t sequence;

		if (rc != 1 || (sequence = store->control->sequence) % 2 != 0)
			return rc == -1 ? -1 : 0;
		if (!store->control->writing &&
		    (rc = mq_view_agrees(store, e)) != 0)
			return rc;
		/*
		 * The committed part is valid, whatever has been written after
		 * it.
		 */
		if (store->control->writing && !store->format.writable)
			return 1;
		if ((rc = mq_lock_is_held(store, MQ_LOCK_WRITE, e)) != 0 ||
		    store->control->sequence == sequence)
			return rc;
	}
}

/*
 * Recover the store.  If that is impossible (damage, a full disk or no write
 * access), build a private view instead, so that a reader gets as far as it
 * can.
 */
static int
recover_for_reading(struct mq_store *store, enum mq_recovery_depth depth,
    struct mq_error *e)
{
	const uint32_t seen = store->incarnation;
	int rc = mq_store_lock(store, e);

	if (rc == 0) {
		if (depth != MQ_IF_NEEDED && store->incarnation == seen)
			rc = mq_recover(store, depth, e);
		mq_store_unlock(store);
	}
	if (rc == -1 &&
	    (e->code == MQ_BAD_LOG || e->code == ENOSPC || e->code == EDQUOT ||
		e->status == EX_NOPERM))
		return mq_recover_privately(store, depth, e);
	return rc;
}

int
mq_store_refresh(struct mq_store *store, struct mq_error *e)
{
	struct mq_lock_waiter wait = { 0 };
	int rc;

	if (mq_view_is_current(store))
		return 0;
	while ((rc = attach_unlocked(store, e)) == 0) {
		mq_view_detach(store);
		if (store->format.writable ||
		    (rc = mq_lock_is_held(store, MQ_LOCK_WRITE, e)) == 0)
			return recover_for_reading(store, MQ_IF_NEEDED, e);
		if (rc == -1 ||
		    mq_lock_wait(store, MQ_LOCK_WRITE, &wait, e) == -1)
			return -1;
	}
	if (rc == 1 && check_unflushed(store, e) == 0)
		return 0;
	mq_view_detach(store);
	/*
	 * A writer changed the table while we read the epochs; retry under the
	 * lock.
	 */
	return rc == 1 && e->code == MQ_MOVED ?
	    recover_for_reading(store, MQ_IF_NEEDED, e) :
	    -1;
}

bool
mq_store_recover_from_error(struct mq_store *store, int *tries,
    struct mq_error *e)
{
	enum {
		MOVES_MAX = 100,
		REBUILD_COST = MOVES_MAX / 3
	};
	const bool again = *tries >= REBUILD_COST;

	if (*tries >= MOVES_MAX)
		return false;
	/*
	 * A mapping failed on a full disk.  The reserve may have been released
	 * since, so map it again.
	 */
	if (store->control_file.failure != 0 && mq_is_disk_full(e)) {
		*tries += REBUILD_COST;
		return *tries < MOVES_MAX && mq_store_refresh(store, e) == 0;
	}
	switch (e->code) {
	case MQ_MOVED:
		++*tries;
		mq_view_detach(store);
		return mq_store_refresh(store, e) == 0;
	case MQ_BAD_TABLE:
	case MQ_BAD_QUEUE:
		*tries += REBUILD_COST;
		return recover_for_reading(store,
			   e->code == MQ_BAD_QUEUE || again ? MQ_FROM_START :
							      MQ_FROM_SNAPSHOT,
			   e) == 0;
	case MQ_BAD_LOG:
		mq_damage_confirm(store, e);
		return false;
	default:
		return false;
	}
}

static int
copy_table(const struct mq_table *table, struct mq_table *copy,
    struct mq_error *e)
{
	struct mq_bytes used;

	mq_table_free(copy);
	if (mq_table_allocate(copy, table->size) == -1)
		return mq_fail(e, errno, "copy the state table");
	used = mq_table_used(table);
	memcpy(copy->base, used.data, used.size);
	return 0;
}

int
mq_store_copy_state(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e)
{
	enum {
		UNLOCKED_TRIES = 20
	};
	const struct mq_control *const control = store->control;
	int rc;

	if (store->view == MQ_VIEW_PRIVATE)
		return copy_table(&store->state.staged, &copy->staged, e);
	for (int i = 0; store->view == MQ_VIEW_SHARED && i < UNLOCKED_TRIES;
	     i++) {
		const uint32_t sequence = control->sequence;

		if (copy_table(&store->state.shared, &copy->staged, e) == -1)
			return -1;
		atomic_thread_fence(memory_order_acquire);
		if (sequence % 2 == 0 && control->sequence == sequence &&
		    control->table_version == store->state.table_version)
			return 0;
	}
	if (!store->format.writable)
		return mq_fault(e, MQ_MOVED, "the state table keeps changing");
	if (mq_store_lock(store, e) == -1)
		return -1;
	rc = copy_table(&store->state.shared, &copy->staged, e);
	mq_store_unlock(store);
	return rc;
}
