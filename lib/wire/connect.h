/* Connecting a socket by a steady deadline.  Each returns a non-blocking
 * descriptor; a failure that may pass is EX_UNAVAILABLE. */
#ifndef MQ_WIRE_CONNECT_H
#define MQ_WIRE_CONNECT_H

#include "wire/address.h"

int mq_connect_unix(const char *path, int64_t deadline_us, struct mq_error *e);

/* Tries each of the host's addresses in turn. */
int mq_connect_tcp(const struct mq_endpoint *endpoint, int64_t deadline_us,
    struct mq_error *e);

#endif
