/* Finding a topic.  The name servers' information is up to a heartbeat old, so
 * it is used only to choose which broker groups to ask first, and in place of
 * those that are down. */
#include "cluster/placement.h"

#include <errno.h>

#include "base/checksum.h"
#include "base/text.h"

struct topic_search {
	struct mq_cluster *cluster;
	const char *topic;
	struct mq_topic_copies *where;
	struct mq_buf hinted, answered, names;
	bool stop_early; /* stop at the first placement found */
};

/* The score for rendezvous hashing, by which a broker group that joins takes
 * only its share of new topics.  A CRC is linear, so its bits are mixed
 * further. */
static uint64_t
affinity(const struct mq_broker_group *broker_group, const char *topic)
{
	uint64_t x = (uint64_t)mq_checksum(0, mq_bytes_of(broker_group->broker))
		<< 32 |
	    mq_checksum(0, mq_bytes_of(topic));

	x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
	return x ^ x >> 31;
}

static bool
scores_higher(const struct mq_broker_group *broker_group,
    const struct mq_broker_group *best, const char *topic)
{
	return best == NULL ||
	    affinity(broker_group, topic) > affinity(best, topic);
}

struct mq_broker_group *
mq_topic_choose_home(struct mq_cluster *c, const char *topic,
    struct mq_error *e)
{
	struct mq_buf broker_groups = { 0 };
	struct mq_broker_group *best = NULL;

	if (mq_cluster_broker_groups(c, &broker_groups, e) == 0)
		for (size_t i = 0; i < mq_broker_groups_count(&broker_groups);
		     i++)
			if (scores_higher(mq_broker_groups_at(&broker_groups,
					      i),
				best, topic))
				best = mq_broker_groups_at(&broker_groups, i);
	mq_buf_free(&broker_groups);
	if (best != NULL)
		mq_defaults_inherit(c, best);
	return best;
}

static int
load_hints(struct topic_search *s, struct mq_error *e)
{
	const char *name = NULL;

	if (mq_routes_holders(s->cluster->routes, s->topic, &s->names, e) == -1)
		return -1;
	while ((name = mq_names_next(&s->names, name)) != NULL) {
		struct mq_broker_group *const broker_group =
		    mq_cluster_broker_group(s->cluster, name, e);

		if (broker_group == NULL)
			return -1;
		mq_broker_groups_add(&s->hinted, broker_group);
	}
	return mq_buf_check(&s->hinted, e);
}

static int
ask_glob(struct topic_search *s, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	const char *name = NULL;

	if (mq_topic_list(broker_group->mq, &s->names, e) == -1)
		return -1;
	while ((name = mq_names_next(&s->names, name)) != NULL)
		if (mq_glob_matches(s->topic, name) &&
		    mq_rights_allow(&s->cluster->rights, MQ_READ, MQ_OF_TOPIC,
			name))
			return 1;
	return 0;
}

static int
ask_name(struct topic_search *s, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct mq_topic_copies *const copies = s->where;
	const uint64_t newest = copies->settings.placement.version;
	struct mq_settings settings;

	if (mq_topic_settings(broker_group->mq, s->topic, &settings, e) == -1)
		return e->status == EX_NOINPUT ? 0 : -1;
	if (settings.placement.version > newest ||
	    (newest == 0 &&
		scores_higher(broker_group, copies->authority, s->topic))) {
		copies->authority = broker_group;
		copies->settings = settings;
	}
	return 1;
}

static int
ask_broker_group(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct topic_search *const s = arg;
	const int found = mq_is_glob(s->topic) ? ask_glob(s, broker_group, e) :
						 ask_name(s, broker_group, e);

	if (found == -1)
		return -1;
	mq_broker_groups_add(&s->answered, broker_group);
	if (found)
		mq_broker_groups_add(&s->where->found, broker_group);
	return 0;
}

static bool
has_enough(const struct topic_search *s)
{
	return s->stop_early && s->where->settings.placement.version > 0;
}

/* Ask the broker groups one at a time, to connect to as few as possible. */
static int
ask_each(struct topic_search *s, const struct mq_buf *broker_groups,
    struct mq_error *e)
{
	for (size_t i = 0;
	     i < mq_broker_groups_count(broker_groups) && !has_enough(s); i++) {
		struct mq_broker_group *const broker_group =
		    mq_broker_groups_at(broker_groups, i);

		if (mq_broker_groups_contain(&s->answered, broker_group) ||
		    mq_broker_group_call(s->cluster, broker_group,
			ask_broker_group, s, e) == 0)
			continue;
		if (e->code != EHOSTDOWN)
			return -1;
		if (s->where->down.status == 0)
			s->where->down = *e;
	}
	return 0;
}

/* Add the broker groups that a placement names to the hints, even those that
 * the name servers no longer know. */
static int
add_listed(struct topic_search *s, const char *list, struct mq_error *e)
{
	for (uint32_t i = 0; i < mq_brokers_count(list); i++) {
		char name[MQ_NAME_MAX + 1];
		struct mq_broker_group *broker_group;

		mq_brokers_home(list, i, name);
		if ((broker_group = mq_cluster_broker_group(s->cluster, name,
			 e)) == NULL)
			return -1;
		mq_broker_groups_add(&s->hinted, broker_group);
	}
	return 0;
}

static int
list_unreachable(struct topic_search *s, struct mq_error *e)
{
	struct mq_topic_copies *const copies = s->where;

	if (add_listed(s, copies->settings.placement.brokers, e) == -1)
		return -1;
	for (size_t i = 0; i < mq_broker_groups_count(&s->hinted); i++) {
		struct mq_broker_group *const broker_group =
		    mq_broker_groups_at(&s->hinted, i);

		if (mq_broker_groups_contain(&s->answered, broker_group))
			continue;
		mq_broker_groups_add(&copies->unreachable, broker_group);
		if (copies->settings.placement.version == 0 &&
		    scores_higher(broker_group, copies->authority, s->topic))
			copies->authority = broker_group;
	}
	return mq_buf_check(&copies->unreachable, e);
}

static int
search(struct topic_search *s, struct mq_error *e)
{
	struct mq_topic_copies *const copies = s->where;
	struct mq_buf all = { 0 };
	int rc = -1;

	mq_buf_clear(&copies->found);
	mq_buf_clear(&copies->unreachable);
	*copies = (struct mq_topic_copies){ copies->found,
		.unreachable = copies->unreachable };
	if (mq_cluster_broker_groups(s->cluster, &all, e) == 0 &&
	    load_hints(s, e) == 0 &&
	    (!s->stop_early || ask_each(s, &s->hinted, e) == 0) &&
	    ((s->stop_early && copies->found.size > 0) ||
		ask_each(s, &all, e) == 0) &&
	    (has_enough(s) || list_unreachable(s, e) == 0) &&
	    mq_buf_check(&s->hinted, e) == 0 &&
	    mq_buf_check(&s->answered, e) == 0)
		rc = mq_buf_check(&copies->found, e);
	mq_buf_free(&all);
	mq_buf_free(&s->hinted);
	mq_buf_free(&s->answered);
	mq_buf_free(&s->names);
	return rc;
}

int
mq_topic_search(struct mq_cluster *c, const char *topic,
    struct mq_topic_copies *copies, struct mq_error *e)
{
	return search(&(struct topic_search){ c, topic, .where = copies }, e);
}

int
mq_topic_locate(struct mq_cluster *c, const char *topic,
    struct mq_topic_copies *copies, struct mq_error *e)
{
	return search(&(struct topic_search){ c, topic, copies,
			  .stop_early = true },
	    e);
}

void
mq_topic_copies_free(struct mq_topic_copies *copies)
{
	mq_buf_free(&copies->found);
	mq_buf_free(&copies->unreachable);
}

int
mq_cluster_missing(const struct mq_cluster *c, const char *kind,
    const char *name, struct mq_error *e)
{
	return mq_refuse(e, EX_NOINPUT, "%s %s: no such %s in %s", kind, name,
	    kind, c->options.store);
}

int
mq_topic_copies_need_none(const char *topic,
    const struct mq_topic_copies *copies, struct mq_error *e)
{
	if (copies->down.status == 0)
		return 0;
	*e = copies->down;
	mq_error_suffix(e, "; it may have topic %s", topic);
	return -1;
}

int
mq_topic_copies_need_all(const struct mq_cluster *c, const char *topic,
    const struct mq_topic_copies *copies, struct mq_error *e)
{
	if (copies->unreachable.size > 0) {
		mq_error_set(e, EX_TEMPFAIL, EHOSTDOWN,
		    "broker group %s is down, and it has topic %s",
		    mq_broker_groups_at(&copies->unreachable, 0)->broker,
		    topic);
		return -1;
	}
	if (copies->found.size > 0)
		return 0;
	return mq_topic_copies_need_none(topic, copies, e) == -1 ?
	    -1 :
	    mq_cluster_missing(c, "topic", topic, e);
}

int
mq_placement_holders(struct mq_cluster *c, const char *topic,
    struct mq_buf *broker_groups, struct mq_error *e)
{
	struct mq_topic_copies w = { 0 };
	int rc = mq_cluster_broker_groups(c, broker_groups, e);
	const bool alone = mq_broker_groups_count(broker_groups) == 1;

	/* Stale routes may lack a broker group that the topic's placement
	 * names, so a single group is trusted only if the routes are fresh. */
	if (rc == -1 || (alone && mq_routes_are_fresh(c->routes)))
		return rc;
	rc = mq_topic_search(c, topic, &w, e);
	/* The search has already waited for the only broker group, so give
	 * up. */
	if (rc == 0 && alone && w.down.status != 0) {
		*e = w.down;
		rc = -1;
	}
	/* If the topic was not found and some broker group is down, keep the
	 * whole list, since that group may have it. */
	if (w.found.size + w.unreachable.size > 0 ||
	    (w.down.status == 0 && !alone))
		mq_buf_clear(broker_groups);
	for (size_t i = 0; i < mq_broker_groups_count(&w.found); i++)
		mq_broker_groups_add(broker_groups,
		    mq_broker_groups_at(&w.found, i));
	for (size_t i = 0; i < mq_broker_groups_count(&w.unreachable); i++)
		mq_broker_groups_add(broker_groups,
		    mq_broker_groups_at(&w.unreachable, i));
	mq_topic_copies_free(&w);
	return rc == -1 ? -1 : mq_buf_check(broker_groups, e);
}

bool
mq_placement_has_open_queue(const struct mq_placement *placement,
    const char *broker, uint32_t queues)
{
	const struct mq_placement_share share = mq_placement_share_of(placement,
	    broker, queues);

	for (uint32_t q = share.index; q < queues; q += share.count)
		if (mq_placement_share_is_open(&share, q))
			return true;
	return false;
}
