/*
 * Sending messages to a client, and handling its acknowledgements.  At QoS 2, a
 * persistent session stores each step before sending the packet for that step.
 */
#include "client.h"

#define INFLIGHT_BYTES MQ_MIB
#define RETRY_US (500 * MQ_MS)

static bool
may_read(const struct mqtt_client *c, const struct message *message)
{
	char topic[MQ_NAME_MAX + 1];

	return c->login.user == NULL ||
	    (mqtt_topic_of(message->name, topic) &&
		mq_login_may(&c->login, MQ_READ, MQ_OF_TOPIC, topic));
}

/* Returns false if the message is forbidden, expired or too large for this
 * client.  The message then counts as delivered. */
static bool
add_publish(struct mqtt_client *c, const struct delivery *d, bool again,
    int64_t now_us)
{
	struct mqtt_message m = { d->message->name, .payload = d->message->body,
		.qos = d->qos, .retain = d->retain, .duplicate = again };

	if (!may_read(c, d->message) ||
	    (!again && d->message->expires_us <= now_us))
		return false;
	mq_buf_clear(&c->scratch);
	if (c->version == MQTT_5) {
		message_add_properties(d->message, now_us, &c->scratch);
		for (size_t i = 0; i < d->id_count; i++)
			(void)mqtt_property_add(&c->scratch,
			    &(struct mqtt_property){
				MQTT_SUBSCRIPTION_ID, .number = d->ids[i] });
	}
	m.properties = mq_buf_bytes(&c->scratch);
	if (mqtt_publish_size(c->version, &m) > c->max_packet)
		return false;
	c->out.failed |= c->scratch.failed;
	mqtt_add_publish(&c->out, c->version, d->packet_id, &m);
	return true;
}

/* Resend what was in flight on the session's last connection.  The client's
 * window limits PUBLISH packets, but not PUBREL. */
static void
resend(struct mqtt_client *c, int64_t now_us)
{
	struct deliveries *const inflight = &c->session->inflight;
	struct delivery *d, *next;

	c->resending = false;
	for (d = TAILQ_FIRST(&inflight->list); d != NULL; d = next) {
		next = TAILQ_NEXT(d, link);
		if (d->sent)
			continue;
		if (d->received) {
			mqtt_add_ack(&c->out, c->version, MQTT_PUBREL,
			    d->packet_id, MQTT_SUCCESS);
		} else if (c->unacked >= c->connection.window) {
			c->resending = true;
			continue;
		} else if (!add_publish(c, d, true, now_us)) {
			deliveries_remove(inflight, d);
			delivery_free(d);
			continue;
		}
		d->sent = true;
		c->unacked++;
	}
}

/* Give the delivery a packet id, or return false if no more may be in flight.
 * Ids are assigned in rotation, so only the oldest one in flight can clash. */
static bool
assign_packet_id(struct mqtt_client *c, struct delivery *d)
{
	struct mqtt_session *const session = c->session;
	const struct delivery *const oldest =
	    TAILQ_FIRST(&session->inflight.list);
	const uint16_t id = (uint16_t)(session->last_id % UINT16_MAX + 1);

	if (c->unacked >= c->connection.window ||
	    session->inflight.bytes >= INFLIGHT_BYTES ||
	    (oldest != NULL && oldest->packet_id == id))
		return false;
	session->last_id = d->packet_id = id;
	return true;
}

/* Send queued messages.  Returns true if it stopped because the output is
 * full. */
static bool
send_queue(struct mqtt_client *c, int64_t now_us)
{
	struct mqtt_session *const session = c->session;
	struct delivery *d;

	while ((d = TAILQ_FIRST(&session->queue.list)) != NULL) {
		if (c->out.size >= OUTPUT_BYTES)
			return true;
		if (d->qos > 0 && !assign_packet_id(c, d))
			break;
		deliveries_remove(&session->queue, d);
		session->dirty = true;
		if (!add_publish(c, d, false, now_us) || d->qos == 0) {
			delivery_free(d);
			continue;
		}
		d->sent = true;
		c->unacked++;
		deliveries_add(&session->inflight, d);
		if (d->qos == 2) {
			/* QoS 2 must not go to a second member. */
			d->share = NULL;
			c->must_save = true;
		}
	}
	return false;
}

static bool
is_starved(const struct mqtt_session *session)
{
	return session->behind && !session->reading &&
	    session->queue.count == 0;
}

/* Refill the session's queue from its shares.  Returns the session, or one of
 * its shares, if that needs its backlog read; otherwise NULL. */
static struct mqtt_session *
refill_queue(struct mqtt_session *session)
{
	struct mqtt_session *starved = is_starved(session) ? session : NULL;

	for (struct mqtt_subscription *sub = session->shares > 0 ?
		 mq_map_first(&session->subscriptions) :
		 NULL;
	     sub != NULL; sub = mq_map_next(sub)) {
		if (sub->share == NULL)
			continue;
		share_distribute(sub->share);
		if (starved == NULL && is_starved(sub->share))
			starved = sub->share;
	}
	return starved;
}

int
deliver(struct mqtt_client *c, struct mq_error *e)
{
	const int64_t now_us = mq_clock_wall_us(),
		      steady_us = mq_clock_steady_us();
	struct mqtt_session *const session = c->session, *starved = NULL;
	bool more = false, taken_over;

	server_lock(c->server);
	c->connection.woken = false;
	if (!(taken_over = c->connection.taken_over) &&
	    c->resume_us <= steady_us) {
		if (c->resending)
			resend(c, now_us);
		more = !c->resending && send_queue(c, now_us);
		if (c->retry_us <= steady_us &&
		    (starved = refill_queue(session)) != NULL)
			starved->reading = true;
		if (session->dirty && session->expiry > 0)
			timers_save_soon(c->server);
	}
	server_unlock(c->server);
	if (taken_over)
		return mqtt_fail(e, MQTT_TAKEN_OVER,
		    "another connection has taken its client id");
	if (starved != NULL && backlog_read(c->server, starved, e) == -1) {
		mq_log_limit_report(c->server->gateway.log, "read a backlog",
		    e->what);
		c->retry_us = mq_clock_steady_us() + RETRY_US;
	}
	return more || starved != NULL;
}

int
handle_ack(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e)
{
	struct mqtt_session *const session = c->session;
	const bool goes_on = p->type == MQTT_PUBREC &&
	    p->reason < MQTT_UNSPECIFIED;
	struct delivery *d;
	bool fits;

	server_lock(c->server);
	TAILQ_FOREACH(d, &session->inflight.list, link)
	if (d->packet_id == p->id)
		break;
	fits = d == NULL ||
	    ((p->type == MQTT_PUBACK) == (d->qos == 1) &&
		(p->type != MQTT_PUBCOMP || d->received));
	if (fits && goes_on)
		mqtt_add_ack(&c->out, c->version, MQTT_PUBREL, p->id,
		    d == NULL ? MQTT_ID_NOT_FOUND : MQTT_SUCCESS);
	if (fits && d != NULL) {
		session->dirty = true;
		if (d->share != NULL) {
			d->share->dirty = true;
			timers_save_soon(c->server);
		}
		if (goes_on) {
			d->received = c->must_save = true;
		} else {
			c->unacked -= d->sent;
			deliveries_remove(&session->inflight, d);
			delivery_free(d);
		}
	}
	server_unlock(c->server);
	return fits ?
	    0 :
	    mqtt_fail(e, MQTT_PROTOCOL_ERROR,
		"the acknowledgement of packet %u does not fit its QoS", p->id);
}
