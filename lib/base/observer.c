#include <stdarg.h>
#include <stdio.h>

#include "base/observer.h"

void
mq_notice(const struct mq_observer *observer, const char *format, ...)
{
	char line[1024];
	va_list ap;

	va_start(ap, format);
	(void)vsnprintf(line, sizeof(line), format, ap);
	va_end(ap);
	if (observer->notices != NULL)
		mq_buf_add(observer->notices, line, strlen(line) + 1);
	else if (observer->notice != NULL)
		observer->notice(line);
}

void
mq_progress(const struct mq_observer *observer, const char *work, uint64_t done,
    uint64_t total)
{
	if (observer->progress != NULL)
		observer->progress(work, done, total);
}
