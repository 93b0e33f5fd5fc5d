/* Looking up unique ids.  A topic's table is only ever caught up from the
 * published log, just before it is asked, and says last how far it has got.  So
 * it never holds an id whose write failed, and a kill at any point is harmless.
 *
 * Under the write lock it is caught up only by a bounded amount.  For anything
 * longer, such as making it again or growing it, the writer lets go of the
 * lock, updates the table, and tries again. */
#ifndef MQ_STORE_INDEX_UNIQUE_INDEX_H
#define MQ_STORE_INDEX_UNIQUE_INDEX_H

#include "store/gc/liveness.h"
#include "store/index/unique_file.h"

/* One use of a topic's table.  The file is open from a look-up that fails with
 * MQ_UNIQUES_LATE until the update, which must follow it. */
struct mq_unique_index {
	struct mq_unique_file file;
	uint64_t last;	/* the end of the chain at that look-up, */
	int64_t now_us; /* and its time */
};

/* For a build function.  Give each probe the latest place of its digest in the
 * topic's chain, or position 0, and leave them in mq_probe_order.  Every id
 * that counts at the unit's time is found; so may be some that no longer do. */
int mq_unique_index_find(struct mq_unique_index *index,
    struct mq_chain_link *link, uint64_t min_free_bytes,
    struct mq_probe *probes, size_t count, struct mq_error *e);

/* Do the work that the look-up left, with no write lock held. */
int mq_unique_index_update(struct mq_unique_index *index, struct mq_error *e);

/* Remove the tables in which nothing counts any more.  It needs no lock. */
int mq_unique_index_sweep(struct mq_store *store,
    const struct mq_census *census, struct mq_error *e);

#endif
