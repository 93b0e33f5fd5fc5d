/* One step of each wait at a pipeline's end: a sample, and a pause in which a
 * later mq-tail may call. */
#include <errno.h>
#include <sched.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/stop.h"
#include "pipe/rule/detach.h"
#include "pipe/rule/end_internal.h"

#define SAMPLE_MIN_US 50
#define SAMPLE_MAX_US (100 * MQ_MS)

/* Was the process started by the script whose output a stage is waiting for, or
 * by the ancestor that has read ours? */
static bool
is_of_same_script(const struct mq_pipeline *pipeline, pid_t pid)
{
	const struct mq_stage *const first = mq_stage_at(pipeline, 0);
	struct mq_proc proc = { .parent = pid };
	struct mq_open_file output;

	while (proc.parent > 0) {
		if (first->kind == MQ_STAGE_ANCESTOR &&
		    proc.parent == first->read_end.pid)
			return true;
		mq_proc_read_brief(proc.parent, &proc);
		if (!mq_proc_file(proc.pid, STDOUT_FILENO, &output))
			continue;
		for (size_t i = 0; i < mq_stage_count(pipeline); i++)
			if (mq_stage_matters(pipeline, i) &&
			    mq_is_same_file(&output,
				&mq_stage_at(pipeline, i)->write_end))
				return true;
	}
	return false;
}

/* An ancestor that runs mq-tail again has come back for more, so what it had is
 * finished.  A script's later mq-tail takes over instead. */
static void
answer_call(struct mq_pipe_ending *end)
{
	struct mq_handover *const handover = end->rule->handover;
	const struct mq_stage *const first = mq_stage_at(end->pipeline, 0);
	const struct mq_sink *const sink = end->rule->sink;
	struct mq_handover_call call;

	if (!mq_handover_accept(handover, &call))
		return;
	if (end->unread_fd == -1 &&
	    is_of_same_script(end->pipeline, call.pid)) {
		/* An ancestor that has closed the pipe need not wait for our
		 * exit, as in: read -r x < <(mq-tail ...) */
		end->came_back = first->kind == MQ_STAGE_ANCESTOR &&
		    !first->history.finished &&
		    (mq_is_detached() ||
			!mq_proc_still_holds(&first->read_end));
		end->handed_over = !end->came_back && mq_is_detached() &&
		    call.may_take_over;
	}
	/* After a signal, not all that was taken may have been written. */
	if (end->handed_over && sink->written == sink->taken)
		mq_handover_send(handover, &call);
	if (!end->handed_over && !end->came_back)
		mq_handover_decline(&call);
}

int
mq_pipe_pause_briefly(struct mq_pipe_ending *end, struct mq_error *e)
{
	const struct mq_exit_watch *const exits = &end->rule->exits;
	const struct mq_sink *const sink = end->rule->sink;
	struct pollfd news[] = {
		{ .fd = end->rule->handover->listener, .events = POLLIN },
		{ .fd = exits->begun ? exits->event_fd : -1, .events = POLLIN }
	};
	const int64_t now_us = mq_clock_steady_us();
	const int64_t waited_us = now_us - end->event_us;
	int64_t sleep_us = mq_sooner(SAMPLE_MIN_US + waited_us / 16,
	    exits->must_spin ? MQ_MS : SAMPLE_MAX_US);

	/* A later mq-tail is answered only after another look, as the pipeline
	 * may have ended just before it called. */
	if (end->called)
		answer_call(end);
	if (end->handed_over || now_us >= end->deadline_us ||
	    (sink->stoppable && mq_stop_requested()))
		return mq_fail(e, EINTR, "wait for the pipeline");
	if (exits->must_spin && waited_us < MQ_EXIT_US) {
		(void)sched_yield();
		sleep_us = 0;
	}
	if (end->came_back)
		return 0;
	if (mq_poll(news, MQ_COUNT(news), now_us + sleep_us) == -1)
		return mq_fail(e, errno, "wait for the pipeline");
	end->called = news[0].revents != 0;
	return sink->hook(sink->arg, e);
}

int
mq_pipe_sample_ending(struct mq_pipe_ending *end, struct mq_error *e)
{
	const int at_rest = mq_pipeline_sample(end->pipeline, e);
	uint64_t activity;

	if (at_rest == -1)
		return -1;
	activity = end->rule->progress = mq_pipeline_progress(end->pipeline, 0);
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++)
		if (mq_stage_matters(end->pipeline, i))
			activity +=
			    mq_stage_at(end->pipeline, i)->usage.cpu_ticks;
	if (activity != end->activity || end->activity_us == 0)
		end->activity_us = mq_clock_steady_us();
	end->activity = activity;
	for (size_t i = 1; i < mq_stage_count(end->pipeline); i++)
		if (!end->stages[i].input_ended)
			mq_pipe_release_if_due(end, i);
	return at_rest;
}
