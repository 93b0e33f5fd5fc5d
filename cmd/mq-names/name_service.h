/* A name server's side of the protocol. */
#ifndef MQ_NAMES_NAME_SERVICE_H
#define MQ_NAMES_NAME_SERVICE_H

#include "registry.h"
#include "server/core/server.h"

/* The server's arg is its struct mq_registry. */
extern const struct mq_protocol mq_names_protocol;

#endif
