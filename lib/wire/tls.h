/* TLS 1.2 or later over a socket, as a stream's layer.  Only mq-tls and the
 * daemons may use it: whoever does links GnuTLS. */
#ifndef MQ_WIRE_TLS_H
#define MQ_WIRE_TLS_H

#include <stdint.h>

#include "base/error.h"
#include "wire/stream.h"

/* In PEM; each is NULL if it is not given. */
struct mq_tls_files {
	const char *cert, *key, *ca;
};

enum mq_tls_role {
	MQ_TLS_CLIENT, /* without a ca, it trusts what the system does */
	MQ_TLS_SERVER, /* with a ca, it verifies a certificate that is shown */
	MQ_TLS_STRICT_SERVER /* and requires one */
};

struct mq_tls_config;

/* A file that will not do is EX_CONFIG. */
int mq_tls_config_load(struct mq_tls_config **loaded, enum mq_tls_role role,
    const struct mq_tls_files *files, struct mq_error *e);

/* As mq_access_hold and mq_access_free. */
struct mq_tls_config *mq_tls_config_hold(struct mq_tls_config *config);
void mq_tls_config_free(struct mq_tls_config *config);

/* Shake hands on a stream that is one socket, and give it the layer.  host is
 * the name that a server must prove, and NULL for a client.  It and the config
 * must outlive the layer.  A certificate that either side refuses is EX_NOPERM.
 */
int mq_tls_start(struct mq_stream *stream, const struct mq_tls_config *config,
    const char *host, int64_t deadline_us, struct mq_error *e);

/* The common name in the client's verified certificate; or NULL. */
const char *mq_tls_client_name(const struct mq_stream *stream);

/* Tell the peer that we shall write no more.  Returns as shutdown(2) does, with
 * EAGAIN when the socket has to be waited for. */
int mq_tls_shutdown(const struct mq_stream *stream);

/* If a read has failed for a reason of TLS's own, put that in the error.  Under
 * TLS 1.3 only a read tells a client that its certificate was refused. */
void mq_tls_explain(const struct mq_stream *stream, struct mq_error *e);

/* Take the layer off, if there is one.  The socket stays open. */
void mq_tls_end(struct mq_stream *stream);

#endif
