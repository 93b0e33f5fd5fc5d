#include "report/stats.h"

#include "base/text.h"
#include "mq_replica.h"
#include "report/broker_rows.h"
#include "report/group_rows.h"

void
mq_add_topics(const struct mq_stats *stats, bool json, const char *type,
    struct mq_buf *out)
{
	static const char *const columns[] = { "topic", "queues", "messages",
		"bytes", "rate", "oldest", "newest", "delayed" };
	struct mq_listing listing = { columns, MQ_COUNT(columns), json,
		.type = type };

	for (size_t i = 0;
	     i < MQ_BUF_COUNT(&stats->topics, struct mq_topic_stats); i++) {
		const struct mq_topic_stats *const topic =
		    &MQ_BUF_ITEMS(&stats->topics, struct mq_topic_stats)[i];

		mq_listing_text(&listing, topic->name);
		mq_listing_number(&listing, topic->queues);
		mq_listing_number(&listing, topic->messages);
		mq_listing_size(&listing, topic->bytes);
		mq_listing_rate(&listing, mq_recent_rate(topic));
		mq_listing_time(&listing, topic->oldest_us);
		mq_listing_time(&listing, topic->newest_us);
		mq_listing_number(&listing, topic->delayed);
	}
	mq_listing_render(&listing, out);
}

/* Estimate a quantile, assuming that the times in each bucket are evenly
 * spread.  The last bucket has no upper limit, so its lower limit is used. */
static int64_t
quantile_us(const struct mq_request_counts *kind, double share)
{
	double rank = share * (double)kind->count;
	int64_t from_us = 0;

	for (unsigned int i = 0; i < MQ_TIME_BUCKETS - 1; i++) {
		const double count = (double)kind->buckets[i];
		const int64_t to_us = mq_bucket_limit_us(i);

		if (count > 0 && rank <= count)
			return from_us +
			    (int64_t)((double)(to_us - from_us) * rank / count);
		rank -= count;
		from_us = to_us;
	}
	return from_us;
}

static void
add_requests(const struct mq_buf *requests, bool json, struct mq_buf *out)
{
	const char *const columns[] = { "request", "count", "failures",
		json ? "median_seconds" : "median",
		json ? "p99_seconds" : "p99",
		json ? "total_seconds" : "total" };
	struct mq_listing listing = { columns, MQ_COUNT(columns), json,
		.type = "request" };
	const struct mq_request_counts *const kinds = MQ_BUF_ITEMS(requests,
	    struct mq_request_counts);

	for (size_t i = 0; i < MQ_BUF_COUNT(requests, *kinds); i++) {
		mq_listing_text(&listing, kinds[i].name);
		mq_listing_number(&listing, kinds[i].count);
		mq_listing_number(&listing, kinds[i].failures);
		mq_listing_latency(&listing, quantile_us(&kinds[i], 0.5));
		mq_listing_latency(&listing, quantile_us(&kinds[i], 0.99));
		mq_listing_latency(&listing, (int64_t)kinds[i].total_us);
	}
	mq_listing_render(&listing, out);
}

int
mq_replication_status_collect(struct mq *mq,
    struct mq_replication_status *standing, struct mq_error *e)
{
	mq_brokers_free(&standing->brokers);
	standing->known = mq_describe(mq, MQ_OF_REPLICAS,
			      &standing->description, e) == 0;
	if (standing->known)
		return 0;
	return e->status == EX_CONFIG ? mq_brokers(mq, &standing->brokers, e) :
					-1;
}

void
mq_replication_status_free(struct mq_replication_status *standing)
{
	mq_description_free(&standing->description);
	mq_brokers_free(&standing->brokers);
}

const char *
mq_leadership_state_name(enum mq_leadership_state leadership)
{
	if (leadership == MQ_LEADER)
		return "in-office";
	return leadership == MQ_HANDING_OVER ? "handing-over" : "none";
}

void
mq_add_replica(struct mq_listing *listing, const struct mq_description *d,
    size_t index)
{
	const struct mq_replica *const replica = &MQ_BUF_ITEMS(&d->replicas,
	    struct mq_replica)[index];

	mq_listing_text(listing, replica->name);
	mq_listing_flag(listing, replica->attached);
	mq_listing_size(listing, mq_replica_lag_bytes(d, replica));
	mq_listing_age(listing, replica->lag_us);
	if (d->leadership != MQ_UNELECTED)
		mq_listing_flag(listing, replica->in_sync);
}

static void
add_replicas(const struct mq_description *d, bool json, struct mq_buf *out)
{
	const char *const columns[] = { MQ_REPLICA_COLUMNS(json) };
	struct mq_listing listing = { columns,
		MQ_COUNT(columns) - (d->leadership == MQ_UNELECTED), json,
		.type = "replica" };

	for (size_t i = 0; i < MQ_BUF_COUNT(&d->replicas, struct mq_replica);
	     i++)
		mq_add_replica(&listing, d, i);
	mq_listing_render(&listing, out);
}

void
mq_add_location(struct mq_listing *listing, const char *location)
{
	struct mq_buf text = { 0 };

	mq_buf_add_escaped(&text, mq_bytes_of(location));
	mq_buf_add(&text, "", 1);
	listing->text.failed |= text.failed;
	mq_listing_text(listing, text.failed ? NULL : (const char *)text.data);
	mq_buf_free(&text);
}

#define ROLE_COLUMNS \
	"role", "epoch", "term", "position", "primary", "mandate", "horizon"
#define ROLE_COLUMN_COUNT 7

static size_t
role_columns(const struct mq_description *d)
{
	return ROLE_COLUMN_COUNT - (d->leadership == MQ_UNELECTED ? 2 : 0);
}

static void
add_role_cells(struct mq_listing *listing, const struct mq_description *d)
{
	mq_listing_text(listing, mq_role_name(d->replica));
	mq_listing_number(listing, d->epoch);
	mq_listing_number(listing, d->term);
	mq_listing_number(listing, d->end);
	if (d->replica && d->primary[0] != '\0')
		mq_add_location(listing, d->primary);
	else
		mq_listing_text(listing, NULL);
	if (d->leadership == MQ_UNELECTED)
		return;
	mq_listing_text(listing, mq_leadership_state_name(d->leadership));
	mq_listing_number(listing, d->high_watermark);
}

static void
add_cluster(const struct mq_buf *brokers, bool json, struct mq_buf *out)
{
	static __typeof__(mq_add_brokers) *const tables[] = { mq_add_brokers,
		mq_add_nodes, mq_add_broker_replicas };

	for (size_t i = 0; i < MQ_COUNT(tables); i++) {
		const size_t before = out->size;

		tables[i](brokers, json, out);
		mq_buf_add(out, "\n", !json && out->size > before);
	}
}

static void
add_replication(const struct mq_description *d, bool json, struct mq_buf *out)
{
	static const char *const columns[] = { ROLE_COLUMNS };
	struct mq_listing listing = { columns, role_columns(d), .json = false };

	add_replicas(d, json, out);
	if (json)
		return;
	mq_buf_add(out, "\n", d->replicas.size > 0);
	add_role_cells(&listing, d);
	mq_listing_render(&listing, out);
	mq_buf_add(out, "\n", 1);
}

/* In JSON, the store's row includes its role.  In tables the role has a table
 * of its own, so that this one has the same columns for every store. */
static void
add_store(const char *store, const struct mq_store_stats *store_stats,
    bool json, struct mq_buf *out)
{
	const char *const columns[] = { "store", "bytes",
		json ? "free_bytes" : "free", "time", ROLE_COLUMNS };
	const bool with_role = json && store_stats->standing.known;
	struct mq_listing listing = { columns,
		MQ_COUNT(columns) - ROLE_COLUMN_COUNT +
		    (with_role ?
			    role_columns(&store_stats->standing.description) :
			    0),
		json, .type = "store" };

	mq_add_location(&listing, store);
	mq_listing_size(&listing, store_stats->space.used_bytes);
	mq_listing_size(&listing, store_stats->space.free_bytes);
	mq_listing_time(&listing, store_stats->stats.time_us);
	if (with_role)
		add_role_cells(&listing, &store_stats->standing.description);
	mq_listing_render(&listing, out);
}

void
mq_add_store_status(const char *store, const struct mq_store_stats *store_stats,
    bool json, struct mq_buf *out)
{
	if (mq_is_replicated(&store_stats->standing))
		add_replication(&store_stats->standing.description, json, out);
	add_cluster(&store_stats->standing.brokers, json, out);
	add_store(store, store_stats, json, out);
}

int
mq_store_stats_collect(struct mq *mq, const struct mq_stats_options *wanted,
    struct mq_store_stats *store_stats, struct mq_error *missing,
    struct mq_error *e)
{
	if (!mq_is_showable(mq_stats(mq, wanted, &store_stats->stats, e), e,
		missing) ||
	    !mq_is_showable(mq_request_stats(mq, &store_stats->requests, e), e,
		missing) ||
	    !mq_is_showable(mq_disk_usage(mq, &store_stats->space, e), e,
		missing))
		return -1;
	return mq_replication_status_collect(mq, &store_stats->standing, e);
}

void
mq_store_stats_free(struct mq_store_stats *store_stats)
{
	mq_stats_free(&store_stats->stats);
	mq_buf_free(&store_stats->requests);
	mq_replication_status_free(&store_stats->standing);
}

int
mq_print_store(const char *store, const struct mq_store_stats *store_stats,
    bool json, struct mq_error *e)
{
	const struct mq_stats *const stats = &store_stats->stats;
	struct mq_buf out = { 0 };

	mq_add_topics(stats, json, "topic", &out);
	mq_buf_add(&out, "\n", !json && stats->topics.size > 0);
	mq_add_groups(stats, json, "group", &out);
	mq_buf_add(&out, "\n", !json && stats->lags.size > 0);
	add_requests(&store_stats->requests, json, &out);
	mq_buf_add(&out, "\n", !json && store_stats->requests.size > 0);
	mq_add_store_status(store, store_stats, json, &out);
	return mq_print_rows(0, &out, e);
}
