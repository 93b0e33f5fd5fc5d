/* MQTT's topic names and filters, and the mq topics that they stand for. */
#ifndef MQ_MQTT_NAMES_H
#define MQ_MQTT_NAMES_H

#include "model/message.h"

#define MQTT_LEVELS_MAX 128

/* For text: is it not empty, without wildcards, and within the levels' limit?
 */
bool mqtt_is_name(struct mq_bytes name);

/* Of $share/GROUP/FILTER set both; of another, the group is absent.  False if
 * it is not a valid filter. */
bool mqtt_filter_split(struct mq_bytes text, struct mq_bytes *group,
    struct mq_bytes *filter);

/* A leading wildcard does not match a leading $. */
bool mqtt_filter_matches(struct mq_bytes filter, struct mq_bytes name);

/* Take the first level off; *rest is absent after the last. */
struct mq_bytes mqtt_level_next(struct mq_bytes *rest);

/* Make an mq name of any text, with %XX for each byte that cannot be there and
 * for %; empty text is "%".  False if that would be too long. */
bool mqtt_escape(struct mq_bytes text, char name[MQ_NAME_MAX + 1]);

/* The mq topic of a name, or of a filter that starts with no wildcard. */
bool mqtt_topic_of(struct mq_bytes name, char topic[MQ_NAME_MAX + 1]);

/* The name under which a stored message is published: its key, if that is a
 * name of its topic; or else the topic's level, followed by a slash and any key
 * that makes a name so.  It is the key itself, or is made in the buffer. Absent
 * if no name stands for the topic. */
struct mq_bytes mqtt_name_of(const struct mq_message *message,
    struct mq_buf *made);

#endif
