/* The file "damaged" records that damage was found in the log, so that
 * mq-elect and mq-replicate can act on it without reading the log.  A repair, a
 * reseed, or a check that finds the log sound removes it. */
#ifndef MQ_STORE_CHECK_DAMAGE_H
#define MQ_STORE_CHECK_DAMAGE_H

#include "store/store.h"

/* Returns 1 if the store is marked as damaged, and otherwise 0. */
int mq_damage_is_marked(const struct mq_dir *dir, struct mq_error *e);

/* Set or clear the mark.  Both are durable when they return. */
int mq_damage_mark(const struct mq_dir *dir, struct mq_error *e);
int mq_damage_clear(const struct mq_dir *dir, struct mq_error *e);

/* Call this with a reader's error.  If it is MQ_BAD_LOG, read the segment that
 * it names again, and mark the store if the damage is really there.  Failures
 * are ignored, because the reader's own error is the one to report. */
void mq_damage_confirm(struct mq_store *store, const struct mq_error *seen);

/* Verify the units that start in this range, and confirm any damage in them. */
void mq_damage_search(struct mq_store *store, uint64_t from, uint64_t to);

#endif
