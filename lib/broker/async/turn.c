#include "broker/async/turn.h"

#include <errno.h>
#include <stdlib.h>

#include "async/async.h"
#include "broker/async/appends.h"
#include "broker/async/indexer.h"
#include "broker/group/seek.h"
#include "broker/lease/ack.h"
#include "broker/produce/quorum.h"
#include "store/reserve.h"

/* A unit takes no further write once it has this many, or this many bytes, so
 * that the lock is not held for long. */
#define UNIT_WRITES 8192
#define UNIT_BYTES (2 * MQ_MIB)

/* A decision is kept until the unit is written, as that reads through it. */
struct kept_decision {
	struct mq_decision decision;
	struct kept_decision *next;
};

struct mq_turn {
	struct mq *mq;
	struct mq_appends appends;
	struct mq_indexer indexer;
	struct kept_decision *decisions;
	size_t limit; /* on the writes in the next unit */

	/* The current call. */
	struct mq_turn_writes *writes;
	struct mq_write write;
	bool released; /* due timers were released, or had to be left */
	uint64_t
	    release;	/* as in struct mq_append_needs, for the first write */
	size_t count;	/* the writes that the last build reached */
	uint64_t bytes; /* of its appends */
	bool ended;	/* it may take no further write */

	/* How many replicas are attached and have room for checked_bytes, or -1
	 * if that is not known. */
	int attached;
	uint64_t checked_bytes;
};

static int
set_failure(struct mq_turn_write *w, struct mq_error *e)
{
	if (w->failure == NULL && (w->failure = malloc(sizeof(*e))) == NULL)
		return mq_fail(e, errno, "report an operation's error");
	*w->failure = *e;
	return 0;
}

/* Report an error that stops nothing from being stored, unless the write is a
 * unit of operations, which must then fail as a whole. */
static int
fail_later(struct mq_turn_write *w, struct mq_error *e)
{
	return w->op->with != NULL ? -1 : set_failure(w, e);
}

static int
add_acks(struct mq_turn *t, struct mq_turn_write *w,
    const struct mq_op_ack *ack, struct mq_error *e)
{
	const struct mq_rights_check own = t->mq->rights_check;
	struct mq_ack_request acks;
	int rc = mq_ack_request_init(&acks, t->mq, ack->outcomes, ack->count,
	    e);

	acks.whole = w->op->with != NULL;
	acks.done = w->acks_done;
	if (w->op->rights.allows != NULL)
		t->mq->rights_check = w->op->rights;
	if (rc == 0)
		rc = mq_ack_request_build(&t->mq->store, &acks, e);
	t->mq->rights_check = own;
	mq_ack_request_free(&acks);
	if (rc == -1)
		return -1;
	mq_durability_join(&w->durability, acks.durability);
	t->bytes += acks.reader.effort;
	if ((w->acks_reached = acks.reached) < ack->count) {
		w->outcome = MQ_TURN_UNFINISHED;
		t->ended = true;
	}
	return mq_ack_request_check(&acks, e) == 0 ? 0 : fail_later(w, e);
}

static int
add_decision(struct mq_turn *t, struct mq_turn_write *w,
    const struct mq_op_decide *decide, struct mq_error *e)
{
	struct kept_decision *kept;

	if (t->appends.prepares)
		return mq_refuse(e, EX_USAGE,
		    "transaction %s: a decision cannot follow a prepared append in one unit",
		    decide->transaction);
	if (mq_appends_add_batches(&t->appends, e) == -1)
		return -1;
	if ((kept = malloc(sizeof(*kept))) == NULL)
		return mq_fail(e, errno, "decide transaction %s",
		    decide->transaction);
	mq_decision_init(&kept->decision, t->mq, decide->transaction,
	    decide->commit);
	kept->next = t->decisions;
	t->decisions = kept;
	if (mq_decision_build(&t->mq->store, &kept->decision, e) == -1)
		return -1;
	t->write.producer |= decide->commit;
	mq_durability_join(&w->durability, kept->decision.release.durability);
	return mq_decision_check(&kept->decision, e) == 0 ? 0 :
							    fail_later(w, e);
}

static void
free_decisions(struct mq_turn *t)
{
	struct kept_decision *kept;

	while ((kept = t->decisions) != NULL) {
		t->decisions = kept->next;
		mq_release_free(&kept->decision.release);
		free(kept);
	}
}

static int
add_part(struct mq_turn *t, struct mq_turn_write *w, struct mq_op *part,
    struct mq_error *e)
{
	switch (part->type) {
	case MQ_OP_APPEND:
		t->write.producer = true;
		t->write.accepted = false;
		return mq_appends_take(&t->appends, &part->append, e);
	case MQ_OP_ACK:
		return add_acks(t, w, &part->ack, e);
	case MQ_OP_SET_CURSORS:
		/* The offsets may lie among messages that have been taken. */
		return mq_appends_add_batches(&t->appends, e) == -1 ?
		    -1 :
		    mq_cursors_set(t->mq, &part->queues, &w->durability, e);
	case MQ_OP_DECIDE:
		return add_decision(t, w, &part->decide, e);
	default:
		return 0;
	}
}

/* Returns 1 if enough replicas have room for the unit with this write.  They
 * are counted again only when the unit has doubled. */
static int
has_replicas(struct mq_turn *t, const struct mq_append_needs *needs,
    struct mq_error *e)
{
	const uint64_t bytes = t->bytes + needs->bytes;

	if (needs->durability.replicas == 0)
		return 1;
	if (t->attached == -1 || bytes > t->checked_bytes ||
	    (t->attached < (int64_t)needs->durability.replicas &&
		bytes < t->checked_bytes / 2)) {
		t->checked_bytes = bytes + t->bytes;
		if ((t->attached = mq_quorum_attached(&t->mq->store,
			 t->checked_bytes, e)) == -1)
			return -1;
	}
	return t->attached >= (int64_t)needs->durability.replicas;
}

/* Those behind it in its channel must wait until the caller has acted on this.
 */
static int
refuse(struct mq_turn *t, struct mq_turn_write *w, struct mq_error *e)
{
	w->outcome = MQ_TURN_REFUSED;
	t->ended = w->op->internal.next_in_channel != NULL &&
	    w->op->channel->stops_on_failure;
	return set_failure(w, e);
}

static void
hold(struct mq_turn_write *w, const struct mq_append_needs *needs)
{
	w->outcome = MQ_TURN_HELD;
	w->holds = true;
	w->wanted = needs->awaits_index ? 0 : needs->durability.replicas;
	w->bytes = needs->bytes;
	if (w->op->channel != NULL)
		w->op->channel->internal.held = true;
}

/* Undo the last build's holds, as its unit was not written. */
static void
undo_holds(const struct mq_turn *t)
{
	struct mq_turn_write *w = TAILQ_FIRST(t->writes);

	for (size_t i = 0; i < t->count; i++, w = TAILQ_NEXT(w, link)) {
		if (w->holds && w->op->channel != NULL)
			w->op->channel->internal.held = false;
		w->holds = false;
	}
}

static int
add_write(struct mq_turn *t, struct mq_turn_write *w, struct mq_error *e)
{
	struct mq_op *const op = w->op;
	struct mq_append_needs needs = { .durability = {
					     op->flush, op->replicas } };
	int admitted = 1;

	for (struct mq_op *part = op; part != NULL; part = part->with) {
		if (part->type != MQ_OP_APPEND)
			continue;
		if (mq_appends_check(&t->appends, &part->append, &needs, e) ==
		    -1)
			return mq_error_is_fault(e) ? -1 : refuse(t, w, e);
		admitted = 0;
	}
	if (needs.release != 0 && !t->released) {
		if (--t->count == 0)
			t->release = needs.release;
		t->ended = true;
		return 0;
	}
	if (needs.awaits_index ||
	    (!admitted && (admitted = has_replicas(t, &needs, e)) != 1)) {
		if (admitted == 0)
			hold(w, &needs);
		return admitted;
	}
	mq_durability_join(&w->durability, needs.durability);
	t->bytes += needs.bytes;
	for (struct mq_op *part = op; part != NULL; part = part->with)
		if (add_part(t, w, part, e) == -1)
			return -1;
	t->write.flush_next |= w->durability.flush == MQ_FLUSH_SYNC;
	return 0;
}

static void
reset_write(struct mq_turn_write *w)
{
	w->outcome = MQ_TURN_STORED;
	w->holds = false;
	if (w->acks_done == 0)
		w->durability = (struct mq_durability){ 0 };
	if (!w->keeps_failure) {
		free(w->failure);
		w->failure = NULL;
	}
}

static int
build_turn(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_turn *const t = arg;
	const uint64_t start = store->unit.end;

	undo_holds(t);
	free_decisions(t);
	mq_appends_begin(&t->appends);
	t->write.accepted = true;
	t->ended = t->write.producer = t->write.flush_next = false;
	t->count = 0;
	t->bytes = t->release = 0;
	t->attached = -1;
	for (struct mq_turn_write *w = TAILQ_FIRST(t->writes);
	     w != NULL && !t->ended && t->count < t->limit &&
	     mq_max(t->bytes, store->unit.end - start) < UNIT_BYTES;
	     w = TAILQ_NEXT(w, link)) {
		t->count++;
		reset_write(w);
		if (mq_op_is_stopped(w->op))
			w->outcome = MQ_TURN_STOPPED;
		else if (w->op->channel != NULL &&
		    w->op->channel->internal.held)
			w->outcome = MQ_TURN_HELD;
		else if (add_write(t, w, e) == -1)
			return -1;
	}
	/* Creating a topic must not use the space that is kept for consumers.
	 */
	t->write.producer |= t->appends.creates;
	store->unit.synced |= t->write.flush_next;
	return mq_appends_end(&t->appends, e);
}

static int
release_due(void *arg, struct mq_error *e)
{
	struct mq_turn *const t = arg;
	int64_t next_us = MQ_NEVER;

	return mq_release_due(t->mq, t->release, false, &next_us, e);
}

/* Whether the error would be the same for fewer writes, or leaves it unknown
 * whether they are stored. */
static bool
is_final(const struct mq_turn *t, const struct mq_error *e)
{
	return t->count <= 1 || e->code == MQ_IN_DOUBT ||
	    e->code == MQ_REPLACED || e->code == MQ_WOULD_WAIT;
}

/* As mq_dedupe_write, but an event loop leaves the long work to a thread. */
static int
write_unit(struct mq_turn *t, struct mq_error *e)
{
	struct mq_dedupe *const dedupe = &t->appends.producer.dedupe;
	struct mq_unique_index index;
	int rc;

	if (!t->mq->store.no_wait)
		return mq_dedupe_write(dedupe, t->mq, &t->write, e);
	dedupe->index = &index;
	while ((rc = mq_broker_write(t->mq, &t->write, e)) == -1 &&
	    e->code == MQ_UNIQUES_LATE)
		mq_appends_put_off(&t->appends,
		    mq_indexer_offer(&t->indexer, &index, e) == -1 ? e : NULL);
	dedupe->index = NULL;
	return rc;
}

static int
write_once(struct mq_turn *t, struct mq_error *e)
{
	const bool appends = TAILQ_FIRST(t->writes)->op->type == MQ_OP_APPEND;

	t->write = (struct mq_write){ build_turn, t, .producer = appends };
	t->count = 0;
	t->release = 0;
	if (write_unit(t, e) == -1) {
		undo_holds(t);
		/* Starting a segment failed.  The next write may be allowed
		 * more of the disk. */
		if (t->count == 0 && mq_is_disk_full(e))
			t->count = 1;
		return -1;
	}
	if (t->release == 0)
		return 0;
	t->released = true;
	return mq_broker_read(t->mq, release_due, t, e) == -1 ? -1 : 0;
}

static struct mq_turn *
turn_of(struct mq *mq)
{
	if (mq->turn == NULL &&
	    (mq->turn = calloc(1, sizeof(*mq->turn))) != NULL) {
		mq->turn->mq = mq->turn->appends.producer.mq = mq;
		mq->turn->limit = UNIT_WRITES;
	}
	return mq->turn;
}

int
mq_turn_write(struct mq *mq, struct mq_turn_writes *writes, size_t *count,
    struct mq_error *e)
{
	struct mq_turn *const t = turn_of(mq);
	struct mq_turn_write *w = TAILQ_FIRST(writes);
	int rc;

	*count = 0;
	if (t == NULL)
		return mq_fail(e, errno, "write to store %s",
		    mq->store.dir.path);
	t->writes = writes;
	t->released = false;
	while ((rc = write_once(t, e)) == -1 ? !is_final(t, e) : t->count == 0)
		if (rc == -1)
			t->limit = t->count / 2;
	free_decisions(t);
	mq_appends_trim(&t->appends);
	*count = t->count;
	if (rc == -1)
		return -1;
	t->limit = (size_t)mq_min(2 * t->limit, UNIT_WRITES);
	for (size_t i = 0; i < t->count; i++, w = TAILQ_NEXT(w, link))
		if (w->outcome == MQ_TURN_UNFINISHED) {
			w->acks_done = w->acks_reached;
			w->keeps_failure = w->failure != NULL;
		}
	return 0;
}

void
mq_turn_close(struct mq_turn *turn)
{
	if (turn == NULL)
		return;
	mq_indexer_end(&turn->indexer);
	mq_appends_free(&turn->appends);
	free(turn);
}
