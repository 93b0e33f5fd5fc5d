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
mq_router_straddles(const struct mq_router *p, const struct mq_part *one,
    const struct mq_part *other, struct mq_error *e)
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
	struct mq_buf parts = { 0 };
	int rc = 0;

	if (mq_routes_count(p->cluster->routes) == 1)
		return 0;
	if (p->options.transaction != NULL &&
	    mq_txn_holders(p->cluster, p->options.transaction, &parts, e) == -1)
		rc = e->code == EHOSTDOWN ? 0 : -1;
	if (p->options.atomic && p->options.beside != NULL)
		rc = mq_placement_holders(p->cluster, p->options.beside, &parts,
		    e);
	if (rc == 0 && mq_parts_count(&parts) > 1)
		rc = mq_router_straddles(p, mq_parts_at(&parts, 0),
		    mq_parts_at(&parts, 1), e);
	if (mq_parts_count(&parts) == 1)
		p->pin = mq_parts_at(&parts, 0);
	mq_buf_free(&parts);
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
	const struct mq_stake stake = mq_stake_of(&p->where.settings.placement,
	    broker, queues_of(p));

	for (uint32_t q = stake.index; q < queues_of(p); q += stake.count)
		if (mq_stake_is_open(&stake, q))
			return true;
	return false;
}

static struct mq_lanes *
map_placed(struct mq_router *p, struct mq_error *e)
{
	const struct mq_settings *const settings = &p->where.settings;
	struct mq_lanes *const lanes = mq_lanes_new(p->cluster,
	    settings->placement.brokers, queues_of(p), e);

	for (uint32_t i = 0; lanes != NULL && i < lanes->count; i++)
		lanes->all[i].takes_keyless = has_open_queue(p,
		    lanes->all[i].part->broker);
	p->tally.status.queues = queues_of(p);
	p->tally.status.max_message =
	    (size_t)settings->value[MQ_SET_MAX_MESSAGE];
	return lanes;
}

/* Create the single shard of a topic that has no placement.  Opening the shard
 * creates the topic if necessary. */
static struct mq_lanes *
map_plain(struct mq_router *p, struct mq_error *e)
{
	struct mq_part *home = p->where.chief != NULL ? p->where.chief : p->pin;
	struct mq_lanes *lanes;

	if (home == NULL)
		home = mq_topic_birthplace(p->cluster,
		    p->options.beside != NULL ? p->options.beside :
						p->options.topic,
		    e);
	if (home == NULL ||
	    (lanes = mq_lanes_new(p->cluster, home->broker, 1, e)) == NULL)
		return NULL;
	lanes->all[0].takes_keyless = true;
	return lanes;
}

/* Find the topic's placement.  Returns 1, with the reason in *e, if nothing can
 * be sent yet. */
static int
find_placement(struct mq_router *p, bool refused, struct mq_error *e)
{
	const struct mq_placement *const placement =
	    &p->where.settings.placement;
	const char *const topic = p->options.topic;

	if ((p->lanes == NULL ?
		    mq_topic_locate(p->cluster, topic, &p->where, e) :
		    mq_topic_search(p->cluster, topic, &p->where, e)) == -1)
		return -1;
	if (p->where.chief == NULL)
		return mq_whereabouts_need_none(topic, &p->where, e) == -1;
	if (!refused || !p->keyed || placement->next_queues == 0)
		return 0;
	mq_placement_say_moving(placement, topic, e);
	return 1;
}

struct mq_lanes *
mq_router_map(struct mq_router *p, bool refused, struct mq_error *e)
{
	int rc = 0;

	/* With only one broker group, skip the lookup until that group reports
	 * a placement. */
	if (p->lanes != NULL || mq_routes_count(p->cluster->routes) != 1)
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
mq_router_need_open(const struct mq_router *p, const struct mq_lanes *lanes,
    struct mq_error *e)
{
	for (uint32_t i = 0; i < lanes->count; i++)
		if (lanes->all[i].takes_keyless)
			return 0;
	mq_placement_say_moving(&p->where.settings.placement, p->options.topic,
	    e);
	e->code = MQ_MISPLACED;
	return -1;
}

/* Check that the broker group has its copy of a placed topic.  Otherwise
 * opening a producer would create the topic there, with no placement. */
static int
check_copy(struct mq_router *p, struct mq_part *part, struct mq_error *e)
{
	struct mq_settings settings;

	if (p->where.settings.placement.version == 0 ||
	    mq_topic_settings(part->mq, p->options.topic, &settings, e) == 0)
		return 0;
	if (e->status == EX_NOINPUT)
		mq_error_set(e, EX_TEMPFAIL, MQ_MISPLACED,
		    "topic %s is missing on broker group %s; if mq-topic create or delete was interrupted, run it again",
		    p->options.topic, part->broker);
	return -1;
}

static struct mq_lane *
open_shard(struct mq_router *p, struct mq_lane *lane, struct mq_error *e)
{
	struct mq_producer_options options = p->options;
	struct mq_producer *producer;

	if (lane->sender != NULL)
		return lane;
	if (options.dropped != NULL)
		options.dropped = &lane->dropped;
	if (p->pin != NULL && p->pin != lane->part) {
		(void)mq_router_straddles(p, p->pin, lane->part, e);
		return NULL;
	}
	if (mq_part_reach(p->cluster, lane->part, e) == -1 ||
	    check_copy(p, lane->part, e) == -1 ||
	    mq_producer_open(lane->part->mq, &options, &producer, e) == -1) {
		(void)mq_part_is_down(lane->part, e);
		return NULL;
	}
	lane->sender = mq_sender_of(producer);
	lane->sender->returns = !mq_router_is_pinned(p);
	if (mq_router_is_pinned(p))
		p->pin = lane->part;
	return lane;
}

/* Try to open a shard.  Returns 1 if it can take a batch now, or 0 with the
 * reason in *e if its broker group is down. */
static int
try_shard(struct mq_router *p, struct mq_lane *lane, struct mq_error *e)
{
	if (mq_part_try(p->cluster, lane->part, e) == 0 &&
	    open_shard(p, lane, e) != NULL)
		return 1;
	lane->retry_us = mq_clock_steady_us() + RETRY_US;
	return e->code == EHOSTDOWN ? 0 : -1;
}

/* Try the shards in rotation until one can take a batch, and return 1 with it
 * in *chosen.  With only_live, skip those that seem to be down. */
static int
try_shards(struct mq_router *p, bool only_live, struct mq_lane **chosen,
    struct mq_error *e)
{
	const int64_t now_us = mq_clock_steady_us();
	int rc = mq_routes_refresh(p->cluster->routes, false, e) == -1 ? -1 : 0;

	for (uint32_t i = 0; rc == 0 && i < p->lanes->count; i++) {
		struct mq_lane *const lane =
		    &p->lanes->all[p->rotor++ % p->lanes->count];

		if (lane->takes_keyless &&
		    (!only_live ||
			(lane->retry_us <= now_us &&
			    mq_part_is_live(p->cluster, lane->part))))
			rc = try_shard(p, *chosen = lane, e);
	}
	return rc;
}

static struct mq_lane *
next_in_rotation(struct mq_router *p, struct mq_error *e)
{
	struct mq_lane *lane = NULL;
	int rc;

	if (mq_router_need_open(p, p->lanes, e) == -1)
		return NULL;
	if ((rc = try_shards(p, true, &lane, e)) == 0)
		while ((rc = try_shards(p, false, &lane, e)) == 0 &&
		    mq_router_pause(p))
			continue;
	return rc == 1 ? lane : NULL;
}

static struct mq_lane *
choose_keyless(struct mq_router *p, struct mq_error *e)
{
	struct mq_lanes *const lanes = p->lanes;

	if (lanes->count == 1 && lanes->all[0].takes_keyless)
		return open_shard(p, &lanes->all[0], e);
	if (p->pin == NULL)
		return next_in_rotation(p, e);
	for (uint32_t i = 0; i < lanes->count; i++)
		if (lanes->all[i].part == p->pin)
			return open_shard(p, &lanes->all[i], e);
	return open_shard(p, &lanes->all[0], e);
}

/* A message without a key is routed by its unique id, so that duplicates reach
 * the same broker group and are detected. */
struct mq_lane *
mq_router_choose(struct mq_router *p, const struct mq_message *message,
    struct mq_error *e)
{
	struct mq_lanes *const lanes = p->lanes;
	const struct mq_bytes by = message->key.data != NULL ? message->key :
							       message->unique;
	uint32_t queue = p->options.queue;

	if (queue == MQ_ANY_QUEUE && by.data == NULL) {
		if (p->turn == NULL || p->turn->sender == NULL)
			p->turn = choose_keyless(p, e);
		return p->turn;
	}
	p->keyed = true;
	if (lanes->count == 1)
		return open_shard(p, &lanes->all[0], e);
	if (queue == MQ_ANY_QUEUE)
		queue = mq_checksum(0, by) % lanes->queues;
	return open_shard(p, &lanes->all[queue % lanes->count], e);
}
