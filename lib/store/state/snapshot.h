/*
 * The snapshot, state/snapshot: a durable copy of the state table as of a
 * flushed position.  The consume queues are synced up to that position too, so
 * recovery only has to replay the log after it.
 */
#ifndef MQ_STORE_STATE_SNAPSHOT_H
#define MQ_STORE_STATE_SNAPSHOT_H

#include "store/store.h"

#define MQ_SNAPSHOT_FILE "state/snapshot"

/*
 * Load the snapshot into state->staged and return 1.  Returns 0 if it is
 * missing, is damaged, or does not match this log.
 */
int mq_snapshot_load(struct mq_store *store, struct mq_state *state,
    struct mq_error *e);

/*
 * Whether the log has grown enough since the last snapshot to justify another.
 */
bool mq_snapshot_is_due(const struct mq_store *store);

/*
 * Save a copy of the state as the snapshot.  The copy must be from the current
 * view, and the log must be flushed up to its position.  Does nothing if
 * another process is saving a snapshot.
 */
int mq_snapshot_save(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e);

/*
 * Like mq_snapshot_save, but may use the reserve.  Call it after packing, which
 * may have dropped the frame that the previous snapshot is checked against.
 * Without a valid snapshot, recovery needs room to rebuild every consume queue.
 */
int mq_snapshot_save_packed(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e);

#endif
