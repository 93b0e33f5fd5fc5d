/*
 * Reading the log to send to a replica, one replication chunk at a time.  Only
 * the frames' heads are verified here; the replica verifies the bodies.
 */
#ifndef MQ_STORE_REPLICA_REPLICA_READ_H
#define MQ_STORE_REPLICA_REPLICA_READ_H

#include "store/store.h"

/*
 * The usual size of a chunk: its last unit starts within this many bytes.  A
 * chunk then stays in the CPU's cache between being read and being written.
 */
#define MQ_REPLICATION_CHUNK_TARGET (256 * MQ_KIB)

struct mq_replica_reader {
	struct mq_store *store;
	struct mq_log log;
	uint64_t position; /* of the next byte to send */
	/* End of the frame being sent; equals position between frames. */
	uint64_t frame_end;
	bool in_unit; /* that frame is not the last of its unit */
	size_t ahead;
	/* The chunk's bytes, if it has padding or is from a packed segment. */
	struct mq_buf copy;

	/*
	 * If set, a large chunk that is contiguous in a plain segment is not
	 * read.  Only its size is returned, and the caller sends it from
	 * log.reading.
	 */
	bool leaves_bytes;
};

void mq_replica_reader_begin(struct mq_replica_reader *s,
    struct mq_store *store, uint64_t position);
void mq_replica_reader_end(struct mq_replica_reader *s);

/*
 * Read the next chunk, which stops at or before limit.  limit must be the end
 * of a unit, beyond s->position.  The chunk's bytes are valid until the next
 * call.  The store must have a view.
 */
int mq_replica_reader_next(struct mq_replica_reader *s, uint64_t limit,
    struct mq_replication_chunk *chunk, struct mq_error *e);

struct mq_log_size {
	uint64_t disk_bytes; /* space that the segments use */
	/* Space for a new replica's copy, which is not packed. */
	uint64_t copy_bytes;
};

int mq_log_measure(const struct mq_dir *dir, struct mq_log_size *size,
    struct mq_error *e);

#endif
