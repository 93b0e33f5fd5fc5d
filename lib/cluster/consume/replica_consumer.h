/* A consumer opened on a replica.  It joins its group on the primary, and reads
 * the frames from the replica. */
#ifndef MQ_CLUSTER_CONSUME_REPLICA_CONSUMER_H
#define MQ_CLUSTER_CONSUME_REPLICA_CONSUMER_H

#include "mq.h"

/* Like mq_consumer_open, but also works if *mq is a replica and the consumer
 * commits.  In that case *mq is replaced with a handle on the primary, opened
 * with the same options.  The consumer takes over the replica's handle, or
 * closes it if the consumer leases. */
int mq_consumer_open_anywhere(struct mq **mq, const struct mq_options *options,
    const struct mq_consumer_options *wanted, struct mq_consumer **opened,
    struct mq_error *e);

#endif
