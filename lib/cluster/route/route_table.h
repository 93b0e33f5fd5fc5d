/* A cluster's broker groups as someone knows them, and the records in which
 * brokers, name servers and clients tell one another. */
#ifndef MQ_CLUSTER_ROUTE_ROUTE_TABLE_H
#define MQ_CLUSTER_ROUTE_ROUTE_TABLE_H

#include "cluster/route/routes.h"
#include "wire/codec.h"

#define MQ_NODES_MAX 32 /* of a group */
#define MQ_TOPIC_LIST_MAX (4 * MQ_MIB)
#define MQ_PATTERN_MAX 1024

#define MQ_BEAT_US MQ_SECOND
#define MQ_SILENCE_US (3 * MQ_BEAT_US)

struct mq_dossier {
	struct mq_route route;
	uint64_t term; /* the highest that it is known to have had */
	bool retired;  /* it is to be forgotten, and has no nodes */
	bool listed;   /* its topics are known, and are so many: */
	uint64_t topics, queues;

	/* Only a client has these. */
	int64_t confirmed_us; /* a name server last agreed; wall time */
	struct mq_buf held;   /* names and globs that it was found to match */
};

/* All zeros is empty. */
struct mq_atlas {
	struct mq_buf dossiers; /* struct mq_dossier, by name */
	bool complete; /* its name server has been up for long enough to know */
};

static inline size_t
mq_atlas_count(const struct mq_atlas *atlas)
{
	return MQ_BUF_COUNT(&atlas->dossiers, struct mq_dossier);
}

static inline struct mq_dossier *
mq_atlas_at(const struct mq_atlas *atlas, size_t index)
{
	return &MQ_BUF_ITEMS(&atlas->dossiers, struct mq_dossier)[index];
}

static inline size_t
mq_node_count(const struct mq_route *route)
{
	return MQ_BUF_COUNT(&route->nodes, struct mq_node);
}

static inline struct mq_node *
mq_node_at(const struct mq_route *route, size_t index)
{
	return &MQ_BUF_ITEMS(&route->nodes, struct mq_node)[index];
}

static inline bool
mq_same_store(const struct mq_id *a, const struct mq_id *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

/* Each gives NULL if there is none. */
struct mq_dossier *mq_atlas_find(const struct mq_atlas *atlas,
    const char *broker);
struct mq_node *mq_node_find(const struct mq_route *route, const char *address);

/* In order of preference, for qsort. */
int mq_node_order(const void *first, const void *second);
void mq_nodes_sort(struct mq_route *route);

/* Add a copy of one that it lacks.  Returns that, good until the next. */
struct mq_dossier *mq_atlas_add(struct mq_atlas *atlas,
    const struct mq_dossier *dossier);
int mq_atlas_copy(struct mq_atlas *to, const struct mq_atlas *from,
    struct mq_error *e);

/* Fail if memory ran out while it was being made. */
int mq_atlas_check(const struct mq_atlas *atlas, struct mq_error *e);
void mq_atlas_free(struct mq_atlas *atlas);

/* Of all that it says but the ends of the logs; never 0. */
uint64_t mq_atlas_digest(const struct mq_atlas *atlas);

/* Without local, nodes at a Unix socket are not read, as it is not here. */
void mq_code_atlas(struct mq_codec *c, struct mq_atlas *atlas, bool local);

/* A heartbeat.  The list is of its topics. */
struct mq_beat {
	const char *broker;
	struct mq_id store_id;
	struct mq_node node;
	uint64_t digest;      /* of the list; 0 if that is too long */
	struct mq_bytes list; /* absent unless it has been asked for */
};

void mq_code_beat(struct mq_codec *c, struct mq_beat *beat);
uint64_t mq_list_digest(struct mq_bytes list);

/* How many of a group's topics match, and their queues. */
struct mq_holder {
	char broker[MQ_NAME_MAX + 1];
	uint64_t topics, queues;
};

void mq_code_holder(struct mq_codec *c, struct mq_holder *holder);

#endif
