/* The functions shared by output.c, output_commit.c and output_command.c. */
#ifndef MQ_PIPE_OUTPUT_INTERNAL_H
#define MQ_PIPE_OUTPUT_INTERNAL_H

#include "pipe/output.h"

static inline bool
mq_follows_pipe_rule(const struct mq_output_loop *loop)
{
	return loop->rule.sink != NULL;
}

/* output_commit.c */

/* Open the sink, with mq_output_do_due_work as its hook. */
int mq_output_open_sink(struct mq_output_loop *loop, int fd, const char *name,
    struct mq_error *e);

/* Do the periodic work: tell the group that we are alive, read the filter's
 * output, and commit and flush if due. arg is the struct mq_output_loop. */
int mq_output_do_due_work(void *arg, struct mq_error *e);

/* Return the position up to which standard output is known to be finished. */
uint64_t mq_output_proven(const struct mq_output_loop *loop);

/* Tell the consumer that the messages up to output position proven are done. */
int mq_output_mark_done(struct mq_output_loop *loop, uint64_t proven,
    struct mq_error *e);

/* Commit what has been marked done, with the filter's output if there is
 * any. */
int mq_output_commit(struct mq_output_loop *loop, struct mq_error *e);

/* Is a filter running whose output has not yet ended? */
bool mq_output_is_filtering(const struct mq_output_loop *loop);

/* output_command.c */

/* Start the command, unless there is none or it is already running. */
int mq_output_start_command(struct mq_output_loop *loop, struct mq_error *e);

/* End the command's input and wait for it. Commits the batch if the command
 * read all of it and exited 0. rc and *e give the result of writing to it. */
int mq_output_end_command(struct mq_output_loop *loop, int rc,
    struct mq_error *e);

#endif
