/* Looking a key up: the frames that may hold it, in the order of the log.  The
 * index's files are used where there are good ones, and the log is scanned
 * where there are not, so the answer never depends on them. */
#ifndef MQ_STORE_INDEX_INDEX_H
#define MQ_STORE_INDEX_INDEX_H

#include "store/index/index_log.h"

struct mq_lookup {
	struct mq_index_log *in;
	uint32_t hash;
	int64_t since_us, until_us;
	struct mq_buf ranges;
	size_t next_range;
	struct mq_index_file file; /* that covers position, if it is open */
	uint64_t position;	   /* all before this has been given */
	uint64_t scan_end;
	uint64_t mended; /* where a bad file was last made again */
};

/* It brings the index up to date if it can.  The times are inclusive. */
void mq_lookup_begin(struct mq_lookup *lookup, struct mq_index_log *in,
    struct mq_bytes key, int64_t since_us, int64_t until_us);

/* Returns 1 with the head of a messages frame of those times, or 0. */
int mq_lookup_next(struct mq_lookup *lookup, struct mq_frame *frame,
    struct mq_error *e);
void mq_lookup_end(struct mq_lookup *lookup);

#endif
