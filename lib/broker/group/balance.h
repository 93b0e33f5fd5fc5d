/* Deciding which member of a group should read which queue.  The result depends
 * only on the member list, so each member computes it separately and all agree.
 *
 * Owners keep their queues at first.  A free queue goes to the member with the
 * fewest queues among those that want it; a tie goes to the one that joined
 * first.  Then queues move away from the busiest member, as long as a move
 * narrows a difference of two or more.
 *
 * A topic that is spread over several broker groups is different.  Each broker
 * group has only some of its queues in use, and does not know the others'
 * member lists.  So those queues are assigned round-robin in the order of the
 * members' ids, which gives the same result on every broker group. */
#ifndef MQ_BROKER_GROUP_BALANCE_H
#define MQ_BROKER_GROUP_BALANCE_H

#include "broker/group/members.h"

#define MQ_NOBODY UINT32_MAX

/* The assignment of one queue.  Members are indexes into the member list. */
struct mq_assignment {
	struct mq_queue_id queue;
	uint32_t owner;	   /* the current owner, or MQ_NOBODY */
	uint32_t assignee; /* the member that should own it */
	/* The queue was assigned round-robin, and is not moved to even out
	 * loads. */
	bool round_robin;
};

/* Fill plan with a struct mq_assignment for each queue that some member
 * wants. */
int mq_balance(const struct mq_members *member_list, struct mq_buf *plan,
    struct mq_error *e);

/* Find a queue in the plan.  Returns NULL if no member wants it. */
struct mq_assignment *mq_assignment_find(const struct mq_buf *plan,
    struct mq_queue_id queue);

#endif
