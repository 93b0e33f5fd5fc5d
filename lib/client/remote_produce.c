/* Producing to a remote store: gathering messages into batches. */
#include <errno.h>
#include <zstd.h>

#include <bsd/stdlib.h>

#include "base/checksum.h"
#include "base/lines.h"
#include "client/remote_producer.h"

/* The largest batch.  A longer message is sent alone, without being copied. */
#define BATCH_BYTES (MQ_REQUEST_MAX / 2)
/* A batch gathers at least this much for each queue, so that many messages
 * share the cost of each queue's frame. */
#define QUEUE_BYTES (5 * MQ_KIB)

#define ZSTD_LEVEL 1

/* Compress the batch, unless that would not make it smaller. */
static void
compress(struct mq_remote_producer *p, struct mq_outgoing *batch)
{
	const struct mq_buf plain = batch->body;
	uint8_t *room;
	size_t size;

	mq_buf_clear(&p->spare);
	if ((room = mq_buf_room(&p->spare, plain.size)) == NULL ||
	    ZSTD_isError(size = ZSTD_compress(room, plain.size - 1, plain.data,
			     plain.size, ZSTD_LEVEL)))
		return;
	batch->head.options |= MQ_BATCH_ZSTD;
	batch->head.plain_size = plain.size;
	batch->body = p->spare;
	batch->body.size = size;
	p->spare = plain;
}

static int
dispatch(struct mq_remote_producer *p, bool waits, struct mq_error *e)
{
	struct mq_outgoing *const batch = &p->next;

	if (batch->head.count == 0)
		return 0;
	if (mq_buf_check(&batch->body, e) == -1)
		return -1;
	if (p->options.compress && batch->borrowed.size == 0)
		compress(p, batch);
	batch->head.first = p->status.acknowledged + p->status.pending;
	batch->head.checksum =
	    mq_checksum(mq_checksum(0, mq_buf_bytes(&batch->body)),
		batch->borrowed);
	p->status.pending += batch->head.count;
	if (p->options.atomic)
		return mq_atomic_spool(p, e);
	return mq_window_add(p, e) == -1 ?
	    -1 :
	    mq_window_send_retrying(p, waits ? 0 : MQ_WINDOW_BYTES, e);
}

/* Send the batch being gathered.  Wait for its acknowledgement if it borrows
 * the caller's memory, or if ids are wanted: after a lost connection the server
 * knows the ids of only the last batch that it stored. */
static int
submit(struct mq_remote_producer *p, struct mq_error *e)
{
	return dispatch(p, p->next.borrowed.size > 0 || p->options.keep_ids, e);
}

int
mq_remote_producer_push(struct mq_remote_producer *p, struct mq_error *e)
{
	struct mq_error ignored; /* a later send reconnects */

	if (p->sent > 0)
		(void)mq_remote_poll_all(p->handle.remote, &ignored);
	return dispatch(p, false, e);
}

/* The server may have stored the start of the first returned batch, so messages
 * that are acknowledged are skipped. */
int
mq_remote_producer_next_returned(struct mq_remote_producer *p,
    struct mq_message *message, struct mq_error *e)
{
	const struct mq_outgoing *const batches = MQ_BUF_ITEMS(&p->returned,
	    struct mq_outgoing);
	struct mq_unpacker *const u = &p->unpacker;

	if (mq_buf_check(&p->returned, e) == -1)
		return -1;
	do {
		if (u->index == u->head.count) {
			const struct mq_outgoing *batch;

			if (p->unpacked == MQ_BUF_COUNT(&p->returned, *batches))
				return mq_remote_reject(p->handle.remote,
				    "it has not counted a batch", e);
			batch = &batches[p->unpacked++];
			u->head = (struct mq_batch_head){ .first_offset =
							      batch->head.first,
				.count = (uint32_t)batch->head.count,
				.options = batch->head.options,
				.plain_size = batch->head.plain_size };
			u->frame.body = mq_buf_bytes(&batch->body);
			if (mq_buf_check(&batch->body, e) == -1 ||
			    mq_unpack_body(u, e) == -1)
				return -1;
		}
		if (mq_unpack_next(u, message, e) == -1)
			return -1;
	} while (message->offset < p->status.acknowledged);
	return 0;
}

/* The window may be empty and a refusal still unreported, if it arrived during
 * another call on the same connection. */
int
mq_remote_producer_send(struct mq_producer *producer, struct mq_error *e)
{
	struct mq_remote_producer *const p = mq_remote_producer_of(producer);

	if (submit(p, e) == -1)
		return -1;
	return mq_window_count(p) > 0 || p->refused.status != 0 ?
	    mq_window_send_retrying(p, 0, e) :
	    0;
}

/* Send a STATUS or a SEAL, whose one field is the count of messages so far,
 * reconnecting if necessary. */
static int
call_with_count(struct mq_remote_producer *p, enum mq_packet_type type,
    struct mq_error *e)
{
	struct mq_remote_handle *const h = &p->handle;
	int64_t deadline_us = 0;
	int rc;

	do {
		if ((rc = mq_remote_handle_open(h, e)) == 0) {
			struct mq_codec out = mq_remote_handle_begin(h);

			(void)mq_code_u64(&out, p->status.acknowledged);
			if ((rc = mq_remote_poll_all(h->remote, e)) == 0) {
				p->sealing |= type == MQ_SEAL;
				rc = mq_remote_handle_call(h, type,
				    mq_window_on_status, e);
			}
		}
	} while (rc == -1 && mq_remote_reconnect(h->remote, &deadline_us, e));
	return rc == -1 ? -1 : 0;
}

int
mq_remote_producer_refresh(struct mq_producer *producer, struct mq_error *e)
{
	struct mq_remote_producer *const p = mq_remote_producer_of(producer);

	return mq_window_count(p) > 0 &&
		mq_window_send_retrying(p, 0, e) == -1 ?
	    -1 :
	    call_with_count(p, MQ_STATUS, e);
}

int
mq_remote_producer_seal(struct mq_producer *producer, struct mq_error *e)
{
	struct mq_remote_producer *const p = mq_remote_producer_of(producer);

	if (mq_remote_producer_send(producer, e) == -1)
		return -1;
	if (p->options.transaction == NULL ||
	    call_with_count(p, MQ_SEAL, e) == 0)
		return 0;
	if (e->code == MQ_CONNECTION_LOST && p->sealing) {
		mq_error_suffix(e,
		    "; outcome unknown: the transaction may be sealed");
		e->code = EINPROGRESS;
	}
	return -1;
}

int
mq_remote_produce(struct mq_producer *producer,
    const struct mq_message *message, struct mq_error *e)
{
	struct mq_remote_producer *const p = mq_remote_producer_of(producer);
	struct mq_outgoing *const batch = &p->next;

	mq_buf_clear(&p->attributes);
	mq_attributes_encode(message, &p->attributes);
	if (batch->body.size + p->attributes.size + message->body.size >
		BATCH_BYTES &&
	    submit(p, e) == -1)
		return -1;
	batch->body.failed |= p->attributes.failed;
	mq_record_begin(&batch->body, mq_buf_bytes(&p->attributes),
	    message->body);
	if (message->body.size > BATCH_BYTES)
		batch->borrowed = message->body;
	else
		mq_buf_add_bytes(&batch->body, message->body);
	if (++batch->head.count < MQ_APPEND_MESSAGES_MAX &&
	    batch->borrowed.size == 0 &&
	    batch->body.size <
		mq_max(p->status.batch_bytes, p->status.queues * QUEUE_BYTES))
		return 0;
	return submit(p, e);
}

/* Remove one batch of lines from the start of *text and return it, with its
 * number of lines in *count. */
static struct mq_bytes
split_off_lines(struct mq_bytes *text, uint8_t delimiter, uint64_t *count)
{
	const uint8_t *const last = memrchr(text->data, delimiter,
	    (size_t)mq_min(text->size, BATCH_BYTES));
	const struct mq_bytes lines = { text->data,
		last == NULL ? 0 : (size_t)(last + 1 - text->data) };

	*count = mq_lines_count(lines, delimiter);
	if (*count == 0 || *count > MQ_APPEND_MESSAGES_MAX) {
		*count = *count == 0 ? 1 : MQ_APPEND_MESSAGES_MAX;
		return mq_lines_split(text, delimiter, count);
	}
	*text = mq_bytes_at(text->data + lines.size, text->size - lines.size);
	return lines;
}

int
mq_remote_produce_lines(struct mq_producer *producer, struct mq_bytes text,
    uint8_t delimiter, const struct mq_message *shared, struct mq_error *e)
{
	struct mq_remote_producer *const p = mq_remote_producer_of(producer);
	struct mq_outgoing *const batch = &p->next;

	if (submit(p, e) == -1)
		return -1;
	mq_buf_clear(&p->attributes);
	mq_attributes_encode(shared, &p->attributes);
	while (text.size > 0) {
		const struct mq_bytes lines = split_off_lines(&text, delimiter,
		    &batch->head.count);

		batch->head.options = delimiter == '\0' ? MQ_BATCH_NULS :
							  MQ_BATCH_NEWLINES;
		if (p->attributes.size > 0) {
			batch->head.options |= MQ_BATCH_SHARED;
			mq_buf_add_string(&batch->body,
			    mq_buf_bytes(&p->attributes));
		}
		batch->body.failed |= p->attributes.failed;
		if (lines.size > BATCH_BYTES)
			batch->borrowed = lines;
		else
			mq_buf_add_bytes(&batch->body, lines);
		if (submit(p, e) == -1)
			return -1;
	}
	return 0;
}

int
mq_remote_producer_commit(struct mq_producer *producer,
    struct mq_consumer *consumer, struct mq_error *e)
{
	struct mq_remote_producer *const p = mq_remote_producer_of(producer);
	const int rc = submit(p, e) == -1 ? -1 :
					    mq_atomic_store(p, consumer, e);

	mq_atomic_drop(p);
	return rc == 0 ? 0 : mq_window_give_up(p, e);
}

size_t
mq_remote_producer_take_ids(struct mq_producer *producer,
    const struct mq_id **ids)
{
	struct mq_remote_producer *const p = mq_remote_producer_of(producer);
	const size_t count = MQ_BUF_COUNT(&p->ids, struct mq_id);

	*ids = MQ_BUF_ITEMS(&p->ids, struct mq_id);
	mq_buf_clear(&p->ids);
	return count;
}

const struct mq_producer_status *
mq_remote_producer_status(const struct mq_producer *producer)
{
	return &mq_remote_producer_of(mq_unconst(producer))->status;
}

/* The server may forget its count of our messages only if we never reconnected.
 * Otherwise an old session could still deliver a batch, and the count is what
 * identifies that as a duplicate. */
void
mq_remote_producer_close(struct mq_producer *producer)
{
	struct mq_remote_producer *const p = mq_remote_producer_of(producer);

	mq_window_drop(p);
	mq_atomic_drop(p);
	for (size_t i = 0; i < MQ_BUF_COUNT(&p->returned, struct mq_outgoing);
	     i++)
		mq_buf_free(&MQ_BUF_ITEMS(&p->returned, struct mq_outgoing)[i]
				 .body);
	mq_buf_free(&p->returned);
	mq_unpack_free(&p->unpacker);
	mq_buf_free(&p->next.body);
	mq_buf_free(&p->window);
	mq_buf_free(&p->spare);
	mq_buf_free(&p->attributes);
	mq_buf_free(&p->ids);
	mq_remote_handle_free(&p->handle, p->openings == 1);
}

int
mq_remote_producer_open(struct mq *mq,
    const struct mq_producer_options *options, struct mq_producer **opened,
    struct mq_error *e)
{
	char action[sizeof(e->what)];
	struct mq_remote_producer *p;

	(void)snprintf(action, sizeof(action), "open topic %s", options->topic);
	if ((p = mq_remote_handle_new(mq_remote_of(mq), sizeof(*p),
		 mq_window_open, action, e)) == NULL)
		return -1;
	p->options = *options;
	arc4random_buf(&p->name, sizeof(p->name));
	if (mq_remote_handle_open_retrying(&p->handle, e) == -1) {
		mq_remote_producer_close((struct mq_producer *)(void *)p);
		return -1;
	}
	*opened = (struct mq_producer *)(void *)p;
	return 0;
}
