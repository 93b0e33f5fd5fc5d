#include "election.h"

#include <sys/signalfd.h>

#include <errno.h>
#include <signal.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/diagnostics.h"
#include "failover/candidates.h"
#include "replicate_child.h"
#include "report/listing.h"

static int
watch_signals(struct mq_error *e)
{
	sigset_t set;
	int fd;

	(void)sigemptyset(&set);
	(void)sigaddset(&set, SIGHUP);
	(void)sigaddset(&set, SIGINT);
	(void)sigaddset(&set, SIGTERM);
	if (signal(SIGPIPE, SIG_IGN) == SIG_ERR ||
	    signal(SIGCHLD, SIG_DFL) == SIG_ERR ||
	    sigprocmask(SIG_BLOCK, &set, NULL) == -1 ||
	    (fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK)) == -1)
		return mq_fail(e, errno, "watch for signals");
	return fd;
}

/* Wait for a signal and return its number, or 0 at the deadline. */
static int
await_signal(int fd, int64_t deadline_us, struct mq_error *e)
{
	struct pollfd signals = { .fd = fd, .events = POLLIN };
	struct signalfd_siginfo info;
	const int ready = mq_poll(&signals, 1, deadline_us);

	if (ready == -1 || (ready == 1 && read(fd, &info, sizeof(info)) == -1))
		return mq_fail(e, errno, "wait for a signal");
	return ready == 1 ? (int)info.ssi_signo : 0;
}

static int
run_elector(struct mq_elector *elector, struct mq_replicate_child *child,
    int signal_fd, struct mq_error *e)
{
	int caught;

	(void)sd_notify(0, "READY=1");
	while ((caught = await_signal(signal_fd, mq_elector_turn(elector),
		    e)) == 0 ||
	    caught == SIGHUP) {
		if (caught == SIGHUP)
			mq_elector_reload(elector);
		if ((caught == SIGHUP && mq_elector_pause(elector, e) == -1) ||
		    mq_replicate_child_restart(child, e) == -1)
			mq_report(e->what);
	}
	(void)sd_notify(0, "STOPPING=1");
	return caught == -1 ? -1 : 0;
}

int
mq_election_run(struct mq_elector_options *options, struct mq_etcd_state *state,
    struct mq_error *e)
{
	struct mq_replicate_child child = { options->store.store, options->name,
		.timeout_us = options->max_lag_us };
	struct mq_elector *elector;
	struct mq_error later;
	int signal_fd = watch_signals(e), rc = -1;

	options->follow = mq_replicate_child_follow;
	options->stop = mq_replicate_child_stop;
	options->arg = &child;
	if (signal_fd != -1 &&
	    mq_elector_open(&elector, options, state, e) == 0) {
		rc = run_elector(elector, &child, signal_fd, e);
		if (mq_elector_close(elector, rc == -1 ? &later : e) == -1)
			rc = -1;
	}
	options->arg = NULL;
	mq_close_fd(&signal_fd);
	return rc;
}

static bool
is_leading(const struct mq_etcd_state *state, const struct mq_candidate *node)
{
	return node != NULL && node == mq_candidates_incumbent(state) &&
	    node->candidacy.leader_term == state->group.term;
}

static const char *
problem_of(const struct mq_etcd_state *state, const char *name)
{
	const struct mq_candidate *const node = mq_etcd_state_node(state, name);
	const struct mq_health *const health = mq_etcd_state_health(state,
	    name);

	if (health->level != MQ_HEALTHY)
		return health->problem;
	if (node == NULL)
		return "its mq-elect is stopped, frozen or cut off from etcd";
	if (node->candidacy.election_incarnation == 0)
		return MQ_DAMAGED_PROBLEM;
	if (mq_candidate_is_rival(state, node))
		return "it holds the data of an earlier group; see --force";
	return mq_candidate_is_foreign(state, node) ?
	    "it has another store than the group's; give it an empty one" :
	    NULL;
}

static void
list_node(struct mq_listing *list, const struct mq_etcd_state *state,
    const char *name)
{
	const struct mq_candidate *const node = mq_etcd_state_node(state, name);
	const char *role = "replica";

	if (node == NULL)
		role = "down";
	else if (node->learner)
		role = "learner";
	else if (node->candidacy.election_incarnation == 0)
		role = "damaged";
	else if (is_leading(state, node))
		role = "primary";
	mq_listing_text(list, name);
	mq_listing_text(list, role);
	mq_listing_flag(list,
	    node == NULL ? mq_in_sync_find(&state->group, name) != NULL :
			   mq_candidate_is_intact(state, node));
	mq_listing_number(list,
	    node == NULL ? state->group.term : node->candidacy.term);
	mq_listing_text(list, node == NULL ? NULL : node->address);
	mq_listing_text(list, problem_of(state, name));
}

int
mq_election_show(struct mq_etcd_state *state, bool json, struct mq_error *e)
{
	static const char *const columns[] = { "node", "role", "in_sync",
		"term", "address", "problem" };
	struct mq_listing list = { columns, MQ_COUNT(columns), .json = json };

	if (mq_etcd_state_read(state, e) == -1)
		return -1;
	if (state->group.revision == 0 && state->count == 0 &&
	    state->health_count == 0)
		return mq_refuse(e, EX_NOINPUT,
		    "broker group %s: etcd knows none of that name",
		    state->broker);
	for (size_t i = 0; i < state->count; i++)
		list_node(&list, state, state->nodes[i].name);
	for (size_t i = 0; i < state->group.count; i++)
		if (mq_etcd_state_node(state, state->group.set[i].name) == NULL)
			list_node(&list, state, state->group.set[i].name);
	for (size_t i = 0; i < state->health_count; i++)
		if (mq_etcd_state_node(state, state->health[i].name) == NULL &&
		    mq_in_sync_find(&state->group, state->health[i].name) ==
			NULL)
			list_node(&list, state, state->health[i].name);
	if (mq_listing_print(&list, e) == -1)
		return -1;
	if (is_leading(state, mq_candidates_incumbent(state)))
		return 0;
	(void)mq_candidate_may_lead(state, NULL, e);
	mq_reportf("broker group %s has no primary: %s", state->broker,
	    e->status != 0 ? e->what : "none has taken office yet");
	return 1;
}
