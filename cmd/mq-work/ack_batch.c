#include "ack_batch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/units.h"
#include "cli/diagnostics.h"

#define LINGER_US (10 * MQ_MS) /* wait for more verdicts to join the first */

/* What we need to know about each outcome after it is stored. */
struct context {
	const char *topic;
	bool *lost; /* the task's flag, for a renewal; otherwise NULL */
};

/* Return a copy of the topic name that lasts until mq_ack_batch_free, or NULL
 * if out of memory. */
static const char *
intern(struct mq_ack_batch *acks, const char *name)
{
	const struct mq_bytes key = mq_bytes_of(name);
	const struct mq_map_entry *topic = mq_map_find(&acks->topics, key);

	if (topic == NULL)
		topic = mq_map_add(&acks->topics, key, sizeof(*topic));
	return topic != NULL ? (const char *)topic->key.data : NULL;
}

int
mq_ack_batch_make_task(struct mq_ack_batch *acks, const struct mq_job *job,
    struct mq_task *task, struct mq_error *e)
{
	const char *const topic = job->message.topic;

	if (acks->last_topic == NULL || strcmp(acks->last_topic, topic) != 0)
		acks->last_topic = intern(acks, topic);
	*task = (struct mq_task){ .lease = job->lease,
		.topic = acks->last_topic != NULL ? acks->last_topic : "",
		.id = job->message.id };
	if (acks->last_topic == NULL)
		return mq_fail(e, ENOMEM, "take a message");
	return 0;
}

void
mq_ack_batch_add(struct mq_ack_batch *acks, struct mq_task *task,
    enum mq_verdict verdict, const char *error)
{
	struct mq_outcome *const outcome = (void *)mq_buf_room(&acks->outcomes,
	    sizeof(*outcome));
	struct context *const context = (void *)mq_buf_room(&acks->contexts,
	    sizeof(*context));
	char *copy = NULL;

	if (task->lost)
		return;
	if (outcome == NULL || context == NULL ||
	    (error != NULL && (copy = strdup(error)) == NULL)) {
		acks->outcomes.failed = true;
		return;
	}
	*outcome = (struct mq_outcome){ task->lease, verdict, .error = copy };
	*context = (struct context){ task->topic, NULL };
	if (verdict == MQ_RETRY) {
		outcome->delay_us = mq_backoff_us(acks->backoff_us,
		    task->lease.attempt);
	} else if (verdict == MQ_EXTEND) {
		outcome->delay_us = acks->lease_us;
		context->lost = &task->lost;
	} else if (verdict == MQ_RETURN) {
		acks->returned++;
	}
	if (acks->outcomes.size == 0)
		acks->first_us = mq_clock_steady_us();
	acks->outcomes.size += sizeof(*outcome);
	acks->contexts.size += sizeof(*context);
}

int64_t
mq_ack_batch_due(const struct mq_ack_batch *acks)
{
	return acks->outcomes.size > 0 ? acks->first_us + LINGER_US : MQ_NEVER;
}

static void
report_failure(const struct mq_ack_batch *acks,
    const struct mq_outcome *outcome, const struct context *context)
{
	const bool dead_lettered = outcome->result == MQ_DEAD_LETTERED;
	char delay[MQ_UNITS_TEXT_SIZE];

	mq_duration_format(mq_backoff_least_us(acks->backoff_us,
			       outcome->lease.attempt),
	    delay);
	mq_reportf("%s, queue %" PRIu32 ", offset %" PRIu64 ": attempt %" PRIu32
		   " of %" PRIu32 ": %s; %s %s%s",
	    context->topic, outcome->lease.queue, outcome->lease.offset,
	    outcome->lease.attempt, acks->attempts, outcome->error,
	    dead_lettered ? "moved to" : "again in",
	    dead_lettered ? outcome->lease.group : delay,
	    dead_lettered ? ".dead" : "");
}

/* Report all lost leases in one line, since a coprocess can lose a whole window
 * at once. */
static void
report_stale(const struct mq_outcome *first, const struct context *context,
    size_t others)
{
	char more[48] = "";

	if (others > 0)
		(void)snprintf(more, sizeof(more), ", and %zu more", others);
	mq_reportf("%s, queue %" PRIu32 ", offset %" PRIu64
		   "%s: the lease was lost to another member; %s",
	    context->topic, first->lease.queue, first->lease.offset, more,
	    first->verdict == MQ_EXTEND ? "ending the command" :
					  "this attempt's result is dropped");
}

static void
report_outcomes(struct mq_ack_batch *acks, const struct mq_outcome *outcomes,
    const struct context *contexts, size_t count)
{
	size_t stale = 0, first_stale = 0;

	for (size_t i = 0; i < count; i++) {
		if (outcomes[i].result == MQ_STALE) {
			if (stale++ == 0)
				first_stale = i;
			if (contexts[i].lost != NULL)
				*contexts[i].lost = true;
		} else if (outcomes[i].error != NULL) {
			acks->dead += outcomes[i].result == MQ_DEAD_LETTERED;
			report_failure(acks, &outcomes[i], &contexts[i]);
		}
	}
	if (stale > 0)
		report_stale(&outcomes[first_stale], &contexts[first_stale],
		    stale - 1);
}

static bool
any_dead_lettered(const struct mq_outcome *outcomes, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (outcomes[i].result == MQ_DEAD_LETTERED)
			return true;
	return false;
}

int
mq_ack_batch_store(struct mq_ack_batch *acks, struct mq_error *e)
{
	struct mq_outcome *const outcomes = MQ_BUF_ITEMS(&acks->outcomes,
	    struct mq_outcome);
	const size_t count = MQ_BUF_COUNT(&acks->outcomes, struct mq_outcome);
	int rc = mq_buf_check(&acks->outcomes, e);

	if (rc == 0 && count > 0)
		rc = mq_acknowledge(acks->mq, outcomes, count, acks->flush, e);
	/* We are about to report the dead letters, so they must survive a power
	 * cut. */
	if (rc == 0 && acks->flush == MQ_FLUSH_ASYNC &&
	    any_dead_lettered(outcomes, count))
		rc = mq_flush(acks->mq, e);
	if (rc == 0)
		report_outcomes(acks, outcomes,
		    MQ_BUF_ITEMS(&acks->contexts, struct context), count);
	for (size_t i = 0; i < count; i++)
		if (outcomes[i].error != NULL)
			free(mq_unconst(outcomes[i].error));
	mq_buf_clear(&acks->outcomes);
	mq_buf_clear(&acks->contexts);
	return rc;
}

void
mq_ack_batch_free(struct mq_ack_batch *acks)
{
	mq_buf_free(&acks->outcomes);
	mq_buf_free(&acks->contexts);
	while (!RB_EMPTY(&acks->topics))
		mq_map_delete(&acks->topics, mq_map_first(&acks->topics));
}
