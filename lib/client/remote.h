/* The driver for a remote store: one connection to mq-serve.  remote.c matches
 * replies to requests, remote_connect.c connects and reconnects, and the other
 * remote_*.c files implement the driver's operations with them.
 *
 * Requests are pipelined.  The server replies to them in order, each with any
 * number of packets and then one END.  When the connection is lost, all pending
 * requests are forgotten.  A caller that needs a reply reconnects and sends its
 * request again. */
#ifndef MQ_CLIENT_REMOTE_H
#define MQ_CLIENT_REMOTE_H

#include "client/dial.h"
#include "client/primary_finder.h"
#include "driver.h"
#include "wire/codec.h"

/* Receives the reply to a request.  It is called once for each packet, with end
 * NULL, and then once for the END, with packet NULL. */
typedef int mq_reply_fn(void *owner, struct mq_packet *, const struct mq_end *,
    struct mq_error *);

/* The state of replication, with the server as the source or as the target. */
struct mq_remote_replication {
	bool pushing; /* the server is the target */
	bool pulling; /* a PULL is pending */
	bool cancels; /* cancel_fd may end the wait for it */
	int cancel_fd;
	bool arrived; /* chunk holds a chunk from the PULL's reply */
	struct mq_replication_chunk chunk;
	size_t applies;		 /* APPLY requests still pending */
	struct mq_error failure; /* the first, if status is not 0 */
};

/* The pending FRAMES requests of remote_frames.c. */
struct mq_remote_frames {
	struct mq_buf asked; /* struct mq_frame_reference: the frames to come */
	size_t pieces;	     /* how many requests they are in */
	int64_t read_ahead_us; /* read ahead if called again before this */
};

/* A series of errors that one primary has reported as failures of its node. */
struct mq_remote_outage {
	uint64_t term;
	int64_t first_us, last_us; /* steady clock; 0 before any error */
};

struct mq_remote {
	const struct mq_driver *driver;
	struct mq_options options; /* the URL is our own copy */
	int64_t patience_us;	   /* how long the server may be silent */
	struct mq_id store_id;
	struct mq_frame_marker
	    unflushed; /* the last write still to be flushed */

	/* If its status is not 0, the error that every operation now
	 * returns. */
	struct mq_error failed;

	/* If not 0, operations fail fast: they do not reconnect, and a wait for
	 * a reply fails at this time with the code MQ_LATE. */
	int64_t fail_fast_us;

	const char *cluster; /* the URL of the server's cluster, or NULL */

	/* If not NULL, it chooses the node to connect to, and options.store
	 * points to that candidate's address. */
	struct mq_primary_finder *finder;
	struct mq_primary_candidate candidate;
	struct mq_remote_outage outage;

	struct mq_transport link;
	struct mq_wire wire;
	uint64_t connection; /* increases at each disconnection */

	/* The server has accepted our hello. */
	bool greeted;

	/* The requests that still need their END, oldest first. */
	struct mq_buf awaited;

	/* The pings, notices and progress reports since the last END that no
	 * pending work accounts for.  Their number is limited. */
	size_t side_packets;

	/* Which handle numbers are in use. */
	bool handles[MQ_HANDLES_MAX];

	/* What is known of the server: whether it has the PERFORM request. */
	bool knows_perform, lacks_perform;

	/* Read ahead less, as one of a server's many consumers. */
	bool reads_less;

	/* An operation has written: ever, and since the last MQ_OP_FLUSH that
	 * synced. */
	bool has_written, may_need_flush;

	/* If the status is not 0, the server has reported MQ_WRITES_LOST. */
	struct mq_error loss;

	/* The sequences for appends that have none (struct mq_sequence), and
	 * when all of them were last used. */
	struct mq_buf sequences;
	int64_t sequences_us;

	struct mq_rights_check rights; /* see remote_rights.c */

	struct mq_remote_replication copy;
	struct mq_remote_frames frames;

	/* The fields of the request being encoded. */
	struct mq_buf request;

	struct mq_end end;    /* the last END received */
	struct mq_buf result; /* the last RESULT that was kept */
	struct mq_codec in;   /* decodes result */
};

MQ_DRIVER_DECLARE(mq_remote_);

static inline struct mq_remote *
mq_remote_of(struct mq *mq)
{
	return (struct mq_remote *)(void *)mq;
}

/* Drop the replies still to come for an owner that is being closed. */
void mq_remote_discard_replies(struct mq_remote *r, const void *owner);

/* A request to send. */
struct mq_remote_request {
	enum mq_packet_type type;
	const struct mq_buf *fields;

	/* Sent after the fields, as a batch's body is. */
	struct mq_bytes rest[2];

	mq_reply_fn *on_reply; /* NULL keeps a RESULT in r->result */
	void *owner;
};

/* Send a request without waiting for its reply.  This and the functions below
 * fail with the code MQ_CONNECTION_LOST if reconnecting may help. */
int mq_remote_send(struct mq_remote *r, const struct mq_remote_request *request,
    struct mq_error *e);

/* Send a request and wait for its END.  Returns the END's value, or -1 with the
 * server's error. */
int mq_remote_call(struct mq_remote *r, const struct mq_remote_request *request,
    struct mq_error *e);

/* Pass the next packet to its request's callback and return 1.  Returns 0 if
 * none comes before the deadline, or if cancel_fd becomes readable. */
int mq_remote_poll(struct mq_remote *r, int cancel_fd, int64_t deadline_us,
    struct mq_error *e);

/* Wait for the next packet and pass it to its request's callback.  Fails if the
 * server is silent for too long. */
int mq_remote_receive(struct mq_remote *r, struct mq_error *e);

/* Handle every packet that has arrived, without waiting.  This also detects a
 * connection that was lost while idle. */
int mq_remote_poll_all(struct mq_remote *r, struct mq_error *e);

/* Wait until every pending request has its END. */
int mq_remote_drain(struct mq_remote *r, struct mq_error *e);

/* The number of requests that still need their END. */
size_t mq_remote_awaited(const struct mq_remote *r);

/* Wait until only `behind` requests are pending.  Returns the value or the
 * error of the last END, as mq_remote_call does. */
int mq_remote_await(struct mq_remote *r, size_t behind, struct mq_error *e);

/* For reply callbacks: keep a RESULT in r->result, ready to be decoded with
 * r->in.  Any other packet is a protocol error. */
int mq_remote_keep_result(struct mq_remote *r, struct mq_packet *packet,
    struct mq_error *e);

/* Swap the buffer of the last result with *owner, so that strings decoded from
 * it stay valid after the next request. */
void mq_remote_move_result(struct mq_remote *r, struct mq_buf *owner);

/* Report that the server broke the protocol, and stop using it for good.
 * Returns -1. */
int mq_remote_reject(struct mq_remote *r, const char *why, struct mq_error *e);

/* Reject the server if decoding its reply with c failed. */
int mq_remote_verify(struct mq_remote *r, const struct mq_codec *c,
    struct mq_error *e);

/* Close the connection.  If why is not NULL and the subprocess that carried the
 * connection failed, *why becomes the subprocess's error. */
void mq_remote_disconnect(struct mq_remote *r, struct mq_error *why);

/* Close the connection because of *e.  Unless its code is MQ_CONNECTION_LOST,
 * all later operations fail with it too.  Returns -1. */
int mq_remote_fail(struct mq_remote *r, struct mq_error *e);

/* Treat a server that does not answer as a lost connection.  Returns -1. */
int mq_remote_fail_silent(struct mq_remote *r, struct mq_error *e);

/* Fail with the code MQ_LATE, and keep the connection. */
int mq_remote_fail_late(const struct mq_remote *r, struct mq_error *e);

/* remote_fallback.c: fail with the code ENOTSUP, because the server is too old
 * to do what is named. */
int mq_remote_unsupported(const struct mq_remote *r, const char *what,
    struct mq_error *e);

/* remote_rights.c: does the handle act for a user who lacks some right? */
bool mq_remote_is_confined(const struct mq_remote *r);

/* Encode the fields of a REDRIVE_TO in the handle's request.
 */
int mq_remote_encode_writable(struct mq *mq, const char *group,
    struct mq_error *e);

/* remote_connect.c: create a remote store that is not connected yet.  The
 * string cluster must outlive it.  It owns the primary finder, which may be
 * NULL, and closes that even on failure. */
struct mq_remote *mq_remote_make(const struct mq_options *options,
    const char *cluster, struct mq_primary_finder *finder, struct mq_error *e);

/* Connect for the first time, retrying for as long as the options allow. */
int mq_remote_connect(struct mq_remote *r, struct mq_error *e);

/* Connect for the first time, with a single attempt. */
int mq_remote_try_connecting(struct mq_remote *r, struct mq_error *e);

/* Call this after the failure *e.  If that was a lost connection, reconnect and
 * return true, so that the caller can try again.  Start with *deadline_us at 0
 * and keep it across the retries of one operation, which then share one
 * timeout. */
bool mq_remote_reconnect(struct mq_remote *r, int64_t *deadline_us,
    struct mq_error *e);

/* Reconnect as mq_remote_reconnect does, for an operation that may be
 * cancelled. Returns 1 once connected, 0 if cancel_fd became readable first, or
 * -1. */
int mq_remote_reconnect_or_cancel(struct mq_remote *r, int cancel_fd,
    int64_t *deadline_us, struct mq_error *e);

/* Make one attempt to reconnect if necessary, and return whether we are
 * connected.  A failure is left for the next operation to report.  With a
 * primary finder the attempt is quick, so it can be made in a loop.  A caller
 * that polls the descriptor itself must call mq_remote_poll by the time
 * wire.watch_us, or it would not notice a failover. */
bool mq_remote_try_reconnecting(struct mq_remote *r);

/* mq_remote_call for a request that is safe to repeat: after a lost connection,
 * reconnect and send it again. */
int mq_remote_call_retrying(struct mq_remote *r,
    const struct mq_remote_request *request, struct mq_error *e);

#endif
