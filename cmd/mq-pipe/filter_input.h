/*
 * The input of mq-pipe's filter, regrouped by queue.
 *
 * A filter's output does not say which message it came from, yet output without
 * keys must go to the same queue as its input. So each run of the filter gets
 * the messages of only one queue. Queues are interleaved in the log, so we read
 * ahead and sort.
 */
#ifndef MQ_PIPE_FILTER_INPUT_H
#define MQ_PIPE_FILTER_INPUT_H

#include "filter_output.h"
#include "pipe/output.h"

struct mq_filter_input {
	/* Set by the caller, who zeroes the other fields. */
	struct mq_output_loop *loop;
	struct mq_filter_output *output;

	struct mq_buf text;    /* messages read ahead, formatted */
	struct mq_buf pieces;  /* which offsets each part of the text holds */
	size_t next;	       /* the first piece not yet delivered */
	uint64_t messages;     /* in the text */
	uint32_t queue;	       /* output queue of the filter's current run */
	bool finished;	       /* no messages follow the pieces */
	struct mq_error fault; /* to report once the pieces are delivered */
};

/* The fetch callback for struct mq_output_loop; arg is the struct
 * mq_filter_input. Also selects the producer for the filter's output. Fails
 * with EX_DATAERR on a body that the filter would read as several messages. */
int mq_filter_input_fetch(void *arg, struct mq_batch *batch,
    struct mq_error *e);

void mq_filter_input_free(struct mq_filter_input *in);

#endif
