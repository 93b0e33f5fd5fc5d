/* A cluster's producer has a lane to each broker group of its topic.  Each lane
 * acknowledges in its own order; the stretches record how they were
 * interleaved, so that what is acknowledged to the caller is always a prefix of
 * its input. */
#ifndef MQ_CLUSTER_PRODUCE_PRODUCER_SHARDS_H
#define MQ_CLUSTER_PRODUCE_PRODUCER_SHARDS_H

#include "client/remote_producer.h"
#include "cluster/cluster.h"

struct mq_lane {
	struct mq_part *part;
	struct mq_sender *sender; /* NULL until it is needed */
	bool takes_keyless;	  /* it has a queue that is open */
	bool failed;
	int64_t retry_us; /* it was down, and is left alone until then */

	/* Messages that are stored, and have not been counted to the caller. */
	uint64_t waiting;
	struct mq_buf ids;
	struct mq_buf dropped; /* a bool for each id, if the caller asks */
	size_t ids_at, dropped_at;
	uint64_t acknowledged, duplicates; /* as last taken from the sender */
};

/* So many consecutive messages went by one lane. */
struct mq_stretch {
	struct mq_lane *lane;
	uint64_t count;
};

/* Queue q goes by lane q % count. */
struct mq_lanes {
	uint32_t queues, count;
	struct mq_buf stretches;
	struct mq_lane carried; /* what earlier lanes have stored */
	struct mq_lane all[];
};

/* What the caller sees. */
struct mq_tally {
	struct mq_producer_status status;
	struct mq_buf ids;
	struct mq_buf *dropped; /* the caller's, or NULL */
	uint64_t reach; /* no message past so many can have been stored */
};

static inline struct mq_producer *
mq_lane_producer(const struct mq_lane *lane)
{
	return (struct mq_producer *)(void *)lane->sender;
}

/* NULL on failure.  Freeing closes the senders. */
struct mq_lanes *mq_lanes_new(struct mq_cluster *c, const char *brokers,
    uint32_t queues, struct mq_error *e);
void mq_lanes_free(struct mq_lanes *lanes);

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

/* Take what the lanes have acknowledged, and pass on as much as is in order. */
int mq_lanes_collect(struct mq_lanes *lanes, struct mq_tally *tally,
    struct mq_error *e);

/* Of the lane's next so many, carry those that are stored over to other lanes,
 * and return how many. */
uint64_t mq_lanes_carry(struct mq_lanes *to, struct mq_lane *lane,
    uint64_t count);

/* After collecting: raise the tally's reach to what these may have stored. */
void mq_lanes_measure(const struct mq_lanes *lanes, struct mq_tally *tally);

/* Send what each has gathered; the second also waits for it all. */
int mq_lanes_push(struct mq_lanes *lanes, struct mq_error *e);
int mq_lanes_send(struct mq_lanes *lanes, struct mq_error *e);

/* After *e from its sender.  Returns -1. */
int mq_lane_fail(struct mq_lane *lane, struct mq_error *e);

/* Forget all that is not acknowledged, and unless kept close the senders. */
void mq_lanes_reset(struct mq_lanes *lanes, bool keep_senders);

#endif
