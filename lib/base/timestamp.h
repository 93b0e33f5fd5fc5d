/* Parsing (timestamp_parse.c) and printing (timestamp_format.c) of times, which
 * are held as microseconds since 1970. */
#ifndef MQ_BASE_TIMESTAMP_H
#define MQ_BASE_TIMESTAMP_H

#include <stddef.h>
#include <stdint.h>

#include "base/clock.h"
#include "base/error.h"

#define MQ_TIME_TEXT_SIZE 40

/* The years 0000 to 9999, which are all that RFC 3339 can print. */
#define MQ_FIRST_SECOND INT64_C(-62167219200)
#define MQ_LAST_SECOND INT64_C(253402300799)

/* Rounds down, also before 1970. */
static inline int64_t
mq_whole_seconds(int64_t us)
{
	return us / MQ_SECOND - (us % MQ_SECOND < 0);
}

/* Parse a time in any of the forms in mq(7), in the local zone unless the text
 * names another.  "now", "today" and "ago" are relative to now_us.  Bad text
 * fails with EX_USAGE. */
int mq_time_parse(const char *text, int64_t now_us, int64_t *us,
    struct mq_error *e);

/* Like mq_time_parse, for the time at which a message is due.  A date with no
 * year is taken to lie ahead.  If the text is a duration, the error suggests
 * delay_option, such as "--delay". */
int mq_due_time_parse(const char *text, int64_t now_us,
    const char *delay_option, int64_t *us, struct mq_error *e);

/* Like mq_duration_parse.  If the text looks like a time, the error suggests
 * time_option, such as "--at". */
int mq_delay_parse(const char *text, const char *time_option, int64_t *us,
    struct mq_error *e);

/* Print a time in RFC 3339 form, in UTC with six decimals, and return the
 * length.  A time outside the years 0000 to 9999 is clamped to that range. */
size_t mq_time_format(int64_t us, char text[MQ_TIME_TEXT_SIZE]);

#endif
