/*
 * Committing a unit: copying its staged changes into the shared state table and
 * advancing the end of the log, which makes the unit visible to other
 * processes.
 */
#ifndef MQ_STORE_STATE_COMMIT_H
#define MQ_STORE_STATE_COMMIT_H

#include "store/store.h"

/*
 * Call these in order, with the write lock held.  mq_state_commit_prepare grows
 * the table if necessary, so that mq_state_commit cannot run out of room.
 * epoch_due says whether the next write must start a new epoch.
 */
int mq_state_commit_prepare(struct mq_store *store, struct mq_error *e);
int mq_state_commit(struct mq_store *store, bool epoch_due, struct mq_error *e);

/* Shrink the state table if most of it is unused.  Takes the write lock. */
int mq_store_compact(struct mq_store *store, struct mq_error *e);

#endif
