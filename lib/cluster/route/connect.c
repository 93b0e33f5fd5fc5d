/* The primary finder: tells a remote store which node of a broker group to
 * connect to.  The routes are only hints.  A node refuses the hello unless it
 * accepts writes, in a term at least as high as any that the client knows, so
 * it is safe to try every node. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/text.h"
#include "cluster/route/routes_internal.h"

/* How often to ask the name servers while connected, and while looking for a
 * primary. */
#define WATCH_US (400 * MQ_MS)
#define SEARCH_US (100 * MQ_MS)

/* How long to wait for the hello of a node that may be frozen.  The node may
 * only be slow, so the limit grows by twice the time that an attempt has
 * taken. */
#define GUESS_US (250 * MQ_MS)
#define GUESS_MAX_US (2 * MQ_SECOND)

/* The minimum wait for a node that the name servers report as the live
 * primary. */
#define LIVE_PRIMARY_US MQ_SECOND

/* After a hurried round of attempts fails, pause for this many times as long as
 * the round took. */
#define BACKOFF_FACTOR 8
#define BACKOFF_MAX_US (4 * MQ_SECOND)

struct route_finder {
	struct mq_primary_finder finder;
	struct mq_routes *routes;
	char broker[MQ_NAME_MAX + 1];
	struct mq_primary_candidate lead; /* the node tried last */
	bool connected, fail_fast;
	int64_t tried_us;
	int64_t round_us; /* time spent in this round of the nodes */

	/* Why the preferred node failed; valid if status is not 0. */
	struct mq_error failure;

	bool first_in_order, last_in_order;
};

static struct route_finder *
finder_of(struct mq_primary_finder *finder)
{
	return (struct route_finder *)(void *)finder;
}

static struct mq_connect_state *
state_of(const struct route_finder *f)
{
	struct mq_connect_state *state =
	    MQ_BUF_ITEMS(&f->routes->connect_states, struct mq_connect_state);

	while (strcmp(state->broker, f->broker) != 0)
		state++;
	return state;
}

static struct mq_route_entry *
route_entry_of(const struct route_finder *f)
{
	struct mq_route_entry *const entry =
	    mq_route_table_find(&f->routes->known, f->broker);

	return entry != NULL && mq_node_count(&entry->route) > 0 ? entry : NULL;
}

/* How long to wait for the hello of the node that is about to be tried. */
static int64_t
hello_timeout(const struct route_finder *f, const struct mq_route *route)
{
	const int64_t guess_us = state_of(f)->guess_us;

	if (!mq_routes_are_fresh(f->routes))
		return guess_us;
	if (!f->first_in_order || !mq_route_is_live(route))
		return f->fail_fast ? GUESS_US : guess_us;
	if (!f->fail_fast)
		return MQ_NEVER;
	return guess_us > LIVE_PRIMARY_US ? guess_us : LIVE_PRIMARY_US;
}

/* Choose the node to try next, taking the broker group's nodes in turn. */
static int
next_node(struct mq_primary_finder *finder, bool fail_fast,
    struct mq_primary_candidate *lead, struct mq_error *e)
{
	struct route_finder *const f = finder_of(finder);
	struct mq_routes *const r = f->routes;
	struct mq_connect_state *const state = state_of(f);
	const struct mq_route_entry *entry;
	size_t index;

	if (f->connected || state->turn > 0 || route_entry_of(f) == NULL)
		(void)mq_routes_poll(r, fail_fast ? WATCH_US : SEARCH_US, true);
	f->connected = false;
	f->fail_fast = fail_fast;
	f->tried_us = mq_clock_steady_us();
	if ((entry = route_entry_of(f)) == NULL)
		return mq_refuse(e, EX_UNAVAILABLE,
		    "no name server knows a node of it");
	if (state->digest != r->known_digest &&
	    mq_route_is_live(&entry->route)) {
		state->turn = 0;
		state->until_us = 0;
	}
	if (fail_fast && f->tried_us < state->until_us)
		return mq_refuse(e, EX_UNAVAILABLE, "it has just been tried");
	state->digest = r->known_digest;
	index = state->turn++ % mq_node_count(&entry->route);
	f->first_in_order = index == 0;
	f->last_in_order = index + 1 == mq_node_count(&entry->route);
	f->lead =
	    (struct mq_primary_candidate){ .store_id = entry->route.store_id,
		    .term = entry->term,
		    .patience_us = hello_timeout(f, &entry->route) };
	memcpy(f->lead.address, mq_node_at(&entry->route, index)->address,
	    sizeof(f->lead.address));
	*lead = f->lead;
	return 0;
}

/* Record in the routes that the node just connected to is the primary.  Its own
 * statement is used when the name servers are behind or unreachable. */
static void
record_primary(struct route_finder *f)
{
	struct mq_route_entry *const entry = route_entry_of(f);
	struct mq_node *node;

	if (entry == NULL || entry->term > f->lead.term ||
	    (entry->term == f->lead.term && mq_routes_are_fresh(f->routes)) ||
	    !mq_same_store(&entry->route.store_id, &f->lead.store_id) ||
	    (node = mq_node_find(&entry->route, f->lead.address)) == NULL)
		return;
	for (size_t i = 0; i < mq_node_count(&entry->route); i++)
		mq_node_at(&entry->route, i)->primary = false;
	if (entry->term < f->lead.term)
		entry->confirmed_us = mq_clock_wall_us();
	entry->term = node->term = f->lead.term;
	node->primary = true;
	node->silent = false;
	mq_nodes_sort(&entry->route);
	mq_routes_changed(f->routes);
}

/* Record the result of an attempt.  Returns true if the next node should be
 * tried at once.  After a slow failure the round stops if the name servers are
 * answering, since they will report a better node. */
static bool
record_attempt(struct mq_primary_finder *finder, const struct mq_error *failure,
    uint64_t term)
{
	struct route_finder *const f = finder_of(finder);
	struct mq_connect_state *const state = state_of(f);
	const int64_t now_us = mq_clock_steady_us();
	const int64_t took_us = now_us - f->tried_us;

	if (failure == NULL || 2 * took_us > state->guess_us)
		state->guess_us = mq_sooner(GUESS_US + 2 * took_us,
		    GUESS_MAX_US);
	if (failure == NULL) {
		f->connected = true;
		f->failure.status = 0;
		f->lead.term = term;
		f->round_us = 0;
		state->turn = 0;
		state->until_us = 0;
		record_primary(f);
		return false;
	}
	if (f->first_in_order)
		f->failure = *failure;
	f->round_us += took_us;
	if (!f->last_in_order &&
	    (took_us < SEARCH_US || !mq_routes_are_fresh(f->routes)))
		return true;
	if (f->fail_fast)
		state->until_us = now_us + SEARCH_US / 2 +
		    mq_sooner(BACKOFF_FACTOR * f->round_us, BACKOFF_MAX_US);
	f->round_us = 0;
	return false;
}

/* Fail if the name servers report another primary in a later term.  They may
 * know less than the connected node does, but then their term is older too, so
 * stale routes never end a good connection. */
static int
check_primary(struct mq_primary_finder *finder, int64_t *again_us,
    struct mq_error *e)
{
	const struct route_finder *const f = finder_of(finder);
	const struct mq_route_entry *entry = route_entry_of(f);
	const struct mq_node *leader;

	*again_us = mq_routes_poll(f->routes, WATCH_US,
	    entry == NULL || !mq_route_is_live(&entry->route));
	if ((entry = route_entry_of(f)) == NULL ||
	    !mq_route_is_live(&entry->route))
		return 0;
	leader = mq_node_at(&entry->route, 0);
	if (leader->term <= f->lead.term ||
	    strcmp(leader->address, f->lead.address) == 0 ||
	    !mq_same_store(&entry->route.store_id, &f->lead.store_id))
		return 0;
	return mq_refuse(e, EX_UNAVAILABLE,
	    "%s has taken over, in term %" PRIu64, leader->address,
	    leader->term);
}

/* Add what the routes say about the broker group to the final error. */
static void
explain_failure(struct mq_primary_finder *finder, struct mq_error *e)
{
	const struct route_finder *const f = finder_of(finder);
	const struct mq_route_entry *const entry = route_entry_of(f);

	if (f->failure.status != 0)
		*e = f->failure;
	e->status = EX_TEMPFAIL;
	e->code = MQ_CONNECTION_LOST;
	if (entry != NULL && mq_route_is_live(&entry->route))
		mq_error_prefix(e,
		    "broker group %s has no primary that answers", f->broker);
	else
		mq_error_prefix(e, "broker group %s has no primary", f->broker);
	for (size_t i = 0; entry != NULL && i < mq_node_count(&entry->route);
	     i++) {
		const struct mq_node *const node = mq_node_at(&entry->route, i);

		if (!node->primary)
			continue;
		mq_error_suffix(e, "; the last was %s, in term %" PRIu64,
		    node->address, node->term);
		break;
	}
	if (!mq_routes_are_fresh(f->routes))
		mq_error_suffix(e, "; no name server can tell");
}

static void
close_finder(struct mq_primary_finder *finder)
{
	free(finder_of(finder));
}

static int
add_connect_state(struct mq_routes *r, const char *broker, struct mq_error *e)
{
	struct mq_connect_state state = { .guess_us = GUESS_US };

	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&r->connect_states, struct mq_connect_state); i++)
		if (strcmp(MQ_BUF_ITEMS(&r->connect_states,
			       struct mq_connect_state)[i]
			       .broker,
			broker) == 0)
			return 0;
	(void)strlcpy(state.broker, broker, sizeof(state.broker));
	mq_buf_add(&r->connect_states, &state, sizeof(state));
	return mq_buf_check(&r->connect_states, e);
}

/* Open a remote store that follows the broker group's primary.  It never
 * creates the store: only a broker may, since a store created from here would
 * have a different id. */
static int
open_primary(struct mq_routes *r, const char *broker,
    const struct mq_options *given,
    int (*connect_remote)(struct mq_remote *, struct mq_error *),
    struct mq **opened, struct mq_error *e)
{
	const struct mq_options options = { r->servers.cluster, false,
		given->timeout_us, given->observer, .retry_open = true };
	struct mq_remote *remote;
	struct mq_error ignored;
	struct route_finder *f;

	if (mq_name_check("broker", broker, e) == -1 ||
	    add_connect_state(r, broker, e) == -1)
		return -1;
	if ((f = malloc(sizeof(*f))) == NULL)
		return mq_fail(e, errno, "reach broker group %s", broker);
	*f = (struct route_finder){ { next_node, record_attempt, check_primary,
					explain_failure, close_finder },
		.routes = r };
	(void)strlcpy(f->broker, broker, sizeof(f->broker));
	remote = mq_remote_make(&options, r->servers.cluster, &f->finder, e);
	if (remote == NULL)
		return -1;
	if (connect_remote(remote, e) == -1) {
		(void)mq_remote_close((struct mq *)(void *)remote, &ignored);
		return -1;
	}
	*opened = (struct mq *)(void *)remote;
	return 0;
}

int
mq_routes_connect(struct mq_routes *r, const char *broker,
    const struct mq_options *options, struct mq **opened, struct mq_error *e)
{
	return open_primary(r, broker, options, mq_remote_connect, opened, e);
}

int
mq_routes_try_connect(struct mq_routes *r, const char *broker,
    const struct mq_options *options, struct mq **opened, struct mq_error *e)
{
	return open_primary(r, broker, options, mq_remote_try_connecting,
	    opened, e);
}
