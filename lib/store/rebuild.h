/* Making the derived files again while writers go on.  The published log is
 * replayed without the write lock, which is then taken only to replay the last
 * writes and install the result. */
#ifndef MQ_STORE_REBUILD_H
#define MQ_STORE_REBUILD_H

#include "store/store.h"

/* Verifies every checksum.  Call it with no lock held. */
int mq_store_rebuild(struct mq_store *store, struct mq_error *e);

#endif
