/* Creating a producer's topic with the queues and retention of another. */
#ifndef MQ_BROKER_PRODUCE_INHERIT_H
#define MQ_BROKER_PRODUCE_INHERIT_H

#include "broker/broker.h"

/* As mq_topic_ensure.  like is a name, a glob or NULL.  Each setting comes from
 * the readable match that has the most queues, or that keeps the most. */
int mq_topic_ensure_like(struct mq *mq, const char *name, const char *like,
    struct mq_error *e);

#endif
