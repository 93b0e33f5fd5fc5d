/*
 * MQTT's topic names and filters, and how they map to mq topics.  The first
 * level of a name is the mq topic and the whole name is the key: "a/b/c" is
 * stored in topic "a" with the key "a/b/c".
 */
#ifndef MQ_MQTT_NAMES_H
#define MQ_MQTT_NAMES_H

#include "model/message.h"

#define MQTT_LEVELS_MAX 128

/* The topic of a filter that starts with a wildcard. */
#define ANY_TOPIC "*"

/* The prefix of every gateway's own topic, which clients cannot use. */
#define STATE_LOG_PREFIX "mq-mqtt."

static inline bool
is_any_topic(const char *topic)
{
	return topic[0] == ANY_TOPIC[0];
}

static inline bool
is_state_topic(const char *topic)
{
	return strncmp(topic, STATE_LOG_PREFIX, strlen(STATE_LOG_PREFIX)) == 0;
}

/* Is this a valid topic name: not empty, without wildcards, and of at most
 * MQTT_LEVELS_MAX levels?  The caller has checked that it is valid text. */
bool mqtt_is_name(struct mq_bytes name);

/* Split "$share/GROUP/FILTER" into its group and filter.  For an ordinary
 * filter, *group is absent.  Returns false if the filter is not valid. */
bool mqtt_filter_split(struct mq_bytes text, struct mq_bytes *group,
    struct mq_bytes *filter);

/* Does the filter match the name?  As MQTT requires, a leading wildcard does
 * not match a name that starts with $. */
bool mqtt_filter_matches(struct mq_bytes filter, struct mq_bytes name);

/* Remove and return the first level of *rest, which becomes absent after the
 * last level. */
struct mq_bytes mqtt_level_next(struct mq_bytes *rest);

/* Turn any text into a valid mq name, writing %XX for % and for each byte that
 * a name cannot contain.  Empty text becomes "%".  Returns false if the result
 * would be too long. */
bool mqtt_escape(struct mq_bytes text, char name[MQ_NAME_MAX + 1]);

/* Set the mq topic of a name or a filter.  Returns false if the topic would be
 * too long. */
bool mqtt_topic_of(struct mq_bytes name, char topic[MQ_NAME_MAX + 1]);

/* Return the MQTT name under which a stored message is published.  That is its
 * key, if the key is a name that maps to the message's topic; otherwise
 * TOPIC/KEY, or just TOPIC if that is not a valid name.  The result points to
 * the key or into the buffer.  It is absent if no name maps to the topic. */
struct mq_bytes mqtt_name_of(const struct mq_message *message,
    struct mq_buf *made);

#endif
