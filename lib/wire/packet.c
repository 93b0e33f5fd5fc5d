#include "wire/packet.h"

#include <sys/socket.h>

#include <errno.h>
#include <unistd.h>

#include "base/io.h"

#define LENGTH_SIZE 4
#define READ_BYTES (16 * MQ_KIB)
#define GROWTH_BYTES MQ_MIB

/* From this size on, bytes are not copied: buffers are swapped, or the caller's
 * is written directly. */
#define LARGE_BYTES (32 * MQ_KIB)

/* Stop reading during a blocked write at this much unconsumed input.  It is
 * more than all the replies that a client may have pending. */
#define BACKLOG_MAX (4 * MQ_FETCH_BYTES_MAX)

static int
connection_lost(const char *why, struct mq_error *e)
{
	mq_error_set(e, EX_UNAVAILABLE, MQ_CONNECTION_LOST, "%s", why);
	return -1;
}

struct mq_bytes
mq_wire_unread(const struct mq_wire *w)
{
	return mq_bytes_at(mq_buf_bytes(&w->in).data + w->taken,
	    w->in.size - w->taken);
}

int
mq_wire_peek(const struct mq_wire *w, size_t *size, uint8_t *type)
{
	const struct mq_bytes unread = mq_wire_unread(w);

	if (unread.size <= LENGTH_SIZE)
		return 0;
	*size = (size_t)mq_le_get(unread.data, LENGTH_SIZE);
	*type = unread.data[LENGTH_SIZE];
	return 1;
}

bool
mq_wire_next_packet(struct mq_wire *w, struct mq_packet *packet)
{
	const struct mq_bytes unread = mq_wire_unread(w);
	size_t size;

	if (!mq_wire_peek(w, &size, &packet->type) || size == 0 ||
	    size > unread.size - LENGTH_SIZE)
		return false;
	packet->fields = mq_bytes_at(unread.data + LENGTH_SIZE + 1, size - 1);
	w->taken += LENGTH_SIZE + size;
	return true;
}

int
mq_wire_keep(struct mq_wire *w, struct mq_packet *packet, struct mq_buf *owner,
    struct mq_error *e)
{
	const struct mq_bytes unread = mq_wire_unread(w);
	const struct mq_buf in = w->in;

	mq_buf_clear(owner);
	if (packet->fields.size < LARGE_BYTES ||
	    unread.size > packet->fields.size) {
		mq_buf_add_bytes(owner, packet->fields);
		packet->fields = mq_buf_bytes(owner);
		return mq_buf_check(owner, e);
	}
	w->in = *owner;
	w->taken = 0;
	*owner = in;
	mq_buf_add_bytes(&w->in, unread);
	return mq_buf_check(&w->in, e);
}

/* Returns 1, or 0 if there is nothing to read after all. */
static int
read_some(struct mq_wire *w, struct mq_error *e)
{
	const struct mq_stream *const stream = &w->stream;
	size_t size, wanted = READ_BYTES;
	uint8_t type, *room;
	ssize_t n;

	mq_buf_drop(&w->in, w->taken);
	w->taken = 0;
	if (mq_wire_peek(w, &size, &type) &&
	    LENGTH_SIZE + size > w->in.size + READ_BYTES)
		wanted = (size_t)mq_min(LENGTH_SIZE + size - w->in.size +
			MQ_KIB,
		    GROWTH_BYTES);
	if ((room = mq_buf_room(&w->in, wanted)) == NULL)
		return mq_buf_check(&w->in, e);
	n = mq_stream_read(stream, room, wanted);
	if (n == -1 && (errno == EAGAIN || errno == EINTR))
		return 0;
	if (n <= 0)
		return connection_lost(n == 0 ? "the connection was closed" :
						strerror(errno),
		    e);
	w->in.size += (size_t)n;
	w->traffic += (size_t)n;
	return 1;
}

/* Poll until the deadline, calling w->watch whenever it is due. */
static int
poll_watching(struct mq_wire *w, struct pollfd *fds, size_t count,
    int64_t deadline_us, struct mq_error *e)
{
	int64_t until_us = deadline_us;
	int ready;

	do {
		if (w->watch != NULL) {
			if (mq_clock_steady_us() >= w->watch_us &&
			    w->watch(w->watcher, &w->watch_us, e) == -1)
				return -1;
			until_us = mq_sooner(deadline_us, w->watch_us);
		}
		if ((ready = mq_poll(fds, count, until_us)) == -1)
			return mq_fail(e, errno, "wait for the connection");
	} while (ready == 0 && until_us < deadline_us &&
	    mq_clock_steady_us() >= until_us);
	return 0;
}

int
mq_wire_read(struct mq_wire *w, int other_fd, int64_t deadline_us,
    struct mq_error *e)
{
	const struct mq_stream *const stream = &w->stream;
	struct pollfd fds[] = { { .fd = stream->in, .events = POLLIN },
		{ .fd = other_fd, .events = POLLIN } };

	if (mq_stream_has_input(stream))
		return read_some(w, e);
	if (poll_watching(w, fds, MQ_COUNT(fds), deadline_us, e) == -1)
		return -1;
	return fds[0].revents != 0 && fds[1].revents == 0 ? read_some(w, e) : 0;
}

void
mq_wire_put(struct mq_wire *w, enum mq_packet_type type, struct mq_bytes fields,
    size_t more)
{
	mq_buf_add_le(&w->out, 1 + fields.size + more, LENGTH_SIZE);
	mq_buf_add_le(&w->out, type, 1);
	mq_buf_add_bytes(&w->out, fields);
}

/* Handle the result n of a write, and wait until the stream is writable if it
 * was full.  Input from the peer restarts the timeout, since a peer that is
 * alive may be slowing us down on purpose. */
static int
after_write(struct mq_wire *w, ssize_t n, struct mq_error *e)
{
	int64_t since_us;

	if (n > 0) {
		w->traffic += (size_t)n;
		return 0;
	}
	if (n == 0 || (errno != EAGAIN && errno != EINTR))
		return connection_lost(strerror(n == 0 ? EIO : errno), e);
	for (since_us = mq_clock_steady_us();;) {
		const bool listening = w->duplex &&
		    mq_wire_unread(w).size < BACKLOG_MAX;
		struct pollfd fds[] = { { .fd = w->stream.out,
					    .events = POLLOUT },
			{ .fd = listening ? w->stream.in : -1,
			    .events = POLLIN } };
		const int64_t deadline_us = w->patience_us == MQ_NEVER ?
		    MQ_NEVER :
		    since_us + w->patience_us;

		if (poll_watching(w, fds, MQ_COUNT(fds), deadline_us, e) == -1)
			return -1;
		if (fds[0].revents != 0)
			return 0;
		if (fds[1].revents != 0) {
			if (read_some(w, e) == -1)
				return -1;
			since_us = mq_clock_steady_us();
		} else if (mq_clock_steady_us() >= deadline_us) {
			return connection_lost(
			    "the other side has stopped reading", e);
		}
	}
}

static ssize_t
write_some(const struct mq_stream *stream, struct mq_bytes bytes)
{
	ssize_t n;

	if (stream->layer != NULL)
		return stream->layer->write(stream->state, bytes.data,
		    bytes.size);
	/* Avoid SIGPIPE, which would kill a client.  A client always writes to
	 * a socket, and a server, which may have a pipe, ignores the signal. */
	n = send(stream->out, bytes.data, bytes.size, MSG_NOSIGNAL);
	return n == -1 && errno == ENOTSOCK ?
	    write(stream->out, bytes.data, bytes.size) :
	    n;
}

static int
write_all(struct mq_wire *w, struct mq_bytes bytes, struct mq_error *e)
{
	while (bytes.size > 0) {
		const ssize_t n = write_some(&w->stream, bytes);

		if (after_write(w, n, e) == -1)
			return -1;
		if (n > 0)
			bytes = mq_bytes_at(bytes.data + n,
			    bytes.size - (size_t)n);
	}
	return 0;
}

int
mq_wire_write(struct mq_wire *w, struct mq_bytes bytes, struct mq_error *e)
{
	int rc;

	if (bytes.size < LARGE_BYTES) {
		mq_buf_add_bytes(&w->out, bytes);
		bytes.size = 0;
	}
	if ((rc = mq_buf_check(&w->out, e)) == 0)
		rc = write_all(w, mq_buf_bytes(&w->out), e);
	mq_buf_clear(&w->out);
	return rc == -1 ? -1 : write_all(w, bytes, e);
}

void
mq_wire_free(struct mq_wire *w)
{
	mq_buf_free(&w->in);
	mq_buf_free(&w->out);
	w->taken = 0;
}
