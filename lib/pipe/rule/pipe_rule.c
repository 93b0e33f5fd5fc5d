#include "pipe/rule/pipe_rule.h"

#include <errno.h>

#include "base/clock.h"
#include "base/io.h"
#include "cli/diagnostics.h"
#include "pipe/rule/detach.h"
#include "pipe/rule/end.h"
#include "pipe/rule/proof.h"

/* How long a round should last. A failure repeats up to two rounds for each
 * stage. */
#define ROUND_US (100 * MQ_MS)

/* Waiting for rest leaves early stages and parallel jobs idle for about the
 * latency of one message. If that latency is at least LATENCY_MIN_US, a round
 * is stretched to ROUND_LATENCIES times it. */
#define ROUND_LATENCIES 8
#define LATENCY_MIN_US (20 * MQ_MS)

/* How long to wait for rest before writing more anyway, in case the pipeline is
 * waiting for more input. The timeout grows if the pipeline turns out to be
 * merely slow. */
#define REST_TIMEOUT_US (2 * MQ_SECOND)
#define JOBS_REST_TIMEOUT_US (100 * MQ_MS) /* if the first stage runs jobs */
#define REST_TIMEOUT_MAX_US (3600 * MQ_SECOND)

/* A reader that is waiting for input reads it within this time. */
#define REACTION_US (50 * MQ_MS)

/* Ctrl-C reaches the workers too. Allow them this long to die. */
#define GRACE_US (200 * MQ_MS)

/* A follower warns if it has committed nothing for this long. */
#define WARN_US (60 * MQ_SECOND)

/* The shortest and longest intervals between samples during a pause. */
#define PAUSE_SAMPLE_MIN_US (MQ_MS / 2)
#define PAUSE_SAMPLE_MAX_US MQ_SECOND

enum wait_for {
	FOR_START, /* rest before the first message */
	FOR_ROOM,  /* rest, or a first stage that could use more */
	FOR_END	   /* rest after the last message */
};

static struct mq_stage *
first_stage(const struct mq_pipe_rule *rule)
{
	return mq_stage_at(&rule->pipeline, 0);
}

static bool
is_drained(const struct mq_pipe_rule *rule)
{
	return rule->sink->drained == rule->sink->written;
}

/* Sample the pipeline and record any progress. Returns 1 if it has read all
 * that was written and is at rest, 0 if not, and -1 on error. */
static int
sample_pipeline(struct mq_pipe_rule *rule, struct mq_error *e)
{
	const bool drained = is_drained(rule);
	const int at_rest = mq_pipeline_sample(&rule->pipeline, e);
	uint64_t progress;

	if (at_rest == -1)
		return -1;
	/* While input lies unread, the first stage's activity does not count as
	 * progress. */
	progress = mq_pipeline_progress(&rule->pipeline, drained ? 0 : 1) +
	    rule->sink->drained;
	if (progress != rule->progress || rule->progress_us == 0)
		rule->progress_us = mq_clock_steady_us();
	rule->progress = progress;
	return at_rest && drained;
}

static void
update_proven(struct mq_pipe_rule *rule)
{
	rule->proven = mq_max(rule->proven, mq_proof_position(&rule->pipeline));
}

/* Choose the size of the next portion: at most what the pipeline handles in
 * ROUND_US. Grow fast until every stage that has had input has acted, because
 * until then small rounds prove nothing. */
static void
size_next_round(struct mq_pipe_rule *rule)
{
	const uint64_t written = rule->sink->written;
	const int64_t spent_us = mq_clock_steady_us() - rule->round_us + 1;
	const double timely_bytes = (double)(written - rule->round_start) *
	    (double)ROUND_US / (double)spent_us;
	bool passing = true;

	for (size_t i = 0; i < mq_stage_count(&rule->pipeline); i++) {
		const struct mq_stage *const stage =
		    mq_stage_at(&rule->pipeline, i);

		passing &= !mq_stage_matters(&rule->pipeline, i) ||
		    stage->history.acted || mq_stage_is_prompt(stage);
	}
	rule->portion_bytes = mq_min(passing ? written / 4 : 3 * written,
	    (uint64_t)timely_bytes);
}

/* End the current round. The caller has just seen the pipeline at rest. */
static void
end_round(struct mq_pipe_rule *rule)
{
	const uint64_t written = rule->sink->written;

	mq_proof_end_round(&rule->pipeline, written);
	if (rule->follow)
		mq_proof_age(&rule->pipeline,
		    MQ_SURVIVAL_SETTLES * rule->settle_us);
	update_proven(rule);
	if (written > rule->round_start)
		size_next_round(rule);
	rule->round_start = rule->portion_start = written;
	rule->probes = 0;
	rule->long_job = 0;
}

/* Could the pipeline start on more input at once, without any piling up? */
static bool
has_room(const struct mq_pipe_rule *rule)
{
	for (size_t i = 1; i < mq_stage_count(&rule->pipeline); i++)
		if (mq_stage_matters(&rule->pipeline, i) &&
		    !mq_stage_is_drained(mq_stage_at(&rule->pipeline, i)))
			return false;
	return first_stage(rule)->wants_input ||
	    first_stage(rule)->history.opaque;
}

/* Estimate the latency of one message. The first stage has wanted input since
 * since_us (0 if never), and the whole pipeline has only now come to rest. */
static void
update_latency(struct mq_pipe_rule *rule, int64_t since_us)
{
	const uint64_t portion = rule->sink->written - rule->portion_start;
	const uint64_t message = rule->sink->taken - rule->last_starts[1];
	int64_t latency_us = since_us == 0 ? 0 :
					     mq_clock_steady_us() - since_us;

	if (message < portion)
		latency_us /= (int64_t)(portion / mq_max(message, 1));
	rule->latency_us = latency_us < LATENCY_MIN_US ? 0 : latency_us;
}

static int64_t
rest_timeout_us(const struct mq_pipe_rule *rule)
{
	const struct mq_stage *const first = first_stage(rule);

	if (first->wants_input && !first->at_rest)
		return (int64_t)mq_max(JOBS_REST_TIMEOUT_US,
		    4 * (uint64_t)rule->latency_us);
	if (rule->probes == 1)
		return REACTION_US;
	return (int64_t)mq_max((uint64_t)rule->rest_timeout_us,
	    4 * (uint64_t)rule->latency_us);
}

/* The pipeline has not come to rest in time, so the caller will write another
 * portion. Work out why. If the first stage looks busy and yet reads new input
 * at once, twice in a row, then it waits for input in a way that we cannot see,
 * and is marked opaque. */
static void
handle_rest_timeout(struct mq_pipe_rule *rule, int64_t waited_us)
{
	struct mq_stage *const first = first_stage(rule);

	if (first->oldest_job != 0) {
		rule->long_job = first->oldest_job;
		rule->long_job_us = mq_clock_steady_us() - waited_us;
	} else if (first->wants_input || first->history.opaque) {
		rule->latency_us = mq_sooner(waited_us, REST_TIMEOUT_MAX_US);
		rule->round_us = mq_clock_steady_us();
	} else if (++rule->probes > 2) {
		first->history.rested = false;
		first->history.opaque = true;
		rule->probes = 0;
	}
}

/* Is it better to write more now than to wait for rest? A job that outlasted
 * the timeout may be a helper that never ends, so its run time is used as the
 * latency only once it has ended. */
static bool
should_overlap(struct mq_pipe_rule *rule, int64_t now_us)
{
	const struct mq_stage_process *const job =
	    mq_process_find(&rule->pipeline, rule->long_job);

	if (rule->long_job != 0 &&
	    (job == NULL || job->proc.state == MQ_PROC_ZOMBIE)) {
		rule->latency_us = mq_sooner(now_us - rule->long_job_us,
		    REST_TIMEOUT_MAX_US);
		rule->long_job = 0;
	}
	return (rule->long_job != 0 ||
		   now_us - rule->round_us <
		       ROUND_LATENCIES * rule->latency_us) &&
	    has_room(rule);
}

/* Set rule->unread if the reader is an ancestor that is not reading. It may
 * read only after we have exited, or never, so we must not wait for it. */
static int
check_unread(struct mq_pipe_rule *rule, int64_t waited_us, struct mq_error *e)
{
	if (waited_us < REACTION_US)
		return 0;
	if (sample_pipeline(rule, e) == -1)
		return -1;
	rule->unread = first_stage(rule)->kind == MQ_STAGE_ANCESTOR &&
	    (first_stage(rule)->waits_for_us ||
		(rule->sink->drained == 0 && waited_us >= rule->settle_us));
	return 0;
}

/* Sleep for one step of a wait for the pipeline. A later mq-tail that connects
 * while the reader still has the pipe open may be one of the reader's jobs.
 * Keeping it waiting could deadlock, so it is declined. */
static int
wait_briefly(struct mq_pipe_rule *rule, int64_t since_us, struct mq_error *e)
{
	struct pollfd caller = { .fd = rule->handover->listener,
		.events = POLLIN };
	const bool called = caller.fd != -1 && poll(&caller, 1, 0) == 1;
	struct mq_handover_call call;

	mq_exit_watch_update(&rule->exits);
	if (mq_sink_wait(rule->sink, since_us, e) == -1)
		return -1;
	if (called && mq_handover_accept(rule->handover, &call))
		mq_handover_decline(&call);
	return 0;
}

/* Wait until the first stage has read all that was written, or is found to be
 * an ancestor that is not reading. */
static int
await_drain(struct mq_pipe_rule *rule, struct mq_error *e)
{
	const int64_t since_us = mq_clock_steady_us();
	const uint64_t before = rule->sink->drained;
	int64_t waited_us = 0;

	if (mq_sink_sample(rule->sink, e) == -1)
		return -1;
	rule->unread &= rule->sink->drained == before;
	while (!is_drained(rule) && !rule->unread) {
		waited_us = mq_clock_steady_us() - since_us;
		if (wait_briefly(rule, since_us, e) == -1 ||
		    (!is_drained(rule) &&
			check_unread(rule, waited_us, e) == -1))
			return -1;
	}
	if (rule->probes > 0 && waited_us >= REACTION_US) {
		rule->rest_timeout_us = mq_sooner(16 * rule->rest_timeout_us,
		    REST_TIMEOUT_MAX_US);
		rule->probes = 0;
	}
	return 0;
}

/* Should we go on waiting for rest, after waited_us? After the last message an
 * ancestor is special, because it gives us no exit status to rely on. Unless we
 * can detach, it gets the settling time, or as long as it is waiting for one
 * job. */
static bool
is_worth_waiting(const struct mq_pipe_rule *rule, enum wait_for goal,
    int64_t waited_us)
{
	const struct mq_stage *const first = first_stage(rule);
	const int64_t idle_us = mq_clock_steady_us() - rule->progress_us;

	if (first->waits_for_us || rule->exits.any_ended)
		return false;
	if (first->kind != MQ_STAGE_ANCESTOR)
		return waited_us < rest_timeout_us(rule);
	if (!first->history.rested)
		return first->undecided || waited_us < REACTION_US;
	if (goal != FOR_END || mq_can_detach())
		return waited_us < rest_timeout_us(rule);
	return waited_us < rule->settle_us ||
	    (first->waits_for_job && idle_us >= waited_us / 2);
}

/* Wait until the pipeline has dealt with what was written, or until waiting is
 * no longer useful. Ends the round if the pipeline comes to rest. */
static int
await_pipeline(struct mq_pipe_rule *rule, enum wait_for goal,
    struct mq_error *e)
{
	int64_t since_us, wanted_us = 0;
	int at_rest;

	if (await_drain(rule, e) == -1)
		return -1;
	since_us = mq_clock_steady_us();
	while (!rule->unread && (at_rest = sample_pipeline(rule, e)) != -1) {
		const int64_t now_us = mq_clock_steady_us();

		if (at_rest) {
			update_latency(rule, wanted_us);
			end_round(rule);
			return 0;
		}
		if (wanted_us == 0 && first_stage(rule)->wants_input)
			wanted_us = now_us;
		if (goal == FOR_START && !rule->pipeline.taken_over &&
		    mq_pipeline_find_helpers(&rule->pipeline))
			continue;
		if (goal == FOR_ROOM && should_overlap(rule, now_us))
			break;
		if (!is_worth_waiting(rule, goal, now_us - since_us)) {
			if (goal == FOR_ROOM)
				handle_rest_timeout(rule, now_us - since_us);
			break;
		}
		if (wait_briefly(rule, since_us, e) == -1)
			return -1;
	}
	rule->portion_start = rule->sink->written;
	return !rule->unread && at_rest == -1 ? -1 : 0;
}

/* Let the stages finish starting before the first message, so that their
 * start-up activity is not mistaken for work on it. */
static int
await_startup(struct mq_pipe_rule *rule, struct mq_error *e)
{
	rule->begun_us = mq_clock_steady_us();
	rule->rest_timeout_us = REST_TIMEOUT_US;
	if (await_pipeline(rule, FOR_START, e) == -1)
		return -1;
	rule->latency_us = 0;
	rule->round_us = mq_clock_steady_us();
	return 0;
}

int
mq_pipe_rule_take_over(struct mq_pipe_rule *rule, struct mq_error *e)
{
	rule->sink->taken = rule->sink->written = rule->sink->drained = 1;
	rule->pipeline.taken_over = true;
	return await_startup(rule, e);
}

static int
write_until(struct mq_pipe_rule *rule, uint64_t position, struct mq_error *e)
{
	if (rule->sink->written == rule->round_start)
		rule->round_us = mq_clock_steady_us();
	rule->settled = false;
	return mq_sink_write_until(rule->sink, position, e);
}

/* Write up to position, and wait until the pipeline has dealt with it. */
static int
send_portion(struct mq_pipe_rule *rule, uint64_t position, struct mq_error *e)
{
	int rc;

	if (mq_max(position, rule->sink->written) == rule->portion_start)
		return 0;
	if (write_until(rule, position, e) == -1)
		return -1;
	rule->held_up = true;
	rc = await_pipeline(rule, FOR_ROOM, e);
	rule->held_up = false;
	return rc;
}

uint64_t
mq_pipe_rule_room(const struct mq_pipe_rule *rule)
{
	const uint64_t used = rule->sink->taken - rule->portion_start;

	return rule->portion_bytes > used ? rule->portion_bytes - used : 1;
}

int
mq_pipe_rule_put(struct mq_pipe_rule *rule, struct mq_bytes text,
    struct mq_bytes end, size_t last_size, struct mq_error *e)
{
	struct mq_sink *const sink = rule->sink;
	const uint64_t last_start = rule->last_starts[1];
	const size_t size = text.size + end.size;

	if (size == 0)
		return 0;
	if (rule->begun_us == 0 && await_startup(rule, e) == -1)
		return -1;
	if (last_start > rule->portion_start &&
	    last_start - rule->portion_start >= rule->portion_bytes &&
	    send_portion(rule, last_start, e) == -1)
		return -1;
	if (sink->written == rule->round_start)
		rule->round_us = mq_clock_steady_us();
	rule->last_starts[0] = last_size < size ? 0 : last_start;
	rule->last_starts[1] = sink->taken + size - last_size;
	return mq_sink_put(sink, text, end, last_size, e);
}

/* Write all but the last message, and let the pipeline come to rest. */
static int
send_all_but_last(struct mq_pipe_rule *rule, struct mq_error *e)
{
	if (rule->last_starts[0] > rule->sink->written &&
	    send_portion(rule, rule->last_starts[0], e) == -1)
		return -1;
	return send_portion(rule, rule->last_starts[1], e);
}

static bool
has_opaque_stage(const struct mq_pipeline *pipeline)
{
	for (size_t i = 0; i < mq_stage_count(pipeline); i++)
		if (mq_stage_at(pipeline, i)->history.opaque &&
		    mq_stage_matters(pipeline, i))
			return true;
	return false;
}

/* Has a stage lost its reader? Ignored if any stage is opaque, as the pipe may
 * then just belong to a finished job. */
static bool
has_dead_stage(const struct mq_pipeline *pipeline)
{
	for (size_t i = 0; i < mq_stage_count(pipeline); i++)
		if (mq_stage_at(pipeline, i)->kind == MQ_STAGE_DEAD)
			return !has_opaque_stage(pipeline);
	return false;
}

/* Warn once if nothing is ever proven. A follower could run like that for
 * weeks, and on restart would repeat everything. */
static void
warn_if_never_proven(struct mq_pipe_rule *rule)
{
	if (rule->warned || rule->proven > 0 ||
	    mq_clock_steady_us() - rule->begun_us <
		WARN_US + 2 * MQ_SURVIVAL_SETTLES * rule->settle_us)
		return;
	rule->warned = true;
	mq_report("nothing has been committed yet, as the pipeline is not seen "
		  "to finish any message; make its stages unbuffered, or give "
		  "the command after --");
}

/* End the round during a pause, with the pipeline at rest. Once it has been
 * idle for the settling time, prove what that allows. Returns when to sample
 * again. */
static int64_t
settle_when_idle(struct mq_pipe_rule *rule)
{
	int64_t due_us;

	end_round(rule);
	for (size_t i = 0; i < mq_stage_count(&rule->pipeline); i++)
		if (mq_stage_at(&rule->pipeline, i)->running &&
		    mq_stage_matters(&rule->pipeline, i))
			rule->progress_us = mq_clock_steady_us() +
			    PAUSE_SAMPLE_MIN_US;
	due_us = rule->progress_us + rule->settle_us;
	if (mq_clock_steady_us() < due_us)
		return due_us;
	mq_proof_advance_idle(&rule->pipeline, true);
	update_proven(rule);
	rule->settled = true;
	return MQ_NEVER;
}

int
mq_pipe_rule_pause(struct mq_pipe_rule *rule, int64_t *again_us,
    struct mq_error *e)
{
	struct mq_sink *const sink = rule->sink;
	int64_t now_us;
	int at_rest;

	*again_us = MQ_NEVER;
	if (sink->written < sink->taken) {
		if (send_all_but_last(rule, e) == -1 ||
		    write_until(rule, sink->taken, e) == -1)
			return -1;
		warn_if_never_proven(rule);
		rule->progress_us = mq_clock_steady_us();
		*again_us = rule->progress_us + PAUSE_SAMPLE_MIN_US;
		return 0;
	}
	if (rule->settled || rule->proven == sink->written)
		return 0;
	if (mq_sink_sample(sink, e) == -1 ||
	    (at_rest = sample_pipeline(rule, e)) == -1)
		return -1;
	if (at_rest && has_dead_stage(&rule->pipeline))
		return mq_fail(e, EPIPE, "write standard output");
	now_us = mq_clock_steady_us();
	*again_us = at_rest ? settle_when_idle(rule) :
			      now_us +
		mq_sooner(PAUSE_SAMPLE_MIN_US + (now_us - rule->round_us) / 8,
		    PAUSE_SAMPLE_MAX_US);
	return 0;
}

/* Is every stage that feeds another stage prompt (proof.h)? */
static bool
are_all_prompt(const struct mq_pipeline *pipeline)
{
	/* The last stages may buffer, since they flush when they exit. */
	for (size_t i = 1; i < mq_stage_count(pipeline); i++)
		for (size_t j = 0; j < mq_stage_count(pipeline); j++)
			if (mq_stage_matters(pipeline, i) &&
			    mq_stage_follows(mq_stage_at(pipeline, i), j) &&
			    !mq_stage_is_prompt(mq_stage_at(pipeline, j)))
				return false;
	return true;
}

static int
end_input(struct mq_pipe_rule *rule, bool may_leave_early, int64_t deadline_us,
    struct mq_error *e)
{
	int rc;

	if ((rc = mq_pipe_end(rule, may_leave_early, deadline_us, e)) == 1)
		rule->proven = rule->sink->written;
	else if (rc == 0)
		update_proven(rule);
	return rc == -1 ? -1 : 0;
}

int
mq_pipe_rule_finish(struct mq_pipe_rule *rule, struct mq_error *e)
{
	struct mq_sink *const sink = rule->sink;
	bool may_leave_early = false;
	int rc;

	if (rule->proven == sink->taken)
		return 0;
	if (sink->written < sink->taken) {
		if (send_all_but_last(rule, e) == -1)
			return -1;
		may_leave_early = are_all_prompt(&rule->pipeline);
	}
	if (mq_pipe_end_prepare(rule, e) == -1 ||
	    write_until(rule, sink->taken, e) == -1)
		return -1;
	rc = await_pipeline(rule, FOR_END, e);
	if (rc == -1 && (e->code != EPIPE || !is_drained(rule)))
		return -1;
	if (rule->unread && !is_drained(rule) &&
	    (!mq_can_detach() || sink->kind != MQ_SINK_PIPE))
		return mq_refuse(e, EX_TEMPFAIL,
		    "the output is not being read, so it will be delivered "
		    "again; read it before waiting for the exit");
	if (rc == -1 && !may_leave_early)
		return -1;
	return end_input(rule, may_leave_early, MQ_NEVER, e);
}

/* Nothing is proven if a stage is opaque. It may react to the same signal by
 * dropping its backlog and exiting 0, so its status would mean nothing. */
void
mq_pipe_rule_stop(struct mq_pipe_rule *rule)
{
	struct mq_sink *const sink = rule->sink;
	struct pollfd reader = { .fd = sink->fd };
	const int64_t grace_us = mq_clock_steady_us() + GRACE_US;
	/* An error only means that no more is proven. */
	struct mq_error ignored;

	if (rule->proven == sink->written || rule->pipeline.fixed ||
	    has_opaque_stage(&rule->pipeline))
		return;
	sink->stoppable = false;
	while (mq_poll(&reader, 1, grace_us) == 0 &&
	    mq_clock_steady_us() < grace_us)
		continue;
	if (reader.revents != 0 || mq_sink_sample(sink, &ignored) == -1 ||
	    sample_pipeline(rule, &ignored) != 1)
		return;
	end_round(rule);
	mq_proof_advance_idle(&rule->pipeline, false);
	update_proven(rule);
	if (rule->proven < sink->written &&
	    mq_pipe_end_prepare(rule, &ignored) == 0)
		(void)end_input(rule, false,
		    mq_clock_steady_us() + rule->settle_us, &ignored);
}

void
mq_pipe_rule_free(struct mq_pipe_rule *rule)
{
	mq_pipeline_free(&rule->pipeline);
	mq_exit_watch_free(&rule->exits);
}
