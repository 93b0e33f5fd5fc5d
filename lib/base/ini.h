/* Files of [sections] and lines of "key = value".  They may hold secrets, so no
 * message from here quotes one. */
#ifndef MQ_BASE_INI_H
#define MQ_BASE_INI_H

#include "base/buf.h"

#define MQ_INI_LINE_MAX 8192
#define MQ_INI_FILE_MAX (4 * MQ_MIB)

/* A heading, which has no key and no value; or a key. */
struct mq_ini_entry {
	const char *section; /* "" before the first */
	const char *key;     /* in lower case */
	const char *value;
	struct mq_bytes line; /* within the text, with its line end */
};

typedef int mq_ini_fn(void *arg, const struct mq_ini_entry *,
    struct mq_error *);

/* Add all that the descriptor has to text. */
int mq_ini_read(int fd, const char *path, struct mq_buf *text,
    struct mq_error *e);

/* It stops at the first fault, the function's included: that is EX_CONFIG, with
 * the path and the line put before it, unless the path is NULL. */
int mq_ini_parse(struct mq_bytes text, const char *path, mq_ini_fn *fn,
    void *arg, struct mq_error *e);

/* The value as yes or no. */
int mq_ini_flag(const struct mq_ini_entry *entry, bool *flag,
    struct mq_error *e);

#endif
