#include "text/json.h"

#define DIGITS "0123456789"
#define LONG_DIGITS 19 /* the number of digits in INT64_MAX */

#define CONTAINERS_MAX 1000
#define VALUES_MAX 400000 /* a message cannot fit more headers */

/* Like strspn, starting at index "at". */
static size_t
span(struct mq_bytes text, size_t at, const char *set)
{
	size_t end = at;

	while (end < text.size && text.data[end] != '\0' &&
	    strchr(set, text.data[end]) != NULL)
		end++;
	return end - at;
}

static size_t
after_string(struct mq_bytes text, size_t at)
{
	for (at++; at < text.size && text.data[at] != '"'; at++)
		at += text.data[at] == '\\';
	return at + 1;
}

void
mq_json_quote(struct mq_bytes text, struct mq_buf *out)
{
	size_t copied = 0;

	for (size_t at = 0, size; at < text.size; at += size) {
		const size_t sign = text.data[at] == '-';
		size_t digits;

		if (text.data[at] == '"') {
			size = after_string(text, at) - at;
		} else if ((digits = span(text, at + sign, DIGITS)) > 0) {
			size = span(text, at, DIGITS "+-.eE");
			if (digits < LONG_DIGITS || size > sign + digits)
				continue;
			mq_buf_add(out, text.data + copied, at - copied);
			mq_buf_add(out, "\"", 1);
			mq_buf_add(out, text.data + at, size);
			mq_buf_add(out, "\"", 1);
			copied = at + size;
		} else {
			size = 1;
		}
	}
	mq_buf_add(out, text.data + copied, text.size - copied);
}

int
mq_json_check_structure(struct mq_bytes text, struct mq_error *e)
{
	size_t containers = 0, values = 1;

	if (text.size <= CONTAINERS_MAX)
		return 0;
	for (size_t at = 0; at < text.size;) {
		const uint8_t byte = text.data[at];

		containers += byte == '{' || byte == '[';
		values += byte == ',';
		at = byte == '"' ? after_string(text, at) : at + 1;
	}
	if (containers <= CONTAINERS_MAX && values <= VALUES_MAX)
		return 0;
	return mq_refuse(e, EX_DATAERR,
	    "an envelope has at most %d objects and arrays, and %d values",
	    CONTAINERS_MAX, VALUES_MAX);
}
