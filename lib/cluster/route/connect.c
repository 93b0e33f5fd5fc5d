/* Leading a connection to a group's primary.  The routes only say where to try:
 * a node itself refuses the hello unless it takes writes, under a term at least
 * as high as any that is known.  So it is safe to try them all. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/text.h"
#include "cluster/route/routes_internal.h"

/* Between questions to the name servers: with a link, and in search of one. */
#define WATCH_US (400 * MQ_MS)
#define SEARCH_US (100 * MQ_MS)

/* For the hello of a node that may well be frozen.  It may only be slow, so
 * this grows to twice what tries have taken. */
#define GUESS_US (250 * MQ_MS)
#define GUESS_MAX_US (2 * MQ_SECOND)
#define VOUCHED_US \
	MQ_SECOND /* at least, for one that is heard as the primary */

/* After a hurried try has failed, the rest is so many times what it took. */
#define REST_FACTOR 8
#define REST_MAX_US (4 * MQ_SECOND)

struct follower {
	struct mq_guide guide;
	struct mq_routes *routes;
	char broker[MQ_NAME_MAX + 1];
	struct mq_lead lead; /* the last */
	bool connected, hurried;
	int64_t tried_us;
	int64_t round_us;	 /* spent in this round of the nodes */
	struct mq_error failure; /* at the first node in order, if status */
	bool first_in_order, last_in_order;
};

static struct follower *
follower_of(struct mq_guide *guide)
{
	return (struct follower *)(void *)guide;
}

static struct mq_rest *
rest_of(const struct follower *f)
{
	struct mq_rest *rest = MQ_BUF_ITEMS(&f->routes->rests, struct mq_rest);

	while (strcmp(rest->broker, f->broker) != 0)
		rest++;
	return rest;
}

static struct mq_dossier *
dossier_of(const struct follower *f)
{
	struct mq_dossier *const dossier = mq_atlas_find(&f->routes->known,
	    f->broker);

	return dossier != NULL && mq_node_count(&dossier->route) > 0 ? dossier :
								       NULL;
}

static int64_t
patience_for(const struct follower *f, const struct mq_route *route)
{
	const int64_t guess_us = rest_of(f)->guess_us;

	if (!mq_routes_are_fresh(f->routes))
		return guess_us;
	if (!f->first_in_order || !mq_route_is_live(route))
		return f->hurried ? GUESS_US : guess_us;
	if (!f->hurried)
		return MQ_NEVER;
	return guess_us > VOUCHED_US ? guess_us : VOUCHED_US;
}

static int
next(struct mq_guide *guide, bool hurried, struct mq_lead *lead,
    struct mq_error *e)
{
	struct follower *const f = follower_of(guide);
	struct mq_routes *const r = f->routes;
	struct mq_rest *const rest = rest_of(f);
	const struct mq_dossier *dossier;
	size_t index;

	if (f->connected || rest->turn > 0 || dossier_of(f) == NULL)
		(void)mq_routes_tend(r, hurried ? WATCH_US : SEARCH_US, true);
	f->connected = false;
	f->hurried = hurried;
	f->tried_us = mq_clock_steady_us();
	if ((dossier = dossier_of(f)) == NULL)
		return mq_refuse(e, EX_UNAVAILABLE,
		    "no name server knows a node of it");
	if (rest->digest != r->known_digest &&
	    mq_route_is_live(&dossier->route)) {
		rest->turn = 0;
		rest->until_us = 0;
	}
	if (hurried && f->tried_us < rest->until_us)
		return mq_refuse(e, EX_UNAVAILABLE, "it has just been tried");
	rest->digest = r->known_digest;
	index = rest->turn++ % mq_node_count(&dossier->route);
	f->first_in_order = index == 0;
	f->last_in_order = index + 1 == mq_node_count(&dossier->route);
	f->lead = (struct mq_lead){ .store_id = dossier->route.store_id,
		.term = dossier->term,
		.patience_us = patience_for(f, &dossier->route) };
	memcpy(f->lead.address, mq_node_at(&dossier->route, index)->address,
	    sizeof(f->lead.address));
	*lead = f->lead;
	return 0;
}

/* What a node has said of itself stands in for a name server's word. */
static void
note_primary(struct follower *f)
{
	struct mq_dossier *const dossier = dossier_of(f);
	struct mq_node *node;

	if (dossier == NULL || dossier->term > f->lead.term ||
	    (dossier->term == f->lead.term && mq_routes_are_fresh(f->routes)) ||
	    !mq_same_store(&dossier->route.store_id, &f->lead.store_id) ||
	    (node = mq_node_find(&dossier->route, f->lead.address)) == NULL)
		return;
	for (size_t i = 0; i < mq_node_count(&dossier->route); i++)
		mq_node_at(&dossier->route, i)->primary = false;
	if (dossier->term < f->lead.term)
		dossier->confirmed_us = mq_clock_wall_us();
	dossier->term = node->term = f->lead.term;
	node->primary = true;
	node->silent = false;
	mq_nodes_sort(&dossier->route);
	mq_routes_note(f->routes);
}

/* A round of the nodes stops at one that is slow, if a name server can be
 * counted on to tell of a better. */
static bool
tried(struct mq_guide *guide, const struct mq_error *failure, uint64_t term)
{
	struct follower *const f = follower_of(guide);
	struct mq_rest *const rest = rest_of(f);
	const int64_t now_us = mq_clock_steady_us();
	const int64_t took_us = now_us - f->tried_us;

	if (failure == NULL || 2 * took_us > rest->guess_us)
		rest->guess_us = mq_sooner(GUESS_US + 2 * took_us,
		    GUESS_MAX_US);
	if (failure == NULL) {
		f->connected = true;
		f->failure.status = 0;
		f->lead.term = term;
		f->round_us = 0;
		rest->turn = 0;
		rest->until_us = 0;
		note_primary(f);
		return false;
	}
	if (f->first_in_order)
		f->failure = *failure;
	f->round_us += took_us;
	if (!f->last_in_order &&
	    (took_us < SEARCH_US || !mq_routes_are_fresh(f->routes)))
		return true;
	if (f->hurried)
		rest->until_us = now_us + SEARCH_US / 2 +
		    mq_sooner(REST_FACTOR * f->round_us, REST_MAX_US);
	f->round_us = 0;
	return false;
}

/* The name servers may be behind the node itself, but then so is their term. */
static int
look(struct mq_guide *guide, int64_t *again_us, struct mq_error *e)
{
	const struct follower *const f = follower_of(guide);
	const struct mq_dossier *dossier = dossier_of(f);
	const struct mq_node *leader;

	*again_us = mq_routes_tend(f->routes, WATCH_US,
	    dossier == NULL || !mq_route_is_live(&dossier->route));
	if ((dossier = dossier_of(f)) == NULL ||
	    !mq_route_is_live(&dossier->route))
		return 0;
	leader = mq_node_at(&dossier->route, 0);
	if (leader->term <= f->lead.term ||
	    strcmp(leader->address, f->lead.address) == 0 ||
	    !mq_same_store(&dossier->route.store_id, &f->lead.store_id))
		return 0;
	return mq_refuse(e, EX_UNAVAILABLE,
	    "%s has taken over, in term %" PRIu64, leader->address,
	    leader->term);
}

static void
give_up(struct mq_guide *guide, struct mq_error *e)
{
	const struct follower *const f = follower_of(guide);
	const struct mq_dossier *const dossier = dossier_of(f);

	if (f->failure.status != 0)
		*e = f->failure;
	e->status = EX_TEMPFAIL;
	e->code = MQ_LINK_LOST;
	if (dossier != NULL && mq_route_is_live(&dossier->route))
		mq_error_prefix(e,
		    "broker group %s has no primary that answers", f->broker);
	else
		mq_error_prefix(e, "broker group %s has no primary", f->broker);
	for (size_t i = 0;
	     dossier != NULL && i < mq_node_count(&dossier->route); i++) {
		const struct mq_node *const node = mq_node_at(&dossier->route,
		    i);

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
close_follower(struct mq_guide *guide)
{
	free(follower_of(guide));
}

static int
need_rest(struct mq_routes *r, const char *broker, struct mq_error *e)
{
	struct mq_rest rest = { .guess_us = GUESS_US };

	for (size_t i = 0; i < MQ_BUF_COUNT(&r->rests, struct mq_rest); i++)
		if (strcmp(MQ_BUF_ITEMS(&r->rests, struct mq_rest)[i].broker,
			broker) == 0)
			return 0;
	(void)strlcpy(rest.broker, broker, sizeof(rest.broker));
	mq_buf_add(&r->rests, &rest, sizeof(rest));
	return mq_buf_check(&r->rests, e);
}

/* The store is a broker's to create: one made here would be of another id. */
static int
reach(struct mq_routes *r, const char *broker, const struct mq_options *given,
    int (*join)(struct mq_remote *, struct mq_error *), struct mq **opened,
    struct mq_error *e)
{
	const struct mq_options options = { r->servers.cluster, false,
		given->timeout_us, given->observer, .patient = true };
	struct mq_remote *remote;
	struct mq_error ignored;
	struct follower *f;

	if (mq_name_check("broker", broker, e) == -1 ||
	    need_rest(r, broker, e) == -1)
		return -1;
	if ((f = malloc(sizeof(*f))) == NULL)
		return mq_fail(e, errno, "reach broker group %s", broker);
	*f = (struct follower){ { next, tried, look, give_up, close_follower },
		.routes = r };
	(void)strlcpy(f->broker, broker, sizeof(f->broker));
	remote = mq_remote_make(&options, r->servers.cluster, &f->guide, e);
	if (remote == NULL)
		return -1;
	if (join(remote, e) == -1) {
		(void)mq_remote_close((struct mq *)(void *)remote, &ignored);
		return -1;
	}
	*opened = (struct mq *)(void *)remote;
	return 0;
}

int
mq_routes_reach(struct mq_routes *r, const char *broker,
    const struct mq_options *options, struct mq **opened, struct mq_error *e)
{
	return reach(r, broker, options, mq_remote_connect, opened, e);
}

int
mq_routes_try_reaching(struct mq_routes *r, const char *broker,
    const struct mq_options *options, struct mq **opened, struct mq_error *e)
{
	return reach(r, broker, options, mq_remote_try_connecting, opened, e);
}
