/* jansson writes all the JSON, and parses every envelope that the fast path in
 * envelope_plain.c does not handle.  A parsed message points into jansson's own
 * strings, so text is not copied again.
 *
 * To add a field, name it in field_names, print it in object_of_message, and,
 * if it is accepted as input, read it in mq_envelope_parse.  Even a field that
 * is only printed must be in field_names, or our own output would be refused as
 * input.  Describe it in mq(7) and cmd/mq-http/openapi.json. */
#include <errno.h>
#include <jansson.h>
#include <stdio.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/timestamp.h"
#include "text/envelope.h"
#include "text/envelope_plain.h"
#include "text/json.h"

#define HINT \
	"-j takes envelopes such as {\"body\":\"text\"}; plain JSON Lines go in without -j"
#define PLAIN_KEPT_BYTES (64 * MQ_KIB)
#define LOAD_FLAGS (JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL | JSON_DECODE_ANY)

enum field {
	BODY,
	BODY_BASE64,
	KEY,
	KEY_BASE64,
	TAG,
	HEADERS,
	EVENT_TIME,
	UNIQUE,
	FIELD_COUNT
};

static const char *const field_names[] = {
	[BODY] = "body",
	[BODY_BASE64] = "body_base64",
	[KEY] = "key",
	[KEY_BASE64] = "key_base64",
	[TAG] = "tag",
	[HEADERS] = "headers",
	[EVENT_TIME] = "event_time",
	[UNIQUE] = "unique",
	/* The store assigns these fields itself, so they are ignored on
	 * input. */
	[FIELD_COUNT] = "topic",
	"queue",
	"offset",
	"id",
	"time",
	"attempt",
	"receipt",
};

static struct mq_bytes
bytes_of_string(const json_t *string)
{
	return mq_bytes_at(json_string_value(string),
	    json_string_length(string));
}

static int
refuse_type(enum field field, const char *wanted, struct mq_error *e)
{
	return mq_refuse(e, EX_DATAERR, "field \"%s\" must be %s",
	    field_names[field], wanted);
}

static bool
is_blank(struct mq_bytes line)
{
	for (size_t i = 0; i < line.size; i++)
		if (line.data[i] != ' ' && line.data[i] != '\t' &&
		    line.data[i] != '\r')
			return false;
	return true;
}

static json_t *
load_json(struct mq_bytes text, size_t flags, json_error_t *error)
{
	return json_loadb((const char *)text.data, text.size,
	    LOAD_FLAGS | flags, error);
}

/* Parse a line that has integers too large for jansson's 63 bits, by quoting
 * them first.  Ids of 20 digits are common. */
static json_t *
load_long_integers(struct mq_bytes line, json_error_t *error)
{
	static const enum field strings[] = { BODY, BODY_BASE64, KEY_BASE64,
		EVENT_TIME };
	struct mq_buf text = { 0 };
	json_t *json = load_json(line, JSON_DECODE_INT_AS_REAL, NULL);

	/* A number in a field that must be a string has to stay a number, so
	 * that the caller refuses it. */
	for (size_t i = 0; i < MQ_COUNT(strings); i++)
		if (json_is_number(json_object_get(json,
			field_names[strings[i]])))
			return json;
	json_decref(json);
	json = NULL;
	mq_json_quote(line, &text);
	if (text.failed)
		*error = (json_error_t){ 0 };
	else
		json = load_json(mq_buf_bytes(&text), 0, error);
	mq_buf_free(&text);
	return json;
}

static int
load_object(struct mq_envelope *envelope, struct mq_bytes line,
    struct mq_error *e)
{
	const struct mq_bytes text = mq_trimmed(line);
	json_error_t error = { 0 };

	/* Check the end too, because other text, such as a log line, may also
	 * start with a bracket. */
	if (text.size > 0 && text.data[0] == '[' &&
	    strchr("[]{},", text.data[text.size - 1]) != NULL)
		return mq_refuse(e, EX_DATAERR,
		    "an array is not a JSON object; " MQ_JSON_ARRAY_ADVICE);
	if (mq_json_check_structure(line, e) == -1) {
		mq_error_suffix(e, ": " HINT);
		return -1;
	}
	envelope->json = load_json(line, 0, &error);
	if (envelope->json == NULL &&
	    json_error_code(&error) == json_error_numeric_overflow)
		envelope->json = load_long_integers(line, &error);
	if (json_is_object(envelope->json))
		return 0;
	if (envelope->json != NULL)
		return mq_refuse(e, EX_DATAERR, "not a JSON object: " HINT);
	/* When an allocation fails, jansson usually leaves the error text
	 * empty. */
	if (error.text[0] == '\0' ||
	    json_error_code(&error) == json_error_out_of_memory)
		return mq_fail(e, ENOMEM, "parse an envelope");
	return mq_refuse(e, EX_DATAERR, "bad JSON at column %d: %s%s",
	    error.column, error.text,
	    json_error_code(&error) == json_error_premature_end_of_input ||
		    json_error_code(&error) ==
			json_error_end_of_input_expected ?
		"; " MQ_JSON_LINES_ADVICE :
		"");
}

/* Set each element of fields whose value is present and not null.  Unknown
 * fields are refused. */
static int
collect_fields(json_t *object, const json_t *fields[FIELD_COUNT],
    struct mq_error *e)
{
	for (void *at = json_object_iter(object); at != NULL;
	     at = json_object_iter_next(object, at)) {
		const char *const name = json_object_iter_key(at);
		const json_t *const value = json_object_iter_value(at);
		size_t i = 0;

		while (i < MQ_COUNT(field_names) &&
		    strcmp(name, field_names[i]) != 0)
			i++;
		if (i == MQ_COUNT(field_names))
			return mq_refuse(e, EX_DATAERR,
			    "unknown field \"%.80s\": " HINT, name);
		if (i < FIELD_COUNT && !json_is_null(value))
			fields[i] = value;
	}
	if (fields[BODY] == NULL && fields[BODY_BASE64] == NULL &&
	    json_object_get(object, field_names[BODY]) == NULL)
		return mq_refuse(e, EX_DATAERR,
		    "no field \"body\" or \"body_base64\": " HINT);
	return 0;
}

/* The text of a string, or the digits of an integer.  Absent for any other
 * type. */
static struct mq_bytes
text_of(const json_t *value, char digits[MQ_ENVELOPE_DIGITS_SIZE])
{
	size_t size;

	if (!json_is_integer(value))
		return bytes_of_string(value);
	size = json_dumpb(value, digits, MQ_ENVELOPE_DIGITS_SIZE,
	    JSON_ENCODE_ANY);
	return mq_bytes_at(size == 0 ? NULL : digits, size);
}

static int
parse_text(const json_t *const fields[], enum field field,
    char digits[MQ_ENVELOPE_DIGITS_SIZE], struct mq_bytes *text,
    struct mq_error *e)
{
	if (fields[field] == NULL)
		return 0;
	*text = text_of(fields[field], digits);
	if (text->data == NULL)
		return refuse_type(field, "a string, an integer or null", e);
	return 0;
}

/* Decode BODY_BASE64 or KEY_BASE64, if it is given.  In enum field, each comes
 * right after the plain field that it replaces. */
static int
parse_base64(const json_t *const fields[], enum field field,
    struct mq_buf *decoded, struct mq_bytes *bytes, struct mq_error *e)
{
	const char *const text = json_string_value(fields[field]);
	const size_t length = json_string_length(fields[field]);
	const size_t capacity = length / 4 * 3 + 3;
	ssize_t size;

	if (fields[field] == NULL)
		return 0;
	if (fields[field - 1] != NULL)
		return mq_refuse(e, EX_DATAERR,
		    "both \"%s\" and \"%s\" are given: keep one",
		    field_names[field - 1], field_names[field]);
	if (text == NULL)
		return refuse_type(field, "a string", e);
	mq_buf_clear(decoded);
	if (mq_buf_room(decoded, capacity) == NULL)
		return mq_fail(e, ENOMEM, "decode %s", field_names[field]);
	size = mq_base64_decode(mq_bytes_at(text, length), decoded->data,
	    capacity);
	if (size < 0)
		return refuse_type(field,
		    "base64: A-Z, a-z, 0-9, + and /, padded with =", e);
	*bytes = mq_bytes_at(decoded->data, (size_t)size);
	return 0;
}

static int
parse_headers(struct mq_envelope *envelope, struct mq_message *m,
    struct mq_error *e)
{
	json_t *const object = json_object_get(envelope->json,
	    field_names[HEADERS]);

	if (!json_is_object(object))
		return refuse_type(HEADERS, "an object or null", e);
	mq_buf_clear(&envelope->headers);
	for (void *at = json_object_iter(object); at != NULL;
	     at = json_object_iter_next(object, at)) {
		const char *const name = json_object_iter_key(at);
		char digits[MQ_ENVELOPE_DIGITS_SIZE];
		const struct mq_bytes value =
		    text_of(json_object_iter_value(at), digits);

		if (name[0] == '\0')
			return mq_refuse(e, EX_DATAERR,
			    "a header's name cannot be empty");
		if (value.data == NULL)
			return mq_refuse(e, EX_DATAERR,
			    "header \"%.80s\" must be a string or an integer",
			    name);
		mq_header_add(&envelope->headers, mq_bytes_of(name), value);
	}
	if (envelope->headers.size > 0)
		m->headers = mq_buf_bytes(&envelope->headers);
	return mq_buf_check(&envelope->headers, e);
}

static int
parse_event_time(const json_t *value, struct mq_message *m, struct mq_error *e)
{
	const char *text = json_string_value(value);
	char number[MQ_TIME_TEXT_SIZE];

	if (json_is_integer(value))
		(void)snprintf(number, sizeof(number), "%" JSON_INTEGER_FORMAT,
		    json_integer_value(value));
	else if (json_is_real(value))
		(void)snprintf(number, sizeof(number), "%.6f",
		    json_real_value(value));
	if (json_is_number(value))
		text = number;
	else if (text == NULL || strlen(text) != json_string_length(value))
		return refuse_type(EVENT_TIME,
		    "a string such as \"2026-12-25T10:00:00Z\" or \"@1798192800\"",
		    e);
	if (mq_time_parse(text, mq_clock_wall_us(), &m->event_time_us, e) ==
	    -1) {
		if (e->status == EX_USAGE)
			e->status = EX_DATAERR;
		mq_error_prefix(e, "field \"%s\"", field_names[EVENT_TIME]);
		return -1;
	}
	m->has_event_time = true;
	return 0;
}

int
mq_envelope_parse(struct mq_envelope *envelope, struct mq_bytes line,
    struct mq_message *m, struct mq_error *e)
{
	const json_t *fields[FIELD_COUNT] = { NULL };

	/* Free the previous message first, so that two large ones are never in
	 * memory at once. */
	json_decref(envelope->json);
	envelope->json = NULL;

	line = mq_without_bom(line);
	if (is_blank(line))
		return 0;
	if (mq_envelope_parse_plain(line, &envelope->body, m))
		return 1;
	if (envelope->body.failed || envelope->body.capacity > PLAIN_KEPT_BYTES)
		mq_buf_free(&envelope->body);
	if (load_object(envelope, line, e) == -1 ||
	    collect_fields(envelope->json, fields, e) == -1)
		return -1;
	if (fields[BODY] != NULL && !json_is_string(fields[BODY]))
		return refuse_type(BODY, "a string or null: " HINT, e);
	*m = (struct mq_message){ .body = bytes_of_string(fields[BODY]) };
	if (parse_base64(fields, BODY_BASE64, &envelope->body, &m->body, e) ==
		-1 ||
	    parse_base64(fields, KEY_BASE64, &envelope->key, &m->key, e) ==
		-1 ||
	    (fields[EVENT_TIME] != NULL &&
		parse_event_time(fields[EVENT_TIME], m, e) == -1) ||
	    parse_text(fields, KEY, envelope->key_digits, &m->key, e) == -1 ||
	    parse_text(fields, TAG, envelope->tag_digits, &m->tag, e) == -1 ||
	    parse_text(fields, UNIQUE, envelope->unique_digits, &m->unique,
		e) == -1 ||
	    (fields[HEADERS] != NULL && parse_headers(envelope, m, e) == -1))
		return -1;
	/* Treat an empty unique id as missing.  Otherwise all the messages that
	 * have one would be duplicates of each other. */
	if (m->unique.size == 0)
		m->unique = mq_bytes_of(NULL);
	return 1;
}

void
mq_envelope_free(struct mq_envelope *envelope)
{
	json_decref(envelope->json);
	mq_buf_free(&envelope->body);
	mq_buf_free(&envelope->key);
	mq_buf_free(&envelope->headers);
	*envelope = (struct mq_envelope){ 0 };
}

/* Takes ownership of value, even on failure.  A NULL object or value counts as
 * a failure, so callers need not check the calls that create them. */
static bool
set_member(json_t *object, const char *name, json_t *value)
{
	return json_object_set_new_nocheck(object, name, value) == 0;
}

/* The text is not checked here, because jansson checks for UTF-8 when it
 * writes. */
static json_t *
string_of(struct mq_bytes text)
{
	return json_stringn_nocheck((const char *)text.data, text.size);
}

static json_t *
string_of_time(int64_t us)
{
	char text[MQ_TIME_TEXT_SIZE];

	return json_stringn_nocheck(text, mq_time_format(us, text));
}

static bool
set_text(json_t *object, enum field field, struct mq_bytes text)
{
	return text.data == NULL ||
	    set_member(object, field_names[field], string_of(text));
}

/* Set the field, or its base64 counterpart if the bytes are not UTF-8.  The
 * free space at the end of out serves as scratch for encoding; the line is
 * about to need that much anyway. */
static bool
set_bytes(json_t *object, enum field field, struct mq_bytes bytes,
    struct mq_buf *out)
{
	char *room;

	if (mq_is_utf8(bytes))
		return set_text(object, field, bytes);
	room = (char *)mq_buf_room(out, MQ_BASE64_SIZE(bytes.size));
	return room != NULL &&
	    set_text(object, field + 1,
		mq_bytes_at(room, mq_base64_encode(bytes, room)));
}

/* If two headers have the same name the first wins, as in mq_header_find. */
static json_t *
object_of_headers(struct mq_bytes headers)
{
	json_t *const object = json_object();
	struct mq_bytes name, value;

	while (mq_header_next(&headers, &name, &value)) {
		const char *const key = (const char *)name.data;

		if (json_object_getn(object, key, name.size) == NULL &&
		    json_object_setn_new_nocheck(object, key, name.size,
			string_of(value)) == -1) {
			json_decref(object);
			return NULL;
		}
	}
	return object;
}

/* jansson writes the fields in the order in which they are set.  The body must
 * stay last, because envelope_large.c cuts it off and prints it in pieces. */
static json_t *
object_of_message(const struct mq_message *m, struct mq_buf *out)
{
	json_t *const o = json_object();
	char id[MQ_ID_TEXT_SIZE];

	mq_id_format(&m->id, id);
	if (set_member(o, "topic", json_string_nocheck(m->topic)) &&
	    set_member(o, "queue", json_integer(m->queue)) &&
	    set_member(o, "offset", json_integer((json_int_t)m->offset)) &&
	    set_member(o, "id", json_string_nocheck(id)) &&
	    set_member(o, "time", string_of_time(m->time_us)) &&
	    set_bytes(o, KEY, m->key, out) && set_text(o, TAG, m->tag) &&
	    (m->headers.size == 0 ||
		set_member(o, field_names[HEADERS],
		    object_of_headers(m->headers))) &&
	    (!m->has_event_time ||
		set_member(o, field_names[EVENT_TIME],
		    string_of_time(m->event_time_us))) &&
	    set_text(o, UNIQUE, m->unique) &&
	    (m->attempt == 0 ||
		set_member(o, "attempt", json_integer(m->attempt))) &&
	    (m->receipt == NULL ||
		set_member(o, "receipt", json_string_nocheck(m->receipt))) &&
	    (m->body.data == NULL ?
		    set_member(o, field_names[BODY], json_null()) :
		    set_bytes(o, BODY, m->body, out)))
		return o;
	json_decref(o);
	return NULL;
}

static int
add_piece(const char *piece, size_t size, void *context)
{
	struct mq_buf *const out = context;

	mq_buf_add(out, piece, size);
	return out->failed ? -1 : 0;
}

/* jansson 2.14 ignores a failure to write a member's name and produces bad
 * JSON, so the names are checked beforehand. */
static bool
has_utf8_names(struct mq_bytes headers)
{
	struct mq_bytes name, value;

	while (mq_header_next(&headers, &name, &value))
		if (!mq_is_utf8(name))
			return false;
	return true;
}

/* Add the object and then "end" to out, or nothing on failure.  Frees the
 * object. */
static int
add_object(json_t *object, struct mq_bytes headers, const char *end,
    struct mq_buf *out, struct mq_error *e)
{
	const size_t start = out->size;
	bool written;

	if (object == NULL)
		return mq_fail(e, ENOMEM, "make an envelope");
	written = has_utf8_names(headers) &&
	    json_dump_callback(object, add_piece, out, JSON_COMPACT) == 0;
	json_decref(object);
	mq_buf_add_bytes(out, mq_bytes_of(end));
	if (written && !out->failed)
		return 0;
	out->size = start;
	if (mq_buf_check(out, e) == -1)
		return -1;
	return mq_refuse(e, EX_DATAERR,
	    "make an envelope: a tag, header or unique id is not UTF-8");
}

int
mq_envelope_format(const struct mq_message *m, struct mq_buf *out,
    struct mq_error *e)
{
	return add_object(object_of_message(m, out), m->headers, "\n", out, e);
}

int
mq_envelope_format_headers(struct mq_bytes headers, struct mq_buf *out,
    struct mq_error *e)
{
	return add_object(object_of_headers(headers), headers, "", out, e);
}
