/* A cluster's statistics: the sums of those of its broker groups. */
#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "cluster/placement.h"

struct stats_collector {
	struct mq_stats_options options;

	/* One struct mq_stats for each broker group.  They own the names. */
	struct mq_buf stats_list;

	/* One struct mq_lag for each consumer group and broker group with dead
	 * letters. */
	struct mq_buf dead;

	struct mq_stats *sum;
};

/* Adjust the rows for queues that this broker group does not own.  Every copy
 * of a topic has every queue, but such a queue counts only for the messages
 * left in it, and its offsets would mislead. */
static int
adjust_foreign_queues(struct mq_broker_group *broker_group,
    struct mq_stats *stats, struct mq_error *e)
{
	struct mq_lag *const lags = MQ_BUF_ITEMS(&stats->lags, struct mq_lag);
	struct mq_settings settings = { 0 };
	struct mq_placement_share share = { 0 };
	size_t kept = 0;

	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, *lags); i++) {
		struct mq_lag lag = lags[i];

		if (lag.queue == 0) {
			if (mq_topic_settings(broker_group->mq, lag.topic,
				&settings, e) == -1 &&
			    e->status != EX_NOINPUT)
				return -1;
			share = mq_placement_share_of(&settings.placement,
			    broker_group->broker, 0);
		}
		if (share.count > 0 &&
		    !mq_placement_share_owns(&share, lag.queue)) {
			if (lag.messages == 0)
				continue;
			lag.cursor = MQ_NO_CURSOR;
			lag.end = 0;
		}
		lags[kept++] = lag;
	}
	stats->lags.size = kept * sizeof(*lags);
	return 0;
}

static void
record_dead_letters(struct stats_collector *s, const struct mq_stats *stats)
{
	const struct mq_lag *const lags = MQ_BUF_ITEMS(&stats->lags,
	    struct mq_lag);

	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, *lags); i++)
		if (lags[i].dead > 0 &&
		    (i == 0 || strcmp(lags[i].group, lags[i - 1].group) != 0))
			mq_buf_add(&s->dead, &lags[i], sizeof(*lags));
}

static int
collect_stats(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct stats_collector *const s = arg;
	struct mq_stats *const own =
	    (struct mq_stats *)(void *)mq_buf_room(&s->stats_list,
		sizeof(*own));

	if (own == NULL)
		return mq_buf_check(&s->stats_list, e);
	*own = (struct mq_stats){ 0 };
	s->stats_list.size += sizeof(*own);
	if (mq_stats(broker_group->mq, &s->options, own, e) == -1)
		return e->status == EX_NOINPUT ? 0 : -1;
	record_dead_letters(s, own);
	if (s->options.by_queue &&
	    adjust_foreign_queues(broker_group, own, e) == -1)
		return -1;
	mq_buf_add_bytes(&s->sum->topics, mq_buf_bytes(&own->topics));
	mq_buf_add_bytes(&s->sum->lags, mq_buf_bytes(&own->lags));
	return 0;
}

void
mq_rows_fold(struct mq_buf *rows, size_t size, mq_order_fn *order,
    mq_fold_fn *add)
{
	size_t kept = 0;

	mq_buf_sort(rows, size, order);
	for (size_t at = 0; at < rows->size; at += size) {
		if (kept > 0 &&
		    order(rows->data + kept - size, rows->data + at) == 0) {
			add(rows->data + kept - size, rows->data + at);
			continue;
		}
		memmove(rows->data + kept, rows->data + at, size);
		kept += size;
	}
	rows->size = kept;
}

static void
add_topic(void *into, const void *row)
{
	struct mq_topic_stats *const sum = into;
	const struct mq_topic_stats *const topic = row;

	sum->queues = (uint32_t)mq_max(sum->queues, topic->queues);
	sum->messages += topic->messages;
	sum->bytes += topic->bytes;
	sum->appended += topic->appended;
	sum->delayed += topic->delayed;
	sum->recent += topic->recent;
	sum->oldest_us = mq_sooner(sum->oldest_us, topic->oldest_us);
	if (topic->newest_us != MQ_NEVER &&
	    (sum->newest_us == MQ_NEVER || sum->newest_us < topic->newest_us))
		sum->newest_us = topic->newest_us;
}

/* A member joins on every broker group, so take the maximum of the members
 * rather than their sum. */
static void
add_lag(void *into, const void *row)
{
	struct mq_lag *const sum = into;
	const struct mq_lag *const lag = row;

	sum->cursor = mq_cursor_sum(sum->cursor, lag->cursor);
	sum->end += lag->end;
	sum->messages += lag->messages;
	if (sum->age_us < lag->age_us)
		sum->age_us = lag->age_us;
	sum->members = (uint32_t)mq_max(sum->members, lag->members);
	sum->leases += lag->leases;
	sum->retries += lag->retries;
	sum->generation += lag->generation;
	if (sum->filter[0] == '\0')
		memcpy(sum->filter, lag->filter, sizeof(sum->filter));
}

static uint64_t
count_dead_letters(const struct stats_collector *s, const char *group)
{
	const struct mq_lag *const lags = MQ_BUF_ITEMS(&s->dead, struct mq_lag);
	uint64_t dead = 0;

	for (size_t i = 0; i < MQ_BUF_COUNT(&s->dead, *lags); i++)
		if (strcmp(lags[i].group, group) == 0)
			dead += lags[i].dead;
	return dead;
}

/* Append a name and return its address.  The caller has reserved the space, so
 * earlier names do not move. */
static const char *
keep_name(struct mq_buf *names, const char *name)
{
	const char *const kept = (const char *)names->data + names->size;

	mq_buf_add(names, name, strlen(name) + 1);
	return kept;
}

static int
add_up(struct stats_collector *s, struct mq_error *e)
{
	struct mq_stats *const sum = s->sum;
	struct mq_buf *const names = &sum->topic_names;
	struct mq_topic_stats *const topics = MQ_BUF_ITEMS(&sum->topics,
	    struct mq_topic_stats);
	struct mq_lag *const lags = MQ_BUF_ITEMS(&sum->lags, struct mq_lag);
	size_t size = 0;

	mq_rows_fold(&sum->topics, sizeof(*topics), mq_topic_order, add_topic);
	mq_rows_fold(&sum->lags, sizeof(*lags), mq_lag_order, add_lag);
	for (size_t i = 0; i < MQ_BUF_COUNT(&sum->topics, *topics); i++)
		size += strlen(topics[i].name) + 1;
	for (size_t i = 0; i < MQ_BUF_COUNT(&sum->lags, *lags); i++)
		size += strlen(lags[i].group) + strlen(lags[i].topic) + 2;
	mq_buf_clear(names);
	if (mq_buf_room(names, size) == NULL || sum->topics.failed ||
	    sum->lags.failed || s->dead.failed)
		return mq_fail(e, ENOMEM, "survey the cluster");
	for (size_t i = 0; i < MQ_BUF_COUNT(&sum->topics, *topics); i++)
		topics[i].name = keep_name(names, topics[i].name);
	for (size_t i = 0; i < MQ_BUF_COUNT(&sum->lags, *lags); i++) {
		lags[i].dead = count_dead_letters(s, lags[i].group);
		lags[i].group = keep_name(names, lags[i].group);
		lags[i].topic = keep_name(names, lags[i].topic);
	}
	return 0;
}

static int
check_present(const struct mq_cluster *c,
    const struct mq_stats_options *options, const struct mq_stats *sum,
    struct mq_error *e)
{
	const struct mq_topic_stats *const topics = MQ_BUF_ITEMS(&sum->topics,
	    struct mq_topic_stats);
	const size_t count = MQ_BUF_COUNT(&sum->topics, *topics);

	if (options->group != NULL)
		return sum->lags.size > 0 ?
		    0 :
		    mq_cluster_missing(c, "group", options->group, e);
	for (size_t i = 0; !options->may_be_missing && i < options->topic_count;
	     i++) {
		size_t at = 0;

		while (at < count &&
		    !mq_glob_matches(options->topics[i], topics[at].name))
			at++;
		if (at == count)
			return mq_cluster_missing(c, "topic",
			    options->topics[i], e);
	}
	return 0;
}

int
mq_cluster_stats(struct mq *mq, const struct mq_stats_options *options,
    struct mq_stats *stats, struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);
	struct stats_collector s = { *options, .sum = stats };
	int rc;

	s.options.may_be_missing = true;
	stats->time_us = mq_clock_wall_us();
	mq_buf_clear(&stats->topics);
	mq_buf_clear(&stats->lags);
	rc = mq_cluster_visit(c, collect_stats, &s, e);
	if (add_up(&s, e) == -1) {
		mq_buf_clear(&stats->topics);
		mq_buf_clear(&stats->lags);
		rc = -1;
	}
	for (size_t i = 0; i < MQ_BUF_COUNT(&s.stats_list, struct mq_stats);
	     i++)
		mq_stats_free(&MQ_BUF_ITEMS(&s.stats_list, struct mq_stats)[i]);
	mq_buf_free(&s.stats_list);
	mq_buf_free(&s.dead);
	return rc == -1 ? -1 : check_present(c, options, stats, e);
}

static int
add_space(void *arg, struct mq_broker_group *broker_group, struct mq_error *e)
{
	struct mq_disk_usage *const sum = arg;
	struct mq_disk_usage own;

	if (mq_disk_usage(broker_group->mq, &own, e) == -1)
		return -1;
	sum->used_bytes += own.used_bytes;
	sum->free_bytes += own.free_bytes;
	return 0;
}

int
mq_cluster_disk_usage(struct mq *mq, struct mq_disk_usage *space,
    struct mq_error *e)
{
	*space = (struct mq_disk_usage){ 0 };
	return mq_cluster_visit(mq_cluster_of(mq), add_space, space, e);
}

static int
list_requests(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct mq_buf own = { 0 };
	const int rc = mq_request_stats(broker_group->mq, &own, e);

	if (rc == 0)
		mq_buf_add_bytes(arg, mq_buf_bytes(&own));
	mq_buf_free(&own);
	return rc == -1 ? -1 : mq_buf_check(arg, e);
}

static int
request_order(const void *left, const void *right)
{
	const struct mq_request_counts *const a = left, *const b = right;

	return strcmp(a->name, b->name);
}

static void
add_request(void *into, const void *row)
{
	struct mq_request_counts *const sum = into;
	const struct mq_request_counts *const kind = row;

	sum->count += kind->count;
	sum->failures += kind->failures;
	sum->total_us += kind->total_us;
	for (size_t i = 0; i < MQ_TIME_BUCKETS; i++)
		sum->buckets[i] += kind->buckets[i];
}

int
mq_cluster_request_stats(struct mq *mq, struct mq_buf *stats,
    struct mq_error *e)
{
	int rc;

	mq_buf_clear(stats);
	rc = mq_cluster_visit(mq_cluster_of(mq), list_requests, stats, e);
	mq_rows_fold(stats, sizeof(struct mq_request_counts), request_order,
	    add_request);
	return rc;
}

static int
describe_primary(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct mq_broker *const broker = arg;

	if (mq_describe(broker_group->mq, MQ_OF_REPLICAS, &broker->primary,
		e) == -1)
		return -1;
	broker->up = true;
	return 0;
}

static int
list_nodes(const struct mq_cluster *c, struct mq_broker *broker,
    struct mq_error *e)
{
	const struct mq_route *const route = mq_routes_find(c->routes,
	    broker->name);

	for (size_t i = 0;
	     route != NULL && i < MQ_BUF_COUNT(&route->nodes, struct mq_node);
	     i++) {
		const struct mq_node *const node = &MQ_BUF_ITEMS(&route->nodes,
		    struct mq_node)[i];
		struct mq_broker_node row = { .primary = node->primary,
			.silent = node->silent,
			.term = node->term,
			.epoch = node->epoch,
			.end = node->end };

		memcpy(row.address, node->address, sizeof(row.address));
		mq_buf_add(&broker->nodes, &row, sizeof(row));
	}
	return mq_buf_check(&broker->nodes, e);
}

int
mq_cluster_brokers(struct mq *mq, struct mq_buf *brokers, struct mq_error *e)
{
	struct mq_cluster *const c = mq_cluster_of(mq);
	struct mq_buf broker_groups = { 0 };
	int rc = mq_cluster_broker_groups(c, &broker_groups, e);

	for (size_t i = 0;
	     rc == 0 && i < mq_broker_groups_count(&broker_groups); i++) {
		struct mq_broker_group *const broker_group =
		    mq_broker_groups_at(&broker_groups, i);
		struct mq_broker *const broker =
		    (struct mq_broker *)(void *)mq_buf_room(brokers,
			sizeof(*broker));

		if ((rc = mq_buf_check(brokers, e)) == -1 || broker == NULL)
			break;
		*broker = (struct mq_broker){ 0 };
		brokers->size += sizeof(*broker);
		memcpy(broker->name, broker_group->broker,
		    sizeof(broker->name));
		rc = mq_broker_group_call(c, broker_group, describe_primary,
			 broker, e) == 0 ||
			e->code == EHOSTDOWN ?
		    list_nodes(c, broker, e) :
		    -1;
	}
	mq_buf_free(&broker_groups);
	return rc;
}

void
mq_brokers_free(struct mq_buf *brokers)
{
	struct mq_broker *const all = MQ_BUF_ITEMS(brokers, struct mq_broker);

	for (size_t i = 0; i < MQ_BUF_COUNT(brokers, *all); i++) {
		mq_description_free(&all[i].primary);
		mq_buf_free(&all[i].nodes);
	}
	mq_buf_free(brokers);
}
