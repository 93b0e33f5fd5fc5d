/* Which member should have which queue.  It depends on nothing but the roster,
 * so each member works it out alone and all agree.
 *
 * Owners keep what they have.  A free queue goes to the member with the fewest
 * among those that want it, and in a tie to the earliest.  Then queues move
 * from the busiest, for as long as a move narrows a gap of two or more.
 *
 * But a broker group has only some of a spread topic's queues in use, and knows
 * nothing of the others' rosters.  So those queues are dealt round the members
 * in the order of their ids, which comes out the same on every group. */
#ifndef MQ_BROKER_GROUP_BALANCE_H
#define MQ_BROKER_GROUP_BALANCE_H

#include "broker/group/members.h"

#define MQ_NOBODY UINT32_MAX

/* The members are indexes into the roster. */
struct mq_allotment {
	struct mq_queue_id queue;
	uint32_t owner; /* now; or MQ_NOBODY */
	uint32_t heir;	/* once all is settled */
	bool dealt;
};

/* Fill plan with a struct mq_allotment for each queue that a member wants. */
int mq_balance(const struct mq_roster *roster, struct mq_buf *plan,
    struct mq_error *e);

/* NULL if nobody wants the queue. */
struct mq_allotment *mq_allotment_of(const struct mq_buf *plan,
    struct mq_queue_id queue);

#endif
