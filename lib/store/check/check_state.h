/* A state derived afresh from frames that are verified to the last message,
 * to hold the real one against. */
#ifndef MQ_STORE_CHECK_CHECK_STATE_H
#define MQ_STORE_CHECK_CHECK_STATE_H

#include "log/messages.h"
#include "store/store.h"

/* All zeros but for store, and perhaps name_gaps. */
struct mq_shadow {
	struct mq_store *store;
	bool name_gaps; /* tell the observer which offsets are missing */
	struct mq_state state;
	struct mq_tail_state tail;
	struct mq_unpacker unpacker;
};

/* A walk's frame function; arg is the shadow. */
int mq_shadow_frame(void *arg, const struct mq_frame *frame,
    struct mq_error *e);

/* Tell the observer that these offsets of the head's queue are gone. */
void mq_shadow_name_loss(const struct mq_shadow *shadow,
    const struct mq_batch_head *head, uint64_t first, uint64_t next);
void mq_shadow_free(struct mq_shadow *shadow);

#endif
