/*
 * The gateway's settings, and one client's session.
 *
 * A session gathers the SENDs, ACKs and receipts of the frames that have
 * arrived into a batch, and takes no more input until the batch is stored.  It
 * also waits while it logs in, subscribes or deletes a group.  So frames take
 * effect in order, and none does after one that fails.  Any failure ends the
 * session with an ERROR frame.
 */
#ifndef STOMP_SESSION_H
#define STOMP_SESSION_H

#include "mapping.h"
#include "server/core/request.h"
#include "server/core/task.h"
#include "server/core/tracker.h"

/* The error for a dead letter whose client gave no verdict. */
#define ABANDONED "the STOMP client went away with no answer"

/* Aborts the transactions that a gateway left open by dying in a commit. */
struct sweeper {
	struct mq_server *server;
	struct mq_timer timer;
	struct mq_task task;
	bool failed, stopped;
};

struct gateway {
	struct mq_server_config config;
	uint64_t max_body, max_transaction, max_subscriptions, attempts;
	int64_t lease_us, backoff_us;

	uint64_t subscription_count;
	struct sweeper sweeper;

	/* For the frame that is being handled, whichever session it is from. */
	struct frame frame;
	struct mq_buf scratch;
};

static inline struct gateway *
gateway_of(const struct mq_server *server)
{
	return mq_server_config(server)->arg;
}

/* Frames add to sends and acks.  The rest belongs to batch.c. */
struct batch {
	struct mq_buf sends; /* see send_pack */
	struct mq_acks acks;

	struct mq_buf receipts; /* their ids, a NUL after each */
	struct mq_buf frames;	/* struct frame_end */
	size_t first, end;	/* the frames that are being stored */
	enum {
		ALL_FRAMES,
		ONE_TOPIC,
		ONE_FRAME
	} extent; /* of one request */
	enum {
		NO_COMMIT,
		COMMITTING,
		SENDS_COMMITTED
	} commit;
	struct mq_map appends; /* struct append */
	struct mq_request request;
	struct mq_op last_op;
	struct mq_task task;
	size_t bytes; /* counted against --max-memory */
};

struct session {
	struct gateway *gateway;
	struct mq_connection *connection;
	struct stomp_parser parser;
	enum {
		CONNECTING,
		CONNECTED,
		DISCONNECTED,
		FAILED
	} stage;
	bool waiting; /* until session_resume */
	bool input_ended;
	struct mq_timer closing; /* see auto_ack_input_ended */
	size_t bytes;		 /* counted against --max-memory */
	uint64_t heartbeat_ms[2];
	char *client_id; /* or NULL */

	struct batch batch;
	struct mq_timer gathering; /* stores the batch; see batch_gather */
	struct mq_channel channel;
	bool unflushed; /* a write has been stored without a receipt */

	LIST_HEAD(, subscription) subscriptions;
	size_t subscription_count;
	uint64_t last_number; /* the last number given to a subscription */

	LIST_HEAD(, transaction) transactions;
	size_t transaction_count, transaction_bytes;
};

/* session.c */

extern const struct mq_protocol stomp_protocol;

/* Add a frame to this buffer, and then call session_end_frame. */
struct mq_buf *session_output(struct session *s);
void session_end_frame(struct session *s);

/* Check a right ahead of the store, or for a task that has the gateway's. */
int session_need(const struct session *s, enum mq_right right,
    enum mq_realm realm, const char *name, struct mq_error *e);

/* Count memory against --max-memory.  Only session_reserve can be refused. */
int session_reserve(struct session *s, size_t bytes, struct mq_error *e);
void session_hold(struct session *s, size_t bytes);
void session_release(struct session *s, size_t bytes);

/* Unless the session is waiting: store the batch, and then take input or end.
 */
void session_proceed(struct session *s);

/* What the session was waiting for has succeeded, with NULL, or has failed. */
void session_resume(struct session *s, const struct mq_error *failure);

/* Send ERROR and close the connection.  The receipt may be NULL. */
void session_fail(struct session *s, const char *receipt,
    const struct mq_error *why);

/* batch.c */

/* Record that a frame has added its writes.  The receipt may be NULL. */
void batch_end_frame(struct session *s, const char *receipt);
bool batch_is_empty(const struct session *s);

/* Store the batch and send its receipts, making the session wait if necessary.
 * batch_commit stores all of its SENDs or none. */
void batch_store(struct session *s);
void batch_commit(struct session *s);

/* After so many bytes of input, leave the batch open for the next turn's input
 * if that is worth it.  Returns whether it is open. */
bool batch_gather(struct session *s, size_t input_bytes);

/* Fail the session, naming the first receipt that is owed. */
void batch_fail(struct session *s, const struct mq_error *why);
void batch_clear(struct session *s);

/* transaction.c.  These find the transaction's name in the frame. */

struct ack;
int transaction_begin(struct session *s, const struct frame *f,
    struct mq_error *e);
int transaction_add_send(struct session *s, const struct frame *f,
    const struct send *send, struct mq_error *e);
int transaction_add_ack(struct session *s, const struct frame *f,
    const struct ack *ack, struct mq_error *e);
int transaction_end(struct session *s, const struct frame *f,
    struct mq_error *e);
void transactions_abort(struct session *s);

/* commit.c */

/* Store packed sends, all of them or none.  This blocks. */
int commit_sends(struct mq *mq, struct mq_bytes sends, struct mq_error *e);

int sweeper_start(struct mq_server *server, struct mq *mq,
    const struct mq_listener *first, struct mq_error *e);
void sweeper_stop(struct mq_server *server);

#endif
