/* The state and functions shared by end.c and the end_*.c files. */
#ifndef MQ_PIPE_RULE_END_INTERNAL_H
#define MQ_PIPE_RULE_END_INTERNAL_H

#include "pipe/rule/end.h"

/* Most stages exit within this time of the end of their input. */
#define MQ_EXIT_US (20 * MQ_MS)

struct mq_stage_ending {
	int hold; /* a write end of its pipe that we hold open; or -1 */
	bool input_ended;
	bool left_early; /* its reader left before the end of its input */
	int64_t rest_us; /* since when it has been at rest; or 0 */
};

struct mq_pipe_ending {
	struct mq_pipe_rule *rule;
	struct mq_pipeline *pipeline;
	bool may_leave_early; /* as given to mq_pipe_end */
	int64_t deadline_us;

	struct mq_stage_ending stages[MQ_STAGES_MAX];
	uint64_t awaited; /* the set of stages whose exit we wait for */
	/* Everything was proven before we closed our output. */
	bool proven_at_rest;
	int64_t event_us;    /* when a stage's input last ended */
	uint64_t activity;   /* a sum of the stages' counters */
	int64_t activity_us; /* when activity last changed */
	/* A read end of our output while it holds unread data; or -1. */
	int unread_fd;
	int64_t unread_us; /* when unread data was last seen */

	bool called;	  /* a later mq-tail connected during the last pause */
	bool handed_over; /* a later mq-tail has taken our place */
	/* The ancestor that read our output has started mq-tail again. */
	bool came_back;
};

/* end_exits.c */

/* Check the exits so far, and mark the stages that have finished. Fails if a
 * stage failed or left input unread. */
int mq_pipe_check_exits(struct mq_pipe_ending *end, struct mq_error *e);

/* Fill *e with EPIPE on standard output, and return -1. */
int mq_pipe_reader_gone(struct mq_error *e);

/* end_hold.c */

/* Open a write end of each later stage's pipe, to delay the end of its
 * input. */
void mq_pipe_hold_inputs(struct mq_pipe_ending *end);
bool mq_pipe_holds_any(const struct mq_pipe_ending *end);
/* Close our write end of a stage's pipe, and record that its input has
 * ended. */
void mq_pipe_end_input(struct mq_pipe_ending *end, size_t index);

/* After a sample, end the stage's input if the stages before it are done. */
void mq_pipe_release_if_due(struct mq_pipe_ending *end, size_t index);

/* end_wait.c */

/* Sample the pipeline and release the pipes that are due. Returns 1 if the
 * unfinished stages that matter are at rest, 0 if not, and -1 on error. */
int mq_pipe_sample_ending(struct mq_pipe_ending *end, struct mq_error *e);

/* Sleep briefly, or until a stage exits or a later mq-tail connects. Fails with
 * EINTR at the deadline, on a stop signal, and after handing over. */
int mq_pipe_pause_briefly(struct mq_pipe_ending *end, struct mq_error *e);

/* end_ancestor.c */

/* Wait for a first stage that is an ancestor, once our output is closed.
 * Returns 0 when it has exited 0 or is presumed to have finished. May
 * detach. */
int mq_pipe_await_ancestor(struct mq_pipe_ending *end, struct mq_error *e);

#endif
