/* Printing a time in RFC 3339 form; see timestamp.h. */
#include "base/timestamp.h"

/* Write a zero-padded number and the character after it.  With -j this runs for
 * every message, and printf would account for most of the cost. */
static char *
put_field(char *to, int value, int width, char after)
{
	for (int i = width; i-- > 0; value /= 10)
		to[i] = (char)('0' + value % 10);
	to[width] = after;
	return to + width + 1;
}

size_t
mq_time_format(int64_t us, char text[MQ_TIME_TEXT_SIZE])
{
	struct tm tm = { 0 };
	time_t seconds;
	char *at = text;

	if (mq_whole_seconds(us) < MQ_FIRST_SECOND)
		us = MQ_FIRST_SECOND * MQ_SECOND;
	if (mq_whole_seconds(us) > MQ_LAST_SECOND)
		us = (MQ_LAST_SECOND + 1) * MQ_SECOND - 1;
	seconds = mq_whole_seconds(us);
	(void)gmtime_r(&seconds, &tm); /* cannot fail within those years */
	at = put_field(at, tm.tm_year + 1900, 4, '-');
	at = put_field(at, tm.tm_mon + 1, 2, '-');
	at = put_field(at, tm.tm_mday, 2, 'T');
	at = put_field(at, tm.tm_hour, 2, ':');
	at = put_field(at, tm.tm_min, 2, ':');
	at = put_field(at, tm.tm_sec, 2, '.');
	at = put_field(at, (int)(us - seconds * MQ_SECOND), 6, 'Z');
	*at = '\0';
	return (size_t)(at - text);
}
