/* Every server adds to the same counters, with no lock.  The file is in the
 * machine's own layout, and all zeros is a good one. */
#include <bsd/string.h>
#include <stdio.h>

#include "base/clock.h"
#include "store/request_stats.h"

#define NAME "run/requests"
#define REVIEW_US MQ_SECOND

/* The count is the sum of the buckets, so the two cannot disagree. */
struct kind {
	mq_word named;
	char name[MQ_REQUEST_NAME_SIZE];
	_Atomic uint64_t failures, total_us;
	_Atomic uint64_t buckets[MQ_TIME_BUCKETS];
};

struct page {
	mq_word layout;
	struct kind kinds[MQ_TRAFFIC_KINDS];
};

#define LAYOUT (0x52510000U + (uint32_t)sizeof(struct page))

/* The file may have been deleted, or have become possible to make. */
static void
review(struct mq_traffic *traffic)
{
	struct mq_error ignored;
	struct page *page;
	uint32_t layout = 0;

	traffic->review_us = mq_clock_steady_us() + REVIEW_US;
	if (mq_mapping_intact(&traffic->file) ||
	    mq_mapping_share(&traffic->file, traffic->dir, NAME, sizeof(*page),
		&ignored) == -1)
		return;
	page = traffic->file.base;
	if (!atomic_compare_exchange_strong(&page->layout, &layout, LAYOUT) &&
	    layout != LAYOUT) {
		mq_mapping_close(&traffic->file);
		(void)mq_file_remove(traffic->dir, NAME, &ignored);
		traffic->review_us = 0;
	}
}

void
mq_traffic_open(struct mq_traffic *traffic, const struct mq_dir *dir)
{
	*traffic = (struct mq_traffic){ .dir = dir };
	review(traffic);
}

static unsigned int
bucket_of(int64_t taken_us)
{
	unsigned int i = 0;

	while (i < MQ_TIME_BUCKETS - 1 && taken_us > mq_bucket_limit_us(i))
		i++;
	return i;
}

void
mq_traffic_note(struct mq_traffic *traffic, unsigned int kind, const char *name,
    int64_t taken_us, bool failed)
{
	struct page *page;
	struct kind *k;

	if (traffic->dir == NULL || kind >= MQ_TRAFFIC_KINDS)
		return;
	if (mq_clock_steady_us() >= traffic->review_us)
		review(traffic);
	if ((page = traffic->file.base) == NULL)
		return;
	k = &page->kinds[kind];
	if (k->named == 0) { /* a rival writes the same bytes */
		(void)strlcpy(k->name, name, sizeof(k->name));
		k->named = 1;
	}
	k->buckets[bucket_of(taken_us)]++;
	if (taken_us > 0)
		k->total_us += (uint64_t)taken_us;
	if (failed)
		k->failures++;
}

void
mq_traffic_close(struct mq_traffic *traffic)
{
	mq_mapping_close(&traffic->file);
	traffic->dir = NULL;
}

/* The reverse of the order of counting, so failures never exceed the count. */
static void
add_figures(const struct kind *k, struct mq_buf *figures)
{
	struct mq_request_figures f = { .failures = k->failures };

	f.total_us = k->total_us;
	for (size_t i = 0; i < MQ_TIME_BUCKETS; i++) {
		f.buckets[i] = k->buckets[i];
		f.count += f.buckets[i];
	}
	memcpy(f.name, k->name, sizeof(f.name) - 1);
	if (f.count > 0)
		mq_buf_add(figures, &f, sizeof(f));
}

int
mq_traffic_read(const struct mq_dir *dir, struct mq_buf *figures,
    struct mq_error *e)
{
	struct mq_mapping file = { 0 };
	const struct page *page;
	int rc;

	mq_buf_clear(figures);
	rc = mq_mapping_open(&file, dir, NAME, sizeof(*page), false, e);
	if (rc != 1)
		return rc;
	page = file.base;
	for (size_t i = 0; i < MQ_TRAFFIC_KINDS && page->layout == LAYOUT; i++)
		if (page->kinds[i].named != 0)
			add_figures(&page->kinds[i], figures);
	mq_mapping_close(&file);
	return mq_buf_check(figures, e);
}
