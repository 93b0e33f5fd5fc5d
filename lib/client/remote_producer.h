/* A producer on a remote store.  Batches are sent ahead of their
 * acknowledgements and kept until those come.  The server counts the producer's
 * messages in the log, so after a lost link it says which batches are still to
 * be sent. */
#ifndef MQ_CLIENT_REMOTE_PRODUCER_H
#define MQ_CLIENT_REMOTE_PRODUCER_H

#include <stdio.h>

#include "client/remote_handle.h"

/* What may be unacknowledged, besides the batch that fills it. */
#define MQ_WINDOW_BYTES (4 * MQ_MIB)

struct mq_outgoing {
	struct mq_append head;
	struct mq_buf body;
	struct mq_bytes borrowed; /* the rest of it */
};

struct mq_sender {
	struct mq_remote_handle handle;
	uint64_t openings;
	struct mq_id name;
	struct mq_producer_options options;
	struct mq_producer_status status;

	struct mq_outgoing next; /* being gathered */
	struct mq_buf window, spare, attributes, ids;
	size_t sent; /* of the window's batches, on this connection */
	size_t window_bytes;
	/* Counts of messages up to which a session may have stored them: any
	 * session, and one that we have lost. */
	uint64_t offered, offered_before;
	bool sealing;		 /* a session has been asked to */
	struct mq_error refused; /* the first that the server has, if status */
	FILE *spool; /* of an atomic one: its batches, until the step */

	/* Set by a cluster.  Once the server has refused a batch as misplaced,
	 * that and all after it are then returned, and nothing fails. */
	bool returns;
	struct mq_buf returned; /* struct mq_outgoing */
	size_t unpacked;	/* how many of them have been begun */
	struct mq_unpacker unpacker;
};

static inline struct mq_sender *
mq_sender_of(struct mq_producer *p)
{
	return (struct mq_sender *)(void *)p;
}

static inline bool
mq_sender_is_returning(const struct mq_sender *p)
{
	return p->returns && p->refused.status != 0 &&
	    p->refused.code == MQ_MISPLACED;
}

/* How many messages it has been given. */
static inline uint64_t
mq_sender_count(const struct mq_sender *p)
{
	return p->status.acknowledged + p->status.pending + p->next.head.count;
}

/* Send what has been gathered, and take the acknowledgements that have come.
 * With keep_ids, mq_producer_send must be next. */
int mq_sender_push(struct mq_sender *p, struct mq_error *e);

/* After mq_producer_send: the next message that was returned, which must exist.
 * It is good until the next call. */
int mq_sender_take_back(struct mq_sender *p, struct mq_message *message,
    struct mq_error *e);

/* remote_window.c: the batches that are not yet acknowledged. */
size_t mq_window_count(const struct mq_sender *p);
void mq_window_drop(struct mq_sender *p);

/* Put the next batch in the window, and start another. */
int mq_window_enter(struct mq_sender *p, struct mq_error *e);

/* Open the producer on this connection if it is not, and drop what the server
 * already has. */
mq_remote_open_fn mq_window_open;

/* For a reply that is the producer's status. */
mq_answer_fn mq_window_on_status;

/* Send what has not been, and wait until no more than so much is
 * unacknowledged.  The second mends the link, and gives up if it fails. */
int mq_window_try(struct mq_sender *p, size_t bytes, struct mq_error *e);
int mq_window_advance(struct mq_sender *p, size_t bytes, struct mq_error *e);

/* Drop the window after *e, counting what is in doubt.  Returns -1. */
int mq_window_give_up(struct mq_sender *p, struct mq_error *e);

/* remote_atomic.c: keep the next batch for the step, store all that was kept
 * together with the consumer's commit, and let go of it. */
int mq_step_spool(struct mq_sender *p, struct mq_error *e);
int mq_step_take(struct mq_sender *p, struct mq_consumer *consumer,
    struct mq_error *e);
void mq_step_drop(struct mq_sender *p);

#endif
