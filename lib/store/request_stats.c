/*
 * All servers add to the same counters, with atomics and no lock.  The file is
 * in the machine's native layout, and a file of zeros is valid.
 */
#include <bsd/string.h>
#include <stdio.h>

#include "base/clock.h"
#include "store/request_stats.h"

#define NAME "run/requests"
#define RECHECK_US MQ_SECOND

/*
 * The counters of one kind of request.  There is no separate count: it is the
 * sum of the buckets, so the two cannot disagree.
 */
struct request_stats_kind {
	mq_word named;
	char name[MQ_REQUEST_NAME_SIZE];
	_Atomic uint64_t failures, total_us;
	_Atomic uint64_t buckets[MQ_TIME_BUCKETS];
};

struct page {
	mq_word layout;
	struct request_stats_kind kinds[MQ_REQUEST_KINDS];
};

#define LAYOUT (0x52510000U + (uint32_t)sizeof(struct page))

/*
 * Map the file, unless it is mapped and intact.  It may have been deleted, or
 * an earlier attempt to create it may have failed.
 */
static void
reopen_if_needed(struct mq_request_counters *traffic)
{
	struct mq_error ignored;
	struct page *page;
	uint32_t layout = 0;

	traffic->review_us = mq_clock_steady_us() + RECHECK_US;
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
mq_request_counters_open(struct mq_request_counters *traffic,
    const struct mq_dir *dir)
{
	*traffic = (struct mq_request_counters){ .dir = dir };
	reopen_if_needed(traffic);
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
mq_request_counters_add(struct mq_request_counters *traffic, unsigned int kind,
    const char *name, int64_t taken_us, bool failed)
{
	struct page *page;
	struct request_stats_kind *k;

	if (traffic->dir == NULL || kind >= MQ_REQUEST_KINDS)
		return;
	if (mq_clock_steady_us() >= traffic->review_us)
		reopen_if_needed(traffic);
	if ((page = traffic->file.base) == NULL)
		return;
	k = &page->kinds[kind];
	if (k->named == 0) { /* a race is harmless: all write the same name */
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
mq_request_counters_close(struct mq_request_counters *traffic)
{
	mq_mapping_close(&traffic->file);
	traffic->dir = NULL;
}

/*
 * Read the counters in the reverse of the order in which they are incremented,
 * so that failures never exceed the count.
 */
static void
add_stats(const struct request_stats_kind *k, struct mq_buf *stats)
{
	struct mq_request_counts f = { .failures = k->failures };

	f.total_us = k->total_us;
	for (size_t i = 0; i < MQ_TIME_BUCKETS; i++) {
		f.buckets[i] = k->buckets[i];
		f.count += f.buckets[i];
	}
	memcpy(f.name, k->name, sizeof(f.name) - 1);
	if (f.count > 0)
		mq_buf_add(stats, &f, sizeof(f));
}

int
mq_request_counters_read(const struct mq_dir *dir, struct mq_buf *stats,
    struct mq_error *e)
{
	struct mq_mapping file = { 0 };
	const struct page *page;
	int rc;

	mq_buf_clear(stats);
	rc = mq_mapping_open(&file, dir, NAME, sizeof(*page), false, e);
	if (rc != 1)
		return rc;
	page = file.base;
	for (size_t i = 0; i < MQ_REQUEST_KINDS && page->layout == LAYOUT; i++)
		if (page->kinds[i].named != 0)
			add_stats(&page->kinds[i], stats);
	mq_mapping_close(&file);
	return mq_buf_check(stats, e);
}
