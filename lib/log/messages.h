/* The messages frame: a batch for one queue.  Its head says where the batch
 * belongs.  Its body holds records or, when the messages are plain lines, the
 * producer's bytes as they came, so that they go in and out without a copy. */
#ifndef MQ_LOG_MESSAGES_H
#define MQ_LOG_MESSAGES_H

#include "log/frame.h"

#define MQ_QUEUES_MAX 65536
#define MQ_FRAME_MESSAGES_MAX 65536 /* an id has 16 bits for the index */
#define MQ_FRAME_TAGS_MAX 256

enum mq_batch_option {
	MQ_BATCH_NEWLINES = 0x01, /* bodies, each ended by a newline */
	MQ_BATCH_NULS = 0x02,	  /* bodies, each ended by a NUL */
	MQ_BATCH_ZSTD = 0x04,
	MQ_BATCH_SHARED = 0x08, /* starts with attributes of every message */
	MQ_BATCH_TAGGED = 0x10,
	MQ_BATCH_PRIVATE = 0x20, /* only one group sees it */
	MQ_BATCH_MOVED = 0x40,	 /* its messages keep their former ids */
	MQ_BATCH_UNKNOWN = 0x80,
	MQ_BATCH_MANDATORY = 0xff /* higher bits are safe to ignore */
};

struct mq_batch_head {
	struct mq_bytes topic;
	uint64_t generation;
	uint32_t queue;
	uint64_t first_offset;
	uint32_t count;
	uint64_t options;
	uint64_t plain_size;	    /* of a compressed body */
	struct mq_bytes tag_hashes; /* four bytes for each distinct tag */
	struct mq_bytes group;	    /* of a private batch */
	struct mq_id origin;	    /* of the first message of a moved one */
};

void mq_batch_head_encode(const struct mq_batch_head *head,
    struct mq_buf *fields);
int mq_batch_head_decode(struct mq_batch_head *head,
    const struct mq_frame *frame, struct mq_error *e);

/* The group may be NULL. */
static inline bool
mq_batch_is_for(const struct mq_batch_head *head, const char *group)
{
	return !(head->options & MQ_BATCH_PRIVATE) ||
	    (group != NULL && mq_bytes_equal(head->group, mq_bytes_of(group)));
}

/* All that the producer gave besides the body; nothing if it gave nothing. */
void mq_attributes_encode(const struct mq_message *message, struct mq_buf *out);

/* The part of a record before the bytes of its body. */
void mq_record_begin(struct mq_buf *out, struct mq_bytes attributes,
    struct mq_bytes body);

/* Takes the messages out of one frame after another.  All zeros to begin. */
struct mq_unpacker {
	struct mq_frame frame;
	struct mq_batch_head head;
	struct mq_message shared;
	struct mq_decoder rest; /* the messages not yet taken */
	uint32_t index;		/* of the next one */
	int delimiter;		/* -1 for records */
	struct mq_buf plain;
	struct ZSTD_DCtx_s *zstd;
};

/* The frame's bytes must outlive the messages taken from it. */
int mq_unpack_start(struct mq_unpacker *u, const struct mq_frame *frame,
    const struct mq_id *store_id, struct mq_error *e);

/* The same for a batch that is in no frame: set head and frame.body first. */
int mq_unpack_body(struct mq_unpacker *u, struct mq_error *e);

/* Pass over the first so many, which must leave some.  If the rest are lines,
 * they are given as such; otherwise *lines is absent. */
int mq_unpack_skip(struct mq_unpacker *u, uint64_t count,
    struct mq_bytes *lines, struct mq_error *e);

/* Returns 1 with all of *message but its topic, 0 after the last, or -1. */
int mq_unpack_next(struct mq_unpacker *u, struct mq_message *message,
    struct mq_error *e);
void mq_unpack_free(struct mq_unpacker *u);

/* For a frame that passes its checksums but makes no sense. */
int mq_frame_malformed(const struct mq_frame *frame, struct mq_error *e);

#endif
