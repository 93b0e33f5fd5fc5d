#include "cluster/route/route_table.h"

#include <isa-l/crc64.h>
#include <stdlib.h>

#include "base/text.h"
#include "cluster/route/name_servers.h"
#include "cluster/route/node_address.h"

bool
mq_route_is_live(const struct mq_route *route)
{
	return mq_node_count(route) > 0 && mq_node_at(route, 0)->primary &&
	    !mq_node_at(route, 0)->silent;
}

/* This works because an entry's first field is the broker group's name. */
static int
compare_name(const void *name, const void *entry)
{
	return strcmp(name, entry);
}

struct mq_route_entry *
mq_route_table_find(const struct mq_route_table *table, const char *broker)
{
	return mq_buf_find(&table->entries, sizeof(struct mq_route_entry),
	    compare_name, broker);
}

struct mq_node *
mq_node_find(const struct mq_route *route, const char *address)
{
	for (size_t i = 0; i < mq_node_count(route); i++)
		if (strcmp(mq_node_at(route, i)->address, address) == 0)
			return mq_node_at(route, i);
	return NULL;
}

/* The ends of the logs are not compared, or the replicas would keep changing
 * places. */
int
mq_node_order(const void *first, const void *second)
{
	const struct mq_node *const a = first, *const b = second;
	const int orders[] = { mq_order(b->term, a->term),
		mq_order(a->silent, b->silent),
		mq_order(b->primary, a->primary),
		mq_order(b->epoch, a->epoch) };

	for (size_t i = 0; i < MQ_COUNT(orders); i++)
		if (orders[i] != 0)
			return orders[i];
	return strcmp(a->address, b->address);
}

void
mq_nodes_sort(struct mq_route *route)
{
	mq_buf_sort(&route->nodes, sizeof(struct mq_node), mq_node_order);
}

static struct mq_buf
copy_of(const struct mq_buf *buf)
{
	struct mq_buf copy = { 0 };

	if (buf->size > 0)
		mq_buf_add_bytes(&copy, mq_buf_bytes(buf));
	return copy;
}

struct mq_route_entry *
mq_route_table_add(struct mq_route_table *table,
    const struct mq_route_entry *entry)
{
	size_t index = mq_route_table_count(table);
	struct mq_route_entry *added;

	if (mq_buf_room(&table->entries, sizeof(*entry)) == NULL)
		return NULL;
	for (; index > 0 &&
	     compare_name(entry->route.broker,
		 mq_route_table_at(table, index - 1)) < 0;
	     index--)
		*mq_route_table_at(table, index) = *mq_route_table_at(table,
		    index - 1);
	table->entries.size += sizeof(*entry);
	added = mq_route_table_at(table, index);
	*added = *entry;
	added->route.nodes = copy_of(&entry->route.nodes);
	added->matched = copy_of(&entry->matched);
	return added;
}

int
mq_route_table_copy(struct mq_route_table *to,
    const struct mq_route_table *from, struct mq_error *e)
{
	struct mq_route_table copy = { .complete = from->complete };

	for (size_t i = 0; i < mq_route_table_count(from); i++)
		(void)mq_route_table_add(&copy, mq_route_table_at(from, i));
	if (mq_route_table_check(&copy, e) == -1) {
		mq_route_table_free(&copy);
		return -1;
	}
	mq_route_table_free(to);
	*to = copy;
	return 0;
}

int
mq_route_table_check(const struct mq_route_table *table, struct mq_error *e)
{
	for (size_t i = 0; i < mq_route_table_count(table); i++)
		if (mq_buf_check(&mq_route_table_at(table, i)->route.nodes,
			e) == -1 ||
		    mq_buf_check(&mq_route_table_at(table, i)->matched, e) ==
			-1)
			return -1;
	return mq_buf_check(&table->entries, e);
}

void
mq_route_table_free(struct mq_route_table *table)
{
	for (size_t i = 0; i < mq_route_table_count(table); i++) {
		mq_buf_free(&mq_route_table_at(table, i)->route.nodes);
		mq_buf_free(&mq_route_table_at(table, i)->matched);
	}
	mq_buf_free(&table->entries);
	table->complete = false;
}

static uint64_t
digest_of(uint64_t before, const void *data, size_t size)
{
	return crc64_ecma_refl(before, data, size);
}

uint64_t
mq_list_digest(struct mq_bytes list)
{
	return mq_max(digest_of(0, list.data, list.size), 1);
}

uint64_t
mq_route_table_digest(const struct mq_route_table *table)
{
	uint64_t sum = 1 + (uint64_t)table->complete;

	for (size_t i = 0; i < mq_route_table_count(table); i++) {
		const struct mq_route_entry *const entry =
		    mq_route_table_at(table, i);
		const struct mq_route *const route = &entry->route;
		const uint64_t facts[] = { entry->term, entry->retired,
			entry->listed, entry->topics > 0 };

		sum = digest_of(sum, route->broker, strlen(route->broker) + 1);
		sum = digest_of(sum, &route->store_id, sizeof(route->store_id));
		sum = digest_of(sum, facts, sizeof(facts));
		for (size_t j = 0; j < mq_node_count(route); j++) {
			const struct mq_node *const n = mq_node_at(route, j);
			const uint64_t state[] = { n->primary, n->silent,
				n->term, n->epoch };

			sum = digest_of(sum, n->address,
			    strlen(n->address) + 1);
			sum = digest_of(sum, state, sizeof(state));
		}
	}
	return mq_max(sum, 1);
}

static void
code_broker(struct mq_codec *c, char name[MQ_NAME_MAX + 1])
{
	mq_code_array(c, name, MQ_NAME_MAX + 1);
	c->in.bad |= mq_name_problem(mq_bytes_of(name)) != NULL;
}

static void
code_node(struct mq_codec *c, struct mq_node *node)
{
	mq_code_array(c, node->address, sizeof(node->address));
	node->primary = mq_code_bool(c, node->primary);
	node->silent = mq_code_bool(c, node->silent);
	node->term = mq_code_u64(c, node->term);
	node->epoch = mq_code_u64(c, node->epoch);
	node->end = mq_code_u64(c, node->end);
	mq_code_room(c);
}

static void
code_nodes(struct mq_codec *c, struct mq_route *route, bool local)
{
	const uint64_t count = mq_code_up_to(c, mq_node_count(route),
	    MQ_NODES_MAX);

	for (size_t i = 0; c->out != NULL && i < count; i++)
		code_node(c, mq_node_at(route, i));
	for (size_t i = 0; c->out == NULL && i < count && !c->in.bad; i++) {
		struct mq_node node = { 0 };

		code_node(c, &node);
		if (!c->in.bad && mq_is_node_address(node.address) &&
		    (local || mq_after_scheme(node.address, "unix:") == NULL) &&
		    mq_node_find(route, node.address) == NULL)
			mq_buf_add(&route->nodes, &node, sizeof(node));
	}
	mq_nodes_sort(route);
}

static void
code_route_entry(struct mq_codec *c, struct mq_route_entry *entry, bool local)
{
	code_broker(c, entry->route.broker);
	mq_code_id(c, &entry->route.store_id);
	entry->term = mq_code_u64(c, entry->term);
	entry->retired = mq_code_bool(c, entry->retired);
	entry->listed = mq_code_bool(c, entry->listed);
	entry->topics = mq_code_u64(c, entry->topics);
	entry->queues = mq_code_u64(c, entry->queues);
	code_nodes(c, &entry->route, local);
	mq_code_room(c);
}

void
mq_code_route_table(struct mq_codec *c, struct mq_route_table *table,
    bool local)
{
	struct mq_error ignored;
	uint64_t count;

	table->complete = mq_code_bool(c, table->complete);
	count = mq_code_up_to(c, mq_route_table_count(table), MQ_BROKERS_MAX);
	for (size_t i = 0; c->out != NULL && i < count; i++)
		code_route_entry(c, mq_route_table_at(table, i), local);
	for (size_t i = 0; c->out == NULL && i < count && !c->in.bad; i++) {
		struct mq_route_entry entry = { 0 };

		code_route_entry(c, &entry, local);
		c->in.bad |= entry.route.nodes.failed ||
		    mq_route_table_find(table, entry.route.broker) != NULL;
		if (!c->in.bad)
			(void)mq_route_table_add(table, &entry);
		mq_buf_free(&entry.route.nodes);
	}
	c->in.bad |= mq_route_table_check(table, &ignored) == -1;
}

void
mq_code_heartbeat(struct mq_codec *c, struct mq_heartbeat *heartbeat)
{
	heartbeat->broker = mq_code_name(c, heartbeat->broker);
	mq_code_id(c, &heartbeat->store_id);
	code_node(c, &heartbeat->node);
	heartbeat->digest = mq_code_u64(c, heartbeat->digest);
	heartbeat->list = mq_code_bytes(c, heartbeat->list);
}

void
mq_code_holder(struct mq_codec *c, struct mq_topic_holder *holder)
{
	code_broker(c, holder->broker);
	holder->topics = mq_code_u64(c, holder->topics);
	holder->queues = mq_code_u64(c, holder->queues);
	mq_code_room(c);
}
