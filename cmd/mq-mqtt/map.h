/* Things in the order of their keys.  Each starts with its entry. */
#ifndef MQ_MQTT_MAP_H
#define MQ_MQTT_MAP_H

#include <bsd/sys/tree.h>

#include "base/bytes.h"

struct entry {
	RB_ENTRY(entry) link;
	struct mq_bytes key;
};

/* All zeros is an empty one. */
RB_HEAD(map, entry);

/* Add so many zeros, with a copy of a key that is not there yet; or NULL. */
void *map_add(struct map *map, struct mq_bytes key, size_t size);

/* It frees the thing. */
void map_delete(struct map *map, void *thing);

/* Each returns NULL if there is none. */
void *map_find(struct map *map, struct mq_bytes key);
void *map_from(struct map *map, struct mq_bytes least_key);
void *map_first(struct map *map);
void *map_next(void *thing);

#endif
