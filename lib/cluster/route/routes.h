/* A client's routes: what the name servers say about a cluster's broker groups,
 * and connections that follow a group's primary.  The routes are also cached on
 * disk, so clients keep working when every name server is down. */
#ifndef MQ_CLUSTER_ROUTE_ROUTES_H
#define MQ_CLUSTER_ROUTE_ROUTES_H

#include "mq.h"

#define MQ_BROKERS_MAX 1024

struct mq_routes;

/* One mq-serve of a broker group.  A change of end does not count as a change
 * of the routes, so end is only as recent as the last change or urgent
 * refresh. */
struct mq_node {
	char address[MQ_LOCATION_SIZE]; /* a URL */
	bool primary;			/* it says that it accepts writes */
	bool silent; /* no name server has had a recent heartbeat */
	uint64_t term, epoch, end;
};

/* A broker group.  Its nodes are in order of preference for a write. */
struct mq_route {
	char broker[MQ_NAME_MAX + 1];
	struct mq_id store_id;
	struct mq_buf nodes; /* struct mq_node */
};

/* Load the routes. options->store must be a cluster:// URL. */
int mq_routes_open(struct mq_routes **opened, const struct mq_options *options,
    struct mq_error *e);
void mq_routes_close(struct mq_routes *r);

/* Ask the name servers again.  With urgent, wait for an answer, unless one was
 * waited for a moment ago.  Otherwise ask about once a second and never wait.
 * It is not an error if no server answers.  Returns 1 if the routes have
 * changed, which invalidates all pointers into them. */
int mq_routes_refresh(struct mq_routes *r, bool urgent, struct mq_error *e);

/* The broker groups, sorted by name, including those whose nodes are all
 * silent.  The results change only in mq_routes_refresh. */
size_t mq_routes_count(const struct mq_routes *r);
const struct mq_route *mq_routes_at(const struct mq_routes *r, size_t index);
const struct mq_route *mq_routes_find(const struct mq_routes *r,
    const char *broker);

/* Is any name server answering? */
bool mq_routes_are_fresh(const struct mq_routes *r);

/* Does the broker group have a primary with a recent heartbeat? */
bool mq_route_is_live(const struct mq_route *route);

/* Fill brokers, a list for mq_names_next, with the broker groups that had the
 * topic (a name or a glob) at their last heartbeat.  A group that no name
 * server knows about is asked directly.  If it cannot be reached it is
 * included, unless it is known to have no topics. */
int mq_routes_holders(struct mq_routes *r, const char *topic,
    struct mq_buf *brokers, struct mq_error *e);

/* Open a remote store that connects to the broker group's primary, and
 * reconnects to the new primary after a failover.  Waits for a primary up to
 * the timeout. options->store is ignored.  The routes must outlive the
 * store. */
int mq_routes_connect(struct mq_routes *r, const char *broker,
    const struct mq_options *options, struct mq **opened, struct mq_error *e);

/* Like mq_routes_connect, but makes one quick attempt, and may be called in a
 * loop.  Fails with EX_TEMPFAIL and the code MQ_CONNECTION_LOST while the group
 * has no primary. */
int mq_routes_try_connect(struct mq_routes *r, const char *broker,
    const struct mq_options *options, struct mq **opened, struct mq_error *e);

#endif
