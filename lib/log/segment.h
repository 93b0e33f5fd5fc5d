/* Naming, listing and opening the log's files, for the code behind log.h. */
#ifndef MQ_LOG_SEGMENT_H
#define MQ_LOG_SEGMENT_H

#include "log/log.h"

#define MQ_LOG_STRIDE (256 * MQ_KIB) /* for passing over bytes in bulk */

int mq_segment_open(const struct mq_log *log, struct mq_segment *segment,
    uint64_t base, bool packed, int flags, struct mq_error *e);

/* To read.  A packed file hides a plain one, which it may be replacing now. */
int mq_segment_open_either(const struct mq_log *log, struct mq_segment *segment,
    uint64_t base, struct mq_error *e);

/* Fail with errno, naming its file. */
int mq_segment_fail(const struct mq_log *log, const char *verb,
    const struct mq_segment *segment, struct mq_error *e);

/* How many listed segments start at or before position. */
size_t mq_segments_up_to(const struct mq_log *log, uint64_t position);

void mq_log_beat(const struct mq_log *log);

#endif
