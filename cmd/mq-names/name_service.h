/* A name server's session with one broker or client, in a process of its own.
 */
#ifndef MQ_NAMES_NAME_SERVICE_H
#define MQ_NAMES_NAME_SERVICE_H

#include "registry.h"
#include "server/native/session.h"

/* As mq_session_run.  The service has no store. */
int mq_name_service_run(const struct mq_service *, struct mq_registry *,
    const struct mq_stream *, const struct mq_claim *, struct mq_error *);

#endif
