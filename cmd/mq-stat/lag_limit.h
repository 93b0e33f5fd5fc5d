/* The --max-lag option: parse the limit, and report the groups that exceed
 * it. */
#ifndef MQ_STAT_LAG_LIMIT_H
#define MQ_STAT_LAG_LIMIT_H

#include "mq.h"

struct mq_lag_limit {
	uint64_t messages; /* or UINT64_MAX */
	int64_t age_us;	   /* or MQ_NEVER */
};

/* A plain number sets limit->messages, and a duration sets limit->age_us. */
int mq_lag_limit_parse(const char *text, struct mq_lag_limit *limit,
    struct mq_error *e);
bool mq_lag_exceeds(const struct mq_lag *lag, const struct mq_lag_limit *limit);

/* Print a line on standard error for each group and topic over the limit.
 * Returns true if there were any. */
bool mq_report_laggards(const struct mq_stats *stats,
    const struct mq_lag_limit *limit);

#endif
