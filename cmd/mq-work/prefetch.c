#include "prefetch.h"

#include "cli/line.h"

#define AHEAD_US (50 * MQ_MS) /* of work to prefetch, at the recent pace */
#define AHEAD_MAX 4096
#define HOLD_US (4 * AHEAD_US)
#define KEPT_BYTES                                                 \
	(4 * MQ_MIB) /* free a larger buffer instead of reusing it \
		      */

/* Format a job as a line. Returns 1 if it was added, 0 if it cannot be a line
 * and was dead-lettered, and -1 on error. */
static int
add_job(struct mq_prefetch *prefetch, struct mq_ack_batch *acks,
    struct mq_output *output, const struct mq_job *job, struct mq_task *task,
    struct mq_error *e)
{
	int rc;

	if (mq_buf_room(&prefetch->tasks, sizeof(*task)) == NULL)
		return mq_buf_check(&prefetch->tasks, e);
	task->start = prefetch->lines.size;
	rc = mq_line_add(&prefetch->lines, output, &job->message, e);
	task->end = prefetch->lines.size;
	if (rc == 1)
		mq_buf_add(&prefetch->tasks, task, sizeof(*task));
	else if (rc == 0)
		mq_ack_batch_add(acks, task, MQ_DEAD, mq_line_problem(output));
	return rc;
}

int
mq_prefetch_fill(struct mq_prefetch *prefetch, struct mq_ack_batch *acks,
    struct mq_output *output, const struct mq_job *jobs, size_t count,
    struct mq_error *e)
{
	int rc = 0;

	if (prefetch->lines.capacity > KEPT_BYTES)
		mq_buf_free(&prefetch->lines);
	mq_buf_clear(&prefetch->lines);
	mq_buf_clear(&prefetch->tasks);
	prefetch->next = 0;
	prefetch->leased_us = mq_clock_steady_us();
	for (size_t i = 0; i < count; i++) {
		struct mq_task task;

		if (mq_ack_batch_make_task(acks, &jobs[i], &task, e) == -1 ||
		    rc == -1 ||
		    add_job(prefetch, acks, output, &jobs[i], &task, e) == -1) {
			mq_ack_batch_add(acks, &task, MQ_RETURN, NULL);
			rc = -1;
		}
	}
	return rc;
}

size_t
mq_prefetch_extra(const struct mq_prefetch *prefetch, uint64_t answers,
    int64_t now_us)
{
	const uint64_t took_us =
	    mq_max((uint64_t)(now_us - prefetch->leased_us), 1);

	return (size_t)mq_min(mq_min(2 * answers, AHEAD_MAX),
	    answers * AHEAD_US / took_us);
}

int64_t
mq_prefetch_due(const struct mq_prefetch *prefetch)
{
	return mq_prefetch_count(prefetch) > 0 ? prefetch->leased_us + HOLD_US :
						 MQ_NEVER;
}

void
mq_prefetch_return(struct mq_prefetch *prefetch, struct mq_ack_batch *acks)
{
	for (; mq_prefetch_count(prefetch) > 0; prefetch->next++)
		mq_ack_batch_add(acks, mq_prefetch_first(prefetch), MQ_RETURN,
		    NULL);
}

void
mq_prefetch_free(struct mq_prefetch *prefetch)
{
	mq_buf_free(&prefetch->tasks);
	mq_buf_free(&prefetch->lines);
}
