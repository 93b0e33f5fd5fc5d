/*
 * Looking up a key: finding, in log order, the frames that may hold it.  Index
 * files are used where valid ones exist, and the log is scanned elsewhere, so
 * the answer never depends on the index.
 */
#ifndef MQ_STORE_INDEX_INDEX_H
#define MQ_STORE_INDEX_INDEX_H

#include "store/index/index_log.h"

struct mq_lookup {
	struct mq_index_log *in;
	uint32_t hash;
	int64_t since_us, until_us;
	struct mq_buf ranges;
	size_t next_range;
	struct mq_index_file file; /* the file that covers position, if open */
	/* Everything before this has been returned. */
	uint64_t position;
	uint64_t scan_end;
	uint64_t rebuilt_at; /* where a bad file was last rebuilt */
};

/*
 * Start a lookup, first updating the index if possible.  The range of times is
 * inclusive.
 */
void mq_lookup_begin(struct mq_lookup *lookup, struct mq_index_log *in,
    struct mq_bytes key, int64_t since_us, int64_t until_us);

/*
 * Returns 1 with the head of the next candidate messages frame, or 0 at the
 * end.
 */
int mq_lookup_next(struct mq_lookup *lookup, struct mq_frame *frame,
    struct mq_error *e);
void mq_lookup_end(struct mq_lookup *lookup);

#endif
