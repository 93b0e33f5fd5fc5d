#include "text/extract_path.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>

#include "base/lines.h"
#include "base/text.h"
#include "text/json.h"

/* Enough to tell pretty-printed JSON from a line that was cut short. */
#define LOOKAHEAD_BYTES (4 * MQ_KIB)

/* Other punctuation is refused, as it would mean something else to jq. */
static bool
is_name_byte(unsigned char byte)
{
	return isalnum(byte) || byte >= 0x80 ||
	    (byte != '\0' && strchr("_-@$", byte) != NULL);
}

/* The next three functions return what they parse and advance *at past it, or
 * return NULL if the text is malformed. */

static json_t *
parse_literal(const char **at)
{
	json_error_t error;
	json_t *const value = json_loads(*at,
	    JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &error);

	if (value != NULL)
		*at += error.position;
	return value;
}

static json_t *
parse_name(const char **at)
{
	const char *const start = *at;

	if (*start == '"')
		return parse_literal(at);
	while (is_name_byte((unsigned char)**at))
		++*at;
	return *at == start ? NULL : json_stringn(start, (size_t)(*at - start));
}

static json_t *
parse_step(const char **at)
{
	json_t *step;

	if (**at == '.' && *++*at != '[')
		return parse_name(at);
	if (**at != '[')
		return NULL;
	++*at;
	step = parse_literal(at);
	if (**at == ']' &&
	    (json_is_string(step) ||
		(json_is_integer(step) && json_integer_value(step) >= 0))) {
		++*at;
		return step;
	}
	json_decref(step);
	return NULL;
}

int
mq_path_parse(struct mq_path *path, const char *spec, struct mq_error *e)
{
	const char *at = strcmp(spec, ".") == 0 ? "" : spec;

	if ((path->names = json_array()) == NULL)
		return mq_fail(e, ENOMEM, "read a JSON path");
	while (*at != '\0') {
		json_t *const value = parse_step(&at);
		const struct mq_json_step step = {
			mq_bytes_at(json_string_value(value),
			    json_string_length(value)),
			(uint64_t)json_integer_value(value)
		};

		if (json_array_append_new(path->names, value) == -1)
			return mq_refuse(e, EX_USAGE,
			    "\"%s\" is not a JSON path such as .a.b, .a[0] "
			    "or .\"odd.name\"",
			    spec);
		mq_buf_add(&path->steps, &step, sizeof(step));
	}
	return mq_buf_check(&path->steps, e);
}

static int
scan(struct mq_path *path, struct mq_bytes text, struct mq_error *e)
{
	return mq_json_scan(&path->scan, text,
	    MQ_BUF_ITEMS(&path->steps, struct mq_json_step),
	    MQ_BUF_COUNT(&path->steps, struct mq_json_step), e);
}

/* Is the text, which is JSON, an array where the path expects an object? */
static bool
is_stray_array(const struct mq_path *path, struct mq_bytes text)
{
	return mq_trimmed(text).data[0] == '[' && path->steps.size > 0 &&
	    MQ_BUF_ITEMS(&path->steps, struct mq_json_step)->name.data != NULL;
}

static struct mq_found
text_of(struct mq_bytes value, struct mq_buf *unquoted)
{
	if (value.data[0] == '"' && !mq_is_utf8(value))
		return mq_not_found("it is not UTF-8, as JSON must be");
	if (value.data[0] == '"')
		return (struct mq_found){ .value = mq_json_unquote(value,
					      unquoted) };
	/* n, N and I start null, NaN and Infinity. */
	if (strchr("{[nNI", value.data[value.data[0] == '-']) != NULL)
		return mq_not_found("the value is null, an object or an array");
	return (struct mq_found){ .value = value };
}

int
mq_path_find(struct mq_path *path, struct mq_bytes text, struct mq_found *found,
    struct mq_error *e)
{
	if (scan(path, text, e) == -1)
		return -1;
	if (path->scan.shape == MQ_JSON_BAD)
		*found = mq_not_found("it is not JSON");
	else if (path->scan.shape != MQ_JSON_ONE)
		*found = mq_not_found("it is not JSON; " MQ_JSON_LINES_ADVICE);
	else if (path->scan.value.data != NULL)
		*found = text_of(path->scan.value, &path->unquoted);
	else if (is_stray_array(path, text))
		*found = mq_not_found("it is an array; " MQ_JSON_ARRAY_ADVICE);
	else
		*found = mq_not_found("there is no such member");
	return mq_buf_check(&path->unquoted, e);
}

int
mq_path_check_lines(struct mq_path *path, struct mq_bytes text,
    struct mq_error *e)
{
	struct mq_bytes rest = text = mq_trimmed(text);
	const struct mq_bytes line =
	    mq_trimmed(mq_lines_split_one(&rest, '\n'));

	if (scan(path, line, e) == -1)
		return -1;
	if (path->scan.shape == MQ_JSON_ONE && is_stray_array(path, line))
		return mq_refuse(e, EX_DATAERR,
		    "it is a JSON array; " MQ_JSON_ARRAY_ADVICE);
	if (path->scan.shape != MQ_JSON_UNFINISHED ||
	    (rest.size == 0 && line.size > strlen("[ {")))
		return 0;
	text.size = (size_t)mq_min(text.size, line.size + LOOKAHEAD_BYTES);
	if (scan(path, text, e) == -1)
		return -1;
	if (path->scan.shape == MQ_JSON_BAD)
		return 0;
	return mq_refuse(e, EX_DATAERR, "the JSON runs over several lines; %s",
	    is_stray_array(path, line) ? MQ_JSON_ARRAY_ADVICE :
					 MQ_JSON_LINES_ADVICE
		", or store the whole input with -w");
}

void
mq_path_free(struct mq_path *path)
{
	json_decref(path->names);
	mq_buf_free(&path->steps);
	mq_json_scan_free(&path->scan);
	mq_buf_free(&path->unquoted);
}
