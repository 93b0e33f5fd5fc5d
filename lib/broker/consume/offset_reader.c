#include "broker/consume/offset_reader.h"

#include <stdlib.h>

#include "broker/consume/filter.h"

#define BURST 64
#define ENTRY_EFFORT 512

void
mq_offset_reader_init(struct mq_offset_reader *r, struct mq_store *store,
    const char *group)
{
	*r = (struct mq_offset_reader){ store, .group = group };
	mq_log_init(&r->log, &store->dir);
}

int
mq_offset_reader_select(struct mq_offset_reader *r, struct mq_queue queue,
    struct mq_error *e)
{
	struct mq_queue_reader *const queue_reader = &r->queue_reader;
	/* Use only the committed state: entries that the current unit has added
	 * are not in the consume queue's files yet. */
	struct mq_state committed = mq_state_committed(&r->store->state);

	if (r->view != r->store->views)
		mq_log_close(&r->log);
	if (r->view != r->store->views ||
	    queue_reader->queue.id.generation != queue.id.generation ||
	    queue_reader->queue.id.number != queue.id.number)
		queue_reader->placed = r->unpacking = false;
	r->view = r->store->views;
	queue_reader->queue = queue;
	return mq_state_get_queue(&committed, queue.id, &queue_reader->state,
		   e) == -1 ?
	    -1 :
	    0;
}

static bool
unpacker_reaches(const struct mq_offset_reader *r, uint64_t offset)
{
	const struct mq_batch_head *const head = &r->unpacker.head;

	return r->unpacking &&
	    offset >= head->first_offset + r->unpacker.index &&
	    offset < head->first_offset + head->count;
}

/* Returns 1 with the first entry that ends after offset, or 0 if there is
 * none. */
static int
find_entry(struct mq_offset_reader *r, uint64_t offset,
    const struct mq_entry **entry, struct mq_error *e)
{
	struct mq_queue_reader *const queue_reader = &r->queue_reader;
	int rc;

	while (queue_reader->placed && queue_reader->at < queue_reader->have &&
	    queue_reader->entries[queue_reader->at].first_offset +
		    queue_reader->entries[queue_reader->at].count <=
		offset)
		mq_queue_reader_advance(queue_reader);
	if (offset < queue_reader->offset ||
	    (queue_reader->at == queue_reader->have &&
		offset > queue_reader->offset))
		queue_reader->placed = false;
	if (!queue_reader->placed)
		queue_reader->offset = offset;
	if ((rc = mq_queue_reader_peek(r->store, queue_reader, BURST, e)) == 1)
		*entry = &queue_reader->entries[queue_reader->at];
	return rc;
}

/* Start unpacking the frame that holds *offset.  If the filter or the group
 * rules the frame out, move *offset past it instead. */
static int
enter_frame(struct mq_offset_reader *r, uint64_t *offset, uint64_t end,
    struct mq_error *e)
{
	const struct mq_entry *entry;
	const int found = find_entry(r, *offset, &entry, e);

	r->unpacking = false;
	r->effort += ENTRY_EFFORT;
	if (found != 1 || entry->first_offset >= end) {
		*offset = found == -1 ? *offset : end;
		return found == -1 ? -1 : 0;
	}
	if (r->filter == NULL || mq_filter_may_pass(r->filter, entry)) {
		if (mq_queue_reader_unpack(r->store, &r->queue_reader, entry,
			&r->log,
			mq_queue_reader_ahead(&r->queue_reader, &r->log,
			    r->filter),
			&r->unpacker, e) == -1)
			return -1;
		r->effort += entry->size;
		r->unpacking = mq_batch_is_for(&r->unpacker.head, r->group);
	}
	*offset = r->unpacking ?
	    mq_max(*offset, entry->first_offset) :
	    mq_min(end, entry->first_offset + entry->count);
	return 0;
}

int
mq_offset_reader_next(struct mq_offset_reader *r, uint64_t *offset,
    uint64_t end, struct mq_message *message, struct mq_error *e)
{
	*offset = mq_max(*offset,
	    mq_min(end, r->queue_reader.state.first_offset));
	while (*offset < end) {
		if (!unpacker_reaches(r, *offset)) {
			if (r->effort >= MQ_EFFORT_MAX)
				break;
			if (enter_frame(r, offset, end, e) == -1)
				return -1;
			continue;
		}
		if (mq_unpack_next(&r->unpacker, message, e) == -1) {
			r->unpacking = false;
			return -1;
		}
		if (message->offset < *offset)
			continue;
		++*offset;
		message->topic = r->queue_reader.queue.topic;
		if (r->filter == NULL || mq_filter_passes(r->filter, message))
			return 1;
	}
	return 0;
}

void
mq_offset_reader_free(struct mq_offset_reader *r)
{
	free(r->queue_reader.entries);
	mq_log_close(&r->log);
	mq_unpack_free(&r->unpacker);
}
