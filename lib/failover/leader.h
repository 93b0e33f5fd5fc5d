/* The primary's duties during its term: maintaining the in-sync set, and
 * handing over to another node. */
#ifndef MQ_FAILOVER_LEADER_H
#define MQ_FAILOVER_LEADER_H

#include "failover/etcd_state.h"

/* How well one replica is keeping up.  Times are on the steady clock. */
struct mq_replica_watch {
	char name[MQ_NAME_MAX + 1];
	uint64_t reports;
	int64_t heard_us;

	/* The position that it must reach next: the end of the log at
	 * goal_us. */
	uint64_t goal;

	int64_t goal_us;
	bool keeps_up; /* it has reached its goal in this turn, and on time */
	int64_t barred_us; /* it may not rejoin before this time */

	/* The replica can be recorded in the in-sync set once it has flushed up
	 * to the goal, in this incarnation. */
	uint64_t join_incarnation, join_goal;
};

/* At the start of a term, set the fields up to resigned, and zero the rest. */
struct mq_leader {
	struct mq *mq;
	struct mq_etcd_state *state;
	int64_t max_lag_us, lease_us; /* the lease is as granted by etcd */
	uint64_t term;

	/* This node has handed over because no member could reach it, and has
	 * not successfully followed another primary since. */
	bool resigned;

	/* A swap of the group's record at this revision may still be applied by
	 * etcd. */
	int64_t doubtful_revision;
	int64_t stranded_us; /* since when no member has kept up; or 0 */
	size_t count;
	struct mq_replica_watch watches[MQ_CANDIDATES_MAX + MQ_SET_MAX];
};

/* Do one turn of the primary's duties.  Call it when the store and etcd, both
 * freshly read, agree that this node is the primary of the term.  With leaving,
 * hand over if possible.  Returns 1 if the group's record may have changed, or
 * 0. */
int mq_leader_turn(struct mq_leader *leader, bool leaving, struct mq_error *e);

#endif
