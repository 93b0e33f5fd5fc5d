/*
 * The high watermark of a store under mq-elect: the position up to which the
 * whole in-sync set holds the log.  Whichever member is elected next has that
 * much, so readers see nothing beyond it, and a write is acknowledged only once
 * the watermark has passed it.  A primary computes it from its replicas' slots,
 * and sends it to them.
 */
#ifndef MQ_STORE_REPLICA_HIGH_WATERMARK_H
#define MQ_STORE_REPLICA_HIGH_WATERMARK_H

#include "store/store.h"

/*
 * Get the high watermark.  The store must have a view.  The result is
 * UINT64_MAX if the store is not under mq-elect, and 0 if it is unknown, as
 * when the in-sync set does not yet hold a new primary's epoch frame.
 */
int mq_high_watermark_get(const struct mq_store *store,
    uint64_t *high_watermark, struct mq_error *e);

/*
 * Wait until the high watermark is known and has reached position.
 * mq_high_watermark_wait returns 1, or 0 at the deadline.
 * mq_high_watermark_require returns 0, or fails after the store's timeout.
 * With no_wait they do so at once, and the failure has the code MQ_WOULD_WAIT.
 */
int mq_high_watermark_wait(struct mq_store *store, uint64_t position,
    int64_t deadline_us, struct mq_error *e);
int mq_high_watermark_require(struct mq_store *store, uint64_t position,
    struct mq_error *e);

/*
 * Like mq_high_watermark_require, for the holder of the layout lock; it gives
 * up within a second if the store is not the leader.  The log may then have to
 * be truncated rather than confirmed, and truncating needs the layout lock.
 */
int mq_high_watermark_require_soon(struct mq_store *store, uint64_t position,
    struct mq_error *e);

/*
 * Record that these buckets' consumers must be woken when the high watermark
 * next moves.  Call it under the write lock, before committing a unit.
 */
void mq_high_watermark_wake_later(struct mq_control *control,
    const struct mq_buckets *set);

/*
 * A primary calls mq_high_watermark_advance after anything that may let the
 * high watermark move.  A replica calls mq_high_watermark_set with the value
 * that its source sent.  Both need the shared view.
 */
void mq_high_watermark_advance(struct mq_store *store);
void mq_high_watermark_set(struct mq_store *store, uint64_t high_watermark);

/* The highest watermark that one member's progress allows. */
uint64_t mq_high_watermark_allowed(const struct mq_control *control,
    const struct mq_replica_progress *holding);

#endif
