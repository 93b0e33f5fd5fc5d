/* Idempotent producers, which have a name and record their progress in the log.
 * Each of their units checks under the lock that it follows the last one
 * recorded.  So if two processes serve the same producer, as after a
 * reconnection, only one of them stores a batch. */
#include "broker/produce/producer.h"
#include "store/flush.h"
#include "store/index/index_log.h"
#include "store/lock.h"

/* mq-gc forgets a producer that has been silent for this long.  That only harms
 * a producer that does not know whether its last batch was stored, or one with
 * a transaction to seal, which is therefore given longer. */
#define SILENT_US (MQ_SECOND * 24 * 3600)
#define UNSEALED_US (30 * SILENT_US)

#define UNIT_PRODUCERS 1024

int
mq_unit_add_progress(struct mq_store *store, const struct mq_id *name,
    const struct mq_producer_sequence *progress, const struct mq_buf *body,
    struct mq_error *e)
{
	struct mq_buf *const fields = &store->unit.fields;

	mq_buf_clear(fields);
	mq_producer_sequence_encode(name, progress, fields);
	if (mq_buf_check(fields, e) == -1)
		return -1;
	return mq_unit_add_record_with(store, MQ_FRAME_PROGRESS,
	    mq_buf_bytes(fields), body, e);
}

int
mq_progress_read(struct mq_store *store, uint64_t position,
    struct mq_producer_sequence *progress, struct mq_buf *ids,
    struct mq_buf *places, struct mq_error *e)
{
	struct mq_index_log in;
	struct mq_frame frame;
	struct mq_id name;
	int rc = mq_index_log_open(&in, store, e) == -1 ? -1 : 0;

	if (rc == 0 && (rc = mq_index_log_at(&in, position, &frame, e)) == 1)
		rc = frame.type == MQ_FRAME_PROGRESS ?
		    mq_index_log_body(&in, &frame, e) :
		    0;
	if (rc == 1 &&
	    mq_producer_sequence_decode(&frame, &name, progress, e) == -1)
		rc = -1;
	if (rc == 1) {
		struct mq_decoder d = { .rest = frame.body };
		const struct mq_bytes runs = mq_decode_bytes(&d,
		    progress->count > 0 ? (size_t)progress->ids_size :
					  frame.body.size);

		mq_ids_decode(&(struct mq_decoder){ .rest = runs },
		    progress->count > 0 ? (size_t)progress->count : UINT32_MAX,
		    ids);
		if (places != NULL)
			mq_buf_add_bytes(places, d.rest);
	}
	mq_index_log_close(&in);
	return rc == -1 || mq_buf_check(ids, e) == -1 ? -1 : rc;
}

int
mq_idempotent_check(struct mq_producer *p, struct mq_producer_sequence *last,
    struct mq_error *e)
{
	const int found = p->idempotent ?
	    mq_producer_sequence_get(&p->mq->store.state, &p->name, last, e) :
	    0;

	if (found != 1 || last->messages == p->status.acknowledged)
		return found;
	mq_error_set(e, EX_TEMPFAIL, MQ_PRODUCER_FENCED,
	    "another connection has written for this producer");
	return -1;
}

int
mq_idempotent_add(struct mq_producer *p, enum mq_producer_stage stage,
    uint64_t messages, uint64_t duplicates, const struct mq_id *ids,
    struct mq_error *e)
{
	const struct mq_producer_sequence progress = { stage,
		p->status.acknowledged + messages,
		p->status.duplicates + duplicates,
		.transaction = p->txn_producer.id };

	if (!p->idempotent)
		return 0;
	mq_buf_clear(&p->runs);
	mq_ids_encode(ids, ids != NULL ? (size_t)messages : 0, &p->runs);
	return mq_unit_add_progress(&p->mq->store, &p->name, &progress,
	    &p->runs, e);
}

/* Load the ids from a progress frame.  If a repair has removed the frame, they
 * are left empty. */
static int
read_ids(struct mq_producer *p, uint64_t position, struct mq_error *e)
{
	struct mq_producer_sequence progress;

	mq_buf_clear(&p->ids);
	return mq_progress_read(&p->mq->store, position, &progress, &p->ids,
	    NULL, e);
}

/* Load the recorded progress, and require a flush, since its writer may have
 * died before flushing. */
static int
build_recall(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_producer *const p = arg;
	const int found = mq_producer_sequence_get(&store->state, &p->name,
	    &p->recalled, e);

	if (found != 1)
		return found;
	if (p->options.keep_ids && read_ids(p, p->recalled.position, e) == -1)
		return -1;
	return mq_store_require_flush(store, e);
}

int
mq_idempotent_load(struct mq_producer *p, struct mq_error *e)
{
	struct mq_write write = { build_recall, p, .producer = false };

	if (mq_broker_write(p->mq, &write, e) == -1)
		return -1;
	if (p->recalled.position == 0)
		return 0;
	if (mq_broker_make_durable(p->mq, mq_producer_durability(p), e) == -1)
		return -1;
	p->status.acknowledged = p->recalled.messages;
	p->status.duplicates = p->recalled.duplicates;
	return 0;
}

static int
add_forgetting(struct mq_store *store, const struct mq_id *name,
    struct mq_error *e)
{
	static const struct mq_buf no_ids;

	return mq_unit_add_progress(store, name,
	    &(struct mq_producer_sequence){ .stage = MQ_FORGOTTEN }, &no_ids,
	    e);
}

static int
build_forget(struct mq_store *store, void *arg, struct mq_error *e)
{
	const struct mq_producer *const p = arg;
	struct mq_producer_sequence last;
	const int found = mq_producer_sequence_get(&store->state, &p->name,
	    &last, e);

	return found == 1 ? add_forgetting(store, &p->name, e) : found;
}

/* The client has no need to wait for this frame to be flushed, so
 * store.unflushed is left as it was. */
void
mq_idempotent_forget(struct mq_producer *p)
{
	const struct mq_frame_marker unflushed = p->mq->store.unflushed;
	struct mq_write write = { build_forget, p, .producer = true,
		.accepted = true };
	struct mq_error ignored; /* mq-gc then forgets it later */

	(void)mq_broker_write(p->mq, &write, &ignored);
	p->mq->store.unflushed = unflushed;
}

struct sweep {
	struct mq_store *store;
	/* Struct mq_id: the producers found to be silent, without the lock. */
	struct mq_buf names;
	size_t first, end; /* the range of names for this unit */
};

/* Returns 1 if the producer has been silent for long enough to forget it. */
static int
is_silent(struct mq_state *state, const struct mq_id *name, int64_t now_us,
    struct mq_error *e)
{
	struct mq_producer_sequence last;
	const int found = mq_producer_sequence_get(state, name, &last, e);

	if (found != 1)
		return found;
	return last.time_us < now_us -
	    (last.transaction != 0 && last.stage != MQ_SEALED ? UNSEALED_US :
								SILENT_US);
}

static int
find_silent(void *arg, struct mq_error *e)
{
	struct sweep *const sweep = arg;
	struct mq_state *const state = &sweep->store->state;
	const int64_t now_us = mq_clock_wall_us();
	struct mq_buf keys = { 0 };
	int rc = mq_state_list(state, MQ_KIND_PROGRESS, &keys, e);
	struct mq_decoder d = { .rest = mq_buf_bytes(&keys) };

	mq_buf_clear(&sweep->names);
	while (rc != -1 && mq_decoder_more(&d)) {
		struct mq_id name;

		mq_decode_id(&(struct mq_decoder){ .rest =
						       mq_decode_string(&d) },
		    &name);
		if ((rc = is_silent(state, &name, now_us, e)) == 1)
			mq_buf_add(&sweep->names, &name, sizeof(name));
	}
	mq_buf_free(&keys);
	return rc == -1 ? -1 : mq_buf_check(&sweep->names, e);
}

/* Check each producer again, as it may have written since it was found. */
static int
build_sweep(struct mq_store *store, void *arg, struct mq_error *e)
{
	const struct sweep *const sweep = arg;
	const struct mq_id *const names = MQ_BUF_ITEMS(&sweep->names,
	    struct mq_id);
	int rc = 0;

	for (size_t i = sweep->first; rc != -1 && i < sweep->end; i++)
		if ((rc = is_silent(&store->state, &names[i],
			 store->unit.time_us, e)) == 1)
			rc = add_forgetting(store, &names[i], e);
	return rc == -1 ? -1 : 0;
}

int
mq_idempotent_sweep(struct mq *mq, struct mq_error *e)
{
	struct sweep sweep = { .store = &mq->store };
	struct mq_write write = { build_sweep, &sweep, .producer = true,
		.accepted = true };
	int rc = mq_broker_read(mq, find_silent, &sweep, e);
	const size_t count = MQ_BUF_COUNT(&sweep.names, struct mq_id);

	/* Write at least once even if there is nobody to forget, because the
	 * write rejects a store that is not the primary. */
	while (rc == 0) {
		sweep.end = (size_t)mq_min(sweep.first + UNIT_PRODUCERS, count);
		rc = mq_broker_write(mq, &write, e);
		if ((sweep.first = sweep.end) == count)
			break;
		mq_lock_yield(&mq->store);
	}
	mq_buf_free(&sweep.names);
	return rc == -1 && e->status != EX_TEMPFAIL ? -1 : 0;
}
