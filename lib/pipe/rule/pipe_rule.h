/*
 * The pipe rule of mq(7): write messages to a pipe or socket in such a way that
 * we can tell which of them the whole pipeline has finished. Those messages are
 * "proven", and only they are committed; pipe/output_commit.c decides when.
 *
 * Messages are written in rounds. After each round we wait until the pipeline
 * is at rest, that is, blocked reading its input; proof.h says what that
 * proves. The first round is one message and later rounds grow, so that an
 * early failure repeats little and bulk output is hardly slowed. The last two
 * messages before a pause are written one at a time. When the output ends,
 * end.c proves the remainder from the exit statuses of the stages.
 *
 * A round is usually one write, called a portion. If the pipeline is slow to
 * come to rest, more portions are added to the same round.
 *
 * The functions fail with EPIPE if a reader has gone, and with EINTR on a stop
 * signal. rule->proven stays valid after any failure.
 */
#ifndef MQ_PIPE_RULE_PIPE_RULE_H
#define MQ_PIPE_RULE_PIPE_RULE_H

#include "pipe/rule/exit_watch.h"
#include "pipe/rule/handover.h"
#include "pipe/rule/pipeline.h"
#include "pipe/sink.h"

/* An opaque stage (pipeline.h) that never goes idle is assumed to have finished
 * a message if it is still alive this many settling times (--settle) later. */
#define MQ_SURVIVAL_SETTLES 12

struct mq_pipe_rule {
	/* Set by the caller, who zeroes the other fields. */
	struct mq_sink *sink; /* on standard output, with tracks_reader set */
	int64_t settle_us;
	bool follow;
	struct mq_handover *handover;

	/* Positions in the sink's stream, in bytes. */
	uint64_t proven;
	uint64_t round_start; /* proven is always the end of some round */
	uint64_t portion_start;
	uint64_t last_starts[2]; /* of the last two messages, older first */

	struct mq_pipeline pipeline;
	struct mq_exit_watch exits;
	int64_t begun_us; /* when the first message came; or 0 */
	/* We are blocked on the pipeline, so another member of the group could
	 * make better use of our queues. */
	bool held_up;
	bool unread; /* an ancestor holds the pipe but is not reading it */
	uint64_t portion_bytes; /* to write before the next sample */
	int64_t round_us;	/* when this round began */
	/* How long one message keeps the pipeline busy after the first stage
	 * has read it. */
	int64_t latency_us;
	/* A job that we stopped waiting for, as it may never end; or 0. */
	pid_t long_job;
	int64_t long_job_us; /* when long_job was first waited for */
	int64_t rest_timeout_us;
	/* Portions sent in a row to a first stage that looked busy. */
	unsigned int probes;
	uint64_t progress;   /* last value of the pipeline's progress counter */
	int64_t progress_us; /* when progress last changed */
	bool warned;
	bool settled; /* nothing more can be proven without more output */
};

/* If an earlier mq-tail has handed over (handover.h), call this before writing
 * anything. Stream position 1 then stands for all that the earlier one
 * wrote. */
int mq_pipe_rule_take_over(struct mq_pipe_rule *rule, struct mq_error *e);

/* Return how many more bytes fit in the current portion; at least 1. */
uint64_t mq_pipe_rule_room(const struct mq_pipe_rule *rule);

/* Add messages to the output, with the arguments of mq_sink_put. May first
 * write earlier messages and wait for the pipeline, to end a round. */
int mq_pipe_rule_put(struct mq_pipe_rule *rule, struct mq_bytes text,
    struct mq_bytes end, size_t last_size, struct mq_error *e);

/* Call this when there are no more messages for now. Writes all buffered
 * output, samples the pipeline, and sets *again_us to the time of the next
 * call. */
int mq_pipe_rule_pause(struct mq_pipe_rule *rule, int64_t *again_us,
    struct mq_error *e);

/* Call this after the last message. Writes all buffered output, closes standard
 * output, and waits until the pipeline has finished. Fails if a stage fails. */
int mq_pipe_rule_finish(struct mq_pipe_rule *rule, struct mq_error *e);

/* After a stop signal, prove as much as possible without writing more. */
void mq_pipe_rule_stop(struct mq_pipe_rule *rule);

void mq_pipe_rule_free(struct mq_pipe_rule *rule);

#endif
