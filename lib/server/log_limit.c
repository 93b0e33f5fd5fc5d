#include "server/log_limit.h"

#include <sys/mman.h>

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/clock.h"
#include "cli/diagnostics.h"

#define LINE_US (200 * MQ_MS)
#define BURST_US (50 * LINE_US)

struct mq_log_limit {
	/* Advances by LINE_US for each line, and may run BURST_US ahead of the
	 * clock. */
	_Atomic int64_t busy_until_us;

	_Atomic uint64_t dropped;
};

int
mq_log_limit_open(struct mq_log_limit **opened, struct mq_error *e)
{
	void *const page = mmap(NULL, sizeof(**opened), PROT_READ | PROT_WRITE,
	    MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		return mq_fail(e, errno, "share memory");
	*opened = page;
	return 0;
}

static bool
reserve_line(struct mq_log_limit *limit)
{
	const int64_t now_us = mq_clock_steady_us();
	int64_t busy_until_us = limit->busy_until_us;

	while (busy_until_us < now_us + BURST_US)
		if (atomic_compare_exchange_weak(&limit->busy_until_us,
			&busy_until_us,
			(busy_until_us > now_us ? busy_until_us : now_us) +
			    LINE_US))
			return true;
	return false;
}

static void
report_dropped(struct mq_log_limit *limit)
{
	const uint64_t count = atomic_exchange(&limit->dropped, 0);

	if (count > 0)
		mq_reportf("%" PRIu64 " more failures were not logged", count);
}

void
mq_log_limit_report(struct mq_log_limit *limit, const char *who,
    const char *what)
{
	if (!reserve_line(limit)) {
		limit->dropped++;
		return;
	}
	report_dropped(limit);
	mq_reportf("%s: %s", who, what);
}

void
mq_log_limit_close(struct mq_log_limit *limit)
{
	if (limit == NULL)
		return;
	report_dropped(limit);
	(void)munmap(limit, sizeof(*limit));
}
