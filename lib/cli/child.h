/* Runs a user's command, without a shell, as a child that we talk to through
 * pipes and then wait for.  For supervised processes, see process.h. */
#ifndef MQ_CLI_CHILD_H
#define MQ_CLI_CHILD_H

#include <sys/types.h>

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Which of the child's standard streams are pipes to us.  Without a pipe, its
 * input is /dev/null and its output is our standard output. */
enum mq_child_pipes {
	MQ_CHILD_INPUT = 1,
	MQ_CHILD_OUTPUT = 2,
	MQ_CHILD_BOTH = MQ_CHILD_INPUT | MQ_CHILD_OUTPUT
};

struct mq_child {
	pid_t pid;	   /* 0 when none is running */
	int input, output; /* our ends of its pipes, or -1 */
};

int mq_child_start(struct mq_child *child, char *const *argv,
    enum mq_child_pipes pipes, struct mq_error *e);

/* Close the child's pipes, and wait for it to exit until a steady-clock
 * deadline.  May return false before the deadline.  Once it has returned true,
 * mq_child_wait does not block. */
bool mq_child_ends_by(struct mq_child *child, int64_t deadline_us);

/* Close the child's pipes and wait for it.  Returns its exit status, or 128
 * plus the signal that killed it, as a shell does; or -1. */
int mq_child_wait(struct mq_child *child, struct mq_error *e);

#endif
