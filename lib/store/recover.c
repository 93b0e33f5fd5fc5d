#include "store/recover.h"

#include <errno.h>
#include <fcntl.h>

#include "base/io.h"
#include "log/error_codes.h"
#include "store/check/truncate.h"
#include "store/checkpoint.h"
#include "store/index/unique_file.h"
#include "store/lock.h"
#include "store/replica/election.h"
#include "store/replica/role.h"
#include "store/reserve.h"
#include "store/state/apply.h"
#include "store/state/snapshot.h"
#include "store/view.h"

#define DRAFT_QUEUES "queues.new"

struct replay {
	struct mq_store *store;
	struct mq_queues *queues;	 /* NULL keeps the entries in memory */
	struct mq_state *partial_replay; /* see mq_recover_from; or NULL */
	bool trusted;			 /* the control page is valid */
	uint64_t floor;
	uint64_t flushed; /* according to the checkpoint */
	bool has_checkpoint;
	bool flush_failed;
	uint64_t start;	 /* position of the snapshot, or 0 */
	uint64_t frames; /* how many were replayed */
	struct mq_scan scan;
	struct mq_tail_state tail;
};

int
mq_recover_floor(struct mq_store *store, uint64_t *floor, struct mq_error *e)
{
	int trusted, rc;

	if (mq_view_map_control(store, e) == -1 ||
	    (trusted = mq_view_trusts_control(store, e)) == -1)
		return -1;
	if (trusted) {
		*floor = store->control->end;
		return 1;
	}
	/* Without a checkpoint, assume that the whole log was flushed. */
	if ((rc = mq_checkpoint_read(&store->dir, floor, e)) == 0)
		rc = mq_log_apparent_end(&store->log, floor, e);
	return rc == -1 ? -1 : 0;
}

int
mq_recover_is_tear(const struct mq_scan *scan, uint64_t floor, bool sealed,
    struct mq_error *e)
{
	const uint64_t position = scan->position;

	if (position < floor)
		return 0;
	if (position > 0 && !sealed)
		return 1;
	/*
	 * A segment should start here.  A crash can lose the newest files, but
	 * not one from the middle.
	 */
	if (mq_log_list(scan->log, e) == -1)
		return -1;
	return mq_log_next_base(scan->log, position) == UINT64_MAX ||
	    mq_log_base_of(scan->log, position) == position;
}

static int
start_replay(struct replay *r, enum mq_recovery_depth depth, struct mq_error *e)
{
	struct mq_store *const store = r->store;
	struct mq_state *const state = &store->state;
	int trusted, checkpoint;

	mq_view_detach(store);
	if ((trusted = mq_recover_floor(store, &r->floor, e)) == -1 ||
	    (checkpoint = mq_checkpoint_read(&store->dir, &r->flushed, e)) ==
		-1)
		return -1;
	r->trusted = trusted;
	r->has_checkpoint = checkpoint;
	r->flush_failed = !trusted && store->control != NULL &&
	    (store->control->flush_failed || store->control->flushing);
	/* After a failed flush, the page cache has data that the disk lacks. */
	if (r->flush_failed && mq_log_uncache(&store->log, r->flushed, e) == -1)
		return -1;
	if (r->partial_replay != NULL) {
		*state = *r->partial_replay;
		*r->partial_replay = (struct mq_state){ 0 };
	}
	if ((depth <= MQ_FROM_SNAPSHOT &&
		mq_snapshot_load(store, state, e) == -1) ||
	    mq_state_get_tail(state, &r->tail, e) == -1)
		return -1;
	r->start = r->partial_replay != NULL ?
	    0 :
	    mq_table_position(&state->staged);
	r->scan = (struct mq_scan){ .log = &store->log,
		.position = mq_table_position(&state->staged),
		.epoch_mark = (uint32_t)r->tail.epoch_mark,
		.trusted = depth == MQ_VERIFYING ? 0 : r->floor };
	return 0;
}

/*
 * Apply every whole unit.  Returns 0 at the end of the log, even if that is
 * torn.
 */
static int
replay(struct replay *r, struct mq_error *e)
{
	struct mq_store *const store = r->store;
	struct mq_state *const state = &store->state;
	struct mq_frame frame;
	struct mq_error stop;
	int tear;

	while (mq_scan_next(&r->scan, &frame, &stop) == 0) {
		if (mq_apply_frame(state, &r->tail, &frame, e) == -1)
			return -1;
		r->frames++;
		if (r->queues != NULL &&
		    state->entries.size >= MQ_REPLAY_PENDING_MAX &&
		    mq_queues_write(r->queues, state, e) == -1)
			return -1;
		if (r->scan.position < r->floor)
			mq_progress(&store->observer, "replaying",
			    r->scan.position - r->start, r->floor - r->start);
	}
	mq_progress(&store->observer, "replaying", 1, 1);
	tear = stop.code != MQ_BAD_LOG ?
	    0 :
	    mq_recover_is_tear(&r->scan, r->floor, r->tail.sealed, e);
	if (tear == 0)
		*e = stop;
	return tear == 1 ? 0 : -1;
}

static int
finish_table(struct replay *r, struct mq_error *e)
{
	struct mq_state *const state = &r->store->state;

	if (mq_state_put_tail(state, &r->tail, e) == -1)
		return -1;
	mq_table_set_position(&state->staged, r->scan.position);
	return 0;
}

int
mq_recover_privately(struct mq_store *store, enum mq_recovery_depth depth,
    struct mq_error *e)
{
	struct replay r = { .store = store };
	struct mq_error damage = { 0 };

	if (mq_view_map_control(store, e) == -1)
		return -1;
	if (store->control != NULL) {
		store->incarnation = store->control->incarnation;
		store->private_sequence = store->control->sequence;
	}
	if (mq_format_read(&store->format, &store->dir, e) == -1 ||
	    start_replay(&r, depth, e) == -1)
		return -1;
	if (replay(&r, e) == -1) {
		if (e->code != MQ_BAD_LOG)
			return -1;
		damage = *e;
	}
	if (finish_table(&r, e) == -1)
		return -1;
	mq_pending_sort(&store->state);
	store->histories++;
	store->damage = damage;
	store->private_end = r.scan.position;
	store->view = MQ_VIEW_PRIVATE;
	return 0;
}

/*
 * Returns 1 if the control file has copy-on-write on, as release 0.1 creates it
 * on btrfs, and nobody can be using it.
 */
static int
must_recreate_control(struct mq_store *store, struct mq_error *e)
{
	int trusted;

	if (!mq_file_is_copied_on_write(store->control_file.fd))
		return 0;
	trusted = mq_view_trusts_control(store, e);
	return trusted == -1 ? -1 : !trusted;
}

/*
 * Create the control file if necessary.  All its bytes are written, so that
 * changing it later needs no free space.
 */
static int
create_control(struct mq_store *store, struct mq_error *e)
{
	struct mq_control page = { 0 };
	const int mapped = mq_view_map_control(store, e);
	const int needed = mapped == 1 ? must_recreate_control(store, e) : 1;

	if (mapped == -1 || needed != 1)
		return mapped == -1 ? -1 : needed;
	/* Keep the old page's content: it says whether a flush failed. */
	if (mapped == 1)
		memcpy(&page, store->control, MQ_CONTROL_LEAST);
	page.ready = 0;
	if (mq_file_replace(&store->dir, MQ_CONTROL_FILE,
		mq_bytes_at(&page, sizeof(page)), 0, false, e) == -1)
		return mapped == 1 ? 0 : -1;
	if (mq_view_map_control(store, e) == -1)
		return -1;
	if (store->control == NULL)
		return mq_fail(e, ENOENT, "map %s/" MQ_CONTROL_FILE,
		    store->dir.path);
	return 0;
}

static int
trim_queue(void *arg, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e)
{
	return mq_queue_trim(arg, queue, state, e);
}

/*
 * Replace the consume queues with the draft.  The old snapshot counts entries
 * in the old files, so it is removed first.
 */
static int
install_queues(struct mq_store *store, bool keep_old, struct mq_error *e)
{
	struct mq_error ignored; /* they are then removed below */

	if (mq_file_remove(&store->dir, MQ_SNAPSHOT_FILE, e) == -1)
		return -1;
	if (keep_old)
		(void)mq_file_rename(&store->dir, "queues", MQ_REBUILD_QUEUES,
		    &ignored);
	if (mq_file_remove(&store->dir, "queues", e) == -1)
		return -1;
	if (mq_file_rename(&store->dir, DRAFT_QUEUES, "queues", e) == -1 &&
	    e->code != ENOENT)
		return -1;
	return 0;
}

/*
 * Reset a control page that could not be trusted.  flush_all is kept if set,
 * since that flush is still required.
 */
static int
renew_control(struct mq_store *store, uint64_t flushed, struct mq_error *e)
{
	struct mq_control *const control = store->control;

	if (mq_view_claim_control(store, e) == -1)
		return -1;
	control->flushed = flushed;
	control->flushing = 0;
	control->flush_failed = 0;
	control->epoch_due = 1;
	control->reserve_spent = 1;
	for (size_t i = 0; i < MQ_SLOTS; i++)
		control->slots[i].ticket = 0;
	control->sync_wanted = 0;
	mq_election_renew(control);
	return 0;
}

/*
 * Install the replayed state.  The sequence is odd throughout, so nobody uses
 * the shared view, and if we die the next process recovers again.
 */
static int
install_state(struct replay *r, struct mq_error *e)
{
	struct mq_store *const store = r->store;
	struct mq_control *const control = store->control;
	const struct mq_table *const table = &store->state.staged;
	const uint64_t end = r->scan.position;
	uint64_t segment;
	int cut;

	control->sequence |= 1;
	control->incarnation++;
	if (mq_dir_check_mappings(&store->dir, e) == -1)
		return -1;
	if (!r->has_checkpoint && mq_checkpoint_create(&store->dir, e) == -1)
		return -1;
	/*
	 * The tables of unique ids may have lost pages, or list truncated
	 * frames.
	 */
	if (mq_file_remove(&store->dir, MQ_UNIQUE_DIR, e) == -1)
		return -1;
	/*
	 * Pages that failed to be written may still be cached, and marked
	 * clean.
	 */
	if (r->flush_failed &&
	    mq_log_rewrite(&store->log, r->flushed, end, e) == -1)
		return -1;
	if ((r->start == 0 &&
		install_queues(store, r->partial_replay != NULL, e) == -1) ||
	    (cut = mq_log_truncate_at_scan(store, &r->scan, &segment, e)) == -1)
		return -1;
	if (r->start > 0 && (cut || control->end > end) &&
	    mq_queues_visit(&store->state, trim_queue, &store->queues, e) == -1)
		return -1;
	/*
	 * Remove first: renaming over a file makes ext4 write the new one out.
	 */
	if (mq_file_remove(&store->dir, MQ_TABLE_FILE, e) == -1 ||
	    mq_file_replace(&store->dir, MQ_TABLE_FILE, mq_table_used(table),
		table->size - mq_table_used(table).size, false, e) == -1 ||
	    (!r->trusted && renew_control(store, r->flushed, e) == -1))
		return -1;
	if (mq_role_load(store, e) == -1 || mq_election_load(store, e) == -1)
		return -1;
	control->end = end;
	control->segment = segment;
	control->snapshot = r->start;
	control->entries = r->frames;
	control->writing = 0;
	control->table_version++;
	control->topics_version++;
	control->incarnation++;
	control->sequence++;
	control->ready = MQ_CONTROL_READY;
	mq_control_announce(control, NULL);
	return mq_dir_check_mappings(&store->dir, e);
}

static int
rebuild(struct mq_store *store, enum mq_recovery_depth depth,
    struct mq_state *partial_replay, struct mq_error *e)
{
	struct replay r = { .store = store,
		.queues = &store->queues,
		.partial_replay = partial_replay };
	struct mq_queues draft;
	struct mq_error ignored;
	int rc;

	if (create_control(store, e) == -1)
		return -1;
	store->log.heartbeat = &store->control->heartbeat;
	if (start_replay(&r, depth, e) == -1)
		return -1;
	if (!r.trusted)
		store->control->ready = 0;

	/*
	 * A replay from the start writes its queues beside the old ones.  Those
	 * keep serving readers meanwhile, and also afterwards if the log turns
	 * out to be damaged.
	 */
	mq_queues_init(&draft, &store->dir, DRAFT_QUEUES, true);
	if (r.start == 0)
		r.queues = &draft;
	rc = mq_file_remove(&store->dir, DRAFT_QUEUES, e);
	/* A log without messages has made no queues. */
	if (rc == 0 && partial_replay != NULL &&
	    mq_file_rename(&store->dir, MQ_REBUILD_QUEUES, DRAFT_QUEUES, e) ==
		-1 &&
	    e->code != ENOENT)
		rc = -1;
	if (rc == -1 || replay(&r, e) == -1 || finish_table(&r, e) == -1 ||
	    mq_queues_write(r.queues, &store->state, e) == -1 ||
	    install_state(&r, e) == -1)
		rc = -1;
	mq_queues_close(&draft);
	if (rc == -1)
		(void)mq_file_remove(&store->dir, DRAFT_QUEUES, &ignored);
	/* On a full disk, remove the old queues to make room for a retry. */
	if (rc == -1 && r.start == 0 && mq_is_disk_full(e)) {
		store->control->ready = 0;
		(void)install_queues(store, false, &ignored);
	}
	return rc;
}

static int
recover_locked(struct mq_store *store, enum mq_recovery_depth depth,
    struct mq_state *partial_replay, struct mq_error *e)
{
	uint32_t step = 0;
	int rc = rebuild(store, depth, partial_replay, e);

	while (rc == -1 && mq_reserve_release_more(store, &step, e))
		rc = rebuild(store, depth, NULL, e);
	if (rc == 0 && (rc = mq_view_attach(store, e)) == 0)
		rc = mq_refuse(e, EX_TEMPFAIL,
		    "recover %s: its files were changed meanwhile",
		    store->dir.path);
	if (rc == -1)
		mq_view_detach(store);
	return rc == -1 ? -1 : 0;
}

int
mq_recover_locked(struct mq_store *store, enum mq_recovery_depth depth,
    struct mq_error *e)
{
	return recover_locked(store, depth, NULL, e);
}

static int
recover(struct mq_store *store, enum mq_recovery_depth depth,
    struct mq_state *partial_replay, struct mq_error *e)
{
	int rc;

	if (mq_lock_acquire_rest(store, e) == -1)
		return -1;
	rc = recover_locked(store, depth, partial_replay, e);
	mq_lock_release_rest(store);
	return rc;
}

int
mq_recover(struct mq_store *store, enum mq_recovery_depth depth,
    struct mq_error *e)
{
	return recover(store, depth, NULL, e);
}

int
mq_recover_from(struct mq_store *store, struct mq_state *draft,
    struct mq_error *e)
{
	return recover(store, MQ_VERIFYING, draft, e);
}

int
mq_recover_drop_unit(struct mq_store *store, struct mq_error *e)
{
	struct mq_control *const control = store->control;
	uint64_t file_end = 0;

	if (mq_log_select(&store->log, control->segment, 0, &file_end, e) ==
		-1 &&
	    e->code != ENOENT)
		return -1;
	if (store->log.writing.fd == -1 || file_end < control->end) {
		control->ready = 0;
		return 0;
	}
	if (mq_store_drop_uncommitted(store, e) == -1)
		return -1;
	if (mq_queues_visit(&store->state, trim_queue, &store->queues, e) == -1)
		return e->code == MQ_BAD_TABLE ? 0 : -1;
	/*
	 * The dead writer may have replaced the table's file without saying so.
	 */
	store->state.table_version = ++control->table_version;
	control->writing = 0;
	/* In case it died just before waking them. */
	mq_control_announce(control, NULL);
	return 1;
}
