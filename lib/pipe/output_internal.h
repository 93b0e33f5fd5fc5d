/* What the files that carry out output.h share. */
#ifndef MQ_PIPE_OUTPUT_INTERNAL_H
#define MQ_PIPE_OUTPUT_INTERNAL_H

#include "pipe/output.h"

static inline bool
mq_follows_pipe_rule(const struct mq_delivery *d)
{
	return d->rule.sink != NULL;
}

/* output_commit.c */

/* Open the sink, with mq_delivery_keep_up as its hook. */
int mq_delivery_open_sink(struct mq_delivery *d, int fd, const char *name,
    struct mq_error *e);

/* Commit and flush whatever is due.  arg is the delivery. */
int mq_delivery_keep_up(void *arg, struct mq_error *e);

/* How much of standard output is known to have been dealt with. */
uint64_t mq_delivery_proven(const struct mq_delivery *d);

/* Note the messages in the output up to that position as done. */
int mq_delivery_retire(struct mq_delivery *d, uint64_t proven,
    struct mq_error *e);

int mq_delivery_commit(struct mq_delivery *d, struct mq_error *e);

/* Is a filter running whose output has yet to end? */
bool mq_delivery_is_filtering(const struct mq_delivery *d);

/* output_command.c */

/* Start the command, unless there is none or it is running. */
int mq_delivery_start_command(struct mq_delivery *d, struct mq_error *e);

/* Wait for the command, and commit its batch if it took all of it well.  rc and
 * *e tell how feeding it has gone. */
int mq_delivery_end_command(struct mq_delivery *d, int rc, struct mq_error *e);

#endif
