/* posix_spawn can neither ignore a signal nor ask for one on the parent's
 * death, and fork would copy the page tables for every job.  So this file does
 * what posix_spawn does inside: the child shares our memory, and the calling
 * thread sleeps until the child has called execve. */
#include "base/spawn.h"

#include <sys/prctl.h>

#include <errno.h>
#include <fcntl.h>
#include <paths.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sysexits.h>

#include "base/io.h"

#define STACK_BYTES (32 * MQ_KIB)

/* ThreadSanitizer takes every clone for a fork, and has the child ignore locks.
 * This child shares our memory, so the calling thread would go on ignoring
 * them.  glibc's other name for the function is not intercepted. */
#ifdef __SANITIZE_THREAD__
extern __typeof__(clone) __clone;
#define clone __clone
#endif

struct launch {
	const struct mq_spawn *spawn;
	pid_t parent;
	unsigned long death_signal; /* 0 for none */
	sigset_t mask;
	int code; /* the errno of the child's failure */
};

/* Returns 0 if the file could be run, or else an errno. */
static int
try_path(struct mq_bytes directory, const char *name, char path[PATH_MAX])
{
	struct stat st;
	const int size = snprintf(path, PATH_MAX, "%.*s%s%s",
	    MQ_BYTES_ARG(directory), directory.size > 0 ? "/" : "", name);

	if (size < 0 || size >= PATH_MAX)
		return ENAMETOOLONG;
	if (stat(path, &st) == -1 ||
	    faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) == -1)
		return errno;
	return S_ISREG(st.st_mode) ? 0 : EACCES;
}

int
mq_find_program(const char *name, char path[PATH_MAX])
{
	const char *list = getenv("PATH");
	int code = ENOENT;

	if (name[0] == '\0' || strchr(name, '/') != NULL)
		return try_path(mq_bytes_of(""), name, path);
	for (list = list != NULL ? list : _PATH_DEFPATH;; list++) {
		const size_t size = strcspn(list, ":");
		const int found = try_path(mq_bytes_at(list, size), name, path);

		if (found == 0)
			return 0;
		if (found == EACCES)
			code = found;
		list += size;
		if (*list == '\0')
			return code;
	}
}

/* No handler of ours may run in the child, where it would change our memory.
 * The library starts transports, so any signal may have a handler there. */
static void
reset_signals(enum mq_spawn_kind kind)
{
	static const int caught[] = { SIGHUP, SIGINT, SIGTERM };

	if (kind == MQ_SPAWN_TRANSPORT) {
		for (int n = 1; n < NSIG; n++)
			(void)signal(n,
			    n == SIGINT || n == SIGHUP ? SIG_IGN : SIG_DFL);
		return;
	}
	/* A signal that was ignored, as under nohup, stays so.  SIG_IGN also
	 * drops a pending signal meant for the group that a job has left. */
	for (size_t i = 0; i < MQ_COUNT(caught); i++) {
		const sighandler_t old = signal(caught[i],
		    kind == MQ_SPAWN_JOB ? SIG_IGN : SIG_DFL);

		(void)signal(caught[i], old == SIG_IGN ? SIG_IGN : SIG_DFL);
	}
	(void)signal(SIGPIPE, SIG_DFL);
	(void)signal(SIGXFSZ, SIG_DFL);
}

static int
prepare_child(const struct launch *launch)
{
	const struct mq_spawn *const spawn = launch->spawn;

	if (spawn->kind == MQ_SPAWN_JOB && setpgid(0, 0) == -1)
		return -1;
	/* If the parent died before prctl, the signal will never come. */
	if (launch->death_signal != 0 &&
	    (prctl(PR_SET_PDEATHSIG, launch->death_signal) == -1 ||
		getppid() != launch->parent))
		return -1;
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (spawn->fds[fd] != -1 && dup2(spawn->fds[fd], fd) == -1)
			return -1;
	if (spawn->kind == MQ_SPAWN_TRANSPORT)
		closefrom(STDERR_FILENO + 1);
	reset_signals(spawn->kind);
	return sigprocmask(SIG_SETMASK, &launch->mask, NULL);
}

/* AddressSanitizer marks a function's stack and clears the marks on return.
 * After execve there is no return, so they would stay in the parent. */
__attribute__((__no_sanitize_address__)) static int
run_child(void *arg)
{
	struct launch *const launch = arg;

	if (prepare_child(launch) == 0)
		(void)execve(launch->spawn->path, launch->spawn->argv,
		    launch->spawn->environment);
	launch->code = errno;
	return EX_OSERR;
}

pid_t
mq_spawn(const struct mq_spawn *spawn)
{
	alignas(max_align_t) uint8_t stack[STACK_BYTES];
	struct launch launch = { .spawn = spawn, .parent = getpid() };
	sigset_t all, before;
	pid_t pid;

	/* The kernel sends the death signal when the calling thread ends, and a
	 * connection may outlive the thread that made it. */
	if (spawn->kind == MQ_SPAWN_TRANSPORT && gettid() == launch.parent)
		launch.death_signal = SIGTERM;
	else if (spawn->kind == MQ_SPAWN_JOB)
		launch.death_signal = SIGKILL;
	(void)sigfillset(&all);
	(void)pthread_sigmask(SIG_SETMASK, &all, &before);
	(void)sigemptyset(&launch.mask);
	if (spawn->kind == MQ_SPAWN_COMMAND)
		launch.mask = before;
	pid = clone(run_child, stack + sizeof(stack),
	    CLONE_VM | CLONE_VFORK | SIGCHLD, &launch);
	if (pid == -1)
		launch.code = errno;
	else if (launch.code != 0)
		(void)waitpid(pid, NULL, 0);
	(void)pthread_sigmask(SIG_SETMASK, &before, NULL);
	errno = launch.code;
	return launch.code == 0 ? pid : -1;
}
