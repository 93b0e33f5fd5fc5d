/* Copying bytes in both directions between a plain stream and a TLS stream, for
 * mq-tls. */
#ifndef MQ_WIRE_RELAY_H
#define MQ_WIRE_RELAY_H

#include "base/error.h"
#include "wire/stream.h"

/* The end of the plain input is passed on as a TLS shutdown.  Returns when the
 * TLS peer has closed and all its data is written, or when the plain output has
 * no reader.  SIGPIPE must be ignored. */
int mq_relay(const struct mq_stream *plain, const struct mq_stream *tls,
    struct mq_error *e);

#endif
