/*
 * Handling SUBSCRIBE and UNSUBSCRIBE.  A SUBSCRIBE has these steps: a task
 * finds the log's end, the fan-out takes on any new topics, the subscriptions
 * are added, and a persistent session waits for its retention holds.
 */
#include <errno.h>
#include <stdlib.h>

#include "client.h"

#define FILTER_MAX 4096

/* Retained messages may exceed a queue's usual limit, but only up to this. */
#define RETAINED_QUEUE_MAX 1000000

/* Other clients get a turn after so many retained messages were examined. */
#define RETAINED_PER_TURN 65536

enum {
	RETAINED_ALWAYS,
	RETAINED_IF_NEW
};

struct wanted_topic {
	struct mq_map_entry entry;
	bool creates;
	bool refused; /* to the gateway, by a remote store */
};

struct subscribing {
	struct mqtt_client *client;
	struct mq_server *core;
	struct mq_task task;
	struct mq_timer next_turn;
	struct mq_map topics;
	struct mq_buf since;
	int64_t since_us;
	struct mq_buf reasons;
	bool needs_hold;
};

void
subscribing_free(struct subscribing *s)
{
	struct wanted_topic *wanted;

	if (s == NULL)
		return;
	mq_timer_set(s->core, &s->next_turn, MQ_NEVER);
	while ((wanted = mq_map_first(&s->topics)) != NULL)
		mq_map_delete(&s->topics, wanted);
	mq_buf_free(&s->since);
	mq_buf_free(&s->reasons);
	free(s);
}

/* Check the packet's nth filter, and find its topic. */
static int
check_filter(const struct mqtt_client *c, const struct mqtt_filter *f, size_t n,
    char topic[MQ_NAME_MAX + 1], struct mq_error *e)
{
	struct mq_bytes group, filter;

	if (!mqtt_filter_split(f->text, &group, &filter))
		return mqtt_fail(e, MQTT_MALFORMED,
		    "a topic filter is not valid");
	if (group.data != NULL && f->no_local)
		return mqtt_fail(e, MQTT_PROTOCOL_ERROR,
		    "a shared subscription cannot be no-local");
	if (f->text.size > FILTER_MAX)
		return mqtt_fail(e, MQTT_BAD_FILTER,
		    "a topic filter is longer than %d bytes", FILTER_MAX);
	if (n >= SUBSCRIPTIONS_MAX)
		return mqtt_fail(e, MQTT_OVER_QUOTA,
		    "a packet can have only %d filters", SUBSCRIPTIONS_MAX);
	return client_authorize(c, MQ_READ, filter, topic, e);
}

/* Any other failure closes the connection, because few clients would subscribe
 * again after a refusal. */
static bool
refuses_filter(const struct mq_error *e)
{
	return reason_of(e) == MQTT_NOT_AUTHORIZED ||
	    reason_of(e) == MQTT_BAD_FILTER || reason_of(e) == MQTT_OVER_QUOTA;
}

static int
check_room(const struct mqtt_session *session, const struct mqtt_filter *f,
    bool is_new, size_t retained, struct mq_error *e)
{
	const size_t bytes = retained * DELIVERY_BYTES +
	    (is_new ? subscription_size(f->text) : 0);

	if (is_new && session->subscription_count >= SUBSCRIPTIONS_MAX)
		return mqtt_fail(e, MQTT_OVER_QUOTA,
		    "a session can have only %d subscriptions",
		    SUBSCRIPTIONS_MAX);
	if (session->queue.count >= RETAINED_QUEUE_MAX)
		return mqtt_fail(e, MQTT_OVER_QUOTA,
		    "%d retained messages are waiting already",
		    RETAINED_QUEUE_MAX);
	/* Queued retained messages use memory even after they are replaced. */
	if (session->queue.retained_bytes > session->server->max_retained)
		return mqtt_fail(e, MQTT_OVER_QUOTA,
		    "the retained messages that are waiting are past --max-retained");
	return bytes == 0 ? 0 :
			    memory_admit(session->server, bytes,
				is_new && session->expiry > 0, e);
}

/* Add or update a subscription, and queue its retained messages. */
static int
add_subscription(struct mqtt_client *c, const struct mqtt_filter *f,
    size_t *examined, struct mq_error *e)
{
	const struct subscribing *const s = c->batch->filters;
	const uint32_t id = mqtt_property_number(c->batch->packet.properties,
	    MQTT_SUBSCRIPTION_ID, 0);
	struct mqtt_session *const session = c->session;
	struct mqtt_subscription *sub = mq_map_find(&session->subscriptions,
	    f->text);
	struct mq_buf *const found = &c->batch->messages;
	const bool is_new = sub == NULL;
	struct mq_bytes group, filter;

	mq_buf_clear(found);
	if (mqtt_filter_split(f->text, &group, &filter) && group.data == NULL &&
	    (f->retain_handling == RETAINED_ALWAYS ||
		(f->retain_handling == RETAINED_IF_NEW && is_new)))
		*examined += retained_find(c->server, filter, found);
	if (mq_buf_check(found, e) == -1 ||
	    check_room(session, f, is_new,
		MQ_BUF_COUNT(found, struct message *), e) == -1)
		return -1;
	if (is_new &&
	    (sub = subscription_make(session, f->text, &s->since,
		 s->since_us)) == NULL)
		return mq_fail(e, ENOMEM, "subscribe");
	session->altered |= is_new || sub->options.id != id ||
	    sub->options.qos != f->qos ||
	    sub->options.no_local != f->no_local ||
	    sub->options.retain_as_published != f->retain_as_published;
	subscription_set(sub,
	    (struct subscription_options){
		id, f->qos, f->no_local, f->retain_as_published });
	for (size_t i = 0; i < MQ_BUF_COUNT(found, struct message *); i++) {
		struct message *const m = MQ_BUF_ITEMS(found,
		    struct message *)[i];
		const struct delivery d = { .message = m,
			.ids = { id },
			.id_count = id != 0,
			.qos = (uint8_t)mq_min(f->qos, m->qos),
			.retain = true };

		if (!session_queue(session, &session->queue, &d))
			return mq_fail(e, ENOMEM, "subscribe");
	}
	return 0;
}

static int
acknowledge(struct mqtt_client *c, enum mqtt_type type, uint16_t id,
    const struct mq_buf *reasons, struct mq_error *e)
{
	struct batch *const b = c->batch;

	save_session(c->session);
	b->should_sync |= c->session->stored;
	b->must_sync |= c->session->stored && c->session->altered;
	b->closed = true;
	if (mq_buf_check(reasons, e) == -1)
		return -1;
	mqtt_add_suback(&b->last_reply, c->version, type, id,
	    mq_buf_bytes(reasons));
	return mq_buf_check(&b->last_reply, e);
}

/* A hold that could not be made now is made by a later round. */
static void
finish(struct waiter *w, const struct mq_error *failure)
{
	struct mqtt_client *const c = MQ_CONTAINER(w, struct mqtt_client,
	    waiter);
	struct mq_error e;
	const int rc = acknowledge(c, MQTT_SUBACK, c->batch->packet.id,
	    &c->batch->filters->reasons, &e);

	(void)failure;
	shares_distribute(c->session);
	batch_run(c, rc == -1 ? &e : NULL);
}

static waiter_fn fanout_paused;

/* Go through the rest of the filters, until one has to wait.  While the fan-out
 * is paused, it can take on any topic. */
static void
add_subscriptions(struct mqtt_client *c, bool paused)
{
	struct subscribing *const s = c->batch->filters;
	struct mqtt_packet rest = c->batch->packet;
	struct mqtt_filter f;
	struct mq_error e;

	for (size_t examined = 0; mqtt_filter_next(&rest, &f);
	     c->batch->packet.filters = rest.filters) {
		char topic[MQ_NAME_MAX + 1];
		int rc = check_filter(c, &f, s->reasons.size, topic, &e);
		const struct wanted_topic *const wanted = rc == -1 ?
		    NULL :
		    mq_map_find(&s->topics, mq_bytes_of(topic));

		if (++examined >= RETAINED_PER_TURN) {
			mq_timer_set(s->core, &s->next_turn, 0);
			return;
		}
		if (rc == 0 && (wanted == NULL || wanted->refused))
			rc = mq_refuse(&e, EX_NOPERM,
			    "permission denied: the gateway may not read topic %s",
			    topic);
		if (rc == 0 && !paused && !fanout_reads(c->server, topic)) {
			fanout_await(c->server, &c->waiter, fanout_paused);
			return;
		}
		if (rc == 0 &&
		    (rc = add_subscription(c, &f, &examined, &e)) == 0)
			s->needs_hold |= c->session->expiry > 0 &&
			    !round_has_held(c->server, topic);
		if (rc == -1 && !refuses_filter(&e)) {
			batch_run(c, &e);
			return;
		}
		if (rc == -1)
			mq_server_log(s->core, "refuse a subscription", e.what);
		mq_buf_add_le(&s->reasons, rc == -1 ? reason_of(&e) : f.qos, 1);
	}
	if (s->needs_hold)
		round_await(c->server, &c->waiter, finish);
	else
		finish(&c->waiter, NULL);
}

static void
fanout_paused(struct waiter *w, const struct mq_error *failure)
{
	(void)failure;
	add_subscriptions(MQ_CONTAINER(w, struct mqtt_client, waiter), true);
}

static void
next_turn(struct mq_timer *timer)
{
	struct mqtt_client *const c =
	    MQ_CONTAINER(timer, struct subscribing, next_turn)->client;

	if (c->session != NULL)
		add_subscriptions(c, false);
}

/* Only a topic that exists can have a retention hold.  A failure to create one
 * is ignored, since the store may forbid that. */
static int
probe_topics(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	struct subscribing *const s = MQ_CONTAINER(task, struct subscribing,
	    task);

	for (struct wanted_topic *wanted = mq_map_first(&s->topics);
	     wanted != NULL; wanted = mq_map_next(wanted)) {
		const struct mq_producer_options options = {
			(const char *)wanted->entry.key.data,
			.queue = MQ_ANY_QUEUE
		};
		struct mq_producer *producer;

		wanted->refused = log_probe(mq, options.topic, &s->since, e) ==
		    -1;
		if (wanted->refused && e->status != EX_NOPERM)
			return -1;
		if (wanted->creates &&
		    mq_producer_open(mq, &options, &producer, e) == 0)
			mq_producer_close(producer);
	}
	return 0;
}

static void
probed(struct mq_task *task, const struct mq_error *failure)
{
	const struct subscribing *const s = MQ_CONTAINER(task,
	    struct subscribing, task);
	struct mqtt_client *const c = s->client;

	if (c->session != NULL && failure != NULL) {
		batch_run(c, failure);
	} else if (c->session != NULL) {
		store_check_note(c->server, &s->since);
		add_subscriptions(c, false);
	}
}

int
handle_subscribe(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e)
{
	struct subscribing *const s = c->batch->filters = malloc(sizeof(*s));
	struct mqtt_packet rest = *p;
	struct mqtt_filter f;

	if (s == NULL)
		return mq_fail(e, errno, "subscribe");
	*s = (struct subscribing){ c, c->server->core,
		{ probe_topics, probed, c->connection,
		    .store = MQ_TASK_UNCHECKED },
		{ .expired = next_turn }, .since_us = mq_clock_wall_us() };
	for (size_t n = 0; n < SUBSCRIPTIONS_MAX && mqtt_filter_next(&rest, &f);
	     n++) {
		char topic[MQ_NAME_MAX + 1];
		struct wanted_topic *wanted;

		if (check_filter(c, &f, n, topic, e) == -1 ||
		    mq_map_find(&s->topics, mq_bytes_of(topic)) != NULL)
			continue;
		if ((wanted = mq_map_add(&s->topics, mq_bytes_of(topic),
			 sizeof(*wanted))) == NULL)
			return mq_fail(e, ENOMEM, "subscribe");
		wanted->creates = c->session->expiry > 0 &&
		    !is_any_topic(topic) && !round_has_held(c->server, topic) &&
		    client_need(c, MQ_WRITE, topic, e) == 0;
	}
	if (batch_suspend(c, p, e) == -1)
		return -1;
	mq_task_submit(s->core, &s->task);
	return 0;
}

int
handle_unsubscribe(struct mqtt_client *c, struct mqtt_packet *p,
    struct mq_error *e)
{
	struct mqtt_filter f;

	while (mqtt_filter_next(p, &f)) {
		struct mqtt_subscription *const sub =
		    mq_map_find(&c->session->subscriptions, f.text);

		mq_buf_add_le(&c->batch->text,
		    sub == NULL ? MQTT_NO_SUBSCRIPTION : MQTT_SUCCESS, 1);
		c->session->altered |= sub != NULL;
		if (sub != NULL)
			subscription_end(sub);
	}
	return acknowledge(c, MQTT_UNSUBACK, p->id, &c->batch->text, e);
}
