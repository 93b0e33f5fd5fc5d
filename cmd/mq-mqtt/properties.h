/*
 * MQTT 5's properties and reason codes, and the fields that packets are made
 * of.
 */
#ifndef MQ_MQTT_PROPERTIES_H
#define MQ_MQTT_PROPERTIES_H

#include "base/buf.h"

#define MQTT_LENGTH_MAX 268435455 /* of what follows a fixed header */

enum mqtt_reason {
	MQTT_SUCCESS = 0x00,
	MQTT_NO_SUBSCRIPTION = 0x11,
	MQTT_UNSPECIFIED = 0x80,
	MQTT_MALFORMED = 0x81,
	MQTT_PROTOCOL_ERROR = 0x82,
	MQTT_IMPLEMENTATION_ERROR = 0x83,
	MQTT_BAD_VERSION = 0x84,
	MQTT_BAD_CLIENT = 0x85,
	MQTT_BAD_LOGIN = 0x86,
	MQTT_NOT_AUTHORIZED = 0x87,
	MQTT_UNAVAILABLE = 0x88,
	MQTT_BUSY = 0x89,
	MQTT_SHUTTING_DOWN = 0x8b,
	MQTT_BAD_METHOD = 0x8c,
	MQTT_KEEP_ALIVE_TIMEOUT = 0x8d,
	MQTT_TAKEN_OVER = 0x8e,
	MQTT_BAD_FILTER = 0x8f,
	MQTT_BAD_TOPIC = 0x90,
	MQTT_ID_NOT_FOUND = 0x92,
	MQTT_RECEIVE_MAXIMUM_EXCEEDED = 0x93,
	MQTT_BAD_ALIAS = 0x94,
	MQTT_TOO_LARGE = 0x95,
	MQTT_OVER_QUOTA = 0x97
};

/* Fail because of a client's mistake.  The reason becomes the error's code. */
#define mqtt_fail(e, reason, ...) \
	(mq_error_set(e, EX_PROTOCOL, reason, __VA_ARGS__), mq_failed())

enum mqtt_property_id {
	MQTT_PAYLOAD_FORMAT = 0x01,
	MQTT_MESSAGE_EXPIRY = 0x02,
	MQTT_CONTENT_TYPE = 0x03,
	MQTT_RESPONSE_TOPIC = 0x08,
	MQTT_CORRELATION_DATA = 0x09,
	MQTT_SUBSCRIPTION_ID = 0x0b,
	MQTT_SESSION_EXPIRY = 0x11,
	MQTT_ASSIGNED_CLIENT = 0x12,
	MQTT_SERVER_KEEP_ALIVE = 0x13,
	MQTT_AUTH_METHOD = 0x15,
	MQTT_AUTH_DATA = 0x16,
	MQTT_REQUEST_PROBLEM = 0x17,
	MQTT_WILL_DELAY = 0x18,
	MQTT_REQUEST_RESPONSE = 0x19,
	MQTT_SERVER_REFERENCE = 0x1c,
	MQTT_REASON_STRING = 0x1f,
	MQTT_RECEIVE_MAXIMUM = 0x21,
	MQTT_ALIAS_MAXIMUM = 0x22,
	MQTT_ALIAS = 0x23,
	MQTT_MAXIMUM_QOS = 0x24,
	MQTT_RETAIN_AVAILABLE = 0x25,
	MQTT_USER_PROPERTY = 0x26,
	MQTT_MAXIMUM_PACKET = 0x27,
	MQTT_WILDCARDS_AVAILABLE = 0x28,
	MQTT_IDS_AVAILABLE = 0x29,
	MQTT_SHARING_AVAILABLE = 0x2a,
	MQTT_PROPERTY_IDS
};

/* A property's value is a number or bytes.  A user property also has a name. */
struct mqtt_property {
	enum mqtt_property_id id;
	uint32_t number;
	struct mq_bytes name, bytes;
};

/* Check that a client may send these properties in a packet of this type (0 for
 * a will), that each is in range, and that only user properties repeat. */
int mqtt_properties_check(struct mq_bytes properties, unsigned int type,
    struct mq_error *e);

/* Remove the first of already checked properties.  False if none is left. */
bool mqtt_property_next(struct mq_bytes *properties, struct mqtt_property *p);
bool mqtt_property_find(struct mq_bytes properties, enum mqtt_property_id id,
    struct mqtt_property *p);
uint32_t mqtt_property_number(struct mq_bytes properties,
    enum mqtt_property_id id, uint32_t otherwise);

/* Append a property.  Returns false, adding nothing, if MQTT cannot carry its
 * value. */
bool mqtt_property_add(struct mq_buf *out, const struct mqtt_property *p);

/* Is this an MQTT string: UTF-8 without a NUL, of at most 65535 bytes? */
bool mqtt_is_text(struct mq_bytes text);

/* Decode and encode fields.  An invalid field marks the decoder bad. */
uint32_t mqtt_take_number(struct mq_decoder *d, size_t width);
uint32_t mqtt_take_length(struct mq_decoder *d);
struct mq_bytes mqtt_take_bytes(struct mq_decoder *d);
struct mq_bytes mqtt_take_text(struct mq_decoder *d);
void mqtt_add_number(struct mq_buf *out, uint32_t number, size_t width);
void mqtt_add_bytes(struct mq_buf *out, struct mq_bytes bytes);

#endif
