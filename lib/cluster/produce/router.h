/* A cluster's producer.  router.c chooses the shard for each message.
 * produce.c sends the message, and resends it if a broker group refuses it as
 * misplaced. */
#ifndef MQ_CLUSTER_PRODUCE_ROUTER_H
#define MQ_CLUSTER_PRODUCE_ROUTER_H

#include "cluster/placement.h"
#include "cluster/produce/producer_shards.h"

struct mq_router {
	const struct mq_driver *driver;
	struct mq_cluster *cluster;
	struct mq_producer_options options;
	struct mq_producer_totals totals;

	struct mq_topic_copies where;
	struct mq_producer_shards *shards;
	uint64_t version; /* of the newest placement seen */

	/* The one broker group of a transaction or atomic step, once known. */
	struct mq_broker_group *pin;

	/* Gets the keyless messages until the next batch. */
	struct mq_producer_shard *turn;

	uint32_t rotation;
	size_t gathered; /* bytes buffered since the shards last sent */

	/* Some message was bound to a queue, by a key or an option. */
	bool keyed;

	/* The deadline and the current pause for retries.  The deadline is 0
	 * until the first retry after an acknowledgement. */
	int64_t deadline_us, pause_us;
};

/* Must all of the producer's messages go to one broker group's log? */
static inline bool
mq_router_is_pinned(const struct mq_router *router)
{
	return router->options.transaction != NULL || router->options.atomic;
}

/* Sleep before a retry, with backoff.  Returns false once the timeout has
 * passed. */
bool mq_router_pause(struct mq_router *router);

/* Set router->pin if it is already determined: by where the transaction is
 * open, or by where the topic that an atomic step reads is stored. */
int mq_router_pin(struct mq_router *router, struct mq_error *e);

/* Fail with a message that a transaction or atomic step cannot span these two
 * broker groups. */
int mq_router_refuse_two_logs(const struct mq_router *router,
    const struct mq_broker_group *one, const struct mq_broker_group *other,
    struct mq_error *e);

/* Look up the topic's placement and create shards for it; NULL on failure.  If
 * messages were refused and the producer uses keys, first wait for any move of
 * the queues to finish. */
struct mq_producer_shards *mq_router_make_shards(struct mq_router *router,
    bool refused, struct mq_error *e);

/* Fail, with the code MQ_MISPLACED, if a move has closed every queue. */
int mq_router_need_open(const struct mq_router *router,
    const struct mq_producer_shards *shards, struct mq_error *e);

/* Return the shard for a message, with its sender open, or NULL on failure.
 * The code MQ_MISPLACED means that a newer placement may have a shard for
 * it. */
struct mq_producer_shard *mq_router_choose(struct mq_router *router,
    const struct mq_message *message, struct mq_error *e);

#endif
