#include "broker/produce/inherit.h"

#include "base/text.h"

static const enum mq_setting inherited[] = { MQ_SET_QUEUES, MQ_SET_MAX_AGE,
	MQ_SET_MAX_SIZE, MQ_SET_UNREAD };

struct search {
	struct mq *mq;
	const char *like;
	bool found;
	struct mq_settings settings;
};

/* Rank a setting's value.  A higher rank means more queues, or more messages
 * kept. */
static uint64_t
rank(enum mq_setting setting, uint64_t value)
{
	if (setting == MQ_SET_UNREAD)
		return value == MQ_UNREAD_KEEP;
	return setting == MQ_SET_MAX_AGE && value == MQ_CONSUMED ? 0 : value;
}

/* Merge one topic's settings into all, keeping the higher-ranked values.  A
 * value that came from the store's defaults is not marked as given, so the new
 * topic follows the defaults too. */
static void
merge_settings(struct mq_settings *all, const struct mq_settings *one,
    bool first)
{
	for (size_t i = 0; i < MQ_COUNT(inherited); i++) {
		const enum mq_setting s = inherited[i];
		const uint64_t ours = rank(s, all->value[s]);
		const uint64_t theirs = rank(s, one->value[s]);

		if (!first && theirs < ours)
			continue;
		if (theirs > ours)
			all->given &= ~(1U << s);
		all->given |= one->given & 1U << s;
		all->value[s] = one->value[s];
	}
}

static int
add_topic(struct search *s, const char *name, struct mq_error *e)
{
	struct mq_topic topic;
	int found;

	if (!mq_rights_allow(&s->mq->rights_check, MQ_READ, MQ_OF_TOPIC, name))
		return 0;
	if ((found = mq_topic_find(s->mq, name, &topic, e)) != 1)
		return found;
	merge_settings(&s->settings, &topic.settings, !s->found);
	s->found = true;
	return 0;
}

static int
find_settings(void *arg, struct mq_error *e)
{
	struct search *const s = arg;
	struct mq_buf names = { 0 };
	int rc;

	*s = (struct search){ s->mq, .like = s->like };
	if (!mq_is_glob(s->like))
		return add_topic(s, s->like, e);
	rc = mq_topic_names(s->mq, MQ_READ, &names, e);
	for (const char *name = NULL;
	     rc == 0 && (name = mq_names_next(&names, name)) != NULL;)
		if (mq_glob_matches(s->like, name))
			rc = add_topic(s, name, e);
	mq_buf_free(&names);
	return rc;
}

int
mq_topic_ensure_like(struct mq *mq, const char *name, const char *like,
    struct mq_error *e)
{
	struct search s = { mq, .like = like };

	if (like != NULL &&
	    (mq_topic_pattern_check(like, e) == -1 ||
		mq_broker_read(mq, find_settings, &s, e) == -1))
		return -1;
	if (!s.found || !mq->defaults.value[MQ_SET_AUTO_CREATE])
		return mq_topic_ensure(mq, name, e);
	/* EX_DATAERR means that another process has just created the topic with
	 * other settings, which is fine. */
	return mq_local_topic_change(mq, MQ_TOPIC_CREATE, name, &s.settings,
		   e) == -1 &&
		e->status != EX_DATAERR ?
	    -1 :
	    0;
}
