#include "broker/consume/direct_read.h"

#include <errno.h>
#include <stdlib.h>

#include "broker/consume/read_pool.h"
#include "broker/produce/release.h"
#include "log/error_codes.h"
#include "store/replica/high_watermark.h"

#define DEFAULT_BYTES MQ_MIB

/* What a message counts for beyond its parts, so that the number of empty
 * messages is limited too. */
#define MESSAGE_BYTES 16

struct direct_read {
	struct mq *mq;
	struct mq_read_pool *pool;
	struct mq_op *op;
	int64_t due_us;

	/* The topic of the current queue, whose generation is 0 if it does not
	 * exist. */
	const char *name;
	struct mq_topic topic;

	struct mq_buf messages, parts;
	/* Where each queue's read ended.  The operation's offsets must stay as
	 * they are until nothing can fail. */
	struct mq_buf offsets;
	uint64_t room; /* bytes left for messages */
	bool found;    /* a message that only_waits leaves out */
};

static int
find_topic(struct direct_read *r, const char *name, struct mq_error *e)
{
	struct mq_store *const store = &r->mq->store;
	const uint64_t view = store->views;
	int rc;

	if (r->name != NULL && strcmp(r->name, name) == 0)
		return 0;
	r->name = name;
	if ((rc = mq_topic_find(r->mq, name, &r->topic, e)) == 0)
		r->topic.generation = 0;
	if (rc == 1 && (rc = mq_tree_is_used(&store->state, e)) == 1)
		rc = mq_release_due(r->mq, r->topic.generation, store->no_wait,
		    &r->due_us, e);
	if (rc != -1 && view != store->views)
		return mq_fault(e, MQ_MOVED, "the derived files keep changing");
	return rc == -1 ? -1 : 0;
}

/* Set the queue's results.  Messages past the high watermark do not count. */
static int
measure(struct mq_store *store, const struct mq_queue_reader *reader,
    struct mq_queue_offsets *q, struct mq_error *e)
{
	uint64_t watermark;

	q->generation = reader->queue.id.generation;
	q->first = reader->state.first_offset;
	q->next = reader->state.next_offset;
	if (mq_high_watermark_get(store, &watermark, e) == -1)
		return -1;
	if (watermark == 0)
		return mq_fault(e, MQ_MOVED, "the primary keeps changing");
	return watermark >= mq_store_end(store) ?
	    0 :
	    mq_queue_reader_find_position(store, reader, watermark, &q->next,
		e);
}

static int
find_offset(const struct direct_read *r, const struct mq_queue_reader *reader,
    const struct mq_queue_offsets *q, uint64_t *offset, struct mq_error *e)
{
	struct mq_store *const store = &r->mq->store;
	const char *const group = r->op->queues.group;
	int rc = 0;

	if (group != NULL) {
		rc = mq_state_get_cursor(&store->state, reader->queue.id,
		    mq_bytes_of(group), offset, e);
		if (rc == 0)
			*offset = MQ_NO_CURSOR;
	} else if (q->since_us <= 0) {
		*offset = q->first;
	} else {
		rc = mq_queue_reader_find_time(store, reader, q->since_us,
		    offset, e);
		*offset = mq_min(*offset, q->next);
	}
	return rc == -1 ? -1 : 0;
}

static int
read_messages(struct direct_read *r, struct mq_queue queue,
    const struct mq_queue_offsets *q, uint64_t *offset, struct mq_error *e)
{
	uint64_t room = q->max_bytes > 0 ? q->max_bytes : UINT64_MAX;
	struct mq_offset_reader *reader;
	struct mq_message message;
	int rc = 0;

	if (r->room == 0 || *offset >= q->next)
		return 0;
	if ((reader = mq_read_pool_reader(r->pool, &r->mq->store, queue.id,
		 r->op->queues.group, e)) == NULL ||
	    mq_offset_reader_select(reader, queue, e) == -1)
		return -1;
	while (rc != -1 && room > 0 && r->room > 0 && *offset < q->next) {
		uint64_t size;

		reader->effort = 0;
		if ((rc = mq_offset_reader_next(reader, offset, q->next,
			 &message, e)) != 1)
			continue;
		if (r->op->queues.only_waits) {
			*offset = message.offset;
			r->found = true;
			r->room = 0;
			break;
		}
		mq_buf_add(&r->messages, &message, sizeof(message));
		mq_message_add_parts(&r->parts, &message);
		size = mq_message_size(&message) + MESSAGE_BYTES;
		room -= mq_min(room, size);
		r->room -= mq_min(r->room, size);
	}
	mq_read_pool_trim(reader);
	/* Return the messages at hand rather than wait for the disk. */
	if (rc == -1 && e->code == MQ_WOULD_WAIT && r->messages.size > 0) {
		r->room = 0;
		return 0;
	}
	return rc == -1 ? -1 : 0;
}

static int
visit_queue(struct direct_read *r, struct mq_queue_offsets *q, uint64_t *offset,
    struct mq_error *e)
{
	struct mq_store *const store = &r->mq->store;
	const bool reads = r->op->type == MQ_OP_READ;
	struct mq_queue_reader reader = { 0 };

	q->generation = q->first = q->next = 0;
	if (reads)
		*offset = q->offset;
	else
		*offset = r->op->queues.group != NULL ? MQ_NO_CURSOR : 0;
	if (find_topic(r, q->topic, e) == -1)
		return -1;
	if (r->topic.generation == 0 ||
	    q->queue >= r->topic.settings.value[MQ_SET_QUEUES])
		return 0;
	reader.queue = (struct mq_queue){ q->topic,
		{ r->topic.generation, q->queue } };
	if (mq_queue_reader_load(store, &reader, e) == -1 ||
	    measure(store, &reader, q, e) == -1)
		return -1;
	return reads ? read_messages(r, reader.queue, q, offset, e) :
		       find_offset(r, &reader, q, offset, e);
}

static int
visit_queues(struct direct_read *r, struct mq_error *e)
{
	const struct mq_op_queues *const op = &r->op->queues;
	struct mq_store *const store = &r->mq->store;
	uint64_t watermark;

	r->name = NULL;
	r->found = false;
	r->room = op->max_bytes > 0 ? op->max_bytes : DEFAULT_BYTES;
	mq_buf_clear(&r->messages);
	mq_buf_clear(&r->parts);
	mq_buf_clear(&r->offsets);
	if (mq_read_pool_refresh(r->pool, store, e) == -1 ||
	    mq_high_watermark_get(store, &watermark, e) == -1 ||
	    (watermark == 0 && mq_high_watermark_require(store, 0, e) == -1))
		return -1;
	for (size_t i = 0; i < op->count; i++) {
		uint64_t offset;

		if (visit_queue(r, &op->queues[i], &offset, e) == -1)
			return -1;
		mq_buf_add(&r->offsets, &offset, sizeof(offset));
	}
	/* Damage, or a state table that cannot be read, would otherwise look
	 * like the end of a queue. */
	if (r->messages.size == 0 && !r->found && store->damage.status != 0) {
		*e = store->damage;
		return -1;
	}
	if (store->control_file.failure == EIO)
		return mq_dir_check_mappings(&store->dir, e);
	return mq_buf_check(&r->messages, e) == -1 ||
		mq_buf_check(&r->parts, e) == -1 ?
	    -1 :
	    mq_buf_check(&r->offsets, e);
}

/* Put the messages and their parts into one block, for mq_op_free. */
static int
set_result(const struct direct_read *r, struct mq_error *e)
{
	struct mq_op_queues *const op = &r->op->queues;
	const size_t count = MQ_BUF_COUNT(&r->messages, struct mq_message);
	struct mq_message *messages = NULL;

	if (count > 0) {
		const uint8_t *copy;

		if ((messages = malloc(r->messages.size + r->parts.size)) ==
		    NULL)
			return mq_fail(e, errno, "read messages");
		memcpy(messages, r->messages.data, r->messages.size);
		copy = memcpy(messages + count, r->parts.data, r->parts.size);
		for (size_t i = 0; i < count; i++)
			mq_message_point_at(&messages[i], &copy);
	}
	op->messages = r->op->internal.result = messages;
	op->message_count = count;
	for (size_t i = 0; i < MQ_BUF_COUNT(&r->offsets, uint64_t); i++)
		op->queues[i].offset = MQ_BUF_ITEMS(&r->offsets, uint64_t)[i];
	return count > 0 || r->found || r->op->type == MQ_OP_OFFSETS;
}

int
mq_direct_read(struct mq *mq, struct mq_op *op, int64_t *due_us,
    struct mq_error *e)
{
	struct direct_read r = { mq, mq_read_pool_of(mq, e), op,
		.due_us = *due_us };
	int tries = 0, rc;

	if (r.pool == NULL)
		return -1;
	while ((rc = visit_queues(&r, e)) == -1 &&
	    mq_queue_reader_recover(&mq->store, &tries, e))
		continue;
	if (rc == 0)
		rc = set_result(&r, e);
	*due_us = r.due_us;
	mq_buf_free(&r.messages);
	mq_buf_free(&r.parts);
	mq_buf_free(&r.offsets);
	return rc;
}

struct mq_buckets
mq_direct_read_buckets(const struct mq_op *op)
{
	struct mq_buckets buckets = { 0 };

	for (size_t i = 0; i < op->queues.count; i++)
		mq_buckets_add(&buckets,
		    mq_topic_bucket(mq_bytes_of(op->queues.queues[i].topic)));
	return buckets;
}

/* The futex is read before the store, so that a write in between ends the wait
 * at once. */
int
mq_perform_read(struct mq *mq, struct mq_op *op, struct mq_error *e)
{
	static const mq_word unchanging;
	const struct mq_buckets buckets = mq_direct_read_buckets(op);
	struct mq_store *const store = &mq->store;

	while (mq_store_refresh(store, e) == 0) {
		const uint64_t view = store->views;
		uint32_t bits = UINT32_MAX;
		const mq_word *const word = store->view == MQ_VIEW_SHARED &&
			op->queues.count > 0 ?
		    mq_control_channel(store->control, &buckets, &bits) :
		    &unchanging;
		const uint32_t seen = *word;
		int64_t due_us = op->deadline_us, now_us;
		const int rc = mq_direct_read(mq, op, &due_us, e);

		if (rc != 0 ||
		    (now_us = mq_clock_steady_us()) >= op->deadline_us)
			return rc == -1 ? -1 : 0;
		if (now_us >= mq->flush_due_us && mq_local_flush(mq, e) == -1)
			return -1;
		if (view == store->views)
			mq_futex_wait(word, seen, bits,
			    mq_sooner(mq_sooner(due_us, mq->flush_due_us),
				now_us + MQ_RECHECK_US));
	}
	return -1;
}
