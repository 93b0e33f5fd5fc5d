/* A client's connection, as a protocol sees it: a stream of plain bytes in each
 * direction, whether it is a socket, standard input and output, TLS or a
 * WebSocket.  An idle connection has no buffers.
 *
 * All that a connection holds counts against --max-memory.  When that is spent,
 * the core stops reading large packets and mq_connection_has_room turns false.
 * If others then wait for memory, it closes the connections that hold much and
 * make no progress.  Small packets, such as acknowledgements, are still read.
 */
#ifndef MQ_SERVER_CORE_CONNECTION_H
#define MQ_SERVER_CORE_CONNECTION_H

#include "auth/quota.h"
#include "server/core/server.h"

struct mq_server *mq_connection_server(const struct mq_connection *c);
void *mq_connection_state(struct mq_connection *c);

/* The client's address, for the log. */
const char *mq_connection_name(const struct mq_connection *c);

/* The server's end of the socket, whose family is AF_UNSPEC if there is none.
 */
const struct mq_address *mq_connection_local_address(const struct mq_connection
	*c);
bool mq_connection_is_tls(const struct mq_connection *c);
bool mq_connection_is_websocket(const struct mq_connection *c);
bool mq_connection_has_certificate(const struct mq_connection *c);

/* Input. */

/* False once the connection is paused or closing, is over a quota, or has too
 * many requests in progress or too many replies unread. */
bool mq_connection_takes_input(const struct mq_connection *c);

/* Stop or resume calling the protocol's input.  On resuming, any bytes that
 * were left over are offered again.  Neither makes a system call.  A protocol
 * that leaves a whole packet unused must pause, or the core takes the client to
 * have stalled within it. */
void mq_connection_pause(struct mq_connection *c, bool paused);

/* Bytes have arrived that the protocol has not used. */
bool mq_connection_has_input(const struct mq_connection *c);

/* From input: the packet that starts after the used bytes has this size.  The
 * core reserves memory for all of it before it reads on, and calls input again
 * only when it is complete.  Fails with EX_DATAERR if it could never fit. */
int mq_connection_expect(struct mq_connection *c, size_t size,
    struct mq_error *e);

/* Bytes with a count of references, which count against --max-memory once. */
struct mq_shared;
struct mq_shared *mq_shared_new(struct mq_server *server, size_t size,
    uint8_t **data); /* NULL if malloc fails */
struct mq_shared *mq_shared_hold(struct mq_shared *shared);
void mq_shared_release(struct mq_shared *shared); /* accepts NULL */

/* From input: keep the bytes that it was given valid, at the same address,
 * until the result is released.  This saves copying a packet for a request. */
struct mq_shared *mq_connection_keep_input(struct mq_connection *c);

/* Output.  It is sent at the end of the turn, and discarded once the connection
 * is closed.  A failure to allocate closes the connection. */

/* A buffer to add output to, valid until the next call on the connection. */
struct mq_buf *mq_connection_output(struct mq_connection *c);

/* Over a WebSocket, send the output since the last call as one message, which
 * is text if it is UTF-8.  Otherwise messages are binary, and end anywhere. */
void mq_connection_end_text(struct mq_connection *c);

/* Add bytes that lie in shared.  They are copied only if they are few. */
void mq_connection_send_shared(struct mq_connection *c,
    struct mq_shared *shared, struct mq_bytes bytes);

/* Add part of a file, with sendfile(2) where the stream allows.  The caller
 * may close fd at once. */
void mq_connection_send_file(struct mq_connection *c, int fd, uint64_t offset,
    size_t size);

/* Whether to add more messages.  Replies may be added regardless.  It is false
 * if much is unsent, memory or the user's quota is spent, or the connection has
 * had its share of this turn.  The protocol's writable is then called later. */
bool mq_connection_has_room(struct mq_connection *c);

/* Like a protocol's writable, for the core's own senders. */
struct mq_room_waiter {
	void (*writable)(struct mq_room_waiter *waiter);
	TAILQ_ENTRY(mq_room_waiter) link;
	bool waiting;
};

/* Have writable called once, when there is room; or cancel that. */
void mq_connection_await_room(struct mq_connection *c,
    struct mq_room_waiter *waiter, bool waiting);

/* Counts of output bytes since the connection began. */
struct mq_output_counts {
	uint64_t added;
	uint64_t written;
};

struct mq_output_counts mq_connection_counts(const struct mq_connection *c);

/* How many of the written bytes the peer's system has not confirmed; after a
 * reset, all of them.  This asks the kernel. */
uint64_t mq_connection_unconfirmed(const struct mq_connection *c);

/* Timeouts; 0 means none.  The connection fails with the code ETIMEDOUT after
 * silence_us without input, not counting time in which the core does not read.
 * The protocol's keepalive is called after keepalive_us without output.  The
 * core has its own limits for a client that does not log in, stops in the
 * middle of a packet, or reads nothing. */
void mq_connection_set_timeouts(struct mq_connection *c, int64_t silence_us,
    int64_t keepalive_us);

/* Lift the limit on how long messages may be left unread, or restore it.  It
 * still applies once unread replies have stopped the client's input. */
void mq_connection_allow_stall(struct mq_connection *c, bool allowed);

/* Memory that the protocol keeps for the connection.  Each call sets the total,
 * which counts against --max-memory until the connection is freed.  The second
 * fails with EX_TEMPFAIL if an increase does not fit. */
void mq_connection_hold(struct mq_connection *c, size_t total);
int mq_connection_try_hold(struct mq_connection *c, size_t total,
    struct mq_error *e);

/* Lending the socket, to a library that does its own I/O. */

/* From open: take the socket, which the caller then owns.  Returns -1 for TLS
 * or a single client.  The core neither reads nor writes, and does not call
 * report, until it has a socket again. */
int mq_connection_lend(struct mq_connection *c);

/* Give the core a descriptor for the socket again, or -1 to have it close the
 * connection. */
void mq_connection_take_back(struct mq_connection *c, int fd);

/* Count bytes that have passed through a lent socket, as progress. */
void mq_connection_progress(struct mq_connection *c, size_t bytes);

/* Ending.  Both stop input, send the output so far, and then close.  The second
 * first calls the protocol's report, and logs the error.  Later output is
 * discarded.  Calls after the first
 * do nothing.  When the client shuts down its side, the core lets the requests
 * that write and the tasks finish before it ends the connection. */
void mq_connection_end(struct mq_connection *c);
void mq_connection_fail(struct mq_connection *c, const struct mq_error *why);
bool mq_connection_is_open(const struct mq_connection *c);

/* Logging in. */

/* Identify the client by the user and secret that it gave, either of which may
 * be NULL, and by what the transport knows.  Input is paused until done is
 * called, with NULL or with why the client is refused.  Every protocol must log
 * its clients in, also without an access file.  A later login replaces this
 * one, and a refused one leaves the connection open, with no user.  The strings
 * are copied.  The connection is closed if a reload changes its user. */
void mq_connection_login(struct mq_connection *c, const char *user,
    const char *secret,
    void (*done)(struct mq_connection *c, const struct mq_error *refusal));

/* The user; NULL without an access file.  It is valid until the connection is
 * freed or logs in again.  To keep it longer, take a reference to the access
 * file with mq_access_hold. */
const struct mq_user *mq_connection_user(const struct mq_connection *c);
struct mq_access *mq_connection_access(const struct mq_connection *c);

/* For a protocol with charges_quota: after a login, count the connection
 * against its user's limit, unless that is done.  The store must exist.  The
 * quota is then for mq_quota_charge, and is NULL if the user has no limits. */
int mq_connection_open_quota(struct mq_connection *c, struct mq_error *e);
struct mq_quota *mq_connection_quota(const struct mq_connection *c);

#endif
