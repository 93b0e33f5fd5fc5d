/* Reading the frames of batches that were fetched by reference.  Frames come
 * from a replica if possible.  Any that it lacks or that are damaged are read
 * from the primary, so a replica that lags or fails loses no message. */
#ifndef MQ_CLUSTER_CONSUME_REPLICA_FETCH_H
#define MQ_CLUSTER_CONSUME_REPLICA_FETCH_H

#include "log/messages.h"
#include "mq_replica.h"

/* The caller sets the fields up to store_id, and zeroes the rest. */
struct mq_replica_fetch {
	struct mq *primary;
	struct mq *replica; /* owned; NULL once it has failed */
	const struct mq_consumer_options *options;
	struct mq_observer observer;
	struct mq_id store_id;

	struct mq_buf frames;
	struct mq_bytes unread; /* the part of frames for later batches */
	uint64_t missed; /* messages that expired unread, not yet reported */
	struct mq_unpacker unpacker;
	char topic[MQ_NAME_MAX + 1]; /* empty if the batch has no messages */
};

/* Callback that lists the frames of the batch being opened and of some that
 * follow it, so that they can be read together.  Returns how many. */
typedef size_t mq_upcoming_fn(void *arg,
    struct mq_frame_reference[MQ_REFERENCES_MAX]);

/* Read the batch's frame and prepare to return its messages.  Every batch that
 * the callback has listed must be opened, in order. */
int mq_replica_fetch_open(struct mq_replica_fetch *r, struct mq_batch *batch,
    mq_upcoming_fn *list, void *arg, struct mq_error *e);

/* Return the open batch's next message, like mq_next. */
int mq_replica_fetch_next(struct mq_replica_fetch *r,
    struct mq_message *message, struct mq_error *e);

void mq_replica_fetch_free(struct mq_replica_fetch *r);

#endif
