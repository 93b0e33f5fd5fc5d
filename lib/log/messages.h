/*
 * The messages frame, which holds a batch of messages for one queue.  The head
 * says which topic, queue and offsets the batch has.  The body holds one record
 * for each message or, if the messages are plain lines, the producer's bytes
 * unchanged, so that they can be written and read without copying.
 */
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
	/* The body starts with attributes common to all messages. */
	MQ_BATCH_SHARED = 0x08,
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
	uint64_t plain_size;	    /* size of the body after decompression */
	struct mq_bytes tag_hashes; /* four bytes for each distinct tag */
	struct mq_bytes group;	    /* who may read a private batch */
	/* Former id of a moved batch's first message. */
	struct mq_id origin;
};

void mq_batch_head_encode(const struct mq_batch_head *head,
    struct mq_buf *fields);
int mq_batch_head_decode(struct mq_batch_head *head,
    const struct mq_frame *frame, struct mq_error *e);

/* Whether a consumer in this group (NULL for none) may see the batch. */
static inline bool
mq_batch_is_for(const struct mq_batch_head *head, const char *group)
{
	return !(head->options & MQ_BATCH_PRIVATE) ||
	    (group != NULL && mq_bytes_equal(head->group, mq_bytes_of(group)));
}

/* Append a message's key, tag, headers, event time and unique id, if any. */
void mq_attributes_encode(const struct mq_message *message, struct mq_buf *out);

/* Append the start of a record.  The caller then appends the body's bytes. */
void mq_record_begin(struct mq_buf *out, struct mq_bytes attributes,
    struct mq_bytes body);

/*
 * An iterator over a frame's messages.  Initialize with zeros; it can be reused
 * for one frame after another.
 */
struct mq_unpacker {
	struct mq_frame frame;
	struct mq_batch_head head;
	struct mq_message shared;
	struct mq_decoder rest; /* the messages not yet returned */
	uint32_t index;		/* of the next message */
	int delimiter;		/* -1 if the body holds records, not lines */
	struct mq_buf plain;
	struct ZSTD_DCtx_s *zstd;
};

/*
 * Start iterating over a frame.  The messages point into the frame's bytes or
 * into u, so both must outlive them.
 */
int mq_unpack_start(struct mq_unpacker *u, const struct mq_frame *frame,
    const struct mq_id *store_id, struct mq_error *e);

/*
 * Like mq_unpack_start, for a batch that is not in a frame.  The caller sets
 * u->head and u->frame.body first.
 */
int mq_unpack_body(struct mq_unpacker *u, struct mq_error *e);

/*
 * Make u a copy of another unpacker.  Its messages point into the other's
 * buffers, which must outlive them.
 */
void mq_unpack_share(struct mq_unpacker *u, const struct mq_unpacker *other);

/*
 * Skip the batch's first count messages; count must be less than the total.  If
 * the body is plain lines, *lines is set to the remaining ones.  Otherwise
 * lines->data is NULL.
 */
int mq_unpack_skip(struct mq_unpacker *u, uint64_t count,
    struct mq_bytes *lines, struct mq_error *e);

/* Get the next message, except for its topic.  Returns 1, or 0 at the end. */
int mq_unpack_next(struct mq_unpacker *u, struct mq_message *message,
    struct mq_error *e);
void mq_unpack_free(struct mq_unpacker *u);

/* Fail with MQ_BAD_LOG, for a frame with good checksums but invalid content. */
int mq_frame_malformed(const struct mq_frame *frame, struct mq_error *e);

#endif
