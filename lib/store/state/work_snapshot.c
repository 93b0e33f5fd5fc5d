#include "store/state/work_snapshot.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "store/index/index_log.h"
#include "store/state/work_records.h"
#include "store/state_commit.h"
#include "store/write.h"

/*
 * How long a transaction's outcome is remembered, so that a repeated commit can
 * be told from a commit of an unknown transaction.
 */
#define OUTCOME_US (MQ_SECOND * 7 * 24 * 3600)

/*
 * Write a snapshot only once the work frames since the last one exceed
 * 1/LATER_SHARE of its size.  That bounds the bytes rewritten for each byte
 * freed.
 */
#define LATER_SHARE 4

struct work_snapshot {
	struct mq_store *store;
	struct mq_buf body;
	int64_t window_us; /* the longest window of unique ids */

	/* Used only in a repair. */
	const struct mq_loss *loss;
	bool distrust_inflight;
	bool amended;	    /* the body differs from the state */
	struct mq_buf open; /* ids of the open transactions */
};

static int
is_intact(struct mq_index_log *in, uint64_t position, struct mq_error *e)
{
	struct mq_frame frame;

	if (mq_index_log_around(in, position, &frame, e) == -1)
		return -1;
	if (frame.position != position || frame.type != MQ_FRAME_DEFERRED)
		return 0;
	return mq_index_log_body(in, &frame, e);
}

static bool
is_orphan(const struct work_snapshot *r, const struct mq_deferred *deferred)
{
	return deferred->transaction != 0 &&
	    mq_buf_find(&r->open, sizeof(uint64_t), mq_compare_u64,
		&deferred->transaction) == NULL;
}

/*
 * Create a transaction for prepared frames whose own transaction record was
 * lost.  Otherwise nobody could ever commit or abort them.
 */
static void
add_orphan_transaction(struct work_snapshot *r, const struct mq_txn_state *txn)
{
	char name[MQ_NAME_MAX + 1];

	if (txn->messages == 0)
		return;
	(void)snprintf(name, sizeof(name), "lost-%" PRIu64, txn->id);
	mq_work_encode(&(struct mq_work_record){ MQ_WORK_TRANSACTION,
			   mq_bytes_of(name), .txn = *txn },
	    &r->body);
	r->amended = true;
	mq_notice(&r->store->observer,
	    "transaction %s now has what is left of one whose record is lost; it may be incomplete, or have been decided before",
	    name);
}

static int
add_deferred(struct work_snapshot *r, struct mq_error *e)
{
	struct mq_store *const store = r->store;
	struct mq_items walk = mq_deferred_walk(&store->state, 0, 0);
	struct mq_work_record record = { .kind = MQ_WORK_DEFER };
	struct mq_txn_state orphans = { .time_us = store->unit.time_us };
	struct mq_index_log in;
	int rc = mq_index_log_open(&in, store, e);

	while (rc != -1 &&
	    (rc = mq_deferred_next(&walk, &record.deferred, e)) == 1) {
		store->control->heartbeat++;
		if (r->loss != NULL &&
		    (rc = is_intact(&in, record.deferred.position, e)) != 1) {
			r->amended = true;
			continue;
		}
		mq_work_encode(&record, &r->body);
		if (r->loss == NULL || !is_orphan(r, &record.deferred))
			continue;
		if (orphans.id != record.deferred.transaction) {
			add_orphan_transaction(r, &orphans);
			orphans.id = record.deferred.transaction;
			orphans.messages = 0;
		}
		orphans.messages += record.deferred.count;
	}
	add_orphan_transaction(r, &orphans);
	mq_index_log_close(&in);
	return rc;
}

static int
add_transaction(struct work_snapshot *r, struct mq_bytes name,
    struct mq_error *e)
{
	struct mq_work_record record = { MQ_WORK_TRANSACTION, .name = name };

	if (mq_txn_get(&r->store->state, name, &record.txn, e) == -1)
		return -1;
	if (record.txn.status == MQ_TXN_OPEN)
		mq_buf_add(&r->open, &record.txn.id, sizeof(record.txn.id));
	if (record.txn.status == MQ_TXN_OPEN ||
	    record.txn.time_us >= r->store->unit.time_us -
		    (r->window_us > OUTCOME_US ? r->window_us : OUTCOME_US))
		mq_work_encode(&record, &r->body);
	return mq_buf_check(&r->open, e);
}

/*
 * Returns 1 if, after a repair, a group's in-flight ranges must be dropped, so
 * that it resumes from its cursor.  Any offset below next_offset that the
 * ranges do not list counts as done.  That would wrongly include a message
 * whose lease was in a lost frame, or a new message that gets a lost one's
 * offset.  The cursor never claims too much.
 */
static int
must_drop_inflight(struct work_snapshot *r, const struct mq_work_record *named,
    struct mq_error *e)
{
	struct mq_queue_state queue;

	if (mq_state_get_queue(&r->store->state, named->inflight.queue, &queue,
		e) == -1)
		return -1;
	if (!r->distrust_inflight &&
	    named->inflight.next_offset <= queue.next_offset)
		return 0;
	r->amended = true;
	mq_notice(&r->store->observer,
	    "group %.*s: its leases in %.*s, queue %" PRIu32
	    ", are void; it goes on from the first message not done, so later ones may be repeated",
	    MQ_BYTES_ARG(named->name), MQ_BYTES_ARG(named->inflight.topic),
	    named->inflight.queue.number);
	return 1;
}

static int
add_inflight(struct work_snapshot *r, struct mq_bytes key, struct mq_error *e)
{
	struct mq_work_record record = { .kind = MQ_WORK_INFLIGHT };
	struct mq_state *const state = &r->store->state;
	struct mq_inflight inflight;
	struct mq_items walk;
	int rc;

	record.inflight.queue = mq_key_queue(&key);
	if (mq_inflight_get(state, record.inflight.queue, key, &inflight, e) ==
	    -1)
		return -1;
	record.name = key;
	record.inflight.topic = mq_bytes_of(inflight.topic);
	record.inflight.next_offset = inflight.next_offset;
	record.inflight.clock_us = inflight.clock_us;
	record.inflight.skew_us = inflight.skew_us;
	if (r->loss != NULL && (rc = must_drop_inflight(r, &record, e)) != 0)
		return rc == -1 ? -1 : 0;
	mq_work_encode(&record, &r->body);
	record = (struct mq_work_record){ .kind = MQ_WORK_RUN };
	walk = mq_inflight_walk(state, &inflight, 0);
	while ((rc = mq_inflight_next_due(&walk, &record.run, e)) == 1)
		mq_work_encode(&record, &r->body);
	return rc;
}

static int
add_each(struct work_snapshot *r, enum mq_kind kind,
    int (*add)(struct work_snapshot *, struct mq_bytes, struct mq_error *),
    struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	int rc = mq_state_list(&r->store->state, kind, &keys, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&keys) };

	while (rc == 0 && mq_decoder_more(&d))
		rc = add(r, mq_decode_string(&d), e);
	mq_buf_free(&keys);
	return rc;
}

static int
build_snapshot(struct mq_store *store, void *arg, struct mq_error *e)
{
	const struct mq_work_record start = { .kind = MQ_WORK_SNAPSHOT };
	struct work_snapshot *const r = arg;
	struct mq_work_state work;

	mq_buf_clear(&r->body);
	mq_buf_clear(&r->open);
	if (mq_work_get(&store->state, &work, e) == -1)
		return -1;
	if (r->loss == NULL &&
	    work.later_bytes <= work.base_bytes / LATER_SHARE)
		return 0;
	/*
	 * A snapshot after a loss shows later repairs that it has been dealt
	 * with.
	 */
	r->amended = r->loss == NULL || r->loss->end > work.base_position;
	r->distrust_inflight = r->loss != NULL &&
	    r->loss->work_end > work.base_position;
	mq_work_encode(&start, &r->body);
	if (add_each(r, MQ_KIND_TRANSACTION, add_transaction, e) == -1)
		return -1;
	mq_buf_sort_unique(&r->open);
	if (add_deferred(r, e) == -1 ||
	    add_each(r, MQ_KIND_INFLIGHT, add_inflight, e) == -1)
		return -1;
	return r->amended ?
	    mq_unit_add_record(store, MQ_FRAME_WORK, &r->body, e) :
	    0;
}

int
mq_work_snapshot_write(struct mq_store *store, int64_t window_us,
    bool may_use_spare_files, struct mq_error *e)
{
	struct work_snapshot r = { store, .window_us = window_us };
	const struct mq_write write = { build_snapshot, &r, UINT64_MAX,
		.frees_space = may_use_spare_files, .reclaiming = true };
	int rc = mq_store_write(store, &write, e);

	if (rc == 0 && r.body.size > 0)
		rc = mq_store_compact(store, e);
	mq_buf_free(&r.body);
	mq_buf_free(&r.open);
	/*
	 * On a full disk, leave it to a later run of gc, after space is freed.
	 */
	return rc == -1 && e->status != EX_TEMPFAIL ? -1 : 0;
}

int
mq_work_snapshot_after_repair(struct mq_store *store,
    const struct mq_loss *loss, struct mq_error *e)
{
	struct work_snapshot r = { store, .window_us = MQ_NEVER / 2,
		.loss = loss };
	const struct mq_write write = { build_snapshot, &r,
		.segment_bytes = UINT64_MAX, .kind = MQ_WRITE_SALVAGE };
	const int rc = mq_store_write_locked(store, &write, e);

	mq_buf_free(&r.body);
	mq_buf_free(&r.open);
	return rc;
}
