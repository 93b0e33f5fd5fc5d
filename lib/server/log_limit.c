#include "server/log_limit.h"

#include <inttypes.h>

#include "base/clock.h"
#include "cli/diagnostics.h"

#define LINE_US (200 * MQ_MS)
#define BURST_US (50 * LINE_US)

void
mq_log_limit_finish(struct mq_log_limit *limit)
{
	if (limit->dropped > 0)
		mq_reportf("%" PRIu64 " more failures were not logged",
		    limit->dropped);
	limit->dropped = 0;
}

void
mq_log_limit_report(struct mq_log_limit *limit, int64_t now_us, const char *who,
    const char *what)
{
	if (limit->busy_until_us >= now_us + BURST_US) {
		limit->dropped++;
		return;
	}
	if (limit->busy_until_us < now_us)
		limit->busy_until_us = now_us;
	limit->busy_until_us += LINE_US;
	mq_log_limit_finish(limit);
	mq_reportf("%s: %s", who, what);
}
