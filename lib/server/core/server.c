/* The server's turn, and its start and stop. */
#include <errno.h>
#include <poll.h>

#include "async/async.h"
#include "cli/diagnostics.h"
#include "server/core/internal.h"
#include "server/core/task_store.h"

/* How long connections have to end, and then how long their work has. */
#define STOP_US (3 * MQ_SECOND)

const struct mq_server_config *
mq_server_config(const struct mq_server *server)
{
	return server->config;
}

int64_t
mq_server_now(const struct mq_server *server)
{
	return server->now_us;
}

void
mq_server_log(struct mq_server *server, const char *who, const char *what)
{
	mq_log_limit_report(&server->log, server->now_us, who, what);
}

enum mq_flush
mq_server_flush(const struct mq_server *server, bool acknowledged)
{
	const enum mq_flush flush = server->config->options.flush;

	return acknowledged || flush == MQ_FLUSH_NONE ? flush : MQ_FLUSH_ASYNC;
}

struct mq_map *
mq_server_members(struct mq_server *server)
{
	return &server->members;
}

int
mq_watch_set(struct mq_server *server, struct mq_watch *watch, int fd,
    int events)
{
	if (watch->events == events && (events == 0 || watch->fd == fd))
		return 0;
	return server->loop->watch(server->loop, watch, fd, events);
}

/* Stopping. */

/* Threads may still be running when this exits, so nothing that they use can be
 * freed. */
static void
stop_expired(struct mq_timer *timer)
{
	struct mq_server *const server = MQ_CONTAINER(timer, struct mq_server,
	    stop_timer);
	struct mq_error why;

	if (server->now_us >= server->stopping_us + 2 * STOP_US) {
		mq_reportf("left the requests that would not stop: %zu",
		    server->requests + server->tasks);
		_exit(EX_TEMPFAIL);
	}
	mq_error_set(&why, EX_UNAVAILABLE, ESHUTDOWN, "the server is stopping");
	for (struct mq_connection *c = mq_list_first(server, MQ_LIST_ALL);
	     c != NULL; c = mq_list_next(c, MQ_LIST_ALL))
		mq_connection_abort(c, &why);
	mq_timer_set(server, timer, server->stopping_us + 2 * STOP_US);
}

static void
begin_stopping(struct mq_timer *timer)
{
	struct mq_server *const server = MQ_CONTAINER(timer, struct mq_server,
	    stop_timer);
	struct mq_task *task;

	mq_background_cancel(server);
	for (struct mq_connection *c = mq_list_first(server, MQ_LIST_ALL);
	     c != NULL; c = mq_list_next(c, MQ_LIST_ALL)) {
		TAILQ_FOREACH (task, &c->tasks, internal.connection_link)
			mq_task_cancel(task);
		if (c->stage == MQ_HANDSHAKING)
			mq_connection_end(c);
		else if (c->stage == MQ_OPEN &&
		    server->protocol->stopping != NULL)
			server->protocol->stopping(c);
		mq_connection_touch(c);
	}
	timer->expired = stop_expired;
	mq_timer_set(server, timer, server->stopping_us + STOP_US);
}

void
mq_server_stop(struct mq_server *server, const struct mq_error *why)
{
	if (why != NULL && !server->failed) {
		server->failed = true;
		server->failure = *why;
	}
	if (server->stopping)
		return;
	server->stopping = true;
	server->stopping_us = server->now_us;
	server->stop_timer.expired = begin_stopping;
	mq_timer_set(server, &server->stop_timer, server->now_us);
}

/* Returns true once nothing is left to do. */
static bool
finish_stopping(struct mq_server *server)
{
	if (server->clients > 0)
		return false;
	if (!server->stopped) {
		server->stopped = true;
		server->requests_due_us = 0;
		if (server->config->stop != NULL)
			server->config->stop(server);
		return false;
	}
	return server->list_sizes[MQ_LIST_ALL] == 0 && server->requests == 0 &&
	    server->tasks == 0 &&
	    mq_timer_first_due(server) > server->now_us + 1;
}

/* A turn. */

static int64_t
wait_us(struct mq_server *server)
{
	const int64_t due_us = mq_sooner(server->requests_due_us,
	    mq_timer_first_due(server));

	if (server->list_sizes[MQ_LIST_READY] > 0 ||
	    server->list_sizes[MQ_LIST_TOUCHED] > 0 ||
	    due_us <= server->now_us + 1)
		return 0;
	return due_us == MQ_NEVER ? MQ_NEVER : due_us - server->now_us;
}

static void
resume_connections(struct mq_server *server)
{
	struct mq_connection *c;

	while ((c = mq_list_first(server, MQ_LIST_READY)) != NULL) {
		mq_list_remove(c, MQ_LIST_READY);
		mq_connection_resume(c);
	}
}

static void
settle_connections(struct mq_server *server)
{
	struct mq_connection *c;

	do {
		while ((c = mq_list_first(server, MQ_LIST_TOUCHED)) != NULL)
			mq_connection_settle(c);
		mq_memory_settle(server);
	} while (server->list_sizes[MQ_LIST_TOUCHED] > 0);
}

bool
mq_server_turn(struct mq_server *server)
{
	const int64_t now_us = server->loop->wait(server->loop,
	    wait_us(server));

	server->now_us = now_us > server->now_us ? now_us : server->now_us + 1;
	server->loop->dispatch(server->loop);
	resume_connections(server);
	mq_timer_run_due(server);
	mq_requests_complete(server);
	settle_connections(server);
	return !server->stopping || !finish_stopping(server);
}

/* Opening and closing. */

int
mq_server_open(struct mq_server *server, const struct mq_server_config *config,
    struct mq_event_loop *loop, struct mq_error *e)
{
	*server = (struct mq_server){ config, config->protocol, loop,
		.now_us = loop->wait(loop, 0) };
	server->last_client_us = server->now_us;
	for (int list = 0; list < MQ_LISTS; list++)
		TAILQ_INIT(&server->lists[list]);
	mq_memory_open(server);
	if (mq_security_open(server, e) == -1)
		return -1;
	return mq_pool_open(server, e);
}

/* Each turn calls mq_complete anyway. */
static void
async_ready(struct mq_watch *watch, int events)
{
	(void)watch;
	(void)events;
}

static int
open_async(struct mq_server *server, bool found, struct mq_error *e)
{
	struct mq_options options = server->config->store;

	options.create &= !found;
	options.observer.progress = NULL;
	if (mq_async_open(&server->async, &options, e) == -1)
		return -1;
	server->async->found = found;
	server->async_watch.ready = async_ready;
	if (mq_watch_set(server, &server->async_watch,
		mq_poll_fd(server->async), POLLIN) == -1)
		return mq_fail(e, errno, "open the store");
	return 0;
}

/* A remote store that is unreachable may come up later, but a wrong URL or
 * directory is fatal. */
static int
try_store(struct mq_server *server, struct mq **mq, struct mq_error *e)
{
	if (mq_task_store_open(mq_pool_stores(server), false, mq, e) == 0)
		return 0;
	if (e->status != EX_UNAVAILABLE && e->status != EX_TEMPFAIL)
		return -1;
	mq_reportf("%s; each client will try again", e->what);
	return 0;
}

int
mq_server_start(struct mq_server *server, const struct mq_listener *first,
    struct mq_error *e)
{
	const struct mq_server_config *const config = server->config;
	struct mq_task_stores *const stores = mq_pool_stores(server);
	struct mq *mq = NULL;
	struct mq_error later;
	int rc = 0;

	if (first != NULL && config->check_listener != NULL &&
	    config->check_listener(config->arg, first, e) == -1)
		return -1;
	stores->found = server->serves_one = first == NULL;
	if (config->store.store != NULL) {
		if (first != NULL)
			rc = try_store(server, &mq, e);
		if (rc == 0)
			rc = open_async(server, stores->found, e);
	}
	if (rc == 0 && config->start != NULL)
		rc = config->start(server, mq, first, e);
	if (mq_close(mq, rc == -1 ? &later : e) == -1)
		rc = -1;
	server->now_us = server->loop->wait(server->loop, 0);
	server->last_client_us = server->now_us;
	return rc;
}

int
mq_server_close(struct mq_server *server, struct mq_error *e)
{
	int rc;

	mq_background_cancel(server);
	mq_pool_close(server);
	(void)mq_watch_set(server, &server->async_watch, -1, 0);
	rc = mq_async_close(server->async, e);
	mq_storage_quotas_free(server);
	mq_shared_release(server->scratch);
	mq_security_close(server);
	mq_log_limit_finish(&server->log);
	if (!server->failed)
		return rc;
	*e = server->failure;
	return -1;
}
