/* The operations of mq_submit.h on a cluster.  An operation that lies within
 * one broker group is sent there whole.  Any other is divided among the groups.
 */
#ifndef MQ_CLUSTER_PERFORM_PERFORM_H
#define MQ_CLUSTER_PERFORM_PERFORM_H

#include "cluster/perform/location.h"

/* As their namesakes for a remote store. */
mq_perform_now_fn mq_cluster_perform_now;
mq_read_wait_fn mq_cluster_start_read_wait;

/* Do an operation on a broker group, waiting for it to have a primary. */
int mq_broker_group_perform(struct mq_cluster *c,
    struct mq_broker_group *broker_group, struct mq_op *op, struct mq_error *e);

/* home.c: where a write goes. */
struct mq_destination {
	struct mq_broker_group *broker_group; /* NULL if any will do */
	bool fixed;			      /* no other would do */
	bool spans;			      /* it needs another one too */
	bool creates;			      /* a topic does not exist yet */
};

/* Find the destination of a write or a unit.  Messages that may go anywhere go
 * to the same broker group until c->rotation changes. */
int mq_cluster_destination(struct mq_cluster *c, const struct mq_op *op,
    struct mq_destination *to, struct mq_error *e);

/* The broker group for one message of an append, or NULL if it may go to any.
 */
struct mq_broker_group *mq_message_home(const struct mq_location *location,
    const struct mq_op_append *append, const struct mq_message *message);

/* Choose the broker group for the messages that may go to any.  That is
 * preferred, which may be NULL, if it can take them. */
struct mq_broker_group *mq_keyless_home(struct mq_cluster *c,
    const struct mq_location *location, const struct mq_op_append *append,
    const struct mq_broker_group *preferred);

/* queues.c: do an MQ_OP_SET_CURSORS, MQ_OP_READ or MQ_OP_OFFSETS. */
int mq_cluster_perform_queues(struct mq_cluster *c, struct mq_op *op,
    struct mq_error *e);

#endif
