/* What happens to a new connection before it is served: the TLS handshake, and
 * finding out what the transport knows about the client. */
#ifndef MQ_SERVER_HANDSHAKE_H
#define MQ_SERVER_HANDSHAKE_H

#include "server/daemon.h"
#include "wire/listen.h"

/* What a daemon needs for every handshake. */
struct mq_handshake {
	const struct mq_daemon *daemon;
	struct mq_exposure exposure;
	struct mq_access *access;
	struct mq_tls_config *tls;
	int signal_fd;

	/* An address served off loopback without TLS; empty if none is. */
	char unencrypted[MQ_ADDRESS_TEXT_SIZE];
};

/* A new connection, before its handshake. */
struct mq_new_connection {
	struct mq_stream stream;

	/* AF_UNSPEC unless the socket came from accept(2). */
	sa_family_t family;

	bool tls;
	int hello_fd;			/* see struct mq_daemon_client; or -1 */
	const struct mq_error *refusal; /* why to refuse it; NULL to serve it */
	struct mq_client_thread
	    *client_thread; /* NULL if it has its own process */
};

/* Load the access file and the certificates.  From now on, SIGHUP, SIGTERM,
 * SIGCHLD and (unless it is ignored) SIGINT arrive through signal_fd.  Call
 * mq_handshake_close even after a failure. */
int mq_handshake_open(struct mq_handshake *handshake,
    const struct mq_daemon *daemon, struct mq_error *e);
void mq_handshake_close(struct mq_handshake *handshake);

/* Call this for each socket before serving it.  It fails with EX_CONFIG if
 * secrets would reach the socket unencrypted from another machine, and so does
 * a later reload that adds the first secret.  --plaintext allows both. */
int mq_handshake_add_socket(struct mq_handshake *handshake,
    const struct mq_address *address, bool tls, struct mq_error *e);

/* Reload the access file, or the certificates.  On failure the old ones
 * stay. */
int mq_handshake_load_access(struct mq_handshake *handshake,
    struct mq_error *e);
int mq_handshake_load_tls(struct mq_handshake *handshake, struct mq_error *e);

/* With true, let SIGTERM and SIGINT kill the process.  With false, deliver them
 * through signal_fd again. */
void mq_handshake_set_killable(bool killable);

/* Do the handshake, and then serve the client until it is done, or refuse it.
 * On failure *e holds a line for the log. */
int mq_handshake_and_serve(const struct mq_handshake *handshake,
    const struct mq_new_connection *arrival, struct mq_error *e);

#endif
