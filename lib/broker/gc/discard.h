/* Dropping the timers of a deleted topic.  There may be millions, so it takes
 * several units.  Any that a kill leaves are never delivered, and go later. */
#ifndef MQ_BROKER_GC_DISCARD_H
#define MQ_BROKER_GC_DISCARD_H

#include "broker/broker.h"

/* For a build function: drop as many as one short write takes. */
int mq_timers_discard_some(struct mq_store *store, uint64_t generation,
    struct mq_error *e);

/* Drop the rest.  If the store is busy or full, they are left. */
int mq_timers_discard(struct mq *mq, uint64_t generation, struct mq_error *e);

/* The same for every generation that no topic has.  It needs a view. */
int mq_timers_discard_orphans(struct mq *mq, struct mq_error *e);

#endif
