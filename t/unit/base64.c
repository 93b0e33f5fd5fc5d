#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/base64.h"

static void
round_trips(void **state)
{
	static const char *const cases[][2] = { { "", "" }, { "f", "Zg==" },
		{ "fo", "Zm8=" }, { "foo", "Zm9v" }, { "foob", "Zm9vYg==" },
		{ "\xfb\xff\xfe", "+//+" } };
	char text[16];

	(void)state;
	for (size_t i = 0; i < MQ_COUNT(cases); i++) {
		const struct mq_bytes plain = mq_bytes_of(cases[i][0]);

		assert_int_equal(mq_base64_encode(plain, text) + 1,
		    MQ_BASE64_SIZE(plain.size));
		assert_string_equal(text, cases[i][1]);
		assert_int_equal(mq_base64_decode(mq_bytes_of(text), text,
				     plain.size),
		    plain.size);
		assert_memory_equal(text, plain.data, plain.size);
	}
}

static void
ignores_white_space(void **state)
{
	char plain[4];

	(void)state;
	assert_int_equal(mq_base64_decode(mq_bytes_of(" Zm\r\n9vYg= =\n"),
			     plain, 4),
	    4);
	assert_memory_equal(plain, "foob", 4);
}

static void
refuses(void **state)
{
	static const char *const cases[] = { "Z", "Zg",
		"Zg=", "Zg===", "A===", "=",
		"Zh==", "Zm9=", "Zm9v=", "Zg==Zg==", "Zm-_", "Zm9vYmE=" };
	char plain[4];

	(void)state;
	for (size_t i = 0; i < MQ_COUNT(cases); i++)
		if (mq_base64_decode(mq_bytes_of(cases[i]), plain, 4) != -1)
			fail_msg("'%s' was decoded", cases[i]);
	assert_true(mq_base64_decode(mq_bytes_at("Zm9v\0", 5), plain, 4) == -1);
}

int
main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(round_trips),
		cmocka_unit_test(ignores_white_space),
		cmocka_unit_test(refuses) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
