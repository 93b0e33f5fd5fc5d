/* The route table, which lists a cluster's broker groups and their nodes, and
 * the records that brokers, name servers and clients exchange about them.  Each
 * name server and each client has its own table. */
#ifndef MQ_CLUSTER_ROUTE_ROUTE_TABLE_H
#define MQ_CLUSTER_ROUTE_ROUTE_TABLE_H

#include "cluster/route/routes.h"
#include "wire/codec.h"

#define MQ_NODES_MAX 32 /* in one broker group */
#define MQ_TOPIC_LIST_MAX (4 * MQ_MIB)
#define MQ_PATTERN_MAX 1024

#define MQ_HEARTBEAT_INTERVAL_US MQ_SECOND
#define MQ_SILENCE_US (3 * MQ_HEARTBEAT_INTERVAL_US)

/* What is known about one broker group. */
struct mq_route_entry {
	struct mq_route route;
	uint64_t term; /* the highest term seen */
	bool retired;  /* clients should forget the group; it has no nodes */
	bool listed;   /* topics and queues are valid */
	uint64_t topics, queues;

	/* The remaining fields are used only in a client's table. */

	/* Wall time when a name server last confirmed this entry. */
	int64_t confirmed_us;

	/* Topic names and globs that the group was found to hold, as for
	 * mq_names_next. */
	struct mq_buf matched;
};

/* A table of all zeros is empty. */
struct mq_route_table {
	struct mq_buf entries; /* struct mq_route_entry, sorted by name */

	/* The name server had been up long enough to hear from every broker. */
	bool complete;
};

static inline size_t
mq_route_table_count(const struct mq_route_table *table)
{
	return MQ_BUF_COUNT(&table->entries, struct mq_route_entry);
}

static inline struct mq_route_entry *
mq_route_table_at(const struct mq_route_table *table, size_t index)
{
	return &MQ_BUF_ITEMS(&table->entries, struct mq_route_entry)[index];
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

/* Find a broker group or a node.  Both return NULL if there is none. */
struct mq_route_entry *mq_route_table_find(const struct mq_route_table *table,
    const char *broker);
struct mq_node *mq_node_find(const struct mq_route *route, const char *address);

/* Compare nodes for qsort, the most likely primary first. */
int mq_node_order(const void *first, const void *second);
void mq_nodes_sort(struct mq_route *route);

/* Insert a deep copy of an entry that the table does not have yet.  Returns the
 * copy, which is valid until the next insertion, or NULL if memory ran out. */
struct mq_route_entry *mq_route_table_add(struct mq_route_table *table,
    const struct mq_route_entry *entry);
int mq_route_table_copy(struct mq_route_table *to,
    const struct mq_route_table *from, struct mq_error *e);

/* Fail if memory ran out while the table was being built. */
int mq_route_table_check(const struct mq_route_table *table,
    struct mq_error *e);
void mq_route_table_free(struct mq_route_table *table);

/* A checksum for detecting changes to the table; never 0.  It leaves out what
 * changes all the time, such as the ends of the logs. */
uint64_t mq_route_table_digest(const struct mq_route_table *table);

/* Encode or decode a table.  Unless local is set, decoding skips nodes at Unix
 * sockets, because those sockets are on another machine. */
void mq_code_route_table(struct mq_codec *c, struct mq_route_table *table,
    bool local);

/* A node's heartbeat to a name server.  For its list of topics, see
 * topic_list.h. */
struct mq_heartbeat {
	const char *broker;
	struct mq_id store_id;
	struct mq_node node;
	uint64_t digest;      /* of the list; 0 if the list is too long */
	struct mq_bytes list; /* absent unless the server asked for it */
};

void mq_code_heartbeat(struct mq_codec *c, struct mq_heartbeat *heartbeat);
uint64_t mq_list_digest(struct mq_bytes list);

/* A broker group that holds topics matching a name or glob, with the number of
 * those topics and of their queues. */
struct mq_topic_holder {
	char broker[MQ_NAME_MAX + 1];
	uint64_t topics, queues;
};

void mq_code_holder(struct mq_codec *c, struct mq_topic_holder *holder);

#endif
