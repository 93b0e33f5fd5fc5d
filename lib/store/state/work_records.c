#include "store/state/work_records.h"

#include <inttypes.h>

#include "model/lease.h"
#include "store/state/records.h"

#define FIELDS_MAX 6
#define DEFERRED_BATCH_BYTES (64 * MQ_KIB)
#define FIRST_IGNORABLE_KIND 64

/*
 * A record is its kind followed by one string, which holds its numbers and then
 * its names.  Each row of the table below starts with its count of numbers.
 */
void
mq_work_encode(const struct mq_work_record *r, struct mq_buf *body)
{
	const uint64_t fields[][FIELDS_MAX + 1] = {
		[MQ_WORK_DEFER] = { 6, r->deferred.generation,
		    (uint64_t)r->deferred.due_us, r->deferred.position,
		    r->deferred.transaction, r->deferred.count,
		    r->deferred.size },
		[MQ_WORK_RELEASE] = { 3, r->deferred.generation,
		    (uint64_t)r->deferred.due_us, r->deferred.position },
		[MQ_WORK_TRANSACTION] = { 5, r->txn.id, r->txn.status,
		    r->txn.unsealed, r->txn.messages,
		    (uint64_t)r->txn.time_us },
		[MQ_WORK_INFLIGHT] = { 3, r->inflight.queue.generation,
		    r->inflight.queue.number, r->inflight.next_offset },
		[MQ_WORK_RUN] = { r->run.status == MQ_RUN_DONE ? 3 : 6,
		    r->run.first, r->run.end - r->run.first, r->run.status,
		    r->run.attempts,
		    r->run.until_us > 0 ? (uint64_t)r->run.until_us : 0,
		    r->run.token },
	};
	uint8_t bytes[FIELDS_MAX * MQ_VARINT_MAX + 2 * (2 + MQ_NAME_MAX)];
	const struct mq_bytes names[] = { r->name,
		r->kind == MQ_WORK_INFLIGHT ? r->inflight.topic :
					      mq_bytes_of(NULL) };
	size_t size = 0;

	for (size_t i = 1; i <= fields[r->kind][0]; i++)
		size += mq_varint_put(bytes + size, fields[r->kind][i]);
	for (size_t i = 0; i < MQ_COUNT(names) && names[i].size > 0; i++) {
		size += mq_varint_put(bytes + size, names[i].size);
		memcpy(bytes + size, names[i].data, names[i].size);
		size += names[i].size;
	}
	if (r->kind == MQ_WORK_INFLIGHT && r->inflight.clock_us > 0) {
		size += mq_varint_put(bytes + size,
		    (uint64_t)r->inflight.clock_us);
		size += mq_varint_put(bytes + size, r->inflight.skew_us);
	}
	mq_buf_add_varint(body, r->kind);
	mq_buf_add_string(body, mq_bytes_at(bytes, size));
}

static struct mq_bytes
parse_name(struct mq_decoder *d)
{
	const struct mq_bytes name = mq_decode_string(d);

	d->bad |= !mq_name_is_safe(name);
	return name;
}

static void
decode_deferred(struct mq_decoder *d, struct mq_work_record *r)
{
	r->deferred.generation = mq_decode_up_to(d, MQ_LIST_OWNER_MAX);
	r->deferred.due_us = (int64_t)mq_decode_up_to(d, INT64_MAX);
	r->deferred.position = mq_decode_varint(d);
	if (r->kind == MQ_WORK_RELEASE)
		return;
	r->deferred.transaction = mq_decode_up_to(d, MQ_LIST_OWNER_MAX);
	r->deferred.count = (uint32_t)mq_decode_up_to(d, MQ_FRAME_MESSAGES_MAX);
	r->deferred.size = (uint32_t)mq_decode_up_to(d, MQ_FRAME_MAX);
	d->bad |= r->deferred.count == 0;
}

static void
decode_txn(struct mq_decoder *d, struct mq_work_record *r)
{
	r->txn.id = mq_decode_up_to(d, MQ_LIST_OWNER_MAX);
	r->txn.status = mq_decode_up_to(d, MQ_TXN_ABORTED);
	r->txn.unsealed = mq_decode_varint(d);
	r->txn.messages = mq_decode_varint(d);
	r->txn.time_us = (int64_t)mq_decode_varint(d);
	r->name = parse_name(d);
}

static void
decode_inflight(struct mq_decoder *d, struct mq_work_record *r)
{
	r->inflight.queue.generation = mq_decode_varint(d);
	r->inflight.queue.number = (uint32_t)mq_decode_up_to(d,
	    MQ_QUEUES_MAX - 1);
	r->inflight.next_offset = mq_decode_up_to(d, INT64_MAX);
	r->name = parse_name(d);
	r->inflight.topic = parse_name(d);
	if (mq_decoder_more(d)) {
		struct mq_decoder rest = *d;
		const uint64_t clock_us = mq_decode_up_to(&rest, INT64_MAX);
		const uint64_t skew_us = mq_decode_up_to(&rest, INT64_MAX);

		r->inflight.clock_us = rest.bad ? 0 : (int64_t)clock_us;
		r->inflight.skew_us = rest.bad ? 0 : skew_us;
	}
}

static void
decode_run(struct mq_decoder *d, struct mq_run *run)
{
	run->first = mq_decode_up_to(d, INT64_MAX);
	run->end = run->first + mq_decode_up_to(d, INT64_MAX - run->first);
	run->status = (enum mq_run_status)mq_decode_up_to(d, MQ_RUN_WAITING);
	if (run->status == MQ_RUN_DONE)
		return;
	run->attempts = (uint32_t)mq_decode_up_to(d, MQ_ATTEMPTS_MAX);
	run->until_us = (int64_t)mq_decode_up_to(d, INT64_MAX);
	run->token = mq_decode_varint(d);
	d->bad |= run->end - run->first > UINT32_MAX;
}

int
mq_work_next(const struct mq_frame *frame, struct mq_decoder *body,
    struct mq_work_record *r, struct mq_error *e)
{
	struct mq_decoder d = { 0 };
	uint64_t kind;

	do {
		if (!mq_decoder_more(body))
			return 0;
		kind = mq_decode_varint(body);
		d.rest = mq_decode_string(body);
		if (body->bad || kind == 0)
			return mq_frame_malformed(frame, e);
	} while (kind >= FIRST_IGNORABLE_KIND);
	if (kind > MQ_WORK_RUN)
		return mq_refuse(e, EX_CONFIG,
		    "the frame at position %" PRIu64
		    " has a record of kind %" PRIu64
		    ", which this mq does not know; upgrade mq",
		    frame->position, kind);
	memset(r, 0, sizeof(*r));
	r->kind = (enum mq_work_kind)kind;
	if (kind == MQ_WORK_DEFER || kind == MQ_WORK_RELEASE)
		decode_deferred(&d, r);
	else if (kind == MQ_WORK_TRANSACTION)
		decode_txn(&d, r);
	else if (kind == MQ_WORK_INFLIGHT)
		decode_inflight(&d, r);
	else if (kind == MQ_WORK_RUN)
		decode_run(&d, &r->run);
	return d.bad ? mq_frame_malformed(frame, e) : 1;
}

static struct mq_key
work_key(void)
{
	return mq_key_of(MQ_KIND_WORK, mq_bytes_of(""));
}

int
mq_work_get(struct mq_state *state, struct mq_work_state *work,
    struct mq_error *e)
{
	return mq_state_get(state, work_key(), work, sizeof(*work), e);
}

/* The progress of applying one work frame. */
struct work_apply {
	struct mq_state *state;
	const struct mq_frame *frame;
	const struct mq_decoder *rest; /* the records not yet read */
	struct mq_work_state work;
	/* The last MQ_WORK_INFLIGHT record, if its kind is set. */
	struct mq_work_record selected;
	struct mq_inflight inflight;

	/* The snapshot lists exactly the deferred frames that we have. */
	bool keep_deferred;

	/* Consecutive records of one kind, to be applied together. */
	struct mq_buf deferred_frames; /* struct mq_deferred */
	struct mq_buf runs;	       /* struct mq_run; only in a snapshot */
};

static bool
is_same_deferred(const struct mq_deferred *a, const struct mq_deferred *b)
{
	return a->position == b->position && a->generation == b->generation &&
	    a->transaction == b->transaction && a->due_us == b->due_us &&
	    a->count == b->count && a->size == b->size;
}

/*
 * Returns 1 if the rest of a work snapshot lists exactly the deferred frames
 * that the tree already has, so that they can stay.  Comparing is far quicker
 * than rebuilding.  But only a rebuild gives up the tree's free pages, so this
 * returns 0 if deferred frames fill too little of the tree.
 */
static int
can_keep_deferred(const struct work_apply *a, struct mq_decoder rest,
    struct mq_error *e)
{
	struct mq_items walk = mq_deferred_walk(a->state, 0, 0);
	struct mq_work_record r = { 0 };
	struct mq_deferred deferred;
	uint64_t deferred_frames = 0, runs = 0, room;
	int rc;

	while ((rc = mq_work_next(a->frame, &rest, &r, e)) == 1) {
		runs += r.kind == MQ_WORK_RUN;
		if (r.kind == MQ_WORK_RUN || r.kind == MQ_WORK_INFLIGHT ||
		    (r.kind == MQ_WORK_TRANSACTION && deferred_frames == 0))
			continue;
		if (r.kind != MQ_WORK_DEFER)
			return 0;
		if ((rc = mq_deferred_next(&walk, &deferred, e)) != 1)
			return rc;
		if (!is_same_deferred(&deferred, &r.deferred))
			return 0;
		deferred_frames++;
	}
	if (rc == -1 || (rc = mq_deferred_next(&walk, &deferred, e)) == -1 ||
	    mq_tree_room(a->state, &room, e) == -1)
		return -1;
	return rc == 0 && deferred_frames > 2 * runs &&
	    deferred_frames > room / 4;
}

static int
forget_each(struct mq_state *state, enum mq_kind kind, size_t size,
    struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	int rc = mq_state_list(state, kind, &keys, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&keys) };

	while (rc == 0 && mq_decoder_more(&d))
		rc = mq_state_remove(state,
		    mq_key_of(kind, mq_decode_string(&d)), size, e);
	mq_buf_free(&keys);
	return rc;
}

/* Remove all in-flight runs.  Their lists are the last ones in the tree. */
static int
forget_runs(struct mq_state *state, struct mq_error *e)
{
	for (;;) {
		struct mq_items walk = { state,
			.from.word[0] = mq_list(MQ_LIST_RUNS, 0),
			.started = true };
		struct mq_item item;
		const int found = mq_items_next(&walk, &item, e);

		if (found != 1)
			return found;
		item.word[1] = UINT64_MAX;
		if (mq_tree_remove_below(state, item, e) == -1)
			return -1;
	}
}

static int
forget_all(struct work_apply *a, struct mq_error *e)
{
	struct mq_state *const state = a->state;
	const int keep = can_keep_deferred(a, *a->rest, e);

	if (keep == -1)
		return -1;
	a->keep_deferred = keep;
	a->work = (struct mq_work_state){ a->frame->position,
		.base_bytes = a->frame->size };
	if (keep ? forget_runs(state, e) == -1 :
		   mq_tree_clear(state, e) == -1 ||
		    forget_each(state, MQ_KIND_TIMERS, sizeof(struct mq_timers),
			e) == -1)
		return -1;
	if (forget_each(state, MQ_KIND_TRANSACTION, sizeof(struct mq_txn_state),
		e) == -1)
		return -1;
	return forget_each(state, MQ_KIND_INFLIGHT, MQ_INFLIGHT_RECORD_SIZE, e);
}

static int
begin_inflight(struct work_apply *a, const struct mq_work_record *r,
    struct mq_error *e)
{
	const int found = mq_inflight_get(a->state, r->inflight.queue, r->name,
	    &a->inflight, e);

	if (found == 0) {
		a->inflight.id = ++a->work.inflight_ids;
		memcpy(a->inflight.topic, r->inflight.topic.data,
		    r->inflight.topic.size);
		a->inflight.skew_us = r->inflight.skew_us;
	}
	if (r->inflight.clock_us > 0)
		a->inflight.clock_us = r->inflight.clock_us;
	else
		(void)mq_inflight_follow_clock(&a->inflight, a->frame->time_us);
	a->inflight.next_offset = r->inflight.next_offset;
	a->selected = *r;
	return found == -1 ? -1 : 0;
}

static int
end_inflight(struct work_apply *a, struct mq_error *e)
{
	if (a->selected.kind != MQ_WORK_INFLIGHT)
		return 0;
	a->selected.kind = 0;
	if (mq_buf_check(&a->runs, e) == -1 ||
	    mq_inflight_set_all(a->state, &a->inflight,
		MQ_BUF_ITEMS(&a->runs, struct mq_run),
		MQ_BUF_COUNT(&a->runs, struct mq_run), e) == -1)
		return -1;
	mq_buf_clear(&a->runs);
	return mq_inflight_put(a->state, a->selected.inflight.queue,
	    a->selected.name, &a->inflight, e);
}

static int
set_run(struct work_apply *a, const struct mq_run *run, struct mq_error *e)
{
	if (a->selected.kind != MQ_WORK_INFLIGHT)
		return mq_frame_malformed(a->frame, e);
	if (run->until_us > 0 && a->selected.inflight.clock_us == 0 &&
	    a->frame->time_us > a->inflight.clock_us)
		a->inflight.clock_us = a->frame->time_us;
	if (a->work.base_position != a->frame->position)
		return mq_inflight_set(a->state, &a->inflight, run, e);
	mq_buf_add(&a->runs, run, sizeof(*run));
	return 0;
}

static int
add_deferred(struct work_apply *a, struct mq_error *e)
{
	const size_t count = MQ_BUF_COUNT(&a->deferred_frames,
	    struct mq_deferred);

	if (mq_buf_check(&a->deferred_frames, e) == -1)
		return -1;
	mq_buf_clear(&a->deferred_frames);
	return mq_deferred_add(a->state,
	    MQ_BUF_ITEMS(&a->deferred_frames, struct mq_deferred), count, e);
}

/*
 * Apply one record.  Any frame before the last work snapshot may be missing
 * from a replay, so a record must not fail because of the state that it finds.
 */
static int
apply_record(struct work_apply *a, const struct mq_work_record *r,
    struct mq_error *e)
{
	if (r->kind == MQ_WORK_RUN)
		return set_run(a, &r->run, e);
	if (end_inflight(a, e) == -1 ||
	    ((r->kind != MQ_WORK_DEFER ||
		 a->deferred_frames.size >= DEFERRED_BATCH_BYTES) &&
		add_deferred(a, e) == -1))
		return -1;
	switch (r->kind) {
	case MQ_WORK_SNAPSHOT:
		return forget_all(a, e);
	case MQ_WORK_DEFER:
		if (!a->keep_deferred)
			mq_buf_add(&a->deferred_frames, &r->deferred,
			    sizeof(r->deferred));
		return 0;
	case MQ_WORK_RELEASE:
		return mq_timers_remove(a->state, r->deferred.generation,
		    r->deferred.due_us, r->deferred.position, e);
	case MQ_WORK_TRANSACTION:
		/*
		 * Bypass mq_txn_put: after a rebuild it would find no prepared
		 * frames to remove, so it must not remove the kept ones.
		 */
		if (a->keep_deferred)
			return mq_state_put(a->state,
			    mq_key_of(MQ_KIND_TRANSACTION, r->name), &r->txn,
			    sizeof(r->txn), e);
		return mq_txn_put(a->state, r->name, &r->txn, e);
	default:
		return begin_inflight(a, r, e);
	}
}

int
mq_work_apply(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_decoder d = { .rest = frame->body };
	struct work_apply a = { state, frame, .rest = &d };
	struct mq_work_record record = { 0 };
	int rc;

	if (mq_work_get(state, &a.work, e) == -1)
		return -1;
	a.work.later_bytes += frame->size;
	while ((rc = mq_work_next(frame, &d, &record, e)) == 1 &&
	    (rc = apply_record(&a, &record, e)) != -1)
		continue;
	if (rc != -1 && (rc = end_inflight(&a, e)) != -1)
		rc = add_deferred(&a, e);
	mq_buf_free(&a.deferred_frames);
	mq_buf_free(&a.runs);
	if (rc == -1)
		return -1;
	return mq_state_put(state, work_key(), &a.work, sizeof(a.work), e);
}
