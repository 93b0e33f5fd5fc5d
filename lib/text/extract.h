/* Extracts a value, such as a key, from a message's body.  The user's spec is a
 * field number, a JSON path or a regular expression; mq-append(1) gives the
 * rules. */
#ifndef MQ_TEXT_EXTRACT_H
#define MQ_TEXT_EXTRACT_H

#include "text/extract_field.h"
#include "text/extract_path.h"
#include "text/extract_regex.h"

enum mq_extract_kind {
	MQ_EXTRACT_NONE,
	MQ_EXTRACT_FIELD,
	MQ_EXTRACT_PATH,
	MQ_EXTRACT_REGEX
};

/* Zero this before the first use. */
struct mq_extract {
	enum mq_extract_kind kind;
	struct mq_field field;
	struct mq_path path;
	struct mq_regex regex;
};

/* Parse a spec, replacing any earlier one.  A bad spec fails with EX_USAGE. */
int mq_extract_parse(struct mq_extract *x, const char *spec,
    struct mq_error *e);

/* Search the body.  If the value is missing or empty, found->why_not says so;
 * nothing in a body causes an error.  The value is valid until the next call,
 * and only as long as the body is. */
int mq_extract(struct mq_extract *x, struct mq_bytes body,
    struct mq_bytes delimiter, struct mq_found *found, struct mq_error *e);
void mq_extract_free(struct mq_extract *x);

#endif
