/* The engine's writes, from their submission until they are in the log.
 *
 * A channel may be freed whenever it is idle, so the engine keeps no list of
 * channels.  Each has these fields instead, which its next write is checked
 * against:
 *
 *   store     l->stores, as of its first write
 *   round     the round that covers its last write that awaited no flush
 *   promised  such a write was acknowledged with MQ_FLUSH_ASYNC
 *   held      one of its writes is in l->held, so later ones must follow it
 *   lost      a write has failed because earlier ones may have been lost */
#include <errno.h>
#include <stdlib.h>

#include "broker/async/engine_state.h"
#include "broker/produce/quorum.h"
#include "log/error_codes.h"
#include "store/lock.h"

/* How soon to try a lock again: sooner while its holder makes progress. */
#define RETRY_LEAST_US 200
#define RETRY_MOST_US (20 * MQ_MS)

/* How often to try the held writes again, if they lack replicas or an index. */
#define RETRY_REPLICAS_US (20 * MQ_MS)
#define RETRY_INDEX_US (2 * MQ_MS)

struct queued_write {
	struct mq_turn_write turn; /* first, as the lists are of these */
	struct mq_durable_wait wait;
	int64_t blocked_us, held_us; /* when it began to wait for those, or 0 */
};

static struct queued_write *
take_first(struct mq_turn_writes *writes)
{
	struct mq_turn_write *const w = TAILQ_FIRST(writes);

	if (w != NULL)
		TAILQ_REMOVE(writes, w, link);
	return (struct queued_write *)w;
}

static void
discard(struct queued_write *w)
{
	free(w->turn.failure);
	free(w);
}

static void
finish(struct mq_local *l, struct queued_write *w,
    const struct mq_error *failure)
{
	w->turn.op->in_doubt |= failure != NULL && w->turn.acks_done > 0;
	mq_op_finish(l->async, w->turn.op, failure);
	discard(w);
}

static int64_t
timeout_of(const struct mq_local *l, const struct queued_write *w)
{
	return w->turn.op->timeout_us != 0 ? w->turn.op->timeout_us :
					     l->async->options.timeout_us;
}

/* Returns true, once, if earlier writes of the channel may have been lost. */
static bool
take_loss(const struct mq_local *l, struct mq_channel *channel)
{
	if (!mq_durable_is_lost(l, channel->internal.round))
		return false;
	channel->internal.round = 0;
	channel->internal.promised = false;
	channel->internal.lost = true;
	return true;
}

static void
end_wait(struct mq_async *async, struct mq_durable_wait *wait,
    const struct mq_error *failure)
{
	struct queued_write *const w = MQ_CONTAINER(wait, struct queued_write,
	    wait);
	struct mq_op *const op = w->turn.op;

	op->in_doubt = failure != NULL;
	if (failure != NULL && op->channel != NULL)
		(void)take_loss(async->state, op->channel);
	if (failure == NULL && wait->durability.flush == MQ_FLUSH_ASYNC)
		op->internal.unflushed = wait->written.frame;
	finish(async->state, w, failure != NULL ? failure : w->turn.failure);
}

static void
await_durable(struct mq_local *l, struct queued_write *w)
{
	struct mq_channel *const channel = w->turn.op->channel;
	const enum mq_flush flush = w->turn.durability.flush;
	const uint64_t round = mq_flusher_next_round(&l->flusher);

	if (channel != NULL && channel->internal.store == 0)
		channel->internal.store = l->stores;
	if (channel != NULL && flush != MQ_FLUSH_SYNC &&
	    !mq_durable_is_lost(l, channel->internal.round)) {
		if (channel->internal.round <= l->flushed)
			channel->internal.promised = false;
		channel->internal.round = round;
		channel->internal.promised |= flush == MQ_FLUSH_ASYNC;
	} else if (channel == NULL && flush == MQ_FLUSH_ASYNC) {
		l->promised_round = round;
	}
	w->wait = (struct mq_durable_wait){ l->opening->mq->store.written,
		w->turn.durability, w->turn.op->timeout_us, .done = end_wait };
	mq_durable_await(l->async, l->opening, &w->wait);
}

static void
take_submitted(struct mq_local *l)
{
	struct mq_op *op;

	while ((op = mq_ops_take(&l->async->writes)) != NULL) {
		struct queued_write *const w = malloc(sizeof(*w));
		struct mq_error e;

		if (w == NULL) {
			(void)mq_fail(&e, errno, "queue a write");
			mq_op_finish(l->async, op, &e);
			continue;
		}
		w->turn = (struct mq_turn_write){ .op = op };
		w->blocked_us = w->held_us = 0;
		TAILQ_INSERT_TAIL(&l->arrived, &w->turn, link);
	}
}

static int
check_channel(const struct mq_local *l, const struct mq_op *op,
    struct mq_error *e)
{
	struct mq_channel *const channel = op->channel;

	if (channel == NULL)
		return 0;
	if (channel->keeps_store && channel->internal.store != 0 &&
	    channel->internal.store != l->stores)
		return mq_dir_fail_replaced(&l->opening->mq->store.dir, e);
	if ((channel->internal.promised || op->flush != MQ_FLUSH_NONE) &&
	    take_loss(l, channel)) {
		*e = l->last_loss;
		return -1;
	}
	return 0;
}

static void
check_arrived(struct mq_local *l)
{
	struct queued_write *w;
	struct mq_error e;

	while ((w = take_first(&l->arrived)) != NULL)
		if (check_channel(l, w->turn.op, &e) == -1)
			finish(l, w, &e);
		else
			TAILQ_INSERT_TAIL(&l->ready, &w->turn, link);
}

/* Put one list at the head of another. */
static void
prepend(struct mq_turn_writes *to, struct mq_turn_writes *from)
{
	TAILQ_CONCAT(from, to, link);
	TAILQ_CONCAT(to, from, link);
}

static void
release_held(struct mq_local *l)
{
	for (const struct mq_turn_write *w = TAILQ_FIRST(&l->held); w != NULL;
	     w = TAILQ_NEXT(w, link))
		if (w->op->channel != NULL)
			w->op->channel->internal.held = false;
	prepend(&l->ready, &l->held);
}

void
mq_write_queue_restart(struct mq_local *l)
{
	release_held(l);
	prepend(&l->arrived, &l->ready);
	l->retry_ready_us = 0;
}

static void
hold(struct mq_local *l, struct queued_write *w)
{
	const struct mq *const mq = l->opening->mq;
	const int64_t now_us = mq_clock_steady_us();
	struct mq_error e;

	if (w->held_us == 0)
		w->held_us = now_us;
	if (w->turn.holds && w->turn.wanted > 0 &&
	    now_us - w->held_us >= timeout_of(l, w)) {
		const int count = mq_quorum_attached(&mq->store, w->turn.bytes,
		    &e);

		if (w->turn.op->channel != NULL)
			w->turn.op->channel->internal.held = false;
		if (count != -1)
			(void)mq_quorum_fail_unattached(mq, (uint32_t)count,
			    w->turn.wanted, w->turn.bytes, timeout_of(l, w),
			    &e);
		finish(l, w, &e);
		return;
	}
	if (w->turn.op->channel != NULL)
		w->turn.op->channel->internal.held = true;
	if (TAILQ_EMPTY(&l->held))
		l->retry_held_us = now_us + RETRY_REPLICAS_US;
	if (w->turn.holds && w->turn.wanted == 0)
		l->retry_held_us = mq_sooner(l->retry_held_us,
		    now_us + RETRY_INDEX_US);
	TAILQ_INSERT_TAIL(&l->held, &w->turn, link);
}

static void
act_on_outcome(struct mq_local *l, struct queued_write *w)
{
	w->blocked_us = 0;
	switch (w->turn.outcome) {
	case MQ_TURN_STORED:
		await_durable(l, w);
		break;
	case MQ_TURN_REFUSED:
		finish(l, w, w->turn.failure);
		break;
	case MQ_TURN_STOPPED:
		(void)mq_op_skip_if_stopped(l->async, w->turn.op);
		discard(w);
		break;
	case MQ_TURN_HELD:
		hold(l, w);
		break;
	case MQ_TURN_UNFINISHED: /* it was the last of its unit */
		TAILQ_INSERT_HEAD(&l->ready, &w->turn, link);
		break;
	}
}

/* Fail the writes for which the lock's holder has made no progress for too
 * long, and set the time to try again for the others. */
static void
wait_for_lock(struct mq_local *l)
{
	const struct mq_store *const store = &l->opening->mq->store;
	const int64_t now_us = mq_clock_steady_us();
	const int64_t since_us = store->stall.since_us != 0 ?
	    store->stall.since_us :
	    now_us;
	struct mq_turn_writes writes = TAILQ_HEAD_INITIALIZER(writes);
	struct queued_write *w;
	struct mq_error e;

	TAILQ_CONCAT(&writes, &l->ready, link);
	while ((w = take_first(&writes)) != NULL) {
		if (w->blocked_us == 0)
			w->blocked_us = now_us;
		if (mq_sooner(now_us - since_us, now_us - w->blocked_us) >=
			timeout_of(l, w) &&
		    mq_lock_fail_stalled(store, timeout_of(l, w), &e) == -1)
			finish(l, w, &e);
		else
			TAILQ_INSERT_TAIL(&l->ready, &w->turn, link);
	}
	l->retry_ready_us = now_us +
	    mq_sooner(RETRY_LEAST_US + (now_us - since_us) / 4, RETRY_MOST_US);
}

static void
fail_first(struct mq_local *l, struct mq_turn_writes *writes, size_t count,
    const struct mq_error *e)
{
	struct queued_write *w;

	for (; count > 0 && (w = take_first(writes)) != NULL; count--) {
		if (mq_op_skip_if_stopped(l->async, w->turn.op)) {
			w->turn.op->in_doubt = e->code == MQ_IN_DOUBT;
			discard(w);
			continue;
		}
		w->turn.op->in_doubt = e->code == MQ_IN_DOUBT;
		finish(l, w, e);
	}
}

static void
handle_failure(struct mq_local *l, size_t count, const struct mq_error *e)
{
	if (mq_opening_report(l->async, l->opening, e) &&
	    e->code != MQ_IN_DOUBT)
		return;
	if (e->code == MQ_WOULD_WAIT ||
	    (e->code == EBUSY && l->opening->mq->store.stall.since_us != 0))
		wait_for_lock(l);
	else
		fail_first(l, &l->ready, count > 0 ? count : SIZE_MAX, e);
}

/* A flush at the head of the queue needs no lock.  Returns true if there was
 * one. */
static bool
start_flush(struct mq_local *l)
{
	struct mq_turn_write *const first = TAILQ_FIRST(&l->ready);
	const struct mq_op *const op = first->op;
	struct mq_error e;

	if (op->type != MQ_OP_FLUSH ||
	    (op->channel != NULL && op->channel->internal.held))
		return false;
	if (mq_store_refresh(&l->opening->mq->store, &e) == -1)
		return false; /* the write meets the error too */
	first->durability = (struct mq_durability){ op->flush, op->replicas };
	first->outcome = mq_op_is_stopped(op) ? MQ_TURN_STOPPED :
						MQ_TURN_STORED;
	act_on_outcome(l, take_first(&l->ready));
	return true;
}

static void
write_ready(struct mq_local *l)
{
	struct mq_error e;
	size_t count;

	while (start_flush(l))
		if (TAILQ_EMPTY(&l->ready))
			return;
	if (mq_turn_write(l->opening->mq, &l->ready, &count, &e) == -1)
		handle_failure(l, count, &e);
	else
		while (count-- > 0)
			act_on_outcome(l, take_first(&l->ready));
}

void
mq_write_queue_run(struct mq_local *l)
{
	struct mq_error e;

	take_submitted(l);
	if (!TAILQ_EMPTY(&l->arrived)) {
		if (mq_opening_get(l->async, &e) != NULL)
			check_arrived(l);
		else if (e.code != MQ_WOULD_WAIT)
			fail_first(l, &l->arrived, SIZE_MAX, &e);
	}
	if (l->opening == NULL || l->opening->failure.status != 0)
		return;
	if (!TAILQ_EMPTY(&l->held) && mq_clock_steady_us() >= l->retry_held_us)
		release_held(l);
	if (l->retry_ready_us != 0 && mq_clock_steady_us() >= l->retry_ready_us)
		l->retry_ready_us = 0;
	if (!TAILQ_EMPTY(&l->ready) && l->retry_ready_us == 0)
		write_ready(l);
	if (!TAILQ_EMPTY(&l->ready))
		mq_local_due(l, l->retry_ready_us);
	if (!TAILQ_EMPTY(&l->held))
		mq_local_due(l, l->retry_held_us);
}
