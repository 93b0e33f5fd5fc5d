/* mq_perform for a directory.  It writes as the engine does, and waits as the
 * calls of mq.h do. */
#include <stdlib.h>

#include "async/async.h"
#include "broker/async/turn.h"
#include "broker/consume/direct_read.h"
#include "broker/produce/quorum.h"
#include "log/error_codes.h"

static int
store_write(struct mq *mq, struct mq_turn_write *w, struct mq_error *e)
{
	struct mq_turn_writes writes = TAILQ_HEAD_INITIALIZER(writes);
	size_t count;

	TAILQ_INSERT_TAIL(&writes, w, link);
	do {
		if (mq_turn_write(mq, &writes, &count, e) == -1) {
			w->op->in_doubt = e->code == MQ_IN_DOUBT ||
			    w->acks_done > 0;
			return -1;
		}
		if (w->outcome == MQ_TURN_HELD &&
		    mq_quorum_wait_attached(mq, w->wanted, w->bytes, e) == -1)
			return -1;
	} while (w->outcome == MQ_TURN_HELD ||
	    w->outcome == MQ_TURN_UNFINISHED);
	return 0;
}

static int
perform_write(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	struct mq_turn_write w = { op,
		.durability = { op->flush, op->replicas } };
	int rc = op->type == MQ_OP_FLUSH ? 0 : store_write(mq, &w, e);

	if (rc == 0 && w.outcome == MQ_TURN_STORED) {
		if ((op->type == MQ_OP_FLUSH &&
			mq_store_refresh(&mq->store, e) == -1) ||
		    mq_broker_make_durable(mq, w.durability, e) == -1)
			rc = -1;
		op->in_doubt = rc == -1;
		if (rc == 0 && w.durability.flush == MQ_FLUSH_ASYNC)
			op->internal.unflushed = mq->store.written.frame;
	}
	if (rc == 0 && w.failure != NULL) {
		*e = *w.failure;
		rc = -1;
	}
	free(w.failure);
	return rc;
}

int
mq_local_perform(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	struct mq_channel *const channel = op->channel;
	const int64_t timeout_us = mq->store.timeout_us;
	int rc;

	op->channel = NULL;
	if (op->timeout_us != 0)
		mq->store.timeout_us = op->timeout_us;
	rc = mq_op_is_write(op) ? perform_write(mq, op, e) :
				  mq_perform_read(mq, op, e);
	mq->store.timeout_us = timeout_us;
	op->channel = channel;
	return rc;
}
