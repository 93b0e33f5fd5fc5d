/*
 * Repairing a damaged log.  Damage in the middle becomes padding, so that every
 * other frame keeps its position and every message its offset and id.  Damage
 * with nothing intact after it is truncated.  The damaged bytes are saved
 * first, and every step can safely be repeated after a crash.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "log/error_codes.h"
#include "store/check/check.h"
#include "store/check/check_state.h"
#include "store/check/damage.h"
#include "store/check/truncate.h"
#include "store/check/verify_log.h"
#include "store/checkpoint.h"
#include "store/gc/min_end.h"
#include "store/lock.h"
#include "store/recover.h"
#include "store/replica/role.h"
#include "store/state/deferred.h"
#include "store/state/snapshot.h"
#include "store/state/work_snapshot.h"
#include "store/view.h"

struct repair {
	struct mq_check_state check;
	struct mq_loss loss;
	struct mq_role role;
	uint64_t floor; /* the log is known to have reached this */
};

/*
 * Write one padding frame at position, towards the end of the damage, and set
 * *next to where it ends.
 */
static int
write_padding(struct mq_log *log, uint64_t position,
    const struct mq_damage *damage, uint64_t *next, struct mq_error *e)
{
	struct mq_frame frame;
	uint8_t head[MQ_FRAME_MIN];
	struct iovec part = { head, sizeof(head) };
	uint64_t base, file_end = 0;

	if (mq_log_list(log, e) == -1)
		return -1;
	*next = mq_min(damage->resume, mq_log_next_base(log, position));
	if (*next - position < MQ_FRAME_MIN)
		return mq_refuse(e, EX_IOERR,
		    "repair %s: a segment is named %" PRIu64
		    ", where none can start; move it away",
		    log->dir->path, *next);
	frame = mq_frame_padding(position, *next,
	    position == damage->start && position > damage->unit,
	    *next == damage->resume && damage->resumes_in_unit);
	frame.flags |= MQ_FRAME_LOST;
	*next = position + frame.size;
	mq_frame_encode(&frame, head);

	base = mq_log_base_of(log, position);
	if (base != UINT64_MAX &&
	    mq_log_select(log, base, 0, &file_end, e) == -1 &&
	    e->code != ENOENT)
		return -1;
	if (file_end <= position) /* recreate a missing segment, sparse */
		base = position;
	if (mq_log_select(log, base, O_CREAT, &file_end, e) == -1 ||
	    (file_end < *next && mq_log_truncate(log, *next, e) == -1))
		return -1;
	return mq_log_write(log, position, &part, 1, e);
}

static int
truncate_log(struct mq_store *store, uint64_t end, struct mq_error *e)
{
	const struct mq_scan scan = {
		.log = &store->log, .position = end, .broken = UINT64_MAX
	};
	uint64_t segment;

	if (mq_checkpoint_write(store, end, e) == -1 ||
	    mq_checkpoint_sync(store, e) == -1)
		return -1;
	return mq_log_truncate_at_scan(store, &scan, &segment, e) == -1 ? -1 :
									  0;
}

/*
 * If the damage is a single frame with an intact head, report what it held and
 * return its type.  Otherwise return 0: only gaps in later offsets can then
 * show what was lost.
 */
static uint8_t
report_loss(struct mq_check_state *check, const struct mq_damage *damage)
{
	struct mq_batch_head head;
	struct mq_error unreadable;
	struct mq_frame frame, inner;
	struct mq_deferred deferred;

	if (mq_log_read_head(&check->store->log, damage->start, MQ_HEAD_MAX,
		&frame, &unreadable) == -1 ||
	    (damage->resume != UINT64_MAX &&
		damage->resume != damage->start + frame.size))
		return 0;
	if (frame.type == MQ_FRAME_MESSAGES &&
	    mq_batch_head_decode(&head, &frame, &unreadable) == 0)
		mq_check_state_report_loss(check, &head, head.first_offset,
		    head.first_offset + head.count);
	if (frame.type == MQ_FRAME_DEFERRED &&
	    mq_deferred_decode(&frame, &deferred, &head, &inner, &unreadable) ==
		0)
		mq_notice(&check->store->observer,
		    "topic %.*s: %" PRIu32
		    " delayed or prepared message%s lost, unless released before",
		    MQ_BYTES_ARG(head.topic), head.count,
		    head.count == 1 ? " is" : "s are");
	return frame.type;
}

/*
 * Check a frame, and note the padding of earlier repairs, which may have been
 * interrupted before they wrote their work snapshot.
 */
static int
read_frame(void *arg, const struct mq_frame *frame, struct mq_error *e)
{
	struct repair *const r = arg;

	if (frame->type == MQ_FRAME_PADDING && frame->flags & MQ_FRAME_LOST &&
	    frame->position >= r->loss.end)
		r->loss.end = r->loss.work_end = frame->position + frame->size;
	return mq_check_state_frame(&r->check, frame, e);
}

/*
 * Pad over the uniques frames in the rest of a damaged unit.  The ids of lost
 * messages must not cause their replacements to be dropped as duplicates.  Any
 * further damage in the unit is repaired when the walk reaches it.
 */
static int
pad_uniques(struct mq_log *log, const struct mq_damage *damage,
    struct mq_error *e)
{
	struct mq_damage next = *damage;
	struct mq_frame frame;

	while (next.resumes_in_unit) {
		uint64_t end;

		next.start = next.resume;
		if (mq_log_read_head(log, next.start, MQ_HEAD_MAX, &frame, e) ==
		    -1)
			return e->code == MQ_BAD_LOG ? 0 : -1;
		next.resume += frame.size;
		next.resumes_in_unit = frame.flags & MQ_FRAME_MORE;
		if (frame.type == MQ_FRAME_UNIQUES &&
		    write_padding(log, next.start, &next, &end, e) == -1)
			return -1;
	}
	return 0;
}

/*
 * Mark a replica as repaired.  With padding where its primary has frames, it
 * can no longer follow; it can only be promoted or reseeded.
 */
static int
stop_following(struct repair *r, struct mq_error *e)
{
	if (!r->role.replica || r->role.repaired)
		return 0;
	r->role.repaired = true;
	mq_notice(&r->check.store->observer,
	    "%s is a replica, and will now differ from its primary; mq-replicate can --reseed or --promote it",
	    r->check.store->dir.path);
	if (r->check.store->control != NULL)
		r->check.store->control->replica_target_ticket = 0;
	return mq_role_write(r->check.store, &r->role, e);
}

/*
 * Remove the minimum end if we truncate the log below it.  The log will never
 * reach that place again, so a replica would wait for ever.  Keep it in a
 * replica that had never reached it: that copy is still incomplete.
 */
static int
drop_min_end(const struct repair *r, uint64_t end, struct mq_error *e)
{
	const struct mq_dir *const dir = &r->check.store->dir;
	struct mq_log_point min_end;

	if (mq_min_end_read(dir, &min_end, e) == -1)
		return -1;
	if (min_end.position <= end ||
	    (r->role.replica && min_end.position > r->floor))
		return 0;
	return mq_min_end_remove(dir, e);
}

static int
repair_damage(void *arg, const struct mq_damage *damage, struct mq_error *e)
{
	struct repair *const r = arg;
	struct mq_store *const store = r->check.store;
	const uint8_t type = report_loss(&r->check, damage);
	const bool last = damage->resume == UINT64_MAX;
	const uint64_t start = last ? damage->unit : damage->start;
	char name[MQ_PATH_SIZE];

	r->check.report_gaps |= type == 0;
	if (!last)
		r->loss.end = damage->resume;
	if (!last && (type == 0 || type == MQ_FRAME_WORK))
		r->loss.work_end = damage->resume;
	/*
	 * The log is about to change, so force a recovery: derived files and
	 * replicas' positions no longer match it.
	 */
	if (store->control != NULL)
		store->control->ready = 0;
	if (stop_following(r, e) == -1 ||
	    (last && drop_min_end(r, start, e) == -1) ||
	    mq_file_remove(&store->dir, MQ_SNAPSHOT_FILE, e) == -1 ||
	    mq_log_save_to_lost(store, start, damage->resume, name, e) == -1 ||
	    mq_log_unpack(store, start, damage->resume, e) == -1 ||
	    (last ? truncate_log(store, start, e) :
		    pad_uniques(&store->log, damage, e)) == -1)
		return -1;
	for (uint64_t position = start; !last && position < damage->resume;)
		if (write_padding(&store->log, position, damage, &position,
			e) == -1)
			return -1;
	mq_log_close(&store->log);
	if (mq_log_sync(&store->log, start, UINT64_MAX, e) == -1)
		return -1;
	if (last)
		mq_notice(&store->observer,
		    "cut the damaged end of the log at position %" PRIu64
		    "; its bytes are in %s/%s",
		    start, store->dir.path, name);
	else
		mq_notice(&store->observer,
		    "stepped over %" PRIu64
		    " damaged bytes at position %" PRIu64 "; they are in %s/%s",
		    damage->resume - start, start, store->dir.path, name);
	return 0;
}

static int
repair_locked(struct repair *r, struct mq_error *e)
{
	struct mq_store *const store = r->check.store;
	struct mq_verify_log walk = { .store = store,
		.limit = UINT64_MAX,
		.frame = read_frame,
		.damage = repair_damage,
		.arg = r,
		.work = "repairing" };
	int rc;

	mq_view_detach(store);
	if ((rc = mq_role_read(&store->dir, &r->role, e)) == 0 &&
	    (rc = mq_recover_floor(store, &r->floor, e)) != -1) {
		walk.floor = r->floor;
		rc = mq_verify_log(&walk, e);
	}
	mq_check_state_free(&r->check);
	if (rc == -1 || mq_recover_locked(store, MQ_FROM_START, e) == -1)
		return -1;
	return mq_damage_clear(&store->dir, e);
}

int
mq_store_repair(struct mq_store *store, struct mq_error *e)
{
	struct repair r = { .check.store = store };
	int rc;

	if (mq_store_need_write(store, e) == -1 ||
	    mq_layout_lock(store, MQ_LAYOUT_READ, e) == -1)
		return -1;
	if ((rc = mq_lock_acquire(store, MQ_LOCK_WRITE, e)) == 0) {
		if ((rc = mq_lock_acquire_rest(store, e)) == 0) {
			rc = repair_locked(&r, e);
			mq_lock_release_rest(store);
		}
		/*
		 * Do this before unlocking, so that no worker can advance a
		 * cursor based on incomplete in-flight ranges.
		 */
		if (rc == 0 && (!r.role.replica || r.role.repaired))
			rc = mq_work_snapshot_after_repair(store, &r.loss, e);
		mq_lock_release(store, MQ_LOCK_WRITE);
	}
	mq_layout_unlock(store);
	return rc;
}
