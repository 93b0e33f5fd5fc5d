/* A consumer that is a member of its group at the primary, and reads the frames
 * from a replica. */
#ifndef MQ_CLUSTER_CONSUME_REPLICA_CONSUMER_H
#define MQ_CLUSTER_CONSUME_REPLICA_CONSUMER_H

#include "mq.h"

/* As mq_consumer_open.  If the store is a replica and the consumer commits, *mq
 * becomes a handle on the primary, opened with these options but for the store.
 * The consumer then keeps the replica, or closes it if it leases. */
int mq_consumer_open_anywhere(struct mq **mq, const struct mq_options *options,
    const struct mq_consumer_options *wanted, struct mq_consumer **opened,
    struct mq_error *e);

#endif
