/* The log as the key index sees it.  A position that the index or an id names
 * may since have been swallowed by padding, or cut off and used again, and
 * neither must be taken for damage. */
#ifndef MQ_STORE_INDEX_INDEX_LOG_H
#define MQ_STORE_INDEX_INDEX_LOG_H

#include "log/messages.h"
#include "store/index/index_file.h"

struct mq_index_log {
	struct mq_store *store;
	struct mq_log log;
	uint64_t limit;	     /* the end of the log when we began */
	uint32_t epoch_mark; /* there */
	uint64_t read_end;
	size_t ahead;
	uint64_t walked; /* a position at which a frame is known to start */
	struct mq_buf epochs; /* once needed */
};

/* It needs a view.  Close it even if this fails. */
int mq_index_log_open(struct mq_index_log *in, struct mq_store *store,
    struct mq_error *e);
void mq_index_log_close(struct mq_index_log *in);

/* Read the head of the frame that holds position, wherever that starts. */
int mq_index_log_around(struct mq_index_log *in, uint64_t position,
    struct mq_frame *frame, struct mq_error *e);

/* Returns 1 with the head of a frame that starts at position, or 0 if none
 * does.  The second finds only a messages frame. */
int mq_index_log_at(struct mq_index_log *in, uint64_t position,
    struct mq_frame *frame, struct mq_error *e);
int mq_index_log_head(struct mq_index_log *in, uint64_t position,
    struct mq_frame *frame, struct mq_error *e);

/* Returns 1 with the frame's body, or 0 if it has become padding. */
int mq_index_log_body(struct mq_index_log *in, struct mq_frame *frame,
    struct mq_error *e);

/* Open a file, unless the log is no longer the one that it was made from. */
bool mq_index_log_open_file(struct mq_index_log *in, struct mq_range range,
    struct mq_index_file *file);

/* Plain lines have a key only if they share one. */
static inline bool
mq_batch_may_have_keys(const struct mq_batch_head *head)
{
	return (head->options & MQ_BATCH_SHARED) ||
	    !(head->options & (MQ_BATCH_NEWLINES | MQ_BATCH_NULS));
}

#endif
