/* MQ_OP_READ and MQ_OP_OFFSETS for a directory: reads that need no consumer. */
#ifndef MQ_BROKER_CONSUME_DIRECT_READ_H
#define MQ_BROKER_CONSUME_DIRECT_READ_H

#include "broker/broker.h"

/* Try the operation once.  Returns 1 if it has its result, or 0 if it is a read
 * that found no message.  Lowers *due_us to when a delayed message is due. */
int mq_direct_read(struct mq *mq, struct mq_op *op, int64_t *due_us,
    struct mq_error *e);

/* The wake-up buckets of the operation's topics. */
struct mq_buckets mq_direct_read_buckets(const struct mq_op *op);

/* mq_perform for these operations. */
int mq_perform_read(struct mq *mq, struct mq_op *op, struct mq_error *e);

#endif
