/* Cutting a producer's batch into frames: choosing queues, compressing and
 * checksumming, none of which needs the lock. */
#ifndef MQ_BROKER_PRODUCE_BATCH_ENCODE_H
#define MQ_BROKER_PRODUCE_BATCH_ENCODE_H

#include "log/messages.h"
#include "store/write.h"

/* Frames this size stay in the processor's cache from read to write. */
#define MQ_FRAME_TARGET (256 * MQ_KIB)

/* A message that waits, as a record, in the producer's batch. */
struct mq_staged {
	uint32_t at;
	uint32_t size;
	uint32_t key_hash;
	uint32_t tag_hash;
	uint32_t queue;
	bool has_key;
	bool has_tag;
	bool dropped;
};

/* Keyless messages go to consecutive queues in equal, consecutive shares, so
 * that the log keeps them in the order they came. */
struct mq_routing {
	uint32_t queues;
	uint32_t fixed; /* all go to this queue, unless MQ_ANY_QUEUE */
	uint32_t first; /* the turn of the first share */
	uint32_t shares;
	uint64_t keyless; /* how many there are */
	bool thinned;	  /* staged messages marked as dropped go nowhere */

	/* The queues that take turns, in order: so many, from the first unless
	 * they are listed. */
	uint32_t turns;
	const uint32_t *listed;
};

struct mq_planned {
	struct mq_batch_head head; /* lacks topic, offset and tag_hashes.data */
	size_t tags_at;
	struct mq_body body;
	struct mq_frame frame; /* once it is in a unit */
};

/* All zeros to begin.  Frames borrow the bytes that they were planned from. */
struct mq_plan {
	struct mq_buf frames; /* struct mq_planned */
	struct mq_buf tags;
	struct mq_buf order; /* uint32_t: the staged messages as framed */
	struct mq_buf counts, sorted, packed;
	struct ZSTD_CCtx_s *zstd;
};

/* Each starts the plan afresh.  shared is a packed string, or empty. */
void mq_plan_lines(struct mq_plan *plan, const struct mq_routing *route,
    struct mq_bytes text, uint8_t delimiter, struct mq_bytes shared,
    struct mq_bytes tag);

/* With rest, the one message's record is records and then rest. */
void mq_plan_records(struct mq_plan *plan, const struct mq_routing *route,
    struct mq_staged *staged, size_t count, struct mq_bytes records,
    struct mq_bytes rest);

int mq_plan_finish(struct mq_plan *plan, bool compress, struct mq_error *e);
size_t mq_plan_messages(const struct mq_plan *plan);

/* Once the frames are in a unit: set the id of each message that is in one, at
 * its number in the batch. */
void mq_plan_ids(const struct mq_plan *plan, const struct mq_id *store_id,
    struct mq_id *ids);

void mq_plan_free(struct mq_plan *plan);

#endif
