/* Handling SUBSCRIBE and UNSUBSCRIBE. */
#include <errno.h>

#include "client.h"

/* Retained messages may exceed a queue's usual limit, but only up to this. */
#define RETAINED_QUEUE_MAX 1000000

enum {
	RETAINED_ALWAYS,
	RETAINED_IF_NEW
};

/* Add or update a subscription, and queue its retained messages.  Needs the
 * lock. */
static int
add_subscription(struct mqtt_client *c, const struct mqtt_filter *f,
    uint32_t id, const struct mq_buf *since, int64_t since_us,
    struct mq_error *e)
{
	struct mqtt_session *const session = c->session;
	struct mqtt_subscription *sub = mq_map_find(&session->subscriptions,
	    f->text);
	const bool is_new = sub == NULL;

	if (is_new && session->subscription_count >= SUBSCRIPTIONS_MAX)
		return mqtt_fail(e, MQTT_OVER_QUOTA,
		    "a session can have only %d subscriptions",
		    SUBSCRIPTIONS_MAX);
	if (session->queue.count >= RETAINED_QUEUE_MAX)
		return mqtt_fail(e, MQTT_OVER_QUOTA,
		    "%d retained messages are waiting already",
		    RETAINED_QUEUE_MAX);
	/* Queued retained messages use memory even after they are replaced. */
	if (session->queue.retained_bytes > c->server->max_retained)
		return mqtt_fail(e, MQTT_OVER_QUOTA,
		    "the retained messages that are waiting are past --max-retained");
	if (is_new &&
	    (sub = subscription_make(c->server, session, f->text, since,
		 since_us)) == NULL)
		return mq_fail(e, ENOMEM, "subscribe");
	session->altered |= is_new || sub->options.id != id ||
	    sub->options.qos != f->qos ||
	    sub->options.no_local != f->no_local ||
	    sub->options.retain_as_published != f->retain_as_published;
	subscription_set(sub,
	    (struct subscription_options){
		id, f->qos, f->no_local, f->retain_as_published });
	if (sub->share == NULL &&
	    (f->retain_handling == RETAINED_ALWAYS ||
		(f->retain_handling == RETAINED_IF_NEW && is_new)) &&
	    !retained_queue(c->server, sub))
		return mq_fail(e, ENOMEM, "subscribe");
	return 0;
}

static int
subscribe(struct mqtt_client *c, const struct mqtt_filter *f, uint32_t id,
    struct mq_error *e)
{
	const int64_t since_us = mq_clock_wall_us();
	char topic[MQ_NAME_MAX + 1] = "*";
	struct mq_bytes group, filter;
	struct mq_buf since = { 0 };
	int rc;

	if (!mqtt_filter_split(f->text, &group, &filter))
		return mqtt_fail(e, MQTT_MALFORMED,
		    "a topic filter is not valid");
	if (group.data != NULL && f->no_local)
		return mqtt_fail(e, MQTT_PROTOCOL_ERROR,
		    "a shared subscription cannot be no-local");
	if (f->text.size > FILTER_MAX)
		return mqtt_fail(e, MQTT_BAD_FILTER,
		    "a topic filter is longer than %d bytes", FILTER_MAX);
	if (filter_starts_wild(filter) ?
		mq_login_need(&c->login, MQ_READ, MQ_OF_TOPIC, NULL, e) == -1 :
		client_authorize(c, MQ_READ, filter, topic, e) == -1)
		return -1;
	if ((rc = fanout_find_end(c->server, topic, &since, e)) == 0) {
		server_lock(c->server);
		rc = add_subscription(c, f, id, &since, since_us, e);
		server_unlock(c->server);
	}
	mq_buf_free(&since);
	if (rc == 0 && c->session->expiry > 0)
		holds_await(c->server, topic,
		    !filter_starts_wild(filter) &&
			mq_login_may(&c->login, MQ_WRITE, MQ_OF_TOPIC, topic));
	return rc;
}

static int
save_and_acknowledge(struct mqtt_client *c, enum mqtt_type type, uint16_t id,
    struct mq_error *e)
{
	server_lock(c->server);
	save_session(c->server, c->session);
	c->should_sync |= c->session->stored;
	c->must_sync |= c->session->stored && c->session->altered;
	server_unlock(c->server);
	if (mq_buf_check(&c->scratch, e) == -1)
		return -1;
	mqtt_add_suback(&c->out, c->version, type, id,
	    mq_buf_bytes(&c->scratch));
	return 0;
}

/* A failure of the store closes the connection instead of refusing the filter,
 * because few clients would subscribe again after a refusal. */
int
handle_subscribe(struct mqtt_client *c, struct mqtt_packet *p,
    struct mq_error *e)
{
	const uint32_t id = mqtt_property_number(p->properties,
	    MQTT_SUBSCRIPTION_ID, 0);
	struct mqtt_filter f;

	mq_buf_clear(&c->scratch);
	while (mqtt_filter_next(p, &f)) {
		uint8_t reason = f.qos;

		if (subscribe(c, &f, id, e) == -1) {
			reason = (uint8_t)reason_of(e);
			if (reason != MQTT_NOT_AUTHORIZED &&
			    reason != MQTT_BAD_FILTER &&
			    reason != MQTT_OVER_QUOTA)
				return -1;
			mq_log_limit_report(c->server->gateway.log,
			    "refuse a subscription", e->what);
		}
		mq_buf_add(&c->scratch, &reason, 1);
	}
	return save_and_acknowledge(c, MQTT_SUBACK, p->id, e);
}

int
handle_unsubscribe(struct mqtt_client *c, struct mqtt_packet *p,
    struct mq_error *e)
{
	struct mqtt_filter f;

	mq_buf_clear(&c->scratch);
	server_lock(c->server);
	while (mqtt_filter_next(p, &f)) {
		struct mqtt_subscription *const sub =
		    mq_map_find(&c->session->subscriptions, f.text);

		mq_buf_add_le(&c->scratch,
		    sub == NULL ? MQTT_NO_SUBSCRIPTION : MQTT_SUCCESS, 1);
		c->session->altered |= sub != NULL;
		if (sub != NULL)
			subscription_end(c->server, sub);
	}
	server_unlock(c->server);
	return save_and_acknowledge(c, MQTT_UNSUBACK, p->id, e);
}
