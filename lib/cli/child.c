#include "cli/child.h"

#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/spawn.h"

static int
open_pipes(enum mq_child_pipes pipes, int in[2], int out[2])
{
	if ((pipes & MQ_CHILD_OUTPUT) != 0 && pipe2(out, O_CLOEXEC) == -1)
		return -1;
	if ((pipes & MQ_CHILD_INPUT) != 0)
		return pipe2(in, O_CLOEXEC);
	return in[0] = open("/dev/null", O_RDONLY | O_CLOEXEC);
}

static void
close_pipes(struct mq_child *child)
{
	mq_close_fd(&child->input);
	mq_close_fd(&child->output);
}

int
mq_child_start(struct mq_child *child, char *const *argv,
    enum mq_child_pipes pipes, struct mq_error *e)
{
	char path[PATH_MAX];
	int in[2] = { -1, -1 }, out[2] = { -1, -1 };
	int code = mq_find_program(argv[0], path);

	(void)signal(SIGCHLD, SIG_DFL); /* if ignored, there is no status */
	if (code == 0 && open_pipes(pipes, in, out) == -1)
		code = errno;
	if (code == 0) {
		const struct mq_spawn command = { MQ_SPAWN_COMMAND, path, argv,
			environ, { in[0], out[1], -1 } };

		if ((child->pid = mq_spawn(&command)) == -1)
			code = errno;
	}
	mq_close_fd(&in[0]);
	mq_close_fd(&out[1]);
	child->input = in[1];
	child->output = out[0];
	if (code == 0)
		return 0;
	child->pid = 0;
	close_pipes(child);
	return mq_fail(e, code, "run %s", argv[0]);
}

/* Does not reap the child.  An error counts as ended, so that mq_child_wait
 * reports it. */
static bool
has_ended(pid_t pid)
{
	siginfo_t info = { 0 };

	return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) ==
	    -1 ||
	    info.si_pid != 0;
}

bool
mq_child_ends_by(struct mq_child *child, int64_t deadline_us)
{
	const struct timespec left = mq_clock_left(deadline_us);
	sigset_t ending, before;
	bool ended;

	close_pipes(child);
	(void)sigemptyset(&ending);
	(void)sigaddset(&ending, SIGCHLD);
	/* Block SIGCHLD before checking, so that an exit just after the check
	 * is not missed. */
	(void)pthread_sigmask(SIG_BLOCK, &ending, &before);
	ended = has_ended(child->pid) ||
	    (sigtimedwait(&ending, NULL, &left) != -1 && has_ended(child->pid));
	(void)pthread_sigmask(SIG_SETMASK, &before, NULL);
	return ended;
}

int
mq_child_wait(struct mq_child *child, struct mq_error *e)
{
	const pid_t pid = child->pid;
	int status;

	child->pid = 0;
	close_pipes(child);
	while (waitpid(pid, &status, 0) == -1)
		if (errno != EINTR)
			return mq_fail(e, errno, "wait for the command");
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
