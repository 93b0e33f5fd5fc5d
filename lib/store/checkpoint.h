/* The file "checkpoint": a position up to which the log has been flushed.  It
 * is written only after the flush, so it may lag but never overstates.  It
 * tells damage, which is reported, from a torn tail, which is cut. */
#ifndef MQ_STORE_CHECKPOINT_H
#define MQ_STORE_CHECKPOINT_H

#include "store/store.h"

/* Read a line of a word and a few numbers of 20 digits.  These three return 1,
 * or 0 with zeros if the file is missing or has another form. */
int mq_numbers_read(const struct mq_dir *dir, const char *name,
    const char *word, uint64_t *numbers, size_t count, struct mq_error *e);
int mq_flushed_read(const struct mq_dir *dir, const char *name,
    uint64_t *position, struct mq_error *e);
int mq_checkpoint_read(const struct mq_dir *dir, uint64_t *position,
    struct mq_error *e);

/* Give any file the checkpoint's form.  Returns -1 and sets errno. */
int mq_flushed_write(int fd, uint64_t position);

int mq_checkpoint_create(const struct mq_dir *dir, struct mq_error *e);

/* The caller holds the flush lock. */
int mq_checkpoint_write(struct mq_store *store, uint64_t position,
    struct mq_error *e);

/* Flush what this process has written there, if anything. */
int mq_checkpoint_sync(struct mq_store *store, struct mq_error *e);

#endif
