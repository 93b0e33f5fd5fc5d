/* The server core, on which every daemon that has clients is built.
 *
 * One thread runs an event loop.  In each turn it reads what clients have sent,
 * has the protocol decode it, stores all the resulting writes together, and
 * sends the replies that are ready.  Nothing in that thread may block.
 *
 *   connection.h  a client: its input, output, login and memory
 *   request.h     operations on the store
 *   task.h        work that must block, in a pool of threads
 *   reader.h      a consumer that reads in order
 *   tracker.h     leased messages on their way to subscribers
 *
 * A protocol is a struct mq_protocol.  It never touches a socket, a thread, a
 * quota or a flush.  Except where task.h says otherwise, every function of the
 * core is for the loop's thread, and calls its callbacks in that thread, never
 * before it has returned. */
#ifndef MQ_SERVER_CORE_SERVER_H
#define MQ_SERVER_CORE_SERVER_H

#include "base/map.h"
#include "mq_submit.h"
#include "server/daemon_options.h"
#include "wire/listen.h"

struct mq_server;
struct mq_connection;

struct mq_protocol {
	/* The size of the protocol's state for a connection, which starts as
	 * zeros; see mq_connection_state. */
	size_t state_size;

	/* The subprotocols to accept from WebSocket clients, best first, ending
	 * with NULL; or NULL to accept no such clients. */
	const char *const *websocket;

	/* The time that a client has to log in, after any TLS handshake; 0 for
	 * 5 s. */
	int64_t login_us;

	/* How long a client may pause within a packet, or leave output unread;
	 * 0 for 30 s.  A packet must also arrive within 10 s, and a millisecond
	 * for each byte.  MQ_NEVER lifts these limits, and login_us too. */
	int64_t stall_us;

	/* How long input is discarded after the last output, so that closing
	 * does not reset a client that is still sending; 0 for 250 ms, which is
	 * also the limit while the server is stopping. */
	int64_t linger_us;

	/* How many clients may be connected and not logged in; 0 for as many as
	 * --max-connections.  Further clients wait in the kernel's backlog. */
	size_t max_unidentified;

	/* The protocol opens and charges the user's quota itself; see
	 * mq_connection_open_quota. */
	bool charges_quota;

	/* If a client resets the connection, discard the output, but still pass
	 * on the input that came before. */
	bool reads_after_reset;

	/* Decode and handle what has arrived, and set *used to the number of
	 * bytes that are dealt with.  The rest is offered again when there is
	 * more.  The bytes may be changed, and are valid only during the call.
	 * Stop early once mq_connection_takes_input is false.  A failure is
	 * passed to mq_connection_fail. */
	int (*input)(struct mq_connection *c, uint8_t *data, size_t size,
	    size_t *used, struct mq_error *e);

	/* The rest are optional. */

	/* A client has connected, and has finished any TLS handshake. */
	int (*open)(struct mq_connection *c, struct mq_error *e);

	/* mq_connection_has_room was false, and is true again. */
	void (*writable)(struct mq_connection *c);

	/* Nothing has been sent for the keepalive interval. */
	void (*keepalive)(struct mq_connection *c);

	/* Bytes have arrived while input is paused. */
	void (*input_waiting)(struct mq_connection *c);

	/* The client has shut down its side.  Whole packets that it sent are
	 * still offered.  If this is set, a paused connection stays open until
	 * it is resumed or ended. */
	void (*input_ended)(struct mq_connection *c);

	/* The server is stopping, and the protocol should end the connection
	 * within 3 s.  Without this, the core stops input, waits for the
	 * requests and tasks in progress, and fails it with ESHUTDOWN. */
	void (*stopping)(struct mq_connection *c);

	/* Add to the output why the connection is about to be closed.  This is
	 * also called, without open, for a client that is refused at once.  The
	 * code is ESHUTDOWN if the server is stopping. */
	void (*report)(struct mq_connection *c, const struct mq_error *why);

	/* The connection is closed; why is NULL if it ended cleanly.  Its code
	 * is ECONNRESET or EPIPE if the peer is gone, and ESHUTDOWN after a
	 * stop or a reload.  Close its readers and subscribers, and stop its
	 * timers. Its counts of output can still be read.  Its requests and
	 * tasks still complete, and more may be submitted.  This and free are
	 * called only if the connection got as far as open. */
	void (*close)(struct mq_connection *c, const struct mq_error *why);

	/* After close, when no request or task is left: free the state. */
	void (*free)(struct mq_connection *c);
};

struct mq_server_config {
	const struct mq_protocol *protocol;
	struct mq_daemon_options options;
	struct mq_options store; /* store.store is NULL if there is none */
	bool read_only;		 /* refuse every change to the store */
	bool serves_one;	 /* --stdio and Accept=yes are supported */
	void *arg;

	/* The rest are optional. */

	/* Called before the loop starts.  It may block, and use mq for blocking
	 * calls until it returns.  mq is NULL if there is no store or it cannot
	 * be reached yet.  With a single client, as under --stdio, mq and first
	 * are NULL, and the core never creates the store. */
	int (*start)(struct mq_server *server, struct mq *mq,
	    const struct mq_listener *first, struct mq_error *e);

	/* Called in a thread of the pool for each new handle for tasks,
	 * which is refused if the call fails. */
	int (*check_store)(void *arg, struct mq *mq, struct mq_error *e);

	/* Called once every connection is closed.  The loop goes on until the
	 * last request and task have completed. */
	void (*stop)(struct mq_server *server);

	/* Called with the first listener, before the store is created. */
	int (*check_listener)(void *arg, const struct mq_listener *first,
	    struct mq_error *e);
};

/* Serve until a signal, the idle limit or mq_server_stop ends it, or with
 * --stdio until the one client is done. */
int mq_server_run(const struct mq_server_config *config, struct mq_error *e);

/* Begin to stop.  Unless why is NULL, mq_server_run fails with it. */
void mq_server_stop(struct mq_server *server, const struct mq_error *why);

const struct mq_server_config *mq_server_config(const struct mq_server *server);

/* The steady time at which this turn of the loop began. */
int64_t mq_server_now(const struct mq_server *server);

/* Log a line that a client can cause, within a limit on their rate. */
void mq_server_log(struct mq_server *server, const char *who, const char *what);

/* The flush level of a gateway's write.  One that is acknowledged to a client
 * has the level of --flush.  Any other is flushed within 500 ms, unless --flush
 * is none. */
enum mq_flush mq_server_flush(const struct mq_server *server,
    bool acknowledged);

/* For tracker_member.c: a map that starts empty, and lasts as long as the
 * server. */
struct mq_map *mq_server_members(struct mq_server *server);

/* A timer.  Set expired, and zero the rest. */
struct mq_timer {
	void (*expired)(struct mq_timer *timer);

	int64_t due_us;
	bool running;
	RB_ENTRY(mq_timer) link;
};

/* Call expired once, at this steady time.  MQ_NEVER stops the timer.  A time
 * that has passed means later in this turn, before the turn's writes; or, from
 * the timer's own callback or after those writes, in the next turn. */
void mq_timer_set(struct mq_server *server, struct mq_timer *timer,
    int64_t due_us);

/* A descriptor to watch.  Set ready, and zero the rest. */
struct mq_watch {
	/* Called at the start of each turn while the descriptor is ready. */
	void (*ready)(struct mq_watch *watch, int events);

	int fd, events;
	void *state; /* the event loop's; NULL while events is 0 */
};

/* Watch for POLLIN, POLLOUT or both.  0 stops watching, which must be done
 * before the descriptor is closed, and cannot fail.  Otherwise returns -1 if
 * malloc fails. */
int mq_watch_set(struct mq_server *server, struct mq_watch *watch, int fd,
    int events);

/* Count memory that clients make a protocol keep apart from any connection,
 * such as a stored session, against --max-memory.  Fails with EX_TEMPFAIL if
 * that would leave too little for connections. */
int mq_server_reserve(struct mq_server *server, size_t bytes,
    struct mq_error *e);
void mq_server_release(struct mq_server *server, size_t bytes);

/* Would so many more bytes fit beside all that is counted now?  This is for
 * memory that a protocol can do without, such as a cache. */
bool mq_server_has_memory(const struct mq_server *server, size_t bytes);

#endif
