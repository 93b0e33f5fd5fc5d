/*
 * A group's filter, which is stored in the head of each cursors frame that the
 * group writes.  The filter lasts as long as the cursor does, because packing
 * keeps the cursor's frame.  A cursors frame without a filter clears it.  The
 * state table holds only the frame's position, so the filter is read from the
 * log.
 */
#ifndef MQ_STORE_STATE_CURSOR_FILTER_H
#define MQ_STORE_STATE_CURSOR_FILTER_H

#include "log/frame.h"
#include "store/store.h"

struct mq_cursor_filter {
	uint64_t from; /* the cursor when the filter was first used */

	/*
	 * The encoded filter: three strings, holding the key, the tags and the
	 * headers.  Their contents are sorted, so equal filters have equal
	 * bytes.  Empty if there is no filter.
	 */
	struct mq_bytes terms;

	struct mq_bytes key, tags, headers; /* as in struct mq_filter */
};

/*
 * Decode a cursors frame's head fields.  Returns false, with no terms in
 * *filter, if they hold no filter.
 */
bool mq_cursor_filter_decode(struct mq_bytes fields,
    struct mq_cursor_filter *filter);

/* A cursor and its filter.  Set position to 0 before the first load. */
struct mq_filtered_cursor {
	uint64_t offset;
	uint64_t position; /* of the frame that fields was copied from */
	struct mq_cursor_filter filter; /* points into fields */
	uint8_t fields[MQ_HEAD_MAX - MQ_FRAME_MIN];
};

/*
 * Load a group's committed cursor and its filter, ignoring any unit being
 * built.  Returns 1, or 0 with an empty filter if the group has no cursor.
 * Needs no lock.  Loading several cursors of one frame into the same struct
 * reads the log once.
 */
int mq_filtered_cursor_load(struct mq_store *store, struct mq_queue_id queue,
    struct mq_bytes group, struct mq_filtered_cursor *cursor,
    struct mq_error *e);

/* Add a cursors frame to the unit, including the filter unless it is empty. */
int mq_unit_add_cursors(struct mq_store *store,
    const struct mq_cursor_filter *filter, const struct mq_buf *body,
    struct mq_error *e);

#endif
