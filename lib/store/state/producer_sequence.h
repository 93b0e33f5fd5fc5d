/* The progress frame: how far a producer that has a name has come.  It is in
 * the unit of the messages that it counts, so a client that has lost its
 * connection can learn exactly what was stored.  It has IGNORABLE, since it
 * changes nothing that a reader sees.
 *
 * Packing keeps a producer's last frame until another says to forget it.  An
 * older one may outlive both and come back in a replay; it is then forgotten
 * again. */
#ifndef MQ_STORE_STATE_PRODUCER_SEQUENCE_H
#define MQ_STORE_STATE_PRODUCER_SEQUENCE_H

#include "log/frame.h"
#include "store/state/state.h"

enum mq_stage {
	MQ_PRODUCING,
	MQ_SEALED,
	MQ_FORGOTTEN
};

struct mq_progress {
	uint64_t stage;
	uint64_t messages; /* that have been acknowledged, or are about to be */
	uint64_t duplicates; /* among those */
	uint64_t transaction;

	/* Of the frame. */
	uint64_t position;
	int64_t time_us;
};

void mq_progress_encode(const struct mq_id *id,
    const struct mq_progress *progress, struct mq_buf *fields);
int mq_progress_decode(const struct mq_frame *frame, struct mq_id *id,
    struct mq_progress *progress, struct mq_error *e);

int mq_progress_get(struct mq_state *state, const struct mq_id *id,
    struct mq_progress *progress, struct mq_error *e);
int mq_progress_derive(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e);
int mq_progress_is_live(struct mq_state *state, const struct mq_frame *frame,
    struct mq_error *e);

/* Ids as runs, each an id and a count; the body of the frame, if its producer
 * wants ids.  Decoding adds up to max to a buffer, and takes all that is left.
 */
void mq_ids_encode(const struct mq_id *ids, size_t count, struct mq_buf *out);
void mq_ids_decode(struct mq_decoder *d, size_t max, struct mq_buf *ids);

#endif
