/* The loop never reads from a client or opens the store, so neither can block
 * it.  It forks without exec, so that a thousand sessions share the memory that
 * none of them writes to.  A daemon with in_threads set uses client_threads.h
 * instead, and has no lobby.
 *
 * The lobby holds the clients that have not identified themselves yet (see
 * child_processes.h).  While it is full, new clients wait in the kernel's
 * backlog, which is enough for a burst of honest clients.  If it stays full
 * with no movement, its clients are only taking up room, and are dropped. */
#include "server/acceptor.h"

#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/diagnostics.h"
#include "server/child_processes.h"
#include "server/client_threads.h"
#include "server/log_limit.h"

#define LOBBY_STALL_US MQ_SECOND

/* The pause after accept(2) ran out of resources. */
#define SHORTAGE_US (100 * MQ_MS)

/* The time between starts of a background task.  It doubles while the task
 * keeps dying. */
#define RESTART_MIN_US MQ_SECOND
#define RESTART_MAX_US (64 * MQ_SECOND)

static const char *const role_names[MQ_DUTIES] = { "session", "session",
	"housekeeping", "registration" };

/* A background task: a child process that serves no client. */
struct background_task {
	int64_t started_us;
	int64_t restart_us; /* the minimum time until its next start */
};

struct acceptor {
	struct mq_gate *gate;
	const struct mq_listener *listeners;
	size_t listener_count;

	/* In order: the signals, the client threads, the listeners, the
	 * lobby. */
	struct pollfd *fds;

	struct mq_brood brood;
	struct mq_crew *crew; /* NULL if clients get processes */
	struct mq_throttle *log;
	struct background_task tasks[MQ_DUTIES];
	bool stopping;

	bool could_write; /* the store's directory was writable at the start */
	struct stat directory; /* that directory, at the start */

	int64_t resume_us;	 /* accept nothing before this time */
	int64_t last_client_us;	 /* when a client was last connected */
	int64_t watchdog_us;	 /* when to notify systemd's watchdog next */
	int64_t watchdog_gap_us; /* the time between notifications */
};

/* Notify systemd.  Errors are ignored, since there may be no service
 * manager. */
static void
notify(const char *state)
{
	(void)sd_notify(0, state);
}

/* Fork a child, which closes the listeners.  Otherwise it could keep a
 * restarted daemon from binding. */
static pid_t
spawn(struct acceptor *a, enum mq_duty duty, int *seat_fd, struct mq_error *e)
{
	const pid_t pid = mq_brood_fork(&a->brood, duty, seat_fd, e);

	for (size_t i = 0; pid == 0 && i < a->listener_count; i++)
		(void)close(a->listeners[i].fd);
	return pid;
}

static const char *
name_client(const struct mq_address *peer, char text[MQ_ADDRESS_TEXT_SIZE])
{
	if (peer->any.sa_family == AF_UNIX)
		return "local client";
	mq_address_format(peer, text);
	return text;
}

static void
log_failure(const struct acceptor *a, const struct mq_address *peer,
    const struct mq_error *e)
{
	char who[MQ_ADDRESS_TEXT_SIZE];

	mq_throttle_report(a->log, name_client(peer, who), e->what);
}

static size_t
client_count(const struct acceptor *a)
{
	return a->crew != NULL ? mq_crew_count(a->crew) :
				 a->brood.count[MQ_SERVING];
}

static void
refuse_client(const struct acceptor *a, const struct mq_gate_arrival *arrival,
    const struct mq_address *peer, const struct mq_error *why)
{
	if (!arrival->tls)
		a->gate->daemon->refuse(&arrival->stream, why);
	log_failure(a, peer, why);
}

/* Fork a process for the client.  A refusal needs one too, since it may take a
 * TLS handshake.  A refusing process stays in the lobby until it exits, which
 * bounds the number of them. */
static void
give_to_process(struct acceptor *a, struct mq_gate_arrival *arrival,
    const struct mq_address *peer)
{
	struct mq_error e;
	const pid_t pid = spawn(a,
	    arrival->refusal != NULL ? MQ_REFUSING : MQ_SERVING,
	    &arrival->greeting_fd, &e);

	if (pid == -1)
		refuse_client(a, arrival, peer, &e);
	if (pid != 0)
		return;
	if (mq_gate_admit(a->gate, arrival, &e) == -1)
		log_failure(a, peer, &e);
	_exit(0);
}

static void
give_to_thread(struct acceptor *a, struct mq_gate_arrival *arrival,
    const struct mq_address *peer)
{
	char who[MQ_ADDRESS_TEXT_SIZE];
	struct mq_error e;

	if (client_count(a) >=
	    a->gate->daemon->options.max_connections + MQ_LOBBY_SEATS)
		refuse_client(a, arrival, peer, arrival->refusal);
	else if (mq_crew_start(a->crew, arrival, name_client(peer, who), &e) ==
	    -1)
		refuse_client(a, arrival, peer, &e);
	else
		arrival->stream.in = -1;
}

static void
dispatch_client(struct acceptor *a, struct mq_gate_arrival arrival,
    const struct mq_address *peer)
{
	const uint64_t limit = a->gate->daemon->options.max_connections;
	struct mq_error refusal;

	if (client_count(a) >= limit) {
		mq_error_set(&refusal, EX_TEMPFAIL, 0,
		    "too many connections: the server's limit is %" PRIu64,
		    limit);
		arrival.refusal = &refusal;
	}
	if (a->crew != NULL)
		give_to_thread(a, &arrival, peer);
	else
		give_to_process(a, &arrival, peer);
	mq_close_fd(&arrival.stream.in);
}

static void
accept_one(struct acceptor *a, const struct mq_listener *listener)
{
	struct mq_address peer = { .size = sizeof(peer.local) };
	const int fd = accept4(listener->fd, &peer.any, &peer.size,
	    SOCK_CLOEXEC | SOCK_NONBLOCK);
	const struct mq_gate_arrival arrival = { .stream = { .in = fd,
						     .out = fd },
		.family = listener->address.any.sa_family,
		.tls = listener->tls,
		.greeting_fd = -1 };

	if (fd != -1) {
		dispatch_client(a, arrival, &peer);
	} else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
		mq_throttle_report(a->log, "accept", strerror(errno));
		a->resume_us = mq_clock_steady_us() + SHORTAGE_US;
	}
}

/* This function and the next three each do what is due, and return when to be
 * called again. */
static int64_t
restart_task(struct acceptor *a, enum mq_duty duty,
    int (*run)(void *, struct mq_error *), int64_t now_us)
{
	struct background_task *const c = &a->tasks[duty];
	struct mq_error e;
	pid_t pid;

	if (run == NULL || a->brood.count[duty] > 0)
		return MQ_NEVER;
	if (now_us < c->started_us + c->restart_us)
		return c->started_us + c->restart_us;
	if (c->restart_us == 0 || now_us > c->started_us + 2 * RESTART_MAX_US)
		c->restart_us = RESTART_MIN_US;
	else
		c->restart_us = mq_sooner(2 * c->restart_us, RESTART_MAX_US);
	c->started_us = now_us;
	if ((pid = spawn(a, duty, NULL, &e)) > 0)
		return MQ_NEVER;
	if (pid == 0)
		mq_gate_set_mortal(true);
	if (pid == -1 || run(a->gate->daemon->arg, &e) == -1)
		mq_reportf("%s: %s", role_names[duty], e.what);
	if (pid == 0)
		_exit(0);
	return now_us + c->restart_us;
}

static int64_t
clear_stalled_lobby(struct acceptor *a, int64_t now_us)
{
	if (a->brood.seated < MQ_LOBBY_SEATS)
		return MQ_NEVER;
	if (now_us >= a->brood.moved_us + LOBBY_STALL_US) {
		mq_throttle_report(a->log, "making room",
		    "dropped the clients that have not said who they are");
		mq_lobby_clear(&a->brood);
	}
	return a->brood.moved_us + LOBBY_STALL_US;
}

static int64_t
notify_watchdog(struct acceptor *a, int64_t now_us)
{
	if (now_us >= a->watchdog_us) {
		notify("WATCHDOG=1");
		a->watchdog_us = now_us + a->watchdog_gap_us;
	}
	return a->watchdog_us;
}

static int64_t
stop_if_idle(struct acceptor *a, int64_t now_us)
{
	const int64_t limit_us = a->gate->daemon->options.idle_exit_us;

	if (limit_us == 0 || client_count(a) > 0)
		return MQ_NEVER;
	a->stopping |= now_us >= a->last_client_us + limit_us;
	return a->last_client_us + limit_us;
}

/* Reap the children that have ended.  Only deaths by a signal are logged, since
 * a child that exits has logged its own failure. */
static void
reap_children(struct acceptor *a)
{
	struct mq_death death;
	char who[64];

	/* In a threaded daemon the children are helpers of remote stores, which
	 * reap them. */
	while (a->crew == NULL && mq_brood_reap(&a->brood, &death)) {
		if (death.duty == MQ_SERVING)
			a->last_client_us = mq_clock_steady_us();
		if (!WIFSIGNALED(death.status) ||
		    WTERMSIG(death.status) == SIGTERM ||
		    WTERMSIG(death.status) == SIGINT)
			continue;
		(void)snprintf(who, sizeof(who), "%s process %d died",
		    role_names[death.duty], (int)death.pid);
		mq_throttle_report(a->log, who,
		    strsignal(WTERMSIG(death.status)));
	}
}

/* Reload the access file and the certificates independently, so that a bad
 * certificate cannot keep a revoked user in. */
static void
reload(struct acceptor *a)
{
	struct mq_error e;
	bool access_loaded = true;

	(void)sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%" PRId64,
	    mq_clock_steady_us());
	if (mq_gate_load_access(a->gate, &e) == 0) {
		mq_brood_signal(&a->brood, SIGHUP);
		if (a->crew != NULL)
			mq_crew_reload(a->crew);
	} else {
		mq_reportf("reload: %s; the old users stay", e.what);
		access_loaded = false;
	}
	if (mq_gate_load_tls(a->gate, &e) == -1)
		mq_reportf("reload: %s; the old certificates stay", e.what);
	else if (access_loaded)
		mq_report("reloaded");
	notify("READY=1");
}

static int
handle_signals(struct acceptor *a, struct mq_error *e)
{
	struct signalfd_siginfo info;

	while (read(a->gate->signal_fd, &info, sizeof(info)) != -1)
		if (info.ssi_signo == SIGCHLD)
			reap_children(a);
		else if (info.ssi_signo == SIGHUP)
			reload(a);
		else
			a->stopping = true;
	return errno == EAGAIN ? 0 : mq_fail(e, errno, "read signals");
}

static bool
may_accept(const struct acceptor *a, int64_t now_us)
{
	return !a->stopping && a->brood.seated < MQ_LOBBY_SEATS &&
	    now_us >= a->resume_us;
}

/* Fail if the store's directory was replaced and is now read-only.  A sandbox
 * such as systemd's makes only the original directory writable, by a bind
 * mount, so only a restart helps.  If it is still the same directory, its disk
 * has become read-only and may recover. */
static int
check_directory(const struct acceptor *a, struct mq_error *e)
{
	const char *const path = a->gate->daemon->directory;
	struct stat now;

	if (!a->could_write || access(path, W_OK) == 0 || errno != EROFS ||
	    stat(path, &now) == -1 ||
	    (now.st_dev == a->directory.st_dev &&
		now.st_ino == a->directory.st_ino))
		return 0;
	return mq_refuse(e, EX_TEMPFAIL,
	    "store %s was replaced while in use, and is now read-only; start again",
	    path);
}

static int
run_loop_once(struct acceptor *a, struct mq_error *e)
{
	const struct mq_daemon *const daemon = a->gate->daemon;
	struct pollfd *const listener_fds = a->fds + 2;
	struct pollfd *const lobby = listener_fds + a->listener_count;
	const int64_t now_us = mq_clock_steady_us();
	int64_t next_us = a->resume_us > now_us ? a->resume_us : MQ_NEVER;

	next_us = mq_sooner(next_us,
	    restart_task(a, MQ_HOUSEKEEPING, daemon->keep_house, now_us));
	next_us = mq_sooner(next_us,
	    restart_task(a, MQ_REGISTERING, daemon->keep_registered, now_us));
	next_us = mq_sooner(next_us, clear_stalled_lobby(a, now_us));
	next_us = mq_sooner(next_us, notify_watchdog(a, now_us));
	next_us = mq_sooner(next_us, stop_if_idle(a, now_us));

	a->fds[0] = (struct pollfd){ .fd = a->gate->signal_fd,
		.events = POLLIN };
	a->fds[1] =
	    (struct pollfd){ .fd = a->crew != NULL ? mq_crew_fd(a->crew) : -1,
		    .events = POLLIN };
	for (size_t i = 0; i < a->listener_count; i++)
		listener_fds[i] = (struct pollfd){
			.fd = may_accept(a, now_us) ? a->listeners[i].fd : -1,
			.events = POLLIN
		};
	mq_lobby_watch(&a->brood, lobby);
	if (mq_poll(a->fds, 2 + a->listener_count + a->brood.seated, next_us) ==
	    -1)
		return mq_fail(e, errno, "wait for clients");

	/* Update the lobby first, while its entries still match those that were
	 * polled. */
	mq_lobby_update(&a->brood, lobby);
	if (a->fds[1].revents != 0) {
		mq_crew_reap(a->crew);
		a->last_client_us = mq_clock_steady_us();
	}
	if (a->fds[0].revents != 0 && handle_signals(a, e) == -1)
		return -1;
	for (size_t i = 0; i < a->listener_count; i++) {
		if (listener_fds[i].revents == 0 || !may_accept(a, now_us))
			continue;
		if (check_directory(a, e) == -1)
			return -1;
		accept_one(a, &a->listeners[i]);
	}
	return 0;
}

static void
announce(struct acceptor *a)
{
	char url[MQ_LISTENER_URL_SIZE];
	uint64_t limit_us;

	if (sd_watchdog_enabled(0, &limit_us) > 0)
		a->watchdog_gap_us = (int64_t)(limit_us / 2);
	else
		a->watchdog_us = MQ_NEVER;
	for (size_t i = 0; i < a->listener_count; i++) {
		mq_listener_url(&a->listeners[i], url);
		mq_reportf("listening on %s", url);
	}
	notify("READY=1");
}

int
mq_acceptor_run(struct mq_gate *gate, struct mq_buf *listeners,
    struct mq_error *e)
{
	struct acceptor a = { .gate = gate,
		.listeners = MQ_BUF_ITEMS(listeners, struct mq_listener),
		.listener_count = MQ_BUF_COUNT(listeners, struct mq_listener),
		.last_client_us = mq_clock_steady_us() };
	const char *const directory = gate->daemon->directory;
	size_t killed;
	int rc;

	a.could_write = directory != NULL && access(directory, W_OK) == 0 &&
	    stat(directory, &a.directory) == 0;
	a.fds = calloc(2 + a.listener_count + MQ_LOBBY_SEATS, sizeof(*a.fds));
	if (a.fds == NULL)
		return mq_fail(e, errno, "wait for clients");
	if ((rc = mq_throttle_open(&a.log, e)) == 0 && gate->daemon->in_threads)
		rc = mq_crew_open(&a.crew, gate, a.log, e);
	if (rc == 0)
		announce(&a);
	while (rc == 0 && !a.stopping)
		rc = run_loop_once(&a, e);
	notify("STOPPING=1");
	mq_listeners_close(listeners);
	if ((killed = mq_brood_end(&a.brood)) > 0)
		mq_reportf("killed the processes that would not stop: %zu",
		    killed);
	/* Threads are still running, so nothing that they use can be freed.
	 * Exit as if killed. */
	if (a.crew != NULL && (killed = mq_crew_end(a.crew)) > 0) {
		mq_reportf("left the clients that would not stop: %zu", killed);
		_exit(EX_TEMPFAIL);
	}
	mq_throttle_close(a.log);
	free(a.fds);
	return rc;
}
