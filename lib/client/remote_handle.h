/* What every producer, consumer and query on a remote store has in common: a
 * handle at the server, under a number that the client chooses.
 *
 * The server forgets its handles when the connection ends.  So each operation
 * starts with mq_remote_handle_open, which opens the handle again if the client
 * has reconnected since the handle was last used. */
#ifndef MQ_CLIENT_REMOTE_HANDLE_H
#define MQ_CLIENT_REMOTE_HANDLE_H

#include "client/remote.h"

/* Send the request that opens the handle at the server, and wait for the reply.
 * owner is the producer, consumer or query, and out encodes the fields that
 * follow the handle's number. */
typedef int mq_remote_open_fn(void *owner, struct mq_codec out,
    struct mq_error *e);

/* The first member of its owner, so the two have the same address. */
struct mq_remote_handle {
	const struct mq_driver *driver; /* first, for lib/api/dispatch.c */
	struct mq_remote *remote;
	uint32_t number;
	uint64_t connection; /* remote->connection when last opened, or 0 */
	mq_remote_open_fn *open;
};

/* Allocate a zeroed owner of size bytes, and give its handle a free number.
 * Nothing is sent yet.  Returns NULL on failure; action is for the error
 * message, as in "start a query". */
void *mq_remote_handle_new(struct mq_remote *r, size_t size,
    mq_remote_open_fn *open, const char *action, struct mq_error *e);

static inline bool
mq_remote_handle_is_open(const struct mq_remote_handle *h)
{
	return h->connection == h->remote->connection;
}

/* Open the handle on the current connection, unless it is open already. */
int mq_remote_handle_open(struct mq_remote_handle *h, struct mq_error *e);

/* Open the handle, and reconnect for up to the timeout if the connection is
 * lost meanwhile. */
int mq_remote_handle_open_retrying(struct mq_remote_handle *h,
    struct mq_error *e);

/* Start a request in remote->request with the handle's number.  Returns the
 * encoder for its other fields. */
struct mq_codec mq_remote_handle_begin(const struct mq_remote_handle *h);

/* Send the request in remote->request and wait for its reply, as mq_remote_call
 * does.  answer, which may be NULL, is called with the handle's owner. */
int mq_remote_handle_call(struct mq_remote_handle *h, enum mq_packet_type type,
    mq_reply_fn *on_reply, struct mq_error *e);

/* Close the handle at the server without waiting, and discard the replies that
 * its owner still expects.  It keeps its number and can be opened again.  With
 * forget, the server also drops its count of a producer's messages. */
void mq_remote_handle_close(struct mq_remote_handle *h, bool forget);

/* Close the handle, release its number and free its owner. */
void mq_remote_handle_free(struct mq_remote_handle *h, bool forget);

#endif
