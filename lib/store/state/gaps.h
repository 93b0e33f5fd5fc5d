/* Gaps: ranges of offsets that have expired behind a message that is kept, such
 * as a job that waits for a retry.  A messages frame that lies wholly in one is
 * gone, though its consume queue still has its entry.  A gaps frame lists all
 * the gaps of one queue, and the state has the position of the last. */
#ifndef MQ_STORE_STATE_GAPS_H
#define MQ_STORE_STATE_GAPS_H

#include "store/state/records.h"
#include "store/store.h"

struct mq_gap {
	uint64_t first, end;
};

/* They are in rising order, and none touches the next. */
struct mq_gaps {
	const struct mq_gap *list;
	size_t count;
	uint64_t position; /* of their frame; 0 if there is none */
};

/* Get a queue's gaps as of the state.  The list lasts until the next call. */
int mq_gaps_get(struct mq_store *store, struct mq_state *state,
    struct mq_queue_id queue, struct mq_gaps *gaps, struct mq_error *e);

/* The gap that has all of these offsets, or NULL. */
const struct mq_gap *mq_gaps_find(const struct mq_gaps *gaps, uint64_t first,
    uint64_t count);

/* How many of the offsets from first up to end are in gaps. */
uint64_t mq_gaps_overlap(const struct mq_gaps *gaps, uint64_t first,
    uint64_t end);

/* Make the body of a frame.  There must be at least one gap. */
void mq_gaps_encode(struct mq_bytes topic, struct mq_queue_id queue,
    const struct mq_gaps *gaps, struct mq_buf *body);

/* Set *head to the frame's queue and the end of its last gap, and add the gaps
 * to list unless that is NULL. */
int mq_gaps_decode(const struct mq_frame *frame, struct mq_cursor_record *head,
    struct mq_buf *list, struct mq_error *e);

#endif
