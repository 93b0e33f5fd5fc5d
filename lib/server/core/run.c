/* The server as a process: its signals, its limits, and systemd. */
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <errno.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <systemd/sd-daemon.h>

#include "base/io.h"
#include "server/core/internal.h"

struct process {
	struct mq_server server;
	struct mq_watch signals;
	struct mq_timer watchdog;
	int64_t watchdog_gap_us; /* the time between notifications */
};

/* Errors are ignored, since there may be no service manager. */
static void
notify(const char *state)
{
	(void)sd_notify(0, state);
}

static void
notify_watchdog(struct mq_timer *timer)
{
	struct process *const p = MQ_CONTAINER(timer, struct process, watchdog);

	notify("WATCHDOG=1");
	mq_timer_set(&p->server, timer, p->server.now_us + p->watchdog_gap_us);
}

/* If the limit cannot be raised, the server just reaches it sooner. */
static void
raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == -1)
		return;
	limit.rlim_cur = limit.rlim_max;
	(void)setrlimit(RLIMIT_NOFILE, &limit);
}

/* Each turn frees its buffers.  By default glibc would return them to the
 * kernel, and the next turn's page faults would cost more than its copying. */
static void
keep_freed_memory(void)
{
#ifdef M_TRIM_THRESHOLD
	(void)mallopt(M_MMAP_THRESHOLD, 4 * MQ_MIB);
	(void)mallopt(M_TRIM_THRESHOLD, 8 * MQ_MIB);
#endif
}

static void
handle_signals(struct mq_watch *watch, int events)
{
	struct process *const p = MQ_CONTAINER(watch, struct process, signals);
	struct signalfd_siginfo info;

	(void)events;
	while (read(watch->fd, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo != SIGHUP) {
			mq_server_stop(&p->server, NULL);
			continue;
		}
		(void)sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRId64,
		    mq_clock_steady_us());
		mq_security_reload(&p->server);
		notify("READY=1");
	}
}

/* A blocked signal is queued even if it is ignored, so SIGINT is left out if we
 * were started with it ignored, as a client's helper process is. */
static int
open_signal_fd(struct mq_error *e)
{
	struct sigaction interrupt;
	sigset_t set;
	int fd;

	(void)sigemptyset(&set);
	(void)sigaddset(&set, SIGTERM);
	(void)sigaddset(&set, SIGHUP);
	if (sigaction(SIGINT, NULL, &interrupt) == 0 &&
	    interrupt.sa_handler != SIG_IGN)
		(void)sigaddset(&set, SIGINT);
	if (signal(SIGPIPE, SIG_IGN) == SIG_ERR ||
	    signal(SIGCHLD, SIG_DFL) == SIG_ERR ||
	    signal(SIGTERM, SIG_DFL) == SIG_ERR ||
	    sigprocmask(SIG_BLOCK, &set, NULL) == -1 ||
	    (fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK)) == -1)
		return mq_fail(e, errno, "catch signals");
	return fd;
}

static void
run_loop(struct process *p, struct mq_listeners *listeners)
{
	uint64_t limit_us;
	bool said_stopping = false;

	if (sd_watchdog_enabled(0, &limit_us) > 0) {
		p->watchdog_gap_us = (int64_t)(limit_us / 2);
		mq_timer_set(&p->server, &p->watchdog, p->server.now_us);
	}
	notify("READY=1");
	while (mq_server_turn(&p->server)) {
		if (p->server.stopping && !said_stopping)
			notify("STOPPING=1");
		said_stopping = p->server.stopping;
		if (listeners != NULL)
			mq_listeners_settle(listeners);
	}
}

static int
serve(struct process *p, int signal_fd, struct mq_error *e)
{
	struct mq_stdio_stream stdio = { .stream.in = -1 };
	struct mq_listeners *listeners = NULL;
	int rc = mq_watch_set(&p->server, &p->signals, signal_fd, POLLIN);

	if (rc == -1)
		return mq_fail(e, errno, "catch signals");
	if ((rc = mq_listeners_start(&listeners, &p->server, &stdio, e)) == 0)
		run_loop(p, listeners);
	mq_listeners_free(listeners);
	if (stdio.stream.in != -1)
		mq_stdio_stream_restore(&stdio);
	(void)mq_watch_set(&p->server, &p->signals, signal_fd, 0);
	return rc;
}

int
mq_server_run(const struct mq_server_config *config, struct mq_error *e)
{
	struct process p = { .signals.ready = handle_signals,
		.watchdog.expired = notify_watchdog };
	int signal_fd = open_signal_fd(e);
	struct mq_event_loop *loop;
	struct mq_error later;
	int rc;

	raise_descriptor_limit();
	keep_freed_memory();
	if (signal_fd == -1 || mq_event_loop_open(&loop, e) == -1) {
		mq_close_fd(&signal_fd);
		return -1;
	}
	if ((rc = mq_server_open(&p.server, config, loop, e)) == 0)
		rc = serve(&p, signal_fd, e);
	if (mq_server_close(&p.server, rc == -1 ? &later : e) == -1)
		rc = -1;
	mq_event_loop_close(loop);
	mq_close_fd(&signal_fd);
	return rc;
}
