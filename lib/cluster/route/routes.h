/* What the name servers say of a cluster's broker groups, and connections that
 * follow a group's primary.  The routes are kept on the disk as well, so they
 * outlast every name server. */
#ifndef MQ_CLUSTER_ROUTE_ROUTES_H
#define MQ_CLUSTER_ROUTE_ROUTES_H

#include "mq.h"

#define MQ_BROKERS_MAX 1024

struct mq_routes;

/* One mq-serve of a group.  That its end moves is no change to the routes, so
 * that is as of the last change or urgent refresh. */
struct mq_node {
	char address[MQ_LOCATION_SIZE]; /* a URL */
	bool primary;			/* it says that it takes writes */
	bool silent;			/* no name server has heard it lately */
	uint64_t term, epoch, end;
};

/* A broker group.  Its nodes are in order of preference for a write. */
struct mq_route {
	char broker[MQ_NAME_MAX + 1];
	struct mq_id store_id;
	struct mq_buf nodes; /* struct mq_node */
};

/* The store of the options is a cluster:// URL. */
int mq_routes_open(struct mq_routes **opened, const struct mq_options *options,
    struct mq_error *e);
void mq_routes_close(struct mq_routes *r);

/* Ask the name servers again: if urgent, unless that has only just been done,
 * and otherwise about once a second, for which it never waits.  Their silence
 * is no failure.  Returns 1 if the routes have changed, which ends the life of
 * all that was got from them. */
int mq_routes_refresh(struct mq_routes *r, bool urgent, struct mq_error *e);

/* Only that call changes what these give.  By name.  A group whose nodes are
 * all silent is still among them. */
size_t mq_routes_count(const struct mq_routes *r);
const struct mq_route *mq_routes_at(const struct mq_routes *r, size_t index);
const struct mq_route *mq_routes_find(const struct mq_routes *r,
    const char *broker);

/* Is any name server answering? */
bool mq_routes_are_fresh(const struct mq_routes *r);

/* Has it a primary that has been heard lately? */
bool mq_route_is_live(const struct mq_route *route);

/* Fill brokers, as for mq_names_next, with the groups that had a topic of that
 * name, or one that matches the glob, at their last heartbeat.  A group that
 * no name server knows of is asked itself, and counts if it cannot be. */
int mq_routes_holders(struct mq_routes *r, const char *topic,
    struct mq_buf *brokers, struct mq_error *e);

/* Open a remote store that is whichever node of the group is its primary, now
 * and after any failover.  The store of the options is ignored.  The routes
 * must outlive it.  It waits for a primary up to the timeout. */
int mq_routes_reach(struct mq_routes *r, const char *broker,
    const struct mq_options *options, struct mq **opened, struct mq_error *e);

/* The same by one quick try, which may be made in a loop.  While the group has
 * no primary it fails with EX_TEMPFAIL and the code MQ_LINK_LOST. */
int mq_routes_try_reaching(struct mq_routes *r, const char *broker,
    const struct mq_options *options, struct mq **opened, struct mq_error *e);

#endif
