/* How much more the store's disk can take. */
#ifndef MQ_STORE_ROOM_H
#define MQ_STORE_ROOM_H

#include "store/store.h"

struct mq_disk_room {
	uint64_t disk_bytes; /* the size of the file system; 0 if it has none */

	/* What producers may still write; negative once less than min-free is
	 * left. */
	int64_t spare_bytes;
};

/* The store needs a view, from which min-free is read. */
int mq_room_measure(struct mq_store *store, struct mq_disk_room *room,
    struct mq_error *e);

#endif
