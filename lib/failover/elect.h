/* One node's part in the elections of its broker group. */
#ifndef MQ_FAILOVER_ELECT_H
#define MQ_FAILOVER_ELECT_H

#include "failover/etcd_state.h"

/* What it points to must outlive the elector. */
struct mq_elector_options {
	struct mq_options store; /* a directory */
	const struct mq_etcd_options *etcd;
	const char *name, *address;
	bool learner;
	int64_t lease_us, max_lag_us;

	/* Have the store copy from that primary; or with NULL, return once it
	 * is no longer copying. */
	int (*follow)(void *arg, const char *address, uint64_t term,
	    struct mq_error *);

	/* End the process that copies; the caller's loop starts another. */
	int (*stop)(void *arg, struct mq_error *);
	void *arg;
};

struct mq_elector;

int mq_elector_open(struct mq_elector **opened,
    const struct mq_elector_options *options, struct mq_roll *roll,
    struct mq_error *e);

/* Do what is due.  Returns when to come again, on the steady clock.  What fails
 * is told to the observer, and tried again. */
int64_t mq_elector_turn(struct mq_elector *el);

/* Call stop, at a moment when that does the store no harm. */
int mq_elector_pause(struct mq_elector *el, struct mq_error *e);

/* Have the files for etcd read again. */
void mq_elector_reload(struct mq_elector *el);

/* A primary hands over first, if there is a member to take it. */
int mq_elector_close(struct mq_elector *el, struct mq_error *e);

#endif
