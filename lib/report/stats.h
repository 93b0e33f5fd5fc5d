/* Collects a store's statistics, and formats the listings that mq-stat
 * prints. */
#ifndef MQ_REPORT_STATS_H
#define MQ_REPORT_STATS_H

#include "mq.h"
#include "report/listing.h"

/* Messages per second over the last MQ_RECENT_US. */
static inline double
mq_recent_rate(const struct mq_topic_stats *topic)
{
	return (double)topic->recent * MQ_SECOND / MQ_RECENT_US;
}

/* The replication status of a store, or the broker groups of a cluster.  Zero
 * this before the first use. */
struct mq_replication_status {
	bool known; /* is description set? An old server has none */
	struct mq_description description;
	struct mq_buf brokers; /* struct mq_broker */
};

int mq_replication_status_collect(struct mq *mq,
    struct mq_replication_status *standing, struct mq_error *e);
void mq_replication_status_free(struct mq_replication_status *standing);

/* Is the store a replica, does it have replicas, was it ever promoted, or is it
 * under mq-elect? */
static inline bool
mq_is_replicated(const struct mq_replication_status *standing)
{
	const struct mq_description *const d = &standing->description;

	return standing->known &&
	    (d->replica || d->term > 0 || d->replicas.size > 0 ||
		d->leadership != MQ_UNELECTED);
}

static inline const char *
mq_role_name(bool replica)
{
	return replica ? "replica" : "primary";
}

static inline uint64_t
mq_replica_lag_bytes(const struct mq_description *d,
    const struct mq_replica *replica)
{
	return d->end - mq_min(replica->written, d->end);
}

const char *mq_leadership_state_name(enum mq_leadership_state leadership);

/* The columns that describe a replica.  mq_add_replica fills in the last one
 * only under mq-elect. */
#define MQ_REPLICA_COLUMNS(json)                             \
	"replica", "attached", (json) ? "lag_bytes" : "lag", \
	    (json) ? "lag_seconds" : "behind", "in_sync"
void mq_add_replica(struct mq_listing *listing, const struct mq_description *d,
    size_t index);

/* Add a path or an address as a cell.  It is escaped, because JSON must be
 * UTF-8 and a path might not be. */
void mq_add_location(struct mq_listing *listing, const char *location);

/* All that mq-stat shows. */
struct mq_store_stats {
	struct mq_stats stats;
	struct mq_buf requests; /* struct mq_request_counts */
	struct mq_disk_usage space;
	struct mq_replication_status standing;
};

/* Collect the statistics.  For missing, see mq_is_showable in listing.h. */
int mq_store_stats_collect(struct mq *mq, const struct mq_stats_options *wanted,
    struct mq_store_stats *store_stats, struct mq_error *missing,
    struct mq_error *e);
void mq_store_stats_free(struct mq_store_stats *store_stats);

int mq_print_store(const char *store, const struct mq_store_stats *store_stats,
    bool json, struct mq_error *e);

/* Add the final tables of mq_print_store: the replicas, the broker groups and
 * the store. */
void mq_add_store_status(const char *store,
    const struct mq_store_stats *store_stats, bool json, struct mq_buf *out);

/* Add a row for each topic.  type is the "type" member of each JSON object, or
 * NULL for none. */
void mq_add_topics(const struct mq_stats *stats, bool json, const char *type,
    struct mq_buf *out);

#endif
