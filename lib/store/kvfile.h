/* A small file of local truth, whose lines are each a key, perhaps with a blank
 * and a value. */
#ifndef MQ_STORE_KVFILE_H
#define MQ_STORE_KVFILE_H

#include "log/dir.h"

typedef void mq_note_fn(void *arg, const char *key, const char *value);

/* Returns 1 having passed on each line, or 0 if there is no such file. */
int mq_note_read(const struct mq_dir *dir, const char *name, mq_note_fn *take,
    void *arg, struct mq_error *e);

/* Replace it, or with no text remove it.  That is durable when this returns. */
int mq_note_write(const struct mq_dir *dir, const char *name, const char *text,
    struct mq_error *e);

#endif
