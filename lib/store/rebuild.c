#include "store/rebuild.h"

#include <errno.h>

#include "log/error_codes.h"
#include "store/lock.h"
#include "store/recover.h"
#include "store/room.h"
#include "store/state/apply.h"

/* How much of the log may be left to replay under the write lock. */
#define REMAINDER_BYTES (256 * MQ_KIB)

/*
 * Writers may outrun the replay, and recoveries may keep invalidating it.
 * After this many passes or attempts, the rest is done under the write lock.
 */
#define PASSES_MAX 16
#define ATTEMPTS_MAX 3

struct draft {
	struct mq_state state;
	struct mq_tail_state tail;
	struct mq_queues queues;
	struct mq_scan scan;
	struct mq_disk_room room; /* minus what the draft has used */
};

/* Write the pending entries, but leave min-free to the running consumers. */
static int
write_entries(struct mq_store *store, struct draft *draft, struct mq_error *e)
{
	draft->room.spare_bytes -= (int64_t)draft->state.entries.size;
	if (draft->room.spare_bytes < 0)
		return mq_fail(e, ENOSPC, "write %s/" MQ_REBUILD_QUEUES,
		    store->dir.path);
	return mq_queues_write(&draft->queues, &draft->state, e);
}

/*
 * Replay up to the committed end.  Anything after it may still be undone, so it
 * is not applied, and bytes that an earlier pass read ahead are discarded.
 */
static int
replay_committed(struct mq_store *store, struct draft *draft,
    struct mq_error *e)
{
	const uint64_t end = store->control->end;
	struct mq_frame frame;

	mq_log_close(&store->log);
	while (draft->scan.position < end) {
		mq_progress(&store->observer, "replaying", draft->scan.position,
		    end);
		if (mq_scan_next(&draft->scan, &frame, e) == -1 ||
		    mq_apply_frame(&draft->state, &draft->tail, &frame, e) ==
			-1 ||
		    (draft->state.entries.size >= MQ_REPLAY_PENDING_MAX &&
			write_entries(store, draft, e) == -1))
			return -1;
	}
	return write_entries(store, draft, e);
}

static int
build_draft(struct mq_store *store, struct draft *draft, struct mq_error *e)
{
	int passes = 0, rc;

	if (mq_file_remove(&store->dir, MQ_REBUILD_QUEUES, e) == -1)
		return -1;
	mq_queues_init(&draft->queues, &store->dir, MQ_REBUILD_QUEUES, true);
	do
		rc = replay_committed(store, draft, e);
	while (rc == 0 && ++passes < PASSES_MAX &&
	    store->control->end > draft->scan.position + REMAINDER_BYTES);
	mq_progress(&store->observer, "replaying", 1, 1);
	mq_queues_close(&draft->queues);
	mq_log_close(&store->log);
	if (rc == -1 || mq_state_put_tail(&draft->state, &draft->tail, e) == -1)
		return -1;
	mq_table_set_position(&draft->state.staged, draft->scan.position);
	return 0;
}

/* Returns 1 when the store is rebuilt, or 0 if another attempt is needed. */
static int
try_rebuild(struct mq_store *store, bool last, struct mq_error *e)
{
	struct draft draft = { .scan.log = &store->log };
	struct mq_error failure = { 0 }, ignored;
	uint64_t histories;
	int built, rc;

	if (mq_store_lock(store, e) == -1)
		return -1;
	histories = store->histories;
	built = mq_room_measure(store, &draft.room, &failure);
	mq_store_unlock(store);
	/* A failed draft may hold the room that taking the lock needs. */
	if (built == 0 && (built = build_draft(store, &draft, &failure)) == -1)
		(void)mq_file_remove(&store->dir, MQ_REBUILD_QUEUES, &ignored);
	if ((rc = mq_store_lock(store, e)) == 0) {
		/*
		 * A recovery may have truncated frames that the draft applied.
		 */
		const bool current = store->histories == histories;

		if (current && built == 0) {
			rc = mq_recover_from(store, &draft.state, e) == -1 ?
			    -1 :
			    1;
		} else if (current && failure.code == MQ_BAD_LOG) {
			*e = failure;
			rc = -1;
		} else if (current || last) {
			/*
			 * Only a locked rebuild can reuse the old queues'
			 * space.
			 */
			(void)mq_file_remove(&store->dir, MQ_REBUILD_QUEUES,
			    &ignored);
			rc = mq_recover(store, MQ_VERIFYING, e) == -1 ? -1 : 1;
		}
		mq_store_unlock(store);
	}
	mq_state_free(&draft.state);
	/* Remove the old queues, or the unused draft.  mq-gc would too. */
	(void)mq_file_remove(&store->dir, MQ_REBUILD_QUEUES, &ignored);
	return rc;
}

int
mq_store_rebuild(struct mq_store *store, struct mq_error *e)
{
	int rc = 0;

	if (mq_store_need_write(store, e) == -1 ||
	    mq_layout_lock(store, MQ_LAYOUT_REBUILD, e) == -1)
		return -1;
	for (int i = 1; rc == 0; i++)
		rc = try_rebuild(store, i == ATTEMPTS_MAX, e);
	mq_layout_unlock(store);
	return rc == -1 ? -1 : 0;
}
