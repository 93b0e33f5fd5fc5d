/* Encoding the packets that are sent to a client; see packet.h. */
#include "packet.h"

static size_t
length_size(size_t length)
{
	uint8_t bytes[MQ_VARINT_MAX];

	return mq_varint_put(bytes, length);
}

static size_t
properties_size(uint8_t version, struct mq_bytes properties)
{
	return version == MQTT_5 ?
	    length_size(properties.size) + properties.size :
	    0;
}

static void
add_properties(struct mq_buf *out, uint8_t version, struct mq_bytes properties)
{
	if (version == MQTT_5)
		mq_buf_add_string(out, properties);
}

static void
add_head(struct mq_buf *out, enum mqtt_type type, uint32_t flags, size_t length)
{
	mqtt_add_number(out, type << 4 | flags, 1);
	mq_buf_add_varint(out, length);
}

/* The 3.1.1 CONNACK return code for an MQTT 5 reason. */
static uint32_t
code_of(enum mqtt_reason reason)
{
	switch (reason) {
	case MQTT_SUCCESS:
		return 0;
	case MQTT_BAD_VERSION:
		return 1;
	case MQTT_BAD_CLIENT:
		return 2;
	case MQTT_BAD_LOGIN:
		return 4;
	case MQTT_NOT_AUTHORIZED:
		return 5;
	default:
		return 3;
	}
}

/* In 3.1.1 a CONNECT that breaks the rules gets no answer. */
void
mqtt_add_connack(struct mq_buf *out, uint8_t version, bool present,
    enum mqtt_reason reason, struct mq_bytes properties)
{
	if (version != MQTT_5 &&
	    (reason == MQTT_MALFORMED || reason == MQTT_PROTOCOL_ERROR ||
		reason == MQTT_BAD_TOPIC))
		return;
	add_head(out, MQTT_CONNACK, 0,
	    2 + properties_size(version, properties));
	mqtt_add_number(out, present && reason == MQTT_SUCCESS, 1);
	mqtt_add_number(out, version == MQTT_5 ? reason : code_of(reason), 1);
	add_properties(out, version, properties);
}

static size_t
publish_length(uint8_t version, const struct mqtt_message *m)
{
	return 2 + m->topic.size + (m->qos > 0 ? 2U : 0U) +
	    properties_size(version, m->properties) + m->payload.size;
}

size_t
mqtt_publish_size(uint8_t version, const struct mqtt_message *m)
{
	const size_t length = publish_length(version, m);

	return 1 + length_size(length) + length;
}

void
mqtt_add_publish_head(struct mq_buf *out, uint8_t version, uint16_t id,
    const struct mqtt_message *m)
{
	add_head(out, MQTT_PUBLISH,
	    (m->duplicate && m->qos > 0 ? 8U : 0U) | (uint32_t)m->qos << 1 |
		m->retain,
	    publish_length(version, m));
	mqtt_add_bytes(out, m->topic);
	if (m->qos > 0)
		mqtt_add_number(out, id, 2);
	add_properties(out, version, m->properties);
}

void
mqtt_add_ack(struct mq_buf *out, uint8_t version, enum mqtt_type type,
    uint16_t id, enum mqtt_reason reason)
{
	const bool explains = version == MQTT_5 && reason != MQTT_SUCCESS;

	add_head(out, type, type == MQTT_PUBREL ? 2 : 0, explains ? 3 : 2);
	mqtt_add_number(out, id, 2);
	if (explains)
		mqtt_add_number(out, reason, 1);
}

void
mqtt_add_suback(struct mq_buf *out, uint8_t version, enum mqtt_type type,
    uint16_t id, struct mq_bytes reasons)
{
	static const struct mq_bytes none;

	if (version != MQTT_5 && type == MQTT_UNSUBACK)
		reasons.size = 0;
	add_head(out, type, 0,
	    2 + properties_size(version, none) + reasons.size);
	mqtt_add_number(out, id, 2);
	add_properties(out, version, none);
	for (size_t i = 0; i < reasons.size; i++)
		mqtt_add_number(out,
		    version != MQTT_5 && reasons.data[i] > MQTT_UNSPECIFIED ?
			MQTT_UNSPECIFIED :
			reasons.data[i],
		    1);
}

void
mqtt_add_pingresp(struct mq_buf *out)
{
	add_head(out, MQTT_PINGRESP, 0, 0);
}

void
mqtt_add_disconnect(struct mq_buf *out, uint8_t version,
    enum mqtt_reason reason, struct mq_bytes properties)
{
	if (version != MQTT_5)
		return;
	add_head(out, MQTT_DISCONNECT, 0,
	    1 + properties_size(version, properties));
	mqtt_add_number(out, reason, 1);
	add_properties(out, version, properties);
}
