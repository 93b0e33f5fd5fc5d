/* A cluster producer has a shard, which wraps a remote producer, for each
 * broker group of its topic.  The shards are acknowledged independently.  A
 * list of runs records how the input was interleaved among them, so that the
 * caller is only ever told of a prefix of its input. */
#ifndef MQ_CLUSTER_PRODUCE_PRODUCER_SHARDS_H
#define MQ_CLUSTER_PRODUCE_PRODUCER_SHARDS_H

#include "client/remote_producer.h"
#include "cluster/cluster.h"

struct mq_producer_shard {
	struct mq_broker_group *broker_group;
	struct mq_remote_producer
	    *sender;	    /* the remote producer; NULL until used */
	bool takes_keyless; /* it has a queue that is open */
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
struct mq_shard_run {
	struct mq_producer_shard *shard;
	uint64_t count;
};

/* Queue q belongs to shard q % count. */
struct mq_producer_shards {
	uint32_t queues, count;
	struct mq_buf runs;

	/* A pseudo-shard for messages stored under an earlier placement and not
	 * yet reported. */
	struct mq_producer_shard carried;

	struct mq_producer_shard all[];
};

/* The producer's results as the caller sees them, over all shards. */
struct mq_producer_totals {
	struct mq_producer_status status;
	struct mq_buf ids;
	struct mq_buf *dropped; /* the caller's, or NULL */

	/* At most this many messages of the input can have been stored. */
	uint64_t reach;
};

static inline struct mq_producer *
mq_producer_shard_inner(const struct mq_producer_shard *shard)
{
	return (struct mq_producer *)(void *)shard->sender;
}

/* Create a shard for each of the brokers; NULL on failure.  Freeing the shards
 * closes their senders. */
struct mq_producer_shards *mq_producer_shards_new(struct mq_cluster *c,
    const char *brokers, uint32_t queues, struct mq_error *e);
void mq_producer_shards_free(struct mq_producer_shards *shards);

/* Record that the next count messages of the input went to this shard. */
static inline void
mq_producer_shards_add_run(struct mq_producer_shards *shards,
    struct mq_producer_shard *shard, uint64_t count)
{
	struct mq_shard_run *const all = MQ_BUF_ITEMS(&shards->runs,
	    struct mq_shard_run);
	const size_t known = MQ_BUF_COUNT(&shards->runs, *all);

	if (known > 0 && all[known - 1].shard == shard)
		all[known - 1].count += count;
	else if (count > 0)
		mq_buf_add(&shards->runs,
		    &(struct mq_shard_run){ shard, count }, sizeof(*all));
}

/* Read the shards' acknowledgements, and add to the totals as many as extend
 * the acknowledged prefix of the input. */
int mq_producer_shards_collect(struct mq_producer_shards *shards,
    struct mq_producer_totals *totals, struct mq_error *e);

/* Of an old shard's next count messages, move those that are already stored to
 * the new set of shards.  Returns how many were moved. */
uint64_t mq_producer_shards_carry(struct mq_producer_shards *to,
    struct mq_producer_shard *shard, uint64_t count);

/* After collecting, raise the totals' reach to cover every message that these
 * shards may have stored. */
void mq_producer_shards_extend_reach(const struct mq_producer_shards *shards,
    struct mq_producer_totals *totals);

/* Send what each shard has buffered.  mq_producer_shards_send also waits for
 * the replies. */
int mq_producer_shards_push(struct mq_producer_shards *shards,
    struct mq_error *e);
int mq_producer_shards_send(struct mq_producer_shards *shards,
    struct mq_error *e);

/* Mark the shard as failed, after its sender has returned *e.  Returns -1. */
int mq_producer_shard_fail(struct mq_producer_shard *shard, struct mq_error *e);

/* Forget all unacknowledged messages, and close the senders unless keep_senders
 * is set. */
void mq_producer_shards_reset(struct mq_producer_shards *shards,
    bool keep_senders);

#endif
