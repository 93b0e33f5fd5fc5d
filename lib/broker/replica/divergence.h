/* Whether one store may be made to follow another, and from where.  Only epochs
 * and terms are compared, never clocks. */
#ifndef MQ_BROKER_REPLICA_DIVERGENCE_H
#define MQ_BROKER_REPLICA_DIVERGENCE_H

#include "model/replica.h"

enum mq_succession {
	MQ_FOLLOWS, /* it may, setting aside what it has past the fork */
	MQ_FOREIGN, /* they have no history in common */
	MQ_NEWER, /* it has been promoted since the fork, and the source not */
	MQ_RIVAL, /* both have been */
	MQ_AHEAD, /* it has all that the source has, and more */
	MQ_UNBEATEN, /* it is a primary, and the source has not been promoted */
	MQ_FORKED    /* it is a replica of some other history */
};

/* Sets *fork to the position up to which the two logs agree. */
enum mq_succession mq_succession_of(const struct mq_description *source,
    const struct mq_description *target, uint64_t *fork);

#endif
