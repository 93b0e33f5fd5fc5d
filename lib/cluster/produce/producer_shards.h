/* A cluster producer has a shard, which wraps a remote producer, for each
 * broker group of its topic.  The shards are acknowledged independently.  A
 * list of runs records how the input was interleaved among them, so that the
 * caller is only ever told of a prefix of its input. */
#ifndef MQ_CLUSTER_PRODUCE_PRODUCER_SHARDS_H
#define MQ_CLUSTER_PRODUCE_PRODUCER_SHARDS_H

#include "client/remote_producer.h"
#include "cluster/cluster.h"

struct mq_lane {
	struct mq_part *part;
	struct mq_sender *sender; /* NULL until first used */
	bool takes_keyless;	  /* it has a queue that is open */
	bool failed;
	int64_t retry_us; /* when a shard that was down may be tried again */

	/* Messages that are stored but not yet reported to the caller. */
	uint64_t waiting;
	struct mq_buf ids;

	/* A bool for each id, if the caller wants them. */
	struct mq_buf dropped;

	size_t ids_at, dropped_at;

	/* The sender's counts when last read. */
	uint64_t acknowledged, duplicates;
};

/* A run of consecutive messages that went to one shard. */
struct mq_stretch {
	struct mq_lane *lane;
	uint64_t count;
};

/* Queue q belongs to shard q % count. */
struct mq_lanes {
	uint32_t queues, count;
	struct mq_buf stretches;

	/* A pseudo-shard for messages stored under an earlier placement and not
	 * yet reported. */
	struct mq_lane carried;

	struct mq_lane all[];
};

/* The producer's results as the caller sees them, over all shards. */
struct mq_tally {
	struct mq_producer_status status;
	struct mq_buf ids;
	struct mq_buf *dropped; /* the caller's, or NULL */

	/* At most this many messages of the input can have been stored. */
	uint64_t reach;
};

static inline struct mq_producer *
mq_lane_producer(const struct mq_lane *lane)
{
	return (struct mq_producer *)(void *)lane->sender;
}

/* Create a shard for each of the brokers; NULL on failure.  Freeing the shards
 * closes their senders. */
struct mq_lanes *mq_lanes_new(struct mq_cluster *c, const char *brokers,
    uint32_t queues, struct mq_error *e);
void mq_lanes_free(struct mq_lanes *lanes);

/* Record that the next count messages of the input went to this shard. */
static inline void
mq_lanes_note(struct mq_lanes *lanes, struct mq_lane *lane, uint64_t count)
{
	struct mq_stretch *const all = MQ_BUF_ITEMS(&lanes->stretches,
	    struct mq_stretch);
	const size_t known = MQ_BUF_COUNT(&lanes->stretches, *all);

	if (known > 0 && all[known - 1].lane == lane)
		all[known - 1].count += count;
	else if (count > 0)
		mq_buf_add(&lanes->stretches,
		    &(struct mq_stretch){ lane, count }, sizeof(*all));
}

/* Read the shards' acknowledgements, and add to the totals as many as extend
 * the acknowledged prefix of the input. */
int mq_lanes_collect(struct mq_lanes *lanes, struct mq_tally *tally,
    struct mq_error *e);

/* Of an old shard's next count messages, move those that are already stored to
 * the new set of shards.  Returns how many were moved. */
uint64_t mq_lanes_carry(struct mq_lanes *to, struct mq_lane *lane,
    uint64_t count);

/* After collecting, raise the totals' reach to cover every message that these
 * shards may have stored. */
void mq_lanes_measure(const struct mq_lanes *lanes, struct mq_tally *tally);

/* Send what each shard has buffered.  mq_lanes_send also waits for the
 * replies. */
int mq_lanes_push(struct mq_lanes *lanes, struct mq_error *e);
int mq_lanes_send(struct mq_lanes *lanes, struct mq_error *e);

/* Mark the shard as failed, after its sender has returned *e.  Returns -1. */
int mq_lane_fail(struct mq_lane *lane, struct mq_error *e);

/* Forget all unacknowledged messages, and close the senders unless keep_senders
 * is set. */
void mq_lanes_reset(struct mq_lanes *lanes, bool keep_senders);

#endif
