/*
 * A state rebuilt from the log while verifying every message, for comparison
 * with the store's own state.
 */
#ifndef MQ_STORE_CHECK_CHECK_STATE_H
#define MQ_STORE_CHECK_CHECK_STATE_H

#include "log/messages.h"
#include "store/store.h"

/* Initialize with zeros, and then set store and optionally report_gaps. */
struct mq_check_state {
	struct mq_store *store;
	bool report_gaps; /* tell the observer which offsets are missing */
	struct mq_state state;
	struct mq_tail_state tail;
	struct mq_unpacker unpacker;
};

/* The frame callback for mq_verify_log; arg is a struct mq_check_state. */
int mq_check_state_frame(void *arg, const struct mq_frame *frame,
    struct mq_error *e);

/*
 * Tell the observer that offsets from first up to next of head's queue are
 * lost.
 */
void mq_check_state_report_loss(const struct mq_check_state *check,
    const struct mq_batch_head *head, uint64_t first, uint64_t next);
void mq_check_state_free(struct mq_check_state *check);

#endif
