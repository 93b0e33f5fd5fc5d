/* One request and its reply, as a route sees them.  A route runs in its
 * connection's own thread, and may wait. */
#ifndef MQ_HTTP_EXCHANGE_H
#define MQ_HTTP_EXCHANGE_H

#include "server/login.h"

struct exchange {
	const struct mq_pass *pass;
	const char *name;     /* what the route's {name} stands for, decoded */
	struct mq_bytes body; /* whole, and within the route's limit */
	int cancel_fd; /* readable once the client has gone, or we stop */
};

/* It returns 0 having replied.  On failure the error becomes the reply; or if a
 * stream has begun, it is broken off so that the client can tell. */
typedef int route_fn(struct exchange *, struct mq_error *);

struct route {
	const char *method, *path; /* such as "/topics/{name}" */
	const char *parameters;	   /* of the query, with blanks between */
	size_t body_max;
	route_fn *run;
	bool open; /* it needs no login, and has no pass */
};

/* publish.c.  It reads its own body. */
extern const struct route publishing;

/* routes.c.  It is ended by one with no method. */
extern const struct route routes[];

/* The index-th value of a query's parameter, decoded; absent if there is none,
 * and empty if it has no "=".  A NUL follows it, and it may hold one. */
struct mq_bytes exchange_parameter(const struct exchange *x, const char *wanted,
    size_t index);

/* In any letter case.  NULL if the request has none. */
const char *exchange_header(const struct exchange *x, const char *wanted);

/* For the reply, before it begins. */
void exchange_add_header(struct exchange *x, const char *name,
    const char *value);

/* Reply with the whole body, whose memory it takes. */
int exchange_reply(struct exchange *x, unsigned int status, const char *type,
    struct mq_buf *body, struct mq_error *e);

/* Or begin a reply of status 200, and write its parts.  A write waits while the
 * client is slow, and fails once it has gone. */
int exchange_stream(struct exchange *x, const char *type, struct mq_error *e);
int exchange_write(struct exchange *x, struct mq_bytes bytes,
    struct mq_error *e);

/* For a failure that is to be told with another status than its own. */
int exchange_fail(struct exchange *x, unsigned int status);

/* The counts and times of this gateway's requests, by route, as mq_requests. */
int exchange_figures(const struct exchange *x, struct mq_buf *figures,
    struct mq_error *e);

#endif
