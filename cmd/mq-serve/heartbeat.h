/* Heartbeats: registering this node, with its role and its topics, at every
 * name server of its cluster. */
#ifndef MQ_SERVE_HEARTBEAT_H
#define MQ_SERVE_HEARTBEAT_H

#include "cluster/route/name_servers.h"
#include "server/core/server.h"

struct mq_heartbeat_config {
	struct mq_name_servers servers;
	const char *broker;
	char address[MQ_LOCATION_SIZE];
};

/* Set the address to advertise to clients.  It is given, from --advertise, with
 * the listener's scheme if it has none.  If given is NULL, it is the listener's
 * own. */
int mq_heartbeat_set_address(struct mq_heartbeat_config *config,
    const char *given, const struct mq_listener *listener, struct mq_error *e);

/* Send heartbeats in the background for as long as the server runs.  Each
 * problem is reported once, to the store's observer.  Call this only once, with
 * a config that lasts as long as the process. */
int mq_heartbeat_start(const struct mq_heartbeat_config *config,
    struct mq_server *server, struct mq_error *e);

#endif
