/* A consumer as a member of its group. member.c maintains its entry in the
 * member list, assign.c acquires and releases its queues, and watch.c watches
 * the other members.
 *
 * There is no coordinator.  Whenever the member list changes, each member
 * rebalances under the write lock: it computes the assignment (see balance.h)
 * and carries out its own part.  It acquires the free queues that are assigned
 * to it, and stops reading those that are assigned to another member.  It
 * releases such a queue once everything it fetched from there is committed, or
 * once it has waited for its stuck time without a commit. */
#ifndef MQ_BROKER_GROUP_MEMBER_H
#define MQ_BROKER_GROUP_MEMBER_H

#include "broker/consume/queue_reader.h"
#include "broker/group/balance.h"

/* How often a member checks on the others.  It has to poll, because nothing
 * wakes it when one dies. */
#define MQ_POLL_US (250 * MQ_MS)

struct mq_membership {
	/* Its file; file.id stays the same if it rejoins. */
	struct mq_member_file file;
	struct mq_filter_digest filter;
	/* Why it has been shut out of the group, if status is not 0. */
	struct mq_error fenced;

	/* As of the last rebalance. */
	uint32_t version; /* of the member list, from the control page */
	uint64_t histories;
	size_t placed; /* number of queue readers with a start offset */

	bool stale; /* a rebalance is needed even if nothing seems changed */
	/* A free queue assigned to it could not be acquired yet. */
	bool acquire_pending;
	bool reassigned; /* the set of queues to read changed during this round
			  */
	bool announce; /* the other members have yet to be woken for a change */

	/* It has reached the end, but is waiting for a queue with a backlog
	 * that is assigned to it. */
	bool awaiting;

	bool retired; /* it has finished, and wants no more queues */
	/* It has no queue assigned, and whether the observer has been told. */
	bool standing_by, standby_reported;
	int64_t grace_until_us; /* it acquires no queue before this time */
	size_t member_count;	/* of the group, at the last rebalance */
	int64_t check_us;	/* when a round next checks the member list */
	int64_t heartbeat_us;	/* when it last sent a heartbeat */

	/* Time spent in mq_wait since the last commit, while a queue with
	 * uncommitted messages was assigned to another member. */
	int64_t blocking_us;
	bool abandoned; /* it has given up such a queue without committing */

	/* The members that it watches; empty unless it shares by queue with
	 * others. */
	struct mq_buf peers;
	int64_t polled_us;
};

/* member.c.  These do nothing for a consumer that does not commit.
 *
 * mq_member_begin gives the member its id.  It does not join yet. */

int mq_member_begin(struct mq_consumer *c, struct mq_error *e);

/* Join the group, or rebalance if anything has changed.  Needs a current view.
 * Only queues whose readers have a start offset are acquired. */
int mq_member_update(struct mq_consumer *c, struct mq_error *e);

/* Rebalance when there is nothing left to read and the consumer does not
 * follow.  Afterwards reassigned or awaiting is set, or else the member has
 * finished. */
int mq_member_finish(struct mq_consumer *c, struct mq_error *e);

/* Call this under the write lock before adding frames for the group.  It
 * rejoins if the member's file is gone, and fails if the member has been
 * fenced. */
int mq_member_confirm(struct mq_consumer *c, struct mq_error *e);

/* Fail as joining would if a running member has another filter or way of
 * sharing, but do not join. */
int mq_member_check_peers(const struct mq_consumer *c, struct mq_error *e);

/* Leave the group, and wake the other members. */
void mq_member_end(struct mq_consumer *c);

/* assign.c.  The functions that take a member list need the write lock. */

/* Release each queue that another member now owns or has committed in.  If it
 * had uncommitted messages, fence this member and fail. */
int mq_assign_verify(struct mq_consumer *c,
    const struct mq_members *member_list, struct mq_error *e);

/* Fence the member and fail unless the queue's cursor is where the member last
 * committed it. */
int mq_assign_check_cursor(struct mq_consumer *c,
    const struct mq_queue_reader *reader, struct mq_error *e);

/* Fill in *member with the queues that the consumer wants and owns. */
int mq_assign_describe(const struct mq_consumer *c, struct mq_member *member,
    struct mq_error *e);

/* Acquire and release queues as the plan says. self is this member's index in
 * the member list. */
int mq_assign_apply(struct mq_consumer *c, const struct mq_buf *plan,
    uint32_t self, struct mq_error *e);

/* Returns 1 if a queue that is assigned to the member, but not yet owned, has
 * messages to read. */
int mq_assign_awaits_backlog(struct mq_consumer *c, struct mq_error *e);

/* Whether everything that the member has fetched is committed. */
bool mq_assign_all_committed(const struct mq_consumer *c);

/* Record time spent asleep in mq_wait.  After its stuck time, the member gives
 * up the queues assigned to others, even with uncommitted messages. */
void mq_assign_count_idle(struct mq_consumer *c, int64_t slept_us);

/* watch.c */

/* Choose the members to watch. */
int mq_watch_choose(struct mq_consumer *c, const struct mq_members *member_list,
    const struct mq_buf *plan, uint32_t self, struct mq_error *e);

/* Returns when the watched members should next be checked, or MQ_NEVER. */
int64_t mq_watch_due(const struct mq_consumer *c);

/* Check the watched members, if it is time to. */
int mq_watch_poll(struct mq_consumer *c, struct mq_error *e);

/* Call this before sleeping.  If the member has nothing uncommitted, it sends a
 * heartbeat and evicts any stuck members. */
int mq_watch_idle(struct mq_consumer *c, struct mq_error *e);

/* Returns a random member id. */
uint64_t mq_member_new_id(void);

/* Returns how long a member with these options may go without a heartbeat
 * before it can be evicted. */
int64_t mq_stuck_us(const struct mq_consumer_options *options);

#endif
