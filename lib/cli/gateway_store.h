/* The store that a gateway serves.  The gateway opens many handles in its life,
 * and the store may be missing or replaced between any two. */
#ifndef MQ_CLI_GATEWAY_STORE_H
#define MQ_CLI_GATEWAY_STORE_H

#include <stdatomic.h>

#include "mq.h"

struct mq_gateway_store {
	struct mq_options options;
	atomic_bool found; /* some handle has been opened */

	bool pinned; /* to the store with this id */
	struct mq_id id;
};

/* Open a handle, from any thread, with store->options or a changed copy.  Once
 * the store has been found it is not created again, and a failure to reach its
 * directory is EX_UNAVAILABLE. */
int mq_gateway_store_open(struct mq_gateway_store *store,
    const struct mq_options *options, struct mq **mq, struct mq_error *e);

/* For a gateway that keeps state in memory, before it starts any thread: from
 * now on, opening any store but that of mq fails with the code MQ_REPLACED.  A
 * cluster is many stores, and is not pinned. */
int mq_gateway_store_pin(struct mq_gateway_store *store, struct mq *mq,
    struct mq_error *e);

/* Fill *e to say that the store is no longer the one that it was. */
int mq_gateway_store_replaced(const struct mq_gateway_store *store,
    struct mq_error *e);

#endif
