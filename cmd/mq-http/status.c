/*
 * The routes that report on the store: /status and /brokers for the console,
 * /metrics for Prometheus, and /health for probes.
 */
#include <errno.h>

#include "base/text.h"
#include "base/timestamp.h"
#include "client.h"
#include "cluster/cluster.h"
#include "params.h"
#include "report/metrics.h"
#include "routes.h"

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
static struct {
	pthread_mutex_t lock;
	int64_t good_until_us;
	struct mq_stats stats;
	struct mq_disk_usage space;
	struct mq_error missing;
} cache = { .lock = PTHREAD_MUTEX_INITIALIZER };

static bool
sees_all(const struct exchange *x)
{
	return mq_login_may(x->login, MQ_ADMIN, MQ_OF_STORE, NULL);
}

/* The command of an exec: store is hidden, as it may contain a secret. */
static const char *
store_name(const struct exchange *x)
{
	const char *const store = x->login->gateway->store.options.store;

	return strncmp(store, "exec:", strlen("exec:")) == 0 ? "exec:" : store;
}

static int
refresh_cache(struct mq_gateway *gateway, struct mq_error *e)
{
	const int64_t start_us = mq_clock_steady_us();
	int64_t spent_us;
	struct mq *mq;
	bool taken;

	if (start_us < cache.good_until_us)
		return 0;
	if (mq_handle_pool_get(gateway->handle_pool, MQ_HANDLE_FAIL_FAST, &mq,
		e) == -1)
		return -1;
	cache.missing.status = 0;
	taken = mq_is_showable(mq_stats(mq, &everything, &cache.stats, e), e,
		    &cache.missing) &&
	    mq_is_showable(mq_disk_usage(mq, &cache.space, e), e,
		&cache.missing);
	mq_gateway_return(gateway, mq, taken ? NULL : e);
	spent_us = mq_clock_steady_us() - start_us;
	if (taken && spent_us > SLOW_US)
		cache.good_until_us = start_us + spent_us +
		    mq_sooner(SHARE * spent_us,
			cache.missing.status == 0 ? CACHE_MAX_US :
						    CACHE_PARTIAL_US);
	return taken ? 0 : -1;
}

struct totals {
	json_int_t topics, messages, bytes, appended, delayed;
	json_int_t groups, lag, dead;
	int64_t age_us;
};

static struct totals
sum_visible_stats(const struct mq_login *login, const struct mq_stats *stats)
{
	const struct mq_topic_stats *const topics = MQ_BUF_ITEMS(&stats->topics,
	    struct mq_topic_stats);
	const struct mq_lag *const lags = MQ_BUF_ITEMS(&stats->lags,
	    struct mq_lag);
	struct totals t = { 0 };
	const char *group = "";

	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->topics, *topics); i++) {
		if (!mq_login_may(login, MQ_ANY_RIGHT, MQ_OF_TOPIC,
			topics[i].name))
			continue;
		t.topics++;
		t.messages += (json_int_t)topics[i].messages;
		t.bytes += (json_int_t)topics[i].bytes;
		t.appended += (json_int_t)topics[i].appended;
		t.delayed += (json_int_t)topics[i].delayed;
	}
	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, *lags); i++) {
		if (!mq_login_may(login, MQ_ANY_RIGHT, MQ_OF_TOPIC,
			lags[i].topic) ||
		    !mq_login_may(login, MQ_READ, MQ_OF_GROUP, lags[i].group))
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
	const struct totals t = sum_visible_stats(x->login, &cache.stats);
	const struct mq_user *const user = x->login->user;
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

/* Request statistics cover all users, so only an administrator of the whole
 * store sees them. */
static int
add_requests(struct exchange *x, json_t *status, struct mq_error *e)
{
	struct mq_buf theirs = { 0 }, ours = { 0 };
	struct mq_error missing = { 0 };
	struct mq *mq;
	int rc = 0;

	if (sees_all(x) &&
	    (rc = mq_login_borrow_as(x->login, MQ_HANDLE_FAIL_FAST, &mq, e)) ==
		0) {
		rc = mq_is_showable(mq_request_stats(mq, &theirs, e), e,
			 &missing) ?
		    exchange_stats(x, &ours, e) :
		    -1;
		mq_login_return(x->login, mq, rc == -1 ? e : NULL);
	}
	if (rc == 0 &&
	    json_object_update_new(status,
		json_pack("{so so so}", "bucket_seconds", array_of_limits(),
		    "requests", array_of_requests(&theirs), "gateway",
		    array_of_requests(&ours))) == -1)
		rc = mq_fail(e, ENOMEM, "make the reply");
	mq_buf_free(&theirs);
	mq_buf_free(&ours);
	return rc;
}

int
route_status(struct exchange *x, struct mq_error *e)
{
	json_t *status = NULL;
	int rc;

	(void)pthread_mutex_lock(&cache.lock);
	if ((rc = refresh_cache(x->login->gateway, e)) == 0)
		status = status_object(x);
	(void)pthread_mutex_unlock(&cache.lock);
	if (rc == 0 && add_requests(x, status, e) == 0)
		return reply_object(x, 200, status, e);
	json_decref(status);
	return -1;
}

static int
brokers(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct mq_store_stats store_stats = { 0 };
	struct mq_buf rows = { 0 };
	int rc;

	(void)pthread_mutex_lock(&cache.lock);
	rc = refresh_cache(x->login->gateway, e);
	store_stats.space = cache.space;
	store_stats.stats.time_us = cache.stats.time_us;
	(void)pthread_mutex_unlock(&cache.lock);
	if (rc == 0 &&
	    (rc = mq_replication_status_collect(mq, &store_stats.standing,
		 e)) == 0)
		mq_add_store_status(store_name(x), &store_stats, true, &rows);
	mq_store_stats_free(&store_stats);
	return reply_rows(x, rc, &rows, NULL, e);
}

int
route_brokers(struct exchange *x, struct mq_error *e)
{
	return with_store_fail_fast(x, brokers, e);
}

/* A broker group that is down must not fail the scrape, which would report
 * it. */
static int
metrics(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct mq_store_stats store_stats = { 0 };
	struct mq_error missing = { 0 };
	struct mq_buf ours = { 0 }, text = { 0 };
	int rc = mq_store_stats_collect(mq, &everything, &store_stats, &missing,
	    e);

	if (rc == 0 && sees_all(x))
		rc = exchange_stats(x, &ours, e);
	if (rc == 0) {
		mq_add_metrics(&store_stats, &text);
		mq_add_http_metrics(&ours, &text);
		rc = mq_buf_check(&text, e);
	}
	mq_store_stats_free(&store_stats);
	mq_buf_free(&ours);
	if (rc == -1) {
		mq_buf_free(&text);
		return -1;
	}
	add_incomplete_header(x, &missing);
	return exchange_reply(x, 200, TYPE_METRICS, &text, e);
}

int
route_metrics(struct exchange *x, struct mq_error *e)
{
	return with_store_fail_fast(x, metrics, e);
}

/* The probe opens a new handle.  A pooled one would wait a long time for a lost
 * store, and would not notice that the directory is gone. */
static bool
store_answers(const struct mq_gateway *gateway)
{
	const struct mq_options options = { gateway->store.options.store,
		.timeout_us = PROBE_TIMEOUT_US, .fail_fast = true };
	struct mq_settings defaults;
	struct mq_error e;
	struct mq *mq;
	bool answers;

	if (mq_open(&mq, &options, &e) == -1)
		return false;
	answers = mq_topic_settings(mq, "", &defaults, &e) == 0;
	return mq_close(mq, &e) == 0 && answers;
}

/* This route needs no login, so the result is cached for a second to limit the
 * work that anyone can cause. */
int
route_health(struct exchange *x, struct mq_error *e)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static int64_t good_until_us;
	static bool answered;
	bool healthy;

	(void)pthread_mutex_lock(&lock);
	if (mq_clock_steady_us() >= good_until_us) {
		answered = store_answers(&client_of(x)->server->gateway);
		good_until_us = mq_clock_steady_us() + PROBE_CACHE_US;
	}
	healthy = answered;
	(void)pthread_mutex_unlock(&lock);
	if (!healthy)
		return mq_refuse(e, EX_UNAVAILABLE,
		    "the store does not answer");
	return reply_object(x, 200, json_pack("{sb}", "healthy", true), e);
}
