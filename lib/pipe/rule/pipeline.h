/*
 * The processes that read our standard output, directly or through others.
 *
 * A stage is one pipe or socket, the processes that read it, and their
 * descendants. Stage 0 reads our output. Every pipe that a stage writes to
 * starts another stage, so "tee >(a) | b" has three.
 *
 * Terms used throughout this folder:
 * - A stage is at rest when it is blocked reading its input and none of its
 *   processes is doing anything else.
 * - A stage is opaque when /proc cannot show that it is at rest, as with an
 *   event loop, threads, or another user's process.
 * - An ancestor is our parent, its parent, and so on.
 * - A job is a child process that a stage starts to handle a message.
 *
 * pipeline_scan.c finds the stages, stage_traits.c recognizes their programs,
 * and pipeline.c samples what they are doing.
 */
#ifndef MQ_PIPE_RULE_PIPELINE_H
#define MQ_PIPE_RULE_PIPELINE_H

#include "pipe/rule/proc.h"

#define MQ_STAGES_MAX 64
#define MQ_PIPELINE_PROCESSES_MAX 4096

enum mq_stage_kind {
	MQ_STAGE_ORDINARY, /* its processes exit at the end of their input */
	MQ_STAGE_ANCESTOR, /* read by one of our ancestors, as in $(...) */
	/* The pipe's reader is invisible, e.g. outside our container. */
	MQ_STAGE_UNSEEN,
	MQ_STAGE_DEAD /* nobody has the pipe open for reading any more */
};

/* What has been learnt about a stage over time. Kept across scans. */
struct mq_stage_history {
	bool rested;	 /* has been seen blocked reading its input */
	bool opaque;	 /* we cannot see when it is at rest */
	bool event_loop; /* has been seen waiting in epoll */
	bool sleeps;	 /* has waited for something other than input */
	bool got_input;	 /* has read something since first seen */
	bool finished;	 /* its processes have exited successfully */
	int64_t seen_us; /* when the stage was first seen */
	uint64_t first_read_bytes;
	int64_t running_us; /* when it was last seen running */
	int64_t polls_us;   /* since when it has been polling; or 0 */

	/* The remaining fields belong to proof.c; proof.h has the terms. */
	uint64_t rests; /* rounds that have ended with this stage present */
	struct mq_usage usage; /* at the end of the last round */
	/* Of its output file, at the end of the last round. */
	uint64_t file_size;
	uint64_t accumulated; /* bytes read since it last acted */
	bool acted;	      /* has acted in some round */
	bool buffers_output;  /* has been seen to write whole buffers */
	bool accumulates;     /* reads a lot without acting, like sort */
	/* The next stages have read something since this one last got input. */
	bool handed_on;
	unsigned int rounds_until_prompt;

	/* Positions in our output. The messages before each position: */
	uint64_t received; /* have reached this stage */
	uint64_t passed;   /* have left it, with all their results */
	/* Had reached it before the round in which it last acted. */
	uint64_t lagging;
	uint64_t presumed; /* will pass if the stage stays alive */
	uint64_t aging;	   /* were presumed passed at aging_us */
	int64_t aging_us;
};

struct mq_stage {
	enum mq_stage_kind kind;
	/* read_end.pid is 0 if no reader is known. */
	struct mq_open_file write_end, read_end;
	uint64_t upstream; /* a bit for each stage that writes to it */
	bool shared; /* an ancestor also holds the pipe open for writing */
	/* The ancestor's descriptor that decided shared; or zeros. */
	struct mq_open_file ancestors_copy;
	bool is_log; /* the pipe is also its writer's standard error */
	/* An ancestor that passes its input on, like sort in "sort <(...)". */
	bool filter;
	/* A coprocess or job that reports back to the stage before it. */
	bool answers;
	bool viewer; /* only displays its input, like tail or less */
	bool named;  /* a FIFO in the file system */
	/* The stage's output is redirected to a file or device of its own. */
	bool prints_results;
	bool is_shell;	   /* a shell or xargs, which buffers no results */
	bool compresses;   /* holds output back even when idle, like xz */
	bool has_own_file; /* has a file of its own open for results */
	struct mq_open_file output; /* its standard output, if a regular file */

	/* The following fields are set by each sample. */
	bool running;
	/* An ancestor that may or may not turn out to be the reader. */
	bool undecided;
	/* First busy process while another wants input; or 0. */
	pid_t oldest_job;
	bool wants_input; /* some process is blocked reading the input */
	/* wants_input, and every other process is also reading or waits for a
	 * child. */
	bool at_rest;
	/* An ancestor is waiting for a child, and we are the only one. */
	bool waits_for_us;
	bool waits_for_job; /* an ancestor waits for another child */
	struct mq_usage usage;

	struct mq_stage_history history;
};

struct mq_stage_process {
	struct mq_proc proc;
	size_t stage;
	bool reads;   /* has the stage's pipe open for reading */
	bool scanned; /* its open files were listed while it was reading */
	bool has_children;
	bool helper; /* a background process of the stage, not a job */
	/* In an ancestor, its child that leads to us; otherwise 0. */
	pid_t child_to_us;
};

/* All the stages and their processes. A zeroed struct is ready for use. */
struct mq_pipeline {
	/* Shared stages may hold an earlier mq-tail's output. */
	bool taken_over;
	bool fixed; /* the pipeline is ending, so do not scan again */
	/* Too many stages or processes; nothing can be proven. */
	bool truncated;
	struct mq_buf stages;	 /* struct mq_stage */
	struct mq_buf helpers;	 /* pid_t; see mq_pipeline_find_helpers */
	struct mq_buf processes; /* struct mq_stage_process */

	/* Sets of stages; see mq_stage_matters and mq_stage_only_displays. */
	uint64_t mattering, displaying;
	/* At the last sample, all stages but the first were at rest. */
	bool later_stages_rest;
	/* A process was running during the last scan, so its files may have
	 * changed. */
	bool unsettled;
	int64_t scan_us, scan_interval_us;
};

static inline size_t
mq_stage_count(const struct mq_pipeline *pipeline)
{
	return MQ_BUF_COUNT(&pipeline->stages, struct mq_stage);
}

static inline struct mq_stage *
mq_stage_at(const struct mq_pipeline *pipeline, size_t index)
{
	return &MQ_BUF_ITEMS(&pipeline->stages, struct mq_stage)[index];
}

/* A set of stages is a mask with one bit for each stage index. */
static inline bool
mq_has_stage(uint64_t set, size_t index)
{
	return (set >> index & 1) != 0;
}

static inline bool
mq_stage_follows(const struct mq_stage *stage, size_t upstream_index)
{
	return mq_has_stage(stage->upstream, upstream_index);
}

static inline size_t
mq_process_count(const struct mq_pipeline *pipeline)
{
	return MQ_BUF_COUNT(&pipeline->processes, struct mq_stage_process);
}

static inline struct mq_stage_process *
mq_process_at(const struct mq_pipeline *pipeline, size_t index)
{
	return &MQ_BUF_ITEMS(&pipeline->processes,
	    struct mq_stage_process)[index];
}

/* Return the pipeline's entry for pid, or NULL if it has none. */
struct mq_stage_process *mq_process_find(const struct mq_pipeline *pipeline,
    pid_t pid);

/* Add the unknown children of process number index to that process's stage. Of
 * an ancestor's children, only those started after us count. */
void mq_pipeline_add_children(struct mq_pipeline *pipeline, size_t index);

/* Set the stage's viewer, is_shell, compresses and prints_results. Called
 * during a scan. */
void mq_stage_find_traits(const struct mq_pipeline *pipeline, size_t index);

/* Find the stages and their processes afresh, keeping their histories. */
int mq_pipeline_scan(struct mq_pipeline *pipeline, struct mq_error *e);

/* Update the state of every stage, scanning first if necessary. Returns 1 if
 * all stages that matter and are not opaque were at rest at the same moment, 0
 * if not, and -1 on error. */
int mq_pipeline_sample(struct mq_pipeline *pipeline, struct mq_error *e);

/* Record the stages' present children as helpers, which samples ignore. Call
 * this before any message is written, when no child can be a job. Returns true
 * if it found a new helper. */
bool mq_pipeline_find_helpers(struct mq_pipeline *pipeline);

/* Must this stage finish a message before the message is proven? Not if the
 * stage only collects or displays a script's output, is another stage's
 * coprocess, or follows only such stages. */
static inline bool
mq_stage_matters(const struct mq_pipeline *pipeline, size_t index)
{
	return mq_has_stage(pipeline->mattering, index);
}

/* Are this stage and all that follow it viewers? */
static inline bool
mq_stage_only_displays(const struct mq_pipeline *pipeline, size_t index)
{
	return mq_has_stage(pipeline->displaying, index);
}

/* Is the stage's input pipe empty? Also true if we cannot tell. */
bool mq_stage_is_drained(const struct mq_stage *stage);

/* Return a counter that changes whenever a stage that matters, with an index of
 * first or more, reads, writes or reaps a child. */
uint64_t mq_pipeline_progress(const struct mq_pipeline *pipeline, size_t first);

void mq_pipeline_free(struct mq_pipeline *pipeline);

#endif
