/*
 * Driving libmicrohttpd from the core's loop.  It parses requests and sends the
 * replies that are complete.  A connection whose request has to wait is
 * suspended.  Spurious wake-ups are harmless, because each callback checks the
 * state again.
 */
#include <sys/epoll.h>

#include <errno.h>
#include <limits.h>
#include <microhttpd.h>
#include <poll.h>

#include "base/io.h"
#include "client.h"

/* Suspending and resuming a connection costs five system calls, and most writes
 * are done soon.  So a few requests may wait this long without it, and are
 * polled in each run. */
#define POLL_US (5 * MQ_MS)
#define POLLED_MAX 64

static void
suspend(struct http_client *c)
{
	MHD_suspend_connection(c->library);
	c->suspended = true;
}

/* During a run, only a connection's own callback can get here. */
void
server_wake(struct http_client *c)
{
	struct http_server *const s = c->server;

	if (c->suspended)
		MHD_resume_connection(c->library);
	c->suspended = false;
	if (!s->running && (!s->timer.running || s->timer.due_us > 0))
		mq_timer_set(s->core, &s->timer, 0);
}

/* libmicrohttpd has no call to close a connection.  It does so when a callback
 * fails, or after the shortest timeout that it allows. */
void
server_detach(struct http_client *c)
{
	*c->context = NULL;
	server_wake(c);
	(void)MHD_set_connection_option(c->library,
	    MHD_CONNECTION_OPTION_TIMEOUT, 1U);
	c->library = NULL;
}

/* The core's watches cannot wait for a hangup alone. */
int
server_watch(struct http_client *c, bool watched)
{
	struct epoll_event event = { c->context == NULL ? EPOLLIN : EPOLLRDHUP,
		{ .ptr = c } };

	if (watched != c->watched && c->fd != -1 &&
	    epoll_ctl(c->server->clients.fd,
		watched ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, c->fd, &event) == -1)
		return -1;
	c->watched = watched && c->fd != -1;
	return 0;
}

/* libmicrohttpd closes the descriptor even if it fails to add it. */
static void
attach(struct http_client *c)
{
	static const struct sockaddr_in nobody = { .sin_family = AF_INET };
	struct mq_error e;

	(void)server_watch(c, false);
	if (exchange_try_hold(&c->exchange, FOR_LIBRARY, LIBRARY_BYTES, &e) ==
	    0) {
		c->server->joining = c;
		(void)MHD_add_connection(c->server->daemon, c->fd,
		    (const struct sockaddr *)&nobody, sizeof(nobody));
		if (c->library != NULL) {
			server_wake(c);
			return;
		}
		c->fd = -1;
		(void)mq_fail(&e, ENOMEM, "accept a client");
	}
	client_take_back(c);
	mq_connection_fail(c->exchange.connection, &e);
}

/* Few clients are attached in each turn.  Otherwise thousands that ask for
 * streams at once would all need libmicrohttpd's memory together. */
static void
on_clients(struct mq_watch *watch, int events)
{
	struct epoll_event ready[64];
	const int count = epoll_wait(watch->fd, ready, MQ_COUNT(ready), 0);

	(void)events;
	for (int i = 0; i < count; i++) {
		struct http_client *const c = ready[i].data.ptr;

		if (c->context == NULL)
			attach(c);
		else
			client_end(c);
	}
}

/* Returns NULL after server_detach. */
static struct http_client *
client_at(struct MHD_Connection *connection)
{
	return MHD_get_connection_info(connection,
	    MHD_CONNECTION_INFO_SOCKET_CONTEXT)
	    ->socket_context;
}

static bool
add_header(void *response, const char *name, const char *value)
{
	return MHD_add_response_header(response, name, value) == MHD_YES;
}

/* The reply is copied, since libmicrohttpd may outlive the client. */
static enum MHD_Result
queue_reply(struct http_client *c)
{
	struct exchange *const x = &c->exchange;
	struct MHD_Response *const response =
	    MHD_create_response_from_buffer(x->reply.size, x->reply.data,
		MHD_RESPMEM_MUST_COPY);
	enum MHD_Result result = MHD_NO;

	if (response == NULL)
		return MHD_NO;
	if (!x->reply.failed && reply_headers(x, add_header, response) &&
	    (!exchange_is_stopping(x) ||
		add_header(response, "Connection", "close"))) {
		result = MHD_queue_response(c->library, x->status, response);
	}
	if (result == MHD_YES)
		(void)recycled(&x->reply, SMALL_BODY_BYTES);
	MHD_destroy_response(response);
	return result;
}

static void
begin_request(struct http_client *c, const char *method, const char *path,
    const char *version)
{
	struct exchange *const x = &c->exchange;
	struct mq_error e;

	c->head_passed = false;
	x->began_us = mq_server_now(x->server);
	x->is_http_1_0 = strcmp(version, MHD_HTTP_VERSION_1_0) == 0;
	body_restart_timeout(x);
	exchange_resume(x, authenticate,
	    head_parse(x, method, path, &e) == -1 ? &e : NULL);
}

/* Handle a callback that has no data.  Such calls come after the head, until
 * one returns without suspending, and again after the body.  Replying to a call
 * of the first kind closes the connection. */
static enum MHD_Result
advance(struct http_client *c)
{
	struct exchange *const x = &c->exchange;

	if (!c->head_passed &&
	    (x->length == 0 || (x->upload.wanted && !x->answered))) {
		c->head_passed = true;
		return MHD_YES;
	}
	if (c->head_passed && !x->upload.ended)
		body_end(x);
	if (c->library == NULL)
		return MHD_NO;
	if (x->answered)
		return queue_reply(c);
	if (!c->head_passed || c->server->polled == POLLED_MAX ||
	    mq_server_now(x->server) > x->began_us + POLL_US) {
		suspend(c);
	} else {
		c->server->polled++;
	}
	return MHD_YES;
}

static enum MHD_Result
handle(void *arg, struct MHD_Connection *connection, const char *path,
    const char *method, const char *version, const char *data, size_t *size,
    void **context)
{
	struct http_client *const c = client_at(connection);

	((struct http_server *)arg)->calls++;
	if (c == NULL)
		return MHD_NO;
	/* libmicrohttpd may call again just after suspending. */
	if (c->suspended)
		return MHD_YES;
	if (*context == NULL) {
		*context = c;
		begin_request(c, method, path, version);
	}
	if (c->library == NULL)
		return MHD_NO;
	if (*size == 0)
		return advance(c);
	if (c->exchange.upload.inbox.size >= BODY_BUFFER_BYTES) {
		suspend(c);
		return MHD_YES;
	}
	body_add(&c->exchange, mq_bytes_at(data, *size));
	*size = 0;
	return c->library != NULL ? MHD_YES : MHD_NO;
}

/* Unless the reply was ours, the connection is about to close. */
static void
on_completed(void *arg, struct MHD_Connection *connection, void **context,
    enum MHD_RequestTerminationCode code)
{
	struct http_client *const c = client_at(connection);

	(void)code;
	((struct http_server *)arg)->calls++;
	if (c == NULL || *context == NULL)
		return;
	if (c->exchange.answered)
		exchange_await_request(&c->exchange);
	else
		exchange_close(&c->exchange);
}

/* The socket goes back to the core even when libmicrohttpd is done with it.
 * Closing it with input unread would reset the connection, and the client could
 * lose the last reply. */
static void
on_connection(void *arg, struct MHD_Connection *connection, void **context,
    enum MHD_ConnectionNotificationCode code)
{
	struct http_server *const s = arg;
	struct http_client *const c = *context;

	if (code == MHD_CONNECTION_NOTIFY_STARTED) {
		*context = s->joining;
		s->joining->context = context;
		s->joining->library = connection;
	} else if (c != NULL) {
		c->library = NULL;
		client_end(c);
	}
}

/* libmicrohttpd asks to be run at once while it has a request to poll.  That is
 * put off if polling was all that it did. */
static void
run(struct mq_timer *timer)
{
	struct http_server *const s = MQ_CONTAINER(timer, struct http_server,
	    timer);
	MHD_UNSIGNED_LONG_LONG ms;

	s->calls = s->polled = 0;
	s->running = true;
	(void)MHD_run(s->daemon);
	s->running = false;
	if (MHD_get_timeout(s->daemon, &ms) != MHD_YES)
		return;
	if (ms == 0 && s->polled > 0 && s->calls == s->polled)
		ms = 1;
	mq_timer_set(s->core, timer,
	    mq_server_now(s->core) + (int64_t)mq_min(ms, INT_MAX) * MQ_MS);
}

static void
on_ready(struct mq_watch *watch, int events)
{
	struct http_server *const s = MQ_CONTAINER(watch, struct http_server,
	    watch);

	(void)events;
	mq_timer_set(s->core, &s->timer, 0);
}

/* Stop libmicrohttpd from percent-decoding.  head.c decodes after splitting the
 * path, and keeps sizes so that a NUL is not lost. */
static size_t
keep_escapes(void *arg, struct MHD_Connection *connection, char *text)
{
	(void)arg;
	(void)connection;
	return strlen(text);
}

/* From version 0.9.77-7, MHD_add_connection only queues the connection unless
 * it is promised a single thread, and we need its callback before it
 * returns. */
#if MHD_VERSION >= 0x00097707
#define SINGLE_THREAD MHD_USE_NO_THREAD_SAFETY
#else
#define SINGLE_THREAD MHD_NO_FLAG
#endif

/* With MHD_USE_TURBO, libmicrohttpd closes its descriptor without shutting the
 * socket down, so the core can go on with it.  Its timeout is for clients that
 * do not read, and is a little longer than ours, so that ours expire first. */
static struct MHD_Daemon *
start_daemon(struct http_server *s)
{
	const uint64_t seconds = (uint64_t)(s->client_timeout_us / MQ_SECOND);

	return MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET |
		MHD_ALLOW_SUSPEND_RESUME | MHD_USE_TURBO | SINGLE_THREAD,
	    0, NULL, NULL, handle, s, MHD_OPTION_NOTIFY_COMPLETED, on_completed,
	    s, MHD_OPTION_NOTIFY_CONNECTION, on_connection, s,
	    MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
	    MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)LIBRARY_BYTES,
	    MHD_OPTION_CONNECTION_LIMIT, UINT_MAX,
	    MHD_OPTION_CONNECTION_TIMEOUT,
	    (unsigned int)mq_min(seconds + 2, INT_MAX), MHD_OPTION_END);
}

int
server_start(struct mq_server *core, struct mq *mq,
    const struct mq_listener *first, struct mq_error *e)
{
	struct http_server *const s = mq_server_config(core)->arg;
	const int fd = epoll_create1(EPOLL_CLOEXEC);

	(void)mq;
	(void)first;
	s->core = core;
	s->timer.expired = run;
	s->watch.ready = on_ready;
	s->clients.ready = on_clients;
	if (fd == -1 || mq_watch_set(core, &s->clients, fd, POLLIN) == -1 ||
	    (s->daemon = start_daemon(s)) == NULL ||
	    mq_watch_set(core, &s->watch,
		MHD_get_daemon_info(s->daemon, MHD_DAEMON_INFO_EPOLL_FD)
		    ->epoll_fd,
		POLLIN) == -1)
		return mq_fail(e, errno, "start the HTTP server");
	return 0;
}

/* The last run resumes connections; the daemon cannot stop with any
 * suspended. */
void
server_stop(struct mq_server *core)
{
	struct http_server *const s = mq_server_config(core)->arg;
	int fd = s->clients.fd;

	(void)MHD_run(s->daemon);
	(void)mq_watch_set(core, &s->clients, -1, 0);
	mq_close_fd(&fd);
	mq_timer_set(core, &s->timer, MQ_NEVER);
	(void)mq_watch_set(core, &s->watch, -1, 0);
	MHD_stop_daemon(s->daemon);
}
