/* A gateway's pool of idle store handles, with a thread that flushes them when
 * a flush is due. */
#ifndef MQ_SERVER_HANDLE_POOL_H
#define MQ_SERVER_HANDLE_POOL_H

#include "server/gateway_store.h"

/* Flush a handle that has been idle for this long.  A server flushes by itself,
 * but reports that only in its next reply, so without a request the writes
 * would be in doubt if the server died. */
#define MQ_IDLE_FLUSH_US MQ_SECOND

/* Close a handle that has been idle for this long.  It may keep deleted files
 * on the disk, or prevent a failed disk from being unmounted. */
#define MQ_IDLE_CLOSE_US (10 * MQ_SECOND)

/* The kind of handle that a borrower needs. */
enum mq_handle_kind {
	/* The handle has no flush pending, so the borrower may sleep while
	 * holding it. */
	MQ_HANDLE_PLAIN,

	/* The handle may have a flush pending, so return it without waiting for
	 * anything. */
	MQ_HANDLE_BRIEF,

	/* Like MQ_HANDLE_PLAIN, but in a cluster it does not wait for a broker
	 * group that is down.  For statistics. */
	MQ_HANDLE_FAIL_FAST
};

struct mq_handle_pool;

/* The store must outlive the pool.  Closing flushes all pending writes. */
int mq_handle_pool_open(struct mq_handle_pool **opened,
    struct mq_gateway_store *store, struct mq_error *e);
int mq_handle_pool_close(struct mq_handle_pool *pool, struct mq_error *e);

/* Get a handle from the pool or put one back, from any thread.  If a later
 * flush of the handle fails, the observer is told. */
int mq_handle_pool_get(struct mq_handle_pool *pool, enum mq_handle_kind kind,
    struct mq **mq, struct mq_error *e);
void mq_handle_pool_put(struct mq_handle_pool *pool, struct mq *mq);

/* Close every idle handle, for example when the store has been replaced. */
void mq_handle_pool_clear(struct mq_handle_pool *pool);

#endif
