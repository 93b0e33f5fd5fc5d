/* The processes that read our standard output, directly or through others.
 *
 * A stage is one pipe or socket with the processes that read it, and their
 * descendants.  Stage 0 reads our output.  Every pipe that a stage writes to
 * starts another, so "tee >(a) | b" has three.  pipeline_scan.c finds the
 * stages, and pipeline.c samples what they are doing. */
#ifndef MQ_PIPE_RULE_PIPELINE_H
#define MQ_PIPE_RULE_PIPELINE_H

#include "pipe/rule/proc.h"

#define MQ_STAGES_MAX 64
#define MQ_PIPELINE_PROCESSES_MAX 4096

enum mq_stage_kind {
	MQ_STAGE_ORDINARY, /* its processes exit at the end of their input */
	MQ_STAGE_ANCESTOR, /* read by one of our ancestors, as in $(...) */
	MQ_STAGE_UNSEEN,   /* read out of our sight, as outside a container */
	MQ_STAGE_DEAD	   /* nobody has the pipe open for reading any more */
};

/* What has been learnt about a stage.  It outlasts a new scan. */
struct mq_stage_history {
	bool rested;	 /* it has been seen blocked in a read of its input */
	bool opaque;	 /* its rest cannot be seen, as with an event loop */
	bool event_loop; /* it has been seen in one */
	bool sleeps;	 /* it has been seen waiting for something else */
	bool got_input;	 /* it has read something since it was first seen */
	bool finished;	 /* its processes have exited with success */
	int64_t seen_us; /* when it was first seen */
	uint64_t first_read_bytes;
	int64_t running_us; /* when it was last seen running */
	int64_t polls_us;   /* since when it has been polling; or 0 */

	/* The rest belongs to proof.c, whose header has the terms. */
	uint64_t rests;	       /* how many rounds it has seen end */
	struct mq_usage usage; /* at the last rest */
	uint64_t file_size;    /* of its output at the last rest */
	uint64_t swallowed;    /* bytes read since it last acted */
	bool acted;	       /* in any round so far */
	bool buffers_output;   /* it has been seen to write whole buffers */
	bool swallows;	       /* it has read a great deal without acting */
	bool handed_on; /* the next stages have read since its last input */
	unsigned int rounds_until_prompt;

	/* Positions in our output, up to which the messages... */
	uint64_t received; /* have reached this stage */
	uint64_t passed;   /* have left it, with all their results */
	uint64_t lagging; /* had reached it in the round before it last acted */
	uint64_t
	    presumed;	/* count as passed once it has lived on long enough */
	uint64_t aging; /* were presumed so at aging_us */
	int64_t aging_us;
};

struct mq_stage {
	enum mq_stage_kind kind;
	struct mq_open_file write_end, read_end; /* the second may be unknown */
	uint64_t upstream; /* a bit for each stage that writes to it */
	bool shared;	   /* an ancestor of ours holds it open for writing */
	struct mq_open_file ancestors_copy; /* which decided that; or zeros */
	bool is_log;  /* it is also the standard error of its writer */
	bool filter;  /* an ancestor that passes its input on, as sort <(...) */
	bool answers; /* to the stage before it, as a coprocess or a job does */
	bool viewer;  /* such as tail or less, with nowhere to store results */
	bool named;   /* a FIFO in the file system */
	bool prints_results; /* its output was sent to a file or device apart */
	bool is_shell;	     /* or xargs, and so keeps no results in a buffer */
	bool compresses;     /* so idleness does not empty it */
	bool has_own_file;   /* it has a file open for its results */
	struct mq_open_file output; /* its standard output, if a regular file */

	/* From the last sample. */
	bool running;
	bool undecided;	    /* an ancestor that may or may not be the reader */
	pid_t oldest_job;   /* of the busy processes; or 0 */
	bool wants_input;   /* a process is blocked in a read of the input */
	bool at_rest;	    /* and all others are too, or wait for a child */
	bool waits_for_us;  /* an ancestor has nothing to wait for but us */
	bool waits_for_job; /* an ancestor waits for another child */
	struct mq_usage usage;

	struct mq_stage_history history;
};

struct mq_stage_process {
	struct mq_proc proc;
	size_t stage;
	bool reads;   /* it has the stage's pipe open */
	bool scanned; /* its files are known */
	bool has_children;
	bool helper;	   /* it is a stage's background process, not a job */
	pid_t child_to_us; /* for an ancestor, the child that leads to us */
};

/* All zeros to begin. */
struct mq_pipeline {
	bool taken_over; /* shared stages hold an earlier mq-tail's output */
	bool fixed;	 /* scan no more, as the pipeline is ending */
	bool truncated;	 /* it is beyond the limits, so nothing can be proven */
	struct mq_buf stages;	 /* struct mq_stage */
	struct mq_buf helpers;	 /* pid_t; see mq_pipeline_note_helpers */
	struct mq_buf processes; /* struct mq_stage_process */

	uint64_t mattering, displaying; /* a bit for each stage; see below */
	bool later_stages_rest; /* all but the first, at the last sample */
	bool unsettled;		/* a process was running during the last scan */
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

/* A set of stages has a bit for each, by its index. */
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

/* NULL if that process is not in the pipeline. */
struct mq_stage_process *mq_process_find(const struct mq_pipeline *pipeline,
    pid_t pid);

/* Add the children of the process at that index that are not yet known, to its
 * stage.  Of an ancestor's children, only those younger than us count. */
void mq_pipeline_add_children(struct mq_pipeline *pipeline, size_t index);

/* Set viewer, is_shell, compresses and prints_results, during a scan. */
void mq_stage_find_traits(const struct mq_pipeline *pipeline, size_t index);

/* Find the stages and their processes anew. */
int mq_pipeline_scan(struct mq_pipeline *pipeline, struct mq_error *e);

/* Might a stage finish only after our parent has seen us exit, as in
 * "timeout 5 mq-tail ... | sort", or when the parent is the reader?  Of a
 * follower that only a signal ends, just the first is asked. */
bool mq_pipeline_may_outlast_us(bool endless);

/* Look at every stage, scanning first if need be.  Returns 1 if all that matter
 * and are not opaque were at rest at one moment. */
int mq_pipeline_sample(struct mq_pipeline *pipeline, struct mq_error *e);

/* Call it before any message is written.  The children that a stage has then
 * are not jobs, and are left out of its samples.  Returns true if it finds any.
 */
bool mq_pipeline_note_helpers(struct mq_pipeline *pipeline);

/* A stage does not matter if it only collects or displays a script's output, if
 * it is another stage's coprocess, or if it follows only such stages. */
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

/* Is no input lying in the pipe?  True also if that cannot be seen. */
bool mq_stage_is_drained(const struct mq_stage *stage);

/* A number that changes whenever a stage that matters reads or writes, of the
 * stages from that index on. */
uint64_t mq_pipeline_progress(const struct mq_pipeline *pipeline, size_t first);

void mq_pipeline_free(struct mq_pipeline *pipeline);

#endif
