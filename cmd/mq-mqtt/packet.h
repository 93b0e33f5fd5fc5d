/* MQTT's packets, of versions 3.1.1 and 5.  Nothing here does input or output,
 * and a parsed packet points into its bytes. */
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

/* What is not given is absent. */
struct mqtt_connect {
	uint8_t version; /* set as soon as it is known, also on failure */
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

/* Returns 1 with the size of the whole packet that the bytes start, 0 if more
 * are needed to tell, or -1.  These two fail as mqtt_fail does. */
int mqtt_measure(struct mq_bytes start, size_t *size, struct mq_error *e);

/* Parse and check one whole packet from a client.  The version is that of the
 * connection; or 0, and then it must be a CONNECT, and otherwise must not. */
int mqtt_parse(struct mq_bytes bytes, uint8_t version,
    struct mqtt_packet *packet, struct mq_error *e);

/* Of a SUBSCRIBE or an UNSUBSCRIBE.  The text is UTF-8; see names.h for more.
 */
struct mqtt_filter {
	struct mq_bytes text;
	uint8_t qos, retain_handling;
	bool no_local, retain_as_published;
};

/* Take the first off the packet's filters; false when none is left. */
bool mqtt_filter_next(struct mqtt_packet *packet, struct mqtt_filter *filter);

/* Each adds a packet for a client of that version.  In 3.1.1 the properties are
 * left out, and reasons become what it has, if anything. */
void mqtt_add_connack(struct mq_buf *out, uint8_t version, bool present,
    enum mqtt_reason reason, struct mq_bytes properties);
void mqtt_add_publish(struct mq_buf *out, uint8_t version, uint16_t id,
    const struct mqtt_message *m);
void mqtt_add_ack(struct mq_buf *out, uint8_t version, enum mqtt_type type,
    uint16_t id, enum mqtt_reason reason);
void mqtt_add_suback(struct mq_buf *out, uint8_t version, enum mqtt_type type,
    uint16_t id, struct mq_bytes reasons);
void mqtt_add_pingresp(struct mq_buf *out);
void mqtt_add_disconnect(struct mq_buf *out, uint8_t version,
    enum mqtt_reason reason, struct mq_bytes properties);

/* Of the packet that mqtt_add_publish would add. */
size_t mqtt_publish_size(uint8_t version, const struct mqtt_message *m);

#endif
