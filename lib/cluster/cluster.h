/* The handle behind mq.h for cluster://, and what its parts share.  It holds a
 * remote store for each broker group that it has had a use for. */
#ifndef MQ_CLUSTER_CLUSTER_H
#define MQ_CLUSTER_CLUSTER_H

#include "cluster/route/routes.h"
#include "driver.h"

MQ_DRIVER_DECLARE(mq_cluster_);

bool mq_is_cluster_url(const char *store);

/* A broker group.  It lasts as long as the cluster. */
struct mq_part {
	char broker[MQ_NAME_MAX + 1];
	struct mq *mq; /* NULL until it has been reached */
	bool missed;   /* it was down at the last round of visits */
};

struct mq_cluster {
	const struct mq_driver *driver;
	struct mq_options options; /* it owns the URL */
	struct mq_routes *routes;
	struct mq_buf parts; /* pointers to struct mq_part */

	struct mq_spanning *deferring; /* the consumer that keeps settlements */
	struct mq_error unmade; /* what a consumer put off in vain, if status */
};

static inline struct mq_cluster *
mq_cluster_of(struct mq *mq)
{
	return (struct mq_cluster *)(void *)mq;
}

/* The part of that name, made if need be; NULL on failure. */
struct mq_part *mq_cluster_part(struct mq_cluster *c, const char *broker,
    struct mq_error *e);

/* Have part->mq.  The first waits for the group, up to the timeout.  The second
 * is for when others will do, and makes one quick try. */
int mq_part_reach(struct mq_cluster *c, struct mq_part *part,
    struct mq_error *e);
int mq_part_try(struct mq_cluster *c, struct mq_part *part, struct mq_error *e);

/* Have the name servers heard its primary lately? */
bool mq_part_is_live(const struct mq_cluster *c, const struct mq_part *part);

/* After *e, from any call on part->mq: is it that the group is down?  If so it
 * becomes EX_TEMPFAIL with the code EHOSTDOWN, as those two fail. */
bool mq_part_is_down(const struct mq_part *part, struct mq_error *e);

static inline size_t
mq_parts_count(const struct mq_buf *parts)
{
	return MQ_BUF_COUNT(parts, struct mq_part *);
}

static inline struct mq_part *
mq_parts_at(const struct mq_buf *parts, size_t index)
{
	return MQ_BUF_ITEMS(parts, struct mq_part *)[index];
}

/* Add it in order of name, unless it is there. */
void mq_parts_add(struct mq_buf *parts, struct mq_part *part);
bool mq_parts_have(const struct mq_buf *parts, const struct mq_part *part);

/* Fill parts with every group that the name servers know. */
int mq_cluster_parts(struct mq_cluster *c, struct mq_buf *parts,
    struct mq_error *e);

/* Call visit for each, with part->mq, until one fails.  Groups that are down
 * are passed over, and in the end fail it with the code EHOSTDOWN. */
typedef int mq_visit_fn(void *arg, struct mq_part *, struct mq_error *);
int mq_parts_visit(struct mq_cluster *c, const struct mq_buf *parts,
    mq_visit_fn *visit, void *arg, struct mq_error *e);

/* The same for one group, and for every group. */
int mq_part_call(struct mq_cluster *c, struct mq_part *part, mq_visit_fn *visit,
    void *arg, struct mq_error *e);
int mq_cluster_visit(struct mq_cluster *c, mq_visit_fn *visit, void *arg,
    struct mq_error *e);

/* stats.c.  Sort rows of that size, and add each to the first of its equals.
 */
typedef void mq_fold_fn(void *sum, const void *row);
void mq_rows_fold(struct mq_buf *rows, size_t size, mq_order_fn *order,
    mq_fold_fn *add);

/* placement.c.  Fill parts, with pointers in order of name, with the groups
 * that may hold messages of the topic, or of any that matches the glob: those
 * that have its queues now, and those that have been drained.  If there may be
 * several groups it asks each, so polling is for mq_routes_holders. */
int mq_placement_holders(struct mq_cluster *c, const char *topic,
    struct mq_buf *parts, struct mq_error *e);

#endif
