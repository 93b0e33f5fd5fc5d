#include "report/topic_rows.h"

#include <stdio.h>

#include "report/stats.h"

static void
add_value(struct mq_listing *listing, const struct mq_settings *settings,
    enum mq_setting setting)
{
	char text[MQ_UNITS_TEXT_SIZE];

	mq_setting_format(setting, settings->value[setting], text);
	mq_listing_text(listing, text);
}

int
mq_add_topic_list(struct mq *mq, const struct mq_buf *names, bool json,
    struct mq_buf *out, struct mq_error *missing, struct mq_error *e)
{
	static const char *const columns[] = { "topic", "queues", "flush",
		"max_age", "max_size" };
	struct mq_listing listing = { columns, MQ_COUNT(columns),
		.json = json };
	const char *name = NULL;
	int rc = 0;

	while (rc == 0 && (name = mq_names_next(names, name)) != NULL) {
		struct mq_settings settings;

		if (mq_topic_settings(mq, name, &settings, e) == -1) {
			/* Skip a topic that has just been deleted. */
			if (e->status != EX_NOINPUT &&
			    !mq_is_showable(-1, e, missing))
				rc = -1;
			continue;
		}
		mq_listing_text(&listing, name);
		mq_listing_number(&listing, settings.value[MQ_SET_QUEUES]);
		add_value(&listing, &settings, MQ_SET_FLUSH);
		add_value(&listing, &settings, MQ_SET_MAX_AGE);
		add_value(&listing, &settings, MQ_SET_MAX_SIZE);
	}
	mq_listing_render(&listing, out);
	return rc;
}

static void
add_row(struct mq_listing *listing, const char *setting, const char *value,
    const char *from)
{
	mq_listing_text(listing, setting);
	mq_listing_text(listing, value);
	mq_listing_text(listing, from);
}

static void
add_placement(struct mq_listing *listing, const struct mq_placement *p)
{
	char goal[MQ_BROKERS_SIZE + MQ_UNITS_TEXT_SIZE];

	if (p->version > 0)
		add_row(listing, "brokers", p->brokers, "topic");
	else if (p->self[0] != '\0')
		add_row(listing, "home", p->self, "cluster");
	if (p->next_queues == 0)
		return;
	(void)snprintf(goal, sizeof(goal), "queues=%u brokers=%s",
	    (unsigned int)p->next_queues, p->next_brokers);
	add_row(listing, "moving", goal, "cluster");
}

int
mq_add_settings(struct mq *mq, const char *name, bool json, struct mq_buf *out,
    struct mq_error *e)
{
	static const char *const columns[] = { "setting", "value", "from" };
	struct mq_listing listing = { columns, MQ_COUNT(columns),
		.json = json };
	const bool is_topic = name[0] != '\0';
	struct mq_settings own, defaults;

	if (mq_topic_settings(mq, name, &own, e) == -1 ||
	    mq_topic_settings(mq, "", &defaults, e) == -1)
		return -1;
	for (enum mq_setting i = 0;
	     i < (is_topic ? MQ_TOPIC_SETTINGS : MQ_SETTINGS); i++) {
		const char *from = mq_setting_given(&defaults, i) ? "store" :
								    "built-in";

		if (!json && i == MQ_SET_MAX_AGE &&
		    !mq_setting_given(&defaults, i))
			from = "built-in (only for a topic that has a group)";
		mq_listing_text(&listing, mq_setting_name(i));
		add_value(&listing, &own, i);
		mq_listing_text(&listing,
		    is_topic && mq_setting_given(&own, i) ? "topic" : from);
	}
	add_placement(&listing, &own.placement);
	mq_listing_render(&listing, out);
	return 0;
}
