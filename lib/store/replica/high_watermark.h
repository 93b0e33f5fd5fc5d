/* Under mq-elect, the horizon is how much of the log the whole in-sync set
 * holds.  Whichever member is elected next has that much, so readers see no
 * more, and no write is acknowledged before it.
 *
 * A primary works it out from its replicas' slots, and a replica is told it. */
#ifndef MQ_STORE_REPLICA_HIGH_WATERMARK_H
#define MQ_STORE_REPLICA_HIGH_WATERMARK_H

#include "store/store.h"

/* With a view.  It is UINT64_MAX if the store is not under mq-elect, and 0 if
 * it is not known, as when the set has yet to confirm a new primary's term. */
int mq_horizon_get(const struct mq_store *store, uint64_t *horizon,
    struct mq_error *e);

/* Wait until it is known and has reached position.  The first returns 1, or 0
 * at the deadline; the second fails after the store's timeout. */
int mq_horizon_await(struct mq_store *store, uint64_t position,
    int64_t deadline_us, struct mq_error *e);
int mq_horizon_need(struct mq_store *store, uint64_t position,
    struct mq_error *e);

/* For one who holds the layout lock.  Out of office, the log may never be
 * confirmed but have to be cut, which needs that lock; so it then gives up
 * within a second. */
int mq_horizon_need_soon(struct mq_store *store, uint64_t position,
    struct mq_error *e);

/* Before a unit is published, under the write lock: those who follow the
 * buckets are woken only when it comes into view. */
void mq_horizon_expect(struct mq_control *control,
    const struct mq_buckets *set);

/* With the shared view.  The first is for a primary, after anything that may
 * let it move; the second for a replica. */
void mq_horizon_advance(struct mq_store *store);
void mq_horizon_adopt(struct mq_store *store, uint64_t horizon);

/* How far a member lets it move. */
uint64_t mq_horizon_allowed(const struct mq_control *control,
    const struct mq_holding *holding);

#endif
