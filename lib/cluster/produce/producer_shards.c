#include "cluster/produce/producer_shards.h"

#include <errno.h>
#include <stdlib.h>

struct mq_producer_shards *
mq_producer_shards_new(struct mq_cluster *c, const char *brokers,
    uint32_t queues, struct mq_error *e)
{
	const uint32_t count = mq_brokers_count(brokers);
	struct mq_producer_shards *const shards = calloc(1,
	    sizeof(*shards) + count * sizeof(struct mq_producer_shard));

	if (shards == NULL) {
		(void)mq_fail(e, ENOMEM, "open a topic");
		return NULL;
	}
	shards->queues = queues;
	shards->count = count;
	for (uint32_t i = 0; i < count; i++) {
		char name[MQ_NAME_MAX + 1];

		mq_brokers_home(brokers, i, name);
		if ((shards->all[i].broker_group = mq_cluster_broker_group(c,
			 name, e)) == NULL) {
			free(shards);
			return NULL;
		}
	}
	return shards;
}

static void
reset_shard(struct mq_producer_shard *shard, bool keep_sender)
{
	mq_buf_free(&shard->ids);
	mq_buf_free(&shard->dropped);
	shard->ids_at = shard->dropped_at = shard->waiting = 0;
	shard->failed = false;
	if (keep_sender)
		return;
	mq_producer_close(mq_producer_shard_inner(shard));
	shard->sender = NULL;
	shard->acknowledged = shard->duplicates = 0;
}

void
mq_producer_shards_reset(struct mq_producer_shards *shards, bool keep_senders)
{
	for (uint32_t i = 0; i < shards->count; i++)
		reset_shard(&shards->all[i], keep_senders);
	reset_shard(&shards->carried, true);
	mq_buf_free(&shards->runs);
}

void
mq_producer_shards_free(struct mq_producer_shards *shards)
{
	if (shards != NULL)
		mq_producer_shards_reset(shards, false);
	free(shards);
}

/* Remove up to count of the shard's stored but unreported messages, and append
 * their ids, if it keeps any. dropped may be NULL.  Returns how many were
 * removed. */
static uint64_t
remove_waiting(struct mq_producer_shard *shard, uint64_t count,
    struct mq_buf *ids, struct mq_buf *dropped)
{
	const uint64_t taken = mq_min(count, shard->waiting);
	const size_t size = (size_t)taken * sizeof(struct mq_id);

	shard->waiting -= taken;
	ids->failed |= shard->ids.failed;
	if (size > 0 && shard->ids_at + size <= shard->ids.size) {
		mq_buf_add(ids, shard->ids.data + shard->ids_at, size);
		shard->ids_at += size;
	}
	if (dropped != NULL && taken > 0 &&
	    shard->dropped_at + taken <= shard->dropped.size) {
		mq_buf_add(dropped, shard->dropped.data + shard->dropped_at,
		    (size_t)taken);
		shard->dropped_at += (size_t)taken;
	}
	return taken;
}

static void
read_acks(struct mq_producer_shard *shard, struct mq_producer_status *total)
{
	const struct mq_producer_status *const status = &shard->sender->status;
	const struct mq_id *ids;
	const size_t count =
	    mq_producer_take_ids(mq_producer_shard_inner(shard), &ids);

	mq_buf_drop(&shard->ids, shard->ids_at);
	mq_buf_drop(&shard->dropped, shard->dropped_at);
	shard->ids_at = shard->dropped_at = 0;
	if (count > 0)
		mq_buf_add(&shard->ids, ids, count * sizeof(*ids));
	shard->waiting += status->acknowledged - shard->acknowledged;
	total->duplicates += status->duplicates - shard->duplicates;
	shard->acknowledged = status->acknowledged;
	shard->duplicates = status->duplicates;
}

int
mq_producer_shards_collect(struct mq_producer_shards *shards,
    struct mq_producer_totals *totals, struct mq_error *e)
{
	struct mq_shard_run *const all = MQ_BUF_ITEMS(&shards->runs,
	    struct mq_shard_run);
	size_t done = 0;

	if (mq_buf_check(&shards->runs, e) == -1)
		return -1;
	for (uint32_t i = 0; i < shards->count; i++)
		if (shards->all[i].sender != NULL)
			read_acks(&shards->all[i], &totals->status);
	for (; done < MQ_BUF_COUNT(&shards->runs, *all); done++) {
		const uint64_t taken = remove_waiting(all[done].shard,
		    all[done].count, &totals->ids, totals->dropped);

		totals->status.acknowledged += taken;
		totals->status.pending -= taken;
		if ((all[done].count -= taken) > 0)
			break;
	}
	mq_buf_drop(&shards->runs, done * sizeof(*all));
	if (totals->dropped != NULL && mq_buf_check(totals->dropped, e) == -1)
		return -1;
	return mq_buf_check(&totals->ids, e);
}

uint64_t
mq_producer_shards_carry(struct mq_producer_shards *to,
    struct mq_producer_shard *shard, uint64_t count)
{
	const uint64_t taken = remove_waiting(shard, count, &to->carried.ids,
	    &to->carried.dropped);

	to->carried.waiting += taken;
	mq_producer_shards_add_run(to, &to->carried, taken);
	return taken;
}

/* How many of the shard's unreported messages are stored, or may be? */
static uint64_t
possibly_stored(const struct mq_producer_shard *shard)
{
	const struct mq_remote_producer *const sender = shard->sender;

	if (sender == NULL || mq_remote_producer_is_returning(sender))
		return shard->waiting;
	return shard->waiting + sender->status.uncertain +
	    (sender->options.atomic ? 0 : sender->status.pending);
}

static void
extend_reach(const struct mq_producer_shards *shards,
    const struct mq_producer_shard *shard, struct mq_producer_totals *totals)
{
	const struct mq_shard_run *const all = MQ_BUF_ITEMS(&shards->runs,
	    struct mq_shard_run);
	uint64_t before = totals->status.acknowledged,
		 left = possibly_stored(shard);

	for (size_t i = 0; left > 0 && i < MQ_BUF_COUNT(&shards->runs, *all);
	     before += all[i++].count)
		if (all[i].shard == shard) {
			const uint64_t here = mq_min(left, all[i].count);

			totals->reach = mq_max(totals->reach, before + here);
			left -= here;
		}
}

void
mq_producer_shards_extend_reach(const struct mq_producer_shards *shards,
    struct mq_producer_totals *totals)
{
	extend_reach(shards, &shards->carried, totals);
	for (uint32_t i = 0; i < shards->count; i++)
		extend_reach(shards, &shards->all[i], totals);
}

int
mq_producer_shard_fail(struct mq_producer_shard *shard, struct mq_error *e)
{
	shard->failed = true;
	(void)mq_broker_group_is_down(shard->broker_group, e);
	return -1;
}

static bool
is_working(const struct mq_producer_shard *shard)
{
	return shard->sender != NULL && !shard->failed;
}

int
mq_producer_shards_push(struct mq_producer_shards *shards, struct mq_error *e)
{
	for (struct mq_producer_shard *shard = shards->all;
	     shard < shards->all + shards->count; shard++)
		if (is_working(shard) &&
		    mq_remote_producer_push(shard->sender, e) == -1)
			return mq_producer_shard_fail(shard, e);
	return 0;
}

int
mq_producer_shards_send(struct mq_producer_shards *shards, struct mq_error *e)
{
	if (shards->count > 1 && mq_producer_shards_push(shards, e) == -1)
		return -1;
	for (struct mq_producer_shard *shard = shards->all;
	     shard < shards->all + shards->count; shard++)
		if (is_working(shard) &&
		    mq_producer_send(mq_producer_shard_inner(shard), e) == -1)
			return mq_producer_shard_fail(shard, e);
	return 0;
}
