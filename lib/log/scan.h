/*
 * Reading the log's frames in order.  A frame is returned only once its whole
 * unit has been verified.
 */
#ifndef MQ_LOG_SCAN_H
#define MQ_LOG_SCAN_H

#include "log/log.h"

struct mq_scan {
	struct mq_log *log;
	uint64_t position;   /* of the next frame */
	uint32_t epoch_mark; /* of the previous frame; 0 matches any */
	/* Before this position, skip the bodies that replay does not need. */
	uint64_t trusted;
	/*
	 * The next frame follows damage, so it may be in the middle of a unit.
	 */
	bool after_damage;

	uint64_t broken;   /* position of the last MQ_BAD_LOG */
	uint64_t unit_end; /* end of the last unit verified */
	size_t ahead;
};

/*
 * Read the next frame.  Both at the end of the log and at damage, this fails
 * with MQ_BAD_LOG and leaves scan->position at the end of the last whole unit.
 */
int mq_scan_next(struct mq_scan *scan, struct mq_frame *frame,
    struct mq_error *e);

/*
 * Find the first intact frame after the damaged one at position.  Returns 1
 * with *frame set, or 0 if there is none.
 */
int mq_scan_resume(struct mq_log *log, uint64_t position,
    struct mq_frame *frame, struct mq_error *e);

#endif
