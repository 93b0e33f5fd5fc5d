/* The waits that follow a write: first for the flusher, and then for replicas.
 *
 * A round shows only that the log is durable as the flusher found it.  So
 * before anything is acknowledged, the view is refreshed, which sets the
 * handle's flush_error if a recovery has cut off its last frame. */
#include "broker/async/engine_state.h"
#include "broker/produce/quorum.h"
#include "log/error_codes.h"
#include "store/replica/election.h"

#define RETRY_US (5 * MQ_MS)

/* How long MQ_FLUSH_ASYNC allows a write to stay unflushed. */
#define PROMISE_US (500 * MQ_MS)

static struct mq_durable_wait *
take_first(struct mq_durable_waits *waits, uint64_t last_round)
{
	struct mq_durable_wait *const wait = TAILQ_FIRST(waits);

	if (wait == NULL || wait->round > last_round)
		return NULL;
	TAILQ_REMOVE(waits, wait, link);
	return wait;
}

static void
fail_waits(struct mq_local *l, struct mq_durable_waits *waits,
    uint64_t last_round, const struct mq_error *e)
{
	struct mq_durable_wait *wait;

	while ((wait = take_first(waits, last_round)) != NULL)
		wait->done(l->async, wait, e);
}

static void
acknowledge(struct mq_local *l, struct mq_durable_wait *wait)
{
	struct mq_store *const store = &l->opening->mq->store;

	if (wait->written.frame.end > store->acknowledged.end)
		store->acknowledged = wait->written.frame;
	wait->done(l->async, wait, NULL);
}

static int64_t
timeout_of(const struct mq_local *l, const struct mq_durable_wait *wait)
{
	return wait->timeout_us != 0 ? wait->timeout_us :
				       l->async->options.timeout_us;
}

/* Returns 1 if the write must wait for replicas. */
static int
needs_replicas(struct mq_store *store, const struct mq_durable_wait *wait,
    struct mq_error *e)
{
	const int leadership = mq_store_leadership(store, e);

	if (leadership == -1)
		return -1;
	return wait->written.frame.end != 0 &&
	    (wait->durability.replicas > 0 || leadership != MQ_UNELECTED);
}

static void
await_replicas(struct mq_local *l, struct mq_durable_wait *wait)
{
	struct mq_error e;
	const int rc = needs_replicas(&l->opening->mq->store, wait, &e);

	if (rc == -1) {
		wait->done(l->async, wait, &e);
	} else if (rc == 0) {
		acknowledge(l, wait);
	} else {
		wait->deadline_us = mq_clock_steady_us() + timeout_of(l, wait);
		TAILQ_INSERT_TAIL(&l->replicating, wait, link);
		l->check_replicas = true;
	}
}

/* Promise a flush in this round, unless an earlier promise is overdue.  Writes
 * must then wait for the disk, or a power cut could lose any number of them. */
static bool
promise_flush(struct mq_local *l, uint64_t round)
{
	struct mq_promise *const first = &l->promises[0],
				 *const second = &l->promises[1];
	const int64_t now_us = mq_clock_steady_us();

	if (first->round <= l->flushed) {
		*first = second->round > l->flushed ?
		    *second :
		    (struct mq_promise){ round, now_us };
		second->round = 0;
	}
	if (now_us - first->since_us > PROMISE_US)
		return false;
	if (round > first->round && second->round == 0)
		second->since_us = now_us;
	if (round > first->round)
		second->round = round;
	return true;
}

void
mq_durable_await(struct mq_async *async, struct mq_opening *opening,
    struct mq_durable_wait *wait)
{
	struct mq_local *const l = async->state;
	struct mq_store *const store = &opening->mq->store;
	struct mq_error e;

	wait->round = mq_flusher_next_round(&l->flusher);
	if (opening->failure.status != 0) {
		wait->done(async, wait, &opening->failure);
	} else if (wait->durability.flush == MQ_FLUSH_ASYNC &&
	    !promise_flush(l, wait->round)) {
		TAILQ_INSERT_TAIL(&l->flushing, wait, link);
	} else if (wait->durability.flush == MQ_FLUSH_SYNC) {
		/* Their disks can then work at the same time as ours. */
		if (store->view == MQ_VIEW_SHARED &&
		    needs_replicas(store, wait, &e) == 1)
			mq_control_want_sync(store->control,
			    wait->written.frame.end);
		TAILQ_INSERT_TAIL(&l->flushing, wait, link);
	} else if (mq_broker_require_flush(opening->mq, wait->durability.flush,
		       &e) == -1) {
		wait->done(async, wait, &e);
	} else {
		await_replicas(l, wait);
	}
}

void
mq_durable_request(struct mq_local *l)
{
	struct mq *const mq = l->opening->mq;

	if (!TAILQ_EMPTY(&l->flushing))
		mq_flusher_request(&l->flusher,
		    TAILQ_LAST(&l->flushing, mq_durable_waits)->round);
	if (mq->flush_due_us != MQ_NEVER)
		mq_flusher_schedule(&l->flusher, mq->flush_due_us);
	mq->flush_due_us = MQ_NEVER;
}

/* Returns true if the view is shared and the opening has not failed.  Otherwise
 * fails the given waits, unless they can be tried again. */
static bool
refresh_for(struct mq_local *l, struct mq_durable_waits *waits,
    uint64_t last_round)
{
	struct mq_error e;
	const int rc = mq_quorum_refresh(&l->opening->mq->store, &e);

	if (mq_opening_report(l->async, l->opening, rc == -1 ? &e : NULL))
		return false;
	if (rc == -1 && e.code == MQ_WOULD_WAIT)
		mq_local_due(l, mq_clock_steady_us() + RETRY_US);
	else if (rc == -1)
		fail_waits(l, waits, last_round, &e);
	return rc == 0;
}

static void
end_flush_waits(struct mq_local *l)
{
	struct mq_store *const store = &l->opening->mq->store;
	struct mq_durable_wait *wait;

	store->in_place_us = 0; /* look at the files again */
	if (!refresh_for(l, &l->flushing, l->succeeded))
		return;
	l->flushed = l->succeeded;
	if (store->control->flushed >= store->unflushed.end)
		store->unflushed.end = 0;
	while ((wait = take_first(&l->flushing, l->flushed)) != NULL)
		await_replicas(l, wait);
}

/* Whether the replicas cannot confirm one write before they confirm another. */
static bool
needs_no_less(const struct mq_durable_wait *a, const struct mq_durable_wait *b)
{
	return a->written.histories == b->written.histories &&
	    a->written.frame.end >= b->written.frame.end &&
	    a->durability.replicas >= b->durability.replicas &&
	    (a->durability.flush == MQ_FLUSH_SYNC ||
		b->durability.flush != MQ_FLUSH_SYNC);
}

static void
check_replica_waits(struct mq_local *l, int64_t now_us)
{
	struct mq_durable_waits waits = TAILQ_HEAD_INITIALIZER(waits);
	struct mq_durable_wait *wait, confirmed = { 0 };
	const struct mq_durable_wait *unconfirmed = NULL;
	struct mq_error e;

	TAILQ_CONCAT(&waits, &l->replicating, link);
	l->replicas_due_us = MQ_NEVER;
	while ((wait = take_first(&waits, UINT64_MAX)) != NULL) {
		const bool late = now_us >= wait->deadline_us;
		int rc = 0;

		if (needs_no_less(&confirmed, wait))
			rc = 1;
		else if (late || unconfirmed == NULL ||
		    !needs_no_less(wait, unconfirmed))
			rc = mq_quorum_confirmed(l->opening->mq,
			    wait->durability, &wait->written,
			    late ? timeout_of(l, wait) : -1, &e);
		if (rc == 1) {
			confirmed = *wait;
			acknowledge(l, wait);
		} else if (rc == -1) {
			wait->done(l->async, wait, &e);
		} else {
			unconfirmed = wait;
			l->replicas_due_us = mq_sooner(l->replicas_due_us,
			    wait->deadline_us);
			TAILQ_INSERT_TAIL(&l->replicating, wait, link);
		}
	}
}

static void
end_replica_waits(struct mq_local *l)
{
	const struct mq_store *const store = &l->opening->mq->store;
	const int64_t now_us = mq_clock_steady_us();
	struct mq_error e;

	if (l->check_replicas || !l->replica_watch.armed ||
	    now_us >= l->replicas_due_us) {
		uint32_t seen;

		if (!refresh_for(l, &l->replicating, UINT64_MAX))
			return;
		seen = store->control->acks;
		l->check_replicas = false;
		check_replica_waits(l, now_us);
		if (!TAILQ_EMPTY(&l->replicating) &&
		    store->view == MQ_VIEW_SHARED &&
		    mq_replica_watch_arm(&l->replica_watch, store->control,
			seen, &e) == -1)
			fail_waits(l, &l->replicating, UINT64_MAX, &e);
	}
	if (!TAILQ_EMPTY(&l->replicating))
		mq_local_due(l, l->replicas_due_us);
}

void
mq_durable_take_news(struct mq_local *l, const struct mq_flusher_news *news)
{
	l->succeeded = mq_max(l->succeeded, news->succeeded);
	/* After a failed sync, refreshing would begin a recovery. */
	if (news->stopped && l->opening->failure.status == 0)
		l->opening->failure = news->error;
	if (l->opening->failure.status != 0)
		return;
	if (l->succeeded > l->flushed)
		end_flush_waits(l);
	if (news->failed > l->succeeded)
		fail_waits(l, &l->flushing, news->failed, &news->error);
}

void
mq_durable_run(struct mq_local *l)
{
	mq_durable_request(l);
	if (l->succeeded > l->flushed)
		end_flush_waits(l);
	if (!TAILQ_EMPTY(&l->replicating) && l->opening->failure.status == 0)
		end_replica_waits(l);
	/* The end of one wait may have begun another. */
	mq_durable_request(l);
	if (l->check_replicas && !TAILQ_EMPTY(&l->replicating))
		mq_local_due(l, mq_clock_steady_us() + RETRY_US);
}

int
mq_durable_check_last(struct mq_local *l, struct mq_error *e)
{
	struct mq_store *const store = &l->opening->mq->store;

	store->no_wait = false;
	if (mq_store_refresh(store, e) == -1)
		return -1;
	*e = store->flush_error;
	return e->status != 0 && e->code != MQ_NOT_PRIMARY ? -1 : 0;
}

static void
record_loss(struct mq_local *l, const struct mq_error *failure)
{
	if (l->loss_count == MQ_LOSSES_KEPT) {
		l->losses[1][0] = l->losses[0][0];
		memmove(l->losses, l->losses + 1,
		    --l->loss_count * sizeof(*l->losses));
	}
	l->losses[l->loss_count][0] = l->flushed;
	l->losses[l->loss_count++][1] = mq_flusher_next_round(&l->flusher);
	l->last_loss = *failure;
	if (l->promised_round > l->flushed)
		l->broken_promise = *failure;
	mq_notice(&l->async->options.observer, "%s", failure->what);
}

/* A failover cuts off only what was not acknowledged, and a store that has been
 * replaced is gone with or without a flush.  So neither breaks a promise. */
void
mq_durable_abandon(struct mq_local *l, const struct mq_error *failure)
{
	if (failure->code != MQ_NOT_PRIMARY && failure->code != MQ_REPLACED)
		record_loss(l, failure);
	l->succeeded = l->flushed = mq_flusher_next_round(&l->flusher);
	fail_waits(l, &l->flushing, UINT64_MAX, failure);
	fail_waits(l, &l->replicating, UINT64_MAX, failure);
}

bool
mq_durable_is_lost(const struct mq_local *l, uint64_t round)
{
	for (size_t i = l->loss_count; i > 0 && round <= l->losses[i - 1][1];
	     i--)
		if (round > l->losses[i - 1][0])
			return true;
	return false;
}
