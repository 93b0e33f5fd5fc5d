/* What became of leased messages.  Verdicts are gathered, stored many at a
 * time, and reported once the store has said what came of them. */
#ifndef MQ_WORK_ACK_BATCH_H
#define MQ_WORK_ACK_BATCH_H

#include "base/map.h"
#include "mq.h"

/* What is remembered of a job after the next take. */
struct mq_task {
	struct mq_lease lease;
	const char *topic;
	struct mq_id id;
	bool lost; /* to another member, so a verdict on it is dropped */
	uint64_t start, end; /* of its line, in a coprocess's input */
};

/* The caller sets the first five, and zeros the rest. */
struct mq_results {
	struct mq *mq;
	enum mq_flush flush;
	int64_t lease_us, backoff_us;
	uint32_t attempts;

	uint64_t dead, returned; /* so far */
	int64_t first_us;	 /* when the oldest verdict was noted */
	struct mq_buf outcomes, remarks;
	struct mq_map topics; /* holds the names that tasks point to */
	const char *last_topic;
};

/* Even on failure the task is good enough to return. */
int mq_results_admit(struct mq_results *results, const struct mq_job *job,
    struct mq_task *task, struct mq_error *e);

/* The error, which is copied, is for MQ_RETRY and MQ_DEAD.  For MQ_EXTEND the
 * task must stay in place until it is settled, which may mark it lost. */
void mq_results_note(struct mq_results *results, struct mq_task *task,
    enum mq_verdict verdict, const char *error);

/* When what has been noted must be settled; MQ_NEVER if there is nothing. */
int64_t mq_results_due(const struct mq_results *results);
int mq_results_settle(struct mq_results *results, struct mq_error *e);

void mq_results_free(struct mq_results *results);

#endif
