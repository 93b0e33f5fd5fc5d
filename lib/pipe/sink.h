/* Where messages are written: a buffer, and writes that never block for long
 * without calling a hook.
 *
 * Failures have the code EPIPE if the reader has gone, and EINTR on a stop
 * signal. */
#ifndef MQ_PIPE_SINK_H
#define MQ_PIPE_SINK_H

#include "base/buf.h"
#include "pipe/pipe_size.h"

enum mq_sink_kind {
	MQ_SINK_PIPE,
	MQ_SINK_SOCKET,
	MQ_SINK_FILE,
	MQ_SINK_OTHER
};

struct mq_sink {
	/* Set by the caller before mq_sink_open; the rest starts as zeros. */
	int fd;
	const char *name;
	bool proving;	/* keep track of how much has been read */
	bool stoppable; /* a stop signal ends its waits */
	bool restless; /* no wait for a pipe keeps the hook from being called */
	const int *wake_fd; /* or NULL; input there calls the hook at once */
	/* Called before each write, and during each wait. */
	int (*hook)(void *arg, struct mq_error *);
	void *arg;

	/* Positions in the stream; none is beyond the one before. */
	uint64_t taken;
	uint64_t written;
	uint64_t drained; /* read from the pipe or socket; otherwise written */

	enum mq_sink_kind kind;
	int relay[2];
	bool widened;
	struct mq_pipe_permit permit;
	struct mq_buf buffer; /* what is taken and not yet written */
	size_t held;	      /* the end of that, which is the last message */
};

int mq_sink_open(struct mq_sink *sink, struct mq_error *e);

/* Does not close fd. */
void mq_sink_close(struct mq_sink *sink);

/* Is it a pipe or a socket whose draining is tracked? */
bool mq_sink_has_reader(const struct mq_sink *sink);

/* Take whole messages: text and then end, of which the last message makes up
 * last_size bytes.  With a reader, the end of that message is not written
 * before the next call. */
int mq_sink_put(struct mq_sink *sink, struct mq_bytes text, struct mq_bytes end,
    size_t last_size, struct mq_error *e);

/* Write what has been taken before that position. */
int mq_sink_write_until(struct mq_sink *sink, uint64_t position,
    struct mq_error *e);

/* Bring drained up to date.  It fails if the reader has gone. */
int mq_sink_sample(struct mq_sink *sink, struct mq_error *e);

/* One step of a wait for the reader that began at since_us: sleep, for longer
 * as the wait goes on, and then sample. */
int mq_sink_wait(struct mq_sink *sink, int64_t since_us, struct mq_error *e);

/* Write all that was taken, and wait until it has been read.  The last message
 * goes into an empty pipe, so a reader that stops early, as head does, is seen
 * not to have come back for it. */
int mq_sink_finish(struct mq_sink *sink, struct mq_error *e);

#endif
