/*
 * Handling PUBLISH and PUBREL.  A batch has one append for each topic, so its
 * messages keep their order within a topic, and share a frame.
 *
 * At QoS 2, a persistent session stores a receipt before the message, and the
 * message's unique id is made from the receipt's serial.  So at whatever point
 * the gateway is killed, the store recognizes a resent message as a duplicate.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include <bsd/stdlib.h>

#include "client.h"

/* A larger body stays in the input, and a smaller one is copied. */
#define COPY_MAX (4 * MQ_KIB)

struct append {
	char topic[MQ_NAME_MAX + 1];
	uint32_t level_at,
	    level_size;	       /* the topic's first level, in the text */
	uint32_t first, count; /* among the batch's messages */
	uint32_t done;	       /* how many are stored or refused */
	bool acknowledged;     /* a message has QoS 1 or 2 */
	struct mq_request request;
};

#define ITEMS(b) MQ_BUF_ITEMS(&(b)->items, struct item)
#define ITEM_COUNT(b) MQ_BUF_COUNT(&(b)->items, struct item)
#define APPENDS(b) MQ_BUF_ITEMS(&(b)->appends, struct append)
#define APPEND_COUNT(b) MQ_BUF_COUNT(&(b)->appends, struct append)
#define RECEIPTS(session) MQ_BUF_ITEMS(&(session)->receipts, struct receipt)
#define RECEIPT_COUNT(session) \
	MQ_BUF_COUNT(&(session)->receipts, struct receipt)

static struct receipt *
find_receipt(const struct mqtt_session *session, uint16_t packet_id)
{
	for (size_t i = 0; i < RECEIPT_COUNT(session); i++)
		if (RECEIPTS(session)[i].packet_id == packet_id)
			return &RECEIPTS(session)[i];
	return NULL;
}

static int
add_receipt(struct mqtt_client *c, uint16_t packet_id, struct mq_error *e)
{
	struct mqtt_session *const session = c->session;
	const size_t before = session->receipts.capacity;
	struct receipt r = { .packet_id = packet_id };

	if (c->version == MQTT_5 && RECEIPT_COUNT(session) >= RECEIVE_MAX)
		return mqtt_fail(e, MQTT_RECEIVE_MAXIMUM_EXCEEDED,
		    "more than %d messages are unreleased", RECEIVE_MAX);
	if (before > 0 && session->receipts.size == before &&
	    memory_admit(c->server, before, session->expiry > 0, e) == -1)
		return -1;
	arc4random_buf(&r.serial, sizeof(r.serial));
	mq_buf_add(&session->receipts, &r, sizeof(r));
	memory_keep(c->server, (ssize_t)(session->receipts.capacity - before));
	return mq_buf_check(&session->receipts, e);
}

static void
remove_receipt(struct mqtt_client *c, struct receipt *r)
{
	c->session->receipts.size -= sizeof(*r);
	*r = RECEIPTS(c->session)[RECEIPT_COUNT(c->session)];
	c->batch->must_save = true;
}

/* Refuse one message.  Version 3.1.1 has no negative acknowledgement, so above
 * QoS 0 this returns false, and the connection must be closed. */
static bool
refuse(struct mqtt_client *c, struct item *item, const struct mq_error *why)
{
	item->reason = (uint8_t)reason_of(why);
	if (item->reply != 0 && c->version != MQTT_5)
		return false;
	mq_server_log(c->server->core, "refuse a message", why->what);
	return true;
}

static struct mq_message
message_of(const struct batch *b, const struct item *item)
{
	const uint8_t *const key = b->text.data + item->at;
	const uint8_t *const headers = key + item->key_size;
	const uint8_t *const unique = headers + item->headers_size;

	return (struct mq_message){ { item->body.data != NULL ?
					    item->body.data :
					    unique + item->unique_size,
					item->body.size },
		{ key, item->key_size },
		.headers = { item->headers_size > 0 ? headers : NULL,
		    item->headers_size },
		.unique = { item->unique_size > 0 ? unique : NULL,
		    item->unique_size } };
}

static void appended(struct mq_request *request, const struct mq_error *why);

static void
submit(struct mqtt_client *c, struct append *a, size_t count)
{
	a->request = (struct mq_request){
		{ MQ_OP_APPEND,
		    .append = { a->topic,
			MQ_BUF_ITEMS(&c->batch->messages, struct mq_message) +
			    a->first + a->done,
			count },
		    .flush = mq_server_flush(c->server->core,
			a->acknowledged) },
		appended, .connection = c->connection
	};
	c->batch->appending++;
	mq_request_submit(c->server->core, &a->request);
}

/* Refuse the next messages of an append, and return whether to go on. */
static bool
refuse_next(struct mqtt_client *c, struct append *a, size_t count,
    const struct mq_error *why)
{
	struct batch *const b = c->batch;

	for (struct item *item = ITEMS(b); count > 0; item++) {
		if (item->append != a - APPENDS(b) + 1 || item->rank != a->done)
			continue;
		if (!refuse(c, item, why))
			return false;
		a->done++;
		count--;
	}
	return true;
}

/* An append is stored whole or not at all, so one that is refused for its data
 * is halved until the bad message is alone. */
static void
appended(struct mq_request *request, const struct mq_error *why)
{
	struct append *const a = MQ_CONTAINER(request, struct append, request);
	struct mqtt_client *const c = mq_connection_state(request->connection);
	const size_t count = request->op.append.count;
	size_t most = a->count;

	c->batch->appending--;
	if (why == NULL) {
		a->done += (uint32_t)count;
	} else if (!request->op.in_doubt && why->status == EX_DATAERR &&
	    count > 1) {
		most = count / 2;
	} else if (request->op.in_doubt || !is_refusal(why) ||
	    !refuse_next(c, a, count, why)) {
		batch_fail(c->batch, why);
		most = 0;
	}
	if (most > 0 && a->done < a->count)
		submit(c, a, mq_min(most, a->count - a->done));
	else if (c->batch->appending == 0)
		batch_appended(c);
}

void
publish_append(struct mqtt_client *c)
{
	struct batch *const b = c->batch;
	struct mq_message *const messages = (void *)mq_buf_room(&b->messages,
	    ITEM_COUNT(b) * sizeof(*messages));
	uint32_t first = 0;
	struct mq_error e;

	fanout_expect(c->server, ITEM_COUNT(b));
	for (size_t i = 0; i < APPEND_COUNT(b); i++) {
		APPENDS(b)[i].first = first;
		first += APPENDS(b)[i].count;
	}
	for (size_t i = 0; messages != NULL && i < ITEM_COUNT(b); i++) {
		const struct item *const item = &ITEMS(b)[i];
		struct append *a;

		if (item->append == 0)
			continue;
		a = &APPENDS(b)[item->append - 1];
		messages[a->first + item->rank] = message_of(b, item);
		/* A client that has left did not wait for its receipts, and
		 * will send these messages again. */
		if (c->session == NULL && item->unique_size > 0)
			a->count = (uint32_t)mq_min(a->count, item->rank);
	}
	if (mq_buf_check(&b->messages, &e) == -1)
		batch_fail(b, &e);
	for (size_t i = 0; messages != NULL && i < APPEND_COUNT(b); i++)
		if (APPENDS(b)[i].count > 0)
			submit(c, &APPENDS(b)[i], APPENDS(b)[i].count);
	if (b->appending == 0)
		batch_appended(c);
}

/* Going backwards undoes several changes to one retained message in the right
 * order. */
void
publish_finish(struct mqtt_client *c)
{
	struct batch *const b = c->batch;

	for (size_t i = ITEM_COUNT(b); i-- > 0;) {
		const struct item *const item = &ITEMS(b)[i];
		const struct append *const a = item->append == 0 ?
		    NULL :
		    &APPENDS(b)[item->append - 1];
		const bool done = a == NULL || item->rank < a->done;
		struct receipt *r;

		if (item->retained != NULL) {
			if (done ? item->reason != MQTT_SUCCESS :
				   !a->request.op.in_doubt)
				retained_undo(item->retained, item->replaced);
			message_unref(item->retained);
			message_unref(item->replaced);
		}
		if (!done) {
			b->items.size = i * sizeof(*item);
		} else if (a != NULL && item->reply == MQTT_PUBREC &&
		    c->session != NULL &&
		    (r = find_receipt(c->session, item->packet_id)) != NULL) {
			r->stored = true;
			session_changed(c->session);
			if (item->reason != MQTT_SUCCESS)
				remove_receipt(c, r);
		}
	}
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
	if (c->aliases == NULL) {
		if ((c->aliases = calloc(ALIASES_MAX, sizeof(*name))) == NULL)
			return mq_fail(e, errno, "keep a topic alias");
		c->alias_bytes = ALIASES_MAX * sizeof(*name);
	}
	name = &c->aliases[alias.number - 1];
	if (m->topic.size > 0) {
		c->alias_bytes -= name->capacity;
		mq_buf_clear(name);
		mq_buf_add_bytes(name, m->topic);
		c->alias_bytes += name->capacity;
		if (mq_connection_try_hold(c->connection,
			c->alias_bytes + c->batch->held, e) == -1)
			return -1;
	} else if (name->size == 0) {
		return mqtt_fail(e, MQTT_PROTOCOL_ERROR,
		    "topic alias %" PRIu32 " has not been set", alias.number);
	}
	m->topic = mq_buf_bytes(name);
	return mq_buf_check(name, e);
}

/* Set the item's append, which is added if the topic is new to the batch.  The
 * item's key must be in the text. */
static int
find_append(struct mqtt_client *c, struct item *item, struct mq_error *e)
{
	struct batch *const b = c->batch;
	struct mq_bytes rest = { b->text.data + item->at, item->key_size };
	const struct mq_bytes level = mqtt_level_next(&rest);
	struct append *a;
	size_t slot = 0;

	for (size_t i = 0; i < level.size; i++)
		slot = slot * 37 + level.data[i];
	for (; (item->append = b->slots[slot %= sizeof(b->slots)]) != 0;
	     slot++) {
		a = &APPENDS(b)[item->append - 1];
		if (mq_bytes_equal(level,
			mq_bytes_at(b->text.data + a->level_at, a->level_size)))
			return 0;
	}
	if ((a = (void *)mq_buf_room(&b->appends, sizeof(*a))) == NULL)
		return mq_buf_check(&b->appends, e);
	*a = (struct append){ .level_at = item->at,
		.level_size = (uint32_t)level.size };
	if (client_authorize(c, MQ_WRITE, level, a->topic, e) == -1)
		return -1;
	b->appends.size += sizeof(*a);
	item->append = b->slots[slot] = (uint8_t)APPEND_COUNT(b);
	b->closed |= item->append == BATCH_TOPICS_MAX;
	return 0;
}

/* Set the retained message.  This comes before the append, so that a client
 * that subscribes meanwhile gets the message either as retained or from the
 * log. */
static int
retain(struct mqtt_client *c, struct item *item, struct mq_error *e)
{
	struct mq_message m = message_of(c->batch, item);
	const struct retained *const old = mq_map_find(&c->server->retained,
	    m.key);

	m.time_us = mq_clock_wall_us();
	if ((item->retained = message_make(c->server, &m)) == NULL)
		return mq_fail(e, ENOMEM, "retain a message");
	item->replaced = old == NULL ? NULL : message_keep(old->message);
	if (retained_set(item->retained, true, e) == -1) {
		message_unref(item->retained);
		message_unref(item->replaced);
		item->retained = item->replaced = NULL;
		return -1;
	}
	c->batch->must_write = true;
	c->batch->must_sync |= item->reply != 0;
	return 0;
}

static int
add_text(struct mqtt_client *c, const struct mqtt_message *m, struct item *item,
    struct mq_error *e)
{
	const struct mqtt_session *const session = c->session;
	struct batch *const b = c->batch;
	size_t at = b->text.size;

	item->at = (uint32_t)at;
	item->key_size = (uint32_t)m->topic.size;
	mq_buf_add_bytes(&b->text, m->topic);
	at = b->text.size;
	message_add_headers(&b->text, m,
	    session->no_locals > 0 ? session->entry.key : mq_bytes_of(NULL));
	item->headers_size = (uint32_t)(b->text.size - at);
	if (m->qos == 2 && session->expiry > 0) {
		at = b->text.size;
		mq_buf_printf(&b->text, "mqtt-%016" PRIx64,
		    find_receipt(session, item->packet_id)->serial);
		item->unique_size = (uint32_t)(b->text.size - at);
		b->must_save = true;
	}
	item->body = m->payload;
	if (m->payload.size <= COPY_MAX) {
		mq_buf_add_bytes(&b->text, m->payload);
		item->body.data = NULL;
	} else if (b->input == NULL &&
	    (b->input = mq_connection_keep_input(c->connection)) == NULL) {
		return mq_fail(e, ENOMEM, "read from a client");
	}
	return mq_buf_check(&b->text, e);
}

int
handle_publish(struct mqtt_client *c, struct mqtt_packet *p, struct mq_error *e)
{
	static const enum mqtt_type replies[] = { 0, MQTT_PUBACK, MQTT_PUBREC };
	struct batch *const b = c->batch;
	struct mqtt_message *const m = &p->message;
	const struct receipt *const r = m->qos == 2 ?
	    find_receipt(c->session, p->id) :
	    NULL;
	struct item *const item = (void *)mq_buf_room(&b->items, sizeof(*item));

	if (item == NULL || (r != NULL && !r->stored && batch_defer(b)))
		return 0;
	*item = (struct item){ replies[m->qos], .packet_id = p->id };
	if (resolve_alias(c, m, e) == -1)
		return -1;
	if (r != NULL && r->stored) {
		b->items.size += sizeof(*item);
		return 0;
	}
	if ((m->qos == 2 && r == NULL && add_receipt(c, p->id, e) == -1) ||
	    add_text(c, m, item, e) == -1)
		return -1;
	if (find_append(c, item, e) == 0 &&
	    (!m->retain || retain(c, item, e) == 0)) {
		item->rank = APPENDS(b)[item->append - 1].count++;
		APPENDS(b)[item->append - 1].acknowledged |= m->qos > 0;
	} else {
		item->append = 0;
		if (m->qos == 2)
			remove_receipt(c, find_receipt(c->session, p->id));
		if (reason_of(e) == MQTT_BUSY || !refuse(c, item, e))
			return -1;
	}
	b->items.size += sizeof(*item);
	return 0;
}

void
handle_pubrel(struct mqtt_client *c, const struct mqtt_packet *p)
{
	struct receipt *const r = find_receipt(c->session, p->id);

	if (r != NULL && !r->stored && batch_defer(c->batch))
		return;
	batch_add_reply(c->batch, MQTT_PUBCOMP, p->id,
	    r == NULL ? MQTT_ID_NOT_FOUND : MQTT_SUCCESS);
	if (r != NULL)
		remove_receipt(c, r);
}
