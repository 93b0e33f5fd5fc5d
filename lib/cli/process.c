/* posix_spawn cannot ask for a signal on the parent's death, and fork would
 * copy page tables for every job.  So this does what posix_spawn does inside:
 * the child borrows our memory, and we sleep until it has called execve. */
#include "cli/process.h"

#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <paths.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

#define STACK_BYTES (64 * MQ_KIB)

struct launch {
	const struct mq_command *command;
	char *const *environment;
	int input, output;
	pid_t parent;
	int code; /* the errno of the child's failure */
};

/* Returns 0 if the file could be run, or else an errno. */
static int
try_path(struct mq_command *command, struct mq_bytes directory)
{
	struct stat st;
	const int size = snprintf(command->path, sizeof(command->path),
	    "%.*s%s%s", MQ_BYTES_ARG(directory), directory.size > 0 ? "/" : "",
	    command->argv[0]);

	if (size < 0 || (size_t)size >= sizeof(command->path))
		return ENAMETOOLONG;
	if (stat(command->path, &st) == -1 ||
	    faccessat(AT_FDCWD, command->path, X_OK, AT_EACCESS) == -1)
		return errno;
	return S_ISREG(st.st_mode) ? 0 : EACCES;
}

static int
search_path(struct mq_command *command)
{
	const char *list = getenv("PATH");
	int code = ENOENT;

	for (list = list != NULL ? list : _PATH_DEFPATH;; list++) {
		const size_t size = strcspn(list, ":");
		const int found = try_path(command, mq_bytes_at(list, size));

		if (found == 0)
			return 0;
		if (found == EACCES)
			code = found;
		list += size;
		if (*list == '\0')
			return code;
	}
}

int
mq_command_find(struct mq_command *command, char *const *argv,
    struct mq_error *e)
{
	int code;

	command->argv = argv;
	if (argv[0][0] == '\0' || strchr(argv[0], '/') != NULL)
		code = try_path(command, mq_bytes_of(""));
	else
		code = search_path(command);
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
	/* If the signal were ignored there would be no status.  And only as the
	 * reaper of orphans do we hear when a group has lost its last. */
	if (signal(SIGCHLD, SIG_DFL) == SIG_ERR ||
	    sigprocmask(SIG_BLOCK, &child, NULL) == -1 ||
	    prctl(PR_SET_CHILD_SUBREAPER, 1UL) == -1 ||
	    (fd = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK)) == -1)
		return mq_fail(e, errno, "watch for the end of commands");
	return fd;
}

/* Our handlers must not run in the child, on our memory.  Ignoring a signal
 * first also drops one that was meant for the group that it has just left. */
static int
reset_signals(void)
{
	static const int caught[] = { SIGHUP, SIGINT, SIGTERM };
	sigset_t none;

	for (size_t i = 0; i < MQ_COUNT(caught); i++)
		if (signal(caught[i], SIG_IGN) != SIG_IGN)
			(void)signal(caught[i], SIG_DFL);
	(void)signal(SIGPIPE, SIG_DFL);
	(void)signal(SIGXFSZ, SIG_DFL);
	(void)sigemptyset(&none);
	return sigprocmask(SIG_SETMASK, &none, NULL);
}

/* The child.  If we died before it asked to be told, it has another parent.
 * It does not return to clear the marks that a sanitizer puts on its stack. */
__attribute__((__no_sanitize_address__)) static int
become_command(void *arg)
{
	struct launch *const launch = arg;

	if (setpgid(0, 0) == 0 &&
	    prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL) == 0 &&
	    getppid() == launch->parent &&
	    dup2(launch->input, STDIN_FILENO) != -1 &&
	    (launch->output == -1 ||
		dup2(launch->output, STDOUT_FILENO) != -1) &&
	    reset_signals() == 0)
		(void)execve(launch->command->path, launch->command->argv,
		    launch->environment);
	launch->code = errno;
	return EX_OSERR;
}

int
mq_process_start(struct mq_process *process, const struct mq_command *command,
    char *const *environment, int input, int output, struct mq_error *e)
{
	static alignas(max_align_t) uint8_t stack[STACK_BYTES];
	struct launch launch = { command, environment, input, output, getpid(),
		0 };
	sigset_t all, before;
	pid_t pid;

	(void)sigfillset(&all);
	if (sigprocmask(SIG_SETMASK, &all, &before) == -1)
		return mq_fail(e, errno, "run %s", command->argv[0]);
	pid = clone(become_command, stack + sizeof(stack),
	    CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
	if (pid == -1)
		launch.code = errno;
	else if (launch.code != 0)
		(void)waitpid(pid, NULL, 0); /* it has told us all */
	(void)sigprocmask(SIG_SETMASK, &before, NULL);
	if (launch.code == 0) {
		*process = (struct mq_process){ .pid = pid };
		return 0;
	}
	mq_error_set_errno(e, launch.code, "run %s", command->argv[0]);
	if (launch.code == ENOEXEC)
		mq_error_suffix(e, "; a script must start with #!");
	else if (launch.code == ENOENT && access(command->path, F_OK) == 0)
		mq_error_suffix(e, "; its interpreter is missing");
	return -1;
}

/* A failure means that nobody is left whom we may signal. */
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
mq_process_tend(struct mq_process *process, int64_t now_us)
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
