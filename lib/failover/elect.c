/* Each step of the elector rereads the store's state and etcd's, and makes at
 * most one change.  The etcd lease only decides when to hold an election;
 * leader.c explains why an election is safe at any time.  While etcd is
 * unreachable, the node keeps its current role. */
#include "failover/elect.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "cluster/route/route_table.h"
#include "failover/candidates.h"
#include "failover/leader.h"
#include "failover/monitor.h"
#include "failover/mount.h"

#define TURNS_A_LEASE 8
#define TURN_MAX_US MQ_SECOND
#define HURRY_US (50 * MQ_MS)

/* Take turns every HURRY_US for this long after a change, since more changes
 * are likely to follow. */
#define HURRY_FOR_US (500 * MQ_MS)

/* Before founding a new group, wait this long for its other nodes to start,
 * since one of them may have data. */
#define FOUNDING_US MQ_SECOND

/* If no member is fully healthy, give a primary that cannot serve this many
 * leases to recover. */
#define OVERDUE_LEASES 2

struct mq_elector {
	struct mq_elector_options options;
	struct mq_etcd_state *state;
	struct mq *mq; /* NULL after a failure */
	struct mq_mount mount;
	struct mq_monitor *monitor;
	bool joined, leaving;
	struct mq_candidacy candidacy;
	struct mq_candidate self;
	struct mq_leader leader;
	uint64_t followed;     /* the term being followed, or 0 */
	uint64_t failing_term; /* the term that overdue_us applies to */

	/* When its primary, if it keeps failing, becomes overdue. */
	int64_t overdue_us;

	int64_t revision;
	int64_t renew_us, found_us, abstain_us, hurry_us;
	char last_error[sizeof(((struct mq_error *)NULL)->what)];
};

static const struct mq_observer *
observer_of(const struct mq_elector *el)
{
	return &el->options.store.observer;
}

static void
close_store(struct mq_elector *el)
{
	struct mq_error ignored; /* this handle has acknowledged no writes */

	(void)mq_close(el->mq, &ignored);
	el->mq = NULL;
	el->leader.term = 0;
}

int
mq_elector_pause(struct mq_elector *el, struct mq_error *e)
{
	const bool held = el->followed != 0 && el->mq != NULL &&
	    mq_leadership_block_flushes(el->mq);
	const int rc = el->options.stop(el->options.arg, e);

	if (held)
		mq_leadership_unblock_flushes(el->mq);
	return rc;
}

static int
follow(struct mq_elector *el, const struct mq_candidate *primary,
    struct mq_error *e)
{
	const uint64_t term = primary == NULL ? 0 : el->state->group.term;

	if (term != el->followed && mq_elector_pause(el, e) == -1)
		return -1;
	if (term != 0 && term != el->followed)
		mq_notice(observer_of(el), "following %s in term %" PRIu64,
		    primary->name, term);
	el->followed = term;
	return el->options.follow(el->options.arg,
	    primary == NULL ? NULL : primary->address, term, e);
}

static int
open_store(struct mq_elector *el, struct mq_error *e)
{
	if (el->mq != NULL && mq_mount_is_at_path(&el->mq->store.dir))
		return 0;
	close_store(el);
	/* Opening recreates a deleted store, which must not happen under the
	 * mount point of an unmounted disk. */
	if (mq_mount_check(&el->mount, el->options.store.store, e) == -1) {
		struct mq_error ignored; /* this is retried in every turn */

		(void)follow(el, NULL, &ignored);
		return -1;
	}
	if (mq_local_open(&el->mq, &el->options.store, e) == 0 &&
	    mq_leadership_enrol(el->mq, el->state->broker, &el->joined, e) == 0)
		return 0;
	close_store(el);
	return -1;
}

static int
inspect_store(struct mq_elector *el, struct mq_error *e)
{
	if (open_store(el, e) == 0 &&
	    mq_leadership_refresh(el->mq, &el->candidacy, e) == 0 &&
	    (el->candidacy.leader_term == 0 ||
		mq_leadership_advance(el->mq, e) == 0))
		return 0;
	close_store(el);
	return -1;
}

/* Write this node's key to etcd if it has changed, and then return 1.  The end
 * of the log is left out while the log may grow, or every turn would write to
 * etcd. */
static int
register_self(struct mq_elector *el, struct mq_error *e)
{
	const struct mq_candidate *const known = mq_etcd_state_node(el->state,
	    el->self.name);
	const bool at_rest = el->followed == 0 &&
	    (el->candidacy.leader_term == 0 || el->state->group.revision == 0);
	/* Abstain if the group is empty and a rival has the earlier data.  An
	 * empty primary would tell clients that their topics are gone. */
	const int yields = el->candidacy.election_incarnation != 0 &&
		mq_candidates_rival(el->state) != NULL &&
		mq_same_store(&el->candidacy.store_id,
		    &el->state->group.store_id) ?
	    mq_leadership_store_is_empty(el->mq, e) :
	    0;

	if (yields == -1)
		return -1;
	/* Another lease holds our name.  If the key is our own from before a
	 * restart, it has our incarnation or is about to expire. */
	if (known != NULL && known->lease.id != el->self.lease.id &&
	    known->candidacy.election_incarnation !=
		el->candidacy.election_incarnation)
		return mq_refuse(e, EX_TEMPFAIL,
		    "waiting for another node named %s to go", el->self.name);
	el->self.candidacy = el->candidacy;
	el->self.abstains = yields || mq_clock_steady_us() < el->abstain_us;
	el->self.at_rest_for = at_rest ? el->state->group.revision : -1;
	/* A store that is not the group's does not grow, so its end is always
	 * given. --status needs that to tell it from an empty store. */
	if (!at_rest && !mq_candidate_is_foreign(el->state, &el->self))
		el->self.candidacy.end = 0;
	return mq_etcd_state_put_node(el->state, &el->self, e);
}

/* Try to record this node in etcd as the primary of the next term.  Returns 1,
 * whether or not the swap won, so that the state is read again. */
static int
run_for_primary(struct mq_elector *el, struct mq_error *e)
{
	const struct mq_group_record next = mq_candidate_next_record(el->state,
	    &el->self);

	return mq_etcd_state_swap(el->state, &next, e) == -1 ? -1 : 1;
}

static void
init_leader(struct mq_elector *el, int64_t doubtful_revision)
{
	el->leader = (struct mq_leader){ el->mq, el->state,
		el->options.max_lag_us, el->self.lease.seconds * MQ_SECOND,
		el->state->group.term, el->leader.resigned,
		.doubtful_revision = doubtful_revision };
}

/* Make the store accept writes as the primary of the recorded term. */
static int
start_leading(struct mq_elector *el, struct mq_error *e)
{
	const struct mq_group_record *const group = &el->state->group;
	const char *others[MQ_SET_MAX];
	size_t count = 0;

	for (size_t i = 0; i < group->count; i++)
		if (strcmp(group->set[i].name, el->self.name) != 0)
			others[count++] = group->set[i].name;
	if (mq_leadership_has_followed(el->mq))
		el->leader.resigned = false;
	if (mq_leadership_begin(el->mq, group->term,
		el->candidacy.election_incarnation, others, count, e) == -1) {
		el->abstain_us = mq_clock_steady_us() + el->options.lease_us;
		return -1;
	}
	mq_notice(observer_of(el), "primary in term %" PRIu64, group->term);
	init_leader(el, 0);
	return 1;
}

/* Act as the node that etcd records as the primary. */
static int
act_as_primary(struct mq_elector *el, struct mq_error *e)
{
	const struct mq_group_record *const group = &el->state->group;

	if (el->followed != 0)
		return follow(el, NULL, e) == -1 ? -1 : 1;
	/* A node starts leading a given term only once.  If it has lost the
	 * leadership since, it must be elected for a new term. */
	if (el->candidacy.leader_term != group->term)
		return el->candidacy.term < group->term ?
		    start_leading(el, e) :
		    run_for_primary(el, e);
	/* An earlier mq-elect may have sent a swap that etcd has yet to
	 * apply. */
	if (el->leader.term != group->term)
		init_leader(el, group->revision);
	return mq_leader_turn(&el->leader, el->leaving, e);
}

/* Handle a group that has no running, eligible primary. */
static int
fill_vacancy(struct mq_elector *el, struct mq_error *e)
{
	const struct mq_etcd_state *const state = el->state;
	const struct mq_candidate *const self = mq_etcd_state_node(state,
	    el->self.name);

	if (el->leaving)
		return 0;
	if (mq_candidate_may_lead(state, self, e))
		return run_for_primary(el, e);
	/* Stop replicating, because the members' logs can be compared only
	 * while they are not growing. */
	if (el->followed != 0 &&
	    mq_in_sync_find(&state->group, self->name) != NULL &&
	    !mq_candidate_is_intact(state, self))
		return follow(el, NULL, e) == -1 ? -1 : 1;
	if (e->status == 0)
		return 0;
	mq_error_prefix(e, "broker group %s has no primary", state->broker);
	return -1;
}

/* Handle a group that has no record in etcd yet. */
static int
found_group(struct mq_elector *el, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();

	if (el->joined)
		return mq_refuse(e, EX_CONFIG,
		    "etcd has lost broker group %s; name its primary with mq-elect --switch-to NODE --force",
		    el->state->broker);
	el->found_us = mq_sooner(el->found_us, now_us + FOUNDING_US);
	for (size_t i = 0; i < el->state->count; i++)
		if (el->state->nodes[i].candidacy.leader_term != 0)
			return 0;
	return now_us < el->found_us ? 0 : fill_vacancy(el, e);
}

static int
set_log_aside(struct mq_elector *el, struct mq_error *e)
{
	return follow(el, NULL, e) == -1 ||
		mq_leadership_set_log_aside(el->mq, e) == -1 ?
	    -1 :
	    1;
}

/* Follow the primary, or take over if it is unhealthy.  A member may safely
 * take over at any time (see leader.c), so the primary need not cooperate. */
static int
follow_or_replace(struct mq_elector *el, const struct mq_candidate *primary,
    struct mq_error *e)
{
	const struct mq_etcd_state *const state = el->state;
	const int64_t now_us = mq_clock_steady_us();

	if (el->failing_term != state->group.term ||
	    mq_etcd_state_health(state, primary->name)->level < MQ_UNSERVED)
		el->overdue_us = now_us + OVERDUE_LEASES * el->options.lease_us;
	el->failing_term = state->group.term;
	if (mq_candidate_may_replace(state,
		mq_etcd_state_node(state, el->self.name),
		el->mq->defaults.value[MQ_SET_REPLICAS] > 0,
		now_us > el->overdue_us)) {
		mq_notice(observer_of(el), "taking over from %s: %s",
		    primary->name,
		    mq_etcd_state_health(state, primary->name)->problem);
		return run_for_primary(el, e);
	}
	return primary->candidacy.leader_term == state->group.term ?
	    follow(el, primary, e) :
	    0;
}

static int
choose_action(struct mq_elector *el, struct mq_error *e)
{
	const struct mq_etcd_state *const state = el->state;
	const struct mq_candidate *const primary =
	    mq_candidates_incumbent(state);

	if (state->group.revision == 0)
		return found_group(el, e);
	if (!el->joined && mq_leadership_join(el->mq, state->broker, e) == -1)
		return -1;
	el->joined = true;
	if (el->candidacy.leader_term != 0 &&
	    (el->candidacy.leader_term != state->group.term ||
		primary == NULL || strcmp(primary->name, el->self.name) != 0)) {
		mq_leadership_end(el->mq);
		mq_notice(observer_of(el), "no longer the primary");
		return 1;
	}
	if (el->candidacy.end > 0 &&
	    mq_same_store(&el->candidacy.store_id, &state->group.replaced_id) &&
	    !mq_same_store(&el->candidacy.store_id, &state->group.store_id))
		return set_log_aside(el, e);
	if (primary == NULL)
		return fill_vacancy(el, e);
	if (strcmp(primary->name, el->self.name) == 0)
		return act_as_primary(el, e);
	return el->leaving ? 0 : follow_or_replace(el, primary, e);
}

/* Take one step.  Returns 1 if something has changed and another step is
 * needed. */
static int
run_step(struct mq_elector *el, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	struct mq_health health;
	int rc;

	if (inspect_store(el, e) == -1)
		return -1;
	if (el->candidacy.election_incarnation != 0)
		mq_monitor_set_min_free(el->monitor,
		    el->mq->defaults.value[MQ_SET_MIN_FREE]);
	if (now_us >= el->renew_us) {
		if (mq_etcd_keep_lease(el->state->etcd, &el->self.lease,
			el->options.lease_us / MQ_SECOND, e) == -1)
			return -1;
		el->renew_us = now_us +
		    mq_sooner(el->options.lease_us,
			el->self.lease.seconds * MQ_SECOND) /
			5;
	}
	if (mq_etcd_state_read(el->state, e) == -1)
		return -1;
	mq_monitor_read(el->monitor, &health);
	mq_etcd_state_set_health(el->state, el->self.name, &health);
	if (el->state->group.revision != el->revision)
		el->hurry_us = now_us + HURRY_FOR_US;
	el->revision = el->state->group.revision;
	return (rc = register_self(el, e)) != 0 ? rc : choose_action(el, e);
}

/* Enough steps for any one change of role. */
#define STEPS_MAX 12

static int
run_steps(struct mq_elector *el, struct mq_error *e)
{
	int rc = 1;

	for (int i = 0; rc == 1 && i < STEPS_MAX; i++)
		rc = run_step(el, e);
	return rc == -1 ? -1 : 0;
}

int64_t
mq_elector_turn(struct mq_elector *el)
{
	struct mq_error e;
	int64_t now_us;

	if (run_steps(el, &e) == 0) {
		el->last_error[0] = '\0';
	} else if (strcmp(el->last_error, e.what) != 0) {
		mq_notice(observer_of(el), "%s", e.what);
		memcpy(el->last_error, e.what, sizeof(el->last_error));
	}
	now_us = mq_clock_steady_us();
	return now_us +
	    (now_us < el->hurry_us ?
		    HURRY_US :
		    mq_sooner(el->options.lease_us / TURNS_A_LEASE,
			TURN_MAX_US));
}

void
mq_elector_reload(struct mq_elector *el)
{
	mq_etcd_reload(el->state->etcd);
	mq_monitor_reload(el->monitor);
}

int
mq_elector_open(struct mq_elector **opened,
    const struct mq_elector_options *options, struct mq_etcd_state *state,
    struct mq_error *e)
{
	struct mq_elector *const el = calloc(1, sizeof(*el));

	if (el == NULL)
		return mq_fail(e, errno, "start electing");
	el->options = *options;
	el->state = state;
	el->found_us = MQ_NEVER;
	el->self.learner = options->learner;
	(void)strlcpy(el->self.name, options->name, sizeof(el->self.name));
	(void)strlcpy(el->self.address, options->address,
	    sizeof(el->self.address));
	if (inspect_store(el, e) == -1 ||
	    mq_monitor_start(&el->monitor, &el->options, state, e) == -1) {
		close_store(el);
		free(el);
		return -1;
	}
	*opened = el;
	return 0;
}

/* A primary that no member can take over from keeps its leadership. */
int
mq_elector_close(struct mq_elector *el, struct mq_error *e)
{
	struct mq_error ignored; /* the lease expires by itself */
	int rc;

	el->leaving = true;
	if (el->candidacy.leader_term != 0)
		(void)run_steps(el, &ignored);
	rc = follow(el, NULL, e);
	if (el->self.lease.id != 0)
		(void)mq_etcd_revoke(el->state->etcd, el->self.lease.id,
		    &ignored);
	mq_monitor_stop(el->monitor);
	close_store(el);
	free(el);
	return rc;
}
