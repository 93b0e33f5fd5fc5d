/* The file "whole".  Packing drops frames that later ones overrule, so a log
 * with padding is true only together with those later frames.  This names the
 * place that it must reach: it cannot be cut, or promoted, short of it. */
#ifndef MQ_STORE_GC_MIN_END_H
#define MQ_STORE_GC_MIN_END_H

#include "log/dir.h"
#include "model/replica.h"

/* Returns 1, or 0 with zeros if there is no such file, or it is damaged. */
int mq_whole_read(const struct mq_dir *dir, struct mq_landmark *whole,
    struct mq_error *e);

/* These need the write lock, and are durable when they return.  The first never
 * moves it back. */
int mq_whole_raise(const struct mq_dir *dir, struct mq_landmark whole,
    struct mq_error *e);
int mq_whole_remove(const struct mq_dir *dir, struct mq_error *e);

#endif
