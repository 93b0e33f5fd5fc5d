/* Making the log durable.  Whoever gets the flush lock syncs all that is
 * published, so the writers who queued behind one sync share the next. */
#ifndef MQ_STORE_FLUSH_H
#define MQ_STORE_FLUSH_H

#include "store/store.h"

/* Returns once all that this process has written is on the disk. */
int mq_store_flush(struct mq_store *store, struct mq_error *e);

/* Under the write lock: count all that is published as written by us. */
int mq_store_vouch(struct mq_store *store, struct mq_error *e);

/* Take over what another process wrote and did not flush; fail if it is lost.
 */
int mq_store_adopt(struct mq_store *store, const struct mq_witness *witness,
    struct mq_error *e);

/* A flush will follow in time: in bulk, let the disk work meanwhile. */
void mq_store_flush_soon(struct mq_store *store);

/* Shorten the next recovery: sync the checkpoint, and save a snapshot if one
 * is due.  Flushing does this once a second; call it after the last flush. */
int mq_store_upkeep(struct mq_store *store, struct mq_error *e);

/* Copy the state, and flush the log that far, whoever wrote it. */
int mq_store_flush_state(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e);

/* That, and save the copy as the snapshot. */
int mq_store_snapshot(struct mq_store *store, struct mq_error *e);

#endif
