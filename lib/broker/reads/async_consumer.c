/* A consumer from MQ_OP_OPEN.  It is an ordinary consumer that reads through
 * the handle's pool, with a driver whose calls never wait. */
#include <errno.h>
#include <stdlib.h>

#include "broker/produce/producer.h"
#include "broker/reads/task.h"
#include "log/error_codes.h"

static struct mq_async_consumer *
async_of(struct mq_consumer *c)
{
	return MQ_CONTAINER(c, struct mq_async_consumer, c);
}

static int
async_fetch(struct mq_consumer *c, struct mq_batch *batch, struct mq_error *e)
{
	struct mq_async_consumer *const a = async_of(c);
	int rc;

	a->state = MQ_MORE;
	if (mq_task_enter(&a->task, e) == -1)
		return -1;
	rc = mq_task_leave(&a->task, mq_local_fetch(c, batch, e), e);
	if (rc == -1)
		return e->code == MQ_WOULD_WAIT ? 0 : -1;
	a->task.blocked_us = 0;
	if (rc == 0)
		a->state = mq_local_consumer_fetch_state(c);
	return rc;
}

static enum mq_fetch_state
async_fetch_state(const struct mq_consumer *c)
{
	return ((const struct mq_async_consumer *)c)->state;
}

static int
refuse_blocking(struct mq_consumer *c, struct mq_error *e)
{
	(void)c;
	return mq_refuse(e, EX_USAGE,
	    "a consumer from MQ_OP_OPEN waits, leases and commits by operations");
}

static int
refuse_wait(struct mq_consumer *c, int64_t deadline_us, struct mq_error *e)
{
	(void)deadline_us;
	return refuse_blocking(c, e);
}

static int
refuse_lease(struct mq_consumer *c, size_t max_new, size_t max_again,
    const struct mq_job **jobs, struct mq_error *e)
{
	(void)max_new;
	(void)max_again;
	(void)jobs;
	return refuse_blocking(c, e);
}

static const struct mq_driver driver = { .fetch = async_fetch,
	.next = mq_local_next,
	.consumer_fetch_state = async_fetch_state,
	.wait = refuse_wait,
	.done = mq_local_done,
	.commit = refuse_blocking,
	.alive = mq_local_alive,
	.consumer_close = mq_async_consumer_close,
	.lease_jobs = refuse_lease,
	.consumer_dead_lettered = mq_local_consumer_dead_lettered,
	.pause = mq_consumer_pause,
	.consumer_memory = mq_local_consumer_memory };

struct mq_async_consumer *
mq_async_consumer_new(const struct mq_op *op, struct mq_error *e)
{
	struct mq_async_consumer *const a = calloc(1, sizeof(*a));

	if (a == NULL) {
		(void)mq_fail(e, errno, "start reading");
		return NULL;
	}
	a->task.consumer = a;
	a->rights = op->rights;
	a->notices = op->consume.notices;
	a->state = MQ_MORE;
	return a;
}

void
mq_async_consumer_close(struct mq_consumer *c)
{
	struct mq_async_consumer *const a = async_of(c);

	if (a->line != NULL && --a->line->consumers == 0)
		mq_map_delete(&a->task.reads->lines, a->line);
	if (c->mq != NULL) {
		c->pool->consumers--;
		mq_consumer_end(c);
	}
	if (a->task.opening != NULL)
		mq_opening_release(a->task.opening);
	free(a);
}

/* Running members of a group have the same filter and way of sharing, so the
 * key needs only what decides their queues.  Without memory for a line, the
 * consumer looks for messages by itself. */
static void
join_line(struct mq_async_consumer *a)
{
	const struct mq_consumer_options *const options = &a->c.options;
	struct mq_map *const lines = &a->task.reads->lines;
	struct mq_buf key = { 0 };

	if (options->sharing == MQ_BY_QUEUE || !options->follow ||
	    options->until_us != MQ_NEVER)
		return;
	mq_buf_add(&key, &a->task.opening->number, sizeof(uint64_t));
	mq_buf_add(&key, &options->queue, sizeof(options->queue));
	mq_buf_add_string(&key, mq_bytes_of(options->group));
	for (size_t i = 0; i < options->topic_count; i++) {
		mq_buf_add_string(&key, mq_bytes_of(options->topics[i]));
		if (mq_is_glob(options->topics[i]))
			mq_buf_add(&key, &a->rights, sizeof(a->rights));
	}
	if (!key.failed &&
	    (a->line = mq_map_find(lines, mq_buf_bytes(&key))) == NULL &&
	    (a->line = mq_map_add(lines, mq_buf_bytes(&key),
		 sizeof(*a->line))) != NULL)
		TAILQ_INIT(&a->line->behind);
	if (a->line != NULL)
		a->line->consumers++;
	mq_buf_free(&key);
}

static int
try_open(struct mq_async_consumer *a, struct mq_op_consume *op,
    struct mq_error *e)
{
	struct mq *const mq = a->task.opening->mq;
	struct mq_consumer *const c = &a->c;

	if (c->mq == NULL) {
		mq_consumer_init(c, mq, op->options, op->resumption);
		c->driver = &driver;
		c->pool = mq->pool;
		c->pool->consumers++;
	}
	if (mq_consumer_start(c, e) == -1)
		return -1;
	mq_consumer_pause(c);
	join_line(a);
	return MQ_TRY_DONE;
}

/* Returns 1 if the caller has something to do or to be told.  A round that
 * began before this run may have missed news, so it takes a second one. */
static int
look_for_batch(struct mq_async_consumer *a, struct mq_error *e)
{
	struct mq_consumer *const c = &a->c;
	const bool old_round = c->in_round;
	int rc = mq_consumer_has_batch(c, e);

	if (rc == 0 && old_round && !c->in_round)
		rc = mq_consumer_has_batch(c, e);
	return rc;
}

/* If the last lease left messages of a kind that it was not asked for, the next
 * would probably leave them too.  The caller then first waits, as in mq_wait.
 */
static int
look_for_jobs(struct mq_async_consumer *a, struct mq_error *e)
{
	if (a->c.leasing.over_limit && !a->task.waited)
		return 0;
	return mq_leasing_has_jobs(&a->c, e);
}

/* Go on after a look or a lease, which found something if found is set. */
static int
end_read(struct mq_async_consumer *a, bool found, int64_t *due_us,
    struct mq_error *e)
{
	struct mq_consumer *const c = &a->c;
	int rc;

	a->state = mq_local_consumer_fetch_state(c);
	if (found || a->state != MQ_CAUGHT_UP)
		return MQ_TRY_DONE;
	if ((rc = mq_consumer_may_wait(c, due_us, e)) == 0)
		*due_us = 0;
	if (c->member.peers.size > 0 && *due_us > 0)
		a->idle_since_us = mq_clock_steady_us();
	mq_consumer_pause(c);
	mq_consumer_shrink(c);
	return rc == -1 ? -1 : MQ_TRY_WAITS;
}

static int
try_fetch(struct mq_async_consumer *a, int64_t *due_us, struct mq_error *e)
{
	const size_t queues = a->c.unplaced;
	const bool had_peers = a->c.member.peers.size > 0;
	int rc;

	if (a->idle_since_us != 0)
		mq_assign_count_idle(&a->c,
		    mq_clock_steady_us() - a->idle_since_us);
	a->idle_since_us = 0;
	a->state = MQ_MORE;
	rc = a->c.options.sharing == MQ_BY_QUEUE ? look_for_batch(a, e) :
						   look_for_jobs(a, e);
	if (rc != 0)
		return rc == -1 ? -1 : MQ_TRY_DONE;
	/* A caller that takes the notices passes these changes on too. */
	if (a->notices != NULL &&
	    (a->notices->size > 0 || a->c.unplaced != queues ||
		(a->c.options.sharing == MQ_BY_QUEUE &&
		    (a->c.member.peers.size > 0) != had_peers)))
		return end_read(a, true, due_us, e);
	return end_read(a, false, due_us, e);
}

static int
end_lease(struct mq_async_consumer *a, int count, int64_t *due_us,
    struct mq_error *e)
{
	if (count == -1)
		return -1;
	a->task.op->consume.count = (size_t)count;
	return end_read(a, count > 0, due_us, e);
}

static int
try_lease(struct mq_async_consumer *a, struct mq_shared_write *write,
    int64_t *due_us, struct mq_error *e)
{
	struct mq_op_consume *const op = &a->task.op->consume;
	struct mq_consumer *const c = &a->c;
	int rc;

	if (c->options.sharing == MQ_BY_QUEUE)
		return mq_refuse(e, EX_USAGE,
		    "the consumer does not share by lease");
	a->state = MQ_MORE;
	c->leasing.max_bytes = op->max_bytes;
	if (write == NULL)
		rc = mq_local_lease_jobs(c, op->max_new, op->max_again,
		    &op->jobs, e);
	else if ((rc = mq_lease_begin(&write->call, c, op->max_new,
		      op->max_again, e)) == 1)
		return MQ_TRY_WRITES;
	return end_lease(a, rc, due_us, e);
}

static int
try_commit(struct mq_async_consumer *a, const struct mq_shared_write *write,
    struct mq_error *e)
{
	struct mq_producer *const p = a->task.op->consume.producer;

	if (p != NULL) {
		mq_producer_move(p, a->c.mq);
		return mq_local_producer_commit(p, &a->c, e) == -1 ?
		    -1 :
		    MQ_TRY_DONE;
	}
	if (write != NULL && mq_commit_is_needed(&a->c))
		return MQ_TRY_WRITES;
	return mq_local_commit(&a->c, e) == -1 ? -1 : MQ_TRY_DONE;
}

int
mq_async_consumer_try(struct mq_async_consumer *a,
    struct mq_shared_write *write, int64_t *due_us, struct mq_error *e)
{
	switch (a->task.op->type) {
	case MQ_OP_OPEN:
		return try_open(a, &a->task.op->consume, e);
	case MQ_OP_FETCH:
		return try_fetch(a, due_us, e);
	case MQ_OP_LEASE:
		return try_lease(a, write, due_us, e);
	default:
		return try_commit(a, write, e);
	}
}

int
mq_async_consumer_stage(struct mq_shared_write *write, struct mq_error *e)
{
	struct mq_consumer *const c = &write->task->consumer->c;

	return write->task->op->type == MQ_OP_LEASE ?
	    mq_lease_stage(c->store, &write->call, e) :
	    mq_commit_stage(c, e);
}

/* If another lease of the unit took the messages, other queues may have some.
 */
int
mq_async_consumer_written(struct mq_shared_write *write, int64_t *due_us,
    struct mq_error *e)
{
	struct mq_async_consumer *const a = write->task->consumer;
	struct mq_op *const op = a->task.op;

	if (op->type == MQ_OP_COMMIT)
		return mq_commit_end(&a->c, e) == -1 ? -1 : MQ_TRY_DONE;
	if (!write->call.wrote)
		return try_lease(a, NULL, due_us, e);
	return end_lease(a, mq_lease_end(&write->call, &op->consume.jobs, e),
	    due_us, e);
}
