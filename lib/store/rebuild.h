/*
 * Rebuilding the derived files while writers keep working.  The committed log
 * is replayed without the write lock.  That lock is then taken only to replay
 * the latest writes and install the result.
 */
#ifndef MQ_STORE_REBUILD_H
#define MQ_STORE_REBUILD_H

#include "store/store.h"

/* Rebuild, verifying every checksum in the log.  Call it with no lock held. */
int mq_store_rebuild(struct mq_store *store, struct mq_error *e);

#endif
