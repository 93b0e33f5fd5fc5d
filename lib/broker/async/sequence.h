/* The sequences of appends; see struct mq_sequence.  They are kept in the
 * progress frames of store/state/producer_sequence.h, so they reach the
 * replicas with the messages.  These calls are for a build function, and do
 * nothing for an append that has no sequence or no messages. */
#ifndef MQ_BROKER_ASYNC_SEQUENCE_H
#define MQ_BROKER_ASYNC_SEQUENCE_H

#include "broker/broker.h"

/* Returns 0 if the append is its producer's next, and then expects the one
 * after it.  Returns 1 if it repeats one in the log, and then sets its results.
 */
int mq_sequence_claim(struct mq_store *store, struct mq_op_append *append,
    struct mq_error *e);

/* Returns 1 in that second case, and otherwise 0.  This changes no state. */
int mq_sequence_repeats(struct mq_store *store, struct mq_op_append *append,
    struct mq_error *e);

/* Add the frame for a claimed append, once it has its results.  Call this in
 * the order of the claims, and after the last of them.  body is for its own
 * use. */
int mq_sequence_record(struct mq_store *store,
    const struct mq_op_append *append, struct mq_buf *body, struct mq_error *e);

#endif
