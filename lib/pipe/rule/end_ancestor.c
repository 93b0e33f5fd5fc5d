/* Decide when an ancestor that reads our output has finished with it. This is
 * the case in $(mq-tail ...), or when a program starts mq-tail and reads from
 * it. The ancestor need not exit, and may be waiting for us to exit. */
#include <sys/ioctl.h>

#include <errno.h>

#include "base/io.h"
#include "pipe/rule/detach.h"
#include "pipe/rule/end_internal.h"

/* An ancestor that has read everything and then does nothing for this long may
 * be waiting for our exit. */
#define QUIET_US (200 * MQ_MS)

static const struct mq_proc *
find_ancestor(const struct mq_pipe_ending *end)
{
	const struct mq_stage_process *const p = mq_process_find(end->pipeline,
	    mq_stage_at(end->pipeline, 0)->read_end.pid);

	return p == NULL || p->proc.state == MQ_PROC_ZOMBIE ? NULL : &p->proc;
}

/* Has the ancestor closed the pipe and gone to sleep? Then it is not in the
 * middle of failing. This is no evidence for an event loop or a threaded
 * program, which may have a backlog, or for a filter, which may still hold
 * output. */
static bool
has_moved_on(const struct mq_pipe_ending *end)
{
	const struct mq_stage *const stage = mq_stage_at(end->pipeline, 0);
	const struct mq_proc *const ancestor = find_ancestor(end);

	return ancestor != NULL && !stage->history.event_loop &&
	    !stage->filter && ancestor->state != MQ_PROC_RUNNING &&
	    (ancestor->threads == 1 || ancestor->state != MQ_PROC_POLLING) &&
	    !mq_proc_still_holds(&stage->read_end);
}

/* Has the ancestor survived long enough to be presumed finished, for lack of
 * better evidence? If we can detach, the time counts only after we have, and is
 * longer, because the ancestor may be waiting for our exit. */
static bool
has_lived_long_enough(const struct mq_pipe_ending *end)
{
	const struct mq_stage *const stage = mq_stage_at(end->pipeline, 0);
	const int64_t now_us = mq_clock_steady_us();
	const int64_t settle_us = end->rule->settle_us;
	const bool busy = stage->waits_for_job || stage->running;

	if (!mq_can_detach())
		return now_us - end->event_us >= settle_us ||
		    (!busy && now_us - end->activity_us >= QUIET_US);
	return mq_is_detached() &&
	    (now_us - end->unread_us >= MQ_SURVIVAL_SETTLES * settle_us ||
		(!busy && now_us - end->activity_us >= settle_us));
}

static bool
is_ancestor_done(const struct mq_pipe_ending *end)
{
	const struct mq_stage *const stage = mq_stage_at(end->pipeline, 0);

	if (stage->history.finished || end->came_back)
		return true;
	/* The ancestor has closed the pipe, perhaps in order to wait for us and
	 * then fail. Detach and give it time to. */
	if (end->stages[0].left_early && mq_can_detach())
		return mq_is_detached() &&
		    mq_clock_steady_us() - end->event_us >= QUIET_US;
	if (stage->waits_for_us)
		return true;
	return end->pipeline->later_stages_rest &&
	    ((stage->at_rest && !stage->history.opaque) || has_moved_on(end) ||
		has_lived_long_enough(end));
}

/* Returns 1 if the ancestor has yet to read some of our output, and 0 if not.
 * Fails if it has closed the pipe with output unread. */
static int
check_unread(struct mq_pipe_ending *end, struct mq_error *e)
{
	const struct mq_stage *const stage = mq_stage_at(end->pipeline, 0);
	const bool is_open = mq_proc_still_holds(&stage->read_end);
	int unread = 0;

	if (end->unread_fd != -1 &&
	    ioctl(end->unread_fd, FIONREAD, &unread) == -1)
		return mq_fail(e, errno, "look at standard output");
	if (unread == 0) {
		mq_close_fd(&end->unread_fd);
		return 0;
	}
	end->unread_us = mq_clock_steady_us();
	return is_open ? 1 : mq_pipe_reader_gone(e);
}

int
mq_pipe_await_ancestor(struct mq_pipe_ending *end, struct mq_error *e)
{
	const struct mq_stage *const stage = mq_stage_at(end->pipeline, 0);
	int unread;

	while (mq_pipe_sample_ending(end, e) != -1 &&
	    mq_pipe_check_exits(end, e) == 0 &&
	    (unread = check_unread(end, e)) != -1) {
		if (!unread && is_ancestor_done(end))
			return mq_pipe_check_exits(end, e);
		if (mq_can_detach() && !mq_is_detached() &&
		    (!stage->running ||
			mq_clock_steady_us() - end->event_us >= QUIET_US) &&
		    mq_detach(e) == -1)
			break;
		if (mq_pipe_pause_briefly(end, e) == -1)
			break;
	}
	return -1;
}
