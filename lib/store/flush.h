/*
 * Making the log durable, with group commit.  Whoever gets the flush lock syncs
 * everything committed so far, so the writers that queued up during one sync
 * share the next.
 *
 * A failed sync is never retried.  The handle that made it keeps the error in
 * store->flush_error, and fails every later write and flush.  It also sets
 * flush_failed in the control page, which makes the next user of the store
 * recover it (recover.c): that drops the unflushed part of the log from the
 * page cache, reads it again, and rewrites what is intact.  Other handles then
 * fail only if their own unflushed frames are gone (check_unflushed in
 * store.c).
 */
#ifndef MQ_STORE_FLUSH_H
#define MQ_STORE_FLUSH_H

#include "store/store.h"

/* Return once everything that this handle has written is on the disk. */
int mq_store_flush(struct mq_store *store, struct mq_error *e);

/*
 * Return once everything that any handle has committed is on the disk.  This
 * does not show that a given frame is: a recovery may have cut it off.
 */
int mq_store_flush_committed(struct mq_store *store, struct mq_error *e);

/*
 * Whether the store needs a recovery, or has had one since the view began.
 * Makes no system call.
 */
bool mq_store_needs_recovery(const struct mq_store *store);

/*
 * Make the next mq_store_flush cover everything committed so far, as if this
 * handle had written it.  The caller holds the write lock.
 */
int mq_store_require_flush(struct mq_store *store, struct mq_error *e);

/*
 * Take over the duty to flush a frame that another process wrote and
 * acknowledged.  Fails if the frame is no longer in the log.
 */
int mq_store_adopt_unflushed(struct mq_store *store,
    const struct mq_frame_marker *marker, struct mq_error *e);

/*
 * Hint that a flush will follow.  Once several megabytes are pending, this
 * starts writeback, so that the flush has less to wait for.
 */
void mq_store_flush_soon(struct mq_store *store);

/*
 * Shorten the next recovery: sync the checkpoint, and save a snapshot if one is
 * due.  Call this after the last flush.  The second call, which mq_store_flush
 * makes, does it only once a second.
 */
int mq_store_checkpoint(struct mq_store *store, struct mq_error *e);
int mq_store_checkpoint_if_due(struct mq_store *store, struct mq_error *e);

/*
 * Copy the state, and flush the log up to the copy's position, whoever wrote
 * it.
 */
int mq_store_flush_state(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e);

/* Do mq_store_flush_state, and save the copy as the store's snapshot. */
int mq_store_snapshot(struct mq_store *store, struct mq_error *e);

#endif
