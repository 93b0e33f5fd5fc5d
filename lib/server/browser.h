/* Protection against requests that a hostile web page makes a browser send.
 * mq-http and the WebSocket handshake apply it. */
#ifndef MQ_SERVER_BROWSER_H
#define MQ_SERVER_BROWSER_H

#include "wire/address.h"

#define MQ_BROWSER_NAMES_MAX 32

/* The values of --host and --origin. */
struct mq_browser_options {
	const char *hosts[MQ_BROWSER_NAMES_MAX];
	const char *origins[MQ_BROWSER_NAMES_MAX];
	size_t host_count, origin_count;
};

/* The text must outlive the options. */
int mq_browser_add_host(struct mq_browser_options *o, const char *text,
    struct mq_error *e);
int mq_browser_add_origin(struct mq_browser_options *o, const char *text,
    struct mq_error *e);

/* The headers of a request; NULL for one that is absent. */
struct mq_browser_headers {
	const char *host, *origin;
	const char *site; /* Sec-Fetch-Site */
	bool tls;	  /* the request came over TLS */
};

/* Does the browser say that the request is from a page of another origin, which
 * the options do not allow? */
bool mq_is_cross_origin(const struct mq_browser_options *o,
    const struct mq_browser_headers *headers);

/* Is the Host header absent, or does it name loopback, the server's own address
 * on the connection, or a host in the options?
 *
 * Any other name may be DNS rebinding: a page makes its own host name resolve
 * to the server, and then has the same origin.  The browser would not send a
 * secret or accept the server's certificate for that name, but the page could
 * act as the anonymous user or with a proxy's uid. */
bool mq_host_is_known(const struct mq_browser_options *o, const char *host,
    const struct mq_address *own);

#endif
