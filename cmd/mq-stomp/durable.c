/*
 * Durable subscriptions, each of which is a consumer group.  The right to read
 * a group is enough to create or delete one, since a reader could empty the
 * group anyway.
 */
#include <bsd/string.h>

#include "base/text.h"
#include "subscription.h"

/* Leave room in the name for the suffix of the group's dead letters. */
#define GROUP_MAX (MQ_NAME_MAX - sizeof(".dead") + 1)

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
compose_group_name(const struct stomp_session *s, const struct frame *f,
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
durable_name(const struct stomp_session *s, const struct frame *f,
    const char *topic, char group[MQ_NAME_MAX + 1], struct mq_error *e)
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
seek_end(struct mq *mq, const struct stomp_subscription *sub, bool dry_run,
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
start_at_end(struct mq *mq, const struct stomp_subscription *sub,
    struct mq_error *e)
{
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

int
durable_begin(const struct stomp_subscription *sub, struct mq_error *e)
{
	const struct mq_login *const login = &sub->session->login;
	struct mq *mq;
	int rc;

	if (mq_login_need(login, MQ_READ, MQ_OF_TOPIC, sub->topic, e) == -1 ||
	    mq_login_need(login, MQ_READ, MQ_OF_GROUP, sub->group, e) == -1 ||
	    mq_gateway_borrow(login->gateway, &mq, e) == -1)
		return -1;
	rc = start_at_end(mq, sub, e);
	mq_gateway_return(login->gateway, mq, rc == -1 ? e : NULL);
	return rc;
}

struct deletion {
	struct mq_gateway *gateway;
	const char *group;
};

static int
delete_group(void *arg, struct mq_error *e)
{
	const struct deletion *const d = arg;
	struct mq *mq;
	int rc;

	if (mq_gateway_borrow(d->gateway, &mq, e) == -1)
		return -1;
	rc = mq_group_delete(mq, d->group, e);
	mq_gateway_return(d->gateway, mq, rc == -1 ? e : NULL);
	return rc == -1 && e->status != EX_NOINPUT ? -1 : 0;
}

int
durable_delete(struct stomp_session *s, const char *group, struct mq_error *e)
{
	struct deletion d = { &s->server->gateway, group };

	if (mq_login_need(&s->login, MQ_READ, MQ_OF_GROUP, group, e) == -1)
		return -1;
	return connection_run(&s->connection, delete_group, &d, e);
}
