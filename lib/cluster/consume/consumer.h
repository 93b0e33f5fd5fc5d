/* A consumer that spans the broker groups of a cluster, as the rest of the
 * driver sees it. */
#ifndef MQ_CLUSTER_CONSUME_CONSUMER_H
#define MQ_CLUSTER_CONSUME_CONSUMER_H

#include "cluster/cluster.h"

/* The one broker group that it reads, and its consumer there, which has been
 * told of every mq_done so far.  With several groups, or none, it refuses. */
int mq_span_sole(struct mq_consumer *consumer, struct mq_part **part,
    struct mq_consumer **inner, struct mq_error *e);

/* Flush a part that has been reached; but not one that is down while a follower
 * puts off its commits there, which a later flush or the close sees to. */
int mq_span_flush(struct mq_cluster *cluster, struct mq_part *part,
    struct mq_error *e);

#endif
