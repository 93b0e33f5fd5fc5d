/* What the files that carry out end.h share. */
#ifndef MQ_PIPE_RULE_END_INTERNAL_H
#define MQ_PIPE_RULE_END_INTERNAL_H

#include "pipe/rule/end.h"

/* Most stages exit within so long of the end of their input. */
#define MQ_EXIT_US (20 * MQ_MS)

struct mq_stage_ending {
	int hold; /* a write end of its pipe, which we keep open; or -1 */
	bool input_ended;
	bool left_early; /* its reader went before the end of its input */
	int64_t rest_us; /* since when it has been at rest; or 0 */
};

struct mq_pipe_ending {
	struct mq_pipe_rule *rule;
	struct mq_pipeline *pipeline;
	bool may_leave_early; /* as given to mq_pipe_end */
	int64_t deadline_us;

	struct mq_stage_ending stages[MQ_STAGES_MAX];
	uint64_t awaited;    /* a bit for each stage whose exit is waited for */
	bool proven_at_rest; /* prompt stages had dealt with the last message */
	int64_t event_us;    /* when a stage's input last ended */
	uint64_t activity;   /* a sum of the stages' counters */
	int64_t activity_us; /* when that last changed */
	int unread_fd;	   /* a read end of our own pipe, if input lies there */
	int64_t unread_us; /* when input was last seen there */

	bool called;	  /* a later mq-tail was waiting at the last pause */
	bool handed_over; /* it has taken our place */
	bool came_back;	  /* it was started by the ancestor that read from us */
};

/* end_exits.c */

/* Judge the exits so far, and mark the stages that are finished. */
int mq_pipe_check_exits(struct mq_pipe_ending *end, struct mq_error *e);

/* Fail with EPIPE. */
int mq_pipe_reader_gone(struct mq_error *e);

/* end_hold.c */

void mq_pipe_hold_inputs(struct mq_pipe_ending *end);
bool mq_pipe_holds_any(const struct mq_pipe_ending *end);
void mq_pipe_end_input(struct mq_pipe_ending *end, size_t index);

/* After a sample: end that stage's input if its turn has come. */
void mq_pipe_release_if_due(struct mq_pipe_ending *end, size_t index);

/* end_wait.c */

/* Returns 1 if the stages that matter and have not finished are at rest. */
int mq_pipe_sample_ending(struct mq_pipe_ending *end, struct mq_error *e);

/* Sleep a little, or until there is news.  It fails with EINTR at the deadline,
 * on a stop signal, and on handing over. */
int mq_pipe_pause_briefly(struct mq_pipe_ending *end, struct mq_error *e);

/* end_ancestor.c */

/* The first stage is an ancestor, and our output is closed.  Returns 0 once
 * that has exited 0, or is taken to have finished.  It may detach. */
int mq_pipe_await_ancestor(struct mq_pipe_ending *end, struct mq_error *e);

#endif
