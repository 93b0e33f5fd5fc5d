#include "client/subprocess.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <paths.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/spawn.h"
#include "base/text.h"

#define GRACE_US MQ_SECOND /* before SIGTERM, and again before SIGKILL */
#define ERROR_LINE_MAX 512

#define SHELL_CANNOT_RUN 126
#define SHELL_NOT_FOUND 127
#define SSH_FAILED 255

static int
make_pair(int *ours, int *theirs)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == -1)
		return -1;
	*ours = ends[0];
	*theirs = ends[1];
	return fcntl(*ours, F_SETFL, O_NONBLOCK);
}

/* Each direction has its own socket.  With a shared one, the server in
 * "mq-serve --stdio | pv" would make pv's output non-blocking along with its
 * own input. */
int
mq_subprocess_start(struct mq_transport *link, const char *const *argv,
    struct mq_error *e)
{
	int errors = memfd_create("mq-helper-errors", MFD_CLOEXEC);
	struct mq_stream ours = { -1, .out = -1 }, theirs = ours;
	pid_t pid = -1;

	if (errors != -1 && fcntl(errors, F_SETFL, O_APPEND) == 0 &&
	    make_pair(&ours.in, &theirs.out) == 0 &&
	    make_pair(&ours.out, &theirs.in) == 0)
		pid = mq_spawn(&(struct mq_spawn){ MQ_SPAWN_TRANSPORT,
		    _PATH_BSHELL, mq_unconst(argv), environ,
		    { theirs.in, theirs.out, errors } });
	mq_close_fd(&theirs.in);
	mq_close_fd(&theirs.out);
	if (pid == -1) {
		mq_close_fd(&ours.in);
		mq_close_fd(&ours.out);
		mq_close_fd(&errors);
		return mq_fail(e, errno, "start a helper");
	}
	link->stream = ours;
	link->helper = pid;
	link->helper_errors = errors;
	return 0;
}

/* Wait up to GRACE_US for the process, and return whether it has ended.
 * *status is unchanged if the kernel kept none, as when SIGCHLD is ignored. */
static bool
ends_in_grace(pid_t pid, int *status)
{
	const int64_t deadline_us = mq_clock_steady_us() + GRACE_US;
	struct pollfd ended = { .fd = pidfd_open(pid, 0), .events = POLLIN };
	pid_t found;

	while ((found = waitpid(pid, status, WNOHANG)) == 0 &&
	    mq_clock_steady_us() < deadline_us &&
	    mq_poll(&ended, 1, deadline_us) != -1)
		continue;
	mq_close_fd(&ended.fd);
	return found != 0;
}

static void
end_by_force(pid_t pid)
{
	if ((kill(pid, SIGTERM) == 0 && ends_in_grace(pid, NULL)) ||
	    kill(pid, SIGKILL) == -1)
		return;
	while (waitpid(pid, NULL, 0) == -1 && errno == EINTR)
		continue;
}

/* The last line of standard error that is not blank; empty if there is none. */
static struct mq_bytes
last_error_line(int errors, uint8_t tail[ERROR_LINE_MAX])
{
	struct mq_bytes text;
	const uint8_t *newline;
	struct stat st;
	ssize_t size;

	if (fstat(errors, &st) == -1 ||
	    (size = mq_read_at(errors, tail, ERROR_LINE_MAX,
		 mq_max((uint64_t)st.st_size, ERROR_LINE_MAX) -
		     ERROR_LINE_MAX)) <= 0)
		return mq_bytes_of("");
	text = mq_trimmed(mq_bytes_at(tail, (size_t)size));
	if ((newline = memrchr(text.data, '\n', text.size)) == NULL)
		return text;
	return mq_bytes_at(newline + 1,
	    (size_t)(text.data + text.size - newline - 1));
}

/* ssh exits with 255 for every failure, so recognize refused logins by their
 * text.  Retrying those would only prompt again, or get us banned. */
static bool
is_ssh_denial(const char *line)
{
	return strstr(line, "Permission denied") != NULL ||
	    strstr(line, "Too many authentication failures") != NULL ||
	    strstr(line, "Host key verification failed") != NULL;
}

static int
status_for_exit(int exit_code, const char *line)
{
	switch (exit_code) {
	case EX_USAGE:
	case EX_DATAERR:
	case EX_NOINPUT:
	case EX_NOPERM:
	case EX_CONFIG:
		return exit_code;
	case SHELL_CANNOT_RUN:
	case SHELL_NOT_FOUND:
		return EX_CONFIG;
	case SSH_FAILED:
		return is_ssh_denial(line) ? EX_NOPERM : EX_UNAVAILABLE;
	default:
		return EX_UNAVAILABLE;
	}
}

static int
check_exit(int status, int errors, struct mq_error *e)
{
	uint8_t tail[ERROR_LINE_MAX];
	struct mq_bytes line;

	/* SIGPIPE only means that we closed the connection. */
	if (status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGPIPE))
		return 0;
	if (WIFSIGNALED(status))
		return mq_refuse(e, EX_UNAVAILABLE, "the helper died: %s",
		    strsignal(WTERMSIG(status)));
	if ((line = last_error_line(errors, tail)).size > 0)
		mq_error_set(e, 0, 0, "%.*s", MQ_BYTES_ARG(line));
	else
		mq_error_set(e, 0, 0, "the helper exited with status %d",
		    WEXITSTATUS(status));
	e->status = status_for_exit(WEXITSTATUS(status), e->what);
	return -1;
}

int
mq_subprocess_end(struct mq_transport *link, struct mq_error *e)
{
	int status = 0, rc = 0;

	if (ends_in_grace(link->helper, &status))
		rc = check_exit(status, link->helper_errors, e);
	else
		end_by_force(link->helper);
	link->helper = 0;
	mq_close_fd(&link->helper_errors);
	return rc;
}

const char *
mq_sibling_program(const char *name, char path[PATH_MAX])
{
	const size_t room = strlen(name) + 1;
	const ssize_t size = readlink("/proc/self/exe", path, PATH_MAX - room);
	char *const slash = size > 0 ? memrchr(path, '/', (size_t)size) : NULL;

	if (slash == NULL)
		return name;
	memcpy(slash + 1, name, room);
	return access(path, X_OK) == 0 ? path : name;
}
