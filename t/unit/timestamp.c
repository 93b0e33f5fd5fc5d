#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/buf.h"
#include "base/timestamp.h"

/* Rules rather than names, so that the tests need no zone files. */
#define BERLIN "CET-1CEST,M3.5.0,M10.5.0/3"
#define HAVANA "CST5CDT,M3.2.0/0,M11.1.0/1"

#define NOW_US INT64_C(1798192800000000)
#define NOW "2026-12-25T10:00:00.000000Z"

static void
assert_means(const char *text, const char *want)
{
	char got[MQ_TIME_TEXT_SIZE];
	struct mq_error e;
	int64_t us = 0;

	if (mq_time_parse(text, NOW_US, &us, &e) == -1)
		fail_msg("%s", e.what);
	assert_int_equal(mq_time_format(us, got), strlen(want));
	if (strcmp(got, want) != 0)
		fail_msg("'%s' is %s, not %s", text, got, want);
}

static void
assert_refused(const char *text, const char *reason)
{
	struct mq_error e = { 0 };
	int64_t us;

	if (mq_time_parse(text, NOW_US, &us, &e) != -1 ||
	    strstr(e.what, reason) == NULL)
		fail_msg("'%s' was not refused with '%s': %s", text, reason,
		    e.what);
	assert_int_equal(e.status, EX_USAGE);
}

static void
reads_every_spelling_of_one_time(void **state)
{
	static const char *const texts[] = { NOW, "2026-12-25t10:00:00z",
		" 2026-12-25 10:00 utc\n", "2026-12-25 10:00GMT",
		"2026-12-25T11:00:00+01:00", "2026-12-25 11:00:00 +0100",
		"2026-12-25T11:00+01", "2026-12-25T04:30:00,000000000-05:30",
		"2026-12-25 11:00", "2026/12/25 11:00:00",
		"2026-12-25T09:59:60Z", "Fri Dec 25 10:00:00 UTC 2026",
		"Fri Dec 25 07:00:00 -03 2026",
		"Fri Dec 25 01:00:00 PM +03 2026",
		"Fri 25 Dec 10:00:00 GMT 2026",
		"Fri, 25 Dec 2026 11:00:00 +0100", "25 December 2026 11:00",
		"@1798192800", "NOW", "0s ago", "Today 11:00", "today 11am",
		"11 a.m. today", "today at 11:00",
		"Fri 2026-12-25 11:00:00 CET", "Fri 2026-12-25 05:00:00 EST",
		"[25/Dec/2026:10:00:00 +0000]",
		"Fri Dec 25 11:00:00.000000 2026", "Dec 25 11:00:00",
		"Fri Dec 25 12:00:00 2026 +0200", "Dec 25th, 2026 11:00 AM",
		"December 25, 2026 at 11:00\u202fAM", "12/25/2026, 11:00:00 AM",
		"25.12.2026 11:00", "25-Dec-2026 11:00", "2026.12.25 11:00",
		"Fri Dec 25 2026 12:00:00 GMT+0200 (Eastern European Time)",
		"2026-12-25 04:00:00 -0600 CST m=+0.000012",
		"2026-12-25 13:00:00 +0300 +03",
		"2026-12-25 10:00:00 +0000 UTC",
		"2026-12-25T11:00+01:00[Europe/Paris]",
		"2026-12-25 noon UTC+02:00", "20261225T100000Z",
		"20261225T1100", "20261225110000", "20261225-110000",
		"2026-12-25T10Z", "2026-12-25_11:00:00",
		"\"2026-12-25T10:00:00Z\"", "1798192800", "1798192800000",
		"@1798192800000", "1798192800000000", "1798192800000000000" };

	(void)state;
	assert_int_equal(setenv("TZ", BERLIN, 1), 0);
	for (size_t i = 0; i < MQ_COUNT(texts); i++)
		assert_means(texts[i], NOW);
}

static void
reads_days_and_fractions(void **state)
{
	(void)state;
	assert_int_equal(setenv("TZ", BERLIN, 1), 0);
	assert_means("2026-07-01", "2026-06-30T22:00:00.000000Z");
	assert_means("2028-02-29 UTC", "2028-02-29T00:00:00.000000Z");
	assert_means("yesterday", "2026-12-23T23:00:00.000000Z");
	assert_means("today", "2026-12-24T23:00:00.000000Z");
	assert_means("TOMORROW", "2026-12-25T23:00:00.000000Z");
	assert_means("tomorrow 12:30am", "2026-12-25T23:30:00.000000Z");
	assert_means("1h 30 min AGO", "2026-12-25T08:30:00.000000Z");
	assert_means("@1798192800.000001", "2026-12-25T10:00:00.000001Z");
	assert_means("@-0.5", "1969-12-31T23:59:59.500000Z");
	assert_means("1969-12-31T23:59:59Z", "1969-12-31T23:59:59.000000Z");
	assert_means("2026-12-25T10:00:00.123456789012345678901Z",
	    "2026-12-25T10:00:00.123456Z");
}

static void
counts_from_now_in_either_direction(void **state)
{
	static const char *const before[] = { "-1h", "now-1h", "now - 1 hour" };
	static const char *const after[] = { "+1h", "now + 60 min", "in 1 hour",
		"1h from now" };

	(void)state;
	for (size_t i = 0; i < MQ_COUNT(before); i++)
		assert_means(before[i], "2026-12-25T09:00:00.000000Z");
	for (size_t i = 0; i < MQ_COUNT(after); i++)
		assert_means(after[i], "2026-12-25T11:00:00.000000Z");
}

static void
finds_the_year_that_is_left_out(void **state)
{
	char text[MQ_TIME_TEXT_SIZE];
	struct mq_error e;
	int64_t us = 0;

	(void)state;
	assert_means("May  1 10:00:00 UTC", "2026-05-01T10:00:00.000000Z");
	assert_means("Jan  2 10:00:00 UTC", "2027-01-02T10:00:00.000000Z");
	assert_int_equal(mq_due_time_parse("May 1 9am UTC", NOW_US, "", &us,
			     &e),
	    0);
	mq_time_format(us, text);
	assert_string_equal(text, "2027-05-01T09:00:00.000000Z");
	assert_int_equal(mq_due_time_parse("Dec 20", NOW_US, "", &us, &e), -1);
	assert_non_null(strstr(e.what, "give its year"));
}

/* Whatever is typed is a time that can be printed, or a usage error. */
static void
survives_any_text(void **state)
{
	static const char *const pieces[] = { "2026", "12", "25", "1", "0", "-",
		"/", ":", ".", ",", " ", " ", "T", "+", "@", "Dec", "Fri", "pm",
		"GMT", "CST", "(", "[", "]", "\"", "ago", "now", "in", "h",
		"today", "2026-12-25 10:00", "+0100", "\u202f", "\xe2", " m=" };
	unsigned short seed[3] = { 4, 5, 6 };
	struct mq_buf text = { 0 };
	int accepted = 0;

	(void)state;
	for (int i = 0; i < 100000; i++) {
		char printed[MQ_TIME_TEXT_SIZE];
		struct mq_error e;
		int64_t us = 0, again = 0;

		mq_buf_clear(&text);
		for (int j = 0; j <= i % 7; j++)
			mq_buf_printf(&text, "%s",
			    pieces[(size_t)nrand48(seed) % MQ_COUNT(pieces)]);
		if (mq_time_parse((const char *)text.data, NOW_US, &us, &e) ==
		    -1) {
			assert_int_equal(e.status, EX_USAGE);
			continue;
		}
		mq_time_format(us, printed);
		assert_int_equal(mq_time_parse(printed, 0, &again, &e), 0);
		assert_int_equal(again, us);
		accepted++;
	}
	assert_true(accepted > 1000);
	mq_buf_free(&text);
}

static void
refuses_with_a_remedy(void **state)
{
	static const char *const malformed[] = { "", "soon", "2026-12",
		"2026-13-01", "2026-12-32", "2026-12-251", "2026-12-25T",
		"2026-12-25-10:00", "2026-12-25 24:00", "2026-12-25 10:60",
		"2026-12-25 10:00:61", "2026-12-25 13:00pm",
		"2026-12-25 10:00+25",
		"2026-12-25 10:00+01:", "2026-12-25 10:00 UTC+1",
		"2026-12-25 10:00Z x", "tomorrow 9", "20261225T250000", "-5",
		"25 Dec 26", "now 5m" };

	(void)state;
	for (size_t i = 0; i < MQ_COUNT(malformed); i++)
		assert_refused(malformed[i], "write it as");
	assert_refused("01/02/2026", "ambiguous");
	assert_refused("26-12-25", "ambiguous");
	assert_refused("2026122510", "write @");
	assert_refused("next friday", "give its date");
	assert_refused("9am", "needs a day");
	assert_refused("2026", "write @");
	assert_refused("5m", "add 'ago'");
	assert_refused("5M ago", "ambiguous");
	assert_refused("ago", "bad duration");
	assert_refused("10:00", "needs a day");
	assert_refused("2026-02-30", "no such day");
	assert_refused("2026-02-29T10:00:00Z", "no such day");
	assert_refused("Mon, 25 Dec 2026 10:00:00 GMT", "day of the week");
	assert_refused("Fri Dec 25 10:00:00 CST 2026", "offset");
	assert_refused("@", "seconds");
	assert_refused("@1e9", "seconds");
	assert_refused("@17981928000000", "range");
	assert_refused("@99999999999999999999", "range");
	assert_refused("9999-12-31T23:59:59-01:00", "outside");
}

static void
does_not_guess_when_the_clocks_change(void **state)
{
	(void)state;
	assert_int_equal(setenv("TZ", BERLIN, 1), 0);
	assert_means("2026-03-29 01:59", "2026-03-29T00:59:00.000000Z");
	assert_refused("2026-03-29 02:00", "skip");
	assert_means("2026-03-29 03:00", "2026-03-29T01:00:00.000000Z");
	assert_means("2026-10-25 01:59", "2026-10-24T23:59:00.000000Z");
	assert_refused("2026-10-25 02:30", "twice");
	assert_means("2026-10-25 02:30+01", "2026-10-25T01:30:00.000000Z");
	assert_means("2026-10-25 03:00", "2026-10-25T02:00:00.000000Z");

	/* Here one day has no midnight and another has two. */
	assert_int_equal(setenv("TZ", HAVANA, 1), 0);
	assert_means("2026-11-01 00:30 CDT", "2026-11-01T04:30:00.000000Z");
	assert_means("2026-11-01 00:30 CST", "2026-11-01T05:30:00.000000Z");
	assert_refused("2026-07-01 10:00 CST", "offset");
	assert_means("2026-03-08", "2026-03-08T05:00:00.000000Z");
	assert_means("2026-11-01", "2026-11-01T04:00:00.000000Z");
}

static void
reads_back_what_it_prints(void **state)
{
	unsigned short seed[3] = { 1, 2, 3 };
	char text[MQ_TIME_TEXT_SIZE];

	(void)state;
	for (int i = 0; i < 20000; i++) {
		const int64_t day = nrand48(seed) % 3652425 - 719528;
		const int64_t second = day * 86400 + nrand48(seed) % 86400;
		const int64_t us = second * 1000000 + nrand48(seed) % 1000000;
		struct mq_error e;
		int64_t got = 0;

		mq_time_format(us, text);
		assert_int_equal(mq_time_parse(text, 0, &got, &e), 0);
		assert_int_equal(got, us);
	}
	mq_time_format(INT64_MIN, text);
	assert_string_equal(text, "0000-01-01T00:00:00.000000Z");
	mq_time_format(INT64_MAX, text);
	assert_string_equal(text, "9999-12-31T23:59:59.999999Z");
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reads_every_spelling_of_one_time),
		cmocka_unit_test(reads_days_and_fractions),
		cmocka_unit_test(counts_from_now_in_either_direction),
		cmocka_unit_test(finds_the_year_that_is_left_out),
		cmocka_unit_test(survives_any_text),
		cmocka_unit_test(refuses_with_a_remedy),
		cmocka_unit_test(does_not_guess_when_the_clocks_change),
		cmocka_unit_test(reads_back_what_it_prints),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
