/*
 * Decide, from outside, how much of our output a pipeline has finished.
 *
 * Output is written in rounds, and a round ends when the pipeline is at rest. A
 * stage at rest has read all of its input, but may still hold results in a
 * buffer. A stage "acts" when it writes, runs a command or waits for something
 * other than input. If it acts in a later round, it has flushed that buffer, so
 * the messages of earlier rounds have "passed" it. A message that has passed
 * every stage is proven.
 *
 * We cannot see an opaque stage come to rest, so it is presumed to have passed
 * a message once enough time has gone by.
 *
 * A position is a count of the bytes that we have written.
 */
#ifndef MQ_PIPE_RULE_PROOF_H
#define MQ_PIPE_RULE_PROOF_H

#include "pipe/rule/pipeline.h"

/* Update the stages' positions at the end of a round. The pipeline has just
 * been sampled at rest, with written bytes written in all. */
void mq_proof_end_round(struct mq_pipeline *pipeline, uint64_t written);

/* Call this with the pipeline at rest and no more input coming for now. Marks
 * every prompt stage as having passed all that it has received. With long_idle,
 * other stages also pass what they were presumed to have passed. */
void mq_proof_advance_idle(struct mq_pipeline *pipeline, bool long_idle);

/* Call this with the pipeline at rest. Messages that a stage was presumed to
 * have passed span_us ago count as passed, since the stage is still alive. */
void mq_proof_age(struct mq_pipeline *pipeline, int64_t span_us);

/* Return the position up to which messages have passed every stage that
 * matters. */
uint64_t mq_proof_position(const struct mq_pipeline *pipeline);

/* A prompt stage is one that does not buffer: it acted on each of its last two
 * inputs, and wrote less than a full buffer. A stage that has had no input yet
 * also counts as prompt. */
static inline bool
mq_stage_is_prompt(const struct mq_stage *stage)
{
	return stage->history.rounds_until_prompt == 0 &&
	    !stage->history.opaque;
}

#endif
