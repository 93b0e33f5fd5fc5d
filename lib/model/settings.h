/* The settings of a topic and of the store, and their text form. */
#ifndef MQ_MODEL_SETTINGS_H
#define MQ_MODEL_SETTINGS_H

#include "base/units.h"
#include "model/placement.h"

enum mq_setting {
	MQ_SET_QUEUES,
	MQ_SET_FLUSH,
	MQ_SET_REPLICAS,
	MQ_SET_COMPRESS,
	MQ_SET_MAX_AGE,
	MQ_SET_MAX_SIZE,
	MQ_SET_UNREAD,
	MQ_SET_MAX_MESSAGE,
	MQ_SET_UNIQUE_WINDOW,
	MQ_TOPIC_SETTINGS, /* the settings below apply only to a store */
	MQ_SET_SEGMENT_SIZE = MQ_TOPIC_SETTINGS,
	MQ_SET_MIN_FREE,
	MQ_SET_AUTO_CREATE,
	MQ_SETTINGS
};

enum mq_flush {
	MQ_FLUSH_NONE,
	MQ_FLUSH_ASYNC,
	MQ_FLUSH_SYNC
};
enum mq_unread {
	MQ_UNREAD_KEEP,
	MQ_UNREAD_DROP
};

/* Special values: MQ_UNLIMITED for max-age and max-size, MQ_CONSUMED for
 * max-age, and MQ_AUTO for min-free. */
#define MQ_UNLIMITED UINT64_MAX
#define MQ_CONSUMED (UINT64_MAX - 1)
#define MQ_AUTO UINT64_MAX

/* A zeroed struct has nothing set.  Durations are in microseconds. */
struct mq_settings {
	uint32_t given;	  /* bit i is set if setting i has a value */
	uint32_t cleared; /* in a change: bits to reset to the default */
	uint64_t value[MQ_SETTINGS];
	struct mq_placement placement; /* counts as set if it lists brokers */
};

static inline bool
mq_setting_given(const struct mq_settings *settings, enum mq_setting setting)
{
	return (settings->given >> setting & 1) != 0;
}

const char *mq_setting_name(enum mq_setting setting);
int mq_setting_parse(enum mq_setting setting, const char *text, uint64_t *value,
    struct mq_error *e);
void mq_setting_format(enum mq_setting setting, uint64_t value,
    char text[MQ_UNITS_TEXT_SIZE]);

/* Parse KEY=VALUE into settings.  KEY must be "brokers" or one of the first
 * count settings, where count is MQ_TOPIC_SETTINGS or MQ_SETTINGS. */
int mq_settings_assign(struct mq_settings *settings, const char *text,
    size_t count, struct mq_error *e);

/* Like mq_settings_assign, for a line written by mq_settings_encode, which may
 * also have the placement's internal keys. */
int mq_settings_decode_line(struct mq_settings *settings, const char *line,
    size_t count, struct mq_error *e);

/* Parse lines of KEY=VALUE as people write them in a file.  Comments, blank
 * lines, CRLF and a byte order mark are allowed. */
int mq_settings_parse(struct mq_settings *settings, const char *text,
    size_t count, struct mq_error *e);

/* Is the line blank, or a comment? */
bool mq_settings_line_is_empty(struct mq_bytes line);

/* Is the text KEY=VALUE, with a key that mq knows? */
bool mq_is_setting(const char *text);

/* Set the values that the change gives, and unset those that it clears. */
void mq_settings_apply(struct mq_settings *settings,
    const struct mq_settings *change);

/* Fill in each value that is not set from defaults, or from mq's built-in
 * defaults if that is NULL.  settings->given does not change. */
void mq_settings_complete(struct mq_settings *settings,
    const struct mq_settings *defaults);

/* Convert to and from the form stored in the log: a line of KEY=VALUE for each
 * setting that is set.  Decoding skips lines that it does not understand. */
void mq_settings_encode(const struct mq_settings *settings, struct mq_buf *out);
void mq_settings_decode(struct mq_settings *settings, const char *text);

#endif
