/* Dropping the timers (delayed messages) of a deleted topic.  There may be
 * millions, so this takes several units.  If the process is killed part way,
 * the remaining timers are never delivered, and are dropped later. */
#ifndef MQ_BROKER_GC_DISCARD_H
#define MQ_BROKER_GC_DISCARD_H

#include "broker/broker.h"

/* For a build function: drop as many timers as fit in one short write. */
int mq_timers_discard_some(struct mq_store *store, uint64_t generation,
    struct mq_error *e);

/* Drop all the remaining timers.  If the store is busy or full, leave them and
 * return 0. */
int mq_timers_discard(struct mq *mq, uint64_t generation, struct mq_error *e);

/* Drop the timers of all topics that no longer exist.  Needs a view. */
int mq_timers_discard_orphans(struct mq *mq, struct mq_error *e);

#endif
