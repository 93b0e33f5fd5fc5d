/*
 * A buffered writer for a file, pipe or socket. It can track how much the
 * reader has read, and calls a hook while it waits, so that the caller can go
 * on committing or renewing leases.
 *
 * The functions fail with EPIPE if the reader has gone, and with EINTR on a
 * stop signal.
 */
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
	/* Set by the caller before mq_sink_open. The rest starts zeroed. */
	int fd;
	const char *name;
	bool tracks_reader;	 /* keep track of how much has been read */
	bool stoppable;		 /* a stop signal ends any wait */
	bool keeps_calling_hook; /* call the hook regularly while a pipe is full
				  */
	const int *wake_fd; /* input here calls the hook at once; or NULL */
	/* Called before each write, and during each wait. */
	int (*hook)(void *arg, struct mq_error *);
	void *arg;

	/* Positions in the stream: taken >= written >= drained. taken counts
	 * the bytes given to mq_sink_put. */
	uint64_t taken;
	uint64_t written;
	/* Read from the pipe or socket; for a file, equal to written. */
	uint64_t drained;

	enum mq_sink_kind kind;
	int relay[2];
	bool widened;
	struct mq_pipe_permit permit;
	struct mq_buf buffer; /* bytes taken but not yet written */
	size_t held; /* bytes of the last message, at the buffer's end */
};

int mq_sink_open(struct mq_sink *sink, struct mq_error *e);

/* Free the sink's resources. Does not close fd. */
void mq_sink_close(struct mq_sink *sink);

/* Is the sink a pipe or socket for which drained is tracked? */
bool mq_sink_has_reader(const struct mq_sink *sink);

/* Add whole messages: the bytes of text and then of end. The last message is
 * the final last_size bytes. If the sink has a reader, this call never writes
 * the end of that message. */
int mq_sink_put(struct mq_sink *sink, struct mq_bytes text, struct mq_bytes end,
    size_t last_size, struct mq_error *e);

/* Write the buffered bytes that come before position. */
int mq_sink_write_until(struct mq_sink *sink, uint64_t position,
    struct mq_error *e);

/* Update sink->drained. Fails if the reader has gone. */
int mq_sink_sample(struct mq_sink *sink, struct mq_error *e);

/* Do one step of a wait for the reader that began at since_us: sleep, longer as
 * the wait goes on, and then update sink->drained. */
int mq_sink_wait(struct mq_sink *sink, int64_t since_us, struct mq_error *e);

/* Write everything, and wait until it has been read. The last message is
 * written only once the pipe is empty. A reader that stops early, as head does,
 * is then detected because it never reads that message. */
int mq_sink_finish(struct mq_sink *sink, struct mq_error *e);

#endif
