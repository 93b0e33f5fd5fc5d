/* A name server may have just started, or be cut off from some brokers.  So
 * what it lacks proves nothing: a group is dropped when it has been retired,
 * and a term never goes back.  Only two things overrule what is known: a
 * cluster of other stores at the same URL, and time. */
#include "cluster/route/routes_internal.h"

/* What no name server has agreed with for so long gives way. */
#define MEMORY_US (24 * 3600 * MQ_SECOND)

/* So that the cache is not written for this alone at each answer. */
#define CONFIRM_US (3600 * MQ_SECOND)

static bool
has_store_of(const struct mq_dossier *a, const struct mq_dossier *b)
{
	return a != NULL &&
	    mq_same_store(&a->route.store_id, &b->route.store_id);
}

bool
mq_atlas_is_foreign(const struct mq_atlas *known, const struct mq_atlas *answer)
{
	bool any = false;

	for (size_t i = 0; i < mq_atlas_count(answer); i++) {
		const struct mq_dossier *const said = mq_atlas_at(answer, i);

		if (said->retired)
			continue;
		if (has_store_of(mq_atlas_find(known, said->route.broker),
			said))
			return false;
		any = true;
	}
	return any;
}

/* Of two accounts of a node, the later term, and then the one that hears it. */
static void
add_nodes(struct mq_dossier *to, const struct mq_dossier *from)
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
add_topics(struct mq_dossier *to, const struct mq_dossier *from)
{
	if (to->listed)
		return;
	to->listed = from->listed;
	to->topics = from->topics;
	to->queues = from->queues;
}

/* Where name servers disagree on a group's store, the one that is known wins;
 * and only one that is complete can put another in its place. */
static void
add_answer(struct mq_atlas *next, const struct mq_atlas *known,
    const struct mq_atlas *answer, bool familiar)
{
	for (size_t i = 0; i < mq_atlas_count(answer); i++) {
		const struct mq_dossier *const said = mq_atlas_at(answer, i);
		const struct mq_dossier *const old = mq_atlas_find(known,
		    said->route.broker);
		struct mq_dossier *const dossier = mq_atlas_find(next,
		    said->route.broker);

		if (said->retired || familiar != has_store_of(old, said) ||
		    (!familiar && old != NULL && !answer->complete))
			continue;
		if (dossier == NULL && mq_atlas_count(next) < MQ_BROKERS_MAX) {
			(void)mq_atlas_add(next, said);
		} else if (has_store_of(dossier, said)) {
			add_nodes(dossier, said);
			add_topics(dossier, said);
		}
	}
}

static bool
is_recent(const struct mq_dossier *dossier, int64_t period_us, int64_t wall_us)
{
	return dossier->confirmed_us <= wall_us + MQ_CLOCK_SLACK_US &&
	    dossier->confirmed_us > wall_us - period_us;
}

static void
silence(struct mq_route *route, size_t first)
{
	for (size_t i = first; i < mq_node_count(route); i++)
		mq_node_at(route, i)->silent = true;
}

/* Nodes that go unmentioned are kept for as long as they could be needed. */
static void
inherit(struct mq_dossier *dossier, const struct mq_dossier *old, bool complete,
    int64_t wall_us)
{
	const size_t mentioned = mq_node_count(&dossier->route);
	const bool behind = dossier->term < old->term &&
	    (!complete || is_recent(old, MEMORY_US, wall_us));

	mq_nodes_sort(&dossier->route);
	if (behind || !complete || !mq_route_is_live(&dossier->route))
		for (size_t i = 0; i < mq_node_count(&old->route); i++) {
			const struct mq_node *const node =
			    mq_node_at(&old->route, i);
			struct mq_node *const same =
			    mq_node_find(&dossier->route, node->address);

			if (same == NULL)
				mq_buf_add(&dossier->route.nodes, node,
				    sizeof(*node));
			else if (behind && same->term < node->term)
				*same = *node;
		}
	if (complete)
		silence(&dossier->route, mentioned);
	if (behind)
		dossier->term = old->term;
	if (behind || is_recent(old, CONFIRM_US, wall_us))
		dossier->confirmed_us = old->confirmed_us;
	add_topics(dossier, old);
	if (old->held.size > 0)
		mq_buf_add_bytes(&dossier->held, mq_buf_bytes(&old->held));
}

static bool
is_gone(const struct mq_dossier *old, const struct mq_atlas *const *answers,
    size_t count)
{
	for (size_t i = 0; i < count; i++) {
		const struct mq_dossier *const said = mq_atlas_find(answers[i],
		    old->route.broker);

		if (said != NULL && said->retired)
			return true;
	}
	return false;
}

static void
settle(struct mq_dossier *dossier)
{
	struct mq_route *const route = &dossier->route;

	for (size_t i = 0; i < mq_node_count(route); i++)
		mq_node_at(route, i)->primary &= mq_node_at(route, i)->term >=
		    dossier->term;
	mq_nodes_sort(route);
	route->nodes.size = (size_t)mq_min(route->nodes.size,
	    MQ_NODES_MAX * sizeof(struct mq_node));
}

int
mq_atlas_merge(struct mq_atlas *known, const struct mq_atlas *const *answers,
    size_t count, int64_t wall_us, struct mq_error *e)
{
	struct mq_atlas next = { 0 };
	bool complete = false, foreign;

	for (size_t i = 0; i < count; i++) {
		complete |= answers[i]->complete;
		add_answer(&next, known, answers[i], true);
	}
	for (size_t i = 0; i < count; i++)
		add_answer(&next, known, answers[i], false);
	for (size_t i = 0; i < mq_atlas_count(&next); i++)
		mq_atlas_at(&next, i)->confirmed_us = wall_us;
	foreign = complete && mq_atlas_is_foreign(known, &next);
	for (size_t i = 0; !foreign && i < mq_atlas_count(known); i++) {
		const struct mq_dossier *const old = mq_atlas_at(known, i);
		struct mq_dossier *dossier = mq_atlas_find(&next,
		    old->route.broker);

		if (has_store_of(dossier, old))
			inherit(dossier, old, complete, wall_us);
		else if (dossier == NULL && !is_gone(old, answers, count) &&
		    (!complete || is_recent(old, MEMORY_US, wall_us)) &&
		    mq_atlas_count(&next) < MQ_BROKERS_MAX &&
		    (dossier = mq_atlas_add(&next, old)) != NULL && complete)
			silence(&dossier->route, 0);
	}
	for (size_t i = 0; i < mq_atlas_count(&next); i++)
		settle(mq_atlas_at(&next, i));
	if (mq_atlas_check(&next, e) == -1) {
		mq_atlas_free(&next);
		return -1;
	}
	next.complete = known->complete || complete;
	mq_atlas_free(known);
	*known = next;
	return 0;
}
