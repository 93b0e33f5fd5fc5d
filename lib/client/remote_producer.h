/* A producer on a remote store.  remote_produce.c gathers messages into
 * batches.  remote_window.c sends them without waiting, and keeps each in the
 * window until it is acknowledged.  The server counts the producer's messages
 * in the log, so after a lost connection it can say which batches must be sent
 * again; the server's side of this is broker/produce/idempotent.c.
 * remote_atomic.c adds the atomic producer. */
#ifndef MQ_CLIENT_REMOTE_PRODUCER_H
#define MQ_CLIENT_REMOTE_PRODUCER_H

#include <stdio.h>

#include "client/remote_handle.h"

/* The most bytes that may be unacknowledged, apart from the last batch
 * added. */
#define MQ_WINDOW_BYTES (4 * MQ_MIB)

/* One APPEND request. */
struct mq_outgoing {
	struct mq_append head;
	struct mq_buf body;
	struct mq_bytes borrowed; /* the rest, in the caller's memory */
};

struct mq_remote_producer {
	struct mq_remote_handle handle;

	/* How often the handle has been opened. */
	uint64_t openings;

	/* Random.  It identifies the producer across connections. */
	struct mq_id name;

	struct mq_producer_options options;
	struct mq_producer_status status;

	struct mq_outgoing next; /* the batch being gathered */

	/* window has a struct mq_outgoing for each unacknowledged batch, spare
	 * and attributes are scratch space, and ids has those of stored
	 * messages. */
	struct mq_buf window, spare, attributes, ids;

	size_t sent; /* batches of the window sent on this connection */
	size_t window_bytes;

	/* How many messages have been sent, and so may be stored: on any
	 * connection, and on connections before this one. */
	uint64_t offered, offered_before;

	bool sealing; /* a SEAL has been sent */

	/* If its status is not 0, the server's first refusal of a batch. */
	struct mq_error refused;
	FILE *spool; /* an atomic producer's batches, until it commits */

	/* Set by a cluster producer.  If the server refuses a batch as
	 * misplaced, that batch and all later ones go to returned, to be routed
	 * again, and no error is reported. */
	bool returns;
	struct mq_buf returned; /* struct mq_outgoing */
	size_t unpacked;	/* returned batches whose reading has begun */
	struct mq_unpacker unpacker;
};

static inline struct mq_remote_producer *
mq_remote_producer_of(struct mq_producer *p)
{
	return (struct mq_remote_producer *)(void *)p;
}

static inline bool
mq_remote_producer_is_returning(const struct mq_remote_producer *p)
{
	return p->returns && p->refused.status != 0 &&
	    p->refused.code == MQ_MISPLACED;
}

/* How many messages the producer has been given. */
static inline uint64_t
mq_remote_producer_count(const struct mq_remote_producer *p)
{
	return p->status.acknowledged + p->status.pending + p->next.head.count;
}

/* Send the batch being gathered, and handle the acknowledgements that have
 * arrived.  With keep_ids, the next call must be mq_producer_send. */
int mq_remote_producer_push(struct mq_remote_producer *p, struct mq_error *e);

/* After mq_producer_send, get the next returned message, which must exist.  It
 * is valid until the next call. */
int mq_remote_producer_next_returned(struct mq_remote_producer *p,
    struct mq_message *message, struct mq_error *e);

/* remote_window.c: count, or drop, the unacknowledged batches. */
size_t mq_window_count(const struct mq_remote_producer *p);
void mq_window_drop(struct mq_remote_producer *p);

/* Move p->next into the window, and start an empty batch. */
int mq_window_add(struct mq_remote_producer *p, struct mq_error *e);

/* Open the producer at the server, and drop from the window the batches that
 * the server already has. */
mq_remote_open_fn mq_window_open;

/* The callback for a reply that holds the producer's status. */
mq_reply_fn mq_window_on_status;

/* Send the window's unsent batches, and wait until at most this many bytes are
 * unacknowledged. */
int mq_window_send(struct mq_remote_producer *p, size_t bytes,
    struct mq_error *e);

/* Call mq_window_send, reconnecting as necessary.  On failure the window is
 * dropped. */
int mq_window_send_retrying(struct mq_remote_producer *p, size_t bytes,
    struct mq_error *e);

/* Drop the window after the failure *e.  Messages that may have been stored are
 * counted as uncertain.  Returns -1. */
int mq_window_give_up(struct mq_remote_producer *p, struct mq_error *e);

/* remote_atomic.c: move p->next to the spool file. */
int mq_atomic_spool(struct mq_remote_producer *p, struct mq_error *e);

/* Store the spooled batches and the consumer's commit as one unit. */
int mq_atomic_store(struct mq_remote_producer *p, struct mq_consumer *consumer,
    struct mq_error *e);

/* Delete the spool file. */
void mq_atomic_drop(struct mq_remote_producer *p);

#endif
