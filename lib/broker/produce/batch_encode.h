/* Encoding a producer's batch as frames: choosing queues, splitting,
 * compressing and checksumming.  None of this needs the write lock.  The result
 * is an encoded batch, whose frames send.c adds to a unit. */
#ifndef MQ_BROKER_PRODUCE_BATCH_ENCODE_H
#define MQ_BROKER_PRODUCE_BATCH_ENCODE_H

#include "log/messages.h"
#include "store/write.h"

/* The preferred size of a frame: small enough to stay in the processor's cache
 * between being read and written. */
#define MQ_FRAME_TARGET (256 * MQ_KIB)

/* A message in the producer's batch. at and size locate its record. */
struct mq_staged {
	uint32_t at;
	uint32_t size;
	uint32_t key_hash;
	uint32_t tag_hash;
	uint32_t queue;
	bool has_queue; /* its producer has chosen the queue */
	bool has_key;
	bool has_tag;
	bool dropped;
};

/* How to choose queues.  The messages without keys are cut into equal
 * consecutive shares, which go to consecutive queues, so the log keeps them in
 * their original order. */
struct mq_routing {
	uint32_t queues;
	uint32_t fixed; /* the queue for all messages, or MQ_ANY_QUEUE */
	uint32_t first; /* the turn that gets the first share */
	uint32_t shares;
	uint64_t keyless;   /* number of messages without keys */
	bool skips_dropped; /* leave out the messages marked as dropped */

	/* How many queues take turns to get a share, and their numbers.  If
	 * listed is NULL, they are the queues 0 to turns - 1. */
	uint32_t turns;
	const uint32_t *listed;
};

/* One frame of an encoded batch. */
struct mq_encoded_frame {
	/* Topic, offset and tag_hashes.data are filled in later. */
	struct mq_batch_head head;
	size_t tags_at;
	struct mq_body body;
	struct mq_frame frame; /* set when it is added to a unit */
};

/* The frames for one batch.  Starts as all zeros.  The frames point into the
 * caller's text or records, which must stay valid until they are written. */
struct mq_encoded_batch {
	struct mq_buf frames; /* struct mq_encoded_frame */
	struct mq_buf tags;
	/* uint32_t indexes of the staged messages, in the order of the
	 * frames. */
	struct mq_buf order;
	struct mq_buf counts, sorted, compressed;
	struct ZSTD_CCtx_s *zstd;
};

/* Start a new batch from delimited lines.  shared holds their common attributes
 * as a packed string, or is empty. */
void mq_batch_encode_lines(struct mq_encoded_batch *encoded,
    const struct mq_routing *route, struct mq_bytes text, uint8_t delimiter,
    struct mq_bytes shared, struct mq_bytes tag);

/* Start a new batch from staged messages.  If rest is not empty, there is only
 * one message, whose record is records followed by rest. */
void mq_batch_encode_records(struct mq_encoded_batch *encoded,
    const struct mq_routing *route, struct mq_staged *staged, size_t count,
    struct mq_bytes records, struct mq_bytes rest);

/* Compress and checksum the frames, and report any failure to allocate. */
int mq_batch_encode_finish(struct mq_encoded_batch *encoded, bool compress,
    struct mq_error *e);
size_t mq_encoded_batch_count(const struct mq_encoded_batch *encoded);

/* Once the frames are in a unit, set ids[i] to the id of message i of the
 * batch, for each message that is in a frame. */
void mq_encoded_batch_ids(const struct mq_encoded_batch *encoded,
    const struct mq_id *store_id, struct mq_id *ids);

size_t mq_encoded_batch_memory(const struct mq_encoded_batch *encoded);
void mq_encoded_batch_free(struct mq_encoded_batch *encoded);

#endif
