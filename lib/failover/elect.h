/* The elector: one node's part in the elections of its broker group.  There is
 * no coordinator.  Each node publishes its own health in etcd (monitor.h), and
 * a replica decides for itself to replace a dead or unhealthy primary
 * (candidates.h).  leader.c explains why the old primary can then acknowledge
 * nothing more. */
#ifndef MQ_FAILOVER_ELECT_H
#define MQ_FAILOVER_ELECT_H

#include "failover/etcd_state.h"

/* Everything that the options point to must outlive the elector. */
struct mq_elector_options {
	struct mq_options store; /* must be a directory */
	const struct mq_etcd_options *etcd;
	const char *name, *address;
	bool learner;
	int64_t lease_us, max_lag_us;

	/* Start replicating from the primary at this address.  With a NULL
	 * address, stop, and return once replication has stopped. */
	int (*follow)(void *arg, const char *address, uint64_t term,
	    struct mq_error *);

	/* Kill the replicating process.  The caller's loop starts another. */
	int (*stop)(void *arg, struct mq_error *);
	void *arg;
};

struct mq_elector;

int mq_elector_open(struct mq_elector **opened,
    const struct mq_elector_options *options, struct mq_etcd_state *state,
    struct mq_error *e);

/* Do the work that is due, and return when to call again, on the steady clock.
 * Failures are reported to the observer and retried. */
int64_t mq_elector_turn(struct mq_elector *elector);

/* Call options.stop, at a moment when killing the replicating process cannot
 * interrupt a flush. */
int mq_elector_pause(struct mq_elector *elector, struct mq_error *e);

/* Reread the certificate and password files for etcd. */
void mq_elector_reload(struct mq_elector *elector);

/* Leave the group.  A primary first hands over, if a member can take over. */
int mq_elector_close(struct mq_elector *elector, struct mq_error *e);

#endif
