/*
 * The minimum end of the log, kept in the file "whole".  Packing drops frames
 * that later frames supersede, so a packed log is correct only together with
 * those later frames.  The file gives the position that the log must reach: it
 * may not be truncated, or promoted, short of it.
 */
#ifndef MQ_STORE_GC_MIN_END_H
#define MQ_STORE_GC_MIN_END_H

#include "log/dir.h"
#include "model/replica.h"

/* Returns 1, or 0 with the result zeroed if the file is missing or damaged. */
int mq_min_end_read(const struct mq_dir *dir, struct mq_log_point *min_end,
    struct mq_error *e);

/*
 * Raise the minimum end (it is never lowered), or remove the file.  Both need
 * the write lock, and are durable when they return.
 */
int mq_min_end_raise(const struct mq_dir *dir, struct mq_log_point min_end,
    struct mq_error *e);
int mq_min_end_remove(const struct mq_dir *dir, struct mq_error *e);

#endif
