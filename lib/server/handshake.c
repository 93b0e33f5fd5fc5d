#include "server/handshake.h"

#include <sys/signalfd.h>

#include <errno.h>
#include <signal.h>

#include "base/io.h"

#define LINGER_US (250 * MQ_MS)

static int
check_secrets(const struct mq_handshake *handshake,
    const struct mq_access *access, struct mq_error *e)
{
	if (handshake->unencrypted[0] == '\0' ||
	    handshake->daemon->options.plaintext || access == NULL ||
	    !mq_access_has_secrets(access))
		return 0;
	return mq_refuse(e, EX_CONFIG,
	    "serve %s: secrets would cross the network unencrypted; use TLS "
	    "(--tls-cert and --tls-key), or give --plaintext behind a proxy",
	    handshake->unencrypted);
}

int
mq_handshake_add_socket(struct mq_handshake *handshake,
    const struct mq_address *address, bool tls, struct mq_error *e)
{
	if (!tls && !mq_address_is_local(address))
		mq_address_format(address, handshake->unencrypted);
	return check_secrets(handshake, handshake->access, e);
}

int
mq_handshake_load_access(struct mq_handshake *handshake, struct mq_error *e)
{
	const char *const path = handshake->daemon->options.access;
	struct mq_access *access = NULL;

	if (path != NULL && mq_access_load(&access, path, e) == -1)
		return -1;
	if (check_secrets(handshake, access, e) == -1) {
		mq_access_free(access);
		return -1;
	}
	mq_access_free(handshake->access);
	handshake->access = access;
	return 0;
}

int
mq_handshake_load_tls(struct mq_handshake *handshake, struct mq_error *e)
{
	const struct mq_daemon_options *const o = &handshake->daemon->options;
	const bool strict = o->tls.ca != NULL && o->access == NULL;
	struct mq_tls_config *tls = NULL;

	if (o->tls.cert != NULL &&
	    mq_tls_config_load(&tls,
		strict ? MQ_TLS_STRICT_SERVER : MQ_TLS_SERVER, &o->tls,
		e) == -1)
		return -1;
	mq_tls_config_free(handshake->tls);
	handshake->tls = tls;
	return 0;
}

/* Fill the set with the signals that stop the daemon.  A blocked signal is
 * queued even if it is ignored, so SIGINT is left out if we were started with
 * it ignored, as a client's helper process is. */
static void
stop_signals(sigset_t *set)
{
	struct sigaction interrupt;

	(void)sigemptyset(set);
	(void)sigaddset(set, SIGTERM);
	if (sigaction(SIGINT, NULL, &interrupt) == 0 &&
	    interrupt.sa_handler != SIG_IGN)
		(void)sigaddset(set, SIGINT);
}

void
mq_handshake_set_killable(bool killable)
{
	sigset_t set;

	stop_signals(&set);
	(void)sigprocmask(killable ? SIG_UNBLOCK : SIG_BLOCK, &set, NULL);
}

static int
open_signal_fd(struct mq_handshake *handshake, struct mq_error *e)
{
	sigset_t set;

	stop_signals(&set);
	(void)sigaddset(&set, SIGHUP);
	(void)sigaddset(&set, SIGCHLD);
	if (signal(SIGPIPE, SIG_IGN) == SIG_ERR ||
	    signal(SIGCHLD, SIG_DFL) == SIG_ERR ||
	    signal(SIGTERM, SIG_DFL) == SIG_ERR ||
	    sigprocmask(SIG_BLOCK, &set, NULL) == -1 ||
	    (handshake->signal_fd = signalfd(-1, &set,
		 SFD_CLOEXEC | SFD_NONBLOCK)) == -1)
		return mq_fail(e, errno, "catch signals");
	return 0;
}

int
mq_handshake_open(struct mq_handshake *handshake,
    const struct mq_daemon *daemon, struct mq_error *e)
{
	const struct mq_daemon_options *const o = &daemon->options;

	*handshake = (struct mq_handshake){ .daemon = daemon,
		.exposure = { .has_tls = o->tls.cert != NULL,
		    .plain_anywhere = o->access != NULL,
		    .tls_anywhere = o->access != NULL || o->tls.ca != NULL },
		.signal_fd = -1 };
	if (open_signal_fd(handshake, e) == -1 ||
	    mq_handshake_load_access(handshake, e) == -1)
		return -1;
	return mq_handshake_load_tls(handshake, e);
}

void
mq_handshake_close(struct mq_handshake *handshake)
{
	mq_access_free(handshake->access);
	mq_tls_config_free(handshake->tls);
	mq_close_fd(&handshake->signal_fd);
}

static int
examine_socket(struct mq_daemon_client *client, sa_family_t family,
    struct mq_error *e)
{
	const int fd = client->stream.in;
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if ((family == AF_INET || family == AF_INET6) && mq_tcp_tune(fd) == -1)
		return mq_fail(e, errno, "set up the connection");
	if (family != AF_UNIX)
		return 0;
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == -1)
		return mq_fail(e, errno, "ask who has connected");
	client->claim.has_uid = true;
	client->claim.uid = peer.uid;
	return 0;
}

/* During the TLS handshake there is no work to finish, so a stop signal may
 * simply kill the process. */
static int
start_tls(const struct mq_handshake *handshake, struct mq_daemon_client *client,
    struct mq_error *e)
{
	const bool alone = client->client_thread == NULL;
	int rc;

	if (alone)
		mq_handshake_set_killable(true);
	rc = mq_tls_start(&client->stream, handshake->tls, NULL,
	    mq_clock_steady_us() + 5 * MQ_SECOND, e);
	if (alone)
		mq_handshake_set_killable(false);
	if (rc == 0)
		client->claim.certificate = mq_tls_client_name(&client->stream);
	return rc;
}

static int
serve_or_refuse(const struct mq_handshake *handshake,
    const struct mq_new_connection *arrival, struct mq_daemon_client *client,
    struct mq_error *e)
{
	const struct mq_daemon *const daemon = handshake->daemon;

	if (examine_socket(client, arrival->family, e) == -1 ||
	    (arrival->tls && start_tls(handshake, client, e) == -1))
		return -1;
	if (arrival->refusal == NULL)
		return daemon->serve(daemon->arg, client, e);
	daemon->refuse(&client->stream, arrival->refusal);
	*e = *arrival->refusal;
	return -1;
}

int
mq_handshake_and_serve(const struct mq_handshake *handshake,
    const struct mq_new_connection *arrival, struct mq_error *e)
{
	struct mq_daemon_client client = { .stream = arrival->stream,
		.claim.forced_user = handshake->daemon->options.user,
		.access = handshake->access,
		.signal_fd = handshake->signal_fd,
		.hello_fd = arrival->hello_fd,
		.client_thread = arrival->client_thread };
	const int rc = serve_or_refuse(handshake, arrival, &client, e);

	/* Best effort: a client that has gone, or is not reading, gets no TLS
	 * close notification. */
	if (client.stream.layer != NULL)
		(void)mq_tls_shutdown(&client.stream);
	mq_tls_end(&client.stream);
	if (rc == -1 && arrival->family != AF_UNSPEC)
		mq_linger(client.stream.in, client.stream.in, LINGER_US);
	return rc;
}
