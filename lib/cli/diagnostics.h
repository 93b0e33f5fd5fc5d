/* All that a program says on standard error. */
#ifndef MQ_CLI_DIAGNOSTICS_H
#define MQ_CLI_DIAGNOSTICS_H

#include <stdint.h>

#include "base/error.h"

void mq_report_begin(const char *program);
const char *mq_report_name(void);

/* One line, after the program's name, whatever bytes the text holds. */
void mq_report(const char *text);
void mq_reportf(const char *format, ...) MQ_PRINTF(1, 2);

/* On a terminal, a line that shows how far long work has come. */
void mq_report_progress(const char *work, uint64_t done, uint64_t total);

#endif
