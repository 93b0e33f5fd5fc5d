/* The open segments and read buffers of a handle, for readers that have none of
 * their own: the consumers from MQ_OP_OPEN, and MQ_OP_READ.  So an idle
 * consumer holds no descriptor or buffer, and a frame that many consumers want
 * is read, verified and decompressed once. */
#ifndef MQ_BROKER_CONSUME_READ_POOL_H
#define MQ_BROKER_CONSUME_READ_POOL_H

#include "broker/broker.h"
#include "broker/consume/offset_reader.h"

#define MQ_POOL_LOGS 8
#define MQ_POOL_READERS 16

/* A log reader, and the frame that it last unpacked.  While it has users, its
 * window stays as it is. */
struct mq_pooled_log {
	struct mq_log log;
	struct mq_unpacker unpacker; /* at the frame's start, if unpacked */
	bool unpacked;
	bool in_pool; /* otherwise its last user frees it */
	size_t users;
	uint64_t view, last_use;
	uint64_t filled; /* the use in which it got its frame */
};

struct mq_pooled_reader {
	struct mq_offset_reader reader;
	char group[MQ_NAME_MAX + 1];
	uint64_t last_use;
};

struct mq_read_pool {
	struct mq_pooled_log *logs[MQ_POOL_LOGS];
	struct mq_pooled_reader *readers[MQ_POOL_READERS];
	uint64_t uses;
	size_t consumers;

	/* Fail with MQ_WOULD_WAIT rather than wait for the disk. */
	bool cached_only;

	/* While checks_once is set, a view that has been found current is not
	 * checked again, as that takes system calls. */
	bool checks_once;
	uint64_t checked_view;
};

/* Returns the handle's pool, or NULL if memory is short. */
struct mq_read_pool *mq_read_pool_of(struct mq *mq, struct mq_error *e);

/* Accepts NULL. */
void mq_read_pool_free(struct mq_read_pool *pool);

/* As mq_store_refresh, unless the view is checked_view.  pool may be NULL. */
int mq_read_pool_refresh(struct mq_read_pool *pool, struct mq_store *store,
    struct mq_error *e);

/* Replace *held, which may be NULL, with a log from which to read an entry's
 * frame.  If may_share is set and the result is unpacked, it has that frame
 * already.  Otherwise the caller is its only user. */
int mq_read_pool_log(struct mq_read_pool *pool, struct mq_store *store,
    const struct mq_entry *entry, bool may_share, struct mq_pooled_log **held,
    struct mq_error *e);

/* Take again a log that was released with this value of filled.  Returns NULL
 * if it has lost its frame. */
struct mq_pooled_log *mq_read_pool_regain(struct mq_read_pool *pool,
    uint64_t filled);

/* Give up *held, unless it is NULL, and set it to NULL. */
void mq_read_pool_release(struct mq_pooled_log **held);

/* Returns an offset reader for a queue and a group, which may be NULL; or NULL
 * if memory is short.  It is the caller's until the next call on the pool.  The
 * caller selects the queue. */
struct mq_offset_reader *mq_read_pool_reader(struct mq_read_pool *pool,
    struct mq_store *store, struct mq_queue_id queue, const char *group,
    struct mq_error *e);

/* Call this once the messages of such a reader are no longer needed. */
void mq_read_pool_trim(struct mq_offset_reader *reader);

/* Close every file, and free all that has no user.  The pool can be used
 * again. */
void mq_read_pool_clear(struct mq_read_pool *pool);

#endif
