#include "report/metrics.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

enum metrics_form {
	COUNT,	     /* uint64_t */
	SMALL_COUNT, /* uint32_t */
	SECONDS,     /* int64_t of microseconds; MQ_NEVER has no sample */
	RATE	     /* uint64_t: a count over the last MQ_RECENT_US */
};

/* A metric whose value is the member at offset "at" in a row's struct.  Names
 * that end in _total are counters, and the rest are gauges. */
struct metric {
	const char *name, *help;
	enum metrics_form form;
	size_t at;
};

#define TOPIC(member) offsetof(struct mq_topic_stats, member)
#define LAG(member) offsetof(struct mq_lag, member)
#define SPACE(member) offsetof(struct mq_disk_usage, member)
#define STATUS(member) offsetof(struct mq_description, member)
#define REPLICA(member) offsetof(struct replica_row, member)
#define BROKER(member) offsetof(struct broker_row, member)
#define NODE(member) offsetof(struct node_row, member)

struct replica_row {
	uint64_t attached, lag_bytes;
	int64_t lag_us;
	uint64_t in_sync;
};

struct broker_row {
	uint64_t up, term, end, leading, high_watermark;
};

struct node_row {
	uint64_t primary, heard, term, end;
};

static const struct metric topic_metrics[] = {
	{ "mq_topic_queues", "Queues.", SMALL_COUNT, TOPIC(queues) },
	{ "mq_topic_messages", "Messages kept.", COUNT, TOPIC(messages) },
	{ "mq_topic_bytes", "Size of the messages kept, before packing.", COUNT,
	    TOPIC(bytes) },
	{ "mq_topic_appended_total", "Messages ever stored.", COUNT,
	    TOPIC(appended) },
	{ "mq_topic_rate", "Messages a second over the last minute.", RATE,
	    TOPIC(recent) },
	{ "mq_topic_oldest_timestamp_seconds",
	    "When the oldest message was stored.", SECONDS, TOPIC(oldest_us) },
	{ "mq_topic_newest_timestamp_seconds",
	    "When the newest message was stored.", SECONDS, TOPIC(newest_us) },
	{ "mq_topic_delayed_messages", "Messages that wait for their time.",
	    COUNT, TOPIC(delayed) },
};

static const struct metric lag_metrics[] = {
	{ "mq_group_lag_messages", "Messages kept and unread.", COUNT,
	    LAG(messages) },
	{ "mq_group_lag_seconds", "Age of the oldest unread message.", SECONDS,
	    LAG(age_us) },
	{ "mq_group_members", "Members running.", SMALL_COUNT, LAG(members) },
	{ "mq_group_leases", "Messages out on a lease.", COUNT, LAG(leases) },
	{ "mq_group_retries", "Messages that wait for another attempt.", COUNT,
	    LAG(retries) },
};

/* This metric has no topic label, so that a sum counts each dead letter
 * once. */
static const struct metric dead_metric = { "mq_group_dead_letters",
	"Messages that ran out of attempts.", COUNT, LAG(dead) };

static const struct metric space_metrics[] = {
	{ "mq_store_bytes", "Disk space that the store takes.", COUNT,
	    SPACE(used_bytes) },
	{ "mq_store_free_bytes", "Free space on the store's file system.",
	    COUNT, SPACE(free_bytes) },
};

static const struct metric status_metrics[] = {
	{ "mq_store_epoch", "Number of the log's last epoch.", COUNT,
	    STATUS(epoch) },
	{ "mq_store_term", "Promotions in the log's history.", COUNT,
	    STATUS(term) },
	{ "mq_store_position_bytes", "Where the log ends.", COUNT,
	    STATUS(end) },
};

static const struct metric replica_metrics[] = {
	{ "mq_replica_attached", "1 while the replica is copying.", COUNT,
	    REPLICA(attached) },
	{ "mq_replica_lag_bytes", "Length of the log that the replica lacks.",
	    COUNT, REPLICA(lag_bytes) },
	{ "mq_replica_lag_seconds", "Age of the first frame that it lacks.",
	    SECONDS, REPLICA(lag_us) },
};

static const struct metric in_sync_metric = { "mq_replica_in_sync",
	"1 while writes wait for the replica.", COUNT, REPLICA(in_sync) };

static const struct metric high_watermark_metric = { "mq_store_horizon_bytes",
	"How much of the log readers see.", COUNT, STATUS(high_watermark) };

/* A broker group that is down has only the first of these metrics.  One that is
 * not under mq-elect has the first three. */
static const struct metric broker_metrics[] = {
	{ "mq_broker_up", "1 while the group's primary answers.", COUNT,
	    BROKER(up) },
	{ "mq_broker_term", "The term of its primary.", COUNT, BROKER(term) },
	{ "mq_broker_position_bytes", "Where its log ends.", COUNT,
	    BROKER(end) },
	{ "mq_broker_in_office", "1 while its primary has a mandate to write.",
	    COUNT, BROKER(leading) },
	{ "mq_broker_horizon_bytes", "How much of its log readers see.", COUNT,
	    BROKER(high_watermark) },
};

static const struct metric node_metrics[] = {
	{ "mq_node_primary", "1 if the node last said that it takes writes.",
	    COUNT, NODE(primary) },
	{ "mq_node_heard", "1 while a name server hears it.", COUNT,
	    NODE(heard) },
	{ "mq_node_term", "Its term.", COUNT, NODE(term) },
	{ "mq_node_position_bytes", "Where its log ends.", COUNT, NODE(end) },
};

#define MANDATE "mq_store_mandate"
#define ROLE "mq_store_role"
#define PRIMARY "mq_store_primary_info"

/* The names of the metrics of one kind of server's requests. */
struct family {
	const char *duration, *bucket, *sum, *count, *failures;
};

#define FAMILY(prefix)                                                         \
	{                                                                      \
		prefix "_duration_seconds", prefix "_duration_seconds_bucket", \
		    prefix "_duration_seconds_sum",                            \
		    prefix "_duration_seconds_count", prefix "_failures_total" \
	}

static const struct family store_family = FAMILY("mq_request");
static const struct family http_family = FAMILY("mq_http_request");

static void
add_typed_heading(struct mq_buf *out, const char *name, const char *help,
    const char *type)
{
	mq_buf_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name,
	    type);
}

static void
add_heading(struct mq_buf *out, const struct metric *metric)
{
	add_typed_heading(out, metric->name, metric->help,
	    strstr(metric->name, "_total") != NULL ? "counter" : "gauge");
}

static void
add_label(struct mq_buf *out, char before, const char *name, const char *value)
{
	mq_buf_printf(out, "%c%s=\"", before, name);
	for (; *value != '\0'; value++) {
		if (strchr("\\\"\n", *value) != NULL)
			mq_buf_add(out, "\\", 1);
		mq_buf_add(out, *value == '\n' ? "n" : value, 1);
	}
	mq_buf_add(out, "\"", 1);
}

/* The labels of a sample.  Any may be NULL. */
struct labels {
	const char *broker, *group, *topic, *replica, *node;
};

static void
add_labels(struct mq_buf *out, struct labels labels)
{
	static const char *const names[] = { "broker", "group", "topic",
		"replica", "node" };
	const char *const values[] = { labels.broker, labels.group,
		labels.topic, labels.replica, labels.node };
	bool any = false;

	for (size_t i = 0; i < MQ_COUNT(names); i++)
		if (values[i] != NULL) {
			add_label(out, any ? ',' : '{', names[i], values[i]);
			any = true;
		}
	mq_buf_add(out, "}", any);
}

static void
add_sample(struct mq_buf *out, const struct metric *metric, const void *row,
    struct labels labels)
{
	union {
		uint64_t count;
		uint32_t small;
		int64_t us;
	} value = { 0 };

	memcpy(&value, (const char *)row + metric->at,
	    metric->form == SMALL_COUNT ? sizeof(value.small) : sizeof(value));
	if (metric->form == SECONDS && value.us == MQ_NEVER)
		return;
	mq_buf_printf(out, "%s", metric->name);
	add_labels(out, labels);
	if (metric->form == SECONDS)
		mq_buf_printf(out, " %.3f\n", (double)value.us / MQ_SECOND);
	else if (metric->form == RATE)
		mq_buf_printf(out, " %.3f\n",
		    (double)value.count * MQ_SECOND / MQ_RECENT_US);
	else
		mq_buf_printf(out, " %" PRIu64 "\n",
		    metric->form == COUNT ? value.count : value.small);
}

/* Add a sample's name and labels, but not its value.  limit is the "le" label
 * of a bucket, or NULL. */
static void
begin_request_sample(struct mq_buf *out, const char *name,
    const struct mq_request_counts *kind, const char *limit)
{
	mq_buf_printf(out, "%s", name);
	add_label(out, '{', "request", kind->name);
	if (limit != NULL)
		add_label(out, ',', "le", limit);
	mq_buf_printf(out, "} ");
}

static void
add_histogram(struct mq_buf *out, const struct family *names,
    const struct mq_request_counts *kind)
{
	uint64_t count = 0;

	for (unsigned int i = 0; i < MQ_TIME_BUCKETS; i++) {
		char limit[32] = "+Inf";

		if (i < MQ_TIME_BUCKETS - 1)
			(void)snprintf(limit, sizeof(limit), "%.6f",
			    (double)mq_bucket_limit_us(i) / MQ_SECOND);
		count += kind->buckets[i];
		begin_request_sample(out, names->bucket, kind, limit);
		mq_buf_printf(out, "%" PRIu64 "\n", count);
	}
	begin_request_sample(out, names->sum, kind, NULL);
	mq_buf_printf(out, "%.6f\n", (double)kind->total_us / MQ_SECOND);
	begin_request_sample(out, names->count, kind, NULL);
	mq_buf_printf(out, "%" PRIu64 "\n", count);
}

static void
add_requests(struct mq_buf *out, const struct family *names,
    const struct mq_buf *requests)
{
	const struct mq_request_counts *const kinds = MQ_BUF_ITEMS(requests,
	    struct mq_request_counts);
	const size_t count = MQ_BUF_COUNT(requests, *kinds);

	if (count == 0)
		return;
	add_typed_heading(out, names->duration,
	    "Time taken to serve a request.", "histogram");
	for (size_t i = 0; i < count; i++)
		add_histogram(out, names, &kinds[i]);
	add_typed_heading(out, names->failures,
	    "Requests answered with an error.", "counter");
	for (size_t i = 0; i < count; i++) {
		begin_request_sample(out, names->failures, &kinds[i], NULL);
		mq_buf_printf(out, "%" PRIu64 "\n", kinds[i].failures);
	}
}

static void
add_replica_samples(struct mq_buf *out, const struct metric *metric,
    const char *broker, const struct mq_description *d)
{
	const struct mq_replica *const replicas = MQ_BUF_ITEMS(&d->replicas,
	    struct mq_replica);

	for (size_t i = 0; i < MQ_BUF_COUNT(&d->replicas, *replicas); i++) {
		const struct replica_row row = { replicas[i].attached,
			mq_replica_lag_bytes(d, &replicas[i]),
			replicas[i].lag_us, replicas[i].in_sync };

		add_sample(out, metric, &row,
		    (struct labels){ broker, .replica = replicas[i].name });
	}
}

static void
add_replicas(struct mq_buf *out, const struct mq_description *d)
{
	for (size_t m = 0; m < MQ_COUNT(replica_metrics); m++) {
		add_heading(out, &replica_metrics[m]);
		add_replica_samples(out, &replica_metrics[m], NULL, d);
	}
}

static void
add_election(struct mq_buf *out, const struct mq_description *d)
{
	add_typed_heading(out, MANDATE, "1 for what mq-elect allows the store.",
	    "gauge");
	for (enum mq_leadership_state m = MQ_NOT_LEADER; m <= MQ_LEADER; m++)
		mq_buf_printf(out, MANDATE "{mandate=\"%s\"} %d\n",
		    mq_leadership_state_name(m), d->leadership == m);
	add_heading(out, &high_watermark_metric);
	add_sample(out, &high_watermark_metric, d, (struct labels){ 0 });
	add_heading(out, &in_sync_metric);
	add_replica_samples(out, &in_sync_metric, NULL, d);
}

static void
add_broker_sample(struct mq_buf *out, size_t metric,
    const struct mq_broker *broker)
{
	const struct mq_description *const d = &broker->primary;
	const struct broker_row row = { broker->up, d->term, d->end,
		d->leadership == MQ_LEADER, d->high_watermark };

	if (metric == 0 ||
	    (broker->up &&
		(broker_metrics[metric].at < BROKER(leading) ||
		    d->leadership != MQ_UNELECTED)))
		add_sample(out, &broker_metrics[metric], &row,
		    (struct labels){ .broker = broker->name });
}

/* A label must be UTF-8 and an address might not be, so it is escaped. */
static void
add_node_samples(struct mq_buf *out, const struct metric *metric,
    const struct mq_broker *broker)
{
	const struct mq_broker_node *const nodes = MQ_BUF_ITEMS(&broker->nodes,
	    struct mq_broker_node);
	struct mq_buf text = { 0 };

	for (size_t i = 0; i < MQ_BUF_COUNT(&broker->nodes, *nodes); i++) {
		const struct node_row row = { nodes[i].primary,
			!nodes[i].silent, nodes[i].term, nodes[i].end };

		mq_buf_clear(&text);
		mq_buf_add_escaped(&text, mq_bytes_of(nodes[i].address));
		mq_buf_add(&text, "", 1);
		if (!(out->failed |= text.failed))
			add_sample(out, metric, &row,
			    (struct labels){ broker->name,
				.node = (const char *)text.data });
	}
	mq_buf_free(&text);
}

static void
add_cluster(struct mq_buf *out, const struct mq_broker *all, size_t count)
{
	for (size_t m = 0; m < MQ_COUNT(broker_metrics); m++) {
		add_heading(out, &broker_metrics[m]);
		for (size_t i = 0; i < count; i++)
			add_broker_sample(out, m, &all[i]);
	}
	for (size_t m = 0; m < MQ_COUNT(node_metrics); m++) {
		add_heading(out, &node_metrics[m]);
		for (size_t i = 0; i < count; i++)
			add_node_samples(out, &node_metrics[m], &all[i]);
	}
	for (size_t m = 0; m < MQ_COUNT(replica_metrics); m++) {
		add_heading(out, &replica_metrics[m]);
		for (size_t i = 0; i < count; i++)
			add_replica_samples(out, &replica_metrics[m],
			    all[i].name, &all[i].primary);
	}
	add_heading(out, &in_sync_metric);
	for (size_t i = 0; i < count; i++)
		if (all[i].primary.leadership != MQ_UNELECTED)
			add_replica_samples(out, &in_sync_metric, all[i].name,
			    &all[i].primary);
}

/* A label must be UTF-8 and a path might not be, so it is escaped. */
static void
add_primary(struct mq_buf *out, const char *location)
{
	struct mq_buf text = { 0 };

	mq_buf_add_escaped(&text, mq_bytes_of(location));
	mq_buf_add(&text, "", 1);
	out->failed |= text.failed;
	add_typed_heading(out, PRIMARY, "Where this replica sends writers.",
	    "gauge");
	mq_buf_printf(out, PRIMARY);
	add_label(out, '{', "primary",
	    text.failed ? "" : (const char *)text.data);
	mq_buf_printf(out, "} 1\n");
	mq_buf_free(&text);
}

/* Both roles always have a sample, so that a promotion does not end a time
 * series. */
static void
add_replication(struct mq_buf *out, const struct mq_description *d)
{
	add_typed_heading(out, ROLE, "1 for the role that the store has.",
	    "gauge");
	for (int replica = 0; replica <= 1; replica++)
		mq_buf_printf(out, ROLE "{role=\"%s\"} %d\n",
		    mq_role_name(replica), d->replica == replica);
	if (d->replica)
		add_primary(out, d->primary);
	for (size_t m = 0; m < MQ_COUNT(status_metrics); m++) {
		add_heading(out, &status_metrics[m]);
		add_sample(out, &status_metrics[m], d, (struct labels){ 0 });
	}
	add_replicas(out, d);
	if (d->leadership != MQ_UNELECTED)
		add_election(out, d);
}

void
mq_add_metrics(const struct mq_store_stats *store_stats, struct mq_buf *out)
{
	const struct mq_stats *const stats = &store_stats->stats;
	const struct mq_topic_stats *const topics = MQ_BUF_ITEMS(&stats->topics,
	    struct mq_topic_stats);
	const struct mq_lag *const lags = MQ_BUF_ITEMS(&stats->lags,
	    struct mq_lag);
	const struct mq_buf *const brokers = &store_stats->standing.brokers;

	for (size_t m = 0; m < MQ_COUNT(topic_metrics); m++) {
		add_heading(out, &topic_metrics[m]);
		for (size_t i = 0; i < MQ_BUF_COUNT(&stats->topics, *topics);
		     i++)
			add_sample(out, &topic_metrics[m], &topics[i],
			    (struct labels){ .topic = topics[i].name });
	}
	for (size_t m = 0; m < MQ_COUNT(lag_metrics); m++) {
		add_heading(out, &lag_metrics[m]);
		for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, *lags); i++)
			add_sample(out, &lag_metrics[m], &lags[i],
			    (struct labels){ .group = lags[i].group,
				.topic = lags[i].topic });
	}
	add_heading(out, &dead_metric);
	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, *lags); i++)
		if (i == 0 || strcmp(lags[i].group, lags[i - 1].group) != 0)
			add_sample(out, &dead_metric, &lags[i],
			    (struct labels){ .group = lags[i].group });
	add_requests(out, &store_family, &store_stats->requests);
	for (size_t m = 0; m < MQ_COUNT(space_metrics); m++) {
		add_heading(out, &space_metrics[m]);
		add_sample(out, &space_metrics[m], &store_stats->space,
		    (struct labels){ 0 });
	}
	if (store_stats->standing.known)
		add_replication(out, &store_stats->standing.description);
	if (brokers->size > 0)
		add_cluster(out, MQ_BUF_ITEMS(brokers, struct mq_broker),
		    MQ_BUF_COUNT(brokers, struct mq_broker));
}

void
mq_add_http_metrics(const struct mq_buf *requests, struct mq_buf *out)
{
	add_requests(out, &http_family, requests);
}

int
mq_print_metrics(const struct mq_store_stats *store_stats, struct mq_error *e)
{
	struct mq_buf out = { 0 };

	mq_add_metrics(store_stats, &out);
	return mq_print_rows(0, &out, e);
}
