#include "text/envelope_plain.h"

#include "base/text.h"

#define EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (value))

struct scan {
	const uint8_t *at, *end;
	uint8_t *out;
};

static void
skip_blanks(struct scan *s)
{
	while (s->at < s->end && (*s->at == ' ' || *s->at == '\r'))
		s->at++;
}

static inline bool
skip(struct scan *s, const char *token)
{
	const size_t size = strlen(token);

	skip_blanks(s);
	if ((size_t)(s->end - s->at) < size || memcmp(s->at, token, size) != 0)
		return false;
	s->at += size;
	return true;
}

/* Nonzero if any byte of the word is below the limit. */
static uint64_t
below(uint64_t word, uint8_t limit)
{
	return (word - EACH_BYTE(limit)) & ~word & EACH_BYTE(0x80);
}

/* Copy input to output until a quote, a backslash or a control character,
 * testing eight bytes at a time. */
static void
copy_run(struct scan *s)
{
	const uint8_t *at = s->at;

	for (; s->end - at >= 8; at += 8) {
		const uint64_t word = mq_le_get(at, 8);

		if ((below(word, ' ') | below(word ^ EACH_BYTE('"'), 1) |
			below(word ^ EACH_BYTE('\\'), 1)) != 0)
			break;
	}
	while (at < s->end && *at >= ' ' && *at != '"' && *at != '\\')
		at++;
	s->out = mempcpy(s->out, s->at, (size_t)(at - s->at));
	s->at = at;
}

static bool
parse_string(struct scan *s, struct mq_bytes *value)
{
	static const uint8_t meanings[UINT8_MAX + 1] = { ['"'] = '"',
		['\\'] = '\\',
		['/'] = '/',
		['b'] = '\b',
		['f'] = '\f',
		['n'] = '\n',
		['r'] = '\r',
		['t'] = '\t' };
	const uint8_t *const start = s->out;

	if (!skip(s, "\""))
		return false;
	for (copy_run(s); s->end - s->at >= 2 && *s->at == '\\'; copy_run(s)) {
		if ((*s->out++ = meanings[s->at[1]]) == 0)
			return false;
		s->at += 2;
	}
	*value = mq_bytes_at(start, (size_t)(s->out - start));
	return s->at < s->end && *s->at++ == '"' && mq_is_utf8(*value);
}

static struct mq_bytes *
parse_field(struct scan *s, struct mq_message *m)
{
	if (skip(s, "\"body\""))
		return &m->body;
	if (skip(s, "\"key\""))
		return &m->key;
	if (skip(s, "\"tag\""))
		return &m->tag;
	return skip(s, "\"unique\"") ? &m->unique : NULL;
}

bool
mq_envelope_parse_plain(struct mq_bytes line, struct mq_buf *scratch,
    struct mq_message *m)
{
	struct scan s = { line.data, line.data + line.size,
		mq_buf_room(scratch, line.size) };

	*m = (struct mq_message){ 0 };
	if (s.out == NULL || !skip(&s, "{"))
		return false;
	do {
		struct mq_bytes *const field = parse_field(&s, m);

		if (field == NULL || field->data != NULL || !skip(&s, ":") ||
		    !parse_string(&s, field))
			return false;
	} while (skip(&s, ","));
	if (!skip(&s, "}"))
		return false;
	skip_blanks(&s);
	return s.at == s.end && m->body.data != NULL &&
	    (m->unique.data == NULL || m->unique.size > 0);
}
