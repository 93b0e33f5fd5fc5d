/* Opening and closing a cluster consumer, and discovering its shards. */
#include <errno.h>
#include <stdlib.h>

#include "base/checksum.h"
#include "base/text.h"
#include "broker/group/member.h"
#include "cluster/consume/shard.h"

/* The time between searches for new shards.  A search may have to wait for a
 * name server, so the pause also grows by DISCOVER_SHARE times the time it
 * took. */
#define DISCOVER_US (700 * MQ_MS)
#define DISCOVER_SHARE 20

static struct mq_leg *
find_shard(const struct mq_spanning *s, const struct mq_part *part)
{
	for (size_t i = 0; i < mq_span_width(s); i++)
		if (mq_span_leg(s, i)->part == part)
			return mq_span_leg(s, i);
	return NULL;
}

struct mq_leg *
mq_span_deferring(const struct mq_cluster *cluster, const struct mq_part *part)
{
	const struct mq_spanning *const s = cluster->deferring;

	if (s == NULL || mq_span_width(s) < 2 || !mq_span_does_without(s))
		return NULL;
	return find_shard(s, part);
}

/* Find or create the shard for a broker group.  A new shard starts as down, and
 * due for a connection attempt. */
static struct mq_leg *
shard_for(struct mq_spanning *s, struct mq_part *part, struct mq_error *e)
{
	struct mq_leg *leg = find_shard(s, part);

	if (leg != NULL)
		return leg;
	if (mq_buf_room(&s->legs, sizeof(struct mq_leg *)) == NULL ||
	    (leg = calloc(1, sizeof(*leg))) == NULL) {
		(void)mq_fail(e, ENOMEM, "read broker group %s", part->broker);
		return NULL;
	}
	*leg = (struct mq_leg){ s, part, s->options,
		.down_us = mq_clock_steady_us(), .allowance_us = MQ_LATE_US,
		.referred = { .options = &s->options,
		    .observer = s->cluster->options.observer } };
	leg->heard_us = leg->down_us;
	leg->options.bookmark_store = mq_checksum(0, mq_bytes_of(part->broker));
	/* A broker group that appears after the start holds only new messages,
	 * so read all of them. */
	if (s->placed && leg->options.start != MQ_START_TIME)
		leg->options.start = MQ_START_OLDEST;
	MQ_BUF_ITEMS(&s->legs, struct mq_leg *)[mq_span_width(s)] = leg;
	s->legs.size += sizeof(struct mq_leg *);
	return leg;
}

static int
discover_topic(struct mq_spanning *s, const char *topic, struct mq_error *e)
{
	struct mq_buf brokers = { 0 };
	const char *broker = NULL;
	int rc = mq_routes_holders(s->cluster->routes, topic, &brokers, e);

	while (rc != -1 && (broker = mq_names_next(&brokers, broker)) != NULL) {
		struct mq_part *const part = mq_cluster_part(s->cluster, broker,
		    e);

		rc = part == NULL || shard_for(s, part, e) == NULL ? -1 : 0;
	}
	mq_buf_free(&brokers);
	return rc;
}

static bool
has_all_broker_groups(const struct mq_spanning *s)
{
	const struct mq_routes *const routes = s->cluster->routes;
	size_t known = 0;

	for (size_t i = 0; i < mq_span_width(s); i++)
		known += mq_routes_find(routes,
			     mq_span_leg(s, i)->part->broker) != NULL;
	return known == mq_routes_count(routes);
}

int
mq_span_discover(struct mq_spanning *s, struct mq_error *e)
{
	struct mq_routes *const routes = s->cluster->routes;
	const int64_t start_us = mq_clock_steady_us();
	int rc = mq_routes_refresh(routes, false, e);

	for (size_t i = 0; rc != -1 && s->options.follow &&
	     i < s->options.topic_count && !has_all_broker_groups(s);
	     i++)
		rc = discover_topic(s, s->options.topics[i], e);
	s->discover_us = start_us + DISCOVER_US +
	    mq_sooner(DISCOVER_SHARE * (mq_clock_steady_us() - start_us),
		MQ_WAIT_MAX_US);
	return rc == -1 ? -1 : 0;
}

static int
add_holders(struct mq_spanning *s, const char *topic, struct mq_error *e)
{
	struct mq_buf parts = { 0 };
	int rc = mq_topic_pattern_check(topic, e);

	if (rc == 0)
		rc = mq_placement_holders(s->cluster, topic, &parts, e);
	for (size_t i = 0;
	     rc != -1 && i < MQ_BUF_COUNT(&parts, struct mq_part *); i++) {
		struct mq_leg *const leg = shard_for(s,
		    MQ_BUF_ITEMS(&parts, struct mq_part *)[i], e);

		if (leg == NULL)
			rc = -1;
		else
			mq_buf_add(&leg->topics, &topic, sizeof(topic));
	}
	mq_buf_free(&parts);
	return rc == -1 ? -1 : 0;
}

/* Does the consumer group have a filter stored on this shard?  Returns false on
 * an error too, which attaching the shard then reports. */
static bool
has_stored_filter(const struct mq_leg *leg)
{
	const struct mq_survey_options options = { leg->options.topics,
		leg->options.topic_count, true, .group = leg->options.group };
	struct mq_survey survey = { 0 };
	struct mq_error ignored;
	bool found = false;

	if (mq_survey(leg->part->mq, &options, &survey, &ignored) == 0)
		for (size_t i = 0;
		     i < MQ_BUF_COUNT(&survey.lags, struct mq_lag); i++)
			found |= MQ_BUF_ITEMS(&survey.lags, struct mq_lag)[i]
				     .filter[0] != '\0';
	mq_survey_free(&survey);
	return found;
}

/* Attach first the shards where the consumer group has a stored filter.
 * Joining stores the member's filter wherever there is none, such as on a
 * broker group that the topic has just moved to.  A member with the wrong
 * filter must be refused before that, or it would lock out the right ones. */
static int
attach_filtered_shards(struct mq_spanning *s, struct mq_error *e)
{
	if (mq_span_width(s) < 2 || !mq_options_commit(&s->options) ||
	    mq_filter_is_empty(&s->options.filter))
		return 0;
	for (size_t i = 0; i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s, i);

		if (mq_leg_is_up(leg) && has_stored_filter(leg) &&
		    mq_leg_attach(leg, e) == -1)
			return -1;
	}
	return 0;
}

static int
start_consumer(struct mq_spanning *s, struct mq_error *e)
{
	if (s->options.group != NULL &&
	    mq_name_check("group", s->options.group, e) == -1)
		return -1;
	for (size_t i = 0; i < s->options.topic_count; i++)
		if (add_holders(s, s->options.topics[i], e) == -1)
			return -1;
	if (mq_span_await(s, mq_leg_is_needed, s->options.cancel_fd, e) == -1 ||
	    mq_span_place(s, e) == -1)
		return -1;
	s->placed = true;
	if (attach_filtered_shards(s, e) == -1)
		return -1;
	for (size_t i = 0; i < mq_span_width(s); i++)
		if (mq_leg_is_up(mq_span_leg(s, i)) &&
		    mq_leg_attach(mq_span_leg(s, i), e) == -1)
			return -1;
	return 0;
}

void
mq_leg_free(struct mq_leg *leg)
{
	mq_consumer_close(mq_leg_inner(leg));
	/* Disconnect, or closing the store would wait for the overdue
	 * replies. */
	if (!mq_leg_is_up(leg) && leg->part->mq != NULL)
		mq_remote_hang_up(mq_leg_remote(leg), NULL);
	mq_leg_drop_owed(leg);
	mq_referred_free(&leg->referred);
	mq_buf_free(&leg->topics);
	mq_buf_free(&leg->numbers);
	free(leg);
}

/* Make a last attempt to store postponed commits and acknowledgements.  If that
 * fails, mq_close reports it. */
void
mq_cluster_consumer_close(struct mq_consumer *consumer)
{
	struct mq_spanning *const s = mq_spanning_of(consumer);
	struct mq_error e;
	bool pending = false;

	for (size_t i = 0; s->options.defers && i < mq_span_width(s); i++)
		pending |= mq_leg_owes(mq_span_leg(s, i));
	s->discover_us = MQ_NEVER;
	if (pending && mq_span_await(s, mq_leg_owes, -1, &e) == -1)
		s->cluster->unmade = e;
	if (s->cluster->deferring == s)
		s->cluster->deferring = NULL;
	for (size_t i = 0; i < mq_span_width(s); i++)
		mq_leg_free(mq_span_leg(s, i));
	mq_buf_free(&s->legs);
	mq_buf_free(&s->sources);
	mq_buf_free(&s->fds);
	free(s);
}

int
mq_cluster_consumer_open(struct mq *mq,
    const struct mq_consumer_options *options, struct mq_consumer **opened,
    struct mq_error *e)
{
	struct mq_cluster *const cluster = mq_cluster_of(mq);
	struct mq_spanning *const s = calloc(1, sizeof(*s));

	if (s == NULL)
		return mq_fail(e, errno, "start reading");
	*s = (struct mq_spanning){ cluster->driver, cluster, *options,
		mq_options_commit(options) ? mq_member_new_id() : 0,
		.discover_us = mq_clock_steady_us() + DISCOVER_US };
	if (start_consumer(s, e) == -1) {
		mq_cluster_consumer_close((struct mq_consumer *)(void *)s);
		return -1;
	}
	if (options->defers && mq_options_commit(options))
		cluster->deferring = s;
	*opened = (struct mq_consumer *)(void *)s;
	return 0;
}

enum mq_supply
mq_cluster_consumer_supply(const struct mq_consumer *consumer)
{
	const struct mq_spanning *const s = mq_spanning_of(consumer);
	enum mq_supply supply = mq_span_follows(s) ? MQ_CAUGHT_UP : MQ_FINISHED;

	for (size_t i = 0; i < mq_span_width(s); i++) {
		const struct mq_leg *const leg = mq_span_leg(s, i);

		if (leg->finished)
			continue;
		if (s->options.way != MQ_BY_QUEUE && mq_leg_is_up(leg) &&
		    leg->consumer->supply == MQ_MORE)
			return MQ_MORE;
		supply = MQ_CAUGHT_UP;
	}
	return supply;
}
