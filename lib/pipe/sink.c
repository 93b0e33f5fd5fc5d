#include "pipe/sink.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "cli/stop.h"

#define BUFFER_BYTES (128 * MQ_KIB)
#define DIRECT_BYTES (32 * MQ_KIB) /* text this large is not copied */
#define PIPE_BYTES (1024 * MQ_KIB)
#define RELAY_BYTES (512 * MQ_KIB)

/* No event says that a pipe has drained, so we sample it. The interval is a
 * sixteenth of the wait so far, within these bounds. */
#define SAMPLE_MIN_US 20
#define SAMPLE_MAX_US (100 * MQ_MS)

/* For this long, yield instead of sleeping. A fast reader finishes before the
 * shortest sleep would. */
#define YIELD_US 100

static int
write_error(const struct mq_sink *sink, int code, struct mq_error *e)
{
	return mq_fail(e, code, "write %s", sink->name);
}

int
mq_sink_open(struct mq_sink *sink, struct mq_error *e)
{
	struct stat st;

	sink->relay[0] = sink->relay[1] = -1;
	if (fstat(sink->fd, &st) == -1)
		return write_error(sink, errno, e);
	sink->kind = MQ_SINK_OTHER;
	if (S_ISFIFO(st.st_mode))
		sink->kind = MQ_SINK_PIPE;
	if (S_ISSOCK(st.st_mode))
		sink->kind = MQ_SINK_SOCKET;
	if (S_ISREG(st.st_mode))
		sink->kind = MQ_SINK_FILE;
	return 0;
}

void
mq_sink_close(struct mq_sink *sink)
{
	mq_close_fd(&sink->relay[0]);
	mq_close_fd(&sink->relay[1]);
	mq_pipe_permit_release(&sink->permit);
	mq_buf_free(&sink->buffer);
}

bool
mq_sink_has_reader(const struct mq_sink *sink)
{
	return sink->tracks_reader &&
	    (sink->kind == MQ_SINK_PIPE || sink->kind == MQ_SINK_SOCKET);
}

/* Update sink->drained from the count of unread bytes. That count may include
 * other writers' bytes and a Unix socket's overhead, but both only make drained
 * too low, which is safe. */
static int
update_drained(struct mq_sink *sink, struct mq_error *e)
{
	const bool is_pipe = sink->kind == MQ_SINK_PIPE;
	struct pollfd reset = { .fd = sink->fd };
	int unread;

	if (!mq_sink_has_reader(sink) || sink->drained == sink->written)
		return 0;
	if (ioctl(sink->fd, is_pipe ? FIONREAD : TIOCOUTQ, &unread) == -1)
		return write_error(sink, errno, e);
	/* A socket closed with input unread discards it, and then looks
	 * drained. POLLERR tells that case apart. */
	if (!is_pipe && poll(&reset, 1, 0) == 1 &&
	    (reset.revents & POLLERR) != 0)
		return write_error(sink, EPIPE, e);
	if ((uint64_t)unread < sink->written - sink->drained)
		sink->drained = sink->written - (uint64_t)unread;
	return 0;
}

static int64_t
next_sample(int64_t since_us, int64_t least_us)
{
	const int64_t now_us = mq_clock_steady_us();

	return now_us +
	    mq_sooner(least_us + (now_us - since_us) / 16, SAMPLE_MAX_US);
}

/* Wait for events or the deadline, then update drained and call the hook.
 * Returns the events that occurred, or -1. */
static int
poll_once(struct mq_sink *sink, short events, int64_t deadline_us,
    struct mq_error *e)
{
	struct pollfd fds[] = { { .fd = sink->fd, .events = events },
		{ .fd = sink->wake_fd != NULL ? *sink->wake_fd : -1,
		    .events = POLLIN } };

	if (sink->stoppable && mq_stop_requested())
		return write_error(sink, EINTR, e);
	if (mq_poll(fds, MQ_COUNT(fds), deadline_us) == -1)
		return write_error(sink, errno, e);
	if (update_drained(sink, e) == -1 || sink->hook(sink->arg, e) == -1)
		return -1;
	return fds[0].revents;
}

static int
await_room(struct mq_sink *sink, struct mq_error *e)
{
	const int64_t since_us = mq_clock_steady_us();
	int events;

	do
		events = poll_once(sink, POLLOUT,
		    sink->tracks_reader || sink->keeps_calling_hook ?
			next_sample(since_us, MQ_MS) :
			MQ_NEVER,
		    e);
	while (events == 0);
	/* On POLLERR the next write reports the error. */
	return events == -1 ? -1 : 0;
}

int
mq_sink_sample(struct mq_sink *sink, struct mq_error *e)
{
	struct pollfd reader = { .fd = sink->fd };
	const bool gone = poll(&reader, 1, 0) == 1;

	if (update_drained(sink, e) == -1)
		return -1;
	return gone ? write_error(sink, EPIPE, e) : 0;
}

int
mq_sink_wait(struct mq_sink *sink, int64_t since_us, struct mq_error *e)
{
	const bool brief = mq_clock_steady_us() - since_us < YIELD_US;
	int events;

	if (brief)
		(void)sched_yield();
	events = poll_once(sink, 0,
	    brief ? 0 : next_sample(since_us, SAMPLE_MIN_US), e);
	return events <= 0 ? events : write_error(sink, EPIPE, e);
}

static int
write_directly(struct mq_sink *sink, struct mq_bytes bytes, struct mq_error *e)
{
	const bool is_socket = sink->kind == MQ_SINK_SOCKET;

	/* Wait first, so that the write cannot block: a pipe with any room has
	 * room for PIPE_BUF bytes. */
	if (sink->kind == MQ_SINK_PIPE &&
	    (sink->tracks_reader || sink->keeps_calling_hook) &&
	    sink->drained < sink->written && await_room(sink, e) == -1)
		return -1;
	while (bytes.size > 0) {
		const ssize_t n = is_socket ?
		    send(sink->fd, bytes.data, bytes.size, MSG_DONTWAIT) :
		    write(sink->fd, bytes.data, bytes.size);

		if (n >= 0) {
			bytes.data += n;
			bytes.size -= (size_t)n;
			sink->written += (size_t)n;
		} else if (errno != EINTR && errno != EAGAIN) {
			return write_error(sink,
			    errno == ECONNRESET ? EPIPE : errno, e);
		}
		if (bytes.size > 0 && await_room(sink, e) == -1)
			return -1;
	}
	if (sink->kind != MQ_SINK_PIPE && !mq_sink_has_reader(sink))
		sink->drained = sink->written;
	return 0;
}

/* Write to a pipe of our own, and splice from there to the reader's. This has
 * two benefits. The splice can be non-blocking although we may not set
 * O_NONBLOCK on the shared pipe. And the copy is made without holding that
 * pipe's lock, so the reader can work meanwhile. */
static int
write_by_relay(struct mq_sink *sink, struct mq_bytes bytes, struct mq_error *e)
{
	if (sink->relay[0] == -1 &&
	    pipe2(sink->relay, O_CLOEXEC | O_NONBLOCK) == -1)
		return write_error(sink, errno, e);
	/* A slow or stopped reader gains nothing from a larger pipe, so enlarge
	 * it only after about that much has been read. */
	if (!sink->widened && bytes.size >= BUFFER_BYTES / 2 &&
	    sink->written >= PIPE_BYTES) {
		mq_pipe_enlarge(&sink->permit, sink->relay[1], RELAY_BYTES);
		mq_pipe_enlarge(&sink->permit, sink->fd, PIPE_BYTES);
		sink->widened = true;
	}
	for (size_t inside = 0; inside > 0 || bytes.size > 0;) {
		ssize_t n;

		if (inside == 0) {
			if ((n = write(sink->relay[1], bytes.data,
				 bytes.size)) == -1)
				return write_error(sink, errno, e);
			inside = (size_t)n;
			bytes.data += n;
			bytes.size -= inside;
		}
		n = splice(sink->relay[0], NULL, sink->fd, NULL, inside,
		    SPLICE_F_NONBLOCK);
		if (n == -1 && errno != EAGAIN && errno != EINTR)
			return write_error(sink, errno, e);
		if (n > 0) {
			inside -= (size_t)n;
			sink->written += (size_t)n;
		}
		if ((inside > 0 ? await_room(sink, e) :
				  update_drained(sink, e)) == -1)
			return -1;
	}
	return 0;
}

static int
write_out(struct mq_sink *sink, struct mq_bytes bytes, struct mq_error *e)
{
	int rc;

	if (bytes.size == 0)
		return 0;
	if (sink->hook(sink->arg, e) == -1)
		return -1;
	rc = sink->kind == MQ_SINK_PIPE && bytes.size > PIPE_BUF ?
	    write_by_relay(sink, bytes, e) :
	    write_directly(sink, bytes, e);
	if (rc == -1 && e->code == EPIPE)
		(void)update_drained(sink, e);
	return rc;
}

int
mq_sink_write_until(struct mq_sink *sink, uint64_t position, struct mq_error *e)
{
	const size_t size = position > sink->written ?
	    (size_t)(position - sink->written) :
	    0;

	if (write_out(sink, mq_bytes_at(sink->buffer.data, size), e) == -1)
		return -1;
	mq_buf_drop(&sink->buffer, size);
	return 0;
}

int
mq_sink_put(struct mq_sink *sink, struct mq_bytes text, struct mq_bytes end,
    size_t last_size, struct mq_error *e)
{
	/* For a long message, holding back its end is enough, since the reader
	 * has to come back for that. */
	const size_t held = mq_sink_has_reader(sink) ?
	    (size_t)mq_min(last_size, PIPE_BUF) :
	    0;

	if (text.size + end.size == 0)
		return 0;
	if ((text.size >= DIRECT_BYTES || sink->buffer.size >= BUFFER_BYTES) &&
	    mq_sink_write_until(sink, sink->taken, e) == -1)
		return -1;
	sink->taken += text.size + end.size;
	if (text.size >= DIRECT_BYTES) {
		const size_t now = text.size - (held - mq_min(held, end.size));

		if (write_out(sink, mq_bytes_at(text.data, now), e) == -1)
			return -1;
		text = mq_bytes_at(text.data + now, text.size - now);
	}
	mq_buf_add_bytes(&sink->buffer, text);
	mq_buf_add_bytes(&sink->buffer, end);
	sink->held = held;
	return mq_buf_check(&sink->buffer, e);
}

static int
await_empty(struct mq_sink *sink, struct mq_error *e)
{
	const int64_t since_us = mq_clock_steady_us();

	if (update_drained(sink, e) == -1)
		return -1;
	while (mq_sink_has_reader(sink) && sink->drained < sink->written)
		if (mq_sink_wait(sink, since_us, e) == -1 &&
		    (e->code != EPIPE || sink->drained < sink->written))
			return -1;
	return 0;
}

int
mq_sink_finish(struct mq_sink *sink, struct mq_error *e)
{
	if (mq_sink_write_until(sink, sink->taken - sink->held, e) == -1 ||
	    await_empty(sink, e) == -1 ||
	    mq_sink_write_until(sink, sink->taken, e) == -1)
		return -1;
	return await_empty(sink, e);
}
