/* Messages that are leased for a pool's coprocesses, but not yet written to
 * one. Leasing many at once is what makes a small window fast.  They wait here,
 * and not in a pipe, so that whichever coprocess is free first can have them.
 */
#ifndef MQ_WORK_PREFETCH_H
#define MQ_WORK_PREFETCH_H

#include "ack_batch.h"
#include "cli/output_format.h"

/* All zeros is empty. */
struct mq_prefetch {
	struct mq_buf tasks; /* struct mq_task, with its place in lines */
	struct mq_buf lines;
	size_t next;	  /* the first task that is still here */
	int64_t taken_us; /* when they were leased */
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

/* Fill an empty one with the jobs, in the output's form.  A job that the form
 * cannot carry is made dead.  On failure, those not added are returned. */
int mq_prefetch_fill(struct mq_prefetch *prefetch, struct mq_results *results,
    struct mq_output *output, const struct mq_job *jobs, size_t count,
    struct mq_error *e);

/* How many to lease beyond what is needed now, if the coprocesses have given so
 * many answers since it was last filled. */
size_t mq_prefetch_extra(const struct mq_prefetch *prefetch, uint64_t answers,
    int64_t now_us);

/* When to return the messages, so that other members do not wait for a slow job
 * here; MQ_NEVER if it is empty. */
int64_t mq_prefetch_due(const struct mq_prefetch *prefetch);

/* Return the messages to the group, at the cost of no attempt. */
void mq_prefetch_return(struct mq_prefetch *prefetch,
    struct mq_results *results);

void mq_prefetch_free(struct mq_prefetch *prefetch);

#endif
