/* Giving back the space of what is no longer live.  Segments are replaced by
 * packed ones and never just deleted, so the log always runs unbroken from
 * position 0 and any gap in it is damage. */
#ifndef MQ_STORE_GC_RECLAIM_H
#define MQ_STORE_GC_RECLAIM_H

#include "store/gc/liveness.h"

struct mq_reclaim {
	uint64_t segment_bytes;
	int64_t pack_before_us;	  /* pack live segments older than this too */
	int64_t unique_window_us; /* the longest of any topic */
	bool replica;		  /* it writes no frames of its own */
	bool expired;		  /* messages have just expired */
	bool low_on_space;	  /* smaller gains are worth the copying */
	bool for_consumer;	  /* it leaves the spares that gc needs */

	uint64_t segments; /* how many were replaced */
	uint64_t bytes_before, bytes_after;
	bool waited, locked_out; /* for the layout lock, and in vain */
};

/* Close the open segment if that is worthwhile, and pack all that is. */
int mq_store_reclaim(struct mq_store *store, struct mq_reclaim *reclaim,
    struct mq_error *e);

/* Only count the segments that this census would have packed. */
void mq_reclaim_estimate(const struct mq_census *census,
    struct mq_reclaim *reclaim);

#endif
