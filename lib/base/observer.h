/* Callbacks through which the library gives a program notices and progress
 * reports, since it never prints. */
#ifndef MQ_BASE_OBSERVER_H
#define MQ_BASE_OBSERVER_H

#include <stdint.h>

#include "base/buf.h"

/* Either callback may be NULL. */
struct mq_observer {
	void (*notice)(const char *line);
	/* Called often during long work.  The last call has done == total. */
	void (*progress)(const char *work, uint64_t done, uint64_t total);

	/* If set, notices are added here instead, each followed by a NUL. */
	struct mq_buf *notices;
};

void mq_notice(const struct mq_observer *observer, const char *format, ...)
    MQ_PRINTF(2, 3);
void mq_progress(const struct mq_observer *observer, const char *work,
    uint64_t done, uint64_t total);

#endif
