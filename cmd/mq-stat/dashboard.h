/* The live view of mq-stat --watch. */
#ifndef MQ_STAT_DASHBOARD_H
#define MQ_STAT_DASHBOARD_H

#include "lag_limit.h"
#include "report/stats.h"

struct mq_watch {
	const char *store;
	struct mq_survey_options survey;
	struct mq_lag_limit limit;
	int64_t interval_us;
};

/* Until the user quits, or a signal comes that mq_stop_raise can pass on. */
int mq_dashboard(struct mq *mq, const struct mq_watch *watch,
    struct mq_error *e);

#endif
