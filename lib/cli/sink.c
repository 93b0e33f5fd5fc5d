#include "cli/sink.h"

#include <sys/ioctl.h>
#include <sys/stat.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "cli/stop.h"

#define BUFFER_BYTES (128 * MQ_KIB)
#define DIRECT_BYTES (32 * MQ_KIB) /* is written from where it lies */
#define PIPE_BYTES (1024 * MQ_KIB)
#define RELAY_BYTES (512 * MQ_KIB)

/* A pipeful can be read between two samples, and then none of it is proven.  So
 * that a worker which keeps dying still gets on, its pipe is widened only once
 * it has proven more than that. */
#define TRUSTED_BYTES (2 * PIPE_BYTES)

/* Nothing signals that a pipe has drained, so it is sampled: at intervals of a
 * sixteenth of the wait so far, between these bounds. */
#define SAMPLE_MIN_US 20
#define SAMPLE_MAX_US (100 * MQ_MS)
#define SAMPLE_IDLE_US (20 * MQ_MS)

/* Ctrl-C reaches the worker too; this is how long its death may take. */
#define GRACE_US (200 * MQ_MS)

static int
failed(const struct mq_sink *sink, int code, struct mq_error *e)
{
	return mq_fail(e, code, "write %s", sink->name);
}

int
mq_sink_open(struct mq_sink *sink, struct mq_error *e)
{
	struct stat st;

	sink->relay[0] = sink->relay[1] = -1;
	if (fstat(sink->fd, &st) == -1)
		return failed(sink, errno, e);
	sink->kind = MQ_SINK_OTHER;
	if (S_ISFIFO(st.st_mode))
		sink->kind = MQ_SINK_PIPE;
	if (S_ISREG(st.st_mode))
		sink->kind = MQ_SINK_FILE;
	return 0;
}

void
mq_sink_close(struct mq_sink *sink)
{
	mq_close_fd(&sink->relay[0]);
	mq_close_fd(&sink->relay[1]);
	mq_buf_free(&sink->buffer);
}

static bool
follows_rule(const struct mq_sink *sink)
{
	return sink->proving && sink->kind == MQ_SINK_PIPE;
}

/* Bytes that others have put in the pipe only make it seem less drained. */
static int
sample(struct mq_sink *sink, struct mq_error *e)
{
	int unread;

	if (!follows_rule(sink) || sink->drained == sink->written)
		return 0;
	if (ioctl(sink->fd, FIONREAD, &unread) == -1)
		return failed(sink, errno, e);
	if ((uint64_t)unread < sink->written - sink->drained) {
		sink->proven = mq_max(sink->proven, sink->drained);
		sink->drained = sink->written - (uint64_t)unread;
		sink->drained_us = mq_clock_steady_us();
	}
	return 0;
}

static int64_t
next_sample(int64_t since_us, int64_t least_us)
{
	const int64_t now_us = mq_clock_steady_us();

	return now_us +
	    mq_sooner(least_us + (now_us - since_us) / 16, SAMPLE_MAX_US);
}

/* Wait for the events, or until the deadline, and then sample.  Returns the
 * events that came. */
static int
watch(struct mq_sink *sink, short events, int64_t deadline_us,
    struct mq_error *e)
{
	struct pollfd fds[] = { { .fd = sink->fd, .events = events },
		{ .fd = sink->wake_fd != NULL ? *sink->wake_fd : -1,
		    .events = POLLIN } };

	if (sink->stoppable && mq_stop_requested())
		return failed(sink, EINTR, e);
	if (mq_poll(fds, MQ_COUNT(fds), deadline_us) == -1)
		return failed(sink, errno, e);
	if (sample(sink, e) == -1 || sink->hook(sink->arg, e) == -1)
		return -1;
	return fds[0].revents;
}

static int
await_room(struct mq_sink *sink, struct mq_error *e)
{
	const int64_t since_us = mq_clock_steady_us();
	int events;

	do
		events = watch(sink, POLLOUT,
		    sink->proving || sink->restless ?
			next_sample(since_us, MQ_MS) :
			MQ_NEVER,
		    e);
	while (events == 0);
	return events == -1 ? -1 : 0; /* on an error, the write says which */
}

static int
await_empty(struct mq_sink *sink, struct mq_error *e)
{
	const int64_t since_us = mq_clock_steady_us();

	if (sample(sink, e) == -1)
		return -1;
	while (sink->drained < sink->written) {
		const int events = watch(sink, 0,
		    next_sample(since_us, SAMPLE_MIN_US), e);

		if (events == -1)
			return -1;
		if (events != 0 && sink->drained < sink->written)
			return failed(sink, EPIPE, e);
	}
	return 0;
}

static int
write_directly(struct mq_sink *sink, struct mq_bytes bytes, struct mq_error *e)
{
	/* With room for anything, a pipe has room for PIPE_BUF. */
	if ((follows_rule(sink) || sink->restless) &&
	    sink->drained < sink->written && await_room(sink, e) == -1)
		return -1;
	while (bytes.size > 0) {
		const ssize_t n = write(sink->fd, bytes.data, bytes.size);

		if (n >= 0) {
			bytes.data += n;
			bytes.size -= (size_t)n;
			sink->written += (size_t)n;
		} else if (errno != EINTR && errno != EAGAIN) {
			return failed(sink, errno, e);
		}
		if (bytes.size > 0 && await_room(sink, e) == -1)
			return -1;
	}
	if (sink->kind != MQ_SINK_PIPE)
		sink->proven = sink->drained = sink->written;
	return 0;
}

/* Larger pipes are a bonus, which the user's quota of them may deny. */
static void
widen(const struct mq_sink *sink)
{
	(void)fcntl(sink->relay[1], F_SETPIPE_SZ, RELAY_BYTES);
	if (fcntl(sink->fd, F_GETPIPE_SZ) < (int)PIPE_BYTES)
		(void)fcntl(sink->fd, F_SETPIPE_SZ, PIPE_BYTES);
}

/* Through a pipe of our own.  The splice from it need not block, though the
 * reader's pipe is not ours to make non-blocking; and the copy is made without
 * the lock of that pipe, so that the reader works meanwhile. */
static int
write_by_relay(struct mq_sink *sink, struct mq_bytes bytes, struct mq_error *e)
{
	if (sink->relay[0] == -1 &&
	    pipe2(sink->relay, O_CLOEXEC | O_NONBLOCK) == -1)
		return failed(sink, errno, e);
	if (!sink->widened && bytes.size >= BUFFER_BYTES / 2 &&
	    (!follows_rule(sink) || sink->proven >= TRUSTED_BYTES)) {
		widen(sink);
		sink->widened = true;
	}
	for (size_t inside = 0; inside > 0 || bytes.size > 0;) {
		ssize_t n;

		if (inside == 0) {
			if ((n = write(sink->relay[1], bytes.data,
				 bytes.size)) == -1)
				return failed(sink, errno, e);
			inside = (size_t)n;
			bytes.data += n;
			bytes.size -= inside;
		}
		n = splice(sink->relay[0], NULL, sink->fd, NULL, inside,
		    SPLICE_F_NONBLOCK);
		if (n == -1 && errno != EAGAIN && errno != EINTR)
			return failed(sink, errno, e);
		if (n > 0) {
			inside -= (size_t)n;
			sink->written += (size_t)n;
		}
		if ((inside > 0 ? await_room(sink, e) : sample(sink, e)) == -1)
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
	sink->last_alone = false;
	rc = sink->kind == MQ_SINK_PIPE && bytes.size > PIPE_BUF ?
	    write_by_relay(sink, bytes, e) :
	    write_directly(sink, bytes, e);
	if (rc == -1 && e->code == EPIPE)
		(void)sample(sink, e);
	return rc;
}

/* Write all of the buffer but its last keep bytes. */
static int
write_buffer(struct mq_sink *sink, size_t keep, struct mq_error *e)
{
	const size_t size = sink->buffer.size - keep;

	if (write_out(sink, mq_bytes_at(sink->buffer.data, size), e) == -1)
		return -1;
	mq_buf_drop(&sink->buffer, size);
	return 0;
}

int
mq_sink_put(struct mq_sink *sink, struct mq_bytes text, struct mq_bytes end,
    size_t last_size, struct mq_error *e)
{
	/* Of a long message its end will do: the reader comes back for that. */
	const size_t held = follows_rule(sink) ?
	    (size_t)mq_min(last_size, PIPE_BUF) :
	    0;

	if (text.size + end.size == 0)
		return 0;
	sink->taken += text.size + end.size;
	if ((text.size >= DIRECT_BYTES || sink->buffer.size >= BUFFER_BYTES) &&
	    write_buffer(sink, 0, e) == -1)
		return -1;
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

int
mq_sink_pause(struct mq_sink *sink, struct mq_error *e)
{
	if (sink->buffer.size == 0)
		return 0;
	if (follows_rule(sink) &&
	    (write_buffer(sink, sink->held, e) == -1 ||
		await_empty(sink, e) == -1))
		return -1;
	if (write_buffer(sink, 0, e) == -1)
		return -1;
	sink->last_alone = true;
	sink->drained_us = mq_clock_steady_us();
	return 0;
}

int
mq_sink_tend(struct mq_sink *sink, int64_t *again_us, struct mq_error *e)
{
	int events;

	*again_us = MQ_NEVER;
	if (!follows_rule(sink) || sink->proven == sink->written)
		return 0;
	if ((events = watch(sink, 0, 0, e)) != 0)
		return events == -1 ? -1 : failed(sink, EPIPE, e);
	if (sink->drained < sink->written)
		*again_us = next_sample(sink->drained_us, SAMPLE_IDLE_US);
	else if (mq_clock_steady_us() < sink->drained_us + sink->settle_us)
		*again_us = sink->drained_us + sink->settle_us;
	else
		sink->proven = sink->written;
	return 0;
}

int
mq_sink_finish(struct mq_sink *sink, struct mq_error *e)
{
	if (mq_sink_pause(sink, e) == -1 ||
	    (follows_rule(sink) && await_empty(sink, e) == -1))
		return -1;
	sink->proven = sink->written;
	return 0;
}

void
mq_sink_stop(struct mq_sink *sink)
{
	struct pollfd reader = { .fd = sink->fd };
	struct mq_error ignored; /* then nothing more is proven */

	if (follows_rule(sink) && sample(sink, &ignored) == 0 &&
	    sink->last_alone && sink->proven < sink->written &&
	    mq_poll(&reader, 1, mq_clock_steady_us() + GRACE_US) == 0 &&
	    sample(sink, &ignored) == 0 && sink->drained == sink->written)
		sink->proven = sink->written;
}
