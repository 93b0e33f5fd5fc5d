/* What the files of the core share.  Protocols do not include this.
 *
 * A call that changes a connection only records the change and touches the
 * connection.  mq_connection_settle acts on it at the end of the turn: it
 * sends, closes, frees, and sets the watches and the timer.  So a connection
 * never disappears under a callback. */
#ifndef MQ_SERVER_CORE_INTERNAL_H
#define MQ_SERVER_CORE_INTERNAL_H

#include <stdalign.h>

#include "cli/stdio_stream.h"
#include "server/core/client_stream.h"
#include "server/core/event_loop.h"
#include "server/core/request.h"
#include "server/core/task.h"
#include "server/log_limit.h"
#include "server/websocket/websocket.h"

/* In the order in which a connection passes through them. */
enum mq_connection_stage {
	MQ_HANDSHAKING,
	MQ_OPEN,
	MQ_ENDING,    /* sending the last output */
	MQ_LINGERING, /* discarding input, so that closing causes no reset */
	MQ_CLOSED     /* waiting for its requests and tasks */
};

/* The server's lists of connections. */
enum mq_connection_list {
	MQ_LIST_ALL,
	MQ_LIST_TOUCHED,       /* to be settled at the end of this turn */
	MQ_LIST_READY,	       /* has work for the start of the next turn */
	MQ_LIST_UNIDENTIFIED,  /* has yet to log in */
	MQ_LIST_AWAITS_BUFFER, /* needs memory for a large packet */
	MQ_LIST_AWAITS_MEMORY, /* needs memory for output */
	MQ_LISTS
};

struct mq_connection_link {
	TAILQ_ENTRY(mq_connection_link) entry;
};

TAILQ_HEAD(mq_connection_links, mq_connection_link);
TAILQ_HEAD(mq_tasks, mq_task);
TAILQ_HEAD(mq_output_pieces, mq_output_piece);

struct mq_shared {
	struct mq_server *server;
	size_t references, size;
	uint8_t *data;
	bool is_large_input;
};

struct mq_input_state {
	/* The bytes from start to end are unused.  buffer is NULL if there are
	 * none. */
	struct mq_shared *buffer;
	size_t start, end;

	size_t expected;   /* the size of the first packet, or 0 if unknown */
	size_t wanted;	   /* of the buffer for which the connection waits */
	int64_t packet_us; /* when the first packet began to arrive */

	bool is_partial; /* the protocol needs more bytes to go on */
	bool is_unread;	 /* the stream is readable, and was not read */
	bool paused, ended;
	bool reading; /* the core takes input, as of the last settling */
};

struct mq_output_state {
	/* What is unsent: the pieces, and then the tail. */
	struct mq_output_pieces pieces;
	struct mq_buf tail;

	uint64_t before_tail; /* bytes ever added, apart from the tail */
	uint64_t written;
	uint64_t charged;     /* to the user's quota */
	uint64_t reply_start; /* see mq_output_has_replies_unread */
	size_t tail_counted;  /* against --max-memory */
	size_t files;	      /* how many pieces have a descriptor */

	TAILQ_HEAD(, mq_room_waiter) waiters;
	bool wants_room; /* the protocol's writable is due */
	bool blocked;	 /* the stream takes no more for now */
	bool was_full;
	bool was_reset; /* see reads_after_reset in struct mq_protocol */
	bool may_stall;
};

struct mq_login {
	struct mq_claim claim; /* what the transport knows */
	struct mq_access *access;
	const struct mq_user *user;
	struct mq_rights_check rights;
	struct mq_login_attempt *attempt; /* the one in progress, or NULL */

	/* The struct mq_access of earlier logins, whose rights a consumer may
	 * still use. */
	struct mq_buf earlier;

	struct mq_login_quota *quota;
	int64_t resume_us; /* the quota allows no traffic until then */
};

struct mq_connection {
	struct mq_server *server;
	enum mq_connection_stage stage;
	struct mq_client_stream transport;
	char name[MQ_ADDRESS_TEXT_SIZE];

	struct mq_connection_link links[MQ_LISTS];
	unsigned int lists; /* a bit for each list that it is in */

	/* The second is for output to another descriptor than the input's. */
	struct mq_watch watch, output_watch;
	struct mq_timer timer;

	struct mq_input_state input;
	struct mq_output_state output;
	struct mq_login login;
	struct mq_websocket websocket;

	size_t requests;	 /* all that are in progress */
	size_t counted_requests; /* those that do not wait for messages */
	size_t request_bytes;
	struct mq_tasks tasks; /* the first is in the pool */

	size_t held;			/* by the protocol */
	uint64_t moved, moved_at_check; /* bytes in both directions */
	bool held_much_at_check;

	int64_t silence_us, keepalive_us;
	int64_t stage_us;	   /* when the stage began */
	int64_t read_us, write_us; /* when bytes last moved */

	struct mq_error *failure; /* why it ends; NULL if cleanly */
	bool opened;		  /* the protocol's open has been called */
	bool refused; /* it fails after its handshake, and is not counted */
	bool broken;  /* nothing more can be sent */
	bool lent;

	alignas(max_align_t) uint8_t state[];
};

struct mq_memory {
	size_t limit, used;
	size_t reserved;     /* the part of used that closing cannot free */
	size_t large_inputs; /* how many buffers hold a large packet */
	int64_t refused_us;  /* when a demand for memory last failed */
	struct mq_timer check;
};

struct mq_security {
	struct mq_exposure exposure;
	struct mq_access *access;
	struct mq_tls_config *tls;

	/* An address served off loopback without TLS; empty if none is. */
	char unencrypted[MQ_ADDRESS_TEXT_SIZE];

	/* A temporary directory for quotas, if the store is remote. */
	char *own_quotas;
};

struct mq_listeners;

RB_HEAD(mq_timer_tree, mq_timer);

struct mq_server {
	const struct mq_server_config *config;
	const struct mq_protocol *protocol;
	struct mq_event_loop *loop;
	int64_t now_us;

	struct mq_timer_tree timers;
	const struct mq_timer *expiring; /* whose callback is running */
	size_t timer_count;

	struct mq_connection_links lists[MQ_LISTS];
	size_t list_sizes[MQ_LISTS];
	size_t clients;	 /* connections that are neither refused nor closed */
	size_t refusals; /* refused, and not yet closed */
	int64_t last_client_us; /* when one was last connected */

	/* Connections read into this in turn, after its first scratch_kept
	 * bytes.  So one that is idle needs no buffer. */
	struct mq_shared *scratch;
	size_t scratch_kept;

	struct mq_memory memory;
	struct mq_security security;
	struct mq_log_limit log;

	struct mq_async *async; /* NULL if there is no store */
	struct mq_watch async_watch;
	size_t requests;
	int64_t requests_due_us; /* when to call mq_complete again */
	struct mq_map members, storage_quotas;

	struct mq_pool *pool;
	size_t tasks;
	struct mq_background *background; /* a list */

	bool serves_one;
	bool stopping, stopped; /* the second: config->stop has been called */
	int64_t stopping_us;
	struct mq_timer stop_timer;
	bool failed;
	struct mq_error failure;
};

/* server.c.  mq_server_run is these, with libev, signals and listeners. */

/* Call mq_server_close even after a failure. */
int mq_server_open(struct mq_server *server,
    const struct mq_server_config *config, struct mq_event_loop *loop,
    struct mq_error *e);

/* Open the store and call the configuration's start.  first is NULL for a
 * single client. */
int mq_server_start(struct mq_server *server, const struct mq_listener *first,
    struct mq_error *e);

/* Wait for something to do, and do it.  Returns false once the server has
 * stopped. */
bool mq_server_turn(struct mq_server *server);

/* Fails with the error that stopped the server, or that of its last flush. */
int mq_server_close(struct mq_server *server, struct mq_error *e);

/* listeners.c */

/* Open the sockets that the options and systemd give, start the server, and
 * accept clients until it stops.  *opened is NULL for a single client. */
int mq_listeners_start(struct mq_listeners **opened, struct mq_server *server,
    struct mq_stdio_stream *stdio, struct mq_error *e);

/* After each turn: accept clients or not, as their number allows. */
void mq_listeners_settle(struct mq_listeners *l);
void mq_listeners_free(struct mq_listeners *l);

/* timer.c */

void mq_timer_run_due(struct mq_server *server);
int64_t mq_timer_first_due(struct mq_server *server);

/* connection.c */

/* Serve a new client, or refuse it if there is a reason.  The connection owns
 * the transport, even after a failure. */
int mq_connection_add(struct mq_server *server,
    struct mq_client_stream transport, const char *name,
    const struct mq_error *refusal, struct mq_error *e);

/* Adding a connection that is in the list does nothing, nor does removing one
 * that is not.  The last two return NULL at the end. */
void mq_list_add(struct mq_connection *c, enum mq_connection_list list);
void mq_list_add_first(struct mq_connection *c, enum mq_connection_list list);
void mq_list_remove(struct mq_connection *c, enum mq_connection_list list);
struct mq_connection *mq_list_first(const struct mq_server *server,
    enum mq_connection_list list);
struct mq_connection *mq_list_next(const struct mq_connection *c,
    enum mq_connection_list list);

static inline bool
mq_list_has(const struct mq_connection *c, enum mq_connection_list list)
{
	return (c->lists & 1U << list) != 0;
}

static inline void
mq_connection_touch(struct mq_connection *c)
{
	if (!mq_list_has(c, MQ_LIST_TOUCHED))
		mq_list_add(c, MQ_LIST_TOUCHED);
}

/* Do the work for which the connection is in MQ_LIST_READY. */
void mq_connection_resume(struct mq_connection *c);

/* This may free the connection. */
void mq_connection_settle(struct mq_connection *c);

/* Close the connection without sending the rest of its output. */
void mq_connection_abort(struct mq_connection *c, const struct mq_error *why);

/* timeouts.c */

/* Make sure that the timer expires by the connection's next deadline. */
void mq_timeouts_schedule(struct mq_connection *c);
void mq_timeouts_expired(struct mq_timer *timer);

/* input.c */

static inline bool
mq_input_is_large(const struct mq_input_state *in)
{
	return in->buffer != NULL && in->buffer->is_large_input;
}

/* Pass the protocol the bytes that are left over, or else read new ones. */
void mq_input_read(struct mq_connection *c);

/* Is there input that the protocol could use now, though poll reports none? */
bool mq_input_is_ready(const struct mq_connection *c);

/* Should the stream be watched for input? */
bool mq_input_wants_bytes(const struct mq_connection *c);

/* Give the connection the large buffer for which it waits, if that fits. */
bool mq_input_take_buffer(struct mq_connection *c);

/* The client will send no more. */
void mq_input_end(struct mq_connection *c);

void mq_input_free(struct mq_connection *c);

/* output.c */

static inline uint64_t
mq_output_unsent(const struct mq_connection *c)
{
	const struct mq_output_state *const out = &c->output;

	return out->before_tail + (c->stage <= MQ_OPEN ? out->tail.size : 0) -
	    out->written;
}

void mq_output_open(struct mq_connection *c);

/* Add the contents of a buffer, which is left empty, without copying them. */
void mq_output_take(struct mq_connection *c, struct mq_buf *buf);

/* Move the tail into a piece, so that it is sent whatever is added later. */
void mq_output_seal(struct mq_connection *c);

void mq_output_send(struct mq_connection *c);

/* Is the client so far behind with its replies that its input should wait? */
bool mq_output_has_replies_unread(const struct mq_connection *c);

/* Is someone waiting for room that there now is?  The second tells them. */
bool mq_output_is_ready(struct mq_connection *c);
void mq_output_notify(struct mq_connection *c);

void mq_output_discard(struct mq_connection *c);

/* memory.c */

void mq_memory_open(struct mq_server *server);

static inline bool
mq_memory_is_spent(const struct mq_server *server)
{
	return server->memory.used >= server->memory.limit;
}

/* Reserve the fixed cost of a connection. */
int mq_memory_admit(struct mq_server *server, size_t bytes, struct mq_error *e);

bool mq_memory_fits_input(const struct mq_server *server, size_t bytes);

/* At the end of a turn: wake the connections for which there is memory now. */
void mq_memory_settle(struct mq_server *server);

/* security.c */

/* Load the access file and the certificates. */
int mq_security_open(struct mq_server *server, struct mq_error *e);
void mq_security_close(struct mq_server *server);

/* Call this for each socket before serving it.  It fails with EX_CONFIG if
 * secrets would reach the socket unencrypted from another machine, and so does
 * a later reload that adds the first secret.  --plaintext allows both. */
int mq_security_add_socket(struct mq_server *server,
    const struct mq_address *address, bool tls, struct mq_error *e);

/* Load both again, and close the connections of users who have changed. */
void mq_security_reload(struct mq_server *server);

/* login.c */

/* Finish a login whose result is known, if there is one. */
bool mq_login_is_ready(const struct mq_connection *c);
void mq_login_finish(struct mq_connection *c);

/* Fail unless the connection's user, if one is needed, is known. */
int mq_login_check(const struct mq_connection *c, struct mq_error *e);

/* Charge traffic to the user's quota, unless the protocol does that. */
void mq_login_charge(struct mq_connection *c, uint64_t bytes);

void mq_login_close_quota(struct mq_connection *c);
void mq_login_free(struct mq_connection *c);

/* request.c */

/* Pass a request to the store, or fail it if there is a refusal. */
void mq_request_forward(struct mq_request *request,
    const struct mq_error *refusal);

/* Store the turn's writes, and call back the requests that are done.  */
void mq_requests_complete(struct mq_server *server);

/* storage_quota.c */

/* Forward a write of a user who has a limit on stored bytes, now or later. */
void mq_storage_quota_submit(struct mq_request *request);
void mq_storage_quotas_free(struct mq_server *server);

/* task.c */

int mq_pool_open(struct mq_server *server, struct mq_error *e);
struct mq_task_stores *mq_pool_stores(struct mq_server *server);
void mq_pool_close(struct mq_server *server);

/* background.c */

void mq_background_cancel(struct mq_server *server);

#endif
