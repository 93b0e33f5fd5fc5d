#include "pipe/rule/proof.h"

#include <sys/stat.h>

#include "base/clock.h"

/* No common I/O library has a smaller output buffer than this. */
#define BUFFER_BYTES 4096

/* A stage that reads this much without acting is accumulating its input, as
 * gzip and sort do. Its next write may be to a temporary file, or cover only
 * part of the input. */
#define ACCUMULATE_BYTES (64 * MQ_KIB)

#define PROMPT_ROUNDS 2

/* Where a stage's results go, and whether they went there in this round. */
struct outputs {
	bool piped;	/* to another stage of the pipeline */
	bool elsewhere; /* to a file, a log, a viewer or a script's output */
	bool all_pipes_moved, any_moved;
};

static uint64_t
growth(uint64_t now, uint64_t before)
{
	return now > before ? now - before : 0;
}

static bool
has_read(const struct mq_stage *stage)
{
	const struct mq_stage_history *const h = &stage->history;

	/* An opaque stage whose counters are hidden is assumed to have read. */
	return stage->usage.read_bytes != h->usage.read_bytes ||
	    (stage->read_end.type == S_IFSOCK &&
		stage->usage.sleeps != h->usage.sleeps) ||
	    (h->opaque && stage->usage.reads == 0);
}

/* Find where a stage's results go, and whether any went there in this round.
 * readers is the set of stages that have read in this round. */
static struct outputs
check_outputs(const struct mq_pipeline *pipeline, size_t index,
    uint64_t readers)
{
	struct mq_stage *const stage = mq_stage_at(pipeline, index);
	struct outputs out = { .all_pipes_moved = true };
	struct mq_open_file file;

	for (size_t i = 1; i < mq_stage_count(pipeline); i++) {
		const struct mq_stage *const next = mq_stage_at(pipeline, i);
		const bool moved = mq_has_stage(readers, i);

		if (!mq_stage_follows(next, index) ||
		    next->kind == MQ_STAGE_UNSEEN)
			continue;
		out.any_moved |= moved;
		if (next->shared || next->is_log ||
		    !mq_stage_matters(pipeline, i) ||
		    mq_stage_only_displays(pipeline, i)) {
			out.elsewhere = true;
		} else {
			out.piped = true;
			out.all_pipes_moved &= moved;
		}
	}
	if (stage->output.pid != 0 &&
	    mq_proc_file(stage->output.pid, stage->output.fd, &file)) {
		out.elsewhere = true;
		out.any_moved |= file.size != stage->history.file_size;
		stage->history.file_size = file.size;
	}
	return out;
}

/* Could the stage be buffering results, for a reader that we can see or for a
 * file of its own? */
static bool
may_hold_results(const struct mq_pipeline *pipeline, size_t index)
{
	for (size_t i = 1; i < mq_stage_count(pipeline); i++)
		if (mq_stage_follows(mq_stage_at(pipeline, i), index) &&
		    mq_stage_at(pipeline, i)->history.rested)
			return true;
	return mq_stage_at(pipeline, index)->has_own_file;
}

/* For a stage that had input in this round and is at rest again, decide whether
 * it acted, and update what it has passed and whether it is prompt. */
static void
evaluate_round(const struct mq_pipeline *pipeline, size_t index,
    const struct outputs *out, uint64_t received)
{
	struct mq_stage *const stage = mq_stage_at(pipeline, index);
	struct mq_stage_history *const h = &stage->history;
	const struct mq_usage *const now = &stage->usage;
	const uint64_t read = growth(now->read_bytes, h->usage.read_bytes);
	const uint64_t written = growth(now->written_bytes,
	    h->usage.written_bytes);
	const bool wrote = written > 0 ||
	    now->child_faults > h->usage.child_faults;
	/* Each read accounts for one sleep. Any more were waits for something
	 * else. */
	const bool slept = h->sleeps && h->usage.sleeps > 0 &&
	    growth(now->sleeps, h->usage.sleeps) >
		growth(now->reads, h->usage.reads);
	/* The stage buffers nothing if its writes are small, or if it copies
	 * its input whole, as cat and tee do. */
	const bool unbuffered = written == 0 ||
	    written < BUFFER_BYTES * growth(now->writes, h->usage.writes) ||
	    (read > 0 && written % read == 0);
	bool acted;

	h->buffers_output |= out->any_moved && !unbuffered;
	if (stage->is_shell)
		acted = wrote || slept;
	else if (out->piped)
		acted = wrote && out->all_pipes_moved;
	else if (stage->prints_results ||
	    (out->elsewhere && (h->buffers_output || h->accumulates)))
		acted = wrote && out->any_moved;
	else
		acted = wrote || (slept && !may_hold_results(pipeline, index));

	if (acted) {
		h->passed = mq_max(h->passed,
		    h->accumulates ? h->lagging : h->received);
		h->lagging = h->received;
		h->accumulated = 0;
		h->acted = true;
	} else if ((slept || (wrote && unbuffered && !h->accumulates)) &&
	    !out->piped) {
		h->presumed = h->buffers_output ? h->presumed : received;
	} else if ((h->accumulated += read) >= ACCUMULATE_BYTES) {
		h->accumulates = true;
	}
	if (!acted || !(unbuffered || stage->is_shell))
		h->rounds_until_prompt = PROMPT_ROUNDS;
	else if (h->rounds_until_prompt > 0 && --h->rounds_until_prompt == 0)
		h->accumulates = false;
}

/* Return the position that all stages feeding this one have passed. */
static uint64_t
passed_by_upstream(const struct mq_pipeline *pipeline,
    const struct mq_stage *stage)
{
	uint64_t passed = UINT64_MAX;

	for (size_t i = 0; i < mq_stage_count(pipeline); i++)
		if (mq_stage_follows(stage, i) && mq_stage_matters(pipeline, i))
			passed = mq_min(passed,
			    mq_stage_at(pipeline, i)->history.passed);
	return passed == UINT64_MAX ? stage->history.received : passed;
}

static void
advance_stage(const struct mq_pipeline *pipeline, size_t index,
    uint64_t received, uint64_t readers)
{
	struct mq_stage *const stage = mq_stage_at(pipeline, index);
	struct mq_stage_history *const h = &stage->history;
	const struct outputs out = check_outputs(pipeline, index, readers);
	const bool had_input = index == 0 ? received > h->received :
					    mq_has_stage(readers, index);

	h->handed_on = !stage->compresses &&
	    (out.all_pipes_moved || (h->handed_on && !had_input));
	if (h->finished ||
	    (index > 0 &&
		(stage->kind == MQ_STAGE_ANCESTOR ||
		    (!had_input && mq_stage_is_prompt(stage)))))
		h->passed = received;
	else if (h->opaque)
		h->presumed = h->handed_on ? received : h->presumed;
	else if (had_input && h->rests > 0)
		evaluate_round(pipeline, index, &out, received);
	h->received = received;
}

void
mq_proof_end_round(struct mq_pipeline *pipeline, uint64_t written)
{
	uint64_t readers = 0;

	for (size_t i = 0; i < mq_stage_count(pipeline); i++)
		if (mq_stage_at(pipeline, i)->history.rests > 0 &&
		    has_read(mq_stage_at(pipeline, i)))
			readers |= UINT64_C(1) << i;
	for (size_t i = 0; i < mq_stage_count(pipeline); i++) {
		struct mq_stage *const stage = mq_stage_at(pipeline, i);

		if (stage->kind == MQ_STAGE_DEAD)
			continue;
		/* The stage may have had input before we first saw it at rest,
		 * so do not assume that it is prompt. */
		if (stage->history.rests == 0 && written > 0)
			stage->history.rounds_until_prompt = PROMPT_ROUNDS;
		if (mq_stage_matters(pipeline, i))
			advance_stage(pipeline, i,
			    i == 0 || stage->history.finished ?
				written :
				passed_by_upstream(pipeline, stage),
			    readers);
		stage->history.usage = stage->usage;
		stage->history.rests++;
	}
}

static void
settle_stage(const struct mq_pipeline *pipeline, size_t index, bool long_idle)
{
	struct mq_stage *const stage = mq_stage_at(pipeline, index);
	struct mq_stage_history *const h = &stage->history;

	if (stage->kind == MQ_STAGE_DEAD || !mq_stage_matters(pipeline, index))
		return;
	h->received = mq_max(h->received, passed_by_upstream(pipeline, stage));
	if (h->opaque && h->handed_on)
		h->presumed = h->received;
	if (mq_stage_is_prompt(stage) ||
	    (index > 0 && stage->kind == MQ_STAGE_ANCESTOR))
		h->passed = h->received;
	else if (long_idle)
		h->passed = mq_max(h->passed, h->presumed);
}

void
mq_proof_advance_idle(struct mq_pipeline *pipeline, bool long_idle)
{
	/* Repeat, because a stage may be listed before one that writes to
	 * it. */
	for (size_t turn = 0; turn < mq_stage_count(pipeline); turn++)
		for (size_t i = 0; i < mq_stage_count(pipeline); i++)
			settle_stage(pipeline, i, long_idle);
}

void
mq_proof_age(struct mq_pipeline *pipeline, int64_t span_us)
{
	const int64_t now_us = mq_clock_steady_us();

	for (size_t i = 0; i < mq_stage_count(pipeline); i++) {
		struct mq_stage *const stage = mq_stage_at(pipeline, i);
		struct mq_stage_history *const h = &stage->history;

		if (stage->kind == MQ_STAGE_DEAD ||
		    (h->aging > h->passed && now_us - h->aging_us < span_us))
			continue;
		h->passed = mq_max(h->passed, h->aging);
		h->aging = h->presumed;
		h->aging_us = now_us;
	}
}

uint64_t
mq_proof_position(const struct mq_pipeline *pipeline)
{
	uint64_t position = pipeline->truncated ? 0 : UINT64_MAX;

	for (size_t i = 0; i < mq_stage_count(pipeline); i++)
		if (mq_stage_matters(pipeline, i))
			position = mq_min(position,
			    mq_stage_at(pipeline, i)->history.passed);
	return position;
}
