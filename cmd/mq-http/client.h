/* The server and its connections, as the files below the routes see them. */
#ifndef MQ_HTTP_CLIENT_H
#define MQ_HTTP_CLIENT_H

#include "exchange.h"

/* libmicrohttpd's memory for a connection's head and input. */
#define LIBRARY_BYTES (32 * MQ_KIB)

struct http_server {
	struct mq_server_config config;
	int64_t client_timeout_us;
	uint64_t max_buffered;

	struct mq_server *core;
	struct MHD_Daemon *daemon;
	struct mq_watch watch;	 /* the daemon's epoll descriptor */
	struct mq_timer timer;	 /* when to run the daemon */
	struct mq_watch clients; /* an epoll descriptor, for server_watch */
	size_t calls,
	    polled; /* callbacks in this run; those that only polled */
	bool running;
	struct http_client *joining;

	/* When to stop reading bodies; MQ_NEVER until the server stops. */
	int64_t stop_us;
	uint64_t buffered;
};

struct http_client {
	struct exchange exchange; /* must be first; see client_of */
	struct http_server *server;

	bool logged_in;
	char *credential; /* the Authorization header last used, or NULL */

	int fd; /* libmicrohttpd's descriptor; -1 once the core has it back */
	struct MHD_Connection *library; /* NULL unless it has the connection */

	/* Where it keeps its pointer to this client; NULL if it never had it.
	 */
	void **context;
	bool suspended;
	bool head_passed;
	bool watched;

	/* With TLS, fd is one end of a socket pair, and this is the other. */
	int relay_fd;
	struct mq_watch relay;
	bool relay_full, output_full;
	bool input_ended, relay_ended; /* the second, once all is relayed */

	struct mq_timer timer;
	int64_t due_us; /* the timer may be set earlier */
	step_fn *expired;
	struct mq_room_waiter room;
};

static inline struct http_client *
client_of(const struct exchange *x)
{
	return mq_unconst(x);
}

/* server.c.  The configuration's callbacks. */
int server_start(struct mq_server *core, struct mq *mq,
    const struct mq_listener *first, struct mq_error *e);
void server_stop(struct mq_server *core);

/* Have libmicrohttpd drop the connection soon, without another callback. */
void server_detach(struct http_client *c);

/* Have libmicrohttpd look at the connection again. */
void server_wake(struct http_client *c);

/* Start or stop watching c->fd.  The client's first bytes give it to
 * libmicrohttpd.  After that, a hangup ends the connection, which libmicrohttpd
 * would notice only when it sends the reply.  Returns -1 and sets errno on
 * failure. */
int server_watch(struct http_client *c, bool watched);

/* client.c. */
extern const struct mq_protocol client_protocol;

/* Take the connection from libmicrohttpd, so that the core sends its output.
 * No further request is read from it. */
void client_take_back(struct http_client *c);

/* Close the connection, after its output. */
void client_end(struct http_client *c);

/* exchange.c.  Wait for the next request, after any earlier one. */
void exchange_await_request(struct exchange *x);
void exchange_expired(struct mq_timer *timer);
void exchange_room(struct mq_room_waiter *waiter);

/* The step after logging in: check the quota and run the route. */
int exchange_start(struct exchange *x, struct mq_error *e);

/* Run no more steps; and free everything, once no task or request is left. */
void exchange_close(struct exchange *x);
void exchange_free(struct exchange *x);

/* head.c.  Copy the request's head, check it, and find its route. */
int head_parse(struct exchange *x, const char *method, const char *path,
    struct mq_error *e);
const struct route *route_at(size_t index); /* NULL after the last */

/* auth.c.  The first step: check the request's origin, and log in. */
int authenticate(struct exchange *x, struct mq_error *e);
bool could_log_in(const struct http_client *c);
void log_out(struct http_client *c);

/* body.c.  Bytes of the body have arrived, or its end has. */
void body_add(struct exchange *x, struct mq_bytes bytes);
void body_end(struct exchange *x);

/* Free the body's memory, except buffers of up to kept bytes. */
void body_release(struct exchange *x, size_t kept);

/* Empty a buffer, and free it if it has more than kept bytes. */
struct mq_buf recycled(struct mq_buf *buf, size_t kept);

/* reply.c.  Call add for each header of the reply. */
typedef bool header_fn(void *arg, const char *name, const char *value);
bool reply_headers(const struct exchange *x, header_fn *add, void *arg);

/* Add the whole reply, or the end of a stream, to the core's output. */
void reply_directly(struct exchange *x);

#endif
