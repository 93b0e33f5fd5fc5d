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

static const char *const role_names[MQ_CHILD_ROLES] = { "session", "session",
	"housekeeping", "registration" };

/* A background task: a child process that serves no client. */
struct background_task {
	int64_t started_us;
	int64_t restart_us; /* the minimum time until its next start */
};

struct acceptor {
	struct mq_handshake *handshake;
	const struct mq_listener *listeners;
	size_t listener_count;

	/* In order: the signals, the client threads, the listeners, the
	 * lobby. */
	struct pollfd *fds;

	struct mq_child_processes children;
	struct mq_client_threads *threads; /* NULL if clients get processes */
	struct mq_log_limit *log;
	struct background_task tasks[MQ_CHILD_ROLES];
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
spawn(struct acceptor *a, enum mq_child_role role, int *seat_fd,
    struct mq_error *e)
{
	const pid_t pid = mq_child_processes_fork(&a->children, role, seat_fd,
	    e);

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

	mq_log_limit_report(a->log, name_client(peer, who), e->what);
}

static size_t
client_count(const struct acceptor *a)
{
	return a->threads != NULL ? mq_client_threads_count(a->threads) :
				    a->children.count[MQ_SERVING];
}

static void
refuse_client(const struct acceptor *a, const struct mq_new_connection *arrival,
    const struct mq_address *peer, const struct mq_error *why)
{
	if (!arrival->tls)
		a->handshake->daemon->refuse(&arrival->stream, why);
	log_failure(a, peer, why);
}

/* Fork a process for the client.  A refusal needs one too, since it may take a
 * TLS handshake.  A refusing process stays in the lobby until it exits, which
 * bounds the number of them. */
static void
give_to_process(struct acceptor *a, struct mq_new_connection *arrival,
    const struct mq_address *peer)
{
	struct mq_error e;
	const pid_t pid = spawn(a,
	    arrival->refusal != NULL ? MQ_REFUSING : MQ_SERVING,
	    &arrival->hello_fd, &e);

	if (pid == -1)
		refuse_client(a, arrival, peer, &e);
	if (pid != 0)
		return;
	if (mq_handshake_and_serve(a->handshake, arrival, &e) == -1)
		log_failure(a, peer, &e);
	_exit(0);
}

static void
give_to_thread(struct acceptor *a, struct mq_new_connection *arrival,
    const struct mq_address *peer)
{
	char who[MQ_ADDRESS_TEXT_SIZE];
	struct mq_error e;

	if (client_count(a) >=
	    a->handshake->daemon->options.max_connections + MQ_LOBBY_SEATS)
		refuse_client(a, arrival, peer, arrival->refusal);
	else if (mq_client_threads_start(a->threads, arrival,
		     name_client(peer, who), &e) == -1)
		refuse_client(a, arrival, peer, &e);
	else
		arrival->stream.in = -1;
}

static void
dispatch_client(struct acceptor *a, struct mq_new_connection arrival,
    const struct mq_address *peer)
{
	const uint64_t limit = a->handshake->daemon->options.max_connections;
	struct mq_error refusal;

	if (client_count(a) >= limit) {
		mq_error_set(&refusal, EX_TEMPFAIL, 0,
		    "too many connections: the server's limit is %" PRIu64,
		    limit);
		arrival.refusal = &refusal;
	}
	if (a->threads != NULL)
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
	const struct mq_new_connection arrival = { .stream = { .in = fd,
						       .out = fd },
		.family = listener->address.any.sa_family,
		.tls = listener->tls,
		.hello_fd = -1 };

	if (fd != -1) {
		dispatch_client(a, arrival, &peer);
	} else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
		mq_log_limit_report(a->log, "accept", strerror(errno));
		a->resume_us = mq_clock_steady_us() + SHORTAGE_US;
	}
}

/* This function and the next three each do what is due, and return when to be
 * called again. */
static int64_t
restart_task(struct acceptor *a, enum mq_child_role role,
    int (*run)(void *, struct mq_error *), int64_t now_us)
{
	struct background_task *const task = &a->tasks[role];
	struct mq_error e;
	pid_t pid;

	if (run == NULL || a->children.count[role] > 0)
		return MQ_NEVER;
	if (now_us < task->started_us + task->restart_us)
		return task->started_us + task->restart_us;
	if (task->restart_us == 0 ||
	    now_us > task->started_us + 2 * RESTART_MAX_US)
		task->restart_us = RESTART_MIN_US;
	else
		task->restart_us = mq_sooner(2 * task->restart_us,
		    RESTART_MAX_US);
	task->started_us = now_us;
	if ((pid = spawn(a, role, NULL, &e)) > 0)
		return MQ_NEVER;
	if (pid == 0)
		mq_handshake_set_killable(true);
	if (pid == -1 || run(a->handshake->daemon->arg, &e) == -1)
		mq_reportf("%s: %s", role_names[role], e.what);
	if (pid == 0)
		_exit(0);
	return now_us + task->restart_us;
}

static int64_t
clear_stalled_lobby(struct acceptor *a, int64_t now_us)
{
	if (a->children.seated < MQ_LOBBY_SEATS)
		return MQ_NEVER;
	if (now_us >= a->children.moved_us + LOBBY_STALL_US) {
		mq_log_limit_report(a->log, "making room",
		    "dropped the clients that have not said who they are");
		mq_lobby_clear(&a->children);
	}
	return a->children.moved_us + LOBBY_STALL_US;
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
	const int64_t limit_us = a->handshake->daemon->options.idle_exit_us;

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
	struct mq_child_exit child_exit;
	char who[64];

	/* In a threaded daemon the children are helpers of remote stores, which
	 * reap them. */
	while (a->threads == NULL &&
	    mq_child_processes_reap(&a->children, &child_exit)) {
		if (child_exit.role == MQ_SERVING)
			a->last_client_us = mq_clock_steady_us();
		if (!WIFSIGNALED(child_exit.status) ||
		    WTERMSIG(child_exit.status) == SIGTERM ||
		    WTERMSIG(child_exit.status) == SIGINT)
			continue;
		(void)snprintf(who, sizeof(who), "%s process %d died",
		    role_names[child_exit.role], (int)child_exit.pid);
		mq_log_limit_report(a->log, who,
		    strsignal(WTERMSIG(child_exit.status)));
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
	if (mq_handshake_load_access(a->handshake, &e) == 0) {
		mq_child_processes_signal(&a->children, SIGHUP);
		if (a->threads != NULL)
			mq_client_threads_reload(a->threads);
	} else {
		mq_reportf("reload: %s; the old users stay", e.what);
		access_loaded = false;
	}
	if (mq_handshake_load_tls(a->handshake, &e) == -1)
		mq_reportf("reload: %s; the old certificates stay", e.what);
	else if (access_loaded)
		mq_report("reloaded");
	notify("READY=1");
}

static int
handle_signals(struct acceptor *a, struct mq_error *e)
{
	struct signalfd_siginfo info;

	while (read(a->handshake->signal_fd, &info, sizeof(info)) != -1)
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
	return !a->stopping && a->children.seated < MQ_LOBBY_SEATS &&
	    now_us >= a->resume_us;
}

/* Fail if the store's directory was replaced and is now read-only.  A sandbox
 * such as systemd's makes only the original directory writable, by a bind
 * mount, so only a restart helps.  If it is still the same directory, its disk
 * has become read-only and may recover. */
static int
check_directory(const struct acceptor *a, struct mq_error *e)
{
	const char *const path = a->handshake->daemon->directory;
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
	const struct mq_daemon *const daemon = a->handshake->daemon;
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

	a->fds[0] = (struct pollfd){ .fd = a->handshake->signal_fd,
		.events = POLLIN };
	a->fds[1] = (struct pollfd){ .fd = a->threads != NULL ?
		    mq_client_threads_fd(a->threads) :
		    -1,
		.events = POLLIN };
	for (size_t i = 0; i < a->listener_count; i++)
		listener_fds[i] = (struct pollfd){
			.fd = may_accept(a, now_us) ? a->listeners[i].fd : -1,
			.events = POLLIN
		};
	mq_lobby_watch(&a->children, lobby);
	if (mq_poll(a->fds, 2 + a->listener_count + a->children.seated,
		next_us) == -1)
		return mq_fail(e, errno, "wait for clients");

	/* Update the lobby first, while its entries still match those that were
	 * polled. */
	mq_lobby_update(&a->children, lobby);
	if (a->fds[1].revents != 0) {
		mq_client_threads_reap(a->threads);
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
mq_acceptor_run(struct mq_handshake *handshake, struct mq_buf *listeners,
    struct mq_error *e)
{
	struct acceptor a = { .handshake = handshake,
		.listeners = MQ_BUF_ITEMS(listeners, struct mq_listener),
		.listener_count = MQ_BUF_COUNT(listeners, struct mq_listener),
		.last_client_us = mq_clock_steady_us() };
	const char *const directory = handshake->daemon->directory;
	size_t killed;
	int rc;

	a.could_write = directory != NULL && access(directory, W_OK) == 0 &&
	    stat(directory, &a.directory) == 0;
	a.fds = calloc(2 + a.listener_count + MQ_LOBBY_SEATS, sizeof(*a.fds));
	if (a.fds == NULL)
		return mq_fail(e, errno, "wait for clients");
	if ((rc = mq_log_limit_open(&a.log, e)) == 0 &&
	    handshake->daemon->in_threads)
		rc = mq_client_threads_open(&a.threads, handshake, a.log, e);
	if (rc == 0)
		announce(&a);
	while (rc == 0 && !a.stopping)
		rc = run_loop_once(&a, e);
	notify("STOPPING=1");
	mq_listeners_close(listeners);
	if ((killed = mq_child_processes_end(&a.children)) > 0)
		mq_reportf("killed the processes that would not stop: %zu",
		    killed);
	/* Threads are still running, so nothing that they use can be freed.
	 * Exit as if killed. */
	if (a.threads != NULL &&
	    (killed = mq_client_threads_end(a.threads)) > 0) {
		mq_reportf("left the clients that would not stop: %zu", killed);
		_exit(EX_TEMPFAIL);
	}
	mq_log_limit_close(a.log);
	free(a.fds);
	return rc;
}
