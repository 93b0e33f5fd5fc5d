/* Numbers, sizes and durations as users type them.  A refusal is a usage
 * error that quotes the text and shows a right form. */
#ifndef MQ_BASE_UNITS_H
#define MQ_BASE_UNITS_H

#include <stdint.h>

#include "base/error.h"

#define MQ_UNITS_TEXT_SIZE 32

/* The error's code when a duration is refused because it looks like a time. */
#define MQ_TIME_NOT_DURATION (-100)

/* A whole decimal number from min to max, which is at most INT64_MAX. */
int mq_number_parse(const char *text, uint64_t min, uint64_t max,
    uint64_t *number, struct mq_error *e);

/* As in coreutils: 512k, 10M and 10MiB are powers of 1024, 10MB of 1000.
 * At most INT64_MAX. */
int mq_size_parse(const char *text, uint64_t *bytes, struct mq_error *e);

/* 500ms, 30s, 5m, 2h, 7d, 1h30m; a bare number is seconds.  At most 100 years.
 */
int mq_duration_parse(const char *text, int64_t *us, struct mq_error *e);

/* The same, but more than 0. */
int mq_period_parse(const char *text, int64_t *us, struct mq_error *e);

/* A short text, without decimals, that parses back to exactly this value. */
void mq_size_format(uint64_t bytes, char text[MQ_UNITS_TEXT_SIZE]);
void mq_duration_format(int64_t us, char text[MQ_UNITS_TEXT_SIZE]);

#endif
