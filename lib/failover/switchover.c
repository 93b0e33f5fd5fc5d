#include "failover/switchover.h"

#include "base/io.h"
#include "base/units.h"
#include "failover/candidates.h"

#define POLL_US (50 * MQ_MS)

/* The lease of the key "wish" is short, so that the request soon disappears if
 * this command is killed. */
#define WISH_SECONDS 2

struct switchover {
	struct mq_etcd_state *state;
	const char *name;
	bool force;
	struct mq_etcd_lease lease;
};

static int
appoint(const struct switchover *s, const struct mq_candidate *node,
    struct mq_error *e)
{
	struct mq_group_record next = mq_candidate_next_record(s->state, node);

	if (node->candidacy.election_incarnation == 0 ||
	    !node->candidacy.complete)
		return mq_refuse(e, EX_CONFIG,
		    "its log is damaged, or not yet whole");
	if (mq_candidate_is_rival(s->state, node))
		next.replaced_id = s->state->group.store_id;
	next.count = 0;
	mq_in_sync_put(&next, node->name, node->candidacy.election_incarnation);
	return mq_etcd_state_swap(s->state, &next, e) == -1 ? -1 : 0;
}

/* Advance the switchover.  Returns 1 once it is done, or 0 with what it is
 * waiting for in *e. */
static int
advance_switchover(struct switchover *s, struct mq_error *e)
{
	const struct mq_etcd_state *const state = s->state;
	const struct mq_candidate *node, *primary;
	const struct mq_health *health;
	const char *awaited = "the primary has not handed over";

	if (mq_etcd_state_read(s->state, e) == -1)
		return -1;
	if ((node = mq_etcd_state_node(state, s->name)) == NULL)
		return mq_refuse(e, EX_NOINPUT,
		    "no such node of %s is running; --status lists them",
		    state->broker);
	health = mq_etcd_state_health(state, s->name);
	if (node->learner)
		return mq_refuse(e, EX_CONFIG,
		    "it is a learner; start its mq-elect without --learner");
	if ((primary = mq_candidates_incumbent(state)) == node) {
		if (node->candidacy.leader_term == state->group.term)
			return 1;
		awaited = "it has been elected, but has not taken office";
	} else if (primary == NULL || mq_candidate_is_rival(state, node)) {
		if (s->force && appoint(s, node, e) == -1)
			return -1;
		awaited = primary == NULL ?
		    "the group has no primary; --force appoints one, and may lose writes" :
		    "it holds the data of an earlier group; --force appoints it, and has the other nodes set theirs aside";
	} else {
		if (mq_etcd_keep_lease(state->etcd, &s->lease, WISH_SECONDS,
			e) == -1 ||
		    (strcmp(state->wish, s->name) != 0 &&
			mq_etcd_state_put_wish(state, s->name, s->lease.id,
			    e) == -1))
			return -1;
		if (!mq_candidate_is_intact(state, node))
			awaited = "it is not in sync";
		if (health->level >
		    mq_etcd_state_health(state, primary->name)->level)
			awaited = health->problem;
	}
	(void)mq_refuse(e, EX_TEMPFAIL, "%s", awaited);
	return 0;
}

int
mq_switch_over(struct mq_etcd_state *state, const char *node, bool force,
    int64_t timeout_us, struct mq_error *e)
{
	const int64_t deadline_us = mq_clock_steady_us() + timeout_us;
	struct switchover s = { state, node, .force = force };
	struct mq_error ignored; /* the lease expires by itself */
	int rc;

	while ((rc = advance_switchover(&s, e)) == 0 &&
	    mq_clock_steady_us() < deadline_us)
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + POLL_US);
	if (s.lease.id != 0)
		(void)mq_etcd_revoke(state->etcd, s.lease.id, &ignored);
	if (rc == 1)
		return 0;
	mq_error_prefix(e, "switch to %s", node);
	return -1;
}
