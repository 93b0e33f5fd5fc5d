/* Placing a topic on broker groups, and moving its queues.
 *
 * A move writes two new versions of the placement.  The first closes the queues
 * whose keys will move.  Once every consumer group has read those queues to the
 * end, the second opens the queues on their new broker groups.  A change of
 * other settings writes one new version.
 *
 * Each version goes first to one broker group, the arbiter, which accepts only
 * the first proposal for a version number.  So after any interruption the
 * newest copy is the right one, and every change begins by writing that copy to
 * the other groups. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/io.h"
#include "cluster/placement.h"
#include "log/error_codes.h"

#define PAUSE_MIN_US (5 * MQ_MS)
#define PAUSE_MAX_US (200 * MQ_MS)
#define QUEUES (1U << MQ_SET_QUEUES)

struct move {
	struct mq_cluster *cluster;
	const char *topic;
	struct mq_buf *copies;	     /* the broker groups that have the topic */
	struct mq_buf broker_groups; /* those, and the ones that will have it */
	struct mq_settings settings; /* the version being written */
	struct mq_broker_group *arbiter;
	bool decided;	  /* the arbiter has accepted that version */
	bool catching_up; /* writing a version that some copy has already */

	uint32_t queues; /* the target number of queues */
	char brokers[MQ_BROKERS_SIZE];
	struct mq_stats *stats_list; /* one for each broker group */
};

static int
write_copy(void *arg, struct mq_broker_group *broker_group, struct mq_error *e)
{
	struct move *const m = arg;
	struct mq_settings *const settings = &m->settings;

	if (broker_group == m->arbiter && m->decided)
		return 0;
	if (!mq_broker_groups_contain(m->copies, broker_group))
		mq_defaults_inherit(m->cluster, broker_group);
	(void)strlcpy(settings->placement.self, broker_group->broker,
	    sizeof(settings->placement.self));
	settings->cleared = ~settings->given & ((1U << MQ_TOPIC_SETTINGS) - 1);
	if (mq_topic_change(broker_group->mq,
		mq_broker_groups_contain(m->copies, broker_group) ?
		    MQ_TOPIC_SET :
		    MQ_TOPIC_CREATE,
		m->topic, settings, e) == -1 &&
	    !(m->catching_up && e->code == MQ_MISPLACED))
		return -1;
	mq_broker_groups_add(m->copies, broker_group);
	return mq_buf_check(m->copies, e);
}

/* Write the settings to the arbiter, and then to the listed broker groups. */
static int
write_version(struct move *m, const struct mq_buf *broker_groups,
    struct mq_error *e)
{
	m->decided = false;
	if (mq_broker_group_call(m->cluster, m->arbiter, write_copy, m, e) ==
	    -1)
		return -1;
	m->decided = true;
	return mq_broker_groups_visit(m->cluster, broker_groups, write_copy, m,
	    e);
}

static int
catch_up(struct move *m, const struct mq_buf *broker_groups, struct mq_error *e)
{
	int rc;

	m->catching_up = true;
	rc = write_version(m, broker_groups, e);
	m->catching_up = false;
	return rc;
}

static int
check_known(struct mq_cluster *c, const char *broker, struct mq_error *e)
{
	if (mq_routes_find(c->routes, broker) == NULL &&
	    mq_routes_refresh(c->routes, true, e) == -1)
		return -1;
	if (mq_routes_find(c->routes, broker) != NULL)
		return 0;
	return mq_refuse(e, EX_USAGE,
	    "brokers: no broker group %s in %s; mq-stat lists them", broker,
	    c->options.store);
}

static int
visit_nothing(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	(void)arg;
	(void)broker_group;
	(void)e;
	return 0;
}

/* Add the listed broker groups to the move.  Fails unless all are up, so that
 * nothing is changed in that case. */
static int
add_broker_groups(struct move *m, const char *brokers, struct mq_error *e)
{
	for (uint32_t i = 0; i < mq_brokers_count(brokers); i++) {
		char name[MQ_NAME_MAX + 1];
		struct mq_broker_group *broker_group;

		mq_brokers_home(brokers, i, name);
		if (check_known(m->cluster, name, e) == -1 ||
		    (broker_group = mq_cluster_broker_group(m->cluster, name,
			 e)) == NULL ||
		    mq_broker_group_call(m->cluster, broker_group,
			visit_nothing, NULL, e) == -1)
			return -1;
		mq_broker_groups_add(&m->broker_groups, broker_group);
	}
	return mq_buf_check(&m->broker_groups, e);
}

static int
choose_arbiter(struct move *m, struct mq_error *e)
{
	char name[MQ_NAME_MAX + 1];

	mq_brokers_home(m->settings.placement.brokers, 0, name);
	return (m->arbiter = mq_cluster_broker_group(m->cluster, name, e)) ==
		NULL ?
	    -1 :
	    0;
}

static uint32_t
current_queues(const struct move *m)
{
	return (uint32_t)m->settings.value[MQ_SET_QUEUES];
}

static int
set_goal(struct move *m, const struct mq_settings *wanted, struct mq_error *e)
{
	const char *const brokers = wanted->placement.brokers;
	uint32_t count;

	(void)strlcpy(m->brokers,
	    brokers[0] != '\0' ? brokers : m->settings.placement.brokers,
	    sizeof(m->brokers));
	count = mq_brokers_count(m->brokers);
	m->queues = (uint32_t)((wanted->given & QUEUES) ?
		wanted->value[MQ_SET_QUEUES] :
		mq_max(current_queues(m), count));
	if (m->queues < current_queues(m))
		return mq_refuse(e, EX_USAGE,
		    "queues: topic %s has %" PRIu32 ", and they can only grow",
		    m->topic, current_queues(m));
	if (m->queues < count)
		return mq_refuse(e, EX_USAGE,
		    "queues: %" PRIu32 " cannot be spread over %" PRIu32
		    " broker groups; give at least one for each",
		    m->queues, count);
	return add_broker_groups(m, m->brokers, e);
}

static void
adopt_goal(struct move *m)
{
	struct mq_placement *const placement = &m->settings.placement;

	(void)strlcpy(placement->brokers, m->brokers,
	    sizeof(placement->brokers));
	m->settings.value[MQ_SET_QUEUES] = m->queues;
	m->settings.given |= QUEUES;
}

static int
collect_stats(void *arg, struct mq_broker_group *broker_group,
    struct mq_error *e)
{
	struct move *const m = arg;
	const struct mq_stats_options options = { &m->topic, 1,
		.by_queue = true };
	size_t index = 0;

	while (mq_broker_groups_at(&m->broker_groups, index) != broker_group)
		index++;
	return mq_stats(broker_group->mq, &options, &m->stats_list[index], e);
}

static bool
has_group(const struct mq_stats *stats, const struct mq_lag *lag)
{
	return mq_buf_find(&stats->lags, sizeof(*lag), mq_lag_order, lag) !=
	    NULL;
}

/* Create cursors on the broker group at index to for the consumer groups that
 * another copy has.  Without cursors, a consumer group would start there like a
 * new one, and no messages would be retained for it.  Returns 1 if an active
 * member prevents this; that member is about to create the cursors itself. */
static int
copy_consumer_groups(struct move *m, size_t to, const struct mq_stats *from,
    struct mq_error *e)
{
	const struct mq_lag *const lags = MQ_BUF_ITEMS(&from->lags,
	    struct mq_lag);
	struct mq_broker_group *const broker_group =
	    mq_broker_groups_at(&m->broker_groups, to);
	struct mq_buf moves = { 0 };
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < MQ_BUF_COUNT(&from->lags, *lags); i++)
		if (lags[i].queue == 0 &&
		    !has_group(&m->stats_list[to], &lags[i]) &&
		    (rc = mq_group_seek(broker_group->mq,
			 &(struct mq_seek_options){ lags[i].group, m->topic,
			     MQ_ANY_QUEUE, .to = MQ_SEEK_EARLIEST },
			 &moves, e)) == 0)
			rc = collect_stats(m, broker_group, e);
	mq_buf_free(&moves);
	if (rc == 0)
		return 0;
	return !mq_broker_group_is_down(broker_group, e) &&
		e->status == EX_TEMPFAIL ?
	    1 :
	    -1;
}

static bool
keys_move(const struct move *m, uint32_t queue)
{
	char from[MQ_NAME_MAX + 1], to[MQ_NAME_MAX + 1];

	mq_brokers_home(m->settings.placement.brokers, queue, from);
	mq_brokers_home(m->brokers, queue, to);
	return m->queues != current_queues(m) || strcmp(from, to) != 0;
}

/* Returns 1, with the reason in *e, if a consumer group has a backlog in a
 * closed queue of this broker group. */
static int
find_backlog(const struct move *m, size_t index, struct mq_error *e)
{
	const struct mq_buf *const all = &m->stats_list[index].lags;
	const struct mq_lag *const lags = MQ_BUF_ITEMS(all, struct mq_lag);

	for (size_t i = 0; i < MQ_BUF_COUNT(all, *lags); i++)
		if (lags[i].messages > 0 && keys_move(m, lags[i].queue)) {
			mq_error_set(e, EX_TEMPFAIL, 0,
			    "group %s has a backlog on broker group %s, which would lose its order; let it catch up, or give a longer --timeout",
			    lags[i].group,
			    mq_broker_groups_at(&m->broker_groups, index)
				->broker);
			return 1;
		}
	return 0;
}

/* Create the missing cursors and check for backlogs.  Returns 1, with the
 * reason in *e, if the queues cannot open on their new broker groups yet. */
static int
prepare_new_homes(struct move *m, struct mq_error *e)
{
	const size_t count = mq_broker_groups_count(&m->broker_groups);
	int rc = mq_broker_groups_visit(m->cluster, &m->broker_groups,
	    collect_stats, m, e);

	for (size_t to = 0; rc == 0 && to < count; to++) {
		const bool is_home =
		    mq_brokers_index(m->brokers,
			mq_broker_groups_at(&m->broker_groups, to)->broker) <
		    mq_brokers_count(m->brokers);

		for (size_t from = 0; rc == 0 && is_home && from < count;
		     from++)
			if (from != to)
				rc = copy_consumer_groups(m, to,
				    &m->stats_list[from], e);
		if (rc == 0)
			rc = find_backlog(m, to, e);
	}
	return rc == -1 && e->code == EHOSTDOWN ? 1 : rc;
}

static int
await_consumers(struct move *m, int64_t deadline_us, struct mq_error *e)
{
	const size_t count = mq_broker_groups_count(&m->broker_groups);
	int64_t pause_us = PAUSE_MIN_US, now_us;
	int rc;

	if ((m->stats_list = calloc(count, sizeof(*m->stats_list))) == NULL)
		return mq_fail(e, errno, "survey the queues");
	while ((rc = prepare_new_homes(m, e)) == 1 &&
	    (now_us = mq_clock_steady_us()) < deadline_us) {
		(void)mq_poll(NULL, 0,
		    mq_sooner(now_us + pause_us, deadline_us));
		pause_us = mq_sooner(2 * pause_us, PAUSE_MAX_US);
	}
	for (size_t i = 0; i < count; i++)
		mq_stats_free(&m->stats_list[i]);
	free(m->stats_list);
	return rc == 0 ? 0 : -1;
}

static int
fail_unfinished(struct mq_error *e)
{
	mq_error_suffix(e, "; the change is unfinished, so run it again");
	return -1;
}

/* Roll back after the error *e: reopen the queues where they were.  Returns
 * -1. */
static int
roll_back(struct move *m, struct mq_error *e)
{
	struct mq_error later; /* only the first failure is reported */

	mq_error_prefix(e, "move topic %s", m->topic);
	if (!m->decided)
		return -1;
	m->settings.placement.version++;
	m->settings.placement.next_queues = 0;
	return write_version(m, m->copies, &later) == 0 ? -1 :
							  fail_unfinished(e);
}

static int
move(struct move *m, const struct mq_settings *others, struct mq_error *e)
{
	struct mq_placement *const placement = &m->settings.placement;
	/* Leave a tenth of the timeout for rolling back, before producers with
	 * the same timeout give up. */
	const int64_t deadline_us = mq_clock_steady_us() +
	    m->cluster->options.timeout_us / 10 * 9;

	placement->version++;
	placement->next_queues = m->queues;
	(void)strlcpy(placement->next_brokers, m->brokers,
	    sizeof(placement->next_brokers));
	if (write_version(m, &m->broker_groups, e) == -1 ||
	    await_consumers(m, deadline_us, e) == -1)
		return roll_back(m, e);
	placement->version++;
	placement->next_queues = 0;
	adopt_goal(m);
	mq_settings_apply(&m->settings, others);
	return write_version(m, &m->broker_groups, e) == 0 ? 0 :
							     fail_unfinished(e);
}

static int
change_others(struct move *m, const struct mq_settings *others,
    struct mq_error *e)
{
	if ((others->given | others->cleared) == 0)
		return 0;
	m->settings.placement.version++;
	mq_settings_apply(&m->settings, others);
	if (write_version(m, &m->broker_groups, e) == 0)
		return 0;
	return m->decided ? fail_unfinished(e) : -1;
}

static int
change_topic(struct move *m, const struct mq_settings *wanted,
    const struct mq_settings *others, struct mq_error *e)
{
	const struct mq_placement *const placement = &m->settings.placement;
	const bool places = wanted->placement.brokers[0] != '\0' ||
	    (wanted->given & QUEUES);
	struct mq_buf before = { 0 };
	bool moves;
	int rc;

	/* Refuse other changes during a move, which would overwrite them with
	 * the settings that it began with. */
	if (!places && placement->next_queues > 0) {
		mq_placement_moving_error(placement, m->topic, e);
		return -1;
	}
	mq_buf_add_bytes(&before, mq_buf_bytes(&m->broker_groups));
	rc = mq_buf_check(&before, e) == -1 ? -1 : set_goal(m, wanted, e);
	moves = places &&
	    (placement->version == 0 || placement->next_queues > 0 ||
		m->queues != current_queues(m) ||
		strcmp(m->brokers, placement->brokers) != 0);
	if (rc == 0 && placement->version > 0)
		rc = catch_up(m, &before, e);
	mq_buf_free(&before);
	if (rc == -1)
		return -1;
	return moves ? move(m, others, e) : change_others(m, others, e);
}

static int
create_topic(struct move *m, const struct mq_settings *wanted,
    const struct mq_settings *others, struct mq_error *e)
{
	if (set_goal(m, wanted, e) == -1)
		return -1;
	mq_settings_apply(&m->settings, others);
	adopt_goal(m);
	m->settings.placement.version = 1;
	if (choose_arbiter(m, e) == -1)
		return -1;
	if (write_version(m, &m->broker_groups, e) == 0)
		return 0;
	return m->decided ? fail_unfinished(e) : -1;
}

/* Create a topic that exists already.  That is no error if its settings are as
 * requested, and it completes an interrupted creation. */
static int
create_again(struct move *m, const struct mq_settings *wanted,
    struct mq_broker_group *authority, struct mq_error *e)
{
	const char *const brokers = wanted->placement.brokers;
	struct mq_settings rest = *wanted;

	if (brokers[0] != '\0' &&
	    (m->settings.placement.version == 0 ||
		strcmp(brokers, m->settings.placement.brokers) != 0))
		return mq_refuse(e, EX_DATAERR,
		    "create topic %s: it exists, with brokers set otherwise; use mq-topic set",
		    m->topic);
	rest.placement.brokers[0] = '\0';
	if (mq_topic_change(authority->mq, MQ_TOPIC_CREATE, m->topic, &rest,
		e) == -1)
		return -1;
	return catch_up(m, &m->broker_groups, e);
}

/* Load the topic's current settings.  A topic with no placement is treated as
 * placed on the one broker group that has it. */
static int
load_current(struct move *m, const struct mq_topic_copies *copies,
    struct mq_error *e)
{
	struct mq_placement *const placement = &m->settings.placement;

	m->settings = copies->settings;
	if (placement->version == 0)
		(void)strlcpy(placement->brokers, copies->authority->broker,
		    sizeof(placement->brokers));
	mq_buf_add_bytes(&m->broker_groups, mq_buf_bytes(&copies->found));
	return add_broker_groups(m, placement->brokers, e) == -1 ?
	    -1 :
	    choose_arbiter(m, e);
}

int
mq_topic_place(struct mq_cluster *c, enum mq_change kind, const char *topic,
    const struct mq_settings *wanted, struct mq_topic_copies *copies,
    struct mq_error *e)
{
	struct move m = { c, topic, .copies = &copies->found };
	struct mq_settings others = *wanted;
	int rc;

	others.given &= ~QUEUES;
	others.cleared &= ~QUEUES;
	others.placement.brokers[0] = '\0';
	if (copies->authority == NULL)
		rc = create_topic(&m, wanted, &others, e);
	else if ((rc = load_current(&m, copies, e)) == 0)
		rc = kind == MQ_TOPIC_CREATE ?
		    create_again(&m, wanted, copies->authority, e) :
		    change_topic(&m, wanted, &others, e);
	mq_buf_free(&m.broker_groups);
	return rc;
}
