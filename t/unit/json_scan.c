#include <jansson.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "text/json_scan.h"

#define PICK(seed, items) ((items)[(size_t)nrand48(seed) % MQ_COUNT(items)])
#define STEPS_MAX 3

/* NOLINTBEGIN(misc-no-recursion): depth bounds it */
static void
add_random_value(unsigned short seed[3], int depth, struct mq_buf *text)
{
	static const char *const scalars[] = { "1", "-2.5e+3", "true", "false",
		"null", "\"\"", "\"a\"", "\"}],\\\"\\\\\"",
		"\"\\u00e9\\u20AC\\ud83d\\ude00\\/\\b\\f\\n\\r\\t\\u0000\"" };
	static const char *const names[] = { "a", "\\u0061", "b", "ab", "" };
	static const char *const blanks[] = { "", "", "", " ", "\r\n\t" };
	const long kind = depth == 0 ? 0 : nrand48(seed) % 4;
	const bool is_object = kind > 1;

	mq_buf_printf(text, "%s", PICK(seed, blanks));
	if (kind == 0) {
		mq_buf_printf(text, "%s", PICK(seed, scalars));
		return;
	}
	mq_buf_printf(text, is_object ? "{" : "[");
	for (long left = nrand48(seed) % 4; left > 0; left--) {
		if (is_object)
			mq_buf_printf(text, " \"%s\" :", PICK(seed, names));
		add_random_value(seed, depth - 1, text);
		mq_buf_printf(text, "%s%s", PICK(seed, blanks),
		    left > 1 ? "," : "");
	}
	mq_buf_printf(text, is_object ? "}" : "]");
}
/* NOLINTEND(misc-no-recursion) */

static void
assert_same_value(struct mq_bytes got, const json_t *want)
{
	struct mq_buf scratch = { 0 };
	json_t *parsed;

	assert_int_equal(got.data == NULL, want == NULL);
	if (got.data == NULL)
		return;
	if (json_is_object(want) || json_is_array(want)) {
		assert_int_equal(got.data[0], json_is_object(want) ? '{' : '[');
		return;
	}
	if (json_is_string(want)) {
		got = mq_json_unquote(got, &scratch);
		parsed = json_stringn((const char *)got.data, got.size);
	} else {
		parsed = json_loadb((const char *)got.data, got.size,
		    JSON_DECODE_ANY, NULL);
	}
	assert_true(json_equal(parsed, want));
	json_decref(parsed);
	mq_buf_free(&scratch);
}

/* Half of the texts have one byte replaced with a sign of structure. */
static void
agrees_with_jansson(void **state)
{
	static const char signs[] = { '{', '}', '[', ']', ',', ':', '"', ' ' };
	const struct mq_json_step choices[] = { { .name = mq_bytes_of("a") },
		{ .name = mq_bytes_of("a") }, { .name = mq_bytes_of("") },
		{ .index = 0 }, { .index = 1 } };
	unsigned short seed[3] = { 1, 2, 3 };
	struct mq_json_scan scan = { 0 };
	struct mq_buf text = { 0 };
	int found = 0, refused = 0;

	(void)state;
	for (int i = 0; i < 50000; i++) {
		const size_t steps = (size_t)nrand48(seed) % (STEPS_MAX + 1);
		struct mq_json_step path[STEPS_MAX];
		json_t *tree, *want;
		json_error_t error;
		struct mq_error e;

		mq_buf_clear(&text);
		add_random_value(seed, 4, &text);
		if (i % 2 == 1)
			text.data[(size_t)nrand48(seed) % text.size] =
			    (uint8_t)PICK(seed, signs);
		want = tree = json_loadb((const char *)text.data, text.size,
		    JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
		for (size_t j = 0; j < steps; j++) {
			path[j] = PICK(seed, choices);
			/* Most steps suit the value, or few paths would lead
			 * anywhere. */
			for (int tries = 3; tries > 0 &&
			     json_is_array(want) != (path[j].name.data == NULL);
			     tries--)
				path[j] = PICK(seed, choices);
			want = path[j].name.data == NULL ?
			    json_array_get(want, (size_t)path[j].index) :
			    json_object_get(want,
				(const char *)path[j].name.data);
		}
		assert_int_equal(mq_json_scan(&scan, mq_buf_bytes(&text), path,
				     steps, &e),
		    0);
		if (tree != NULL) {
			assert_int_equal(scan.shape, MQ_JSON_ONE);
			assert_same_value(scan.value, want);
		} else if (strstr(error.text, "invalid Unicode") == NULL &&
		    strstr(error.text, "near '-2.") == NULL) {
			/* Unlike jansson, it takes a lone surrogate, and a
			 * number that is cut short. */
			if (scan.shape == MQ_JSON_ONE)
				fail_msg("%.*s: %s",
				    MQ_BYTES_ARG(mq_buf_bytes(&text)),
				    error.text);
			refused++;
		}
		found += want != NULL && steps > 1;
		json_decref(tree);
	}
	assert_true(found > 500 && refused > 5000);
	mq_json_scan_free(&scan);
	mq_buf_free(&text);
}

static void
knows_the_start_of_a_value(void **state)
{
	const struct mq_bytes text = mq_bytes_of(
	    "{\"a\\u00e9\" : [-1.5, true, null, NaN, -Infinity, {}, \"\\n\"]}");
	struct mq_json_scan scan = { 0 };
	struct mq_error e;

	(void)state;
	for (size_t size = 1; size <= text.size; size++) {
		assert_int_equal(mq_json_scan(&scan,
				     mq_bytes_at(text.data, size), NULL, 0, &e),
		    0);
		assert_int_equal(scan.shape,
		    size < text.size ? MQ_JSON_UNFINISHED : MQ_JSON_ONE);
	}
	mq_json_scan_free(&scan);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(agrees_with_jansson),
		cmocka_unit_test(knows_the_start_of_a_value),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
