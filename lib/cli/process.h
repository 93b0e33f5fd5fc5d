/* Supervised processes, such as mq-work's jobs.  Each leads its own process
 * group, so that it can be killed together with its descendants, and each is
 * killed if we die. */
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

/* A zeroed struct means that there is no process. */
struct mq_process {
	pid_t pid;
	bool reaped; /* the caller sets this and status after waitpid */
	int status;
	bool ending;
	int64_t kill_us; /* if ending: when to send SIGKILL, or MQ_NEVER */
};

/* Search PATH for argv[0], once for all runs of the command. */
int mq_command_find(struct mq_command *command, char *const *argv,
    struct mq_error *e);

/* Call this before starting any process.  Returns a signalfd that is readable
 * when there may be a child to reap.  Orphaned descendants of the processes
 * become our children too. */
int mq_process_watch(struct mq_error *e);

/* Start the command, without a shell.  If output is -1, the process inherits
 * our standard output. */
int mq_process_start(struct mq_process *process,
    const struct mq_command *command, char *const *environment, int input,
    int output, struct mq_error *e);

/* Send SIGTERM to the process group.  mq_process_check_ended follows it with
 * SIGKILL at kill_us, a steady-clock time. */
void mq_process_end(struct mq_process *process, int64_t kill_us);
void mq_process_kill(struct mq_process *process);

/* Send SIGKILL if it is due.  Returns true once the process has been reaped
 * and, if it was being ended, the rest of its group has exited or been
 * killed. */
bool mq_process_check_ended(struct mq_process *process, int64_t now_us);

/* Describe how a reaped process ended, such as "exit status 3". */
void mq_process_describe(const struct mq_process *process, char *text,
    size_t size);

#endif
