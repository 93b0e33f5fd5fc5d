/* A reader's place in the log of one store, whatever it reads there.  It stays
 * exact however many queues there are, and whatever the clock has done. */
#ifndef MQ_MODEL_BOOKMARK_H
#define MQ_MODEL_BOOKMARK_H

#include "base/buf.h"

struct mq_bookmark {
	uint32_t store;	     /* a hash of its broker group's name, or else 0 */
	uint32_t epoch_mark; /* of what lies just before the position */
	uint64_t position;   /* earlier frames have been read; 0 for none */
	uint64_t offset;     /* and of the frame there, earlier messages */

	/* These let a reader that resumes count what has expired since. */
	uint32_t scope;	 /* a hash of what it reads; 0 if there is no count */
	uint64_t others; /* the sum of its offsets in all its other queues */
};

/* In a buffer of them, which may be NULL; NULL if the store has none. */
struct mq_bookmark *mq_bookmark_find(const struct mq_buf *all, uint32_t store);

/* In place of any other of its store. */
int mq_bookmark_put(struct mq_buf *all, const struct mq_bookmark *bookmark,
    struct mq_error *e);

/* The position, the epoch mark and the offset. */
void mq_bookmark_encode(const struct mq_bookmark *bookmark, struct mq_buf *out);
void mq_bookmark_decode(struct mq_decoder *d, struct mq_bookmark *bookmark);

/* The scope and the sum. */
void mq_bookmark_encode_count(const struct mq_bookmark *bookmark,
    struct mq_buf *out);
void mq_bookmark_decode_count(struct mq_decoder *d,
    struct mq_bookmark *bookmark);

#endif
