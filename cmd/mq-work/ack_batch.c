#include "ack_batch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/units.h"
#include "cli/diagnostics.h"

#define LINGER_US (10 * MQ_MS) /* for more verdicts to store with the first */

/* What goes with each outcome. */
struct remark {
	const char *topic;
	bool *lost; /* of a task that is being renewed */
};

/* A copy of the name that lasts as long as the results, or NULL. */
static const char *
intern(struct mq_results *results, const char *name)
{
	const struct mq_bytes key = mq_bytes_of(name);
	const struct mq_map_entry *topic = mq_map_find(&results->topics, key);

	if (topic == NULL)
		topic = mq_map_add(&results->topics, key, sizeof(*topic));
	return topic != NULL ? (const char *)topic->key.data : NULL;
}

int
mq_results_admit(struct mq_results *results, const struct mq_job *job,
    struct mq_task *task, struct mq_error *e)
{
	const char *const topic = job->message.topic;

	if (results->last_topic == NULL ||
	    strcmp(results->last_topic, topic) != 0)
		results->last_topic = intern(results, topic);
	*task = (struct mq_task){ .lease = job->lease,
		.topic = results->last_topic != NULL ? results->last_topic : "",
		.id = job->message.id };
	if (results->last_topic == NULL)
		return mq_fail(e, ENOMEM, "take a message");
	return 0;
}

void
mq_results_note(struct mq_results *results, struct mq_task *task,
    enum mq_verdict verdict, const char *error)
{
	struct mq_outcome *const outcome =
	    (void *)mq_buf_room(&results->outcomes, sizeof(*outcome));
	struct remark *const remark = (void *)mq_buf_room(&results->remarks,
	    sizeof(*remark));
	char *copy = NULL;

	if (task->lost)
		return;
	if (outcome == NULL || remark == NULL ||
	    (error != NULL && (copy = strdup(error)) == NULL)) {
		results->outcomes.failed = true;
		return;
	}
	*outcome = (struct mq_outcome){ task->lease, verdict, .error = copy };
	*remark = (struct remark){ task->topic, NULL };
	if (verdict == MQ_RETRY) {
		outcome->delay_us = mq_backoff_us(results->backoff_us,
		    task->lease.attempt);
	} else if (verdict == MQ_EXTEND) {
		outcome->delay_us = results->lease_us;
		remark->lost = &task->lost;
	} else if (verdict == MQ_RETURN) {
		results->returned++;
	}
	if (results->outcomes.size == 0)
		results->first_us = mq_clock_steady_us();
	results->outcomes.size += sizeof(*outcome);
	results->remarks.size += sizeof(*remark);
}

int64_t
mq_results_due(const struct mq_results *results)
{
	return results->outcomes.size > 0 ? results->first_us + LINGER_US :
					    MQ_NEVER;
}

static void
report_failure(const struct mq_results *results,
    const struct mq_outcome *outcome, const struct remark *remark)
{
	const bool buried = outcome->result == MQ_BURIED;
	char delay[MQ_UNITS_TEXT_SIZE];

	mq_duration_format(mq_backoff_least_us(results->backoff_us,
			       outcome->lease.attempt),
	    delay);
	mq_reportf("%s, queue %" PRIu32 ", offset %" PRIu64 ": attempt %" PRIu32
		   " of %" PRIu32 ": %s; %s %s%s",
	    remark->topic, outcome->lease.queue, outcome->lease.offset,
	    outcome->lease.attempt, results->attempts, outcome->error,
	    buried ? "moved to" : "again in",
	    buried ? outcome->lease.group : delay, buried ? ".dead" : "");
}

/* A coprocess can lose a whole window at once, so there is one line for all. */
static void
report_stale(const struct mq_outcome *first, const struct remark *remark,
    size_t others)
{
	char more[48] = "";

	if (others > 0)
		(void)snprintf(more, sizeof(more), ", and %zu more", others);
	mq_reportf("%s, queue %" PRIu32 ", offset %" PRIu64
		   "%s: the lease was lost to another member; %s",
	    remark->topic, first->lease.queue, first->lease.offset, more,
	    first->verdict == MQ_EXTEND ? "ending the command" :
					  "this attempt's result is dropped");
}

static void
review(struct mq_results *results, const struct mq_outcome *outcomes,
    const struct remark *remarks, size_t count)
{
	size_t stale = 0, first_stale = 0;

	for (size_t i = 0; i < count; i++) {
		if (outcomes[i].result == MQ_STALE) {
			if (stale++ == 0)
				first_stale = i;
			if (remarks[i].lost != NULL)
				*remarks[i].lost = true;
		} else if (outcomes[i].error != NULL) {
			results->dead += outcomes[i].result == MQ_BURIED;
			report_failure(results, &outcomes[i], &remarks[i]);
		}
	}
	if (stale > 0)
		report_stale(&outcomes[first_stale], &remarks[first_stale],
		    stale - 1);
}

static bool
any_buried(const struct mq_outcome *outcomes, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (outcomes[i].result == MQ_BURIED)
			return true;
	return false;
}

int
mq_results_settle(struct mq_results *results, struct mq_error *e)
{
	struct mq_outcome *const outcomes = MQ_BUF_ITEMS(&results->outcomes,
	    struct mq_outcome);
	const size_t count = MQ_BUF_COUNT(&results->outcomes,
	    struct mq_outcome);
	int rc = mq_buf_check(&results->outcomes, e);

	if (rc == 0 && count > 0)
		rc = mq_settle(results->mq, outcomes, count, results->flush, e);
	/* Dead letters are reported, so they must survive a power cut. */
	if (rc == 0 && results->flush == MQ_FLUSH_ASYNC &&
	    any_buried(outcomes, count))
		rc = mq_flush(results->mq, e);
	if (rc == 0)
		review(results, outcomes,
		    MQ_BUF_ITEMS(&results->remarks, struct remark), count);
	for (size_t i = 0; i < count; i++)
		if (outcomes[i].error != NULL)
			free(mq_unconst(outcomes[i].error));
	mq_buf_clear(&results->outcomes);
	mq_buf_clear(&results->remarks);
	return rc;
}

void
mq_results_free(struct mq_results *results)
{
	mq_buf_free(&results->outcomes);
	mq_buf_free(&results->remarks);
	while (!RB_EMPTY(&results->topics))
		mq_map_delete(&results->topics, mq_map_first(&results->topics));
}
