#include "cluster/produce/producer_shards.h"

#include <errno.h>
#include <stdlib.h>

struct mq_lanes *
mq_lanes_new(struct mq_cluster *c, const char *brokers, uint32_t queues,
    struct mq_error *e)
{
	const uint32_t count = mq_brokers_count(brokers);
	struct mq_lanes *const lanes = calloc(1,
	    sizeof(*lanes) + count * sizeof(struct mq_lane));

	if (lanes == NULL) {
		(void)mq_fail(e, ENOMEM, "open a topic");
		return NULL;
	}
	lanes->queues = queues;
	lanes->count = count;
	for (uint32_t i = 0; i < count; i++) {
		char name[MQ_NAME_MAX + 1];

		mq_brokers_home(brokers, i, name);
		if ((lanes->all[i].part = mq_cluster_part(c, name, e)) ==
		    NULL) {
			free(lanes);
			return NULL;
		}
	}
	return lanes;
}

static void
reset_shard(struct mq_lane *lane, bool keep_sender)
{
	mq_buf_free(&lane->ids);
	mq_buf_free(&lane->dropped);
	lane->ids_at = lane->dropped_at = lane->waiting = 0;
	lane->failed = false;
	if (keep_sender)
		return;
	mq_producer_close(mq_lane_producer(lane));
	lane->sender = NULL;
	lane->acknowledged = lane->duplicates = 0;
}

void
mq_lanes_reset(struct mq_lanes *lanes, bool keep_senders)
{
	for (uint32_t i = 0; i < lanes->count; i++)
		reset_shard(&lanes->all[i], keep_senders);
	reset_shard(&lanes->carried, true);
	mq_buf_free(&lanes->stretches);
}

void
mq_lanes_free(struct mq_lanes *lanes)
{
	if (lanes != NULL)
		mq_lanes_reset(lanes, false);
	free(lanes);
}

/* Remove up to count of the shard's stored but unreported messages, and append
 * their ids, if it keeps any. dropped may be NULL.  Returns how many were
 * removed. */
static uint64_t
remove_waiting(struct mq_lane *lane, uint64_t count, struct mq_buf *ids,
    struct mq_buf *dropped)
{
	const uint64_t taken = mq_min(count, lane->waiting);
	const size_t size = (size_t)taken * sizeof(struct mq_id);

	lane->waiting -= taken;
	ids->failed |= lane->ids.failed;
	if (size > 0 && lane->ids_at + size <= lane->ids.size) {
		mq_buf_add(ids, lane->ids.data + lane->ids_at, size);
		lane->ids_at += size;
	}
	if (dropped != NULL && taken > 0 &&
	    lane->dropped_at + taken <= lane->dropped.size) {
		mq_buf_add(dropped, lane->dropped.data + lane->dropped_at,
		    (size_t)taken);
		lane->dropped_at += (size_t)taken;
	}
	return taken;
}

static void
read_acks(struct mq_lane *lane, struct mq_producer_status *total)
{
	const struct mq_producer_status *const status = &lane->sender->status;
	const struct mq_id *ids;
	const size_t count = mq_producer_take_ids(mq_lane_producer(lane), &ids);

	mq_buf_drop(&lane->ids, lane->ids_at);
	mq_buf_drop(&lane->dropped, lane->dropped_at);
	lane->ids_at = lane->dropped_at = 0;
	if (count > 0)
		mq_buf_add(&lane->ids, ids, count * sizeof(*ids));
	lane->waiting += status->acknowledged - lane->acknowledged;
	total->duplicates += status->duplicates - lane->duplicates;
	lane->acknowledged = status->acknowledged;
	lane->duplicates = status->duplicates;
}

int
mq_lanes_collect(struct mq_lanes *lanes, struct mq_tally *tally,
    struct mq_error *e)
{
	struct mq_stretch *const all = MQ_BUF_ITEMS(&lanes->stretches,
	    struct mq_stretch);
	size_t done = 0;

	if (mq_buf_check(&lanes->stretches, e) == -1)
		return -1;
	for (uint32_t i = 0; i < lanes->count; i++)
		if (lanes->all[i].sender != NULL)
			read_acks(&lanes->all[i], &tally->status);
	for (; done < MQ_BUF_COUNT(&lanes->stretches, *all); done++) {
		const uint64_t taken = remove_waiting(all[done].lane,
		    all[done].count, &tally->ids, tally->dropped);

		tally->status.acknowledged += taken;
		tally->status.pending -= taken;
		if ((all[done].count -= taken) > 0)
			break;
	}
	mq_buf_drop(&lanes->stretches, done * sizeof(*all));
	if (tally->dropped != NULL && mq_buf_check(tally->dropped, e) == -1)
		return -1;
	return mq_buf_check(&tally->ids, e);
}

uint64_t
mq_lanes_carry(struct mq_lanes *to, struct mq_lane *lane, uint64_t count)
{
	const uint64_t taken = remove_waiting(lane, count, &to->carried.ids,
	    &to->carried.dropped);

	to->carried.waiting += taken;
	mq_lanes_note(to, &to->carried, taken);
	return taken;
}

/* How many of the shard's unreported messages are stored, or may be? */
static uint64_t
possibly_stored(const struct mq_lane *lane)
{
	const struct mq_sender *const sender = lane->sender;

	if (sender == NULL || mq_sender_is_returning(sender))
		return lane->waiting;
	return lane->waiting + sender->status.uncertain +
	    (sender->options.atomic ? 0 : sender->status.pending);
}

static void
extend_reach(const struct mq_lanes *lanes, const struct mq_lane *lane,
    struct mq_tally *tally)
{
	const struct mq_stretch *const all = MQ_BUF_ITEMS(&lanes->stretches,
	    struct mq_stretch);
	uint64_t before = tally->status.acknowledged,
		 left = possibly_stored(lane);

	for (size_t i = 0;
	     left > 0 && i < MQ_BUF_COUNT(&lanes->stretches, *all);
	     before += all[i++].count)
		if (all[i].lane == lane) {
			const uint64_t here = mq_min(left, all[i].count);

			tally->reach = mq_max(tally->reach, before + here);
			left -= here;
		}
}

void
mq_lanes_measure(const struct mq_lanes *lanes, struct mq_tally *tally)
{
	extend_reach(lanes, &lanes->carried, tally);
	for (uint32_t i = 0; i < lanes->count; i++)
		extend_reach(lanes, &lanes->all[i], tally);
}

int
mq_lane_fail(struct mq_lane *lane, struct mq_error *e)
{
	lane->failed = true;
	(void)mq_part_is_down(lane->part, e);
	return -1;
}

static bool
is_working(const struct mq_lane *lane)
{
	return lane->sender != NULL && !lane->failed;
}

int
mq_lanes_push(struct mq_lanes *lanes, struct mq_error *e)
{
	for (struct mq_lane *lane = lanes->all;
	     lane < lanes->all + lanes->count; lane++)
		if (is_working(lane) && mq_sender_push(lane->sender, e) == -1)
			return mq_lane_fail(lane, e);
	return 0;
}

int
mq_lanes_send(struct mq_lanes *lanes, struct mq_error *e)
{
	if (lanes->count > 1 && mq_lanes_push(lanes, e) == -1)
		return -1;
	for (struct mq_lane *lane = lanes->all;
	     lane < lanes->all + lanes->count; lane++)
		if (is_working(lane) &&
		    mq_producer_send(mq_lane_producer(lane), e) == -1)
			return mq_lane_fail(lane, e);
	return 0;
}
