/* What a client is sent.  At QoS 2 a persistent session stores each step before
 * the packet that tells of it is written. */
#include "client.h"

#define FLIGHT_BYTES MQ_MIB
#define RETRY_US (500 * MQ_MS)

static bool
may_read(const struct client *c, const struct note *note)
{
	char topic[MQ_NAME_MAX + 1];

	return c->pass.user == NULL ||
	    (mqtt_topic_of(note->name, topic) &&
		mq_pass_may(&c->pass, MQ_READ, MQ_OF_TOPIC, topic));
}

/* False if it is not for this client, and counts as delivered. */
static bool
add_publish(struct client *c, const struct delivery *d, bool again,
    int64_t now_us)
{
	struct mqtt_message m = { d->note->name, .payload = d->note->body,
		.qos = d->qos, .retain = d->retain, .duplicate = again };

	if (!may_read(c, d->note) || (!again && d->note->expires_us <= now_us))
		return false;
	mq_buf_clear(&c->scratch);
	if (c->version == MQTT_5) {
		note_add_properties(d->note, now_us, &c->scratch);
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

/* The window holds back only PUBLISH. */
static void
resend(struct client *c, int64_t now_us)
{
	struct deliveries *const flights = &c->session->flights;
	struct delivery *d, *next;

	c->resending = false;
	for (d = TAILQ_FIRST(&flights->list); d != NULL; d = next) {
		next = TAILQ_NEXT(d, link);
		if (d->sent)
			continue;
		if (d->received) {
			mqtt_add_ack(&c->out, c->version, MQTT_PUBREL,
			    d->packet_id, MQTT_SUCCESS);
		} else if (c->unanswered >= c->presence.window) {
			c->resending = true;
			continue;
		} else if (!add_publish(c, d, true, now_us)) {
			deliveries_remove(flights, d);
			delivery_free(d);
			continue;
		}
		d->sent = true;
		c->unanswered++;
	}
}

/* Ids are given in a circle, so only the oldest flight's can be in the way. */
static bool
give_id(struct client *c, struct delivery *d)
{
	struct session *const n = c->session;
	const struct delivery *const oldest = TAILQ_FIRST(&n->flights.list);
	const uint16_t id = (uint16_t)(n->last_id % UINT16_MAX + 1);

	if (c->unanswered >= c->presence.window ||
	    n->flights.bytes >= FLIGHT_BYTES ||
	    (oldest != NULL && oldest->packet_id == id))
		return false;
	n->last_id = d->packet_id = id;
	return true;
}

/* Returns true if only the room for output stopped it. */
static bool
send_queue(struct client *c, int64_t now_us)
{
	struct session *const n = c->session;
	struct delivery *d;

	while ((d = TAILQ_FIRST(&n->queue.list)) != NULL) {
		if (c->out.size >= OUTPUT_BYTES)
			return true;
		if (d->qos > 0 && !give_id(c, d))
			break;
		deliveries_remove(&n->queue, d);
		n->dirty = true;
		if (!add_publish(c, d, false, now_us) || d->qos == 0) {
			delivery_free(d);
			continue;
		}
		d->sent = true;
		c->unanswered++;
		deliveries_add(&n->flights, d);
		if (d->qos == 2) {
			d->share = NULL; /* no other member may have it now */
			c->must_save = true;
		}
	}
	return false;
}

static bool
is_starved(const struct session *n)
{
	return n->behind && !n->reading && n->queue.count == 0;
}

/* Top up from its shares, and return any session whose backlog is wanted. */
static struct session *
replenish(struct session *n)
{
	struct session *starved = is_starved(n) ? n : NULL;

	for (struct subscription *sub =
		 n->shares > 0 ? mq_map_first(&n->subscriptions) : NULL;
	     sub != NULL; sub = mq_map_next(sub)) {
		if (sub->share == NULL)
			continue;
		share_deal(sub->share);
		if (starved == NULL && is_starved(sub->share))
			starved = sub->share;
	}
	return starved;
}

int
deliver(struct client *c, struct mq_error *e)
{
	const int64_t now_us = mq_clock_wall_us(),
		      steady_us = mq_clock_steady_us();
	struct session *const n = c->session, *starved = NULL;
	bool more = false, ousted;

	server_lock(c->server);
	c->presence.woken = false;
	if (!(ousted = c->presence.ousted) && c->resume_us <= steady_us) {
		if (c->resending)
			resend(c, now_us);
		more = !c->resending && send_queue(c, now_us);
		if (c->retry_us <= steady_us &&
		    (starved = replenish(n)) != NULL)
			starved->reading = true;
		if (n->dirty && n->expiry > 0)
			keeper_remind(c->server);
	}
	server_unlock(c->server);
	if (ousted)
		return mqtt_fail(e, MQTT_TAKEN_OVER,
		    "another connection has taken its client id");
	if (starved != NULL && backlog_read(c->server, starved, e) == -1) {
		mq_throttle_report(c->server->gateway.log, "read a backlog",
		    e->what);
		c->retry_us = mq_clock_steady_us() + RETRY_US;
	}
	return more || starved != NULL;
}

int
take_answer(struct client *c, const struct mqtt_packet *p, struct mq_error *e)
{
	struct session *const n = c->session;
	const bool goes_on = p->type == MQTT_PUBREC &&
	    p->reason < MQTT_UNSPECIFIED;
	struct delivery *d;
	bool fits;

	server_lock(c->server);
	TAILQ_FOREACH(d, &n->flights.list, link)
	if (d->packet_id == p->id)
		break;
	fits = d == NULL ||
	    ((p->type == MQTT_PUBACK) == (d->qos == 1) &&
		(p->type != MQTT_PUBCOMP || d->received));
	if (fits && goes_on)
		mqtt_add_ack(&c->out, c->version, MQTT_PUBREL, p->id,
		    d == NULL ? MQTT_ID_NOT_FOUND : MQTT_SUCCESS);
	if (fits && d != NULL) {
		n->dirty = true;
		if (d->share != NULL) {
			d->share->dirty = true;
			keeper_remind(c->server);
		}
		if (goes_on) {
			d->received = c->must_save = true;
		} else {
			c->unanswered -= d->sent;
			deliveries_remove(&n->flights, d);
			delivery_free(d);
		}
	}
	server_unlock(c->server);
	return fits ?
	    0 :
	    mqtt_fail(e, MQTT_PROTOCOL_ERROR,
		"the acknowledgement of packet %u does not fit its QoS", p->id);
}
