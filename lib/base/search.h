/* Binary search that finds where a key belongs in a sorted array, which
 * bsearch(3) does not tell.  The functions are inline so that the compiler can
 * inline the comparison too. */
#ifndef MQ_BASE_SEARCH_H
#define MQ_BASE_SEARCH_H

#include <stdbool.h>
#include <stddef.h>

/* Returns a negative number, zero or a positive number as the item sorts
 * before, equal to or after the key. */
typedef int mq_compare_fn(const void *item, const void *key);

static inline size_t
mq_bisect(const void *items, size_t count, size_t size, mq_compare_fn *compare,
    const void *key, bool past_equal)
{
	size_t low = 0, high = count;

	while (low < high) {
		const size_t middle = low + (high - low) / 2;
		const int order = compare((const char *)items + middle * size,
		    key);

		if (order < 0 || (past_equal && order == 0))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* The index of the first item that is not less than the key, or count. */
static inline size_t
mq_lower_bound(const void *items, size_t count, size_t size,
    mq_compare_fn *compare, const void *key)
{
	return mq_bisect(items, count, size, compare, key, false);
}

/* The index of the first item that is greater than the key, or count. */
static inline size_t
mq_upper_bound(const void *items, size_t count, size_t size,
    mq_compare_fn *compare, const void *key)
{
	return mq_bisect(items, count, size, compare, key, true);
}

#endif
