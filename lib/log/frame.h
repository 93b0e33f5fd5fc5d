/* The frame: a head, with a checksum of its own, and a body.  The head can be
 * trusted without the body, so replay may skip bodies, and a writer checksums
 * the body before it takes the lock.  mq-store(5) gives the bytes. */
#ifndef MQ_LOG_FRAME_H
#define MQ_LOG_FRAME_H

#include "model/message.h"

#define MQ_FRAME_MIN 36 /* the part of the head that all types share */
#define MQ_HEAD_MAX 4096
#define MQ_FRAME_MAX (MQ_BODY_MAX + 16 * MQ_MIB)

enum mq_frame_type {
	MQ_FRAME_PADDING = 1,
	MQ_FRAME_EPOCH = 2,
	MQ_FRAME_SEAL = 3,
	MQ_FRAME_TOPIC = 4,
	MQ_FRAME_MESSAGES = 5,
	MQ_FRAME_CURSORS = 6,
	MQ_FRAME_EXPIRY = 7,
	MQ_FRAME_UNGROUP = 8,
	MQ_FRAME_HELD = 9,
	MQ_FRAME_WORK = 10,
	MQ_FRAME_UNIQUES = 11,
	MQ_FRAME_PROGRESS = 12,
	MQ_FRAME_GAPS = 13
};

enum mq_frame_flag {
	MQ_FRAME_IGNORABLE = 1, /* a reader may skip it if the type is new */
	MQ_FRAME_MORE = 2,	/* the next frame is of the same unit */
	MQ_FRAME_CONTINUES = 4, /* the previous frame is of the same unit */
	MQ_FRAME_LOST = 8 /* padding that a repair put in place of damage */
};

struct mq_frame {
	uint32_t head_checksum;
	uint32_t body_checksum;
	uint32_t size; /* head and body */
	uint8_t type;
	uint8_t flags;
	uint64_t position;
	int64_t time_us;
	uint32_t epoch_mark;	/* from the epoch's id; 0 in padding */
	struct mq_bytes fields; /* the rest of the head */
	struct mq_bytes body;	/* absent if it was not read */
};

static inline size_t
mq_frame_head_size(const struct mq_frame *frame)
{
	return MQ_FRAME_MIN + frame->fields.size;
}

static inline bool
mq_frame_has_messages(const struct mq_frame *frame)
{
	return frame->type == MQ_FRAME_MESSAGES || frame->type == MQ_FRAME_HELD;
}

/* Whether the head alone says what the frame does to the state. */
static inline bool
mq_frame_head_suffices(const struct mq_frame *frame)
{
	return mq_frame_has_messages(frame) ||
	    frame->type == MQ_FRAME_UNIQUES || frame->type == MQ_FRAME_PROGRESS;
}

/* May it follow a frame with this mark?  0 goes with any. */
static inline bool
mq_frame_is_of_epoch(const struct mq_frame *frame, uint32_t epoch_mark)
{
	return frame->type == MQ_FRAME_EPOCH || epoch_mark == 0 ||
	    frame->epoch_mark == 0 || frame->epoch_mark == epoch_mark;
}

/* Write the head, of mq_frame_head_size bytes, and set head_checksum. */
void mq_frame_encode(struct mq_frame *frame, uint8_t *head);

/* The position that a head names for itself; 0 if it is too short to. */
uint64_t mq_frame_position(struct mq_bytes bytes);

/* Read the head that should be at position.  Returns NULL, or why not. */
const char *mq_frame_decode(struct mq_frame *frame, struct mq_bytes bytes,
    uint64_t position);

/* The first padding frame of those that fill from position to end, which is at
 * least MQ_FRAME_MIN further.  The two flags say if units reach into them. */
struct mq_frame mq_frame_padding(uint64_t position, uint64_t end,
    bool starts_in_unit, bool ends_in_unit);

/* NULL for a type that this version does not know. */
const char *mq_frame_type_name(uint8_t type);

/* An id is that of its frame's first message, but for the index. */
bool mq_id_is_of(const struct mq_id *id, const struct mq_id *store_id);
uint64_t mq_id_position(const struct mq_id *id);
uint32_t mq_id_index(const struct mq_id *id);
void mq_id_set_index(struct mq_id *id, uint32_t index);

/* The id of the message at index in the frame. */
void mq_frame_id(const struct mq_frame *frame, const struct mq_id *store_id,
    uint32_t index, struct mq_id *id);

#endif
