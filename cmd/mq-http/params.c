#include "params.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/lines.h"
#include "base/text.h"
#include "base/timestamp.h"
#include "cli/cli.h"

/* No valid time is longer than this. */
#define TIME_TEXT_MAX 128

void
param_check(struct params *a, const char *name, int rc)
{
	if (rc != -1)
		return;
	mq_error_prefix(a->e, "parameter %s", name);
	a->failed = true;
}

static struct mq_bytes
only_value(struct params *a, const char *name)
{
	if (!a->failed && exchange_parameter(a->exchange, name, 1).data != NULL)
		param_check(a, name,
		    mq_refuse(a->e, EX_USAGE, "it is given more than once"));
	return a->failed ? mq_bytes_of(NULL) :
			   exchange_parameter(a->exchange, name, 0);
}

static const char *
text_of(struct params *a, const char *name, struct mq_bytes value)
{
	if (!a->failed && value.size > 0 &&
	    memchr(value.data, '\0', value.size) != NULL)
		param_check(a, name,
		    mq_refuse(a->e, EX_USAGE, "it holds a NUL"));
	return a->failed ? NULL : (const char *)value.data;
}

const char *
param_text(struct params *a, const char *name)
{
	return text_of(a, name, only_value(a, name));
}

const char *
param_required(struct params *a, const char *name)
{
	const char *const text = param_text(a, name);

	if (text == NULL && !a->failed)
		param_check(a, name,
		    mq_refuse(a->e, EX_USAGE, "it is missing"));
	return text;
}

bool
param_flag(struct params *a, const char *name)
{
	static const char *const words[] = { "no", "false", "off", "0", "yes",
		"true", "on", "1", "" };
	const char *const text = param_text(a, name);

	if (text == NULL)
		return false;
	for (size_t i = 0; i < MQ_COUNT(words); i++)
		if (strcasecmp(text, words[i]) == 0)
			return i >= 4;
	param_check(a, name,
	    mq_refuse(a->e, EX_USAGE, "\"%s\" is neither yes nor no", text));
	return false;
}

uint64_t
param_number(struct params *a, const char *name, uint64_t min, uint64_t max,
    uint64_t number)
{
	const char *const text = param_text(a, name);

	if (text != NULL)
		param_check(a, name,
		    mq_number_parse(text, min, max, &number, a->e));
	return number;
}

int64_t
param_duration(struct params *a, const char *name, int64_t min_us,
    int64_t max_us, int64_t us)
{
	const char *const text = param_text(a, name);
	char bound[MQ_UNITS_TEXT_SIZE];

	if (text == NULL)
		return us;
	param_check(a, name, mq_duration_parse(text, &us, a->e));
	if (a->failed || (us >= min_us && us <= max_us))
		return us;
	mq_duration_format(us < min_us ? min_us : max_us, bound);
	param_check(a, name,
	    mq_refuse(a->e, EX_USAGE, "it must be at %s %s",
		us < min_us ? "least" : "most", bound));
	return 0;
}

/* Could this blank have been a +?  A + starts an offset after "now", or a zone
 * after a time of day.  Elsewhere it could make a mistake valid, as in
 * "2026-01-01 10". */
static bool
may_be_plus(const char *text, size_t at)
{
	if (text[at] != ' ' || !isdigit((uint8_t)text[at + 1]))
		return false;
	if (strncasecmp(text, "now", strlen("now")) == 0 ||
	    memchr(text, ':', at) != NULL)
		return true;
	for (size_t i = 1; i + 1 < at; i++)
		if (toupper((uint8_t)text[i]) == 'T' &&
		    isdigit((uint8_t)text[i - 1]))
			return true;
	return false;
}

/* A leading blank before a digit is tried as + first, because "+1h" and "1h"
 * mean different things. */
int
parse_query_time(const char *text, time_parse_fn *parse, void *result,
    struct mq_error *e)
{
	const size_t size = strlen(text);
	char fixed[TIME_TEXT_MAX + 1];
	struct mq_error ignored;

	if (size > TIME_TEXT_MAX)
		return parse(text, result, e);
	memcpy(fixed, text, size + 1);
	if (text[0] == ' ' && isdigit((uint8_t)text[1])) {
		fixed[0] = '+';
		if (parse(fixed, result, e) == 0)
			return 0;
		if (strpbrk(text, "-:/") == NULL)
			return -1;
		fixed[0] = ' ';
	}
	if (parse(text, result, e) == 0)
		return 0;
	for (size_t at = size; at-- > 0;)
		if (may_be_plus(text, at)) {
			fixed[at] = '+';
			if (parse(fixed, result, &ignored) == 0)
				return 0;
			fixed[at] = ' ';
		}
	return -1;
}

static int
parse_time(const char *text, void *us, struct mq_error *e)
{
	return mq_time_parse(text, mq_clock_wall_us(), us, e);
}

int64_t
param_time(struct params *a, const char *name, int64_t us)
{
	const char *const text = param_text(a, name);

	if (text != NULL)
		param_check(a, name,
		    parse_query_time(text, parse_time, &us, a->e));
	return us;
}

uint32_t
param_queue(struct params *a)
{
	const char *const text = param_text(a, "queue");
	uint32_t queue = MQ_ANY_QUEUE;

	if (text != NULL)
		param_check(a, "queue", mq_cli_queue(text, &queue, a->e));
	return queue;
}

const char *
param_pattern(struct params *a, const char *name)
{
	const char *const text = param_text(a, name);

	if (text != NULL)
		param_check(a, name, mq_topic_pattern_check(text, a->e));
	return text;
}

static struct mq_bytes
param_each(struct params *a, const char *name, __typeof__(mq_cli_tags) *add,
    struct mq_buf *packed)
{
	const char *text;

	for (size_t i = 0;
	     (text = text_of(a, name,
		  exchange_parameter(a->exchange, name, i))) != NULL;
	     i++)
		param_check(a, name, add(packed, text, a->e));
	return mq_buf_bytes(packed);
}

struct mq_filter
param_filter(struct params *a, struct mq_buf *tags, struct mq_buf *headers)
{
	struct mq_filter filter;

	filter.key = only_value(a, "key");
	filter.tags = param_each(a, "tag", mq_cli_tags, tags);
	filter.headers = param_each(a, "header", mq_cli_header, headers);
	return filter;
}

void
add_count_header(struct exchange *x, const char *header, uint64_t count)
{
	char text[MQ_UNITS_TEXT_SIZE];

	(void)snprintf(text, sizeof(text), "%" PRIu64, count);
	exchange_add_header(x, header, text);
}

void
add_incomplete_header(struct exchange *x, const struct mq_error *missing)
{
	struct mq_buf text = { 0 };

	if (missing == NULL || missing->status == 0)
		return;
	mq_buf_add_escaped(&text, mq_bytes_of(missing->what));
	mq_buf_add(&text, "", 1);
	exchange_add_header(x, "MQ-Incomplete",
	    text.failed ? "yes" : (const char *)text.data);
	mq_buf_free(&text);
}

int
reply_rows(struct exchange *x, int rc, struct mq_buf *rows,
    const struct mq_error *missing, struct mq_error *e)
{
	if (rc == -1 || mq_buf_check(rows, e) == -1) {
		mq_buf_free(rows);
		return -1;
	}
	add_incomplete_header(x, missing);
	return exchange_reply(x, 200, TYPE_ROWS, rows, e);
}

int
reply_object(struct exchange *x, unsigned int status, json_t *object,
    struct mq_error *e)
{
	const size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(15);
	const size_t size = json_dumpb(object, NULL, 0, flags);
	struct mq_buf text = { 0 };

	if (size > 0 && mq_buf_room(&text, size + 1) != NULL)
		text.size = json_dumpb(object, (char *)text.data, size, flags);
	json_decref(object);
	if (text.size == 0) {
		mq_buf_free(&text);
		return mq_fail(e, ENOMEM, "make the reply");
	}
	mq_buf_add(&text, "\n", 1);
	return exchange_reply(x, status, TYPE_JSON, &text, e);
}

json_t *
array_of_rows(const struct mq_buf *rows)
{
	json_t *const array = rows->failed ? NULL : json_array();

	for (struct mq_bytes rest = mq_buf_bytes(rows); rest.size > 0;) {
		const struct mq_bytes row = mq_lines_split_one(&rest, '\n');

		if (json_array_append_new(array,
			json_loadb((const char *)row.data, row.size, 0,
			    NULL)) == -1) {
			json_decref(array);
			return NULL;
		}
	}
	return array;
}
