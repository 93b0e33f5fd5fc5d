/* Merging the name servers' answers into a client's route table.
 *
 * A name server may have just started, or be cut off from some brokers, so
 * something missing from its answer proves nothing.  A broker group is dropped
 * when a server says that it is retired, and a term never decreases.  There are
 * two exceptions: the URL now leads to a cluster with entirely different
 * stores, or no name server has confirmed the information for MEMORY_US. */
#include "cluster/route/routes_internal.h"

/* Information that no name server has confirmed for this long is dropped. */
#define MEMORY_US (24 * 3600 * MQ_SECOND)

/* Update the time of confirmation only this often, so that not every answer
 * causes a write to the cache. */
#define CONFIRM_US (3600 * MQ_SECOND)

static bool
has_store_of(const struct mq_route_entry *a, const struct mq_route_entry *b)
{
	return a != NULL &&
	    mq_same_store(&a->route.store_id, &b->route.store_id);
}

bool
mq_route_table_is_foreign(const struct mq_route_table *known,
    const struct mq_route_table *answer)
{
	bool any = false;

	for (size_t i = 0; i < mq_route_table_count(answer); i++) {
		const struct mq_route_entry *const reported =
		    mq_route_table_at(answer, i);

		if (reported->retired)
			continue;
		if (has_store_of(mq_route_table_find(known,
				     reported->route.broker),
			reported))
			return false;
		any = true;
	}
	return any;
}

/* Merge the nodes of two entries.  If both list a node, prefer the one with the
 * later term, and then the one in which the node is not silent. */
static void
add_nodes(struct mq_route_entry *to, const struct mq_route_entry *from)
{
	for (size_t i = 0; i < mq_node_count(&from->route); i++) {
		const struct mq_node *const node = mq_node_at(&from->route, i);
		struct mq_node *const same = mq_node_find(&to->route,
		    node->address);

		if (same == NULL)
			mq_buf_add(&to->route.nodes, node, sizeof(*node));
		else if (node->term > same->term ||
		    (node->term == same->term && same->silent && !node->silent))
			*same = *node;
	}
	to->term = mq_max(to->term, from->term);
}

static void
add_topics(struct mq_route_entry *to, const struct mq_route_entry *from)
{
	if (to->listed)
		return;
	to->listed = from->listed;
	to->topics = from->topics;
	to->queues = from->queues;
}

/* Add an answer's broker groups to next: with familiar, those whose store id
 * matches the known table, and otherwise the rest.  The familiar ones are added
 * first, so the known store wins when name servers disagree.  Only a complete
 * answer can replace a group's store. */
static void
add_answer(struct mq_route_table *next, const struct mq_route_table *known,
    const struct mq_route_table *answer, bool familiar)
{
	for (size_t i = 0; i < mq_route_table_count(answer); i++) {
		const struct mq_route_entry *const reported =
		    mq_route_table_at(answer, i);
		const struct mq_route_entry *const old =
		    mq_route_table_find(known, reported->route.broker);
		struct mq_route_entry *const entry = mq_route_table_find(next,
		    reported->route.broker);

		if (reported->retired ||
		    familiar != has_store_of(old, reported) ||
		    (!familiar && old != NULL && !answer->complete))
			continue;
		if (entry == NULL &&
		    mq_route_table_count(next) < MQ_BROKERS_MAX) {
			(void)mq_route_table_add(next, reported);
		} else if (has_store_of(entry, reported)) {
			add_nodes(entry, reported);
			add_topics(entry, reported);
		}
	}
}

static bool
is_recent(const struct mq_route_entry *entry, int64_t period_us,
    int64_t wall_us)
{
	return entry->confirmed_us <= wall_us + MQ_CLOCK_SLACK_US &&
	    entry->confirmed_us > wall_us - period_us;
}

static void
mark_silent(struct mq_route *route, size_t first)
{
	for (size_t i = first; i < mq_node_count(route); i++)
		mq_node_at(route, i)->silent = true;
}

/* Carry over what the old entry knew and the answers lack.  Nodes that the
 * answers do not mention are kept while they might be needed to find the
 * primary. */
static void
keep_old_knowledge(struct mq_route_entry *entry,
    const struct mq_route_entry *old, bool complete, int64_t wall_us)
{
	const size_t mentioned = mq_node_count(&entry->route);
	const bool behind = entry->term < old->term &&
	    (!complete || is_recent(old, MEMORY_US, wall_us));

	mq_nodes_sort(&entry->route);
	if (behind || !complete || !mq_route_is_live(&entry->route))
		for (size_t i = 0; i < mq_node_count(&old->route); i++) {
			const struct mq_node *const node =
			    mq_node_at(&old->route, i);
			struct mq_node *const same = mq_node_find(&entry->route,
			    node->address);

			if (same == NULL)
				mq_buf_add(&entry->route.nodes, node,
				    sizeof(*node));
			else if (behind && same->term < node->term)
				*same = *node;
		}
	if (complete)
		mark_silent(&entry->route, mentioned);
	if (behind)
		entry->term = old->term;
	if (behind || is_recent(old, CONFIRM_US, wall_us))
		entry->confirmed_us = old->confirmed_us;
	add_topics(entry, old);
	if (old->matched.size > 0)
		mq_buf_add_bytes(&entry->matched, mq_buf_bytes(&old->matched));
}

static bool
is_retired(const struct mq_route_entry *old,
    const struct mq_route_table *const *answers, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct mq_route_entry *const reported =
		    mq_route_table_find(answers[i], old->route.broker);

		if (reported != NULL && reported->retired)
			return true;
	}
	return false;
}

/* Clear the primary flag of nodes from earlier terms, sort the nodes, and limit
 * their number. */
static void
normalize_nodes(struct mq_route_entry *entry)
{
	struct mq_route *const route = &entry->route;

	for (size_t i = 0; i < mq_node_count(route); i++)
		mq_node_at(route, i)->primary &= mq_node_at(route, i)->term >=
		    entry->term;
	mq_nodes_sort(route);
	route->nodes.size = (size_t)mq_min(route->nodes.size,
	    MQ_NODES_MAX * sizeof(struct mq_node));
}

int
mq_route_table_merge(struct mq_route_table *known,
    const struct mq_route_table *const *answers, size_t count, int64_t wall_us,
    struct mq_error *e)
{
	struct mq_route_table next = { 0 };
	bool complete = false, foreign;

	for (size_t i = 0; i < count; i++) {
		complete |= answers[i]->complete;
		add_answer(&next, known, answers[i], true);
	}
	for (size_t i = 0; i < count; i++)
		add_answer(&next, known, answers[i], false);
	for (size_t i = 0; i < mq_route_table_count(&next); i++)
		mq_route_table_at(&next, i)->confirmed_us = wall_us;
	foreign = complete && mq_route_table_is_foreign(known, &next);
	for (size_t i = 0; !foreign && i < mq_route_table_count(known); i++) {
		const struct mq_route_entry *const old =
		    mq_route_table_at(known, i);
		struct mq_route_entry *entry = mq_route_table_find(&next,
		    old->route.broker);

		if (has_store_of(entry, old))
			keep_old_knowledge(entry, old, complete, wall_us);
		else if (entry == NULL && !is_retired(old, answers, count) &&
		    (!complete || is_recent(old, MEMORY_US, wall_us)) &&
		    mq_route_table_count(&next) < MQ_BROKERS_MAX &&
		    (entry = mq_route_table_add(&next, old)) != NULL &&
		    complete)
			mark_silent(&entry->route, 0);
	}
	for (size_t i = 0; i < mq_route_table_count(&next); i++)
		normalize_nodes(mq_route_table_at(&next, i));
	if (mq_route_table_check(&next, e) == -1) {
		mq_route_table_free(&next);
		return -1;
	}
	next.complete = known->complete || complete;
	mq_route_table_free(known);
	*known = next;
	return 0;
}
