/* How much of our output a pipeline has finished, judged from outside.
 *
 * Output goes in rounds, and each ends when the pipeline is at rest.  A stage
 * at rest has read all of its input, but may still have results in a buffer.
 * When it acts in a later round, by writing, running a command or waiting for
 * something else, that buffer has gone out: what it had received before has
 * passed.  What has passed every stage is proven.
 *
 * A stage whose rest cannot be seen is opaque, and only time speaks for it.
 * Positions are counts of the bytes that we have written. */
#ifndef MQ_PIPE_RULE_PROOF_H
#define MQ_PIPE_RULE_PROOF_H

#include "pipe/rule/pipeline.h"

/* The pipeline has just been sampled at rest, with so much written. */
void mq_proof_end_round(struct mq_pipeline *pipeline, uint64_t written);

/* At rest, with no more input coming for now: a prompt stage has passed all
 * that it has received.  So has an opaque one, if the pipeline has long been
 * idle. */
void mq_proof_settle(struct mq_pipeline *pipeline, bool long_idle);

/* At rest: an opaque stage has passed what it has outlived by span_us. */
void mq_proof_age(struct mq_pipeline *pipeline, int64_t span_us);

uint64_t mq_proof_position(const struct mq_pipeline *pipeline);

/* A stage is prompt if it acted on each of its last two inputs, and wrote less
 * than a buffer would have.  So is one that has yet to get any. */
static inline bool
mq_stage_is_prompt(const struct mq_stage *stage)
{
	return stage->history.rounds_until_prompt == 0 &&
	    !stage->history.opaque;
}

#endif
