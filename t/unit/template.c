#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "text/template.h"

static void
assert_prints(const char *source, const struct mq_message *m,
    struct mq_bytes want)
{
	struct mq_error e;
	struct mq_template *const t = mq_template_compile(source, &e);
	struct mq_buf out = { 0 };

	if (t == NULL)
		fail_msg("%s: %s", source, e.what);
	assert_int_equal(mq_template_format(t, m, NULL, &out, &e), 0);
	if (!mq_bytes_equal(mq_buf_bytes(&out), want))
		fail_msg("%s: got %.*s", source,
		    MQ_BYTES_ARG(mq_buf_bytes(&out)));
	mq_buf_free(&out);
	mq_template_free(t);
}

static void
prints_every_field(void **state)
{
	struct mq_buf headers = { 0 };
	struct mq_message m = {
		.topic = "t",
		.queue = 3,
		.offset = UINT64_MAX,
		.id = { { 0xab } },
		.time_us = 1,
		.has_event_time = true,
		.body = mq_bytes_of("body"),
		.key = mq_bytes_of("k"),
		.tag = mq_bytes_of("g"),
		.unique = mq_bytes_of("u"),
	};

	(void)state;
	mq_header_add(&headers, mq_bytes_of("a.b c"), mq_bytes_of("\"1"));
	mq_header_add(&headers, mq_bytes_of("a.b c"), mq_bytes_of("2"));
	m.headers = mq_buf_bytes(&headers);
	assert_prints("{topic} {queue} {offset} {size}", &m,
	    mq_bytes_of("t 3 18446744073709551615 4"));
	assert_prints("{body}{key}{tag}{unique}", &m, mq_bytes_of("bodykgu"));
	assert_prints("{id}", &m,
	    mq_bytes_of("ab000000000000000000000000000000"));
	assert_prints("{time} {event_time}", &m,
	    mq_bytes_of(
		"1970-01-01T00:00:00.000001Z 1970-01-01T00:00:00.000000Z"));
	assert_prints("{headers} {header.a.b c}{header.x}", &m,
	    mq_bytes_of("{\"a.b c\":\"\\\"1\"} \"1"));
	mq_buf_free(&headers);
}

static void
prints_nothing_for_what_is_absent(void **state)
{
	const struct mq_message m = { .topic = "t" };

	(void)state;
	assert_prints("{body}{key}{tag}{headers}{header.a}{event_time}{unique}",
	    &m, mq_bytes_of(""));
	assert_prints("{size}", &m, mq_bytes_of("0"));
}

static void
keeps_text_and_bytes(void **state)
{
	uint8_t bytes[256] = { 0 };
	const struct mq_bytes all = mq_bytes_at(bytes, sizeof(bytes));
	const struct mq_message m = { .offset = 7, .body = all, .key = all };

	(void)state;
	for (size_t i = 0; i < sizeof(bytes); i++)
		bytes[i] = (uint8_t)i;
	assert_prints("{body}", &m, all);
	assert_prints("{key}", &m, all);
	assert_prints("", &m, mq_bytes_of(""));
	assert_prints("\\n\\t\\r\\0\\\\\\{id\\}", &m,
	    mq_bytes_at("\n\t\r\0\\{id}", 9));
	assert_prints("{\"n\":{offset}}", &m, mq_bytes_of("{\"n\":7}"));
	assert_prints("{OFFSET} ${Offset} {Key: 1}", &m,
	    mq_bytes_of("7 $7 {Key: 1}"));
	assert_prints("\\${offset}\\%", &m, mq_bytes_of("$7%"));
	assert_prints("tick\\n", &m, mq_bytes_of("tick\n"));
	assert_prints("{{offset}} {} {1} {n:{offset}} %s {", &m,
	    mq_bytes_of("{7} {} {1} {n:7} %s {"));
}

static void
refuses_slips_by_name(void **state)
{
	static const char *const cases[][2] = {
		{ "{ofset}", "unknown field {ofset}" },
		{ "{Bodies}", "{header.NAME} {event_time}" },
		{ "json", "-j prints JSON" },
		{ "%k %s\\n", "no field" },
		{ "$body\\n", "no field" },
		{ "{}\\n", "no field" },
		{ ".body\\n", "no field" },
		{ "{{json .}}\\n", "no field" },
		{ "${key} ${body}", "written as {body}" },
		{ "{{body}}", "written as {body}" },
		{ "{key} {{.Body}}", "name alone" },
		{ "{{ body }}", "name alone" },
		{ "{event-time}", "unknown field" },
		{ "{headers.a}", "unknown field {headers.a}" },
		{ "{header}", "unknown field" },
		{ "{header.}", "unknown field" },
		{ "{offset\\t{body}", "'{offset' has no closing" },
		{ "{header.a {body}", "no closing" },
		{ "a\\q", "'\\q'" },
		{ "a\\", "escape" },
	};

	(void)state;
	for (size_t i = 0; i < MQ_COUNT(cases); i++) {
		struct mq_error e = { 0 };

		assert_null(mq_template_compile(cases[i][0], &e));
		assert_int_equal(e.status, EX_USAGE);
		if (strstr(e.what, cases[i][1]) == NULL)
			fail_msg("%s: got '%s'", cases[i][0], e.what);
	}
}

static void
finds_the_separator(void **state)
{
	static const struct {
		const char *source;
		int separator;
	} cases[] = {
		{ "{body}\\n", '\n' },
		{ "{body} x\n", '\n' },
		{ "{body}\\0", '\0' },
		{ "{body}", -1 },
		{ "\\n{body}", -1 },
		{ "{body}\\t", -1 },
		{ "{key}\\n", -1 },
		{ "", -1 },
	};

	(void)state;
	for (size_t i = 0; i < MQ_COUNT(cases); i++) {
		struct mq_error e;
		struct mq_template *const t =
		    mq_template_compile(cases[i].source, &e);

		assert_non_null(t);
		assert_int_equal(mq_template_separator(t), cases[i].separator);
		mq_template_free(t);
	}
}

/* Whatever is typed either prints or is a usage error. */
static void
survives_any_template(void **state)
{
	static const char *const pieces[] = { "{", "}", "\\", ".", "n",
		"header", "body" };
	const struct mq_message m = { .topic = "t" };
	unsigned short seed[3] = { 1, 2, 3 };
	struct mq_buf source = { 0 }, out = { 0 };

	(void)state;
	for (int i = 0; i < 20000; i++) {
		struct mq_template *t;
		struct mq_error e;

		mq_buf_clear(&source);
		mq_buf_clear(&out);
		for (int j = 0; j <= i % 8; j++)
			mq_buf_printf(&source, "%s",
			    pieces[(size_t)nrand48(seed) % MQ_COUNT(pieces)]);
		t = mq_template_compile((const char *)source.data, &e);
		if (t == NULL)
			assert_int_equal(e.status, EX_USAGE);
		else
			assert_int_equal(mq_template_format(t, &m, NULL, &out,
					     &e),
			    0);
		mq_template_free(t);
	}
	mq_buf_free(&source);
	mq_buf_free(&out);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(prints_every_field),
		cmocka_unit_test(prints_nothing_for_what_is_absent),
		cmocka_unit_test(keeps_text_and_bytes),
		cmocka_unit_test(refuses_slips_by_name),
		cmocka_unit_test(finds_the_separator),
		cmocka_unit_test(survives_any_template),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
