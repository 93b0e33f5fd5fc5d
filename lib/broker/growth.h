/* Checks before a topic gets more queues.  Adding queues changes the queue that
 * a key maps to, so new messages could overtake older ones with the same key
 * that are still waiting. */
#ifndef MQ_BROKER_GROWTH_H
#define MQ_BROKER_GROWTH_H

#include "broker/broker.h"

/* For a build function: fail if the topic has delayed or prepared messages. */
int mq_growth_check_deferred(struct mq *mq, const char *name,
    uint64_t generation, struct mq_error *e);

/* For a build function: fail if a group has a backlog in the topic's current
 * queues. */
int mq_growth_check_groups(struct mq *mq, const char *name, uint64_t generation,
    uint32_t queues, struct mq_error *e);

#endif
