/* What a connection passes on its way to being served: TLS, and finding out who
 * is at the other end. */
#ifndef MQ_SERVER_HANDSHAKE_H
#define MQ_SERVER_HANDSHAKE_H

#include "server/daemon.h"
#include "wire/listen.h"

struct mq_gate {
	const struct mq_daemon *daemon;
	struct mq_exposure exposure;
	struct mq_access *access;
	struct mq_tls_config *tls;
	int signal_fd;

	/* An address served off loopback without TLS; empty if none is. */
	char unencrypted[MQ_ADDRESS_TEXT_SIZE];
};

/* A connection that has yet to pass. */
struct mq_gate_arrival {
	struct mq_stream stream;
	sa_family_t family; /* AF_UNSPEC unless it was accepted by someone */
	bool tls;
	int greeting_fd;		/* or -1 */
	const struct mq_error *refusal; /* NULL if it is to be served */
	struct mq_hand *hand;		/* NULL in a process of its own */
};

/* Read the files, and from now on take signals through signal_fd: SIGHUP,
 * SIGTERM, SIGINT unless it is ignored, and SIGCHLD.  Close it even on failure.
 */
int mq_gate_open(struct mq_gate *gate, const struct mq_daemon *daemon,
    struct mq_error *e);
void mq_gate_close(struct mq_gate *gate);

/* Call this for each socket before serving it.  It fails with EX_CONFIG if
 * secrets would reach the socket unencrypted from another machine, and so does
 * a later reload that adds the first secret.  --plaintext allows both. */
int mq_gate_add_socket(struct mq_gate *gate, const struct mq_address *address,
    bool tls, struct mq_error *e);

/* Read each again; on failure it stays as it was. */
int mq_gate_load_access(struct mq_gate *gate, struct mq_error *e);
int mq_gate_load_tls(struct mq_gate *gate, struct mq_error *e);

/* Have SIGTERM and SIGINT kill, or be taken through signal_fd again. */
void mq_gate_set_mortal(bool mortal);

/* Serve it to its end, or refuse it.  Returns -1 with a line for the log. */
int mq_gate_admit(const struct mq_gate *gate,
    const struct mq_gate_arrival *arrival, struct mq_error *e);

#endif
