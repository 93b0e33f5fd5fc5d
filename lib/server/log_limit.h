/* A rate limit for log lines that clients can cause: a burst of 50 lines, and
 * then 5 a second. */
#ifndef MQ_SERVER_LOG_LIMIT_H
#define MQ_SERVER_LOG_LIMIT_H

#include <stdint.h>

/* It starts as zeros. */
struct mq_log_limit {
	int64_t busy_until_us; /* each line advances it */
	uint64_t dropped;
};

/* Log a line, unless it is over the limit.  The number of dropped lines is
 * logged before the next line, and by mq_log_limit_finish. */
void mq_log_limit_report(struct mq_log_limit *limit, int64_t now_us,
    const char *who, const char *what);
void mq_log_limit_finish(struct mq_log_limit *limit);

#endif
