/* All arithmetic is in integers, so 0.1s is exactly 100ms. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/bytes.h"
#include "base/units.h"

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"

#define SECOND_US UINT64_C(1000000)
#define MINUTE_US (60 * SECOND_US)
#define HOUR_US (60 * MINUTE_US)
#define DAY_US (24 * HOUR_US)
#define DURATION_MAX_US (36525 * DAY_US)

/* A number and the word after it, such as "1.5 hours". */
struct term {
	uint64_t whole; /* UINT64_MAX if it overflowed */
	struct mq_bytes decimals;
	struct mq_bytes unit;
};

/* Largest first.  The first name is the one that is printed. */
static const struct {
	uint64_t us;
	const char *names;
} time_units[] = {
	{ 7 * DAY_US, "w wk wks week weeks" },
	{ DAY_US, "d day days" },
	{ HOUR_US, "h hr hrs hour hours" },
	{ MINUTE_US, "m min mins minute minutes" },
	{ SECOND_US, "s sec secs second seconds" },
	{ 1000, "ms msec msecs millisecond milliseconds" },
	{ 1, "us \u00b5s \u03bcs usec usecs microsecond microseconds" },
};

static const char size_prefixes[] = "kMGTPE";

static const char *
skip_blanks(const char *s)
{
	return s + strspn(s, BLANKS);
}

/* Is the word one of the space-separated names, ignoring case? */
static bool
is_among(struct mq_bytes word, const char *names)
{
	while (*names != '\0') {
		const size_t size = strcspn(names, " ");

		if (size == word.size &&
		    strncasecmp(names, (const char *)word.data, size) == 0)
			return true;
		names = skip_blanks(names + size);
	}
	return false;
}

/* Parse a term.  Returns the text after it and after any blanks, or NULL if s
 * does not start with a number. */
static const char *
parse_term(const char *s, struct term *t)
{
	const size_t digits = strspn(s, DIGITS);

	t->whole = digits == 0 ? 0 : strtoull(s, NULL, 10);
	s += digits;
	t->decimals = mq_bytes_at(s, 0);
	if (*s == '.') {
		t->decimals = mq_bytes_at(s + 1, strspn(s + 1, DIGITS));
		if (t->decimals.size == 0)
			return NULL;
		s += 1 + t->decimals.size;
	} else if (digits == 0)
		return NULL;
	s = skip_blanks(s);
	t->unit = mq_bytes_at(s, strcspn(s, BLANKS DIGITS "."));
	return skip_blanks(s + t->unit.size);
}

/* The term's number times scale, which is at most 2^60, or UINT64_MAX on
 * overflow.  The result is rounded up so that a small amount never becomes 0,
 * which often means "off". */
static uint64_t
term_value(const struct term *t, uint64_t scale)
{
	uint64_t part = 0;

	for (size_t i = t->decimals.size; i-- > 0;) {
		const uint64_t digit = (uint64_t)(t->decimals.data[i] - '0');

		part = (digit * scale + part + 9) / 10;
	}
	if (t->whole > (UINT64_MAX - part) / scale)
		return UINT64_MAX;
	return t->whole * scale + part;
}

int
mq_number_parse(const char *text, uint64_t min, uint64_t max, uint64_t *number,
    struct mq_error *e)
{
	const char *const start = skip_blanks(text);
	struct term t;
	const char *const rest = parse_term(start + (*start == '+'), &t);

	if (rest == NULL || *rest != '\0' || t.decimals.size > 0 ||
	    t.unit.size > 0 || t.whole < min || t.whole > max ||
	    t.whole > INT64_MAX)
		return mq_refuse(e, EX_USAGE,
		    "bad number '%.80s': give a whole number from %" PRIu64
		    " to %" PRIu64,
		    text, min, max);
	*number = t.whole;
	return 0;
}

/* The bytes in a unit, or 0 if it is not one. */
static uint64_t
size_scale(struct mq_bytes unit)
{
	struct mq_bytes suffix;
	uint64_t base, scale = 1;

	if (unit.size == 0 || is_among(unit, "B byte bytes"))
		return 1;
	suffix = mq_bytes_at(unit.data + 1, unit.size - 1);
	if (suffix.size == 0 || is_among(suffix, "i iB"))
		base = 1024;
	else if (is_among(suffix, "B"))
		base = 1000;
	else
		return 0;
	for (const char *prefix = size_prefixes; *prefix != '\0'; prefix++) {
		scale *= base;
		if (strncasecmp(prefix, (const char *)unit.data, 1) == 0)
			return scale;
	}
	return 0;
}

/* Returns NULL on success, or else what is wrong with the text. */
static const char *
parse_size(const char *s, uint64_t *bytes)
{
	static const char forms[] = "write it as 4096, 512k, 10M, 1.5G or 10MB";
	struct term t;
	uint64_t scale;

	if (*s == '-')
		return "it cannot be negative";
	s = parse_term(s, &t);
	if (s == NULL || *s != '\0')
		return forms;
	/* In coreutils, b means a block of 512 bytes. */
	if (mq_bytes_equal(t.unit, mq_bytes_of("b")))
		return "b is ambiguous (bytes, bits or blocks); write B for bytes";
	scale = size_scale(t.unit);
	if (scale == 0)
		return forms;
	*bytes = term_value(&t, scale);
	if (*bytes > INT64_MAX)
		return "it must be less than 8E";
	if (scale == 1 && *bytes != t.whole)
		return "a byte cannot be divided; give a unit, as in 1.5M";
	return NULL;
}

int
mq_size_parse(const char *text, uint64_t *bytes, struct mq_error *e)
{
	uint64_t value = 0;
	const char *const problem = parse_size(skip_blanks(text), &value);

	if (problem != NULL)
		return mq_refuse(e, EX_USAGE, "bad size '%.80s': %s", text,
		    problem);
	*bytes = value;
	return 0;
}

/* The microseconds in a unit, or 0 if it is not one. */
static uint64_t
time_scale(struct mq_bytes unit)
{
	for (size_t i = 0; i < MQ_COUNT(time_units); i++)
		if (is_among(unit, time_units[i].names))
			return time_units[i].us;
	return 0;
}

/* Adds the duration to *us.  Returns NULL on success, or else what is wrong
 * with the text. */
static const char *
parse_duration(const char *s, uint64_t *us)
{
	static const char forms[] =
	    "write it as 500ms, 30s, 5m, 2h, 7d or 1h30m";
	uint64_t last_scale = UINT64_MAX;

	if (*s == '-')
		return "it cannot be negative";
	do {
		const bool first = last_scale == UINT64_MAX;
		struct term t;
		uint64_t scale, value;

		s = parse_term(s, &t);
		if (s == NULL)
			return forms;
		/* After a larger unit, as in 1H30M, M can only mean minutes. */
		if (first && mq_bytes_equal(t.unit, mq_bytes_of("M")))
			return "M is ambiguous (minutes or months); write 5m for minutes, 30d for days";
		if (is_among(t.unit, "mo mon month months y yr yrs year years"))
			return "months and years are ambiguous, as they vary in length; give days, as in 30d or 365d";
		if (first && t.unit.size == 0 && *s == '\0')
			scale = SECOND_US;
		else
			scale = time_scale(t.unit);
		if (scale == 0)
			return forms;
		if (scale >= last_scale)
			return "give each unit once, largest first, as in 1h30m";
		value = term_value(&t, scale);
		if (value > DURATION_MAX_US - *us)
			return "it must be at most 100 years (36525d)";
		*us += value;
		last_scale = scale;
	} while (*s != '\0');
	return NULL;
}

/* Does the text look like a point in time, such as 10:00, 9am, 2026-12-25, Dec
 * 25, @1798192800 or tomorrow? */
static bool
looks_like_time(const char *s)
{
	const size_t digits = strspn(s, DIGITS);
	const char *const word = skip_blanks(s + digits);

	if (*s == '@' ||
	    (digits > 0 && strspn(s + digits, ":/-T") == 1 &&
		strspn(s + digits + 1, DIGITS) > 0))
		return true;
	return is_among(mq_bytes_at(word, strcspn(word, BLANKS ",/")),
	    "am pm noon midnight now today tomorrow yesterday "
	    "jan feb mar apr may jun jul aug sep oct nov dec "
	    "tue wed thu fri sat sun "
	    "monday tuesday wednesday thursday friday saturday sunday");
}

int
mq_duration_parse(const char *text, int64_t *us, struct mq_error *e)
{
	uint64_t value = 0;
	const char *const problem = parse_duration(skip_blanks(text), &value);

	if (problem != NULL && looks_like_time(skip_blanks(text))) {
		mq_error_set(e, EX_USAGE, MQ_TIME_NOT_DURATION,
		    "bad duration '%.80s': that looks like a time; write it as "
		    "30s, 10m or 1h30m",
		    text);
		return -1;
	}
	if (problem != NULL)
		return mq_refuse(e, EX_USAGE, "bad duration '%.80s': %s", text,
		    problem);
	*us = (int64_t)value;
	return 0;
}

/* Append a count and the first of the unit's names.  The longest possible
 * result, "-106751990d23h59m59s999ms999us", fits in the buffer. */
static void
add_term(char text[MQ_UNITS_TEXT_SIZE], uint64_t count, const char *names)
{
	const size_t used = strlen(text);

	(void)snprintf(text + used, MQ_UNITS_TEXT_SIZE - used,
	    "%" PRIu64 "%.*s", count, (int)strcspn(names, " "), names);
}

/* Replace the text with a single term, if that is shorter. */
static void
shorten(char text[MQ_UNITS_TEXT_SIZE], uint64_t value, uint64_t scale,
    const char *names)
{
	char other[MQ_UNITS_TEXT_SIZE] = "";

	if (value % scale != 0)
		return;
	add_term(other, value / scale, names);
	if (strlen(other) < strlen(text))
		memcpy(text, other, sizeof(other));
}

int
mq_period_parse(const char *text, int64_t *us, struct mq_error *e)
{
	if (mq_duration_parse(text, us, e) == -1)
		return -1;
	return *us > 0 ? 0 : mq_refuse(e, EX_USAGE, "it must be more than 0");
}

void
mq_size_format(uint64_t bytes, char text[MQ_UNITS_TEXT_SIZE])
{
	uint64_t binary = 1, decimal = 1;

	text[0] = '\0';
	add_term(text, bytes, "");
	for (const char *prefix = size_prefixes; *prefix != '\0'; prefix++) {
		binary *= 1024;
		decimal *= 1000;
		shorten(text, bytes, binary, (const char[]){ *prefix, '\0' });
		shorten(text, bytes, decimal,
		    (const char[]){ *prefix, 'B', '\0' });
	}
}

/* Both loops skip weeks, because 7d is as short as 1w and more familiar. */
void
mq_duration_format(int64_t us, char text[MQ_UNITS_TEXT_SIZE])
{
	uint64_t rest = us < 0 ? -(uint64_t)us : (uint64_t)us;

	memcpy(text, us < 0 ? "-" : "\0", 2);
	if (us == 0)
		add_term(text, 0, "s");
	for (size_t i = 1; i < MQ_COUNT(time_units); i++) {
		const uint64_t count = rest / time_units[i].us;

		if (count > 0)
			add_term(text, count, time_units[i].names);
		rest %= time_units[i].us;
	}
	for (size_t i = 1; us > 0 && i < MQ_COUNT(time_units); i++)
		shorten(text, (uint64_t)us, time_units[i].us,
		    time_units[i].names);
}
