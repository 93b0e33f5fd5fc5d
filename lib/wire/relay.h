/* Carrying bytes both ways between a plain stream and one under TLS. */
#ifndef MQ_WIRE_RELAY_H
#define MQ_WIRE_RELAY_H

#include "base/error.h"
#include "wire/stream.h"

/* The end of the plain input is passed on.  Returns once the TLS peer has ended
 * and all that it sent is written, or once nobody reads that.  SIGPIPE must be
 * ignored. */
int mq_relay(const struct mq_stream *plain, const struct mq_stream *tls,
    struct mq_error *e);

#endif
