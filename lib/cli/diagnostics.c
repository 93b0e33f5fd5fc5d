#include "cli/diagnostics.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"

#define ERASE_LINE "\r\033[K"
#define QUIET_US (500 * MQ_MS) /* shorter work shows no progress */
#define REDRAW_US (100 * MQ_MS)

static const char *name = "mq";
static _Atomic bool progress_shown;
static int64_t progress_due_us;

void
mq_report_begin(const char *program)
{
	name = program;
}

const char *
mq_report_name(void)
{
	return name;
}

/* Callers pass a whole line, so that lines from several processes do not mix.
 * A failure is ignored, as there is nowhere to report it. */
static void
write_stderr(struct mq_bytes text)
{
	(void)mq_write_all(STDERR_FILENO, text);
}

void
mq_report(const char *text)
{
	struct mq_buf line = { 0 };

	mq_buf_printf(&line, "%s%s: ", progress_shown ? ERASE_LINE : "", name);
	mq_buf_add_escaped(&line, mq_bytes_of(text));
	mq_buf_add(&line, "\n", 1);
	write_stderr(line.failed ? mq_bytes_of("mq: out of memory\n") :
				   mq_buf_bytes(&line));
	mq_buf_free(&line);
	progress_shown = false;
}

void
mq_reportf(const char *format, ...)
{
	char text[2048];
	va_list ap;

	va_start(ap, format);
	(void)vsnprintf(text, sizeof(text), format, ap);
	va_end(ap);
	mq_report(text);
}

void
mq_report_progress(const char *work, uint64_t done, uint64_t total)
{
	enum {
		WIDTH = 30
	};
	static const char bar[] = "##############################";
	const int64_t now_us = mq_clock_steady_us();
	char line[128];
	int percent;

	if (done >= total) {
		if (progress_shown)
			write_stderr(mq_bytes_of(ERASE_LINE));
		progress_shown = false;
		progress_due_us = 0;
		return;
	}
	if (progress_due_us == 0)
		progress_due_us = isatty(STDERR_FILENO) ? now_us + QUIET_US :
							  MQ_NEVER;
	if (now_us < progress_due_us)
		return;
	percent = (int)((double)done / (double)total * 100);
	(void)snprintf(line, sizeof(line), ERASE_LINE "%s: %s [%-*.*s] %d%%",
	    name, work, WIDTH, percent * WIDTH / 100, bar, percent);
	write_stderr(mq_bytes_of(line));
	progress_shown = true;
	progress_due_us = now_us + REDRAW_US;
}
