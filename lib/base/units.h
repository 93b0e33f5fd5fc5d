/* Parsing and printing numbers, sizes and durations as users type them.  Bad
 * text fails with EX_USAGE, and the message quotes it and shows a correct
 * form. */
#ifndef MQ_BASE_UNITS_H
#define MQ_BASE_UNITS_H

#include <stdint.h>

#include "base/error.h"

#define MQ_UNITS_TEXT_SIZE 32

/* The error's code when a duration is refused because it looks like a time. */
#define MQ_TIME_NOT_DURATION (-100)

/* Parse a decimal integer from min to max.  max must not exceed INT64_MAX. */
int mq_number_parse(const char *text, uint64_t min, uint64_t max,
    uint64_t *number, struct mq_error *e);

/* Parse a size of at most INT64_MAX bytes.  As in coreutils, the units of 512k,
 * 10M and 10MiB are powers of 1024, and that of 10MB is a power of 1000. */
int mq_size_parse(const char *text, uint64_t *bytes, struct mq_error *e);

/* Parse a duration of at most 100 years, such as 500ms, 30s, 5m, 2h, 7d or
 * 1h30m.  A bare number means seconds. */
int mq_duration_parse(const char *text, int64_t *us, struct mq_error *e);

/* Like mq_duration_parse, but refuses zero. */
int mq_period_parse(const char *text, int64_t *us, struct mq_error *e);

/* Print a value as short text, without decimals, that parses back to exactly
 * the same value. */
void mq_size_format(uint64_t bytes, char text[MQ_UNITS_TEXT_SIZE]);
void mq_duration_format(int64_t us, char text[MQ_UNITS_TEXT_SIZE]);

#endif
