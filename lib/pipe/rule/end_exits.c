/* Watch the processes of an ending pipeline, and check their exit statuses. */
#include <sys/wait.h>

#include <errno.h>

#include "pipe/rule/end_internal.h"

/* A watched process's tag is its stage index, plus INNER_PROCESS if its parent
 * reads the same stage. */
#define INNER_PROCESS MQ_STAGES_MAX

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

		/* Skip a job that has merely inherited the pipe. It may run for
		 * ever. */
		if (!mq_has_stage(stages, p->stage) || !p->reads ||
		    (inner && p->proc.state != MQ_PROC_READING))
			continue;
		if (mq_exit_watch_add(&rule->exits, &p->proc,
			p->stage + (inner ? INNER_PROCESS : 0), e) == -1)
			return -1;
	}
	return 0;
}

/* Ignore pipes that a stage has created since the last round ended. They belong
 * to its current job, and the stage itself checks how that job ends. */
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
	mq_handover_listen(rule->handover);
	leave_out_jobs(pipeline);
	for (size_t i = 0; i < mq_stage_count(pipeline); i++)
		if (mq_stage_matters(pipeline, i) ||
		    (mq_stage_at(pipeline, i)->kind == MQ_STAGE_ORDINARY &&
			!mq_stage_only_displays(pipeline, i)))
			stages |= UINT64_C(1) << i;
	return watch_stages(rule, stages, e);
}

static struct mq_watched *
watched_at(const struct mq_pipe_ending *end, size_t index)
{
	return &MQ_BUF_ITEMS(&end->rule->exits.watched,
	    struct mq_watched)[index];
}

static size_t
watched_count(const struct mq_pipe_ending *end)
{
	return MQ_BUF_COUNT(&end->rule->exits.watched, struct mq_watched);
}

/* Did this process exit 1 only because a search matched nothing? grep does
 * that, and so does a script that passes on grep's status. */
static bool
is_search_without_match(const struct mq_pipe_ending *end,
    const struct mq_watched *w)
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
check_status(const struct mq_pipe_ending *end, const struct mq_watched *w,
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

int
mq_pipe_reader_gone(struct mq_error *e)
{
	return mq_fail(e, EPIPE, "write standard output");
}

int
mq_pipe_check_exits(struct mq_pipe_ending *end, struct mq_error *e)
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
			return end->stages[stage].left_early ?
			    mq_pipe_reader_gone(e) :
			    -1;
	}
	for (size_t i = 0; i < mq_stage_count(end->pipeline); i++) {
		struct mq_stage *const stage = mq_stage_at(end->pipeline, i);

		if (end->stages[i].left_early &&
		    (!end->may_leave_early || !mq_stage_is_drained(stage)))
			return mq_pipe_reader_gone(e);
		if (mq_has_stage(watched, i))
			stage->history.finished = !mq_has_stage(running, i);
		else if (stage->kind != MQ_STAGE_UNSEEN &&
		    mq_stage_matters(end->pipeline, i) &&
		    (stage->kind == MQ_STAGE_DEAD ||
			mq_has_stage(end->awaited, i)))
			return mq_pipe_reader_gone(e);
	}
	return 0;
}
