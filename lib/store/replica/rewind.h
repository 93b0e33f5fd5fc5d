/* Taking a replica's log back, so that it can follow another history.  The
 * caller holds the layout lock alone, and the write lock. */
#ifndef MQ_STORE_REPLICA_REWIND_H
#define MQ_STORE_REPLICA_REWIND_H

#include "store/store.h"

/* Where a damaged log stays while a copy that has all of it is being made. */
#define MQ_RESEEDING_DIR "lost/reseeding"

/* Copy the log from a position on to a store
 * of its own under lost/, and name that. */
int mq_store_set_aside(struct mq_store *store, uint64_t from,
    char name[MQ_PATH_SIZE], struct mq_error *e);

/* These end with the shared view.  The first ends the log at a position.  The
 * second empties it; given a name under lost/, it moves the log to a store of
 * that name instead of deleting it. */
int mq_store_rewind(struct mq_store *store, uint64_t end, struct mq_error *e);
int mq_store_wipe(struct mq_store *store, const char *name, struct mq_error *e);

/* Likewise, for an empty log: make the store one of that lineage. */
int mq_store_rename(struct mq_store *store, const struct mq_id *id,
    struct mq_error *e);

#endif
