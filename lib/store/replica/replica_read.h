/* Reading the log for a replica, a shipment at a time.  Only the heads are
 * looked at: the replica verifies the rest. */
#ifndef MQ_STORE_REPLICA_REPLICA_READ_H
#define MQ_STORE_REPLICA_REPLICA_READ_H

#include "store/store.h"

/* A shipment's last unit starts within this many bytes, so that a shipment
 * stays in the processor's cache from its read to its write. */
#define MQ_SHIPMENT_TARGET (256 * MQ_KIB)

struct mq_shipping {
	struct mq_store *store;
	struct mq_log log;
	uint64_t position;  /* of the next byte */
	uint64_t frame_end; /* of the frame that it lies in, or the same */
	bool in_unit;	    /* that frame is not the last of its unit */
	size_t ahead;
	struct mq_buf copy; /* of a shipment that has padding */

	/* If set, large bytes that lie together in a plain segment are not
	 * read, and have only their size.  They are in log.reading. */
	bool leaves_bytes;
};

void mq_shipping_begin(struct mq_shipping *s, struct mq_store *store,
    uint64_t position);
void mq_shipping_end(struct mq_shipping *s);

/* With a view: the next shipment, short of limit, which ends a unit and is past
 * the position.  Its bytes are good until the next call. */
int mq_shipping_next(struct mq_shipping *s, uint64_t limit,
    struct mq_shipment *shipment, struct mq_error *e);

struct mq_log_size {
	uint64_t disk_bytes; /* what its segments take */
	uint64_t copy_bytes; /* what a first copy stores, which is not packed */
};

int mq_log_measure(const struct mq_dir *dir, struct mq_log_size *size,
    struct mq_error *e);

#endif
