/* A consumer as a member of its group: member.c keeps its place on the roster,
 * assign.c takes and releases its queues, and watch.c watches the others.
 *
 * Nobody is in charge.  Whenever the roster changes, each member reviews it
 * under the write lock and does its own part of the balance: it takes what is
 * due to it and free, and stops reading what is due to another, which it
 * releases once all that it has handed out from there is committed, or once it
 * has waited for its stuck time without a commit. */
#ifndef MQ_BROKER_GROUP_MEMBER_H
#define MQ_BROKER_GROUP_MEMBER_H

#include "broker/consume/queue_reader.h"
#include "broker/group/balance.h"

/* How often a member looks at its peers: nothing announces a death. */
#define MQ_POLL_US (250 * MQ_MS)

struct mq_membership {
	struct mq_seat seat; /* seat.id names the member, also if it rejoins */
	struct mq_filter_digest filter;
	struct mq_error fenced; /* why it may do nothing more, if status */

	/* As of the last review. */
	uint32_t version; /* the roster's word in the control page */
	uint64_t histories;
	size_t placed; /* sources */

	bool stale;	/* a review is due in any case */
	bool unsettled; /* a queue was due and free, but could not be taken */
	bool reshared;	/* the queues to read have changed in this round */
	bool announce;	/* the others are still to hear of a change */

	/* It would finish, but for a backlog that is due to it. */
	bool awaiting;

	bool retired; /* it has finished, and wants no more than it has */
	bool shareless, said_so;
	int64_t truce_us;  /* it takes nothing before this */
	int64_t glance_us; /* when a round next stops to look at the roster */
	int64_t beat_us;   /* of the last beat */

	/* Time spent waiting, since the last commit, while another member was
	 * due a queue with messages outstanding. */
	int64_t blocking_us;
	bool abandoned; /* it has given up such a queue */

	struct mq_buf peers; /* empty unless it shares by queue with another */
	int64_t polled_us;
};

/* member.c.  All do nothing for a consumer that does not commit. */

int mq_member_begin(struct mq_consumer *c, struct mq_error *e);

/* With a current view: join, or review the roster if there is reason to.  Only
 * sources that are placed are taken. */
int mq_member_tend(struct mq_consumer *c, struct mq_error *e);

/* The same, once there is nothing left to read and no more is to come.  It
 * leaves reshared or awaiting set, or the member has finished. */
int mq_member_conclude(struct mq_consumer *c, struct mq_error *e);

/* Under the write lock, before staging anything for the group: rejoin if the
 * member's file has gone, and fail if it is fenced. */
int mq_member_confirm(struct mq_consumer *c, struct mq_error *e);

/* Without joining, fail as a join would if a running member differs. */
int mq_member_check_peers(const struct mq_consumer *c, struct mq_error *e);

void mq_member_end(struct mq_consumer *c);

/* assign.c.  Those with a roster need the write lock. */

/* Give up what another has taken or touched; that may fence the member. */
int mq_share_verify(struct mq_consumer *c, const struct mq_roster *roster,
    struct mq_error *e);

/* Fence the member unless the source's cursor is where it left it. */
int mq_share_check_cursor(struct mq_consumer *c, const struct mq_source *source,
    struct mq_error *e);

/* Fill in what it wants and owns. */
int mq_share_describe(const struct mq_consumer *c, struct mq_member *member,
    struct mq_error *e);

/* Do the part of the roster's member self. */
int mq_share_follow(struct mq_consumer *c, const struct mq_buf *plan,
    uint32_t self, struct mq_error *e);

/* Returns 1 if a queue that is coming to it has messages to read. */
int mq_share_awaits(struct mq_consumer *c, struct mq_error *e);

/* Has all that it handed out been committed? */
bool mq_share_is_clear(const struct mq_consumer *c);

/* The member has slept for so long in a wait.  That may make it give up the
 * queues that are due to others, whatever is outstanding there. */
void mq_share_note_idle(struct mq_consumer *c, int64_t slept_us);

/* watch.c */

/* Choose whom to watch. */
int mq_peers_choose(struct mq_consumer *c, const struct mq_roster *roster,
    const struct mq_buf *plan, uint32_t self, struct mq_error *e);

/* When they are next to be looked at, or MQ_NEVER; and look, if it is time. */
int64_t mq_peers_due(const struct mq_consumer *c);
int mq_peers_poll(struct mq_consumer *c, struct mq_error *e);

/* The member is about to sleep: beat and evict, if it has the right to. */
int mq_peers_idle(struct mq_consumer *c, struct mq_error *e);

uint64_t mq_member_new_id(void);

/* The silence after which a member with these options may be evicted. */
int64_t mq_stuck_us(const struct mq_consumer_options *options);

#endif
