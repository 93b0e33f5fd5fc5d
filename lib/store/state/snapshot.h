/* state/snapshot: the state table as of a flushed position, with the consume
 * queues flushed to match.  Recovery replays only what came after it. */
#ifndef MQ_STORE_STATE_SNAPSHOT_H
#define MQ_STORE_STATE_SNAPSHOT_H

#include "store/store.h"

#define MQ_SNAPSHOT_FILE "state/snapshot"

/* Load it into state->staged and return 1; or return 0 if there is none, or it
 * is damaged, or it is not of this log. */
int mq_snapshot_load(struct mq_store *store, struct mq_state *state,
    struct mq_error *e);

/* Has the log grown enough since the last one to be worth another? */
bool mq_snapshot_is_due(const struct mq_store *store);

/* Save this copy of the state, taken in the present view.  The log must be
 * flushed that far.  It does nothing if another process is at it. */
int mq_snapshot_save(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e);

/* The same after packing, which may have dropped the last frame of the previous
 * snapshot.  Without one, a recovery needs room for all the consume queues, so
 * this may use the reserve. */
int mq_snapshot_save_packed(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e);

#endif
