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

/* A turn is one call of mq_elector_turn, which takes steps until nothing
 * changes. */
#define TURNS_PER_LEASE 8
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
observer_of(const struct mq_elector *elector)
{
	return &elector->options.store.observer;
}

static void
close_store(struct mq_elector *elector)
{
	struct mq_error ignored; /* this handle has acknowledged no writes */

	(void)mq_close(elector->mq, &ignored);
	elector->mq = NULL;
	elector->leader.term = 0;
}

int
mq_elector_pause(struct mq_elector *elector, struct mq_error *e)
{
	const bool held = elector->followed != 0 && elector->mq != NULL &&
	    mq_leadership_block_flushes(elector->mq);
	const int rc = elector->options.stop(elector->options.arg, e);

	if (held)
		mq_leadership_unblock_flushes(elector->mq);
	return rc;
}

static int
follow(struct mq_elector *elector, const struct mq_candidate *primary,
    struct mq_error *e)
{
	const uint64_t term = primary == NULL ? 0 : elector->state->group.term;

	if (term != elector->followed && mq_elector_pause(elector, e) == -1)
		return -1;
	if (term != 0 && term != elector->followed)
		mq_notice(observer_of(elector), "following %s in term %" PRIu64,
		    primary->name, term);
	elector->followed = term;
	return elector->options.follow(elector->options.arg,
	    primary == NULL ? NULL : primary->address, term, e);
}

static int
open_store(struct mq_elector *elector, struct mq_error *e)
{
	if (elector->mq != NULL && mq_mount_is_at_path(&elector->mq->store.dir))
		return 0;
	close_store(elector);
	/* Opening recreates a deleted store, which must not happen under the
	 * mount point of an unmounted disk. */
	if (mq_mount_check(&elector->mount, elector->options.store.store, e) ==
	    -1) {
		struct mq_error ignored; /* this is retried in every turn */

		(void)follow(elector, NULL, &ignored);
		return -1;
	}
	if (mq_local_open(&elector->mq, &elector->options.store, e) == 0 &&
	    mq_leadership_enrol(elector->mq, elector->state->broker,
		&elector->joined, e) == 0)
		return 0;
	close_store(elector);
	return -1;
}

static int
inspect_store(struct mq_elector *elector, struct mq_error *e)
{
	if (open_store(elector, e) == 0 &&
	    mq_leadership_refresh(elector->mq, &elector->candidacy, e) == 0 &&
	    (elector->candidacy.leader_term == 0 ||
		mq_leadership_advance(elector->mq, e) == 0))
		return 0;
	close_store(elector);
	return -1;
}

/* Write this node's key to etcd if it has changed, and then return 1.  The end
 * of the log is left out while the log may grow, or every turn would write to
 * etcd. */
static int
register_self(struct mq_elector *elector, struct mq_error *e)
{
	const struct mq_candidate *const known =
	    mq_etcd_state_node(elector->state, elector->self.name);
	const bool at_rest = elector->followed == 0 &&
	    (elector->candidacy.leader_term == 0 ||
		elector->state->group.revision == 0);
	/* Abstain if the group is empty and a rival has the earlier data.  An
	 * empty primary would tell clients that their topics are gone. */
	const int yields = elector->candidacy.election_incarnation != 0 &&
		mq_candidates_rival(elector->state) != NULL &&
		mq_same_store(&elector->candidacy.store_id,
		    &elector->state->group.store_id) ?
	    mq_leadership_store_is_empty(elector->mq, e) :
	    0;

	if (yields == -1)
		return -1;
	/* Another lease holds our name.  If the key is our own from before a
	 * restart, it has our incarnation or is about to expire. */
	if (known != NULL && known->lease.id != elector->self.lease.id &&
	    known->candidacy.election_incarnation !=
		elector->candidacy.election_incarnation)
		return mq_refuse(e, EX_TEMPFAIL,
		    "waiting for another node named %s to go",
		    elector->self.name);
	elector->self.candidacy = elector->candidacy;
	elector->self.abstains = yields ||
	    mq_clock_steady_us() < elector->abstain_us;
	elector->self.at_rest_for = at_rest ? elector->state->group.revision :
					      -1;
	/* A store that is not the group's does not grow, so its end is always
	 * given. --status needs that to tell it from an empty store. */
	if (!at_rest &&
	    !mq_candidate_is_foreign(elector->state, &elector->self))
		elector->self.candidacy.end = 0;
	return mq_etcd_state_put_node(elector->state, &elector->self, e);
}

/* Try to record this node in etcd as the primary of the next term.  Returns 1,
 * whether or not the swap won, so that the state is read again. */
static int
run_for_primary(struct mq_elector *elector, struct mq_error *e)
{
	const struct mq_group_record next =
	    mq_candidate_next_record(elector->state, &elector->self);

	return mq_etcd_state_swap(elector->state, &next, e) == -1 ? -1 : 1;
}

static void
init_leader(struct mq_elector *elector, int64_t doubtful_revision)
{
	elector->leader = (struct mq_leader){ elector->mq, elector->state,
		elector->options.max_lag_us,
		elector->self.lease.seconds * MQ_SECOND,
		elector->state->group.term, elector->leader.resigned,
		.doubtful_revision = doubtful_revision };
}

/* Make the store accept writes as the primary of the recorded term. */
static int
start_leading(struct mq_elector *elector, struct mq_error *e)
{
	const struct mq_group_record *const group = &elector->state->group;
	const char *others[MQ_SET_MAX];
	size_t count = 0;

	for (size_t i = 0; i < group->count; i++)
		if (strcmp(group->set[i].name, elector->self.name) != 0)
			others[count++] = group->set[i].name;
	if (mq_leadership_has_followed(elector->mq))
		elector->leader.resigned = false;
	if (mq_leadership_begin(elector->mq, group->term,
		elector->candidacy.election_incarnation, others, count,
		e) == -1) {
		elector->abstain_us = mq_clock_steady_us() +
		    elector->options.lease_us;
		return -1;
	}
	mq_notice(observer_of(elector), "primary in term %" PRIu64,
	    group->term);
	init_leader(elector, 0);
	return 1;
}

/* Act as the node that etcd records as the primary. */
static int
act_as_primary(struct mq_elector *elector, struct mq_error *e)
{
	const struct mq_group_record *const group = &elector->state->group;

	if (elector->followed != 0)
		return follow(elector, NULL, e) == -1 ? -1 : 1;
	/* A node starts leading a given term only once.  If it has lost the
	 * leadership since, it must be elected for a new term. */
	if (elector->candidacy.leader_term != group->term)
		return elector->candidacy.term < group->term ?
		    start_leading(elector, e) :
		    run_for_primary(elector, e);
	/* An earlier mq-elect may have sent a swap that etcd has yet to
	 * apply. */
	if (elector->leader.term != group->term)
		init_leader(elector, group->revision);
	return mq_leader_turn(&elector->leader, elector->leaving, e);
}

/* Handle a group that has no running, eligible primary. */
static int
fill_vacancy(struct mq_elector *elector, struct mq_error *e)
{
	const struct mq_etcd_state *const state = elector->state;
	const struct mq_candidate *const self = mq_etcd_state_node(state,
	    elector->self.name);

	if (elector->leaving)
		return 0;
	if (mq_candidate_may_lead(state, self, e))
		return run_for_primary(elector, e);
	/* Stop replicating, because the members' logs can be compared only
	 * while they are not growing. */
	if (elector->followed != 0 &&
	    mq_in_sync_find(&state->group, self->name) != NULL &&
	    !mq_candidate_is_intact(state, self))
		return follow(elector, NULL, e) == -1 ? -1 : 1;
	if (e->status == 0)
		return 0;
	mq_error_prefix(e, "broker group %s has no primary", state->broker);
	return -1;
}

/* Handle a group that has no record in etcd yet. */
static int
found_group(struct mq_elector *elector, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();

	if (elector->joined)
		return mq_refuse(e, EX_CONFIG,
		    "etcd has lost broker group %s; name its primary with mq-elect --switch-to NODE --force",
		    elector->state->broker);
	elector->found_us = mq_sooner(elector->found_us, now_us + FOUNDING_US);
	for (size_t i = 0; i < elector->state->count; i++)
		if (elector->state->nodes[i].candidacy.leader_term != 0)
			return 0;
	return now_us < elector->found_us ? 0 : fill_vacancy(elector, e);
}

static int
set_log_aside(struct mq_elector *elector, struct mq_error *e)
{
	return follow(elector, NULL, e) == -1 ||
		mq_leadership_set_log_aside(elector->mq, e) == -1 ?
	    -1 :
	    1;
}

/* Follow the primary, or take over if it is unhealthy.  A member may safely
 * take over at any time (see leader.c), so the primary need not cooperate. */
static int
follow_or_replace(struct mq_elector *elector,
    const struct mq_candidate *primary, struct mq_error *e)
{
	const struct mq_etcd_state *const state = elector->state;
	const int64_t now_us = mq_clock_steady_us();

	if (elector->failing_term != state->group.term ||
	    mq_etcd_state_health(state, primary->name)->level < MQ_UNSERVED)
		elector->overdue_us = now_us +
		    OVERDUE_LEASES * elector->options.lease_us;
	elector->failing_term = state->group.term;
	if (mq_candidate_may_replace(state,
		mq_etcd_state_node(state, elector->self.name),
		elector->mq->defaults.value[MQ_SET_REPLICAS] > 0,
		now_us > elector->overdue_us)) {
		mq_notice(observer_of(elector), "taking over from %s: %s",
		    primary->name,
		    mq_etcd_state_health(state, primary->name)->problem);
		return run_for_primary(elector, e);
	}
	return primary->candidacy.leader_term == state->group.term ?
	    follow(elector, primary, e) :
	    0;
}

static int
choose_action(struct mq_elector *elector, struct mq_error *e)
{
	const struct mq_etcd_state *const state = elector->state;
	const struct mq_candidate *const primary =
	    mq_candidates_incumbent(state);

	if (state->group.revision == 0)
		return found_group(elector, e);
	if (!elector->joined &&
	    mq_leadership_join(elector->mq, state->broker, e) == -1)
		return -1;
	elector->joined = true;
	if (elector->candidacy.leader_term != 0 &&
	    (elector->candidacy.leader_term != state->group.term ||
		primary == NULL ||
		strcmp(primary->name, elector->self.name) != 0)) {
		mq_leadership_end(elector->mq);
		mq_notice(observer_of(elector), "no longer the primary");
		return 1;
	}
	if (elector->candidacy.end > 0 &&
	    mq_same_store(&elector->candidacy.store_id,
		&state->group.replaced_id) &&
	    !mq_same_store(&elector->candidacy.store_id,
		&state->group.store_id))
		return set_log_aside(elector, e);
	if (primary == NULL)
		return fill_vacancy(elector, e);
	if (strcmp(primary->name, elector->self.name) == 0)
		return act_as_primary(elector, e);
	return elector->leaving ? 0 : follow_or_replace(elector, primary, e);
}

/* Take one step.  Returns 1 if something has changed and another step is
 * needed. */
static int
run_step(struct mq_elector *elector, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	struct mq_health health;
	int rc;

	if (inspect_store(elector, e) == -1)
		return -1;
	if (elector->candidacy.election_incarnation != 0)
		mq_monitor_set_min_free(elector->monitor,
		    elector->mq->defaults.value[MQ_SET_MIN_FREE]);
	if (now_us >= elector->renew_us) {
		if (mq_etcd_keep_lease(elector->state->etcd,
			&elector->self.lease,
			elector->options.lease_us / MQ_SECOND, e) == -1)
			return -1;
		elector->renew_us = now_us +
		    mq_sooner(elector->options.lease_us,
			elector->self.lease.seconds * MQ_SECOND) /
			5;
	}
	if (mq_etcd_state_read(elector->state, e) == -1)
		return -1;
	mq_monitor_read(elector->monitor, &health);
	mq_etcd_state_set_health(elector->state, elector->self.name, &health);
	if (elector->state->group.revision != elector->revision)
		elector->hurry_us = now_us + HURRY_FOR_US;
	elector->revision = elector->state->group.revision;
	return (rc = register_self(elector, e)) != 0 ?
	    rc :
	    choose_action(elector, e);
}

/* Enough steps for any one change of role. */
#define STEPS_MAX 12

static int
run_steps(struct mq_elector *elector, struct mq_error *e)
{
	int rc = 1;

	for (int i = 0; rc == 1 && i < STEPS_MAX; i++)
		rc = run_step(elector, e);
	return rc == -1 ? -1 : 0;
}

int64_t
mq_elector_turn(struct mq_elector *elector)
{
	struct mq_error e;
	int64_t now_us;

	if (run_steps(elector, &e) == 0) {
		elector->last_error[0] = '\0';
	} else if (strcmp(elector->last_error, e.what) != 0) {
		mq_notice(observer_of(elector), "%s", e.what);
		memcpy(elector->last_error, e.what,
		    sizeof(elector->last_error));
	}
	now_us = mq_clock_steady_us();
	return now_us +
	    (now_us < elector->hurry_us ?
		    HURRY_US :
		    mq_sooner(elector->options.lease_us / TURNS_PER_LEASE,
			TURN_MAX_US));
}

void
mq_elector_reload(struct mq_elector *elector)
{
	mq_etcd_reload(elector->state->etcd);
	mq_monitor_reload(elector->monitor);
}

int
mq_elector_open(struct mq_elector **opened,
    const struct mq_elector_options *options, struct mq_etcd_state *state,
    struct mq_error *e)
{
	struct mq_elector *const elector = calloc(1, sizeof(*elector));

	if (elector == NULL)
		return mq_fail(e, errno, "start electing");
	elector->options = *options;
	elector->state = state;
	elector->found_us = MQ_NEVER;
	elector->self.learner = options->learner;
	(void)strlcpy(elector->self.name, options->name,
	    sizeof(elector->self.name));
	(void)strlcpy(elector->self.address, options->address,
	    sizeof(elector->self.address));
	if (inspect_store(elector, e) == -1 ||
	    mq_monitor_start(&elector->monitor, &elector->options, state, e) ==
		-1) {
		close_store(elector);
		free(elector);
		return -1;
	}
	*opened = elector;
	return 0;
}

/* A primary that no member can take over from keeps its leadership. */
int
mq_elector_close(struct mq_elector *elector, struct mq_error *e)
{
	struct mq_error ignored; /* the lease expires by itself */
	int rc;

	elector->leaving = true;
	if (elector->candidacy.leader_term != 0)
		(void)run_steps(elector, &ignored);
	rc = follow(elector, NULL, e);
	if (elector->self.lease.id != 0)
		(void)mq_etcd_revoke(elector->state->etcd,
		    elector->self.lease.id, &ignored);
	mq_monitor_stop(elector->monitor);
	close_store(elector);
	free(elector);
	return rc;
}
