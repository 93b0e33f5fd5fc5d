/* The live view of mq-stat --watch. */
#ifndef MQ_STAT_DASHBOARD_H
#define MQ_STAT_DASHBOARD_H

#include "lag_limit.h"
#include "report/stats.h"

struct mq_dashboard_options {
	const char *store;
	struct mq_stats_options stats;
	struct mq_lag_limit limit;
	int64_t interval_us;
};

/* Show the live view until the user quits or a stop signal arrives. The caller
 * passes the signal on with mq_stop_raise. */
int mq_dashboard(struct mq *mq, const struct mq_dashboard_options *watch,
    struct mq_error *e);

#endif
