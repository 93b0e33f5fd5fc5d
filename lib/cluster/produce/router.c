/* Choosing the broker group for each message of a producer. */
#include <errno.h>

#include "base/checksum.h"
#include "base/io.h"
#include "cluster/produce/router.h"

#define PAUSE_MIN_US (5 * MQ_MS)
#define PAUSE_MAX_US (100 * MQ_MS)
#define RETRY_US MQ_SECOND

bool
mq_router_pause(struct mq_router *router)
{
	const int64_t now_us = mq_clock_steady_us();

	if (router->deadline_us == 0) {
		router->deadline_us = now_us +
		    router->cluster->options.timeout_us;
		router->pause_us = PAUSE_MIN_US;
	}
	if (now_us >= router->deadline_us)
		return false;
	(void)mq_poll(NULL, 0,
	    mq_sooner(now_us + router->pause_us, router->deadline_us));
	router->pause_us = mq_sooner(2 * router->pause_us, PAUSE_MAX_US);
	return true;
}

int
mq_router_refuse_two_logs(const struct mq_router *router,
    const struct mq_broker_group *one, const struct mq_broker_group *other,
    struct mq_error *e)
{
	const char *const name = router->options.transaction;

	return mq_refuse(e, EX_USAGE,
	    "topic %s: %s%s would span broker groups %s and %s, which share no log; keep its topics on one with mq-topic set TOPIC brokers=%s",
	    router->options.topic,
	    name != NULL ? "transaction " : "an atomic step",
	    name != NULL ? name : "", one->broker, other->broker, one->broker);
}

/* Broker groups that are down are ignored.  If one of them has a part of the
 * transaction, the commit will be refused later. */
int
mq_router_pin(struct mq_router *router, struct mq_error *e)
{
	struct mq_buf broker_groups = { 0 };
	int rc = 0;

	if (mq_routes_count(router->cluster->routes) == 1)
		return 0;
	if (router->options.transaction != NULL &&
	    mq_txn_holders(router->cluster, router->options.transaction,
		&broker_groups, e) == -1)
		rc = e->code == EHOSTDOWN ? 0 : -1;
	if (router->options.atomic && router->options.input_topic != NULL)
		rc = mq_placement_holders(router->cluster,
		    router->options.input_topic, &broker_groups, e);
	if (rc == 0 && mq_broker_groups_count(&broker_groups) > 1)
		rc = mq_router_refuse_two_logs(router,
		    mq_broker_groups_at(&broker_groups, 0),
		    mq_broker_groups_at(&broker_groups, 1), e);
	if (mq_broker_groups_count(&broker_groups) == 1)
		router->pin = mq_broker_groups_at(&broker_groups, 0);
	mq_buf_free(&broker_groups);
	return rc;
}

static uint32_t
queues_of(const struct mq_router *router)
{
	return (uint32_t)router->where.settings.value[MQ_SET_QUEUES];
}

static struct mq_producer_shards *
map_placed(struct mq_router *router, struct mq_error *e)
{
	const struct mq_settings *const settings = &router->where.settings;
	struct mq_producer_shards *const shards =
	    mq_producer_shards_new(router->cluster, settings->placement.brokers,
		queues_of(router), e);

	for (uint32_t i = 0; shards != NULL && i < shards->count; i++)
		shards->all[i].takes_keyless =
		    mq_placement_has_open_queue(&settings->placement,
			shards->all[i].broker_group->broker, queues_of(router));
	router->totals.status.queues = queues_of(router);
	router->totals.status.max_message =
	    (size_t)settings->value[MQ_SET_MAX_MESSAGE];
	return shards;
}

/* Create the single shard of a topic that has no placement.  Opening the shard
 * creates the topic if necessary. */
static struct mq_producer_shards *
map_plain(struct mq_router *router, struct mq_error *e)
{
	struct mq_broker_group *home = router->where.authority != NULL ?
	    router->where.authority :
	    router->pin;
	struct mq_producer_shards *shards;

	if (home == NULL)
		home = mq_topic_choose_home(router->cluster,
		    router->options.input_topic != NULL ?
			router->options.input_topic :
			router->options.topic,
		    e);
	if (home == NULL ||
	    (shards = mq_producer_shards_new(router->cluster, home->broker, 1,
		 e)) == NULL)
		return NULL;
	shards->all[0].takes_keyless = true;
	return shards;
}

/* Find the topic's placement.  Returns 1, with the reason in *e, if nothing can
 * be sent yet. */
static int
find_placement(struct mq_router *router, bool refused, struct mq_error *e)
{
	const struct mq_placement *const placement =
	    &router->where.settings.placement;
	const char *const topic = router->options.topic;

	if ((router->shards == NULL ?
		    mq_topic_locate(router->cluster, topic, &router->where, e) :
		    mq_topic_search(router->cluster, topic, &router->where,
			e)) == -1)
		return -1;
	if (router->where.authority == NULL)
		return mq_topic_copies_need_none(topic, &router->where, e) ==
		    -1;
	if (!refused || !router->keyed || placement->next_queues == 0)
		return 0;
	mq_placement_moving_error(placement, topic, e);
	return 1;
}

struct mq_producer_shards *
mq_router_make_shards(struct mq_router *router, bool refused,
    struct mq_error *e)
{
	int rc = 0;

	/* With only one broker group, skip the lookup until that group reports
	 * a placement. */
	if (router->shards != NULL ||
	    mq_routes_count(router->cluster->routes) != 1)
		while ((rc = find_placement(router, refused, e)) == 1 &&
		    mq_router_pause(router))
			continue;
	if (rc != 0)
		return NULL;
	router->turn = NULL;
	router->version = router->where.settings.placement.version;
	return router->version > 0 ? map_placed(router, e) :
				     map_plain(router, e);
}

int
mq_router_need_open(const struct mq_router *router,
    const struct mq_producer_shards *shards, struct mq_error *e)
{
	for (uint32_t i = 0; i < shards->count; i++)
		if (shards->all[i].takes_keyless)
			return 0;
	mq_placement_moving_error(&router->where.settings.placement,
	    router->options.topic, e);
	e->code = MQ_MISPLACED;
	return -1;
}

/* Check that the broker group has its copy of a placed topic.  Otherwise
 * opening a producer would create the topic there, with no placement. */
static int
check_copy(struct mq_router *router, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct mq_settings settings;

	if (router->where.settings.placement.version == 0 ||
	    mq_topic_settings(broker_group->mq, router->options.topic,
		&settings, e) == 0)
		return 0;
	if (e->status == EX_NOINPUT)
		mq_error_set(e, EX_TEMPFAIL, MQ_MISPLACED,
		    "topic %s is missing on broker group %s; if mq-topic create or delete was interrupted, run it again",
		    router->options.topic, broker_group->broker);
	return -1;
}

static struct mq_producer_shard *
open_shard(struct mq_router *router, struct mq_producer_shard *shard,
    struct mq_error *e)
{
	struct mq_producer_options options = router->options;
	struct mq_producer *producer;

	if (shard->sender != NULL)
		return shard;
	if (options.dropped != NULL)
		options.dropped = &shard->dropped;
	if (router->pin != NULL && router->pin != shard->broker_group) {
		(void)mq_router_refuse_two_logs(router, router->pin,
		    shard->broker_group, e);
		return NULL;
	}
	if (mq_broker_group_connect(router->cluster, shard->broker_group, e) ==
		-1 ||
	    check_copy(router, shard->broker_group, e) == -1 ||
	    mq_producer_open(shard->broker_group->mq, &options, &producer, e) ==
		-1) {
		(void)mq_broker_group_is_down(shard->broker_group, e);
		return NULL;
	}
	shard->sender = mq_remote_producer_of(producer);
	shard->sender->returns = !mq_router_is_pinned(router);
	if (mq_router_is_pinned(router))
		router->pin = shard->broker_group;
	return shard;
}

/* Try to open a shard.  Returns 1 if it can take a batch now, or 0 with the
 * reason in *e if its broker group is down. */
static int
try_shard(struct mq_router *router, struct mq_producer_shard *shard,
    struct mq_error *e)
{
	if (mq_broker_group_try_connect(router->cluster, shard->broker_group,
		e) == 0 &&
	    open_shard(router, shard, e) != NULL)
		return 1;
	shard->retry_us = mq_clock_steady_us() + RETRY_US;
	return e->code == EHOSTDOWN ? 0 : -1;
}

/* Try the shards in rotation until one can take a batch, and return 1 with it
 * in *chosen.  With only_live, skip those that seem to be down. */
static int
try_shards(struct mq_router *router, bool only_live,
    struct mq_producer_shard **chosen, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	int rc = mq_routes_refresh(router->cluster->routes, false, e) == -1 ?
	    -1 :
	    0;

	for (uint32_t i = 0; rc == 0 && i < router->shards->count; i++) {
		struct mq_producer_shard *const shard =
		    &router->shards
			 ->all[router->rotation++ % router->shards->count];

		if (shard->takes_keyless &&
		    (!only_live ||
			(shard->retry_us <= now_us &&
			    mq_broker_group_is_live(router->cluster,
				shard->broker_group))))
			rc = try_shard(router, *chosen = shard, e);
	}
	return rc;
}

static struct mq_producer_shard *
next_in_rotation(struct mq_router *router, struct mq_error *e)
{
	struct mq_producer_shard *shard = NULL;
	int rc;

	if (mq_router_need_open(router, router->shards, e) == -1)
		return NULL;
	if ((rc = try_shards(router, true, &shard, e)) == 0)
		while ((rc = try_shards(router, false, &shard, e)) == 0 &&
		    mq_router_pause(router))
			continue;
	return rc == 1 ? shard : NULL;
}

static struct mq_producer_shard *
choose_keyless(struct mq_router *router, struct mq_error *e)
{
	struct mq_producer_shards *const shards = router->shards;

	if (shards->count == 1 && shards->all[0].takes_keyless)
		return open_shard(router, &shards->all[0], e);
	if (router->pin == NULL)
		return next_in_rotation(router, e);
	for (uint32_t i = 0; i < shards->count; i++)
		if (shards->all[i].broker_group == router->pin)
			return open_shard(router, &shards->all[i], e);
	return open_shard(router, &shards->all[0], e);
}

/* A message without a key is routed by its unique id, so that duplicates reach
 * the same broker group and are detected. */
struct mq_producer_shard *
mq_router_choose(struct mq_router *router, const struct mq_message *message,
    struct mq_error *e)
{
	struct mq_producer_shards *const shards = router->shards;
	const struct mq_bytes by = message->key.data != NULL ? message->key :
							       message->unique;
	uint32_t queue = router->options.queue;

	if (queue == MQ_ANY_QUEUE && by.data == NULL) {
		if (router->turn == NULL || router->turn->sender == NULL)
			router->turn = choose_keyless(router, e);
		return router->turn;
	}
	router->keyed = true;
	if (shards->count == 1)
		return open_shard(router, &shards->all[0], e);
	if (queue == MQ_ANY_QUEUE)
		queue = mq_checksum(0, by) % shards->queues;
	return open_shard(router, &shards->all[queue % shards->count], e);
}
