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

struct mq_throttle {
	_Atomic int64_t paid_us; /* when the lines so far will be paid for */
	_Atomic uint64_t left_out;
};

int
mq_throttle_open(struct mq_throttle **opened, struct mq_error *e)
{
	void *const page = mmap(NULL, sizeof(**opened), PROT_READ | PROT_WRITE,
	    MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		return mq_fail(e, errno, "share memory");
	*opened = page;
	return 0;
}

static bool
pay(struct mq_throttle *t)
{
	const int64_t now_us = mq_clock_steady_us();
	int64_t paid_us = t->paid_us;

	while (paid_us < now_us + BURST_US)
		if (atomic_compare_exchange_weak(&t->paid_us, &paid_us,
			(paid_us > now_us ? paid_us : now_us) + LINE_US))
			return true;
	return false;
}

static void
own_up(struct mq_throttle *t)
{
	const uint64_t count = atomic_exchange(&t->left_out, 0);

	if (count > 0)
		mq_reportf("%" PRIu64 " more failures were not logged", count);
}

void
mq_throttle_report(struct mq_throttle *t, const char *who, const char *what)
{
	if (!pay(t)) {
		t->left_out++;
		return;
	}
	own_up(t);
	mq_reportf("%s: %s", who, what);
}

void
mq_throttle_close(struct mq_throttle *t)
{
	if (t == NULL)
		return;
	own_up(t);
	(void)munmap(t, sizeof(*t));
}
