/* Verifying a store, and salvaging one whose log is damaged. */
#ifndef MQ_STORE_CHECK_CHECK_H
#define MQ_STORE_CHECK_CHECK_H

#include "store/store.h"

/* Returns 1 if it found damage that it did not mend, having told the observer.
 * If the store can be written, derived files are mended, and the mark of
 * damage.h is set or cleared. */
int mq_store_check(struct mq_store *store, struct mq_error *e);

/* Turn each damaged stretch of the log into padding, then rebuild. */
int mq_store_repair(struct mq_store *store, struct mq_error *e);

/* Call emit with a line for each frame.  Returns 1 if there was damage. */
int mq_store_dump(struct mq_store *store,
    int (*emit)(void *, struct mq_bytes, struct mq_error *), void *arg,
    struct mq_error *e);

#endif
