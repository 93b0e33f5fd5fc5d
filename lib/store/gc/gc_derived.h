/*
 * Removing the consume queue entries and index files of expired messages and
 * deleted topics.
 */
#ifndef MQ_STORE_GC_GC_DERIVED_H
#define MQ_STORE_GC_GC_DERIVED_H

#include "store/gc/liveness.h"
/*
 * Call this after packing, without the write lock.  It also saves a snapshot.
 */

int mq_gc_derived(struct mq_store *store, const struct mq_liveness *liveness,
    struct mq_error *e);

#endif
