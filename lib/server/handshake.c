#include "server/handshake.h"

#include <sys/signalfd.h>

#include <errno.h>
#include <signal.h>

#include "base/io.h"
#include "server/native/session.h"

#define LINGER_US (250 * MQ_MS)

static int
check_secrets(const struct mq_gate *gate, const struct mq_access *access,
    struct mq_error *e)
{
	if (gate->unencrypted[0] == '\0' || gate->daemon->options.plaintext ||
	    access == NULL || !mq_access_has_secrets(access))
		return 0;
	return mq_refuse(e, EX_CONFIG,
	    "serve %s: secrets would cross the network unencrypted; use TLS "
	    "(--tls-cert and --tls-key), or give --plaintext behind a proxy",
	    gate->unencrypted);
}

int
mq_gate_add_socket(struct mq_gate *gate, const struct mq_address *address,
    bool tls, struct mq_error *e)
{
	if (!tls && !mq_address_is_local(address))
		mq_address_format(address, gate->unencrypted);
	return check_secrets(gate, gate->access, e);
}

int
mq_gate_load_access(struct mq_gate *gate, struct mq_error *e)
{
	const char *const path = gate->daemon->options.access;
	struct mq_access *access = NULL;

	if (path != NULL && mq_access_load(&access, path, e) == -1)
		return -1;
	if (check_secrets(gate, access, e) == -1) {
		mq_access_free(access);
		return -1;
	}
	mq_access_free(gate->access);
	gate->access = access;
	return 0;
}

int
mq_gate_load_tls(struct mq_gate *gate, struct mq_error *e)
{
	const struct mq_daemon_options *const o = &gate->daemon->options;
	const bool strict = o->tls.ca != NULL && o->access == NULL;
	struct mq_tls_config *tls = NULL;

	if (o->tls.cert != NULL &&
	    mq_tls_config_load(&tls,
		strict ? MQ_TLS_STRICT_SERVER : MQ_TLS_SERVER, &o->tls,
		e) == -1)
		return -1;
	mq_tls_config_free(gate->tls);
	gate->tls = tls;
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
mq_gate_set_mortal(bool mortal)
{
	sigset_t set;

	stop_signals(&set);
	(void)sigprocmask(mortal ? SIG_UNBLOCK : SIG_BLOCK, &set, NULL);
}

static int
open_signal_fd(struct mq_gate *gate, struct mq_error *e)
{
	sigset_t set;

	stop_signals(&set);
	(void)sigaddset(&set, SIGHUP);
	(void)sigaddset(&set, SIGCHLD);
	if (signal(SIGPIPE, SIG_IGN) == SIG_ERR ||
	    signal(SIGCHLD, SIG_DFL) == SIG_ERR ||
	    signal(SIGTERM, SIG_DFL) == SIG_ERR ||
	    sigprocmask(SIG_BLOCK, &set, NULL) == -1 ||
	    (gate->signal_fd = signalfd(-1, &set,
		 SFD_CLOEXEC | SFD_NONBLOCK)) == -1)
		return mq_fail(e, errno, "catch signals");
	return 0;
}

int
mq_gate_open(struct mq_gate *gate, const struct mq_daemon *daemon,
    struct mq_error *e)
{
	const struct mq_daemon_options *const o = &daemon->options;

	*gate = (struct mq_gate){ .daemon = daemon,
		.exposure = { .has_tls = o->tls.cert != NULL,
		    .plain_anywhere = o->access != NULL,
		    .tls_anywhere = o->access != NULL || o->tls.ca != NULL },
		.signal_fd = -1 };
	if (open_signal_fd(gate, e) == -1 || mq_gate_load_access(gate, e) == -1)
		return -1;
	return mq_gate_load_tls(gate, e);
}

void
mq_gate_close(struct mq_gate *gate)
{
	mq_access_free(gate->access);
	mq_tls_config_free(gate->tls);
	mq_close_fd(&gate->signal_fd);
}

static int
examine_socket(struct mq_guest *guest, sa_family_t family, struct mq_error *e)
{
	const int fd = guest->stream.in;
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if ((family == AF_INET || family == AF_INET6) && mq_tcp_tune(fd) == -1)
		return mq_fail(e, errno, "set up the connection");
	if (family != AF_UNIX)
		return 0;
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == -1)
		return mq_fail(e, errno, "ask who has connected");
	guest->claim.has_uid = true;
	guest->claim.uid = peer.uid;
	return 0;
}

/* During the TLS handshake there is no work to finish, so a stop signal may
 * simply kill the process. */
static int
start_tls(const struct mq_gate *gate, struct mq_guest *guest,
    struct mq_error *e)
{
	const bool alone = guest->hand == NULL;
	int rc;

	if (alone)
		mq_gate_set_mortal(true);
	rc = mq_tls_start(&guest->stream, gate->tls, NULL,
	    mq_clock_steady_us() + MQ_GREETING_US, e);
	if (alone)
		mq_gate_set_mortal(false);
	if (rc == 0)
		guest->claim.certificate = mq_tls_client_name(&guest->stream);
	return rc;
}

static int
serve_or_refuse(const struct mq_gate *gate,
    const struct mq_gate_arrival *arrival, struct mq_guest *guest,
    struct mq_error *e)
{
	const struct mq_daemon *const daemon = gate->daemon;

	if (examine_socket(guest, arrival->family, e) == -1 ||
	    (arrival->tls && start_tls(gate, guest, e) == -1))
		return -1;
	if (arrival->refusal == NULL)
		return daemon->serve(daemon->arg, guest, e);
	daemon->refuse(&guest->stream, arrival->refusal);
	*e = *arrival->refusal;
	return -1;
}

int
mq_gate_admit(const struct mq_gate *gate, const struct mq_gate_arrival *arrival,
    struct mq_error *e)
{
	struct mq_guest guest = { .stream = arrival->stream,
		.claim.vouched = gate->daemon->options.user,
		.access = gate->access,
		.signal_fd = gate->signal_fd,
		.greeting_fd = arrival->greeting_fd,
		.hand = arrival->hand };
	const int rc = serve_or_refuse(gate, arrival, &guest, e);

	/* Best effort: a client that has gone, or is not reading, gets no TLS
	 * close notification. */
	if (guest.stream.layer != NULL)
		(void)mq_tls_shutdown(&guest.stream);
	mq_tls_end(&guest.stream);
	if (rc == -1 && arrival->family != AF_UNSPEC)
		mq_linger(guest.stream.in, guest.stream.in, LINGER_US);
	return rc;
}
