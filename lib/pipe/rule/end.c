/*
 * The main steps of ending a pipeline; see end.h. Everything is finished once
 * every stage has exited 0 after the end of its input.
 *
 * Two kinds of stage cannot be waited for in that way. A stage whose pipe is
 * shared with an ancestor sees the end of its input only after our parent has
 * seen us exit, so we detach (detach.h). A stage that is itself an ancestor is
 * handled by end_ancestor.c.
 */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/stop.h"
#include "pipe/rule/detach.h"
#include "pipe/rule/end_internal.h"
#include "pipe/rule/proof.h"

/* Return the set of stages that will see the end of their input, and exit,
 * while we are still running. */
static uint64_t
find_stages_that_exit(const struct mq_pipeline *pipeline, bool detached)
{
	uint64_t set = 0, before;

	do {
		before = set;
		for (size_t i = 0; i < mq_stage_count(pipeline); i++) {
			const struct mq_stage *const stage =
			    mq_stage_at(pipeline, i);

			if (stage->history.finished ||
			    (stage->kind == MQ_STAGE_ORDINARY &&
				mq_stage_matters(pipeline, i) &&
				(detached || !stage->shared) &&
				(stage->upstream & pipeline->mattering &
				    ~set) == 0))
				set |= UINT64_C(1) << i;
		}
	} while (set != before);
	return set;
}

static int
close_output(struct mq_pipe_ending *end, struct mq_error *e)
{
	const struct mq_open_file *const output =
	    &mq_stage_at(end->pipeline, 0)->write_end;
	struct mq_sink *const sink = end->rule->sink;
	struct pollfd reader = { .fd = STDOUT_FILENO };

	end->stages[0].left_early = poll(&reader, 1, 0) == 1;
	end->unread_us = mq_clock_steady_us();
	if (sink->drained < sink->written &&
	    (end->unread_fd = mq_proc_reopen(output, O_RDONLY)) == -1)
		return mq_fail(e, errno, "look at standard output");
	sink->drained = sink->written;
	if (mq_close_inherited(output, e) == -1)
		return -1;
	mq_pipe_end_input(end, 0);
	return 0;
}

static bool
have_finished(const struct mq_pipe_ending *end, uint64_t stages)
{
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++)
		if (mq_has_stage(stages, i) &&
		    !mq_stage_at(end->pipeline, i)->history.finished)
			return false;
	return true;
}

static bool
has_other_writers(const struct mq_stage *stage)
{
	struct pollfd input = { .fd = stage->read_end.pid == 0 ?
		    -1 :
		    mq_proc_reopen(&stage->read_end, O_RDONLY) };
	const bool open = input.fd != -1 && !stage->named &&
	    poll(&input, 1, 0) == 0;

	mq_close_fd(&input.fd);
	return open || stage->at_rest;
}

/* Is an awaited stage's pipe kept open by a process that we did not know of? */
static bool
is_kept_open(const struct mq_pipe_ending *end)
{
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++) {
		const struct mq_stage *const stage = mq_stage_at(end->pipeline,
		    i);

		if (mq_has_stage(end->awaited, i) && !stage->history.finished &&
		    end->stages[i].input_ended &&
		    have_finished(end, stage->upstream) &&
		    has_other_writers(stage))
			return true;
	}
	return false;
}

/* Wait until the awaited stages have exited.  Returns 1 if they have, and 0 if
 * they will not while we wait. */
static int
await_exits(struct mq_pipe_ending *end, struct mq_error *e)
{
	const struct mq_stage *const first = mq_stage_at(end->pipeline, 0);

	while (mq_pipe_check_exits(end, e) == 0) {
		int64_t now_us = mq_clock_steady_us();

		if (have_finished(end, end->awaited))
			return 1;
		if (mq_pipe_holds_any(end) ||
		    now_us - end->event_us >= MQ_EXIT_US) {
			if (mq_pipe_sample_ending(end, e) == -1)
				return -1;
			now_us = mq_clock_steady_us();
			/* Give up on stages that stay idle. The reader of a
			 * named pipe, in particular, may never exit. */
			if (!mq_is_detached() &&
			    now_us - end->activity_us >= end->rule->settle_us &&
			    (first->named || is_kept_open(end)))
				return 0;
		}
		if (mq_pipe_pause_briefly(end, e) == -1)
			return -1;
	}
	return -1;
}

static bool
is_proven(const struct mq_pipe_ending *end)
{
	mq_proof_advance_idle(end->pipeline, false);
	return mq_proof_position(end->pipeline) == end->rule->sink->written;
}

/* Is an ancestor in the pipeline waiting for our exit? */
static bool
is_waited_for(const struct mq_pipe_ending *end)
{
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++)
		if (mq_stage_at(end->pipeline, i)->waits_for_us &&
		    mq_stage_matters(end->pipeline, i))
			return true;
	return false;
}

/* Call this once the awaited stages have exited. Returns 1 if the other stages
 * are proven to have finished too, 0 if only their exits can tell, and -1 on
 * error. */
static int
await_later_stages(struct mq_pipe_ending *end, struct mq_error *e)
{
	int at_rest;

	if (mq_stage_count(end->pipeline) ==
	    (size_t)__builtin_popcountll(end->awaited))
		return 1;
	/* Check exits before sampling. If a stage is seen at rest before its
	 * writer has exited, that says nothing about what the writer wrote
	 * last. */
	while (mq_pipe_check_exits(end, e) == 0 &&
	    (at_rest = mq_pipe_sample_ending(end, e)) != -1) {
		const bool more_exits = find_stages_that_exit(end->pipeline,
					    true) != end->awaited;

		if (have_finished(end, end->pipeline->mattering))
			return 1;
		if (at_rest) {
			mq_proof_end_round(end->pipeline,
			    end->rule->sink->written);
			return !more_exits || is_proven(end);
		}
		if (is_waited_for(end) && !mq_is_detached())
			return !more_exits;
		if (more_exits &&
		    mq_clock_steady_us() - end->activity_us >= MQ_EXIT_US)
			return 0;
		if (mq_pipe_pause_briefly(end, e) == -1)
			break;
	}
	return -1;
}

static int
refuse_still_open(struct mq_error *e)
{
	return mq_refuse(e, EX_TEMPFAIL,
	    "another process keeps the pipe open, so the last messages will "
	    "be delivered again; give the command after --, as in: "
	    "mq-tail -g GROUP TOPIC -- COMMAND");
}

/* Detach, and wait for the remaining stages. An ancestor that has read our
 * output and exited is no longer waiting for us, so that case works even if we
 * cannot detach. */
static int
finish_detached(struct mq_pipe_ending *end, struct mq_error *e)
{
	const struct mq_stage *const first = mq_stage_at(end->pipeline, 0);
	int rc;

	if (!mq_can_detach() && first->kind != MQ_STAGE_ANCESTOR)
		return refuse_still_open(e);
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++)
		if (mq_stage_at(end->pipeline, i)->shared &&
		    end->stages[i].hold == -1)
			mq_pipe_end_input(end, i);
	if (mq_detach(e) == -1)
		return -1;
	end->deadline_us = MQ_NEVER;
	end->rule->held_up = true; /* the script may run for ever */
	end->rule->sink->stoppable = !mq_stop_requested();
	/* Loop, because a stage that has had no input so far may come to
	 * matter. */
	do {
		end->awaited = find_stages_that_exit(end->pipeline, true);
		if (await_exits(end, e) == -1)
			return -1;
	} while ((rc = await_later_stages(end, e)) == 0);
	return rc == 1 ? 0 : -1;
}

/* Wait for everything that can finish while our parent is waiting for us.
 * Returns 1 if that is the whole pipeline, 0 if we must detach, and -1 on
 * error. */
static int
await_attached(struct mq_pipe_ending *end, struct mq_error *e)
{
	const struct mq_stage *const first = mq_stage_at(end->pipeline, 0);
	int exited;

	if (first->kind == MQ_STAGE_ANCESTOR) {
		if (mq_pipe_await_ancestor(end, e) == -1)
			return -1;
		if (!first->history.finished)
			return 1;
		end->awaited = 1;
	} else if (end->awaited == 0) {
		return 0;
	} else if ((exited = await_exits(end, e)) == -1) {
		return -1;
	} else if (!exited) {
		return first->named;
	}
	return await_later_stages(end, e);
}

static int
finish_pipeline(struct mq_pipe_ending *end, struct mq_error *e)
{
	const struct mq_stage *const first = mq_stage_at(end->pipeline, 0);
	const bool at_rest = end->rule->round_start == end->rule->sink->written;
	int done;

	if (first->kind == MQ_STAGE_UNSEEN)
		return 0;
	if (end->pipeline->truncated)
		return mq_refuse(e, EX_TEMPFAIL,
		    "the pipeline has more than %d stages or %d processes, so "
		    "its messages will be delivered again",
		    MQ_STAGES_MAX, MQ_PIPELINE_PROCESSES_MAX);
	end->awaited = find_stages_that_exit(end->pipeline, false);
	end->proven_at_rest = at_rest && is_proven(end);
	if ((end->awaited == 0 || first->named) && at_rest &&
	    (end->proven_at_rest ||
		(first->kind == MQ_STAGE_ORDINARY &&
		    mq_stage_only_displays(end->pipeline, 0))))
		return 0;
	mq_pipe_hold_inputs(end);
	if (close_output(end, e) == -1 || (done = await_attached(end, e)) == -1)
		return -1;
	return done ? 0 : finish_detached(end, e);
}

int
mq_pipe_end(struct mq_pipe_rule *rule, bool may_leave_early,
    int64_t deadline_us, struct mq_error *e)
{
	struct mq_pipe_ending end = { rule, &rule->pipeline,
		.may_leave_early = may_leave_early, .deadline_us = deadline_us,
		.unread_fd = -1 };
	int rc;

	for (size_t i = 0; i < MQ_STAGES_MAX; i++)
		end.stages[i].hold = -1;
	rc = finish_pipeline(&end, e);
	for (size_t i = 0; i < MQ_STAGES_MAX; i++)
		mq_close_fd(&end.stages[i].hold);
	mq_close_fd(&end.unread_fd);
	if (end.handed_over)
		return 0;
	/* After a stop signal, exits of 0 prove nothing: the stages may have
	 * been reacting to the same signal. */
	if (rc == 0 && rule->sink->stoppable && mq_stop_requested())
		return mq_fail(e, EINTR, "wait for the pipeline");
	return rc == -1 ? -1 : 1;
}
