/*
 * The routes that report on the store: /status and /brokers for the console,
 * /metrics for Prometheus, and /health for probes.
 */
#include <errno.h>

#include "base/text.h"
#include "base/timestamp.h"
#include "cluster/cluster.h"
#include "counts.h"
#include "params.h"
#include "report/metrics.h"
#include "routes.h"
#include "shared_task.h"

#define TYPE_METRICS "text/plain; version=0.0.4; charset=utf-8"

/* Statistics that took longer than SLOW_US to collect are cached for SHARE
 * times as long, so that collecting them uses a small share of the time. */
#define SLOW_US (20 * MQ_MS)
#define SHARE 20
#define CACHE_MAX_US (15 * MQ_SECOND)
#define CACHE_PARTIAL_US (2 * MQ_SECOND) /* a broker group may be back soon */

#define PROBE_TIMEOUT_US (2 * MQ_SECOND)
#define PROBE_CACHE_US MQ_SECOND

static const struct mq_stats_options everything;

/* The cached statistics.  They are collected with the gateway's rights, and
 * each user's totals include only what that user may see. */
static struct snapshot {
	struct mq_stats stats;
	struct mq_disk_usage space;
	struct mq_error missing;
} cache, collected;

static bool
may(const struct exchange *x, unsigned int rights, enum mq_realm realm,
    const char *name)
{
	const struct mq_user *const user = mq_connection_user(x->connection);

	return user == NULL || mq_user_may(user, rights, realm, name);
}

/* Request statistics cover all users, so only an administrator of the whole
 * store sees them. */
static bool
sees_all(const struct exchange *x)
{
	return may(x, MQ_ADMIN, MQ_OF_STORE, NULL);
}

/* The command of an exec: store is hidden, as it may contain a secret. */
static const char *
store_name(const struct exchange *x)
{
	const char *const store = mq_server_config(x->server)->store.store;

	return strncmp(store, "exec:", strlen("exec:")) == 0 ? "exec:" : store;
}

static int
collect(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	struct snapshot *const s = &collected;

	(void)task;
	s->missing.status = 0;
	return mq_is_showable(mq_stats(mq, &everything, &s->stats, e), e,
		   &s->missing) &&
		mq_is_showable(mq_disk_usage(mq, &s->space, e), e,
		    &s->missing) ?
	    0 :
	    -1;
}

static int64_t
fill_cache(bool failed, int64_t spent_us)
{
	if (failed)
		return 0;
	mq_stats_free(&cache.stats);
	cache = collected;
	collected.stats = (struct mq_stats){ 0 };
	if (spent_us <= SLOW_US)
		return 0;
	return mq_sooner(SHARE * spent_us,
	    cache.missing.status == 0 ? CACHE_MAX_US : CACHE_PARTIAL_US);
}

static struct shared_task collection = {
	{ collect, .store = MQ_TASK_FAIL_FAST }, .finished = fill_cache
};

struct totals {
	json_int_t topics, messages, bytes, appended, delayed;
	json_int_t groups, lag, dead;
	int64_t age_us;
};

static struct totals
sum_visible_stats(const struct exchange *x, const struct mq_stats *stats)
{
	const struct mq_topic_stats *const topics = MQ_BUF_ITEMS(&stats->topics,
	    struct mq_topic_stats);
	const struct mq_lag *const lags = MQ_BUF_ITEMS(&stats->lags,
	    struct mq_lag);
	struct totals t = { 0 };
	const char *group = "";

	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->topics, *topics); i++) {
		if (!may(x, MQ_ANY_RIGHT, MQ_OF_TOPIC, topics[i].name))
			continue;
		t.topics++;
		t.messages += (json_int_t)topics[i].messages;
		t.bytes += (json_int_t)topics[i].bytes;
		t.appended += (json_int_t)topics[i].appended;
		t.delayed += (json_int_t)topics[i].delayed;
	}
	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, *lags); i++) {
		if (!may(x, MQ_ANY_RIGHT, MQ_OF_TOPIC, lags[i].topic) ||
		    !may(x, MQ_READ, MQ_OF_GROUP, lags[i].group))
			continue;
		if (strcmp(group, lags[i].group) != 0) {
			t.groups++;
			t.dead += (json_int_t)lags[i].dead;
		}
		group = lags[i].group;
		t.lag += (json_int_t)lags[i].messages;
		if (lags[i].age_us > t.age_us)
			t.age_us = lags[i].age_us;
	}
	return t;
}

static json_t *
visible_string(const char *text)
{
	struct mq_buf visible = { 0 };
	json_t *string;

	if (text == NULL)
		return json_null();
	mq_buf_add_escaped(&visible, mq_bytes_of(text));
	string = json_stringn((const char *)visible.data, visible.size);
	mq_buf_free(&visible);
	return string;
}

static json_t *
status_object(const struct exchange *x)
{
	const struct totals t = sum_visible_stats(x, &cache.stats);
	const struct mq_user *const user = mq_connection_user(x->connection);
	const char *const store = store_name(x);
	char time[MQ_TIME_TEXT_SIZE];

	(void)mq_time_format(cache.stats.time_us, time);
	return json_pack("{ss so so sb so sI sI sI sI sI sI sI sf sI sI sI}",
	    "time", time, "store", visible_string(store), "user",
	    visible_string(user == NULL ? NULL : mq_user_name(user)), "cluster",
	    mq_is_cluster_url(store), "incomplete",
	    visible_string(cache.missing.status == 0 ? NULL :
						       cache.missing.what),
	    "topics", t.topics, "groups", t.groups, "messages", t.messages,
	    "bytes", t.bytes, "appended", t.appended, "delayed", t.delayed,
	    "lag", t.lag, "lag_seconds", (double)t.age_us / MQ_SECOND, "dead",
	    t.dead, "store_bytes", (json_int_t)cache.space.used_bytes,
	    "free_bytes", (json_int_t)cache.space.free_bytes);
}

/* Append a value, taking over its reference.  On failure the array is freed and
 * set to NULL. */
static void
append(json_t **array, json_t *value)
{
	if (json_array_append_new(*array, value) == 0)
		return;
	json_decref(*array);
	*array = NULL;
}

static json_t *
array_of_requests(const struct mq_buf *requests)
{
	const struct mq_request_counts *const kinds = MQ_BUF_ITEMS(requests,
	    struct mq_request_counts);
	json_t *array = json_array();

	for (size_t i = 0; i < MQ_BUF_COUNT(requests, *kinds); i++) {
		json_t *buckets = json_array();

		for (size_t j = 0; j < MQ_TIME_BUCKETS; j++)
			append(&buckets,
			    json_integer((json_int_t)kinds[i].buckets[j]));
		append(&array,
		    json_pack("{ss sI sI sf so}", "request", kinds[i].name,
			"count", (json_int_t)kinds[i].count, "failures",
			(json_int_t)kinds[i].failures, "total_seconds",
			(double)kinds[i].total_us / MQ_SECOND, "buckets",
			buckets));
	}
	return array;
}

static json_t *
array_of_limits(void)
{
	json_t *array = json_array();

	for (unsigned int i = 0; i < MQ_TIME_BUCKETS - 1; i++)
		append(&array,
		    json_real((double)mq_bucket_limit_us(i) / MQ_SECOND));
	return array;
}

/* What a route's task collects, for the loop to make the reply. */
struct report {
	struct shared_waiter waiter; /* must be first */
	struct mq_store_stats store;
	struct mq_buf requests;
	struct mq_error missing;
};

static void
report_free(struct exchange *x)
{
	struct report *const r = x->state;

	mq_store_stats_free(&r->store);
	mq_buf_free(&r->requests);
}

static const struct state_type report_type = { sizeof(struct report),
	.close = shared_task_leave, .free = report_free };

static int
reply_status(struct exchange *x, struct mq_error *e)
{
	const struct report *const r = x->state;
	json_t *const status = status_object(x);
	struct mq_buf ours = { 0 };
	int rc = sees_all(x) ? counts_get(&ours, e) : 0;

	if (rc == 0 &&
	    json_object_update_new(status,
		json_pack("{so so so}", "bucket_seconds", array_of_limits(),
		    "requests", array_of_requests(&r->requests), "gateway",
		    array_of_requests(&ours))) == -1)
		rc = mq_fail(e, ENOMEM, "make the reply");
	mq_buf_free(&ours);
	if (rc == 0)
		return reply_object(x, 200, status, e);
	json_decref(status);
	return -1;
}

static int
get_requests(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct report *const r = x->state;

	return mq_is_showable(mq_request_stats(mq, &r->requests, e), e,
		   &r->missing) ?
	    0 :
	    -1;
}

static int
continue_status(struct exchange *x, struct mq_error *e)
{
	return sees_all(x) ?
	    exchange_task(x, MQ_TASK_FAIL_FAST, get_requests, reply_status) :
	    reply_status(x, e);
}

int
route_status(struct exchange *x, struct mq_error *e)
{
	return shared_task_await(&collection, x, &report_type, continue_status,
	    e);
}

static int
list_brokers(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct report *const r = x->state;
	struct mq_buf rows = { 0 };
	const int rc = mq_replication_status_collect(mq, &r->store.standing, e);

	if (rc == 0)
		mq_add_store_status(store_name(x), &r->store, true, &rows);
	return reply_rows(x, rc, &rows, NULL, e);
}

static int
continue_brokers(struct exchange *x, struct mq_error *e)
{
	struct report *const r = x->state;

	(void)e;
	r->store.space = cache.space;
	r->store.stats.time_us = cache.stats.time_us;
	return exchange_task(x, MQ_TASK_FAIL_FAST, list_brokers, NULL);
}

int
route_brokers(struct exchange *x, struct mq_error *e)
{
	return shared_task_await(&collection, x, &report_type, continue_brokers,
	    e);
}

/* A broker group that is down must not fail the scrape, which would report
 * it. */
static int
metrics(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct report *const r = x->state;
	struct mq_buf text = { 0 };

	if (mq_store_stats_collect(mq, &everything, &r->store, &r->missing,
		e) == -1)
		return -1;
	mq_add_metrics(&r->store, &text);
	mq_add_http_metrics(&r->requests, &text);
	add_incomplete_header(x, &r->missing);
	return exchange_reply(x, 200, TYPE_METRICS, &text, e);
}

int
route_metrics(struct exchange *x, struct mq_error *e)
{
	struct report *const r = exchange_state(x, &report_type, e);

	if (r == NULL || (sees_all(x) && counts_get(&r->requests, e) == -1))
		return -1;
	return exchange_task(x, MQ_TASK_FAIL_FAST, metrics, NULL);
}

/* The probe opens a new handle.  One from the pool would wait a long time for a
 * lost store, and would not notice that the directory is gone. */
static int
probe(struct mq_task *task, struct mq *unused, struct mq_error *e)
{
	const struct shared_task *const shared = MQ_CONTAINER(task,
	    struct shared_task, task);
	const struct mq_options options = {
		mq_server_config(shared->server)->store.store,
		.timeout_us = PROBE_TIMEOUT_US, .fail_fast = true
	};
	struct mq_settings defaults;
	struct mq *mq;

	(void)unused;
	if (mq_open(&mq, &options, e) == 0) {
		const int rc = mq_topic_settings(mq, "", &defaults, e);

		if (mq_close(mq, e) == 0 && rc == 0)
			return 0;
	}
	return mq_refuse(e, EX_UNAVAILABLE, "the store does not answer");
}

/* The route needs no login, so the result is cached to limit the work that
 * anyone can cause. */
static int64_t
keep_probe(bool failed, int64_t spent_us)
{
	(void)failed;
	(void)spent_us;
	return PROBE_CACHE_US;
}

static int
reply_healthy(struct exchange *x, struct mq_error *e)
{
	return reply_object(x, 200, json_pack("{sb}", "healthy", true), e);
}

int
route_health(struct exchange *x, struct mq_error *e)
{
	static struct shared_task health = {
		{ probe, .store = MQ_TASK_NO_STORE }, .finished = keep_probe
	};

	return shared_task_await(&health, x, &report_type, reply_healthy, e);
}
