#include "cli/process.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/spawn.h"

int
mq_command_find(struct mq_command *command, char *const *argv,
    struct mq_error *e)
{
	const int code = mq_find_program(argv[0], command->path);

	command->argv = argv;
	if ((code == ENOENT || code == ENAMETOOLONG) && argv[1] == NULL &&
	    strpbrk(argv[0], " \t\n|;<>") != NULL)
		return mq_refuse(e, EX_USAGE,
		    "run \"%.200s\": no such program; no shell is used, so leave out the quotes or put sh -c before them",
		    argv[0]);
	return code == 0 ? 0 : mq_fail(e, code, "run %s", argv[0]);
}

int
mq_process_watch(struct mq_error *e)
{
	sigset_t child;
	int fd;

	(void)sigemptyset(&child);
	(void)sigaddset(&child, SIGCHLD);
	/* If SIGCHLD were ignored, there would be no exit status to collect.
	 * Becoming the reaper of orphans is the only way to learn when the last
	 * process of a group has exited. */
	if (signal(SIGCHLD, SIG_DFL) == SIG_ERR ||
	    sigprocmask(SIG_BLOCK, &child, NULL) == -1 ||
	    prctl(PR_SET_CHILD_SUBREAPER, 1UL) == -1 ||
	    (fd = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK)) == -1)
		return mq_fail(e, errno, "watch for the end of commands");
	return fd;
}

int
mq_process_start(struct mq_process *process, const struct mq_command *command,
    char *const *environment, int input, int output, struct mq_error *e)
{
	const struct mq_spawn job = { MQ_SPAWN_JOB, command->path,
		command->argv, environment, { input, output, -1 } };
	const pid_t pid = mq_spawn(&job);
	const int code = errno;

	if (pid != -1) {
		*process = (struct mq_process){ .pid = pid };
		return 0;
	}
	mq_error_set_errno(e, code, "run %s", command->argv[0]);
	if (code == ENOEXEC)
		mq_error_suffix(e, "; a script must start with #!");
	else if (code == ENOENT && access(command->path, F_OK) == 0)
		mq_error_suffix(e, "; its interpreter is missing");
	return -1;
}

/* Signal the process group, and the process itself if it has left the group.
 * Errors are ignored: they mean that no process is left that we may signal. */
static void
signal_group(const struct mq_process *process, int number)
{
	(void)killpg(process->pid, number);
	if (!process->reaped && getpgid(process->pid) != process->pid)
		(void)kill(process->pid, number);
}

void
mq_process_end(struct mq_process *process, int64_t kill_us)
{
	signal_group(process, SIGTERM);
	process->ending = true;
	process->kill_us = kill_us;
}

void
mq_process_kill(struct mq_process *process)
{
	signal_group(process, SIGKILL);
	process->ending = true;
	process->kill_us = MQ_NEVER;
}

bool
mq_process_check_ended(struct mq_process *process, int64_t now_us)
{
	if (!process->ending || process->kill_us == MQ_NEVER)
		return process->reaped;
	if (process->reaped && killpg(process->pid, 0) == -1)
		return true;
	if (now_us < process->kill_us)
		return false;
	mq_process_kill(process);
	return process->reaped;
}

void
mq_process_describe(const struct mq_process *process, char *text, size_t size)
{
	const int status = process->status;

	if (WIFEXITED(status))
		(void)snprintf(text, size, "exit status %d",
		    WEXITSTATUS(status));
	else
		(void)snprintf(text, size, "killed by signal %d (%s)",
		    WTERMSIG(status), strsignal(WTERMSIG(status)));
}
