/*
 * Freeing the space of dead frames.  Segments are replaced by packed ones and
 * never simply deleted, so the log always runs unbroken from position 0, and
 * any gap in it is damage.
 */
#ifndef MQ_STORE_GC_RECLAIM_H
#define MQ_STORE_GC_RECLAIM_H

#include "store/gc/liveness.h"

/* The options of one run, followed by its results. */
struct mq_reclaim {
	uint64_t segment_bytes;
	int64_t pack_before_us;	  /* also pack live segments older than this */
	int64_t unique_window_us; /* the longest of any topic */
	bool replica;		  /* write no frames: the store is a replica */
	bool expired;		  /* messages have just expired */
	bool low_on_space;	  /* pack even for smaller gains */
	bool for_consumer;	  /* leave the spare files that gc needs */

	uint64_t segments; /* how many were replaced */
	uint64_t bytes_before, bytes_after;
	/* Waited for the layout lock; failed to get it. */
	bool waited, locked_out;
};

/*
 * Pack every segment that is worth it, first sealing the last one if that is
 * worth it too.  If another process holds the layout lock, this does nothing,
 * tells the observer, and succeeds.
 */
int mq_store_reclaim(struct mq_store *store, struct mq_reclaim *reclaim,
    struct mq_error *e);

/* For a dry run: fill in the results without packing anything. */
void mq_reclaim_estimate(const struct mq_liveness *liveness,
    struct mq_reclaim *reclaim);

#endif
