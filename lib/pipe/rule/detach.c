#include "pipe/rule/detach.h"

#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/stop.h"

/* Sent by the child to make the original process exit. Its value is the signal
 * to die of, or 0 to exit 0. */
#define DETACH_SIGNAL SIGRTMIN

static pid_t original_pid;
static bool detached;

/* The rest of the original process's life: forward signals to the child, and
 * exit when the child exits or detaches. */
static _Noreturn void
relay_signals_and_exit(pid_t child, const sigset_t *signals)
{
	siginfo_t info;
	int status;

	closefrom(STDIN_FILENO);
	for (;;) {
		if (sigwaitinfo(signals, &info) == -1)
			continue;
		if (info.si_signo == DETACH_SIGNAL && info.si_pid == child) {
			status = W_EXITCODE(0, info.si_value.sival_int);
			break;
		}
		if (info.si_signo != SIGCHLD)
			(void)kill(child, info.si_signo);
		else if (waitpid(child, &status, WNOHANG) == child)
			break;
	}
	if (WIFEXITED(status))
		_exit(WEXITSTATUS(status));
	(void)sigprocmask(SIG_UNBLOCK, signals, NULL);
	mq_stop_die(WTERMSIG(status));
}

int
mq_detach_prepare(struct mq_error *e)
{
	const int passed[] = { SIGINT, SIGTERM, SIGHUP, SIGCHLD,
		DETACH_SIGNAL };
	const pid_t self = getpid();
	sigset_t signals, before;
	pid_t child;

	(void)sigemptyset(&signals);
	for (size_t i = 0; i < MQ_COUNT(passed); i++)
		(void)sigaddset(&signals, passed[i]);
	(void)signal(SIGCHLD, SIG_DFL); /* ignoring it would lose the status */
	(void)sigprocmask(SIG_BLOCK, &signals, &before);
	if ((child = fork()) > 0)
		relay_signals_and_exit(child, &signals);
	(void)sigprocmask(SIG_SETMASK, &before, NULL);
	if (child == -1 || prctl(PR_SET_PDEATHSIG, SIGKILL) == -1)
		return mq_fail(e, errno, "start a second process");
	if (getppid() != self)
		mq_stop_die(SIGKILL);
	original_pid = self;
	return 0;
}

pid_t
mq_detach_original_pid(void)
{
	return original_pid != 0 ? original_pid : getpid();
}

bool
mq_can_detach(void)
{
	return original_pid != 0;
}

bool
mq_is_detached(void)
{
	return detached;
}

int
mq_close_inherited(const struct mq_open_file *only, struct mq_error *e)
{
	struct mq_buf files = { 0 };
	int null = open("/dev/null", O_RDWR | O_CLOEXEC), rc = null;

	mq_inherited_files(&files);
	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&files, struct mq_open_file) && rc != -1; i++) {
		const struct mq_open_file *const file = &MQ_BUF_ITEMS(&files,
		    struct mq_open_file)[i];

		if (file->type != S_IFREG &&
		    (only == NULL || mq_is_same_file(file, only)))
			rc = dup2(null, file->fd);
	}
	rc = rc == -1 ? mq_fail(e, errno, "close inherited pipes") :
			mq_buf_check(&files, e);
	mq_close_fd(&null);
	mq_buf_free(&files);
	return rc;
}

int
mq_detach(struct mq_error *e)
{
	const union sigval value = { .sival_int = mq_stop_signal() };

	/* A reader of any inherited pipe may be waiting for end of file. */
	if (mq_close_inherited(NULL, e) == -1)
		return -1;
	if (mq_can_detach() && !detached &&
	    (prctl(PR_SET_PDEATHSIG, 0) == -1 ||
		sigqueue(original_pid, DETACH_SIGNAL, value) == -1))
		return mq_fail(e, errno, "detach");
	detached = true;
	return 0;
}
