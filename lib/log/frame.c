#include "log/frame.h"

#include "base/checksum.h"

enum {
	AT_HEAD_CHECKSUM = 0,
	AT_BODY_CHECKSUM = 4,
	AT_SIZE = 8,
	AT_TYPE = 12,
	AT_FLAGS = 13,
	AT_HEAD_SIZE = 14,
	AT_POSITION = 16,
	AT_TIME = 24,
	AT_EPOCH_MARK = 32
};

static uint32_t
head_checksum(const uint8_t *head, size_t size)
{
	return mq_checksum(0,
	    mq_bytes_at(head + AT_BODY_CHECKSUM, size - AT_BODY_CHECKSUM));
}

void
mq_frame_encode(struct mq_frame *frame, uint8_t *head)
{
	const size_t head_size = mq_frame_head_size(frame);

	mq_le_put(head + AT_BODY_CHECKSUM, frame->body_checksum, 4);
	mq_le_put(head + AT_SIZE, frame->size, 4);
	head[AT_TYPE] = frame->type;
	head[AT_FLAGS] = frame->flags;
	mq_le_put(head + AT_HEAD_SIZE, head_size, 2);
	mq_le_put(head + AT_POSITION, frame->position, 8);
	mq_le_put(head + AT_TIME, (uint64_t)frame->time_us, 8);
	mq_le_put(head + AT_EPOCH_MARK, frame->epoch_mark, 4);
	if (frame->fields.size > 0)
		memmove(head + MQ_FRAME_MIN, frame->fields.data,
		    frame->fields.size);
	frame->head_checksum = head_checksum(head, head_size);
	mq_le_put(head + AT_HEAD_CHECKSUM, frame->head_checksum, 4);
}

uint64_t
mq_frame_position(struct mq_bytes bytes)
{
	return bytes.size < MQ_FRAME_MIN ?
	    0 :
	    mq_le_get(bytes.data + AT_POSITION, 8);
}

const char *
mq_frame_decode(struct mq_frame *frame, struct mq_bytes bytes,
    uint64_t position)
{
	const uint8_t *const head = bytes.data;
	size_t head_size;

	if (bytes.size < MQ_FRAME_MIN)
		return "the segment is cut short";
	if (mq_le_get(head + AT_POSITION, 8) != position)
		return "no frame starts there";
	head_size = (size_t)mq_le_get(head + AT_HEAD_SIZE, 2);
	if (head_size < MQ_FRAME_MIN || head_size > MQ_HEAD_MAX)
		return "the frame's head has an impossible size";
	if (head_size > bytes.size)
		return "the segment is cut short";
	*frame = (struct mq_frame){
		.head_checksum = (uint32_t)mq_le_get(head + AT_HEAD_CHECKSUM,
		    4),
		.body_checksum = (uint32_t)mq_le_get(head + AT_BODY_CHECKSUM,
		    4),
		.size = (uint32_t)mq_le_get(head + AT_SIZE, 4),
		.type = head[AT_TYPE],
		.flags = head[AT_FLAGS],
		.position = position,
		.time_us = (int64_t)mq_le_get(head + AT_TIME, 8),
		.epoch_mark = (uint32_t)mq_le_get(head + AT_EPOCH_MARK, 4),
		.fields = { head + MQ_FRAME_MIN, head_size - MQ_FRAME_MIN },
	};
	if (frame->head_checksum != head_checksum(head, head_size))
		return "the frame's head fails its checksum";
	if (frame->size < head_size || frame->size > MQ_FRAME_MAX)
		return "the frame has an impossible size";
	return NULL;
}

struct mq_frame
mq_frame_padding(uint64_t position, uint64_t end, bool starts_in_unit,
    bool ends_in_unit)
{
	const bool last = end - position <= MQ_FRAME_MAX;

	return (struct mq_frame){ .size = (uint32_t)(last ? end - position :
							    MQ_BODY_MAX),
		.type = MQ_FRAME_PADDING,
		.flags = (uint8_t)((starts_in_unit ? MQ_FRAME_CONTINUES : 0) |
		    (last && ends_in_unit ? MQ_FRAME_MORE : 0)),
		.position = position };
}

const char *
mq_frame_type_name(uint8_t type)
{
	static const char *const names[] = {
		[MQ_FRAME_PADDING] = "padding",
		[MQ_FRAME_EPOCH] = "epoch",
		[MQ_FRAME_SEAL] = "seal",
		[MQ_FRAME_TOPIC] = "topic",
		[MQ_FRAME_MESSAGES] = "messages",
		[MQ_FRAME_CURSORS] = "cursors",
		[MQ_FRAME_EXPIRY] = "expiry",
		[MQ_FRAME_UNGROUP] = "ungroup",
		[MQ_FRAME_DEFERRED] = "held",
		[MQ_FRAME_WORK] = "work",
		[MQ_FRAME_UNIQUES] = "uniques",
		[MQ_FRAME_PROGRESS] = "progress",
		[MQ_FRAME_GAPS] = "gaps",
	};

	return type < MQ_COUNT(names) ? names[type] : NULL;
}

/*
 * Layout of a message id.  The position and the index are big-endian, so that
 * ids sort in the order in which messages were stored.
 */
enum {
	AT_ID_POSITION = 4,
	AT_ID_INDEX = 11,
	AT_ID_MARK = 13
};

bool
mq_id_is_of(const struct mq_id *id, const struct mq_id *store_id)
{
	return memcmp(id->bytes, store_id->bytes, AT_ID_POSITION) == 0;
}

uint64_t
mq_id_position(const struct mq_id *id)
{
	return __builtin_bswap64(mq_le_get(id->bytes + AT_ID_POSITION, 7)) >> 8;
}

uint32_t
mq_id_index(const struct mq_id *id)
{
	return (uint32_t)id->bytes[AT_ID_INDEX] << 8 |
	    id->bytes[AT_ID_INDEX + 1];
}

void
mq_id_set_index(struct mq_id *id, uint32_t index)
{
	id->bytes[AT_ID_INDEX] = (uint8_t)(index >> 8);
	id->bytes[AT_ID_INDEX + 1] = (uint8_t)index;
}

void
mq_frame_id(const struct mq_frame *frame, const struct mq_id *store_id,
    uint32_t index, struct mq_id *id)
{
	const uint64_t position = htobe64(frame->position);

	memcpy(id->bytes, store_id->bytes, AT_ID_POSITION);
	memcpy(id->bytes + AT_ID_POSITION, (const uint8_t *)&position + 1, 7);
	mq_id_set_index(id, index);
	mq_le_put(id->bytes + AT_ID_MARK, frame->epoch_mark, 3);
}
