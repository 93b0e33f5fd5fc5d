/*
 * Writing a work snapshot: one work frame that lists all timers, transactions
 * and in-flight ranges, so that packing can drop every earlier work frame.
 */
#ifndef MQ_STORE_STATE_WORK_SNAPSHOT_H
#define MQ_STORE_STATE_WORK_SNAPSHOT_H

#include "store/store.h"

/*
 * Write a work snapshot, if that would free enough to be worthwhile.  Decided
 * transactions are kept for at least window_us, because their unique ids count
 * only while their outcome is known.
 */
int mq_work_snapshot_write(struct mq_store *store, int64_t window_us,
    bool may_use_spare_files, struct mq_error *e);

/* Where the last range that a repair replaced with padding ends, or 0. */
struct mq_loss {
	uint64_t end;
	/* Likewise, of ranges that may have held a work frame. */
	uint64_t work_end;
};

/*
 * At the end of a repair, with the write lock still held, write a work snapshot
 * that agrees with what is left of the log.  The observer is told what changed.
 */
int mq_work_snapshot_after_repair(struct mq_store *store,
    const struct mq_loss *loss, struct mq_error *e);

#endif
