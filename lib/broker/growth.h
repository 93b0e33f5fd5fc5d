/* What keeps a topic from getting more queues.  More queues send a key to
 * another one, where it could overtake its messages that are still waiting. */
#ifndef MQ_BROKER_GROWTH_H
#define MQ_BROKER_GROWTH_H

#include "broker/broker.h"

/* For a build function.  The first fails if the topic has delayed or prepared
 * messages, and the second if a group has a backlog in its present queues. */
int mq_growth_check_held(struct mq *mq, const char *name, uint64_t generation,
    struct mq_error *e);
int mq_growth_check_groups(struct mq *mq, const char *name, uint64_t generation,
    uint32_t queues, struct mq_error *e);

#endif
