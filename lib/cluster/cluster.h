/* The driver for cluster:// URLs: its handle, and what its files share.  A
 * cluster is a set of broker groups, each a primary with its replicas.  The
 * handle opens a remote store for a broker group on first use.
 *
 * route/ finds the broker groups, produce/ and consume/ hold the producer and
 * the consumer, and the files here implement the other operations. */
#ifndef MQ_CLUSTER_CLUSTER_H
#define MQ_CLUSTER_CLUSTER_H

#include "base/map.h"
#include "client/remote_perform.h"
#include "cluster/route/routes.h"
#include "driver.h"

MQ_DRIVER_DECLARE(mq_cluster_);

bool mq_is_cluster_url(const char *store);

/* The client's handle on one broker group.  It lives until the cluster is
 * closed, so pointers to it stay valid. */
struct mq_broker_group {
	char broker[MQ_NAME_MAX + 1];
	struct mq *mq; /* NULL until the first connection */
	bool missed;   /* it was down at the last visit */
};

struct mq_cluster {
	const struct mq_driver *driver;
	struct mq_options options; /* owns its copy of the URL */
	struct mq_routes *routes;
	struct mq_buf broker_groups; /* pointers to struct mq_broker_group */

	struct mq_map locations; /* see perform/location.h */
	size_t location_count;
	uint32_t rotation;	       /* for messages that may go anywhere */
	struct mq_rights_check rights; /* given to each broker group's store */

	/* The open consumer, if any, that may postpone its commits and
	 * acknowledgements while a broker group is down. */
	struct mq_cluster_consumer *postponing_consumer;

	/* Set (status is not 0) if a consumer was closed without storing what
	 * it had postponed.  mq_close returns this error. */
	struct mq_error postponed_error;
};

static inline struct mq_cluster *
mq_cluster_of(struct mq *mq)
{
	return (struct mq_cluster *)(void *)mq;
}

/* Return the handle for the named broker group, creating it if necessary,
 * without connecting.  Returns NULL on failure. */
struct mq_broker_group *mq_cluster_broker_group(struct mq_cluster *c,
    const char *broker, struct mq_error *e);

/* Make sure that the broker group's store (the field mq) is open.
 * mq_broker_group_connect waits for a primary, up to the timeout.
 * mq_broker_group_try_connect makes one quick attempt, for callers that can use
 * another broker group instead. */
int mq_broker_group_connect(struct mq_cluster *c,
    struct mq_broker_group *broker_group, struct mq_error *e);
int mq_broker_group_try_connect(struct mq_cluster *c,
    struct mq_broker_group *broker_group, struct mq_error *e);

/* Have the name servers had a recent heartbeat from the group's primary? */
bool mq_broker_group_is_live(const struct mq_cluster *c,
    const struct mq_broker_group *broker_group);

/* Does *e, from a call on the broker group's store, mean that the group is
 * down?  If so, change *e to EX_TEMPFAIL with the code EHOSTDOWN, which is how
 * mq_broker_group_connect and mq_broker_group_try_connect report the same
 * condition. */
bool mq_broker_group_is_down(const struct mq_broker_group *broker_group,
    struct mq_error *e);

static inline size_t
mq_broker_groups_count(const struct mq_buf *broker_groups)
{
	return MQ_BUF_COUNT(broker_groups, struct mq_broker_group *);
}

static inline struct mq_broker_group *
mq_broker_groups_at(const struct mq_buf *broker_groups, size_t index)
{
	return MQ_BUF_ITEMS(broker_groups, struct mq_broker_group *)[index];
}

/* Insert a broker group into a list sorted by name, unless it is there
 * already. */
void mq_broker_groups_add(struct mq_buf *broker_groups,
    struct mq_broker_group *broker_group);
bool mq_broker_groups_contain(const struct mq_buf *broker_groups,
    const struct mq_broker_group *broker_group);

/* Fill the list with every broker group that the name servers know. */
int mq_cluster_broker_groups(struct mq_cluster *c, struct mq_buf *broker_groups,
    struct mq_error *e);

/* Connect to each broker group in the list and call visit for it, stopping at
 * the first error.  A group that is down is skipped; after the others have been
 * visited, the call then fails with the code EHOSTDOWN. */
typedef int mq_visit_fn(void *arg, struct mq_broker_group *, struct mq_error *);
int mq_broker_groups_visit(struct mq_cluster *c,
    const struct mq_buf *broker_groups, mq_visit_fn *visit, void *arg,
    struct mq_error *e);

/* Like mq_broker_groups_visit, for a single broker group and for all of them.
 */
int mq_broker_group_call(struct mq_cluster *c,
    struct mq_broker_group *broker_group, mq_visit_fn *visit, void *arg,
    struct mq_error *e);
int mq_cluster_visit(struct mq_cluster *c, mq_visit_fn *visit, void *arg,
    struct mq_error *e);

/* Sort rows of the given size, and merge each run of equal rows into its first
 * row with add.  Defined in stats.c. */
typedef void mq_fold_fn(void *sum, const void *row);
void mq_rows_fold(struct mq_buf *rows, size_t size, mq_order_fn *order,
    mq_fold_fn *add);

/* Fill the list, sorted by name, with the broker groups that may hold messages
 * of a topic (a name or a glob): those that have its queues now, and those that
 * its queues have moved away from.  In a cluster of several groups this asks
 * every one, so code that polls should use mq_routes_holders.  Defined in
 * placement.c. */
int mq_placement_holders(struct mq_cluster *c, const char *topic,
    struct mq_buf *broker_groups, struct mq_error *e);

/* As mq_remote_settle, for every broker group. */
bool mq_cluster_settle(struct mq *mq, bool drain);

#endif
