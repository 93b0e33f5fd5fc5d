/* Choosing the broker group for each message of a producer. */
#include <errno.h>

#include "base/checksum.h"
#include "base/io.h"
#include "cluster/produce/router.h"

#define PAUSE_MIN_US (5 * MQ_MS)
#define PAUSE_MAX_US (100 * MQ_MS)
#define RETRY_US MQ_SECOND

bool
mq_router_pause(struct mq_router *p)
{
	const int64_t now_us = mq_clock_steady_us();

	if (p->deadline_us == 0) {
		p->deadline_us = now_us + p->cluster->options.timeout_us;
		p->pause_us = PAUSE_MIN_US;
	}
	if (now_us >= p->deadline_us)
		return false;
	(void)mq_poll(NULL, 0, mq_sooner(now_us + p->pause_us, p->deadline_us));
	p->pause_us = mq_sooner(2 * p->pause_us, PAUSE_MAX_US);
	return true;
}

int
mq_router_refuse_two_logs(const struct mq_router *p,
    const struct mq_broker_group *one, const struct mq_broker_group *other,
    struct mq_error *e)
{
	const char *const name = p->options.transaction;

	return mq_refuse(e, EX_USAGE,
	    "topic %s: %s%s would span broker groups %s and %s, which share no log; keep its topics on one with mq-topic set TOPIC brokers=%s",
	    p->options.topic, name != NULL ? "transaction " : "an atomic step",
	    name != NULL ? name : "", one->broker, other->broker, one->broker);
}

/* Broker groups that are down are ignored.  If one of them has a part of the
 * transaction, the commit will be refused later. */
int
mq_router_pin(struct mq_router *p, struct mq_error *e)
{
	struct mq_buf broker_groups = { 0 };
	int rc = 0;

	if (mq_routes_count(p->cluster->routes) == 1)
		return 0;
	if (p->options.transaction != NULL &&
	    mq_txn_holders(p->cluster, p->options.transaction, &broker_groups,
		e) == -1)
		rc = e->code == EHOSTDOWN ? 0 : -1;
	if (p->options.atomic && p->options.input_topic != NULL)
		rc = mq_placement_holders(p->cluster, p->options.input_topic,
		    &broker_groups, e);
	if (rc == 0 && mq_broker_groups_count(&broker_groups) > 1)
		rc = mq_router_refuse_two_logs(p,
		    mq_broker_groups_at(&broker_groups, 0),
		    mq_broker_groups_at(&broker_groups, 1), e);
	if (mq_broker_groups_count(&broker_groups) == 1)
		p->pin = mq_broker_groups_at(&broker_groups, 0);
	mq_buf_free(&broker_groups);
	return rc;
}

static uint32_t
queues_of(const struct mq_router *p)
{
	return (uint32_t)p->where.settings.value[MQ_SET_QUEUES];
}

static bool
has_open_queue(const struct mq_router *p, const char *broker)
{
	const struct mq_placement_share share =
	    mq_placement_share_of(&p->where.settings.placement, broker,
		queues_of(p));

	for (uint32_t q = share.index; q < queues_of(p); q += share.count)
		if (mq_placement_share_is_open(&share, q))
			return true;
	return false;
}

static struct mq_producer_shards *
map_placed(struct mq_router *p, struct mq_error *e)
{
	const struct mq_settings *const settings = &p->where.settings;
	struct mq_producer_shards *const shards =
	    mq_producer_shards_new(p->cluster, settings->placement.brokers,
		queues_of(p), e);

	for (uint32_t i = 0; shards != NULL && i < shards->count; i++)
		shards->all[i].takes_keyless = has_open_queue(p,
		    shards->all[i].broker_group->broker);
	p->totals.status.queues = queues_of(p);
	p->totals.status.max_message =
	    (size_t)settings->value[MQ_SET_MAX_MESSAGE];
	return shards;
}

/* Create the single shard of a topic that has no placement.  Opening the shard
 * creates the topic if necessary. */
static struct mq_producer_shards *
map_plain(struct mq_router *p, struct mq_error *e)
{
	struct mq_broker_group *home = p->where.authority != NULL ?
	    p->where.authority :
	    p->pin;
	struct mq_producer_shards *shards;

	if (home == NULL)
		home = mq_topic_choose_home(p->cluster,
		    p->options.input_topic != NULL ? p->options.input_topic :
						     p->options.topic,
		    e);
	if (home == NULL ||
	    (shards = mq_producer_shards_new(p->cluster, home->broker, 1, e)) ==
		NULL)
		return NULL;
	shards->all[0].takes_keyless = true;
	return shards;
}

/* Find the topic's placement.  Returns 1, with the reason in *e, if nothing can
 * be sent yet. */
static int
find_placement(struct mq_router *p, bool refused, struct mq_error *e)
{
	const struct mq_placement *const placement =
	    &p->where.settings.placement;
	const char *const topic = p->options.topic;

	if ((p->shards == NULL ?
		    mq_topic_locate(p->cluster, topic, &p->where, e) :
		    mq_topic_search(p->cluster, topic, &p->where, e)) == -1)
		return -1;
	if (p->where.authority == NULL)
		return mq_topic_copies_need_none(topic, &p->where, e) == -1;
	if (!refused || !p->keyed || placement->next_queues == 0)
		return 0;
	mq_placement_moving_error(placement, topic, e);
	return 1;
}

struct mq_producer_shards *
mq_router_make_shards(struct mq_router *p, bool refused, struct mq_error *e)
{
	int rc = 0;

	/* With only one broker group, skip the lookup until that group reports
	 * a placement. */
	if (p->shards != NULL || mq_routes_count(p->cluster->routes) != 1)
		while ((rc = find_placement(p, refused, e)) == 1 &&
		    mq_router_pause(p))
			continue;
	if (rc != 0)
		return NULL;
	p->turn = NULL;
	p->version = p->where.settings.placement.version;
	return p->version > 0 ? map_placed(p, e) : map_plain(p, e);
}

int
mq_router_need_open(const struct mq_router *p,
    const struct mq_producer_shards *shards, struct mq_error *e)
{
	for (uint32_t i = 0; i < shards->count; i++)
		if (shards->all[i].takes_keyless)
			return 0;
	mq_placement_moving_error(&p->where.settings.placement,
	    p->options.topic, e);
	e->code = MQ_MISPLACED;
	return -1;
}

/* Check that the broker group has its copy of a placed topic.  Otherwise
 * opening a producer would create the topic there, with no placement. */
static int
check_copy(struct mq_router *p, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct mq_settings settings;

	if (p->where.settings.placement.version == 0 ||
	    mq_topic_settings(broker_group->mq, p->options.topic, &settings,
		e) == 0)
		return 0;
	if (e->status == EX_NOINPUT)
		mq_error_set(e, EX_TEMPFAIL, MQ_MISPLACED,
		    "topic %s is missing on broker group %s; if mq-topic create or delete was interrupted, run it again",
		    p->options.topic, broker_group->broker);
	return -1;
}

static struct mq_producer_shard *
open_shard(struct mq_router *p, struct mq_producer_shard *shard,
    struct mq_error *e)
{
	struct mq_producer_options options = p->options;
	struct mq_producer *producer;

	if (shard->sender != NULL)
		return shard;
	if (options.dropped != NULL)
		options.dropped = &shard->dropped;
	if (p->pin != NULL && p->pin != shard->broker_group) {
		(void)mq_router_refuse_two_logs(p, p->pin, shard->broker_group,
		    e);
		return NULL;
	}
	if (mq_broker_group_connect(p->cluster, shard->broker_group, e) == -1 ||
	    check_copy(p, shard->broker_group, e) == -1 ||
	    mq_producer_open(shard->broker_group->mq, &options, &producer, e) ==
		-1) {
		(void)mq_broker_group_is_down(shard->broker_group, e);
		return NULL;
	}
	shard->sender = mq_remote_producer_of(producer);
	shard->sender->returns = !mq_router_is_pinned(p);
	if (mq_router_is_pinned(p))
		p->pin = shard->broker_group;
	return shard;
}

/* Try to open a shard.  Returns 1 if it can take a batch now, or 0 with the
 * reason in *e if its broker group is down. */
static int
try_shard(struct mq_router *p, struct mq_producer_shard *shard,
    struct mq_error *e)
{
	if (mq_broker_group_try_connect(p->cluster, shard->broker_group, e) ==
		0 &&
	    open_shard(p, shard, e) != NULL)
		return 1;
	shard->retry_us = mq_clock_steady_us() + RETRY_US;
	return e->code == EHOSTDOWN ? 0 : -1;
}

/* Try the shards in rotation until one can take a batch, and return 1 with it
 * in *chosen.  With only_live, skip those that seem to be down. */
static int
try_shards(struct mq_router *p, bool only_live,
    struct mq_producer_shard **chosen, struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	int rc = mq_routes_refresh(p->cluster->routes, false, e) == -1 ? -1 : 0;

	for (uint32_t i = 0; rc == 0 && i < p->shards->count; i++) {
		struct mq_producer_shard *const shard =
		    &p->shards->all[p->rotation++ % p->shards->count];

		if (shard->takes_keyless &&
		    (!only_live ||
			(shard->retry_us <= now_us &&
			    mq_broker_group_is_live(p->cluster,
				shard->broker_group))))
			rc = try_shard(p, *chosen = shard, e);
	}
	return rc;
}

static struct mq_producer_shard *
next_in_rotation(struct mq_router *p, struct mq_error *e)
{
	struct mq_producer_shard *shard = NULL;
	int rc;

	if (mq_router_need_open(p, p->shards, e) == -1)
		return NULL;
	if ((rc = try_shards(p, true, &shard, e)) == 0)
		while ((rc = try_shards(p, false, &shard, e)) == 0 &&
		    mq_router_pause(p))
			continue;
	return rc == 1 ? shard : NULL;
}

static struct mq_producer_shard *
choose_keyless(struct mq_router *p, struct mq_error *e)
{
	struct mq_producer_shards *const shards = p->shards;

	if (shards->count == 1 && shards->all[0].takes_keyless)
		return open_shard(p, &shards->all[0], e);
	if (p->pin == NULL)
		return next_in_rotation(p, e);
	for (uint32_t i = 0; i < shards->count; i++)
		if (shards->all[i].broker_group == p->pin)
			return open_shard(p, &shards->all[i], e);
	return open_shard(p, &shards->all[0], e);
}

/* A message without a key is routed by its unique id, so that duplicates reach
 * the same broker group and are detected. */
struct mq_producer_shard *
mq_router_choose(struct mq_router *p, const struct mq_message *message,
    struct mq_error *e)
{
	struct mq_producer_shards *const shards = p->shards;
	const struct mq_bytes by = message->key.data != NULL ? message->key :
							       message->unique;
	uint32_t queue = p->options.queue;

	if (queue == MQ_ANY_QUEUE && by.data == NULL) {
		if (p->turn == NULL || p->turn->sender == NULL)
			p->turn = choose_keyless(p, e);
		return p->turn;
	}
	p->keyed = true;
	if (shards->count == 1)
		return open_shard(p, &shards->all[0], e);
	if (queue == MQ_ANY_QUEUE)
		queue = mq_checksum(0, by) % shards->queues;
	return open_shard(p, &shards->all[queue % shards->count], e);
}
