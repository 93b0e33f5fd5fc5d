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
mq_broker_groups_contain(const struct mq_buf *broker_groups,
    const struct mq_broker_group *broker_group)
{
	for (size_t i = 0; i < mq_broker_groups_count(broker_groups); i++)
		if (mq_broker_groups_at(broker_groups, i) == broker_group)
			return true;
	return false;
}

void
mq_broker_groups_add(struct mq_buf *broker_groups,
    struct mq_broker_group *broker_group)
{
	size_t at = mq_broker_groups_count(broker_groups);
	struct mq_broker_group **all;

	if (mq_broker_groups_contain(broker_groups, broker_group))
		return;
	mq_buf_add(broker_groups, &broker_group,
	    sizeof(struct mq_broker_group *));
	if (mq_broker_groups_count(broker_groups) == at)
		return;
	for (all = MQ_BUF_ITEMS(broker_groups, struct mq_broker_group *);
	     at > 0 && strcmp(all[at - 1]->broker, broker_group->broker) > 0;
	     at--)
		all[at] = all[at - 1];
	all[at] = broker_group;
}

struct mq_broker_group *
mq_cluster_broker_group(struct mq_cluster *c, const char *broker,
    struct mq_error *e)
{
	struct mq_broker_group *broker_group;
	void *room;

	for (size_t i = 0; i < mq_broker_groups_count(&c->broker_groups); i++)
		if (strcmp(mq_broker_groups_at(&c->broker_groups, i)->broker,
			broker) == 0)
			return mq_broker_groups_at(&c->broker_groups, i);
	room = mq_buf_room(&c->broker_groups, sizeof(struct mq_broker_group *));
	if (room == NULL ||
	    (broker_group = calloc(1, sizeof(*broker_group))) == NULL) {
		(void)mq_fail(e, ENOMEM, "reach broker group %s", broker);
		return NULL;
	}
	(void)strlcpy(broker_group->broker, broker,
	    sizeof(broker_group->broker));
	*(struct mq_broker_group **)room = broker_group;
	c->broker_groups.size += sizeof(struct mq_broker_group *);
	return broker_group;
}

int
mq_cluster_broker_groups(struct mq_cluster *c, struct mq_buf *broker_groups,
    struct mq_error *e)
{
	mq_buf_clear(broker_groups);
	if (mq_routes_refresh(c->routes, mq_routes_count(c->routes) == 0, e) ==
	    -1)
		return -1;
	for (size_t i = 0; i < mq_routes_count(c->routes); i++) {
		struct mq_broker_group *const broker_group =
		    mq_cluster_broker_group(c,
			mq_routes_at(c->routes, i)->broker, e);

		if (broker_group == NULL)
			return -1;
		mq_broker_groups_add(broker_groups, broker_group);
	}
	if (mq_routes_count(c->routes) == 0)
		return mq_refuse(e, EX_TEMPFAIL,
		    "%s: no broker has registered; see mq-serve --names",
		    c->options.store);
	return mq_buf_check(broker_groups, e);
}

bool
mq_broker_group_is_down(const struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	if (e->code == EHOSTDOWN)
		return true;
	if (e->code != MQ_CONNECTION_LOST)
		return false;
	if (strstr(e->what, "broker group ") == NULL)
		mq_error_prefix(e, "broker group %s", broker_group->broker);
	e->status = EX_TEMPFAIL;
	e->code = EHOSTDOWN;
	return true;
}

bool
mq_broker_group_is_live(const struct mq_cluster *c,
    const struct mq_broker_group *broker_group)
{
	const struct mq_route *const route = mq_routes_find(c->routes,
	    broker_group->broker);

	return route != NULL && mq_route_is_live(route);
}

/* Clear a lost-connection error, since a broker group that one call gave up on
 * may be back for the next. */
static struct mq_remote *
clear_lost_connection(const struct mq_broker_group *broker_group)
{
	struct mq_remote *const r = mq_remote_of(broker_group->mq);

	if (r->failed.code == MQ_CONNECTION_LOST)
		r->failed = (struct mq_error){ 0 };
	return r;
}

int
mq_broker_group_connect(struct mq_cluster *c,
    struct mq_broker_group *broker_group, struct mq_error *e)
{
	if (broker_group->mq != NULL) {
		(void)clear_lost_connection(broker_group);
	} else if (mq_routes_connect(c->routes, broker_group->broker,
		       &c->options, &broker_group->mq, e) == -1) {
		(void)mq_broker_group_is_down(broker_group, e);
		return -1;
	}
	mq_set_rights(broker_group->mq, &c->rights);
	return 0;
}

int
mq_broker_group_try_connect(struct mq_cluster *c,
    struct mq_broker_group *broker_group, struct mq_error *e)
{
	struct mq_remote *r;

	if (mq_routes_refresh(c->routes, false, e) == -1)
		return -1;
	if (broker_group->mq == NULL) {
		if (mq_routes_try_connect(c->routes, broker_group->broker,
			&c->options, &broker_group->mq, e) == 0)
			return mq_broker_group_connect(c, broker_group, e);
	} else if (mq_remote_poll_all(r = clear_lost_connection(broker_group),
		       e) == 0 ||
	    mq_remote_try_reconnecting(r)) {
		return 0;
	}
	if (e->code == MQ_CONNECTION_LOST)
		mq_error_set(e, EX_TEMPFAIL, EHOSTDOWN,
		    "broker group %s is down", broker_group->broker);
	return -1;
}

/* Connect to a broker group.  If the name servers say that it is live it may
 * only be slow, so retry for a while, unless it was also down at the last
 * visit. */
static int
connect_with_retries(struct mq_cluster *c, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	const int64_t deadline_us = mq_clock_steady_us() +
	    mq_sooner(c->options.timeout_us, TRIES_US);
	int rc;

	while ((rc = mq_broker_group_try_connect(c, broker_group, e)) == -1 &&
	    e->code == EHOSTDOWN && !c->options.fail_fast &&
	    !broker_group->missed && mq_broker_group_is_live(c, broker_group) &&
	    mq_clock_steady_us() < deadline_us)
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + PAUSE_US);
	broker_group->missed = rc == -1;
	return rc;
}

int
mq_broker_groups_visit(struct mq_cluster *c, const struct mq_buf *broker_groups,
    mq_visit_fn *visit, void *arg, struct mq_error *e)
{
	/* With only one broker group there is nothing else to do, so wait for a
	 * failover. */
	const bool alone = mq_routes_count(c->routes) == 1 &&
	    !c->options.fail_fast;
	struct mq_error down = { 0 };

	for (size_t i = 0; i < mq_broker_groups_count(broker_groups); i++) {
		struct mq_broker_group *const broker_group =
		    mq_broker_groups_at(broker_groups, i);

		if ((alone ? mq_broker_group_connect(c, broker_group, e) :
			     connect_with_retries(c, broker_group, e)) != -1 &&
		    visit(arg, broker_group, e) != -1)
			continue;
		if (!mq_broker_group_is_down(broker_group, e))
			return -1;
		if (down.status == 0)
			down = *e;
		else
			mq_error_suffix(&down, "; %s is down too",
			    broker_group->broker);
	}
	if (down.status == 0)
		return 0;
	*e = down;
	return -1;
}

int
mq_broker_group_call(struct mq_cluster *c, struct mq_broker_group *broker_group,
    mq_visit_fn *visit, void *arg, struct mq_error *e)
{
	const struct mq_buf one = { (uint8_t *)&broker_group,
		.size = sizeof(struct mq_broker_group *) };

	return mq_broker_groups_visit(c, &one, visit, arg, e);
}

int
mq_cluster_visit(struct mq_cluster *c, mq_visit_fn *visit, void *arg,
    struct mq_error *e)
{
	struct mq_buf broker_groups = { 0 };
	int rc = mq_cluster_broker_groups(c, &broker_groups, e);

	if (rc == 0)
		rc = mq_broker_groups_visit(c, &broker_groups, visit, arg, e);
	mq_buf_free(&broker_groups);
	return rc;
}

void
mq_cluster_set_rights(struct mq *mq, const struct mq_rights_check *rights)
{
	struct mq_cluster *const c = mq_cluster_of(mq);

	c->rights = *rights;
	for (size_t i = 0; i < mq_broker_groups_count(&c->broker_groups); i++)
		if (mq_broker_groups_at(&c->broker_groups, i)->mq != NULL)
			mq_set_rights(mq_broker_groups_at(&c->broker_groups, i)
					  ->mq,
			    rights);
}

bool
mq_cluster_settle(struct mq *mq, bool drain)
{
	const struct mq_cluster *const c = mq_cluster_of(mq);
	bool usable = c->postponed_error.status == 0;

	for (size_t i = 0; i < mq_broker_groups_count(&c->broker_groups); i++) {
		struct mq *const store =
		    mq_broker_groups_at(&c->broker_groups, i)->mq;

		if (store != NULL && !mq_remote_settle(store, drain))
			usable = false;
	}
	return usable;
}
