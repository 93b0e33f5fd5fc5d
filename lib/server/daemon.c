#include "server/daemon.h"

#include <sys/resource.h>

#include <signal.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "cli/stdio_stream.h"
#include "server/acceptor.h"

#define TLS_UNUSED "--tls-cert is given, but there is no TCP socket for TLS"

/* A session may have a file open for each queue.  If the limit cannot be
 * raised, sessions just reach it sooner. */
static void
raise_descriptor_limit(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == -1)
		return;
	limit.rlim_cur = limit.rlim_max;
	(void)setrlimit(RLIMIT_NOFILE, &limit);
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
serve_one(struct mq_handshake *handshake, int in, int out, struct mq_error *e)
{
	struct mq_new_connection arrival = { .family = AF_UNSPEC,
		.hello_fd = -1 };
	struct mq_address own;
	struct mq_stdio_stream stdio;
	int rc;

	if (was_accepted(in, &own)) {
		arrival.family = own.any.sa_family;
		arrival.tls = mq_exposure_has_tls(&handshake->exposure, &own);
		if (mq_exposure_check(&handshake->exposure, &own, arrival.tls,
			e) == -1 ||
		    mq_handshake_add_socket(handshake, &own, arrival.tls, e) ==
			-1)
			return -1;
	} else if (handshake->exposure.has_tls) {
		return mq_refuse(e, EX_USAGE, TLS_UNUSED);
	}
	/* The exit of a child inherited from a shell must not be mistaken for a
	 * signal to stop. */
	(void)signal(SIGCHLD, SIG_IGN);
	if (mq_stdio_stream_open(&stdio, in, out, e) == -1)
		return -1;
	arrival.stream = stdio.stream;
	(void)sd_notify(0, "READY=1");
	rc = mq_handshake_and_serve(handshake, &arrival, e);
	mq_stdio_stream_restore(&stdio);
	return rc;
}

static int
check_listeners(struct mq_handshake *handshake, const struct mq_buf *listeners,
    struct mq_error *e)
{
	const struct mq_listener *const all = MQ_BUF_ITEMS(listeners,
	    struct mq_listener);
	bool any_tls = false;

	for (size_t i = 0; i < MQ_BUF_COUNT(listeners, struct mq_listener);
	     i++) {
		if (mq_handshake_add_socket(handshake, &all[i].address,
			all[i].tls, e) == -1)
			return -1;
		any_tls |= all[i].tls;
	}
	if (handshake->exposure.has_tls && !any_tls)
		return mq_refuse(e, EX_USAGE, TLS_UNUSED);
	return 0;
}

static int
open_listeners(struct mq_buf *listeners, struct mq_handshake *handshake,
    int passed, struct mq_error *e)
{
	const struct mq_daemon_options *const o = &handshake->daemon->options;

	for (int i = 0; i < passed; i++) {
		const int fd = SD_LISTEN_FDS_START + i;

		if (sd_is_socket(fd, AF_UNSPEC, SOCK_STREAM, 1) <= 0)
			return mq_refuse(e, EX_CONFIG,
			    "descriptor %d from systemd is not a listening "
			    "stream socket",
			    fd);
		if (mq_listen_adopt(listeners, fd, &handshake->exposure, e) ==
		    -1)
			return -1;
	}
	for (size_t i = 0; i < o->listen_count; i++) {
		if (mq_listen(listeners, o->listen[i], &handshake->exposure,
			e) == 0)
			continue;
		if (e->status == EX_USAGE)
			mq_error_prefix(e, "--listen");
		return -1;
	}
	return check_listeners(handshake, listeners, e);
}

static int
serve_many(struct mq_handshake *handshake, int passed, struct mq_error *e)
{
	const struct mq_daemon *const daemon = handshake->daemon;
	struct mq_buf listeners = { 0 };
	int rc = open_listeners(&listeners, handshake, passed, e);

	if (rc == 0 && daemon->prepare != NULL)
		rc = daemon->prepare(daemon->arg,
		    MQ_BUF_ITEMS(&listeners, struct mq_listener), e);
	if (rc == 0)
		rc = mq_acceptor_run(handshake, &listeners, e);
	mq_listeners_close(&listeners);
	return rc;
}

static int
serve(struct mq_handshake *handshake, struct mq_error *e)
{
	const struct mq_daemon_options *const o = &handshake->daemon->options;
	const int first = SD_LISTEN_FDS_START;
	int passed;

	if (o->stdio)
		return serve_one(handshake, STDIN_FILENO, STDOUT_FILENO, e);
	if ((passed = sd_listen_fds(1)) < 0)
		return mq_fail(e, -passed, "take sockets from systemd");
	if (passed == 0 && o->listen_count == 0)
		return mq_refuse(e, EX_USAGE,
		    "nowhere to serve: give --listen%s",
		    handshake->daemon->in_threads ? "" : " or --stdio");
	/* With Accept=yes, systemd passes a connection instead of a
	 * listener. */
	if (passed == 1 && o->listen_count == 0 &&
	    !handshake->daemon->in_threads &&
	    sd_is_socket(first, AF_UNSPEC, SOCK_STREAM, 0) > 0)
		return serve_one(handshake, first, first, e);
	return serve_many(handshake, passed, e);
}

int
mq_daemon_run(const struct mq_daemon *daemon, struct mq_error *e)
{
	struct mq_handshake handshake;
	int rc;

	raise_descriptor_limit();
	if ((rc = mq_handshake_open(&handshake, daemon, e)) == 0)
		rc = serve(&handshake, e);
	mq_handshake_close(&handshake);
	return rc;
}
