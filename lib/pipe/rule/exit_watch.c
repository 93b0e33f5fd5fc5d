#include "pipe/rule/exit_watch.h"

#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"

/* A pager catches Ctrl-Z, and then stops itself within this time. */
#define STOP_US (500 * MQ_MS)

#define WATCHERS_US MQ_SECOND /* see open_lock */

/* The kernel's struct pidfd_info, which older headers lack. */
struct process_info {
	uint64_t mask;
	uint32_t unused[13];
	int32_t exit_status;
};

#define GET_INFO _IOWR(0xFF, 11, struct process_info)
#define INFO_EXIT (UINT64_C(1) << 3)

/* Does the kernel report exit statuses through a pidfd? Linux 6.13 and 6.14
 * accept the ioctl but never give a status, so check the version too. */
static bool
pidfd_has_status(int pidfd)
{
	struct process_info info = { 0 };
	struct utsname system;

	return ioctl(pidfd, GET_INFO, &info) == 0 && uname(&system) == 0 &&
	    strverscmp(system.release, "6.15") >= 0;
}

static void
wake_on(const struct mq_exit_watch *watch, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events };

	/* If this fails, the next update just comes later. */
	(void)epoll_ctl(watch->event_fd, EPOLL_CTL_ADD, fd, &event);
}

/* Attach to pid with ptrace. Job control signals are read from the signalfd
 * along with SIGCHLD; stop_with_job says why. */
static bool
start_tracing(struct mq_exit_watch *watch, pid_t pid)
{
	const int numbers[] = { SIGCHLD, SIGTSTP, SIGTTIN, SIGTTOU };
	sigset_t signals;

	if (watch->signal_fd == -1) {
		(void)sigemptyset(&signals);
		for (size_t i = 0; i < MQ_COUNT(numbers); i++)
			(void)sigaddset(&signals, numbers[i]);
		if ((watch->signal_fd = signalfd(-1, &signals,
			 SFD_CLOEXEC | SFD_NONBLOCK)) == -1 ||
		    pthread_sigmask(SIG_BLOCK, &signals, NULL) != 0)
			return false;
		wake_on(watch, watch->signal_fd, EPOLLIN);
	}
	return ptrace(PTRACE_SEIZE, pid, NULL, NULL) == 0;
}

/* Open /proc/PID for use as a lock. A process can have only one tracer, so a
 * second mq-tail that watches it must read its status from /proc. The second
 * one holds a shared lock until it has done so, and the tracer does not reap
 * the zombie meanwhile. */
static int
open_lock(pid_t pid, bool traced)
{
	char path[32];
	int fd;

	(void)snprintf(path, sizeof(path), "/proc/%d", (int)pid);
	if ((fd = open(path, O_RDONLY | O_CLOEXEC)) != -1 && !traced)
		(void)flock(fd, LOCK_SH | LOCK_NB);
	return fd;
}

static void
await_other_watchers(const struct mq_watched *w)
{
	const int64_t deadline_us = mq_clock_steady_us() + WATCHERS_US;

	while (flock(w->lock_fd, LOCK_EX | LOCK_NB) == -1 &&
	    errno == EWOULDBLOCK && mq_clock_steady_us() < deadline_us)
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + MQ_MS);
}

int
mq_exit_watch_add(struct mq_exit_watch *watch, const struct mq_proc *proc,
    uint64_t tag, struct mq_error *e)
{
	struct mq_watched *const all = MQ_BUF_ITEMS(&watch->watched,
	    struct mq_watched);
	struct mq_watched added = { *proc, tag, .status = MQ_STATUS_UNKNOWN,
		.lock_fd = -1 };

	for (size_t i = 0; i < MQ_BUF_COUNT(&watch->watched, *all); i++)
		if (all[i].proc.pid == proc->pid) {
			all[i].proc = *proc;
			all[i].tag = tag;
			return 0;
		}
	if (mq_buf_room(&watch->watched, sizeof(added)) == NULL)
		return mq_buf_check(&watch->watched, e);
	if (!watch->begun) {
		watch->begun = true;
		watch->event_fd = epoll_create1(EPOLL_CLOEXEC);
		watch->signal_fd = -1;
	}
	if ((added.pidfd = pidfd_open(proc->pid, 0)) != -1) {
		wake_on(watch, added.pidfd, EPOLLIN | EPOLLONESHOT);
		watch->pidfd_has_status = watch->pidfd_has_status ||
		    pidfd_has_status(added.pidfd);
	}
	if (added.pidfd == -1 || !watch->pidfd_has_status) {
		added.traced = start_tracing(watch, proc->pid);
		added.lock_fd = open_lock(proc->pid, added.traced);
		watch->must_spin |= !added.traced && !proc->hidden;
	}
	mq_buf_add(&watch->watched, &added, sizeof(added));
	return 0;
}

/* Handle a traced process's exit or stop. WNOWAIT leaves a stop pending, so
 * that if we die before resuming the process, the kernel still delivers its
 * signal, such as a Ctrl-C. */
static void
serve_tracee(struct mq_watched *w)
{
	const pid_t pid = w->proc.pid;
	siginfo_t event = { 0 };
	int number;

	if (waitid(P_PID, (id_t)pid, &event,
		WEXITED | WNOHANG | WNOWAIT | __WALL) == -1) {
		w->ended = errno != EINTR;
		return;
	}
	if (event.si_pid == 0)
		return;
	if (event.si_code != CLD_TRAPPED) {
		await_other_watchers(w);
		/* The real parent can reap the process only after this. */
		w->ended = waitpid(pid, &w->status, __WALL | WNOHANG) != 0;
		return;
	}
	number = event.si_status & 0xff;
	w->stopped = event.si_status >> 8 == PTRACE_EVENT_STOP &&
	    number != SIGTRAP;
	if (event.si_status >> 8 != PTRACE_EVENT_STOP)
		(void)syscall(SYS_ptrace, PTRACE_CONT, pid, 0L, (long)number);
	else /* job control has stopped or continued it */
		(void)ptrace(w->stopped ? PTRACE_LISTEN : PTRACE_CONT, pid,
		    NULL, NULL);
}

/* Check whether an untraced process has ended. The pidfd has the status only
 * after the parent has reaped it. Until then the status is in /proc, which
 * shows 0 for another user's process. */
static void
check_untraced(const struct mq_exit_watch *watch, struct mq_watched *w)
{
	struct pollfd exited = { .fd = w->pidfd, .events = POLLIN };
	struct process_info info = { .mask = INFO_EXIT };
	const bool told = watch->pidfd_has_status && w->pidfd != -1;
	struct mq_proc now;

	if (told && poll(&exited, 1, 0) != 1)
		return;
	mq_proc_read_brief(w->proc.pid, &now);
	if (told && ioctl(w->pidfd, GET_INFO, &info) == 0 &&
	    (info.mask & INFO_EXIT) != 0) {
		w->status = info.exit_status;
		w->ended = true;
	} else if (now.exit_status != -1 && !w->proc.hidden) {
		w->status = now.exit_status;
		w->ended = true;
	} else if (!told) {
		w->ended = now.state == MQ_PROC_GONE ||
		    now.state == MQ_PROC_ZOMBIE;
	}
}

/* Check every watched process. Returns a job control signal that we have
 * received, or 0. */
static int
update_watched(struct mq_exit_watch *watch)
{
	struct mq_watched *const all = MQ_BUF_ITEMS(&watch->watched,
	    struct mq_watched);
	struct epoll_event events[16];
	struct signalfd_siginfo signal;
	int stop_signal = 0;

	(void)epoll_wait(watch->event_fd, events, MQ_COUNT(events), 0);
	while (watch->signal_fd != -1 &&
	    read(watch->signal_fd, &signal, sizeof(signal)) > 0)
		if (signal.ssi_signo != SIGCHLD)
			stop_signal = (int)signal.ssi_signo;
	for (size_t i = 0; i < MQ_BUF_COUNT(&watch->watched, *all); i++) {
		if (!all[i].ended && all[i].traced)
			serve_tracee(&all[i]);
		else if (!all[i].ended)
			check_untraced(watch, &all[i]);
		if (all[i].ended)
			mq_close_fd(&all[i].lock_fd);
		watch->any_ended |= all[i].ended;
	}
	return stop_signal;
}

static bool
has_job_stopped(const struct mq_exit_watch *watch)
{
	const struct mq_watched *const all = MQ_BUF_ITEMS(&watch->watched,
	    struct mq_watched);

	for (size_t i = 0; i < MQ_BUF_COUNT(&watch->watched, *all); i++)
		if (all[i].traced && !all[i].ended && !all[i].stopped &&
		    all[i].proc.group == getpgrp())
			return false;
	return true;
}

/* Obey a job control signal, but only after the traced processes of our job
 * have stopped. They stop only when we pass them the signal, so if we stopped
 * first, the shell would wait for them for ever. */
static void
stop_with_job(struct mq_exit_watch *watch, int number)
{
	const int64_t deadline_us = mq_clock_steady_us() + STOP_US;
	struct pollfd ready = { .fd = watch->event_fd, .events = POLLIN };
	sigset_t only;

	while (!has_job_stopped(watch) && mq_poll(&ready, 1, deadline_us) == 1)
		(void)update_watched(watch);
	(void)sigemptyset(&only);
	(void)sigaddset(&only, number);
	(void)raise(number);
	(void)pthread_sigmask(SIG_UNBLOCK, &only, NULL);
	(void)pthread_sigmask(SIG_BLOCK, &only, NULL);
}

void
mq_exit_watch_update(struct mq_exit_watch *watch)
{
	const int stop_signal = watch->begun ? update_watched(watch) : 0;

	if (stop_signal != 0)
		stop_with_job(watch, stop_signal);
}

void
mq_exit_watch_free(struct mq_exit_watch *watch)
{
	struct mq_watched *const all = MQ_BUF_ITEMS(&watch->watched,
	    struct mq_watched);

	for (size_t i = 0; i < MQ_BUF_COUNT(&watch->watched, *all); i++) {
		mq_close_fd(&all[i].pidfd);
		mq_close_fd(&all[i].lock_fd);
	}
	mq_buf_free(&watch->watched);
	if (watch->begun) {
		mq_close_fd(&watch->event_fd);
		mq_close_fd(&watch->signal_fd);
	}
}
