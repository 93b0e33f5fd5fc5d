/* A placement says how a topic's queues are spread over the broker groups of a
 * cluster.  With a list of n groups, queue q is on the group at index q % n.
 * Every group that has the topic keeps a copy of the placement in the topic's
 * settings. */
#ifndef MQ_MODEL_PLACEMENT_H
#define MQ_MODEL_PLACEMENT_H

#include "model/message.h"

/* The buffer size for a comma-separated list of broker groups.  Two such lists
 * fit in a topic frame. */
#define MQ_BROKERS_SIZE 1792

/* All zeros for a topic that is in a single store.  In a change that a user
 * requests, only "brokers" is set. */
struct mq_placement {
	char brokers[MQ_BROKERS_SIZE];
	uint64_t version;
	char self[MQ_NAME_MAX + 1]; /* the group that holds this copy */

	/* The target of a move in progress.  During the move, a queue whose
	 * keys will go elsewhere accepts no messages. */
	uint32_t next_queues; /* 0 if no move is in progress */
	char next_brokers[MQ_BROKERS_SIZE];
};

/* Check a list of broker groups as a user types it, and store it without
 * blanks. */
int mq_brokers_parse(const char *text, char list[MQ_BROKERS_SIZE],
    struct mq_error *e);

uint32_t mq_brokers_count(const char *list);

/* The broker group's index in the list, or the number of groups if it is not in
 * the list. */
uint32_t mq_brokers_index(const char *list, const char *broker);

/* Find the broker group that holds the queue.  The list must not be empty. */
void mq_brokers_home(const char *list, uint32_t queue,
    char broker[MQ_NAME_MAX + 1]);

bool mq_placement_equal(const struct mq_placement *a,
    const struct mq_placement *b);

/* Parse one line written by mq_placement_encode.  Returns 1 on success, 0 if
 * the line is not about placement, or -1. */
int mq_placement_decode_line(struct mq_placement *p, const char *line,
    struct mq_error *e);
void mq_placement_encode(const struct mq_placement *p, struct mq_buf *out);

/* One broker group's share of a placement: its index and the number of groups,
 * now and after the move.  "growing" means that the move changes the number of
 * queues. */
struct mq_placement_share {
	uint32_t index, count, next_index, next_count;
	bool moving, growing;
};

struct mq_placement_share mq_placement_share_of(const struct mq_placement *p,
    const char *broker, uint32_t queues);

static inline bool
mq_placement_share_owns(const struct mq_placement_share *stake, uint32_t queue)
{
	return stake->count > 0 && queue % stake->count == stake->index;
}

/* May the broker group append to the queue?  It must own the queue, and any
 * move in progress must leave the queue's keys where they are. */
static inline bool
mq_placement_share_is_open(const struct mq_placement_share *stake,
    uint32_t queue)
{
	return mq_placement_share_owns(stake, queue) &&
	    (!stake->moving ||
		(!stake->growing &&
		    queue % stake->next_count == stake->next_index));
}

/* Set the error that a producer gets for a queue that a move has closed. */
void mq_placement_moving_error(const struct mq_placement *p, const char *topic,
    struct mq_error *e);

#endif
