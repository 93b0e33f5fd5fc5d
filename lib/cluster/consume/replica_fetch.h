/* The messages of batches that were fetched by reference.  Whatever the replica
 * lacks or has wrong is read from the primary, so a replica that lags or fails
 * costs no message. */
#ifndef MQ_CLUSTER_CONSUME_REPLICA_FETCH_H
#define MQ_CLUSTER_CONSUME_REPLICA_FETCH_H

#include "log/messages.h"
#include "mq_replica.h"

/* The caller sets the first five, and zeros the rest. */
struct mq_referred {
	struct mq *primary;
	struct mq *replica; /* which it owns; NULL once that has failed */
	const struct mq_consumer_options *options;
	struct mq_observer observer;
	struct mq_id store_id;

	struct mq_buf frames;
	struct mq_bytes unread; /* of those: the next batches' */
	uint64_t missed;	/* expired unread, and yet to be reported */
	struct mq_unpacker unpacker;
	char topic[MQ_NAME_MAX + 1]; /* empty if the batch has no messages */
};

/* Lists the frames of the batch being opened and of some that follow it, and
 * returns how many. */
typedef size_t mq_coming_fn(void *arg, struct mq_reference[MQ_REFERENCES_MAX]);

/* Give the batch its messages.  Every batch listed must be opened, in turn. */
int mq_referred_open(struct mq_referred *r, struct mq_batch *batch,
    mq_coming_fn *list, void *arg, struct mq_error *e);

/* As mq_next. */
int mq_referred_next(struct mq_referred *r, struct mq_message *message,
    struct mq_error *e);

void mq_referred_free(struct mq_referred *r);

#endif
