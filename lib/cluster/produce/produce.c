/* Producing to a cluster.  Each shard is a remote producer that keeps sending
 * without waiting for acknowledgements.  The producer switches to a new
 * placement only after every shard has had all its replies, and then resends
 * the refused messages first, so messages with the same key stay in order. */
#include <errno.h>
#include <stdlib.h>

#include <bsd/stdlib.h>

#include "base/checksum.h"
#include "base/lines.h"
#include "base/text.h"
#include "cluster/consume/consumer.h"
#include "cluster/produce/router.h"

#define BATCH_BYTES (2 * MQ_FRAME_TARGET) /* until a broker gives its own */
#define MESSAGE_BYTES 8			  /* typical overhead of a message */
#define BATCHES_MAX 8 /* limit on batches buffered over all shards */

/* Limit on the bytes of runs that pile up behind a slow shard. */
#define RUNS_MAX (16 * MQ_MIB)

static const struct mq_message keyless;

static struct mq_router *
router_of(struct mq_producer *producer)
{
	return (struct mq_router *)(void *)producer;
}

static int
collect_acks(struct mq_router *p, struct mq_error *e)
{
	const uint64_t before = p->tally.status.acknowledged;
	const int rc = mq_lanes_collect(p->lanes, &p->tally, e);

	if (p->tally.status.acknowledged > before)
		p->deadline_us = 0;
	return rc;
}

/* Clean up after a failure and return -1.  The other shards finish sending
 * first, so that as long a prefix of the input as possible is stored. */
static int
fail_producer(struct mq_router *p)
{
	struct mq_producer_status *const status = &p->tally.status;
	struct mq_error later; /* the counts reflect this failure */

	if (!mq_router_is_pinned(p))
		(void)mq_lanes_send(p->lanes, &later);
	(void)collect_acks(p, &later);
	mq_lanes_measure(p->lanes, &p->tally);
	if (p->tally.reach > status->acknowledged)
		status->uncertain = p->tally.reach - status->acknowledged;
	status->pending = 0;
	p->deadline_us = 0;
	mq_lanes_reset(p->lanes, mq_router_is_pinned(p));
	return -1;
}

static void
copy_limits(struct mq_router *p, const struct mq_lane *lane)
{
	const struct mq_producer_status *const own = &lane->sender->status;

	p->tally.status.max_message = own->max_message;
	p->tally.status.batch_bytes = own->batch_bytes;
	p->tally.status.queues = own->queues;
	p->tally.status.placement = own->placement;
}

/* Has the shard's broker refused messages as misplaced, or reported a newer
 * placement? */
static bool
is_stale(const struct mq_router *p, const struct mq_lane *lane)
{
	return lane->sender != NULL && lane->sender->returns &&
	    (mq_sender_is_returning(lane->sender) ||
		lane->sender->status.placement > p->version);
}

static bool
any_stale(const struct mq_router *p)
{
	for (uint32_t i = 0; i < p->lanes->count; i++)
		if (is_stale(p, &p->lanes->all[i]))
			return true;
	return false;
}

/* Return the error of the first shard that had messages refused, or NULL. */
static const struct mq_error *
refusal_of(const struct mq_lanes *lanes)
{
	for (uint32_t i = 0; i < lanes->count; i++) {
		const struct mq_sender *const sender = lanes->all[i].sender;

		if (sender != NULL && mq_sender_is_returning(sender))
			return &sender->refused;
	}
	return NULL;
}

static int
finish_shards(struct mq_router *p, struct mq_error *e)
{
	p->turn = NULL;
	p->gathered = 0;
	return mq_lanes_send(p->lanes, e) == -1 ? -1 : collect_acks(p, e);
}

/* Send what the shards have buffered.  Returns 1 if the placement must be read
 * again. */
static int
end_batch(struct mq_router *p, struct mq_error *e)
{
	p->turn = NULL;
	p->gathered = 0;
	if (p->options.keep_ids || p->lanes->stretches.size > RUNS_MAX ?
		finish_shards(p, e) == -1 :
		mq_lanes_push(p->lanes, e) == -1 || collect_acks(p, e) == -1)
		return -1;
	return any_stale(p);
}

/* Give a message to a shard.  Returns 1 if the placement must be read again.
 * With several shards, all are sent after a batch's worth of input, so that a
 * rarely used shard does not sit on its messages. */
static int
put_message(struct mq_router *p, struct mq_lane *lane,
    const struct mq_message *message, struct mq_error *e)
{
	const uint32_t count = p->lanes->count;

	mq_lanes_note(p->lanes, lane, 1);
	if (mq_remote_produce(mq_lane_producer(lane), message, e) == -1)
		return mq_lane_fail(lane, e);
	if (lane->sender->status.acknowledged != lane->acknowledged) {
		copy_limits(p, lane);
		if (collect_acks(p, e) == -1)
			return -1;
	}
	if (count > 1 &&
	    (p->gathered += message->body.size + MESSAGE_BYTES) >=
		p->tally.status.batch_bytes *
		    (p->keyed ? mq_min(count, BATCHES_MAX) : 1))
		return end_batch(p, e);
	return is_stale(p, lane);
}

static int
replay_one(struct mq_router *p, struct mq_lane *from, struct mq_error *e)
{
	struct mq_message message;
	struct mq_lane *lane;

	if (mq_sender_take_back(from->sender, &message, e) == -1)
		return -1;
	while ((lane = mq_router_choose(p, &message, e)) == NULL)
		if (e->code != MQ_MISPLACED || !mq_router_pause(p))
			return -1;
	return put_message(p, lane, &message, e) == -1 ? -1 : 0;
}

/* Move the messages left in the old shards to the current ones, in their
 * original order. */
static int
replay(struct mq_router *p, struct mq_lanes *old, struct mq_error *e)
{
	const struct mq_stretch *const all = MQ_BUF_ITEMS(&old->stretches,
	    struct mq_stretch);

	for (size_t i = 0; i < MQ_BUF_COUNT(&old->stretches, *all); i++)
		for (uint64_t done =
			 mq_lanes_carry(p->lanes, all[i].lane, all[i].count);
		     done < all[i].count; done++)
			if (replay_one(p, all[i].lane, e) == -1)
				return -1;
	return 0;
}

static int
replace_shards(struct mq_router *p, struct mq_error *e)
{
	struct mq_lanes *const old = p->lanes;
	const bool refused = refusal_of(old) != NULL;
	struct mq_lanes *lanes;
	int rc;

	while ((lanes = mq_router_map(p, refused, e)) != NULL && refused &&
	    mq_router_need_open(p, lanes, e) == -1) {
		mq_lanes_free(lanes);
		if (!mq_router_pause(p))
			return -1;
	}
	if (lanes == NULL)
		return -1;
	/* Remember the newest version that any shard reported, since that
	 * broker group may be down by now. */
	for (uint32_t i = 0; i < old->count; i++)
		if (old->all[i].sender != NULL)
			p->version = mq_max(p->version,
			    old->all[i].sender->status.placement);
	mq_lanes_measure(old, &p->tally);
	p->lanes = lanes;
	rc = replay(p, old, e);
	mq_lanes_free(old);
	return rc;
}

/* Read the placement and resend, until every pending message is stored. */
static int
reroute(struct mq_router *p, struct mq_error *e)
{
	const struct mq_error *refusal;

	if (finish_shards(p, e) == -1)
		return -1;
	do {
		if (replace_shards(p, e) == -1 || finish_shards(p, e) == -1)
			return -1;
		if ((refusal = refusal_of(p->lanes)) == NULL)
			return 0;
	} while (mq_router_pause(p));
	*e = *refusal;
	return -1;
}

static struct mq_lane *
choose_shard(struct mq_router *p, const struct mq_message *message,
    struct mq_error *e)
{
	struct mq_lane *lane;

	while ((lane = mq_router_choose(p, message, e)) == NULL)
		if (e->code != MQ_MISPLACED || p->pin != NULL ||
		    !mq_router_pause(p) || reroute(p, e) == -1)
			return NULL;
	return lane;
}

/* Finish a call whose last step returned rc: on 1 reroute, and on -1 clean
 * up. */
static int
finish_call(struct mq_router *p, int rc, struct mq_error *e)
{
	return rc == -1 || (rc == 1 && reroute(p, e) == -1) ? fail_producer(p) :
							      0;
}

int
mq_cluster_producer_send(struct mq_producer *producer, struct mq_error *e)
{
	struct mq_router *const p = router_of(producer);

	return finish_call(p, finish_shards(p, e) == -1 ? -1 : any_stale(p), e);
}

/* Return a shard for a request that any shard can make, or NULL on failure. */
static struct mq_lane *
any_shard(struct mq_router *p, struct mq_error *e)
{
	struct mq_lane *const lane = choose_shard(p, &keyless, e);

	if (lane == NULL)
		(void)fail_producer(p);
	return lane;
}

int
mq_cluster_producer_refresh(struct mq_producer *producer, struct mq_error *e)
{
	struct mq_router *const p = router_of(producer);
	struct mq_lane *lane;

	if (mq_cluster_producer_send(producer, e) == -1 ||
	    (lane = any_shard(p, e)) == NULL)
		return -1;
	if (mq_producer_refresh(mq_lane_producer(lane), e) == -1)
		return finish_call(p, mq_lane_fail(lane, e), e);
	copy_limits(p, lane);
	return 0;
}

static bool
is_small(const struct mq_router *p, const struct mq_message *m)
{
	return m->body.size <= p->tally.status.max_message &&
	    m->key.size + m->tag.size + m->unique.size + m->headers.size <=
	    MQ_KEY_MAX;
}

/* Validate a message.  If it fails, ask the broker for the current size limit
 * and check again, since the limit may have been raised. */
static int
check_message(struct mq_router *p, const struct mq_message *message,
    struct mq_error *e)
{
	if (mq_message_check(message, p->tally.status.max_message, e) == 0)
		return 0;
	if (mq_cluster_producer_refresh((struct mq_producer *)(void *)p, e) ==
	    -1)
		return -1;
	return mq_message_check(message, p->tally.status.max_message, e);
}

int
mq_cluster_produce(struct mq_producer *producer,
    const struct mq_message *message, struct mq_error *e)
{
	struct mq_router *const p = router_of(producer);
	struct mq_lane *lane;

	if (!is_small(p, message) && check_message(p, message, e) == -1)
		return -1;
	/* Fast path: a topic with no placement should cost no more than it does
	 * on a single server. */
	if (p->version == 0 && p->lanes->all[0].sender != NULL)
		lane = &p->lanes->all[0];
	else if ((lane = choose_shard(p, message, e)) == NULL)
		return fail_producer(p);
	p->tally.status.pending++;
	return finish_call(p, put_message(p, lane, message, e), e);
}

/* Give the lines to one shard.  Returns 1 if the placement must be read
 * again. */
static int
put_lines(struct mq_router *p, struct mq_bytes text, uint8_t delimiter,
    const struct mq_message *shared, struct mq_error *e)
{
	struct mq_lane *const lane = choose_shard(p, shared, e);
	uint64_t count;
	int rc;

	if (lane == NULL)
		return -1;
	count = mq_sender_count(lane->sender);
	rc = mq_produce_lines(mq_lane_producer(lane), text, delimiter, shared,
	    e);
	count = rc == 0 ? mq_sender_count(lane->sender) - count :
			  mq_lines_count(text, delimiter);
	mq_lanes_note(p->lanes, lane, count);
	p->tally.status.pending += count;
	p->turn = NULL;
	if (rc == -1)
		return mq_lane_fail(lane, e);
	copy_limits(p, lane);
	return collect_acks(p, e) == -1 ? -1 : any_stale(p);
}

int
mq_cluster_produce_lines(struct mq_producer *producer, struct mq_bytes text,
    uint8_t delimiter, const struct mq_message *shared, struct mq_error *e)
{
	static const struct mq_message too_long = { .body.size = SIZE_MAX };
	struct mq_router *const p = router_of(producer);
	const size_t *const max = &p->tally.status.max_message;
	struct mq_bytes allowed = mq_lines_within(text, delimiter, *max);

	if (check_message(p, shared, e) == -1 ||
	    (allowed.size < text.size &&
		mq_cluster_producer_refresh(producer, e) == -1))
		return -1;
	if (allowed.size < text.size)
		allowed = mq_lines_within(text, delimiter, *max);
	if (allowed.size > 0 &&
	    finish_call(p, put_lines(p, allowed, delimiter, shared, e), e) ==
		-1)
		return -1;
	if (allowed.size == text.size)
		return 0;
	return mq_cluster_producer_send(producer, e) == -1 ?
	    -1 :
	    mq_message_check(&too_long, *max, e);
}

int
mq_cluster_producer_seal(struct mq_producer *producer, struct mq_error *e)
{
	struct mq_router *const p = router_of(producer);
	struct mq_lane *lane;

	if (mq_cluster_producer_send(producer, e) == -1)
		return -1;
	if (p->options.transaction == NULL)
		return 0;
	if ((lane = any_shard(p, e)) == NULL)
		return -1;
	return mq_producer_seal(mq_lane_producer(lane), e) == -1 ?
	    finish_call(p, mq_lane_fail(lane, e), e) :
	    0;
}

int
mq_cluster_producer_commit(struct mq_producer *producer,
    struct mq_consumer *consumer, struct mq_error *e)
{
	struct mq_router *const p = router_of(producer);
	struct mq_lane *const lane = any_shard(p, e);
	struct mq_consumer *inner;
	struct mq_part *part;

	if (lane == NULL)
		return -1;
	if (mq_span_sole(consumer, &part, &inner, e) == -1)
		return fail_producer(p);
	if (part != lane->part)
		return finish_call(p,
		    mq_router_straddles(p, part, lane->part, e), e);
	if (mq_producer_commit(mq_lane_producer(lane), inner, e) == -1)
		return finish_call(p, mq_lane_fail(lane, e), e);
	return collect_acks(p, e);
}

size_t
mq_cluster_producer_take_ids(struct mq_producer *producer,
    const struct mq_id **ids)
{
	struct mq_buf *const kept = &router_of(producer)->tally.ids;
	const size_t count = MQ_BUF_COUNT(kept, struct mq_id);

	*ids = MQ_BUF_ITEMS(kept, struct mq_id);
	mq_buf_clear(kept);
	return count;
}

const struct mq_producer_status *
mq_cluster_producer_status(const struct mq_producer *producer)
{
	return &router_of(mq_unconst(producer))->tally.status;
}

void
mq_cluster_producer_close(struct mq_producer *producer)
{
	struct mq_router *const p = router_of(producer);

	mq_lanes_free(p->lanes);
	mq_whereabouts_free(&p->where);
	mq_buf_free(&p->tally.ids);
	free(p);
}

/* Create the shards.  If every message will go to the same shard, open that one
 * now, which creates the topic. */
static int
start_producer(struct mq_router *p, struct mq_error *e)
{
	struct mq_lane *lane;

	if (mq_router_pin(p, e) == -1 ||
	    (p->lanes = mq_router_map(p, false, e)) == NULL)
		return -1;
	if (p->lanes->count > 1 && p->options.queue == MQ_ANY_QUEUE)
		return p->options.atomic ?
		    mq_router_straddles(p, p->lanes->all[0].part,
			p->lanes->all[1].part, e) :
		    0;
	if ((lane = choose_shard(p, &keyless, e)) == NULL)
		return -1;
	copy_limits(p, lane);
	return is_stale(p, lane) ? reroute(p, e) : 0;
}

int
mq_cluster_producer_open(struct mq *mq,
    const struct mq_producer_options *options, struct mq_producer **opened,
    struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);
	struct mq_router *p;

	if (mq_name_check("topic", options->topic, e) == -1)
		return -1;
	if ((p = calloc(1, sizeof(*p))) == NULL)
		return mq_fail(e, errno, "open topic %s", options->topic);
	p->driver = c->driver;
	p->cluster = c;
	p->options = *options;
	p->tally.dropped = options->dropped;
	p->tally.status.batch_bytes = BATCH_BYTES;
	/* Producers that start the same transaction at once should choose the
	 * same broker group. */
	p->rotor = options->transaction != NULL ?
	    mq_checksum(0, mq_bytes_of(options->transaction)) :
	    arc4random();
	if (start_producer(p, e) == -1) {
		mq_cluster_producer_close((struct mq_producer *)(void *)p);
		return -1;
	}
	p->deadline_us = 0; /* the first message may come much later */
	*opened = (struct mq_producer *)(void *)p;
	return 0;
}
