/* The store that a gateway serves.  The gateway opens many handles in its life,
 * and the store may be missing or replaced between any two. */
#ifndef MQ_SERVER_GATEWAY_STORE_H
#define MQ_SERVER_GATEWAY_STORE_H

#include <stdatomic.h>

#include "mq.h"

struct mq_gateway_store {
	struct mq_options options;
	atomic_bool found; /* some handle has been opened */

	/* Optional, for a gateway that keeps state in memory: called for each
	 * new handle, which is refused if the call fails.  Set it before any
	 * other thread opens a handle. */
	int (*check)(void *arg, struct mq *mq, struct mq_error *e);
	void *arg;
};

/* Open a handle, from any thread, with store->options or a changed copy.  Once
 * the store has been found it is not created again, and a failure to reach its
 * directory is EX_UNAVAILABLE. */
int mq_gateway_store_open(struct mq_gateway_store *store,
    const struct mq_options *options, struct mq **mq, struct mq_error *e);

#endif
