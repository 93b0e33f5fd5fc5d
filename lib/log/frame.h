/*
 * The frame, which is the record of the log: a head and a body, each with its
 * own checksum.  Because the head can be verified without the body, replay may
 * skip bodies, and a writer can checksum the body before it takes the write
 * lock.  A unit is a run of frames that is stored either whole or not at all.
 * mq-store(5) specifies the bytes.
 */
#ifndef MQ_LOG_FRAME_H
#define MQ_LOG_FRAME_H

#include "model/message.h"

#define MQ_FRAME_MIN 36 /* size of the fields that every head has */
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
	MQ_FRAME_DEFERRED = 9, /* "held" in mq-store(5) and in dumps */
	MQ_FRAME_WORK = 10,
	MQ_FRAME_UNIQUES = 11,
	MQ_FRAME_PROGRESS = 12,
	MQ_FRAME_GAPS = 13
};

enum mq_frame_flag {
	MQ_FRAME_IGNORABLE = 1, /* readers may skip it if the type is unknown */
	MQ_FRAME_MORE = 2,	/* the unit goes on in the next frame */
	MQ_FRAME_CONTINUES = 4, /* the unit began in an earlier frame */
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
	/* First 4 bytes of the epoch's id; 0 in padding. */
	uint32_t epoch_mark;
	struct mq_bytes fields; /* the type-specific rest of the head */
	struct mq_bytes body;	/* data is NULL if the body was not read */
};

static inline size_t
mq_frame_head_size(const struct mq_frame *frame)
{
	return MQ_FRAME_MIN + frame->fields.size;
}

static inline bool
mq_frame_has_messages(const struct mq_frame *frame)
{
	return frame->type == MQ_FRAME_MESSAGES ||
	    frame->type == MQ_FRAME_DEFERRED;
}

/* Whether the head alone says what the frame does to the state. */
static inline bool
mq_frame_head_suffices(const struct mq_frame *frame)
{
	return mq_frame_has_messages(frame) ||
	    frame->type == MQ_FRAME_UNIQUES || frame->type == MQ_FRAME_PROGRESS;
}

/*
 * Whether the frame may follow one that has this epoch mark.  An epoch frame
 * may follow anything, and a mark of 0 matches any other.
 */
static inline bool
mq_frame_is_of_epoch(const struct mq_frame *frame, uint32_t epoch_mark)
{
	return frame->type == MQ_FRAME_EPOCH || epoch_mark == 0 ||
	    frame->epoch_mark == 0 || frame->epoch_mark == epoch_mark;
}

/*
 * Encode the frame's head into head, which must have room for
 * mq_frame_head_size bytes, and set frame->head_checksum.
 */
void mq_frame_encode(struct mq_frame *frame, uint8_t *head);

/*
 * The position field of an encoded head, unverified; 0 if bytes is too short.
 */
uint64_t mq_frame_position(struct mq_bytes bytes);

/*
 * Decode and verify the head expected at position.  frame->fields points into
 * bytes.  Returns NULL on success, or else a description of what is wrong.
 */
const char *mq_frame_decode(struct mq_frame *frame, struct mq_bytes bytes,
    uint64_t position);

/*
 * Describe a padding frame that starts at position and reaches end, or stops
 * short of it if one frame cannot be that large.  end must be at least
 * MQ_FRAME_MIN past position.  starts_in_unit and ends_in_unit say whether the
 * padded range starts or ends in the middle of a unit.
 */
struct mq_frame mq_frame_padding(uint64_t position, uint64_t end,
    bool starts_in_unit, bool ends_in_unit);

/* The name of a frame type, or NULL if this version does not know it. */
const char *mq_frame_type_name(uint8_t type);

/*
 * The parts of a message id: a prefix of the store's id, the position of the
 * message's frame, and the message's index in that frame.  The ids in one frame
 * differ only in the index.
 */
bool mq_id_is_of(const struct mq_id *id, const struct mq_id *store_id);
uint64_t mq_id_position(const struct mq_id *id);
uint32_t mq_id_index(const struct mq_id *id);
void mq_id_set_index(struct mq_id *id, uint32_t index);

/* Set *id to the id of the message at index in the frame. */
void mq_frame_id(const struct mq_frame *frame, const struct mq_id *store_id,
    uint32_t index, struct mq_id *id);

#endif
