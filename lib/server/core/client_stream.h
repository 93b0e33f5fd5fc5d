/* A connection's bytes on their way to and from its descriptors: plain, or
 * through TLS.  Nothing here blocks. */
#ifndef MQ_SERVER_CORE_CLIENT_STREAM_H
#define MQ_SERVER_CORE_CLIENT_STREAM_H

#include <sys/uio.h>

#include "auth/access.h"
#include "wire/address.h"
#include "wire/tls.h"

struct mq_client_stream {
	struct mq_stream stream;

	/* The server's end.  Its family is AF_UNSPEC unless the stream is a
	 * socket that came from accept(2). */
	struct mq_address local;

	struct mq_tls_config *tls; /* NULL for none */
	bool borrowed;		   /* the descriptors are not ours to close */
};

static inline bool
mq_client_stream_is_socket(const struct mq_client_stream *t)
{
	return t->local.any.sa_family != AF_UNSPEC;
}

/* Set up the socket and any TLS session, and put a Unix socket's peer in the
 * claim. */
int mq_client_stream_open(struct mq_client_stream *t, struct mq_claim *claim,
    struct mq_error *e);

/* Returns 0 once the handshake is done, with the client's certificate in the
 * claim; or POLLIN or POLLOUT, to wait for. */
int mq_client_stream_handshake(struct mq_client_stream *t,
    struct mq_claim *claim, struct mq_error *e);

/* These return as the system calls do.  With more, further bytes follow at
 * once. */
ssize_t mq_client_stream_read(const struct mq_client_stream *t, uint8_t *to,
    size_t size);
ssize_t mq_client_stream_write(const struct mq_client_stream *t,
    struct iovec *parts, size_t count, bool more);

/* Describe the failure of a read or write, from errno. */
void mq_client_stream_explain(const struct mq_client_stream *t,
    const char *action, struct mq_error *e);

/* Tell the peer that we will write no more.  Returns true if the stream is a
 * socket, from which the peer's last bytes can still be read. */
bool mq_client_stream_shutdown(const struct mq_client_stream *t);

void mq_client_stream_close(struct mq_client_stream *t);

#endif
