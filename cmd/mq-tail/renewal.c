#include "renewal.h"

#define CHECKS_PER_LEASE 8
#define CHECK_MIN_US (5 * MQ_MS)

/* How many leases to track: more than a few pipes and buffers hold. Older ones
 * are dropped. */
#define TRACKED_MAX 16384

struct tracked {
	struct mq_lease lease;
	int64_t until_us; /* its expiry, on the steady clock */
};

static size_t
count_of(const struct mq_renewal *r)
{
	return MQ_BUF_COUNT(&r->leases, struct tracked);
}

static void
drop_oldest(struct mq_renewal *r, size_t count)
{
	mq_buf_drop(&r->leases, count * sizeof(struct tracked));
}

static void
schedule(struct mq_renewal *r, int64_t from_us)
{
	r->due_us = from_us +
	    (int64_t)mq_max((uint64_t)r->lease_us / CHECKS_PER_LEASE,
		CHECK_MIN_US);
}

void
mq_renewal_add(struct mq_renewal *r, const struct mq_job *jobs, size_t count,
    int64_t leased_us)
{
	struct tracked *added;

	if (count_of(r) == 0)
		schedule(r, leased_us);
	if (count_of(r) > 2 * (size_t)TRACKED_MAX)
		drop_oldest(r, count_of(r) - TRACKED_MAX);
	if ((added = (void *)mq_buf_room(&r->leases, count * sizeof(*added))) ==
	    NULL)
		return;
	for (size_t i = 0; i < count; i++)
		added[i] = (struct tracked){ jobs[i].lease,
			leased_us + r->lease_us };
	r->leases.size += count * sizeof(*added);
}

int64_t
mq_renewal_due(const struct mq_renewal *r, size_t unread)
{
	return count_of(r) > (unread > 0 ? 0 : 1) ? r->due_us : MQ_NEVER;
}

/* Renew the leases from index first on. Earlier ones are extended to their
 * existing expiry, which only finds out whether they have been acknowledged. */
static int
extend_leases(struct mq_renewal *r, size_t first, int64_t now_us,
    struct mq_error *e)
{
	struct tracked *const all = MQ_BUF_ITEMS(&r->leases, struct tracked);
	const size_t count = count_of(r);
	struct mq_outcome *outcomes;

	if (count == 0)
		return 0;
	if ((outcomes = (void *)mq_buf_room(&r->outcomes,
		 count * sizeof(*outcomes))) == NULL)
		return mq_buf_check(&r->outcomes, e);
	for (size_t i = 0; i < count; i++) {
		if (i >= first)
			all[i].until_us = now_us + r->lease_us;
		outcomes[i] = (struct mq_outcome){ all[i].lease, MQ_EXTEND,
			.delay_us = all[i].until_us - now_us };
	}
	return mq_acknowledge(r->mq, outcomes, count, r->flush, e);
}

int
mq_renewal_run(struct mq_renewal *r, size_t unread, struct mq_error *e)
{
	const struct tracked *const all = MQ_BUF_ITEMS(&r->leases,
	    struct tracked);
	const int64_t now_us = mq_clock_steady_us();
	size_t read, passed = 0;

	if (mq_buf_check(&r->leases, e) == -1)
		return -1;
	schedule(r, now_us);
	read = count_of(r) - mq_min(unread, count_of(r));
	/* Drop expired leases first. They may be stale without having been
	 * acknowledged, which would look like progress. */
	while (passed < read && all[passed].until_us <= now_us)
		passed++;
	drop_oldest(r, passed);
	read -= passed;
	if (extend_leases(r, read, now_us, e) == -1)
		return -1;
	passed = read;
	while (passed > 0 &&
	    MQ_BUF_ITEMS(&r->outcomes, struct mq_outcome)[passed - 1].result !=
		MQ_STALE)
		passed--;
	drop_oldest(r, passed);
	return passed > 0 && passed < read ? extend_leases(r, 0, now_us, e) : 0;
}

void
mq_renewal_free(struct mq_renewal *r)
{
	mq_buf_free(&r->leases);
	mq_buf_free(&r->outcomes);
}
