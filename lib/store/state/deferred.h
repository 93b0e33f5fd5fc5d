/* Messages that wait outside any queue, for their time or for their
 * transaction.  A held frame is a messages frame without offsets; its release
 * copies the body into a real one. */
#ifndef MQ_STORE_STATE_DEFERRED_H
#define MQ_STORE_STATE_DEFERRED_H

#include "log/messages.h"
#include "store/state/tree.h"

/* A held frame has this in place of an offset if it waits for a duration, and
 * not until a date. */
#define MQ_HELD_RELATIVE 1

/* What the state knows of a held frame. */
struct mq_held {
	uint64_t position;
	uint64_t generation;
	uint64_t transaction; /* 0 if it waits only for its time */
	int64_t due_us;	      /* never below 0 */
	uint32_t count, size;
};

/* The fields that come before those of a messages frame. */
void mq_held_head_encode(const struct mq_held *held, struct mq_buf *fields);

/* Sets *inner to the frame as if it were one of messages, at the same place. */
int mq_held_decode(const struct mq_frame *frame, struct mq_held *held,
    struct mq_batch_head *head, struct mq_frame *inner, struct mq_error *e);

/* The sum of a topic's timers, which can be read without the lock. */
struct mq_timers {
	uint64_t messages;
	int64_t first_due_us; /* MQ_NEVER if there are none */
};

int mq_timers_get(struct mq_state *state, uint64_t generation,
    struct mq_timers *timers, struct mq_error *e);

/* Many go in faster if they are in the order of a walk. */
int mq_held_add(struct mq_state *state, const struct mq_held *held,
    size_t count, struct mq_error *e);

/* What tells that a topic has relative delays from a wrong clock.  Only the
 * first word comes from the log; without the others, such delays start anew. */
struct mq_delays {
	int64_t newest_us; /* none was stored later than this */

	/* When that was first seen to be in the future, and where the log then
	 * ended; 0 if it has not been. */
	int64_t noticed_us;
	uint64_t noticed_position;

	int64_t review_us; /* when the next of them will have run its length */
};

int mq_delays_get(struct mq_state *state, uint64_t generation,
    struct mq_delays *delays, struct mq_error *e);
int mq_delays_put(struct mq_state *state, uint64_t generation,
    const struct mq_delays *delays, struct mq_error *e);

/* Take account of a relative delay that was stored at that time. */
int mq_delays_note(struct mq_state *state, uint64_t generation, int64_t time_us,
    struct mq_error *e);

/* Returns 1 if it is still waiting, otherwise 0. */
int mq_held_waits(struct mq_state *state, const struct mq_held *held,
    struct mq_error *e);

/* Remove a topic's timers up to this one, in the order they fall due. */
int mq_timers_remove(struct mq_state *state, uint64_t generation,
    int64_t due_us, uint64_t position, struct mq_error *e);

/* Start a walk of one list, or with 0 of every list; then get from it 1 with
 * the next held frame, or 0.  Timers come as they fall due, and a transaction's
 * frames as they were written. */
struct mq_items mq_held_walk(struct mq_state *state, enum mq_list_kind kind,
    uint64_t owner);
int mq_held_next(struct mq_items *items, struct mq_held *held,
    struct mq_error *e);

/* Returns 1 if an open transaction has a message for this generation. */
int mq_held_has_prepared(struct mq_state *state, uint64_t generation,
    struct mq_error *e);

enum mq_txn_status {
	MQ_TXN_OPEN,
	MQ_TXN_COMMITTED,
	MQ_TXN_ABORTED
};

struct mq_txn_state {
	uint64_t id; /* the position of the frame that opened it */
	uint64_t status;
	uint64_t unsealed; /* producers that have not reached their end */
	uint64_t messages; /* from those that have */
	int64_t time_us;   /* when it was opened, or decided */
};

int mq_txn_get(struct mq_state *state, struct mq_bytes name,
    struct mq_txn_state *txn, struct mq_error *e);

/* Once it is decided, its frames no longer wait. */
int mq_txn_put(struct mq_state *state, struct mq_bytes name,
    const struct mq_txn_state *txn, struct mq_error *e);

#endif
