/* Leases across broker groups.  The shards are asked for jobs in rotation.
 * Each lease carries a mark made from its store's id, by which any client can
 * find the broker group to acknowledge it on. */
#include <errno.h>
#include <stdlib.h>

#include "cluster/consume/shard.h"

static uint64_t
mark_of(const struct mq_id *store_id)
{
	return mq_max(mq_le_get(store_id->bytes, sizeof(uint64_t)), 1);
}

static int
lease_from(struct mq_leg *leg, size_t max_new, size_t max_again,
    const struct mq_job **jobs, struct mq_error *e)
{
	struct mq_remote_consumer *const c = leg->consumer;
	int count;

	mq_leg_enter(leg);
	count = mq_leg_leave(leg,
	    mq_take_jobs(mq_leg_inner(leg), max_new, max_again, jobs, e), e);
	if (count == -1 || !mq_leg_is_up(leg))
		return count;
	for (int i = 0; i < count; i++)
		MQ_BUF_ITEMS(&c->jobs, struct mq_job)
	[i].lease.store = mark_of(&c->remote->store_id);
	leg->finished = count == 0 && c->supply == MQ_FINISHED;
	if (count == 0 && c->supply == MQ_CAUGHT_UP &&
	    mq_remote_arm(c, e) == -1)
		return mq_leg_fail(leg, e);
	return count;
}

/* Did the shard have no jobs last time, with no news since? */
static bool
is_dry(const struct mq_leg *leg)
{
	return leg->finished || leg->consumer->asking;
}

/* Ask shards for jobs in rotation until one has some.  With dry, ask those that
 * were dry before this call, and otherwise the others. */
static int
lease_round(struct mq_spanning *s, bool dry, size_t max_new, size_t max_again,
    const struct mq_job **jobs, struct mq_error *e)
{
	int count = 0;

	for (size_t i = 0; count == 0 && i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s,
		    s->turn++ % mq_span_width(s));

		if (mq_leg_is_up(leg) && leg->dry == dry &&
		    !(dry && s->waited && !leg->finished))
			count = lease_from(leg, max_new, max_again, jobs, e);
	}
	return count;
}

/* Are all shards down?  Leasing waits only then.  Unlike a fetch, which merges
 * the shards, it can go on with some of them even without follow. */
static bool
are_all_down(const struct mq_leg *leg)
{
	for (size_t i = 0; i < mq_span_width(leg->span); i++)
		if (mq_leg_is_up(mq_span_leg(leg->span, i)))
			return false;
	return true;
}

static int
lease_jobs(struct mq_spanning *s, size_t max_new, size_t max_again,
    const struct mq_job **jobs, struct mq_error *e)
{
	int count;

	if (mq_span_width(s) > 1 && mq_span_poll(s, -1, 0, e) == -1)
		return -1;
	for (size_t i = 0; i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s, i);

		if (mq_leg_is_up(leg) && mq_leg_hear(leg, e) == -1)
			return -1;
		leg->dry = mq_leg_is_up(leg) && is_dry(leg);
	}
	if ((count = lease_round(s, false, max_new, max_again, jobs, e)) == 0)
		count = lease_round(s, true, max_new, max_again, jobs, e);
	s->waited = false;
	return count;
}

int
mq_cluster_take_jobs(struct mq_consumer *consumer, size_t max_new,
    size_t max_again, const struct mq_job **jobs, struct mq_error *e)
{
	struct mq_spanning *const s = mq_spanning_of(consumer);
	int rc;

	do {
		if ((rc = mq_span_await(s, are_all_down, s->options.cancel_fd,
			 e)) != 0)
			return rc == 1 ? 0 : -1;
		rc = lease_jobs(s, max_new, max_again, jobs, e);
	} while (rc == 0 && mq_span_width(s) > 0 &&
	    are_all_down(mq_span_leg(s, 0)));
	return rc == 0 ? mq_span_check(s, mq_leg_is_needed, e) : rc;
}

uint64_t
mq_cluster_consumer_buried(const struct mq_consumer *consumer)
{
	const struct mq_spanning *const s = mq_spanning_of(consumer);
	uint64_t count = 0;

	for (size_t i = 0; i < mq_span_width(s); i++)
		if (mq_span_leg(s, i)->consumer != NULL)
			count += mq_span_leg(s, i)->consumer->buried;
	return count;
}

void
mq_leg_drop_owed(struct mq_leg *leg)
{
	const struct mq_outcome *const pending = MQ_BUF_ITEMS(&leg->unsettled,
	    struct mq_outcome);

	for (size_t i = 0; i < MQ_BUF_COUNT(&leg->unsettled, *pending); i++)
		free(mq_unconst(pending[i].error));
	mq_buf_free(&leg->unsettled);
}

static int
ack_fail_fast(struct mq_leg *leg, struct mq_outcome *outcomes, size_t count,
    enum mq_flush flush, struct mq_error *e)
{
	mq_leg_enter(leg);
	return mq_leg_leave(leg,
	    mq_settle(leg->part->mq, outcomes, count, flush, e), e);
}

int
mq_leg_settle_owed(struct mq_leg *leg, struct mq_error *e)
{
	struct mq_outcome *const pending = MQ_BUF_ITEMS(&leg->unsettled,
	    struct mq_outcome);
	const size_t count = MQ_BUF_COUNT(&leg->unsettled, *pending);
	size_t stale = 0;

	if (count == 0)
		return 0;
	if (ack_fail_fast(leg, pending, count, leg->options.flush, e) == -1)
		return -1;
	if (!mq_leg_is_up(leg))
		return 0;
	for (size_t i = 0; i < count; i++)
		stale += pending[i].result == MQ_STALE;
	if (stale > 0)
		mq_notice(&leg->span->cluster->options.observer,
		    "broker group %s is back, but %zu of the leases that were held there are stale, so their messages may come again",
		    leg->part->broker, stale);
	mq_leg_drop_owed(leg);
	return 0;
}

/* Keep an outcome until its shard is up again, and report the result that it is
 * expected to have.  An extension is not kept, since another will follow. */
static int
postpone_ack(struct mq_leg *leg, struct mq_outcome *outcome, struct mq_error *e)
{
	struct mq_outcome kept = *outcome;

	outcome->result = kept.verdict == MQ_DEAD ||
		(kept.verdict == MQ_RETRY && kept.lease.last) ?
	    MQ_BURIED :
	    MQ_SETTLED;
	if (kept.verdict == MQ_EXTEND)
		return 0;
	kept.lease.group = leg->options.group;
	if (mq_buf_room(&leg->unsettled, sizeof(kept)) == NULL ||
	    (kept.error != NULL && (kept.error = strdup(kept.error)) == NULL))
		return mq_fail(e, ENOMEM, "keep a result for broker group %s",
		    leg->part->broker);
	MQ_BUF_ITEMS(&leg->unsettled, struct mq_outcome)
	[MQ_BUF_COUNT(&leg->unsettled, kept)] = kept;
	leg->unsettled.size += sizeof(kept);
	return 0;
}

/* Return the shard that may postpone these outcomes, or NULL. */
static struct mq_leg *
postponing_shard(const struct mq_cluster *cluster, const struct mq_part *part,
    const struct mq_outcome *outcomes, size_t count)
{
	struct mq_leg *const leg = mq_span_deferring(cluster, part);

	for (size_t i = 0; leg != NULL && i < count; i++)
		if (strcmp(outcomes[i].lease.group, leg->options.group) != 0)
			return NULL;
	return leg;
}

static int
ack_at(struct mq_cluster *cluster, struct mq_part *part,
    struct mq_outcome *outcomes, size_t count, enum mq_flush flush,
    struct mq_error *e)
{
	struct mq_leg *const leg = postponing_shard(cluster, part, outcomes,
	    count);

	if (leg == NULL) {
		if (mq_part_reach(cluster, part, e) == 0 &&
		    mq_settle(part->mq, outcomes, count, flush, e) == 0)
			return 0;
		(void)mq_part_is_down(part, e);
		return -1;
	}
	if (mq_span_tend(leg->span, e) == -1 ||
	    (mq_leg_is_up(leg) &&
		ack_fail_fast(leg, outcomes, count, flush, e) == -1))
		return -1;
	for (size_t i = 0; !mq_leg_is_up(leg) && i < count; i++)
		if (postpone_ack(leg, &outcomes[i], e) == -1)
			return -1;
	return 0;
}

static const struct mq_route *
route_marked(const struct mq_routes *routes, uint64_t mark)
{
	for (size_t i = 0; i < mq_routes_count(routes); i++)
		if (mark_of(&mq_routes_at(routes, i)->store_id) == mark)
			return mq_routes_at(routes, i);
	return NULL;
}

/* Acknowledge a lease that has no mark, because it was leased directly from a
 * store, by trying each broker group.  The wrong ones just report it as
 * stale. */
static int
ack_anywhere(struct mq_cluster *cluster, struct mq_outcome *outcome,
    enum mq_flush flush, struct mq_error *e)
{
	for (size_t i = 0; outcome->result == MQ_STALE &&
	     i < mq_routes_count(cluster->routes);
	     i++) {
		struct mq_part *const part = mq_cluster_part(cluster,
		    mq_routes_at(cluster->routes, i)->broker, e);

		if (part == NULL ||
		    ack_at(cluster, part, outcome, 1, flush, e) == -1)
			return -1;
	}
	return 0;
}

/* Acknowledge outcomes whose leases all have the same mark. */
static int
ack_same_store(struct mq_cluster *cluster, struct mq_outcome *outcomes,
    size_t count, enum mq_flush flush, struct mq_error *e)
{
	const uint64_t mark = outcomes[0].lease.store;
	const struct mq_route *route = route_marked(cluster->routes, mark);
	struct mq_part *part;

	if (mark != 0 && route == NULL) {
		if (mq_routes_refresh(cluster->routes, true, e) == -1)
			return -1;
		route = route_marked(cluster->routes, mark);
	}
	if (route != NULL)
		return (part = mq_cluster_part(cluster, route->broker, e)) ==
			NULL ?
		    -1 :
		    ack_at(cluster, part, outcomes, count, flush, e);
	for (size_t i = 0; i < count; i++) {
		outcomes[i].result = MQ_STALE;
		if (mark == 0 &&
		    ack_anywhere(cluster, &outcomes[i], flush, e) == -1)
			return -1;
	}
	return 0;
}

static int
by_store(const void *left, const void *right)
{
	const struct mq_outcome *const a = *(struct mq_outcome *const *)left;
	const struct mq_outcome *const b = *(struct mq_outcome *const *)right;
	const int order = mq_order(a->lease.store, b->lease.store);

	return order != 0 ? order : (a > b) - (a < b);
}

/* A failure on one broker group does not keep the outcomes for the others from
 * being stored. */
int
mq_cluster_settle(struct mq *mq, struct mq_outcome *outcomes, size_t count,
    enum mq_flush flush, struct mq_error *e)
{
	struct mq_outcome **const order = calloc(count + 1,
	    sizeof(struct mq_outcome *));
	struct mq_outcome *const sorted = calloc(count + 1, sizeof(*sorted));
	struct mq_error later;
	int rc = 0;

	if (order == NULL || sorted == NULL) {
		rc = mq_fail(e, ENOMEM, "settle leases");
		goto out;
	}
	for (size_t i = 0; i < count; i++)
		order[i] = &outcomes[i];
	qsort(order, count, sizeof(struct mq_outcome *), by_store);
	for (size_t i = 0; i < count; i++)
		sorted[i] = *order[i];
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count &&
		    sorted[end].lease.store == sorted[first].lease.store)
			end++;
		if (ack_same_store(mq_cluster_of(mq), sorted + first,
			end - first, flush, rc == -1 ? &later : e) == -1)
			rc = -1;
	}
	for (size_t i = 0; i < count; i++)
		order[i]->result = sorted[i].result;
out:
	free(order);
	free(sorted);
	return rc;
}
