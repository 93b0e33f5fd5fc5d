/* Changing the cursors of a group of which the caller is no member. */
#ifndef MQ_BROKER_GROUP_SEEK_H
#define MQ_BROKER_GROUP_SEEK_H

#include "broker/broker.h"
#include "broker/group/members.h"

/* After mq_members_sweep: fail if a member wants or owns any of these queues
 * or, if queues is NULL, if there is any member.  The write lock keeps new
 * members from joining. */
int mq_members_check_unused(const struct mq_members *member_list,
    const struct mq_queue_range *queues, const char *verb, struct mq_error *e);

/* For a build function: do MQ_OP_SET_CURSORS, and raise *durability to what the
 * topics require.  In set_cursors.c. */
int mq_cursors_set(struct mq *mq, const struct mq_op_queues *op,
    struct mq_durability *durability, struct mq_error *e);

#endif
