#include "lag_limit.h"

#include <inttypes.h>

#include "base/units.h"
#include "cli/diagnostics.h"
#include "report/human.h"

int
mq_lag_limit_parse(const char *text, struct mq_lag_limit *limit,
    struct mq_error *e)
{
	if (text[strspn(text, "0123456789+-. ")] == '\0')
		return mq_number_parse(text, 0, INT64_MAX, &limit->messages, e);
	if (mq_duration_parse(text, &limit->age_us, e) == 0)
		return 0;
	mq_error_suffix(e, "; or give a whole number of messages");
	return -1;
}

bool
mq_lag_exceeds(const struct mq_lag *lag, const struct mq_lag_limit *limit)
{
	return lag->messages > limit->messages || lag->age_us > limit->age_us;
}

bool
mq_report_laggards(const struct mq_stats *stats,
    const struct mq_lag_limit *limit)
{
	bool any = false;

	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, struct mq_lag); i++) {
		const struct mq_lag *const lag = &MQ_BUF_ITEMS(&stats->lags,
		    struct mq_lag)[i];

		if (!mq_lag_exceeds(lag, limit))
			continue;
		mq_reportf("group %s is %" PRIu64
			   " message%s and %s behind in topic %s",
		    lag->group, lag->messages, lag->messages == 1 ? "" : "s",
		    mq_human_age(lag->age_us).text, lag->topic);
		any = true;
	}
	return any;
}
