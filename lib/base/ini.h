/* A parser for files of [sections] and "key = value" lines.  Such files may
 * hold secrets, so error messages never quote their text. */
#ifndef MQ_BASE_INI_H
#define MQ_BASE_INI_H

#include "base/buf.h"

#define MQ_INI_LINE_MAX 8192
#define MQ_INI_FILE_MAX (4 * MQ_MIB)

/* One parsed line.  For a section heading, key and value are NULL. */
struct mq_ini_entry {
	const char *section; /* "" before the first heading */
	const char *key;     /* in lower case */
	const char *value;
	struct mq_bytes line; /* points into the text; includes the line end */
};

typedef int mq_ini_fn(void *arg, const struct mq_ini_entry *,
    struct mq_error *);

/* Read fd to its end and add the contents to text.  path is for error
 * messages. */
int mq_ini_read(int fd, const char *path, struct mq_buf *text,
    struct mq_error *e);

/* Call fn for each heading and key, and stop at the first error from the parser
 * or from fn.  The error gets the status EX_CONFIG, unless memory ran out, and
 * the prefix "PATH:LINE", unless path is NULL. */
int mq_ini_parse(struct mq_bytes text, const char *path, mq_ini_fn *fn,
    void *arg, struct mq_error *e);

/* Parse the entry's value as yes or no, true or false, on or off, or 1 or 0. */
int mq_ini_flag(const struct mq_ini_entry *entry, bool *flag,
    struct mq_error *e);

#endif
