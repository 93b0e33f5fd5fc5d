/*
 * Retention holds, which keep mq-gc from deleting messages that persistent
 * sessions have not yet received.  A hold is a group whose cursors stay at the
 * oldest position of any session that subscribes to the topic.  Each topic has
 * its own group, because a single group could never release a topic.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/checksum.h"
#include "server.h"

struct hold {
	struct mq_map_entry entry; /* keyed by topic */
	int64_t at_us;		   /* MQ_NEVER while the topic has no group */
	int64_t wanted_us;
	bool exists;
};

static void
name_group(const struct mqtt_server *s, const char *topic,
    char group[MQ_NAME_MAX + 1])
{
	if (snprintf(group, MQ_NAME_MAX + 1, "%.100s:%s", s->state_log.topic,
		topic) > MQ_NAME_MAX)
		(void)snprintf(group, MQ_NAME_MAX + 1, "%.100s:%08" PRIx32,
		    s->state_log.topic, mq_checksum(0, mq_bytes_of(topic)));
}

static struct hold *
hold_of(struct mqtt_server *s, const char *topic)
{
	struct hold *hold = mq_map_find(&s->holds, mq_bytes_of(topic));

	if (hold == NULL &&
	    (hold = mq_map_add(&s->holds, mq_bytes_of(topic), sizeof(*hold))) !=
		NULL)
		hold->at_us = hold->wanted_us = MQ_NEVER;
	return hold;
}

int
holds_find(struct mqtt_server *s, struct mq_error *e)
{
	const struct mq_stats_options options = { .may_be_missing = true };
	struct mq_stats stats = { 0 };
	int rc = mq_stats(s->state_log.mq, &options, &stats, e);

	if (rc == -1 && e->code == EHOSTDOWN)
		rc = 0;
	for (size_t i = 0;
	     rc == 0 && i < MQ_BUF_COUNT(&stats.lags, struct mq_lag); i++) {
		const struct mq_lag *const lag = &MQ_BUF_ITEMS(&stats.lags,
		    struct mq_lag)[i];
		char group[MQ_NAME_MAX + 1];
		struct hold *hold;

		name_group(s, lag->topic, group);
		if (strcmp(group, lag->group) != 0)
			continue;
		if ((hold = hold_of(s, lag->topic)) == NULL)
			rc = mq_fail(e, ENOMEM, "list the groups");
		else
			hold->at_us = -1;
	}
	mq_stats_free(&stats);
	return rc;
}

/* Lower each hold's wanted time to what these sessions need.  Returns false if
 * out of memory. */
static bool
plan_for_sessions(struct mqtt_server *s, struct mq_map *sessions,
    int64_t *any_us)
{
	for (struct mqtt_session *session = mq_map_first(sessions);
	     session != NULL; session = mq_map_next(session)) {
		int64_t place_us;
		struct hold *hold;

		if (!session_is_persistent(session))
			continue;
		place_us = s->full ? session_oldest_us(s, session) :
				     session_resume_position(s, session, NULL);
		for (struct mqtt_subscription *sub =
			 mq_map_first(&session->subscriptions);
		     sub != NULL; sub = mq_map_next(sub)) {
			const int64_t time_us = place_us > sub->since_us ?
			    place_us :
			    sub->since_us;

			if (sub->share != NULL)
				continue;
			if (sub->topic == NULL)
				*any_us = mq_sooner(*any_us, time_us);
			else if ((hold = hold_of(s, sub->topic)) != NULL)
				hold->wanted_us = mq_sooner(hold->wanted_us,
				    time_us);
			else
				return false;
		}
	}
	return true;
}

static int
move_hold(struct mqtt_server *s, struct mq *mq, struct hold *hold,
    struct mq_error *e)
{
	char group[MQ_NAME_MAX + 1];
	const struct mq_seek_options seek = { group,
		(const char *)hold->entry.key.data, MQ_ANY_QUEUE, MQ_SEEK_TIME,
		.time_us = hold->wanted_us };
	struct mq_seek_options trial = seek;
	struct mq_buf moves = { 0 };
	bool differs = false;
	int rc;

	name_group(s, seek.topic, group);
	trial.dry_run = true;
	if (hold->wanted_us == MQ_NEVER)
		rc = mq_group_delete(mq, group, e);
	else
		rc = mq_group_seek(mq, &trial, &moves, e);
	for (size_t i = 0;
	     rc == 0 && i < MQ_BUF_COUNT(&moves, struct mq_cursor_move); i++)
		differs |=
		    MQ_BUF_ITEMS(&moves, struct mq_cursor_move)[i].from !=
		    MQ_BUF_ITEMS(&moves, struct mq_cursor_move)[i].to;
	if (differs)
		rc = mq_group_seek(mq, &seek, &moves, e);
	mq_buf_free(&moves);
	if (rc == -1 && e->status != EX_NOINPUT)
		return -1;
	hold->at_us = rc == -1 ? MQ_NEVER : hold->wanted_us;
	return 0;
}

/* Record whether a topic has a hold, so that later subscribers need not
 * wait. */
static void
set_held(struct mqtt_server *s, struct mq_bytes topic, bool held)
{
	struct mq_map_entry *known;

	server_lock(s);
	known = mq_map_find(&s->held, topic);
	if (held && known == NULL)
		(void)mq_map_add(&s->held, topic, sizeof(*known));
	else if (!held && known != NULL)
		mq_map_delete(&s->held, known);
	server_unlock(s);
}

static int
move_all(struct mqtt_server *s, struct mq *mq, int64_t any_us,
    struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	struct hold *hold, *next;
	int rc = mq_topic_list(mq, &names, e);

	while (rc == 0 && (name = mq_names_next(&names, name)) != NULL) {
		if (is_state_topic(name))
			continue;
		if ((hold = hold_of(s, name)) == NULL) {
			rc = mq_fail(e, ENOMEM, "list the topics");
			break;
		}
		hold->exists = true;
		if (name[0] != '$')
			hold->wanted_us = mq_sooner(hold->wanted_us, any_us);
	}
	mq_buf_free(&names);
	for (hold = mq_map_first(&s->holds); rc == 0 && hold != NULL;
	     hold = next) {
		next = mq_map_next(hold);
		if (!hold->exists)
			hold->at_us = MQ_NEVER;
		else if (hold->at_us != hold->wanted_us)
			rc = move_hold(s, mq, hold, e);
		set_held(s, hold->entry.key, hold->at_us != MQ_NEVER);
		if (hold->at_us == MQ_NEVER)
			mq_map_delete(&s->holds, hold);
	}
	set_held(s, mq_bytes_of("*"), rc == 0 && any_us != MQ_NEVER);
	return rc;
}

int
holds_plan(struct mqtt_server *s, int64_t *any_us, struct mq_error *e)
{
	*any_us = MQ_NEVER;
	for (struct hold *hold = mq_map_first(&s->holds); hold != NULL;
	     hold = mq_map_next(hold)) {
		hold->wanted_us = MQ_NEVER;
		hold->exists = false;
	}
	if (!plan_for_sessions(s, &s->sessions, any_us) ||
	    !plan_for_sessions(s, &s->shares, any_us))
		return mq_fail(e, ENOMEM, "list the sessions' topics");
	return 0;
}

int
holds_move(struct mqtt_server *s, int64_t any_us, struct mq_error *e)
{
	struct mq *mq;
	int rc;

	if (any_us == MQ_NEVER && RB_EMPTY(&s->holds)) {
		set_held(s, mq_bytes_of("*"), false);
		return 0;
	}
	if (mq_gateway_borrow(&s->gateway, &mq, e) == -1)
		return -1;
	rc = move_all(s, mq, any_us, e);
	mq_gateway_return(&s->gateway, mq, rc == -1 ? e : NULL);
	return rc;
}

/* Try to create the topic, as only an existing topic can have a group.  Failure
 * is ignored, since the store may forbid creating topics. */
static void
create_topic(struct mqtt_server *s, const char *topic)
{
	const struct mq_producer_options options = { topic,
		.queue = MQ_ANY_QUEUE };
	struct mq_producer *producer;
	struct mq_error e;
	struct mq *mq;
	int rc;

	if (mq_gateway_borrow(&s->gateway, &mq, &e) == -1)
		return;
	if ((rc = mq_producer_open(mq, &options, &producer, &e)) == 0)
		mq_producer_close(producer);
	mq_gateway_return(&s->gateway, mq, rc == -1 ? &e : NULL);
}

void
holds_await(struct mqtt_server *s, const char *topic, bool may_create)
{
	bool held;

	server_lock(s);
	held = mq_map_find(&s->held, mq_bytes_of(topic)) != NULL;
	server_unlock(s);
	if (held)
		return;
	if (may_create)
		create_topic(s, topic);
	server_lock(s);
	timers_save_now(s);
	server_unlock(s);
}
