/*
 * Deferred messages, which wait outside any queue: delayed messages wait for
 * their time, and prepared ones for their transaction's outcome.  They are
 * stored in a deferred frame ("held" in mq-store(5)), which is like a messages
 * frame without offsets.  Releasing them copies the body into a real messages
 * frame.
 */
#ifndef MQ_STORE_STATE_DEFERRED_H
#define MQ_STORE_STATE_DEFERRED_H

#include "log/messages.h"
#include "store/state/tree.h"

/*
 * The first_offset of a deferred frame whose delay was given as a duration
 * rather than as a date.
 */
#define MQ_DEFERRED_RELATIVE 1

/* What the state records about a deferred frame. */
struct mq_deferred {
	uint64_t position;
	uint64_t generation;
	uint64_t transaction; /* 0 if it is only delayed */
	int64_t due_us;	      /* never negative */
	uint32_t count, size;
};

/* Encode the head fields that precede those of a messages frame. */
void mq_deferred_head_encode(const struct mq_deferred *deferred,
    struct mq_buf *fields);

/*
 * Decode a deferred frame.  *inner is set to the same frame without the extra
 * head fields, so that it can be unpacked like a messages frame.
 */
int mq_deferred_decode(const struct mq_frame *frame,
    struct mq_deferred *deferred, struct mq_batch_head *head,
    struct mq_frame *inner, struct mq_error *e);

/*
 * A summary of a topic's delayed messages, which can be read without the lock.
 */
struct mq_timers {
	uint64_t messages;
	int64_t first_due_us; /* MQ_NEVER if there are none */
};

int mq_timers_get(struct mq_state *state, uint64_t generation,
    struct mq_timers *timers, struct mq_error *e);

/*
 * Add deferred frames to the state.  This is faster if they are in the order
 * that mq_deferred_next returns.
 */
int mq_deferred_add(struct mq_state *state, const struct mq_deferred *deferred,
    size_t count, struct mq_error *e);

/*
 * Detects that a topic has relative delays that were stored under a clock that
 * was ahead.  Only newest_us is derived from the log.  If the other fields are
 * lost, those delays start over.
 */
struct mq_delays {
	int64_t newest_us; /* when the latest such delay was stored */

	/*
	 * When newest_us was first seen to be in the future, and the end of the
	 * log at that moment; 0 if that has not happened.
	 */
	int64_t noticed_us;
	uint64_t noticed_position;

	/* When the next of those delays will have run its full length. */
	int64_t review_us;
};

int mq_delays_get(struct mq_state *state, uint64_t generation,
    struct mq_delays *delays, struct mq_error *e);
int mq_delays_put(struct mq_state *state, uint64_t generation,
    const struct mq_delays *delays, struct mq_error *e);

/* Record that a relative delay was stored at time_us. */
int mq_delays_record(struct mq_state *state, uint64_t generation,
    int64_t time_us, struct mq_error *e);

/* Returns 1 if the deferred frame has not been released or dropped, else 0. */
int mq_deferred_is_waiting(struct mq_state *state,
    const struct mq_deferred *deferred, struct mq_error *e);

/*
 * Remove a topic's timers in the order in which they are due, up to and
 * including the one with this due time and position.
 */
int mq_timers_remove(struct mq_state *state, uint64_t generation,
    int64_t due_us, uint64_t position, struct mq_error *e);

/*
 * Iterate over the deferred frames of one list, or of all lists if kind and
 * owner are 0.  mq_deferred_next returns 1 with the next frame, or 0 at the
 * end. Delayed frames come in order of due time, and a transaction's in the
 * order written.
 */
struct mq_items mq_deferred_walk(struct mq_state *state, enum mq_list_kind kind,
    uint64_t owner);
int mq_deferred_next(struct mq_items *items, struct mq_deferred *deferred,
    struct mq_error *e);

/* Returns 1 if an open transaction has a message for this topic generation. */
int mq_deferred_has_prepared(struct mq_state *state, uint64_t generation,
    struct mq_error *e);

enum mq_txn_status {
	MQ_TXN_OPEN,
	MQ_TXN_COMMITTED,
	MQ_TXN_ABORTED
};

struct mq_txn_state {
	uint64_t id; /* the position of the frame that opened it */
	uint64_t status;
	uint64_t unsealed; /* producers that have not finished */
	uint64_t messages; /* from the producers that have finished */
	int64_t time_us;   /* when it was opened, or decided */
};

int mq_txn_get(struct mq_state *state, struct mq_bytes name,
    struct mq_txn_state *txn, struct mq_error *e);

/*
 * Store a transaction's state.  If it is decided, this also removes its list of
 * prepared frames.
 */
int mq_txn_put(struct mq_state *state, struct mq_bytes name,
    const struct mq_txn_state *txn, struct mq_error *e);

#endif
