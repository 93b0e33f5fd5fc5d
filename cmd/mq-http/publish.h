/*
 * The route POST /topics/{name}/messages, in steps that both the loop and the
 * connection's thread can use.
 */
#ifndef MQ_HTTP_PUBLISH_H
#define MQ_HTTP_PUBLISH_H

#include "client.h"

/* Can the loop handle this request itself, without blocking?  That holds for
 * one small, uncompressed message from a client that is already logged in. */
bool publish_is_quick(const struct http_client *c);

/* Check the user's right, and fill in the append request except for the
 * body. */
int publish_prepare(struct http_client *c, struct mq_error *e);

/* Build the reply for a single message.  failure is NULL if it was stored. */
void publish_reply(struct http_client *c, const struct mq_error *failure);

int publish_max_message(struct http_client *c, size_t *max, struct mq_error *e);

/* bulk.c.  Publish a body of envelopes, after publish_prepare.  Builds the
 * reply on failure too. */
void publish_bulk(struct http_client *c, bool with_ids);

#endif
