/*
 * Handling PUBLISH and PUBREL.  Consecutive messages for one topic that arrive
 * in one read are stored as a batch, and then acknowledged.
 *
 * At QoS 2, a persistent session stores a receipt before the message, and the
 * message's unique id is made from the receipt's serial.  So at whatever point
 * the gateway is killed, the store recognizes a resent message as a duplicate.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include <bsd/stdlib.h>
#include <bsd/string.h>

#include "client.h"

/* One message of a batch.  Its key, headers and unique id lie one after another
 * in the batch's text, starting at the offset "at". */
struct item {
	struct mq_bytes body;
	size_t at, key_size, headers_size, unique_size;
	struct message *retained, *replaced; /* references, or NULL */
	uint16_t packet_id;
	uint8_t qos;
	bool refused;
};

/* Only the session's client changes the receipts, under the lock, so its thread
 * may read them without the lock. */
static struct receipt *
find_receipt(const struct mqtt_session *session, uint16_t packet_id)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&session->receipts, struct receipt);
	     i++)
		if (MQ_BUF_ITEMS(&session->receipts, struct receipt)[i]
			.packet_id == packet_id)
			return &MQ_BUF_ITEMS(&session->receipts,
			    struct receipt)[i];
	return NULL;
}

/* Mark a QoS 2 receipt as stored, or delete it if keep is false. */
static void
update_receipt(struct mqtt_client *c, uint16_t packet_id, bool keep)
{
	struct mqtt_session *const session = c->session;
	struct receipt *const r = find_receipt(session, packet_id);

	if (r == NULL)
		return;
	server_lock(c->server);
	r->stored = true;
	if (!keep) {
		session->receipts.size -= sizeof(*r);
		*r = MQ_BUF_ITEMS(&session->receipts,
		    struct receipt)[MQ_BUF_COUNT(&session->receipts,
		    struct receipt)];
		c->must_save = true;
	}
	session->dirty = true;
	server_unlock(c->server);
}

void
receipts_mark_unstored(struct mqtt_client *c)
{
	struct mq_buf *const receipts = &c->session->receipts;

	server_lock(c->server);
	for (size_t i = 0; i < MQ_BUF_COUNT(receipts, struct receipt); i++)
		MQ_BUF_ITEMS(receipts, struct receipt)[i].stored = false;
	server_unlock(c->server);
}

static void
acknowledge(struct mqtt_client *c, uint8_t qos, uint16_t packet_id,
    enum mqtt_reason reason)
{
	if (qos == 2)
		update_receipt(c, packet_id, reason == MQTT_SUCCESS);
	if (qos > 0)
		mqtt_add_ack(&c->out, c->version,
		    qos == 1 ? MQTT_PUBACK : MQTT_PUBREC, packet_id, reason);
}

/* Refuse one message.  Version 3.1.1 has no negative acknowledgement, so above
 * QoS 0 this returns -1 to close the connection. */
static int
refuse_message(struct mqtt_client *c, uint8_t qos, uint16_t packet_id,
    const struct mq_error *why)
{
	if (qos > 0 && c->version != MQTT_5)
		return -1;
	mq_log_limit_report(c->server->gateway.log, "refuse a message",
	    why->what);
	acknowledge(c, qos, packet_id, reason_of(why));
	return 0;
}

static struct mq_message
message_of(const struct mqtt_batch *b, const struct item *item)
{
	const uint8_t *const key = b->text.data + item->at;
	const uint8_t *const headers = key + item->key_size;

	return (struct mq_message){ item->body,
		mq_bytes_at(key, item->key_size),
		.headers = mq_bytes_at(item->headers_size > 0 ? headers : NULL,
		    item->headers_size),
		.unique = mq_bytes_at(item->unique_size > 0 ?
			headers + item->headers_size :
			NULL,
		    item->unique_size) };
}

static bool
is_refusal(const struct mq_error *e)
{
	return e->status == EX_DATAERR || e->status == EX_NOINPUT ||
	    e->status == EX_NOPERM;
}

/* Empty the batch, undoing retained_set for refused messages.  Going backwards
 * undoes several changes to one name in the right order. */
static void
clear_batch(struct mqtt_client *c)
{
	struct mqtt_batch *const b = &c->batch;

	for (size_t i = MQ_BUF_COUNT(&b->items, struct item); i-- > 0;) {
		const struct item *const item = &MQ_BUF_ITEMS(&b->items,
		    struct item)[i];

		if (item->retained == NULL)
			continue;
		server_lock(c->server);
		if (item->refused)
			retained_undo(c->server, item->retained,
			    item->replaced);
		message_unref(item->retained);
		message_unref(item->replaced);
		server_unlock(c->server);
	}
	mq_buf_clear(&b->items);
	mq_buf_clear(&b->text);
}

static int
store_batch(struct mqtt_client *c, bool defer_flush, struct mq_error *e)
{
	struct mqtt_batch *const b = &c->batch;
	struct item *const items = MQ_BUF_ITEMS(&b->items, struct item);
	const size_t count = MQ_BUF_COUNT(&b->items, struct item);
	enum mq_flush flush = mq_gateway_background_flush(&c->server->gateway);
	int rc;

	if (count == 0)
		return 0;
	mq_buf_clear(&b->messages);
	for (size_t i = 0; i < count; i++) {
		const struct mq_message m = message_of(b, &items[i]);

		mq_buf_add(&b->messages, &m, sizeof(m));
		if (items[i].qos > 0)
			flush = mq_gateway_flush(&c->server->gateway);
	}
	if ((rc = mq_buf_check(&b->messages, e)) == 0)
		rc = client_write_state(c, e);
	for (size_t done = 0; rc == 0 && done < count;) {
		struct mq_append_request append = { { b->topic, MQ_ANY_QUEUE,
							.flush = flush },
			MQ_BUF_ITEMS(&b->messages, struct mq_message) + done,
			.count = count - done, .defer_flush = defer_flush };

		rc = server_append(c->server, &append, e);
		mq_deferred_flush_add(&c->unflushed, &append);
		for (size_t i = 0; i < append.stored; i++, done++)
			acknowledge(c, items[done].qos, items[done].packet_id,
			    MQTT_SUCCESS);
		if (rc == -1 && append.uncertain == 0 && is_refusal(e)) {
			items[done].refused = true;
			rc = refuse_message(c, items[done].qos,
			    items[done].packet_id, e);
			done++;
		}
	}
	clear_batch(c);
	return rc;
}

int
batch_store(struct mqtt_client *c, struct mq_error *e)
{
	return store_batch(c, true, e);
}

int
batch_finish(struct mqtt_client *c, struct mq_error *e)
{
	return store_batch(c, false, e);
}

static int
resolve_alias(struct mqtt_client *c, struct mqtt_message *m, struct mq_error *e)
{
	struct mqtt_property alias;
	struct mq_buf *name;

	if (!mqtt_property_find(m->properties, MQTT_ALIAS, &alias))
		return 0;
	if (alias.number == 0 || alias.number > ALIASES_MAX)
		return mqtt_fail(e, MQTT_BAD_ALIAS,
		    "a topic alias must be from 1 to %d", ALIASES_MAX);
	if (c->aliases == NULL &&
	    (c->aliases = calloc(ALIASES_MAX, sizeof(*c->aliases))) == NULL)
		return mq_fail(e, errno, "keep a topic alias");
	name = &c->aliases[alias.number - 1];
	if (m->topic.size > 0) {
		mq_buf_clear(name);
		mq_buf_add_bytes(name, m->topic);
	} else if (name->size == 0) {
		return mqtt_fail(e, MQTT_PROTOCOL_ERROR,
		    "topic alias %" PRIu32 " has not been set", alias.number);
	}
	m->topic = mq_buf_bytes(name);
	return mq_buf_check(name, e);
}

static int
add_receipt(struct mqtt_client *c, uint16_t packet_id, struct mq_error *e)
{
	struct mq_buf *const receipts = &c->session->receipts;
	struct receipt r = { .packet_id = packet_id };

	if (c->version == MQTT_5 &&
	    MQ_BUF_COUNT(receipts, struct receipt) >= RECEIVE_MAX)
		return mqtt_fail(e, MQTT_RECEIVE_MAXIMUM_EXCEEDED,
		    "more than %d messages are unreleased", RECEIVE_MAX);
	arc4random_buf(&r.serial, sizeof(r.serial));
	server_lock(c->server);
	mq_buf_add(receipts, &r, sizeof(r));
	server_unlock(c->server);
	return mq_buf_check(receipts, e);
}

/* Set the retained message.  This comes before the append, so that a client
 * that subscribes meanwhile gets the message either as retained or from the
 * log. */
static int
retain(struct mqtt_client *c, struct item *item, struct mq_error *e)
{
	struct mq_message m = message_of(&c->batch, item);
	const struct retained *old;
	struct message *message;
	bool kept;

	m.time_us = mq_clock_wall_us();
	if ((message = message_make(m.key, &m)) == NULL)
		return mq_fail(e, errno, "retain a message");
	server_lock(c->server);
	if ((old = mq_map_find(&c->server->retained, m.key)) != NULL)
		item->replaced = message_ref(old->message);
	if ((kept = retained_set(c->server, message, true))) {
		item->retained = message;
	} else {
		message_unref(item->replaced);
		message_unref(message);
	}
	server_unlock(c->server);
	c->must_await = true;
	c->must_sync |= item->qos > 0;
	return kept ? 0 :
		      mqtt_fail(e, MQTT_OVER_QUOTA,
			  "retained messages would be past --max-retained");
}

static int
add_item(struct mqtt_client *c, const struct mqtt_packet *p, struct mq_error *e)
{
	const struct mqtt_message *const m = &p->message;
	const struct mqtt_session *const session = c->session;
	struct mq_buf *const text = &c->batch.text;
	struct item item = { m->payload, text->size, m->topic.size,
		.packet_id = p->id, .qos = m->qos };

	mq_buf_add_bytes(text, m->topic);
	message_add_headers(text, m,
	    session->no_locals > 0 ? session->entry.key : mq_bytes_of(NULL));
	item.headers_size = text->size - item.at - item.key_size;
	if (m->qos == 2 && session->expiry > 0) {
		mq_buf_printf(text, "mqtt-%016" PRIx64,
		    find_receipt(session, p->id)->serial);
		item.unique_size = text->size - item.at - item.key_size -
		    item.headers_size;
		c->must_save = true;
	}
	text->failed |= mq_buf_room(&c->batch.items, sizeof(item)) == NULL;
	if (mq_buf_check(text, e) == -1 ||
	    (m->retain && retain(c, &item, e) == -1))
		return -1;
	mq_buf_add(&c->batch.items, &item, sizeof(item));
	return 0;
}

/* Refuse a packet with the error in *e.  The batch is stored first, because
 * acknowledgements must be sent in order. */
static int
refuse_packet(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e)
{
	const struct mq_error why = *e;

	if (reason_of(&why) == MQTT_BUSY || batch_store(c, e) == -1)
		return -1;
	*e = why;
	return refuse_message(c, p->message.qos, p->id, e);
}

int
handle_publish(struct mqtt_client *c, struct mqtt_packet *p, struct mq_error *e)
{
	const bool once = p->message.qos == 2;
	const bool again = once && find_receipt(c->session, p->id) != NULL;
	char topic[MQ_NAME_MAX + 1];
	const struct receipt *r;

	if (resolve_alias(c, &p->message, e) == -1)
		return -1;
	if (client_authorize(c, MQ_WRITE, p->message.topic, topic, e) == -1)
		return refuse_packet(c, p, e);
	if (again || strcmp(topic, c->batch.topic) != 0) {
		if (batch_store(c, e) == -1)
			return -1;
		(void)strlcpy(c->batch.topic, topic, sizeof(c->batch.topic));
	}
	r = again ? find_receipt(c->session, p->id) : NULL;
	if (r != NULL && r->stored) {
		acknowledge(c, 2, p->id, MQTT_SUCCESS);
		return 0;
	}
	if (once && r == NULL && add_receipt(c, p->id, e) == -1)
		return -1;
	return add_item(c, p, e) == -1 ? refuse_packet(c, p, e) : 0;
}

int
handle_pubrel(struct mqtt_client *c, const struct mqtt_packet *p,
    struct mq_error *e)
{
	const struct receipt *const r = find_receipt(c->session, p->id);
	const enum mqtt_reason reason = r == NULL ? MQTT_ID_NOT_FOUND :
						    MQTT_SUCCESS;

	if (r != NULL && !r->stored && batch_store(c, e) == -1)
		return -1;
	update_receipt(c, p->id, false);
	mqtt_add_ack(&c->out, c->version, MQTT_PUBCOMP, p->id, reason);
	return 0;
}
