#include "cli/stdio_stream.h"

#include <errno.h>
#include <fcntl.h>

int
mq_stdio_stream_open(struct mq_stdio_stream *loan, int in, int out,
    struct mq_error *e)
{
	/* Read both modes before changing either, because the two descriptors
	 * may share one open file. */
	*loan = (struct mq_stdio_stream){ .stream = { .in = in, .out = out } };
	if ((loan->in_flags = fcntl(in, F_GETFL)) == -1 ||
	    (loan->out_flags = fcntl(out, F_GETFL)) == -1)
		return mq_fail(e, errno, "examine the connection");
	if (fcntl(in, F_SETFL, loan->in_flags | O_NONBLOCK) == 0 &&
	    fcntl(out, F_SETFL, loan->out_flags | O_NONBLOCK) == 0)
		return 0;
	mq_error_set_errno(e, errno, "make the connection non-blocking");
	mq_stdio_stream_restore(loan);
	return -1;
}

void
mq_stdio_stream_restore(const struct mq_stdio_stream *loan)
{
	(void)fcntl(loan->stream.in, F_SETFL, loan->in_flags);
	(void)fcntl(loan->stream.out, F_SETFL, loan->out_flags);
}
