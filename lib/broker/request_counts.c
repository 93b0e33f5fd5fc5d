/* mq_requests for a local store: the request counts that its servers keep. */
#include "broker/broker.h"
#include "store/request_stats.h"

int
mq_local_requests(struct mq *mq, struct mq_buf *figures, struct mq_error *e)
{
	return mq_traffic_read(&mq->store.dir, figures, e);
}
