/*
 * A connection's thread.  It hands the socket to the event loop, runs the
 * routes, and enforces the client's timeouts.  With TLS, the loop gets one end
 * of a socket pair instead, and a second thread relays between the other end
 * and the client.
 */
#include "client.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <errno.h>
#include <stdlib.h>

#include "base/io.h"
#include "base/thread.h"
#include "wire/relay.h"

#define QUOTA_WAIT_US (5 * MQ_SECOND)
#define LINGER_US (5 * MQ_SECOND)
#define LAST_LINGER_US (250 * MQ_MS) /* once we are stopping */

static int
open_cancel_fd(struct http_client *c, struct mq_error *e)
{
	struct epoll_event hangup = { .events = EPOLLRDHUP };
	struct epoll_event stop = { .events = EPOLLIN };
	int *const fd = &c->exchange.cancel_fd;

	if (*fd != -1 ||
	    ((*fd = epoll_create1(EPOLL_CLOEXEC)) != -1 &&
		epoll_ctl(*fd, EPOLL_CTL_ADD, c->fd, &hangup) == 0 &&
		epoll_ctl(*fd, EPOLL_CTL_ADD, c->guest->signal_fd, &stop) == 0))
		return 0;
	mq_error_set(e, EX_TEMPFAIL, errno, "watch the client: %s",
	    strerror(errno));
	mq_close_fd(fd);
	return -1;
}

static int
run_route(struct http_client *c, struct mq_error *e)
{
	struct exchange *const x = &c->exchange;
	struct http_request *const r = &c->request;

	if (authenticate(c, e) == -1 || open_cancel_fd(c, e) == -1 ||
	    exchange_charge(x, r->headers.size + r->parameters.size,
		mq_clock_steady_us() + QUOTA_WAIT_US, e) == -1 ||
	    (r->route != &publish_route &&
		exchange_read_body(x, r->route->body_max, "this route's limit",
		    e) == -1))
		return -1;
	return r->route->run(x, e);
}

/* Run the route and finish the reply.  Called with the lock, which it releases
 * meanwhile. */
static void
serve_request(struct http_client *c)
{
	struct http_server *const s = c->server;
	struct http_request *const r = &c->request;
	const struct mq_stream stream = { .in = c->fd, .out = c->fd };
	struct mq_error e;
	int rc;

	(void)pthread_mutex_unlock(&s->lock);
	if ((rc = run_route(c, &e)) == -1 && !r->streaming)
		reply_error(c, &e);
	mq_buf_free(&r->body);
	mq_buf_free(&r->decoded);
	decoder_free(r->decoder);
	r->decoder = NULL;
	(void)exchange_reserve(&c->exchange, 0, &e);
	if (!r->failed)
		(void)exchange_charge(&c->exchange, r->reply.size, MQ_NEVER,
		    &e);
	(void)pthread_mutex_lock(&s->lock);
	r->failed |= rc == -1 && !(r->is_head && r->stream_ended);
	r->stream_ended = true;
	/* libmicrohttpd accepts no reply while a body is being received, so
	 * write it directly.  The stage changes only afterwards, because the
	 * loop shuts down the socket of an abandoned request. */
	if (r->length > 0 && r->body_wanted && !r->body_ended) {
		(void)pthread_mutex_unlock(&s->lock);
		reply_directly(r, &stream, mq_clock_steady_us() + LINGER_US);
		(void)shutdown(c->fd, SHUT_WR);
		(void)pthread_mutex_lock(&s->lock);
		c->stage = ABANDONED;
		c->due_us = mq_clock_steady_us() + LINGER_US;
	} else {
		c->stage = ANSWERED;
	}
	loop_wake(c);
}

/* When to disconnect the client, or else to check again.  The loop only ever
 * postpones this time, so it need not wake this thread. */
static int64_t
due_us(const struct http_client *c, int64_t now_us)
{
	const struct http_server *const s = c->server;

	if (c->stage == POSTED || c->stage == ANSWERED)
		return now_us + s->client_timeout_us;
	if (c->stage == AWAITED && s->stop_us != MQ_NEVER)
		return now_us;
	return mq_sooner(c->due_us, s->stop_us);
}

static void
serve_requests(struct http_client *c)
{
	struct http_server *const s = c->server;

	(void)pthread_mutex_lock(&s->lock);
	LIST_INSERT_HEAD(&s->clients, c, link);
	c->due_us = mq_clock_steady_us() + s->client_timeout_us;
	loop_wake(c);
	while (!c->closed || c->stage == WORKING) {
		const int64_t now_us = mq_clock_steady_us();
		int64_t until_us = due_us(c, now_us);

		if (c->stage == WORKING) {
			serve_request(c);
			continue;
		}
		if (until_us <= now_us) {
			(void)shutdown(c->fd, SHUT_RDWR);
			until_us = MQ_NEVER;
		}
		(void)mq_thread_wait(&c->change, &s->lock, until_us);
	}
	LIST_REMOVE(c, link);
	(void)pthread_mutex_unlock(&s->lock);
}

/* Discard input for a while before closing.  Closing with input unread would
 * reset the connection, and the client could lose an error reply that was sent
 * before its body ended. */
static void
linger(const struct http_client *c)
{
	int64_t deadline_us = mq_clock_steady_us() + LINGER_US;
	struct pollfd fds[] = { { .fd = c->fd, .events = POLLIN },
		{ .fd = c->guest->signal_fd, .events = POLLIN } };
	uint8_t unwanted[16 * MQ_KIB];

	(void)shutdown(c->fd, SHUT_WR);
	while (mq_clock_steady_us() < deadline_us &&
	    mq_poll(fds, MQ_COUNT(fds), deadline_us) > 0) {
		if (fds[0].revents != 0 &&
		    recv(c->fd, unwanted, sizeof(unwanted), 0) <= 0)
			break;
		if (fds[1].revents != 0) {
			fds[1].fd = -1;
			deadline_us = mq_clock_steady_us() + LAST_LINGER_US;
		}
	}
}

static void
run_connection(struct http_server *s, const struct mq_daemon_client *guest,
    int fd)
{
	struct http_client c = { .exchange.cancel_fd = -1,
		.server = s,
		.guest = guest,
		.fd = fd,
		.change = PTHREAD_COND_INITIALIZER };

	serve_requests(&c);
	log_out(&c);
	request_free(&c.request);
	mq_close_fd(&c.exchange.cancel_fd);
	linger(&c);
}

struct tunnel {
	const struct mq_stream *tls;
	int pair[2]; /* ours, and the relay's */
	int done_fd;
};

/* Errors are ignored, since they mean only that the client has gone. */
static void *
relay(void *arg)
{
	const struct tunnel *const t = arg;
	const struct mq_stream plain = { .in = t->pair[1], .out = t->pair[1] };
	struct mq_error ignored;

	(void)mq_relay(&plain, t->tls, &ignored);
	(void)shutdown(t->pair[1], SHUT_RDWR);
	(void)eventfd_write(t->done_fd, 1);
	return NULL;
}

/* Give a slow client time to read what the relay still holds. */
static void
await_relay(const struct http_server *s, const struct mq_daemon_client *guest,
    int done_fd)
{
	struct pollfd fds[] = { { .fd = done_fd, .events = POLLIN },
		{ .fd = guest->signal_fd, .events = POLLIN } };

	(void)mq_poll(fds, MQ_COUNT(fds),
	    mq_clock_steady_us() + s->client_timeout_us);
	if (mq_poll(fds, 1, mq_clock_steady_us() + LAST_LINGER_US) != 1)
		(void)shutdown(guest->stream.in, SHUT_RDWR);
}

static int
run_tls_connection(struct http_server *s, const struct mq_daemon_client *guest,
    struct mq_error *e)
{
	struct tunnel t = { &guest->stream, { -1, -1 },
		eventfd(0, EFD_CLOEXEC) };
	pthread_t thread;
	int code;

	if (t.done_fd == -1 ||
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0,
		t.pair) == -1) {
		code = errno;
	} else if ((code = mq_thread_start(&thread, relay, &t)) == 0) {
		run_connection(s, guest, t.pair[0]);
		await_relay(s, guest, t.done_fd);
		mq_close_fd(&t.pair[0]);
		(void)pthread_join(thread, NULL);
	}
	mq_close_fd(&t.pair[0]);
	mq_close_fd(&t.pair[1]);
	mq_close_fd(&t.done_fd);
	return code == 0 ? 0 : mq_fail(e, code, "relay");
}

int
client_serve(void *arg, const struct mq_daemon_client *guest,
    struct mq_error *e)
{
	if (guest->stream.layer != NULL)
		return run_tls_connection(arg, guest, e);
	run_connection(arg, guest, guest->stream.in);
	return 0;
}

void
client_refuse(const struct mq_stream *stream, const struct mq_error *why)
{
	struct http_client c = { 0 };

	reply_error(&c, why);
	reply_directly(&c.request, stream, 0);
	request_free(&c.request);
}
