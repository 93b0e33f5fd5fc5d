/* Checks on text from users (UTF-8, names, globs), escaping for display, and
 * hexadecimal. */
#ifndef MQ_BASE_TEXT_H
#define MQ_BASE_TEXT_H

#include "base/buf.h"

/* The longest name of a topic, group or transaction, in bytes. */
#define MQ_NAME_MAX 200

bool mq_is_utf8(struct mq_bytes text);

/* Is this a byte of a UTF-8 character other than its first? */
static inline bool
mq_is_continuation(uint8_t byte)
{
	return (byte & 0xc0) == 0x80;
}

/* The text without its leading byte order mark, if it has one. */
static inline struct mq_bytes
mq_without_bom(struct mq_bytes text)
{
	const struct mq_bytes bom = mq_bytes_of("\xef\xbb\xbf");

	if (text.size >= bom.size && memcmp(text.data, bom.data, bom.size) == 0)
		return mq_bytes_at(text.data + bom.size, text.size - bom.size);
	return text;
}

/* The text without a byte order mark, and without blanks or line ends at either
 * end. */
struct mq_bytes mq_trimmed(struct mq_bytes text);

/* Says why this is not a valid name for a topic, group or transaction, or
 * returns NULL if it is valid. */
const char *mq_name_problem(struct mq_bytes name);

/* Is the name safe to use as a file name?  A topic's name becomes part of a
 * path, so names read from a log must pass this check. */
bool mq_name_is_safe(struct mq_bytes name);

/* Fails with EX_USAGE if the name is not valid.  kind, such as "topic" or
 * "group", goes into the error message. */
int mq_name_check(const char *kind, const char *name, struct mq_error *e);

/* Turn non-empty text into a valid name, in place.  Each forbidden or non-ASCII
 * byte becomes "-", and then a leading "-" or "." becomes "_". */
void mq_name_sanitize(char *name);

bool mq_is_glob(const char *text);

/* Match a name as the shell would.  "?" matches one UTF-8 character, whatever
 * the locale. */
bool mq_glob_matches(const char *glob, const char *name);

/* Add the text with its control characters and invalid UTF-8 as backslash
 * escapes, so that it stays on one line and cannot send commands to a
 * terminal. */
void mq_buf_add_escaped(struct mq_buf *b, struct mq_bytes text);

/* Write two lower-case hex digits for each byte, and then a NUL. */
void mq_hex_format(struct mq_bytes bytes, char *text);

/* Decode hex digits of either case into text.size / 2 bytes.  Returns false if
 * the text has any other character or an odd length. */
bool mq_hex_parse(struct mq_bytes text, uint8_t *bytes);

#endif
