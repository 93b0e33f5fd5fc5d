/*
 * Truncating or emptying a replica's log, so that it can follow another
 * history.  The caller holds the layout lock exclusively, and the write lock.
 */
#ifndef MQ_STORE_REPLICA_REWIND_H
#define MQ_STORE_REPLICA_REWIND_H

#include "store/store.h"

/* Where a damaged log is kept until its replacement has been copied in full. */
#define MQ_RESEEDING_DIR "lost/reseeding"

/*
 * Copy the log from a position on into a separate store under lost/, and set
 * name to that store's name.
 */
int mq_store_save_to_lost(struct mq_store *store, uint64_t from,
    char name[MQ_PATH_SIZE], struct mq_error *e);

/*
 * mq_store_rewind truncates the log at end.  mq_store_wipe empties it; given a
 * name under lost/, it moves the log to a store of that name instead of
 * deleting it.  Both recover the store, and leave it with the shared view.
 */
int mq_store_rewind(struct mq_store *store, uint64_t end, struct mq_error *e);
int mq_store_wipe(struct mq_store *store, const char *name, struct mq_error *e);

/* Give a store with an empty log this id, which is that of its new source. */
int mq_store_set_id(struct mq_store *store, const struct mq_id *id,
    struct mq_error *e);

#endif
