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
collect_acks(struct mq_router *router, struct mq_error *e)
{
	const uint64_t before = router->totals.status.acknowledged;
	const int rc = mq_producer_shards_collect(router->shards,
	    &router->totals, e);

	if (router->totals.status.acknowledged > before)
		router->deadline_us = 0;
	return rc;
}

/* Clean up after a failure and return -1.  The other shards finish sending
 * first, so that as long a prefix of the input as possible is stored. */
static int
fail_producer(struct mq_router *router)
{
	struct mq_producer_status *const status = &router->totals.status;
	struct mq_error later; /* the counts reflect this failure */

	if (!mq_router_is_pinned(router))
		(void)mq_producer_shards_send(router->shards, &later);
	(void)collect_acks(router, &later);
	mq_producer_shards_extend_reach(router->shards, &router->totals);
	if (router->totals.reach > status->acknowledged)
		status->uncertain = router->totals.reach - status->acknowledged;
	status->pending = 0;
	router->deadline_us = 0;
	mq_producer_shards_reset(router->shards, mq_router_is_pinned(router));
	return -1;
}

static void
copy_limits(struct mq_router *router, const struct mq_producer_shard *shard)
{
	const struct mq_producer_status *const own = &shard->sender->status;

	router->totals.status.max_message = own->max_message;
	router->totals.status.batch_bytes = own->batch_bytes;
	router->totals.status.queues = own->queues;
	router->totals.status.placement = own->placement;
}

/* Has the shard's broker refused messages as misplaced, or reported a newer
 * placement? */
static bool
is_stale(const struct mq_router *router, const struct mq_producer_shard *shard)
{
	return shard->sender != NULL && shard->sender->returns &&
	    (mq_remote_producer_is_returning(shard->sender) ||
		shard->sender->status.placement > router->version);
}

static bool
any_stale(const struct mq_router *router)
{
	for (uint32_t i = 0; i < router->shards->count; i++)
		if (is_stale(router, &router->shards->all[i]))
			return true;
	return false;
}

/* Return the error of the first shard that had messages refused, or NULL. */
static const struct mq_error *
refusal_of(const struct mq_producer_shards *shards)
{
	for (uint32_t i = 0; i < shards->count; i++) {
		const struct mq_remote_producer *const sender =
		    shards->all[i].sender;

		if (sender != NULL && mq_remote_producer_is_returning(sender))
			return &sender->refused;
	}
	return NULL;
}

static int
finish_shards(struct mq_router *router, struct mq_error *e)
{
	router->turn = NULL;
	router->gathered = 0;
	return mq_producer_shards_send(router->shards, e) == -1 ?
	    -1 :
	    collect_acks(router, e);
}

/* Send what the shards have buffered.  Returns 1 if the placement must be read
 * again. */
static int
end_batch(struct mq_router *router, struct mq_error *e)
{
	router->turn = NULL;
	router->gathered = 0;
	if (router->options.keep_ids || router->shards->runs.size > RUNS_MAX ?
		finish_shards(router, e) == -1 :
		mq_producer_shards_push(router->shards, e) == -1 ||
		    collect_acks(router, e) == -1)
		return -1;
	return any_stale(router);
}

/* Give a message to a shard.  Returns 1 if the placement must be read again.
 * With several shards, all are sent after a batch's worth of input, so that a
 * rarely used shard does not sit on its messages. */
static int
put_message(struct mq_router *router, struct mq_producer_shard *shard,
    const struct mq_message *message, struct mq_error *e)
{
	const uint32_t count = router->shards->count;

	mq_producer_shards_add_run(router->shards, shard, 1);
	if (mq_remote_produce(mq_producer_shard_inner(shard), message, e) == -1)
		return mq_producer_shard_fail(shard, e);
	if (shard->sender->status.acknowledged != shard->acknowledged) {
		copy_limits(router, shard);
		if (collect_acks(router, e) == -1)
			return -1;
	}
	if (count > 1 &&
	    (router->gathered += message->body.size + MESSAGE_BYTES) >=
		router->totals.status.batch_bytes *
		    (router->keyed ? mq_min(count, BATCHES_MAX) : 1))
		return end_batch(router, e);
	return is_stale(router, shard);
}

static int
replay_one(struct mq_router *router, struct mq_producer_shard *from,
    struct mq_error *e)
{
	struct mq_message message;
	struct mq_producer_shard *shard;

	if (mq_remote_producer_next_returned(from->sender, &message, e) == -1)
		return -1;
	while ((shard = mq_router_choose(router, &message, e)) == NULL)
		if (e->code != MQ_MISPLACED || !mq_router_pause(router))
			return -1;
	return put_message(router, shard, &message, e) == -1 ? -1 : 0;
}

/* Move the messages left in the old shards to the current ones, in their
 * original order. */
static int
replay(struct mq_router *router, struct mq_producer_shards *old,
    struct mq_error *e)
{
	const struct mq_shard_run *const all = MQ_BUF_ITEMS(&old->runs,
	    struct mq_shard_run);

	for (size_t i = 0; i < MQ_BUF_COUNT(&old->runs, *all); i++)
		for (uint64_t done = mq_producer_shards_carry(router->shards,
			 all[i].shard, all[i].count);
		     done < all[i].count; done++)
			if (replay_one(router, all[i].shard, e) == -1)
				return -1;
	return 0;
}

static int
replace_shards(struct mq_router *router, struct mq_error *e)
{
	struct mq_producer_shards *const old = router->shards;
	const bool refused = refusal_of(old) != NULL;
	struct mq_producer_shards *shards;
	int rc;

	while ((shards = mq_router_make_shards(router, refused, e)) != NULL &&
	    refused && mq_router_need_open(router, shards, e) == -1) {
		mq_producer_shards_free(shards);
		if (!mq_router_pause(router))
			return -1;
	}
	if (shards == NULL)
		return -1;
	/* Remember the newest version that any shard reported, since that
	 * broker group may be down by now. */
	for (uint32_t i = 0; i < old->count; i++)
		if (old->all[i].sender != NULL)
			router->version = mq_max(router->version,
			    old->all[i].sender->status.placement);
	mq_producer_shards_extend_reach(old, &router->totals);
	router->shards = shards;
	rc = replay(router, old, e);
	mq_producer_shards_free(old);
	return rc;
}

/* Read the placement and resend, until every pending message is stored. */
static int
reroute(struct mq_router *router, struct mq_error *e)
{
	const struct mq_error *refusal;

	if (finish_shards(router, e) == -1)
		return -1;
	do {
		if (replace_shards(router, e) == -1 ||
		    finish_shards(router, e) == -1)
			return -1;
		if ((refusal = refusal_of(router->shards)) == NULL)
			return 0;
	} while (mq_router_pause(router));
	*e = *refusal;
	return -1;
}

static struct mq_producer_shard *
choose_shard(struct mq_router *router, const struct mq_message *message,
    struct mq_error *e)
{
	struct mq_producer_shard *shard;

	while ((shard = mq_router_choose(router, message, e)) == NULL)
		if (e->code != MQ_MISPLACED || router->pin != NULL ||
		    !mq_router_pause(router) || reroute(router, e) == -1)
			return NULL;
	return shard;
}

/* Finish a call whose last step returned rc: on 1 reroute, and on -1 clean
 * up. */
static int
finish_call(struct mq_router *router, int rc, struct mq_error *e)
{
	return rc == -1 || (rc == 1 && reroute(router, e) == -1) ?
	    fail_producer(router) :
	    0;
}

int
mq_cluster_producer_send(struct mq_producer *producer, struct mq_error *e)
{
	struct mq_router *const router = router_of(producer);

	return finish_call(router,
	    finish_shards(router, e) == -1 ? -1 : any_stale(router), e);
}

/* Return a shard for a request that any shard can make, or NULL on failure. */
static struct mq_producer_shard *
any_shard(struct mq_router *router, struct mq_error *e)
{
	struct mq_producer_shard *const shard = choose_shard(router, &keyless,
	    e);

	if (shard == NULL)
		(void)fail_producer(router);
	return shard;
}

int
mq_cluster_producer_refresh(struct mq_producer *producer, struct mq_error *e)
{
	struct mq_router *const router = router_of(producer);
	struct mq_producer_shard *shard;

	if (mq_cluster_producer_send(producer, e) == -1 ||
	    (shard = any_shard(router, e)) == NULL)
		return -1;
	if (mq_producer_refresh(mq_producer_shard_inner(shard), e) == -1)
		return finish_call(router, mq_producer_shard_fail(shard, e), e);
	copy_limits(router, shard);
	return 0;
}

int
mq_cluster_produce(struct mq_producer *producer,
    const struct mq_message *message, struct mq_error *e)
{
	struct mq_router *const router = router_of(producer);
	struct mq_producer_shard *shard;

	/* Fast path: a topic with no placement should cost no more than it does
	 * on a single server. */
	if (router->version == 0 && router->shards->all[0].sender != NULL)
		shard = &router->shards->all[0];
	else if ((shard = choose_shard(router, message, e)) == NULL)
		return fail_producer(router);
	router->totals.status.pending++;
	return finish_call(router, put_message(router, shard, message, e), e);
}

/* Give the lines to one shard.  Returns 1 if the placement must be read
 * again. */
static int
put_lines(struct mq_router *router, struct mq_bytes text, uint8_t delimiter,
    const struct mq_message *shared, struct mq_error *e)
{
	struct mq_producer_shard *const shard = choose_shard(router, shared, e);
	uint64_t count;
	int rc;

	if (shard == NULL)
		return -1;
	count = mq_remote_producer_count(shard->sender);
	rc = mq_remote_produce_lines(mq_producer_shard_inner(shard), text,
	    delimiter, shared, e);
	count = rc == 0 ? mq_remote_producer_count(shard->sender) - count :
			  mq_lines_count(text, delimiter);
	mq_producer_shards_add_run(router->shards, shard, count);
	router->totals.status.pending += count;
	router->turn = NULL;
	if (rc == -1)
		return mq_producer_shard_fail(shard, e);
	copy_limits(router, shard);
	return collect_acks(router, e) == -1 ? -1 : any_stale(router);
}

int
mq_cluster_produce_lines(struct mq_producer *producer, struct mq_bytes text,
    uint8_t delimiter, const struct mq_message *shared, struct mq_error *e)
{
	struct mq_router *const router = router_of(producer);

	return text.size == 0 ?
	    0 :
	    finish_call(router, put_lines(router, text, delimiter, shared, e),
		e);
}

int
mq_cluster_producer_seal(struct mq_producer *producer, struct mq_error *e)
{
	struct mq_router *const router = router_of(producer);
	struct mq_producer_shard *shard;

	if (mq_cluster_producer_send(producer, e) == -1)
		return -1;
	if (router->options.transaction == NULL)
		return 0;
	if ((shard = any_shard(router, e)) == NULL)
		return -1;
	return mq_producer_seal(mq_producer_shard_inner(shard), e) == -1 ?
	    finish_call(router, mq_producer_shard_fail(shard, e), e) :
	    0;
}

int
mq_cluster_producer_commit(struct mq_producer *producer,
    struct mq_consumer *consumer, struct mq_error *e)
{
	struct mq_router *const router = router_of(producer);
	struct mq_producer_shard *const shard = any_shard(router, e);
	struct mq_consumer *inner;
	struct mq_broker_group *broker_group;

	if (shard == NULL)
		return -1;
	if (mq_shards_only_one(consumer, &broker_group, &inner, e) == -1)
		return fail_producer(router);
	if (broker_group != shard->broker_group)
		return finish_call(router,
		    mq_router_refuse_two_logs(router, broker_group,
			shard->broker_group, e),
		    e);
	if (mq_producer_commit(mq_producer_shard_inner(shard), inner, e) == -1)
		return finish_call(router, mq_producer_shard_fail(shard, e), e);
	return collect_acks(router, e);
}

size_t
mq_cluster_producer_take_ids(struct mq_producer *producer,
    const struct mq_id **ids)
{
	struct mq_buf *const kept = &router_of(producer)->totals.ids;
	const size_t count = MQ_BUF_COUNT(kept, struct mq_id);

	*ids = MQ_BUF_ITEMS(kept, struct mq_id);
	mq_buf_clear(kept);
	return count;
}

const struct mq_producer_status *
mq_cluster_producer_status(const struct mq_producer *producer)
{
	return &router_of(mq_unconst(producer))->totals.status;
}

void
mq_cluster_producer_close(struct mq_producer *producer)
{
	struct mq_router *const router = router_of(producer);

	mq_producer_shards_free(router->shards);
	mq_topic_copies_free(&router->where);
	mq_buf_free(&router->totals.ids);
	free(router);
}

/* Create the shards.  If every message will go to the same shard, open that one
 * now, which creates the topic. */
static int
start_producer(struct mq_router *router, struct mq_error *e)
{
	struct mq_producer_shard *shard;

	if (mq_router_pin(router, e) == -1 ||
	    (router->shards = mq_router_make_shards(router, false, e)) == NULL)
		return -1;
	if (router->shards->count > 1 && router->options.queue == MQ_ANY_QUEUE)
		return router->options.atomic ?
		    mq_router_refuse_two_logs(router,
			router->shards->all[0].broker_group,
			router->shards->all[1].broker_group, e) :
		    0;
	if ((shard = choose_shard(router, &keyless, e)) == NULL)
		return -1;
	copy_limits(router, shard);
	return is_stale(router, shard) ? reroute(router, e) : 0;
}

int
mq_cluster_producer_open(struct mq *mq,
    const struct mq_producer_options *options, struct mq_producer **opened,
    struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);
	struct mq_router *router;

	if (mq_name_check("topic", options->topic, e) == -1)
		return -1;
	if ((router = calloc(1, sizeof(*router))) == NULL)
		return mq_fail(e, errno, "open topic %s", options->topic);
	router->driver = c->driver;
	router->cluster = c;
	router->options = *options;
	router->totals.dropped = options->dropped;
	router->totals.status.batch_bytes = BATCH_BYTES;
	/* Producers that start the same transaction at once should choose the
	 * same broker group. */
	router->rotation = options->transaction != NULL ?
	    mq_checksum(0, mq_bytes_of(options->transaction)) :
	    arc4random();
	if (start_producer(router, e) == -1) {
		mq_cluster_producer_close((struct mq_producer *)(void *)router);
		return -1;
	}
	router->deadline_us = 0; /* the first message may come much later */
	*opened = (struct mq_producer *)(void *)router;
	return 0;
}
