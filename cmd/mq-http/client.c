/*
 * A client's connection, as a protocol of the server core.
 *
 * libmicrohttpd does its own I/O, so the core lends it the socket.  With TLS it
 * gets one end of a socket pair instead, and the plain bytes are relayed here.
 *
 * The core takes the connection back for a streamed reply, so that a stream
 * does not keep libmicrohttpd's memory; for a reply in the middle of a body,
 * which libmicrohttpd cannot send; and to close it.
 */
#include "client.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/io.h"

#define RELAY_BYTES (64 * MQ_KIB)
#define LINGER_US (5 * MQ_SECOND)

/* How long bodies in progress may continue after a stop.  This must be less
 * than the time that the core allows a connection. */
#define GRACE_US (2 * MQ_SECOND)

/* Relaying. */

static void
update_relay(struct http_client *c)
{
	struct mq_error e;

	if (c->relay_fd == -1)
		return;
	/* Pausing keeps the connection open after the end of its input. */
	mq_connection_pause(c->exchange.connection,
	    c->relay_full || c->relay_ended);
	if (c->relay_ended)
		(void)shutdown(c->relay_fd, SHUT_WR);
	if (mq_watch_set(c->exchange.server, &c->relay, c->relay_fd,
		(c->output_full ? 0 : POLLIN) |
		    (c->relay_full ? POLLOUT : 0)) == -1) {
		(void)mq_fail(&e, ENOMEM, "relay");
		mq_connection_fail(c->exchange.connection, &e);
	}
}

/* Move what libmicrohttpd has written to the output.  Returns false if there
 * was nothing. */
static bool
relay_output(struct http_client *c)
{
	uint8_t data[RELAY_BYTES];
	const ssize_t n = read(c->relay_fd, data, sizeof(data));

	if (n > 0)
		mq_buf_add(mq_connection_output(c->exchange.connection), data,
		    (size_t)n);
	return n > 0;
}

static void
on_relay(struct mq_watch *w, int events)
{
	struct http_client *const c = MQ_CONTAINER(w, struct http_client,
	    relay);
	struct mq_connection *const connection = c->exchange.connection;
	const struct mq_output_counts counts = mq_connection_counts(connection);

	if ((events & POLLIN) != 0) {
		c->output_full = counts.added > counts.written &&
		    !mq_connection_has_room(connection);
		if (!c->output_full)
			(void)relay_output(c);
	}
	if ((events & POLLOUT) != 0)
		c->relay_full = false;
	update_relay(c);
}

static void
on_writable(struct mq_connection *connection)
{
	struct http_client *const c = mq_connection_state(connection);

	c->output_full = false;
	update_relay(c);
}

/* Input is discarded once libmicrohttpd is done with the connection. */
static int
on_input(struct mq_connection *connection, uint8_t *data, size_t size,
    size_t *used, struct mq_error *e)
{
	struct http_client *const c = mq_connection_state(connection);
	ssize_t n;

	*used = size;
	if (c->relay_fd == -1)
		return 0;
	n = send(c->relay_fd, data, size, MSG_NOSIGNAL);
	if (n == -1 && errno != EAGAIN && errno != EPIPE)
		return mq_fail(e, errno, "relay");
	if (n >= 0 || errno == EAGAIN)
		*used = n >= 0 ? (size_t)n : 0;
	c->relay_full = *used < size;
	c->relay_ended = c->input_ended && !c->relay_full;
	update_relay(c);
	server_wake(c);
	return 0;
}

/* A request that is still in the relay is served, as on a plain socket. */
static void
on_input_ended(struct mq_connection *connection)
{
	struct http_client *const c = mq_connection_state(connection);

	c->input_ended = true;
	c->relay_ended = !mq_connection_has_input(connection);
	if (c->relay_fd == -1)
		client_end(c);
	update_relay(c);
}

/* Opening and closing. */

static void
leave_library(struct http_client *c)
{
	(void)server_watch(c, false);
	if (c->library != NULL)
		server_detach(c);
	if (c->context == NULL)
		mq_close_fd(&c->fd);
	c->fd = -1;
	(void)mq_watch_set(c->exchange.server, &c->relay, -1, 0);
	mq_close_fd(&c->relay_fd);
	exchange_hold(&c->exchange, FOR_LIBRARY, 0);
}

void
client_take_back(struct http_client *c)
{
	struct mq_connection *const connection = c->exchange.connection;

	if (c->relay_fd != -1) {
		while (relay_output(c))
			continue;
		mq_connection_pause(connection, false);
	} else if (c->fd != -1) {
		mq_connection_take_back(connection,
		    fcntl(c->fd, F_DUPFD_CLOEXEC, 0));
	}
	leave_library(c);
}

void
client_end(struct http_client *c)
{
	exchange_close(&c->exchange);
	client_take_back(c);
	mq_connection_end(c->exchange.connection);
}

static int
on_open(struct mq_connection *connection, struct mq_error *e)
{
	struct http_client *const c = mq_connection_state(connection);
	struct mq_server *const server = mq_connection_server(connection);
	int pair[2] = { -1, -1 };

	*c = (struct http_client){ { server, .connection = connection },
		mq_server_config(server)->arg, .fd = -1, .relay_fd = -1,
		.relay = { .ready = on_relay },
		.timer = { .expired = exchange_expired },
		.room = { .writable = exchange_room } };
	if ((pair[0] = mq_connection_lend(connection)) == -1 &&
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0,
		pair) == -1)
		return mq_fail(e, errno, "accept a client");
	c->fd = pair[0];
	c->relay_fd = pair[1];
	if (server_watch(c, true) == -1)
		return mq_fail(e, errno, "accept a client");
	update_relay(c);
	exchange_await_request(&c->exchange);
	return 0;
}

/* Only a client that is refused at once is told why.  Later, the words could
 * land inside a reply. */
static void
on_report(struct mq_connection *connection, const struct mq_error *why)
{
	const struct http_client *const opened =
	    mq_connection_state(connection);
	struct http_client c = { .exchange = { mq_connection_server(connection),
				     .connection = connection } };

	if (opened->context != NULL)
		return;
	c.exchange.status = 503;
	reply_begin_error(&c.exchange, why);
	reply_end_error(&c.exchange);
	reply_directly(&c.exchange);
	mq_buf_free(&c.exchange.reply);
	mq_buf_free(&c.exchange.reply_headers);
}

static void
on_stopping(struct mq_connection *connection)
{
	struct http_client *const c = mq_connection_state(connection);
	struct http_server *const s = c->server;

	s->stop_us = mq_sooner(s->stop_us, mq_server_now(s->core) + GRACE_US);
	if (c->expired != NULL)
		(void)exchange_wait(&c->exchange, 0, c->expired);
}

static void
on_close(struct mq_connection *connection, const struct mq_error *why)
{
	struct http_client *const c = mq_connection_state(connection);

	(void)why;
	exchange_close(&c->exchange);
	mq_timer_set(c->exchange.server, &c->timer, MQ_NEVER);
	if (c->library != NULL)
		(void)shutdown(c->fd, SHUT_RDWR);
	leave_library(c);
}

static void
on_free(struct mq_connection *connection)
{
	struct http_client *const c = mq_connection_state(connection);

	exchange_free(&c->exchange);
	log_out(c);
}

/* A client need never log in, as /health shows.  The time for each request's
 * head is limited instead. */
const struct mq_protocol client_protocol = { sizeof(struct http_client),
	.login_us = MQ_NEVER, .linger_us = LINGER_US, .charges_quota = true,
	.input = on_input, .open = on_open, .writable = on_writable,
	.input_ended = on_input_ended, .stopping = on_stopping,
	.report = on_report, .close = on_close, .free = on_free };
