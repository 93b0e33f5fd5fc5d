/* The input of mq-pipe's filter, regrouped by queue.
 *
 * A filter's output does not say which message it came from.  So for output
 * without keys to go to the queue of its input, each run of the filter gets the
 * messages of only one queue.  Queues are interleaved in the log, so they are
 * read ahead and sorted. */
#ifndef MQ_PIPE_FILTER_INPUT_H
#define MQ_PIPE_FILTER_INPUT_H

#include "filter_output.h"
#include "pipe/output.h"

struct mq_pipe_input {
	/* Set by the caller; the rest starts as zeros. */
	struct mq_delivery *delivery;
	struct mq_pipe_output *output;

	struct mq_buf text; /* the messages read ahead, in the filter's form */
	struct mq_buf pieces;  /* which offsets each part of the text holds */
	size_t next;	       /* the first piece that is not delivered yet */
	uint64_t messages;     /* in the text */
	uint32_t queue;	       /* of the output, for the current run */
	bool finished;	       /* nothing follows the pieces */
	struct mq_error fault; /* to report once the pieces are delivered */
};

/* A delivery's fetch; arg is the input.  It sets the producer of the delivery's
 * feed.  A body that the filter would take for several messages is EX_DATAERR.
 */
int mq_pipe_input_fetch(void *arg, struct mq_batch *batch, struct mq_error *e);

void mq_pipe_input_free(struct mq_pipe_input *in);

#endif
