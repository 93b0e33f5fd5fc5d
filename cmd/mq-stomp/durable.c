/*
 * Durable subscriptions, each of which is a consumer group.  The right to read
 * a group is enough to create or delete one, since a reader could empty the
 * group anyway.  So those tasks run with the gateway's own rights.
 */
#include <errno.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/io.h"
#include "subscription.h"

/* Leave room in the name for the suffix of the group's dead letters. */
#define GROUP_MAX (MQ_NAME_MAX - sizeof(".dead") + 1)

/* The member of a group may take a moment to leave after its last subscriber.
 */
#define LEAVE_US MQ_SECOND
#define LEAVE_POLL_US (10 * MQ_MS)

/* Append a dot and the escaped text.  Dots in the text are escaped too, so that
 * two different subscriptions never get the same name. */
static void
add_part(struct mq_buf *name, const char *text)
{
	mq_buf_add(name, ".", 1);
	for (; *text != '\0'; text++)
		if (*text <= ' ' || *text > '~' ||
		    strchr("/*?[,.%", *text) != NULL)
			mq_buf_printf(name, "%%%02X", (uint8_t)*text);
		else
			mq_buf_add(name, text, 1);
}

static int
compose_group_name(const struct session *s, const struct frame *f,
    const char *topic, struct mq_buf *group, struct mq_error *e)
{
	const char *name = frame_header(f, "activemq.subscriptionName");
	bool durable = false, persistent = false;

	if (frame_flag(f, "durable", &durable, e) == -1 ||
	    frame_flag(f, "persistent", &persistent, e) == -1)
		return -1;
	if (name == NULL)
		name = frame_header(f, "durable-subscription-name");
	if (name != NULL) {
		if (s->client_id == NULL)
			return mq_refuse(e, EX_USAGE,
			    "a named durable subscription needs client-id in CONNECT");
		mq_buf_printf(group, "stomp");
		add_part(group, s->client_id);
		add_part(group, name);
	} else if (durable || persistent) {
		if (topic == NULL)
			return mq_refuse(e, EX_USAGE,
			    "to delete a durable subscription that is not active, give its destination");
		mq_buf_printf(group, "stomp-id.%s", topic);
		add_part(group, frame_header(f, "id"));
	}
	if (group->size > GROUP_MAX)
		return mq_refuse(e, EX_USAGE,
		    "the name of the durable subscription's group is longer than %zu bytes",
		    GROUP_MAX);
	mq_buf_add(group, "", 1);
	return mq_buf_check(group, e);
}

int
durable_name(const struct session *s, const struct frame *f, const char *topic,
    char group[MQ_NAME_MAX + 1], struct mq_error *e)
{
	struct mq_buf name = { 0 };
	const int rc = compose_group_name(s, f, topic, &name, e);

	if (rc == 0)
		(void)strlcpy(group, (const char *)name.data, MQ_NAME_MAX + 1);
	mq_buf_free(&name);
	return rc;
}

/* Returns 1 if the group had a cursor in the topic. */
static int
seek_end(struct mq *mq, const struct subscription *sub, bool dry_run,
    struct mq_error *e)
{
	const struct mq_seek_options options = { sub->group, sub->topic,
		MQ_ANY_QUEUE, MQ_SEEK_LATEST, .dry_run = dry_run };
	struct mq_buf moves = { 0 };
	int rc = mq_group_seek(mq, &options, &moves, e);

	for (size_t i = 0;
	     rc == 0 && i < MQ_BUF_COUNT(&moves, struct mq_cursor_move); i++)
		rc = MQ_BUF_ITEMS(&moves, struct mq_cursor_move)[i].from !=
		    MQ_NO_CURSOR;
	mq_buf_free(&moves);
	return rc;
}

/* A subscription is remembered as a cursor, and a cursor needs its topic to
 * exist. */
static int
create_topic(struct mq *mq, const char *topic, struct mq_error *e)
{
	const struct mq_producer_options options = { topic,
		.queue = MQ_ANY_QUEUE };
	struct mq_producer *producer;

	if (mq_producer_open(mq, &options, &producer, e) == -1)
		return -1;
	mq_producer_close(producer);
	return 0;
}

static int
start_at_end(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	const struct subscription *const sub = MQ_CONTAINER(task,
	    struct subscription, task);
	struct mq_error later;
	int rc = seek_end(mq, sub, true, e);

	if (rc == -1 && e->status == EX_NOINPUT)
		rc = create_topic(mq, sub->topic, e);
	/* The seek is refused if another client has started the group first,
	 * which is as good as success. */
	if (rc == 0 && (rc = seek_end(mq, sub, false, e)) == -1 &&
	    e->status == EX_TEMPFAIL && seek_end(mq, sub, true, &later) == 1)
		rc = 0;
	return rc == -1 ? -1 : 0;
}

static void
started(struct mq_task *task, const struct mq_error *failure)
{
	struct subscription *const sub = MQ_CONTAINER(task, struct subscription,
	    task);
	struct mq_error e;

	if (failure != NULL)
		session_resume(sub->session, failure);
	else if (mq_connection_is_open(task->connection) &&
	    deliveries_start(sub, &e) == -1)
		session_resume(sub->session, &e);
}

int
durable_start(struct subscription *sub, struct mq_error *e)
{
	const struct session *const s = sub->session;
	struct mq_connection *const c = s->connection;

	if (session_need(s, MQ_READ, MQ_OF_TOPIC, sub->topic, e) == -1 ||
	    session_need(s, MQ_READ, MQ_OF_GROUP, sub->group, e) == -1)
		return -1;
	sub->task = (struct mq_task){ start_at_end, started, c,
		.store = MQ_TASK_UNCHECKED };
	mq_task_submit(mq_connection_server(c), &sub->task);
	return 0;
}

struct deletion {
	struct mq_task task;
	char group[MQ_NAME_MAX + 1];
};

static int
delete_group(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	const struct deletion *const d = MQ_CONTAINER(task, struct deletion,
	    task);
	const int64_t deadline_us = mq_clock_steady_us() + LEAVE_US;
	int rc;

	while ((rc = mq_group_delete(mq, d->group, e)) == -1 &&
	    e->status == EX_TEMPFAIL && mq_clock_steady_us() < deadline_us)
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + LEAVE_POLL_US);
	return rc == -1 && e->status != EX_NOINPUT ? -1 : 0;
}

static void
deleted(struct mq_task *task, const struct mq_error *failure)
{
	session_resume(mq_connection_state(task->connection), failure);
	free(MQ_CONTAINER(task, struct deletion, task));
}

int
durable_delete(struct session *s, const char *group, struct mq_error *e)
{
	struct mq_connection *const c = s->connection;
	struct deletion *d;

	if (session_need(s, MQ_READ, MQ_OF_GROUP, group, e) == -1)
		return -1;
	if ((d = malloc(sizeof(*d))) == NULL)
		return mq_fail(e, errno, "delete group %s", group);
	d->task = (struct mq_task){ delete_group, deleted, c,
		.store = MQ_TASK_UNCHECKED };
	(void)strlcpy(d->group, group, sizeof(d->group));
	mq_task_submit(mq_connection_server(c), &d->task);
	s->waiting = true;
	return 0;
}
