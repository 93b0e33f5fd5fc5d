/* The server's side of mq-protocol(7), as a protocol of the server core. */
#ifndef MQ_SERVER_NATIVE_SESSION_H
#define MQ_SERVER_NATIVE_SESSION_H

#include "server/core/server.h"

/* What a server's sessions share.  The arg of the server's configuration must
 * point to one, with clustered set, writers empty and the rest zeros. */
struct mq_service {
	bool clustered; /* serving as a node of a broker group */

	struct mq_served_store *store; /* that of the latest session, or NULL */
	struct mq_map wait_queues;     /* see wait_queue.c */

	/* How many tasks that write are running, and the sessions that wait to
	 * run one; see blocking.c. */
	size_t writing;
	TAILQ_HEAD(, mq_session) writers;
};

/* For the check in the options of the server's store, with the service as its
 * argument: prepare a new handle. */
int mq_service_adopt(void *service, struct mq *mq, struct mq_error *e);

/* The store must be a directory. */
extern const struct mq_protocol mq_native_protocol;

#endif
