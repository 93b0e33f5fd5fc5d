/* POST /topics/{name}/messages, in its parts. */
#ifndef MQ_HTTP_PUBLISH_H
#define MQ_HTTP_PUBLISH_H

#include "client.h"

/* Can the loop see to it, without waiting for anything but the courier? */
bool publish_is_quick(const struct client *c);

/* Check the right, and fill in the request's parcel, but for the body. */
int publish_prepare(struct client *c, struct mq_error *e);

/* Make the reply to one message, from the outcome of its parcel. */
void publish_answer(struct client *c, const struct mq_error *failure);

int publish_max_message(struct client *c, size_t *max, struct mq_error *e);

/* After preparing: a body of envelopes.  It replies also to a failure. */
void publish_bulk(struct client *c, bool with_ids);

#endif
