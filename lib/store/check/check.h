/*
 * Checking a store, repairing a damaged log, and listing the log's frames: the
 * work behind mq-check(1).
 */
#ifndef MQ_STORE_CHECK_CHECK_H
#define MQ_STORE_CHECK_CHECK_H

#include "store/store.h"

/*
 * Verify the log and the derived files.  Returns 0 if all is well, or 1 if
 * damage remains, which has been reported to the observer.  With write access,
 * this rebuilds damaged derived files, and sets or clears the mark of damage.h.
 */
int mq_store_check(struct mq_store *store, struct mq_error *e);

/* Replace each damaged range of the log with padding, then rebuild the rest. */
int mq_store_repair(struct mq_store *store, struct mq_error *e);

/*
 * Call emit with a line of text for each frame.  Returns 1 if there was damage.
 */
int mq_store_dump(struct mq_store *store,
    int (*emit)(void *, struct mq_bytes, struct mq_error *), void *arg,
    struct mq_error *e);

#endif
