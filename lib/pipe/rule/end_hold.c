/* End the stages' input one stage at a time. We hold a write end of each pipe
 * open until the stages before it are done and its reader is at rest. This
 * reveals a reader that exits 0 with input left over, as head does. */
#include <fcntl.h>

#include "base/io.h"
#include "pipe/rule/end_internal.h"

/* Release a pipe anyway if its reader has been at rest for this long while the
 * stage before it sleeps. That stage may be waiting for the reader's exit. */
#define HOLD_US MQ_SECOND

enum upstream {
	UPSTREAM_ACTIVE, /* may still write */
	UPSTREAM_ASLEEP,
	UPSTREAM_DONE
};

static enum upstream
upstream_state(const struct mq_pipe_ending *end, const struct mq_stage *stage)
{
	enum upstream state = UPSTREAM_DONE;

	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++)
		if (mq_stage_follows(stage, i) &&
		    (!end->stages[i].input_ended ||
			mq_stage_at(end->pipeline, i)->wants_input))
			return UPSTREAM_ACTIVE;
	for (size_t i = 0; i < mq_process_count(end->pipeline); i++) {
		const struct mq_stage_process *const p =
		    mq_process_at(end->pipeline, i);

		if (!mq_stage_follows(stage, p->stage) ||
		    p->proc.state == MQ_PROC_ZOMBIE ||
		    p->proc.state == MQ_PROC_WAITING)
			continue;
		if (p->proc.state == MQ_PROC_RUNNING)
			return UPSTREAM_ACTIVE;
		state = UPSTREAM_ASLEEP;
	}
	return state;
}

void
mq_pipe_end_input(struct mq_pipe_ending *end, size_t index)
{
	mq_close_fd(&end->stages[index].hold);
	end->stages[index].input_ended = true;
	end->event_us = mq_clock_steady_us();
}

void
mq_pipe_release_if_due(struct mq_pipe_ending *end, size_t index)
{
	const struct mq_stage *const stage = mq_stage_at(end->pipeline, index);
	struct mq_stage_ending *const s = &end->stages[index];
	struct pollfd hold = { .fd = s->hold };
	const int64_t now_us = mq_clock_steady_us();
	const enum upstream upstream = upstream_state(end, stage);

	/* Stages are not all sampled at the same moment. So a stage's rest
	 * counts only if those before it were already done at the previous
	 * sample. */
	if (poll(&hold, 1, 0) == 1) {
		s->left_early = true;
		mq_pipe_end_input(end, index);
	} else if (upstream == UPSTREAM_ACTIVE || !stage->wants_input) {
		s->rest_us = 0;
		if (stage->waits_for_us ||
		    (upstream == UPSTREAM_DONE && s->hold == -1))
			mq_pipe_end_input(end, index);
	} else if (s->rest_us == 0) {
		s->rest_us = end->event_us = now_us;
	} else if (upstream == UPSTREAM_DONE ||
	    now_us - s->rest_us >= HOLD_US) {
		mq_pipe_end_input(end, index);
	}
}

void
mq_pipe_hold_inputs(struct mq_pipe_ending *end)
{
	/* A shared pipe stays open until we detach. The exception is when an
	 * ancestor reads our output, since it is then not waiting for our
	 * exit. */
	const bool waited_for = mq_stage_at(end->pipeline, 0)->kind !=
	    MQ_STAGE_ANCESTOR;

	for (size_t i = 1; i < mq_stage_count(end->pipeline); i++) {
		const struct mq_stage *const stage = mq_stage_at(end->pipeline,
		    i);
		const bool stays_open = stage->shared && waited_for;
		struct mq_stage_ending *const s = &end->stages[i];

		if (stage->history.rested && stage->read_end.pid != 0 &&
		    mq_stage_matters(end->pipeline, i) &&
		    (!stays_open || stage->kind == MQ_STAGE_ANCESTOR))
			s->hold = mq_proc_reopen(&stage->read_end, O_WRONLY);
		s->input_ended = s->hold == -1 && !stays_open;
	}
}

bool
mq_pipe_holds_any(const struct mq_pipe_ending *end)
{
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++)
		if (end->stages[i].hold != -1)
			return true;
	return false;
}
