#include "base/map.h"

#include <stdlib.h>

static int
compare(const struct mq_map_entry *a, const struct mq_map_entry *b)
{
	const size_t common = mq_min(a->key.size, b->key.size);
	const int order = common == 0 ?
	    0 :
	    memcmp(a->key.data, b->key.data, common);

	return order != 0 ? order : mq_order(a->key.size, b->key.size);
}

RB_GENERATE_INTERNAL(mq_map, mq_map_entry, link, compare,
    __attribute__((__unused__)) static)

void *
mq_map_add(struct mq_map *map, struct mq_bytes key, size_t size)
{
	struct mq_map_entry *const entry = calloc(1, size + key.size + 1);

	if (entry == NULL)
		return NULL;
	if (key.size > 0)
		memcpy((uint8_t *)entry + size, key.data, key.size);
	entry->key = mq_bytes_at((uint8_t *)entry + size, key.size);
	(void)RB_INSERT(mq_map, map, entry);
	return entry;
}

void
mq_map_delete(struct mq_map *map, void *item)
{
	(void)RB_REMOVE(mq_map, map, item);
	free(item);
}

void *
mq_map_find(struct mq_map *map, struct mq_bytes key)
{
	struct mq_map_entry wanted = { .key = key };

	return RB_FIND(mq_map, map, &wanted);
}

void *
mq_map_from(struct mq_map *map, struct mq_bytes least_key)
{
	struct mq_map_entry wanted = { .key = least_key };

	return RB_NFIND(mq_map, map, &wanted);
}

void *
mq_map_first(struct mq_map *map)
{
	return RB_MIN(mq_map, map);
}

void *
mq_map_next(void *item)
{
	return RB_NEXT(mq_map, NULL, item);
}
