/* The cluster consumer, which reads from several broker groups, as the rest of
 * the driver sees it.  Its internals are in shard.h. */
#ifndef MQ_CLUSTER_CONSUME_CONSUMER_H
#define MQ_CLUSTER_CONSUME_CONSUMER_H

#include "cluster/cluster.h"

/* For an atomic step: return the only broker group that the consumer reads, and
 * its remote consumer there, to which every mq_done so far has been passed.
 * Fails if the consumer reads several groups, or none. */
int mq_shards_only_one(struct mq_consumer *handle,
    struct mq_broker_group **broker_group, struct mq_consumer **inner,
    struct mq_error *e);

/* Flush a connected broker group.  If the group is down and a following
 * consumer is postponing its commits there, do nothing: a later flush or the
 * close handles it. */
int mq_shards_flush(struct mq_cluster *cluster,
    struct mq_broker_group *broker_group, struct mq_error *e);

/* As mq_remote_set_limits and mq_remote_arm. */
void mq_cluster_set_limits(struct mq_consumer *handle, int cancel_fd,
    size_t lease_bytes);
int mq_cluster_arm(struct mq_consumer *handle, bool polls,
    struct mq_wait_set *set, struct mq_error *e);

/* Find the broker group that gave a lease.  Returns 1, or 0 if the lease does
 * not say or the group is unknown. */
int mq_lease_broker_group(struct mq_cluster *cluster,
    const struct mq_lease *lease, struct mq_broker_group **broker_group,
    struct mq_error *e);

#endif
