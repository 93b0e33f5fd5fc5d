/* A thread for the long updates of a topic's table of unique ids, which would
 * otherwise stop an event loop; see store/index/unique_index.h. */
#ifndef MQ_BROKER_ASYNC_INDEXER_H
#define MQ_BROKER_ASYNC_INDEXER_H

#include <pthread.h>

#include "store/index/unique_index.h"

/* It starts as zeros. */
struct mq_indexer {
	pthread_t thread;
	bool started;
	atomic_bool done;

	/* The thread's, until it is done. */
	struct mq_store store;
	struct mq_unique_index index;
	struct mq_error failure; /* if its status is set */
};

/* After MQ_UNIQUES_LATE: take over the index, and update it unless another
 * update is in progress.  Fails instead if the last update of this table did.
 */
int mq_indexer_offer(struct mq_indexer *indexer, struct mq_unique_index *index,
    struct mq_error *e);

/* Wait for any update to end. */
void mq_indexer_end(struct mq_indexer *indexer);

#endif
