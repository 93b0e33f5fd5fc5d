/* Damage in the middle of the log becomes padding, so that every other frame
 * keeps its position and every message its offset and id.  Damage with nothing
 * after it is cut.  The bytes are saved first, and each step can be redone. */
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
	struct mq_shadow shadow;
	struct mq_loss loss;
	struct mq_role role;
	uint64_t floor; /* the log once reached it */
};

/* Write one padding frame from position towards limit, and set *next. */
static int
pad(struct mq_log *log, uint64_t position, const struct mq_damage *damage,
    uint64_t *next, struct mq_error *e)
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
	if (file_end <= position) /* a missing segment comes back as a hole */
		base = position;
	if (mq_log_select(log, base, O_CREAT, &file_end, e) == -1 ||
	    (file_end < *next && mq_log_truncate(log, *next, e) == -1))
		return -1;
	return mq_log_write(log, position, &part, 1, e);
}

static int
cut(struct mq_store *store, uint64_t end, struct mq_error *e)
{
	const struct mq_scan scan = {
		.log = &store->log, .position = end, .broken = UINT64_MAX
	};
	uint64_t segment;

	if (mq_checkpoint_write(store, end, e) == -1 ||
	    mq_checkpoint_sync(store, e) == -1)
		return -1;
	return mq_log_cut(store, &scan, &segment, e) == -1 ? -1 : 0;
}

/* A sound head says what was in the frame.  Returns its type if that is all
 * there is to tell; otherwise 0, and only gaps in the offsets that follow can.
 */
static uint8_t
name_loss(struct mq_shadow *shadow, const struct mq_damage *damage)
{
	struct mq_batch_head head;
	struct mq_error unreadable;
	struct mq_frame frame, inner;
	struct mq_held held;

	if (mq_log_read_head(&shadow->store->log, damage->start, MQ_HEAD_MAX,
		&frame, &unreadable) == -1 ||
	    (damage->resume != UINT64_MAX &&
		damage->resume != damage->start + frame.size))
		return 0;
	if (frame.type == MQ_FRAME_MESSAGES &&
	    mq_batch_head_decode(&head, &frame, &unreadable) == 0)
		mq_shadow_name_loss(shadow, &head, head.first_offset,
		    head.first_offset + head.count);
	if (frame.type == MQ_FRAME_HELD &&
	    mq_held_decode(&frame, &held, &head, &inner, &unreadable) == 0)
		mq_notice(&shadow->store->observer,
		    "topic %.*s: %" PRIu32
		    " delayed or prepared message%s lost, unless released before",
		    MQ_BYTES_ARG(head.topic), head.count,
		    head.count == 1 ? " is" : "s are");
	return frame.type;
}

/* An earlier repair may have been cut short before it restated the work. */
static int
read_frame(void *arg, const struct mq_frame *frame, struct mq_error *e)
{
	struct repair *const r = arg;

	if (frame->type == MQ_FRAME_PADDING && frame->flags & MQ_FRAME_LOST &&
	    frame->position >= r->loss.end)
		r->loss.end = r->loss.work_end = frame->position + frame->size;
	return mq_shadow_frame(&r->shadow, frame, e);
}

/* The ids of lost messages must not keep out those that are sent in their
 * place. They are in later frames of the unit; further damage there is mended
 * in turn. */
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
		    pad(log, next.start, &next, &end, e) == -1)
			return -1;
	}
	return 0;
}

/* A replica that has padding where its primary has frames can only take over
 * from it, or start afresh. */
static int
stop_following(struct repair *r, struct mq_error *e)
{
	if (!r->role.replica || r->role.repaired)
		return 0;
	r->role.repaired = true;
	mq_notice(&r->shadow.store->observer,
	    "%s is a replica, and will now differ from its primary; mq-replicate can --reseed or --promote it",
	    r->shadow.store->dir.path);
	if (r->shadow.store->control != NULL)
		r->shadow.store->control->mirror_ticket = 0;
	return mq_role_write(r->shadow.store, &r->role, e);
}

/* A log that is cut will never reach that place again, and a copy of it would
 * wait for it to.  A first copy that never had reached it is still not whole.
 */
static int
give_up_whole(const struct repair *r, uint64_t end, struct mq_error *e)
{
	const struct mq_dir *const dir = &r->shadow.store->dir;
	struct mq_landmark whole;

	if (mq_whole_read(dir, &whole, e) == -1)
		return -1;
	if (whole.position <= end ||
	    (r->role.replica && whole.position > r->floor))
		return 0;
	return mq_whole_remove(dir, e);
}

static int
mend(void *arg, const struct mq_damage *damage, struct mq_error *e)
{
	struct repair *const r = arg;
	struct mq_store *const store = r->shadow.store;
	const uint8_t type = name_loss(&r->shadow, damage);
	const bool last = damage->resume == UINT64_MAX;
	const uint64_t start = last ? damage->unit : damage->start;
	char name[MQ_PATH_SIZE];

	r->shadow.name_gaps |= type == 0;
	if (!last)
		r->loss.end = damage->resume;
	if (!last && (type == 0 || type == MQ_FRAME_WORK))
		r->loss.work_end = damage->resume;
	/* The log will no longer be the one that the derived files, or a
	 * replica, were made from. */
	if (store->control != NULL)
		store->control->ready = 0;
	if (stop_following(r, e) == -1 ||
	    (last && give_up_whole(r, start, e) == -1) ||
	    mq_file_remove(&store->dir, MQ_SNAPSHOT_FILE, e) == -1 ||
	    mq_log_set_aside(store, start, damage->resume, name, e) == -1 ||
	    mq_log_unpack(store, start, damage->resume, e) == -1 ||
	    (last ? cut(store, start, e) :
		    pad_uniques(&store->log, damage, e)) == -1)
		return -1;
	for (uint64_t position = start; !last && position < damage->resume;)
		if (pad(&store->log, position, damage, &position, e) == -1)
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
	struct mq_store *const store = r->shadow.store;
	struct mq_walk walk = { .store = store,
		.limit = UINT64_MAX,
		.frame = read_frame,
		.damage = mend,
		.arg = r,
		.work = "repairing" };
	int rc;

	mq_view_detach(store);
	if ((rc = mq_role_read(&store->dir, &r->role, e)) == 0 &&
	    (rc = mq_recover_floor(store, &r->floor, e)) != -1) {
		walk.floor = r->floor;
		rc = mq_walk(&walk, e);
	}
	mq_shadow_free(&r->shadow);
	if (rc == -1 || mq_recover_locked(store, MQ_FROM_START, e) == -1)
		return -1;
	return mq_damage_clear(&store->dir, e);
}

int
mq_store_repair(struct mq_store *store, struct mq_error *e)
{
	struct repair r = { .shadow.store = store };
	int rc;

	if (mq_store_need_write(store, e) == -1 ||
	    mq_layout_lock(store, MQ_LAYOUT_READ, e) == -1)
		return -1;
	if ((rc = mq_lock_take(store, MQ_LOCK_WRITE, e)) == 0) {
		if ((rc = mq_lock_take_rest(store, e)) == 0) {
			rc = repair_locked(&r, e);
			mq_lock_release_rest(store);
		}
		/* Before any worker can move a cursor by a ledger with gaps. */
		if (rc == 0 && (!r.role.replica || r.role.repaired))
			rc = mq_store_restate_intact(store, &r.loss, e);
		mq_lock_release(store, MQ_LOCK_WRITE);
	}
	mq_layout_unlock(store);
	return rc;
}
