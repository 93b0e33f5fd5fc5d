#include "model/settings.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "base/clock.h"
#include "base/lines.h"
#include "base/text.h"
#include "model/replica.h"

#define HOUR (3600 * (uint64_t)MQ_SECOND)
#define VALUE_MAX 8192

enum settings_kind {
	WORD,
	NUMBER,
	SIZE,
	DURATION
};

/* A keyword and its value.  If several keywords have the same value, the first
 * is printed. */
struct word {
	const char *text;
	uint64_t value;
};

static const struct word none[] = { { 0 } };
static const struct word flushes[] = { { "none", MQ_FLUSH_NONE },
	{ "async", MQ_FLUSH_ASYNC }, { "sync", MQ_FLUSH_SYNC }, { 0 } };
static const struct word switches[] = { { "yes", 1 }, { "no", 0 }, { "on", 1 },
	{ "off", 0 }, { "true", 1 }, { "false", 0 }, { "1", 1 }, { "0", 0 },
	{ 0 } };
static const struct word codecs[] = { { "yes", 1 }, { "no", 0 }, { "on", 1 },
	{ "off", 0 }, { "true", 1 }, { "false", 0 }, { "1", 1 }, { "0", 0 },
	{ "zstd", 1 }, { "none", 0 }, { 0 } };
static const struct word ages[] = { { "forever", MQ_UNLIMITED },
	{ "consumed", MQ_CONSUMED }, { 0 } };
static const struct word sizes[] = { { "unlimited", MQ_UNLIMITED },
	{ "none", MQ_UNLIMITED }, { 0 } };
static const struct word unreads[] = { { "keep", MQ_UNREAD_KEEP },
	{ "drop", MQ_UNREAD_DROP }, { 0 } };
static const struct word autos[] = { { "auto", MQ_AUTO }, { 0 } };

/* One row for each setting, in the order of enum mq_setting.  forms describes
 * the valid values in an error message, and built_in is the default. */
static const struct rule {
	const char *name;
	enum settings_kind kind;
	const struct word *words;
	const char *forms;
	uint64_t min, max, built_in;
} rules[MQ_SETTINGS] = {
	{ "queues", NUMBER, none, "1 to 65536", 1, 65536, 1 },
	{ "flush", WORD, flushes, "none, async or sync", 0, 0, MQ_FLUSH_NONE },
	{ "replicas", NUMBER, none, "0 to 16", 0, MQ_REPLICAS_MAX, 0 },
	{ "compress", WORD, codecs, "yes or no", 0, 0, 0 },
	{ "max-age", DURATION, ages, "a duration, forever or consumed", 0,
	    INT64_MAX, 7 * 24 * HOUR },
	{ "max-size", SIZE, sizes, "a size or unlimited", 0, INT64_MAX,
	    MQ_UNLIMITED },
	{ "unread", WORD, unreads, "keep or drop", 0, 0, MQ_UNREAD_KEEP },
	{ "max-message", SIZE, none, "a size from 1 to 1G", 1, MQ_BODY_MAX,
	    16 * MQ_MIB },
	{ "unique-window", DURATION, none, "a duration", 0, INT64_MAX, HOUR },
	{ "segment-size", SIZE, none, "a size from 1k to 1G", MQ_KIB, MQ_GIB,
	    128 * MQ_MIB },
	{ "min-free", SIZE, autos, "a size or auto", 0, INT64_MAX, MQ_AUTO },
	{ "auto-create", WORD, switches, "yes or no", 0, 0, 1 },
};

const char *
mq_setting_name(enum mq_setting setting)
{
	return rules[setting].name;
}

/* Is the text a bare number of 2 or more?  Elsewhere in mq that means seconds,
 * but it means days to find(1) and milliseconds to Kafka, and a wrong max-age
 * deletes messages.  0 and 1 are allowed because scripts use them to expire
 * everything. */
static bool
lacks_unit(const char *text)
{
	struct mq_error ignored;
	uint64_t number;

	return text[strspn(text, "0123456789")] == '\0' &&
	    mq_number_parse(text, 2, INT64_MAX, &number, &ignored) == 0;
}

int
mq_setting_parse(enum mq_setting setting, const char *text, uint64_t *value,
    struct mq_error *e)
{
	const struct rule *const rule = &rules[setting];
	int64_t us = 0;
	int rc = -1;

	for (const struct word *word = rule->words; word->text != NULL; word++)
		if (strcasecmp(text, word->text) == 0) {
			*value = word->value;
			return 0;
		}
	if (setting == MQ_SET_MAX_AGE && lacks_unit(text))
		return mq_refuse(e, EX_USAGE,
		    "%s needs a unit, as in %sd, %ss or %sms", text, text, text,
		    text);
	if (rule->kind == NUMBER)
		rc = mq_number_parse(text, rule->min, rule->max, value, e);
	if (rule->kind == SIZE)
		rc = mq_size_parse(text, value, e);
	if (rule->kind == DURATION) {
		rc = mq_duration_parse(text, &us, e);
		*value = (uint64_t)us;
	}
	if (rc == -1 && rule->kind != WORD && rule->words == none)
		return -1;
	if (rc == -1 || *value < rule->min || *value > rule->max)
		return mq_refuse(e, EX_USAGE, "\"%s\" is not %s", text,
		    rule->forms);
	return 0;
}

void
mq_setting_format(enum mq_setting setting, uint64_t value,
    char text[MQ_UNITS_TEXT_SIZE])
{
	const struct rule *const rule = &rules[setting];
	const struct word *word = rule->words;

	while (word->text != NULL && word->value != value)
		word++;
	if (word->text != NULL)
		(void)snprintf(text, MQ_UNITS_TEXT_SIZE, "%s", word->text);
	else if (rule->kind == SIZE)
		mq_size_format(value, text);
	else if (rule->kind == DURATION)
		mq_duration_format((int64_t)value, text);
	else
		(void)snprintf(text, MQ_UNITS_TEXT_SIZE, "%" PRIu64, value);
}

/* Kafka's setting names are refused with advice rather than translated, because
 * their units and scopes differ from ours. */
static const struct {
	const char *key, *advice;
} kafka_keys[] = {
	{ "partitions", "queues=N" },
	{ "num.partitions", "queues=N" },
	{ "replication-factor",
	    "replicas=N, which does not count the primary" },
	{ "min.insync.replicas",
	    "replicas=N, which does not count the primary" },
	{ "retention.ms",
	    "max-age with a unit, as in max-age=7d, or max-age=forever" },
	{ "retention.bytes", "max-size, which is for the whole topic" },
	{ "max.message.bytes", "max-message=SIZE" },
	{ "compression.type", "compress=yes" },
	{ "segment.bytes", "mq-topic defaults segment-size=SIZE" },
	{ "flush.messages", "flush=sync" },
	{ "auto.create.topics.enable", "mq-topic defaults auto-create=no" },
};

/* Compare the text with a key, ignoring case.  "_" matches "-", because the
 * JSON of mq-topic list spells the names that way. */
static bool
is_key(struct mq_bytes text, const char *key)
{
	if (text.size != strlen(key))
		return false;
	for (size_t i = 0; i < text.size; i++)
		if ((text.data[i] == '_' ? '-' : tolower(text.data[i])) !=
		    key[i])
			return false;
	return true;
}

static const char *
kafka_advice(struct mq_bytes key)
{
	for (size_t i = 0; i < MQ_COUNT(kafka_keys); i++)
		if (is_key(key, kafka_keys[i].key))
			return kafka_keys[i].advice;
	return NULL;
}

static int
refuse_unknown(struct mq_bytes key, size_t count, struct mq_error *e)
{
	const char *const advice = kafka_advice(key);

	key.size = mq_min(key.size, MQ_NAME_MAX);
	mq_error_set(e, EX_USAGE, 0, "unknown setting \"%.*s\": use",
	    MQ_BYTES_ARG(key));
	if (advice != NULL) {
		mq_error_suffix(e, " %s", advice);
		return -1;
	}
	for (size_t i = 0; i < count; i++)
		mq_error_suffix(e, "%s %s", i > 0 ? "," : "", rules[i].name);
	if (count == MQ_TOPIC_SETTINGS)
		mq_error_suffix(e, ", brokers");
	return -1;
}

static int
assign_brokers(struct mq_settings *settings, const char *value, size_t count,
    struct mq_error *e)
{
	if (count != MQ_TOPIC_SETTINGS)
		return mq_refuse(e, EX_USAGE,
		    "brokers is a setting of a topic, and has no default");
	if (value == NULL || value[0] == '\0')
		return mq_refuse(e, EX_USAGE,
		    "brokers needs a value: write brokers=NAME[,NAME...]");
	if (mq_brokers_parse(value, settings->placement.brokers, e) == 0)
		return 0;
	mq_error_prefix(e, "brokers");
	return -1;
}

/* Returns the index of the setting, or MQ_SETTINGS if none has that name. */
static size_t
find_setting(struct mq_bytes key)
{
	size_t i = 0;

	while (i < MQ_SETTINGS && !is_key(key, rules[i].name))
		i++;
	return i;
}

/* value is NULL if the text had no "=". */
static int
assign_value(struct mq_settings *settings, struct mq_bytes key,
    const char *value, size_t count, struct mq_error *e)
{
	const size_t i = find_setting(key);

	if (is_key(key, "brokers"))
		return assign_brokers(settings, value, count, e);
	if (i == MQ_SETTINGS)
		return refuse_unknown(key, count, e);
	if (i >= count)
		return mq_refuse(e, EX_USAGE,
		    "%s is a setting of the store: use mq-topic defaults",
		    rules[i].name);
	if (value == NULL)
		return mq_refuse(e, EX_USAGE,
		    "%s needs a value: write %s=VALUE", rules[i].name,
		    rules[i].name);
	if (strcasecmp(value, "default") == 0) {
		settings->cleared |= 1U << i;
		settings->given &= ~(1U << i);
		return 0;
	}
	if (mq_setting_parse((enum mq_setting)i, value, &settings->value[i],
		e) == -1) {
		mq_error_prefix(e, "%s", rules[i].name);
		return -1;
	}
	settings->given |= 1U << i;
	settings->cleared &= ~(1U << i);
	return 0;
}

static int
assign_line(struct mq_settings *settings, struct mq_bytes line, size_t count,
    struct mq_error *e)
{
	const uint8_t *const equals = memchr(line.data, '=', line.size);
	struct mq_bytes key, value;
	char text[VALUE_MAX + 1];

	if (equals == NULL)
		return assign_value(settings, mq_trimmed(line), NULL, count, e);
	key = mq_bytes_at(line.data, (size_t)(equals - line.data));
	value = mq_trimmed(mq_bytes_at(equals + 1, line.size - key.size - 1));
	if (value.size > VALUE_MAX)
		return mq_refuse(e, EX_USAGE,
		    "a setting's value is longer than %d bytes", VALUE_MAX);
	(void)snprintf(text, sizeof(text), "%.*s", MQ_BYTES_ARG(value));
	if (strstr(text, " #") != NULL || strstr(text, " ;") != NULL ||
	    strstr(text, "\t#") != NULL || strstr(text, "\t;") != NULL)
		return mq_refuse(e, EX_USAGE,
		    "'#' or ';' after a blank; give a comment a line of its own");
	return assign_value(settings, mq_trimmed(key), text, count, e);
}

int
mq_settings_assign(struct mq_settings *settings, const char *text, size_t count,
    struct mq_error *e)
{
	return assign_line(settings, mq_bytes_of(text), count, e);
}

bool
mq_is_setting(const char *text)
{
	const struct mq_bytes key = mq_bytes_at(text, strcspn(text, "="));

	return text[key.size] == '=' &&
	    (find_setting(key) < MQ_SETTINGS || is_key(key, "brokers"));
}

bool
mq_settings_line_is_empty(struct mq_bytes line)
{
	line = mq_trimmed(line);
	return line.size == 0 ||
	    ((line.data[0] == '#' || line.data[0] == ';') &&
		memchr(line.data, '\r', line.size) == NULL);
}

int
mq_settings_parse(struct mq_settings *settings, const char *text, size_t count,
    struct mq_error *e)
{
	for (struct mq_bytes rest = mq_bytes_of(text); rest.size > 0;) {
		const struct mq_bytes line =
		    mq_trimmed(mq_lines_split_one(&rest, '\n'));

		if (memchr(line.data, '\r', line.size) != NULL)
			return mq_refuse(e, EX_USAGE,
			    "a CR within a line of settings; end lines with LF or CRLF");
		if (!mq_settings_line_is_empty(line) &&
		    assign_line(settings, line, count, e) == -1)
			return -1;
	}
	return 0;
}

int
mq_settings_decode_line(struct mq_settings *settings, const char *line,
    size_t count, struct mq_error *e)
{
	const int taken = mq_placement_decode_line(&settings->placement, line,
	    e);

	if (taken != 0)
		return taken == -1 ? -1 : 0;
	return mq_settings_assign(settings, line, count, e);
}

void
mq_settings_apply(struct mq_settings *settings,
    const struct mq_settings *change)
{
	settings->given = (settings->given & ~change->cleared) | change->given;
	for (enum mq_setting i = 0; i < MQ_SETTINGS; i++)
		if (mq_setting_given(change, i))
			settings->value[i] = change->value[i];
	if (change->placement.brokers[0] != '\0')
		settings->placement = change->placement;
}

void
mq_settings_complete(struct mq_settings *settings,
    const struct mq_settings *defaults)
{
	for (enum mq_setting i = 0; i < MQ_SETTINGS; i++)
		if (!mq_setting_given(settings, i))
			settings->value[i] = defaults != NULL ?
			    defaults->value[i] :
			    rules[i].built_in;
}

void
mq_settings_encode(const struct mq_settings *settings, struct mq_buf *out)
{
	char text[MQ_UNITS_TEXT_SIZE];

	for (enum mq_setting i = 0; i < MQ_SETTINGS; i++) {
		if (!mq_setting_given(settings, i))
			continue;
		mq_setting_format(i, settings->value[i], text);
		mq_buf_printf(out, "%s=%s\n", rules[i].name, text);
	}
	mq_placement_encode(&settings->placement, out);
}

void
mq_settings_decode(struct mq_settings *settings, const char *text)
{
	struct mq_error ignored; /* the setting may be from a later version */
	char line[MQ_BROKERS_SIZE + MQ_UNITS_TEXT_SIZE];

	*settings = (struct mq_settings){ 0 };
	while (*text != '\0') {
		const size_t size = strcspn(text, "\n");

		(void)snprintf(line, sizeof(line), "%.*s", (int)size, text);
		(void)mq_settings_decode_line(settings, line, MQ_SETTINGS,
		    &ignored);
		text += size + (text[size] != '\0');
	}
}
