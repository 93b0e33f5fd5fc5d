/* The engine of mq_submit.h for a directory.
 *
 *   engine.c       running the parts, and opening and reopening the store
 *   write_queue.c  the writes that wait for the lock or for replicas to attach
 *   turn.c         putting many writes into one unit of the log
 *   appends.c      the appends among them, which it merges by topic
 *   sequence.c     the sequences of those appends
 *   durable.c      the writes that wait for a flush or for replicas
 *   replica_watch.c  the thread that waits for replicas to report
 *   indexer.c      the thread for long updates of the tables of unique ids
 *   flusher.c      the thread that opens the store and flushes it
 *
 * The reads are in ../reads.  Everything but the threads' own functions runs in
 * the caller's thread, on a handle that never waits: a call that would fails
 * with MQ_WOULD_WAIT. */
#ifndef MQ_BROKER_ASYNC_ENGINE_H
#define MQ_BROKER_ASYNC_ENGINE_H

#include "async/async.h"
#include "broker/broker.h"

/* One opening of the store.  It lasts until it has failed and has no users. */
struct mq_opening {
	struct mq *mq;
	size_t users;
	uint64_t number; /* counts the engine's openings, from 1 */

	/* If its status is set, the store was replaced or a flush failed.
	 * Nothing may then be written through this handle. */
	struct mq_error failure;
};

/* Returns the current opening, or NULL with an error.  The code MQ_WOULD_WAIT
 * means that the store is being opened, and that the engine will run again when
 * that is over.  The result is valid until the end of this run, unless held. */
struct mq_opening *mq_opening_get(struct mq_async *async, struct mq_error *e);

void mq_opening_hold(struct mq_opening *opening);
void mq_opening_release(struct mq_opening *opening);

/* Call this with any error from the opening's handle.  If the error means that
 * the store must be opened again, it becomes opening->failure, and the engine
 * runs again soon.  Returns true if the opening has failed.  e may be NULL. */
bool mq_opening_report(struct mq_async *async, struct mq_opening *opening,
    const struct mq_error *e);

/* A wait for something that has been written to become durable. */
struct mq_durable_wait {
	struct mq_written written;
	struct mq_durability durability;
	int64_t timeout_us; /* for replicas; 0 for the handle's */

	/* Called once, with NULL or an error, perhaps before mq_durable_await
	 * returns. */
	void (*done)(struct mq_async *async, struct mq_durable_wait *wait,
	    const struct mq_error *failure);

	TAILQ_ENTRY(mq_durable_wait) link;
	uint64_t round; /* the flusher's first round that covers it */
	int64_t deadline_us;
};

/* As mq_broker_make_durable, without blocking.  Call it during a run. */
void mq_durable_await(struct mq_async *async, struct mq_opening *opening,
    struct mq_durable_wait *wait);

#endif
