/* Extracts a numbered field.  Fields are separated by blanks, as in awk, or by
 * a delimiter, as in cut. */
#ifndef MQ_TEXT_EXTRACT_FIELD_H
#define MQ_TEXT_EXTRACT_FIELD_H

#include "text/extract_found.h"

struct mq_field {
	uint64_t number; /* from 1 */
	struct mq_buf unquoted;
};

/* Set delimiter from the text of -d, which may have backslash escapes. */
int mq_field_delimiter(struct mq_buf *delimiter, const char *text,
    struct mq_error *e);

/* With an empty delimiter, fields are separated by runs of blanks. */
int mq_field_find(struct mq_field *field, struct mq_bytes text,
    struct mq_bytes delimiter, struct mq_found *found, struct mq_error *e);

#endif
