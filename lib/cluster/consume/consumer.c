/* Opening and closing a cluster consumer, and discovering its shards. */
#include <errno.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/text.h"
#include "broker/group/member.h"
#include "cluster/consume/shard.h"

/* The time between searches for new shards.  A search may have to wait for a
 * name server, so the pause also grows by DISCOVER_SHARE times the time it
 * took. */
#define DISCOVER_US (700 * MQ_MS)
#define DISCOVER_SHARE 20

static struct mq_shard *
find_shard(const struct mq_cluster_consumer *consumer,
    const struct mq_broker_group *broker_group)
{
	for (size_t i = 0; i < mq_shard_count(consumer); i++)
		if (mq_shard_at(consumer, i)->broker_group == broker_group)
			return mq_shard_at(consumer, i);
	return NULL;
}

struct mq_shard *
mq_shard_if_postponing(const struct mq_cluster *cluster,
    const struct mq_broker_group *broker_group)
{
	const struct mq_cluster_consumer *const consumer =
	    cluster->postponing_consumer;

	if (consumer == NULL || mq_shard_count(consumer) < 2 ||
	    !mq_shards_may_skip_down(consumer))
		return NULL;
	return find_shard(consumer, broker_group);
}

/* Find or create the shard for a broker group.  A new shard starts as down, and
 * due for a connection attempt. */
static struct mq_shard *
shard_for(struct mq_cluster_consumer *consumer,
    struct mq_broker_group *broker_group, struct mq_error *e)
{
	struct mq_shard *shard = find_shard(consumer, broker_group);

	if (shard != NULL)
		return shard;
	if (mq_buf_room(&consumer->shards, sizeof(struct mq_shard *)) == NULL ||
	    (shard = calloc(1, sizeof(*shard))) == NULL) {
		(void)mq_fail(e, ENOMEM, "read broker group %s",
		    broker_group->broker);
		return NULL;
	}
	*shard = (struct mq_shard){ consumer, broker_group, consumer->options,
		.down_us = mq_clock_steady_us(), .reply_timeout_us = MQ_LATE_US,
		.replica_fetch = { .options = &consumer->options,
		    .observer = consumer->cluster->options.observer } };
	shard->heard_us = shard->down_us;
	shard->options.bookmark_store = mq_checksum(0,
	    mq_bytes_of(broker_group->broker));
	/* A broker group that appears after the start holds only new messages,
	 * so read all of them. */
	if (consumer->placed && shard->options.start != MQ_START_TIME)
		shard->options.start = MQ_START_OLDEST;
	MQ_BUF_ITEMS(&consumer->shards, struct mq_shard *)
	[mq_shard_count(consumer)] = shard;
	consumer->shards.size += sizeof(struct mq_shard *);
	return shard;
}

static int
discover_topic(struct mq_cluster_consumer *consumer, const char *topic,
    struct mq_error *e)
{
	struct mq_buf brokers = { 0 };
	const char *broker = NULL;
	int rc = mq_routes_holders(consumer->cluster->routes, topic, &brokers,
	    e);

	while (rc != -1 && (broker = mq_names_next(&brokers, broker)) != NULL) {
		struct mq_broker_group *const broker_group =
		    mq_cluster_broker_group(consumer->cluster, broker, e);

		rc = broker_group == NULL ||
			shard_for(consumer, broker_group, e) == NULL ?
		    -1 :
		    0;
	}
	mq_buf_free(&brokers);
	return rc;
}

static bool
has_all_broker_groups(const struct mq_cluster_consumer *consumer)
{
	const struct mq_routes *const routes = consumer->cluster->routes;
	size_t known = 0;

	for (size_t i = 0; i < mq_shard_count(consumer); i++)
		known += mq_routes_find(routes,
			     mq_shard_at(consumer, i)->broker_group->broker) !=
		    NULL;
	return known == mq_routes_count(routes);
}

int
mq_shards_discover(struct mq_cluster_consumer *consumer, struct mq_error *e)
{
	struct mq_routes *const routes = consumer->cluster->routes;
	const int64_t start_us = mq_clock_steady_us();
	int rc = mq_routes_refresh(routes, false, e);

	for (size_t i = 0; rc != -1 && consumer->options.follow &&
	     i < consumer->options.topic_count &&
	     !has_all_broker_groups(consumer);
	     i++)
		rc = discover_topic(consumer, consumer->options.topics[i], e);
	consumer->discover_us = start_us + DISCOVER_US +
	    mq_sooner(DISCOVER_SHARE * (mq_clock_steady_us() - start_us),
		MQ_WAIT_MAX_US);
	return rc == -1 ? -1 : 0;
}

static int
add_holders(struct mq_cluster_consumer *consumer, const char *topic,
    struct mq_error *e)
{
	struct mq_buf broker_groups = { 0 };
	int rc = mq_topic_pattern_check(topic, e);

	if (rc == 0)
		rc = mq_placement_holders(consumer->cluster, topic,
		    &broker_groups, e);
	for (size_t i = 0; rc != -1 &&
	     i < MQ_BUF_COUNT(&broker_groups, struct mq_broker_group *);
	     i++) {
		struct mq_shard *const shard = shard_for(consumer,
		    MQ_BUF_ITEMS(&broker_groups, struct mq_broker_group *)[i],
		    e);

		if (shard == NULL)
			rc = -1;
		else
			mq_buf_add(&shard->topics, &topic, sizeof(topic));
	}
	mq_buf_free(&broker_groups);
	return rc == -1 ? -1 : 0;
}

/* Does the consumer group have a filter stored on this shard?  Returns false on
 * an error too, which attaching the shard then reports. */
static bool
has_stored_filter(const struct mq_shard *shard)
{
	const struct mq_stats_options options = { shard->options.topics,
		shard->options.topic_count, true,
		.group = shard->options.group };
	struct mq_stats stats = { 0 };
	struct mq_error ignored;
	bool found = false;

	if (mq_stats(shard->broker_group->mq, &options, &stats, &ignored) == 0)
		for (size_t i = 0; i < MQ_BUF_COUNT(&stats.lags, struct mq_lag);
		     i++)
			found |= MQ_BUF_ITEMS(&stats.lags, struct mq_lag)[i]
				     .filter[0] != '\0';
	mq_stats_free(&stats);
	return found;
}

/* Attach first the shards where the consumer group has a stored filter.
 * Joining stores the member's filter wherever there is none, such as on a
 * broker group that the topic has just moved to.  A member with the wrong
 * filter must be refused before that, or it would lock out the right ones. */
static int
attach_filtered_shards(struct mq_cluster_consumer *consumer, struct mq_error *e)
{
	if (mq_shard_count(consumer) < 2 ||
	    !mq_options_commit(&consumer->options) ||
	    mq_filter_is_empty(&consumer->options.filter))
		return 0;
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (mq_shard_is_up(shard) && has_stored_filter(shard) &&
		    mq_shard_attach(shard, e) == -1)
			return -1;
	}
	return 0;
}

static int
start_consumer(struct mq_cluster_consumer *consumer, struct mq_error *e)
{
	if (consumer->options.group != NULL &&
	    mq_name_check("group", consumer->options.group, e) == -1)
		return -1;
	for (size_t i = 0; i < consumer->options.topic_count; i++)
		if (add_holders(consumer, consumer->options.topics[i], e) == -1)
			return -1;
	if (mq_shards_await(consumer, mq_shard_is_needed,
		consumer->options.cancel_fd, e) == -1 ||
	    mq_shards_set_start(consumer, e) == -1)
		return -1;
	consumer->placed = true;
	if (attach_filtered_shards(consumer, e) == -1)
		return -1;
	for (size_t i = 0; i < mq_shard_count(consumer); i++)
		if (mq_shard_is_up(mq_shard_at(consumer, i)) &&
		    mq_shard_attach(mq_shard_at(consumer, i), e) == -1)
			return -1;
	return 0;
}

void
mq_shard_free(struct mq_shard *shard)
{
	mq_consumer_close(mq_shard_inner(shard));
	/* Disconnect, or closing the store would wait for the overdue
	 * replies. */
	if (!mq_shard_is_up(shard) && shard->broker_group->mq != NULL)
		mq_remote_disconnect(mq_shard_remote(shard), NULL);
	mq_shard_drop_pending_acks(shard);
	mq_replica_fetch_free(&shard->replica_fetch);
	mq_buf_free(&shard->topics);
	mq_buf_free(&shard->numbers);
	free(shard);
}

/* Make a last attempt to store postponed commits and acknowledgements.  If that
 * fails, mq_close reports it. */
void
mq_cluster_consumer_close(struct mq_consumer *handle)
{
	struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);
	struct mq_error e;
	bool pending = false;

	for (size_t i = 0;
	     consumer->options.commit_later && i < mq_shard_count(consumer);
	     i++)
		pending |= mq_shard_has_pending(mq_shard_at(consumer, i));
	consumer->discover_us = MQ_NEVER;
	if (pending &&
	    mq_shards_await(consumer, mq_shard_has_pending, -1, &e) == -1)
		consumer->cluster->postponed_error = e;
	if (consumer->cluster->postponing_consumer == consumer)
		consumer->cluster->postponing_consumer = NULL;
	for (size_t i = 0; i < mq_shard_count(consumer); i++)
		mq_shard_free(mq_shard_at(consumer, i));
	mq_buf_free(&consumer->shards);
	mq_buf_free(&consumer->sources);
	mq_buf_free(&consumer->polled.fds);
	free(consumer);
}

int
mq_cluster_consumer_open(struct mq *mq,
    const struct mq_consumer_options *options, struct mq_consumer **opened,
    struct mq_error *e)
{
	struct mq_cluster *const cluster = mq_cluster_of(mq);
	struct mq_cluster_consumer *const consumer = calloc(1,
	    sizeof(*consumer));

	if (consumer == NULL)
		return mq_fail(e, errno, "start reading");
	*consumer = (struct mq_cluster_consumer){ cluster->driver, cluster,
		*options, mq_options_commit(options) ? mq_member_new_id() : 0,
		.discover_us = mq_clock_steady_us() + DISCOVER_US };
	if (start_consumer(consumer, e) == -1) {
		mq_cluster_consumer_close((struct mq_consumer *)(void *)
			consumer);
		return -1;
	}
	if (options->commit_later && mq_options_commit(options))
		cluster->postponing_consumer = consumer;
	*opened = (struct mq_consumer *)(void *)consumer;
	return 0;
}

enum mq_fetch_state
mq_cluster_consumer_fetch_state(const struct mq_consumer *handle)
{
	const struct mq_cluster_consumer *const consumer =
	    mq_cluster_consumer_of(handle);
	enum mq_fetch_state supply = mq_shards_are_following(consumer) ?
	    MQ_CAUGHT_UP :
	    MQ_FINISHED;

	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		const struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (shard->finished)
			continue;
		if (consumer->options.sharing != MQ_BY_QUEUE &&
		    mq_shard_is_up(shard) && shard->consumer->supply == MQ_MORE)
			return MQ_MORE;
		supply = MQ_CAUGHT_UP;
	}
	return supply;
}
