/* The pool of threads.  A thread starts when a task has none to run it, and
 * ends after a while without work.  Logins, short tasks and lengthy tasks each
 * have a limit of their own, so that no kind can hold up another. */
#include <sys/eventfd.h>

#include <errno.h>
#include <stdlib.h>

#include "base/io.h"
#include "base/thread.h"
#include "server/core/internal.h"
#include "server/core/task_store.h"

/* An idle thread's handles may keep deleted files on the disk, or prevent a
 * failed disk from being unmounted. */
#define IDLE_US (10 * MQ_SECOND)

/* How much output a task may have waiting for the loop. */
#define OUTPUT_MAX (256 * MQ_KIB)

enum task_kind {
	LOGIN, /* a hash that an operator chose may take 16 MiB to check */
	SHORT,
	LENGTHY,
	KINDS
};

static const size_t running_max[KINDS] = { 2, 8, 64 };

/* A task's state while it is in progress. */
struct mq_task_run {
	struct mq_task *task;
	const struct mq_user *user;
	struct mq_room_waiter room;
	bool failed;
	struct mq_error error;

	/* Protected by the pool's lock. */
	int cancel_fd;
	struct mq_buf output;
	TAILQ_ENTRY(mq_task_run) sender_link;
	bool is_sender; /* it is in the pool's senders */
	bool closed;	/* the connection is */
};

struct mq_pool {
	struct mq_server *server;
	struct mq_task_stores stores;
	struct mq_watch watch; /* of an eventfd */
	size_t lengthy;	       /* in progress */

	pthread_mutex_t lock; /* protects the fields below */
	pthread_cond_t work, change;
	struct mq_tasks queued[KINDS], finished;
	size_t queued_count[KINDS], running[KINDS];
	TAILQ_HEAD(, mq_task_run) senders;
	size_t threads, idle; /* idle includes those that are starting */
	bool woken, closing;
};

static void
lock(struct mq_pool *pool)
{
	(void)pthread_mutex_lock(&pool->lock);
}

static void
unlock(struct mq_pool *pool)
{
	(void)pthread_mutex_unlock(&pool->lock);
}

static enum task_kind
kind_of(const struct mq_task *task)
{
	if (task->internal.is_login)
		return LOGIN;
	return task->lengthy ? LENGTHY : SHORT;
}

/* The caller holds the lock.  The counter is at most 1, so the write cannot
 * fail. */
static void
wake_loop(struct mq_pool *pool)
{
	if (!pool->woken)
		(void)eventfd_write(pool->watch.fd, 1);
	pool->woken = true;
}

static void
add_finished(struct mq_pool *pool, struct mq_task *task)
{
	TAILQ_INSERT_TAIL(&pool->finished, task, internal.link);
	wake_loop(pool);
}

/* The threads. */

static struct mq_task *
next_task(struct mq_pool *pool)
{
	for (int kind = 0; kind < KINDS; kind++) {
		struct mq_task *const task = TAILQ_FIRST(&pool->queued[kind]);

		if (task == NULL || pool->running[kind] == running_max[kind])
			continue;
		TAILQ_REMOVE(&pool->queued[kind], task, internal.link);
		pool->queued_count[kind]--;
		pool->running[kind]++;
		return task;
	}
	return NULL;
}

/* This and the next release the lock while they work. */
static void
run_task(struct mq_pool *pool, struct mq_task_handles *handles,
    struct mq_task *task)
{
	struct mq_task_run *const run = task->internal.run;
	int rc;

	pool->idle--;
	unlock(pool);
	if (task->store == MQ_TASK_NO_STORE)
		rc = task->run(task, NULL, &run->error);
	else
		rc = mq_task_store_run(&pool->stores, handles, task, run->user,
		    &run->error);
	run->failed = rc == -1;
	lock(pool);
	pool->idle++;
	pool->running[kind_of(task)]--;
	add_finished(pool, task);
}

static void
close_handles(struct mq_pool *pool, struct mq_task_handles *handles)
{
	unlock(pool);
	handles->generation = pool->stores.generation;
	mq_task_handles_close(handles);
	lock(pool);
}

static void *
run_thread(void *arg)
{
	struct mq_pool *const pool = arg;
	struct mq_task_handles handles = { 0 };
	int64_t end_us = mq_clock_steady_us() + IDLE_US;
	struct mq_task *task;

	lock(pool);
	for (;;) {
		if ((task = next_task(pool)) != NULL) {
			run_task(pool, &handles, task);
			end_us = mq_clock_steady_us() + IDLE_US;
		} else if (pool->closing || mq_clock_steady_us() >= end_us) {
			break;
		} else if (handles.generation != pool->stores.generation) {
			close_handles(pool, &handles);
		} else {
			(void)mq_thread_wait(&pool->work, &pool->lock, end_us);
		}
	}
	pool->idle--;
	close_handles(pool, &handles);
	pool->threads--;
	(void)pthread_cond_broadcast(&pool->change);
	unlock(pool);
	return NULL;
}

/* Returns 0 or an errno.  A failure does not matter if another thread will get
 * to the task. */
static int
provide_thread(struct mq_pool *pool, enum task_kind kind)
{
	size_t runnable = 0;
	pthread_t thread;
	int code;

	for (int k = 0; k < KINDS; k++)
		runnable += mq_min(pool->queued_count[k],
		    running_max[k] - pool->running[k]);
	if (runnable <= pool->idle) {
		(void)pthread_cond_signal(&pool->work);
		return 0;
	}
	if ((code = mq_thread_start(&thread, run_thread, pool)) != 0)
		return pool->running[kind] > 0 ? 0 : code;
	(void)pthread_detach(thread);
	pool->threads++;
	pool->idle++;
	return 0;
}

/* Submitting. */

static void
enqueue(struct mq_pool *pool, struct mq_task *task)
{
	struct mq_task_run *const run = task->internal.run;
	const enum task_kind kind = kind_of(task);
	int code;

	lock(pool);
	if (run != NULL && !run->failed) {
		TAILQ_INSERT_TAIL(&pool->queued[kind], task, internal.link);
		pool->queued_count[kind]++;
		if ((code = provide_thread(pool, kind)) != 0) {
			TAILQ_REMOVE(&pool->queued[kind], task, internal.link);
			pool->queued_count[kind]--;
			run->failed = true;
			mq_error_set(&run->error, EX_TEMPFAIL, code,
			    "start a thread: %s", strerror(code));
		}
	}
	if (run == NULL || run->failed)
		add_finished(pool, task);
	unlock(pool);
}

static void forward_output(struct mq_room_waiter *waiter);

static int
check_task(const struct mq_pool *pool, const struct mq_task *task,
    struct mq_error *e)
{
	if (task->lengthy && pool->lengthy > running_max[LENGTHY])
		return mq_refuse(e, EX_TEMPFAIL,
		    "the server is busy with %zu lengthy requests",
		    running_max[LENGTHY]);
	return task->connection == NULL || task->store >= MQ_TASK_UNCHECKED ?
	    0 :
	    mq_login_check(task->connection, e);
}

void
mq_task_submit(struct mq_server *server, struct mq_task *task)
{
	struct mq_connection *const c = task->connection;
	struct mq_task_run *const run = calloc(1, sizeof(*run));
	struct mq_pool *const pool = server->pool;

	task->internal.server = server;
	task->internal.run = run;
	task->internal.cancelled = server->stopping ||
	    (c != NULL && c->stage > MQ_ENDING);
	server->tasks++;
	pool->lengthy += task->lengthy;
	if (run != NULL) {
		run->task = task;
		run->user = c == NULL ? NULL : c->login.user;
		run->room.writable = forward_output;
		run->cancel_fd = -1;
		run->closed = c == NULL || c->stage > MQ_OPEN;
		run->failed = check_task(pool, task, &run->error) == -1;
	}
	if (c != NULL)
		TAILQ_INSERT_TAIL(&c->tasks, task, internal.connection_link);
	if (c == NULL || TAILQ_FIRST(&c->tasks) == task)
		enqueue(pool, task);
}

void
mq_task_cancel(struct mq_task *task)
{
	struct mq_task_run *const run = task->internal.run;
	const struct mq_connection *const c = task->connection;
	struct mq_pool *pool;

	if (task->internal.server == NULL || run == NULL)
		return;
	pool = task->internal.server->pool;
	lock(pool);
	if (!task->internal.cancelled && run->cancel_fd != -1)
		(void)eventfd_write(run->cancel_fd, 1); /* it cannot be full */
	task->internal.cancelled = true;
	run->closed = c == NULL || c->stage > MQ_OPEN;
	(void)pthread_cond_broadcast(&pool->change);
	unlock(pool);
}

int
mq_task_cancel_fd(struct mq_task *task)
{
	struct mq_pool *const pool = task->internal.server->pool;
	struct mq_task_run *const run = task->internal.run;

	lock(pool);
	if (run->cancel_fd == -1)
		run->cancel_fd = eventfd(task->internal.cancelled,
		    EFD_CLOEXEC | EFD_NONBLOCK);
	unlock(pool);
	return run->cancel_fd;
}

void
mq_task_drop_handles(struct mq_server *server)
{
	lock(server->pool);
	server->pool->stores.generation++;
	(void)pthread_cond_broadcast(&server->pool->work);
	unlock(server->pool);
}

/* A task's output. */

bool
mq_task_send(struct mq_task *task, struct mq_bytes bytes, bool wait)
{
	struct mq_pool *const pool = task->internal.server->pool;
	struct mq_task_run *const run = task->internal.run;
	bool is_open;

	lock(pool);
	while (wait && !run->closed && run->output.size >= OUTPUT_MAX)
		(void)pthread_cond_wait(&pool->change, &pool->lock);
	if ((is_open = !run->closed) && run->output.size < OUTPUT_MAX) {
		mq_buf_add_bytes(&run->output, bytes);
		if (!run->is_sender)
			TAILQ_INSERT_TAIL(&pool->senders, run, sender_link);
		run->is_sender = true;
		wake_loop(pool);
	}
	unlock(pool);
	return is_open;
}

static void
forward_output(struct mq_room_waiter *waiter)
{
	struct mq_task_run *const run = MQ_CONTAINER(waiter, struct mq_task_run,
	    room);
	struct mq_connection *const c = run->task->connection;
	struct mq_pool *const pool = c->server->pool;
	struct mq_buf output;

	lock(pool);
	output = run->output;
	run->output = (struct mq_buf){ 0 };
	(void)pthread_cond_broadcast(&pool->change);
	unlock(pool);
	mq_output_take(c, &output);
	mq_buf_free(&output);
}

/* Finishing. */

static void
finish_task(struct mq_pool *pool, struct mq_task *task)
{
	static const struct mq_error no_memory = { EX_OSERR, ENOMEM,
		.what = "start a task: out of memory" };
	struct mq_task_run *const run = task->internal.run;
	struct mq_connection *const c = task->connection;

	task->internal.server = NULL;
	pool->server->tasks--;
	pool->lengthy -= task->lengthy;
	if (c != NULL) {
		if (run != NULL) {
			mq_connection_await_room(c, &run->room, false);
			if (run->output.size > 0 || run->output.failed)
				forward_output(&run->room);
		}
		TAILQ_REMOVE(&c->tasks, task, internal.connection_link);
		if (!TAILQ_EMPTY(&c->tasks))
			enqueue(pool, TAILQ_FIRST(&c->tasks));
		mq_connection_touch(c);
	}
	if (run == NULL) {
		task->done(task, &no_memory);
		return;
	}
	task->done(task, run->failed ? &run->error : NULL);
	mq_close_fd(&run->cancel_fd);
	mq_buf_free(&run->output);
	free(run);
}

static void
pool_ready(struct mq_watch *watch, int events)
{
	struct mq_pool *const pool = MQ_CONTAINER(watch, struct mq_pool, watch);
	struct mq_tasks finished = TAILQ_HEAD_INITIALIZER(finished);
	struct mq_task_run *run;
	struct mq_task *task;
	eventfd_t count;

	(void)events;
	lock(pool);
	(void)eventfd_read(watch->fd, &count); /* the lists say what is due */
	pool->woken = false;
	TAILQ_CONCAT(&finished, &pool->finished, internal.link);
	while ((run = TAILQ_FIRST(&pool->senders)) != NULL) {
		TAILQ_REMOVE(&pool->senders, run, sender_link);
		run->is_sender = false;
		mq_connection_await_room(run->task->connection, &run->room,
		    true);
	}
	unlock(pool);
	while ((task = TAILQ_FIRST(&finished)) != NULL) {
		TAILQ_REMOVE(&finished, task, internal.link);
		finish_task(pool, task);
	}
}

/* Opening and closing. */

int
mq_pool_open(struct mq_server *server, struct mq_error *e)
{
	struct mq_pool *const pool = malloc(sizeof(*pool));
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (pool != NULL && fd != -1) {
		*pool = (struct mq_pool){ server, { .config = server->config },
			{ .ready = pool_ready },
			.lock = PTHREAD_MUTEX_INITIALIZER,
			.work = PTHREAD_COND_INITIALIZER,
			.change = PTHREAD_COND_INITIALIZER };
		for (int kind = 0; kind < KINDS; kind++)
			TAILQ_INIT(&pool->queued[kind]);
		TAILQ_INIT(&pool->finished);
		TAILQ_INIT(&pool->senders);
		if (mq_watch_set(server, &pool->watch, fd, POLLIN) == 0) {
			server->pool = pool;
			return 0;
		}
	}
	(void)mq_fail(e, errno, "start the pool of threads");
	mq_close_fd(&fd);
	free(pool);
	return -1;
}

struct mq_task_stores *
mq_pool_stores(struct mq_server *server)
{
	return &server->pool->stores;
}

void
mq_pool_close(struct mq_server *server)
{
	struct mq_pool *const pool = server->pool;
	int fd;

	if (pool == NULL)
		return;
	lock(pool);
	pool->closing = true;
	(void)pthread_cond_broadcast(&pool->work);
	while (pool->threads > 0)
		(void)pthread_cond_wait(&pool->change, &pool->lock);
	unlock(pool);
	fd = pool->watch.fd;
	(void)mq_watch_set(server, &pool->watch, fd, 0);
	mq_close_fd(&fd);
	free(pool);
}
