/* Parses the keys, tags and headers given in options; cli.h declares the
 * functions.  Producers and filters share this code, so the text that stores a
 * value also selects it.  mq(7) gives the rules. */
#include "base/base64.h"
#include "base/text.h"
#include "cli/cli.h"

#define BLANKS " \t\r\n"

/* The characters that a backslash escapes.  Before any other, a backslash is an
 * ordinary character, as in DOMAIN\user. */
#define TAG_ESCAPES BLANKS ",*|\\"
#define NAME_ESCAPES BLANKS "=:!<>~\\"

static bool
is_one_of(char byte, const char *set)
{
	return byte != '\0' && strchr(set, byte) != NULL;
}

/* Unescape the text into word, up to the first unescaped byte that is in stops,
 * and return a pointer to that byte.  Unescaped blanks at either end are
 * dropped, which sets *trimmed. */
static const char *
unescape_word(const char *text, const char *stops, const char *escapes,
    struct mq_buf *word, bool *trimmed)
{
	const char *at = text + strspn(text, BLANKS);
	size_t kept = 0;

	mq_buf_clear(word);
	*trimmed = at != text;
	for (; *at != '\0' && !is_one_of(*at, stops); at++) {
		const bool escaped = at[0] == '\\' &&
		    (at[1] == '0' || is_one_of(at[1], escapes));

		at += escaped;
		mq_buf_add(word, escaped && *at == '0' ? "" : at, 1);
		if (escaped || !is_one_of(*at, BLANKS))
			kept = word->size;
	}
	*trimmed |= kept < word->size;
	word->size = kept;
	return at;
}

int
mq_cli_key(struct mq_bytes *key, const char *text, bool base64,
    struct mq_error *e)
{
	static uint8_t decoded[MQ_KEY_MAX + 1];
	ssize_t size;

	if (key->data != NULL && (base64 || key->data == decoded))
		return mq_refuse(e, EX_USAGE, "give only one key");
	*key = mq_bytes_of(text);
	if (!base64)
		return 0;
	if ((size = mq_base64_decode(*key, decoded, sizeof(decoded))) < 0)
		return mq_refuse(e, EX_USAGE,
		    "\"%.80s\" is not the base64 of a key of at most 64 KiB",
		    text);
	*key = mq_bytes_at(decoded, (size_t)size);
	return 0;
}

int
mq_cli_tags(struct mq_buf *tags, const char *list, struct mq_error *e)
{
	struct mq_buf tag = { 0 };
	const char *at = list;
	size_t count = 0;
	bool trimmed;

	do {
		at = unescape_word(at + (count++ > 0), ",*|", TAG_ESCAPES, &tag,
		    &trimmed);
		mq_buf_add_string(tags, mq_buf_bytes(&tag));
		tags->failed |= tag.failed;
	} while (*at == ',');
	mq_buf_free(&tag);
	if (*at != '\0')
		return mq_refuse(e, EX_USAGE,
		    "\"%.200s\": tags are not patterns, and a list of them has "
		    "commas; write \\%c for a %c in a tag",
		    list, *at, *at);
	/* With a single tag, an outer blank could be either part of the tag or
	 * a typo. */
	if (count == 1 && trimmed)
		return mq_refuse(e, EX_USAGE,
		    "\"%.200s\" starts or ends with a blank; remove it, or put "
		    "a backslash before it",
		    list);
	return mq_buf_check(tags, e);
}

int
mq_cli_tag(struct mq_buf *packed, const char *text, struct mq_bytes *tag,
    struct mq_error *e)
{
	struct mq_decoder tags = { 0 };

	if (!mq_is_utf8(mq_bytes_of(text)))
		return mq_refuse(e, EX_USAGE, "\"%.200s\" is not UTF-8", text);
	if (mq_cli_tags(packed, text, e) == -1)
		return -1;
	tags.rest = mq_buf_bytes(packed);
	*tag = mq_decode_string(&tags);
	while (mq_decoder_more(&tags))
		if (!mq_bytes_equal(mq_decode_string(&tags), *tag))
			return mq_refuse(e, EX_USAGE,
			    "a message has only one tag; put more in headers, "
			    "or write \\, for a comma in the tag");
	return 0;
}

static int
parse_header(const char *text, struct mq_buf *name, struct mq_bytes *value,
    struct mq_error *e)
{
	bool trimmed;
	const char *const at = unescape_word(text, "=:", NAME_ESCAPES, name,
	    &trimmed);

	if (mq_buf_check(name, e) == -1)
		return -1;
	if (name->size == 0 || *at == '\0')
		return mq_refuse(e, EX_USAGE,
		    "\"%.200s\" is not NAME=VALUE or 'NAME: VALUE'", text);
	if (!mq_is_utf8(mq_bytes_of(text)))
		return mq_refuse(e, EX_USAGE, "\"%.200s\" is not UTF-8", text);
	*value = mq_bytes_of(at + 1);
	if (*at == ':') {
		if (!is_one_of(at[1], BLANKS) && strchr(at, '=') != NULL)
			return mq_refuse(e, EX_USAGE,
			    "\"%.200s\" is ambiguous: put a blank after the "
			    "colon if the name ends there, and otherwise a "
			    "backslash before it",
			    text);
		*value = mq_trimmed(*value);
	} else if (is_one_of(at[-1], "!<>~") &&
	    (at - text < 2 || at[-2] != '\\'))
		return mq_refuse(e, EX_USAGE,
		    "\"%.200s\": the only operator is =; write \\%c for a name "
		    "that ends in %c",
		    text, at[-1], at[-1]);
	else if (trimmed)
		return mq_refuse(e, EX_USAGE,
		    "\"%.200s\" has a blank beside its name; write NAME=VALUE "
		    "or 'NAME: VALUE'",
		    text);
	return 0;
}

static int
set_header(struct mq_buf *headers, struct mq_bytes name, struct mq_bytes value,
    struct mq_error *e)
{
	struct mq_bytes old = mq_buf_bytes(headers), other_name, other_value;
	struct mq_buf merged = { 0 };

	while (mq_header_next(&old, &other_name, &other_value))
		if (!mq_bytes_equal(other_name, name))
			mq_header_add(&merged, other_name, other_value);
	mq_header_add(&merged, name, value);
	mq_buf_free(headers);
	*headers = merged;
	return mq_buf_check(headers, e);
}

int
mq_cli_header_replace(struct mq_buf *headers, const char *text,
    struct mq_error *e)
{
	struct mq_buf name = { 0 };
	struct mq_bytes value;
	int rc = parse_header(text, &name, &value, e);

	if (rc == 0)
		rc = set_header(headers, mq_buf_bytes(&name), value, e);
	mq_buf_free(&name);
	return rc;
}

static int
check_condition(struct mq_bytes headers, const char *text, struct mq_bytes name,
    struct mq_bytes value, struct mq_error *e)
{
	const struct mq_bytes earlier = mq_header_find(headers, name);

	if (earlier.data != NULL && !mq_bytes_equal(earlier, value))
		return mq_refuse(e, EX_USAGE,
		    "\"%.200s\" gives that header a second value; a message "
		    "must pass every filter, so none could",
		    text);
	if (value.size > 0 && memcmp(value.data - 1, "==", 2) == 0)
		return mq_refuse(e, EX_USAGE,
		    "\"%.200s\": write one =, or 'NAME: =VALUE' for a value "
		    "that starts with one",
		    text);
	return 0;
}

int
mq_cli_header(struct mq_buf *headers, const char *text, struct mq_error *e)
{
	struct mq_buf name = { 0 };
	struct mq_bytes value;
	int rc;

	if ((rc = parse_header(text, &name, &value, e)) == 0 &&
	    (rc = check_condition(mq_buf_bytes(headers), text,
		 mq_buf_bytes(&name), value, e)) == 0)
		rc = set_header(headers, mq_buf_bytes(&name), value, e);
	mq_buf_free(&name);
	return rc;
}
