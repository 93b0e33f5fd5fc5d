/*
 * Small key-value files, for facts about this copy of the store that are not in
 * the log, such as its role.  Each line is a key, optionally followed by a
 * space and a value.
 */
#ifndef MQ_STORE_KVFILE_H
#define MQ_STORE_KVFILE_H

#include "log/dir.h"

typedef void mq_kvfile_line_fn(void *arg, const char *key, const char *value);

/*
 * Call the function for each line.  Returns 1, or 0 if the file does not exist.
 */
int mq_kvfile_read(const struct mq_dir *dir, const char *name,
    mq_kvfile_line_fn *on_line, void *arg, struct mq_error *e);

/* Durably replace the file's content, or remove the file if text is NULL. */
int mq_kvfile_write(const struct mq_dir *dir, const char *name,
    const char *text, struct mq_error *e);

#endif
