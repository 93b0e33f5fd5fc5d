/* One of a courier's threads: its handle on the store, and its producers. */
#ifndef MQ_SERVER_APPEND_THREAD_H
#define MQ_SERVER_APPEND_THREAD_H

#include <pthread.h>

#include "server/append_batcher.h"

#define MQ_PORTER_PRODUCERS 32

STAILQ_HEAD(mq_parcels, mq_parcel);

/* One thread at a time uses it, but any may call mq_porter_flush. */
struct mq_porter {
	struct mq_gateway_store *store;
	int64_t due_us;
	_Atomic uint64_t flushed;  /* the last serial that is on the disk */
	_Atomic uint64_t failures; /* of flushes that a ticket needed */

	pthread_mutex_t lock; /* of what follows */
	uint64_t serial;      /* of the last write with a deferred flush */
	struct mq_error failure;
	struct mq *mq;
	int64_t used_us;
	bool confirmed; /* it has flushed since then */
	size_t count;
	struct mq_outlet
	    *outlets[MQ_PORTER_PRODUCERS]; /* the last used first */
};

#define MQ_PORTER_INITIALIZER(served)                  \
	{                                              \
		.store = (served), .due_us = MQ_NEVER, \
		.lock = PTHREAD_MUTEX_INITIALIZER      \
	}

/* Store them all, in order, and tell each that it is done. */
void mq_porter_carry(struct mq_porter *p, struct mq_parcels *parcels);

/* Flush if that is due or after a short rest, and after a long one close the
 * store.  A failure is told to the observer.  The first says when, on the
 * steady clock. */
int64_t mq_porter_due(const struct mq_porter *p);
void mq_porter_tend(struct mq_porter *p);

/* Wait until the ticket's write is on the disk.  It fails if any deferred flush
 * of that porter has failed since. */
int mq_porter_flush(const struct mq_flush_ticket *ticket, struct mq_error *e);

int mq_porter_close(struct mq_porter *p, struct mq_error *e);

#endif
