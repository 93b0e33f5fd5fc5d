/* A byte stream in both directions: a socket, two pipes, or TLS over a socket.
 */
#ifndef MQ_WIRE_STREAM_H
#define MQ_WIRE_STREAM_H

#include <sys/types.h>

#include <stdbool.h>
#include <unistd.h>

/* A layer between a stream and its socket, which in practice is TLS.  read and
 * write return as the system calls do, with EAGAIN when the caller must poll.
 * After EAGAIN, the next write must start with the same bytes. */
struct mq_layer {
	ssize_t (*read)(void *state, void *to, size_t size);
	ssize_t (*write)(void *state, const void *from, size_t size);
	bool (*has_input)(void *state); /* buffered, so poll misses it */
};

/* The descriptors are non-blocking, and may be the same one. */
struct mq_stream {
	int in, out;
	const struct mq_layer *layer; /* NULL for none */
	void *state;
};

/* read(2) and write(2), through the layer if there is one. */
static inline ssize_t
mq_stream_read(const struct mq_stream *s, void *to, size_t size)
{
	return s->layer != NULL ? s->layer->read(s->state, to, size) :
				  read(s->in, to, size);
}

static inline ssize_t
mq_stream_write(const struct mq_stream *s, const void *from, size_t size)
{
	return s->layer != NULL ? s->layer->write(s->state, from, size) :
				  write(s->out, from, size);
}

static inline bool
mq_stream_has_input(const struct mq_stream *s)
{
	return s->layer != NULL && s->layer->has_input(s->state);
}

#endif
