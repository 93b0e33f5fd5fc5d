/* Where messages are written, and how much of that its reader has finished.
 *
 * For a pipe this is the pipe rule of mq(7).  That bytes were written proves
 * nothing, nor that they were read, since readers buffer.  The proof is that
 * the reader came back for more: when the pipe is seen to have drained further,
 * all that had drained before is done.  The last message is held back until the
 * pipe is empty, so that its being read vouches for all the others.
 *
 * Failures have the code EPIPE if the reader has gone, and EINTR on a stop
 * signal; proven still holds after either. */
#ifndef MQ_CLI_SINK_H
#define MQ_CLI_SINK_H

#include "base/buf.h"

enum mq_sink_kind {
	MQ_SINK_PIPE,
	MQ_SINK_FILE,
	MQ_SINK_OTHER
};

struct mq_sink {
	/* Set by the caller before mq_sink_open; the rest starts as zeros. */
	int fd;
	const char *name;
	bool proving;	/* someone cares what is proven */
	bool stoppable; /* a stop signal ends its waits */
	bool restless; /* no wait for a pipe keeps the hook from being called */
	const int *wake_fd; /* or NULL; input there calls the hook at once */
	int64_t settle_us;
	/* Called before each write, and whenever proven may have moved. */
	int (*hook)(void *arg, struct mq_error *);
	void *arg;

	/* Positions in the stream; none is beyond the one before. */
	uint64_t taken;
	uint64_t written;
	uint64_t drained;
	uint64_t proven;

	enum mq_sink_kind kind;
	int relay[2];
	bool widened;
	struct mq_buf buffer;
	size_t held;	    /* the end of buffer, which is the last message */
	bool last_alone;    /* what was last written went into an empty pipe */
	int64_t drained_us; /* when drained last moved */
};

int mq_sink_open(struct mq_sink *, struct mq_error *);

/* Does not close fd. */
void mq_sink_close(struct mq_sink *);

/* Take whole messages: text and then end, of which the last message makes up
 * last_size bytes. */
int mq_sink_put(struct mq_sink *, struct mq_bytes text, struct mq_bytes end,
    size_t last_size, struct mq_error *);

/* There is no more for now: write all that was taken. */
int mq_sink_pause(struct mq_sink *, struct mq_error *);

/* While paused: look at the reader, and set *again_us to when to look next. */
int mq_sink_tend(struct mq_sink *, int64_t *again_us, struct mq_error *);

/* There is no more at all: write it, and wait until it has been read. */
int mq_sink_finish(struct mq_sink *, struct mq_error *);

/* After a stop signal: prove what can be without writing more. */
void mq_sink_stop(struct mq_sink *);

#endif
