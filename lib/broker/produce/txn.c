/* Transactions.  A commit is one unit that holds a copy of every prepared
 * frame, so a reader of any topic sees all of the transaction or none of it. */
#include "broker/produce/txn.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "broker/produce/release.h"
#include "store/flush.h"

static int
fail_decided(const char *name, uint64_t status, struct mq_error *e)
{
	mq_error_set(e, EX_DATAERR, ECANCELED,
	    "transaction %s: it has already been %s", name,
	    status == MQ_TXN_COMMITTED ? "committed" : "aborted");
	return -1;
}

static int
add_record(struct mq_store *store, const char *name,
    const struct mq_txn_state *txn, struct mq_buf *body, struct mq_error *e)
{
	mq_work_encode(&(struct mq_work_record){ MQ_WORK_TRANSACTION,
			   mq_bytes_of(name), .txn = *txn },
	    body);
	return mq_unit_add_record(store, MQ_FRAME_WORK, body, e);
}

static int
add_txn_frame(struct mq_store *store, const char *name,
    const struct mq_txn_state *txn, struct mq_error *e)
{
	struct mq_buf body = { 0 };
	const int rc = add_record(store, name, txn, &body, e);

	mq_buf_free(&body);
	return rc;
}

int
mq_txn_producer_join(struct mq_txn_producer *producer, struct mq_error *e)
{
	struct mq_store *const store = &producer->mq->store;
	struct mq_txn_state txn;
	const int found = mq_txn_get(&store->state, mq_bytes_of(producer->name),
	    &txn, e);

	if (found == -1)
		return -1;
	if (!found)
		txn = (struct mq_txn_state){ store->unit.end,
			.time_us = store->unit.time_us };
	if (txn.status != MQ_TXN_OPEN) {
		(void)fail_decided(producer->name, txn.status, e);
		mq_error_suffix(e, "; use another name");
		return -1;
	}
	producer->id = txn.id;
	txn.unsealed++;
	return add_txn_frame(store, producer->name, &txn, e);
}

static int
get_joined(const struct mq_txn_producer *producer, struct mq_txn_state *txn,
    struct mq_error *e)
{
	if (mq_txn_get(&producer->mq->store.state, mq_bytes_of(producer->name),
		txn, e) == -1)
		return -1;
	if (txn->id != producer->id || txn->status != MQ_TXN_OPEN ||
	    txn->unsealed == 0)
		return fail_decided(producer->name, MQ_TXN_ABORTED, e);
	return 0;
}

int
mq_txn_producer_check(const struct mq_txn_producer *producer,
    struct mq_error *e)
{
	struct mq_txn_state txn;

	return get_joined(producer, &txn, e);
}

int
mq_txn_producer_seal(const struct mq_txn_producer *producer, uint64_t messages,
    struct mq_error *e)
{
	struct mq_txn_state txn;

	if (get_joined(producer, &txn, e) == -1)
		return -1;
	txn.unsealed--;
	txn.messages += messages;
	return add_txn_frame(&producer->mq->store, producer->name, &txn, e);
}

/* Release a prepared frame, or turn it into a timer if it also has a delay that
 * has not yet passed. */
static int
release_one(struct mq_release *r, struct mq_deferred deferred,
    struct mq_error *e)
{
	if (deferred.due_us <= mq_clock_wall_us())
		return mq_release_add(r, e);
	deferred.transaction = 0;
	mq_work_encode(&(struct mq_work_record){ MQ_WORK_DEFER,
			   .deferred = deferred },
	    &r->records);
	mq_buckets_add(&r->mq->store.state.touched,
	    mq_topic_bucket(r->head.topic));
	return 0;
}

static int
release_all(struct mq_decision *d, const struct mq_txn_state *txn,
    struct mq_error *e)
{
	struct mq_release *const r = &d->release;
	struct mq_items walk = mq_deferred_walk(&r->mq->store.state,
	    MQ_LIST_PREPARED, txn->id);
	uint64_t messages = 0;
	struct mq_deferred deferred;
	int rc;

	if (txn->unsealed > 0)
		return mq_refuse(e, EX_DATAERR,
		    "commit transaction %s: it is not sealed, as a producer has not reached the end of its input; wait for that, or abort if it has failed",
		    d->name);
	while ((rc = mq_deferred_next(&walk, &deferred, e)) == 1 &&
	    (rc = mq_release_open(r, &deferred, e)) == 1) {
		if (release_one(r, deferred, e) == -1)
			return -1;
		messages += deferred.count;
	}
	if (rc == 0 && messages != txn->messages)
		return mq_refuse(e, EX_DATAERR,
		    "commit transaction %s: a part of it is gone, with a deleted topic or in a repair; abort it",
		    d->name);
	return rc;
}

/* Set the durability for a repeated commit, whose first attempt may have failed
 * for lack of replicas.  The transaction's topics are no longer known, so use
 * the strictest settings of any topic. */
static int
require_strictest(struct mq_release *r, struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	struct mq_topic topic;
	int rc = mq_topic_names(r->mq, MQ_ANY_RIGHT, &names, e);

	while (rc != -1 && (name = mq_names_next(&names, name)) != NULL)
		if ((rc = mq_topic_find(r->mq, name, &topic, e)) == 1)
			mq_durability_raise(&r->durability, &topic);
	mq_buf_free(&names);
	return rc == -1 ? -1 : 0;
}

int
mq_decision_build(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_decision *const d = arg;
	struct mq_txn_state txn;
	const int found = mq_txn_get(&store->state, mq_bytes_of(d->name), &txn,
	    e);

	if (found == -1)
		return -1;
	if (!found)
		return mq_refuse(e, EX_NOINPUT,
		    "transaction %s: no such transaction in %s", d->name,
		    store->dir.path);
	if (txn.status == MQ_TXN_COMMITTED &&
	    require_strictest(&d->release, e) == -1)
		return -1;
	/* The transaction is already decided, but that writer may have died
	 * before flushing.  The caller will act on the outcome, so make it
	 * durable. */
	if ((d->found = txn.status) != MQ_TXN_OPEN)
		return mq_store_require_flush(store, e);
	mq_release_begin(&d->release);
	if (d->status == MQ_TXN_COMMITTED && release_all(d, &txn, e) == -1)
		return -1;
	txn.status = d->status;
	txn.time_us = store->unit.time_us;
	return add_record(store, d->name, &txn, &d->release.records, e);
}

void
mq_decision_init(struct mq_decision *d, struct mq *mq, const char *name,
    bool commit)
{
	d->name = name;
	d->status = commit ? MQ_TXN_COMMITTED : MQ_TXN_ABORTED;
	mq_release_init(&d->release, mq);
	d->release.durability.flush = MQ_FLUSH_SYNC;
}

int
mq_decision_check(const struct mq_decision *d, struct mq_error *e)
{
	return d->found == MQ_TXN_OPEN || d->found == d->status ?
	    0 :
	    fail_decided(d->name, d->found, e);
}

int
mq_local_txn_decide(struct mq *mq, const char *name, bool commit,
    struct mq_error *e)
{
	struct mq_decision d;
	struct mq_write write = { mq_decision_build, &d, .producer = commit,
		.accepted = true };
	int rc;

	if (mq_name_check("transaction", name, e) == -1)
		return -1;
	mq_decision_init(&d, mq, name, commit);
	rc = mq_broker_write(mq, &write, e);
	mq_release_free(&d.release);
	if (rc == -1 ||
	    mq_broker_make_durable(mq, d.release.durability, e) == -1)
		return -1;
	return mq_decision_check(&d, e);
}

struct listing {
	struct mq_store *store;
	struct mq_state copy;
	struct mq_buf names, *open;
};

static int
add_if_open(struct listing *l, struct mq_bytes name, struct mq_error *e)
{
	struct mq_transaction open = { 0 };
	struct mq_txn_state txn;
	struct mq_items walk;
	struct mq_deferred deferred;
	int rc = mq_txn_get(&l->copy, name, &txn, e);

	if (rc == -1 || txn.status != MQ_TXN_OPEN)
		return rc;
	walk = mq_deferred_walk(&l->copy, MQ_LIST_PREPARED, txn.id);
	while ((rc = mq_deferred_next(&walk, &deferred, e)) == 1)
		open.messages += deferred.count;
	memcpy(open.name, name.data, name.size);
	open.opened_us = txn.time_us;
	open.unsealed = txn.unsealed;
	mq_buf_add(l->open, &open, sizeof(open));
	return rc;
}

static int
list_open(void *arg, struct mq_error *e)
{
	struct listing *const l = arg;
	struct mq_decoder d = { 0 };

	if (l->store->damage.status != 0) {
		*e = l->store->damage;
		return -1;
	}
	mq_buf_clear(l->open);
	if (mq_store_copy_state(l->store, &l->copy, e) == -1 ||
	    mq_state_list(&l->copy, MQ_KIND_TRANSACTION, &l->names, e) == -1)
		return -1;
	for (d.rest = mq_buf_bytes(&l->names); mq_decoder_more(&d);)
		if (add_if_open(l, mq_decode_string(&d), e) == -1)
			return -1;
	return mq_buf_check(l->open, e);
}

int
mq_transaction_order(const void *left, const void *right)
{
	const struct mq_transaction *const a = left, *const b = right;

	if (a->opened_us == b->opened_us)
		return strcmp(a->name, b->name);
	return a->opened_us < b->opened_us ? -1 : 1;
}

int
mq_local_txn_list(struct mq *mq, struct mq_buf *open, struct mq_error *e)
{
	struct listing l = { &mq->store, .open = open };
	const int rc = mq_broker_read(mq, list_open, &l, e);

	mq_state_free(&l.copy);
	mq_buf_free(&l.names);
	mq_buf_sort(open, sizeof(struct mq_transaction), mq_transaction_order);
	return rc;
}
