/* Who may be the primary, by what the roll says.  No clock has a part in it. */
#ifndef MQ_FAILOVER_CANDIDATES_H
#define MQ_FAILOVER_CANDIDATES_H

#include "failover/etcd_state.h"

/* Is it a member that has lost nothing since it was recorded?  And the second,
 * one that is also willing?  The node may be NULL. */
bool mq_ballot_is_intact(const struct mq_roll *roll,
    const struct mq_candidate *node);
bool mq_ballot_is_eligible(const struct mq_roll *roll,
    const struct mq_candidate *node);

/* The recorded primary, if it is running and eligible; otherwise NULL. */
const struct mq_candidate *mq_ballot_incumbent(const struct mq_roll *roll);

/* Without one, may this node take the office?  If no node can, *why says what
 * is awaited; otherwise its status is 0. */
bool mq_ballot_allows(const struct mq_roll *roll,
    const struct mq_candidate *node, struct mq_error *why);

/* May this node take the office from an incumbent that is sick?  Its health in
 * the roll must be its own, which has its room.  needs_replica says that no
 * write is taken without one.  overdue says that the incumbent has been unable
 * to serve for so long that even a suspect node is better. */
bool mq_ballot_may_replace(const struct mq_roll *roll,
    const struct mq_candidate *node, bool needs_replica, bool overdue);

/* Does the node's store have data, and another id than the group's? */
bool mq_ballot_is_foreign(const struct mq_roll *roll,
    const struct mq_candidate *node);

/* Does the node hold the log of an earlier group, and not this group's?  That
 * happens if etcd loses its keys and an empty node then founds the group. */
bool mq_ballot_is_rival(const struct mq_roll *roll,
    const struct mq_candidate *node);

/* A rival whose store --force has not displaced, or NULL. */
const struct mq_candidate *mq_ballot_rival(const struct mq_roll *roll);

/* The group with that node as the primary of the next term. */
struct mq_record_of_group mq_ballot_result(const struct mq_roll *roll,
    const struct mq_candidate *node);

#endif
