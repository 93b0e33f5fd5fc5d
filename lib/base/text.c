/* Nothing here depends on the user's locale, because a name that is valid on
 * one machine must be valid on every machine that shares the store. */
#include <ctype.h>
#include <fnmatch.h>
#include <jansson.h>
#include <locale.h>

#include "base/text.h"

#define ILL_FORMED UINT32_MAX
#define PIECE_BYTES (64 * MQ_KIB)
#define SEQUENCE_MAX 4

static size_t
ascii_span(struct mq_bytes text)
{
	size_t at = 0;

	while (text.size - at >= 8 &&
	    (mq_le_get(text.data + at, 8) & 0x8080808080808080) == 0)
		at += 8;
	while (at < text.size && text.data[at] < 0x80)
		at++;
	return at;
}

/* jansson does the check.  It copies its input, so long text is passed in
 * pieces that are cut between characters. */
bool
mq_is_utf8(struct mq_bytes text)
{
	size_t at = ascii_span(text);

	while (at < text.size) {
		size_t end = text.size;
		json_t *piece;

		if (end - at > PIECE_BYTES) {
			end = at + PIECE_BYTES;
			for (int i = 1; i < SEQUENCE_MAX; i++)
				if (mq_is_continuation(text.data[end]))
					end--;
		}
		piece = json_stringn((const char *)text.data + at, end - at);
		if (piece == NULL)
			return false;
		json_decref(piece);
		at = end;
	}
	return true;
}

/* Decode the next character of non-empty text.  If it is not valid UTF-8, skip
 * one byte and return ILL_FORMED. */
static uint32_t
decode_character(struct mq_decoder *d)
{
	const struct mq_bytes all = d->rest;
	const uint32_t lead = (uint32_t)mq_decode_le(d, 1);
	const size_t size = lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : 2;
	uint32_t c = lead & (0x7fU >> size);

	if (lead < 0x80)
		return lead;
	if (lead < 0xc0 || size > all.size ||
	    !mq_is_utf8(mq_bytes_at(all.data, size)))
		return ILL_FORMED;
	for (size_t i = 1; i < size; i++)
		c = c << 6 | ((uint32_t)mq_decode_le(d, 1) & 0x3f);
	return c;
}

/* The C0 and C1 controls, and the characters that break a line or change the
 * direction of text. */
static bool
is_control(uint32_t c)
{
	return c < 0x20 || (c >= 0x7f && c <= 0x9f) || c == 0x061c ||
	    c == 0x200e || c == 0x200f || (c >= 0x2028 && c <= 0x202e) ||
	    (c >= 0x2066 && c <= 0x2069);
}

/* Spaces of any width, including zero.  The joiners U+200C and U+200D do not
 * count, because Persian words and emoji need them. */
static bool
is_blank(uint32_t c)
{
	return c == ' ' || c == '\t' || c == 0x00a0 || c == 0x1680 ||
	    c == 0x180e || (c >= 0x2000 && c <= 0x200b) || c == 0x202f ||
	    c == 0x205f || c == 0x2060 || c == 0x3000 || c == 0xfeff;
}

static bool
is_space(uint8_t byte)
{
	return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

struct mq_bytes
mq_trimmed(struct mq_bytes text)
{
	text = mq_without_bom(text);
	while (text.size > 0 && is_space(text.data[0]))
		text = mq_bytes_at(text.data + 1, text.size - 1);
	while (text.size > 0 && is_space(text.data[text.size - 1]))
		text.size--;
	return text;
}

const char *
mq_name_problem(struct mq_bytes name)
{
	struct mq_decoder d = { .rest = name };

	_Static_assert(MQ_NAME_MAX == 200, "the limit is spelled out below");
	if (name.size == 0)
		return "a name cannot be empty";
	if (name.size > MQ_NAME_MAX)
		return "a name cannot be longer than 200 bytes";
	if (name.data[0] == '.' || name.data[0] == '-')
		return "a name cannot start with '.' or '-'";
	while (mq_decoder_more(&d)) {
		const uint32_t c = decode_character(&d);

		if (c == ILL_FORMED)
			return "a name must be UTF-8";
		if (is_blank(c))
			return "a name cannot hold a blank";
		if (is_control(c))
			return "a name cannot hold a control character";
		if (c < 0x80 && strchr("/*?[,", (int)c) != NULL)
			return "a name cannot hold '/', '*', '?', '[' or ','";
	}
	return NULL;
}

bool
mq_name_is_safe(struct mq_bytes name)
{
	return name.size > 0 && name.size <= MQ_NAME_MAX &&
	    name.data[0] != '.' && memchr(name.data, '/', name.size) == NULL &&
	    memchr(name.data, '\0', name.size) == NULL;
}

int
mq_name_check(const char *kind, const char *name, struct mq_error *e)
{
	const char *const fault = mq_name_problem(mq_bytes_of(name));

	/* The name is cut so that a huge one leaves room for the reason. */
	if (fault != NULL)
		return mq_refuse(e, EX_USAGE, "bad %s name '%.*s': %s", kind,
		    MQ_NAME_MAX, name, fault);
	return 0;
}

/* vis(3) is not used, because it depends on the locale and allocates memory. */
static void
add_escape(struct mq_buf *b, uint8_t byte)
{
	if (byte >= '\a' && byte <= '\r')
		mq_buf_printf(b, "\\%c", "abtnvfr"[byte - '\a']);
	else
		mq_buf_printf(b, "\\%03o", byte);
}

void
mq_buf_add_escaped(struct mq_buf *b, struct mq_bytes text)
{
	struct mq_decoder d = { .rest = text };

	while (mq_decoder_more(&d)) {
		const uint8_t *at = d.rest.data;
		const uint32_t c = decode_character(&d);

		if (c != ILL_FORMED && !is_control(c))
			mq_buf_add(b, at, (size_t)(d.rest.data - at));
		else
			while (at < d.rest.data)
				add_escape(b, *at++);
	}
}

void
mq_name_sanitize(char *name)
{
	for (char *at = name; *at != '\0'; at++)
		if (*at <= ' ' || *at > '~' || strchr("/*?[,", *at) != NULL)
			*at = '-';
	if (name[0] == '-' || name[0] == '.')
		name[0] = '_';
}

bool
mq_is_glob(const char *text)
{
	return strpbrk(text, "*?[") != NULL;
}

static bool
matches_by_fnmatch(const char *glob, const char *name)
{
	/* Loading a locale is slow, and ASCII needs none. */
	const locale_t utf8 = ascii_span(mq_bytes_of(name)) == strlen(name) ?
	    NULL :
	    newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	const locale_t before = uselocale(utf8);
	const bool matches = fnmatch(glob, name, FNM_NOESCAPE) == 0;

	(void)uselocale(before);
	if (utf8 != NULL)
		freelocale(utf8);
	return matches;
}

/* Compare the text before the first wildcard directly.  That rejects most names
 * without the cost of fnmatch. */
bool
mq_glob_matches(const char *glob, const char *name)
{
	for (size_t i = 0; glob[i] != '*' && glob[i] != '?' && glob[i] != '[';
	     i++)
		if (glob[i] != name[i] || glob[i] == '\0')
			return glob[i] == name[i];
	return matches_by_fnmatch(glob, name);
}

static const char hex_digits[16] = "0123456789abcdef";

void
mq_hex_format(struct mq_bytes bytes, char *text)
{
	for (size_t i = 0; i < bytes.size; i++) {
		*text++ = hex_digits[bytes.data[i] >> 4];
		*text++ = hex_digits[bytes.data[i] & 0xf];
	}
	*text = '\0';
}

bool
mq_hex_parse(struct mq_bytes text, uint8_t *bytes)
{
	size_t value = 0;

	for (size_t i = 0; i < text.size; i++) {
		const char *const digit = memchr(hex_digits,
		    tolower(text.data[i]), sizeof(hex_digits));

		if (digit == NULL)
			return false;
		value = value << 4 | (size_t)(digit - hex_digits);
		if (i % 2 == 1)
			bytes[i / 2] = (uint8_t)value;
	}
	return text.size % 2 == 0;
}
