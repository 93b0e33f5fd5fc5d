/* How many requests a store's servers have answered, and how quickly. */
#ifndef MQ_MODEL_REQUEST_COUNTS_H
#define MQ_MODEL_REQUEST_COUNTS_H

#include <stdint.h>

/* Bucket i counts those that took up to MQ_QUICKEST_US << i, but for the last,
 * which has all the rest. */
#define MQ_TIME_BUCKETS 20
#define MQ_QUICKEST_US 16

static inline int64_t
mq_bucket_limit_us(unsigned int bucket)
{
	return (int64_t)MQ_QUICKEST_US << bucket;
}

#define MQ_REQUEST_NAME_SIZE 24

/* Of one kind of request, since the store's run/ was made. */
struct mq_request_figures {
	char name[MQ_REQUEST_NAME_SIZE];
	uint64_t count, failures, total_us;
	uint64_t buckets[MQ_TIME_BUCKETS];
};

#endif
