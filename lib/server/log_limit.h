/* A rate limit for log lines that clients can cause: a burst of 50 lines, and
 * then 5 a second.  A process and all its forked children share one limit. */
#ifndef MQ_SERVER_LOG_LIMIT_H
#define MQ_SERVER_LOG_LIMIT_H

#include "base/error.h"

struct mq_log_limit;

int mq_log_limit_open(struct mq_log_limit **opened, struct mq_error *e);

/* Log a line, unless it is over the limit.  The number of dropped lines is
 * logged before the next line, and on closing. */
void mq_log_limit_report(struct mq_log_limit *limit, const char *who,
    const char *what);
void mq_log_limit_close(struct mq_log_limit *limit);

#endif
