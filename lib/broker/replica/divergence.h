/* Comparing the histories of two stores, to decide whether the target may
 * follow the source, and from which position.  Only epochs and terms are
 * compared, never clocks.  The fork is the position up to which the two logs
 * agree. */
#ifndef MQ_BROKER_REPLICA_DIVERGENCE_H
#define MQ_BROKER_REPLICA_DIVERGENCE_H

#include "model/replica.h"

enum mq_divergence {
	/* The target may follow, after setting aside what it has past the
	 * fork. */
	MQ_FOLLOWS,
	MQ_FOREIGN,	  /* the stores have no history in common */
	MQ_NEWER,	  /* only the target was promoted since the fork */
	MQ_BOTH_PROMOTED, /* both were promoted since the fork */
	MQ_AHEAD,	  /* the target has all that the source has, and more */
	/* The target is a primary, and the source has not been promoted over
	 * it. */
	MQ_STILL_PRIMARY,
	MQ_FORKED /* the target is a replica of some other history */
};

/* Compare two histories, and set *fork. */
enum mq_divergence mq_divergence_of(const struct mq_description *source,
    const struct mq_description *target, uint64_t *fork);

#endif
