/* The state of the engine for a directory, and the calls between its parts; see
 * engine.h. */
#ifndef MQ_BROKER_ASYNC_ENGINE_STATE_H
#define MQ_BROKER_ASYNC_ENGINE_STATE_H

#include "broker/async/engine.h"
#include "broker/async/flusher.h"
#include "broker/async/replica_watch.h"
#include "broker/async/turn.h"
#include "store/wakeups.h"

#define MQ_LOSSES_KEPT 32

TAILQ_HEAD(mq_durable_waits, mq_durable_wait);

struct mq_local {
	struct mq_async *async;
	struct mq_flusher flusher;
	struct mq_reads *reads;

	struct mq_opening *opening; /* or NULL */
	uint64_t openings;
	uint64_t stores; /* counts the different stores among those */
	uint64_t format_device, format_inode; /* of the last */
	bool is_opening;
	struct mq_error open_failure; /* if its status is set, for this run */

	struct mq_wakeups wakeups; /* of the opening */

	/* When to see whether the handle has written more than so many units.
	 */
	int64_t idle_us;
	uint64_t idle_units;

	/* For write_queue.c: the writes that have yet to be checked against the
	 * opening, that are next for the log, and that are held. */
	struct mq_turn_writes arrived, ready, held;
	int64_t retry_ready_us, retry_held_us;

	/* The last round that a write without a channel has been promised, and
	 * why such a promise was broken, if its status is set. */
	uint64_t promised_round;
	struct mq_error broken_promise;

	/* For durable.c. */
	struct mq_durable_waits flushing, replicating;
	struct mq_replica_watch replica_watch;
	bool check_replicas;	 /* even if none has reported */
	int64_t replicas_due_us; /* the earliest deadline of those waits */

	/* The last round that has succeeded, and the last after which the log
	 * is known to have still held this opening's frames. */
	uint64_t succeeded, flushed;

	/* When the first write with MQ_FLUSH_ASYNC was acknowledged that awaits
	 * the round in progress, and the first that awaits a later one. */
	struct mq_promise {
		uint64_t round;
		int64_t since_us;
	} promises[2];

	/* The rounds whose writes may be lost: those after the first number, up
	 * to the second.  The oldest ranges are merged. */
	uint64_t losses[MQ_LOSSES_KEPT][2];
	size_t loss_count;
	struct mq_error last_loss;
};

/* Have the engine run again by this time. */
static inline void
mq_local_due(struct mq_local *l, int64_t due_us)
{
	l->async->due_us = mq_sooner(l->async->due_us, due_us);
}

/* Take the submitted writes, and write one unit if that is possible. */
void mq_write_queue_run(struct mq_local *l);

/* The opening has failed.  The writes that are not stored wait for the next. */
void mq_write_queue_restart(struct mq_local *l);

/* End the waits for the rounds that are over. */
void mq_durable_take_news(struct mq_local *l,
    const struct mq_flusher_news *news);

/* End the other waits that are over, and call mq_durable_request. */
void mq_durable_run(struct mq_local *l);

/* After the last round: fail if the log has lost the opening's frames. */
int mq_durable_check_last(struct mq_local *l, struct mq_error *e);

/* Pass on to the flusher what this run needs flushed. */
void mq_durable_request(struct mq_local *l);

/* The opening has failed.  Fail every wait, and record what may be lost. */
void mq_durable_abandon(struct mq_local *l, const struct mq_error *failure);

/* Whether a write that awaited this round may have been lost. */
bool mq_durable_is_lost(const struct mq_local *l, uint64_t round);

#endif
