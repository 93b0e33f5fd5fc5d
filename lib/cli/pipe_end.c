/* The stages get the end of their input in turn.  We keep each pipe open until
 * the stages before it are done and its own reader is at rest, so that a reader
 * which exits 0 with input left over, as head does, is seen to have left early.
 * All is finished once every stage has exited 0 after the end of its input.
 *
 * Two kinds of stage cannot be waited for like that.  One whose pipe is shared
 * with an ancestor gets the end of its input only after our parent has seen us
 * exit, so we detach.  An ancestor that reads does not exit at all. */
#include "cli/pipe_end.h"

#include <sys/ioctl.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "cli/detach.h"
#include "cli/pipe_proof.h"
#include "cli/stop.h"

/* An ancestor that has everything and then does nothing for so long is taken to
 * be waiting for our exit. */
#define QUIET_US (200 * MQ_MS)

/* A pipe is let go if its reader has been at rest for so long while the stage
 * before it sleeps, as that may be waiting for the reader's exit. */
#define HOLD_US MQ_SECOND

/* Most stages exit within so long of the end of their input. */
#define EXIT_US (20 * MQ_MS)

#define SAMPLE_MIN_US 50
#define SAMPLE_MAX_US (100 * MQ_MS)

/* Added to the tag of a watched process whose parent is in the same stage. */
#define INNER_PROCESS MQ_STAGES_MAX

struct stage_end {
	int hold; /* a write end of its pipe; or -1 */
	bool input_ended;
	bool left_early;
	int64_t rest_us; /* since when it has been at rest; or 0 */
};

struct ending {
	struct mq_pipe_rule *rule;
	struct mq_pipeline *pipeline;
	struct stage_end stages[MQ_STAGES_MAX];
	uint64_t awaited; /* a bit for each stage whose exit is waited for */
	bool may_leave_early;
	bool proven_at_rest; /* prompt stages had dealt with the last message */
	int64_t deadline_us;
	int64_t event_us; /* when an input last ended */
	uint64_t activity;
	int64_t activity_us;
	int unread_fd;	   /* a read end of our own pipe, if input lies there */
	int64_t unread_us; /* when it last did */
	bool called;	   /* a later mq-tail was waiting at the last pause */
	bool handed_over, came_back;
};

static bool
has_bit(uint64_t set, size_t index)
{
	return (set >> index & 1) != 0;
}

/* The stages that reach the end of their input, and exit, while we live. */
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
watch_stages(struct mq_pipe_rule *rule, uint64_t stages, struct mq_error *e)
{
	const struct mq_pipeline *const pipeline = &rule->pipeline;

	for (size_t i = 0; i < mq_process_count(pipeline); i++) {
		const struct mq_stage_process *const p = mq_process_at(pipeline,
		    i);
		const struct mq_stage_process *const parent =
		    mq_process_find(pipeline, p->proc.parent);
		const bool inner = parent != NULL && parent->reads &&
		    parent->stage == p->stage;

		/* A job that has inherited the pipe may run on for ever. */
		if (!has_bit(stages, p->stage) || !p->reads ||
		    (inner && p->proc.state != MQ_PROC_READING))
			continue;
		if (mq_exit_watch_add(&rule->exits, &p->proc,
			p->stage + (inner ? INNER_PROCESS : 0), e) == -1)
			return -1;
	}
	return 0;
}

/* A pipe that a stage has made since the last rest belongs to the job in hand,
 * and that stage will judge how the job ends. */
static void
leave_out_jobs(struct mq_pipeline *pipeline)
{
	if (mq_stage_at(pipeline, 0)->history.rests == 0)
		return;
	for (size_t i = 1; i < mq_stage_count(pipeline); i++) {
		struct mq_stage *const stage = mq_stage_at(pipeline, i);
		const struct mq_stage_process *const reader =
		    mq_process_find(pipeline, stage->read_end.pid);

		if (stage->history.rests == 0 && reader != NULL &&
		    mq_process_find(pipeline, reader->proc.parent) != NULL) {
			stage->answers = true;
			pipeline->mattering &= ~(UINT64_C(1) << i);
		}
	}
}

int
mq_pipe_end_prepare(struct mq_pipe_rule *rule, struct mq_error *e)
{
	struct mq_pipeline *const pipeline = &rule->pipeline;
	uint64_t stages = 0;

	if ((rule->round_start < rule->sink->written || pipeline->unsettled) &&
	    mq_pipeline_sample(pipeline, e) == -1)
		return -1;
	pipeline->fixed = true;
	leave_out_jobs(pipeline);
	for (size_t i = 0; i < mq_stage_count(pipeline); i++)
		if (mq_stage_matters(pipeline, i) ||
		    (mq_stage_at(pipeline, i)->kind == MQ_STAGE_ORDINARY &&
			!mq_stage_only_displays(pipeline, i)))
			stages |= UINT64_C(1) << i;
	return watch_stages(rule, stages, e);
}

static struct mq_watched *
watched_at(const struct ending *end, size_t index)
{
	return &MQ_BUF_ITEMS(&end->rule->exits.watched,
	    struct mq_watched)[index];
}

static size_t
watched_count(const struct ending *end)
{
	return MQ_BUF_COUNT(&end->rule->exits.watched, struct mq_watched);
}

/* grep exits 1 if nothing matched, and so does whatever it was run by. */
static bool
is_search_without_match(const struct ending *end, const struct mq_watched *w)
{
	static const char *const names[] = { "grep", "egrep", "fgrep", "zgrep",
		"pcregrep", "pcre2grep", "ugrep", "rg", "ag", "ack", NULL };

	if (!WIFEXITED(w->status) || WEXITSTATUS(w->status) != 1)
		return false;
	for (size_t i = 0; i < watched_count(end); i++) {
		const struct mq_watched *const other = watched_at(end, i);

		if (mq_proc_is_named(&other->proc, names) &&
		    (other == w ||
			(other->proc.parent == w->proc.pid &&
			    (!other->ended || other->status == w->status))))
			return true;
	}
	return false;
}

static int
check_status(const struct ending *end, const struct mq_watched *w,
    struct mq_error *e)
{
	const int status = w->status;

	if (status == MQ_STATUS_UNKNOWN && end->proven_at_rest)
		return 0;
	if (status == MQ_STATUS_UNKNOWN)
		return mq_refuse(e, EX_TEMPFAIL,
		    "this system does not tell how %s ended, so the last "
		    "messages will be delivered again; give the command after "
		    "--, as in: mq-tail -g GROUP TOPIC -- COMMAND",
		    w->proc.name);
	if (status == 0 || is_search_without_match(end, w))
		return 0;
	return mq_refuse(e, EX_TEMPFAIL,
	    "%s %s %d, so the messages that it was not seen to finish will be "
	    "delivered again",
	    w->proc.name, WIFEXITED(status) ? "exited" : "died of signal",
	    WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}

static int
reader_gone(struct mq_error *e)
{
	return mq_fail(e, EPIPE, "write standard output");
}

/* Judge the exits so far, and mark the stages that are finished. */
static int
check_exits(struct ending *end, struct mq_error *e)
{
	uint64_t running = 0, watched = 0;

	mq_exit_watch_update(&end->rule->exits);
	for (size_t i = 0; i < watched_count(end); i++) {
		const struct mq_watched *const w = watched_at(end, i);
		const size_t stage = (size_t)(w->tag % INNER_PROCESS);

		if (!mq_stage_matters(end->pipeline, stage))
			continue;
		watched |= UINT64_C(1) << stage;
		if (!w->ended)
			running |= UINT64_C(1) << stage;
		else if (w->tag < INNER_PROCESS &&
		    !end->stages[stage].input_ended)
			end->stages[stage].left_early = true;
		if (w->ended && check_status(end, w, e) == -1)
			return end->stages[stage].left_early ? reader_gone(e) :
							       -1;
	}
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++) {
		struct mq_stage *const stage = mq_stage_at(end->pipeline, i);

		if (end->stages[i].left_early &&
		    (!end->may_leave_early || !mq_stage_is_drained(stage)))
			return reader_gone(e);
		if (has_bit(watched, i))
			stage->history.finished = !has_bit(running, i);
		else if (stage->kind != MQ_STAGE_UNSEEN &&
		    mq_stage_matters(end->pipeline, i) &&
		    (stage->kind == MQ_STAGE_DEAD || has_bit(end->awaited, i)))
			return reader_gone(e);
	}
	return 0;
}

/* Returns 0 if the stages before this one may yet write to it, 1 if they only
 * sleep, and 2 if they are done. */
static int
upstream_state(const struct ending *end, const struct mq_stage *stage)
{
	int state = 2;

	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++)
		if (mq_stage_follows(stage, i) &&
		    (!end->stages[i].input_ended ||
			mq_stage_at(end->pipeline, i)->wants_input))
			return 0;
	for (size_t i = 0; i < mq_process_count(end->pipeline); i++) {
		const struct mq_stage_process *const p =
		    mq_process_at(end->pipeline, i);

		if (!mq_stage_follows(stage, p->stage) ||
		    p->proc.state == MQ_PROC_ZOMBIE ||
		    p->proc.state == MQ_PROC_WAITING)
			continue;
		if (p->proc.state == MQ_PROC_RUNNING)
			return 0;
		state = 1;
	}
	return state;
}

static void
end_stage_input(struct ending *end, size_t index)
{
	mq_close_fd(&end->stages[index].hold);
	end->stages[index].input_ended = true;
	end->event_us = mq_clock_steady_us();
}

/* The samples of a stage and of those before it are not of one moment, so its
 * rest counts only if they were already done at the sample before. */
static void
release_if_due(struct ending *end, size_t index)
{
	const struct mq_stage *const stage = mq_stage_at(end->pipeline, index);
	struct stage_end *const s = &end->stages[index];
	struct pollfd hold = { .fd = s->hold };
	const int64_t now_us = mq_clock_steady_us();
	const int upstream = upstream_state(end, stage);

	if (poll(&hold, 1, 0) == 1) {
		s->left_early = true;
		end_stage_input(end, index);
	} else if (upstream == 0 || !stage->wants_input) {
		s->rest_us = 0;
		if (stage->waits_for_us || (upstream == 2 && s->hold == -1))
			end_stage_input(end, index);
	} else if (s->rest_us == 0) {
		s->rest_us = end->event_us = now_us;
	} else if (upstream == 2 || now_us - s->rest_us >= HOLD_US) {
		end_stage_input(end, index);
	}
}

/* A shared pipe stays open until we detach, unless an ancestor reads our output
 * and so does not wait for us. */
static void
hold_pipes(struct ending *end)
{
	const bool waited_for = mq_stage_at(end->pipeline, 0)->kind !=
	    MQ_STAGE_ANCESTOR;

	for (size_t i = 1; i < mq_stage_count(end->pipeline); i++) {
		const struct mq_stage *const stage = mq_stage_at(end->pipeline,
		    i);
		const bool stays_open = stage->shared && waited_for;
		struct stage_end *const s = &end->stages[i];

		if (stage->history.rested && stage->read_end.pid != 0 &&
		    mq_stage_matters(end->pipeline, i) &&
		    (!stays_open || stage->kind == MQ_STAGE_ANCESTOR))
			s->hold = mq_proc_reopen(&stage->read_end, O_WRONLY);
		s->input_ended = s->hold == -1 && !stays_open;
	}
}

static int
close_output(struct ending *end, struct mq_error *e)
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
	end_stage_input(end, 0);
	return 0;
}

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
answer_call(struct ending *end)
{
	struct mq_handover *const handover = end->rule->handover;
	const struct mq_stage *const first = mq_stage_at(end->pipeline, 0);
	const struct mq_sink *const sink = end->rule->sink;
	struct mq_handover_call call;

	if (!mq_handover_accept(handover, &call))
		return;
	if (mq_is_detached() && is_of_same_script(end->pipeline, call.pid)) {
		end->came_back = first->kind == MQ_STAGE_ANCESTOR &&
		    !first->history.finished && end->unread_fd == -1;
		end->handed_over = !end->came_back && call.may_take_over &&
		    end->unread_fd == -1;
	}
	/* After a signal, not all that was taken may have been written. */
	if (end->handed_over && sink->written == sink->taken)
		mq_handover_send(handover, &call);
	if (!end->handed_over && !end->came_back)
		mq_close_fd(&call.connection);
}

/* Sleep a little, or until there is news.  A later mq-tail is answered only
 * after the next look, as the pipeline may have ended just before it called. */
static int
pause_briefly(struct ending *end, struct mq_error *e)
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

	if (end->called)
		answer_call(end);
	if (end->handed_over || now_us >= end->deadline_us ||
	    (sink->stoppable && mq_stop_requested()))
		return mq_fail(e, EINTR, "wait for the pipeline");
	if (exits->must_spin && waited_us < EXIT_US) {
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

/* Returns 1 if the stages that matter and have not finished are at rest. */
static int
sample(struct ending *end, struct mq_error *e)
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
			release_if_due(end, i);
	return at_rest;
}

static bool
holds_any(const struct ending *end)
{
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++)
		if (end->stages[i].hold != -1)
			return true;
	return false;
}

static bool
have_finished(const struct ending *end, uint64_t stages)
{
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++)
		if (has_bit(stages, i) &&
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

/* Wait until the awaited stages have exited.  Returns 1 if they have, and 0 if
 * they will not while we wait. */
static int
await_exits(struct ending *end, struct mq_error *e)
{
	const struct mq_stage *const first = mq_stage_at(end->pipeline, 0);

	while (check_exits(end, e) == 0) {
		int64_t now_us = mq_clock_steady_us();

		if (have_finished(end, end->awaited))
			return 1;
		if (holds_any(end) || now_us - end->event_us >= EXIT_US) {
			if (sample(end, e) == -1)
				return -1;
			now_us = mq_clock_steady_us();
			/* The reader of a named pipe may wait for another
			 * writer.  Any other pipe has one that we missed. */
			if (!mq_is_detached() &&
			    now_us - end->activity_us >= end->rule->settle_us &&
			    (first->named || has_other_writers(first)))
				return 0;
		}
		if (pause_briefly(end, e) == -1)
			return -1;
	}
	return -1;
}

static bool
is_proven(const struct ending *end)
{
	mq_proof_settle(end->pipeline, false);
	return mq_proof_position(end->pipeline) == end->rule->sink->written;
}

static const struct mq_proc *
find_ancestor(const struct ending *end)
{
	const struct mq_stage_process *const p = mq_process_find(end->pipeline,
	    mq_stage_at(end->pipeline, 0)->read_end.pid);

	return p == NULL || p->proc.state == MQ_PROC_ZOMBIE ? NULL : &p->proc;
}

/* An ancestor that has closed the pipe and gone to sleep is not in the middle
 * of failing.  An event loop may have a backlog still, and a filter its output.
 */
static bool
has_moved_on(const struct ending *end)
{
	const struct mq_stage *const stage = mq_stage_at(end->pipeline, 0);
	const struct mq_proc *const ancestor = find_ancestor(end);

	return ancestor != NULL && !ancestor->event_loop && !stage->filter &&
	    ancestor->state != MQ_PROC_RUNNING &&
	    !mq_proc_still_holds(&stage->read_end);
}

/* With nothing better to go by, time speaks for an ancestor.  It gets longer if
 * we can detach, as it may be waiting for our exit. */
static bool
has_outlived_doubt(const struct ending *end)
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
is_ancestor_done(const struct ending *end)
{
	const struct mq_stage *const stage = mq_stage_at(end->pipeline, 0);

	if (stage->history.finished || end->came_back)
		return true;
	/* It has closed the pipe, perhaps to wait for us and then fail. */
	if (end->stages[0].left_early && mq_can_detach())
		return mq_is_detached() &&
		    mq_clock_steady_us() - end->event_us >= QUIET_US;
	if (stage->waits_for_us)
		return true;
	return end->pipeline->later_stages_rest &&
	    ((stage->at_rest && !stage->history.opaque) || has_moved_on(end) ||
		has_outlived_doubt(end));
}

/* Returns 1 if the ancestor has yet to read some of our output. */
static int
check_unread(struct ending *end, struct mq_error *e)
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
	return is_open ? 1 : reader_gone(e);
}

/* An ancestor's input has ended, if it can.  Most then wait for us at once. */
static int
await_ancestor(struct ending *end, struct mq_error *e)
{
	const struct mq_stage *const stage = mq_stage_at(end->pipeline, 0);
	int unread;

	while (sample(end, e) != -1 && check_exits(end, e) == 0 &&
	    (unread = check_unread(end, e)) != -1) {
		if (!unread && is_ancestor_done(end))
			return check_exits(end, e);
		if (mq_can_detach() && !mq_is_detached() &&
		    (!stage->running ||
			mq_clock_steady_us() - end->event_us >= QUIET_US) &&
		    mq_detach(e) == -1)
			break;
		if (pause_briefly(end, e) == -1)
			break;
	}
	return -1;
}

static bool
is_waited_for(const struct ending *end)
{
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++)
		if (mq_stage_at(end->pipeline, i)->waits_for_us &&
		    mq_stage_matters(end->pipeline, i))
			return true;
	return false;
}

/* The stages that could exit have.  Returns 1 if the others are then proven to
 * have finished too, and 0 if only their exits can tell. */
static int
await_later_stages(struct ending *end, struct mq_error *e)
{
	int at_rest;

	if (mq_stage_count(end->pipeline) ==
	    (size_t)__builtin_popcountll(end->awaited))
		return 1;
	while ((at_rest = sample(end, e)) != -1 && check_exits(end, e) == 0) {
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
		    mq_clock_steady_us() - end->activity_us >= EXIT_US)
			return 0;
		if (pause_briefly(end, e) == -1)
			break;
	}
	return -1;
}

static int
still_open(struct mq_error *e)
{
	return mq_refuse(e, EX_TEMPFAIL,
	    "another process keeps the pipe open, so the last messages will "
	    "be delivered again; give the command after --, as in: "
	    "mq-tail -g GROUP TOPIC -- COMMAND");
}

/* An ancestor that has read our output and exited no longer waits for us. */
static int
finish_detached(struct ending *end, struct mq_error *e)
{
	const struct mq_stage *const first = mq_stage_at(end->pipeline, 0);
	int rc;

	if (!mq_can_detach() && first->kind != MQ_STAGE_ANCESTOR)
		return still_open(e);
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++)
		if (mq_stage_at(end->pipeline, i)->shared &&
		    end->stages[i].hold == -1)
			end_stage_input(end, i);
	if (mq_detach(e) == -1)
		return -1;
	end->deadline_us = MQ_NEVER;
	end->rule->held_up = true; /* the script may run on for ever */
	end->rule->sink->stoppable = !mq_stop_requested();
	/* A stage that has had no input so far may yet come to matter. */
	do {
		end->awaited = find_stages_that_exit(end->pipeline, true);
		if (await_exits(end, e) == -1)
			return -1;
	} while ((rc = await_later_stages(end, e)) == 0);
	return rc == 1 ? 0 : -1;
}

static int
finish(struct ending *end, struct mq_error *e)
{
	const struct mq_stage *const first = mq_stage_at(end->pipeline, 0);
	const bool at_rest = end->rule->round_start == end->rule->sink->written;
	int rc = 0;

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
	hold_pipes(end);
	mq_handover_listen(end->rule->handover);
	if (close_output(end, e) == -1)
		return -1;
	if (first->kind == MQ_STAGE_ANCESTOR) {
		if ((rc = await_ancestor(end, e)) == -1 ||
		    !first->history.finished)
			return rc;
		end->awaited = 1;
	} else if (end->awaited != 0 && (rc = await_exits(end, e)) != 1) {
		return rc == 0 && !first->named ? still_open(e) : rc;
	}
	if (end->awaited != 0 && (rc = await_later_stages(end, e)) != 0)
		return rc == 1 ? 0 : -1;
	return finish_detached(end, e);
}

int
mq_pipe_end(struct mq_pipe_rule *rule, bool may_leave_early,
    int64_t deadline_us, struct mq_error *e)
{
	struct ending end = { rule, &rule->pipeline,
		.may_leave_early = may_leave_early, .deadline_us = deadline_us,
		.unread_fd = -1 };
	int rc;

	for (size_t i = 0; i < MQ_STAGES_MAX; i++)
		end.stages[i].hold = -1;
	rc = finish(&end, e);
	for (size_t i = 0; i < MQ_STAGES_MAX; i++)
		mq_close_fd(&end.stages[i].hold);
	mq_close_fd(&end.unread_fd);
	if (end.handed_over)
		return 0;
	/* The stages may have answered the same signal by exiting 0. */
	if (rc == 0 && rule->sink->stoppable && mq_stop_requested())
		return mq_fail(e, EINTR, "wait for the pipeline");
	return rc == -1 ? -1 : 1;
}
