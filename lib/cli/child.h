/* Running a user's command, with no shell. */
#ifndef MQ_CLI_CHILD_H
#define MQ_CLI_CHILD_H

#include <sys/types.h>

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Which of its standard files are pipes to us.  Otherwise its input is
 * /dev/null, and its output is ours. */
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

/* Close its pipes, and say whether it has ended by the steady deadline.  It may
 * give up sooner; once it is true, mq_child_wait does not block. */
bool mq_child_ends_by(struct mq_child *child, int64_t deadline_us);

/* Close its pipes, wait for it, and return its status as a shell would. */
int mq_child_wait(struct mq_child *child, struct mq_error *e);

#endif
