/* Names given in a call are checked here, and results are filtered.  The inner
 * handle is also given the rights check itself, for topics that it finds while
 * working, as when a glob matches a new one. */
#include "server/authorize.h"

#include <errno.h>
#include <stdlib.h>

#include "base/text.h"
#include "broker/lease/dead_letters.h"

struct authorized {
	const struct mq_driver *driver;
	struct mq *inner;
	const struct mq_user *user;
};

struct authorized_query {
	const struct mq_driver *driver;
	struct mq_query *inner;
	const struct mq_user *user;
};

static const struct mq_driver driver;

static const struct authorized *
authorized_of(const struct mq *mq)
{
	return (const void *)mq;
}

static int64_t
flush_due(const struct mq *mq)
{
	return mq_flush_due(authorized_of(mq)->inner);
}

static int
flush(struct mq *mq, struct mq_error *e)
{
	return mq_flush(authorized_of(mq)->inner, e);
}

static int
topic_change(struct mq *mq, enum mq_change change, const char *name,
    const struct mq_settings *settings, struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);
	const bool of_store = name[0] == '\0';

	if (mq_user_need(wrapper->user, MQ_ADMIN,
		of_store ? MQ_OF_STORE : MQ_OF_TOPIC, of_store ? NULL : name,
		e) == -1)
		return -1;
	return mq_topic_change(wrapper->inner, change, name, settings, e);
}

static int
topic_settings(struct mq *mq, const char *name, struct mq_settings *settings,
    struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);

	if (name[0] != '\0' &&
	    mq_user_need(wrapper->user, MQ_ANY_RIGHT, MQ_OF_TOPIC, name, e) ==
		-1)
		return -1;
	return mq_topic_settings(wrapper->inner, name, settings, e);
}

static int
topic_list(struct mq *mq, struct mq_buf *names, struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);
	struct mq_buf all = { 0 };
	const int rc = mq_topic_list(wrapper->inner, &all, e);
	const char *name = NULL;

	while ((name = mq_names_next(&all, name)) != NULL)
		if (mq_user_may(wrapper->user, MQ_ANY_RIGHT, MQ_OF_TOPIC, name))
			mq_buf_add(names, name, strlen(name) + 1);
	mq_buf_free(&all);
	return rc == -1 ? -1 : mq_buf_check(names, e);
}

static int
producer_open(struct mq *mq, const struct mq_producer_options *options,
    struct mq_producer **opened, struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);

	if (mq_user_need(wrapper->user, MQ_WRITE, MQ_OF_TOPIC, options->topic,
		e) == -1 ||
	    (options->transaction != NULL &&
		mq_user_need(wrapper->user, MQ_WRITE, MQ_OF_TRANSACTION,
		    options->transaction, e) == -1))
		return -1;
	return mq_producer_open(wrapper->inner, options, opened, e);
}

static int
txn_decide(struct mq *mq, const char *name, bool commit, struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);

	if (mq_user_need(wrapper->user, MQ_WRITE, MQ_OF_TRANSACTION, name, e) ==
	    -1)
		return -1;
	return mq_txn_decide(wrapper->inner, name, commit, e);
}

static int
need_topics(const struct authorized *wrapper, unsigned int rights,
    const char *const *topics, size_t count, struct mq_error *e)
{
	for (size_t i = 0; i < count; i++)
		if (!mq_is_glob(topics[i]) &&
		    mq_user_need(wrapper->user, rights, MQ_OF_TOPIC, topics[i],
			e) == -1)
			return -1;
	return 0;
}

static int
need_group(const struct authorized *wrapper, unsigned int rights,
    const char *group, struct mq_error *e)
{
	return group == NULL ?
	    0 :
	    mq_user_need(wrapper->user, rights, MQ_OF_GROUP, group, e);
}

static int
consumer_open(struct mq *mq, const struct mq_consumer_options *options,
    struct mq_consumer **opened, struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);

	if (need_topics(wrapper, MQ_READ, options->topics, options->topic_count,
		e) == -1 ||
	    need_group(wrapper, MQ_READ, options->group, e) == -1)
		return -1;
	return mq_consumer_open(wrapper->inner, options, opened, e);
}

static int
acknowledge(struct mq *mq, struct mq_outcome *outcomes, size_t count,
    enum mq_flush level, struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);

	for (size_t i = 0; i < count; i++)
		if (need_group(wrapper, MQ_READ, outcomes[i].lease.group, e) ==
		    -1)
			return -1;
	return mq_acknowledge(wrapper->inner, outcomes, count, level, e);
}

static int
query_open(struct mq *mq, const struct mq_query_options *options,
    struct mq_query **opened, struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);
	struct authorized_query *q;

	if (need_topics(wrapper, MQ_READ, &options->topic,
		options->topic != NULL, e) == -1)
		return -1;
	if ((q = malloc(sizeof(*q))) == NULL)
		return mq_fail(e, errno, "start a query");
	*q = (struct authorized_query){ &driver, .user = wrapper->user };
	if (mq_query_open(wrapper->inner, options, &q->inner, e) == -1) {
		free(q);
		return -1;
	}
	*opened = (void *)q;
	return 0;
}

static int
query_next(struct mq_query *query, struct mq_message *message,
    struct mq_error *e)
{
	const struct authorized_query *const q = (void *)query;
	int rc;

	while ((rc = mq_query_next(q->inner, message, e)) == 1 &&
	    !mq_user_may(q->user, MQ_READ, MQ_OF_TOPIC, message->topic))
		continue;
	return rc;
}

static int
query_id(struct mq_query *query, const struct mq_id *id,
    struct mq_message *message, struct mq_error *e)
{
	const struct authorized_query *const q = (void *)query;
	const int rc = mq_query_id(q->inner, id, message, e);

	return rc == 1 ?
	    mq_user_may(q->user, MQ_READ, MQ_OF_TOPIC, message->topic) :
	    rc;
}

static void
query_close(struct mq_query *query)
{
	struct authorized_query *const q = (void *)query;

	mq_query_close(q->inner);
	free(q);
}

static void
filter_stats(const struct mq_user *user, struct mq_stats *stats)
{
	struct mq_topic_stats *const topics = MQ_BUF_ITEMS(&stats->topics,
	    struct mq_topic_stats);
	struct mq_lag *const lags = MQ_BUF_ITEMS(&stats->lags, struct mq_lag);
	size_t kept = 0;

	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->topics, *topics); i++)
		if (mq_user_may(user, MQ_ANY_RIGHT, MQ_OF_TOPIC,
			topics[i].name))
			topics[kept++] = topics[i];
	stats->topics.size = kept * sizeof(*topics);
	kept = 0;
	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->lags, *lags); i++)
		if (mq_user_may(user, MQ_ANY_RIGHT, MQ_OF_TOPIC,
			lags[i].topic) &&
		    mq_user_may(user, MQ_READ, MQ_OF_GROUP, lags[i].group))
			lags[kept++] = lags[i];
	stats->lags.size = kept * sizeof(*lags);
}

/* The results are filtered even after a failure, since a cluster fills in what
 * it can. */
static int
stats(struct mq *mq, const struct mq_stats_options *options,
    struct mq_stats *found, struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);
	int rc;

	if (need_topics(wrapper, MQ_ANY_RIGHT, options->topics,
		options->topic_count, e) == -1 ||
	    need_group(wrapper, MQ_READ, options->group, e) == -1)
		return -1;
	rc = mq_stats(wrapper->inner, options, found, e);
	filter_stats(wrapper->user, found);
	return rc;
}

static int
disk_usage(struct mq *mq, struct mq_disk_usage *found, struct mq_error *e)
{
	return mq_disk_usage(authorized_of(mq)->inner, found, e);
}

/* Request statistics cover all users, so a restricted user gets none. */
static int
request_stats(struct mq *mq, struct mq_buf *stats, struct mq_error *e)
{
	(void)mq;
	(void)e;
	mq_buf_clear(stats);
	return 0;
}

static int
describe(struct mq *mq, enum mq_detail detail,
    struct mq_description *description, struct mq_error *e)
{
	(void)detail;
	return mq_describe(authorized_of(mq)->inner, MQ_OF_ROLE, description,
	    e);
}

/* A restricted user is shown no nodes, just as describe shows no replicas. */
static int
brokers(struct mq *mq, struct mq_buf *found, struct mq_error *e)
{
	(void)mq;
	(void)found;
	(void)e;
	return 0;
}

static int
group_seek(struct mq *mq, const struct mq_seek_options *options,
    struct mq_buf *moves, struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);

	if (need_group(wrapper, options->dry_run ? MQ_READ : MQ_ADMIN,
		options->group, e) == -1 ||
	    mq_user_need(wrapper->user, MQ_READ, MQ_OF_TOPIC, options->topic,
		e) == -1)
		return -1;
	return mq_group_seek(wrapper->inner, options, moves, e);
}

static int
group_delete(struct mq *mq, const char *group, struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);

	return need_group(wrapper, MQ_ADMIN, group, e) == -1 ?
	    -1 :
	    mq_group_delete(wrapper->inner, group, e);
}

/* Whoever can write a dead letter can name any topic as its origin.  The inner
 * handle checks the user's right to each such topic; see mq_set_rights. */
static int
group_redrive(struct mq *mq, const char *group, uint64_t *moved,
    struct mq_error *e)
{
	const struct authorized *const wrapper = authorized_of(mq);
	char dead[MQ_NAME_MAX + 1];

	*moved = 0;
	if (need_group(wrapper, MQ_ADMIN, group, e) == -1 ||
	    mq_dead_letter_topic(group, dead, e) == -1 ||
	    mq_user_need(wrapper->user, MQ_READ, MQ_OF_TOPIC, dead, e) == -1)
		return -1;
	return mq_group_redrive(wrapper->inner, group, moved, e);
}

/* Producers and consumers come straight from the inner store, so they need no
 * entries here. */
static const struct mq_driver driver = { .flush_due = flush_due,
	.flush = flush,
	.topic_change = topic_change,
	.topic_settings = topic_settings,
	.topic_list = topic_list,
	.producer_open = producer_open,
	.txn_decide = txn_decide,
	.consumer_open = consumer_open,
	.acknowledge = acknowledge,
	.query_open = query_open,
	.query_next = query_next,
	.query_id = query_id,
	.query_close = query_close,
	.stats = stats,
	.disk_usage = disk_usage,
	.request_stats = request_stats,
	.brokers = brokers,
	.group_seek = group_seek,
	.group_delete = group_delete,
	.group_redrive = group_redrive,
	.describe = describe };

int
mq_authorized_open(struct mq **opened, struct mq *inner,
    const struct mq_user *user, struct mq_error *e)
{
	struct authorized *const wrapper = malloc(sizeof(*wrapper));
	const struct mq_rights_check rights = mq_user_rights(user);

	if (wrapper == NULL)
		return mq_fail(e, errno, "open the store");
	*wrapper = (struct authorized){ &driver, inner, user };
	mq_set_rights(inner, &rights);
	*opened = (void *)wrapper;
	return 0;
}

struct mq *
mq_authorized_unwrap(struct mq *mq)
{
	struct authorized *const wrapper = (void *)mq;
	struct mq *const inner = wrapper->inner;

	mq_set_rights(inner, &(struct mq_rights_check){ NULL });
	free(wrapper);
	return inner;
}
