#include "text/json_scan.h"

#include "base/text.h"

#define ESCAPES "\"\\/bfnrt"
#define MEANINGS "\"\\/\b\f\n\r\t"

/* Each scan_ function advances "at" past what it recognizes and returns true.
 * On bad input it returns false with "at" on the bad byte, or equal to "end" if
 * the text ran out. */
struct scanner {
	const uint8_t *at, *end;
	struct mq_json_scan *scan;
	const struct mq_json_step *path;
	size_t steps;
	size_t matched; /* how many outer levels match the path */
};

/* The next byte that is not blank; -1 at the end. */
static inline int
peek(struct scanner *s)
{
	for (; s->at < s->end; s->at++)
		if (*s->at > ' ' ||
		    (*s->at != ' ' && *s->at != '\n' && *s->at != '\r' &&
			*s->at != '\t'))
			return *s->at;
	return -1;
}

static inline bool
scan_byte(struct scanner *s, uint8_t byte)
{
	if (peek(s) != byte)
		return false;
	s->at++;
	return true;
}

static bool
scan_word(struct scanner *s, const char *word)
{
	for (; *word != '\0'; word++, s->at++)
		if (s->at == s->end || *s->at != (uint8_t)*word)
			return false;
	return true;
}

static bool
is_digit(uint8_t byte)
{
	return byte >= '0' && byte <= '9';
}

/* Scan an escape whose backslash has been consumed. */
static bool
scan_escape(struct scanner *s)
{
	if (s->at < s->end &&
	    memchr(ESCAPES, *s->at, sizeof(ESCAPES) - 1) != NULL) {
		s->at++;
		return true;
	}
	if (!scan_word(s, "u"))
		return false;
	for (int i = 0; i < 4; i++, s->at++)
		if (s->at == s->end ||
		    !(is_digit(*s->at) ||
			((*s->at | 0x20) >= 'a' && (*s->at | 0x20) <= 'f')))
			return false;
	return true;
}

static bool
scan_string(struct scanner *s)
{
	if (!scan_byte(s, '"'))
		return false;
	for (;;) {
		const uint8_t *at = s->at;

		while (at < s->end && *at >= ' ' && *at != '"' && *at != '\\')
			at++;
		s->at = at;
		if (at == s->end || *at < ' ')
			return false;
		s->at++;
		if (*at == '"')
			return true;
		if (!scan_escape(s))
			return false;
	}
}

static bool
scan_number(struct scanner *s)
{
	s->at += *s->at == '-';
	if (s->at == s->end || !is_digit(*s->at))
		return scan_word(s, "Infinity");
	while (s->at < s->end &&
	    (is_digit(*s->at) || *s->at == '.' || *s->at == '-' ||
		*s->at == '+' || (*s->at | 0x20) == 'e'))
		s->at++;
	return true;
}

static bool
scan_scalar(struct scanner *s)
{
	switch (peek(s)) {
	case -1:
		return false;
	case '"':
		return scan_string(s);
	case 't':
		return scan_word(s, "true");
	case 'f':
		return scan_word(s, "false");
	case 'n':
		return scan_word(s, "null");
	case 'N':
		return scan_word(s, "NaN");
	default:
		return scan_number(s);
	}
}

/* Prepare for the next value of the innermost object or array: scan its name
 * and colon, or count its index, and record whether the value is on the
 * path. */
static bool
scan_label(struct scanner *s, bool first)
{
	struct mq_json_scan *const scan = s->scan;
	const size_t level = scan->levels.size - 1;
	const bool in_object = scan->levels.data[level] == '}';
	struct mq_bytes name = { 0 };
	bool on_path;

	if (in_object) {
		(void)peek(s);
		name.data = s->at;
		if (!scan_string(s))
			return false;
		name.size = (size_t)(s->at - name.data);
		if (!scan_byte(s, ':'))
			return false;
	}
	if (s->matched < level || level >= s->steps)
		return true;
	if (in_object) {
		on_path = s->path[level].name.data != NULL &&
		    mq_bytes_equal(mq_json_unquote(name, &scan->name),
			s->path[level].name);
	} else {
		uint64_t *const index = MQ_BUF_ITEMS(&scan->indexes, uint64_t) +
		    level;

		*index = first ? 0 : *index + 1;
		on_path = s->path[level].name.data == NULL &&
		    *index == s->path[level].index;
	}
	s->matched = level + on_path;
	/* This member replaces any earlier one with the same name. */
	if (on_path)
		scan->value = mq_bytes_of(NULL);
	return true;
}

/* Scan one whole value without recursion.  levels is a stack of the closing
 * brackets of the open objects and arrays. */
static bool
scan_value(struct scanner *s)
{
	struct mq_buf *const levels = &s->scan->levels;
	bool first;

	do {
		const int byte = peek(s);
		const uint8_t *const start = s->at;
		const uint8_t closer = byte == '{' ? '}' : ']';

		if ((first = byte == '{' || byte == '['))
			s->at++;
		else if (!scan_scalar(s))
			return false;
		if (levels->size == s->steps && s->matched == s->steps)
			s->scan->value = mq_bytes_at(start,
			    (size_t)(s->at - start));
		if (first)
			mq_buf_add(levels, &closer, 1);
		while (levels->size > 0 &&
		    scan_byte(s, levels->data[levels->size - 1])) {
			levels->size--;
			first = false;
		}
		if (levels->size == 0)
			return true;
	} while (!levels->failed && (first || scan_byte(s, ',')) &&
	    scan_label(s, first));
	return false;
}

int
mq_json_scan(struct mq_json_scan *scan, struct mq_bytes text,
    const struct mq_json_step *path, size_t steps, struct mq_error *e)
{
	struct scanner s = { text.data, text.data + text.size, scan, path,
		.steps = steps };

	scan->value = mq_bytes_of(NULL);
	mq_buf_clear(&scan->levels);
	if (mq_buf_room(&scan->indexes, (steps + 1) * sizeof(uint64_t)) == NULL)
		return mq_buf_check(&scan->indexes, e);
	if (scan_value(&s))
		scan->shape = peek(&s) == -1 ? MQ_JSON_ONE : MQ_JSON_MORE;
	else if (s.at == s.end && mq_trimmed(text).size > 0)
		scan->shape = MQ_JSON_UNFINISHED;
	else
		scan->shape = MQ_JSON_BAD;
	return mq_buf_check(&scan->levels, e) == -1 ?
	    -1 :
	    mq_buf_check(&scan->name, e);
}

void
mq_json_scan_free(struct mq_json_scan *scan)
{
	mq_buf_free(&scan->levels);
	mq_buf_free(&scan->indexes);
	mq_buf_free(&scan->name);
}

/* The value of the four hex digits of a \u escape. */
static uint32_t
code_unit(const uint8_t *digits)
{
	uint8_t bytes[2] = { 0 };

	(void)mq_hex_parse(mq_bytes_at(digits, 4), bytes);
	return (uint32_t)bytes[0] << 8 | bytes[1];
}

static void
add_utf8(struct mq_buf *out, uint32_t c)
{
	static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	int more = (c >= 0x80) + (c >= 0x800) + (c >= 0x10000);

	mq_buf_add_le(out, leads[more] | c >> 6 * more, 1);
	while (more-- > 0)
		mq_buf_add_le(out, 0x80 | (c >> 6 * more & 0x3f), 1);
}

/* Decode the escape at "at", just past its backslash.  Returns the end of the
 * escape. */
static const uint8_t *
add_escaped(struct mq_buf *out, const uint8_t *at)
{
	static const char escapes[] = ESCAPES, meanings[] = MEANINGS;
	uint32_t c, low;

	if (*at != 'u') {
		mq_buf_add(out, &meanings[strchr(escapes, *at) - escapes], 1);
		return at + 1;
	}
	c = code_unit(at + 1);
	at += 5;
	if ((c & 0xfc00) == 0xd800 && at[0] == '\\' && at[1] == 'u' &&
	    ((low = code_unit(at + 2)) & 0xfc00) == 0xdc00) {
		c = 0x10000 + ((c & 0x3ff) << 10 | (low & 0x3ff));
		at += 6;
	}
	add_utf8(out, c);
	return at;
}

struct mq_bytes
mq_json_unquote(struct mq_bytes string, struct mq_buf *scratch)
{
	const uint8_t *const end = string.data + string.size - 1;
	const uint8_t *at = string.data + 1;
	const uint8_t *escape = memchr(at, '\\', (size_t)(end - at));

	if (escape == NULL)
		return mq_bytes_at(at, (size_t)(end - at));
	scratch->size = 0; /* not mq_buf_clear: keep "failed" set */
	do {
		mq_buf_add(scratch, at, (size_t)(escape - at));
		at = add_escaped(scratch, escape + 1);
	} while ((escape = memchr(at, '\\', (size_t)(end - at))) != NULL);
	mq_buf_add(scratch, at, (size_t)(end - at));
	return mq_buf_bytes(scratch);
}
