/* Appending for many clients at once.  The requests that arrive for a topic
 * while its previous batch is being stored form the next batch, with one write
 * and one flush.  A topic that has to wait delays no other, as long as there
 * are append threads to spare. */
#ifndef MQ_SERVER_APPEND_BATCHER_H
#define MQ_SERVER_APPEND_BATCHER_H

#include <bsd/sys/queue.h>

#include "server/gateway_store.h"

#define MQ_APPEND_THREADS_MAX 16

/* Identifies the flush that an append request still needs; see
 * deferred_flush.h. */
struct mq_flush_ticket {
	struct mq_append_thread *append_thread; /* NULL if no flush is needed */
	uint64_t serial;   /* the number of that thread's write */
	uint64_t failures; /* the thread's failed flushes before the write */
};

/* A request to append messages.  The request and all that it points to belong
 * to the caller, and must stay valid until done is called. */
struct mq_append_request {
	struct mq_producer_options options; /* no transaction, and not atomic */
	const struct mq_message *messages;
	size_t count;
	struct mq_id *ids; /* gets an id for each message; or NULL */

	/* With ids, gets whether each message was a duplicate; or NULL. */
	bool *dropped;

	/* Called once, from an append thread, and must not block.  The error is
	 * NULL if every message was stored, and is valid only during the
	 * call. */
	void (*done)(struct mq_append_request *, const struct mq_error *);
	void *arg;

	/* Result: this many messages, from the first, are acknowledged. */
	size_t stored;

	/* Result: any of this many further messages may have been stored. */
	size_t uncertain;

	/* With MQ_FLUSH_SYNC, allow done to be called before the flush.  The
	 * ticket then identifies the flush to wait for. */
	bool defer_flush;
	struct mq_flush_ticket ticket;

	/* Set if the same done function is about to be called for another
	 * request, so that it can put off waking its thread. */
	bool more;

	STAILQ_ENTRY(mq_append_request) link;
};

struct mq_append_batcher;

/* The store must outlive the batcher.  Closing stores the requests that are
 * still queued. */
int mq_append_batcher_open(struct mq_append_batcher **opened,
    struct mq_gateway_store *store, struct mq_error *e);
int mq_append_batcher_close(struct mq_append_batcher *batcher,
    struct mq_error *e);

/* Queue a request, from any thread.  A topic's requests are stored in the order
 * posted, and one that fails does not stop the next.  Work may not start until
 * mq_append_batcher_dispatch, so post all available requests first.  If posting
 * fails, done is called at once. */
void mq_append_batcher_post(struct mq_append_batcher *batcher,
    struct mq_append_request *request);
void mq_append_batcher_dispatch(struct mq_append_batcher *batcher);

/* Post a request, dispatch, and wait for the result.  This sets done and
 * arg. */
int mq_append_batcher_post_and_wait(struct mq_append_batcher *batcher,
    struct mq_append_request *request, struct mq_error *e);

#endif
