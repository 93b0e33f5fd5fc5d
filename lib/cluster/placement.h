/* Finding the copies of a topic, and changing where its queues are.  Each
 * broker group that has a topic keeps its own copy of the settings and the
 * placement. */
#ifndef MQ_CLUSTER_PLACEMENT_H
#define MQ_CLUSTER_PLACEMENT_H

#include "cluster/cluster.h"

/* The result of a search for a topic.  Initialize it to zeros.  It can be
 * reused for another search. */
struct mq_topic_copies {
	struct mq_buf found; /* broker groups that report having the topic */

	/* Broker groups that are down and are known to have it. */
	struct mq_buf unreachable;

	/* The error of a broker group that did not answer; valid if status is
	 * not 0. */
	struct mq_error down;

	/* The authoritative copy, and its settings.  That is the copy with the
	 * newest placement or, if there is no placement, the one that every
	 * producer chooses by hashing.  Its broker group may be down.  NULL if
	 * there is no copy. */
	struct mq_broker_group *authority;
	struct mq_settings settings;
};

/* mq_topic_search asks every broker group.  mq_topic_locate asks only as many
 * as a producer needs. */
int mq_topic_search(struct mq_cluster *c, const char *topic,
    struct mq_topic_copies *copies, struct mq_error *e);
int mq_topic_locate(struct mq_cluster *c, const char *topic,
    struct mq_topic_copies *copies, struct mq_error *e);
void mq_topic_copies_free(struct mq_topic_copies *copies);

/* Fail unless the topic exists and every broker group that has it has
 * answered. */
int mq_topic_copies_need_all(const struct mq_cluster *c, const char *topic,
    const struct mq_topic_copies *copies, struct mq_error *e);

/* For a topic that was not found: fail if a broker group that is down may have
 * it. */
int mq_topic_copies_need_none(const char *topic,
    const struct mq_topic_copies *copies, struct mq_error *e);

/* Choose the broker group for a new topic, and prepare it with
 * mq_defaults_inherit.  Returns NULL on failure. */
struct mq_broker_group *mq_topic_choose_home(struct mq_cluster *c,
    const char *topic, struct mq_error *e);

/* May the broker group append to any of a placed topic's queues? */
bool mq_placement_has_open_queue(const struct mq_placement *placement,
    const char *broker, uint32_t queues);

/* Fail with EX_NOINPUT: the cluster has no such topic, group or transaction. */
int mq_cluster_missing(const struct mq_cluster *c, const char *kind,
    const char *name, struct mq_error *e);

/* Add the cursors of two copies of one queue, either of which may be
 * MQ_NO_CURSOR. */
static inline uint64_t
mq_cursor_sum(uint64_t a, uint64_t b)
{
	return a == MQ_NO_CURSOR || b == MQ_NO_CURSOR ? mq_min(a, b) : a + b;
}

/* Fill the list with the broker groups on which the transaction is open.
 * Defined in transactions.c. */
int mq_txn_holders(struct mq_cluster *c, const char *name,
    struct mq_buf *broker_groups, struct mq_error *e);

/* Call before creating a topic on a broker group, to copy the other groups'
 * safer defaults to it.  If the user may not change defaults, the observer is
 * told.  Defined in defaults.c. */
void mq_defaults_inherit(struct mq_cluster *c,
    struct mq_broker_group *broker_group);

/* Create or change a topic that has a placement, or is being given one.
 * Defined in move.c. */
int mq_topic_place(struct mq_cluster *c, enum mq_change kind, const char *topic,
    const struct mq_settings *wanted, struct mq_topic_copies *copies,
    struct mq_error *e);

#endif
