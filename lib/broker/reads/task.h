/* What reads.c and async_consumer.c share. */
#ifndef MQ_BROKER_READS_TASK_H
#define MQ_BROKER_READS_TASK_H

#include "base/map.h"
#include "broker/async/engine.h"
#include "broker/consume/consumer.h"
#include "broker/reads/reads.h"
#include "broker/reads/waiting.h"

/* The consumers that would lease the same messages.  Only the first of their
 * waiting operations looks for messages, so a new one costs the same however
 * many wait for it. */
struct mq_lease_line {
	struct mq_map_entry entry;
	size_t consumers;
	struct mq_read_task *first; /* or NULL */
	struct mq_waiters behind;
};

/* The state of an operation in progress. */
struct mq_read_task {
	struct mq_waiter waiter;
	struct mq_reads *reads;
	struct mq_op *op;
	struct mq_async_consumer *consumer; /* NULL if it has none */
	struct mq_opening *opening;	    /* held; NULL until there is one */
	struct mq_buckets buckets;	    /* without a consumer */
	bool waited;			    /* it has waited for messages */

	/* Since when it has been getting MQ_WOULD_WAIT, or 0; and when to try
	 * again. */
	int64_t blocked_us, retry_us;

	struct mq_pending_write write;
	struct mq_durable_wait durable;
	bool awaits_write;
	bool has_result; /* the operation is done once that write is durable */
};

struct mq_async_consumer {
	struct mq_consumer c;
	struct mq_read_task task;
	struct mq_rights_check rights;
	struct mq_buf *notices;
	enum mq_fetch_state state;
	struct mq_lease_line *line; /* or NULL */
	int64_t idle_since_us;	    /* when it began to wait, or 0 */
};

/* The leases and commits of a run, which share a unit of the log. */
#define MQ_SHARED_WRITES_MAX 64
struct mq_shared_write {
	struct mq_read_task *task;
	struct mq_lease_call call;
};

struct mq_reads {
	struct mq_async *async;
	struct mq_opening *opening; /* held; the one whose news is watched */
	size_t tasks;
	size_t held_bytes; /* of the jobs whose leases are not yet durable */
	struct mq_waiting waiting;
	struct mq_waiters unopened; /* they wait for the store to be opened */
	struct mq_map lines;

	struct mq_shared_write writes[MQ_SHARED_WRITES_MAX];
	size_t write_count;
	size_t staged; /* how many of them the unit has taken */

	/* When to close the files that reads have opened, or MQ_NEVER; and the
	 * store's units when that was set. */
	int64_t close_files_us;
	uint64_t units;
};

/* In reads.c. */

/* Bracket each use of the opening's handle for a task.  mq_task_enter fails if
 * the opening has.  mq_task_leave takes the result of that use and returns it,
 * and a result of -1 with the code MQ_WOULD_WAIT has set retry_us. */
int mq_task_enter(struct mq_read_task *task, struct mq_error *e);
int mq_task_leave(struct mq_read_task *task, int rc, struct mq_error *e);

/* In async_consumer.c. */

/* Returns a consumer for an MQ_OP_OPEN, or NULL if memory is short. */
struct mq_async_consumer *mq_async_consumer_new(const struct mq_op *op,
    struct mq_error *e);
void mq_async_consumer_close(struct mq_consumer *c);

/* The results of a try, apart from -1. */
enum {
	MQ_TRY_WAITS, /* for news, or for *due_us, which it may have lowered */
	MQ_TRY_DONE,
	MQ_TRY_WRITES /* it needs its part of the shared unit */
};

/* Try the consumer's operation.  With a NULL write, it makes its own unit. */
int mq_async_consumer_try(struct mq_async_consumer *a,
    struct mq_shared_write *write, int64_t *due_us, struct mq_error *e);

/* After MQ_TRY_WRITES: add the operation to the unit, and go on with the try
 * once that is written. */
int mq_async_consumer_stage(struct mq_shared_write *write, struct mq_error *e);
int mq_async_consumer_written(struct mq_shared_write *write, int64_t *due_us,
    struct mq_error *e);

#endif
