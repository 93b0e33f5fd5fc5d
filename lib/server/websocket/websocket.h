/* A connection whose client speaks WebSocket.  The core calls these.
 *
 * Input is decoded in place as it is read, so the protocol sees plain bytes.
 * Output is added plain too, and each message's header is put before it
 * afterwards.  The connection's counts of output include those headers. */
#ifndef MQ_SERVER_WEBSOCKET_WEBSOCKET_H
#define MQ_SERVER_WEBSOCKET_WEBSOCKET_H

#include "server/core/connection.h"

struct mq_websocket {
	struct mq_framing *framing; /* NULL unless the handshake is done */
	uint64_t framed;	    /* the output up to here has its headers */
	bool decided; /* it is known whether the client wants a WebSocket */
	bool needs_secret; /* its Host may be DNS rebinding */
};

/* Takes the place of the protocol's input until the connection is decided. */
int mq_websocket_handshake(struct mq_connection *c, uint8_t *data, size_t size,
    size_t *used, struct mq_error *e);

/* Replace the last size bytes of the input with their payload. */
void mq_websocket_decode(struct mq_connection *c, size_t size);

/* Make one binary message of any output that has no header yet, and of so many
 * bytes that are added next. */
void mq_websocket_frame(struct mq_connection *c, size_t following);

/* Refuse a login that a page of another site could have made. */
int mq_websocket_check_login(const struct mq_connection *c, const char *secret,
    struct mq_error *e);

/* Add the last frame. */
void mq_websocket_end(struct mq_connection *c);
void mq_websocket_free(struct mq_connection *c);

#endif
