#include "properties.h"

#include "base/text.h"
#include "packet.h"

enum mqtt_form {
	NONE,
	BYTE,
	TWO_BYTES,
	FOUR_BYTES = 4,
	LENGTH,
	TEXT,
	BINARY,
	PAIR
};

#define IN(type) (1U << MQTT_##type)
#define IN_WILL 1U
#define IN_MESSAGE (IN(PUBLISH) | IN_WILL)
#define IN_ANSWER                                                              \
	(IN(PUBACK) | IN(PUBREC) | IN(PUBREL) | IN(PUBCOMP) | IN(DISCONNECT) | \
	    IN(AUTH))

/* For each property: its encoding, the packets in which a client may send it,
 * and whether 0 is forbidden.  Every BYTE property must be 0 or 1. */
static const struct {
	enum mqtt_form form;
	unsigned int packets;
	bool positive;
} kinds[MQTT_PROPERTY_IDS] = {
	[MQTT_PAYLOAD_FORMAT] = { BYTE, IN_MESSAGE },
	[MQTT_MESSAGE_EXPIRY] = { FOUR_BYTES, IN_MESSAGE },
	[MQTT_CONTENT_TYPE] = { TEXT, IN_MESSAGE },
	[MQTT_RESPONSE_TOPIC] = { TEXT, IN_MESSAGE },
	[MQTT_CORRELATION_DATA] = { BINARY, IN_MESSAGE },
	[MQTT_SUBSCRIPTION_ID] = { LENGTH, IN(SUBSCRIBE), true },
	[MQTT_SESSION_EXPIRY] = { FOUR_BYTES, IN(CONNECT) | IN(DISCONNECT) },
	[MQTT_ASSIGNED_CLIENT] = { TEXT },
	[MQTT_SERVER_KEEP_ALIVE] = { TWO_BYTES },
	[MQTT_AUTH_METHOD] = { TEXT, IN(CONNECT) | IN(AUTH) },
	[MQTT_AUTH_DATA] = { BINARY, IN(CONNECT) | IN(AUTH) },
	[MQTT_REQUEST_PROBLEM] = { BYTE, IN(CONNECT) },
	[MQTT_WILL_DELAY] = { FOUR_BYTES, IN_WILL },
	[MQTT_REQUEST_RESPONSE] = { BYTE, IN(CONNECT) },
	[MQTT_SERVER_REFERENCE] = { TEXT, IN(DISCONNECT) },
	[MQTT_REASON_STRING] = { TEXT, IN_ANSWER },
	[MQTT_RECEIVE_MAXIMUM] = { TWO_BYTES, IN(CONNECT), true },
	[MQTT_ALIAS_MAXIMUM] = { TWO_BYTES, IN(CONNECT) },
	[MQTT_ALIAS] = { TWO_BYTES, IN(PUBLISH), true },
	[MQTT_MAXIMUM_QOS] = { BYTE },
	[MQTT_RETAIN_AVAILABLE] = { BYTE },
	[MQTT_USER_PROPERTY] = { PAIR, UINT32_MAX },
	[MQTT_MAXIMUM_PACKET] = { FOUR_BYTES, IN(CONNECT), true },
	[MQTT_WILDCARDS_AVAILABLE] = { BYTE },
	[MQTT_IDS_AVAILABLE] = { BYTE },
	[MQTT_SHARING_AVAILABLE] = { BYTE },
};

bool
mqtt_is_text(struct mq_bytes text)
{
	return text.size == 0 ||
	    (text.size <= UINT16_MAX &&
		memchr(text.data, '\0', text.size) == NULL && mq_is_utf8(text));
}

uint32_t
mqtt_take_number(struct mq_decoder *d, size_t width)
{
	const struct mq_bytes field = mq_decode_bytes(d, width);
	uint32_t number = 0;

	for (size_t i = 0; i < field.size; i++)
		number = number << 8 | field.data[i];
	return number;
}

/* Decode a variable byte integer, which must have its shortest encoding. */
uint32_t
mqtt_take_length(struct mq_decoder *d)
{
	const size_t before = d->rest.size;
	const uint64_t length = mq_decode_up_to(d, MQTT_LENGTH_MAX);
	uint8_t shortest[MQ_VARINT_MAX];

	d->bad |= before - d->rest.size != mq_varint_put(shortest, length);
	return d->bad ? 0 : (uint32_t)length;
}

struct mq_bytes
mqtt_take_bytes(struct mq_decoder *d)
{
	return mq_decode_bytes(d, mqtt_take_number(d, 2));
}

struct mq_bytes
mqtt_take_text(struct mq_decoder *d)
{
	const struct mq_bytes text = mqtt_take_bytes(d);

	d->bad |= !mqtt_is_text(text);
	return text;
}

void
mqtt_add_number(struct mq_buf *out, uint32_t number, size_t width)
{
	const uint32_t big = htobe32(number);

	mq_buf_add(out, (const uint8_t *)&big + sizeof(big) - width, width);
}

void
mqtt_add_bytes(struct mq_buf *out, struct mq_bytes bytes)
{
	mqtt_add_number(out, (uint32_t)bytes.size, 2);
	mq_buf_add_bytes(out, bytes);
}

static void
decode_property(struct mq_decoder *d, struct mqtt_property *p)
{
	const uint32_t id = mqtt_take_number(d, 1);
	const enum mqtt_form form = id < MQTT_PROPERTY_IDS ? kinds[id].form :
							     NONE;

	*p = (struct mqtt_property){ .id = (enum mqtt_property_id)id };
	if (form == PAIR)
		p->name = mqtt_take_text(d);
	if (form == NONE)
		d->bad = true;
	else if (form <= FOUR_BYTES)
		p->number = mqtt_take_number(d, form);
	else if (form == LENGTH)
		p->number = mqtt_take_length(d);
	else
		p->bytes = form == BINARY ? mqtt_take_bytes(d) :
					    mqtt_take_text(d);
}

static bool
is_in_range(const struct mqtt_property *p)
{
	if (p->id == MQTT_RESPONSE_TOPIC)
		return p->bytes.size > 0 &&
		    memchr(p->bytes.data, '+', p->bytes.size) == NULL &&
		    memchr(p->bytes.data, '#', p->bytes.size) == NULL;
	return (kinds[p->id].form != BYTE || p->number <= 1) &&
	    (!kinds[p->id].positive || p->number > 0);
}

int
mqtt_properties_check(struct mq_bytes properties, unsigned int type,
    struct mq_error *e)
{
	struct mq_decoder d = { .rest = properties };
	uint64_t seen = 0;

	while (mq_decoder_more(&d)) {
		struct mqtt_property p;

		decode_property(&d, &p);
		if (d.bad)
			return mqtt_fail(e, MQTT_MALFORMED,
			    "property %#04x is unknown or malformed", p.id);
		if ((kinds[p.id].packets >> type & 1) == 0)
			return mqtt_fail(e,
			    p.id == MQTT_SUBSCRIPTION_ID ? MQTT_PROTOCOL_ERROR :
							   MQTT_MALFORMED,
			    "property %#04x does not belong in that packet",
			    p.id);
		if ((seen >> p.id & 1) != 0 && p.id != MQTT_USER_PROPERTY)
			return mqtt_fail(e, MQTT_PROTOCOL_ERROR,
			    "property %#04x is given twice", p.id);
		if (!is_in_range(&p))
			return mqtt_fail(e,
			    p.id == MQTT_ALIAS ? MQTT_BAD_ALIAS :
						 MQTT_PROTOCOL_ERROR,
			    "property %#04x cannot have that value", p.id);
		seen |= UINT64_C(1) << p.id;
	}
	return 0;
}

bool
mqtt_property_next(struct mq_bytes *properties, struct mqtt_property *p)
{
	struct mq_decoder d = { .rest = *properties };

	if (properties->size == 0)
		return false;
	decode_property(&d, p);
	*properties = d.rest;
	return !d.bad;
}

bool
mqtt_property_find(struct mq_bytes properties, enum mqtt_property_id id,
    struct mqtt_property *p)
{
	while (mqtt_property_next(&properties, p))
		if (p->id == id)
			return true;
	return false;
}

uint32_t
mqtt_property_number(struct mq_bytes properties, enum mqtt_property_id id,
    uint32_t otherwise)
{
	struct mqtt_property p;

	return mqtt_property_find(properties, id, &p) ? p.number : otherwise;
}

bool
mqtt_property_add(struct mq_buf *out, const struct mqtt_property *p)
{
	const enum mqtt_form form = kinds[p->id].form;

	if (!is_in_range(p) || !mqtt_is_text(p->name) ||
	    (form == BINARY ? p->bytes.size > UINT16_MAX :
			      !mqtt_is_text(p->bytes)))
		return false;
	mqtt_add_number(out, p->id, 1);
	if (form == PAIR)
		mqtt_add_bytes(out, p->name);
	if (form <= FOUR_BYTES)
		mqtt_add_number(out, p->number, form);
	else if (form == LENGTH)
		mq_buf_add_varint(out, p->number);
	else
		mqtt_add_bytes(out, p->bytes);
	return true;
}
