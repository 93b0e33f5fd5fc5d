/* Keeping from mq-gc what persistent sessions have yet to get.  Each topic that
 * they subscribe to has a group, whose cursors stand at the oldest of their
 * places.  One group would not do, as it could never let go of a topic. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/checksum.h"
#include "server.h"

struct pin {
	struct mq_map_entry entry; /* the topic */
	int64_t at_us;		   /* MQ_NEVER while it has no group */
	int64_t wanted_us;
	bool exists;
};

static void
name_group(const struct server *s, const char *topic,
    char group[MQ_NAME_MAX + 1])
{
	if (snprintf(group, MQ_NAME_MAX + 1, "%.100s:%s", s->ledger.topic,
		topic) > MQ_NAME_MAX)
		(void)snprintf(group, MQ_NAME_MAX + 1, "%.100s:%08" PRIx32,
		    s->ledger.topic, mq_checksum(0, mq_bytes_of(topic)));
}

static struct pin *
pin_of(struct server *s, const char *topic)
{
	struct pin *pin = mq_map_find(&s->pins, mq_bytes_of(topic));

	if (pin == NULL &&
	    (pin = mq_map_add(&s->pins, mq_bytes_of(topic), sizeof(*pin))) !=
		NULL)
		pin->at_us = pin->wanted_us = MQ_NEVER;
	return pin;
}

int
pins_find(struct server *s, struct mq_error *e)
{
	const struct mq_survey_options options = { .may_be_missing = true };
	struct mq_survey survey = { 0 };
	int rc = mq_survey(s->ledger.mq, &options, &survey, e);

	if (rc == -1 && e->code == EHOSTDOWN)
		rc = 0;
	for (size_t i = 0;
	     rc == 0 && i < MQ_BUF_COUNT(&survey.lags, struct mq_lag); i++) {
		const struct mq_lag *const lag = &MQ_BUF_ITEMS(&survey.lags,
		    struct mq_lag)[i];
		char group[MQ_NAME_MAX + 1];
		struct pin *pin;

		name_group(s, lag->topic, group);
		if (strcmp(group, lag->group) != 0)
			continue;
		if ((pin = pin_of(s, lag->topic)) == NULL)
			rc = mq_fail(e, ENOMEM, "list the groups");
		else
			pin->at_us = -1;
	}
	mq_survey_free(&survey);
	return rc;
}

/* False if there is no memory. */
static bool
gather(struct server *s, struct mq_map *sessions, int64_t *any_us)
{
	for (struct session *n = mq_map_first(sessions); n != NULL;
	     n = mq_map_next(n)) {
		int64_t place_us;
		struct pin *pin;

		if (!session_lasts(n))
			continue;
		place_us = s->full ? session_oldest_us(s, n) :
				     session_place(s, n, NULL);
		for (struct subscription *sub = mq_map_first(&n->subscriptions);
		     sub != NULL; sub = mq_map_next(sub)) {
			const int64_t time_us = place_us > sub->since_us ?
			    place_us :
			    sub->since_us;

			if (sub->share != NULL)
				continue;
			if (sub->topic == NULL)
				*any_us = mq_sooner(*any_us, time_us);
			else if ((pin = pin_of(s, sub->topic)) != NULL)
				pin->wanted_us = mq_sooner(pin->wanted_us,
				    time_us);
			else
				return false;
		}
	}
	return true;
}

static int
move(struct server *s, struct mq *mq, struct pin *pin, struct mq_error *e)
{
	char group[MQ_NAME_MAX + 1];
	const struct mq_seek_options seek = { group,
		(const char *)pin->entry.key.data, MQ_ANY_QUEUE, MQ_SEEK_TIME,
		.time_us = pin->wanted_us };
	struct mq_seek_options trial = seek;
	struct mq_buf moves = { 0 };
	bool differs = false;
	int rc;

	name_group(s, seek.topic, group);
	trial.dry_run = true;
	if (pin->wanted_us == MQ_NEVER)
		rc = mq_group_delete(mq, group, e);
	else
		rc = mq_group_seek(mq, &trial, &moves, e);
	for (size_t i = 0; rc == 0 && i < MQ_BUF_COUNT(&moves, struct mq_move);
	     i++)
		differs |= MQ_BUF_ITEMS(&moves, struct mq_move)[i].from !=
		    MQ_BUF_ITEMS(&moves, struct mq_move)[i].to;
	if (differs)
		rc = mq_group_seek(mq, &seek, &moves, e);
	mq_buf_free(&moves);
	if (rc == -1 && e->status != EX_NOINPUT)
		return -1;
	pin->at_us = rc == -1 ? MQ_NEVER : pin->wanted_us;
	return 0;
}

/* What is noted as held spares later subscribers the wait. */
static void
note_held(struct server *s, struct mq_bytes topic, bool held)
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
move_all(struct server *s, struct mq *mq, int64_t any_us, struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	struct pin *pin, *next;
	int rc = mq_topic_list(mq, &names, e);

	while (rc == 0 && (name = mq_names_next(&names, name)) != NULL) {
		if (ledger_hides(name))
			continue;
		if ((pin = pin_of(s, name)) == NULL) {
			rc = mq_fail(e, ENOMEM, "list the topics");
			break;
		}
		pin->exists = true;
		if (name[0] != '$')
			pin->wanted_us = mq_sooner(pin->wanted_us, any_us);
	}
	mq_buf_free(&names);
	for (pin = mq_map_first(&s->pins); rc == 0 && pin != NULL; pin = next) {
		next = mq_map_next(pin);
		if (!pin->exists)
			pin->at_us = MQ_NEVER;
		else if (pin->at_us != pin->wanted_us)
			rc = move(s, mq, pin, e);
		note_held(s, pin->entry.key, pin->at_us != MQ_NEVER);
		if (pin->at_us == MQ_NEVER)
			mq_map_delete(&s->pins, pin);
	}
	note_held(s, mq_bytes_of("*"), rc == 0 && any_us != MQ_NEVER);
	return rc;
}

int
pins_plan(struct server *s, int64_t *any_us, struct mq_error *e)
{
	*any_us = MQ_NEVER;
	for (struct pin *pin = mq_map_first(&s->pins); pin != NULL;
	     pin = mq_map_next(pin)) {
		pin->wanted_us = MQ_NEVER;
		pin->exists = false;
	}
	if (!gather(s, &s->sessions, any_us) || !gather(s, &s->shares, any_us))
		return mq_fail(e, ENOMEM, "list the sessions' topics");
	return 0;
}

int
pins_move(struct server *s, int64_t any_us, struct mq_error *e)
{
	struct mq *mq;
	int rc;

	if (any_us == MQ_NEVER && RB_EMPTY(&s->pins)) {
		note_held(s, mq_bytes_of("*"), false);
		return 0;
	}
	if (mq_gateway_borrow(&s->gateway, &mq, e) == -1)
		return -1;
	rc = move_all(s, mq, any_us, e);
	mq_gateway_return(&s->gateway, mq, rc == -1 ? e : NULL);
	return rc;
}

/* Only a topic that exists can have a group.  The store may forbid making it.
 */
static void
create(struct server *s, const char *topic)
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
pins_await(struct server *s, const char *topic, bool may_create)
{
	bool held;

	server_lock(s);
	held = mq_map_find(&s->held, mq_bytes_of(topic)) != NULL;
	server_unlock(s);
	if (held)
		return;
	if (may_create)
		create(s, topic);
	server_lock(s);
	keeper_hurry(s);
	server_unlock(s);
}
