/* What the two files of the route POST /topics/{name}/messages share. */
#ifndef MQ_HTTP_PUBLISH_H
#define MQ_HTTP_PUBLISH_H

#include "exchange.h"

/* publish.c.  Set x->max_message to the topic's setting, or to the store's
 * default if the topic does not exist yet. */
work_fn publish_get_limit;

/* bulk.c.  Publish a body of envelopes, once x->request and x->message hold
 * what the query says. */
int publish_bulk(struct exchange *x, bool with_ids, struct mq_error *e);

#endif
