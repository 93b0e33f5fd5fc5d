#include "names.h"

#include <stdio.h>

#include "base/text.h"
#include "properties.h"

#define SHARE "$share"

static bool
has(struct mq_bytes text, char byte)
{
	return text.size > 0 && memchr(text.data, byte, text.size) != NULL;
}

static bool
is(struct mq_bytes level, const char *text)
{
	return mq_bytes_equal(level, mq_bytes_of(text));
}

static bool
has_wildcard(struct mq_bytes text)
{
	return has(text, '+') || has(text, '#');
}

struct mq_bytes
mqtt_level_next(struct mq_bytes *rest)
{
	const uint8_t *const slash = rest->size == 0 ?
	    NULL :
	    memchr(rest->data, '/', rest->size);
	const struct mq_bytes level = { rest->data,
		slash == NULL ? rest->size : (size_t)(slash - rest->data) };

	*rest = slash == NULL ?
	    mq_bytes_of(NULL) :
	    mq_bytes_at(slash + 1, rest->size - level.size - 1);
	return level;
}

static bool
has_fit_size(struct mq_bytes text)
{
	size_t levels = 1;

	for (size_t i = 0; text.size >= MQTT_LEVELS_MAX && i < text.size; i++)
		levels += text.data[i] == '/';
	return text.size > 0 && levels <= MQTT_LEVELS_MAX;
}

bool
mqtt_is_name(struct mq_bytes name)
{
	return has_fit_size(name) && !has_wildcard(name);
}

bool
mqtt_filter_split(struct mq_bytes text, struct mq_bytes *group,
    struct mq_bytes *filter)
{
	struct mq_bytes rest = text;

	*group = mq_bytes_of(NULL);
	*filter = text;
	if (is(mqtt_level_next(&rest), SHARE) && rest.data != NULL) {
		*group = mqtt_level_next(&rest);
		*filter = rest;
		if (!mqtt_is_name(*group))
			return false;
	}
	for (rest = *filter; rest.data != NULL;) {
		const struct mq_bytes level = mqtt_level_next(&rest);

		if (has_wildcard(level) && !is(level, "+") &&
		    !(is(level, "#") && rest.data == NULL))
			return false;
	}
	return has_fit_size(*filter);
}

bool
mqtt_filter_matches(struct mq_bytes filter, struct mq_bytes name)
{
	if (name.size > 0 && name.data[0] == '$' && filter.size > 0 &&
	    has_wildcard(mq_bytes_at(filter.data, 1)))
		return false;
	while (filter.data != NULL) {
		const struct mq_bytes wanted = mqtt_level_next(&filter);

		if (is(wanted, "#"))
			return true;
		if (name.data == NULL ||
		    (!mq_bytes_equal(mqtt_level_next(&name), wanted) &&
			!is(wanted, "+")))
			return false;
	}
	return name.data == NULL;
}

/* May this character stay unescaped in an mq name?  The first character has
 * stricter rules, so any other is tested after a letter. */
static bool
can_stay(struct mq_bytes character, bool first)
{
	uint8_t trial[5] = { 'x' };

	if (character.size >= sizeof(trial) || character.data[0] == '%')
		return false;
	memcpy(trial + 1, character.data, character.size);
	return mq_name_problem(first ?
		       character :
		       mq_bytes_at(trial, character.size + 1)) == NULL;
}

bool
mqtt_escape(struct mq_bytes text, char name[MQ_NAME_MAX + 1])
{
	const bool plain = !has(text, '%') && mq_name_problem(text) == NULL;
	size_t size = 0;

	memcpy(name, "%", sizeof("%"));
	for (size_t at = 0, end; at < text.size; at = end) {
		bool stays;

		for (end = plain ? text.size : at + 1;
		     end < text.size && mq_is_continuation(text.data[end]);)
			end++;
		stays = plain ||
		    can_stay(mq_bytes_at(text.data + at, end - at), at == 0);
		if (size + (end - at) * (stays ? 1 : 3) > MQ_NAME_MAX)
			return false;
		for (; at < end; at++)
			if (stays)
				name[size++] = (char)text.data[at];
			else
				size += (size_t)snprintf(name + size, 4,
				    "%%%02X", text.data[at]);
		name[size] = '\0';
	}
	return true;
}

bool
mqtt_topic_of(struct mq_bytes name, char topic[MQ_NAME_MAX + 1])
{
	const struct mq_bytes level = mqtt_level_next(&name);

	if (!is(level, "+") && !is(level, "#"))
		return mqtt_escape(level, topic);
	memcpy(topic, ANY_TOPIC, sizeof(ANY_TOPIC));
	return true;
}

static bool
is_name_of(struct mq_bytes name, const char *topic)
{
	char its[MQ_NAME_MAX + 1];
	size_t n = 0;

	/* A topic without an escape is its own first level. */
	while (n < name.size && topic[n] != '\0' && topic[n] != '%' &&
	    name.data[n] == (uint8_t)topic[n])
		n++;
	return mqtt_is_name(name) && mqtt_is_text(name) &&
	    ((topic[n] == '\0' && (n == name.size || name.data[n] == '/')) ||
		(mqtt_topic_of(name, its) && strcmp(its, topic) == 0));
}

static void
add_unescaped(struct mq_buf *out, const char *topic)
{
	for (const char *at = topic; *at != '\0'; at++) {
		uint8_t byte = (uint8_t)*at;

		if (*at == '%' &&
		    (strnlen(at, 3) < 3 ||
			!mq_hex_parse(mq_bytes_at(at + 1, 2), &byte)))
			continue;
		at += *at == '%' ? 2 : 0;
		mq_buf_add(out, &byte, 1);
	}
}

/* Every name returned maps back to the message's topic, so a key cannot make a
 * message appear to come from another topic. */
struct mq_bytes
mqtt_name_of(const struct mq_message *message, struct mq_buf *made)
{
	size_t level_size;

	if (is_name_of(message->key, message->topic))
		return message->key;
	mq_buf_clear(made);
	add_unescaped(made, message->topic);
	level_size = made->size;
	mq_buf_add(made, "/", 1);
	mq_buf_add_bytes(made, message->key);
	if (made->failed)
		return mq_bytes_of(NULL);
	if (message->key.size == 0 ||
	    !is_name_of(mq_buf_bytes(made), message->topic))
		made->size = level_size > 0 ? level_size : 1;
	return is_name_of(mq_buf_bytes(made), message->topic) ?
	    mq_buf_bytes(made) :
	    mq_bytes_of(NULL);
}
