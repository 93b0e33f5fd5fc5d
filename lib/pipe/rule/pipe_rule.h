/* The pipe rule of mq(7): writing messages to a pipe or a socket in such a way
 * that it can be told which of them the whole pipeline has finished.
 *
 * Messages go in rounds, and after each the pipeline is left to come to rest;
 * proof.h says what that proves.  Rounds start at one message and grow, so
 * that an early failure repeats little and bulk output is hardly slowed.  The
 * last two messages before a pause go singly.  end.c proves the remainder
 * by the exit statuses of the stages.
 *
 * A failure has the code EPIPE if a reader has gone, and EINTR on a stop
 * signal. Whatever the failure, proven still holds. */
#ifndef MQ_PIPE_RULE_PIPE_RULE_H
#define MQ_PIPE_RULE_PIPE_RULE_H

#include "pipe/rule/exit_watch.h"
#include "pipe/rule/handover.h"
#include "pipe/rule/pipeline.h"
#include "pipe/sink.h"

/* An opaque stage that never goes idle is trusted with a message once it has
 * outlived it by so many times the settling time. */
#define MQ_SURVIVAL_SETTLES 12

struct mq_pipe_rule {
	/* Set by the caller; the rest starts as zeros. */
	struct mq_sink *sink; /* on standard output, and draining */
	int64_t settle_us;
	bool follow;
	struct mq_handover *handover;

	/* Positions in the sink's stream. */
	uint64_t proven;
	uint64_t round_start; /* proven is always where some round ended */
	uint64_t portion_start;
	uint64_t last_starts[2]; /* of the last two messages, the older first */

	struct mq_pipeline pipeline;
	struct mq_exit_watch exits;
	int64_t begun_us; /* when the first message came; or 0 */
	bool held_up; /* another member could do better than wait as we do */
	bool unread;  /* an ancestor holds the pipe, and is not reading it */
	uint64_t portion_bytes; /* to write before looking at the pipeline */
	int64_t round_us;	/* when this round began */
	int64_t latency_us;	/* of one message, past the first reader */
	pid_t long_job;		/* not waited for, as it may never end; or 0 */
	int64_t long_job_us;	/* since when it has been running */
	int64_t patience_us;
	unsigned int probes; /* portions sent in a row to a busy first stage */
	uint64_t progress;   /* of the pipeline, as last seen */
	int64_t progress_us; /* when that changed */
	bool warned;
	bool settled; /* nothing can be proven without more output */
};

/* Call it first, if an earlier mq-tail has handed over.  Position 1 then stands
 * for all that it has written. */
int mq_pipe_rule_take_over(struct mq_pipe_rule *rule, struct mq_error *e);

/* How many more bytes are worth taking at once; at least 1. */
uint64_t mq_pipe_rule_room(const struct mq_pipe_rule *rule);

/* As mq_sink_put.  A round may end before the last of these messages. */
int mq_pipe_rule_put(struct mq_pipe_rule *rule, struct mq_bytes text,
    struct mq_bytes end, size_t last_size, struct mq_error *e);

/* There is no more for now: write all that was taken, look at the pipeline, and
 * set *again_us to when to call this again. */
int mq_pipe_rule_pause(struct mq_pipe_rule *rule, int64_t *again_us,
    struct mq_error *e);

/* There is no more at all: write it, close standard output, and wait until the
 * pipeline has finished it.  If a stage fails, so does this. */
int mq_pipe_rule_finish(struct mq_pipe_rule *rule, struct mq_error *e);

/* After a stop signal: prove what can be without writing more. */
void mq_pipe_rule_stop(struct mq_pipe_rule *rule);

void mq_pipe_rule_free(struct mq_pipe_rule *rule);

#endif
