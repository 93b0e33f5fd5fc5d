/* A primary finder tells a remote store which node of a broker group to connect
 * to, since the primary can change.  lib/cluster, which knows the routes,
 * implements this interface. */
#ifndef MQ_CLIENT_PRIMARY_FINDER_H
#define MQ_CLIENT_PRIMARY_FINDER_H

#include "model/replica.h"

/* A candidate for primary: its address, and what its hello must confirm. */
struct mq_primary_candidate {
	char address[MQ_LOCATION_SIZE];
	struct mq_id store_id;
	uint64_t term; /* the lowest term to accept */

	/* How long to wait for its hello, if less than the usual timeout. */
	int64_t patience_us;
};

/* None of these functions blocks. */
struct mq_primary_finder {
	/* Choose the next node to try, or return -1 if there is none now.  With
	 * hurried the caller has other work, so attempts are made rarer and
	 * shorter. */
	int (*next)(struct mq_primary_finder *, bool fail_fast,
	    struct mq_primary_candidate *, struct mq_error *);

	/* Report on the last candidate: the failure, or NULL and the term of
	 * the primary that was reached.  Returns true if another node should be
	 * tried at once. */
	bool (*tried)(struct mq_primary_finder *,
	    const struct mq_error *failure, uint64_t term);

	/* Fail if the connected node has been replaced as primary.  Otherwise
	 * set when to check again. */
	int (*look)(struct mq_primary_finder *, int64_t *again_us,
	    struct mq_error *);

	/* Add what is known about the broker group to the final error
	 * message. */
	void (*give_up)(struct mq_primary_finder *, struct mq_error *);

	void (*close)(struct mq_primary_finder *);
};

#endif
