/* What in the log is still live, segment by segment.  A messages frame lives
 * until its last message expires; any other, for as long as the state names it
 * as the latest word on something.  Held and work frames have rules of their
 * own, in work_records.h, and uniques frames in uniques.h.  Replaying what is
 * left gives the same state. */
#ifndef MQ_STORE_GC_LIVENESS_H
#define MQ_STORE_GC_LIVENESS_H

#include "store/state/gaps.h"

struct mq_tally {
	uint64_t base;
	uint64_t end;
	bool packed;
	uint64_t disk_bytes;
	uint64_t frame_bytes; /* of all but padding that packing has put in */
	uint64_t live_bytes;
	int64_t newest_us; /* of its live messages; INT64_MIN if it has none */
};

/* All zeros to begin. */
struct mq_census {
	struct mq_state state; /* a copy, as of the last tally's end */
	uint64_t awaited; /* every frame from here on is kept for a replica */
	struct mq_buf pinned; /* sorted positions of frames that it names */
	struct mq_buf chains; /* of the topics whose unique ids still count */
	struct mq_buf tallies;
	struct mq_buf hidden;	  /* bases of covered files that a crash left */
	struct mq_buf gap_starts; /* sorted positions of gaps' first frames */

	/* For a dry run; it may replace a queue's gaps by those to come. */
	void (*foresee)(void *arg, struct mq_queue_id queue,
	    struct mq_gaps *gaps);
	void *arg;
};

/* Count afresh, from the state that the caller has put there. */
int mq_census_take(struct mq_store *store, struct mq_census *census,
    struct mq_error *e);

/* Returns 1 if the frame is live; its body need not have been read. */
int mq_census_is_live(struct mq_store *store, struct mq_census *census,
    const struct mq_frame *frame, struct mq_error *e);

/* The position of the topic's oldest uniques frame whose ids still count;
 * UINT64_MAX if there is none. */
uint64_t mq_census_oldest_uniques(const struct mq_census *census,
    uint64_t generation);

void mq_census_free(struct mq_census *census);

/* After *e, met in a queue that a copy of the state names: returns 0 if its
 * topic has been deleted since, for a new one may then have the files. */
int mq_census_excuse(struct mq_store *store, const struct mq_queue *queue,
    struct mq_error *e);

#endif
