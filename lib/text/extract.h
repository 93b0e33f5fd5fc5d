/* Taking a value from a body by a SPEC: a field, a JSON path or a regular
 * expression.  mq-append(1) gives the rules. */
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

/* All zeros to begin. */
struct mq_extract {
	enum mq_extract_kind kind;
	struct mq_field field;
	struct mq_path path;
	struct mq_regex regex;
};

/* In place of any spec before it.  A bad one is a usage error. */
int mq_extract_parse(struct mq_extract *x, const char *spec,
    struct mq_error *e);

/* The value is never empty, and is good until the next call or as long as the
 * body, whichever ends first.  No content of the body is an error. */
int mq_extract(struct mq_extract *x, struct mq_bytes body,
    struct mq_bytes delimiter, struct mq_found *found, struct mq_error *e);
void mq_extract_free(struct mq_extract *x);

#endif
