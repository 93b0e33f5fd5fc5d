/* Processes under supervision.  Each leads a process group, so that it can be
 * ended with all that it has started, and each is killed if we die. */
#ifndef MQ_CLI_PROCESS_H
#define MQ_CLI_PROCESS_H

#include <sys/types.h>

#include <limits.h>

#include "base/bytes.h"
#include "base/error.h"

struct mq_command {
	char *const *argv;
	char path[PATH_MAX];
};

/* All zeros is no process. */
struct mq_process {
	pid_t pid;
	bool reaped; /* for whoever waits to set, with the status */
	int status;
	bool ending;
	int64_t kill_us; /* while ending: when SIGKILL is due, or MQ_NEVER */
};

/* Look for argv[0] in PATH, once for all its runs. */
int mq_command_find(struct mq_command *command, char *const *argv,
    struct mq_error *e);

/* Call this first.  Returns a signalfd that is readable when there may be a
 * child to reap; orphans of our processes become our children too. */
int mq_process_watch(struct mq_error *e);

/* Run the command, never through a shell.  An output of -1 leaves it ours. */
int mq_process_start(struct mq_process *process,
    const struct mq_command *command, char *const *environment, int input,
    int output, struct mq_error *e);

/* Send the group SIGTERM, and have SIGKILL follow at a steady time. */
void mq_process_end(struct mq_process *process, int64_t kill_us);
void mq_process_kill(struct mq_process *process);

/* Send SIGKILL if it is due.  True once the process is reaped and, if it was
 * being ended, the rest of its group is gone or killed. */
bool mq_process_tend(struct mq_process *process, int64_t now_us);

/* How a reaped one ended, such as "exit status 3". */
void mq_process_describe(const struct mq_process *process, char *text,
    size_t size);

#endif
