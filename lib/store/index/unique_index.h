/*
 * Looking up unique ids, to drop duplicate messages.  A topic's table
 * (unique_file.h) is updated only from the committed log, just before a lookup,
 * and records how far it has got as its last step.  So it never contains an id
 * whose write failed, and a kill at any point is harmless.
 *
 * Only a bounded amount of updating is done under the write lock.  For anything
 * longer, such as rebuilding or growing the table, the writer releases the
 * lock, updates the table, and tries again.
 */
#ifndef MQ_STORE_INDEX_UNIQUE_INDEX_H
#define MQ_STORE_INDEX_UNIQUE_INDEX_H

#include "store/gc/liveness.h"
#include "store/index/unique_file.h"

/*
 * One use of a topic's table.  If a lookup fails with MQ_UNIQUES_LATE, the file
 * stays open, and the caller must then call mq_unique_index_update.
 */
struct mq_unique_index {
	struct mq_unique_file file;
	uint64_t last;	/* the newest uniques frame at that lookup */
	int64_t now_us; /* the time of that lookup */
};

/*
 * Call this from a write's build function.  Sets each probe's slot to its
 * digest's latest entry in the topic's uniques frames, or to position 0, and
 * sorts the probes by mq_probe_order.  Every id in effect at the unit's time is
 * found; some expired ones may be found too.
 */
int mq_unique_index_find(struct mq_unique_index *index,
    struct mq_chain_link *link, uint64_t min_free_bytes,
    struct mq_probe *probes, size_t count, struct mq_error *e);

/*
 * Do the work that was too long for the lookup.  Call it without the write
 * lock.
 */
int mq_unique_index_update(struct mq_unique_index *index, struct mq_error *e);

/* Remove the tables in which all ids have expired.  Needs no lock. */
int mq_unique_index_gc(struct mq_store *store,
    const struct mq_liveness *liveness, struct mq_error *e);

#endif
