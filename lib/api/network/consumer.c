/* A consumer from MQ_OP_OPEN.  The driver's consumer is used only in steps of
 * the session.  The caller's calls work on what the last step has left here,
 * and leave notes for the next. */
#include <errno.h>
#include <stdlib.h>

#include "api/network/batches.h"
#include "api/network/session.h"
#include "broker/group/member.h"

/* The least time between two steps that only send a heartbeat. */
#define ALIVE_US (200 * MQ_MS)

struct done {
	uint32_t source;
	uint64_t offset;
};

struct consumer {
	struct mq_network_session session;
	const struct mq_driver *driver; /* the caller's handle points here */

	/* For steps.  The options are a copy, because a step may outlast the
	 * caller's mq_consumer_close. */
	struct mq_consumer *inner;
	struct mq_consumer_options options;
	struct mq_buf strings, topics, bookmarks;
	uint64_t missed;
	struct mq_buf step_done; /* struct done */
	bool polling; /* the last fetch or lease left nothing to ask for */
	bool step_closes;

	/* The rights are withdrawn under the lock when the caller closes. */
	pthread_mutex_t lock;
	struct mq_rights_check rights;
	bool closed;

	/* For the caller, and for a step while it has the operation. */
	struct mq_batch_copies batches;
	struct mq_error failure; /* for after the batches, unless status is 0 */

	/* For the caller. */
	const struct mq_consumer_options *given;
	struct mq_buf done; /* uint64_t: the offset for each source, or 0 */
	enum mq_fetch_state state;
	uint64_t dead_lettered;
	int64_t stepped_us; /* when the last step was started */
	int64_t
	    checked_us; /* when a step last found its queues to be its own */
};

static struct consumer *
consumer_of(const struct mq_consumer *handle)
{
	return mq_unconst((const char *)handle -
	    offsetof(struct consumer, driver));
}

static bool
allows(const void *arg, unsigned int rights, enum mq_realm realm,
    const char *name)
{
	struct consumer *const c = mq_unconst(arg);
	bool allowed;

	(void)pthread_mutex_lock(&c->lock);
	allowed = !c->closed &&
	    mq_rights_allow(&c->rights, rights, realm, name);
	(void)pthread_mutex_unlock(&c->lock);
	return allowed;
}

/* The buffer must have room, so that earlier copies stay where they are. */
static struct mq_bytes
copy_bytes(struct mq_buf *to, struct mq_bytes bytes)
{
	const struct mq_bytes copy = { to->data + to->size, bytes.size };

	if (bytes.data == NULL)
		return bytes;
	mq_buf_add_bytes(to, bytes);
	mq_buf_add(to, "", 1);
	return copy;
}

static const char *
copy_name(struct mq_buf *to, const char *name)
{
	return name == NULL ?
	    NULL :
	    (const char *)copy_bytes(to, mq_bytes_of(name)).data;
}

static int
copy_options(struct consumer *c, struct mq_error *e)
{
	struct mq_consumer_options *const o = &c->options;
	size_t size = MQ_NAME_MAX + sizeof("k") + sizeof("t") + sizeof("h");

	*o = *c->given;
	size += o->filter.key.size + o->filter.tags.size +
	    o->filter.headers.size;
	for (size_t i = 0; i < o->topic_count; i++)
		size += strlen(o->topics[i]) + 1;
	if (!mq_buf_grow(&c->strings, size))
		return mq_buf_check(&c->strings, e);
	for (size_t i = 0; i < o->topic_count; i++) {
		const char *const topic = copy_name(&c->strings, o->topics[i]);

		mq_buf_add(&c->topics, (const void *)&topic, sizeof(topic));
	}
	o->topics = MQ_BUF_ITEMS(&c->topics, const char *);
	o->group = copy_name(&c->strings, o->group);
	o->filter.key = copy_bytes(&c->strings, o->filter.key);
	o->filter.tags = copy_bytes(&c->strings, o->filter.tags);
	o->filter.headers = copy_bytes(&c->strings, o->filter.headers);
	o->cancel_fd = -1;
	o->missed = o->missed != NULL ? &c->missed : NULL;
	if (o->bookmarks != NULL) {
		mq_buf_add_bytes(&c->bookmarks, mq_buf_bytes(o->bookmarks));
		o->bookmarks = &c->bookmarks;
	}
	return mq_buf_check(&c->topics, e) == -1 ?
	    -1 :
	    mq_buf_check(&c->bookmarks, e);
}

/* Steps, in a thread of the pool. */

static int
open_inner(struct consumer *c, struct mq_error *e)
{
	struct mq_network_session *const s = &c->session;
	const struct mq_rights_check rights = {
		c->rights.allows != NULL ? allows : NULL, .arg = c
	};

	do {
		if (mq_network_connect(s->network, &s->mq, false, e) == -1)
			return -1;
		mq_set_rights(s->mq, &rights);
		if (mq_consumer_open(s->mq, &c->options, &c->inner, e) == 0)
			return 0;
		c->inner = NULL;
	} while (mq_network_session_renew(s, e));
	return -1;
}

/* Returns the number of batches copied.  A failure after the first waits until
 * the caller has read them, unless their queues have been taken over. */
static int
fetch_inner(struct consumer *c, struct mq_error *e)
{
	struct mq_batch batch;
	int count = 0, rc;

	do {
		if ((rc = mq_fetch(c->inner, &batch, e)) != 1)
			break;
		rc = mq_batch_copies_add(&c->batches, c->inner, &batch,
		    c->missed, e);
		c->missed = 0;
		count++;
	} while (rc == 0 && !mq_batch_copies_are_full(&c->batches));
	if (rc != -1)
		return count;
	if (e->code == ESTALE)
		mq_batch_copies_free(&c->batches);
	if (mq_batch_copies_are_empty(&c->batches))
		return -1;
	c->failure = *e;
	return 1;
}

static int
lease_inner(struct consumer *c, struct mq_op_consume *op, struct mq_error *e)
{
	const int count = mq_lease_jobs(c->inner, op->max_new, op->max_again,
	    &op->jobs, e);

	op->count = count > 0 ? (size_t)count : 0;
	return count;
}

static int
arm(struct consumer *c, struct mq_error *e)
{
	struct mq_network_session *const s = &c->session;
	const int rc = s->network->driver->arm(c->inner, s->may_wait, &s->set,
	    e);

	if (rc != -1)
		s->wait_state = (enum mq_wait_state)rc;
	c->polling = rc == MQ_WAITING;
	return rc;
}

/* A consumer that has caught up starts with the long poll, which saves a
 * request that would find nothing. */
static int
take_messages(struct consumer *c, struct mq_op *op, struct mq_error *e)
{
	struct mq_network_session *const s = &c->session;
	int rc;

	s->network->driver->set_limits(c->inner, s->network->ready_fd,
	    op->consume.max_bytes);
	if (c->polling && s->may_wait &&
	    mq_batch_copies_are_empty(&c->batches)) {
		if ((rc = arm(c, e)) == -1 || rc == MQ_WAITING) {
			s->waits = true;
			return rc;
		}
		mq_buf_clear(&s->set.fds);
		s->set.due_us = MQ_NEVER;
	}
	if (op->type == MQ_OP_LEASE)
		rc = lease_inner(c, &op->consume, e);
	else
		rc = fetch_inner(c, e);
	c->polling = rc > 0 && op->type == MQ_OP_FETCH &&
	    !mq_batch_copies_are_full(&c->batches) &&
	    mq_consumer_fetch_state(c->inner) == MQ_CAUGHT_UP;
	if (rc != 0 || !mq_batch_copies_are_empty(&c->batches) ||
	    mq_consumer_finished(c->inner))
		return rc;
	s->waits = true;
	if ((rc = arm(c, e)) == MQ_WAITING && op->type == MQ_OP_LEASE &&
	    mq_consumer_fetch_state(c->inner) == MQ_MORE) {
		s->wait_state = MQ_READY;
		c->polling = false;
	}
	return rc;
}

static int
run_step(struct mq_pool_job *job, struct mq_error *e)
{
	struct consumer *const c = (void *)job;
	struct mq_op *const op = c->session.step_op;
	const struct done *const done = MQ_BUF_ITEMS(&c->step_done,
	    struct done);

	if (op != NULL && op->type == MQ_OP_OPEN)
		return open_inner(c, e);
	for (size_t i = 0; i < MQ_BUF_COUNT(&c->step_done, *done); i++)
		mq_done(c->inner, done[i].source, done[i].offset);
	c->step_done.size = 0;
	if (c->step_closes) {
		mq_consumer_close(c->inner);
		mq_network_session_settle(&c->session);
		return 0;
	}
	mq_alive(c->inner);
	if (op == NULL)
		return 0;
	if (op->type != MQ_OP_COMMIT)
		return take_messages(c, op, e);
	return mq_buf_check(&c->step_done, e) == -1 ? -1 :
						      mq_commit(c->inner, e);
}

/* The rest is in the caller's thread. */

static void
free_consumer(struct consumer *c)
{
	mq_batch_copies_free(&c->batches);
	mq_buf_free(&c->strings);
	mq_buf_free(&c->topics);
	mq_buf_free(&c->bookmarks);
	mq_buf_free(&c->done);
	mq_buf_free(&c->step_done);
	mq_network_session_free(&c->session);
}

static void
start_step(struct consumer *c)
{
	uint64_t *const offsets = MQ_BUF_ITEMS(&c->done, uint64_t);

	for (uint32_t i = 0; i < MQ_BUF_COUNT(&c->done, *offsets); i++)
		if (offsets[i] != 0)
			mq_buf_add(&c->step_done,
			    &(struct done){ i, offsets[i] },
			    sizeof(struct done));
	c->done.size = 0;
	c->step_closes = c->closed;
	c->session.job.must_run = c->session.op == NULL ||
	    c->session.op->type == MQ_OP_COMMIT;
	c->stepped_us = mq_clock_steady_us();
	mq_network_session_step(&c->session);
}

/* Give the caller what the driver has added to the options' results. */
static int
report(struct consumer *c, struct mq_error *e)
{
	const struct mq_bookmark *const marks = MQ_BUF_ITEMS(&c->bookmarks,
	    struct mq_bookmark);

	c->state = mq_consumer_fetch_state(c->inner);
	c->dead_lettered = mq_consumer_dead_lettered(c->inner);
	if (c->given->missed != NULL &&
	    mq_batch_copies_are_empty(&c->batches)) {
		*c->given->missed += c->missed;
		c->missed = 0;
	}
	for (size_t i = 0; i < MQ_BUF_COUNT(&c->bookmarks, *marks); i++)
		if ((c->session.op->type == MQ_OP_OPEN ||
			mq_bookmark_find(c->given->bookmarks, marks[i].store) ==
			    NULL) &&
		    mq_bookmark_put(c->given->bookmarks, &marks[i], e) == -1)
			return -1;
	return 0;
}

static void
mark_closed(struct consumer *c)
{
	(void)pthread_mutex_lock(&c->lock);
	c->closed = true;
	(void)pthread_mutex_unlock(&c->lock);
	if (mq_options_commit(&c->options)) {
		c->session.group = c->options.group;
		LIST_INSERT_HEAD(&c->session.network->leaving, &c->session,
		    leaving);
	}
}

static void
finish_step(struct mq_pool_job *job, const struct mq_error *failure)
{
	struct consumer *const c = (void *)job;
	struct mq_network_session *const s = &c->session;
	struct mq_op *const op = s->step_op;
	struct mq_error e;

	s->running = false;
	if (c->step_closes) {
		if (s->group != NULL)
			mq_network_has_left(s);
		free_consumer(c);
		return;
	}
	if (op == NULL) {
		if (s->op != NULL || c->closed)
			start_step(c);
		return;
	}
	if (failure == NULL && report(c, &e) == -1)
		failure = &e;
	if (failure == NULL && op->type != MQ_OP_COMMIT)
		c->checked_us = mq_clock_steady_us();
	(void)mq_network_session_resolve(s, failure);
	if (op->type != MQ_OP_OPEN)
		return;
	if (failure == NULL) {
		op->consume.consumer = (struct mq_consumer *)(void *)&c->driver;
		c->state = MQ_MORE;
	} else if (c->inner != NULL) {
		mark_closed(c);
		start_step(c);
	} else {
		free_consumer(c);
	}
}

static void
consumer_alive(struct mq_consumer *handle)
{
	struct consumer *const c = consumer_of(handle);

	if (mq_options_commit(&c->options) && c->session.op == NULL &&
	    !c->session.running &&
	    mq_clock_steady_us() - c->stepped_us >= ALIVE_US)
		start_step(c);
}

/* After a long silence another member may have the queues.  Then the batches
 * are kept back until a fetch has shown that it is not so. */
static bool
may_be_fenced(const struct consumer *c)
{
	return mq_options_commit(&c->options) &&
	    mq_clock_steady_us() - c->checked_us > mq_stuck_us(&c->options) / 2;
}

static int
consumer_fetch(struct mq_consumer *handle, struct mq_batch *batch,
    struct mq_error *e)
{
	struct consumer *const c = consumer_of(handle);

	if (!mq_batch_copies_are_empty(&c->batches) && c->failure.status == 0 &&
	    may_be_fenced(c))
		return 0;
	if (mq_batch_copies_fetch(&c->batches, batch, c->given->missed) == 1) {
		consumer_alive(handle);
		return 1;
	}
	if (c->failure.status == 0)
		return 0;
	*e = c->failure;
	c->failure.status = 0;
	return -1;
}

static int
consumer_next(struct mq_consumer *handle, struct mq_message *message,
    struct mq_error *e)
{
	(void)e;
	return mq_batch_copies_next(&consumer_of(handle)->batches, message);
}

static enum mq_fetch_state
consumer_state(const struct mq_consumer *handle)
{
	const struct consumer *const c = consumer_of(handle);

	return mq_batch_copies_are_empty(&c->batches) &&
		c->failure.status == 0 ?
	    c->state :
	    MQ_MORE;
}

static void
consumer_done(struct mq_consumer *handle, uint32_t source, uint64_t offset)
{
	struct mq_buf *const done = &consumer_of(handle)->done;
	static const uint64_t none;

	while (MQ_BUF_COUNT(done, uint64_t) <= source && !done->failed)
		mq_buf_add(done, &none, sizeof(none));
	if (!done->failed)
		MQ_BUF_ITEMS(done, uint64_t)
	[source] = mq_max(MQ_BUF_ITEMS(done, uint64_t)[source], offset);
}

/* The batches that have not been fetched stay, since the store has counted them
 * as delivered. */
static void
consumer_pause(struct mq_consumer *handle)
{
	struct consumer *const c = consumer_of(handle);

	if (c->session.op == NULL && mq_batch_copies_are_read(&c->batches))
		mq_batch_copies_free(&c->batches);
}

static uint64_t
consumer_dead_lettered(const struct mq_consumer *handle)
{
	return consumer_of(handle)->dead_lettered;
}

static void
consumer_close(struct mq_consumer *handle)
{
	struct consumer *const c = consumer_of(handle);

	mark_closed(c);
	if (!c->session.running)
		start_step(c);
}

static int
consumer_commit(struct mq_consumer *handle, struct mq_error *e)
{
	(void)handle;
	return mq_refuse(e, EX_USAGE,
	    "this consumer must not block; submit an operation instead");
}

static int
consumer_wait(struct mq_consumer *handle, int64_t deadline_us,
    struct mq_error *e)
{
	(void)deadline_us;
	return consumer_commit(handle, e);
}

static int
consumer_lease(struct mq_consumer *handle, size_t max_new, size_t max_again,
    const struct mq_job **jobs, struct mq_error *e)
{
	(void)max_new;
	(void)max_again;
	(void)jobs;
	return consumer_commit(handle, e);
}

static const struct mq_driver driver = { .fetch = consumer_fetch,
	.next = consumer_next,
	.consumer_fetch_state = consumer_state,
	.wait = consumer_wait,
	.done = consumer_done,
	.commit = consumer_commit,
	.alive = consumer_alive,
	.consumer_close = consumer_close,
	.lease_jobs = consumer_lease,
	.consumer_dead_lettered = consumer_dead_lettered,
	.pause = consumer_pause };

static struct consumer *
make_consumer(struct mq_network *n, const struct mq_op *op, struct mq_error *e)
{
	struct consumer *const c = mq_network_session_new(n, sizeof(*c));

	if (c == NULL) {
		(void)mq_fail(e, ENOMEM, "start reading");
		return NULL;
	}
	c->session.job = (struct mq_pool_job){ run_step, .done = finish_step };
	c->driver = &driver;
	c->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	c->rights = op->rights;
	c->given = op->consume.options;
	if (copy_options(c, e) == 0)
		return c;
	free_consumer(c);
	return NULL;
}

static int
check_op(const struct consumer *c, const struct mq_op *op, struct mq_error *e)
{
	if (c->session.op != NULL)
		return mq_refuse(e, EX_USAGE,
		    "the consumer has an operation in progress");
	if ((op->type == MQ_OP_FETCH || op->type == MQ_OP_LEASE) &&
	    (op->type == MQ_OP_FETCH) != (c->options.sharing == MQ_BY_QUEUE))
		return mq_refuse(e, EX_USAGE, "this consumer must %s",
		    op->type == MQ_OP_FETCH ? "lease" : "fetch");
	return op->type == MQ_OP_COMMIT ? mq_buf_check(&c->done, e) : 0;
}

void
mq_network_consume(struct mq_network *n, struct mq_op *op)
{
	struct mq_error e;
	struct consumer *const c = op->type == MQ_OP_OPEN ?
	    make_consumer(n, op, &e) :
	    consumer_of(op->consume.consumer);

	if (c == NULL || check_op(c, op, &e) == -1) {
		mq_op_finish(n->async, op, &e);
		return;
	}
	if (op->type == MQ_OP_FETCH &&
	    (c->failure.status != 0 ||
		(!mq_batch_copies_are_empty(&c->batches) &&
		    !may_be_fenced(c)))) {
		mq_op_finish(n->async, op, NULL);
		return;
	}
	/* This one may take what the last one's long poll did not ask for. */
	if (op->type == MQ_OP_LEASE) {
		op->consume.count = 0;
		c->polling = false;
	}
	c->session.op = op;
	op->internal.state = &c->session;
	if (!c->session.running)
		start_step(c);
}
