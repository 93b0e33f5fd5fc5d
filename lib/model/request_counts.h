/* How many requests a store's servers have answered, and how quickly. */
#ifndef MQ_MODEL_REQUEST_COUNTS_H
#define MQ_MODEL_REQUEST_COUNTS_H

#include <stdint.h>

/* Bucket i of the histogram counts the requests that took at most
 * MQ_QUICKEST_US << i and fit no earlier bucket.  The last bucket counts all
 * slower requests. */
#define MQ_TIME_BUCKETS 20
#define MQ_QUICKEST_US 16

static inline int64_t
mq_bucket_limit_us(unsigned int bucket)
{
	return (int64_t)MQ_QUICKEST_US << bucket;
}

#define MQ_REQUEST_NAME_SIZE 24

/* Statistics for one kind of request, since the store's run/ directory was
 * created. */
struct mq_request_counts {
	char name[MQ_REQUEST_NAME_SIZE];
	uint64_t count, failures, total_us;
	uint64_t buckets[MQ_TIME_BUCKETS];
};

#endif
