/* A primary's term: keeping the in-sync set, and handing over. */
#ifndef MQ_FAILOVER_LEADER_H
#define MQ_FAILOVER_LEADER_H

#include "failover/etcd_state.h"

/* How one replica keeps up.  Times are steady. */
struct mq_watch {
	char name[MQ_NAME_MAX + 1];
	uint64_t reports;
	int64_t heard_us;
	uint64_t goal; /* the end of the log, when it last had met its goal */
	int64_t goal_us;
	bool keeps_up; /* it has done so in this turn, and in time */
	int64_t barred_us;

	/* Once it has flushed so much in that life, it can be recorded. */
	uint64_t join_life, join_goal;
};

/* Set the first six; the rest is zeros at the start of a term. */
struct mq_reign {
	struct mq *mq;
	struct mq_roll *roll;
	int64_t max_lag_us, lease_us; /* the lease as etcd has granted it */
	uint64_t term;

	/* It has handed over as no member reached it, and has followed no
	 * primary that did better. */
	bool resigned;

	/* A swap of the group at this revision may yet be carried out. */
	int64_t doubted;
	int64_t stranded_us; /* since when no member has kept up; or 0 */
	size_t count;
	struct mq_watch watches[MQ_CANDIDATES_MAX + MQ_SET_MAX];
};

/* After a look at the store and a reading of the roll, both of which say that
 * it is the primary of that term.  If leaving, it hands over if it can. Returns
 * 1 if the group has been changed, or 0. */
int mq_reign_turn(struct mq_reign *r, bool leaving, struct mq_error *e);

#endif
