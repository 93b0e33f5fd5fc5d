#include "failover/candidates.h"

#include <bsd/string.h>

#include "cluster/route/route_table.h"

bool
mq_candidate_is_intact(const struct mq_etcd_state *state,
    const struct mq_candidate *node)
{
	const struct mq_in_sync_entry *const entry = node == NULL ?
	    NULL :
	    mq_in_sync_find(&state->group, node->name);

	return entry != NULL && entry->election_incarnation != 0 &&
	    entry->election_incarnation == node->candidacy.election_incarnation;
}

static bool
is_willing(const struct mq_candidate *node)
{
	return !node->learner && !node->abstains;
}

bool
mq_candidate_is_eligible(const struct mq_etcd_state *state,
    const struct mq_candidate *node)
{
	return mq_candidate_is_intact(state, node) && is_willing(node);
}

const struct mq_candidate *
mq_candidates_incumbent(const struct mq_etcd_state *state)
{
	const struct mq_candidate *const node = mq_etcd_state_node(state,
	    state->group.primary);

	return mq_candidate_is_eligible(state, node) ? node : NULL;
}

static enum mq_health_level
level_of(const struct mq_etcd_state *state, const struct mq_candidate *node)
{
	return mq_etcd_state_health(state, node->name)->level;
}

/* Is the node eligible, with no other eligible node in better health? */
static bool
is_healthiest(const struct mq_etcd_state *state,
    const struct mq_candidate *node)
{
	if (!mq_candidate_is_eligible(state, node))
		return false;
	for (size_t i = 0; i < state->count; i++)
		if (mq_candidate_is_eligible(state, &state->nodes[i]) &&
		    level_of(state, &state->nodes[i]) < level_of(state, node))
			return false;
	return true;
}

static size_t
count_members_with_room(const struct mq_etcd_state *state)
{
	size_t count = 0;

	for (size_t i = 0; i < state->count; i++)
		count += mq_candidate_is_intact(state, &state->nodes[i]) &&
		    level_of(state, &state->nodes[i]) != MQ_FULL;
	return count;
}

/* A primary with a full disk still serves consumers, who free its space.  So it
 * is replaced only if the group could then accept writes, and only by a node
 * with much more space, because disks of equal size fill up together. */
bool
mq_candidate_may_replace(const struct mq_etcd_state *state,
    const struct mq_candidate *node, bool needs_replica, bool overdue)
{
	const struct mq_health *const primary = mq_etcd_state_health(state,
	    state->group.primary);
	const struct mq_health *own;

	if (primary->level <= MQ_SUSPECT || !is_healthiest(state, node))
		return false;
	own = mq_etcd_state_health(state, node->name);
	if (own->level != MQ_HEALTHY)
		return primary->level >= MQ_UNSERVED &&
		    own->level < MQ_UNSERVED &&
		    (own->level != MQ_SUSPECT || overdue);
	return primary->level != MQ_FULL ||
	    (own->room / 2 > primary->room &&
		(!needs_replica || count_members_with_room(state) > 1));
}

bool
mq_candidate_is_foreign(const struct mq_etcd_state *state,
    const struct mq_candidate *node)
{
	return state->group.revision != 0 && node->candidacy.end > 0 &&
	    !mq_same_store(&node->candidacy.store_id, &state->group.store_id);
}

bool
mq_candidate_is_rival(const struct mq_etcd_state *state,
    const struct mq_candidate *node)
{
	return state->group.revision != 0 && node->candidacy.term > 0 &&
	    !mq_same_store(&node->candidacy.store_id, &state->group.store_id);
}

const struct mq_candidate *
mq_candidates_rival(const struct mq_etcd_state *state)
{
	for (size_t i = 0; i < state->count; i++)
		if (mq_candidate_is_rival(state, &state->nodes[i]) &&
		    !mq_same_store(&state->nodes[i].candidacy.store_id,
			&state->group.replaced_id))
			return &state->nodes[i];
	return NULL;
}

/* Does the node have a complete log that could be the group's? */
static bool
has_usable_log(const struct mq_etcd_state *state,
    const struct mq_candidate *node)
{
	return node->candidacy.election_incarnation != 0 &&
	    node->candidacy.complete &&
	    (state->group.revision == 0 ?
		    !node->learner :
		    memcmp(&node->candidacy.store_id, &state->group.store_id,
			sizeof(struct mq_id)) == 0);
}

static bool
is_ahead(const struct mq_etcd_state *state, const struct mq_candidate *a,
    const struct mq_candidate *b)
{
	if (a->candidacy.term != b->candidacy.term)
		return a->candidacy.term > b->candidacy.term;
	if (a->candidacy.end != b->candidacy.end)
		return a->candidacy.end > b->candidacy.end;
	if (is_willing(a) != is_willing(b))
		return is_willing(a);
	if (level_of(state, a) != level_of(state, b))
		return level_of(state, a) < level_of(state, b);
	return strcmp(a->name, b->name) < 0;
}

/* Find the node with the most advanced log among the members, or among all
 * nodes if the group has no record yet.  Returns NULL if one of them has not
 * yet reported its log, or if none has a usable log. */
static const struct mq_candidate *
find_longest(const struct mq_etcd_state *state, struct mq_error *why)
{
	const struct mq_candidate *best = NULL;

	for (size_t i = 0; i < state->count; i++) {
		const struct mq_candidate *const node = &state->nodes[i];

		if (state->group.revision != 0 &&
		    mq_in_sync_find(&state->group, node->name) == NULL)
			continue;
		if (node->at_rest_for != state->group.revision)
			return NULL;
		if (has_usable_log(state, node) &&
		    (best == NULL || is_ahead(state, node, best)))
			best = node;
	}
	if (best == NULL)
		(void)mq_refuse(why, EX_TEMPFAIL,
		    "no node that could be elected has a whole log");
	return best;
}

/* Is every member running and known to have possibly lost data?  If not, one of
 * them may hold writes that the others lack, and *why names it. */
static bool
have_all_lost_data(const struct mq_etcd_state *state, struct mq_error *why)
{
	for (size_t i = 0; i < state->group.count; i++) {
		const char *const name = state->group.set[i].name;
		const struct mq_candidate *const node =
		    mq_etcd_state_node(state, name);

		if (node == NULL || mq_candidate_is_intact(state, node)) {
			(void)mq_refuse(why, EX_TEMPFAIL,
			    "%s may hold writes that no other has, and %s",
			    name,
			    node == NULL      ? "is not running" :
				node->learner ? "is a learner" :
						"declines the office");
			return false;
		}
	}
	return true;
}

bool
mq_candidate_may_lead(const struct mq_etcd_state *state,
    const struct mq_candidate *node, struct mq_error *why)
{
	const struct mq_candidate *const rival = mq_candidates_rival(state);

	why->status = 0;
	for (size_t i = 0; i < state->count; i++)
		if (mq_candidate_is_eligible(state, &state->nodes[i]))
			return is_healthiest(state, node);
	if (have_all_lost_data(state, why) &&
	    find_longest(state, why) == node && node != NULL &&
	    is_willing(node))
		return true;
	if (rival != NULL && why->status != 0)
		mq_error_suffix(why,
		    "; %s holds the data of an earlier group, which mq-elect --switch-to %s --force brings back",
		    rival->name, rival->name);
	return false;
}

/* The other members stay in the in-sync set until the winner has flushed its
 * log. */
struct mq_group_record
mq_candidate_next_record(const struct mq_etcd_state *state,
    const struct mq_candidate *node)
{
	struct mq_group_record next = state->group;

	for (size_t i = 0; i < state->count; i++)
		next.term = mq_max(next.term,
		    mq_max(state->nodes[i].candidacy.term,
			state->nodes[i].candidacy.leader_term));
	next.term++;
	next.store_id = node->candidacy.store_id;
	(void)strlcpy(next.primary, node->name, sizeof(next.primary));
	mq_in_sync_put(&next, node->name, node->candidacy.election_incarnation);
	return next;
}
