/* Where the queues of a topic live among the broker groups of a cluster: queue
 * q on the group at q % n in a list of n.  Every group that has the topic keeps
 * a copy of this among its settings. */
#ifndef MQ_MODEL_PLACEMENT_H
#define MQ_MODEL_PLACEMENT_H

#include "model/message.h"

/* Of names with commas between.  Two such lists fit in a topic frame. */
#define MQ_BROKERS_SIZE 1792

/* All zeros for a topic that lives in one store.  A user's change has only the
 * brokers. */
struct mq_placement {
	char brokers[MQ_BROKERS_SIZE];
	uint64_t version;
	char self[MQ_NAME_MAX + 1]; /* the group whose copy this is */

	/* A move under way, which closes the queues that it takes keys from. */
	uint32_t next_queues; /* 0 if there is none */
	char next_brokers[MQ_BROKERS_SIZE];
};

/* Take a list as a user types it. */
int mq_brokers_parse(const char *text, char list[MQ_BROKERS_SIZE],
    struct mq_error *e);

uint32_t mq_brokers_count(const char *list);

/* The count, if it is not there. */
uint32_t mq_brokers_index(const char *list, const char *broker);

/* The group that a list, which is not empty, gives the queue to. */
void mq_brokers_home(const char *list, uint32_t queue,
    char broker[MQ_NAME_MAX + 1]);

bool mq_placement_equal(const struct mq_placement *a,
    const struct mq_placement *b);

/* Take one line of what encoding writes.  Returns 1, or 0 for another's. */
int mq_placement_take(struct mq_placement *p, const char *line,
    struct mq_error *e);
void mq_placement_encode(const struct mq_placement *p, struct mq_buf *out);

/* One group's part in a placement. */
struct mq_stake {
	uint32_t index, count, next_index, next_count;
	bool moving, growing;
};

struct mq_stake mq_stake_of(const struct mq_placement *p, const char *broker,
    uint32_t queues);

static inline bool
mq_stake_owns(const struct mq_stake *stake, uint32_t queue)
{
	return stake->count > 0 && queue % stake->count == stake->index;
}

/* Is the queue its own, and will the keys of that stay? */
static inline bool
mq_stake_is_open(const struct mq_stake *stake, uint32_t queue)
{
	return mq_stake_owns(stake, queue) &&
	    (!stake->moving ||
		(!stake->growing &&
		    queue % stake->next_count == stake->next_index));
}

/* What a producer is told of a closed queue. */
void mq_placement_say_moving(const struct mq_placement *p, const char *topic,
    struct mq_error *e);

#endif
