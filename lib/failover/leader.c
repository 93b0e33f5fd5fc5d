/* Writers wait for every node that etcd may have in the set: for a new member
 * before it is recorded, and for an old one until its removal is.  So whichever
 * is elected has all that was acknowledged, and by ceasing to follow it keeps
 * this primary from acknowledging any more. */
#include "failover/leader.h"

#include <bsd/string.h>

#include "failover/candidates.h"
#include "store/replica/high_watermark.h"
#include "store/replica/replicas.h"

/* For the writes under way to be confirmed before a handover. */
#define DRAIN_US (500 * MQ_MS)

/* A goal must stand for longer than a turn. */
#define JOIN_MIN_US (500 * MQ_MS)

/* For etcd to notice that a lease is over. */
#define EXPIRY_US MQ_SECOND

struct turn {
	struct mq_reign *reign;
	struct mq_store *store;
	const struct mq_roll *roll;
	int64_t now_us;
	struct mq_record_of_group next;
	bool changed;
};

static bool
is_primary(const struct turn *t, const char *name)
{
	return strcmp(name, t->roll->group.primary) == 0;
}

static bool
is_member(const struct turn *t, const char *name)
{
	return mq_set_find(&t->roll->group, name) != NULL;
}

static enum mq_health_level
level_of(const struct turn *t, const char *name)
{
	return mq_roll_health(t->roll, name)->level;
}

static int
swap(struct turn *t, struct mq_error *e)
{
	t->reign->doubted = t->roll->group.revision;
	return mq_roll_swap(t->roll, &t->next, e) == -1 ? -1 : 1;
}

/* With no swap in doubt, the roll has the last word on who is recorded. */
static int
follow_record(const struct turn *t, struct mq_error *e)
{
	const struct mq_record_of_group *const group = &t->roll->group;
	const struct mq_office *const office = &t->store->control->office;
	struct mq *const mq = t->reign->mq;

	for (size_t i = 0; i < group->count; i++)
		if (!is_primary(t, group->set[i].name) &&
		    mq_mandate_place(mq, group->set[i].name, MQ_RECORDED, e) ==
			-1)
			return -1;
	for (size_t i = 0; i < MQ_REPLICAS_MAX; i++) {
		const struct mq_set_member *const member = &office->members[i];

		if (member->standing == MQ_OUTSIDE ||
		    is_member(t, member->name))
			continue;
		if ((member->standing == MQ_RECORDED ||
			mq_roll_node(t->roll, member->name) == NULL) &&
		    mq_mandate_place(mq, member->name, MQ_OUTSIDE, e) == -1)
			return -1;
	}
	return 0;
}

static void
start_watch(struct turn *t, const char *name)
{
	struct mq_reign *const r = t->reign;

	for (size_t i = 0; i < r->count; i++)
		if (strcmp(r->watches[i].name, name) == 0)
			return;
	if (is_primary(t, name))
		return;
	r->watches[r->count] = (struct mq_watch){ .heard_us = t->now_us,
		.goal = mq_store_end(t->store),
		.goal_us = t->now_us };
	(void)strlcpy(r->watches[r->count++].name, name, MQ_NAME_MAX + 1);
}

/* Those who are members or are running, and no others. */
static void
list_watches(struct turn *t)
{
	struct mq_reign *const r = t->reign;

	for (size_t i = r->count; i-- > 0;)
		if (!is_member(t, r->watches[i].name) &&
		    mq_roll_node(t->roll, r->watches[i].name) == NULL)
			r->watches[i] = r->watches[--r->count];
	for (size_t i = 0; i < t->roll->group.count; i++)
		start_watch(t, t->roll->group.set[i].name);
	for (size_t i = 0; i < t->roll->count; i++)
		start_watch(t, t->roll->nodes[i].name);
}

/* Under steady load none reaches the very end, so to join it must meet a goal
 * in half the time that a member has.  Otherwise it is set another. */
static void
observe(const struct turn *t, struct mq_watch *w)
{
	const uint64_t reports = mq_replica_reports(t->store, w->name);
	const uint64_t end = mq_store_end(t->store);
	const bool heard = reports != 0 && reports != w->reports;
	const bool outside = !is_member(t, w->name) &&
	    mq_mandate_standing(t->reign->mq, w->name) == MQ_OUTSIDE;
	const bool late = w->goal < end &&
	    t->now_us - w->goal_us > JOIN_MIN_US &&
	    t->now_us - w->goal_us > t->reign->max_lag_us / 2;
	struct mq_holding holding;
	bool met;

	mq_replica_holding(t->store, w->name, &holding);
	if (heard)
		w->heard_us = t->now_us;
	w->reports = reports;
	met = mq_horizon_allowed(t->store->control, &holding) >= w->goal;
	w->keeps_up = met && !late;
	if (met || (late && outside && heard)) {
		w->goal = end;
		w->goal_us = t->now_us;
	}
}

/* Why it should not be waited for; NULL if it should. */
static const char *
fault_of(const struct turn *t, const struct mq_watch *w)
{
	const struct mq_candidate *const node = mq_roll_node(t->roll, w->name);
	const struct mq_health *const health = mq_roll_health(t->roll, w->name);
	const bool cannot_copy = health->level > MQ_SUSPECT &&
	    health->level != MQ_UNSERVED;
	const int64_t max_lag_us = t->reign->max_lag_us;
	struct mq_error ignored; /* its silence will tell */

	if (node != NULL && node->learner)
		return "it is a learner";
	if ((node == NULL || cannot_copy) &&
	    mq_replica_is_attached(t->store, w->name, &ignored) == 0)
		return node == NULL ? "it is not running" : health->problem;
	if (t->now_us - w->heard_us > max_lag_us + MQ_ELECTED_IDLE_US)
		return "it is silent";
	return t->now_us - w->goal_us > max_lag_us ? "it lags" : NULL;
}

/* It is awaited already, so no horizon passes the end as it stands now without
 * it.  The goal is flushed, as some of that may have been written so. */
static void
record_when_ready(struct turn *t, struct mq_watch *w)
{
	const struct mq_set_entry *const entry = mq_set_find(&t->next, w->name);
	struct mq_holding holding;

	mq_replica_holding(t->store, w->name, &holding);
	if (holding.life == 0 || (entry != NULL && entry->life == holding.life))
		return;
	if (w->join_life != holding.life) {
		w->join_life = holding.life;
		w->join_goal = mq_store_end(t->store);
		mq_control_want_sync(t->store->control, w->join_goal);
	}
	if (holding.flushed < w->join_goal)
		return;
	mq_set_put(&t->next, w->name, holding.life);
	t->changed = true;
	mq_notice(&t->store->observer, "%s is in sync", w->name);
}

static size_t
count_awaited(const struct turn *t)
{
	size_t count = 0;

	for (size_t i = 0; i < MQ_REPLICAS_MAX; i++)
		count += t->store->control->office.members[i].standing !=
		    MQ_OUTSIDE;
	return count;
}

static int
tend_outsider(struct turn *t, struct mq_watch *w, struct mq_error *e)
{
	struct mq *const mq = t->reign->mq;

	if (mq_mandate_standing(mq, w->name) == MQ_OUTSIDE) {
		w->join_life = 0;
		if (!w->keeps_up || fault_of(t, w) != NULL ||
		    t->now_us < w->barred_us ||
		    count_awaited(t) == MQ_REPLICAS_MAX ||
		    mq_replica_is_attached(t->store, w->name, e) != 1)
			return 0;
		if (mq_mandate_place(mq, w->name, MQ_AWAITED, e) == -1)
			return -1;
	} else if (fault_of(t, w) != NULL) {
		w->barred_us = t->now_us + t->reign->max_lag_us;
		return mq_mandate_place(mq, w->name, MQ_OUTSIDE, e);
	}
	record_when_ready(t, w);
	return 0;
}

/* Round the names from the primary's, so that each member has its turn. */
static bool
comes_before(const struct turn *t, const char *a, const char *b)
{
	const bool a_wraps = strcmp(a, t->roll->group.primary) < 0;
	const bool b_wraps = strcmp(b, t->roll->group.primary) < 0;

	return a_wraps != b_wraps ? b_wraps : strcmp(a, b) < 0;
}

/* A node that has died seems to run until its lease is over. */
static int64_t
outlived_us(const struct turn *t, const struct mq_candidate *node)
{
	return (node->lease.seconds > 0 ? node->lease.seconds * MQ_SECOND :
					  t->reign->lease_us) +
	    MQ_ELECTED_IDLE_US + EXPIRY_US;
}

/* The next healthy member that could be elected, and has not been heard for the
 * maximum lag.  With proven, it must also have renewed its lease since. */
static const struct mq_candidate *
find_unheard(const struct turn *t, bool proven)
{
	const struct mq_candidate *found = NULL;

	for (size_t i = 0; i < t->reign->count; i++) {
		const struct mq_watch *const w = &t->reign->watches[i];
		const struct mq_candidate *const node = mq_roll_node(t->roll,
		    w->name);

		if (mq_ballot_is_eligible(t->roll, node) &&
		    level_of(t, w->name) == MQ_HEALTHY &&
		    t->now_us - w->heard_us > t->reign->max_lag_us &&
		    (!proven ||
			t->now_us - w->heard_us > outlived_us(t, node)) &&
		    (found == NULL || comes_before(t, node->name, found->name)))
			found = node;
	}
	return found;
}

/* A set of one cannot survive the loss of that one, and no write would be taken
 * anyway.  But a new primary has flushed all it holds, and being alone lets it
 * be read.  One that nobody reaches would stay alone, so others are tried
 * first. */
static int
may_be_alone(const struct turn *t, struct mq_error *e)
{
	const struct mq_reign *const r = t->reign;
	int needs;

	if (!mq_mandate_is_confirmed(r->mq))
		return r->resigned || find_unheard(t, false) == NULL;
	return (needs = mq_mandate_needs_replica(r->mq, e)) == -1 ? -1 : !needs;
}

/* If the fault is here, the members fall silent one after another, and the last
 * must not be the ground for dropping the rest. */
static bool
is_sound(const struct turn *t, const struct mq_watch *w)
{
	struct mq_error ignored; /* then it is no ground */

	return fault_of(t, w) == NULL &&
	    (w->reports == 0 ||
		(t->now_us - w->heard_us < 2 * MQ_ELECTED_IDLE_US &&
		    mq_replica_is_attached(t->store, w->name, &ignored) == 1));
}

/* A primary that may be failing must keep a member that can replace it. */
static bool
is_needed_as_successor(const struct turn *t, const char *name)
{
	const enum mq_health_level own = level_of(t, t->roll->group.primary);

	return (own == MQ_SUSPECT || own >= MQ_UNSERVED) &&
	    level_of(t, name) == MQ_HEALTHY &&
	    mq_ballot_is_eligible(t->roll, mq_roll_node(t->roll, name));
}

static int
drop_failing(struct turn *t, struct mq_error *e)
{
	struct mq_reign *const r = t->reign;
	bool any_sound = false;
	int may;

	for (size_t i = 0; i < r->count; i++)
		any_sound |= mq_set_find(&t->next, r->watches[i].name) !=
			NULL &&
		    is_sound(t, &r->watches[i]);
	may = any_sound || t->roll->group.count == 1;
	if (!may && (may = may_be_alone(t, e)) == -1)
		return -1;
	if (!may && r->stranded_us == 0)
		mq_notice(&t->store->observer,
		    "no replica keeps up, so no write can be acknowledged");
	r->stranded_us = may	? 0 :
	    r->stranded_us != 0 ? r->stranded_us :
				  t->now_us;
	for (size_t i = 0; may && i < r->count; i++) {
		struct mq_watch *const w = &r->watches[i];
		const char *const fault = fault_of(t, w);

		if (fault == NULL || !is_member(t, w->name) ||
		    (!any_sound && is_needed_as_successor(t, w->name)))
			continue;
		mq_set_remove(&t->next, w->name);
		t->changed = true;
		if (w->reports != 0 && w->heard_us == t->now_us)
			w->barred_us = t->now_us + r->max_lag_us;
		mq_notice(&t->store->observer, "%s leaves the in-sync set: %s",
		    w->name, fault);
	}
	return 0;
}

static const struct mq_candidate *
choose_successor(const struct turn *t, bool leaving)
{
	const struct mq_reign *const r = t->reign;
	const struct mq_candidate *best = NULL;

	/* If healthy members run and none is heard, the fault is likely here.
	 */
	if (r->stranded_us != 0)
		return t->now_us - r->stranded_us > MQ_ELECTED_IDLE_US ?
		    find_unheard(t, true) :
		    NULL;
	for (size_t i = 0; i < r->count; i++) {
		const struct mq_watch *const w = &r->watches[i];
		const struct mq_candidate *const node = mq_roll_node(t->roll,
		    w->name);
		const bool wished = strcmp(t->roll->wish, w->name) == 0 &&
		    level_of(t, w->name) <= level_of(t, t->roll->group.primary);

		if ((leaving || wished) &&
		    mq_ballot_is_eligible(t->roll, node) && is_sound(t, w) &&
		    (best == NULL ||
			level_of(t, w->name) < level_of(t, best->name)))
			best = node;
	}
	return best;
}

/* The wait only spares the writes under way from being sent again. */
static int
hand_over(struct turn *t, const struct mq_candidate *successor,
    struct mq_error *e)
{
	if (mq_mandate_admit(t->reign->mq, false, e) == -1 ||
	    mq_horizon_await(t->store, mq_store_end(t->store),
		t->now_us + DRAIN_US, e) == -1)
		return -1;
	mq_notice(&t->store->observer, "handing over to %s", successor->name);
	t->reign->resigned = t->reign->stranded_us != 0;
	t->next = mq_ballot_result(t->roll, successor);
	return swap(t, e);
}

int
mq_reign_turn(struct mq_reign *r, bool leaving, struct mq_error *e)
{
	struct turn t = { r, &r->mq->store, r->roll, mq_clock_steady_us(),
		.next = r->roll->group };
	const struct mq_candidate *successor;

	/* Any change ends the doubt, even one that changes nothing. */
	if (r->doubted == t.roll->group.revision)
		return swap(&t, e);
	if (follow_record(&t, e) == -1)
		return -1;
	list_watches(&t);
	for (size_t i = 0; i < r->count; i++) {
		struct mq_watch *const w = &r->watches[i];

		observe(&t, w);
		if (is_member(&t, w->name))
			record_when_ready(&t, w);
		else if (tend_outsider(&t, w, e) == -1)
			return -1;
	}
	if (drop_failing(&t, e) == -1)
		return -1;
	if (t.changed)
		return swap(&t, e);
	if ((successor = choose_successor(&t, leaving)) != NULL)
		return hand_over(&t, successor, e);
	return mq_mandate_admit(r->mq, true, e);
}
