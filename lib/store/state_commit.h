/* Moving what a unit has staged into the shared table, for all to see. */
#ifndef MQ_STORE_STATE_COMMIT_H
#define MQ_STORE_STATE_COMMIT_H

#include "store/store.h"

/* With the write lock held.  The first sees that the table has room, so that
 * the second cannot fail. */
int mq_publish_prepare(struct mq_store *store, struct mq_error *e);
int mq_publish(struct mq_store *store, bool epoch_due, struct mq_error *e);

/* Make the state table smaller, if most of it is no longer used. */
int mq_store_compact(struct mq_store *store, struct mq_error *e);

#endif
