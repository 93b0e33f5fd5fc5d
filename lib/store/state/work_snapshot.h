/* Saying again all that the work frames add up to, so that they can go. */
#ifndef MQ_STORE_STATE_WORK_SNAPSHOT_H
#define MQ_STORE_STATE_WORK_SNAPSHOT_H

#include "store/store.h"

/* It does nothing unless that would free enough to be worth the writing.  The
 * unique ids of a transaction count only while its outcome is known, so that is
 * kept for at least the window. */
int mq_store_restate(struct mq_store *store, int64_t window_us,
    bool may_use_spares, struct mq_error *e);

/* Where the last padding that a repair has left ends, or 0. */
struct mq_loss {
	uint64_t end;
	uint64_t work_end; /* of such as may have been a work frame */
};

/* At the end of a repair, with the write lock still held: restate the work so
 * that it agrees with what is left of the log, and tell the observer how. */
int mq_store_restate_intact(struct mq_store *store, const struct mq_loss *loss,
    struct mq_error *e);

#endif
