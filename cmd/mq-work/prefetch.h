/* Messages that are leased for the coprocesses but not yet written to one.
 * Leasing many at once is what makes a small window fast. They wait here and
 * not in a pipe, so that whichever coprocess is free first can have them. */
#ifndef MQ_WORK_PREFETCH_H
#define MQ_WORK_PREFETCH_H

#include "ack_batch.h"
#include "cli/output_format.h"

/* A zeroed struct is empty. */
struct mq_prefetch {
	struct mq_buf tasks; /* struct mq_task, with its place in lines */
	struct mq_buf lines;
	size_t next;	   /* the first task not yet given out */
	int64_t leased_us; /* when they were leased */
};

static inline size_t
mq_prefetch_count(const struct mq_prefetch *prefetch)
{
	return MQ_BUF_COUNT(&prefetch->tasks, struct mq_task) - prefetch->next;
}

static inline struct mq_task *
mq_prefetch_first(const struct mq_prefetch *prefetch)
{
	return MQ_BUF_ITEMS(&prefetch->tasks, struct mq_task) + prefetch->next;
}

/* Fill an empty prefetch with jobs, formatted for output. A job that the format
 * cannot carry is dead-lettered. On failure, the jobs not added are returned to
 * the group. */
int mq_prefetch_fill(struct mq_prefetch *prefetch, struct mq_ack_batch *acks,
    struct mq_output *output, const struct mq_job *jobs, size_t count,
    struct mq_error *e);

/* Return how many messages to lease beyond those needed now. answers is how
 * many the coprocesses have answered since the last fill. */
size_t mq_prefetch_extra(const struct mq_prefetch *prefetch, uint64_t answers,
    int64_t now_us);

/* Return when the prefetched messages must go back to the group, so that they
 * do not wait behind a slow job while other members are idle. MQ_NEVER if there
 * are none. */
int64_t mq_prefetch_due(const struct mq_prefetch *prefetch);

/* Return the messages to the group, without using up an attempt. */
void mq_prefetch_return(struct mq_prefetch *prefetch,
    struct mq_ack_batch *acks);

void mq_prefetch_free(struct mq_prefetch *prefetch);

#endif
