/* The figures of a store, and the listings of them that mq-stat prints. */
#ifndef MQ_REPORT_STATS_H
#define MQ_REPORT_STATS_H

#include "mq.h"
#include "report/listing.h"

/* Messages a second, of late. */
static inline double
mq_recent_rate(const struct mq_topic_figures *topic)
{
	return (double)topic->recent * MQ_SECOND / MQ_RECENT_US;
}

/* A store among its copies, or a cluster's broker groups.  All zeros to begin.
 */
struct mq_standing {
	bool known; /* a server from before replication cannot tell */
	struct mq_description description;
	struct mq_buf brokers; /* struct mq_broker */
};

int mq_standing_take(struct mq *mq, struct mq_standing *standing,
    struct mq_error *e);
void mq_standing_free(struct mq_standing *standing);

/* Is it a replica, has it any, or was it ever promoted? */
static inline bool
mq_is_replicated(const struct mq_standing *standing)
{
	const struct mq_description *const d = &standing->description;

	return standing->known &&
	    (d->replica || d->term > 0 || d->replicas.size > 0 ||
		d->mandate != MQ_UNELECTED);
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
	return d->end - mq_min(replica->held, d->end);
}

const char *mq_mandate_name(enum mq_mandate mandate);

/* The cells of a store's replica.  The last is there only under mq-elect. */
#define MQ_REPLICA_COLUMNS(json)                             \
	"replica", "attached", (json) ? "lag_bytes" : "lag", \
	    (json) ? "lag_seconds" : "behind", "in_sync"
void mq_add_replica(struct mq_listing *listing, const struct mq_description *d,
    size_t index);

/* A path need not be UTF-8, as JSON must. */
void mq_add_location(struct mq_listing *listing, const char *location);

/* All that mq-stat shows. */
struct mq_figures {
	struct mq_survey survey;
	struct mq_buf requests; /* struct mq_request_figures */
	struct mq_space space;
	struct mq_standing standing;
};

/* missing is as for mq_is_showable. */
int mq_figures_take(struct mq *mq, const struct mq_survey_options *wanted,
    struct mq_figures *figures, struct mq_error *missing, struct mq_error *e);
void mq_figures_free(struct mq_figures *figures);

int mq_print_store(const char *store, const struct mq_figures *figures,
    bool json, struct mq_error *e);

/* The last of what mq_print_store shows: replicas, broker groups, the store. */
void mq_add_copies(const char *store, const struct mq_figures *figures,
    bool json, struct mq_buf *out);

/* A row for each topic.  type may be NULL. */
void mq_add_topics(const struct mq_survey *survey, bool json, const char *type,
    struct mq_buf *out);

#endif
