/* Users' text: is it UTF-8, is it a name, and how to show it safely. */
#ifndef MQ_BASE_TEXT_H
#define MQ_BASE_TEXT_H

#include "base/buf.h"

/* The longest name of a topic, group or transaction, in bytes. */
#define MQ_NAME_MAX 200

bool mq_is_utf8(struct mq_bytes text);

/* A byte of a UTF-8 character other than its first. */
static inline bool
mq_is_continuation(uint8_t byte)
{
	return (byte & 0xc0) == 0x80;
}

/* Without a leading byte order mark. */
static inline struct mq_bytes
mq_without_bom(struct mq_bytes text)
{
	const struct mq_bytes bom = mq_bytes_of("\xef\xbb\xbf");

	if (text.size >= bom.size && memcmp(text.data, bom.data, bom.size) == 0)
		return mq_bytes_at(text.data + bom.size, text.size - bom.size);
	return text;
}

/* Without that, and blanks or line ends on either side. */
struct mq_bytes mq_trimmed(struct mq_bytes text);

/* Why this cannot name a topic, group or transaction; NULL if it can. */
const char *mq_name_fault(struct mq_bytes name);

/* A topic's name becomes a path, so no log may supply one that is unsafe. */
bool mq_name_is_safe(struct mq_bytes name);

/* kind is "topic" or "group".  A bad name is a usage error. */
int mq_name_check(const char *kind, const char *name, struct mq_error *e);

/* Make a name of text that is not empty, with a dash for each byte that no name
 * may have or that is not ASCII. */
void mq_name_make(char *name);

bool mq_is_glob(const char *text);

/* As the shell would match it; ? is one character whatever the locale. */
bool mq_glob_matches(const char *glob, const char *name);

/* Add text that stays on one line and cannot steer a terminal: control
 * characters and bytes that are not UTF-8 become backslash escapes. */
void mq_buf_add_visible(struct mq_buf *b, struct mq_bytes text);

/* Two lower-case digits for each byte, and then a NUL. */
void mq_hex_format(struct mq_bytes bytes, char *text);

/* The reverse, from either case; false if the text is anything else. */
bool mq_hex_parse(struct mq_bytes text, uint8_t *bytes);

#endif
