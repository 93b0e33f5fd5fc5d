/* What each leg of a spanning consumer reads, and where it starts, so that
 * together they do as one store would. */
#include <stdlib.h>

#include "base/text.h"
#include "cluster/consume/shard.h"

/* Some of the last messages of a leg, which were stored together. */
struct stretch {
	int64_t time_us;
	uint64_t count;
	struct mq_leg *leg;
};

static size_t
topic_count(const struct mq_leg *leg)
{
	return MQ_BUF_COUNT(&leg->topics, const char *);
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

/* The routes may be a moment out of date, and a store refuses what it lacks. */
static int
prune_topics(struct mq_leg *leg, struct mq_error *e)
{
	const char **const topics = MQ_BUF_ITEMS(&leg->topics, const char *);
	struct mq_buf names = { 0 };
	const int rc = mq_topic_list(leg->part->mq, &names, e);
	size_t kept = 0;

	for (size_t i = 0; i < topic_count(leg); i++)
		if (any_matches(&names, topics[i]))
			topics[kept++] = topics[i];
	leg->topics.size = kept * sizeof(*topics);
	mq_buf_free(&names);
	return rc;
}

static bool
is_held(const struct mq_spanning *s, const char *topic)
{
	for (size_t i = 0; i < mq_span_width(s); i++) {
		const struct mq_leg *const leg = mq_span_leg(s, i);

		for (size_t j = 0; j < topic_count(leg); j++)
			if (MQ_BUF_ITEMS(&leg->topics, const char *)[j] ==
			    topic)
				return true;
	}
	return false;
}

static void
drop_empty_legs(struct mq_spanning *s)
{
	struct mq_leg **const legs = MQ_BUF_ITEMS(&s->legs, struct mq_leg *);
	size_t kept = 0;

	for (size_t i = 0; i < mq_span_width(s); i++) {
		if (topic_count(legs[i]) > 0)
			legs[kept++] = legs[i];
		else
			mq_leg_free(legs[i]);
	}
	s->legs.size = kept * sizeof(struct mq_leg *);
}

/* A follower asks every leg for everything, as any may come to have it. */
static int
share_topics(struct mq_spanning *s, struct mq_error *e)
{
	for (size_t i = 0; i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s, i);

		if (mq_buf_check(&leg->topics, e) == -1 ||
		    (mq_span_width(s) > 1 && mq_leg_is_up(leg) &&
			prune_topics(leg, e) == -1))
			return -1;
		leg->options.topics = MQ_BUF_ITEMS(&leg->topics, const char *);
		leg->options.topic_count = topic_count(leg);
	}
	drop_empty_legs(s);
	for (size_t i = 0; i < s->options.topic_count; i++)
		if (!is_held(s, s->options.topics[i]))
			return mq_refuse(e, EX_NOINPUT,
			    "topic %s: no such topic in %s",
			    s->options.topics[i], s->cluster->options.store);
	return 0;
}

/* Returns 1 if the group has a cursor there, in a topic that is to be read. */
static int
has_cursor(const struct mq_leg *leg, struct mq_error *e)
{
	const struct mq_survey_options options = { leg->options.topics,
		leg->options.topic_count, true, .group = leg->options.group };
	struct mq_survey survey = { 0 };
	const int rc = mq_survey(leg->part->mq, &options, &survey, e);

	mq_survey_free(&survey);
	if (rc == -1)
		return e->status == EX_NOINPUT ? 0 : -1;
	return 1;
}

/* To a group that is under way, all that is in a leg it has not met is new.
 * Returns 1 if it is. */
static int
resume_group(struct mq_spanning *s, struct mq_error *e)
{
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < mq_span_width(s); i++)
		if (mq_leg_is_up(mq_span_leg(s, i)))
			rc = has_cursor(mq_span_leg(s, i), e);
	if (rc != 1)
		return rc;
	for (size_t i = 0; i < mq_span_width(s); i++)
		mq_span_leg(s, i)->options.start = MQ_START_OLDEST;
	mq_notice(&s->cluster->options.observer,
	    "group %s resumes at its cursor; the start given is ignored",
	    s->options.group);
	return 1;
}

static int
add_stretch(struct mq_leg *leg, struct mq_consumer *probe,
    struct mq_buf *stretches, struct mq_error *e)
{
	struct stretch stretch = { .leg = leg };
	struct mq_message message;
	int rc;

	while ((rc = mq_next(probe, &message, e)) == 1) {
		stretch.time_us = message.time_us;
		stretch.count++;
	}
	if (stretch.count > 0)
		mq_buf_add(stretches, &stretch, sizeof(stretch));
	return rc;
}

/* Read what the leg would give if it had all of the last messages. */
static int
probe_last(struct mq_leg *leg, struct mq_buf *stretches, struct mq_error *e)
{
	struct mq_consumer_options options = leg->options;
	struct mq_consumer *probe;
	struct mq_batch batch;
	int rc;

	options.group = NULL;
	options.bookmarks = NULL;
	options.missed = NULL;
	options.way = MQ_BY_QUEUE;
	options.peek = options.drain = false;
	options.cancel_fd = -1;
	if (mq_consumer_open(leg->part->mq, &options, &probe, e) == -1)
		return -1;
	while ((rc = mq_fetch(probe, &batch, e)) == 1 &&
	    (rc = add_stretch(leg, probe, stretches, e)) == 0)
		continue;
	mq_consumer_close(probe);
	return rc == -1 ? -1 : mq_buf_check(stretches, e);
}

static int
latest_first(const void *left, const void *right)
{
	const struct stretch *const a = left, *const b = right;

	if (a->time_us != b->time_us)
		return a->time_us < b->time_us ? 1 : -1;
	return strcmp(b->leg->part->broker, a->leg->part->broker);
}

/* Give each leg its part of the count. */
static int
share_last(struct mq_spanning *s, struct mq_error *e)
{
	struct mq_buf stretches = { 0 };
	uint64_t left = s->options.count;
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s, i);

		if (mq_leg_is_up(leg))
			rc = probe_last(leg, &stretches, e);
		leg->options.count = 0;
	}
	mq_buf_sort(&stretches, sizeof(struct stretch), latest_first);
	for (size_t i = 0; i < MQ_BUF_COUNT(&stretches, struct stretch); i++) {
		const struct stretch *const stretch = &MQ_BUF_ITEMS(&stretches,
		    struct stretch)[i];
		const uint64_t count = mq_min(left, stretch->count);

		stretch->leg->options.count += count;
		left -= count;
	}
	mq_buf_free(&stretches);
	return rc;
}

int
mq_span_place(struct mq_spanning *s, struct mq_error *e)
{
	const int64_t now_us = mq_clock_wall_us();
	int rc = 0;

	if (!s->options.follow && share_topics(s, e) == -1)
		return -1;
	if (mq_span_width(s) < 2 || s->options.start == MQ_START_OLDEST)
		return 0;
	if (s->options.group != NULL)
		rc = resume_group(s, e);
	if (rc != 0 || s->options.start != MQ_START_LAST)
		return rc == -1 ? -1 : 0;
	/* Or it would skip what is stored between its return and our next try.
	 */
	for (size_t i = 0; i < mq_span_width(s); i++) {
		struct mq_leg *const leg = mq_span_leg(s, i);

		if (!mq_leg_is_up(leg)) {
			leg->options.start = MQ_START_TIME;
			leg->options.since_us = now_us;
		}
	}
	return s->options.count > 0 ? share_last(s, e) : 0;
}
