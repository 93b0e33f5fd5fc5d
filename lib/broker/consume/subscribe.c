/* Finding the queues that a consumer reads, from its topic names and globs. */
#include <errno.h>
#include <stdlib.h>

#include "base/search.h"
#include "base/text.h"
#include "broker/consume/consumer.h"
#include "broker/lease/dead_letters.h"

/* Whether the consumer would lease from its own group's dead-letter topic.  A
 * message that failed there would go back to the same topic, for ever. */
static bool
leases_own_dead_letters(const struct mq_consumer *c, const char *topic)
{
	char dead[MQ_NAME_MAX + 1];
	struct mq_error ignored; /* opening rejects such a group later */

	return c->options.sharing != MQ_BY_QUEUE &&
	    mq_dead_letter_topic(c->options.group, dead, &ignored) == 0 &&
	    strcmp(topic, dead) == 0;
}

int
mq_subscribe_begin(struct mq_consumer *c, struct mq_error *e)
{
	for (size_t i = 0; i < c->options.topic_count; i++) {
		const char *const topic = c->options.topics[i];

		if (mq_topic_pattern_check(topic, e) == -1)
			return -1;
		if (leases_own_dead_letters(c, topic))
			return mq_refuse(e, EX_USAGE,
			    "group %s cannot lease its own dead letters; use another group, or mq-group redrive",
			    c->options.group);
		if (mq_is_glob(topic))
			memset(&c->buckets, 0xff, sizeof(c->buckets));
		mq_buckets_add(&c->buckets,
		    mq_topic_bucket(mq_bytes_of(topic)));
	}
	return 0;
}

int
mq_topic_pattern_check(const char *pattern, struct mq_error *e)
{
	if (!mq_is_glob(pattern))
		return mq_name_check("topic", pattern, e);
	if (strpbrk(pattern, "/ ") != NULL)
		return mq_refuse(e, EX_USAGE,
		    "topic pattern \"%s\": no name holds a slash or a blank",
		    pattern);
	return 0;
}

static size_t
subscription_count(const struct mq_consumer *c)
{
	return MQ_BUF_COUNT(&c->subscriptions, struct mq_subscription);
}

static int
compare_to_name(const void *item, const void *name)
{
	const struct mq_subscription *const subscription = item;

	return strcmp(subscription->name, name);
}

/* Find or create the subscription to a topic.  Returns NULL if out of
 * memory. */
static struct mq_subscription *
subscription_of(struct mq_consumer *c, const char *name)
{
	struct mq_subscription *all, fresh = { 0 };
	const size_t count = subscription_count(c);
	size_t at;

	if (mq_buf_room(&c->subscriptions, sizeof(fresh)) == NULL)
		return NULL;
	all = MQ_BUF_ITEMS(&c->subscriptions, struct mq_subscription);
	at = mq_lower_bound(all, count, sizeof(*all), compare_to_name, name);
	if (at < count && strcmp(all[at].name, name) == 0)
		return &all[at];
	if ((fresh.name = strdup(name)) == NULL)
		return NULL;
	memmove(&all[at + 1], &all[at], (count - at) * sizeof(fresh));
	c->subscriptions.size += sizeof(fresh);
	all[at] = fresh;
	return &all[at];
}

/* Add readers for the topic's new queues.  Returns 1, or 0 if there is no such
 * topic. */
static int
subscribe_to(struct mq_consumer *c, const char *name, struct mq_error *e)
{
	const uint32_t only = c->options.queue;
	struct mq_subscription *subscription;
	struct mq_topic topic;
	const int found = mq_topic_find(c->mq, name, &topic, e);
	uint64_t queues;

	if (found != 1)
		return found;
	queues = topic.settings.value[MQ_SET_QUEUES];
	if (!c->started && only != MQ_ANY_QUEUE && only >= queues)
		return mq_queue_missing(name, only, queues, e);
	if (!c->started && only == MQ_ANY_QUEUE && queues > 1 &&
	    c->options.start == MQ_START_OFFSET)
		return mq_refuse(e, EX_USAGE,
		    "topic %s has several queues, so an offset needs one: add -q",
		    name);
	if ((subscription = subscription_of(c, name)) == NULL)
		return mq_fail(e, ENOMEM, "read topic %s", name);
	if (subscription->generation != topic.generation)
		subscription->queues = 0;
	subscription->generation = topic.generation;
	if (subscription->spread !=
	    (mq_brokers_count(topic.settings.placement.brokers) > 1)) {
		subscription->spread = !subscription->spread;
		c->member.stale = mq_consumer_commits(c);
	}
	mq_durability_raise(&c->durability, &topic);
	for (; subscription->queues < queues; subscription->queues++) {
		const struct mq_queue_reader reader = {
			.queue = { subscription->name,
			    { topic.generation, subscription->queues } },
			.stop_offset = UINT64_MAX,
		};

		if (only == MQ_ANY_QUEUE || only == subscription->queues)
			mq_buf_add(&c->readers, &reader, sizeof(reader));
	}
	return mq_buf_check(&c->readers, e) == -1 ? -1 : 1;
}

/* Subscribe to every topic that matches.  Returns 1, or 0 if none does. */
static int
subscribe_to_glob(struct mq_consumer *c, const char *glob, struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	int rc = mq_topic_names(c->mq, MQ_READ, &names, e);

	while (rc != -1 && (name = mq_names_next(&names, name)) != NULL)
		if (mq_glob_matches(glob, name) &&
		    !leases_own_dead_letters(c, name))
			rc = subscribe_to(c, name, e) == -1 ? -1 : 1;
	mq_buf_free(&names);
	return rc;
}

static int
mark_gone(struct mq_consumer *c, struct mq_error *e)
{
	struct mq_topic_state topic = { 0 };
	const char *name = NULL;

	for (size_t i = 0; i < mq_consumer_reader_count(c); i++) {
		struct mq_queue_reader *const reader = mq_consumer_reader(c, i);

		if (reader->queue.topic != name &&
		    mq_state_get_topic(&c->store->state,
			mq_bytes_of(reader->queue.topic), &topic, e) == -1)
			return -1;
		name = reader->queue.topic;
		if (reader->gone !=
		    (topic.generation != reader->queue.id.generation)) {
			reader->gone = !reader->gone;
			c->member.stale = mq_consumer_commits(c);
		}
	}
	return 0;
}

int
mq_subscribe(struct mq_consumer *c, struct mq_error *e)
{
	c->owns_all = false;
	if (mark_gone(c, e) == -1)
		return -1;
	if (c->started && !c->options.follow)
		return 0;
	for (size_t i = 0; i < c->options.topic_count; i++) {
		const char *const topic = c->options.topics[i];
		const int found = mq_is_glob(topic) ?
		    subscribe_to_glob(c, topic, e) :
		    subscribe_to(c, topic, e);

		if (found == -1)
			return -1;
		if (found == 0 && !c->options.follow)
			return mq_topic_missing(c->mq, topic, e);
	}
	return 0;
}

void
mq_subscribe_free(struct mq_consumer *c)
{
	for (size_t i = 0; i < subscription_count(c); i++)
		free(MQ_BUF_ITEMS(&c->subscriptions, struct mq_subscription)[i]
			 .name);
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++)
		free(mq_consumer_reader(c, i)->entries);
	mq_buf_free(&c->subscriptions);
	mq_buf_free(&c->readers);
}
