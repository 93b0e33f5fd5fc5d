/* The input is what an MQTT client sends.  What is accepted must come out the
 * same when it is written and read again, and its names must map both ways. */
#include "../../cmd/mq-mqtt/names.h"
#include "../../cmd/mq-mqtt/packet.h"
#include "base/text.h"
#include "fuzz.h"

static void
check_name(struct mq_bytes name)
{
	char topic[MQ_NAME_MAX + 1], again[MQ_NAME_MAX + 1];
	struct mq_message message = { .key = name, .topic = topic };
	struct mq_buf made = { 0 };

	if (name.size == 0 || !mqtt_topic_of(name, topic))
		return;
	require(mq_name_problem(mq_bytes_of(topic)) == NULL, "a bad escape");
	require(mq_bytes_equal(mqtt_name_of(&message, &made), name),
	    "a name is changed");
	require(mqtt_filter_matches(name, name), "a name misses itself");
	message.key = mq_bytes_of("#");
	require(mqtt_topic_of(mqtt_name_of(&message, &made), again) &&
		strcmp(again, topic) == 0,
	    "a topic's level is changed");
	mq_buf_free(&made);
}

static void
check_publish(const struct mqtt_packet *packet, uint8_t version)
{
	struct mqtt_message message = packet->message;
	struct mq_buf properties = { 0 }, bytes = { 0 };
	struct mq_bytes rest = message.properties;
	struct mqtt_property property;
	struct mqtt_packet again;
	struct mq_error e;

	while (mqtt_property_next(&rest, &property))
		require(mqtt_property_add(&properties, &property),
		    "a property is refused");
	message.properties = mq_buf_bytes(&properties);
	mqtt_add_publish_head(&bytes, version, packet->id, &message);
	mq_buf_add_bytes(&bytes, message.payload);
	require(bytes.size == mqtt_publish_size(version, &message) &&
		mqtt_parse(mq_buf_bytes(&bytes), version, &again, &e) == 0 &&
		again.id == packet->id && again.message.qos == message.qos &&
		mq_bytes_equal(again.properties, packet->properties) &&
		mq_bytes_equal(again.message.topic, message.topic) &&
		mq_bytes_equal(again.message.payload, message.payload),
	    "a message is changed");
	mq_buf_free(&properties);
	mq_buf_free(&bytes);
}

static void
check_packet(struct mqtt_packet *packet, uint8_t version)
{
	struct mq_bytes group, text;
	struct mqtt_filter filter;

	check_name(packet->message.topic);
	if (packet->type == MQTT_PUBLISH)
		check_publish(packet, version);
	while (mqtt_filter_next(packet, &filter))
		if (mqtt_filter_split(filter.text, &group, &text))
			(void)mqtt_filter_matches(text, mq_bytes_of("a/b"));
}

/* Each packet gets memory of just its size, so that reading past it shows. */
int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct mq_decoder in = { .rest = { data, size } };
	uint8_t version = 0;
	struct mq_error e;
	size_t length;

	while (mqtt_measure(in.rest, &length, &e) == 1 &&
	    length <= in.rest.size) {
		uint8_t *const copy = malloc(length);
		struct mqtt_packet packet;

		require(copy != NULL, "out of memory");
		memcpy(copy, mq_decode_bytes(&in, length).data, length);
		if (mqtt_parse(mq_bytes_at(copy, length), version, &packet,
			&e) == 0) {
			if (packet.type == MQTT_CONNECT)
				version = packet.connect.version;
			check_packet(&packet, version);
		}
		free(copy);
	}
	return 0;
}
