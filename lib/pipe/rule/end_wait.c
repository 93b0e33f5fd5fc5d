/* The two steps that every wait at a pipeline's end repeats: take a sample, and
 * pause. A later mq-tail is answered during the pause. */
#include <errno.h>
#include <sched.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/stop.h"
#include "pipe/rule/detach.h"
#include "pipe/rule/end_internal.h"

#define SAMPLE_MIN_US 50
#define SAMPLE_MAX_US (100 * MQ_MS)

/* Was pid started by the script whose output a stage is reading, or by the
 * ancestor that has read our output? */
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

/* Answer a later mq-tail. If the ancestor that read our output started it, the
 * ancestor has come back for more, so it has finished what it had. If the same
 * script started it, it takes over from us. Any other is declined. */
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
		/* An ancestor that has closed the pipe may go on without
		 * waiting for our exit, as in: read -r x < <(mq-tail ...) */
		end->came_back = first->kind == MQ_STAGE_ANCESTOR &&
		    !first->history.finished &&
		    (mq_is_detached() ||
			!mq_proc_still_holds(&first->read_end));
		end->handed_over = !end->came_back && mq_is_detached() &&
		    call.may_take_over;
	}
	/* After a signal some output may be unwritten. Send no offsets then, or
	 * the later mq-tail would skip those messages. */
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

	/* Answer a later mq-tail only after one more sample, because the
	 * pipeline may have ended just before it connected. */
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
