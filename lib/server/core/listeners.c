/* Where clients come from: the server's own sockets, those of systemd, or
 * standard input and output.
 *
 * While too many clients have yet to log in, new ones wait in the kernel's
 * backlog, which is enough for a burst of honest clients.  If none of the
 * former logs in or leaves for a while, they are only taking up room, and are
 * dropped.
 */
#include <sys/stat.h>

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>

#include "cli/diagnostics.h"
#include "client/dial.h"
#include "server/core/internal.h"

#define TLS_UNUSED "--tls-cert is given, but there is no TCP socket for TLS"

#define ACCEPTS_MAX 64 /* from one socket in one turn */
#define REFUSALS_MAX                                            \
	128 /* clients that are being told why they are refused \
	     */

#define UNIDENTIFIED_STALL_US MQ_SECOND

/* The pause after accept(2) ran out of resources. */
#define SHORTAGE_US (100 * MQ_MS)

struct listener_watch {
	struct mq_watch watch;
	struct mq_listeners *listeners;
	const struct mq_listener *listener;
};

struct mq_listeners {
	struct mq_server *server;
	struct mq_buf sockets; /* struct mq_listener */
	struct listener_watch *watches;
	struct mq_timer timer; /* only ends the wait of a turn */

	int64_t resume_us;   /* accept nothing before this time */
	int64_t accepted_us; /* when a client was last accepted */

	bool could_write; /* the store's directory was writable at the start */
	struct stat directory; /* that directory, at the start */
};

static size_t
socket_count(const struct mq_listeners *l)
{
	return MQ_BUF_COUNT(&l->sockets, struct mq_listener);
}

static const struct mq_listener *
socket_at(const struct mq_listeners *l, size_t i)
{
	return &MQ_BUF_ITEMS(&l->sockets, struct mq_listener)[i];
}

/* Accepting. */

/* Fail if the store's directory was replaced and is now read-only.  A sandbox
 * such as systemd's makes only the original directory writable, by a bind
 * mount, so only a restart helps.  If it is still the same directory, its disk
 * has become read-only and may recover. */
static int
check_directory(const struct mq_listeners *l, struct mq_error *e)
{
	const char *const path = l->server->config->store.store;
	struct stat now;

	if (!l->could_write || access(path, W_OK) == 0 || errno != EROFS ||
	    stat(path, &now) == -1 ||
	    (now.st_dev == l->directory.st_dev &&
		now.st_ino == l->directory.st_ino))
		return 0;
	return mq_refuse(e, EX_TEMPFAIL,
	    "store %s was replaced while in use, and is now read-only; start again",
	    path);
}

static bool
has_too_many_unidentified(const struct mq_server *server)
{
	const size_t limit = server->protocol->max_unidentified;

	return limit > 0 && server->list_sizes[MQ_LIST_UNIDENTIFIED] >= limit;
}

static bool
may_accept(const struct mq_listeners *l)
{
	const struct mq_server *const server = l->server;

	return !server->stopping && server->now_us >= l->resume_us &&
	    server->refusals < REFUSALS_MAX &&
	    !has_too_many_unidentified(server);
}

static void
add_client(struct mq_server *server, const struct mq_listener *listener, int fd,
    const struct mq_address *peer)
{
	const uint64_t limit = server->config->options.max_connections;
	const bool is_over = server->clients >= limit;
	struct mq_client_stream transport = { { .in = fd, .out = fd },
		listener->address,
		.tls = listener->tls ? server->security.tls : NULL };
	char name[MQ_ADDRESS_TEXT_SIZE] = "local client";
	struct mq_error refusal, e;

	/* The listener's address may be a wildcard, which will do if this
	 * fails. */
	if (peer->any.sa_family != AF_UNIX) {
		mq_address_format(peer, name);
		if (mq_address_of_socket(&transport.local, fd) == -1)
			transport.local = listener->address;
	}
	if (is_over)
		mq_error_set(&refusal, EX_TEMPFAIL, 0,
		    "too many connections: the server's limit is %" PRIu64,
		    limit);
	if (mq_connection_add(server, transport, name,
		is_over ? &refusal : NULL, &e) == -1)
		mq_server_log(server, name, e.what);
}

static void
listener_ready(struct mq_watch *watch, int events)
{
	const struct listener_watch *const w = MQ_CONTAINER(watch,
	    struct listener_watch, watch);
	struct mq_listeners *const l = w->listeners;
	struct mq_server *const server = l->server;
	struct mq_error e;

	(void)events;
	if (check_directory(l, &e) == -1)
		mq_server_stop(server, &e);
	for (int i = 0; i < ACCEPTS_MAX && may_accept(l); i++) {
		struct mq_address peer = { .size = sizeof(peer.local) };
		const int fd = accept4(watch->fd, &peer.any, &peer.size,
		    SOCK_CLOEXEC | SOCK_NONBLOCK);

		if (fd != -1) {
			l->accepted_us = server->now_us;
			add_client(server, w->listener, fd, &peer);
		} else if (errno == EAGAIN) {
			return;
		} else if (errno != EINTR && errno != ECONNABORTED) {
			mq_server_log(server, "accept", strerror(errno));
			l->resume_us = server->now_us + SHORTAGE_US;
		}
	}
}

/* A client whose secret is being checked has done its part. */
static void
drop_unidentified(struct mq_listeners *l)
{
	struct mq_server *const server = l->server;
	struct mq_error why;
	bool dropped = false;

	mq_error_set(&why, EX_UNAVAILABLE, ESHUTDOWN, "dropped to make room");
	for (struct mq_connection *c =
		 mq_list_first(server, MQ_LIST_UNIDENTIFIED);
	     c != NULL; c = mq_list_next(c, MQ_LIST_UNIDENTIFIED))
		if (c->login.attempt == NULL) {
			mq_connection_abort(c, &why);
			dropped = true;
		}
	if (dropped)
		mq_server_log(server, "making room",
		    "dropped the clients that have not said who they are");
	l->accepted_us = server->now_us;
}

static void
close_sockets(struct mq_listeners *l)
{
	for (size_t i = 0; l->watches != NULL && i < socket_count(l); i++)
		(void)mq_watch_set(l->server, &l->watches[i].watch, -1, 0);
	mq_listeners_close(&l->sockets);
}

void
mq_listeners_settle(struct mq_listeners *l)
{
	struct mq_server *const server = l->server;
	const int64_t idle_us = server->config->options.idle_exit_us;
	const int events = may_accept(l) ? POLLIN : 0;
	int64_t due_us = MQ_NEVER;

	if (idle_us != 0 && server->clients == 0 &&
	    server->now_us >= (due_us = server->last_client_us + idle_us))
		mq_server_stop(server, NULL);
	if (server->stopping) {
		close_sockets(l);
		mq_timer_set(server, &l->timer, MQ_NEVER);
		return;
	}
	for (size_t i = 0; i < socket_count(l); i++)
		if (mq_watch_set(server, &l->watches[i].watch,
			socket_at(l, i)->fd, events) == -1)
			l->resume_us = server->now_us + SHORTAGE_US;
	if (has_too_many_unidentified(server)) {
		if (server->now_us >= l->accepted_us + UNIDENTIFIED_STALL_US)
			drop_unidentified(l);
		due_us = mq_sooner(due_us,
		    l->accepted_us + UNIDENTIFIED_STALL_US);
	}
	if (l->resume_us > server->now_us)
		due_us = mq_sooner(due_us, l->resume_us);
	mq_timer_set(server, &l->timer, due_us);
}

/* Opening the sockets. */

static int
open_sockets(struct mq_listeners *l, int passed, struct mq_error *e)
{
	const struct mq_daemon_options *const o = &l->server->config->options;
	const struct mq_exposure *const exposure =
	    &l->server->security.exposure;

	for (int i = 0; i < passed; i++) {
		const int fd = SD_LISTEN_FDS_START + i;

		if (sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, 1) <= 0)
			return mq_refuse(e, EX_CONFIG,
			    "descriptor %d from systemd is not a listening "
			    "stream socket",
			    fd);
		if (mq_listen_adopt(&l->sockets, fd, exposure, e) == -1)
			return -1;
	}
	for (size_t i = 0; i < o->listen_count; i++) {
		if (mq_listen(&l->sockets, o->listen[i], exposure, e) == 0)
			continue;
		if (e->status == EX_USAGE)
			mq_error_prefix(e, "--listen");
		return -1;
	}
	return 0;
}

static int
check_sockets(const struct mq_listeners *l, struct mq_error *e)
{
	bool any_tls = false;

	for (size_t i = 0; i < socket_count(l); i++) {
		const struct mq_listener *const s = socket_at(l, i);

		if (mq_security_add_socket(l->server, &s->address, s->tls, e) ==
		    -1)
			return -1;
		any_tls |= s->tls;
	}
	if (l->server->security.exposure.has_tls && !any_tls)
		return mq_refuse(e, EX_USAGE, TLS_UNUSED);
	return 0;
}

static void
timer_expired(struct mq_timer *timer)
{
	(void)timer;
}

static int
serve_many(struct mq_listeners *l, int passed, struct mq_error *e)
{
	const char *const store = l->server->config->store.store;
	char url[MQ_LISTENER_URL_SIZE];

	l->timer.expired = timer_expired;
	if (open_sockets(l, passed, e) == -1 || check_sockets(l, e) == -1)
		return -1;
	/* NOLINTNEXTLINE: there is at least one socket */
	if ((l->watches = calloc(socket_count(l), sizeof(*l->watches))) == NULL)
		return mq_fail(e, errno, "wait for clients");
	if (mq_server_start(l->server, socket_at(l, 0), e) == -1)
		return -1;
	l->could_write = store != NULL && !mq_is_url(store) &&
	    access(store, W_OK) == 0 && stat(store, &l->directory) == 0;
	for (size_t i = 0; i < socket_count(l); i++) {
		l->watches[i] = (struct listener_watch){
			{ .ready = listener_ready }, l, socket_at(l, i)
		};
		mq_listener_url(socket_at(l, i), url);
		mq_reportf("listening on %s", url);
	}
	mq_listeners_settle(l);
	return 0;
}

/* Did this socket come from accept(2)?  Only then is its peer the client
 * itself.  The peer of a socketpair is a relay such as sshd, whose uid says
 * nothing about the client. */
static bool
was_accepted(int fd, struct mq_address *own)
{
	return mq_address_of_socket(own, fd) == 0 &&
	    own->size > sizeof(sa_family_t);
}

static int
serve_one(struct mq_server *server, struct mq_stdio_stream *stdio, int in,
    int out, struct mq_error *e)
{
	const struct mq_exposure *const exposure = &server->security.exposure;
	struct mq_client_stream transport = { { .in = in, .out = out },
		.borrowed = true };
	struct mq_address own;

	if (was_accepted(in, &own)) {
		const bool tls = mq_exposure_has_tls(exposure, &own);

		if (mq_exposure_check(exposure, &own, tls, e) == -1 ||
		    mq_security_add_socket(server, &own, tls, e) == -1)
			return -1;
		transport.local = own;
		transport.tls = tls ? server->security.tls : NULL;
	} else if (exposure->has_tls) {
		return mq_refuse(e, EX_USAGE, TLS_UNUSED);
	}
	if (mq_server_start(server, NULL, e) == -1)
		return -1;
	if (mq_stdio_stream_open(stdio, in, out, e) == -1) {
		stdio->stream.in = -1;
		return -1;
	}
	return mq_connection_add(server, transport, "client", NULL, e);
}

int
mq_listeners_start(struct mq_listeners **opened, struct mq_server *server,
    struct mq_stdio_stream *stdio, struct mq_error *e)
{
	const struct mq_server_config *const config = server->config;
	const size_t given = config->options.listen_count;
	const int first = SD_LISTEN_FDS_START;
	int passed;

	if (config->options.stdio)
		return serve_one(server, stdio, STDIN_FILENO, STDOUT_FILENO, e);
	if ((passed = sd_listen_fds(1)) < 0)
		return mq_fail(e, -passed, "take sockets from systemd");
	if (passed == 0 && given == 0)
		return mq_refuse(e, EX_USAGE,
		    "nowhere to serve: give --listen%s",
		    config->serves_one ? " or --stdio" : "");
	/* With Accept=yes, systemd passes a connection instead of a
	 * listener. */
	if (passed == 1 && given == 0 && config->serves_one &&
	    sd_is_socket(first, AF_UNSPEC, SOCK_STREAM, 0) > 0)
		return serve_one(server, stdio, first, first, e);
	if ((*opened = calloc(1, sizeof(**opened))) == NULL)
		return mq_fail(e, errno, "wait for clients");
	(*opened)->server = server;
	return serve_many(*opened, passed, e);
}

void
mq_listeners_free(struct mq_listeners *l)
{
	if (l == NULL)
		return;
	close_sockets(l);
	free(l->watches);
	free(l);
}
