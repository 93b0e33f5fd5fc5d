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
lease_from(struct mq_shard *shard, size_t max_new, size_t max_again,
    const struct mq_job **jobs, struct mq_error *e)
{
	struct mq_remote_consumer *const c = shard->consumer;
	int count;

	c->lease_bytes = shard->owner->lease_bytes;
	mq_shard_begin_call(shard);
	count = mq_shard_end_call(shard,
	    mq_lease_jobs(mq_shard_inner(shard), max_new, max_again, jobs, e),
	    e);
	if (count == -1 || !mq_shard_is_up(shard))
		return count;
	for (int i = 0; i < count; i++)
		MQ_BUF_ITEMS(&c->jobs, struct mq_job)
	[i].lease.store = mark_of(&c->handle.remote->store_id);
	shard->finished = count == 0 && c->supply == MQ_FINISHED;
	if (count == 0 && c->supply == MQ_CAUGHT_UP &&
	    mq_remote_start_wait(c, e) == -1)
		return mq_shard_fail(shard, e);
	return count;
}

/* Did the shard have no jobs last time, with no news since? */
static bool
is_dry(const struct mq_shard *shard)
{
	return shard->finished || shard->consumer->asking;
}

/* Ask shards for jobs in rotation until one has some.  With dry, ask those that
 * were dry before this call, and otherwise the others. */
static int
lease_round(struct mq_cluster_consumer *consumer, bool dry, size_t max_new,
    size_t max_again, const struct mq_job **jobs, struct mq_error *e)
{
	int count = 0;

	for (size_t i = 0; count == 0 && i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer,
		    consumer->turn++ % mq_shard_count(consumer));

		if (mq_shard_is_up(shard) && shard->dry == dry &&
		    !(dry && consumer->waited && !shard->finished))
			count = lease_from(shard, max_new, max_again, jobs, e);
	}
	return count;
}

/* Are all shards down?  Leasing waits only then.  Unlike a fetch, which merges
 * the shards, it can go on with some of them even without follow. */
static bool
are_all_down(const struct mq_shard *shard)
{
	for (size_t i = 0; i < mq_shard_count(shard->owner); i++)
		if (mq_shard_is_up(mq_shard_at(shard->owner, i)))
			return false;
	return true;
}

static int
lease_jobs(struct mq_cluster_consumer *consumer, size_t max_new,
    size_t max_again, const struct mq_job **jobs, struct mq_error *e)
{
	int count;

	if (mq_shard_count(consumer) > 1 &&
	    mq_shards_poll(consumer, -1, 0, e) == -1)
		return -1;
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (mq_shard_is_up(shard) && mq_shard_receive(shard, e) == -1)
			return -1;
		shard->dry = mq_shard_is_up(shard) && is_dry(shard);
	}
	if ((count = lease_round(consumer, false, max_new, max_again, jobs,
		 e)) == 0)
		count = lease_round(consumer, true, max_new, max_again, jobs,
		    e);
	consumer->waited = false;
	return count;
}

int
mq_cluster_lease_jobs(struct mq_consumer *handle, size_t max_new,
    size_t max_again, const struct mq_job **jobs, struct mq_error *e)
{
	struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);
	int rc;

	do {
		if ((rc = mq_shards_await(consumer, are_all_down,
			 consumer->options.cancel_fd, e)) != 0)
			return rc == 1 ? 0 : -1;
		rc = lease_jobs(consumer, max_new, max_again, jobs, e);
	} while (rc == 0 && mq_shard_count(consumer) > 0 &&
	    are_all_down(mq_shard_at(consumer, 0)));
	return rc == 0 ? mq_shards_check(consumer, mq_shard_is_needed, e) : rc;
}

uint64_t
mq_cluster_consumer_dead_lettered(const struct mq_consumer *handle)
{
	const struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);
	uint64_t count = 0;

	for (size_t i = 0; i < mq_shard_count(consumer); i++)
		if (mq_shard_at(consumer, i)->consumer != NULL)
			count +=
			    mq_shard_at(consumer, i)->consumer->dead_lettered;
	return count;
}

void
mq_shard_drop_pending_acks(struct mq_shard *shard)
{
	const struct mq_outcome *const pending =
	    MQ_BUF_ITEMS(&shard->pending_acks, struct mq_outcome);

	for (size_t i = 0; i < MQ_BUF_COUNT(&shard->pending_acks, *pending);
	     i++)
		free(mq_unconst(pending[i].error));
	mq_buf_free(&shard->pending_acks);
}

static int
ack_fail_fast(struct mq_shard *shard, struct mq_outcome *outcomes, size_t count,
    enum mq_flush flush, struct mq_error *e)
{
	mq_shard_begin_call(shard);
	return mq_shard_end_call(shard,
	    mq_acknowledge(shard->broker_group->mq, outcomes, count, flush, e),
	    e);
}

int
mq_shard_send_pending_acks(struct mq_shard *shard, struct mq_error *e)
{
	struct mq_outcome *const pending = MQ_BUF_ITEMS(&shard->pending_acks,
	    struct mq_outcome);
	const size_t count = MQ_BUF_COUNT(&shard->pending_acks, *pending);
	size_t stale = 0;

	if (count == 0)
		return 0;
	if (ack_fail_fast(shard, pending, count, shard->options.flush, e) == -1)
		return -1;
	if (!mq_shard_is_up(shard))
		return 0;
	for (size_t i = 0; i < count; i++)
		stale += pending[i].result == MQ_STALE;
	if (stale > 0)
		mq_notice(&shard->owner->cluster->options.observer,
		    "broker group %s is back, but %zu of the leases that were held there are stale, so their messages may come again",
		    shard->broker_group->broker, stale);
	mq_shard_drop_pending_acks(shard);
	return 0;
}

/* Keep an outcome until its shard is up again, and report the result that it is
 * expected to have.  An extension is not kept, since another will follow. */
static int
postpone_ack(struct mq_shard *shard, struct mq_outcome *outcome,
    struct mq_error *e)
{
	struct mq_outcome kept = *outcome;

	outcome->result = kept.verdict == MQ_DEAD ||
		(kept.verdict == MQ_RETRY && kept.lease.last) ?
	    MQ_DEAD_LETTERED :
	    MQ_APPLIED;
	if (kept.verdict == MQ_EXTEND)
		return 0;
	kept.lease.group = shard->options.group;
	if (mq_buf_room(&shard->pending_acks, sizeof(kept)) == NULL ||
	    (kept.error != NULL && (kept.error = strdup(kept.error)) == NULL))
		return mq_fail(e, ENOMEM, "keep a result for broker group %s",
		    shard->broker_group->broker);
	MQ_BUF_ITEMS(&shard->pending_acks, struct mq_outcome)
	[MQ_BUF_COUNT(&shard->pending_acks, kept)] = kept;
	shard->pending_acks.size += sizeof(kept);
	return 0;
}

/* Return the shard that may postpone these outcomes, or NULL. */
static struct mq_shard *
postponing_shard(const struct mq_cluster *cluster,
    const struct mq_broker_group *broker_group,
    const struct mq_outcome *outcomes, size_t count)
{
	struct mq_shard *const shard = mq_shard_if_postponing(cluster,
	    broker_group);

	for (size_t i = 0; shard != NULL && i < count; i++)
		if (strcmp(outcomes[i].lease.group, shard->options.group) != 0)
			return NULL;
	return shard;
}

static int
ack_at(struct mq_cluster *cluster, struct mq_broker_group *broker_group,
    struct mq_outcome *outcomes, size_t count, enum mq_flush flush,
    struct mq_error *e)
{
	struct mq_shard *const shard = postponing_shard(cluster, broker_group,
	    outcomes, count);

	if (shard == NULL) {
		if (mq_broker_group_connect(cluster, broker_group, e) == 0 &&
		    mq_acknowledge(broker_group->mq, outcomes, count, flush,
			e) == 0)
			return 0;
		(void)mq_broker_group_is_down(broker_group, e);
		return -1;
	}
	if (mq_shards_maintain(shard->owner, e) == -1 ||
	    (mq_shard_is_up(shard) &&
		ack_fail_fast(shard, outcomes, count, flush, e) == -1))
		return -1;
	for (size_t i = 0; !mq_shard_is_up(shard) && i < count; i++)
		if (postpone_ack(shard, &outcomes[i], e) == -1)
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

int
mq_lease_broker_group(struct mq_cluster *cluster, const struct mq_lease *lease,
    struct mq_broker_group **broker_group, struct mq_error *e)
{
	const struct mq_route *route = route_marked(cluster->routes,
	    lease->store);

	if (lease->store != 0 && route == NULL) {
		if (mq_routes_refresh(cluster->routes, true, e) == -1)
			return -1;
		route = route_marked(cluster->routes, lease->store);
	}
	if (route == NULL)
		return 0;
	*broker_group = mq_cluster_broker_group(cluster, route->broker, e);
	return *broker_group == NULL ? -1 : 1;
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
		struct mq_broker_group *const broker_group =
		    mq_cluster_broker_group(cluster,
			mq_routes_at(cluster->routes, i)->broker, e);

		if (broker_group == NULL ||
		    ack_at(cluster, broker_group, outcome, 1, flush, e) == -1)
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
	struct mq_broker_group *broker_group;
	const int found = mq_lease_broker_group(cluster, &outcomes[0].lease,
	    &broker_group, e);

	if (found != 0)
		return found == -1 ?
		    -1 :
		    ack_at(cluster, broker_group, outcomes, count, flush, e);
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
mq_cluster_acknowledge(struct mq *mq, struct mq_outcome *outcomes, size_t count,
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
