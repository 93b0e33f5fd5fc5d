#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/text.h"
#include "model/message.h"

static const char *const ill_formed[] = { "\x80", "\xff", "\xc3", "\xc3(",
	"\xc0\xaf", "\xe0\x80\xaf", "\xe2\x82", "\xed\xa0\x80",
	"\xf4\x90\x80\x80" };

static void
tells_utf8_at_every_alignment(void **state)
{
	struct mq_buf b = { 0 };

	(void)state;
	assert_true(mq_is_utf8(mq_bytes_of(NULL)));
	assert_true(mq_is_utf8(mq_bytes_at("\xc3\xa9\0b", 4)));
	for (int lead = 0; lead < 20; lead++)
		for (size_t i = 0; i < MQ_COUNT(ill_formed); i++) {
			mq_buf_clear(&b);
			mq_buf_printf(&b, "%*s%s", lead, "", ill_formed[i]);
			assert_false(mq_is_utf8(mq_buf_bytes(&b)));
			mq_buf_printf(&b, "%16s", "");
			assert_false(mq_is_utf8(mq_buf_bytes(&b)));
		}
	mq_buf_free(&b);
}

static void
cuts_long_text_between_characters(void **state)
{
	(void)state;
	for (int shift = 0; shift < 4; shift++) {
		struct mq_buf b = { 0 };

		mq_buf_printf(&b, "\u00e9%*s", shift, "");
		for (int i = 0; i < 50000; i++)
			mq_buf_add_bytes(&b, mq_bytes_of("\U0001f600"));
		assert_true(mq_is_utf8(mq_buf_bytes(&b)));
		b.size--;
		assert_false(mq_is_utf8(mq_buf_bytes(&b)));
		mq_buf_free(&b);
	}
}

static void
judges_names(void **state)
{
	static const char *const good[] = { "a", "jobs.dead", "a-b_c:d]",
		"caf\u00e9", "\u65e5\u672c", "\U0001f469\u200d\U0001f4bb",
		"\u012f" };
	static const char *const bad[] = { "", ".", "..", "-x", "a/b", "a*",
		"a?", "a[", "a,b", "a b", "a\t", "a\n", "a\x7f", "a\xc2\x85",
		"a\xc2\x9b", "a\u00a0", "a\u200b", "a\u2028", "a\u3000",
		"\ufeffa" };
	char name[MQ_NAME_MAX + 1];
	struct mq_error e;

	(void)state;
	for (size_t i = 0; i < MQ_COUNT(good); i++)
		assert_int_equal(mq_name_check("topic", good[i], &e), 0);
	for (size_t i = 0; i < MQ_COUNT(bad); i++) {
		assert_int_equal(mq_name_check("topic", bad[i], &e), -1);
		assert_int_equal(e.status, EX_USAGE);
	}
	for (size_t i = 0; i < MQ_COUNT(ill_formed); i++)
		assert_non_null(mq_name_problem(mq_bytes_of(ill_formed[i])));
	assert_non_null(mq_name_problem(mq_bytes_at("a\0b", 3)));
	memset(name, 'a', sizeof(name));
	assert_null(mq_name_problem(mq_bytes_at(name, MQ_NAME_MAX)));
	assert_non_null(mq_name_problem(mq_bytes_at(name, MQ_NAME_MAX + 1)));
}

static void
assert_shown(struct mq_bytes text, const char *want)
{
	struct mq_buf b = { 0 };

	mq_buf_add_escaped(&b, text);
	mq_buf_add(&b, "", 1);
	assert_string_equal((const char *)b.data, want);
	mq_buf_free(&b);
}

static void
escapes_only_what_is_unsafe(void **state)
{
	static const char plain[] = "a \\n 'b' \"caf\u00e9\" \U0001f600";

	(void)state;
	assert_shown(mq_bytes_of(plain), plain);
	assert_shown(mq_bytes_of("a\n\t\r\033[m\x7f"),
	    "a\\n\\t\\r\\033[m\\177");
	assert_shown(mq_bytes_at("a\0b", 3), "a\\000b");
	assert_shown(mq_bytes_of("\xff\u00e9\xe2\x82"),
	    "\\377\u00e9\\342\\202");
	assert_shown(mq_bytes_of("\xc2\x9b\u2028"),
	    "\\302\\233\\342\\200\\250");
}

static void
shows_any_lone_byte_as_printable_ascii(void **state)
{
	struct mq_buf b = { 0 };

	(void)state;
	for (int i = 0; i < 256; i++) {
		const uint8_t byte = (uint8_t)i;

		mq_buf_clear(&b);
		mq_buf_add_escaped(&b, mq_bytes_at(&byte, 1));
		assert_in_range(b.size, 1, 4);
		for (size_t at = 0; at < b.size; at++)
			assert_in_range(b.data[at], ' ', '~');
	}
	mq_buf_free(&b);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(tells_utf8_at_every_alignment),
		cmocka_unit_test(cuts_long_text_between_characters),
		cmocka_unit_test(judges_names),
		cmocka_unit_test(escapes_only_what_is_unsafe),
		cmocka_unit_test(shows_any_lone_byte_as_printable_ascii),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
