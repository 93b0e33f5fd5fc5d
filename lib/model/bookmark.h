/* A bookmark is a reader's position in the log of one store.  One bookmark
 * covers all the topics and queues that the reader reads there, and it does not
 * depend on the clock. */
#ifndef MQ_MODEL_BOOKMARK_H
#define MQ_MODEL_BOOKMARK_H

#include "base/buf.h"

struct mq_bookmark {
	uint32_t store;	     /* hash of the broker group's name, or 0 */
	uint32_t epoch_mark; /* of the frame just before position */
	uint64_t position;   /* all earlier frames have been read; 0 if unset */
	uint64_t offset;     /* first unread offset in the frame at position */

	/* With these two, a reader that resumes can count the messages that
	 * have expired since it stopped. */
	uint32_t scope; /* hash of what is being read; 0 if there is no count */
	uint64_t others; /* sum of the reader's offsets in all other queues */
};

/* Find the store's bookmark in an array of bookmarks, which may be NULL.
 * Returns NULL if there is none. */
struct mq_bookmark *mq_bookmark_find(const struct mq_buf *all, uint32_t store);

/* Add a bookmark to the array, replacing any other for the same store. */
int mq_bookmark_put(struct mq_buf *all, const struct mq_bookmark *bookmark,
    struct mq_error *e);

/* Encode and decode the fields position, epoch_mark and offset. */
void mq_bookmark_encode(const struct mq_bookmark *bookmark, struct mq_buf *out);
void mq_bookmark_decode(struct mq_decoder *d, struct mq_bookmark *bookmark);

/* Encode and decode the fields scope and others. */
void mq_bookmark_encode_count(const struct mq_bookmark *bookmark,
    struct mq_buf *out);
void mq_bookmark_decode_count(struct mq_decoder *d,
    struct mq_bookmark *bookmark);

#endif
