/* How much free space producers have left on the store's disk. */
#ifndef MQ_STORE_ROOM_H
#define MQ_STORE_ROOM_H

#include "store/store.h"

struct mq_disk_room {
	uint64_t disk_bytes; /* size of the file system; 0 if unbounded */

	/* Free space minus min-free; negative if less than min-free is free. */
	int64_t spare_bytes;
};

/*
 * Measure the disk.  The store must have a view, from which min-free is read.
 */
int mq_room_measure(struct mq_store *store, struct mq_disk_room *room,
    struct mq_error *e);

#endif
