/* A consumer's current batch: reading its frame, through the consumer's own log
 * or one from the handle's pool, and giving its memory up early. */
#include <stdlib.h>

#include "broker/consume/consumer.h"
#include "broker/consume/filter.h"

static int
choose_log(struct mq_consumer *c, const struct mq_entry *entry, bool may_share,
    struct mq_error *e)
{
	c->log = &c->own_log;
	if (c->pool == NULL)
		return 0;
	if (mq_read_pool_log(c->pool, c->store, entry, may_share, &c->pooled,
		e) == -1)
		return -1;
	c->log = &c->pooled->log;
	return 0;
}

static size_t
read_ahead(const struct mq_consumer *c, const struct mq_queue_reader *reader,
    const struct mq_entry *entry)
{
	return reader->at < reader->have &&
		entry == &reader->entries[reader->at] ?
	    mq_queue_reader_ahead(reader, c->log, &c->options.filter) :
	    entry->size;
}

int
mq_consumer_unpack(struct mq_consumer *c, const struct mq_queue_reader *reader,
    const struct mq_entry *entry, struct mq_error *e)
{
	struct mq_pooled_log *pooled;

	if (choose_log(c, entry, true, e) == -1)
		return -1;
	if ((pooled = c->pooled) == NULL)
		return mq_queue_reader_unpack(c->store, reader, entry, c->log,
		    read_ahead(c, reader, entry), &c->unpacker, e);
	if (pooled->unpacked ?
		mq_queue_reader_check_head(reader, entry,
		    &pooled->unpacker.head, e) == -1 :
		mq_queue_reader_unpack(c->store, reader, entry, c->log,
		    read_ahead(c, reader, entry), &pooled->unpacker, e) == -1)
		return -1;
	pooled->unpacked = true;
	mq_unpack_share(&c->unpacker, &pooled->unpacker);
	return 0;
}

/* Read only the head of the next frame.  A server sends the frame to its client
 * without unpacking it. */
static int
find_frame(struct mq_consumer *c, const struct mq_queue_reader *reader,
    struct mq_error *e)
{
	const struct mq_entry *const entry = &reader->entries[reader->at];
	struct mq_unpacker *const u = &c->unpacker;

	if (choose_log(c, entry, false, e) == -1 ||
	    mq_queue_reader_read_head(reader, entry, c->log,
		entry->size < MQ_READ_GAP ? read_ahead(c, reader, entry) :
					    MQ_HEAD_MAX,
		&u->frame, &u->head, e) == -1 ||
	    mq_log_need_cached(c->log, entry->position, entry->size, e) == -1)
		return -1;
	/* The caller reads the rest, and cannot try again later. */
	c->log->cached_only = false;
	return 0;
}

int
mq_consumer_open_batch(struct mq_consumer *c,
    const struct mq_queue_reader *reader, struct mq_batch *batch,
    struct mq_error *e)
{
	const bool leaves = c->leaves_frames &&
	    mq_filter_is_empty(&c->options.filter);
	struct mq_unpacker *const u = &c->unpacker;

	if ((leaves ? find_frame(c, reader, e) :
		      mq_consumer_unpack(c, reader,
			  &reader->entries[reader->at], e)) == -1)
		return -1;
	if (!mq_batch_is_for(&u->head, c->options.group) ||
	    (!leaves && u->delimiter != -1 &&
		!mq_filter_passes(&c->options.filter, &u->shared)))
		return 0;
	batch->delimiter = (uint8_t)u->delimiter;
	if (!leaves &&
	    mq_unpack_skip(u, batch->first_offset - u->head.first_offset,
		&batch->lines, e) == -1)
		return -1;
	c->topic = reader->queue.topic;
	return 0;
}

/* Give up a paused batch, and have its other messages fetched again. */
static void
rewind_batch(struct mq_consumer *c)
{
	struct mq_queue_reader *const reader = mq_consumer_reader(c, c->refill);

	reader->offset = c->unpacker.head.first_offset + c->unpacker.index;
	reader->placed = c->in_round = false;
	c->topic = NULL;
}

static void
resume_batch(struct mq_consumer *c)
{
	if ((c->pooled = mq_read_pool_regain(c->pool, c->paused)) == NULL)
		rewind_batch(c);
	else
		c->log = &c->pooled->log;
	c->paused = 0;
}

int
mq_local_next(struct mq_consumer *c, struct mq_message *message,
    struct mq_error *e)
{
	int rc = 0;

	if (c->paused != 0)
		resume_batch(c);
	while (c->topic != NULL &&
	    (rc = mq_unpack_next(&c->unpacker, message, e)) == 1 &&
	    !mq_filter_passes(&c->options.filter, message))
		continue;
	message->topic = c->topic;
	c->within_batch = rc == 1;
	return rc;
}

void
mq_consumer_end_batch(struct mq_consumer *c)
{
	if (c->paused != 0)
		rewind_batch(c);
	c->paused = 0;
	c->topic = NULL;
	c->within_batch = false;
}

void
mq_consumer_pause(struct mq_consumer *c)
{
	const struct mq_unpacker *const u = &c->unpacker;

	if (c->within_batch && c->pooled != NULL && u->index < u->head.count)
		c->paused = c->pooled->filled;
	else if (c->paused == 0)
		mq_consumer_end_batch(c);
	c->log = &c->own_log;
	mq_read_pool_release(&c->pooled);
	if (c->paused == 0)
		mq_unpack_free(&c->unpacker);
	mq_buf_free(&c->leasing.jobs);
	mq_buf_free(&c->leasing.bytes);
}

void
mq_consumer_shrink(struct mq_consumer *c)
{
	const struct mq_inflight_update *const update = &c->leasing.update;

	if (update->runs.capacity + update->body.capacity > MQ_KIB)
		mq_inflight_update_free(&c->leasing.update);
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++) {
		struct mq_queue_reader *const reader = mq_consumer_reader(c, i);

		if (reader->capacity <= MQ_IDLE_ENTRIES)
			continue;
		/* The round's heap refers to the entries that are unread. */
		c->in_round &= reader->at == reader->have;
		free(reader->entries);
		reader->entries = NULL;
		reader->at = reader->have = reader->capacity = 0;
	}
}

size_t
mq_local_consumer_memory(const struct mq_consumer *c)
{
	return c->readers.capacity + c->subscriptions.capacity +
	    c->heap.capacity +
	    mq_consumer_reader_count(c) * MQ_IDLE_ENTRIES *
	    sizeof(struct mq_entry);
}
