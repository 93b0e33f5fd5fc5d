/* mq_request_stats for a local store: the request counts that its servers keep.
 */
#include "broker/broker.h"
#include "store/request_stats.h"

int
mq_local_request_stats(struct mq *mq, struct mq_buf *counts, struct mq_error *e)
{
	return mq_request_counters_read(&mq->store.dir, counts, e);
}
