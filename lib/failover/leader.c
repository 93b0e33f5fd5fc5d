/* Why failover loses no acknowledged write: writers wait for every node that
 * etcd might have in the in-sync set.  They start waiting for a new member
 * before it is recorded, and keep waiting for an old one until its removal is
 * recorded.  So any member that is elected has every acknowledged write.  And
 * once it stops following this primary, this primary can acknowledge nothing
 * more. */
#include "failover/leader.h"

#include <bsd/string.h>

#include "failover/candidates.h"
#include "store/replica/high_watermark.h"
#include "store/replica/replicas.h"

/* Before a handover, wait this long for the writes in progress to be
 * replicated. */
#define DRAIN_US (500 * MQ_MS)

/* The minimum time to reach a goal, which must be longer than a turn. */
#define JOIN_MIN_US (500 * MQ_MS)

/* The time that etcd may take to notice that a lease has expired. */
#define EXPIRY_US MQ_SECOND

struct turn {
	struct mq_leader *leader;
	struct mq_store *store;
	const struct mq_etcd_state *state;
	int64_t now_us;
	struct mq_group_record next;
	bool changed;
};

static bool
is_primary(const struct turn *t, const char *name)
{
	return strcmp(name, t->state->group.primary) == 0;
}

static bool
is_member(const struct turn *t, const char *name)
{
	return mq_in_sync_find(&t->state->group, name) != NULL;
}

static enum mq_health_level
level_of(const struct turn *t, const char *name)
{
	return mq_etcd_state_health(t->state, name)->level;
}

static int
swap_record(struct turn *t, struct mq_error *e)
{
	t->leader->doubtful_revision = t->state->group.revision;
	return mq_etcd_state_swap(t->state, &t->next, e) == -1 ? -1 : 1;
}

/* Make the store's list of awaited replicas match the in-sync set in etcd.
 * Call this only when no swap is in doubt. */
static int
apply_recorded_set(const struct turn *t, struct mq_error *e)
{
	const struct mq_group_record *const group = &t->state->group;
	const struct mq_election_state *const election =
	    &t->store->control->election;
	struct mq *const mq = t->leader->mq;

	for (size_t i = 0; i < group->count; i++)
		if (!is_primary(t, group->set[i].name) &&
		    mq_leadership_set_member_state(mq, group->set[i].name,
			MQ_RECORDED, e) == -1)
			return -1;
	for (size_t i = 0; i < MQ_REPLICAS_MAX; i++) {
		const struct mq_set_member *const member =
		    &election->members[i];

		if (member->status == MQ_OUTSIDE || is_member(t, member->name))
			continue;
		if ((member->status == MQ_RECORDED ||
			mq_etcd_state_node(t->state, member->name) == NULL) &&
		    mq_leadership_set_member_state(mq, member->name, MQ_OUTSIDE,
			e) == -1)
			return -1;
	}
	return 0;
}

static void
start_watch(struct turn *t, const char *name)
{
	struct mq_leader *const leader = t->leader;

	for (size_t i = 0; i < leader->count; i++)
		if (strcmp(leader->watches[i].name, name) == 0)
			return;
	if (is_primary(t, name))
		return;
	leader->watches[leader->count] =
	    (struct mq_replica_watch){ .heard_us = t->now_us,
		    .goal = mq_store_end(t->store),
		    .goal_us = t->now_us };
	(void)strlcpy(leader->watches[leader->count++].name, name,
	    MQ_NAME_MAX + 1);
}

/* Keep a watch for exactly those replicas that are members or are running. */
static void
update_watch_list(struct turn *t)
{
	struct mq_leader *const leader = t->leader;

	for (size_t i = leader->count; i-- > 0;)
		if (!is_member(t, leader->watches[i].name) &&
		    mq_etcd_state_node(t->state, leader->watches[i].name) ==
			NULL)
			leader->watches[i] = leader->watches[--leader->count];
	for (size_t i = 0; i < t->state->group.count; i++)
		start_watch(t, t->state->group.set[i].name);
	for (size_t i = 0; i < t->state->count; i++)
		start_watch(t, t->state->nodes[i].name);
}

/* Update a replica's progress.  Under steady load no replica reaches the very
 * end of the log, so each is measured against a goal.  To join the set it must
 * reach a goal in half the time that a member is allowed; if it is late, it
 * gets a new goal. */
static void
update_progress(const struct turn *t, struct mq_replica_watch *w)
{
	const uint64_t reports = mq_replica_reports(t->store, w->name);
	const uint64_t end = mq_store_end(t->store);
	const bool heard = reports != 0 && reports != w->reports;
	const bool outside = !is_member(t, w->name) &&
	    mq_leadership_member_state(t->leader->mq, w->name) == MQ_OUTSIDE;
	const bool late = w->goal < end &&
	    t->now_us - w->goal_us > JOIN_MIN_US &&
	    t->now_us - w->goal_us > t->leader->max_lag_us / 2;
	struct mq_replica_progress holding;
	bool met;

	mq_replica_get_progress(t->store, w->name, &holding);
	if (heard)
		w->heard_us = t->now_us;
	w->reports = reports;
	met = mq_high_watermark_allowed(t->store->control, &holding) >= w->goal;
	w->keeps_up = met && !late;
	if (met || (late && outside && heard)) {
		w->goal = end;
		w->goal_us = t->now_us;
	}
}

/* Return why writers should not wait for this replica, or NULL if they
 * should. */
static const char *
reason_to_drop(const struct turn *t, const struct mq_replica_watch *w)
{
	const struct mq_candidate *const node = mq_etcd_state_node(t->state,
	    w->name);
	const struct mq_health *const health = mq_etcd_state_health(t->state,
	    w->name);
	const bool cannot_copy = health->level > MQ_SUSPECT &&
	    health->level != MQ_UNSERVED;
	const int64_t max_lag_us = t->leader->max_lag_us;
	struct mq_error ignored; /* the check for silence below covers it */

	if (node != NULL && node->learner)
		return "it is a learner";
	if ((node == NULL || cannot_copy) &&
	    mq_replica_is_attached(t->store, w->name, &ignored) == 0)
		return node == NULL ? "it is not running" : health->problem;
	if (t->now_us - w->heard_us > max_lag_us + MQ_ELECTED_IDLE_US)
		return "it is silent";
	return t->now_us - w->goal_us > max_lag_us ? "it lags" : NULL;
}

/* Add a replica to the next record once it has flushed the log up to the
 * current end.  Writers wait for it already, so the high watermark cannot pass
 * that end without it.  It must flush, since some of the earlier writes may
 * have required a flush. */
static void
record_when_ready(struct turn *t, struct mq_replica_watch *w)
{
	const struct mq_in_sync_entry *const entry = mq_in_sync_find(&t->next,
	    w->name);
	struct mq_replica_progress holding;

	mq_replica_get_progress(t->store, w->name, &holding);
	if (holding.election_incarnation == 0 ||
	    (entry != NULL &&
		entry->election_incarnation == holding.election_incarnation))
		return;
	if (w->join_incarnation != holding.election_incarnation) {
		w->join_incarnation = holding.election_incarnation;
		w->join_goal = mq_store_end(t->store);
		mq_control_want_sync(t->store->control, w->join_goal);
	}
	if (holding.flushed < w->join_goal)
		return;
	mq_in_sync_put(&t->next, w->name, holding.election_incarnation);
	t->changed = true;
	mq_notice(&t->store->observer, "%s is in sync", w->name);
}

static size_t
count_awaited(const struct turn *t)
{
	size_t count = 0;

	for (size_t i = 0; i < MQ_REPLICAS_MAX; i++)
		count += t->store->control->election.members[i].status !=
		    MQ_OUTSIDE;
	return count;
}

/* Move a replica that is not in the recorded set towards joining it, or stop
 * waiting for it if it fails. */
static int
update_non_member(struct turn *t, struct mq_replica_watch *w,
    struct mq_error *e)
{
	struct mq *const mq = t->leader->mq;

	if (mq_leadership_member_state(mq, w->name) == MQ_OUTSIDE) {
		w->join_incarnation = 0;
		if (!w->keeps_up || reason_to_drop(t, w) != NULL ||
		    t->now_us < w->barred_us ||
		    count_awaited(t) == MQ_REPLICAS_MAX ||
		    mq_replica_is_attached(t->store, w->name, e) != 1)
			return 0;
		if (mq_leadership_set_member_state(mq, w->name, MQ_AWAITED,
			e) == -1)
			return -1;
	} else if (reason_to_drop(t, w) != NULL) {
		w->barred_us = t->now_us + t->leader->max_lag_us;
		return mq_leadership_set_member_state(mq, w->name, MQ_OUTSIDE,
		    e);
	}
	record_when_ready(t, w);
	return 0;
}

/* Order the names cyclically, starting after the primary's, so that successive
 * handovers try every member. */
static bool
comes_before(const struct turn *t, const char *a, const char *b)
{
	const bool a_wraps = strcmp(a, t->state->group.primary) < 0;
	const bool b_wraps = strcmp(b, t->state->group.primary) < 0;

	return a_wraps != b_wraps ? b_wraps : strcmp(a, b) < 0;
}

/* How long a node must be silent before its key in etcd proves that it is still
 * running.  A dead node's key remains until its lease expires. */
static int64_t
proof_of_life_us(const struct turn *t, const struct mq_candidate *node)
{
	return (node->lease.seconds > 0 ? node->lease.seconds * MQ_SECOND :
					  t->leader->lease_us) +
	    MQ_ELECTED_IDLE_US + EXPIRY_US;
}

/* Find the next healthy, eligible member that has been silent for the maximum
 * lag.  With proven, it must also have renewed its lease since, which shows
 * that it is running but cannot reach us. */
static const struct mq_candidate *
find_unheard(const struct turn *t, bool proven)
{
	const struct mq_candidate *found = NULL;

	for (size_t i = 0; i < t->leader->count; i++) {
		const struct mq_replica_watch *const w = &t->leader->watches[i];
		const struct mq_candidate *const node =
		    mq_etcd_state_node(t->state, w->name);

		if (mq_candidate_is_eligible(t->state, node) &&
		    level_of(t, w->name) == MQ_HEALTHY &&
		    t->now_us - w->heard_us > t->leader->max_lag_us &&
		    (!proven ||
			t->now_us - w->heard_us > proof_of_life_us(t, node)) &&
		    (found == NULL || comes_before(t, node->name, found->name)))
			found = node;
	}
	return found;
}

/* Returns 1 if the in-sync set may shrink to the primary alone.  It may not if
 * writes need a replica: none would be accepted anyway, and a set of one cannot
 * survive the loss of that node.  A new primary is an exception, since it has
 * flushed all that it holds and being alone lets that be read.  But one that
 * nobody can reach would stay alone, so other members are tried first. */
static int
may_be_alone(const struct turn *t, struct mq_error *e)
{
	const struct mq_leader *const leader = t->leader;
	int needs;

	if (!mq_leadership_is_confirmed(leader->mq))
		return leader->resigned || find_unheard(t, false) == NULL;
	return (needs = mq_leadership_needs_replica(leader->mq, e)) == -1 ?
	    -1 :
	    !needs;
}

/* Is the member in good standing, and heard from just now?  If the fault is on
 * the primary, the members fall silent one after another, and the last of them
 * must not justify dropping the rest. */
static bool
is_responsive(const struct turn *t, const struct mq_replica_watch *w)
{
	struct mq_error ignored; /* an error counts as not attached */

	return reason_to_drop(t, w) == NULL &&
	    (w->reports == 0 ||
		(t->now_us - w->heard_us < 2 * MQ_ELECTED_IDLE_US &&
		    mq_replica_is_attached(t->store, w->name, &ignored) == 1));
}

/* A primary that may be failing must keep a member that can replace it. */
static bool
is_needed_as_successor(const struct turn *t, const char *name)
{
	const enum mq_health_level own = level_of(t, t->state->group.primary);

	return (own == MQ_SUSPECT || own >= MQ_UNSERVED) &&
	    level_of(t, name) == MQ_HEALTHY &&
	    mq_candidate_is_eligible(t->state,
		mq_etcd_state_node(t->state, name));
}

/* Remove the members that are failing from the next record. */
static int
drop_failing(struct turn *t, struct mq_error *e)
{
	struct mq_leader *const leader = t->leader;
	bool any_responsive = false;
	int may;

	for (size_t i = 0; i < leader->count; i++)
		any_responsive |= mq_in_sync_find(&t->next,
				      leader->watches[i].name) != NULL &&
		    is_responsive(t, &leader->watches[i]);
	may = any_responsive || t->state->group.count == 1;
	if (!may && (may = may_be_alone(t, e)) == -1)
		return -1;
	if (!may && leader->stranded_us == 0)
		mq_notice(&t->store->observer,
		    "no replica keeps up, so no write can be acknowledged");
	leader->stranded_us = may    ? 0 :
	    leader->stranded_us != 0 ? leader->stranded_us :
				       t->now_us;
	for (size_t i = 0; may && i < leader->count; i++) {
		struct mq_replica_watch *const w = &leader->watches[i];
		const char *const fault = reason_to_drop(t, w);

		if (fault == NULL || !is_member(t, w->name) ||
		    (!any_responsive && is_needed_as_successor(t, w->name)))
			continue;
		mq_in_sync_remove(&t->next, w->name);
		t->changed = true;
		if (w->reports != 0 && w->heard_us == t->now_us)
			w->barred_us = t->now_us + leader->max_lag_us;
		mq_notice(&t->store->observer, "%s leaves the in-sync set: %s",
		    w->name, fault);
	}
	return 0;
}

static const struct mq_candidate *
choose_successor(const struct turn *t, bool leaving)
{
	const struct mq_leader *const leader = t->leader;
	const struct mq_candidate *best = NULL;

	/* If healthy members are running and none is heard from, the fault is
	 * probably on this node. */
	if (leader->stranded_us != 0)
		return t->now_us - leader->stranded_us > MQ_ELECTED_IDLE_US ?
		    find_unheard(t, true) :
		    NULL;
	for (size_t i = 0; i < leader->count; i++) {
		const struct mq_replica_watch *const w = &leader->watches[i];
		const struct mq_candidate *const node =
		    mq_etcd_state_node(t->state, w->name);
		const bool wished = strcmp(t->state->wish, w->name) == 0 &&
		    level_of(t, w->name) <=
			level_of(t, t->state->group.primary);

		if ((leaving || wished) &&
		    mq_candidate_is_eligible(t->state, node) &&
		    is_responsive(t, w) &&
		    (best == NULL ||
			level_of(t, w->name) < level_of(t, best->name)))
			best = node;
	}
	return best;
}

/* Stop accepting writes, and record the successor as the primary.  The wait is
 * not needed for safety; it only saves clients from resending the writes in
 * progress. */
static int
hand_over(struct turn *t, const struct mq_candidate *successor,
    struct mq_error *e)
{
	if (mq_leadership_allow_writes(t->leader->mq, false, e) == -1 ||
	    mq_high_watermark_wait(t->store, mq_store_end(t->store),
		t->now_us + DRAIN_US, e) == -1)
		return -1;
	mq_notice(&t->store->observer, "handing over to %s", successor->name);
	t->leader->resigned = t->leader->stranded_us != 0;
	t->next = mq_candidate_next_record(t->state, successor);
	return swap_record(t, e);
}

int
mq_leader_turn(struct mq_leader *leader, bool leaving, struct mq_error *e)
{
	struct turn t = { leader, &leader->mq->store, leader->state,
		mq_clock_steady_us(), .next = leader->state->group };
	const struct mq_candidate *successor;

	/* A swap is in doubt.  Any successful swap ends the doubt, even one
	 * that writes the same record, because it changes the revision. */
	if (leader->doubtful_revision == t.state->group.revision)
		return swap_record(&t, e);
	if (apply_recorded_set(&t, e) == -1)
		return -1;
	update_watch_list(&t);
	for (size_t i = 0; i < leader->count; i++) {
		struct mq_replica_watch *const w = &leader->watches[i];

		update_progress(&t, w);
		if (is_member(&t, w->name))
			record_when_ready(&t, w);
		else if (update_non_member(&t, w, e) == -1)
			return -1;
	}
	if (drop_failing(&t, e) == -1)
		return -1;
	if (t.changed)
		return swap_record(&t, e);
	if ((successor = choose_successor(&t, leaving)) != NULL)
		return hand_over(&t, successor, e);
	return mq_leadership_allow_writes(leader->mq, true, e);
}
