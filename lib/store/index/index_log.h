/*
 * Reading frames at positions that may be stale.  A position taken from an
 * index or a message id may since have been covered by padding, or truncated
 * and reused.  These functions tell both cases from real damage.
 */
#ifndef MQ_STORE_INDEX_INDEX_LOG_H
#define MQ_STORE_INDEX_INDEX_LOG_H

#include "log/messages.h"
#include "store/index/index_file.h"

struct mq_index_log {
	struct mq_store *store;
	struct mq_log log;
	uint64_t limit;	     /* the end of the log when opened */
	uint32_t epoch_mark; /* of the frame at that end */
	uint64_t read_end;
	size_t ahead;
	uint64_t walked;      /* a position where a frame is known to start */
	struct mq_buf epochs; /* loaded when first needed */
};

/*
 * Start reading.  The store must have a view.  Close the reader even on
 * failure.
 */
int mq_index_log_open(struct mq_index_log *in, struct mq_store *store,
    struct mq_error *e);
void mq_index_log_close(struct mq_index_log *in);

/*
 * Read the head of the frame that contains position, wherever that frame
 * starts.
 */
int mq_index_log_around(struct mq_index_log *in, uint64_t position,
    struct mq_frame *frame, struct mq_error *e);

/*
 * Returns 1 with the head of the frame that starts at position, or 0 if none
 * does.  mq_index_log_head also returns 0 unless it is a messages frame.
 */
int mq_index_log_at(struct mq_index_log *in, uint64_t position,
    struct mq_frame *frame, struct mq_error *e);
int mq_index_log_head(struct mq_index_log *in, uint64_t position,
    struct mq_frame *frame, struct mq_error *e);

/* Read a frame's body.  Returns 1, or 0 if the frame has become padding. */
int mq_index_log_body(struct mq_index_log *in, struct mq_frame *frame,
    struct mq_error *e);

/*
 * Open an index file.  False if it is unusable or was built from another
 * history.
 */
bool mq_index_log_open_file(struct mq_index_log *in, struct mq_range range,
    struct mq_index_file *file);

/* A batch of plain lines has a key only if it has shared attributes. */
static inline bool
mq_batch_may_have_keys(const struct mq_batch_head *head)
{
	return (head->options & MQ_BATCH_SHARED) ||
	    !(head->options & (MQ_BATCH_NEWLINES | MQ_BATCH_NULS));
}

#endif
