/*
 * The event loop: the one thread that drives libmicrohttpd.  It blocks only in
 * poll(2).  A request is suspended while the append batcher or the connection's
 * thread works on it.  Spurious wake-ups are harmless, because each callback
 * checks the state again.
 */
#include <sys/eventfd.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <microhttpd.h>
#include <stdlib.h>

#include "base/io.h"
#include "base/thread.h"
#include "publish.h"

/* libmicrohttpd's memory for a connection's head and input.  It is cleared
 * after every request. */
#define CONNECTION_BYTES (32 * MQ_KIB)

/* How long bodies in progress may continue after a stop.  This must be less
 * than the time that the daemon waits for client threads. */
#define GRACE_US (2 * MQ_SECOND)

static void
lock(struct http_server *s)
{
	(void)pthread_mutex_lock(&s->lock);
}

static void
unlock(struct http_server *s)
{
	(void)pthread_mutex_unlock(&s->lock);
}

static void
signal_client(struct http_client *c)
{
	(void)pthread_cond_signal(&c->change);
}

static void
list_woken(struct http_client *c)
{
	if (c->woken || (c->connection != NULL && !c->suspended) || c->closed)
		return;
	TAILQ_INSERT_TAIL(&c->server->woken, c, woken_link);
	c->woken = true;
}

/* Returns true if the caller must now write to wake_fd. */
static bool
needs_wake(struct http_server *s)
{
	if (s->wake_pending || TAILQ_EMPTY(&s->woken))
		return false;
	s->wake_pending = true;
	return true;
}

void
loop_wake(struct http_client *c)
{
	list_woken(c);
	if (needs_wake(c->server))
		(void)eventfd_write(c->server->wake_fd, 1);
}

static void
suspend(struct http_client *c)
{
	if (!c->suspended)
		MHD_suspend_connection(c->connection);
	c->suspended = true;
}

static void
await_client(struct http_client *c, enum stage stage, int64_t now_us)
{
	c->stage = stage;
	c->due_us = now_us + c->server->client_timeout_us;
}

static ssize_t
read_stream(void *arg, uint64_t position, char *to, size_t size)
{
	struct http_client *const c = arg;
	struct http_request *const r = &c->request;
	ssize_t n = 0;

	(void)position;
	lock(c->server);
	if ((size = mq_min(size, r->outbox.size - r->sent)) > 0) {
		memcpy(to, r->outbox.data + r->sent, size);
		n = (ssize_t)size;
		if ((r->sent += size) == r->outbox.size) {
			r->sent = r->outbox.size = 0;
			signal_client(c);
		}
	} else if (r->stream_ended) {
		n = r->failed ? MHD_CONTENT_READER_END_WITH_ERROR :
				MHD_CONTENT_READER_END_OF_STREAM;
	} else {
		suspend(c);
	}
	unlock(c->server);
	return n;
}

static bool
add_header(void *response, const char *name, const char *value)
{
	return MHD_add_response_header(response, name, value) == MHD_YES;
}

/* Call without the lock, because MHD_queue_response may call back. */
static enum MHD_Result
queue_reply(struct http_client *c, bool is_last)
{
	struct http_request *const r = &c->request;
	struct MHD_Response *const response = r->streaming ?
	    MHD_create_response_from_callback(MHD_SIZE_UNKNOWN,
		CONNECTION_BYTES, read_stream, c, NULL) :
	    MHD_create_response_from_buffer(r->reply.size, r->reply.data,
		MHD_RESPMEM_PERSISTENT);
	enum MHD_Result result = MHD_NO;

	if (response == NULL)
		return MHD_NO;
	if (!r->reply.failed && reply_headers(r, add_header, response) &&
	    (!is_last || add_header(response, "Connection", "close")))
		result = MHD_queue_response(c->connection, r->status, response);
	MHD_destroy_response(response);
	return result;
}

/* Called when a message has been stored.  The loop is woken once for a whole
 * batch, and after unlocking, so that it does not block on the lock. */
static void
on_stored(struct mq_append_request *append, const struct mq_error *failure)
{
	struct http_client *const c = append->arg;
	struct http_server *const s = c->server;
	bool must_wake;

	publish_reply(c, failure);
	lock(s);
	c->stage = ANSWERED;
	list_woken(c);
	must_wake = !append->more && needs_wake(s);
	unlock(s);
	if (must_wake)
		(void)eventfd_write(s->wake_fd, 1);
}

static void
post(struct http_client *c)
{
	struct http_request *const r = &c->request;

	r->message.body = mq_buf_bytes(&r->inbox);
	r->append.done = on_stored;
	r->append.arg = c;
	c->server->posted = true;
	mq_append_batcher_post(c->server->gateway.batcher, &r->append);
}

static void
begin_request(struct http_client *c, const char *method, const char *path)
{
	struct http_request *const r = &c->request;
	enum stage stage = WORKING;
	struct mq_error e;
	int rc = head_parse(c, method, path, &e);

	if (rc == 0 && publish_is_quick(c)) {
		stage = GATHERING;
		rc = authenticate(c, &e) == -1 ? -1 : publish_prepare(c, &e);
	}
	if (rc == -1) {
		reply_error(c, &e);
		stage = ANSWERED;
	}
	lock(c->server);
	await_client(c, stage, r->began_us);
	r->body_wanted = r->length == 0 || stage == GATHERING;
	if (stage == WORKING)
		signal_client(c);
	unlock(c->server);
}

/* Move body data to the inbox.  libmicrohttpd may call again after the
 * connection was suspended, and no data may be consumed then. */
static enum MHD_Result
receive(struct http_client *c, const char *data, size_t *size)
{
	struct http_request *const r = &c->request;

	if (c->suspended || r->inbox.size >= BODY_BUFFER_BYTES) {
		suspend(c);
		return MHD_YES;
	}
	mq_buf_add(&r->inbox, data, *size);
	*size = 0;
	if (c->stage == WORKING)
		signal_client(c);
	return r->inbox.failed ? MHD_NO : MHD_YES;
}

enum step {
	NOTHING,
	POST,
	REPLY
};

/* Handle a callback that has no data.  Such calls come after the head, until
 * one returns without suspending, and again after the body.  Replying to a call
 * of the first kind closes the connection. */
static enum step
advance(struct http_client *c)
{
	struct http_request *const r = &c->request;

	if (!r->head_passed && r->body_wanted) {
		r->head_passed = true;
		return NOTHING;
	}
	if (r->head_passed && !r->body_ended) {
		r->body_ended = true;
		if (c->stage == WORKING)
			signal_client(c);
	}
	if (c->stage == ANSWERED ||
	    (c->stage == WORKING && r->streaming && !r->is_head))
		return REPLY;
	suspend(c);
	if (c->stage != GATHERING)
		return NOTHING;
	c->stage = POSTED;
	return POST;
}

static enum MHD_Result
handle(void *arg, struct MHD_Connection *connection, const char *path,
    const char *method, const char *version, const char *data, size_t *size,
    void **context)
{
	struct http_server *const s = arg;
	enum MHD_Result result = MHD_YES;
	enum step step = NOTHING;
	struct http_client *c = *context;
	bool stopping;

	(void)version;
	if (c == NULL) {
		*context = c = MHD_get_connection_info(connection,
		    MHD_CONNECTION_INFO_SOCKET_CONTEXT)
				   ->socket_context;
		begin_request(c, method, path);
	}
	lock(s);
	if (c->stage == ABANDONED)
		result = MHD_NO;
	else if (*size > 0)
		result = receive(c, data, size);
	else
		step = advance(c);
	stopping = s->stop_us != MQ_NEVER;
	unlock(s);
	if (step == POST)
		post(c);
	return step == REPLY ? queue_reply(c, stopping) : result;
}

static void
count_request(struct http_server *s, const struct http_request *r,
    int64_t taken_us, bool failed)
{
	struct mq_request_counts *counts;
	unsigned int bucket = 0;
	size_t index = 0;

	while (route_at(index) != r->route)
		index++;
	while (bucket < MQ_TIME_BUCKETS - 1 &&
	    taken_us > mq_bucket_limit_us(bucket))
		bucket++;
	counts = &s->counts[index];
	counts->count++;
	counts->failures += failed;
	counts->total_us += (uint64_t)taken_us;
	counts->buckets[bucket]++;
}

/* libmicrohttpd has finished with a request.  If the connection's thread is
 * still working on it, the connection is about to close. */
static void
on_completed(void *arg, struct MHD_Connection *connection, void **context,
    enum MHD_RequestTerminationCode code)
{
	struct http_server *const s = arg;
	struct http_client *const c = *context;
	const int64_t now_us = mq_clock_steady_us();

	(void)connection;
	(void)code;
	if (c == NULL)
		return;
	lock(s);
	if (c->stage == WORKING) {
		count_request(s, &c->request, now_us - c->request.began_us,
		    !c->request.streaming);
		c->gone = true;
		signal_client(c);
	} else {
		count_request(s, &c->request, now_us - c->request.began_us,
		    c->request.failed || c->stage != ANSWERED);
		if (c->stage != ABANDONED)
			request_reset(&c->request);
		await_client(c, AWAITED, now_us);
		if (s->stop_us != MQ_NEVER)
			signal_client(c);
	}
	unlock(s);
}

/* Tell the connection's thread that the loop is done with the client, which may
 * then be freed at any moment.  Needs the lock. */
static void
release_client(struct http_client *c)
{
	if (c->woken)
		TAILQ_REMOVE(&c->server->woken, c, woken_link);
	c->gone = c->closed = true;
	signal_client(c);
}

static void
on_connection(void *arg, struct MHD_Connection *connection, void **context,
    enum MHD_ConnectionNotificationCode code)
{
	struct http_server *const s = arg;

	lock(s);
	if (code == MHD_CONNECTION_NOTIFY_STARTED) {
		*context = s->joining;
		s->joining->connection = connection;
		s->joining = NULL;
	} else {
		release_client(*context);
	}
	unlock(s);
}

/* Give a new connection to libmicrohttpd.  Called with the lock, which it
 * releases meanwhile. */
static void
add_connection(struct http_server *s, struct http_client *c)
{
	static const struct sockaddr_in nobody = { .sin_family = AF_INET };
	const int fd = fcntl(c->fd, F_DUPFD_CLOEXEC, 0);

	if (s->stop_fd == -1)
		s->stop_fd = fcntl(c->guest->signal_fd, F_DUPFD_CLOEXEC, 0);
	s->joining = c;
	unlock(s);
	if (fd != -1)
		(void)MHD_add_connection(s->daemon, fd,
		    (const struct sockaddr *)&nobody, sizeof(nobody));
	lock(s);
	if (s->joining != NULL)
		release_client(c);
}

/* Add or resume the clients on the woken list.  Returns false if the loop
 * should end. */
static bool
handle_woken(struct http_server *s, bool told_to_stop)
{
	struct http_client *c;
	bool ending;

	lock(s);
	while ((c = TAILQ_FIRST(&s->woken)) != NULL) {
		TAILQ_REMOVE(&s->woken, c, woken_link);
		c->woken = false;
		if (c->connection == NULL) {
			add_connection(s, c);
		} else {
			c->suspended = false;
			MHD_resume_connection(c->connection);
		}
	}
	s->wake_pending = false;
	if (told_to_stop) {
		s->stop_us = mq_clock_steady_us() + GRACE_US;
		for (c = LIST_FIRST(&s->clients); c != NULL;
		     c = LIST_NEXT(c, link))
			signal_client(c);
	}
	ending = s->ending;
	unlock(s);
	return !ending;
}

static int
timeout_ms(struct http_server *s)
{
	MHD_UNSIGNED_LONG_LONG ms;

	return MHD_get_timeout(s->daemon, &ms) == MHD_YES ?
	    (int)mq_min(ms, INT_MAX) :
	    -1;
}

static void *
run(void *arg)
{
	struct http_server *const s = arg;
	struct pollfd fds[] = {
		{ MHD_get_daemon_info(s->daemon, MHD_DAEMON_INFO_EPOLL_FD)
			->epoll_fd,
		    POLLIN, 0 },
		{ s->wake_fd, POLLIN, 0 },
		{ -1, POLLIN, 0 },
	};
	eventfd_t wakes;

	while (handle_woken(s, fds[2].revents != 0)) {
		(void)MHD_run(s->daemon);
		if (s->posted)
			mq_append_batcher_dispatch(s->gateway.batcher);
		s->posted = false;
		fds[1].revents = fds[2].revents = 0;
		fds[2].fd = s->stop_us == MQ_NEVER ? s->stop_fd : -1;
		if (poll(fds, MQ_COUNT(fds), timeout_ms(s)) > 0 &&
		    fds[1].revents != 0)
			(void)eventfd_read(s->wake_fd, &wakes);
	}
	return NULL;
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

/* wake_fd stays open, because the append batcher may still write to it. */
static void
release(struct http_server *s)
{
	if (s->daemon != NULL)
		MHD_stop_daemon(s->daemon);
	mq_close_fd(&s->stop_fd);
	free(s->counts);
}

/* From version 0.9.77-7, MHD_add_connection only queues the connection unless
 * it is promised a single thread, and we need its callback before it
 * returns. */
#if MHD_VERSION >= 0x00097707
#define SINGLE_THREAD MHD_USE_NO_THREAD_SAFETY
#else
#define SINGLE_THREAD MHD_NO_FLAG
#endif

/* libmicrohttpd's timeout is for clients that do not read.  It is a little
 * longer than ours, so that ours expire first. */
static struct MHD_Daemon *
start_daemon(struct http_server *s)
{
	const uint64_t seconds = (uint64_t)(s->client_timeout_us / MQ_SECOND);

	return MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET |
		MHD_ALLOW_SUSPEND_RESUME | SINGLE_THREAD,
	    0, NULL, NULL, handle, s, MHD_OPTION_NOTIFY_COMPLETED, on_completed,
	    s, MHD_OPTION_NOTIFY_CONNECTION, on_connection, s,
	    MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
	    MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES,
	    MHD_OPTION_CONNECTION_LIMIT, UINT_MAX,
	    MHD_OPTION_CONNECTION_TIMEOUT,
	    (unsigned int)mq_min(seconds + 2, INT_MAX), MHD_OPTION_END);
}

int
loop_start(void *arg, struct mq_error *e)
{
	struct http_server *const s = arg;
	int code;

	s->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	TAILQ_INIT(&s->woken);
	s->stop_us = MQ_NEVER;
	s->stop_fd = -1;
	while (route_at(s->route_count) != NULL)
		s->route_count++;
	if ((s->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) == -1 ||
	    (s->counts = calloc(s->route_count + 1, sizeof(*s->counts))) ==
		NULL ||
	    (s->daemon = start_daemon(s)) == NULL)
		code = errno;
	else if ((code = mq_thread_start(&s->thread, run, s)) == 0)
		return 0;
	release(s);
	return mq_fail(e, code, "start the HTTP server");
}

void
loop_stop(void *arg)
{
	struct http_server *const s = arg;

	lock(s);
	s->ending = true;
	unlock(s);
	(void)eventfd_write(s->wake_fd, 1);
	(void)pthread_join(s->thread, NULL);
	release(s);
}
