/*
 * The file "checkpoint", which holds a position up to which the log has been
 * flushed.  It is written only after the flush, so it may be too low but is
 * never too high.  Recovery uses it to tell damage, which it reports, from a
 * tail torn by a crash, which it truncates.
 */
#ifndef MQ_STORE_CHECKPOINT_H
#define MQ_STORE_CHECKPOINT_H

#include "store/store.h"

/*
 * Read a one-line file that holds a word and count numbers of 20 digits each.
 * mq_flushed_read does so for a file in the checkpoint's format, and
 * mq_checkpoint_read for the checkpoint itself.  All three return 1, or 0 with
 * the results zeroed if the file is missing or malformed.
 */
int mq_numbers_read(const struct mq_dir *dir, const char *name,
    const char *word, uint64_t *numbers, size_t count, struct mq_error *e);
int mq_flushed_read(const struct mq_dir *dir, const char *name,
    uint64_t *position, struct mq_error *e);
int mq_checkpoint_read(const struct mq_dir *dir, uint64_t *position,
    struct mq_error *e);

/* Write position in the checkpoint's format.  Returns -1 and sets errno. */
int mq_flushed_write(int fd, uint64_t position);

int mq_checkpoint_create(const struct mq_dir *dir, struct mq_error *e);

/*
 * Update the checkpoint, without syncing it.  The caller holds the flush lock.
 */
int mq_checkpoint_write(struct mq_store *store, uint64_t position,
    struct mq_error *e);

/* Sync the checkpoint, if this process has written it since the last sync. */
int mq_checkpoint_sync(struct mq_store *store, struct mq_error *e);

#endif
