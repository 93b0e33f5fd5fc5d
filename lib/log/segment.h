/* Naming, listing and opening segment files.  Private to lib/log. */
#ifndef MQ_LOG_SEGMENT_H
#define MQ_LOG_SEGMENT_H

#include "log/log.h"

#define MQ_LOG_STRIDE (256 * MQ_KIB) /* read size for long ranges */

int mq_segment_open(const struct mq_log *log, struct mq_segment *segment,
    uint64_t base, bool packed, int flags, struct mq_error *e);

/*
 * Open a segment for reading, preferring the packed file to the plain one.  The
 * packed name is tried again last, in case gc replaces the plain file between
 * our first two attempts.
 */
int mq_segment_open_either(const struct mq_log *log, struct mq_segment *segment,
    uint64_t base, struct mq_error *e);

/* Fail with errno, naming the segment's file. */
int mq_segment_fail(const struct mq_log *log, const char *verb,
    const struct mq_segment *segment, struct mq_error *e);

/* How many listed segments start at or before position. */
size_t mq_segments_up_to(const struct mq_log *log, uint64_t position);
/* Show the processes that wait for our lock that we are making progress. */

void mq_log_heartbeat(const struct mq_log *log);

#endif
