/* Each direction has its own buffer and never waits for the other, because a
 * peer may not read until its own writes have gone through. */
#include "wire/relay.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/io.h"
#include "wire/tls.h"

#define BUFFER_BYTES (256 * MQ_KIB)
#define RECORD_BYTES (16 * MQ_KIB) /* the most that TLS gives in one read */

/* One direction of the relay. */
struct flow {
	const struct mq_stream *from, *to;
	bool input_ended; /* from has ended or failed */
	bool finished;
	int read_error, write_error;
	size_t start, end; /* the part of buffer still to write */
	uint8_t buffer[BUFFER_BYTES];
};

/* Read into the empty buffer.  After a full TLS record there is probably
 * another, so keep reading, and pass them all on with one write. */
static void
fill_buffer(struct flow *f)
{
	const struct mq_stream *const s = f->from;
	ssize_t n;

	f->start = f->end = 0;
	do {
		uint8_t *const room = f->buffer + f->end;
		const size_t size = BUFFER_BYTES - f->end;

		n = mq_stream_read(s, room, size);
		f->end += n > 0 ? (size_t)n : 0;
	} while (s->layer != NULL && n == RECORD_BYTES &&
	    f->end < BUFFER_BYTES);
	if (n == -1 && errno != EAGAIN && errno != EINTR)
		f->read_error = errno;
	f->input_ended = n == 0 || f->read_error != 0;
}

/* Write out the buffer, and pass on the end of input.  Returns -1 and sets
 * errno if that failed or would block. */
static int
write_buffer(struct flow *f)
{
	const struct mq_stream *const s = f->to;

	while (f->start < f->end) {
		const uint8_t *const data = f->buffer + f->start;
		const size_t size = f->end - f->start;
		const ssize_t n = mq_stream_write(s, data, size);

		if (n == -1)
			return -1;
		f->start += (size_t)n;
	}
	return f->input_ended && s->layer != NULL ? mq_tls_shutdown(s) : 0;
}

static bool
wants_input(const struct flow *f)
{
	return f->start == f->end && !f->input_ended;
}

static void
advance_flow(struct flow *f)
{
	if (wants_input(f))
		fill_buffer(f);
	if (write_buffer(f) == 0) {
		f->finished = f->input_ended;
	} else if (errno != EAGAIN && errno != EINTR) {
		f->write_error = errno;
		f->finished = true;
	}
}

static struct pollfd
poll_entry(const struct flow *f)
{
	if (f->finished)
		return (struct pollfd){ .fd = -1 };
	if (wants_input(f))
		return (struct pollfd){ .fd = f->from->in, .events = POLLIN };
	return (struct pollfd){ .fd = f->to->out, .events = POLLOUT };
}

static int
report_result(const struct flow *up, const struct flow *down,
    struct mq_error *e)
{
	if (down->write_error == EPIPE || down->write_error == ECONNRESET ||
	    up->read_error == ECONNRESET)
		return 0;
	if (down->write_error != 0)
		return mq_fail(e, down->write_error, "write standard output");
	if (up->read_error != 0)
		return mq_fail(e, up->read_error, "read standard input");
	if (down->read_error == 0)
		return 0;
	mq_error_set(e, EX_UNAVAILABLE, 0, "%s", strerror(down->read_error));
	mq_tls_explain(down->from, e);
	return -1;
}

/* A failed write to the TLS peer does not end the loop, because the peer may
 * have sent the reason, which we still have to pass on. */
static int
relay_loop(struct flow *up, struct flow *down, struct mq_error *e)
{
	const struct mq_stream *const tls = down->from;

	while (!down->finished) {
		struct pollfd fds[] = { poll_entry(up), poll_entry(down) };
		const bool buffered = wants_input(down) &&
		    mq_stream_has_input(tls);

		if (mq_poll(fds, MQ_COUNT(fds), buffered ? 0 : MQ_NEVER) == -1)
			return mq_fail(e, errno, "wait");
		if (fds[0].revents != 0)
			advance_flow(up);
		if (fds[1].revents != 0 || buffered)
			advance_flow(down);
	}
	return report_result(up, down, e);
}

int
mq_relay(const struct mq_stream *plain, const struct mq_stream *tls,
    struct mq_error *e)
{
	struct flow *const flows = calloc(2, sizeof(*flows));
	int rc;

	if (flows == NULL)
		return mq_fail(e, errno, "relay");
	flows[0].from = flows[1].to = plain;
	flows[0].to = flows[1].from = tls;
	rc = relay_loop(&flows[0], &flows[1], e);
	free(flows);
	return rc;
}
