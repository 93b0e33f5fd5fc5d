/* TLS 1.2 or later, as a layer on a stream.  Only mq-tls and the daemons may
 * use this, because it links GnuTLS, which would slow the start of a filter. */
#ifndef MQ_WIRE_TLS_H
#define MQ_WIRE_TLS_H

#include <stdint.h>

#include "base/error.h"
#include "wire/stream.h"

/* Paths of PEM files, each NULL if it is not given. */
struct mq_tls_files {
	const char *cert, *key, *ca;
};

enum mq_tls_role {
	MQ_TLS_CLIENT,	     /* without ca, trusts the system's authorities */
	MQ_TLS_SERVER,	     /* with ca, verifies a client's certificate */
	MQ_TLS_STRICT_SERVER /* and refuses a client without one */
};

struct mq_tls_config;

/* An unreadable or invalid file fails with EX_CONFIG. */
int mq_tls_config_load(struct mq_tls_config **loaded, enum mq_tls_role role,
    const struct mq_tls_files *files, struct mq_error *e);

/* Add a reference, or drop one; the last frees the config.  Both are
 * thread-safe and accept NULL. */
struct mq_tls_config *mq_tls_config_hold(struct mq_tls_config *config);
void mq_tls_config_free(struct mq_tls_config *config);

/* Do the handshake on a stream that is one socket, and add the TLS layer.  A
 * client passes as host the name that the server's certificate must have, and a
 * server passes NULL.  host and config must outlive the layer.  If either side
 * refuses a certificate, the status is EX_NOPERM. */
int mq_tls_start(struct mq_stream *stream, const struct mq_tls_config *config,
    const char *host, int64_t deadline_us, struct mq_error *e);

/* mq_tls_start for a caller that must not block.  After mq_tls_begin, call
 * mq_tls_handshake until it returns 0; otherwise it returns POLLIN or POLLOUT,
 * to wait for.  A failure of either removes the layer. */
int mq_tls_begin(struct mq_stream *stream, const struct mq_tls_config *config,
    const char *host, struct mq_error *e);
int mq_tls_handshake(struct mq_stream *stream, struct mq_error *e);

/* The common name in the client's verified certificate; or NULL. */
const char *mq_tls_client_name(const struct mq_stream *stream);

/* Tell the peer that we will write no more.  Returns as shutdown(2) does, with
 * EAGAIN when the caller must poll and try again. */
int mq_tls_shutdown(const struct mq_stream *stream);

/* If a read failed with a TLS error, replace *e with that error.  In TLS 1.3 a
 * client learns that its certificate was refused only when it reads. */
void mq_tls_explain(const struct mq_stream *stream, struct mq_error *e);

/* Remove the TLS layer, if there is one.  The socket stays open. */
void mq_tls_end(struct mq_stream *stream);

#endif
