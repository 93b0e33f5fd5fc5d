/* Collect the verdicts on leased messages (ack, retry, dead-letter, extend or
 * return), and store many at a time. Failures and lost leases are reported once
 * the store has replied. */
#ifndef MQ_WORK_ACK_BATCH_H
#define MQ_WORK_ACK_BATCH_H

#include "base/map.h"
#include "mq.h"

/* What we keep of a leased message. A struct mq_job itself is valid only until
 * the next mq_lease_jobs. */
struct mq_task {
	struct mq_lease lease;
	const char *topic;
	struct mq_id id;
	bool lost; /* another member has it, so any verdict is dropped */
	uint64_t start, end; /* its line's position in a coprocess's input */
};

/* The caller sets the first five fields, and zeroes the rest. */
struct mq_ack_batch {
	struct mq *mq;
	enum mq_flush flush;
	int64_t lease_us, backoff_us;
	uint32_t attempts;

	/* Messages dead-lettered and returned so far. */
	uint64_t dead, returned;
	int64_t first_us; /* when the oldest pending verdict was added */
	struct mq_buf outcomes, contexts;
	struct mq_map topics; /* holds the names that tasks point to */
	const char *last_topic;
};

/* Fill in *task from a job. Even on failure, the task can be given
 * MQ_RETURN. */
int mq_ack_batch_make_task(struct mq_ack_batch *acks, const struct mq_job *job,
    struct mq_task *task, struct mq_error *e);

/* Add a verdict to the batch. error is for MQ_RETRY and MQ_DEAD, and is copied.
 * For MQ_EXTEND, the task must not move until mq_ack_batch_store, which may
 * mark it lost. */
void mq_ack_batch_add(struct mq_ack_batch *acks, struct mq_task *task,
    enum mq_verdict verdict, const char *error);

/* Return when mq_ack_batch_store must be called, or MQ_NEVER if the batch is
 * empty. */
int64_t mq_ack_batch_due(const struct mq_ack_batch *acks);
/* Store the pending verdicts, report on them, and empty the batch. */
int mq_ack_batch_store(struct mq_ack_batch *acks, struct mq_error *e);

void mq_ack_batch_free(struct mq_ack_batch *acks);

#endif
