/* A connection and its present request, as the loop and the connection's own
 * thread share them.  Only the loop calls libmicrohttpd on a connection; the
 * head is copied, and bodies pass through a bounded buffer each way. */
#ifndef MQ_HTTP_CLIENT_H
#define MQ_HTTP_CLIENT_H

#include "decoder.h"
#include "exchange.h"

#define JSON_TYPE "application/json"
#define HOSTS_MAX 32

/* A body up to this is read without asking whether it may be. */
#define SMALL_BODY_BYTES (64 * MQ_KIB)
#define CONDUIT_BYTES (256 * MQ_KIB)
#define UNKNOWN_LENGTH UINT64_MAX

struct server {
	struct mq_gateway gateway;
	const char *hosts[HOSTS_MAX];
	size_t host_count;
	int64_t client_timeout_us;
	uint64_t max_buffered;

	/* The loop's. */
	pthread_t thread;
	struct MHD_Daemon *daemon;
	struct client *joining;
	int wake_fd, stop_fd;
	bool posted; /* a parcel, since the last dispatch */

	pthread_mutex_t lock; /* of what follows, and of the same in a client */
	TAILQ_HEAD(, client) woken;
	LIST_HEAD(, client) clients;
	int64_t stop_us; /* when bodies stop being read; MQ_NEVER until told */
	bool rung;	 /* the loop has been told to look at those woken */
	bool ending;
	uint64_t buffered;
	struct mq_request_figures *figures; /* by route */
	size_t route_count;
};

/* Who has the request. */
enum stage {
	AWAITED,   /* the client, which has yet to send its head */
	GATHERING, /* the loop, which reads a small message itself */
	POSTED,	   /* the courier */
	WORKING,   /* the connection's thread */
	ANSWERED,  /* the loop, to send the reply */
	ABANDONED  /* nobody: it was answered in mid-body */
};

struct request {
	int64_t began_us;
	const struct route *route;
	bool is_head, is_write;
	uint64_t length; /* of the body, as it is sent */
	enum coding coding;

	/* Packed as a message's headers are, with a NUL ending each part. */
	struct mq_buf parameters, headers;
	struct mq_buf name;
	struct mq_buf body;
	struct mq_buf piece;  /* of the body, as last read */
	int64_t allowance_us; /* for waiting on more of it */
	uint64_t held;	      /* of the server's buffered bytes */
	uint64_t route_bytes; /* of those, all but the decoder's */

	uint64_t received; /* of the body, as it is sent */

	/* Of a compressed body. */
	struct decoder *decoder;
	struct mq_bytes undecoded; /* the rest of piece */
	struct mq_buf decoded;

	/* The message that it publishes. */
	struct mq_parcel parcel;
	struct mq_message message;
	struct mq_buf message_tag, message_headers;
	struct mq_id id;
	bool dropped; /* as a duplicate */

	unsigned int status;
	const char *type;
	struct mq_buf reply, reply_headers;
	bool failed;

	/* Under the lock. */
	bool body_wanted, head_passed, body_ended;
	bool streaming, stream_ended;
	struct mq_buf inbox, outbox;
	size_t sent; /* of the outbox */
};

struct client {
	struct exchange exchange; /* first, as routes are given it */
	struct server *server;
	const struct mq_guest *guest;
	int fd; /* the socket, or under TLS our end of the relay */
	struct mq_pass pass;
	char *credential; /* that the pass is for; NULL for none */
	struct request request;

	/* Under the lock. */
	pthread_cond_t change;
	struct MHD_Connection *connection;
	enum stage stage;
	int64_t due_us; /* when it is cut off, if it is still being awaited */
	bool woken, suspended, gone, closed;
	TAILQ_ENTRY(client) woken_link;
	LIST_ENTRY(client) link;
};

static inline struct client *
client_of(const struct exchange *x)
{
	return mq_unconst(x);
}

/* client.c: the daemon's serve and refuse. */
int client_serve(void *arg, const struct mq_guest *guest, struct mq_error *e);
void client_refuse(const struct mq_stream *stream, const struct mq_error *why);

/* loop.c: the gateway's start and stop. */
int loop_start(void *arg, struct mq_error *e);
void loop_stop(void *arg);

/* With the lock: have the loop look at the client again. */
void loop_wake(struct client *c);

/* head.c.  Copy the head, and find the route. */
int head_take(struct client *c, const char *method, const char *path,
    struct mq_error *e);
const struct route *route_at(size_t index); /* NULL after the last */

/* Make it ready for the next, or with the second free all of it. */
void request_reset(struct request *r);
void request_free(struct request *r);

/* auth.c.  The first may take a while, unless the second is true. */
int admit(struct client *c, struct mq_error *e);
bool is_logged_in(const struct client *c);
bool could_log_in(const struct client *c);
void log_out(struct client *c);

/* exchange.c.  Read the next piece of the body, decompressed, which is good
 * until the next call; it is empty at the end. */
int exchange_read(struct exchange *x, struct mq_bytes *piece,
    struct mq_error *e);

/* Read it all, or fail with 413 and the name of the limit. */
int exchange_read_body(struct exchange *x, size_t max, const char *limit,
    struct mq_error *e);

/* Say how much memory the body takes now; it fails if there is no room. */
int exchange_hold(struct exchange *x, uint64_t bytes, struct mq_error *e);

/* Pay the user's quota and wait until that is earned; or fail with 429 if the
 * debt already reaches past the deadline. */
int exchange_charge(struct exchange *x, uint64_t bytes, int64_t deadline_us,
    struct mq_error *e);

/* reply.c.  Make the error the reply.  Fields may be added to its object before
 * the second is called. */
void reply_begin_error(struct client *c, const struct mq_error *e);
void reply_end_error(struct client *c);
void reply_error(struct client *c, const struct mq_error *e);

/* Pass each header of the reply to add. */
typedef bool header_fn(void *arg, const char *name, const char *value);
bool reply_headers(const struct request *r, header_fn *add, void *arg);

/* Where libmicrohttpd cannot: write the reply, which ends the connection. */
void reply_directly(const struct request *r, const struct mq_stream *stream,
    int64_t deadline_us);

#endif
