/*
 * Appending frames from another store, byte for byte.  They arrive as in a
 * replication chunk: one after another, with the bodies of padding left out.
 */
#ifndef MQ_STORE_REPLICA_REPLICA_WRITE_H
#define MQ_STORE_REPLICA_REPLICA_WRITE_H

#include "store/store.h"

struct mq_raw_frames {
	uint64_t position;
	struct mq_bytes bytes;

	/* Set by mq_raw_frames_verify. */
	uint64_t end;
	uint64_t dropped; /* first padding made by packing, or UINT64_MAX */
	bool padded, sealed, has_messages;
};

/*
 * Check that the bytes are whole units of intact frames.  Fails with MQ_BAD_LOG
 * and a message that does not name the store, which the caller adds.  Needs no
 * lock.
 */
int mq_raw_frames_verify(struct mq_raw_frames *v, struct mq_error *e);

/*
 * Call this from a write's build function, to make these frames the unit and
 * apply them to the state.  They must stay valid until the write returns.
 */
int mq_unit_add_raw_frames(struct mq_store *store,
    const struct mq_raw_frames *v, struct mq_error *e);

/*
 * Write the frames to the selected segment, leaving holes for padding's bodies.
 */
int mq_raw_frames_write(struct mq_log *log, const struct mq_raw_frames *v,
    struct mq_error *e);

#endif
