/* Expiring the messages that every group has done, behind one that a group that
 * shares by lease has not.  They become gaps in their queue: see gaps.h. */
#ifndef MQ_BROKER_GC_GAP_PLAN_H
#define MQ_BROKER_GC_GAP_PLAN_H

#include "broker/consume/queue_reader.h"
#include "broker/group/cursors.h"
#include "store/state/gaps.h"

/* The gaps that one queue is to have, its present ones included. */
struct mq_gap_change {
	char topic[MQ_NAME_MAX + 1];
	struct mq_queue_id queue;
	uint64_t replaces; /* the position of the frame of its present gaps */
	struct mq_buf list;
	uint64_t messages, bytes; /* that go; 0 once the change is called off */
	uint64_t reach;		  /* past the position of the last of them */
};

/* All zeros to begin. */
struct mq_gap_plan {
	struct mq_buf changes;
	struct mq_state copy; /* as ledgers cannot be read without the lock */
};

/* Which frames of a queue the settings no longer keep. */
struct mq_gap_bounds {
	uint64_t first, end; /* offsets */
	uint64_t awaited;    /* frames from this position on stay */
};

/* Add a change if any of those frames has been done by all the groups. */
int mq_gap_plan_add(struct mq_gap_plan *plan, struct mq_store *store,
    const struct mq_source *source, const struct mq_cursors *cursors,
    struct mq_gap_bounds bounds, struct mq_error *e);

/* If the plan changes the queue's gaps, set *gaps to the new ones. */
void mq_gap_plan_apply(const struct mq_gap_plan *plan, struct mq_queue_id queue,
    struct mq_gaps *gaps);

/* For a build function: add a frame for each change, but call it off if a group
 * has come or gone back since it was planned. */
int mq_gap_plan_write(struct mq_gap_plan *plan, struct mq_store *store,
    const struct mq_cursors *cursors, struct mq_error *e);

/* It can then be used again. */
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
