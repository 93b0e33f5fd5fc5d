/*
 * Maintaining the key index: building files for the ranges of the log that have
 * none, and dropping expired files.  Builders take turns through a lock on the
 * index directory, which writers and lookups never wait for.
 */
#ifndef MQ_STORE_INDEX_INDEX_BUILD_H
#define MQ_STORE_INDEX_INDEX_BUILD_H

#include "store/gc/liveness.h"

enum mq_index_depth {
	MQ_INDEX_IF_FREE, /* do nothing if another process is building */
	MQ_INDEX_VERIFY,  /* wait for the lock; first drop damaged files */
	MQ_INDEX_AFRESH	  /* wait for the lock; first drop all files */
};

/*
 * Index the log up to the end of the view.  Returns 1, or 0 if it did nothing
 * because another process is building or the view is private.
 */
int mq_index_update(struct mq_store *store, enum mq_index_depth depth,
    struct mq_error *e);

/* Remove the files that point to little or nothing that is still live. */
int mq_index_gc(struct mq_store *store, const struct mq_liveness *liveness,
    struct mq_error *e);

#endif
