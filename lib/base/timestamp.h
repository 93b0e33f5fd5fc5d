/* Times as users type and read them, held as microseconds since 1970. */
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

/* Any form in mq(7), in the local zone unless it gives one.  now_us is the
 * meaning of "now", "today" and "ago".  A refusal is a usage error. */
int mq_time_parse(const char *text, int64_t now_us, int64_t *us,
    struct mq_error *e);

/* Parse when a message is due, in any form in mq(7).  A date with no year is
 * the next such day, and the refusal of a duration names delay_option, such as
 * "--delay". */
int mq_due_time_parse(const char *text, int64_t now_us,
    const char *delay_option, int64_t *us, struct mq_error *e);

/* mq_duration_parse, but the refusal of a time names time_option, such as
 * "--at". */
int mq_delay_parse(const char *text, const char *time_option, int64_t *us,
    struct mq_error *e);

/* RFC 3339 in UTC with six decimals; a time outside the years 0000 to 9999
 * prints as the nearest one inside.  Returns the length. */
size_t mq_time_format(int64_t us, char text[MQ_TIME_TEXT_SIZE]);

#endif
