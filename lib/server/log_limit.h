/* Logging what clients cause, at a rate that they cannot raise: 50 lines at
 * once, and then 5 a second, for a process and all that it forks together. */
#ifndef MQ_SERVER_LOG_LIMIT_H
#define MQ_SERVER_LOG_LIMIT_H

#include "base/error.h"

struct mq_throttle;

int mq_throttle_open(struct mq_throttle **opened, struct mq_error *e);

/* How many lines were left out is said before the next, and on closing. */
void mq_throttle_report(struct mq_throttle *t, const char *who,
    const char *what);
void mq_throttle_close(struct mq_throttle *t);

#endif
