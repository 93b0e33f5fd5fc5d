/* Parsing the packets that a client sends; see packet.h. */
#include "packet.h"

#include "names.h"

#define LENGTH_BYTES_MAX 4

enum connect_flag {
	RESERVED = 0x01,
	CLEAN = 0x02,
	WILL = 0x04,
	WILL_QOS = 0x18,
	WILL_RETAIN = 0x20,
	PASSWORD = 0x40,
	USER = 0x80
};

struct parsing {
	struct mq_decoder in;
	uint8_t version, flags;
	struct mqtt_packet *packet;
};

#define malformed(e, ...) mqtt_fail(e, MQTT_MALFORMED, __VA_ARGS__)
#define forbidden(e, ...) mqtt_fail(e, MQTT_PROTOCOL_ERROR, __VA_ARGS__)

int
mqtt_measure(struct mq_bytes start, size_t *size, struct mq_error *e)
{
	size_t length = 0;

	for (size_t i = 1; i <= LENGTH_BYTES_MAX; i++) {
		if (i >= start.size)
			return 0;
		length |= (size_t)(start.data[i] & 0x7f) << 7 * (i - 1);
		if (start.data[i] < 0x80) {
			*size = 1 + i + length;
			return 1;
		}
	}
	return malformed(e, "a packet's length is of more than four bytes");
}

/* An invalid length only marks the decoder bad; mqtt_parse reports it. */
static int
parse_properties(struct parsing *p, unsigned int type, struct mq_bytes *taken,
    struct mq_error *e)
{
	*taken = p->version == MQTT_5 ?
	    mq_decode_bytes(&p->in, mqtt_take_length(&p->in)) :
	    mq_bytes_of("");
	return mqtt_properties_check(*taken, type, e);
}

static int
parse_own_properties(struct parsing *p, struct mq_error *e)
{
	return parse_properties(p, p->packet->type, &p->packet->properties, e);
}

static int
parse_id(struct parsing *p, struct mq_error *e)
{
	p->packet->id = (uint16_t)mqtt_take_number(&p->in, 2);
	if (p->packet->id == 0 && !p->in.bad)
		return forbidden(e, "a packet's id cannot be 0");
	return 0;
}

static int
check_name(const struct parsing *p, struct mq_error *e)
{
	if (p->in.bad || mqtt_is_name(p->packet->message.topic))
		return 0;
	return mqtt_fail(e, MQTT_BAD_TOPIC,
	    "a topic's name must have no wildcard, and from 1 to %d levels",
	    MQTT_LEVELS_MAX);
}

static int
parse_will(struct parsing *p, uint32_t flags, struct mq_error *e)
{
	struct mqtt_message *const will = &p->packet->message;

	will->qos = (uint8_t)((flags & WILL_QOS) >> 3);
	will->retain = flags & WILL_RETAIN;
	if (will->qos > 2 ||
	    (!(flags & WILL) && (will->qos > 0 || will->retain)))
		return malformed(e, "the flags of the will are impossible");
	if (!(flags & WILL))
		return 0;
	if (parse_properties(p, 0, &will->properties, e) == -1)
		return -1;
	will->topic = mqtt_take_text(&p->in);
	will->payload = mqtt_take_bytes(&p->in);
	return check_name(p, e);
}

/* An MQTT 3.1 client ("MQIsdp") is refused in the 3.1.1 format, which it
 * understands. */
static int
parse_version(struct parsing *p, struct mq_error *e)
{
	const struct mq_bytes name = mqtt_take_bytes(&p->in);
	const uint32_t level = mqtt_take_number(&p->in, 1);
	const bool ours = mq_bytes_equal(name, mq_bytes_of("MQTT"));

	if (p->in.bad ||
	    (!ours && !mq_bytes_equal(name, mq_bytes_of("MQIsdp"))))
		return malformed(e, "that is not MQTT");
	p->packet->connect.version = p->version = ours && level == MQTT_5 ?
	    MQTT_5 :
	    MQTT_3_1_1;
	if (!ours || level != p->version)
		return mqtt_fail(e, MQTT_BAD_VERSION,
		    "protocol level %u is not supported; use MQTT 3.1.1 or 5",
		    level);
	return 0;
}

static int
parse_connect(struct parsing *p, struct mq_error *e)
{
	struct mqtt_connect *const c = &p->packet->connect;
	struct mqtt_property property;
	uint32_t flags;

	if (parse_version(p, e) == -1)
		return -1;
	flags = mqtt_take_number(&p->in, 1);
	if ((flags & RESERVED) ||
	    (p->version != MQTT_5 && (flags & PASSWORD) && !(flags & USER)))
		return malformed(e, "the flags of CONNECT are impossible");
	c->clean = flags & CLEAN;
	c->has_will = flags & WILL;
	c->keep_alive = (uint16_t)mqtt_take_number(&p->in, 2);
	if (parse_own_properties(p, e) == -1)
		return -1;
	c->client = mqtt_take_text(&p->in);
	if (parse_will(p, flags, e) == -1)
		return -1;
	if (flags & USER)
		c->user = mqtt_take_text(&p->in);
	if (flags & PASSWORD)
		c->password = mqtt_take_bytes(&p->in);
	if (mqtt_property_find(p->packet->properties, MQTT_AUTH_DATA,
		&property) &&
	    !mqtt_property_find(p->packet->properties, MQTT_AUTH_METHOD,
		&property))
		return forbidden(e, "authentication data needs a method");
	return 0;
}

static int
parse_publish(struct parsing *p, struct mq_error *e)
{
	struct mqtt_message *const m = &p->packet->message;

	m->retain = p->flags & 1;
	m->qos = p->flags >> 1 & 3;
	m->duplicate = p->flags & 8;
	if (m->qos > 2 || (m->qos == 0 && m->duplicate))
		return malformed(e, "the flags of PUBLISH are impossible");
	m->topic = mqtt_take_text(&p->in);
	if ((m->qos > 0 && parse_id(p, e) == -1) ||
	    parse_own_properties(p, e) == -1)
		return -1;
	m->properties = p->packet->properties;
	m->payload = mq_decode_bytes(&p->in, p->in.rest.size);
	if (m->topic.size > 0 || p->in.bad)
		return check_name(p, e);
	if (mqtt_property_number(m->properties, MQTT_ALIAS, 0) == 0)
		return forbidden(e, "PUBLISH has neither a topic nor an alias");
	return 0;
}

/* Version 5 lets a packet omit its properties, or both them and its reason. */
static int
parse_reason(struct parsing *p, struct mq_error *e)
{
	if (p->version != MQTT_5 || !mq_decoder_more(&p->in))
		return 0;
	p->packet->reason = (uint8_t)mqtt_take_number(&p->in, 1);
	return mq_decoder_more(&p->in) ? parse_own_properties(p, e) : 0;
}

static int
check_options(const struct parsing *p, struct mq_bytes text, uint32_t options,
    struct mq_error *e)
{
	struct mq_bytes group, filter;

	if (p->version == MQTT_5 ? options >= 0x40 : options > 2)
		return malformed(e, "a subscription has a reserved option");
	if ((options & 3) == 3 || options >> 4 == 3)
		return forbidden(e, "a subscription's options are impossible");
	if ((options & 4) && mqtt_filter_split(text, &group, &filter) &&
	    group.data != NULL)
		return forbidden(e, "a shared subscription cannot be no-local");
	return 0;
}

static int
parse_filters(struct parsing *p, struct mq_error *e)
{
	if (parse_id(p, e) == -1 || parse_own_properties(p, e) == -1)
		return -1;
	p->packet->filters = p->in.rest;
	if (p->in.rest.size == 0 && !p->in.bad)
		return forbidden(e, "the packet has no filter");
	while (mq_decoder_more(&p->in)) {
		const struct mq_bytes text = mqtt_take_text(&p->in);

		if (p->packet->type == MQTT_SUBSCRIBE &&
		    check_options(p, text, mqtt_take_number(&p->in, 1), e) ==
			-1)
			return -1;
	}
	return 0;
}

bool
mqtt_filter_next(struct mqtt_packet *packet, struct mqtt_filter *filter)
{
	struct mq_decoder in = { .rest = packet->filters };
	const struct mq_bytes text = mqtt_take_bytes(&in);
	const uint32_t options = packet->type == MQTT_SUBSCRIBE ?
	    mqtt_take_number(&in, 1) :
	    0;

	*filter = (struct mqtt_filter){ text, options & 3, options >> 4 & 3,
		options & 4, options & 8 };
	packet->filters = in.rest;
	return !in.bad;
}

static int
parse_body(struct parsing *p, struct mq_error *e)
{
	switch (p->packet->type) {
	case MQTT_CONNECT:
		return parse_connect(p, e);
	case MQTT_PUBLISH:
		return parse_publish(p, e);
	case MQTT_PUBACK:
	case MQTT_PUBREC:
	case MQTT_PUBREL:
	case MQTT_PUBCOMP:
		return parse_id(p, e) == -1 ? -1 : parse_reason(p, e);
	case MQTT_SUBSCRIBE:
	case MQTT_UNSUBSCRIBE:
		return parse_filters(p, e);
	case MQTT_PINGREQ:
		return 0;
	case MQTT_DISCONNECT:
		return parse_reason(p, e);
	default:
		return forbidden(e, "a packet of type %u is not expected",
		    p->packet->type);
	}
}

int
mqtt_parse(struct mq_bytes bytes, uint8_t version, struct mqtt_packet *packet,
    struct mq_error *e)
{
	struct parsing p = { { .rest = bytes }, version, .packet = packet };
	const uint32_t first = mqtt_take_number(&p.in, 1);
	const enum mqtt_type type = first >> 4;
	const bool flagged = type == MQTT_PUBREL || type == MQTT_SUBSCRIBE ||
	    type == MQTT_UNSUBSCRIBE;

	*packet = (struct mqtt_packet){ type, .properties = mq_bytes_of("") };
	p.flags = first & 15;
	/* Only version 5 requires the shortest encoding of the length. */
	if ((version == MQTT_5 ? mqtt_take_length(&p.in) :
				 mq_decode_varint(&p.in)) != p.in.rest.size ||
	    p.in.bad || type == 0 ||
	    (type != MQTT_PUBLISH && p.flags != (flagged ? 2 : 0)))
		return malformed(e, "a packet's fixed header is malformed");
	if ((type == MQTT_CONNECT) != (version == 0))
		return forbidden(e, "CONNECT must come first, and only once");
	if (parse_body(&p, e) == -1)
		return -1;
	if (p.in.bad || p.in.rest.size > 0)
		return malformed(e,
		    "a packet of type %u is too short or long, or its text is not UTF-8",
		    type);
	return 0;
}
