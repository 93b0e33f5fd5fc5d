/* A command run for one message: the body is its input, and the rest is in its
 * environment. */
#ifndef MQ_WORK_JOB_H
#define MQ_WORK_JOB_H

#include "cli/process.h"
#include "mq.h"

/* What is kept from one job to the next.  All zeros to begin. */
struct mq_environment {
	struct mq_buf entries; /* char *: those inherited, then the job's */
	size_t inherited_bytes;
	struct mq_buf text; /* of the job's, a NUL after each */
	bool warned;
};

/* It never waits for the command to read. */
int mq_job_start(struct mq_process *process, const struct mq_command *command,
    struct mq_environment *env, const struct mq_job *job, struct mq_error *e);

/* Refuse a command with a {} that its user expects to be replaced by the body,
 * as xargs and parallel would. */
int mq_job_check_command(char *const *argv, struct mq_error *e);

void mq_environment_free(struct mq_environment *env);

#endif
