/* One flush for several parcels.  A sender whose parcels must be stored one
 * after another, or who may be asked for a receipt later, sets defer_flush in
 * each, adds it to this set once it is done, and waits here before it
 * acknowledges any. */
#ifndef MQ_SERVER_DEFERRED_FLUSH_H
#define MQ_SERVER_DEFERRED_FLUSH_H

#include "server/append_batcher.h"

/* All zeros is empty.  It has room for the courier's porters and one more, and
 * must not outlive them. */
struct mq_deferred_flush {
	size_t count;
	struct mq_flush_ticket tickets[MQ_PORTERS_MAX + 1];
};

void mq_deferred_flush_add(struct mq_deferred_flush *set,
    const struct mq_parcel *parcel);

/* Flush all that was added, and empty the set.  After a failure, any of those
 * messages may be lost. */
int mq_deferred_flush_wait(struct mq_deferred_flush *set, struct mq_error *e);

#endif
