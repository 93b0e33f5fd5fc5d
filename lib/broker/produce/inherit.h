/* Creating a producer's topic with the queue count and retention of other
 * topics. */
#ifndef MQ_BROKER_PRODUCE_INHERIT_H
#define MQ_BROKER_PRODUCE_INHERIT_H

#include "broker/broker.h"

/* As mq_topic_ensure, but copy settings from the readable topics that match
 * like, which is a name, a glob or NULL.  If several match, each setting comes
 * from the one with the most queues, or the one that keeps the most. */
int mq_topic_ensure_like(struct mq *mq, const char *name, const char *like,
    struct mq_error *e);

#endif
