/* Relative delays that were stored under a clock far ahead.  Each runs its
 * length from when that is first noticed.  Due times are never changed, as it
 * may be the present clock that is wrong. */
#ifndef MQ_BROKER_PRODUCE_DELAYS_H
#define MQ_BROKER_PRODUCE_DELAYS_H

#include "broker/broker.h"

/* Release those of a topic that have run their length, as mq_release_due does
 * its other timers.  Normally this is one look-up in the state. */
int mq_delays_review(struct mq *mq, uint64_t generation, int64_t now_us,
    int64_t *next_us, struct mq_error *e);

#endif
