/* The counts and times of this gateway's requests, for each route. */
#ifndef MQ_HTTP_COUNTS_H
#define MQ_HTTP_COUNTS_H

#include "exchange.h"

/* The route is NULL for a request that has none. */
void counts_add(const struct route *route, int64_t taken_us, bool failed);

/* Add them to the buffer, in the form that mq_request_stats uses. */
int counts_get(struct mq_buf *counts, struct mq_error *e);

#endif
