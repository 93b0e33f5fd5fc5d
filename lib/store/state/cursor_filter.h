/* A group's filter, as stored in the head of each cursors frame that the group
 * writes.  It lasts as long as the cursor: packing keeps that frame, and a
 * frame without a filter clears it.  The state table holds only the frame's
 * position, so the filter is read from the log. */
#ifndef MQ_STORE_STATE_CURSOR_FILTER_H
#define MQ_STORE_STATE_CURSOR_FILTER_H

#include "log/frame.h"
#include "store/store.h"

struct mq_cursor_filter {
	uint64_t from; /* the cursor when the filter was first used */

	/* Three strings, which hold the key, the tags and the headers.  They
	 * are sorted, so equal filters have equal bytes.  Empty for none. */
	struct mq_bytes terms;

	struct mq_bytes key, tags, headers; /* as in struct mq_filter */
};

/* Returns false, with all zeros, if the head fields hold no filter. */
bool mq_cursor_filter_decode(struct mq_bytes fields,
    struct mq_cursor_filter *filter);

/* A cursor and its filter.  Set position to 0 before the first load. */
struct mq_filtered_cursor {
	uint64_t offset;
	uint64_t position; /* of the frame that the fields were copied from */
	struct mq_cursor_filter filter; /* it points into the fields */
	uint8_t fields[MQ_HEAD_MAX - MQ_FRAME_MIN];
};

/* Returns 1 with the group's cursor as it was before any unit being built, or
 * 0 and no filter if it has none.  It needs no lock.  Loading cursors of one
 * frame in turn reads the log once. */
int mq_filtered_cursor_load(struct mq_store *store, struct mq_queue_id queue,
    struct mq_bytes group, struct mq_filtered_cursor *cursor,
    struct mq_error *e);

/* Add a cursors frame to the unit, with the filter if that has terms. */
int mq_unit_add_cursors(struct mq_store *store,
    const struct mq_cursor_filter *filter, const struct mq_buf *body,
    struct mq_error *e);

#endif
