/*
 * The work frame, whose records change timers, transactions and in-flight
 * ranges.
 *
 * Most records remove something, so packing cannot drop a work frame by itself:
 * what it removed could come back in a replay.  Instead, mq-gc periodically
 * writes a work snapshot, which is one frame that lists everything that remains
 * (see work_snapshot.h).  Every work frame before that one is garbage.
 */
#ifndef MQ_STORE_STATE_WORK_RECORDS_H
#define MQ_STORE_STATE_WORK_RECORDS_H

#include "store/state/deferred.h"
#include "store/state/inflight.h"

enum mq_work_kind {
	MQ_WORK_SNAPSHOT = 1, /* starts a snapshot: forget everything before */
	MQ_WORK_DEFER,	      /* lists a deferred frame; "hold" in dumps */
	MQ_WORK_RELEASE,
	MQ_WORK_TRANSACTION,
	/* Selects the group and queue for the runs that follow. */
	MQ_WORK_INFLIGHT,
	MQ_WORK_RUN
};

struct mq_work_record {
	enum mq_work_kind kind;
	struct mq_bytes name; /* of a transaction, or of a group */
	union {
		/* A release uses only generation, due_us and position. */
		struct mq_deferred deferred;

		struct mq_txn_state txn;
		struct {
			struct mq_bytes topic;
			struct mq_queue_id queue;
			uint64_t next_offset;
			int64_t clock_us; /* only in a snapshot; 0 for none */
			uint64_t skew_us; /* only in a snapshot */
		} inflight;
		struct mq_run run;
	};
};

void mq_work_encode(const struct mq_work_record *r, struct mq_buf *body);

/* Parse the next record of the frame's body.  Returns 1, or 0 at its end. */
int mq_work_next(const struct mq_frame *frame, struct mq_decoder *body,
    struct mq_work_record *r, struct mq_error *e);

struct mq_work_state {
	uint64_t base_position; /* of the last work snapshot, or 0 */
	uint64_t base_bytes;
	uint64_t later_bytes; /* size of the work frames since then */
	/* In-flight records created since then; gives each its id. */
	uint64_t inflight_ids;
};

int mq_work_get(struct mq_state *state, struct mq_work_state *work,
    struct mq_error *e);
int mq_work_apply(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e);

#endif
