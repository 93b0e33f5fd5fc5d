/* The producers of mq-pipe's output topic: one for each queue that takes output
 * without keys. */
#ifndef MQ_PIPE_FILTER_OUTPUT_H
#define MQ_PIPE_FILTER_OUTPUT_H

#include "mq.h"

#define MQ_PIPE_PRODUCERS 16 /* kept open at once */

struct mq_pipe_output {
	/* Set by the caller; the rest starts as zeros. */
	struct mq *mq;
	struct mq_producer_options options; /* beside names the input */

	struct mq_producer *producers[MQ_PIPE_PRODUCERS];
	uint32_t queues[MQ_PIPE_PRODUCERS]; /* the keyless queue of each */
};

/* Does an input topic exist?  Opening a producer creates the output topic with
 * the settings of the input, so a follower must not do that sooner. */
bool mq_pipe_output_has_input(const struct mq_pipe_output *out);

/* Get the producer that sends output without keys to the queue.  The one got
 * before may be closed, so its output must have been committed. */
int mq_pipe_output_select(struct mq_pipe_output *out, uint32_t queue,
    struct mq_producer **producer, struct mq_error *e);

void mq_pipe_output_close(struct mq_pipe_output *out);

#endif
