#include <errno.h>
#include <inttypes.h>
#include <zstd.h>

#include "base/lines.h"
#include "log/error_codes.h"
#include "log/messages.h"

enum attribute {
	ATTRIBUTE_KEY = 1,
	ATTRIBUTE_TAG = 2,
	ATTRIBUTE_HEADERS = 3,
	ATTRIBUTE_EVENT_TIME = 4,
	ATTRIBUTE_UNIQUE = 5
};

int
mq_frame_malformed(const struct mq_frame *frame, struct mq_error *e)
{
	return mq_bad_log(e, frame->position,
	    "the log is damaged at position %" PRIu64
	    ": the frame's content is malformed",
	    frame->position);
}

void
mq_batch_head_encode(const struct mq_batch_head *head, struct mq_buf *fields)
{
	mq_buf_add_string(fields, head->topic);
	mq_buf_add_varint(fields, head->generation);
	mq_buf_add_varint(fields, head->queue);
	mq_buf_add_varint(fields, head->first_offset);
	mq_buf_add_varint(fields, head->count);
	mq_buf_add_varint(fields, head->options);
	if (head->options & MQ_BATCH_ZSTD)
		mq_buf_add_varint(fields, head->plain_size);
	if (head->options & MQ_BATCH_TAGGED)
		mq_buf_add_string(fields, head->tag_hashes);
	if (head->options & MQ_BATCH_PRIVATE)
		mq_buf_add_string(fields, head->group);
	if (head->options & MQ_BATCH_MOVED)
		mq_buf_add(fields, head->origin.bytes, MQ_ID_SIZE);
}

int
mq_batch_head_decode(struct mq_batch_head *head, const struct mq_frame *frame,
    struct mq_error *e)
{
	const uint64_t both = MQ_BATCH_NEWLINES | MQ_BATCH_NULS;
	struct mq_decoder d = { .rest = frame->fields };
	uint64_t queue, count;

	*head = (struct mq_batch_head){ .topic = mq_decode_string(&d) };
	head->generation = mq_decode_varint(&d);
	queue = mq_decode_varint(&d);
	head->first_offset = mq_decode_varint(&d);
	count = mq_decode_varint(&d);
	head->options = mq_decode_varint(&d);
	if (head->options & MQ_BATCH_UNKNOWN)
		return mq_refuse(e, EX_CONFIG,
		    "the frame at position %" PRIu64 " has options %#" PRIx64
		    ", which this mq does not know; upgrade mq",
		    frame->position, head->options);
	if (head->options & MQ_BATCH_ZSTD)
		head->plain_size = mq_decode_varint(&d);
	if (head->options & MQ_BATCH_TAGGED)
		head->tag_hashes = mq_decode_string(&d);
	if (head->options & MQ_BATCH_PRIVATE) {
		head->group = mq_decode_string(&d);
		d.bad |= !mq_name_is_safe(head->group);
	}
	if (head->options & MQ_BATCH_MOVED)
		mq_decode_id(&d, &head->origin);
	if (d.bad || head->topic.size == 0 || head->topic.size > MQ_NAME_MAX ||
	    queue >= MQ_QUEUES_MAX || count == 0 ||
	    count > MQ_FRAME_MESSAGES_MAX - mq_id_index(&head->origin) ||
	    head->first_offset > INT64_MAX || (head->options & both) == both ||
	    head->plain_size > MQ_FRAME_MAX || head->tag_hashes.size % 4 != 0)
		return mq_frame_malformed(frame, e);
	head->queue = (uint32_t)queue;
	head->count = (uint32_t)count;
	return 0;
}

static void
add_attribute(struct mq_buf *out, enum attribute kind, struct mq_bytes value)
{
	if (value.data != NULL) {
		mq_buf_add_varint(out, kind);
		mq_buf_add_string(out, value);
	}
}

void
mq_attributes_encode(const struct mq_message *message, struct mq_buf *out)
{
	uint8_t time[8];

	add_attribute(out, ATTRIBUTE_KEY, message->key);
	add_attribute(out, ATTRIBUTE_TAG, message->tag);
	if (message->headers.size > 0)
		add_attribute(out, ATTRIBUTE_HEADERS, message->headers);
	if (message->has_event_time) {
		mq_le_put(time, (uint64_t)message->event_time_us, sizeof(time));
		add_attribute(out, ATTRIBUTE_EVENT_TIME,
		    mq_bytes_at(time, sizeof(time)));
	}
	add_attribute(out, ATTRIBUTE_UNIQUE, message->unique);
}

static bool
decode_attributes(struct mq_bytes attributes, struct mq_message *message)
{
	struct mq_decoder d = { .rest = attributes };

	while (mq_decoder_more(&d)) {
		const uint64_t kind = mq_decode_varint(&d);
		const struct mq_bytes value = mq_decode_string(&d);

		switch (kind) {
		case ATTRIBUTE_KEY:
			message->key = value;
			break;
		case ATTRIBUTE_TAG:
			message->tag = value;
			break;
		case ATTRIBUTE_HEADERS:
			message->headers = value;
			break;
		case ATTRIBUTE_EVENT_TIME:
			if (value.size != 8)
				return false;
			message->has_event_time = true;
			message->event_time_us = (int64_t)mq_le_get(value.data,
			    8);
			break;
		case ATTRIBUTE_UNIQUE:
			message->unique = value;
			break;
		default: /* from a later version, and safe to skip */
			break;
		}
	}
	return !d.bad;
}

void
mq_record_begin(struct mq_buf *out, struct mq_bytes attributes,
    struct mq_bytes body)
{
	const uint64_t length = body.data == NULL ? 0 : body.size + 1;

	mq_buf_add_varint(out, length << 1 | (attributes.size > 0));
	if (attributes.size > 0)
		mq_buf_add_string(out, attributes);
}

static int
decompress(struct mq_unpacker *u, struct mq_error *e)
{
	const size_t size = (size_t)u->head.plain_size;

	mq_buf_clear(&u->plain);
	if (u->zstd == NULL)
		u->zstd = ZSTD_createDCtx();
	if (u->zstd == NULL || mq_buf_room(&u->plain, size) == NULL)
		return mq_fail(e, ENOMEM, "decompress a frame");
	if (ZSTD_decompressDCtx(u->zstd, u->plain.data, size,
		u->frame.body.data, u->frame.body.size) != size)
		return mq_frame_malformed(&u->frame, e);
	u->rest.rest = mq_bytes_at(u->plain.data, size);
	return 0;
}

int
mq_unpack_start(struct mq_unpacker *u, const struct mq_frame *frame,
    const struct mq_id *store_id, struct mq_error *e)
{
	if (mq_batch_head_decode(&u->head, frame, e) == -1)
		return -1;
	u->frame = *frame;
	if (mq_unpack_body(u, e) == -1)
		return -1;
	u->shared.id = u->head.origin;
	if (!(u->head.options & MQ_BATCH_MOVED))
		mq_frame_id(frame, store_id, 0, &u->shared.id);
	return 0;
}

int
mq_unpack_body(struct mq_unpacker *u, struct mq_error *e)
{
	const struct mq_frame *const frame = &u->frame;

	u->rest = (struct mq_decoder){ .rest = frame->body };
	u->index = 0;
	u->delimiter = -1;
	if (u->head.options & (MQ_BATCH_NEWLINES | MQ_BATCH_NULS))
		u->delimiter = u->head.options & MQ_BATCH_NULS ? '\0' : '\n';
	u->shared = (struct mq_message){ .queue = u->head.queue,
		.time_us = frame->time_us };
	if ((u->head.options & MQ_BATCH_ZSTD) && decompress(u, e) == -1)
		return -1;
	if ((u->head.options & MQ_BATCH_SHARED) &&
	    !decode_attributes(mq_decode_string(&u->rest), &u->shared))
		u->rest.bad = true;
	return u->rest.bad ? mq_frame_malformed(frame, e) : 0;
}

void
mq_unpack_share(struct mq_unpacker *u, const struct mq_unpacker *other)
{
	const struct mq_buf plain = u->plain;
	struct ZSTD_DCtx_s *const zstd = u->zstd;

	*u = *other;
	u->plain = plain;
	u->zstd = zstd;
}

static void
parse_line(struct mq_decoder *d, int delimiter, struct mq_message *message)
{
	const uint8_t *const end = memchr(d->rest.data, delimiter,
	    d->rest.size);

	if (end == NULL) {
		d->bad = true;
		return;
	}
	message->body = mq_decode_bytes(d, (size_t)(end - d->rest.data));
	(void)mq_decode_bytes(d, 1);
}

static void
parse_record(struct mq_decoder *d, struct mq_message *message)
{
	const uint64_t code = mq_decode_varint(d);

	if ((code & 1) && !decode_attributes(mq_decode_string(d), message))
		d->bad = true;
	if (code >> 1 != 0)
		message->body = mq_decode_bytes(d, (code >> 1) - 1);
}

int
mq_unpack_next(struct mq_unpacker *u, struct mq_message *message,
    struct mq_error *e)
{
	if (u->index == u->head.count)
		return u->rest.rest.size == 0 ?
		    0 :
		    mq_frame_malformed(&u->frame, e);
	*message = u->shared;
	message->offset = u->head.first_offset + u->index;
	mq_id_set_index(&message->id, mq_id_index(&message->id) + u->index++);
	if (u->delimiter == -1)
		parse_record(&u->rest, message);
	else
		parse_line(&u->rest, u->delimiter, message);
	return u->rest.bad ? mq_frame_malformed(&u->frame, e) : 1;
}

int
mq_unpack_skip(struct mq_unpacker *u, uint64_t count, struct mq_bytes *lines,
    struct mq_error *e)
{
	struct mq_message skipped;

	*lines = mq_bytes_of(NULL);
	if (u->delimiter == -1) {
		while (u->index < count)
			if (mq_unpack_next(u, &skipped, e) != 1)
				return mq_frame_malformed(&u->frame, e);
		return 0;
	}
	(void)mq_lines_split(&u->rest.rest, (uint8_t)u->delimiter, &count);
	u->index = (uint32_t)count;
	*lines = u->rest.rest;
	if (lines->size == 0 || lines->data[lines->size - 1] != u->delimiter)
		return mq_frame_malformed(&u->frame, e);
	return 0;
}

void
mq_unpack_free(struct mq_unpacker *u)
{
	mq_buf_free(&u->plain);
	if (u->zstd != NULL) /* avoid paging in zstd's code needlessly */
		(void)ZSTD_freeDCtx(u->zstd);
	u->zstd = NULL;
}
