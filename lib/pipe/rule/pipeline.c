/*
 * Sample what the stages of a pipeline are doing, and decide which of them
 * matter. See pipeline.h.
 */
#include "pipe/rule/pipeline.h"

#include <sys/ioctl.h>
#include <sys/stat.h>

#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "pipe/rule/detach.h"

/* Processes open files as they run, so the scan is repeated, at intervals that
 * double from the first of these to the second. */
#define SCAN_FIRST_US (5 * MQ_MS)
#define SCAN_MAX_US MQ_SECOND

/* A stage that polls for this long, and has never been seen at rest, is assumed
 * to wait for its input by polling. */
#define POLLS_US (20 * MQ_MS)

/* An ancestor that holds a pipe may be about to read it, or may be a shell that
 * has yet to start the reader. We wait at most ANCESTOR_US to see which. For a
 * shell, the wait ends once it has slept for SHELL_ASLEEP_US. */
#define ANCESTOR_US MQ_SECOND
#define SHELL_ASLEEP_US (100 * MQ_MS)

struct mq_stage_process *
mq_process_find(const struct mq_pipeline *pipeline, pid_t pid)
{
	for (size_t i = 0; i < mq_process_count(pipeline); i++)
		if (mq_process_at(pipeline, i)->proc.pid == pid)
			return mq_process_at(pipeline, i);
	return NULL;
}

void
mq_pipeline_add_children(struct mq_pipeline *pipeline, size_t index)
{
	const struct mq_stage_process parent = *mq_process_at(pipeline, index);
	struct mq_buf children = { 0 };
	bool younger = parent.child_to_us == 0 || mq_is_detached(), any = false;

	mq_proc_children(&parent.proc, &children);
	for (size_t i = 0; i < MQ_BUF_COUNT(&children, pid_t); i++) {
		const struct mq_stage_process child = {
			.proc = { MQ_BUF_ITEMS(&children, pid_t)[i],
			    parent.proc.pid },
			.stage = parent.stage
		};
		const struct mq_stage_process *const known =
		    mq_process_find(pipeline, child.proc.pid);

		if (!younger || child.proc.pid == parent.child_to_us) {
			younger |= child.proc.pid == parent.child_to_us;
			continue;
		}
		any |= known == NULL || parent.child_to_us == 0 ||
		    known->stage == parent.stage;
		if (mq_process_count(pipeline) == MQ_PIPELINE_PROCESSES_MAX)
			pipeline->truncated = true;
		else if (known == NULL)
			mq_buf_add(&pipeline->processes, &child, sizeof(child));
	}
	mq_process_at(pipeline, index)->has_children = any;
	pipeline->processes.failed |= children.failed;
	mq_buf_free(&children);
}

/* Is this stage an ancestor that polls for what the other stages print? It
 * plays no part in any proof, so it need not be sampled again. */
static bool
is_known_collector(const struct mq_pipeline *pipeline, size_t index)
{
	const struct mq_stage *const stage = mq_stage_at(pipeline, index);

	return index > 0 && stage->kind == MQ_STAGE_ANCESTOR &&
	    stage->history.opaque;
}

/* Reread the state of every process. Returns true if a new scan is needed. */
static bool
refresh_processes(struct mq_pipeline *pipeline)
{
	bool outdated = false, running = false;
	size_t kept = 0;

	for (size_t i = 0; i < mq_process_count(pipeline); i++) {
		struct mq_stage_process *const p = mq_process_at(pipeline, i);
		const pid_t parent = p->proc.parent;

		if (is_known_collector(pipeline, p->stage))
			continue;
		mq_proc_read(p->proc.pid, &p->proc);
		if (!p->reads && p->proc.parent != parent)
			/* Orphaned: a daemon now. */
			p->proc.state = MQ_PROC_GONE;
		if (p->proc.state == MQ_PROC_GONE ||
		    p->proc.state == MQ_PROC_ZOMBIE) {
			outdated |= p->reads;
			p->reads = false;
			continue;
		}
		running |= p->proc.state == MQ_PROC_RUNNING;
		outdated |= p->child_to_us != 0 &&
		    !mq_proc_still_holds(&mq_stage_at(pipeline, p->stage)
					      ->read_end);
		outdated |= !p->scanned && p->proc.state == MQ_PROC_READING;
		mq_pipeline_add_children(pipeline, i);
	}
	for (size_t i = 0; i < mq_process_count(pipeline); i++)
		if (mq_process_at(pipeline, i)->proc.state != MQ_PROC_GONE)
			*mq_process_at(pipeline,
			    kept++) = *mq_process_at(pipeline, i);
	for (size_t i = 0; i < mq_stage_count(pipeline); i++) {
		const struct mq_open_file *const copy =
		    &mq_stage_at(pipeline, i)->ancestors_copy;

		/* A shell holds both ends while it starts a pipeline. */
		outdated |= copy->fd > STDERR_FILENO &&
		    !mq_proc_still_holds(copy);
	}
	pipeline->processes.size = kept * sizeof(struct mq_stage_process);
	return outdated || (pipeline->unsettled && !running);
}

static void
add_usage(struct mq_usage *sum, const struct mq_usage *part)
{
	sum->reads += part->reads;
	sum->read_bytes += part->read_bytes;
	sum->writes += part->writes;
	sum->written_bytes += part->written_bytes;
	sum->child_faults += part->child_faults;
	sum->cpu_ticks += part->cpu_ticks;
	sum->sleeps += part->sleeps;
}

static bool
wants_input(const struct mq_stage *stage, const struct mq_stage_process *p)
{
	return p->proc.state == MQ_PROC_READING &&
	    (p->proc.input == 0 ? p->reads :
				  p->proc.input == stage->read_end.inode);
}

static bool
is_undecided(const struct mq_stage *stage, int64_t now_us)
{
	const struct mq_stage_history *const h = &stage->history;

	if (stage->kind != MQ_STAGE_ANCESTOR || stage->at_rest || h->rested ||
	    h->opaque || h->rests > 0 || stage->waits_for_us ||
	    now_us - h->seen_us >= ANCESTOR_US)
		return false;
	return stage->running ||
	    (stage->is_shell && !stage->named &&
		now_us - h->running_us < SHELL_ASLEEP_US);
}

/* Decide whether the stage is opaque. A stage that has once been seen at rest
 * is not made opaque by polling, since many workers poll for the network. */
static void
classify_opacity(struct mq_stage *stage, bool polls, bool threads,
    int64_t now_us)
{
	struct mq_stage_history *const h = &stage->history;

	if (!polls)
		h->polls_us = 0;
	else if (h->polls_us == 0)
		h->polls_us = now_us;
	if (stage->running || h->running_us == 0)
		h->running_us = now_us;
	stage->undecided = is_undecided(stage, now_us);
	if (stage->at_rest) {
		h->opaque = threads;
		h->rested = !threads;
	} else if (!h->rested && !stage->undecided) {
		h->opaque |= stage->kind == MQ_STAGE_UNSEEN ||
		    (threads && !stage->running) ||
		    (polls && now_us - h->polls_us >= POLLS_US);
	}
}

/* Flag the helpers and their descendants. One pass is enough, because parents
 * come before their children in the list. */
static void
mark_helpers(const struct mq_pipeline *pipeline)
{
	const pid_t *const pids = MQ_BUF_ITEMS(&pipeline->helpers, pid_t);
	const size_t count = MQ_BUF_COUNT(&pipeline->helpers, pid_t);

	for (size_t i = 0; i < mq_process_count(pipeline) && count > 0; i++) {
		struct mq_stage_process *const p = mq_process_at(pipeline, i);
		const struct mq_stage_process *const parent =
		    mq_process_find(pipeline, p->proc.parent);

		p->helper = parent != NULL && parent->helper &&
		    parent->stage == p->stage;
		for (size_t j = 0; j < count; j++)
			p->helper |= pids[j] == p->proc.pid && parent != NULL &&
			    parent->stage == p->stage;
	}
}

/* Is pid, or one of its descendants, blocked reading a stage's input? */
static bool
leads_to_reader(const struct mq_pipeline *pipeline, pid_t pid)
{
	for (size_t i = 0; i < mq_process_count(pipeline); i++) {
		const struct mq_stage_process *p = mq_process_at(pipeline, i);

		if (!wants_input(mq_stage_at(pipeline, p->stage), p))
			continue;
		while (p != NULL && p->proc.pid != pid)
			p = mq_process_find(pipeline, p->proc.parent);
		if (p != NULL)
			return true;
	}
	return false;
}

bool
mq_pipeline_find_helpers(struct mq_pipeline *pipeline)
{
	const size_t before = pipeline->helpers.size;

	/* A process that is starting may yet turn out to be a stage. */
	for (size_t i = 0; i < mq_stage_count(pipeline); i++)
		if (pipeline->unsettled || mq_stage_at(pipeline, i)->running)
			return false;
	for (size_t i = 0; i < mq_process_count(pipeline); i++) {
		const struct mq_stage_process *const p = mq_process_at(pipeline,
		    i);
		const struct mq_stage_process *const parent =
		    mq_process_find(pipeline, p->proc.parent);

		if (!p->helper && parent != NULL && parent->stage == p->stage &&
		    wants_input(mq_stage_at(pipeline, p->stage), parent) &&
		    !leads_to_reader(pipeline, p->proc.pid))
			mq_buf_add(&pipeline->helpers, &p->proc.pid,
			    sizeof(pid_t));
	}
	return pipeline->helpers.size > before;
}

static void
sample_stage(const struct mq_pipeline *pipeline, size_t index, int64_t now_us)
{
	struct mq_stage *const stage = mq_stage_at(pipeline, index);
	struct mq_stage_history *const h = &stage->history;
	bool busy = false, polls = false, threads = false;

	stage->wants_input = stage->waits_for_us = stage->waits_for_job = false;
	stage->running = false;
	stage->oldest_job = 0;
	stage->usage = (struct mq_usage){ 0 };
	for (size_t i = 0; i < mq_process_count(pipeline); i++) {
		const struct mq_stage_process *const p = mq_process_at(pipeline,
		    i);
		const enum mq_proc_state state = p->proc.state;

		if (p->stage != index || p->helper)
			continue;
		/* A failed job keeps the stage busy until its parent has reaped
		 * it and had a chance to fail too. */
		if (state == MQ_PROC_ZOMBIE) {
			busy |= p->proc.exit_status > 0;
			continue;
		}
		add_usage(&stage->usage, &p->proc.usage);
		h->event_loop |= p->proc.event_loop;
		stage->running |= state == MQ_PROC_RUNNING;
		threads |= p->proc.hidden || p->proc.threads > 1;
		stage->waits_for_job |= p->child_to_us != 0 &&
		    p->has_children && !wants_input(stage, p);
		if (wants_input(stage, p)) {
			stage->wants_input = true;
		} else if (state == MQ_PROC_WAITING) {
			stage->waits_for_us |= p->child_to_us != 0 &&
			    !p->has_children && !mq_is_detached();
			busy |= !p->has_children;
		} else {
			busy = true;
			polls = polls ||
			    (state == MQ_PROC_POLLING &&
				(h->rested || h->opaque || p->has_children ||
				    mq_proc_may_poll(p->proc.pid,
					stage->read_end.inode)));
			h->sleeps |= h->rested && p->reads &&
			    (state == MQ_PROC_POLLING ||
				state == MQ_PROC_SLEEPING);
		}
		if (stage->wants_input && stage->oldest_job == 0 &&
		    !wants_input(stage, p))
			stage->oldest_job = p->proc.pid;
		/* /proc does not count recv(2) as a read, but it does count the
		 * sleep in it. */
		if (p->reads && (h->sleeps || stage->read_end.type == S_IFSOCK))
			stage->usage.sleeps +=
			    mq_proc_count_sleeps(p->proc.pid);
	}
	stage->at_rest = stage->wants_input && !busy;
	if (h->seen_us == 0) {
		h->seen_us = now_us;
		h->first_read_bytes = stage->usage.read_bytes;
		h->got_input = pipeline->taken_over;
	}
	classify_opacity(stage, polls, threads, now_us);
	h->opaque |= index > 0 && stage->kind == MQ_STAGE_ANCESTOR && polls &&
	    !h->rested && !stage->is_shell;
	h->got_input = h->got_input ||
	    stage->usage.read_bytes != h->first_read_bytes ||
	    (stage->shared && stage->kind == MQ_STAGE_ORDINARY &&
		!stage->at_rest &&
		(h->rested || stage->running || !mq_stage_is_drained(stage)));
}

/* Does the stage just collect output in place of a terminal, like the program
 * that started a script? */
static bool
is_collector(const struct mq_stage *stage)
{
	return stage->kind == MQ_STAGE_UNSEEN ||
	    (stage->kind == MQ_STAGE_ANCESTOR && !stage->history.rested);
}

/* Return the set of stages for which mq_stage_only_displays is true. */
static uint64_t
find_displaying(const struct mq_pipeline *pipeline)
{
	uint64_t set = UINT64_MAX, before;

	do {
		before = set;
		for (size_t i = 0; i < mq_stage_count(pipeline); i++) {
			const struct mq_stage *const stage =
			    mq_stage_at(pipeline, i);

			if (is_collector(stage))
				continue;
			if (!stage->viewer || stage->has_own_file)
				set &= ~(UINT64_C(1) << i);
			if (!mq_has_stage(set, i))
				set &= ~stage->upstream;
		}
	} while (set != before);
	return set;
}

static bool
may_matter(const struct mq_pipeline *pipeline, size_t index)
{
	const struct mq_stage *const stage = mq_stage_at(pipeline, index);
	bool fed = stage->history.got_input;

	if (is_collector(stage) || stage->answers)
		return false;
	for (size_t i = 0; i < mq_stage_count(pipeline); i++)
		fed |= mq_stage_follows(stage, i) &&
		    mq_stage_at(pipeline, i)->filter;
	return stage->kind == MQ_STAGE_ANCESTOR || !stage->shared ||
	    (fed && !mq_stage_only_displays(pipeline, index));
}

static void
find_mattering(struct mq_pipeline *pipeline)
{
	uint64_t before;

	pipeline->displaying = find_displaying(pipeline);
	pipeline->mattering = 1;
	do {
		before = pipeline->mattering;
		for (size_t i = 1; i < mq_stage_count(pipeline); i++)
			if ((mq_stage_at(pipeline, i)->upstream & before) !=
				0 &&
			    may_matter(pipeline, i))
				pipeline->mattering |= UINT64_C(1) << i;
	} while (pipeline->mattering != before);
}

bool
mq_stage_is_drained(const struct mq_stage *stage)
{
	int fd, unread = 0;

	if (stage->read_end.pid == 0 ||
	    (fd = mq_proc_reopen(&stage->read_end, O_WRONLY)) == -1)
		return true;
	if (ioctl(fd, FIONREAD, &unread) == -1)
		unread = 0;
	mq_close_fd(&fd);
	return unread == 0;
}

uint64_t
mq_pipeline_progress(const struct mq_pipeline *pipeline, size_t first)
{
	uint64_t sum = 0;

	for (size_t i = first; i < mq_stage_count(pipeline); i++) {
		const struct mq_usage *const usage =
		    &mq_stage_at(pipeline, i)->usage;

		if (mq_stage_matters(pipeline, i))
			sum += usage->read_bytes + usage->written_bytes +
			    usage->child_faults;
	}
	return sum;
}

static bool
sample_stages(struct mq_pipeline *pipeline)
{
	const int64_t now_us = mq_clock_steady_us();
	bool at_rest = true;

	mark_helpers(pipeline);
	for (size_t i = 0; i < mq_stage_count(pipeline); i++)
		sample_stage(pipeline, i, now_us);
	find_mattering(pipeline);
	pipeline->later_stages_rest = true;
	for (size_t i = 0; i < mq_stage_count(pipeline); i++) {
		const struct mq_stage *const stage = mq_stage_at(pipeline, i);
		bool rests = stage->at_rest;

		if (stage->kind == MQ_STAGE_DEAD || stage->history.finished)
			rests = true;
		else if (!mq_stage_matters(pipeline, i))
			rests = !stage->undecided;
		else if (stage->history.opaque)
			rests = i == 0 || mq_stage_is_drained(stage);
		at_rest &= rests;
		pipeline->later_stages_rest &= rests || i == 0;
	}
	return at_rest;
}

static int
sample_once(struct mq_pipeline *pipeline, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	const bool due = !pipeline->fixed && now_us >= pipeline->scan_us;

	if (due || (refresh_processes(pipeline) && !pipeline->fixed)) {
		if (mq_pipeline_scan(pipeline, e) == -1)
			return -1;
		pipeline->scan_interval_us = pipeline->scan_interval_us == 0 ?
		    SCAN_FIRST_US :
		    mq_sooner(pipeline->scan_interval_us * (due ? 2 : 1),
			SCAN_MAX_US);
		pipeline->scan_us = now_us + pipeline->scan_interval_us;
	}
	if (mq_buf_check(&pipeline->processes, e) == -1)
		return -1;
	return sample_stages(pipeline);
}

static bool
must_be_at_rest(const struct mq_pipeline *pipeline, size_t index)
{
	return !mq_stage_at(pipeline, index)->history.opaque &&
	    mq_stage_matters(pipeline, index);
}

/* Return the total of reads, writes and child faults in the stages that must be
 * at rest. Sets *in_order if each process is sampled after every process that
 * could wake it, in which case one sample is reliable. */
static uint64_t
count_calls(const struct mq_pipeline *pipeline, bool *in_order)
{
	uint64_t calls = 0, seen = 0;

	*in_order = true;
	for (size_t i = 0; i < mq_process_count(pipeline); i++) {
		const struct mq_stage_process *const p = mq_process_at(pipeline,
		    i);

		if (!must_be_at_rest(pipeline, p->stage))
			continue;
		calls += p->proc.usage.reads + p->proc.usage.writes +
		    p->proc.usage.child_faults;
		*in_order &= !p->has_children &&
		    !mq_has_stage(seen, p->stage) &&
		    (mq_stage_at(pipeline, p->stage)->upstream & ~seen) == 0;
		seen |= UINT64_C(1) << p->stage;
	}
	return calls;
}

int
mq_pipeline_sample(struct mq_pipeline *pipeline, struct mq_error *e)
{
	int at_rest = sample_once(pipeline, e);
	uint64_t calls;
	bool in_order;

	if (at_rest != 1)
		return at_rest;
	/* Processes are sampled one after another, and one may wake another in
	 * between. If a second sample shows that none has moved, all were at
	 * rest at the same moment. */
	calls = count_calls(pipeline, &in_order);
	if (in_order || (at_rest = sample_once(pipeline, e)) != 1)
		return at_rest;
	return calls == count_calls(pipeline, &in_order);
}

void
mq_pipeline_free(struct mq_pipeline *pipeline)
{
	mq_buf_free(&pipeline->stages);
	mq_buf_free(&pipeline->processes);
	mq_buf_free(&pipeline->helpers);
}
