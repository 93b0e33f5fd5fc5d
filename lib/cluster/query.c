/* Queries in a cluster.  A message id identifies its store, so only that broker
 * group is asked.  A key may be on any of them, so their results are merged by
 * time. */
#include <errno.h>
#include <stdlib.h>

#include "cluster/placement.h"
#include "log/frame.h"

struct subquery {
	struct mq_broker_group *broker_group;
	struct mq_query *query;
	struct mq_message next; /* valid if has_next */
	bool has_next, ended;
};

struct lookup {
	const struct mq_driver *driver;
	struct mq_cluster *cluster;
	struct mq_query_options options;
	struct mq_buf subqueries;
};

static struct lookup *
lookup_of(struct mq_query *query)
{
	return (struct lookup *)(void *)query;
}

static size_t
subquery_count(const struct lookup *l)
{
	return MQ_BUF_COUNT(&l->subqueries, struct subquery);
}

static struct subquery *
subquery_at(const struct lookup *l, size_t index)
{
	return &MQ_BUF_ITEMS(&l->subqueries, struct subquery)[index];
}

static int
subquery_failed(const struct subquery *subquery, struct mq_error *e)
{
	(void)mq_broker_group_is_down(subquery->broker_group, e);
	return -1;
}

/* Find or open the query on one broker group.  Returns NULL on failure. */
static struct subquery *
subquery_for(struct lookup *l, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct subquery subquery = { .broker_group = broker_group };

	for (size_t i = 0; i < subquery_count(l); i++)
		if (subquery_at(l, i)->broker_group == broker_group)
			return subquery_at(l, i);
	(void)mq_buf_room(&l->subqueries, sizeof(subquery));
	if (mq_buf_check(&l->subqueries, e) == -1 ||
	    mq_broker_group_connect(l->cluster, broker_group, e) == -1 ||
	    mq_query_open(broker_group->mq, &l->options, &subquery.query, e) ==
		-1) {
		(void)subquery_failed(&subquery, e);
		return NULL;
	}
	mq_buf_add(&l->subqueries, &subquery, sizeof(subquery));
	return subquery_at(l, subquery_count(l) - 1);
}

int
mq_cluster_query_next(struct mq_query *query, struct mq_message *message,
    struct mq_error *e)
{
	const struct lookup *const l = lookup_of(query);
	struct subquery *oldest = NULL;

	for (size_t i = 0; i < subquery_count(l); i++) {
		struct subquery *const subquery = subquery_at(l, i);

		if (!subquery->has_next && !subquery->ended) {
			const int rc = mq_query_next(subquery->query,
			    &subquery->next, e);

			if (rc == -1)
				return subquery_failed(subquery, e);
			subquery->has_next = rc == 1;
			subquery->ended = rc == 0;
		}
		if (subquery->has_next &&
		    (oldest == NULL ||
			subquery->next.time_us < oldest->next.time_us))
			oldest = subquery;
	}
	if (oldest == NULL)
		return 0;
	*message = oldest->next;
	oldest->has_next = false;
	return 1;
}

static bool
may_have(const struct mq_cluster *c, const struct mq_broker_group *broker_group,
    const struct mq_id *id)
{
	const struct mq_route *const route = mq_routes_find(c->routes,
	    broker_group->broker);

	return route != NULL && mq_id_is_of(id, &route->store_id);
}

int
mq_cluster_query_id(struct mq_query *query, const struct mq_id *id,
    struct mq_message *message, struct mq_error *e)
{
	struct lookup *const l = lookup_of(query);
	struct mq_buf broker_groups = { 0 };
	int rc = mq_cluster_broker_groups(l->cluster, &broker_groups, e);

	for (size_t i = 0;
	     rc == 0 && i < mq_broker_groups_count(&broker_groups); i++) {
		struct mq_broker_group *const broker_group =
		    mq_broker_groups_at(&broker_groups, i);
		const struct subquery *subquery;

		if (!may_have(l->cluster, broker_group, id))
			continue;
		if ((subquery = subquery_for(l, broker_group, e)) == NULL)
			rc = -1;
		else if ((rc = mq_query_id(subquery->query, id, message, e)) ==
		    -1)
			(void)subquery_failed(subquery, e);
	}
	mq_buf_free(&broker_groups);
	return rc;
}

void
mq_cluster_query_close(struct mq_query *query)
{
	struct lookup *const l = lookup_of(query);

	for (size_t i = 0; i < subquery_count(l); i++)
		mq_query_close(subquery_at(l, i)->query);
	mq_buf_free(&l->subqueries);
	free(l);
}

/* Open a query on every broker group that may have matches.  One that is down
 * is an error, since without it the first matches might not be the oldest. */
static int
open_subqueries(struct lookup *l, struct mq_error *e)
{
	const char *const topic = l->options.topic;
	struct mq_buf broker_groups = { 0 };
	int rc = topic == NULL ?
	    mq_cluster_broker_groups(l->cluster, &broker_groups, e) :
	    mq_placement_holders(l->cluster, topic, &broker_groups, e);

	for (size_t i = 0;
	     rc == 0 && i < mq_broker_groups_count(&broker_groups); i++)
		if (subquery_for(l, mq_broker_groups_at(&broker_groups, i),
			e) == NULL &&
		    e->status != EX_NOINPUT)
			rc = -1;
	mq_buf_free(&broker_groups);
	return rc == 0 && topic != NULL && subquery_count(l) == 0 ?
	    mq_cluster_missing(l->cluster, "topic", topic, e) :
	    rc;
}

int
mq_cluster_query_open(struct mq *mq, const struct mq_query_options *options,
    struct mq_query **opened, struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);
	struct lookup *const l = calloc(1, sizeof(*l));

	if (l == NULL)
		return mq_fail(e, errno, "start a query");
	*l = (struct lookup){ c->driver, c, .options = *options };
	if (options->key.data != NULL && open_subqueries(l, e) == -1) {
		mq_cluster_query_close((struct mq_query *)(void *)l);
		return -1;
	}
	*opened = (struct mq_query *)(void *)l;
	return 0;
}
