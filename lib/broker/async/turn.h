/* Putting many writes into one unit of the log, so that they share the lock,
 * the system calls and a flush.  The engine and mq_perform both write through
 * this.
 *
 * The usual reasons to refuse an append are found before it has added anything,
 * and the unit then goes on without it.  Any other failure discards the unit,
 * which is built again with half as many writes, until the one at fault is
 * alone.  That also separates a write from an earlier one whose frames it must
 * read from the log. */
#ifndef MQ_BROKER_ASYNC_TURN_H
#define MQ_BROKER_ASYNC_TURN_H

#include "broker/broker.h"

enum mq_turn_outcome {
	MQ_TURN_STORED,
	MQ_TURN_REFUSED,
	MQ_TURN_STOPPED,   /* see mq_op_is_stopped */
	MQ_TURN_HELD,	   /* it must be tried again later */
	MQ_TURN_UNFINISHED /* some of its acknowledgements need another unit */
};

/* An operation, or a unit of them, on its way into the log.  It starts as zeros
 * apart from op.  The owner frees its failure. */
struct mq_turn_write {
	struct mq_op *op;
	TAILQ_ENTRY(mq_turn_write) link;

	enum mq_turn_outcome outcome;
	struct mq_durability durability;

	/* Why it was refused.  One that was stored may have a failure too,
	 * which is to be reported once the write is durable. */
	struct mq_error *failure;

	/* Whether it is held on its own account, and has marked its channel as
	 * held.  It lacks so many replicas with room for so many bytes or, if
	 * wanted is 0, its topic's table of unique ids is being updated. */
	bool holds;
	uint32_t wanted;
	uint64_t bytes;

	/* As in struct mq_ack_request.  A failure of an earlier unit is kept.
	 */
	size_t acks_done, acks_reached;
	bool keeps_failure;
};

TAILQ_HEAD(mq_turn_writes, mq_turn_write);

/* Write one unit with some of the first writes in the list, which is left as it
 * is, and set *count to their number.  Each of them then has an outcome.  After
 * a failure, *count writes have failed with that error; or, if *count is 0, the
 * store could not be written at all.  The first call sets mq->turn. */
int mq_turn_write(struct mq *mq, struct mq_turn_writes *writes, size_t *count,
    struct mq_error *e);

/* Accepts NULL. */
void mq_turn_close(struct mq_turn *turn);

#endif
