/* The producers for mq-pipe's output topic: one for each queue that receives
 * output without keys. */
#ifndef MQ_PIPE_FILTER_OUTPUT_H
#define MQ_PIPE_FILTER_OUTPUT_H

#include "mq.h"

#define MQ_FILTER_PRODUCERS 16 /* kept open at once */

struct mq_filter_output {
	/* Set by the caller, who zeroes the other fields. */
	struct mq *mq;
	struct mq_producer_options options; /* must also name the input topic */

	struct mq_producer *producers[MQ_FILTER_PRODUCERS];
	uint32_t
	    queues[MQ_FILTER_PRODUCERS]; /* each producer's keyless queue */
};

/* Does an input topic exist yet? Opening a producer creates the output topic
 * with the input's settings, so a follower must not open one before then. */
bool mq_filter_output_has_input(const struct mq_filter_output *out);

/* Get the producer that sends output without keys to queue. This may close a
 * producer returned earlier, so all earlier output must have been committed. */
int mq_filter_output_select(struct mq_filter_output *out, uint32_t queue,
    struct mq_producer **producer, struct mq_error *e);

void mq_filter_output_close(struct mq_filter_output *out);

#endif
