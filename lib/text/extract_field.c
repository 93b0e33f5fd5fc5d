#include "text/extract_field.h"

#include "model/message.h"
#include "text/csv.h"

#define TOO_FEW "there are too few fields"

int
mq_field_delimiter(struct mq_buf *delimiter, const char *text,
    struct mq_error *e)
{
	static const char escapes[] = "tn0\\", meanings[] = "\t\n\0\\";

	if (text[0] == '\0')
		return mq_refuse(e, EX_USAGE, "the delimiter is empty");
	mq_buf_clear(delimiter);
	for (const char *at = text; *at != '\0'; at++) {
		const char *byte = at;

		if (at[0] == '\\' && at[1] != '\0') {
			const char *const escape = strchr(escapes, *++at);

			if (escape == NULL)
				return mq_refuse(e, EX_USAGE,
				    "\"%s\" has an escape other than "
				    "\\t, \\n, \\0 and \\\\",
				    text);
			byte = &meanings[escape - escapes];
		}
		mq_buf_add(delimiter, byte, 1);
	}
	return mq_buf_check(delimiter, e);
}

static bool
is_blank(const uint8_t *at, const uint8_t *end)
{
	return *at <= ' ' &&
	    (*at == ' ' || *at == '\t' || *at == '\n' ||
		(*at == '\r' && at + 1 < end && at[1] == '\n'));
}

static struct mq_found
between_blanks(struct mq_bytes text, uint64_t number)
{
	const uint8_t *const end = text.data + text.size;
	const uint8_t *at = text.data, *start = at;

	while (number-- > 0) {
		while (at < end && is_blank(at, end))
			at++;
		if (at == end)
			return mq_not_found(TOO_FEW);
		for (start = at; at < end && !is_blank(at, end); at++)
			continue;
	}
	return mq_found_at(start, (size_t)(at - start));
}

static size_t
skip_spaces(struct mq_bytes text, size_t at)
{
	while (at < text.size && text.data[at] == ' ')
		at++;
	return at;
}

/* The size of the quoted field that starts the text; 0 if none does. */
static size_t
quoted_size(struct mq_bytes text, uint8_t delimiter)
{
	if (text.size == 0 || text.data[0] != '"')
		return 0;
	for (size_t at = 1, next; at < text.size; at++) {
		if (text.data[at] != '"')
			continue;
		next = skip_spaces(text, ++at);
		if (next == text.size || text.data[next] == delimiter)
			return at;
		if (text.data[at] != '"')
			break;
	}
	return 0;
}

/* Remove CSV quoting.  Stops early once the value is too long for a key. */
static int
unquote(struct mq_bytes quoted, struct mq_buf *out, struct mq_found *found,
    struct mq_error *e)
{
	mq_buf_clear(out);
	for (size_t at = 1; at < quoted.size - 1 && out->size <= MQ_KEY_MAX;
	     at++) {
		mq_buf_add(out, &quoted.data[at], 1);
		at += quoted.data[at] == '"';
	}
	*found = (struct mq_found){ .value = mq_buf_bytes(out) };
	return mq_buf_check(out, e);
}

/* Remove the first field and its delimiter from *text, and return the field.
 * *text becomes absent after the last field. */
static struct mq_bytes
split_field(struct mq_bytes *text, struct mq_bytes delimiter, bool *quoted)
{
	const bool csv = mq_csv_has_delimiter(delimiter);
	const size_t start = csv ? skip_spaces(*text, 0) : 0;
	struct mq_bytes field = { text->data + start, text->size - start };
	const size_t inside = csv ? quoted_size(field, delimiter.data[0]) : 0;
	/* memmem would find one byte too, but more slowly. */
	const uint8_t *const end = delimiter.size == 1 ?
	    memchr(field.data + inside, delimiter.data[0],
		field.size - inside) :
	    memmem(field.data, field.size, delimiter.data, delimiter.size);

	*text = mq_bytes_of(NULL);
	if (end != NULL) {
		const size_t size = (size_t)(end - field.data);

		*text = mq_bytes_at(end + delimiter.size,
		    field.size - size - delimiter.size);
		field.size = size;
	}
	while (csv && field.size > 0 && field.data[field.size - 1] == ' ')
		field.size--;
	*quoted = inside > 0;
	return field;
}

int
mq_field_find(struct mq_field *field, struct mq_bytes text,
    struct mq_bytes delimiter, struct mq_found *found, struct mq_error *e)
{
	struct mq_bytes value = { 0 };
	bool quoted = false;

	if (delimiter.size == 0) {
		*found = between_blanks(text, field->number);
		return 0;
	}
	for (uint64_t i = 0; i < field->number; i++) {
		if (text.data == NULL) {
			*found = mq_not_found(TOO_FEW);
			return 0;
		}
		value = split_field(&text, delimiter, &quoted);
	}
	if (quoted)
		return unquote(value, &field->unquoted, found, e);
	*found = mq_found_at(value.data, value.size);
	return 0;
}
