/* Parsing the times that users type; see timestamp.h.
 *
 * A calendar time is parsed into a date, a time of day and a zone, and only
 * then converted to an instant.  The functions that take a "const char **s"
 * advance *s past what they recognize.  Those that convert text to an instant
 * return NULL on success, or else a phrase that says what is wrong. */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>
#include <time.h>

#include "base/text.h"
#include "base/timestamp.h"
#include "base/units.h"

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define FORMS \
	"write it as 2026-12-25T10:00:00Z, '2026-12-25 10:00', 2026-12-25, @1798192800, 'tomorrow 9am', '5m ago' or 'in 5m'"
#define TEXT_MAX 200

#define DAY_SECONDS 86400

/* A date with no year is taken to be in the past, or for a due time in the
 * future.  It may still be up to this far on the other side of now. */
#define YEARLESS_SLACK_SECONDS (31 * DAY_SECONDS)

struct calendar_time {
	struct tm tm;
	int weekday; /* as given in the text, or -1 */
	int64_t fraction_us;
	long zone_seconds;	   /* east of UTC */
	struct mq_bytes zone_name; /* if it must still be looked up */
	bool has_year, has_clock, has_zone;
};

/* Zone names that mean the same offset everywhere, unlike CST, PST or IST. */
static const struct {
	const char *name;
	int hours;
} zones[] = { { "Z", 0 }, { "UT", 0 }, { "UTC", 0 }, { "GMT", 0 }, { "WET", 0 },
	{ "WEST", 1 }, { "CET", 1 }, { "CEST", 2 }, { "EET", 2 }, { "EEST", 3 },
	{ "HKT", 8 }, { "SGT", 8 }, { "JST", 9 }, { "KST", 9 }, { "AEST", 10 },
	{ "AEDT", 11 }, { "NZST", 12 }, { "NZDT", 13 }, { "EDT", -4 },
	{ "EST", -5 }, { "MDT", -6 }, { "PDT", -7 } };

static const char *
skip_blanks(const char *s)
{
	return s + strspn(s, BLANKS);
}

static bool
parse_word(const char **s, const char *word)
{
	const char *const start = skip_blanks(*s);
	const size_t size = strlen(word);

	if (strncasecmp(start, word, size) != 0 ||
	    isalpha((unsigned char)start[size]))
		return false;
	*s = start + size;
	return true;
}

/* Parse with strptime, on a copy of *tm, because strptime fills in fields even
 * when it fails. */
static bool
parse_format(const char **s, const char *format, struct tm *tm)
{
	struct tm copy = *tm;
	const char *const rest = strptime(*s, format, &copy);

	if (rest == NULL || isdigit((unsigned char)*rest))
		return false;
	*tm = copy;
	*s = rest;
	return true;
}

/* Parse exactly count digits.  The caller has checked that they are there. */
static int
parse_digits(const char **s, int count)
{
	int value = 0;

	while (count-- > 0)
		value = 10 * value + (*(*s)++ - '0');
	return value;
}

static void
skip_comma(const char **s)
{
	*s += **s == ',';
}

/* Decimals past the sixth are dropped. */
static int64_t
parse_fraction_us(const char **s)
{
	int64_t us = 0, place = MQ_SECOND;

	if ((**s != '.' && **s != ',') || !isdigit((unsigned char)(*s)[1]))
		return 0;
	for (++*s; isdigit((unsigned char)**s); ++*s) {
		place /= 10;
		us += (**s - '0') * place;
	}
	return us;
}

/* Parse a year of exactly four digits.  strptime alone would read 26 as the
 * year 26. */
static bool
parse_year(const char **s, struct calendar_time *c)
{
	if (strspn(skip_blanks(*s), DIGITS) != 4 ||
	    !parse_format(s, " %Y", &c->tm))
		return false;
	c->has_year = true;
	return true;
}

static bool
parse_day_name(const char **s, int64_t now_us, struct calendar_time *c)
{
	static const char *const names[] = { "yesterday", "today", "tomorrow" };
	const time_t now = mq_whole_seconds(now_us);
	struct tm today;

	for (int i = 0; i < (int)MQ_COUNT(names); i++) {
		if (!parse_word(s, names[i]))
			continue;
		if (localtime_r(&now, &today) == NULL)
			return false;
		c->tm.tm_year = today.tm_year;
		c->tm.tm_mon = today.tm_mon;
		c->tm.tm_mday = today.tm_mday + i - 1;
		c->has_year = true;
		/* timegm also normalizes the date: Jan 32 becomes Feb 1. */
		return timegm(&c->tm) != -1;
	}
	return false;
}

/* Parse a date such as 20261225.  The time of day may follow with no
 * separator. */
static bool
parse_compact_date(const char **s, struct calendar_time *c)
{
	const char *at = skip_blanks(*s);
	const size_t digits = strspn(at, DIGITS);

	if ((digits != 8 && digits != 12 && digits != 14) ||
	    (strncmp(at, "19", 2) != 0 && strncmp(at, "20", 2) != 0))
		return false;
	c->tm.tm_year = parse_digits(&at, 4) - 1900;
	c->tm.tm_mon = parse_digits(&at, 2) - 1;
	c->tm.tm_mday = parse_digits(&at, 2);
	if (c->tm.tm_mon < 0 || c->tm.tm_mon > 11)
		return false;
	c->has_year = true;
	*s = at + ((*at == '-' || *at == '_') && strspn(at + 1, DIGITS) == 6);
	return true;
}

/* Parse the first two numbers of 01/02/2026, 1.2.26 or 01-02-2026.  They are
 * the day and the month, in an unknown order. */
static bool
parse_number_pair(const char **s, int pair[2])
{
	const char *at = skip_blanks(*s);

	for (int i = 0; i < 2; i++) {
		const size_t digits = strspn(at, DIGITS);

		if (digits < 1 || digits > 2 || strspn(at + digits, "/.-") != 1)
			return false;
		pair[i] = parse_digits(&at, (int)digits);
		at++;
	}
	if (!isdigit((unsigned char)*at))
		return false;
	*s = at;
	return true;
}

/* Parse a date such as 25/12/2026 or 12/25/2026, but only if it has just one
 * possible meaning. */
static bool
parse_year_last(const char **s, struct calendar_time *c)
{
	const char *at = *s;
	int pair[2], month, day;

	if (!parse_number_pair(&at, pair))
		return false;
	month = pair[pair[1] < pair[0]];
	day = pair[pair[1] >= pair[0]];
	if (month < 1 || month > 12 || (day <= 12 && day != month) ||
	    !parse_year(&at, c))
		return false;
	c->tm.tm_mon = month - 1;
	c->tm.tm_mday = day;
	*s = at;
	return true;
}

static bool
parse_month(const char **s, struct calendar_time *c)
{
	if (parse_word(s, "Sept"))
		c->tm.tm_mon = 8;
	else if (!parse_format(s, " %b", &c->tm))
		return false;
	*s += **s == '.';
	return true;
}

static bool
parse_day(const char **s, struct calendar_time *c)
{
	if (!parse_format(s, " %d", &c->tm))
		return false;
	if (isalpha((unsigned char)**s))
		(void)(parse_word(s, "st") || parse_word(s, "nd") ||
		    parse_word(s, "rd") || parse_word(s, "th"));
	return true;
}

/* Parse "Dec 25", "25 December" or "25/Dec", and the year if it comes next. */
static bool
parse_named_month(const char **s, struct calendar_time *c)
{
	if (parse_month(s, c)) {
		if (!parse_day(s, c))
			return false;
	} else {
		if (!parse_day(s, c))
			return false;
		*s += **s == '/' || **s == '-' || **s == '.';
		if (!parse_month(s, c))
			return false;
	}
	*s += **s == '/' || **s == '-' || **s == ',';
	(void)parse_year(s, c);
	return true;
}

static bool
parse_date(const char **s, int64_t now_us, struct calendar_time *c)
{
	struct tm named = { 0 };

	if (parse_day_name(s, now_us, c))
		return true;
	if (parse_format(s, " %a", &named)) {
		c->weekday = named.tm_wday;
		skip_comma(s);
	}
	if (parse_year(s, c))
		return parse_format(s, "-%m-%d", &c->tm) ||
		    parse_format(s, "/%m/%d", &c->tm) ||
		    parse_format(s, ".%m.%d", &c->tm) ||
		    parse_format(s, "-%b-%d", &c->tm);
	return parse_compact_date(s, c) || parse_year_last(s, c) ||
	    parse_named_month(s, c);
}

/* Parse a time of day in ISO 8601's basic form: 1000 or 100000. */
static bool
parse_compact_clock(const char **s, struct calendar_time *c)
{
	const size_t digits = strspn(*s, DIGITS);

	if (digits != 4 && digits != 6)
		return false;
	c->tm.tm_hour = parse_digits(s, 2);
	c->tm.tm_min = parse_digits(s, 2);
	if (digits == 6) {
		c->tm.tm_sec = parse_digits(s, 2);
		c->fraction_us = parse_fraction_us(s);
	}
	return c->tm.tm_hour < 24 && c->tm.tm_min < 60;
}

/* Parse am or pm.  Returns the hours to add, 0 or 12, or -1 if neither
 * follows. */
static int
parse_half_day(const char **s)
{
	if (parse_word(s, "am") || parse_word(s, "a.m."))
		return 0;
	return parse_word(s, "pm") || parse_word(s, "p.m.") ? 12 : -1;
}

/* Parse a time of day.  On failure, *s and *c are unchanged. */
static bool
parse_clock(const char **s, struct calendar_time *c)
{
	struct calendar_time read = *c;
	const char *at = *s;
	bool only_hour = false;
	int half;

	if (strspn(at, "Tt:_,") > 0)
		at++;
	(void)parse_word(&at, "at");
	if (parse_word(&at, "noon"))
		read.tm.tm_hour = 12;
	else if (parse_format(&at, " %H:%M:%S", &read.tm))
		read.fraction_us = parse_fraction_us(&at);
	else if (c->has_year && strspn(at, DIGITS) > 2) {
		if (!parse_compact_clock(&at, &read))
			return false;
	} else if (!parse_format(&at, " %H:%M", &read.tm) &&
	    !(only_hour = parse_format(&at, " %H", &read.tm)))
		return false;
	if ((half = parse_half_day(&at)) != -1) {
		if (read.tm.tm_hour < 1 || read.tm.tm_hour > 12)
			return false;
		read.tm.tm_hour = read.tm.tm_hour % 12 + half;
	} else if (only_hour && **s != 'T')
		return false;
	/* 60 is a leap second; strptime allows 61 as well. */
	if (read.tm.tm_sec > 60)
		return false;
	*c = read;
	c->has_clock = true;
	*s = at;
	return true;
}

/* Parse a zone offset: +01, +0100 or +01:00.  Not every C library's strptime
 * has %z. */
static bool
parse_offset(const char **s, struct calendar_time *c)
{
	const char *const sign = skip_blanks(*s);
	const char *at = sign + 1;
	int hours, minutes = 0;

	/* In 2026-12-25-10:00, the "-10:00" is not meant as an offset. */
	if ((*sign != '+' && *sign != '-') || (!c->has_clock && **s == '-') ||
	    strspn(at, DIGITS) < 2)
		return false;
	hours = parse_digits(&at, 2);
	if (*at == ':' || isdigit((unsigned char)*at)) {
		at += *at == ':';
		if (strspn(at, DIGITS) != 2)
			return false;
		minutes = parse_digits(&at, 2);
	}
	if (hours >= 24 || minutes >= 60)
		return false;
	c->zone_seconds = (hours * 3600L + minutes * 60L) *
	    (*sign == '-' ? -1 : 1);
	c->has_zone = true;
	*s = at;
	return true;
}

static void
parse_zone(const char **s, struct calendar_time *c)
{
	const char *at = *s;

	/* JavaScript writes GMT+0100. */
	(void)(parse_word(&at, "GMT") || parse_word(&at, "UTC"));
	if (parse_offset(&at, c)) {
		*s = at;
		return;
	}
	for (size_t i = 0; i < MQ_COUNT(zones); i++)
		if (parse_word(s, zones[i].name)) {
			c->zone_seconds = zones[i].hours * 3600L;
			c->has_zone = true;
			return;
		}
	at = skip_blanks(*s);
	if (c->has_clock && isalpha((unsigned char)*at)) {
		c->zone_name = mq_bytes_at(at, strspn(at, LETTERS "/_"));
		*s = at + c->zone_name.size;
	}
}

/* Skip what some languages print after the offset.  JavaScript adds "(Central
 * European Time)" and Java "[Europe/Paris]".  Go adds "CET" or "+01", and then
 * its monotonic clock, as in "m=+0.1". */
static const char *
skip_zone_remarks(const char *s)
{
	const char *const at = skip_blanks(s);
	const char *end = at + strspn(at, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");

	if (*at == '(' || *at == '[') {
		end = strchr(at, *at == '(' ? ')' : ']');
		return end == NULL ? s : end + 1;
	}
	if (at == s || !isdigit((unsigned char)s[-1]))
		return s;
	/* For a zone without a name, Go repeats the offset. */
	if ((*at == '+' || *at == '-') && strncmp(at, s - 5, 3) == 0)
		end = at + 1 + strspn(at + 1, DIGITS);
	else if (end - at < 3)
		return s;
	if (strncmp(end, " m=", 3) == 0)
		end += 3 + strspn(end + 3, "+-." DIGITS);
	return end;
}

/* The local zone's distance from UTC at an instant.  localtime_r fails only
 * on a year too large for an int, and years here have four digits. */
static long
local_zone_seconds(time_t instant)
{
	struct tm tm;

	return localtime_r(&instant, &tm) == NULL ? 0 : tm.tm_gmtoff;
}

/* Find the UTC offset at which the local clock shows the time "wall".  mktime
 * would silently guess for a time that a clock change skips or repeats.  Trying
 * the offsets of the day before and the day after detects both cases, whatever
 * the reason for the change. */
static const char *
resolve_local_zone(time_t wall, struct calendar_time *c)
{
	const long before = local_zone_seconds(wall - DAY_SECONDS);
	const long after = local_zone_seconds(wall + DAY_SECONDS);
	const bool fits_before = local_zone_seconds(wall - before) == before;
	const bool fits_after = local_zone_seconds(wall - after) == after;

	c->zone_seconds = fits_after && !fits_before ? after : before;
	/* A date alone means the start of that day, even if a clock change
	 * skipped its midnight. */
	if (before == after || fits_before != fits_after || !c->has_clock)
		return NULL;
	if (fits_before)
		return "it is ambiguous: local clocks go back and show it twice; add an offset such as +01:00";
	return "it does not exist: local clocks go forward and skip it; add an offset such as +01:00";
}

/* Accept an ambiguous zone name, such as CST, if the local zone had that name
 * at that time. */
static const char *
resolve_zone_name(time_t wall, struct calendar_time *c)
{
	for (int day = -1; day <= 1; day += 2) {
		const long zone = local_zone_seconds(wall + day * DAY_SECONDS);
		const time_t instant = wall - zone;
		struct tm tm;

		if (localtime_r(&instant, &tm) != NULL &&
		    tm.tm_gmtoff == zone &&
		    strlen(tm.tm_zone) == c->zone_name.size &&
		    strncasecmp(tm.tm_zone, (const char *)c->zone_name.data,
			c->zone_name.size) == 0) {
			c->zone_seconds = zone;
			return NULL;
		}
	}
	return "that zone name is unknown or ambiguous; give an offset such as +01:00";
}

static const char *
to_instant(struct calendar_time *c, int64_t *us)
{
	struct tm day = { .tm_year = c->tm.tm_year,
		.tm_mon = c->tm.tm_mon,
		.tm_mday = c->tm.tm_mday };
	const char *problem;
	time_t wall;

	if (timegm(&day) == -1 || day.tm_mday != c->tm.tm_mday)
		return "that month has no such day";
	if (c->weekday != -1 && c->weekday != day.tm_wday)
		return "that date falls on another day of the week";
	wall = timegm(&c->tm);
	if (c->zone_name.size > 0)
		problem = resolve_zone_name(wall, c);
	else
		problem = c->has_zone ? NULL : resolve_local_zone(wall, c);
	*us = (wall - c->zone_seconds) * MQ_SECOND + c->fraction_us;
	return problem;
}

/* Choose the year for a date that has none, as in syslog.  The date then lies
 * in the last eleven months or the next one.  With "ahead", it lies in the next
 * eleven or the last one. */
static void
infer_year(struct calendar_time *c, int64_t now_us, bool ahead)
{
	const time_t limit = mq_whole_seconds(now_us) +
	    (ahead ? -YEARLESS_SLACK_SECONDS : YEARLESS_SLACK_SECONDS);
	struct tm edge = { 0 };
	bool later;

	(void)gmtime_r(&limit, &edge); /* cannot fail near the present */
	later = c->tm.tm_mon != edge.tm_mon ? c->tm.tm_mon > edge.tm_mon :
					      c->tm.tm_mday > edge.tm_mday;
	c->tm.tm_year = edge.tm_year + ahead - later;
}

/* Choose the most helpful error for text in which no date was found. */
static const char *
explain_missing_date(const char *s, bool has_clock)
{
	const char *const rest = s + strspn(s, DIGITS ".");
	struct mq_error ignored;
	struct tm tm = { 0 };
	int pair[2];
	int64_t us;

	if (parse_number_pair(&s, pair))
		return "the order of day and month is ambiguous; write the year first, as in 2026-12-25";
	if (rest != s && *rest == '\0')
		return "a bare number is ambiguous; write @1798192800 for seconds since 1970, a date such as 2026-12-25, '30s ago' or 'in 30s'";
	if (mq_duration_parse(s, &us, &ignored) == 0)
		return "that is a duration; add 'ago', as in '5m ago', or for the future 'in', as in 'in 5m'";
	if (has_clock)
		return "it needs a day, as in 'today 10:00' or '2026-12-25 10:00'";
	(void)(parse_word(&s, "next") || parse_word(&s, "last"));
	if (parse_format(&s, " %a", &tm) && strspn(s, ", ") + 8 > strlen(s))
		return "a day of the week is ambiguous; give its date, as in '2026-12-25 10:00'";
	return FORMS;
}

static const char *
parse_calendar_time(const char *text, int64_t now_us, bool ahead, int64_t *us)
{
	struct calendar_time c = { .weekday = -1 };
	const char *s = text, *problem;

	tzset(); /* localtime_r is not required to call it */
	if (isdigit((unsigned char)*s) || strncasecmp(s, "noon", 4) == 0)
		if (parse_clock(&s, &c))
			skip_comma(&s);
	if (!parse_date(&s, now_us, &c))
		return explain_missing_date(text, c.has_clock);
	if (!c.has_clock)
		(void)parse_clock(&s, &c);
	/* git puts the year before the zone, and date(1) after it. */
	if (!c.has_year)
		(void)parse_year(&s, &c);
	parse_zone(&s, &c);
	if (c.has_zone)
		s = skip_zone_remarks(s);
	if (!c.has_year)
		(void)parse_year(&s, &c);
	if (*s != '\0')
		return FORMS;
	if (!c.has_year)
		infer_year(&c, now_us, ahead);
	problem = to_instant(&c, us);
	if (problem == NULL && ahead && !c.has_year && *us < now_us)
		return "that date has just passed; give its year";
	return problem;
}

/* Does the text look like a recent Unix time?  From 2001 to 2033 such a number
 * starts with 1, and its length tells its unit: 10 digits for seconds, 13 for
 * milliseconds, 16 for microseconds and 19 for nanoseconds. */
static bool
is_recent_count(const char *s)
{
	const size_t digits = strspn(s, DIGITS);

	return *s == '1' && digits >= 10 && digits <= 19 && digits % 3 == 1;
}

static const char *
parse_unix_time(const char *s, int64_t *us)
{
	const bool negative = *s == '-';
	const char *const digits = s + negative;
	const size_t count = strspn(digits, DIGITS);
	const int64_t whole = strtoll(digits, NULL, 10);
	int64_t fraction_us;

	s = digits + count;
	fraction_us = parse_fraction_us(&s);
	if (count == 0 || *s != '\0')
		return "@ takes seconds since 1970, as in @1798192800.5";
	if (whole <= MQ_LAST_SECOND)
		*us = (whole * MQ_SECOND + fraction_us) * (negative ? -1 : 1);
	else if (negative || !is_recent_count(digits))
		return "it is out of range; @ takes seconds since 1970";
	else if (count == 13)
		*us = whole * 1000 + fraction_us / 1000;
	else
		*us = count == 16 ? whole : whole / 1000;
	return NULL;
}

/* If the text ends with the word, remove the word and the spaces before it. */
static bool
cut_last_word(char *text, const char *word)
{
	size_t size = strlen(text);

	if (size < strlen(word) ||
	    strcasecmp(text + size - strlen(word), word) != 0)
		return false;
	size -= strlen(word);
	while (size > 0 && text[size - 1] == ' ')
		size--;
	text[size] = '\0';
	return true;
}

/* For "5m ago", "-5m" or "now-5m" return -1, and for "in 5m", "+5m" or "5m from
 * now" 1, with the duration in *duration.  Otherwise return 0. */
static int
find_relative(char *text, const char **duration)
{
	const char *s = text;
	int sign = 0;

	if (cut_last_word(text, "ago"))
		sign = -1;
	else if (cut_last_word(text, "from now") || parse_word(&s, "in"))
		sign = 1;
	else {
		(void)parse_word(&s, "now");
		s = skip_blanks(s);
		/* A signed number with no unit may be an offset or a zone. */
		if ((*s == '-' || *s == '+') && strpbrk(s, LETTERS) != NULL)
			sign = *s++ == '-' ? -1 : 1;
	}
	*duration = skip_blanks(s);
	return sign;
}

/* Copy the text without the blanks and the brackets or quotes around it, and
 * with a space for each no-break space, which browsers put before AM and PM. */
static bool
copy_plain(const char *text, char plain[TEXT_MAX + 1])
{
	struct mq_bytes rest = mq_trimmed(mq_bytes_of(text));
	const char *const opener = rest.size < 2 ? NULL :
						   strchr("[\"'", rest.data[0]);

	if (opener != NULL &&
	    rest.data[rest.size - 1] == (*opener == '[' ? ']' : *opener))
		rest = mq_trimmed(mq_bytes_at(rest.data + 1, rest.size - 2));
	if (rest.size > TEXT_MAX)
		return false;
	for (size_t i = 0; i < rest.size; i++) {
		const char *const at = (const char *)rest.data + i;
		const size_t extra = strncmp(at, "\u00a0", 2) == 0 ? 1 :
		    strncmp(at, "\u202f", 3) == 0		   ? 2 :
								     0;

		*plain++ = (char)(extra > 0 ? ' ' : *at);
		i += extra;
	}
	*plain = '\0';
	return true;
}

static int
parse_time(const char *text, int64_t now_us, bool ahead, int64_t *us,
    struct mq_error *e)
{
	char s[TEXT_MAX + 1];
	const char *problem = NULL, *duration;
	int64_t value = now_us;
	int sign;

	if (!copy_plain(text, s))
		problem = FORMS;
	else if ((sign = find_relative(s, &duration)) != 0) {
		if (mq_duration_parse(duration, &value, e) == -1) {
			mq_error_prefix(e, "bad time '%.80s'", text);
			return -1;
		}
		value = now_us + sign * value;
	} else if (*s == '@' || is_recent_count(s))
		problem = parse_unix_time(s + (*s == '@'), &value);
	else if (strcasecmp(s, "now") != 0)
		problem = parse_calendar_time(s, now_us, ahead, &value);
	if (problem == NULL &&
	    (mq_whole_seconds(value) < MQ_FIRST_SECOND ||
		mq_whole_seconds(value) > MQ_LAST_SECOND))
		problem = "it is outside the years 0000 to 9999";
	if (problem != NULL)
		return mq_refuse(e, EX_USAGE, "bad time '%.80s': %s", text,
		    problem);
	*us = value;
	return 0;
}

int
mq_time_parse(const char *text, int64_t now_us, int64_t *us, struct mq_error *e)
{
	return parse_time(text, now_us, false, us, e);
}

int
mq_due_time_parse(const char *text, int64_t now_us, const char *delay_option,
    int64_t *us, struct mq_error *e)
{
	struct mq_error ignored;
	int64_t duration_us;

	if (parse_time(text, now_us, true, us, e) == 0)
		return 0;
	if (mq_duration_parse(text, &duration_us, &ignored) == -1)
		return -1;
	return mq_refuse(e, EX_USAGE,
	    "bad time '%.80s': that is a duration; give it with %s", text,
	    delay_option);
}

int
mq_delay_parse(const char *text, const char *time_option, int64_t *us,
    struct mq_error *e)
{
	if (mq_duration_parse(text, us, e) == 0)
		return 0;
	if (e->code == MQ_TIME_NOT_DURATION)
		mq_error_suffix(e, ", or give the time with %s", time_option);
	return -1;
}
