#include <errno.h>
#include <stdlib.h>

#include "broker/consume/direct_read.h"
#include "broker/reads/task.h"
#include "log/error_codes.h"
#include "store/lock.h"

/* After this long, a run leaves the remaining operations to the next. */
#define RUN_US (5 * MQ_MS)

/* A unit takes no further lease once its jobs have this size. */
#define UNIT_JOB_BYTES (2 * MQ_MIB)

/* No lease is made while jobs of this size wait to be durable. */
#define HELD_BYTES_MAX (16 * MQ_MIB)

/* Limits on the time between tries after MQ_WOULD_WAIT. */
#define RETRY_MIN_US 200
#define RETRY_MAX_US (20 * MQ_MS)

/* A read whose data has not come into the page cache after this long waits for
 * the disk, which also brings out any error. */
#define COLD_US MQ_SECOND

struct mq_reads *
mq_reads_open(struct mq_async *async, struct mq_error *e)
{
	struct mq_reads *const reads = calloc(1, sizeof(*reads));

	if (reads == NULL) {
		(void)mq_fail(e, errno, "open the store");
		return NULL;
	}
	reads->async = async;
	reads->close_files_us = MQ_NEVER;
	TAILQ_INIT(&reads->unopened);
	mq_waiting_init(&reads->waiting, async);
	return reads;
}

void
mq_reads_close(struct mq_reads *reads)
{
	if (reads == NULL)
		return;
	mq_watcher_stop(&reads->waiting.watcher);
	if (reads->opening != NULL)
		mq_opening_release(reads->opening);
	free(reads);
}

/* Using the handle. */

int
mq_task_enter(struct mq_read_task *t, struct mq_error *e)
{
	const struct mq_async_consumer *const a = t->consumer;
	struct mq_reads *const reads = t->reads;
	struct mq *const mq = t->opening->mq;

	if (t->opening->failure.status != 0) {
		*e = t->opening->failure;
		return -1;
	}
	if (reads->close_files_us == MQ_NEVER) {
		reads->close_files_us = mq_clock_steady_us() + MQ_IDLE_US;
		reads->units = mq->store.units;
	}
	mq->pool->cached_only = t->blocked_us == 0 ||
	    mq_clock_steady_us() < t->blocked_us + COLD_US;
	if (a != NULL) {
		mq->pending_write = &t->write;
		mq->rights_check = a->rights;
		mq->store.observer.notices = a->notices;
	}
	return 0;
}

/* After MQ_WOULD_WAIT, set when to try again, or replace the error if the time
 * is up.  The status EX_TEMPFAIL marks a wait that the timeout limits. */
static void
back_off(struct mq_read_task *t, struct mq_error *e)
{
	const struct mq_store *const store = &t->opening->mq->store;
	const int64_t timeout_us = t->op != NULL && t->op->timeout_us > 0 ?
	    t->op->timeout_us :
	    store->timeout_us;
	const int64_t now_us = mq_clock_steady_us();
	int64_t waited_us;

	if (t->blocked_us == 0)
		t->blocked_us = now_us;
	waited_us = now_us - t->blocked_us;
	t->retry_us = now_us +
	    mq_sooner(RETRY_MIN_US + waited_us / 4, RETRY_MAX_US);
	if (waited_us < timeout_us)
		return;
	if (e->status == EX_TEMPFAIL)
		e->code = 0;
	else if (store->stall.since_us != 0 &&
	    now_us - store->stall.since_us >= timeout_us)
		(void)mq_lock_fail_stalled(store, timeout_us, e);
}

int
mq_task_leave(struct mq_read_task *t, int rc, struct mq_error *e)
{
	struct mq *const mq = t->opening->mq;

	mq->pending_write = NULL;
	mq->rights_check = (struct mq_rights_check){ 0 };
	mq->store.observer.notices = NULL;
	if (rc == -1 && e->code == MQ_WOULD_WAIT && !t->write.pending)
		back_off(t, e);
	if (rc == -1 && e->code != MQ_WOULD_WAIT) {
		t->blocked_us = 0;
		(void)mq_opening_report(t->reads->async, t->opening, e);
	}
	return rc;
}

/* Open files would keep deleted segments on the disk.  Those that are in use
 * are soon opened again. */
static void
close_files(struct mq_reads *reads)
{
	struct mq *const mq = reads->opening->mq;

	reads->close_files_us = MQ_NEVER;
	mq_read_pool_clear(mq->pool);
	if (mq->store.units == reads->units) {
		mq_log_close(&mq->store.log);
		mq_queues_close(&mq->store.queues);
	}
}

/* Give the task the current opening, whose news must be collected before any
 * task looks at the store. */
static int
find_opening(struct mq_read_task *t, struct mq_error *e)
{
	struct mq_reads *const reads = t->reads;

	if (reads->opening == NULL) {
		struct mq_opening *const opening = mq_opening_get(reads->async,
		    e);

		if (opening == NULL || mq_read_pool_of(opening->mq, e) == NULL)
			return -1;
		mq_opening_hold(reads->opening = opening);
		reads->waiting.view = UINT64_MAX;
		mq_waiting_collect(&reads->waiting, &opening->mq->store);
		opening->mq->pool->checks_once = true;
	}
	mq_opening_hold(t->opening = reads->opening);
	return 0;
}

/* Lines of lease operations. */

static struct mq_lease_line *
line_of(const struct mq_read_task *t)
{
	const struct mq_op *const op = t->op;

	return op->type == MQ_OP_LEASE && op->consume.max_new > 0 &&
		op->consume.max_again > 0 && !t->consumer->c.leasing.repeated ?
	    t->consumer->line :
	    NULL;
}

static bool
wait_in_line(struct mq_read_task *t)
{
	struct mq_lease_line *const line = line_of(t);

	if (line == NULL || line->first == NULL || line->first == t ||
	    mq_op_deadline(t->op) <= mq_clock_steady_us())
		return false;
	t->waited = true;
	t->consumer->state = MQ_CAUGHT_UP;
	mq_consumer_pause(&t->consumer->c);
	mq_consumer_shrink(&t->consumer->c);
	mq_waiting_add(&t->reads->waiting, &t->waiter, NULL,
	    mq_op_deadline(t->op));
	mq_waiters_add(&line->behind, &t->waiter);
	return true;
}

static void
leave_line(const struct mq_read_task *t)
{
	struct mq_lease_line *const line = t->consumer != NULL ?
	    t->consumer->line :
	    NULL;
	struct mq_waiter *next;

	if (line == NULL || line->first != t)
		return;
	line->first = NULL;
	if ((next = TAILQ_FIRST(&line->behind)) != NULL) {
		line->first = MQ_CONTAINER(next, struct mq_read_task, waiter);
		mq_waiting_wake(&t->reads->waiting, next);
	}
}

/* Running operations. */

static void
finish(struct mq_read_task *t, const struct mq_error *failure)
{
	struct mq_async_consumer *const a = t->consumer;
	struct mq_reads *const reads = t->reads;
	struct mq_op *const op = t->op;

	leave_line(t);
	reads->tasks--;
	t->op = op->internal.state = NULL;
	mq_op_finish(reads->async, op, failure);
	if (a == NULL) {
		if (t->opening != NULL)
			mq_opening_release(t->opening);
		free(t);
	} else if (op->type != MQ_OP_OPEN) {
		a->idle_since_us = 0;
	} else if (failure != NULL) {
		mq_async_consumer_close(&a->c);
	} else {
		op->consume.consumer = &a->c;
	}
}

/* For callers outside mq_reads_run. */
static void
run_soon(struct mq_async *async, struct mq_read_task *t)
{
	mq_waiting_wake(&t->reads->waiting, &t->waiter);
	async->due_us = 0;
}

static void
write_done(struct mq_async *async, struct mq_durable_wait *wait,
    const struct mq_error *failure)
{
	struct mq_read_task *const t = MQ_CONTAINER(wait, struct mq_read_task,
	    durable);
	struct mq_op *const op = t->op;
	struct mq_error e;

	t->awaits_write = false;
	t->reads->held_bytes -= t->consumer->c.leasing.bytes.size;
	if (failure == NULL) {
		if (wait->durability.flush == MQ_FLUSH_ASYNC)
			op->internal.unflushed = wait->written.frame;
		if (t->has_result)
			finish(t, NULL);
		else
			run_soon(async, t);
		return;
	}
	e = *failure;
	if (op->type == MQ_OP_COMMIT)
		mq_error_prefix(&e, "commit group %s",
		    t->consumer->c.options.group);
	if (op->type == MQ_OP_LEASE && t->opening->failure.status == 0)
		mq_leasing_undo(&t->consumer->c);
	if (op->type == MQ_OP_LEASE)
		op->consume.count = 0;
	finish(t, &e);
}

static void
await_write(struct mq_read_task *t, bool has_result)
{
	leave_line(t);
	t->write.pending = false;
	t->awaits_write = true;
	t->reads->held_bytes += t->consumer->c.leasing.bytes.size;
	t->has_result = has_result;
	t->durable = (struct mq_durable_wait){ t->write.written,
		t->write.durability, t->op->timeout_us, .done = write_done };
	mq_durable_await(t->reads->async, t->opening, &t->durable);
}

static void
await_news(struct mq_read_task *t, int64_t due_us)
{
	struct mq_waiting *const waiting = &t->reads->waiting;
	struct mq_lease_line *const line = line_of(t);
	struct mq_error e;

	if (mq_op_deadline(t->op) <= mq_clock_steady_us()) {
		finish(t, NULL);
	} else if (mq_watcher_start(&waiting->watcher, &e) == -1) {
		finish(t, &e);
	} else {
		t->waited = true;
		if (line != NULL && line->first == NULL)
			line->first = t;
		mq_waiting_add(waiting, &t->waiter,
		    t->consumer != NULL ? &t->consumer->c.buckets : &t->buckets,
		    due_us);
	}
}

static bool
may_be_cancelled(const struct mq_op *op)
{
	return op->type == MQ_OP_FETCH || op->type == MQ_OP_LEASE ||
	    op->type == MQ_OP_READ;
}

static void
await_retry(struct mq_read_task *t)
{
	if (t->op->internal.cancelled && t->op->deadline_us != 0 &&
	    may_be_cancelled(t->op))
		finish(t, NULL);
	else
		mq_waiting_add(&t->reads->waiting, &t->waiter, NULL,
		    t->retry_us);
}

/* Act on the result of a try. */
static void
go_on(struct mq_read_task *t, int rc, int64_t due_us, const struct mq_error *e)
{
	struct mq_reads *const reads = t->reads;

	/* The fetch that follows may be what has to wait. */
	if (rc == MQ_TRY_WAITS ||
	    (rc == MQ_TRY_DONE && t->op->type != MQ_OP_FETCH))
		t->blocked_us = 0;
	if (rc == -1 && e->code != MQ_WOULD_WAIT)
		finish(t, e);
	else if (rc == MQ_TRY_WRITES)
		reads->writes[reads->write_count++].task = t;
	else if (t->write.pending)
		await_write(t, rc == MQ_TRY_DONE);
	else if (rc == -1)
		await_retry(t);
	else if (rc == MQ_TRY_WAITS)
		await_news(t, due_us);
	else
		finish(t, NULL);
}

static void
try_task(struct mq_read_task *t, struct mq_shared_write *write)
{
	int64_t due_us = mq_op_deadline(t->op);
	struct mq_error e;
	int rc = mq_task_enter(t, &e);

	if (rc == 0 && t->consumer != NULL)
		rc = mq_task_leave(t,
		    mq_async_consumer_try(t->consumer, write, &due_us, &e), &e);
	else if (rc == 0)
		rc = mq_task_leave(t,
		    mq_direct_read(t->opening->mq, t->op, &due_us, &e), &e);
	go_on(t, rc, due_us, &e);
}

/* The unit that leases and commits share. */

static int
build_shared(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_reads *const reads = arg;
	size_t bytes = 0;

	(void)store;
	for (reads->staged = 0;
	     reads->staged < reads->write_count && bytes < UNIT_JOB_BYTES;
	     reads->staged++) {
		struct mq_shared_write *const write =
		    &reads->writes[reads->staged];

		if (mq_async_consumer_stage(write, e) == -1)
			return -1;
		bytes += write->task->consumer->c.leasing.bytes.size;
	}
	return 0;
}

static void
end_shared(struct mq_shared_write *write)
{
	struct mq_read_task *const t = write->task;
	int64_t due_us = mq_op_deadline(t->op);
	struct mq_error e;
	int rc = mq_task_enter(t, &e);

	if (rc == 0)
		rc = mq_task_leave(t,
		    mq_async_consumer_written(write, &due_us, &e), &e);
	go_on(t, rc, due_us, &e);
}

/* If the unit is not stored, each operation makes its own, and so gets its own
 * error. */
static void
write_shared(struct mq_reads *reads)
{
	struct mq_opening *const opening = reads->writes[0].task->opening;
	struct mq_write write = { build_shared, reads, .producer = false };
	const size_t count = reads->write_count;
	struct mq_error e;
	int rc = -1;

	opening->mq->pool->cached_only = true;
	if (opening->failure.status != 0)
		e = opening->failure;
	else if ((rc = mq_broker_write(opening->mq, &write, &e)) == -1)
		(void)mq_opening_report(reads->async, opening, &e);
	reads->write_count = 0;
	for (size_t i = 0; i < count; i++)
		if (rc == -1 && e.code == MQ_IN_DOUBT)
			finish(reads->writes[i].task, &e);
		else if (rc == -1)
			try_task(reads->writes[i].task, NULL);
		else if (i < reads->staged)
			end_shared(&reads->writes[i]);
		else
			mq_waiting_wake(&reads->waiting,
			    &reads->writes[i].task->waiter);
}

/* A lease that nobody waits for any more would only have to be returned. */
static void
run_task(struct mq_read_task *t)
{
	struct mq_error e;

	if (t->opening == NULL && find_opening(t, &e) == -1) {
		if (e.code == MQ_WOULD_WAIT)
			mq_waiters_add(&t->reads->unopened, &t->waiter);
		else
			finish(t, &e);
	} else if (t->op->type == MQ_OP_LEASE && t->waited &&
	    t->op->internal.cancelled) {
		finish(t, NULL);
	} else if (t->blocked_us != 0 && mq_clock_steady_us() < t->retry_us) {
		await_retry(t);
	} else if (t->op->type == MQ_OP_LEASE &&
	    t->reads->held_bytes >= HELD_BYTES_MAX) {
		t->retry_us = mq_clock_steady_us() + MQ_MS;
		await_retry(t);
	} else if (!wait_in_line(t)) {
		try_task(t,
		    t->blocked_us != 0 ?
			NULL :
			&t->reads->writes[t->reads->write_count]);
	}
}

static struct mq_read_task *
task_for(struct mq_op *op, struct mq_error *e)
{
	struct mq_async_consumer *a;
	struct mq_read_task *t;

	if (op->type == MQ_OP_READ || op->type == MQ_OP_OFFSETS) {
		op->queues.messages = NULL;
		op->queues.message_count = 0;
		if ((t = calloc(1, sizeof(*t))) == NULL)
			(void)mq_fail(e, errno, "read messages");
		else
			t->buckets = mq_direct_read_buckets(op);
		return t;
	}
	op->consume.jobs = NULL;
	op->consume.count = 0;
	if (op->type == MQ_OP_OPEN) {
		op->consume.consumer = NULL;
		return (a = mq_async_consumer_new(op, e)) == NULL ? NULL :
								    &a->task;
	}
	t = &MQ_CONTAINER(op->consume.consumer, struct mq_async_consumer, c)
		 ->task;
	if (t->op == NULL)
		return t;
	(void)mq_refuse(e, EX_USAGE,
	    "the consumer has an operation in progress");
	return NULL;
}

static void
take_op(struct mq_reads *reads, struct mq_op *op)
{
	struct mq_error e;
	struct mq_read_task *const t = task_for(op, &e);

	if (t == NULL) {
		mq_op_finish(reads->async, op, &e);
		return;
	}
	t->reads = reads;
	t->op = op;
	t->waited = false;
	op->internal.state = t;
	reads->tasks++;
	mq_waiting_wake(&reads->waiting, &t->waiter);
}

void
mq_reads_cancel(struct mq_reads *reads, struct mq_op *op)
{
	struct mq_read_task *const t = op->internal.state;

	if (t != NULL && !t->awaits_write && may_be_cancelled(op))
		run_soon(reads->async, t);
}

static struct mq_store *
store_of(const struct mq_reads *reads)
{
	return reads->opening != NULL ? &reads->opening->mq->store : NULL;
}

static void
check_view_once(const struct mq_reads *reads, bool once)
{
	if (reads->opening != NULL) {
		reads->opening->mq->pool->checks_once = once;
		reads->opening->mq->pool->checked_view = 0;
	}
}

/* Those that wait on a failed opening are woken, and get its error. */
static void
drop_failed_opening(struct mq_reads *reads)
{
	if (reads->opening == NULL || reads->opening->failure.status == 0)
		return;
	mq_waiting_wake_all(&reads->waiting);
	mq_read_pool_clear(reads->opening->mq->pool);
	mq_opening_release(reads->opening);
	reads->opening = NULL;
}

static void
run_ready(struct mq_reads *reads)
{
	const int64_t end_us = mq_clock_steady_us() + RUN_US;
	struct mq_waiter *waiter;
	bool late;

	check_view_once(reads, true);
	do {
		if ((waiter = mq_waiting_take(&reads->waiting)) != NULL)
			run_task(MQ_CONTAINER(waiter, struct mq_read_task,
			    waiter));
		late = mq_clock_steady_us() >= end_us;
		if (reads->write_count > 0 &&
		    (late || TAILQ_EMPTY(&reads->waiting.ready) ||
			reads->write_count == MQ_SHARED_WRITES_MAX ||
			reads->opening->failure.status != 0))
			write_shared(reads);
		drop_failed_opening(reads);
	} while (!late && !TAILQ_EMPTY(&reads->waiting.ready));
	check_view_once(reads, false);
}

void
mq_reads_begin(struct mq_reads *reads)
{
	atomic_store_explicit(&reads->waiting.watcher.engine_runs, true,
	    memory_order_relaxed);
}

int64_t
mq_reads_run(struct mq_reads *reads)
{
	struct mq_waiting *const waiting = &reads->waiting;
	int64_t due_us = MQ_NEVER;
	struct mq_op *op;

	drop_failed_opening(reads);
	mq_waiting_wake_list(waiting, &reads->unopened);
	if (reads->tasks > 0 || !TAILQ_EMPTY(&reads->async->reads)) {
		mq_waiting_collect(waiting, store_of(reads));
		while ((op = mq_ops_take(&reads->async->reads)) != NULL)
			take_op(reads, op);
		if (!TAILQ_EMPTY(&waiting->ready))
			run_ready(reads);
		due_us = mq_waiting_arm(waiting, store_of(reads));
	}
	atomic_store_explicit(&waiting->watcher.engine_runs, false,
	    memory_order_release);
	if (reads->opening == NULL || reads->close_files_us == MQ_NEVER)
		return due_us;
	if (mq_clock_steady_us() >= reads->close_files_us)
		close_files(reads);
	return mq_sooner(due_us, reads->close_files_us);
}
