/* Appending for many clients at once.  Whatever has gathered for a topic while
 * its last batch was being stored goes as one, with one write and one flush.  A
 * topic that has to wait holds up no other, while there are threads to spare.
 */
#ifndef MQ_SERVER_APPEND_BATCHER_H
#define MQ_SERVER_APPEND_BATCHER_H

#include <bsd/sys/queue.h>

#include "server/gateway_store.h"

#define MQ_PORTERS_MAX 16

/* Names the flush that a parcel still needs; see server/deferred_flush.h. */
struct mq_flush_ticket {
	struct mq_porter *porter; /* NULL if it needs none */
	uint64_t serial;	  /* of the porter's write */
	uint64_t failures;	  /* of the porter's flushes, before it */
};

/* All that it points to is the sender's, and must last until it is done. */
struct mq_parcel {
	struct mq_producer_options options; /* not a transaction, nor atomic */
	const struct mq_message *messages;
	size_t count;
	struct mq_id *ids; /* room for one each; or NULL */
	bool *dropped;	   /* with ids: is each a duplicate?  Or NULL */

	/* It is called once, from the courier's thread, and must not wait.  The
	 * error is NULL if all are stored, and lasts only for the call. */
	void (*done)(struct mq_parcel *, const struct mq_error *);
	void *arg;

	size_t stored;	  /* the first so many are acknowledged, */
	size_t uncertain; /* and any of so many more may be stored */

	/* With MQ_FLUSH_SYNC, it may be done before the flush, with a ticket.
	 */
	bool defer_flush;
	struct mq_flush_ticket ticket;

	/* The same done is called next: a wake-up can wait for that. */
	bool more;

	STAILQ_ENTRY(mq_parcel) link;
};

struct mq_courier;

/* The store must outlive it.  Closing delivers what is left. */
int mq_courier_open(struct mq_courier **opened, struct mq_gateway_store *store,
    struct mq_error *e);
int mq_courier_close(struct mq_courier *c, struct mq_error *e);

/* From any thread.  A topic's parcels are stored in the order posted, but one
 * that fails does not stop the next.  Nothing need move before a dispatch, so
 * post all that is at hand first.  A failure to post calls done at once. */
void mq_courier_post(struct mq_courier *c, struct mq_parcel *parcel);
void mq_courier_dispatch(struct mq_courier *c);

/* Both, and wait for it; done and arg are set here. */
int mq_courier_deliver(struct mq_courier *c, struct mq_parcel *parcel,
    struct mq_error *e);

#endif
