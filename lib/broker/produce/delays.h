/* Handling relative delays that were stored while the clock was far ahead.
 * Each such delay runs for its full length from the moment that the problem is
 * first noticed.  The stored due times are never changed, because it may be the
 * current clock that is wrong. */
#ifndef MQ_BROKER_PRODUCE_DELAYS_H
#define MQ_BROKER_PRODUCE_DELAYS_H

#include "broker/broker.h"

/* Release the topic's messages whose delays have passed by this rule. *next_us
 * and the result are as for mq_release_due.  Normally this costs one look-up in
 * the state. */
int mq_delays_review(struct mq *mq, uint64_t generation, int64_t now_us,
    int64_t *next_us, struct mq_error *e);

#endif
