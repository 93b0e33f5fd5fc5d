/* Expiring messages from the middle of a queue.  A group that shares by lease
 * can leave one message unfinished while later ones are finished by every
 * group.  Those later messages expire as gaps; see store/state/gaps.h. */
#ifndef MQ_BROKER_GC_GAP_PLAN_H
#define MQ_BROKER_GC_GAP_PLAN_H

#include "broker/consume/queue_reader.h"
#include "broker/group/cursors.h"
#include "store/state/gaps.h"

/* The new list of gaps for one queue, including those that it already has. */
struct mq_gap_change {
	char topic[MQ_NAME_MAX + 1];
	struct mq_queue_id queue;
	uint64_t replaces; /* position of the frame with its current gaps */
	struct mq_buf list;
	/* Newly expired; 0 if the change is cancelled. */
	uint64_t messages, bytes;
	/* Just past the position of the last frame that expires. */
	uint64_t reach;
};

/* The planned changes for all queues.  Starts as all zeros. */
struct mq_gap_plan {
	struct mq_buf changes;
	/* In-flight ranges can only be read from a copy, or under the lock. */
	struct mq_state copy;
};

/* The frames of a queue that the retention settings no longer keep. */
struct mq_gap_bounds {
	uint64_t first, end; /* offsets */
	uint64_t awaited;    /* keep the frames from this position on */
};

/* Plan a change if every group has finished any frame within the bounds. */
int mq_gap_plan_add(struct mq_gap_plan *plan, struct mq_store *store,
    const struct mq_queue_reader *reader, const struct mq_cursors *cursors,
    struct mq_gap_bounds bounds, struct mq_error *e);

/* If the plan changes the queue's gaps, set *gaps to the new list. */
void mq_gap_plan_apply(const struct mq_gap_plan *plan, struct mq_queue_id queue,
    struct mq_gaps *gaps);

/* For a build function: add a gaps frame for each change.  A change is
 * cancelled if a group has appeared or moved back since it was planned. */
int mq_gap_plan_write(struct mq_gap_plan *plan, struct mq_store *store,
    const struct mq_cursors *cursors, struct mq_error *e);

/* Free the plan, leaving it empty and ready for reuse. */
void mq_gap_plan_free(struct mq_gap_plan *plan);

static inline size_t
mq_gap_plan_size(const struct mq_gap_plan *plan)
{
	return MQ_BUF_COUNT(&plan->changes, struct mq_gap_change);
}

static inline struct mq_gap_change *
mq_gap_plan_at(const struct mq_gap_plan *plan, size_t index)
{
	return &MQ_BUF_ITEMS(&plan->changes, struct mq_gap_change)[index];
}

#endif
