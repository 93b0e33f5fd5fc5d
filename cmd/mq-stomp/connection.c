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
connection_open(struct stomp_connection *l,
    const struct mq_daemon_client *guest, struct mq_error *e)
{
	*l = (struct stomp_connection){ guest,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
	return l->wake_fd == -1 ? mq_fail(e, errno, "serve a client") : 0;
}

void
connection_close(struct stomp_connection *l)
{
	mq_close_fd(&l->wake_fd);
	mq_buf_free(&l->in);
	mq_buf_free(&l->sending);
	mq_buf_free(&l->out);
}

bool
connection_has_room(const struct stomp_connection *l)
{
	return !l->write_closed && l->out.size < OUT_BYTES;
}

void
connection_wake(struct stomp_connection *l)
{
	(void)eventfd_write(l->wake_fd, 1);
}

/* If memory runs out, frames are lost, so nothing after them may be sent. */
void
connection_queue(struct stomp_connection *l, const struct mq_buf *frames)
{
	l->queued += frames->size;
	if (l->write_closed)
		return;
	mq_buf_add_bytes(&l->out, mq_buf_bytes(frames));
	if (mq_buf_check(frames, &l->failure) == -1 ||
	    mq_buf_check(&l->out, &l->failure) == -1)
		l->write_closed = true;
}

void
connection_reply(struct stomp_connection *l, const struct mq_buf *frames)
{
	(void)pthread_mutex_lock(&l->lock);
	connection_queue(l, frames);
	l->replies += l->write_closed ? 0 : frames->size;
	(void)pthread_mutex_unlock(&l->lock);
}

static void
charge_quota(struct stomp_connection *l, size_t bytes)
{
	struct mq_error ignored; /* cannot fail without a deadline */

	(void)mq_quota_charge(l->quota, bytes, MQ_NEVER, &l->resume_us,
	    &ignored);
}

/* Once l->sending is written, refill it with queued output or a heart-beat.
 * Returns the time at which to try again. */
static int64_t
refill(struct stomp_connection *l, int64_t now_us)
{
	const int64_t heartbeat_us = l->heartbeat_us > 0 ?
	    l->last_write_us + l->heartbeat_us :
	    MQ_NEVER;
	bool write_closed;

	buffer_reset(&l->sending);
	(void)pthread_mutex_lock(&l->lock);
	write_closed = l->write_closed;
	l->written += l->is_heartbeat || write_closed ? 0 : l->sent;
	if (!write_closed && l->out.size > 0 && now_us >= l->resume_us) {
		const struct mq_buf empty = l->sending;

		l->sending = l->out;
		l->out = empty;
		l->replies = 0;
	}
	if (l->sent > 0 || l->sending.size > 0)
		l->progress(l->arg);
	(void)pthread_mutex_unlock(&l->lock);
	l->sent = 0;
	l->is_heartbeat = !write_closed && l->sending.size == 0 &&
	    now_us >= heartbeat_us;
	if (l->is_heartbeat)
		mq_buf_add(&l->sending, "\n", 1);
	else if (l->sending.size > 0)
		charge_quota(l, l->sending.size);
	return write_closed ?
	    MQ_NEVER :
	    mq_sooner(heartbeat_us,
		l->resume_us > now_us ? l->resume_us : MQ_NEVER);
}

/* Give up on writing.  The client's remaining input is still read. */
static void
close_output(struct stomp_connection *l)
{
	(void)pthread_mutex_lock(&l->lock);
	l->write_closed = true;
	(void)pthread_mutex_unlock(&l->lock);
	l->sending.size = l->sent = l->replies = 0;
}

/* Write only once, so that reading gets a turn.  Returns when to try again. */
static int64_t
send_some(struct stomp_connection *l)
{
	const struct mq_stream *const s = &l->guest->stream;
	const int64_t now_us = mq_clock_steady_us();
	const int64_t due_us = l->sending.size == 0 ? refill(l, now_us) : 0;
	const size_t size = l->sending.size - l->sent;
	ssize_t n;

	if (size == 0)
		return due_us;
	n = mq_stream_write(s, l->sending.data + l->sent, size);
	if (n == -1) {
		if (errno != EAGAIN && errno != EINTR)
			close_output(l);
		return MQ_NEVER;
	}
	l->last_write_us = now_us;
	l->sent += (size_t)n;
	return l->sent == l->sending.size ? refill(l, now_us) : MQ_NEVER;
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
wait_for_events(struct stomp_connection *l, int64_t deadline_us, bool reading,
    bool stoppable)
{
	const struct mq_stream *const s = &l->guest->stream;
	struct pollfd fds[EVENTS] = { { l->wake_fd, POLLIN, 0 },
		{ l->sending.size > 0 ? s->out : -1, POLLOUT, 0 },
		{ reading ? s->in : -1, POLLIN, 0 },
		{ stoppable ? l->guest->signal_fd : -1, POLLIN, 0 } };
	const bool buffered = reading && mq_stream_has_input(s);
	unsigned int events = buffered ? 1U << READABLE : 0;
	eventfd_t count;

	if (mq_poll(fds, EVENTS, buffered ? 0 : deadline_us) > 0)
		for (unsigned int i = 0; i < EVENTS; i++)
			events |= fds[i].revents != 0 ? 1U << i : 0;
	if (events & 1U << WOKEN)
		(void)eventfd_read(l->wake_fd, &count);
	return events;
}

/* Read into l->in, returning as read(2) does.  TLS returns one record for each
 * read, so it is read repeatedly. */
static ssize_t
receive(struct stomp_connection *l)
{
	const struct mq_stream *const s = &l->guest->stream;
	uint8_t *const room = mq_buf_room(&l->in, READ_BYTES);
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
	l->in.size += size;
	l->last_read_us = mq_clock_steady_us();
	charge_quota(l, size);
	return (ssize_t)size;
}

int
connection_check(struct stomp_connection *l, struct mq_error *e)
{
	bool failed;

	(void)pthread_mutex_lock(&l->lock);
	if ((failed = l->failure.status != 0))
		*e = l->failure;
	(void)pthread_mutex_unlock(&l->lock);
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
connection_read(struct stomp_connection *l, int64_t deadline_us,
    struct mq_error *e)
{
	const int64_t silent_us = l->timeout_us > 0 ?
	    l->last_read_us + l->timeout_us :
	    MQ_NEVER;

	while (connection_check(l, e) == 0) {
		int64_t due_us = mq_sooner(send_some(l), deadline_us);
		const int64_t now_us = mq_clock_steady_us();
		const bool paused = now_us < l->resume_us;
		const bool reading = !paused && l->replies < OUT_BYTES;
		unsigned int events;
		ssize_t n;

		if (now_us >= deadline_us)
			return fail_with_code(ETIMEDOUT,
			    "no CONNECT came in time", e);
		if (paused || reading)
			due_us = mq_sooner(due_us,
			    paused ? l->resume_us : silent_us);
		events = wait_for_events(l, due_us, reading, true);
		if (events & 1U << STOPPING)
			return fail_with_code(ESHUTDOWN,
			    "the gateway is stopping", e);
		if (!(events & 1U << READABLE)) {
			if (reading && now_us >= silent_us)
				return fail_with_code(ETIMEDOUT,
				    "the client's heart-beats have stopped", e);
		} else if ((n = receive(l)) >= 0) {
			return n > 0;
		} else if (errno != EAGAIN && errno != EINTR) {
			return mq_buf_check(&l->in, e);
		}
	}
	return -1;
}

void
connection_await(struct stomp_connection *l, const bool *done)
{
	for (;;) {
		const int64_t due_us = send_some(l);
		bool is_done;

		(void)pthread_mutex_lock(&l->lock);
		is_done = *done;
		(void)pthread_mutex_unlock(&l->lock);
		if (is_done)
			return;
		(void)wait_for_events(l, due_us, false, false);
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
connection_run(struct stomp_connection *l,
    int (*task)(void *arg, struct mq_error *e), void *arg, struct mq_error *e)
{
	struct task_run r = { l, task, arg, .e = e };
	pthread_t thread;
	const int code = mq_thread_start(&thread, run_task, &r);

	if (code != 0)
		return mq_fail(e, code, "start a thread");
	connection_await(l, &r.done);
	(void)pthread_join(thread, NULL);
	return r.rc;
}

/* Quota pauses are ignored here.  The bytes are still charged to the user, so
 * the next connection waits for them. */
void
connection_drain(struct stomp_connection *l)
{
	const int64_t deadline_us = mq_clock_steady_us() + DRAIN_US;
	uint64_t wanted;
	bool over;

	(void)pthread_mutex_lock(&l->lock);
	wanted = l->queued;
	(void)pthread_mutex_unlock(&l->lock);
	do {
		l->resume_us = 0;
		(void)send_some(l);
		(void)pthread_mutex_lock(&l->lock);
		over = l->write_closed || l->written >= wanted;
		(void)pthread_mutex_unlock(&l->lock);
		if (!over && l->sending.size > 0)
			(void)wait_for_events(l, deadline_us, false, false);
	} while (!over && mq_clock_steady_us() < deadline_us);
}

/* Closing with a heart-beat unread would reset the connection, and the client
 * could lose its last receipt. */
void
connection_linger(struct stomp_connection *l)
{
	const struct mq_stream *const s = &l->guest->stream;
	const int64_t deadline_us = mq_clock_steady_us() + DRAIN_US;

	if (l->sending.size > 0 ||
	    (s->layer != NULL ? mq_tls_shutdown(s) :
				shutdown(s->out, SHUT_WR)) == -1)
		return;
	while (!(wait_for_events(l, deadline_us, true, true) &
		   1U << STOPPING) &&
	    mq_clock_steady_us() < deadline_us) {
		ssize_t n;

		mq_buf_clear(&l->in);
		if ((n = receive(l)) == 0 || (n == -1 && errno != EAGAIN))
			break;
	}
}
