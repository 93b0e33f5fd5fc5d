/* Everything that a program prints on standard error: errors, notices and a
 * progress bar. */
#ifndef MQ_CLI_DIAGNOSTICS_H
#define MQ_CLI_DIAGNOSTICS_H

#include <stdint.h>

#include "base/error.h"

/* Set and get the program's name, which starts every line. */
void mq_report_begin(const char *program);
const char *mq_report_name(void);

/* Print "PROGRAM: text" as one line.  Control characters in the text are
 * escaped. */
void mq_report(const char *text);
void mq_reportf(const char *format, ...) MQ_PRINTF(1, 2);

/* Draw a progress bar, if standard error is a terminal and the work takes long.
 * A call with done >= total erases the bar. */
void mq_report_progress(const char *work, uint64_t done, uint64_t total);

#endif
