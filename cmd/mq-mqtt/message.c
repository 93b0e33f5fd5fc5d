#include "message.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "server.h"

/* Sessions that read a message of this size separately share one copy. */
#define LARGE_BYTES (4 * MQ_KIB)

struct large {
	struct mq_map_entry entry; /* keyed by the message's id */
	struct message *message;
};

#define OURS "mqtt-"
/* The prefix added to a user property whose name is empty or starts with
 * OURS. */
#define QUOTED OURS "user-"
#define QOS OURS "qos"
#define RETAIN OURS "retain"
#define ORIGIN OURS "origin"
#define EXPIRY OURS "expiry"
#define FORMAT OURS "payload-format"
#define CONTENT_TYPE OURS "content-type"
#define RESPONSE_TOPIC OURS "response-topic"
#define CORRELATION OURS "correlation-data"

static bool
is(struct mq_bytes text, const char *word)
{
	return mq_bytes_equal(text, mq_bytes_of(word));
}

static uint32_t
number_of(struct mq_bytes text, uint32_t otherwise)
{
	uint64_t value = 0;

	for (size_t i = 0; i < text.size; i++) {
		value = value * 10 + (uint8_t)(text.data[i] - '0');
		if (text.data[i] < '0' || text.data[i] > '9' ||
		    value > UINT32_MAX)
			return otherwise;
	}
	return text.size == 0 ? otherwise : (uint32_t)value;
}

static void
add_header(struct mq_buf *headers, const struct mqtt_property *p)
{
	struct mq_buf text = { 0 };

	if (p->id == MQTT_USER_PROPERTY) {
		if (p->name.size == 0 || mq_starts_with(p->name, OURS))
			mq_buf_add_bytes(&text, mq_bytes_of(QUOTED));
		mq_buf_add_bytes(&text, p->name);
		mq_header_add(headers, mq_buf_bytes(&text), p->bytes);
	} else if (p->id == MQTT_CONTENT_TYPE) {
		mq_header_add(headers, mq_bytes_of(CONTENT_TYPE), p->bytes);
	} else if (p->id == MQTT_RESPONSE_TOPIC) {
		mq_header_add(headers, mq_bytes_of(RESPONSE_TOPIC), p->bytes);
	} else if (p->id == MQTT_MESSAGE_EXPIRY ||
	    p->id == MQTT_PAYLOAD_FORMAT) {
		mq_buf_printf(&text, "%" PRIu32, p->number);
		mq_header_add(headers,
		    mq_bytes_of(p->id == MQTT_MESSAGE_EXPIRY ? EXPIRY : FORMAT),
		    mq_buf_bytes(&text));
	} else if (p->id == MQTT_CORRELATION_DATA &&
	    mq_buf_room(&text, 2 * p->bytes.size + 1) != NULL) {
		mq_hex_format(p->bytes, (char *)text.data);
		mq_header_add(headers, mq_bytes_of(CORRELATION),
		    mq_bytes_at(text.data, 2 * p->bytes.size));
	}
	headers->failed |= text.failed;
	mq_buf_free(&text);
}

void
message_add_headers(struct mq_buf *headers, const struct mqtt_message *m,
    struct mq_bytes origin)
{
	struct mq_bytes rest = m->properties;
	struct mqtt_property property;

	while (mqtt_property_next(&rest, &property))
		add_header(headers, &property);
	if (m->qos < 2)
		mq_header_add(headers, mq_bytes_of(QOS),
		    mq_bytes_of(m->qos == 0 ? "0" : "1"));
	if (m->retain)
		mq_header_add(headers, mq_bytes_of(RETAIN), mq_bytes_of("1"));
	if (origin.data != NULL)
		mq_header_add(headers, mq_bytes_of(ORIGIN), origin);
}

static struct mq_bytes
copy(uint8_t **to, struct mq_bytes bytes)
{
	const struct mq_bytes copied = { *to, bytes.size };

	if (bytes.size > 0)
		memcpy(*to, bytes.data, bytes.size);
	*to += bytes.size;
	return copied;
}

void
message_view(struct message *view, struct mqtt_server *s, struct mq_bytes name,
    const struct mq_message *m, const struct mq_bookmark *place)
{
	struct mq_bytes rest = m->headers, header, value;

	*view = (struct message){ s,
		.size = sizeof(*view) + name.size + m->headers.size +
		    m->body.size,
		.name = name, .headers = m->headers, .body = m->body,
		.time_us = m->time_us, .expires_us = MQ_NEVER, .qos = 2,
		.logged = place != NULL, .id = m->id };
	if (place != NULL)
		view->place = *place;
	while (mq_header_next(&rest, &header, &value))
		if (is(header, QOS))
			view->qos = (uint8_t)mq_min(number_of(value, 2), 2);
		else if (is(header, RETAIN))
			view->retain = is(value, "1");
		else if (is(header, ORIGIN))
			view->origin = value;
		else if (is(header, EXPIRY))
			view->expires_us = m->time_us +
			    number_of(value, UINT32_MAX) * MQ_SECOND;
}

static struct large *
find_large(const struct message *m)
{
	return m->logged && m->size >= LARGE_BYTES ?
	    mq_map_find(&m->server->large, mq_bytes_at(&m->id, sizeof(m->id))) :
	    NULL;
}

/* Only a view is matched against subscriptions, so a copy needs no origin. */
static struct message *
copy_view(const struct message *view)
{
	struct mqtt_server *const s = view->server;
	struct large *large = find_large(view);
	struct mq_shared *shared;
	struct message *m;
	uint8_t *to;

	if (large != NULL) {
		if (view->place.position != 0)
			large->message->place = view->place;
		large->message->refs++;
		return large->message;
	}
	if ((shared = mq_shared_new(s->core, view->size, &to)) == NULL)
		return NULL;
	m = memcpy(to, view, sizeof(*m));
	m->refs = 1;
	m->shared = shared;
	m->origin = mq_bytes_of(NULL);
	to += sizeof(*m);
	m->name = copy(&to, view->name);
	m->headers = copy(&to, view->headers);
	m->body = copy(&to, view->body);
	*(m->logged ? &s->cached : &s->kept) += m->size;
	if (m->logged && m->size >= LARGE_BYTES &&
	    (large = mq_map_add(&s->large, mq_bytes_at(&m->id, sizeof(m->id)),
		 sizeof(*large))) != NULL)
		large->message = m;
	return m;
}

struct message *
message_keep(struct message *message)
{
	if (message->refs == 0 && message->kept == NULL)
		message->kept = copy_view(message);
	if (message->refs == 0)
		message = message->kept;
	if (message != NULL)
		message->refs++;
	return message;
}

struct message *
message_make(struct mqtt_server *s, const struct mq_message *m)
{
	struct message view;

	message_view(&view, s, m->key, m, NULL);
	return copy_view(&view);
}

struct message *
message_reference(const struct message *m)
{
	struct message *const reference = malloc(sizeof(*reference));

	if (reference != NULL)
		*reference = (struct message){ m->server, 1, m->size,
			.time_us = m->time_us, .expires_us = MQ_NEVER,
			.qos = m->qos, .retain = m->retain, .logged = true,
			.gone = m->gone, .id = m->id, .place = m->place };
	return reference;
}

void
message_unref(struct message *m)
{
	struct large *large;

	if (m != NULL && m->refs == 0)
		m = m->kept;
	if (m == NULL || --m->refs > 0)
		return;
	if (m->shared == NULL) {
		free(m);
		return;
	}
	if ((large = find_large(m)) != NULL && large->message == m)
		mq_map_delete(&m->server->large, large);
	*(m->logged ? &m->server->cached : &m->server->kept) -= m->size;
	mq_shared_release(m->shared);
}

/* Convert a header to a property, which may point into scratch.  Returns false
 * if the header has no corresponding property. */
static bool
property_of(struct mq_bytes name, struct mq_bytes value, struct mq_buf *scratch,
    struct mqtt_property *p)
{
	*p = (struct mqtt_property){ MQTT_USER_PROPERTY, .name = name,
		.bytes = value };
	if (mq_starts_with(name, QUOTED)) {
		p->name = mq_bytes_at(name.data + strlen(QUOTED),
		    name.size - strlen(QUOTED));
	} else if (is(name, CONTENT_TYPE)) {
		p->id = MQTT_CONTENT_TYPE;
	} else if (is(name, RESPONSE_TOPIC)) {
		p->id = MQTT_RESPONSE_TOPIC;
	} else if (is(name, FORMAT)) {
		p->id = MQTT_PAYLOAD_FORMAT;
		return (p->number = number_of(value, 2)) < 2;
	} else if (is(name, CORRELATION)) {
		p->id = MQTT_CORRELATION_DATA;
		p->bytes = mq_bytes_at(mq_buf_room(scratch, value.size / 2 + 1),
		    value.size / 2);
		return p->bytes.data != NULL && p->bytes.size <= UINT16_MAX &&
		    mq_hex_parse(value, scratch->data);
	} else if (mq_starts_with(name, OURS)) {
		return false;
	}
	return true;
}

void
message_add_properties(const struct message *message, int64_t now_us,
    struct mq_buf *out)
{
	struct mq_bytes rest = message->headers, name, value;
	struct mq_buf scratch = { 0 };
	struct mqtt_property p;
	uint64_t seen = 0;

	while (mq_header_next(&rest, &name, &value))
		if (property_of(name, value, &scratch, &p) &&
		    (p.id == MQTT_USER_PROPERTY || (seen >> p.id & 1) == 0) &&
		    mqtt_property_add(out, &p))
			seen |= UINT64_C(1) << p.id;
	if (message->expires_us != MQ_NEVER) {
		p = (struct mqtt_property){ .id = MQTT_MESSAGE_EXPIRY };
		if (message->expires_us > now_us)
			p.number = (uint32_t)mq_min(UINT32_MAX,
			    (uint64_t)((message->expires_us - now_us +
					   MQ_SECOND - 1) /
				MQ_SECOND));
		(void)mqtt_property_add(out, &p);
	}
	out->failed |= scratch.failed;
	mq_buf_free(&scratch);
}

void
message_encode(const struct message *message, struct mq_buf *out)
{
	mq_buf_add_string(out, message->name);
	mq_buf_add_string(out, message->headers);
	mq_buf_add_string(out, message->body);
	mq_buf_add_varint(out, (uint64_t)message->time_us);
}

struct message *
message_decode(struct mqtt_server *s, struct mq_decoder *d)
{
	struct mq_message m = { .key = mq_decode_string(d) };
	struct message *message;

	m.headers = mq_decode_string(d);
	m.body = mq_decode_string(d);
	m.time_us = (int64_t)mq_decode_up_to(d, INT64_MAX / 2);
	message = d->bad || !mqtt_is_name(m.key) ? NULL : message_make(s, &m);
	d->bad |= message == NULL;
	return message;
}
