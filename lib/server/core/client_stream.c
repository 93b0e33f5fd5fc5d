#include "server/core/client_stream.h"

#include <errno.h>

#include "base/io.h"

#define TLS_RECORD_MAX (16 * MQ_KIB)

int
mq_client_stream_open(struct mq_client_stream *t, struct mq_claim *claim,
    struct mq_error *e)
{
	const sa_family_t family = t->local.any.sa_family;
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (family == AF_UNIX) {
		if (getsockopt(t->stream.in, SOL_SOCKET, SO_PEERCRED, &peer,
			&size) == -1)
			return mq_fail(e, errno, "ask who has connected");
		claim->has_uid = true;
		claim->uid = peer.uid;
	} else if (family != AF_UNSPEC && mq_tcp_tune(t->stream.in) == -1) {
		return mq_fail(e, errno, "set up the connection");
	}
	return t->tls == NULL ? 0 : mq_tls_begin(&t->stream, t->tls, NULL, e);
}

int
mq_client_stream_handshake(struct mq_client_stream *t, struct mq_claim *claim,
    struct mq_error *e)
{
	const int events = t->tls == NULL ? 0 : mq_tls_handshake(&t->stream, e);

	if (events == 0 && t->tls != NULL)
		claim->certificate = mq_tls_client_name(&t->stream);
	return events;
}

/* TLS returns one record at a time.  After a full one, more is likely to have
 * arrived.  A failure after some bytes is met again by the next call. */
ssize_t
mq_client_stream_read(const struct mq_client_stream *t, uint8_t *to,
    size_t size)
{
	size_t total = 0;
	ssize_t n;

	do {
		if ((n = mq_stream_read(&t->stream, to + total, size - total)) >
		    0)
			total += (size_t)n;
	} while (t->tls != NULL && n == TLS_RECORD_MAX && total < size);
	return total > 0 ? (ssize_t)total : n;
}

/* send(2) is cheaper than write(2), which passes through the checks for
 * files. */
ssize_t
mq_client_stream_write(const struct mq_client_stream *t, struct iovec *parts,
    size_t count, bool more)
{
	const int flags = MSG_NOSIGNAL | (more ? MSG_MORE : 0);

	if (t->stream.layer != NULL)
		return mq_stream_write(&t->stream, parts->iov_base,
		    parts->iov_len);
	if (!mq_client_stream_is_socket(t))
		return writev(t->stream.out, parts, (int)count);
	if (count == 1)
		return send(t->stream.out, parts->iov_base, parts->iov_len,
		    flags);
	return sendmsg(t->stream.out,
	    &(struct msghdr){ .msg_iov = parts, .msg_iovlen = (uint16_t)count },
	    flags);
}

void
mq_client_stream_explain(const struct mq_client_stream *t, const char *action,
    struct mq_error *e)
{
	mq_error_set(e, EX_UNAVAILABLE, errno, "%s the client: %s", action,
	    strerror(errno));
	if (t->tls != NULL)
		mq_tls_explain(&t->stream, e);
}

/* A client that has gone, or is not reading, gets no TLS close notification. */
bool
mq_client_stream_shutdown(const struct mq_client_stream *t)
{
	if (t->tls != NULL && t->stream.layer != NULL)
		(void)mq_tls_shutdown(&t->stream);
	return mq_client_stream_is_socket(t) &&
	    shutdown(t->stream.out, SHUT_WR) == 0;
}

void
mq_client_stream_close(struct mq_client_stream *t)
{
	if (t->tls != NULL)
		mq_tls_end(&t->stream);
	if (!t->borrowed)
		mq_close_fd(&t->stream.in);
	t->stream.in = t->stream.out = -1;
}
