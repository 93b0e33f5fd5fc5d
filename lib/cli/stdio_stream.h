/* Uses inherited descriptors, such as standard input and output, as a
 * non-blocking stream.  The process that started us shares their blocking mode,
 * so mq_stdio_stream_restore must restore it. */
#ifndef MQ_CLI_STDIO_STREAM_H
#define MQ_CLI_STDIO_STREAM_H

#include "base/error.h"
#include "wire/stream.h"

struct mq_stdio_stream {
	struct mq_stream stream;
	int in_flags, out_flags;
};

int mq_stdio_stream_open(struct mq_stdio_stream *loan, int in, int out,
    struct mq_error *e);
void mq_stdio_stream_restore(const struct mq_stdio_stream *loan);

#endif
