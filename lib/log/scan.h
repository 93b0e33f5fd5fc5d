/* Reading the log in order, whole units only. */
#ifndef MQ_LOG_SCAN_H
#define MQ_LOG_SCAN_H

#include "log/log.h"

struct mq_scan {
	struct mq_log *log;
	uint64_t position;   /* of the next frame */
	uint32_t epoch_mark; /* of the previous frame; 0 matches any */
	uint64_t trusted;    /* bulky bodies before this are not read */
	bool adrift; /* the next frame follows damage, so may be in mid-unit */

	uint64_t broken;   /* where the last MQ_BAD_LOG was met */
	uint64_t unit_end; /* frames up to here are known to be whole */
	size_t ahead;
};

/* Read the next frame.  At the end of the log, as at damage, this fails with
 * MQ_BAD_LOG, and position stays where the whole units end. */
int mq_scan_next(struct mq_scan *scan, struct mq_frame *frame,
    struct mq_error *e);

/* Find the first intact frame after the broken one at position.  Returns 1
 * with *frame, or 0. */
int mq_scan_resume(struct mq_log *log, uint64_t position,
    struct mq_frame *frame, struct mq_error *e);

#endif
