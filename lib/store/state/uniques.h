/*
 * The uniques frame, which lists the unique ids stored in its unit.  It is
 * separate from the messages because it may have to outlive them.  It follows
 * them in the unit, and is flagged IGNORABLE, since it changes nothing that a
 * reader sees.  Its head fields are:
 *
 *   string  topic
 *   varint  generation
 *   varint  position of the topic's previous uniques frame; 0 for none
 *   varint  window: for how many microseconds after the frame's time the ids
 *           cause duplicates to be dropped; below 2^63
 *   varint  id of the transaction that holds the messages; 0 for none
 *   string  that transaction's name; empty for none
 *
 * Its body is 1 to 4096 entries of 22 bytes, in no order:
 *
 *   16 bytes  digest: the first half of the SHA-256 of the unique id
 *   u32       how many bytes before this frame the message's frame starts
 *   u16       the message's index in that frame
 *
 * A topic's uniques frames thus form a chain, and the state records the newest.
 * Packing keeps that one, and all back to the oldest that is still in its
 * window.
 */
#ifndef MQ_STORE_STATE_UNIQUES_H
#define MQ_STORE_STATE_UNIQUES_H

#include "store/index/index_log.h"

#define MQ_DIGEST_SIZE 16
#define MQ_UNIQUE_ENTRY_SIZE (MQ_DIGEST_SIZE + 4 + 2)
#define MQ_UNIQUES_MAX 4096 /* so that reading one entry stays cheap */

struct mq_digest {
	uint8_t bytes[MQ_DIGEST_SIZE];
};

struct mq_digest mq_digest_of(struct mq_bytes unique);

static inline bool
mq_digest_equal(const struct mq_digest *a, const struct mq_digest *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

struct mq_uniques_head {
	struct mq_bytes topic;
	uint64_t generation;
	uint64_t previous;
	uint64_t window_us;
	uint64_t transaction;
	struct mq_bytes transaction_name;

	/*
	 * Not head fields: decoding gets these from the frame's time and size.
	 */
	int64_t time_us;
	uint32_t count;
};

void mq_uniques_head_encode(const struct mq_uniques_head *head,
    struct mq_buf *fields);
int mq_uniques_head_decode(struct mq_uniques_head *head,
    const struct mq_frame *frame, struct mq_error *e);

/* Add an entry to the body of a frame that will be at position. */
void mq_uniques_add(struct mq_buf *body, uint64_t position,
    const struct mq_digest *digest, const struct mq_id *message);

/*
 * Get an entry's digest or message id.  The frame's body must have been read.
 */
struct mq_digest mq_uniques_digest(const struct mq_frame *frame,
    uint32_t entry);
void mq_uniques_message(const struct mq_frame *frame, uint32_t entry,
    const struct mq_id *store_id, struct mq_id *id);

/*
 * The ids are in effect from mq_uniques_from until just before
 * mq_uniques_until.  The start is one window, and at least a minute, before the
 * frame's time: a frame further ahead of the clock than that was written under
 * a wrong clock.
 */
int64_t mq_uniques_from(const struct mq_uniques_head *head);
int64_t mq_uniques_until(const struct mq_uniques_head *head);

static inline bool
mq_uniques_count_at(const struct mq_uniques_head *head, int64_t now_us)
{
	return now_us >= mq_uniques_from(head) &&
	    now_us < mq_uniques_until(head);
}

/*
 * Whether packing must keep this frame.  Call it for each frame of a chain,
 * newest first, with *bound_us starting at MQ_NEVER.  A frame dated in the
 * future may be right and our clock behind, so it is kept for one window after
 * the next newer frame that is not in the future.
 */
bool mq_uniques_are_needed(const struct mq_uniques_head *head, int64_t now_us,
    int64_t *bound_us);

/* The position of a topic's last uniques frame; 0 if it has none. */
int mq_uniques_last(struct mq_state *state, uint64_t generation,
    uint64_t *position, struct mq_error *e);

/*
 * One frame of a topic's chain.  The caller sets in and generation.  The
 * frame's bytes are valid until the log is next read.
 */
struct mq_chain_link {
	struct mq_index_log *in;
	uint64_t generation;
	struct mq_frame frame;
	struct mq_uniques_head head;
};

/*
 * Read a frame's head and then, if wanted, its body.  Each returns 1, or 0 if
 * packing or a repair has removed the frame.  The chain ends at such a frame,
 * or at position 0.
 */
int mq_chain_read(struct mq_chain_link *link, uint64_t position,
    struct mq_error *e);
int mq_chain_read_body(struct mq_chain_link *link, struct mq_error *e);

#endif
