/* Connecting to a cluster's broker groups, and visiting each of them in
 * turn. */
#include "cluster/cluster.h"

#include <errno.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/io.h"
#include "client/remote.h"

#define TRIES_US (3 * MQ_SECOND)
#define PAUSE_US (25 * MQ_MS)

bool
mq_parts_have(const struct mq_buf *parts, const struct mq_part *part)
{
	for (size_t i = 0; i < mq_parts_count(parts); i++)
		if (mq_parts_at(parts, i) == part)
			return true;
	return false;
}

void
mq_parts_add(struct mq_buf *parts, struct mq_part *part)
{
	size_t at = mq_parts_count(parts);
	struct mq_part **all;

	if (mq_parts_have(parts, part))
		return;
	mq_buf_add(parts, &part, sizeof(struct mq_part *));
	if (mq_parts_count(parts) == at)
		return;
	for (all = MQ_BUF_ITEMS(parts, struct mq_part *);
	     at > 0 && strcmp(all[at - 1]->broker, part->broker) > 0; at--)
		all[at] = all[at - 1];
	all[at] = part;
}

struct mq_part *
mq_cluster_part(struct mq_cluster *c, const char *broker, struct mq_error *e)
{
	struct mq_part *part;
	void *room;

	for (size_t i = 0; i < mq_parts_count(&c->parts); i++)
		if (strcmp(mq_parts_at(&c->parts, i)->broker, broker) == 0)
			return mq_parts_at(&c->parts, i);
	room = mq_buf_room(&c->parts, sizeof(struct mq_part *));
	if (room == NULL || (part = calloc(1, sizeof(*part))) == NULL) {
		(void)mq_fail(e, ENOMEM, "reach broker group %s", broker);
		return NULL;
	}
	(void)strlcpy(part->broker, broker, sizeof(part->broker));
	*(struct mq_part **)room = part;
	c->parts.size += sizeof(struct mq_part *);
	return part;
}

int
mq_cluster_parts(struct mq_cluster *c, struct mq_buf *parts, struct mq_error *e)
{
	mq_buf_clear(parts);
	if (mq_routes_refresh(c->routes, mq_routes_count(c->routes) == 0, e) ==
	    -1)
		return -1;
	for (size_t i = 0; i < mq_routes_count(c->routes); i++) {
		struct mq_part *const part = mq_cluster_part(c,
		    mq_routes_at(c->routes, i)->broker, e);

		if (part == NULL)
			return -1;
		mq_parts_add(parts, part);
	}
	if (mq_routes_count(c->routes) == 0)
		return mq_refuse(e, EX_TEMPFAIL,
		    "%s: no broker has registered; see mq-serve --names",
		    c->options.store);
	return mq_buf_check(parts, e);
}

bool
mq_part_is_down(const struct mq_part *part, struct mq_error *e)
{
	if (e->code == EHOSTDOWN)
		return true;
	if (e->code != MQ_LINK_LOST)
		return false;
	if (strstr(e->what, "broker group ") == NULL)
		mq_error_prefix(e, "broker group %s", part->broker);
	e->status = EX_TEMPFAIL;
	e->code = EHOSTDOWN;
	return true;
}

bool
mq_part_is_live(const struct mq_cluster *c, const struct mq_part *part)
{
	const struct mq_route *const route = mq_routes_find(c->routes,
	    part->broker);

	return route != NULL && mq_route_is_live(route);
}

/* Clear a lost-connection error, since a broker group that one call gave up on
 * may be back for the next. */
static struct mq_remote *
clear_lost_connection(const struct mq_part *part)
{
	struct mq_remote *const r = mq_remote_of(part->mq);

	if (r->failed.code == MQ_LINK_LOST)
		r->failed = (struct mq_error){ 0 };
	return r;
}

int
mq_part_reach(struct mq_cluster *c, struct mq_part *part, struct mq_error *e)
{
	if (part->mq != NULL) {
		(void)clear_lost_connection(part);
	} else if (mq_routes_reach(c->routes, part->broker, &c->options,
		       &part->mq, e) == -1) {
		(void)mq_part_is_down(part, e);
		return -1;
	}
	return 0;
}

int
mq_part_try(struct mq_cluster *c, struct mq_part *part, struct mq_error *e)
{
	struct mq_remote *r;

	if (mq_routes_refresh(c->routes, false, e) == -1)
		return -1;
	if (part->mq == NULL) {
		if (mq_routes_try_reaching(c->routes, part->broker, &c->options,
			&part->mq, e) == 0)
			return 0;
	} else if (mq_remote_catch_up(r = clear_lost_connection(part), e) ==
		0 ||
	    mq_remote_try_mending(r)) {
		return 0;
	}
	if (e->code == MQ_LINK_LOST)
		mq_error_set(e, EX_TEMPFAIL, EHOSTDOWN,
		    "broker group %s is down", part->broker);
	return -1;
}

/* Connect to a broker group.  If the name servers say that it is live it may
 * only be slow, so retry for a while, unless it was also down at the last
 * visit. */
static int
connect_with_retries(struct mq_cluster *c, struct mq_part *part,
    struct mq_error *e)
{
	const int64_t deadline_us = mq_clock_steady_us() +
	    mq_sooner(c->options.timeout_us, TRIES_US);
	int rc;

	while ((rc = mq_part_try(c, part, e)) == -1 && e->code == EHOSTDOWN &&
	    !c->options.hasty && !part->missed && mq_part_is_live(c, part) &&
	    mq_clock_steady_us() < deadline_us)
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + PAUSE_US);
	part->missed = rc == -1;
	return rc;
}

int
mq_parts_visit(struct mq_cluster *c, const struct mq_buf *parts,
    mq_visit_fn *visit, void *arg, struct mq_error *e)
{
	/* With only one broker group there is nothing else to do, so wait for a
	 * failover. */
	const bool alone = mq_routes_count(c->routes) == 1 && !c->options.hasty;
	struct mq_error down = { 0 };

	for (size_t i = 0; i < mq_parts_count(parts); i++) {
		struct mq_part *const part = mq_parts_at(parts, i);

		if ((alone ? mq_part_reach(c, part, e) :
			     connect_with_retries(c, part, e)) != -1 &&
		    visit(arg, part, e) != -1)
			continue;
		if (!mq_part_is_down(part, e))
			return -1;
		if (down.status == 0)
			down = *e;
		else
			mq_error_suffix(&down, "; %s is down too",
			    part->broker);
	}
	if (down.status == 0)
		return 0;
	*e = down;
	return -1;
}

int
mq_part_call(struct mq_cluster *c, struct mq_part *part, mq_visit_fn *visit,
    void *arg, struct mq_error *e)
{
	const struct mq_buf one = { (uint8_t *)&part,
		.size = sizeof(struct mq_part *) };

	return mq_parts_visit(c, &one, visit, arg, e);
}

int
mq_cluster_visit(struct mq_cluster *c, mq_visit_fn *visit, void *arg,
    struct mq_error *e)
{
	struct mq_buf parts = { 0 };
	int rc = mq_cluster_parts(c, &parts, e);

	if (rc == 0)
		rc = mq_parts_visit(c, &parts, visit, arg, e);
	mq_buf_free(&parts);
	return rc;
}
