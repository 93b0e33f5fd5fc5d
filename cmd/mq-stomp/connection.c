#include "connection.h"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <errno.h>
#include <unistd.h>

#include "base/io.h"
#include "base/thread.h"
#include "wire/tls.h"

#define READ_BYTES (128 * MQ_KIB)
#define OUT_BYTES (128 * MQ_KIB)
#define KEPT_BYTES MQ_MIB
#define DRAIN_US (2 * MQ_SECOND)

void
buffer_reset(struct mq_buf *b)
{
	if (b->capacity > KEPT_BYTES)
		mq_buf_free(b);
	mq_buf_clear(b);
}

int
connection_open(struct stomp_connection *conn,
    const struct mq_daemon_client *guest, struct mq_error *e)
{
	*conn = (struct stomp_connection){ guest,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
	return conn->wake_fd == -1 ? mq_fail(e, errno, "serve a client") : 0;
}

void
connection_close(struct stomp_connection *conn)
{
	mq_close_fd(&conn->wake_fd);
	mq_buf_free(&conn->in);
	mq_buf_free(&conn->sending);
	mq_buf_free(&conn->out);
}

bool
connection_has_room(const struct stomp_connection *conn)
{
	return !conn->write_closed && conn->out.size < OUT_BYTES;
}

void
connection_wake(struct stomp_connection *conn)
{
	(void)eventfd_write(conn->wake_fd, 1);
}

/* If memory runs out, frames are lost, so nothing after them may be sent. */
void
connection_queue(struct stomp_connection *conn, const struct mq_buf *frames)
{
	conn->queued += frames->size;
	if (conn->write_closed)
		return;
	mq_buf_add_bytes(&conn->out, mq_buf_bytes(frames));
	if (mq_buf_check(frames, &conn->failure) == -1 ||
	    mq_buf_check(&conn->out, &conn->failure) == -1)
		conn->write_closed = true;
}

void
connection_reply(struct stomp_connection *conn, const struct mq_buf *frames)
{
	(void)pthread_mutex_lock(&conn->lock);
	connection_queue(conn, frames);
	conn->replies += conn->write_closed ? 0 : frames->size;
	(void)pthread_mutex_unlock(&conn->lock);
}

static void
charge_quota(struct stomp_connection *conn, size_t bytes)
{
	struct mq_error ignored; /* cannot fail without a deadline */

	(void)mq_quota_charge(conn->quota, bytes, MQ_NEVER, &conn->resume_us,
	    &ignored);
}

/* Once conn->sending is written, refill it with queued output or a heart-beat.
 * Returns the time at which to try again. */
static int64_t
refill(struct stomp_connection *conn, int64_t now_us)
{
	const int64_t heartbeat_us = conn->heartbeat_us > 0 ?
	    conn->last_write_us + conn->heartbeat_us :
	    MQ_NEVER;
	bool write_closed;

	buffer_reset(&conn->sending);
	(void)pthread_mutex_lock(&conn->lock);
	write_closed = conn->write_closed;
	conn->written += conn->is_heartbeat || write_closed ? 0 : conn->sent;
	if (!write_closed && conn->out.size > 0 && now_us >= conn->resume_us) {
		const struct mq_buf empty = conn->sending;

		conn->sending = conn->out;
		conn->out = empty;
		conn->replies = 0;
	}
	if (conn->sent > 0 || conn->sending.size > 0)
		conn->progress(conn->arg);
	(void)pthread_mutex_unlock(&conn->lock);
	conn->sent = 0;
	conn->is_heartbeat = !write_closed && conn->sending.size == 0 &&
	    now_us >= heartbeat_us;
	if (conn->is_heartbeat)
		mq_buf_add(&conn->sending, "\n", 1);
	else if (conn->sending.size > 0)
		charge_quota(conn, conn->sending.size);
	return write_closed ?
	    MQ_NEVER :
	    mq_sooner(heartbeat_us,
		conn->resume_us > now_us ? conn->resume_us : MQ_NEVER);
}

/* Give up on writing.  The client's remaining input is still read. */
static void
close_output(struct stomp_connection *conn)
{
	(void)pthread_mutex_lock(&conn->lock);
	conn->write_closed = true;
	(void)pthread_mutex_unlock(&conn->lock);
	conn->sending.size = conn->sent = conn->replies = 0;
}

/* Write only once, so that reading gets a turn.  Returns when to try again. */
static int64_t
send_some(struct stomp_connection *conn)
{
	const struct mq_stream *const s = &conn->guest->stream;
	const int64_t now_us = mq_clock_steady_us();
	const int64_t due_us = conn->sending.size == 0 ? refill(conn, now_us) :
							 0;
	const size_t size = conn->sending.size - conn->sent;
	ssize_t n;

	if (size == 0)
		return due_us;
	n = mq_stream_write(s, conn->sending.data + conn->sent, size);
	if (n == -1) {
		if (errno != EAGAIN && errno != EINTR)
			close_output(conn);
		return MQ_NEVER;
	}
	conn->last_write_us = now_us;
	conn->sent += (size_t)n;
	return conn->sent == conn->sending.size ? refill(conn, now_us) :
						  MQ_NEVER;
}

enum {
	WOKEN,
	WRITABLE,
	READABLE,
	STOPPING,
	EVENTS
};

/* Wait for events until the deadline.  Returns a bit for each that occurred. */
static unsigned int
wait_for_events(struct stomp_connection *conn, int64_t deadline_us,
    bool reading, bool stoppable)
{
	const struct mq_stream *const s = &conn->guest->stream;
	struct pollfd fds[EVENTS] = { { conn->wake_fd, POLLIN, 0 },
		{ conn->sending.size > 0 ? s->out : -1, POLLOUT, 0 },
		{ reading ? s->in : -1, POLLIN, 0 },
		{ stoppable ? conn->guest->signal_fd : -1, POLLIN, 0 } };
	const bool buffered = reading && mq_stream_has_input(s);
	unsigned int events = buffered ? 1U << READABLE : 0;
	eventfd_t count;

	if (mq_poll(fds, EVENTS, buffered ? 0 : deadline_us) > 0)
		for (unsigned int i = 0; i < EVENTS; i++)
			events |= fds[i].revents != 0 ? 1U << i : 0;
	if (events & 1U << WOKEN)
		(void)eventfd_read(conn->wake_fd, &count);
	return events;
}

/* Read into conn->in, returning as read(2) does.  TLS returns one record for
 * each read, so it is read repeatedly. */
static ssize_t
receive(struct stomp_connection *conn)
{
	const struct mq_stream *const s = &conn->guest->stream;
	uint8_t *const room = mq_buf_room(&conn->in, READ_BYTES);
	size_t size = 0;
	ssize_t n;

	if (room == NULL) {
		errno = ENOMEM;
		return -1;
	}
	do {
		n = mq_stream_read(s, room + size, READ_BYTES - size);
		size += n > 0 ? (size_t)n : 0;
	} while (s->layer != NULL && n > 0 && size < READ_BYTES);
	if (size == 0)
		return n;
	conn->in.size += size;
	conn->last_read_us = mq_clock_steady_us();
	charge_quota(conn, size);
	return (ssize_t)size;
}

int
connection_check(struct stomp_connection *conn, struct mq_error *e)
{
	bool failed;

	(void)pthread_mutex_lock(&conn->lock);
	if ((failed = conn->failure.status != 0))
		*e = conn->failure;
	(void)pthread_mutex_unlock(&conn->lock);
	return failed ? -1 : 0;
}

static int
fail_with_code(int code, const char *why, struct mq_error *e)
{
	mq_error_set(e, EX_TEMPFAIL, code, "%s", why);
	return -1;
}

/* The heart-beat timeout applies only while we are reading, not while a quota
 * or unread replies have paused the input. */
int
connection_read(struct stomp_connection *conn, int64_t deadline_us,
    struct mq_error *e)
{
	const int64_t silent_us = conn->timeout_us > 0 ?
	    conn->last_read_us + conn->timeout_us :
	    MQ_NEVER;

	while (connection_check(conn, e) == 0) {
		int64_t due_us = mq_sooner(send_some(conn), deadline_us);
		const int64_t now_us = mq_clock_steady_us();
		const bool paused = now_us < conn->resume_us;
		const bool reading = !paused && conn->replies < OUT_BYTES;
		unsigned int events;
		ssize_t n;

		if (now_us >= deadline_us)
			return fail_with_code(ETIMEDOUT,
			    "no CONNECT came in time", e);
		if (paused || reading)
			due_us = mq_sooner(due_us,
			    paused ? conn->resume_us : silent_us);
		events = wait_for_events(conn, due_us, reading, true);
		if (events & 1U << STOPPING)
			return fail_with_code(ESHUTDOWN,
			    "the gateway is stopping", e);
		if (!(events & 1U << READABLE)) {
			if (reading && now_us >= silent_us)
				return fail_with_code(ETIMEDOUT,
				    "the client's heart-beats have stopped", e);
		} else if ((n = receive(conn)) >= 0) {
			return n > 0;
		} else if (errno != EAGAIN && errno != EINTR) {
			return mq_buf_check(&conn->in, e);
		}
	}
	return -1;
}

void
connection_await(struct stomp_connection *conn, const bool *done)
{
	for (;;) {
		const int64_t due_us = send_some(conn);
		bool is_done;

		(void)pthread_mutex_lock(&conn->lock);
		is_done = *done;
		(void)pthread_mutex_unlock(&conn->lock);
		if (is_done)
			return;
		(void)wait_for_events(conn, due_us, false, false);
	}
}

struct task_run {
	struct stomp_connection *connection;
	int (*task)(void *arg, struct mq_error *e);
	void *arg;
	struct mq_error *e;
	int rc;
	bool done;
};

static void *
run_task(void *arg)
{
	struct task_run *const r = arg;

	r->rc = r->task(r->arg, r->e);
	(void)pthread_mutex_lock(&r->connection->lock);
	r->done = true;
	connection_wake(r->connection);
	(void)pthread_mutex_unlock(&r->connection->lock);
	return NULL;
}

int
connection_run(struct stomp_connection *conn,
    int (*task)(void *arg, struct mq_error *e), void *arg, struct mq_error *e)
{
	struct task_run r = { conn, task, arg, .e = e };
	pthread_t thread;
	const int code = mq_thread_start(&thread, run_task, &r);

	if (code != 0)
		return mq_fail(e, code, "start a thread");
	connection_await(conn, &r.done);
	(void)pthread_join(thread, NULL);
	return r.rc;
}

/* Quota pauses are ignored here.  The bytes are still charged to the user, so
 * the next connection waits for them. */
void
connection_drain(struct stomp_connection *conn)
{
	const int64_t deadline_us = mq_clock_steady_us() + DRAIN_US;
	uint64_t wanted;
	bool over;

	(void)pthread_mutex_lock(&conn->lock);
	wanted = conn->queued;
	(void)pthread_mutex_unlock(&conn->lock);
	do {
		conn->resume_us = 0;
		(void)send_some(conn);
		(void)pthread_mutex_lock(&conn->lock);
		over = conn->write_closed || conn->written >= wanted;
		(void)pthread_mutex_unlock(&conn->lock);
		if (!over && conn->sending.size > 0)
			(void)wait_for_events(conn, deadline_us, false, false);
	} while (!over && mq_clock_steady_us() < deadline_us);
}

/* Closing with a heart-beat unread would reset the connection, and the client
 * could lose its last receipt. */
void
connection_linger(struct stomp_connection *conn)
{
	const struct mq_stream *const s = &conn->guest->stream;
	const int64_t deadline_us = mq_clock_steady_us() + DRAIN_US;

	if (conn->sending.size > 0 ||
	    (s->layer != NULL ? mq_tls_shutdown(s) :
				shutdown(s->out, SHUT_WR)) == -1)
		return;
	while (!(wait_for_events(conn, deadline_us, true, true) &
		   1U << STOPPING) &&
	    mq_clock_steady_us() < deadline_us) {
		ssize_t n;

		mq_buf_clear(&conn->in);
		if ((n = receive(conn)) == 0 || (n == -1 && errno != EAGAIN))
			break;
	}
}
