/* Where the queues of topics are.  An operation has no producer or consumer
 * that could remember this, so the cluster's handle does, for a short while. */
#ifndef MQ_CLUSTER_PERFORM_LOCATION_H
#define MQ_CLUSTER_PERFORM_LOCATION_H

#include "cluster/cluster.h"

struct mq_home {
	struct mq_broker_group *broker_group;
	bool takes_keyless; /* it has a queue that is open */
};

/* Queue q is at homes[q % count]. */
struct mq_location {
	struct mq_map_entry entry; /* the topic's name */
	int64_t due_us;		   /* when to look it up again */
	size_t max_message;
	uint32_t queues, replicas, count;
	struct mq_home homes[];
};

/* Find a topic.  Returns 1, or 0 if it does not exist.  *found is valid until
 * the next call. */
int mq_location_find(struct mq_cluster *c, const char *topic,
    const struct mq_location **found, struct mq_error *e);

/* Make the next mq_location_find ask the broker groups. */
void mq_location_forget(struct mq_cluster *c, const char *topic);
void mq_locations_forget(struct mq_cluster *c);

static inline struct mq_broker_group *
mq_location_home(const struct mq_location *location, uint32_t queue)
{
	return location->homes[queue % location->count].broker_group;
}

#endif
