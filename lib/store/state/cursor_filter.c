#include "store/state/cursor_filter.h"

#include "log/error_codes.h"
#include "store/write.h"

/* Enough for the head of a frame with an ordinary filter. */
#define READ_AHEAD 128

/* Parse a string whose content must itself be a series of strings. */
static struct mq_bytes
parse_strings(struct mq_decoder *d)
{
	const struct mq_bytes packed = mq_decode_string(d);
	struct mq_decoder inner = { .rest = packed };

	while (mq_decoder_more(&inner))
		(void)mq_decode_string(&inner);
	d->bad |= inner.bad;
	return packed;
}

bool
mq_cursor_filter_decode(struct mq_bytes fields, struct mq_cursor_filter *filter)
{
	struct mq_decoder head = { .rest = fields }, terms = { 0 }, key = { 0 };

	filter->from = mq_decode_varint(&head);
	filter->terms = terms.rest = mq_decode_string(&head);
	key.rest = parse_strings(&terms);
	filter->key = mq_decoder_more(&key) ? mq_decode_string(&key) :
					      mq_bytes_of(NULL);
	filter->tags = parse_strings(&terms);
	filter->headers = parse_strings(&terms);
	if (head.bad || terms.bad)
		*filter = (struct mq_cursor_filter){ 0 };
	return filter->terms.size > 0;
}

static int
read_filter(struct mq_log *log, uint64_t position,
    struct mq_filtered_cursor *cursor, struct mq_error *e)
{
	struct mq_frame frame;
	int rc;

	/* Clear the window before and after: it may hold uncommitted bytes. */
	mq_buf_clear(&log->window);
	rc = mq_log_read_head(log, position, READ_AHEAD, &frame, e);
	if (rc == 0 && frame.type != MQ_FRAME_CURSORS)
		rc = mq_fault(e, MQ_BAD_TABLE,
		    "a cursor in the state table differs from the log");
	if (rc == 0) {
		memcpy(cursor->fields, frame.fields.data, frame.fields.size);
		(void)mq_cursor_filter_decode(mq_bytes_at(cursor->fields,
						  frame.fields.size),
		    &cursor->filter);
		cursor->position = position;
	}
	mq_buf_clear(&log->window);
	return rc;
}

int
mq_filtered_cursor_load(struct mq_store *store, struct mq_queue_id queue,
    struct mq_bytes group, struct mq_filtered_cursor *cursor,
    struct mq_error *e)
{
	/* Ignore staged changes, whose frames are not in the log yet. */
	struct mq_state committed = mq_state_committed(&store->state);
	struct mq_state *const state = store->view == MQ_VIEW_SHARED ?
	    &committed :
	    &store->state;
	uint64_t position, failed = 0;
	int found;

	/*
	 * We hold no lock, so the cursor may move and its old frame be packed
	 * away.  Report a failed read only if the cursor has not moved since.
	 */
	while ((found = mq_state_get_cursor_frame(state, queue, group,
		    &cursor->offset, &position, e)) == 1) {
		if (position == failed)
			return -1;
		if (position == cursor->position ||
		    read_filter(&store->log, position, cursor, e) == 0)
			return 1;
		failed = position;
	}
	cursor->position = 0;
	cursor->filter = (struct mq_cursor_filter){ 0 };
	return found;
}

int
mq_unit_add_cursors(struct mq_store *store,
    const struct mq_cursor_filter *filter, const struct mq_buf *body,
    struct mq_error *e)
{
	struct mq_buf *const fields = &store->unit.fields;

	mq_buf_clear(fields);
	if (filter->terms.size > 0) {
		mq_buf_add_varint(fields, filter->from);
		mq_buf_add_string(fields, filter->terms);
	}
	if (mq_buf_check(fields, e) == -1)
		return -1;
	return mq_unit_add_record_with(store, MQ_FRAME_CURSORS,
	    mq_buf_bytes(fields), body, e);
}
