/* The rules for which node may become the primary.  They depend only on the
 * state read from etcd, never on a clock.  A "member" is a node in the recorded
 * in-sync set. */
#ifndef MQ_FAILOVER_CANDIDATES_H
#define MQ_FAILOVER_CANDIDATES_H

#include "failover/etcd_state.h"

/* A node is intact if it is a member and still in the incarnation that was
 * recorded, so that it has lost no data.  It is eligible if it is intact, is
 * not a learner and does not abstain.  The node may be NULL. */
bool mq_candidate_is_intact(const struct mq_etcd_state *state,
    const struct mq_candidate *node);
bool mq_candidate_is_eligible(const struct mq_etcd_state *state,
    const struct mq_candidate *node);

/* Return the recorded primary if it is running and eligible, and otherwise
 * NULL. */
const struct mq_candidate *mq_candidates_incumbent(const struct mq_etcd_state
	*state);

/* When there is no incumbent, may this node become the primary?  If no node
 * can, *why says what the group is waiting for.  Otherwise why->status is 0. */
bool mq_candidate_may_lead(const struct mq_etcd_state *state,
    const struct mq_candidate *node, struct mq_error *why);

/* May this node take over from an unhealthy incumbent?  The node's health in
 * the state must be its own measurement, which includes its free space.
 * needs_replica means that writes are refused without a replica. overdue means
 * that the incumbent has been unable to serve for so long that even a suspect
 * node is better. */
bool mq_candidate_may_replace(const struct mq_etcd_state *state,
    const struct mq_candidate *node, bool needs_replica, bool overdue);

/* Does the node's store have data, and a different id from the group's? */
bool mq_candidate_is_foreign(const struct mq_etcd_state *state,
    const struct mq_candidate *node);

/* Is the node a rival: does it hold the log of an earlier broker group of this
 * name?  That happens if etcd loses its keys and an empty node then founds the
 * group again. */
bool mq_candidate_is_rival(const struct mq_etcd_state *state,
    const struct mq_candidate *node);

/* Return a rival whose store has not been displaced by --force, or NULL. */
const struct mq_candidate *mq_candidates_rival(const struct mq_etcd_state
	*state);

/* Return the group's record with this node as the primary of the next term. */
struct mq_group_record mq_candidate_next_record(const struct mq_etcd_state
						    *state,
    const struct mq_candidate *node);

#endif
