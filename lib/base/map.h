/* An ordered map from byte strings to the caller's structs, as a red-black
 * tree.  Each struct must have a struct mq_map_entry as its first member.  The
 * map allocates the items, and they never move. */
#ifndef MQ_BASE_MAP_H
#define MQ_BASE_MAP_H

#include <bsd/sys/tree.h>

#include "base/bytes.h"

struct mq_map_entry {
	RB_ENTRY(mq_map_entry) link;
	struct mq_bytes key; /* followed by a NUL */
};

/* Defines struct mq_map.  A zeroed one is empty. */
RB_HEAD(mq_map, mq_map_entry);

/* Add a zeroed item of size bytes, with a copy of the key, which must not be in
 * the map yet.  Returns NULL if memory runs out. */
void *mq_map_add(struct mq_map *map, struct mq_bytes key, size_t size);

/* Remove the item and free it. */
void mq_map_delete(struct mq_map *map, void *item);

/* These return NULL if there is no such item.  mq_map_from finds the first item
 * whose key is not below least_key. */
void *mq_map_find(struct mq_map *map, struct mq_bytes key);
void *mq_map_from(struct mq_map *map, struct mq_bytes least_key);
void *mq_map_first(struct mq_map *map);
void *mq_map_next(void *item);

#endif
