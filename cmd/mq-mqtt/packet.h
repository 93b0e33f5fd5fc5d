/*
 * Parsing (packet.c) and encoding (compose.c) of MQTT 3.1.1 and 5 packets.
 * Nothing here does I/O.  A parsed packet points into the bytes that it was
 * parsed from.
 */
#ifndef MQ_MQTT_PACKET_H
#define MQ_MQTT_PACKET_H

#include "properties.h"

#define MQTT_3_1_1 4
#define MQTT_5 5

enum mqtt_type {
	MQTT_CONNECT = 1,
	MQTT_CONNACK,
	MQTT_PUBLISH,
	MQTT_PUBACK,
	MQTT_PUBREC,
	MQTT_PUBREL,
	MQTT_PUBCOMP,
	MQTT_SUBSCRIBE,
	MQTT_SUBACK,
	MQTT_UNSUBSCRIBE,
	MQTT_UNSUBACK,
	MQTT_PINGREQ,
	MQTT_PINGRESP,
	MQTT_DISCONNECT,
	MQTT_AUTH
};

/* A PUBLISH, or a will.  The topic is a valid name, or empty with an alias. */
struct mqtt_message {
	struct mq_bytes topic, properties, payload;
	uint8_t qos;
	bool retain, duplicate;
};

/* A CONNECT.  Fields that the client left out are absent. */
struct mqtt_connect {
	uint8_t version; /* set as soon as it is known, even on failure */
	bool clean;
	uint16_t keep_alive;
	struct mq_bytes client, user, password;
	bool has_will;
};

struct mqtt_packet {
	enum mqtt_type type;
	uint16_t id;
	uint8_t reason;		     /* of an acknowledgement or a DISCONNECT */
	struct mq_bytes properties;  /* checked; empty in 3.1.1 */
	struct mqtt_message message; /* of a PUBLISH, or CONNECT's will */
	struct mqtt_connect connect;
	struct mq_bytes filters; /* at least one, for mqtt_filter_next */
};

/* Find the size of the packet that starts with these bytes.  Returns 1 with
 * *size set, 0 if more bytes are needed to tell, or -1 as mqtt_fail does. */
int mqtt_measure(struct mq_bytes start, size_t *size, struct mq_error *e);

/* Parse and check one whole packet from a client; fails as mqtt_fail does.
 * Pass the connection's version, or 0 for its first packet.  The first packet
 * must be a CONNECT, and no later one may be. */
int mqtt_parse(struct mq_bytes bytes, uint8_t version,
    struct mqtt_packet *packet, struct mq_error *e);

/* One filter of a SUBSCRIBE or UNSUBSCRIBE.  The text is only known to be
 * UTF-8; mqtt_filter_split checks its syntax. */
struct mqtt_filter {
	struct mq_bytes text;
	uint8_t qos, retain_handling;
	bool no_local, retain_as_published;
};

/* Remove the first of the packet's filters.  Returns false if none is left. */
bool mqtt_filter_next(struct mqtt_packet *packet, struct mqtt_filter *filter);

/* Each of these appends one packet for a client of the given version.  For
 * 3.1.1, properties are left out, and a reason becomes the nearest return code
 * if the packet has one. */
void mqtt_add_connack(struct mq_buf *out, uint8_t version, bool present,
    enum mqtt_reason reason, struct mq_bytes properties);
void mqtt_add_ack(struct mq_buf *out, uint8_t version, enum mqtt_type type,
    uint16_t id, enum mqtt_reason reason);
void mqtt_add_suback(struct mq_buf *out, uint8_t version, enum mqtt_type type,
    uint16_t id, struct mq_bytes reasons);
void mqtt_add_pingresp(struct mq_buf *out);
void mqtt_add_disconnect(struct mq_buf *out, uint8_t version,
    enum mqtt_reason reason, struct mq_bytes properties);

/* Append all of a PUBLISH but its payload, or find the whole packet's size. */
void mqtt_add_publish_head(struct mq_buf *out, uint8_t version, uint16_t id,
    const struct mqtt_message *m);
size_t mqtt_publish_size(uint8_t version, const struct mqtt_message *m);

#endif
