/*
 * The "progress" frame, which records how many messages an idempotent producer
 * has stored.  It is in the same unit as the messages that it counts, so a
 * client that has lost its connection can learn exactly what was stored.  It is
 * flagged IGNORABLE, since it changes nothing that a reader sees.
 *
 * A frame for an append with a sequence (see mq_submit.h) also describes that
 * append, and points to the frames of those just before it.
 *
 * Packing keeps a producer's last such frame, and those that it points to,
 * until a later one says to forget the producer.  An older frame may outlive
 * both and bring the producer back in a replay; it is then simply forgotten
 * again.
 */
#ifndef MQ_STORE_STATE_PRODUCER_SEQUENCE_H
#define MQ_STORE_STATE_PRODUCER_SEQUENCE_H

#include "log/frame.h"
#include "store/state/state.h"

#define MQ_EARLIER_APPENDS 4

enum mq_producer_stage {
	MQ_PRODUCING,
	MQ_SEALED,
	MQ_FORGOTTEN
};

/* What the state records about one idempotent producer. */
struct mq_producer_sequence {
	uint64_t stage;
	uint64_t messages;   /* acknowledged, or about to be */
	uint64_t duplicates; /* how many of those were duplicates */
	uint64_t transaction;

	/* The position and time of the frame itself. */
	uint64_t position;
	int64_t time_us;

	/* The rest is zero unless the frame is for an append. */
	uint64_t epoch;
	uint64_t count, dropped; /* this append's part of the totals */
	/* The size of the body's runs of ids.  The places follow them. */
	uint64_t ids_size;
	/* The positions of earlier frames, latest first, or 0. */
	uint64_t earlier[MQ_EARLIER_APPENDS];
};

/* progress->position must be where the frame will be. */
void mq_producer_sequence_encode(const struct mq_id *id,
    const struct mq_producer_sequence *progress, struct mq_buf *fields);
int mq_producer_sequence_decode(const struct mq_frame *frame, struct mq_id *id,
    struct mq_producer_sequence *progress, struct mq_error *e);

int mq_producer_sequence_get(struct mq_state *state, const struct mq_id *id,
    struct mq_producer_sequence *progress, struct mq_error *e);
int mq_producer_sequence_put(struct mq_state *state, const struct mq_id *id,
    const struct mq_producer_sequence *progress, struct mq_error *e);
int mq_producer_sequence_apply(struct mq_state *state,
    const struct mq_frame *frame, struct mq_error *e);
int mq_producer_sequence_is_live(struct mq_state *state,
    const struct mq_frame *frame, struct mq_error *e);

/*
 * Encode message ids as runs, each a first id and a count.  This is the frame's
 * body if the producer asked for ids.  mq_ids_decode consumes the rest of the
 * decoder's input, and appends at most max ids to the buffer.
 */
void mq_ids_encode(const struct mq_id *ids, size_t count, struct mq_buf *out);
void mq_ids_decode(struct mq_decoder *d, size_t max, struct mq_buf *ids);

/* As mq_ids_encode, for ids that are stride bytes apart. */
void mq_ids_encode_strided(const struct mq_id *ids, size_t count, size_t stride,
    struct mq_buf *out);

#endif
