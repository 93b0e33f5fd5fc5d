/* Run a command for one message. The body is its standard input, and the other
 * fields are in its environment. */
#ifndef MQ_WORK_JOB_H
#define MQ_WORK_JOB_H

#include "cli/process.h"
#include "mq.h"

/* A job's environment, reused from one job to the next. Starts zeroed. */
struct mq_environment {
	struct mq_buf entries; /* char *: the inherited, then the job's */
	size_t inherited_bytes;
	struct mq_buf text; /* the job's entries, each ending in NUL */
	bool warned;
};

/* Start the command for one message. Never waits for it to read. */
int mq_job_start(struct mq_process *process, const struct mq_command *command,
    struct mq_environment *env, const struct mq_job *job, struct mq_error *e);

/* Refuse a command with a {} that the user probably expects to be replaced by
 * the body, as xargs and parallel would do. */
int mq_job_check_command(char *const *argv, struct mq_error *e);

void mq_environment_free(struct mq_environment *env);

#endif
