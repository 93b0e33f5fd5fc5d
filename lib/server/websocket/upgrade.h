/* The opening handshake of WebSocket, from section 4 of RFC 6455.  Nothing here
 * does I/O. */
#ifndef MQ_SERVER_WEBSOCKET_UPGRADE_H
#define MQ_SERVER_WEBSOCKET_UPGRADE_H

#include "base/buf.h"
#include "server/browser.h"

/* The longest request, with its headers.  Browsers include their cookies. */
#define MQ_UPGRADE_MAX (16 * MQ_KIB)

/* The strings point into the request. */
struct mq_upgrade {
	struct mq_browser_headers headers; /* the caller sets tls */
	const char *key;
	const char *subprotocol; /* one of the caller's, or NULL */
	int status;		 /* of the reply to a request that has failed */
};

/* Parse a whole request, up to its empty line, and choose the first of the
 * subprotocols that the client offers.  A client may also offer none.  The text
 * is changed. */
int mq_upgrade_parse(struct mq_upgrade *u, char *text, size_t size,
    const char *const *subprotocols, struct mq_error *e);

/* Add the reply to a request that is accepted, or refused with an HTTP status.
 */
void mq_upgrade_accept(struct mq_buf *to, const struct mq_upgrade *u);
void mq_upgrade_refuse(struct mq_buf *to, int status,
    const struct mq_error *why);

#endif
