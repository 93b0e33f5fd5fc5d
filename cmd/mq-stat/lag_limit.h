/* The verdict of --max-lag. */
#ifndef MQ_STAT_LAG_LIMIT_H
#define MQ_STAT_LAG_LIMIT_H

#include "mq.h"

struct mq_lag_limit {
	uint64_t messages; /* or UINT64_MAX */
	int64_t age_us;	   /* or MQ_NEVER */
};

/* A number sets the first, and a duration with a unit the second. */
int mq_lag_limit_parse(const char *text, struct mq_lag_limit *limit,
    struct mq_error *e);
bool mq_lag_exceeds(const struct mq_lag *lag, const struct mq_lag_limit *limit);

/* A line on standard error for each that exceeds it.  Is there any? */
bool mq_report_laggards(const struct mq_survey *survey,
    const struct mq_lag_limit *limit);

#endif
