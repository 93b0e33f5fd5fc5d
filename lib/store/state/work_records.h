/* The work frame: records that change timers, transactions and ledgers.
 *
 * Most of them take something away, so none can be packed by itself: what it
 * removed might come back in a replay.  Instead mq-gc now and then restates all
 * that is left in one frame, and every work frame before that one is dead. */
#ifndef MQ_STORE_STATE_WORK_RECORDS_H
#define MQ_STORE_STATE_WORK_RECORDS_H

#include "store/state/deferred.h"
#include "store/state/inflight.h"

enum mq_work_kind {
	MQ_WORK_RESTATE =
	    1, /* forget all: the rest of the frame is the whole */
	MQ_WORK_HOLD,
	MQ_WORK_RELEASE,
	MQ_WORK_TRANSACTION,
	MQ_WORK_LEDGER, /* names the ledger of the runs that follow */
	MQ_WORK_RUN
};

struct mq_work_record {
	enum mq_work_kind kind;
	struct mq_bytes name; /* of a transaction, or of a ledger's group */
	union {
		/* Of a release: generation, due, position. */
		struct mq_held held;

		struct mq_txn_state txn;
		struct {
			struct mq_bytes topic;
			struct mq_queue_id queue;
			uint64_t next_offset;
			int64_t clock_us; /* in a restatement; 0 for none */
			uint64_t skew_us; /* likewise */
		} ledger;
		struct mq_run run;
	};
};

void mq_work_encode(const struct mq_work_record *r, struct mq_buf *body);

/* Take the next record of the frame's body.  Returns 1, or 0 at its end. */
int mq_work_next(const struct mq_frame *frame, struct mq_decoder *body,
    struct mq_work_record *r, struct mq_error *e);

struct mq_work_state {
	uint64_t base_position; /* of the last restatement, or 0 */
	uint64_t base_bytes;
	uint64_t later_bytes; /* of the work frames since */
	uint64_t ledgers;     /* made since, which gives each its id */
};

int mq_work_get(struct mq_state *state, struct mq_work_state *work,
    struct mq_error *e);
int mq_work_derive(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e);

#endif
