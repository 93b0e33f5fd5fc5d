/* The course of an exchange: running its steps, their waits, and its end. */
#include <errno.h>
#include <stdlib.h>

#include "client.h"
#include "counts.h"

#define QUOTA_WAIT_US (5 * MQ_SECOND)
#define KEPT_BYTES MQ_KIB /* buffer capacity kept between requests */

/* Work on up to so many bytes is quicker than handing it to a thread. */
#define QUICK_BYTES (8 * MQ_KIB)

/* A request may have this much however short memory is, so that consumers can
 * always acknowledge. */
#define ASSURED_BYTES (8 * MQ_KIB)

/* Memory. */

static size_t
memory_of(const struct exchange *x)
{
	size_t total = 0;

	for (size_t use = 0; use < MEMORY_USES; use++)
		total += x->memory[use];
	return total;
}

void
exchange_hold(struct exchange *x, enum memory_use use, size_t bytes)
{
	x->memory[use] = bytes;
	mq_connection_hold(x->connection, memory_of(x));
}

int
exchange_try_hold(struct exchange *x, enum memory_use use, size_t bytes,
    struct mq_error *e)
{
	const size_t total = memory_of(x) - x->memory[use] + bytes;

	if (total - x->memory[FOR_LIBRARY] > ASSURED_BYTES &&
	    mq_connection_try_hold(x->connection, total, e) == -1)
		return -1;
	exchange_hold(x, use, bytes);
	return 0;
}

struct mq_buf
recycled(struct mq_buf *buf, size_t kept)
{
	if (buf->capacity > kept)
		mq_buf_free(buf);
	mq_buf_clear(buf);
	return *buf;
}

void *
exchange_state(struct exchange *x, const struct state_type *type,
    struct mq_error *e)
{
	if ((x->state = calloc(1, type->size)) == NULL) {
		(void)mq_fail(e, errno, "serve the request");
		return NULL;
	}
	x->state_type = type;
	exchange_hold(x, FOR_HEAD, x->memory[FOR_HEAD] + type->size);
	if (type->close != NULL)
		(void)server_watch(client_of(x), true);
	return x->state;
}

/* Beginning and ending. */

static void
stop_waiting(struct exchange *x)
{
	struct http_client *const c = client_of(x);

	c->expired = NULL;
	if (c->room.waiting)
		mq_connection_await_room(x->connection, &c->room, false);
}

/* A stream that its client leaves has not failed. */
void
exchange_close(struct exchange *x)
{
	stop_waiting(x);
	if (x->closed)
		return;
	x->closed = true;
	(void)server_watch(client_of(x), false);
	if (x->in_task)
		mq_task_cancel(&x->task);
	if (x->state != NULL && x->state_type->close != NULL)
		x->state_type->close(x);
	if (x->began_us != 0)
		counts_add(x->route, mq_clock_steady_us() - x->began_us,
		    x->answered || x->streaming ? x->failed : true);
}

static void
free_state(struct exchange *x)
{
	if (x->state != NULL && x->state_type->free != NULL)
		x->state_type->free(x);
	free(x->state);
	x->state = NULL;
}

static void
reset(struct exchange *x, size_t kept)
{
	free_state(x);
	body_release(x, kept);
	*x = (struct exchange){ x->server, x->connection,
		.parameters = recycled(&x->parameters, kept),
		.headers = recycled(&x->headers, kept),
		.name_text = recycled(&x->name_text, kept),
		.value_text = recycled(&x->value_text, kept),
		.upload = { .inbox = x->upload.inbox,
		    .taken = x->upload.taken },
		.reply = recycled(&x->reply, kept),
		.memory[FOR_LIBRARY] = x->memory[FOR_LIBRARY],
		.reply_headers = recycled(&x->reply_headers, 0),
		.message_tag = recycled(&x->message_tag, 0),
		.message_headers = recycled(&x->message_headers, 0) };
}

void
exchange_free(struct exchange *x)
{
	reset(x, 0);
}

static int
drop(struct exchange *x, struct mq_error *e)
{
	(void)e;
	client_end(client_of(x));
	return 0;
}

void
exchange_await_request(struct exchange *x)
{
	reset(x, KEPT_BYTES);
	exchange_hold(x, FOR_HEAD, 0);
	(void)exchange_wait(x,
	    exchange_is_stopping(x) ? 0 :
				      mq_server_now(x->server) +
		    client_of(x)->server->client_timeout_us,
	    drop);
}

/* libmicrohttpd accepts no reply while it is receiving a body. */
static void
answer(struct exchange *x)
{
	struct http_client *const c = client_of(x);

	x->answered = true;
	exchange_close(x);
	free_state(x);
	body_release(x, KEPT_BYTES);
	x->memory[FOR_INBOX] = x->memory[FOR_BODY] = 0;
	exchange_hold(x, FOR_REPLY, x->reply.size);
	if (c->library != NULL &&
	    (x->length == 0 || !c->head_passed || x->upload.ended)) {
		server_wake(c);
		return;
	}
	client_take_back(c);
	if (!x->streaming || !x->failed)
		reply_directly(x);
	client_end(c);
}

static bool
is_over_quota(const struct exchange *x)
{
	return x->quota != NULL && x->resume_us > mq_clock_steady_us();
}

static int
await_answer(struct exchange *x, struct mq_error *e)
{
	(void)e;
	if (!is_over_quota(x) || x->failed || x->streaming ||
	    exchange_is_stopping(x)) {
		answer(x);
		return 0;
	}
	exchange_hold(x, FOR_REPLY, x->reply.size);
	(void)server_watch(client_of(x), true);
	return exchange_wait(x, x->resume_us, await_answer);
}

static void
fail(struct exchange *x, struct mq_error *e)
{
	x->failed = !(x->streaming && x->is_head);
	if (x->streaming ||
	    (x->state != NULL && x->state_type->failed != NULL &&
		x->state_type->failed(x, e) == 0))
		return;
	reply_begin_error(x, e);
	reply_end_error(x);
}

/* A reply to a write is never refused for its size, since the write is done. */
void
exchange_resume(struct exchange *x, step_fn *step,
    const struct mq_error *failure)
{
	struct mq_error e;
	int rc = 0;

	if (x->closed)
		return;
	stop_waiting(x);
	if (failure != NULL)
		e = *failure;
	else if (step != NULL)
		rc = step(x, &e);
	if (failure == NULL && rc == 0 &&
	    (x->closed || x->in_task || !x->replied || step == await_answer))
		return;
	if (failure != NULL || rc == -1 ||
	    (!x->is_write &&
		exchange_try_hold(x, FOR_REPLY, x->reply.size, &e) == -1))
		fail(x, &e);
	if (!(x->failed |= x->status >= 400))
		exchange_charge(x, x->reply.size);
	(void)await_answer(x, &e);
}

static int
run_work(struct exchange *x, struct mq_error *e)
{
	(void)e;
	return exchange_task(x, x->route->store, x->route->work, NULL);
}

static int
run_route(struct exchange *x, struct mq_error *e)
{
	if (x->route == &publish_route)
		return x->route->run(x, e);
	return body_read_whole(x, x->route->body_max, "this route's limit",
	    x->route->run != NULL ? x->route->run : run_work, e);
}

int
exchange_start(struct exchange *x, struct mq_error *e)
{
	if (!x->route->open)
		x->quota = mq_connection_quota(x->connection);
	if (x->quota != NULL &&
	    mq_quota_charge(x->quota, x->headers.size + x->parameters.size,
		mq_server_now(x->server) + QUOTA_WAIT_US, &x->resume_us,
		e) == -1)
		return exchange_fail(x, 429);
	return exchange_throttle(x, run_route, e);
}

/* Tasks and requests. */

static int
run_task(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	struct exchange *const x = MQ_CONTAINER(task, struct exchange, task);

	return x->work(x, mq, e);
}

static void
task_done(struct mq_task *task, const struct mq_error *failure)
{
	struct exchange *const x = MQ_CONTAINER(task, struct exchange, task);

	x->in_task = false;
	exchange_resume(x, x->then, failure);
}

int
exchange_task(struct exchange *x, enum mq_task_store store, work_fn *work,
    step_fn *then)
{
	x->work = work;
	x->then = then;
	x->in_task = true;
	x->task = (struct mq_task){ run_task, task_done, x->connection, store,
		.lengthy = x->streaming };
	mq_task_submit(x->server, &x->task);
	return 0;
}

int
exchange_compute(struct exchange *x, size_t size, work_fn *work, step_fn *then,
    struct mq_error *e)
{
	if (size > QUICK_BYTES)
		return exchange_task(x, MQ_TASK_NO_STORE, work, then);
	return work(x, NULL, e) == -1 ? -1 : then(x, e);
}

int
exchange_submit(struct exchange *x,
    void (*done)(struct mq_request *request, const struct mq_error *failure))
{
	x->request.done = done;
	x->request.connection = x->connection;
	mq_request_submit(x->server, &x->request);
	return 0;
}

/* Waiting. */

/* Each request puts the time off, so the timer is left alone and set again when
 * it expires. */
int
exchange_wait(struct exchange *x, int64_t due_us, step_fn *then)
{
	struct http_client *const c = client_of(x);

	c->due_us = due_us;
	c->expired = then;
	if (!c->timer.running || due_us < c->timer.due_us)
		mq_timer_set(x->server, &c->timer, due_us);
	return 0;
}

void
exchange_expired(struct mq_timer *timer)
{
	struct http_client *const c = MQ_CONTAINER(timer, struct http_client,
	    timer);

	if (c->expired == NULL)
		return;
	if (c->due_us > mq_server_now(c->exchange.server))
		mq_timer_set(c->exchange.server, timer, c->due_us);
	else
		exchange_resume(&c->exchange, c->expired, NULL);
}

bool
exchange_is_stopping(const struct exchange *x)
{
	return client_of(x)->server->stop_us != MQ_NEVER;
}

int
refuse_stopping(struct mq_error *e)
{
	return mq_refuse(e, EX_UNAVAILABLE, "the gateway is stopping");
}

/* Without a deadline, charging cannot fail. */
void
exchange_charge(struct exchange *x, uint64_t bytes)
{
	struct mq_error ignored;

	if (x->quota != NULL)
		(void)mq_quota_charge(x->quota, bytes, MQ_NEVER, &x->resume_us,
		    &ignored);
}

static int
await_quota(struct exchange *x, struct mq_error *e)
{
	if (!is_over_quota(x))
		return x->then(x, e);
	if (exchange_is_stopping(x))
		return mq_refuse(e, EX_UNAVAILABLE, "stopped while over quota");
	(void)server_watch(client_of(x), true);
	return exchange_wait(x, x->resume_us, await_quota);
}

int
exchange_throttle(struct exchange *x, step_fn *then, struct mq_error *e)
{
	x->then = then;
	return await_quota(x, e);
}

bool
exchange_has_room(struct exchange *x)
{
	return !x->streaming ||
	    (!is_over_quota(x) && mq_connection_has_room(x->connection));
}

int
exchange_await_room(struct exchange *x, step_fn *then, struct mq_error *e)
{
	x->then = then;
	if (is_over_quota(x))
		return await_quota(x, e);
	mq_connection_await_room(x->connection, &client_of(x)->room, true);
	return 0;
}

void
exchange_room(struct mq_room_waiter *waiter)
{
	struct exchange *const x =
	    &MQ_CONTAINER(waiter, struct http_client, room)->exchange;

	exchange_resume(x, x->then, NULL);
}
