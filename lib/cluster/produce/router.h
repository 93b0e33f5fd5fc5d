/* A cluster's producer.  router.c decides which lane a message takes, and
 * produce.c sends it, again if a broker group has refused it as misplaced. */
#ifndef MQ_CLUSTER_PRODUCE_ROUTER_H
#define MQ_CLUSTER_PRODUCE_ROUTER_H

#include "cluster/placement.h"
#include "cluster/produce/producer_shards.h"

struct mq_router {
	const struct mq_driver *driver;
	struct mq_cluster *cluster;
	struct mq_producer_options options;
	struct mq_tally tally;

	struct mq_whereabouts where;
	struct mq_lanes *lanes;
	uint64_t version;     /* the newest placement that it has heard of */
	struct mq_part *pin;  /* of a transaction or a step, once it is known */
	struct mq_lane *turn; /* for keyless messages, until the next batch */
	uint32_t rotor;
	size_t gathered; /* bytes since the lanes were last pushed */
	bool keyed;	 /* a message has had no choice of lane */

	/* Of the waiting since a message was last acknowledged; 0 for none. */
	int64_t deadline_us, pause_us;
};

/* All that it does must be in one log. */
static inline bool
mq_router_is_pinned(const struct mq_router *p)
{
	return p->options.transaction != NULL || p->options.atomic;
}

/* Sleep before another try; false if the time is up. */
bool mq_router_pause(struct mq_router *p);

/* Set the pin, if what has gone before decides it. */
int mq_router_pin(struct mq_router *p, struct mq_error *e);

/* Refuse, as the two groups cannot share one step. */
int mq_router_straddles(const struct mq_router *p, const struct mq_part *one,
    const struct mq_part *other, struct mq_error *e);

/* Make lanes for the topic's placement; NULL on failure.  After a refusal, it
 * first waits for a move to end, if that could be in the way. */
struct mq_lanes *mq_router_map(struct mq_router *p, bool refused,
    struct mq_error *e);

/* Fail, with the code MQ_MISPLACED, if a move has closed every queue. */
int mq_router_need_open(const struct mq_router *p, const struct mq_lanes *lanes,
    struct mq_error *e);

/* The lane for a message, with its sender; NULL on failure.  The code
 * MQ_MISPLACED means that a later placement may have one. */
struct mq_lane *mq_router_choose(struct mq_router *p,
    const struct mq_message *message, struct mq_error *e);

#endif
