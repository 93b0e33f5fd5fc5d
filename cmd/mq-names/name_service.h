/* A name server's session with one broker or client.  Each session runs in its
 * own process. */
#ifndef MQ_NAMES_NAME_SERVICE_H
#define MQ_NAMES_NAME_SERVICE_H

#include "registry.h"
#include "server/native/session.h"

/* Serve one connection until it ends, like mq_session_run.  The service has no
 * store. */
int mq_name_service_run(const struct mq_service *service,
    struct mq_registry *registry, const struct mq_stream *stream,
    const struct mq_claim *claim, struct mq_error *e);

#endif
