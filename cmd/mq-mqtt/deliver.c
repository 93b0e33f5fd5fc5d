/*
 * Sending messages to a client, and handling its acknowledgements.  At QoS 2, a
 * persistent session stores each step before sending the packet for that step.
 */
#include "client.h"

#define INFLIGHT_BYTES MQ_MIB

static bool
may_read(const struct mqtt_client *c, const struct message *message)
{
	const struct mq_user *const user = mq_connection_user(c->connection);
	char topic[MQ_NAME_MAX + 1];

	return user == NULL ||
	    (mqtt_topic_of(message->name, topic) &&
		mq_user_may(user, MQ_READ, MQ_OF_TOPIC, topic));
}

/* Returns false if the message is gone, forbidden, expired or too large for
 * this client.  The message then counts as delivered. */
static bool
send_publish(struct mqtt_client *c, const struct delivery *d)
{
	const struct message *const message = d->message;
	const int64_t now_us = message->expires_us == MQ_NEVER ?
	    0 :
	    mq_clock_wall_us();
	struct mq_buf *const properties = &c->server->scratch;
	struct mqtt_message m = { message->name, .payload = message->body,
		.qos = d->qos, .retain = d->retain, .duplicate = d->duplicate };
	struct mq_buf *out;

	if (message->gone || !may_read(c, message) ||
	    (!d->duplicate && message->expires_us <= now_us))
		return false;
	mq_buf_clear(properties);
	if (c->version == MQTT_5) {
		message_add_properties(message, now_us, properties);
		for (size_t i = 0; i < d->id_count; i++)
			(void)mqtt_property_add(properties,
			    &(struct mqtt_property){
				MQTT_SUBSCRIPTION_ID, .number = d->ids[i] });
	}
	m.properties = mq_buf_bytes(properties);
	if (mqtt_publish_size(c->version, &m) > c->max_packet)
		return false;
	out = mq_connection_output(c->connection);
	out->failed |= properties->failed;
	mqtt_add_publish_head(out, c->version, d->packet_id, &m);
	mq_connection_send_shared(c->connection, message->shared, m.payload);
	return true;
}

/* Is there room for the message, and is it in memory?  If not, the client is
 * woken later. */
static bool
can_send(struct mqtt_client *c, const struct delivery *d)
{
	if (!c->has_credit && !mq_connection_has_room(c->connection))
		return false;
	c->has_credit = false;
	if (message_needs_loading(d->message))
		backlog_request(c->session);
	return !message_needs_loading(d->message);
}

/* Send what is in flight and has not gone out on this connection.  The client's
 * window limits PUBLISH packets, but not PUBREL. */
static void
send_unsent(struct mqtt_client *c)
{
	struct deliveries *const inflight = &c->session->inflight;
	struct delivery *d, *next;

	c->has_unsent = false;
	for (d = TAILQ_FIRST(&inflight->list); d != NULL; d = next) {
		next = TAILQ_NEXT(d, link);
		if (d->sent)
			continue;
		/* The client may hold the packet id of a message that has
		 * expired, and would drop the next one that has that id. */
		d->received |= d->message->gone && d->qos == 2;
		if (d->received) {
			mqtt_add_ack(mq_connection_output(c->connection),
			    c->version, MQTT_PUBREL, d->packet_id,
			    MQTT_SUCCESS);
		} else if (c->has_unsent || c->unacked >= c->window ||
		    !can_send(c, d)) {
			c->has_unsent = true;
			continue;
		} else if (!send_publish(c, d)) {
			delivery_drop(inflight, d);
			session_changed(c->session);
			continue;
		}
		d->sent = true;
		c->unacked++;
	}
}

/* May another message be in flight?  Packet ids are assigned in rotation, so
 * only the oldest one in flight can clash. */
static bool
has_window(struct mqtt_client *c)
{
	const struct mqtt_session *const session = c->session;
	const struct deliveries *const inflight = &session->inflight;

	return inflight->count == 0 ||
	    (inflight->count < memory_window(c->server, c->window) &&
		inflight->bytes < INFLIGHT_BYTES &&
		TAILQ_FIRST(&inflight->list)->packet_id !=
		    session->last_id % UINT16_MAX + 1);
}

/* Send queued messages.  Those that must be saved first, and any behind them,
 * are only put in flight. */
static void
send_queue(struct mqtt_client *c)
{
	struct mqtt_session *const session = c->session;
	struct delivery *d;

	while ((d = TAILQ_FIRST(&session->queue.list)) != NULL &&
	    (d->qos > 0 ? has_window(c) : !c->has_unsent) && can_send(c, d)) {
		if (d->qos > 0)
			session->last_id = d->packet_id =
			    (uint16_t)(session->last_id % UINT16_MAX + 1);
		c->has_unsent |= d->qos == 2 && session->expiry > 0 &&
		    !d->message->gone;
		if (!c->has_unsent && (!send_publish(c, d) || d->qos == 0)) {
			delivery_drop(&session->queue, d);
			continue;
		}
		d->sent = !c->has_unsent;
		c->unacked += d->sent;
		/* QoS 2 must not go to a second member. */
		if (d->qos == 2)
			d->share = NULL;
		deliveries_remove(&session->queue, d);
		deliveries_add(&session->inflight, d);
		delivery_pin(d);
	}
}

void
client_save(struct mqtt_client *c)
{
	struct mqtt_session *const session = c->session;

	save_progress(session);
	for (struct mqtt_subscription *sub =
		 mq_map_first(&session->subscriptions);
	     session->shares > 0 && sub != NULL; sub = mq_map_next(sub))
		if (sub->share != NULL)
			save_progress(sub->share);
}

static void
saved(struct waiter *w, const struct mq_error *failure)
{
	struct mqtt_client *const c = MQ_CONTAINER(w, struct mqtt_client,
	    saving);

	if (failure != NULL)
		client_end(c, failure);
	else
		deliver_soon(c, true);
}

/* Nothing goes out before CONNACK, or between a SUBSCRIBE and its SUBACK. */
void
deliver(struct mqtt_client *c)
{
	struct mqtt_session *const session = c->session;
	size_t queued;

	deliver_soon(c, false);
	if (session == NULL || !c->accepted || c->saving.done != NULL ||
	    (c->batch != NULL && c->batch->filters != NULL))
		return;
	if (c->has_unsent)
		send_unsent(c);
	if (c->has_unsent)
		return;
	queued = session->queue.count;
	send_queue(c);
	if (session->queue.count < queued) {
		session_changed(session);
		session_list(session, CACHING, false);
		session_list(session, CACHING, true);
	}
	shares_distribute(session);
	if (c->has_unsent) {
		client_save(c);
		state_log_await(c->server, &c->saving, true, saved);
	} else if (session->behind && session->queue.count == 0 &&
	    has_window(c) && mq_connection_has_room(c->connection)) {
		backlog_request(session);
	}
}

void
deliver_soon(struct mqtt_client *c, bool woken)
{
	struct mqtt_server *const s = c->server;

	if (woken == c->woken)
		return;
	c->woken = woken;
	if (woken)
		TAILQ_INSERT_TAIL(&s->woken, c, link);
	else
		TAILQ_REMOVE(&s->woken, c, link);
	if (TAILQ_FIRST(&s->woken) == (woken ? c : NULL))
		mq_timer_set(s->core, &s->deliver_timer, woken ? 0 : MQ_NEVER);
}

void
deliver_all(struct mq_timer *deliver_timer)
{
	struct mqtt_server *const s = MQ_CONTAINER(deliver_timer,
	    struct mqtt_server, deliver_timer);

	while (!TAILQ_EMPTY(&s->woken))
		deliver(TAILQ_FIRST(&s->woken));
}

int
handle_ack(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e)
{
	struct mqtt_session *const session = c->session;
	const bool goes_on = p->type == MQTT_PUBREC &&
	    p->reason < MQTT_UNSPECIFIED;
	struct delivery *d = TAILQ_FIRST(&session->inflight.list);

	while (d != NULL && d->packet_id != p->id)
		d = TAILQ_NEXT(d, link);
	if (d != NULL &&
	    ((p->type == MQTT_PUBACK) != (d->qos == 1) ||
		(p->type == MQTT_PUBCOMP && !d->received)))
		return mqtt_fail(e, MQTT_PROTOCOL_ERROR,
		    "the acknowledgement of packet %u does not fit its QoS",
		    p->id);
	if (goes_on)
		batch_add_reply(c->batch, MQTT_PUBREL, p->id,
		    d == NULL ? MQTT_ID_NOT_FOUND : MQTT_SUCCESS);
	if (d == NULL)
		return 0;
	session_changed(session);
	if (d->share != NULL)
		session_changed(d->share);
	if (goes_on) {
		/* The batch sends the PUBREL, once this is saved. */
		c->unacked += !d->sent;
		d->sent = d->received = c->batch->must_save = true;
	} else {
		c->unacked -= d->sent;
		delivery_drop(&session->inflight, d);
	}
	return 0;
}
