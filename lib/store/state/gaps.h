/*
 * Gaps: ranges of offsets that have expired although an earlier message is
 * kept, such as a job that waits for a retry.  A messages frame that lies
 * wholly in a gap is gone, even though its consume queue entry remains.  A gaps
 * frame lists all the gaps of one queue, and the state records the position of
 * the latest such frame.
 */
#ifndef MQ_STORE_STATE_GAPS_H
#define MQ_STORE_STATE_GAPS_H

#include "store/state/records.h"
#include "store/store.h"

struct mq_gap {
	uint64_t first, end;
};

/* A queue's gaps, in ascending order.  No gap touches the next. */
struct mq_gaps {
	const struct mq_gap *list;
	size_t count;
	uint64_t position; /* of their frame; 0 if there is none */
};

/*
 * Get a queue's gaps as of this state.  The list is valid until the next call.
 */
int mq_gaps_get(struct mq_store *store, struct mq_state *state,
    struct mq_queue_id queue, struct mq_gaps *gaps, struct mq_error *e);

/* The gap that contains all count offsets from first on, or NULL. */
const struct mq_gap *mq_gaps_find(const struct mq_gaps *gaps, uint64_t first,
    uint64_t count);

/* How many of the offsets from first up to end are in gaps. */
uint64_t mq_gaps_overlap(const struct mq_gaps *gaps, uint64_t first,
    uint64_t end);

/* Encode the body of a gaps frame.  There must be at least one gap. */
void mq_gaps_encode(struct mq_bytes topic, struct mq_queue_id queue,
    const struct mq_gaps *gaps, struct mq_buf *body);

/*
 * Decode a gaps frame.  *head gets its queue and the end of its last gap.  The
 * gaps are appended to list, unless that is NULL.
 */
int mq_gaps_decode(const struct mq_frame *frame, struct mq_cursor_record *head,
    struct mq_buf *list, struct mq_error *e);

#endif
