/* Finding the copies of a topic, and changing where its queues are. */
#ifndef MQ_CLUSTER_PLACEMENT_H
#define MQ_CLUSTER_PLACEMENT_H

#include "cluster/cluster.h"

/* All zeros to begin.  It may be filled again. */
struct mq_whereabouts {
	struct mq_buf found; /* parts that say they have it */
	struct mq_buf lost;  /* parts that are down, and are known to have it */
	struct mq_error down; /* of any group that did not answer, if status */

	/* The copy whose word counts, and its settings: the newest placement,
	 * or for a topic without one the group that all producers agree on.
	 * That may be among the lost; it is NULL if there is no copy. */
	struct mq_part *chief;
	struct mq_settings settings;
};

/* The first asks every group, and the second as few as will do to produce. */
int mq_topic_search(struct mq_cluster *c, const char *topic,
    struct mq_whereabouts *w, struct mq_error *e);
int mq_topic_locate(struct mq_cluster *c, const char *topic,
    struct mq_whereabouts *w, struct mq_error *e);
void mq_whereabouts_free(struct mq_whereabouts *w);

/* Fail unless the topic exists and every copy of it has answered. */
int mq_whereabouts_need_all(const struct mq_cluster *c, const char *topic,
    const struct mq_whereabouts *w, struct mq_error *e);

/* Fail, for a topic that was not found, if a group that is down may have it. */
int mq_whereabouts_need_none(const char *topic, const struct mq_whereabouts *w,
    struct mq_error *e);

/* The group for a new topic of that name, made ready for it by
 * mq_defaults_inherit; NULL on failure. */
struct mq_part *mq_topic_birthplace(struct mq_cluster *c, const char *topic,
    struct mq_error *e);

int mq_cluster_missing(const struct mq_cluster *c, const char *kind,
    const char *name, struct mq_error *e);

/* Of two copies of one queue. */
static inline uint64_t
mq_cursor_sum(uint64_t a, uint64_t b)
{
	return a == MQ_NO_CURSOR || b == MQ_NO_CURSOR ? mq_min(a, b) : a + b;
}

/* transactions.c.  Fill parts with the groups on which the transaction is open.
 */
int mq_txn_holders(struct mq_cluster *c, const char *name, struct mq_buf *parts,
    struct mq_error *e);

/* defaults.c.  Call before creating a topic on the group.  If the user may not
 * change its defaults, the observer is told. */
void mq_defaults_inherit(struct mq_cluster *c, struct mq_part *part);

/* move.c.  Create or change a topic that has brokers, or is to have. */
int mq_topic_place(struct mq_cluster *c, enum mq_change kind, const char *topic,
    const struct mq_settings *wanted, struct mq_whereabouts *w,
    struct mq_error *e);

#endif
