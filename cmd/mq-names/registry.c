#include "registry.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/text.h"
#include "cluster/route/name_servers.h"
#include "cluster/route/node_address.h"
#include "cluster/route/topic_list.h"

struct member {
	struct mq_node node; /* as the node reports it */
	struct mq_id store_id;
	int64_t silent_us; /* when it turns silent, without another heartbeat */
	uint64_t ticket;
};

struct group {
	char broker[MQ_NAME_MAX + 1];
	struct mq_id store_id;

	/* A different store that one of the nodes now replicates. */
	struct mq_id copied_id;

	/* Some node has data; until then the store id may change. */
	bool written;

	uint64_t term;
	int64_t silent_us; /* when its last node turns silent */

	uint64_t digest; /* of its list of topics; 0 if there is none */

	/* Of the log that the list was made from. */
	uint64_t list_term, list_end;

	struct mq_buf list;
	uint64_t topics, queues;

	size_t member_count; /* 0 once the group is retired */
};

struct mq_registry {
	pthread_mutex_t lock;
	int64_t complete_us;
	size_t group_count;
	struct group groups[MQ_BROKERS_MAX];
	struct member members[MQ_BROKERS_MAX][MQ_NODES_MAX];
};

int
mq_registry_open(struct mq_registry **opened, int64_t warm_up_us,
    int64_t now_us, struct mq_error *e)
{
	struct mq_registry *const r = calloc(1, sizeof(*r));

	if (r == NULL)
		return mq_fail(e, errno, "make the table of routes");
	r->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	r->complete_us = now_us + warm_up_us;
	*opened = r;
	return 0;
}

void
mq_registry_close(struct mq_registry *r)
{
	for (size_t i = 0; r != NULL && i < r->group_count; i++)
		mq_buf_free(&r->groups[i].list);
	free(r);
}

static void
lock(struct mq_registry *r)
{
	(void)pthread_mutex_lock(&r->lock);
}

static void
unlock(struct mq_registry *r)
{
	(void)pthread_mutex_unlock(&r->lock);
}

static struct member *
members_of(struct mq_registry *r, const struct group *g)
{
	return r->members[g - r->groups];
}

static bool
is_retired(const struct group *g, int64_t now_us)
{
	return g->member_count == 0 ||
	    (g->digest != 0 && g->topics == 0 &&
		now_us >= g->silent_us + MQ_ABSENCE_US);
}

static struct group *
find_group(struct mq_registry *r, const char *broker)
{
	for (size_t i = 0; i < r->group_count; i++)
		if (strcmp(r->groups[i].broker, broker) == 0)
			return &r->groups[i];
	return NULL;
}

static void
drop_list(struct group *g)
{
	g->digest = g->topics = g->queues = 0;
	mq_buf_free(&g->list);
}

/* Reset g to an empty group with this name.  If g is NULL, use a free or
 * retired slot.  Returns the group, or NULL if the table is full. */
static struct group *
reset_group(struct mq_registry *r, struct group *g, const char *broker,
    int64_t now_us, struct mq_error *e)
{
	if (g == NULL && r->group_count < MQ_BROKERS_MAX)
		g = &r->groups[r->group_count++];
	for (size_t i = 0; g == NULL && i < r->group_count; i++)
		if (is_retired(&r->groups[i], now_us))
			g = &r->groups[i];
	if (g == NULL) {
		mq_error_set(e, EX_CONFIG, 0,
		    "a cluster has at most %d broker groups", MQ_BROKERS_MAX);
		return NULL;
	}
	drop_list(g);
	*g = (struct group){ .member_count = 0 };
	(void)strlcpy(g->broker, broker, sizeof(g->broker));
	return g;
}

/* Return a node as clients should see it.  A node whose store has a different
 * id is a future replica, even if it claims to be the primary. */
static struct mq_node
node_of(const struct group *g, const struct member *m, int64_t now_us)
{
	struct mq_node node = m->node;

	node.silent = now_us >= m->silent_us;
	node.primary &= !g->written ||
	    mq_same_store(&m->store_id, &g->store_id);
	return node;
}

static const struct member *
leader_of(struct mq_registry *r, const struct group *g, int64_t now_us)
{
	const struct member *const all = members_of(r, g), *leader = all;
	struct mq_node best = node_of(g, leader, now_us);

	for (size_t i = 1; i < g->member_count; i++) {
		const struct mq_node node = node_of(g, &all[i], now_us);

		if (mq_node_order(&node, &best) < 0) {
			best = node;
			leader = &all[i];
		}
	}
	return leader;
}

static bool
is_later_store(const struct group *g, const struct mq_heartbeat *heartbeat)
{
	return g->written && heartbeat->node.term > g->term &&
	    heartbeat->node.end > 0 &&
	    !mq_same_store(&g->store_id, &heartbeat->store_id);
}

static void
record_copied_store(struct mq_registry *r, struct group *g,
    const struct mq_heartbeat *heartbeat)
{
	if (heartbeat->node.primary || !is_later_store(g, heartbeat))
		return;
	for (size_t i = 0; i < g->member_count; i++)
		if (strcmp(members_of(r, g)[i].node.address,
			heartbeat->node.address) == 0)
			g->copied_id = heartbeat->store_id;
}

/* Has mq-elect --force given the group another store?  Only a primary of a
 * later term is evidence, since a node may have been given the wrong store by
 * mistake.  It is believed at once if the group has no topics to lose.
 * Otherwise the group must have no live primary, and one of its nodes must have
 * replicated that store. */
static bool
is_displaced(struct mq_registry *r, const struct group *g,
    const struct mq_heartbeat *heartbeat, int64_t now_us)
{
	if (!heartbeat->node.primary || !is_later_store(g, heartbeat))
		return false;
	if (g->digest != 0 && g->topics == 0)
		return true;
	for (size_t i = 0; i < g->member_count; i++) {
		const struct mq_node node = node_of(g, &members_of(r, g)[i],
		    now_us);

		if (node.primary && !node.silent)
			return false;
	}
	return mq_same_store(&g->copied_id, &heartbeat->store_id);
}

/* Refuse a heartbeat whose store belongs to another group, or whose group has
 * another store.  A dead group keeps its name, or the first stray store to use
 * that name would receive its keys. */
static int
check_store(struct mq_registry *r, const struct group *own,
    const struct mq_heartbeat *heartbeat, int64_t now_us, struct mq_error *e)
{
	char id[2 * MQ_ID_SIZE + 1];

	for (size_t i = 0; i < r->group_count; i++) {
		const struct group *const g = &r->groups[i];

		if (g != own &&
		    mq_same_store(&g->store_id, &heartbeat->store_id) &&
		    !is_retired(g, now_us))
			return mq_refuse(e, EX_CONFIG,
			    "this store is already that of broker group %s; to rename it, stop its nodes and run mq-names --forget %s",
			    g->broker, g->broker);
	}
	if (own == NULL || is_retired(own, now_us) || !own->written ||
	    heartbeat->node.end == 0 ||
	    mq_same_store(&own->store_id, &heartbeat->store_id) ||
	    is_displaced(r, own, heartbeat, now_us))
		return 0;
	mq_hex_format(mq_bytes_at(&own->store_id, sizeof(own->store_id)), id);
	return mq_refuse(e, EX_CONFIG,
	    "broker group %s has another store, %s; make this a replica of that, or if that is gone for good, run mq-names --forget %s",
	    own->broker, id, own->broker);
}

/* Find or allocate the entry for a node.  In a full group, the node that has
 * been silent longest is replaced. */
static struct member *
member_slot(struct mq_registry *r, struct group *g, const char *address,
    int64_t now_us, struct mq_error *e)
{
	struct member *const all = members_of(r, g), *oldest = all;

	for (size_t i = 0; i < g->member_count; i++) {
		if (strcmp(all[i].node.address, address) == 0)
			return &all[i];
		if (all[i].silent_us < oldest->silent_us)
			oldest = &all[i];
	}
	if (g->member_count < MQ_NODES_MAX)
		return &all[g->member_count++];
	if (now_us >= oldest->silent_us)
		return oldest;
	mq_error_set(e, EX_CONFIG, 0, "a broker group has at most %d nodes",
	    MQ_NODES_MAX);
	return NULL;
}

static void
drop_absent(struct mq_registry *r, struct group *g, int64_t now_us)
{
	struct member *const all = members_of(r, g);

	for (size_t i = g->member_count; i-- > 0;)
		if (now_us >= all[i].silent_us + MQ_ABSENCE_US)
			all[i] = all[--g->member_count];
}

/* Update the group's list of topics from the primary or, failing that, from a
 * replica.  A replica that is behind is ignored, since a dead group would then
 * lose some of its topics.  Returns 1 if the node must send its list. */
static int
update_list(struct group *g, const struct mq_heartbeat *heartbeat,
    const struct mq_topic_holder *counts, struct mq_error *e)
{
	const struct mq_node *const node = &heartbeat->node;

	if (g->digest != 0 && !node->primary && node->term <= g->list_term &&
	    node->end <= g->list_end)
		return 0;
	if (heartbeat->digest != g->digest) {
		if (heartbeat->digest != 0 && heartbeat->list.data == NULL)
			return 1;
		drop_list(g);
		if (heartbeat->digest == 0)
			return 0;
		mq_buf_add_bytes(&g->list, heartbeat->list);
		if (mq_buf_check(&g->list, e) == -1)
			return -1;
		g->digest = heartbeat->digest;
		g->topics = counts->topics;
		g->queues = counts->queues;
	}
	g->list_term = node->term;
	g->list_end = node->end;
	return 0;
}

static int
apply_heartbeat(struct mq_registry *r, const struct mq_heartbeat *heartbeat,
    uint64_t ticket, const struct mq_topic_holder *counts, int64_t now_us,
    struct mq_error *e)
{
	struct group *g = find_group(r, heartbeat->broker);
	const struct member *leader;
	struct member *m;
	bool leads;

	if (g != NULL)
		record_copied_store(r, g, heartbeat);
	if (check_store(r, g, heartbeat, now_us, e) == -1 ||
	    ((g == NULL || is_retired(g, now_us) ||
		 is_displaced(r, g, heartbeat, now_us)) &&
		(g = reset_group(r, g, heartbeat->broker, now_us, e)) ==
		    NULL) ||
	    (m = member_slot(r, g, heartbeat->node.address, now_us, e)) == NULL)
		return -1;
	g->silent_us = now_us + MQ_SILENCE_US;
	*m = (struct member){ heartbeat->node, heartbeat->store_id,
		g->silent_us, ticket };
	if (heartbeat->node.end == 0)
		m->node.term = m->node.epoch = 0;
	g->term = mq_max(g->term, m->node.term);
	leader = leader_of(r, g, now_us);
	if (!g->written)
		g->store_id = heartbeat->node.end > 0 ? m->store_id :
							leader->store_id;
	g->written |= heartbeat->node.end > 0;
	m->node.primary &= m->node.term == g->term;
	leads = leader == m && m->node.term == g->term &&
	    mq_same_store(&m->store_id, &g->store_id);
	if (leads && m->node.primary)
		drop_absent(r, g, now_us);
	return leads ? update_list(g, heartbeat, counts, e) : 0;
}

int
mq_registry_heartbeat(struct mq_registry *r,
    const struct mq_heartbeat *heartbeat, uint64_t ticket, int64_t now_us,
    struct mq_error *e)
{
	struct mq_topic_holder counts = { .topics = 0 };
	int rc;

	if (mq_name_check("broker", heartbeat->broker, e) == -1)
		return -1;
	if (!mq_is_node_address(heartbeat->node.address))
		return mq_refuse(e, EX_USAGE,
		    "a node's address is tcp://HOST:PORT, tls://HOST:PORT or unix:/PATH");
	if (heartbeat->list.size > MQ_TOPIC_LIST_MAX)
		return mq_refuse(e, EX_DATAERR,
		    "the list of topics is longer than %zu MiB",
		    MQ_TOPIC_LIST_MAX / MQ_MIB);
	if (heartbeat->list.data != NULL &&
	    !mq_topic_list_check(heartbeat->list, &counts))
		return mq_refuse(e, EX_DATAERR,
		    "the list of topics is malformed");
	lock(r);
	rc = apply_heartbeat(r, heartbeat, ticket, &counts, now_us, e);
	unlock(r);
	return rc;
}

void
mq_registry_disconnect(struct mq_registry *r, const char *broker,
    uint64_t ticket, int64_t now_us)
{
	struct group *g;

	lock(r);
	g = find_group(r, broker);
	for (size_t i = 0; g != NULL && i < g->member_count; i++) {
		struct member *const m = &members_of(r, g)[i];

		if (m->ticket == ticket)
			m->silent_us = mq_sooner(m->silent_us, now_us);
	}
	unlock(r);
}

int
mq_registry_retire(struct mq_registry *r, const char *broker, int64_t now_us,
    struct mq_error *e)
{
	struct group *g;
	int rc = 0;

	if (mq_name_check("broker", broker, e) == -1)
		return -1;
	lock(r);
	g = find_group(r, broker);
	for (size_t i = 0; g != NULL && i < g->member_count; i++)
		if (now_us < members_of(r, g)[i].silent_us)
			rc = mq_refuse(e, EX_TEMPFAIL,
			    "broker group %s still has a node, %s; stop it first",
			    broker, members_of(r, g)[i].node.address);
	if (rc == 0 && reset_group(r, g, broker, now_us, e) == NULL)
		rc = -1;
	unlock(r);
	return rc;
}

static void
add_route_entry(struct mq_registry *r, const struct group *g,
    struct mq_route_table *table, int64_t now_us)
{
	struct mq_route_entry entry = { .route.store_id = g->store_id,
		.term = g->term,
		.retired = is_retired(g, now_us),
		.listed = g->digest != 0,
		.topics = g->topics,
		.queues = g->queues };
	struct mq_route_entry *added;

	memcpy(entry.route.broker, g->broker, sizeof(g->broker));
	if ((added = mq_route_table_add(table, &entry)) == NULL ||
	    entry.retired)
		return;
	for (size_t i = 0; i < g->member_count; i++) {
		const struct mq_node node = node_of(g, &members_of(r, g)[i],
		    now_us);

		mq_buf_add(&added->route.nodes, &node, sizeof(node));
	}
	mq_nodes_sort(&added->route);
}

int
mq_registry_read(struct mq_registry *r, struct mq_route_table *table,
    int64_t now_us, struct mq_error *e)
{
	lock(r);
	table->complete = now_us >= r->complete_us;
	for (size_t i = 0; i < r->group_count; i++)
		add_route_entry(r, &r->groups[i], table, now_us);
	unlock(r);
	return mq_route_table_check(table, e);
}

/* Copy the name of the group at this index, and the lines of its list that may
 * match.  Returns false if the index is past the end. */
static bool
copy_group_topics(struct mq_registry *r, size_t index, const char *topic,
    struct mq_topic_holder *holder, struct mq_buf *lines)
{
	bool exists;

	lock(r);
	if ((exists = index < r->group_count)) {
		const struct group *const g = &r->groups[index];

		memcpy(holder->broker, g->broker, sizeof(g->broker));
		lines->size = 0;
		mq_buf_add_bytes(lines,
		    mq_topic_list_narrow(mq_buf_bytes(&g->list), topic));
	}
	unlock(r);
	return exists;
}

/* Matching a glob can be slow, so it is done on a copy, with no lock held. */
int
mq_registry_holders(struct mq_registry *r, const char *topic,
    const struct mq_rights_check *rights, struct mq_buf *holders,
    struct mq_error *e)
{
	struct mq_topic_holder holder = { .topics = 0 };
	struct mq_buf lines = { 0 };

	for (size_t i = 0; copy_group_topics(r, i, topic, &holder, &lines);
	     i++) {
		mq_topic_list_match(mq_buf_bytes(&lines), topic, rights,
		    &holder);
		if (holder.topics > 0)
			mq_buf_add(holders, &holder, sizeof(holder));
		holder = (struct mq_topic_holder){ .topics = 0 };
	}
	holders->failed |= lines.failed;
	mq_buf_free(&lines);
	return mq_buf_check(holders, e);
}
