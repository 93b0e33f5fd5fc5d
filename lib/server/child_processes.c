#include "server/child_processes.h"

#include <sys/prctl.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"

/* The wait after SIGTERM, and again after SIGKILL. */
#define GRACE_US (5 * MQ_SECOND)

struct child {
	pid_t pid;
	enum mq_child_role role;
};

static void
init_child(struct mq_child_processes *b, pid_t parent)
{
	if (prctl(PR_SET_PDEATHSIG, SIGTERM) == -1 || getppid() != parent)
		_exit(EX_OSERR);
	for (size_t i = 0; i < b->seated; i++)
		mq_close_fd(&b->lobby[i].fd);
}

pid_t
mq_child_processes_fork(struct mq_child_processes *b, enum mq_child_role role,
    int *seat_fd, struct mq_error *e)
{
	const pid_t parent = getpid();
	struct child child = { -1, role };
	int ends[2] = { -1, -1 };

	/* Reserve the entry first: a child that we could not record would never
	 * be stopped. */
	if (mq_buf_room(&b->children, sizeof(child)) == NULL) {
		b->children.failed = false;
		return mq_fail(e, ENOMEM, "start a process");
	}
	if (seat_fd == NULL || pipe2(ends, O_CLOEXEC) == 0)
		child.pid = fork();
	if (child.pid == 0) {
		init_child(b, parent);
		mq_close_fd(&ends[0]);
		if (seat_fd != NULL)
			*seat_fd = ends[1];
		return 0;
	}
	mq_close_fd(&ends[1]);
	if (child.pid == -1) {
		mq_close_fd(&ends[0]);
		return mq_fail(e, errno, "start a process");
	}
	mq_buf_add(&b->children, &child, sizeof(child));
	b->count[role]++;
	if (seat_fd != NULL) {
		b->lobby[b->seated++] = (struct mq_lobby_seat){ child.pid,
			ends[0] };
		b->moved_us = mq_clock_steady_us();
	}
	return child.pid;
}

static void
free_seat(struct mq_child_processes *b, size_t i)
{
	mq_close_fd(&b->lobby[i].fd);
	b->lobby[i] = b->lobby[--b->seated];
}

/* Remove a dead child from the lists.  Returns false if we did not start it,
 * which happens because the first process of a container inherits orphans. */
static bool
remove_child(struct mq_child_processes *b, struct mq_child_exit *child_exit)
{
	struct child *const all = MQ_BUF_ITEMS(&b->children, struct child);
	const size_t count = MQ_BUF_COUNT(&b->children, struct child);

	for (size_t i = b->seated; i-- > 0;)
		if (b->lobby[i].pid == child_exit->pid)
			free_seat(b, i);
	for (size_t i = 0; i < count; i++) {
		if (all[i].pid != child_exit->pid)
			continue;
		child_exit->role = all[i].role;
		b->count[child_exit->role]--;
		all[i] = all[count - 1];
		b->children.size -= sizeof(*all);
		return true;
	}
	return false;
}

bool
mq_child_processes_reap(struct mq_child_processes *b,
    struct mq_child_exit *child_exit)
{
	while ((child_exit->pid = waitpid(-1, &child_exit->status, WNOHANG)) >
	    0)
		if (remove_child(b, child_exit))
			return true;
	return false;
}

/* A child keeps its pid until we reap it, so kill(2) cannot hit another
 * process. */
void
mq_child_processes_signal(const struct mq_child_processes *b, int number)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&b->children, struct child); i++)
		(void)kill(MQ_BUF_ITEMS(&b->children, struct child)[i].pid,
		    number);
}

void
mq_lobby_watch(const struct mq_child_processes *b, struct pollfd *fds)
{
	for (size_t i = 0; i < b->seated; i++)
		fds[i] = (struct pollfd){ .fd = b->lobby[i].fd };
}

void
mq_lobby_update(struct mq_child_processes *b, const struct pollfd *fds)
{
	for (size_t i = b->seated; i-- > 0;)
		if (fds[i].revents != 0)
			free_seat(b, i);
}

void
mq_lobby_clear(struct mq_child_processes *b)
{
	for (size_t i = 0; i < b->seated; i++)
		(void)kill(b->lobby[i].pid, SIGTERM);
	b->moved_us = mq_clock_steady_us();
}

/* Signal all children, and wait up to GRACE_US for them.  Returns how many are
 * left. */
static size_t
signal_and_wait(struct mq_child_processes *b, int number)
{
	const int64_t deadline_us = mq_clock_steady_us() + GRACE_US;
	struct mq_child_exit child_exit;
	sigset_t ending;

	(void)sigemptyset(&ending);
	(void)sigaddset(&ending, SIGCHLD);
	mq_child_processes_signal(b, number);
	while (b->children.size > 0) {
		const struct timespec left = mq_clock_left(deadline_us);

		if (!mq_child_processes_reap(b, &child_exit) &&
		    sigtimedwait(&ending, NULL, &left) == -1 && errno != EINTR)
			break;
	}
	return MQ_BUF_COUNT(&b->children, struct child);
}

size_t
mq_child_processes_end(struct mq_child_processes *b)
{
	const size_t stubborn = signal_and_wait(b, SIGTERM);

	(void)signal_and_wait(b, SIGKILL);
	mq_buf_free(&b->children);
	return stubborn;
}
