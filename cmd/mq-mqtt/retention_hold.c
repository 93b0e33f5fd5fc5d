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
	struct mq_map_entry entry; /* keyed by topic, or by ANY_TOPIC */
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
holds_find(struct mqtt_server *s, struct mq *mq, struct mq_error *e)
{
	const struct mq_stats_options options = { .may_be_missing = true };
	struct mq_stats stats = { 0 };
	int rc = mq_stats(mq, &options, &stats, e);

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

/* Lower the holds of the session's topics to what it needs.  A member of a
 * share needs that topic only for its own messages in flight.  Returns false if
 * out of memory. */
static bool
plan_for_session(struct mqtt_session *session)
{
	const int64_t oldest_us = session_oldest_us(session);

	for (struct mqtt_subscription *sub =
		 mq_map_first(&session->subscriptions);
	     sub != NULL; sub = mq_map_next(sub)) {
		struct hold *hold;

		if (sub->share != NULL && session->inflight.count == 0)
			continue;
		if ((hold = hold_of(session->server, sub->topic)) == NULL)
			return false;
		hold->wanted_us = mq_sooner(hold->wanted_us,
		    oldest_us > sub->since_us ? oldest_us : sub->since_us);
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

/* A filter that starts with a wildcard holds every topic that it can match. */
int
holds_move(struct mqtt_server *s, struct mq *mq, struct mq_error *e)
{
	struct hold *const any = mq_map_find(&s->holds, mq_bytes_of(ANY_TOPIC));
	struct mq_buf names = { 0 };
	const char *name = NULL;
	struct hold *hold, *next;
	int rc = mq_topic_list(mq, &names, e);

	while (rc == 0 && (name = mq_names_next(&names, name)) != NULL) {
		const bool matches = any != NULL && name[0] != '$' &&
		    !is_state_topic(name);

		hold = matches ? hold_of(s, name) :
				 mq_map_find(&s->holds, mq_bytes_of(name));
		if (hold != NULL)
			hold->exists = true;
		if (matches && hold != NULL)
			hold->wanted_us = mq_sooner(hold->wanted_us,
			    any->wanted_us);
		else if (matches)
			rc = mq_fail(e, ENOMEM, "list the topics");
	}
	mq_buf_free(&names);
	for (hold = mq_map_first(&s->holds); rc == 0 && hold != NULL;
	     hold = next) {
		next = mq_map_next(hold);
		if (hold == any)
			continue;
		if (!hold->exists)
			hold->at_us = MQ_NEVER;
		else if (hold->at_us != hold->wanted_us)
			rc = move_hold(s, mq, hold, e);
		if (hold->at_us == MQ_NEVER)
			mq_map_delete(&s->holds, hold);
	}
	if (any != NULL)
		any->at_us = rc == 0 ? any->wanted_us : MQ_NEVER;
	if (any != NULL && any->at_us == MQ_NEVER)
		mq_map_delete(&s->holds, any);
	return rc;
}

int
holds_plan(struct mqtt_server *s, struct mq_error *e)
{
	struct mq_map *const maps[] = { &s->sessions, &s->shares };

	for (struct hold *hold = mq_map_first(&s->holds); hold != NULL;
	     hold = mq_map_next(hold)) {
		hold->wanted_us = MQ_NEVER;
		hold->exists = false;
	}
	for (size_t i = 0; i < MQ_COUNT(maps); i++)
		for (struct mqtt_session *session = mq_map_first(maps[i]);
		     session != NULL; session = mq_map_next(session))
			if (session_is_persistent(session) &&
			    !plan_for_session(session))
				return mq_fail(e, ENOMEM,
				    "list the sessions' topics");
	return 0;
}

bool
holds_cover(struct mqtt_server *s, const char *topic)
{
	const struct hold *const hold = mq_map_find(&s->holds,
	    mq_bytes_of(topic));

	return hold != NULL && hold->at_us != MQ_NEVER;
}
