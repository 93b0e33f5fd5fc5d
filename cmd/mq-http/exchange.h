/*
 * An exchange is one request and its reply, as a route sees them.  A route runs
 * in its connection's thread, and may block.
 */
#ifndef MQ_HTTP_EXCHANGE_H
#define MQ_HTTP_EXCHANGE_H

#include "server/login.h"

struct exchange {
	const struct mq_login *login;
	const char *name;     /* the path's {name}, percent-decoded */
	struct mq_bytes body; /* the whole body, within the route's limit */
	/* Readable once the client has gone or we are stopping. */
	int cancel_fd;
};

/* A route returns 0 after replying.  If it fails, the error becomes the reply;
 * or, if streaming has begun, the stream is broken off so that the client can
 * tell. */
typedef int route_fn(struct exchange *x, struct mq_error *e);

struct route {
	const char *method, *path; /* such as "/topics/{name}" */
	const char *parameters;	   /* allowed in the query; blank-separated */
	size_t body_max;
	route_fn *run;
	bool open; /* needs no login; the exchange has no user */
};

/* publish.c.  Unlike the other routes, this one reads the body itself. */
extern const struct route publish_route;

/* routes.c.  The table ends with a route whose method is NULL. */
extern const struct route routes[];

/* The index-th value of a query parameter, decoded.  It is absent if there is
 * no such value, and empty if the parameter has no "=".  The value is followed
 * by a NUL, and may also contain one. */
struct mq_bytes exchange_parameter(const struct exchange *x, const char *wanted,
    size_t index);

/* The value of a request header, or NULL.  The name's letter case is
 * ignored. */
const char *exchange_header(const struct exchange *x, const char *wanted);

/* Add a header to the reply.  Call this before the reply begins. */
void exchange_add_header(struct exchange *x, const char *name,
    const char *value);

/* Reply with a complete body.  Takes over the buffer's memory. */
int exchange_reply(struct exchange *x, unsigned int status, const char *type,
    struct mq_buf *body, struct mq_error *e);

/* Begin a streamed reply with status 200, and write its parts.  A write blocks
 * while the client is slow, and fails once the client has gone. */
int exchange_stream(struct exchange *x, const char *type, struct mq_error *e);
int exchange_write(struct exchange *x, struct mq_bytes bytes,
    struct mq_error *e);

/* Override the HTTP status with which an error is reported.  Returns -1. */
int exchange_fail(struct exchange *x, unsigned int status);

/* Get the counts and times of this gateway's requests for each route, in the
 * form that mq_request_stats uses. */
int exchange_stats(const struct exchange *x, struct mq_buf *counts,
    struct mq_error *e);

#endif
