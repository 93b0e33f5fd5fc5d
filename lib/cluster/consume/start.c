/* Choosing the topics and the starting position of each shard, so that together
 * the shards behave like a single store. */
#include <stdlib.h>

#include "base/text.h"
#include "cluster/consume/shard.h"

/* One batch among the last messages of a shard. */
struct tail_batch {
	int64_t time_us;
	uint64_t count;
	struct mq_shard *shard;
};

static size_t
topic_count(const struct mq_shard *shard)
{
	return MQ_BUF_COUNT(&shard->topics, const char *);
}

static bool
any_matches(const struct mq_buf *names, const char *pattern)
{
	for (const char *name = NULL;
	     (name = mq_names_next(names, name)) != NULL;)
		if (mq_glob_matches(pattern, name))
			return true;
	return false;
}

/* Drop the topics that the shard's store does not have.  The routes may be
 * slightly out of date, and a store refuses to read a missing topic. */
static int
prune_topics(struct mq_shard *shard, struct mq_error *e)
{
	const char **const topics = MQ_BUF_ITEMS(&shard->topics, const char *);
	struct mq_buf names = { 0 };
	const int rc = mq_topic_list(shard->broker_group->mq, &names, e);
	size_t kept = 0;

	for (size_t i = 0; i < topic_count(shard); i++)
		if (any_matches(&names, topics[i]))
			topics[kept++] = topics[i];
	shard->topics.size = kept * sizeof(*topics);
	mq_buf_free(&names);
	return rc;
}

static bool
any_shard_has(const struct mq_cluster_consumer *consumer, const char *topic)
{
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		const struct mq_shard *const shard = mq_shard_at(consumer, i);

		for (size_t j = 0; j < topic_count(shard); j++)
			if (MQ_BUF_ITEMS(&shard->topics, const char *)[j] ==
			    topic)
				return true;
	}
	return false;
}

static void
drop_empty_shards(struct mq_cluster_consumer *consumer)
{
	struct mq_shard **const shards = MQ_BUF_ITEMS(&consumer->shards,
	    struct mq_shard *);
	size_t kept = 0;

	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		if (topic_count(shards[i]) > 0)
			shards[kept++] = shards[i];
		else
			mq_shard_free(shards[i]);
	}
	consumer->shards.size = kept * sizeof(struct mq_shard *);
}

/* Give each shard only the topics that it has.  This is not done with follow,
 * where every shard is asked for every topic, since it may gain one later. */
static int
assign_topics(struct mq_cluster_consumer *consumer, struct mq_error *e)
{
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (mq_buf_check(&shard->topics, e) == -1 ||
		    (mq_shard_count(consumer) > 1 && mq_shard_is_up(shard) &&
			prune_topics(shard, e) == -1))
			return -1;
		shard->options.topics = MQ_BUF_ITEMS(&shard->topics,
		    const char *);
		shard->options.topic_count = topic_count(shard);
	}
	drop_empty_shards(consumer);
	for (size_t i = 0; i < consumer->options.topic_count; i++)
		if (!any_shard_has(consumer, consumer->options.topics[i]))
			return mq_refuse(e, EX_NOINPUT,
			    "topic %s: no such topic in %s",
			    consumer->options.topics[i],
			    consumer->cluster->options.store);
	return 0;
}

/* Returns 1 if the consumer group has a cursor on this shard, in one of the
 * topics to be read. */
static int
has_cursor(const struct mq_shard *shard, struct mq_error *e)
{
	const struct mq_stats_options options = { shard->options.topics,
		shard->options.topic_count, true,
		.group = shard->options.group };
	struct mq_stats stats = { 0 };
	const int rc = mq_stats(shard->broker_group->mq, &options, &stats, e);

	mq_stats_free(&stats);
	if (rc == -1)
		return e->status == EX_NOINPUT ? 0 : -1;
	return 1;
}

/* If the consumer group has a cursor on any shard, ignore the requested start
 * and return 1.  Shards where it has no cursor start at the oldest message,
 * since everything there is new to it. */
static int
resume_group(struct mq_cluster_consumer *consumer, struct mq_error *e)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < mq_shard_count(consumer); i++)
		if (mq_shard_is_up(mq_shard_at(consumer, i)))
			rc = has_cursor(mq_shard_at(consumer, i), e);
	if (rc != 1)
		return rc;
	for (size_t i = 0; i < mq_shard_count(consumer); i++)
		mq_shard_at(consumer, i)->options.start = MQ_START_OLDEST;
	mq_notice(&consumer->cluster->options.observer,
	    "group %s resumes at its cursor; the start given is ignored",
	    consumer->options.group);
	return 1;
}

static int
add_tail_batch(struct mq_shard *shard, struct mq_consumer *probe,
    struct mq_buf *batches, struct mq_error *e)
{
	struct tail_batch tail_batch = { .shard = shard };
	struct mq_message message;
	int rc;

	while ((rc = mq_next(probe, &message, e)) == 1) {
		tail_batch.time_us = message.time_us;
		tail_batch.count++;
	}
	if (tail_batch.count > 0)
		mq_buf_add(batches, &tail_batch, sizeof(tail_batch));
	return rc;
}

/* List the batches that the shard would return if it alone had to supply the
 * last N messages. */
static int
probe_last(struct mq_shard *shard, struct mq_buf *batches, struct mq_error *e)
{
	struct mq_consumer_options options = shard->options;
	struct mq_consumer *probe;
	struct mq_batch batch;
	int rc;

	options.group = NULL;
	options.bookmarks = NULL;
	options.missed = NULL;
	options.sharing = MQ_BY_QUEUE;
	options.peek = options.drain = false;
	options.cancel_fd = -1;
	if (mq_consumer_open(shard->broker_group->mq, &options, &probe, e) ==
	    -1)
		return -1;
	while ((rc = mq_fetch(probe, &batch, e)) == 1 &&
	    (rc = add_tail_batch(shard, probe, batches, e)) == 0)
		continue;
	mq_consumer_close(probe);
	return rc == -1 ? -1 : mq_buf_check(batches, e);
}

static int
latest_first(const void *left, const void *right)
{
	const struct tail_batch *const a = left, *const b = right;

	if (a->time_us != b->time_us)
		return a->time_us < b->time_us ? 1 : -1;
	return strcmp(b->shard->broker_group->broker,
	    a->shard->broker_group->broker);
}

/* To start at the last N messages, divide N among the shards by the times of
 * their newest batches. */
static int
divide_last_count(struct mq_cluster_consumer *consumer, struct mq_error *e)
{
	struct mq_buf batches = { 0 };
	uint64_t left = consumer->options.count;
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (mq_shard_is_up(shard))
			rc = probe_last(shard, &batches, e);
		shard->options.count = 0;
	}
	mq_buf_sort(&batches, sizeof(struct tail_batch), latest_first);
	for (size_t i = 0; i < MQ_BUF_COUNT(&batches, struct tail_batch); i++) {
		const struct tail_batch *const tail_batch =
		    &MQ_BUF_ITEMS(&batches, struct tail_batch)[i];
		const uint64_t count = mq_min(left, tail_batch->count);

		tail_batch->shard->options.count += count;
		left -= count;
	}
	mq_buf_free(&batches);
	return rc;
}

int
mq_shards_set_start(struct mq_cluster_consumer *consumer, struct mq_error *e)
{
	const int64_t now_us = mq_clock_wall_us();
	int rc = 0;

	if (!consumer->options.follow && assign_topics(consumer, e) == -1)
		return -1;
	if (mq_shard_count(consumer) < 2 ||
	    consumer->options.start == MQ_START_OLDEST)
		return 0;
	if (consumer->options.group != NULL)
		rc = resume_group(consumer, e);
	if (rc != 0 || consumer->options.start != MQ_START_LAST)
		return rc == -1 ? -1 : 0;
	/* A shard that is down starts at the present time.  Otherwise it would
	 * skip the messages stored between its recovery and our next
	 * attempt. */
	for (size_t i = 0; i < mq_shard_count(consumer); i++) {
		struct mq_shard *const shard = mq_shard_at(consumer, i);

		if (!mq_shard_is_up(shard)) {
			shard->options.start = MQ_START_TIME;
			shard->options.since_us = now_us;
		}
	}
	return consumer->options.count > 0 ? divide_last_count(consumer, e) : 0;
}
