/* A broker's heartbeats: telling every name server what its store is. */
#ifndef MQ_SERVE_HEARTBEAT_H
#define MQ_SERVE_HEARTBEAT_H

#include "cluster/route/name_servers.h"
#include "wire/listen.h"

struct mq_registrar {
	struct mq_name_servers servers;
	const char *broker;
	char address[MQ_LOCATION_SIZE];
};

/* Set the address: the one given, with the listener's scheme unless it has its
 * own, or for NULL the listener's. */
int mq_registrar_locate(struct mq_registrar *r, const char *given,
    const struct mq_listener *listener, struct mq_error *e);

/* Troubles go to the observer, each once.  It returns only on failure, and then
 * the process must end; nothing is lost by ending that at any moment. */
int mq_registrar_run(const struct mq_registrar *r,
    const struct mq_options *options, bool read_only, struct mq_error *e);

#endif
