/* Making a stream of descriptors that we were started with.  Whoever started us
 * shares their blocking mode, so it has to be put back. */
#ifndef MQ_CLI_STDIO_STREAM_H
#define MQ_CLI_STDIO_STREAM_H

#include "base/error.h"
#include "wire/stream.h"

struct mq_loan {
	struct mq_stream stream;
	int in_flags, out_flags;
};

int mq_borrow(struct mq_loan *loan, int in, int out, struct mq_error *e);
void mq_give_back(const struct mq_loan *loan);

#endif
