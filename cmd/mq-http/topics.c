/* The routes that list, show, create, change and delete topics. */
#include <microhttpd.h>
#include <strings.h>

#include "base/ini.h"
#include "base/lines.h"
#include "base/text.h"
#include "params.h"
#include "report/group_rows.h"
#include "report/stats.h"
#include "report/topic_rows.h"
#include "routes.h"

/* A server accepts this many names in one request for statistics.  For more,
 * ask for all topics. */
#define NAMED_MAX 1000

/* Filter the names by the parameters match, after and max. */
static int
filter_names(struct exchange *x, struct mq_buf *names, struct mq_error *e)
{
	struct params a = { x, .e = e };
	const char *const match = param_pattern(&a, "match");
	const char *const after = param_text(&a, "after");
	uint64_t left = param_number(&a, "max", 1, INT64_MAX, UINT64_MAX);
	struct mq_buf chosen = { 0 };
	size_t total = 0;

	if (a.failed)
		return -1;
	for (const char *name = NULL;
	     (name = mq_names_next(names, name)) != NULL;) {
		if (match != NULL && !mq_glob_matches(match, name))
			continue;
		total++;
		if (left > 0 && (after == NULL || strcmp(name, after) > 0)) {
			mq_buf_add(&chosen, name, strlen(name) + 1);
			left--;
		}
	}
	add_count_header(x, "MQ-Total", total);
	mq_buf_free(names);
	*names = chosen;
	return mq_buf_check(names, e);
}

/* Keep only the statistics of the named topics.  Both lists must be sorted. */
static void
keep_named(struct mq_stats *stats, const struct mq_buf *names)
{
	struct mq_topic_stats *const all = MQ_BUF_ITEMS(&stats->topics,
	    struct mq_topic_stats);
	const char *name = mq_names_next(names, NULL);
	size_t kept = 0;

	for (size_t i = 0; i < MQ_BUF_COUNT(&stats->topics, *all); i++) {
		while (name != NULL && strcmp(name, all[i].name) < 0)
			name = mq_names_next(names, name);
		if (name != NULL && strcmp(name, all[i].name) == 0)
			all[kept++] = all[i];
	}
	stats->topics.size = kept * sizeof(*all);
}

static int
add_stats(struct mq *mq, const struct mq_buf *names, struct mq_buf *rows,
    struct mq_error *missing, struct mq_error *e)
{
	const char *list[NAMED_MAX], *name = NULL;
	struct mq_stats_options wanted = { list, .may_be_missing = true };
	struct mq_stats stats = { 0 };
	bool surveyed;

	if (names->size == 0)
		return 0;
	while ((name = mq_names_next(names, name)) != NULL &&
	    wanted.topic_count < NAMED_MAX)
		list[wanted.topic_count++] = name;
	if (name != NULL)
		wanted.topic_count = 0;
	surveyed = mq_is_showable(mq_stats(mq, &wanted, &stats, e), e, missing);
	if (surveyed) {
		keep_named(&stats, names);
		mq_add_topics(&stats, true, NULL, rows);
	}
	mq_stats_free(&stats);
	return surveyed ? 0 : -1;
}

int
route_topics(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	struct params a = { x, .e = e };
	const bool counts = param_flag(&a, "figures");
	struct mq_buf names = { 0 }, rows = { 0 };
	struct mq_error missing = { 0 };
	int rc = -1;

	if (!a.failed &&
	    mq_is_showable(mq_topic_list(mq, &names, e), e, &missing) &&
	    filter_names(x, &names, e) == 0)
		rc = counts ?
		    add_stats(mq, &names, &rows, &missing, e) :
		    mq_add_topic_list(mq, &names, true, &rows, &missing, e);
	mq_buf_free(&names);
	return reply_rows(x, rc, &rows, &missing, e);
}

static json_t *
object_of_topic(const struct mq_stats *stats, const struct mq_buf *settings)
{
	struct mq_buf listing = { 0 }, groups = { 0 };
	json_t *rows, *topic;

	mq_add_topics(stats, true, NULL, &listing);
	mq_add_groups(stats, true, NULL, &groups);
	rows = array_of_rows(&listing);
	topic = json_incref(json_array_get(rows, 0));
	if (json_object_set_new(topic, "settings", array_of_rows(settings)) ==
		-1 ||
	    json_object_set_new(topic, "groups", array_of_rows(&groups)) ==
		-1) {
		json_decref(topic);
		topic = NULL;
	}
	json_decref(rows);
	mq_buf_free(&listing);
	mq_buf_free(&groups);
	return topic;
}

int
route_topic(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	const struct mq_stats_options wanted = { &x->name, .topic_count = 1 };
	struct mq_stats stats = { 0 };
	struct mq_buf settings = { 0 };
	struct mq_error missing = { 0 };
	int rc = -1;

	if (mq_name_check("topic", x->name, e) == 0 &&
	    mq_add_settings(mq, x->name, true, &settings, e) == 0 &&
	    mq_is_showable(mq_stats(mq, &wanted, &stats, e), e, &missing)) {
		add_incomplete_header(x, &missing);
		if (stats.topics.size > 0)
			rc = reply_object(x, 200,
			    object_of_topic(&stats, &settings), e);
		else if (mq_unless_missing(0, &missing, e) == 0)
			mq_error_set(e, EX_NOINPUT, 0,
			    "topic %s: no such topic", x->name);
	}
	mq_stats_free(&stats);
	mq_buf_free(&settings);
	return rc;
}

static void
add_queues(const struct mq_buf *moves, const struct mq_placement *placement,
    struct mq_buf *rows)
{
	static const char *const columns[] = { "queue", "first", "next",
		"messages", "broker" };
	struct mq_listing listing = { columns, MQ_COUNT(columns),
		.json = true };
	const struct mq_cursor_move *const all = MQ_BUF_ITEMS(moves,
	    struct mq_cursor_move);

	for (size_t i = 0; i < MQ_BUF_COUNT(moves, *all); i++) {
		char home[MQ_NAME_MAX + 1];
		const char *broker = placement->self;

		if (placement->brokers[0] != '\0') {
			mq_brokers_home(placement->brokers, all[i].queue, home);
			broker = home;
		}
		mq_listing_number(&listing, all[i].queue);
		mq_listing_number(&listing, all[i].to);
		mq_listing_number(&listing, all[i].end);
		mq_listing_number(&listing, all[i].end - all[i].to);
		mq_listing_text(&listing, broker[0] == '\0' ? NULL : broker);
	}
	mq_listing_render(&listing, rows);
}

/* A dry-run seek reports where each queue starts and ends.  Its group belongs
 * to no user, so it runs with the gateway's own rights. */
static int
list_queues(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	const struct mq_seek_options seek = { "mq-http", x->name, MQ_ANY_QUEUE,
		MQ_SEEK_EARLIEST, .dry_run = true };
	const struct mq_settings *const settings = x->state;
	struct mq_buf moves = { 0 }, rows = { 0 };
	const int rc = mq_group_seek(mq, &seek, &moves, e);

	if (rc == 0)
		add_queues(&moves, &settings->placement, &rows);
	mq_buf_free(&moves);
	return reply_rows(x, rc, &rows, NULL, e);
}

static int
get_settings(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	return mq_topic_settings(mq, x->name, x->state, e);
}

static int
got_settings(struct exchange *x, struct mq_error *e)
{
	(void)e;
	return exchange_task(x, MQ_TASK_UNCHECKED, list_queues, NULL);
}

/* Whoever may see the topic's settings may see its queues. */
int
route_queues(struct exchange *x, struct mq_error *e)
{
	static const struct state_type type = {
		.size = sizeof(struct mq_settings)
	};

	if (mq_name_check("topic", x->name, e) == -1 ||
	    exchange_state(x, &type, e) == NULL)
		return -1;
	return exchange_task(x, MQ_TASK_STORE, get_settings, got_settings);
}

/* Apply the KEY=VALUE in the buffer, and empty the buffer. */
static int
assign(struct mq_settings *settings, struct mq_buf *text, struct mq_error *e)
{
	mq_buf_add(text, "", 1);
	if (mq_buf_check(text, e) == -1)
		return -1;
	if (strlen((const char *)text->data) + 1 < text->size)
		return mq_refuse(e, EX_USAGE, "a setting holds a NUL");
	text->size = 0;
	return mq_settings_assign(settings, (const char *)text->data,
	    MQ_TOPIC_SETTINGS, e);
}

static int
add_value(const char *key, const json_t *value, struct mq_buf *text,
    struct mq_error *e)
{
	if (json_is_string(value))
		mq_buf_printf(text, "%s=%s", key, json_string_value(value));
	else if (json_is_integer(value))
		mq_buf_printf(text, "%s=%" JSON_INTEGER_FORMAT, key,
		    json_integer_value(value));
	else if (json_is_boolean(value))
		mq_buf_printf(text, "%s=%s", key,
		    json_is_true(value) ? "yes" : "no");
	else if (json_is_null(value))
		mq_buf_printf(text, "%s=default", key);
	else
		return mq_refuse(e, EX_USAGE,
		    "setting %s must be a string, a whole number, a boolean or null",
		    key);
	return 0;
}

static int
parse_object(struct mq_bytes body, struct mq_settings *settings,
    struct mq_buf *text, struct mq_error *e)
{
	json_error_t error;
	json_t *const object = json_loadb((const char *)body.data, body.size,
	    JSON_REJECT_DUPLICATES, &error);
	int rc = 0;

	if (object == NULL)
		return mq_refuse(e, EX_USAGE,
		    "bad JSON at line %d, column %d: %s", error.line,
		    error.column, error.text);
	for (void *at = json_object_iter(object); rc == 0 && at != NULL;
	     at = json_object_iter_next(object, at))
		if ((rc = add_value(json_object_iter_key(at),
			 json_object_iter_value(at), text, e)) == 0)
			rc = assign(settings, text, e);
	json_decref(object);
	return rc;
}

/* A form encodes a blank as +.  The brokers setting is exempt, because a broker
 * group's name may contain a +. */
static int
assign_field(struct mq_settings *settings, struct mq_bytes field,
    struct mq_buf *text, struct mq_error *e)
{
	mq_buf_add_bytes(text, field);
	mq_buf_add(text, "", 1);
	if (mq_buf_check(text, e) == -1)
		return -1;
	if (strncasecmp((char *)text->data, "brokers=", strlen("brokers=")) !=
	    0)
		for (size_t i = 0; i < field.size; i++)
			if (text->data[i] == '+')
				text->data[i] = ' ';
	text->size = MHD_http_unescape((char *)text->data);
	return assign(settings, text, e);
}

struct settings_text {
	struct mq_settings *settings;
	struct mq_buf *text;
	struct mq_buf line;
	size_t count; /* lines that are not comments */
};

/* A line may be a whole form, with & between its fields. */
static int
parse_line(void *arg, const struct mq_ini_entry *entry, struct mq_error *e)
{
	struct settings_text *const t = arg;
	struct mq_bytes rest;

	if (entry->key == NULL)
		return mq_refuse(e, EX_USAGE,
		    "give KEY=VALUE lines with no heading, or one JSON object");
	t->count++;
	mq_buf_clear(&t->line);
	mq_buf_printf(&t->line, "%s=%s", entry->key, entry->value);
	if (mq_buf_check(&t->line, e) == -1)
		return -1;
	for (rest = mq_buf_bytes(&t->line); rest.size > 0;) {
		struct mq_bytes field = mq_lines_split_one(&rest, '&');

		field.size -= field.data[field.size - 1] == '&';
		if ((field = mq_trimmed(field)).size > 0 &&
		    assign_field(t->settings, field, t->text, e) == -1)
			return -1;
	}
	return 0;
}

/* curl -d @FILE removes line ends, which would turn a file that starts with a
 * comment into one long comment. */
static int
parse_lines(struct mq_bytes body, struct mq_settings *settings,
    struct mq_buf *text, struct mq_error *e)
{
	struct settings_text t = { settings, .text = text };
	int rc = mq_ini_parse(body, "settings", parse_line, &t, e);

	mq_buf_free(&t.line);
	if (rc == -1 && e->status == EX_CONFIG)
		e->status = EX_USAGE;
	if (rc == 0 && t.count == 0 &&
	    memchr(body.data, '=', body.size) != NULL &&
	    memchr(body.data, '\n', body.size) == NULL)
		rc = mq_refuse(e, EX_USAGE,
		    "the settings are all one comment; " JOINED_LINES_HINT);
	return rc;
}

static int
change(struct exchange *x, struct mq *mq, enum mq_change how,
    struct mq_error *e)
{
	const struct mq_bytes body = mq_trimmed(x->body);
	struct mq_settings settings = { 0 };
	struct mq_buf text = { 0 };
	int rc;

	if (mq_name_check("topic", x->name, e) == -1)
		return -1;
	rc = body.size > 0 && body.data[0] == '{' ?
	    parse_object(body, &settings, &text, e) :
	    parse_lines(x->body, &settings, &text, e);
	mq_buf_free(&text);
	if (rc == -1 || mq_topic_change(mq, how, x->name, &settings, e) == -1)
		return -1;
	return reply_object(x, how == MQ_TOPIC_CREATE ? 201 : 200,
	    json_pack("{ss}", "topic", x->name), e);
}

int
route_topic_create(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	return change(x, mq, MQ_TOPIC_CREATE, e);
}

int
route_topic_set(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	return change(x, mq, MQ_TOPIC_SET, e);
}

int
route_topic_delete(struct exchange *x, struct mq *mq, struct mq_error *e)
{
	return change(x, mq, MQ_TOPIC_DELETE, e);
}
