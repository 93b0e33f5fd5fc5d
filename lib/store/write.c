#include "store/write.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include <bsd/stdlib.h>

#include "base/checksum.h"
#include "base/clock.h"
#include "log/error_codes.h"
#include "store/gc/reclaim.h"
#include "store/replica/high_watermark.h"
#include "store/replica/replica_write.h"
#include "store/replica/role.h"
#include "store/reserve.h"
#include "store/state/apply.h"
#include "store/state/records.h"
#include "store/state_commit.h"
#include "store/wakeups.h"

/*
 * Frame times do not go backwards, unless the clock is more than this far
 * behind the last frame.  Then that frame's time is more likely the wrong one,
 * and clamping to it would spread the error.
 */
#define CLAMP_US (60 * MQ_SECOND)

/*
 * How many zeros to write ahead of the log's end.  A sync is far cheaper when
 * it does not have to record that the file grew.
 */
#define PREALLOCATE_BYTES (256 * MQ_KIB)
#define PAGE_BYTES (4 * MQ_KIB)

/*
 * For a write of at least this size, allocating all its blocks first is cheaper
 * than letting the write allocate them one by one.
 */
#define BULK_BYTES (64 * MQ_KIB)

/* When consumers start to use their reserve, a segment this long is closed. */
#define LONG_SEGMENT (256 * MQ_KIB)

/*
 * Limits how often one consumer's write packs the log to make room.  An attempt
 * that frees nothing costs FRUITLESS_COST, and any other costs 1.
 */
#define RECLAIMS_MAX 48
#define FRUITLESS_COST 16

struct staged_frame {
	struct mq_frame frame;
	size_t at; /* offset in unit->heads of the head and any copied body */
	size_t local_size; /* how many bytes it has there */
	struct mq_body body;
};

struct mq_body
mq_body_of(struct mq_bytes first, struct mq_bytes second)
{
	return (struct mq_body){ { first, second },
		.checksum = mq_checksum(mq_checksum(0, first), second) };
}

static int
add_frame(struct mq_store *store, enum mq_frame_type type,
    struct mq_bytes fields, const struct mq_body *body, bool copy,
    struct mq_frame *placed, struct mq_error *e)
{
	static const uint8_t blank[MQ_FRAME_MIN];
	struct mq_unit *const unit = &store->unit;
	const size_t size = MQ_FRAME_MIN + fields.size + body->parts[0].size +
	    body->parts[1].size;
	struct staged_frame staged = { .at = unit->heads.size };

	if (size > MQ_FRAME_MAX || MQ_FRAME_MIN + fields.size > MQ_HEAD_MAX)
		return mq_refuse(e, EX_DATAERR,
		    "a frame of %zu bytes is too large for the log", size);
	staged.frame = (struct mq_frame){ .body_checksum = body->checksum,
		.size = (uint32_t)size,
		.type = (uint8_t)type,
		.flags = type == MQ_FRAME_UNIQUES ||
			type == MQ_FRAME_PROGRESS || type == MQ_FRAME_GAPS ?
		    MQ_FRAME_IGNORABLE :
		    0,
		.position = unit->end,
		.time_us = unit->time_us,
		.epoch_mark = (uint32_t)unit->tail.epoch_mark,
		.fields = fields,
		.body = body->parts[0] };
	if (mq_apply_frame(&store->state, &unit->tail, &staged.frame, e) == -1)
		return -1;
	if (placed != NULL)
		*placed = staged.frame;
	mq_buf_add(&unit->heads, blank, sizeof(blank));
	mq_buf_add_bytes(&unit->heads, fields);
	if (copy)
		mq_buf_add_bytes(&unit->heads, body->parts[0]);
	else
		staged.body = *body;
	staged.local_size = unit->heads.size - staged.at;
	mq_buf_add(&unit->frames, &staged, sizeof(staged));
	unit->fetches |= body->fetcher != NULL;
	unit->end += size;
	return mq_buf_check(&unit->heads, e) == -1 ?
	    -1 :
	    mq_buf_check(&unit->frames, e);
}

int
mq_unit_add(struct mq_store *store, enum mq_frame_type type,
    struct mq_bytes fields, const struct mq_body *body, struct mq_frame *frame,
    struct mq_error *e)
{
	return add_frame(store, type, fields, body, false, frame, e);
}

int
mq_unit_add_batch(struct mq_store *store, struct mq_batch_head *head,
    const struct mq_body *body, bool copy, struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_buf *const fields = &store->unit.fields;
	struct mq_queue_state queue;

	if (mq_state_get_queue(&store->state,
		(struct mq_queue_id){ head->generation, head->queue }, &queue,
		e) == -1)
		return -1;
	head->first_offset = queue.next_offset;
	mq_buf_clear(fields);
	mq_batch_head_encode(head, fields);
	if (mq_buf_check(fields, e) == -1)
		return -1;
	return add_frame(store, MQ_FRAME_MESSAGES, mq_buf_bytes(fields), body,
	    copy, frame, e);
}

int
mq_unit_add_record(struct mq_store *store, enum mq_frame_type type,
    const struct mq_buf *record, struct mq_error *e)
{
	return mq_unit_add_record_with(store, type, mq_bytes_of(""), record, e);
}

int
mq_unit_add_record_with(struct mq_store *store, enum mq_frame_type type,
    struct mq_bytes fields, const struct mq_buf *record, struct mq_error *e)
{
	const struct mq_body body = mq_body_of(mq_buf_bytes(record),
	    mq_bytes_of(""));

	if (mq_buf_check(record, e) == -1)
		return -1;
	return add_frame(store, type, fields, &body, true, NULL, e);
}

int
mq_unit_add_epoch(struct mq_store *store, uint64_t term, struct mq_error *e)
{
	struct mq_tail_state *const tail = &store->unit.tail;
	struct mq_epoch_record epoch = { .number = tail->epoch + 1,
		.store_id = store->format.store_id,
		.term = term };
	const uint64_t previous = tail->epoch_mark;
	struct mq_buf body = { 0 };
	int rc;

	do {
		arc4random_buf(&epoch.id, sizeof(epoch.id));
		tail->epoch_mark = mq_le_get(epoch.id.bytes, 4);
	} while (tail->epoch_mark == 0 || tail->epoch_mark == previous);
	mq_epoch_encode(&epoch, &body);
	rc = mq_unit_add_record(store, MQ_FRAME_EPOCH, &body, e);
	mq_buf_free(&body);
	return rc;
}

static int
begin_unit(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e)
{
	struct mq_unit *const unit = &store->unit;
	const int64_t now_us = mq_clock_wall_us();

	mq_state_clear(&store->state);
	mq_buf_clear(&unit->frames);
	mq_buf_clear(&unit->heads);
	unit->synced = write->flush_next;
	unit->fetches = false;
	unit->raw_frames = NULL;
	unit->end = store->control->end;
	if (mq_state_get_tail(&store->state, &unit->tail, e) == -1)
		return -1;
	unit->time_us = now_us;
	if (now_us < unit->tail.last_time_us &&
	    now_us >= unit->tail.last_time_us - CLAMP_US)
		unit->time_us = unit->tail.last_time_us;
	if (!store->control->epoch_due || write->kind > MQ_WRITE_SALVAGE)
		return 0;
	return mq_unit_add_epoch(store, unit->tail.term, e);
}

static void
add_part(struct mq_unit *unit, const uint8_t *data, size_t size)
{
	const struct iovec part = { mq_unconst(data), size };

	if (size > 0)
		mq_buf_add(&unit->parts, &part, sizeof(part));
}

/*
 * Encode the frames' heads and list the parts to write.  This waits until the
 * unit is complete, because a head says whether more frames follow.
 */
static int
encode_heads(struct mq_store *store, struct mq_error *e)
{
	struct mq_unit *const unit = &store->unit;
	const size_t count = MQ_BUF_COUNT(&unit->frames, struct staged_frame);

	mq_buf_clear(&unit->parts);
	for (size_t i = 0; i < count; i++) {
		struct staged_frame *const staged = &MQ_BUF_ITEMS(&unit->frames,
		    struct staged_frame)[i];
		uint8_t *const head = unit->heads.data + staged->at;

		staged->frame.flags |= (i > 0 ? MQ_FRAME_CONTINUES : 0) |
		    (i + 1 < count ? MQ_FRAME_MORE : 0);
		staged->frame.fields.data = head + MQ_FRAME_MIN;
		mq_frame_encode(&staged->frame, head);
		unit->tail.last_checksum = staged->frame.head_checksum;
		add_part(unit, head, staged->local_size);
		for (size_t j = 0; j < MQ_COUNT(staged->body.parts); j++)
			add_part(unit, staged->body.parts[j].data,
			    staged->body.parts[j].size);
	}
	if (mq_buf_check(&unit->parts, e) == -1)
		return -1;
	return mq_state_put_tail(&store->state, &unit->tail, e);
}

/*
 * Write zeros after the log's end.  Errors are ignored: syncs are only slower.
 */
static void
preallocate(struct mq_store *store, uint64_t from)
{
	static const uint8_t zeros[PAGE_BYTES];
	struct mq_error ignored;

	/*
	 * Write a page at a time.  Otherwise the kernel may cache the zeros as
	 * one large page, and write all of it at each sync.
	 */
	for (size_t done = 0; done < PREALLOCATE_BYTES; done += PAGE_BYTES) {
		struct iovec part = { mq_unconst(zeros), PAGE_BYTES };

		if (mq_log_write(&store->log, from + done, &part, 1,
			&ignored) == -1)
			break;
	}
}

/*
 * Select the last segment for writing, and set *file_end.  If the file is
 * missing or shorter than the committed log, force a recovery.
 */
static int
select_segment(struct mq_store *store, uint64_t *file_end, struct mq_error *e)
{
	struct mq_control *const control = store->control;
	const int rc = mq_log_select(&store->log, control->segment, 0, file_end,
	    e);

	if (rc == -1 ? e->code != ENOENT : *file_end >= control->end)
		return rc;
	control->ready = 0;
	return mq_fault(e, MQ_MOVED, "the log is shorter than it was");
}

/*
 * As select_segment, but without looking at the file while the handle trusts
 * it. *file_end may then be out of date, and only guides preallocation.
 */
static int
select_trusted_segment(struct mq_store *store, uint64_t *file_end,
    struct mq_error *e)
{
	const struct mq_segment *const segment = &store->log.writing;

	*file_end = store->checked_end;
	if (store->no_wait && store->checked_end != 0 && segment->fd != -1 &&
	    segment->base == store->control->segment &&
	    (!store->unit.synced || store->unit.end <= store->checked_end))
		return 0;
	if (select_segment(store, file_end, e) == -1)
		return -1;
	store->checked_end = *file_end;
	return 0;
}

/* Write the gathered bytes followed by more, and advance *position. */
static int
write_gathered(struct mq_store *store, uint64_t *position,
    struct mq_buf *gathered, struct mq_bytes more, struct mq_error *e)
{
	struct iovec parts[] = { { gathered->data, gathered->size },
		{ mq_unconst(more.data), more.size } };
	const uint64_t start = *position;

	if (mq_buf_check(gathered, e) == -1)
		return -1;
	*position += gathered->size + more.size;
	gathered->size = 0;
	store->control->heartbeat++;
	return start == *position ?
	    0 :
	    mq_log_write(&store->log, start, parts, more.size > 0 ? 2 : 1, e);
}

static int
write_with_fetchers(struct mq_store *store, uint64_t position,
    struct mq_error *e)
{
	const struct mq_unit *const unit = &store->unit;
	struct mq_buf gathered = { 0 };
	int rc = 0;

	for (size_t i = 0;
	     rc == 0 && i < MQ_BUF_COUNT(&unit->frames, struct staged_frame);
	     i++) {
		const struct staged_frame *const staged =
		    &MQ_BUF_ITEMS(&unit->frames, struct staged_frame)[i];
		struct mq_body body = staged->body;

		mq_buf_add(&gathered, unit->heads.data + staged->at,
		    staged->local_size);
		if (body.fetcher != NULL)
			rc = body.fetcher->fetch(body.fetcher->arg, body.where,
			    &body.parts[0], e);
		for (size_t j = 0; rc == 0 && j < MQ_COUNT(body.parts); j++)
			if (gathered.size + body.parts[j].size < BULK_BYTES)
				mq_buf_add_bytes(&gathered, body.parts[j]);
			else
				rc = write_gathered(store, &position, &gathered,
				    body.parts[j], e);
	}
	if (rc == 0)
		rc = write_gathered(store, &position, &gathered,
		    mq_bytes_of(NULL), e);
	mq_buf_free(&gathered);
	return rc;
}

static int
write_log(struct mq_store *store, uint64_t start, struct mq_error *e)
{
	const struct mq_buf *const parts = &store->unit.parts;

	if (store->unit.raw_frames != NULL)
		return mq_raw_frames_write(&store->log, store->unit.raw_frames,
		    e);
	if (store->unit.fetches)
		return write_with_fetchers(store, start, e);
	return mq_log_write(&store->log, start,
	    MQ_BUF_ITEMS(parts, struct iovec),
	    MQ_BUF_COUNT(parts, struct iovec), e);
}

/*
 * Record which topics to wake when the high watermark passes this unit, and
 * whether replicas should flush it.  This must precede the commit, or the high
 * watermark could pass the unit first.
 */
static void
announce_to_in_sync_set(struct mq_store *store, const struct mq_write *write)
{
	mq_high_watermark_wake_later(store->control, &store->state.touched);
	if (store->unit.synced && write->kind == MQ_WRITE_OWN)
		(void)mq_position_raise(&store->control->sync_wanted,
		    store->unit.end);
}

/*
 * Create the last segment's file: an empty one, or a preallocated spare file.
 */
static int
create_segment(struct mq_store *store, const char *name, bool from_spare,
    struct mq_error *e)
{
	struct mq_control *const control = store->control;
	uint64_t file_end;

	if (from_spare) {
		/*
		 * The spare may replace an empty segment that others have open,
		 * so make them take a new view.
		 */
		store->state.table_version = ++control->table_version;
		control->reserve_spent = 1;
		mq_log_close(&store->log);
		if (!mq_reserve_use_spare(&store->dir, name))
			return mq_fail(e, ENOSPC, "create %s/%s",
			    store->dir.path, name);
	}
	return mq_log_select(&store->log, control->segment, O_CREAT, &file_end,
	    e);
}

/*
 * Start a new segment at the end of the log.  Once its file exists, anything
 * appended to the old segment would be hidden, so the control page is updated
 * first.  If we die in between, the next writer finds the file missing and
 * recovers the store.
 */
static int
start_segment(struct mq_store *store, bool from_spare, struct mq_error *e)
{
	struct mq_control *const control = store->control;
	const uint64_t previous = control->segment;
	char name[MQ_PATH_SIZE];
	uint64_t file_end;

	if (select_segment(store, &file_end, e) == -1 ||
	    (file_end > control->end &&
		mq_log_truncate(&store->log, control->end, e) == -1))
		return -1;
	mq_segment_name(control->end, false, name);
	control->segment = control->end;
	if (create_segment(store, name, from_spare, e) == 0)
		return 0;
	if (faccessat(store->dir.fd, name, F_OK, 0) == -1 && errno == ENOENT)
		control->segment = previous;
	return -1;
}

/*
 * Whether a write may use the spare files.  A promotion or a repair may,
 * because mq-gc may be unable to run until it is done.
 */
static bool
may_use_spare_files(const struct mq_write *write)
{
	return write->frees_space ||
	    (write->kind != MQ_WRITE_OWN && !write->producer);
}

static int
check_space(struct mq_store *store, const struct mq_write *write, uint64_t size,
    struct mq_error *e)
{
	const int splits = may_use_spare_files(write) ?
	    0 :
	    mq_reserve_admit_write(store, write, size, e);

	if (splits == 1 && start_segment(store, false, e) == -1)
		return write->producer || !mq_is_disk_full(e) ? -1 : 0;
	return splits == -1 ? -1 : 0;
}

int
mq_store_drop_uncommitted(struct mq_store *store, struct mq_error *e)
{
	struct mq_control *const control = store->control;

	if (mq_log_truncate(&store->log, control->end, e) == -1)
		return -1;
	if (mq_log_sync(&store->log, UINT64_MAX, control->segment, e) == 0)
		return 0;
	/* The kernel will not report this failure to the next flush. */
	control->flush_failed = 1;
	return -1;
}

static int
fail_in_doubt(struct mq_error *e)
{
	e->status = EX_IOERR;
	e->code = MQ_IN_DOUBT;
	mq_error_suffix(e,
	    "; the write could not be undone, and may be stored");
	return -1;
}

/*
 * Undo a failed write, durably: the kernel may already have written the whole
 * unit to the disk.  Always returns -1.
 */
static int
undo_write(struct mq_store *store, struct mq_error *e)
{
	struct mq_error ignored; /* the lock's next holder tries again */

	if (mq_store_drop_uncommitted(store, &ignored) == -1)
		return fail_in_doubt(e);
	store->control->writing = 0;
	return -1;
}

static int
write_unit(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e)
{
	struct mq_control *const control = store->control;
	struct mq_unit *const unit = &store->unit;
	const uint64_t start = control->end;
	const uint64_t size = unit->raw_frames != NULL ?
	    unit->raw_frames->bytes.size :
	    unit->end - start;
	const size_t table_size = store->state.shared.size;
	struct mq_error ignored;
	uint64_t file_end;

	if (encode_heads(store, e) == -1 ||
	    check_space(store, write, size, e) == -1 ||
	    select_trusted_segment(store, &file_end, e) == -1)
		return -1;
	control->writing = 1;
	control->entries += MQ_BUF_COUNT(&store->state.entries,
	    struct mq_pending);
	if (mq_state_commit_prepare(store, e) == -1) {
		control->writing = 0;
		return -1;
	}
	/* The table grew, so the spare files must be enlarged to match. */
	if (store->state.shared.size > table_size)
		control->reserve_spent = 1;
	if (size >= BULK_BYTES && size == unit->end - start)
		mq_log_allocate(&store->log, start, unit->end);
	if (write_log(store, start, e) == -1 ||
	    mq_queues_write(&store->queues, &store->state, e) == -1)
		return undo_write(store, e);
	/* Preallocate only if that leaves the space kept for consumers. */
	if (write->producer && write->flush_next && unit->end > file_end &&
	    unit->end - start < PREALLOCATE_BYTES / 8 &&
	    mq_reserve_admit(store, PREALLOCATE_BYTES, write->min_free_bytes,
		&ignored) == 0)
		preallocate(store, unit->end);
	if (control->election.leadership != MQ_UNELECTED)
		announce_to_in_sync_set(store, write);
	/*
	 * After copied frames, a write of the store's own diverges from the
	 * source's history, so it must start a new epoch.
	 */
	if (mq_state_commit(store, write->kind >= MQ_WRITE_COPY, e) == -1)
		return fail_in_doubt(e);
	store->units++;
	store->unflushed = (struct mq_frame_marker){ unit->tail.last_position,
		unit->end, (uint32_t)unit->tail.last_checksum,
		(uint32_t)unit->tail.epoch_mark };
	store->written = (struct mq_written){ store->unflushed,
		store->histories };
	return 0;
}

/*
 * Start a new segment if the last one is full or sealed.  A full segment is
 * first ended with a seal frame, so that the log itself shows that another
 * segment follows.
 */
static int
roll_segment(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e)
{
	static const struct mq_buf nothing;
	struct mq_control *const control = store->control;
	struct mq_tail_state tail;

	if (control->end == control->segment)
		return 0;
	if (mq_state_get_tail(&store->state, &tail, e) == -1)
		return -1;
	if (!tail.sealed && !write->starts_segment) {
		if (write->kind > MQ_WRITE_SALVAGE ||
		    control->end - control->segment < write->segment_bytes)
			return 0;
		if (begin_unit(store, write, e) == -1 ||
		    mq_unit_add_record(store, MQ_FRAME_SEAL, &nothing, e) ==
			-1 ||
		    write_unit(store, write, e) == -1)
			return -1;
	}
	return start_segment(store, false, e);
}

static int
check_role(const struct mq_store *store, enum mq_write_kind kind,
    struct mq_error *e)
{
	int replica;

	if (kind == MQ_WRITE_OWN)
		return mq_store_need_primary(store, e);
	if (kind != MQ_WRITE_COPY && kind != MQ_WRITE_AMENDMENT)
		return 0;
	if ((replica = mq_store_is_replica(store, e)) == 0)
		return mq_start_over(e, "%s has been promoted",
		    store->dir.path);
	return replica == -1 ? -1 : 0;
}

/*
 * Called when a write turns out to have nothing to add.  The reason may be an
 * earlier write that the in-sync set does not hold yet, so have the caller wait
 * for the whole log as if it had written it.
 */
static int
require_whole_log(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e)
{
	struct mq_tail_state tail;

	if (store->control->election.leadership == MQ_UNELECTED ||
	    write->kind != MQ_WRITE_OWN)
		return 0;
	mq_state_clear(&store->state);
	if (mq_state_get_tail(&store->state, &tail, e) == -1)
		return -1;
	store->written.frame = (struct mq_frame_marker){ tail.last_position,
		store->control->end, (uint32_t)tail.last_checksum,
		(uint32_t)tail.epoch_mark };
	store->written.histories = store->histories;
	return 0;
}

static int
write_locked(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e)
{
	uint64_t before;

	if (store->flush_error.status != 0) {
		*e = store->flush_error;
		return -1;
	}
	mq_state_clear(&store->state);
	if (check_role(store, write->kind, e) == -1 ||
	    roll_segment(store, write, e) == -1 ||
	    begin_unit(store, write, e) == -1)
		return -1;
	before = store->unit.end;
	if (write->build(store, write->arg, e) == -1)
		return -1;
	if (store->unit.end == before && write->kind != MQ_WRITE_AMENDMENT)
		return require_whole_log(store, write, e);
	return write_unit(store, write, e);
}

static bool
lacks_room(const struct mq_store *store, const struct mq_error *e)
{
	return mq_is_disk_full(e) && store->view == MQ_VIEW_SHARED;
}

/*
 * Retry a write that met a full disk, giving up more of the reserve each time.
 * The log is the likeliest file to have lacked room, so it gets a spare file
 * first.  A failed write truncates that spare, so the second attempt gets
 * another.
 */
static int
retry_with_spare_files(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e)
{
	struct mq_error ignored; /* the full disk is the error to report */
	uint32_t step = 0;

	do {
		if (step <= 1)
			(void)start_segment(store, true, &ignored);
		if (write_locked(store, write, e) == 0)
			return 0;
	} while (lacks_room(store, e) &&
	    mq_reserve_release_more(store, &step, e));
	return -1;
}

/*
 * Retry a consumer's write after releasing the consumers' reserve.  What
 * consumers write soon becomes garbage, which is cheapest to free if it has a
 * segment to itself.
 */
static int
retry_with_reserve(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e)
{
	const struct mq_control *const control = store->control;
	struct mq_error ignored; /* the current segment will do */

	if (!mq_reserve_spend(store, e))
		return -1;
	if (control->end - control->segment >= LONG_SEGMENT)
		(void)start_segment(store, false, &ignored);
	return write_locked(store, write, e);
}

static int
write_once(struct mq_store *store, const struct mq_write *write,
    struct mq_buckets *touched, struct mq_error *e)
{
	int rc = write_locked(store, write, e);

	if (rc == -1 && !write->producer && lacks_room(store, e))
		rc = may_use_spare_files(write) ?
		    retry_with_spare_files(store, write, e) :
		    retry_with_reserve(store, write, e);
	*touched = store->state.touched;
	mq_state_clear(&store->state);
	return rc;
}

int
mq_store_write_locked(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e)
{
	struct mq_buckets touched;

	if (write_once(store, write, &touched, e) == -1)
		return -1;
	mq_control_announce(store->control, NULL);
	return 0;
}

/*
 * After a consumer's write has met a full disk, pack the log (without expiring
 * anything), and return true if the write should be retried.  Otherwise
 * consumers' own records could fill the disk and stop them until mq-gc runs.
 */
static bool
try_make_room(struct mq_store *store, const struct mq_write *write,
    uint32_t *reclaims, const struct mq_error *e)
{
	struct mq_reclaim reclaim = { .segment_bytes = write->segment_bytes,
		.pack_before_us = INT64_MIN,
		.unique_window_us = MQ_NEVER / 2,
		.low_on_space = true,
		.for_consumer = true };
	struct mq_error ignored; /* the full disk is the error to report */

	if (write->producer || write->reclaiming ||
	    may_use_spare_files(write) || !lacks_room(store, e) ||
	    *reclaims >= RECLAIMS_MAX)
		return false;
	(void)mq_store_reclaim(store, &reclaim, &ignored);
	/* Even if this freed nothing, another consumer may have. */
	*reclaims += reclaim.segments > 0 || reclaim.waited ? 1 :
							      FRUITLESS_COST;
	return !reclaim.locked_out;
}

int
mq_store_write(struct mq_store *store, const struct mq_write *write,
    struct mq_error *e)
{
	struct mq_buckets touched;
	uint32_t reclaims = 0;
	int tries = 0, rc;

	do {
		if (mq_store_lock(store, e) == -1)
			return -1;
		rc = write_once(store, write, &touched, e);
		mq_store_unlock(store);
	} while (rc == -1 &&
	    (mq_store_recover_from_error(store, &tries, e) ||
		try_make_room(store, write, &reclaims, e)));
	if (rc == -1)
		return -1;
	if (store->control->election.leadership != MQ_UNELECTED) {
		mq_control_wake_replica_sources(store->control);
		mq_high_watermark_advance(store);
	} else if (store->wakeups != NULL) {
		mq_wakeups_announce(store->wakeups, store->control, &touched);
	} else {
		mq_control_announce(store->control, &touched);
	}
	return 0;
}
