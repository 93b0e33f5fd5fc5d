/* Connecting a socket, with a deadline on the steady clock.  Each function
 * returns a non-blocking descriptor, or -1.  The status is EX_UNAVAILABLE if
 * trying again may help. */
#ifndef MQ_WIRE_CONNECT_H
#define MQ_WIRE_CONNECT_H

#include "wire/address.h"

int mq_connect_unix(const char *path, int64_t deadline_us, struct mq_error *e);

/* Tries each of the host's addresses in turn. */
int mq_connect_tcp(const struct mq_endpoint *endpoint, int64_t deadline_us,
    struct mq_error *e);

#endif
