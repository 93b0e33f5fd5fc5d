/*
 * A connection and its current request, which the event loop (loop.c) and the
 * connection's thread (client.c) share.  Only the loop calls libmicrohttpd on a
 * connection.  So the request's head (method, path and headers) is copied, and
 * bodies pass through a bounded buffer in each direction.
 */
#ifndef MQ_HTTP_CLIENT_H
#define MQ_HTTP_CLIENT_H

#include "decoder.h"
#include "exchange.h"

#define JSON_TYPE "application/json"
#define HOSTS_MAX 32

/* A body up to this size does not count against --max-buffered. */
#define SMALL_BODY_BYTES (64 * MQ_KIB)
#define BODY_BUFFER_BYTES (256 * MQ_KIB)
#define UNKNOWN_LENGTH UINT64_MAX

struct http_server {
	struct mq_gateway gateway;
	const char *hosts[HOSTS_MAX];
	size_t host_count;
	int64_t client_timeout_us;
	uint64_t max_buffered;

	/* Used by the loop's thread. */
	pthread_t thread;
	struct MHD_Daemon *daemon;
	struct http_client *joining;
	int wake_fd, stop_fd;
	bool posted; /* an append was posted since the last dispatch */

	pthread_mutex_t lock; /* protects what follows, and parts of clients */
	TAILQ_HEAD(, http_client) woken;
	LIST_HEAD(, http_client) clients;
	/* When to stop reading bodies; MQ_NEVER until stopped. */
	int64_t stop_us;
	bool wake_pending; /* wake_fd has been signalled for the woken list */
	bool ending;
	uint64_t buffered;
	struct mq_request_counts *counts; /* one for each route */
	size_t route_count;
};

/* Who is working on the request, or being waited for. */
enum stage {
	AWAITED,   /* waiting for the client to send a head */
	GATHERING, /* the loop is reading a small message itself */
	POSTED,	   /* the append batcher is storing that message */
	WORKING,   /* the connection's thread is running the route */
	ANSWERED,  /* the loop is sending the reply */
	ABANDONED  /* the reply was sent before the body ended */
};

struct http_request {
	int64_t began_us;
	const struct route *route;
	bool is_head, is_write;
	uint64_t length; /* of the body as sent, before decompression */
	enum coding coding;

	/* Packed like a message's headers, with a NUL after each name and
	 * value. */
	struct mq_buf parameters, headers;
	struct mq_buf name;
	struct mq_buf body;
	struct mq_buf piece;  /* the piece of the body that was read last */
	int64_t allowance_us; /* time left to wait for more of the body */
	uint64_t held;	      /* bytes counted against --max-buffered */
	uint64_t route_bytes; /* the part of held that is not the decoder's */

	uint64_t received; /* body bytes so far, before decompression */

	/* For a compressed body. */
	struct decoder *decoder;
	struct mq_bytes undecoded; /* the rest of piece */
	struct mq_buf decoded;

	/* The message that the request publishes. */
	struct mq_append_request append;
	struct mq_message message;
	struct mq_buf message_tag, message_headers;
	struct mq_id id;
	bool dropped; /* the message was a duplicate */

	unsigned int status;
	const char *type;
	struct mq_buf reply, reply_headers;
	bool failed;

	/* Protected by the server's lock. */
	bool body_wanted, head_passed, body_ended;
	bool streaming, stream_ended;
	struct mq_buf inbox, outbox;
	size_t sent; /* bytes of the outbox already sent */
};

struct http_client {
	struct exchange exchange; /* must be first; see client_of */
	struct http_server *server;
	const struct mq_daemon_client *guest;
	int fd; /* the socket, or under TLS our end of the relay */
	struct mq_login login;
	char *credential; /* the Authorization header last used, or NULL */
	struct http_request request;

	/* Protected by the server's lock. */
	pthread_cond_t change;
	struct MHD_Connection *connection;
	enum stage stage;
	int64_t due_us; /* when to disconnect a client that keeps us waiting */
	bool woken, suspended, gone, closed;
	TAILQ_ENTRY(http_client) woken_link;
	LIST_ENTRY(http_client) link;
};

static inline struct http_client *
client_of(const struct exchange *x)
{
	return mq_unconst(x);
}

/* client.c.  The daemon's callbacks: serve a connection, or turn it away. */
int client_serve(void *arg, const struct mq_daemon_client *guest,
    struct mq_error *e);
void client_refuse(const struct mq_stream *stream, const struct mq_error *why);

/* loop.c.  The gateway's callbacks: start and stop the loop's thread. */
int loop_start(void *arg, struct mq_error *e);
void loop_stop(void *arg);

/* Have the loop look at this client again.  Needs the server's lock. */
void loop_wake(struct http_client *c);

/* head.c.  Copy the request's head, check it, and find its route. */
int head_parse(struct http_client *c, const char *method, const char *path,
    struct mq_error *e);
const struct route *route_at(size_t index); /* NULL after the last */

/* request_reset prepares for the next request; request_free frees
 * everything. */
void request_reset(struct http_request *r);
void request_free(struct http_request *r);

/* auth.c.  authenticate() logs the request in and checks its origin.  It can be
 * slow, unless is_logged_in() is true. */
int authenticate(struct http_client *c, struct mq_error *e);
bool is_logged_in(const struct http_client *c);
bool could_log_in(const struct http_client *c);
void log_out(struct http_client *c);

/* exchange.c.  Read the next piece of the body, decompressed.  The piece is
 * valid until the next call, and is empty at the end of the body. */
int exchange_read(struct exchange *x, struct mq_bytes *piece,
    struct mq_error *e);

/* Read the whole body into x->body.  If it is larger than max, fail with status
 * 413 and a message that names the limit. */
int exchange_read_body(struct exchange *x, size_t max, const char *limit,
    struct mq_error *e);

/* Declare how much memory the body now uses.  Fails if that would exceed
 * --max-buffered. */
int exchange_reserve(struct exchange *x, uint64_t bytes, struct mq_error *e);

/* Charge bytes to the user's quota, and wait until the quota allows them.
 * Fails with status 429 if earlier charges already reach past the deadline. */
int exchange_charge(struct exchange *x, uint64_t bytes, int64_t deadline_us,
    struct mq_error *e);

/* reply.c.  Turn an error into a JSON reply.  To add fields to the object,
 * append them between reply_begin_error and reply_end_error. */
void reply_begin_error(struct http_client *c, const struct mq_error *e);
void reply_end_error(struct http_client *c);
void reply_error(struct http_client *c, const struct mq_error *e);

/* Call add for each header of the reply. */
typedef bool header_fn(void *arg, const char *name, const char *value);
bool reply_headers(const struct http_request *r, header_fn *add, void *arg);

/* Write the reply straight to the stream, for cases where libmicrohttpd cannot
 * send it.  The connection must be closed afterwards. */
void reply_directly(const struct http_request *r,
    const struct mq_stream *stream, int64_t deadline_us);

#endif
