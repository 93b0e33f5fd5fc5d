#include "broker/produce/dedupe.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "store/flush.h"
#include "store/index/unique_index.h"
#include "store/state/deferred.h"

/* The state of the ids in a uniques frame: no longer in force, stored, or
 * stored by a transaction that is still open. */
enum id_state {
	IGNORED,
	STORED,
	UNDECIDED
};

struct id_check {
	struct mq_dedupe *dedupe;
	const struct mq_dedupe_batch *batch;
	struct mq_store *store;
	struct mq_chain_link link;
	/* The position of the frame whose state is cached below. */
	uint64_t checked_position;
	enum id_state id_state;
};

/* An id that the current unit has recorded. */
struct unit_id {
	struct unit_key {
		uint64_t generation;
		struct mq_digest digest;
	} key;
	struct mq_id message;
	uint64_t transaction;
	const char *transaction_name;
};

struct mapped_unit_id {
	struct mq_map_entry entry;
	struct unit_id id;
};

static struct mq_bytes
bytes_of_key(const struct unit_key *key)
{
	return mq_bytes_at(key,
	    offsetof(struct unit_key, digest) + sizeof(key->digest));
}

void
mq_dedupe_begin_unit(struct mq_dedupe *d)
{
	void *item;

	mq_buf_clear(&d->unit_ids);
	while ((item = mq_map_first(&d->unit_map)) != NULL)
		mq_map_delete(&d->unit_map, item);
}

void
mq_dedupe_add(struct mq_dedupe *d, size_t number, struct mq_bytes unique)
{
	const struct mq_probe probe = { .slot.digest = mq_digest_of(unique),
		.number = (uint32_t)number };

	mq_buf_add(&d->probes, &probe, sizeof(probe));
}

int
mq_dedupe_write(struct mq_dedupe *d, struct mq *mq, struct mq_write *write,
    struct mq_error *e)
{
	struct mq_unique_index index;
	int rc;

	d->index = &index;
	do
		rc = mq_broker_write(mq, write, e);
	while (rc == -1 && e->code == MQ_UNIQUES_LATE &&
	    mq_unique_index_update(&index, e) == 0);
	d->index = NULL;
	return rc;
}

static uint64_t
window_of(const struct mq_dedupe_batch *batch)
{
	return batch->topic->settings.value[MQ_SET_UNIQUE_WINDOW];
}

static int
check_transaction(struct id_check *s, struct mq_error *e)
{
	const struct mq_uniques_head *const head = &s->link.head;
	struct mq_txn_state txn;

	if (mq_txn_get(&s->store->state, head->transaction_name, &txn, e) == -1)
		return -1;
	/* Compare ids too: a transaction's name can be reused once it is
	 * forgotten. */
	if (txn.id == head->transaction && txn.status != MQ_TXN_ABORTED)
		s->id_state = txn.status == MQ_TXN_OPEN ? UNDECIDED : STORED;
	return 0;
}

static int
check_frame(struct id_check *s, uint64_t position, struct mq_error *e)
{
	struct mq_uniques_head *const head = &s->link.head;
	int found;

	if (position == s->checked_position)
		return 0;
	s->checked_position = position;
	s->id_state = IGNORED;
	if ((found = mq_chain_read(&s->link, position, e)) != 1 ||
	    (found = mq_chain_read_body(&s->link, e)) != 1)
		return found;
	/* If the topic's window has been shortened, apply the new length at
	 * once. */
	head->window_us = mq_min(head->window_us, window_of(s->batch));
	if (!mq_uniques_count_at(head, s->store->unit.time_us))
		return 0;
	if (head->transaction != 0 &&
	    head->transaction != s->batch->txn_producer->id)
		return check_transaction(s, e);
	s->id_state = STORED;
	return 0;
}

/* Cut the batch before a message whose id an open transaction holds. */
static void
block_at(struct mq_dedupe *d, const struct mq_probe *probe,
    struct mq_bytes transaction)
{
	if (probe->number >= d->accepted)
		return;
	d->accepted = probe->number;
	(void)snprintf(d->blocking_txn, sizeof(d->blocking_txn), "%.*s",
	    MQ_BYTES_ARG(transaction));
}

/* Check a match from the index against the log.  The index is only a hint, and
 * no message is dropped on its evidence alone.  Sets the probe's position to 0
 * unless the log really has the id. */
static int
verify_match(struct id_check *s, struct mq_probe *probe, struct mq_error *e)
{
	const struct mq_chain_link *const link = &s->link;
	struct mq_dedupe *const d = s->dedupe;
	struct mq_slot *const slot = &probe->slot;
	struct mq_digest digest;

	if (check_frame(s, slot->position, e) == -1)
		return -1;
	slot->position = 0;
	if (s->id_state == IGNORED || slot->entry >= link->head.count)
		return 0;
	digest = mq_uniques_digest(&link->frame, slot->entry);
	if (!mq_digest_equal(&digest, &slot->digest))
		return 0;
	slot->position = link->frame.position;
	mq_uniques_message(&link->frame, slot->entry,
	    &s->store->format.store_id,
	    &MQ_BUF_ITEMS(&d->ids, struct mq_id)[probe->number]);
	if (s->id_state == UNDECIDED)
		block_at(d, probe, link->head.transaction_name);
	return 0;
}

/* Sort by position, so that each frame is read once.  Equal ids stay
 * adjacent. */
static int
compare_positions(const void *left, const void *right)
{
	const struct mq_probe *const a = left, *const b = right;
	const int order = mq_order(a->slot.position, b->slot.position);

	return order != 0 ? order : mq_probe_order(a, b);
}

static int
find_originals(struct id_check *s, struct mq_probe *probes, size_t count,
    struct mq_error *e)
{
	const struct mq_settings *const defaults =
	    &s->batch->txn_producer->mq->defaults;
	bool any = false;

	if (mq_unique_index_find(s->dedupe->index, &s->link,
		defaults->value[MQ_SET_MIN_FREE], probes, count, e) == -1)
		return -1;
	for (size_t i = 0; i < count; i++)
		any |= probes[i].slot.position != 0;
	if (any)
		qsort(probes, count, sizeof(*probes), compare_positions);
	for (size_t i = 0; any && i < count; i++)
		if (verify_match(s, &probes[i], e) == -1)
			return -1;
	return 0;
}

static int
map_unit_ids(struct mq_dedupe *d, struct mq_error *e)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&d->unit_ids, struct unit_id);
	     i++) {
		const struct unit_id *const id = &MQ_BUF_ITEMS(&d->unit_ids,
		    struct unit_id)[i];
		struct mapped_unit_id *const mapped = mq_map_add(&d->unit_map,
		    bytes_of_key(&id->key), sizeof(*mapped));

		if (mapped == NULL)
			return mq_fail(e, ENOMEM, "look up unique ids");
		mapped->id = *id;
	}
	mq_buf_clear(&d->unit_ids);
	return 0;
}

/* Look for the originals among the unit's earlier batches. */
static int
find_in_unit(const struct id_check *s, struct mq_probe *probes, size_t count,
    struct mq_error *e)
{
	struct mq_dedupe *const d = s->dedupe;
	struct unit_key key = { .generation = s->batch->topic->generation };
	uint64_t last;

	if (mq_uniques_last(&s->store->state, key.generation, &last, e) == -1)
		return -1;
	if (last < s->store->control->end)
		return 0;
	if (map_unit_ids(d, e) == -1)
		return -1;
	for (struct mq_probe *probe = probes; probe < probes + count; probe++) {
		const struct mapped_unit_id *found;

		key.digest = probe->slot.digest;
		if ((found = mq_map_find(&d->unit_map, bytes_of_key(&key))) ==
		    NULL)
			continue;
		probe->slot.position = last;
		MQ_BUF_ITEMS(&d->ids, struct mq_id)
		[probe->number] = found->id.message;
		if (found->id.transaction != 0 &&
		    found->id.transaction != s->batch->txn_producer->id)
			block_at(d, probe,
			    mq_bytes_of(found->id.transaction_name));
	}
	return 0;
}

/* Whether an earlier message of the batch has the same id. */
static bool
repeats(const struct mq_probe *probes, size_t i)
{
	return i > 0 &&
	    mq_digest_equal(&probes[i].slot.digest, &probes[i - 1].slot.digest);
}

int
mq_dedupe_mark(struct mq_dedupe *d, const struct mq_dedupe_batch *batch,
    struct mq_error *e)
{
	struct mq_probe *const probes = MQ_BUF_ITEMS(&d->probes,
	    struct mq_probe);
	const size_t count = MQ_BUF_COUNT(&d->probes, struct mq_probe);
	struct mq_store *const store = &batch->txn_producer->mq->store;
	struct mq_index_log in;
	struct id_check s = { d, batch, store,
		.link = { &in, .generation = batch->topic->generation } };
	int rc;

	d->accepted = batch->count;
	d->duplicates = 0;
	if (mq_buf_room(&d->ids, batch->count * sizeof(struct mq_id)) == NULL)
		return mq_buf_check(&d->ids, e);
	if ((rc = mq_index_log_open(&in, store, e)) == 0) {
		in.log.heartbeat = &store->control->heartbeat;
		rc = find_originals(&s, probes, count, e);
	}
	mq_index_log_close(&in);
	if (rc == -1 ||
	    (d->shares_unit && find_in_unit(&s, probes, count, e) == -1))
		return -1;
	for (size_t i = 0; i < batch->count; i++)
		batch->staged[i].dropped = i >= d->accepted;
	for (size_t i = 0; i < count; i++)
		if (probes[i].number < d->accepted &&
		    (probes[i].slot.position != 0 || repeats(probes, i))) {
			batch->staged[probes[i].number].dropped = true;
			d->duplicates++;
		}
	/* A duplicate is acknowledged too, so our flush must cover its
	 * original, which its own writer may not have flushed. */
	return d->duplicates > 0 ? mq_store_require_flush(store, e) : 0;
}

/* Add a uniques frame with the entries in d->body from start on. */
static int
add_uniques_frame(struct mq_dedupe *d, const struct mq_dedupe_batch *batch,
    size_t start, struct mq_error *e)
{
	struct mq_store *const store = &batch->txn_producer->mq->store;
	struct mq_uniques_head head = { mq_bytes_of(batch->name),
		batch->topic->generation, .window_us = window_of(batch),
		.transaction = batch->txn_producer->id,
		.transaction_name = mq_bytes_of(batch->txn_producer->name) };
	const struct mq_body body =
	    mq_body_of(mq_bytes_at(d->body.data + start, d->body.size - start),
		mq_bytes_of(""));

	if (mq_uniques_last(&store->state, head.generation, &head.previous,
		e) == -1)
		return -1;
	mq_buf_clear(&d->fields);
	mq_uniques_head_encode(&head, &d->fields);
	if (mq_buf_check(&d->fields, e) == -1)
		return -1;
	return mq_unit_add(store, MQ_FRAME_UNIQUES, mq_buf_bytes(&d->fields),
	    &body, NULL, e);
}

int
mq_dedupe_record(struct mq_dedupe *d, const struct mq_dedupe_batch *batch,
    const struct mq_encoded_batch *encoded, struct mq_error *e)
{
	const size_t full = (size_t)MQ_UNIQUES_MAX * MQ_UNIQUE_ENTRY_SIZE;
	const struct mq_probe *const probes = MQ_BUF_ITEMS(&d->probes,
	    struct mq_probe);
	const size_t count = MQ_BUF_COUNT(&d->probes, struct mq_probe);
	const struct mq_store *const store = &batch->txn_producer->mq->store;
	struct mq_id *const ids = MQ_BUF_ITEMS(&d->ids, struct mq_id);
	size_t start = 0;

	/* The unit points into the body, so reserve all its room now to keep it
	 * from moving. */
	mq_buf_clear(&d->body);
	if (mq_buf_room(&d->body, count * MQ_UNIQUE_ENTRY_SIZE) == NULL)
		return mq_buf_check(&d->body, e);
	mq_encoded_batch_ids(encoded, &store->format.store_id, ids);
	for (size_t i = 0; i < count; i++) {
		const struct mq_probe *const probe = &probes[i];

		if (probe->number >= d->accepted || probe->slot.position != 0)
			continue;
		if (repeats(probes, i)) {
			ids[probe->number] = ids[probes[i - 1].number];
			continue;
		}
		mq_uniques_add(&d->body, store->unit.end, &probe->slot.digest,
		    &ids[probe->number]);
		if (d->shares_unit)
			mq_buf_add(&d->unit_ids,
			    &(struct unit_id){ { batch->topic->generation,
						   probe->slot.digest },
				ids[probe->number], batch->txn_producer->id,
				batch->txn_producer->name },
			    sizeof(struct unit_id));
		if (d->body.size - start < full)
			continue;
		if (add_uniques_frame(d, batch, start, e) == -1)
			return -1;
		start = d->body.size;
	}
	if (mq_buf_check(&d->unit_ids, e) == -1)
		return -1;
	return d->body.size > start ? add_uniques_frame(d, batch, start, e) : 0;
}

int
mq_dedupe_refuse(const struct mq_dedupe *d, struct mq_error *e)
{
	mq_error_set(e, EX_TEMPFAIL, EAGAIN,
	    "a unique id is held by the open transaction %s; try again once that is committed or aborted",
	    d->blocking_txn);
	return -1;
}

void
mq_dedupe_free(struct mq_dedupe *d)
{
	mq_dedupe_begin_unit(d);
	mq_buf_free(&d->unit_ids);
	mq_buf_free(&d->probes);
	mq_buf_free(&d->ids);
	mq_buf_free(&d->body);
	mq_buf_free(&d->fields);
}
