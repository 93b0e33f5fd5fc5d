#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "text/envelope.h"
#include "text/envelope_plain.h"

/* JSON is written here with ' for ", which keeps it legible. */
static struct mq_bytes
json(const char *text)
{
	static char line[512];
	const size_t size = strlen(text);

	assert_true(size <= sizeof(line));
	for (size_t i = 0; i < size; i++)
		line[i] = (char)(text[i] == '\'' ? '"' : text[i]);
	return mq_bytes_at(line, size);
}

static void
assert_same(struct mq_bytes got, struct mq_bytes want)
{
	assert_int_equal(got.data == NULL, want.data == NULL);
	assert_int_equal(got.size, want.size);
	assert_memory_equal(got.data, want.data, want.size);
}

/* The line is accepted, and prints with these fields after the store's. */
static void
assert_prints_as(const char *line, const char *fields)
{
	struct mq_buf out = { 0 }, want = { 0 };
	struct mq_envelope v = { 0 };
	struct mq_message m = { 0 };
	struct mq_error e;

	if (mq_envelope_parse(&v, json(line), &m, &e) == -1)
		fail_msg("%s: %s", line, e.what);
	m.topic = "t";
	m.queue = 1;
	m.offset = 2;
	assert_int_equal(mq_envelope_format(&m, &out, &e), 0);
	mq_buf_printf(&want,
	    "{'topic':'t','queue':1,'offset':2,'id':'%032d','time':'1970-01-01T00:00:00.000000Z',%s}\n",
	    0, fields);
	assert_same(mq_buf_bytes(&out), json((const char *)want.data));
	mq_buf_free(&out);
	mq_buf_free(&want);
	mq_envelope_free(&v);
}

static void
prints_fields_in_order(void **state)
{
	(void)state;
	assert_prints_as(
	    "{'body':'b','unique':'u','event_time':'@1.5','headers':{'z':'1','a':''},'tag':'t','key':'k'}",
	    "'key':'k','tag':'t','headers':{'z':'1','a':''},'event_time':'1970-01-01T00:00:01.500000Z','unique':'u','body':'b'");
	assert_prints_as("{'body':null}", "'body':null");
	assert_prints_as("{'body':'','key':''}", "'key':'','body':''");
	assert_prints_as("{'body':'\\u0000\\u00e9'}", "'body':'\\u0000\u00e9'");
	assert_prints_as("{'body_base64':'/w==','key_base64':'/v8='}",
	    "'key_base64':'/v8=','body_base64':'/w=='");
	assert_prints_as("{'body_base64':''}", "'body':''");
}

static void
tolerates_what_other_tools_write(void **state)
{
	static const char *const blank[] = { "", " \t\r", "\ufeff" };
	static const char *const same[] = {
		"\ufeff { 'body': 'a' }\r",
		"{'body':'a','key':null,'tag':null,'headers':null,'event_time':null,'unique':null,'body_base64':null}",
		"{'body':null,'body_base64':'YQ==','headers':{}}",
		"{'body':'a','unique':''}",
		"{'topic':1,'queue':'','offset':[],'id':0,'time':0,'attempt':1,'receipt':'r','body':'a'}",
	};
	struct mq_envelope v = { 0 };
	struct mq_message m;
	struct mq_error e;

	(void)state;
	for (size_t i = 0; i < MQ_COUNT(blank); i++)
		assert_int_equal(mq_envelope_parse(&v, json(blank[i]), &m, &e),
		    0);
	for (size_t i = 0; i < MQ_COUNT(same); i++)
		assert_prints_as(same[i], "'body':'a'");
}

static void
takes_integers_as_their_digits(void **state)
{
	(void)state;
	assert_prints_as("{'event_time':1798192800500,'body':''}",
	    "'event_time':'2026-12-25T10:00:00.500000Z','body':''");
	assert_prints_as("{'event_time':1798192800.5,'body':''}",
	    "'event_time':'2026-12-25T10:00:00.500000Z','body':''");
	assert_prints_as(
	    "{'key':-9223372036854775808,'tag':0,'unique':7,'headers':{'n':8},'body':''}",
	    "'key':'-9223372036854775808','tag':'0','headers':{'n':'8'},'unique':'7','body':''");
	assert_prints_as(
	    "{'body':'\u00e9','key':18446744073709551615,'tag': -99999999999999999999 ,'unique':1}",
	    "'key':'18446744073709551615','tag':'-99999999999999999999','unique':'1','body':'\u00e9'");
}

static void
refuses_by_name(void **state)
{
	static const char *const cases[][2] = {
		{ "hello", "bad JSON" },
		{ "{'body':'a'} x", "bad JSON" },
		{ "{'body':'\xff'}", "bad JSON" },
		{ "{'body':'\\ud800'}", "bad JSON" },
		{ "{'body':'','key':1e999}", "bad JSON" },
		{ "{'body':'','headers':{'\\u0000':''}}", "bad JSON" },
		{ "[1]", "not a JSON object" },
		{ "{", "one a line" },
		{ "{'body':'a'},", "one a line" },
		{ "{'body':'','headers':{'':'x'}}", "cannot be empty" },
		{ "{'user':1}", "unknown field \"user\"" },
		{ "{'id':1}", "without -j" },
		{ "{'body_base64':null}", "no field" },
		{ "{'body':'a','body':'b'}", "\"body\"" },
		{ "{'body':{}}", "\"body\"" },
		{ "{'body':99999999999999999999}", "\"body\"" },
		{ "{'body':'a','body_base64':'YQ=='}", "both" },
		{ "{'body':'','key':'a','key_base64':'YQ=='}", "both" },
		{ "{'body_base64':1234}", "\"body_base64\"" },
		{ "{'body_base64':'YQ'}", "\"body_base64\"" },
		{ "{'body_base64':'YQ==\\u0000x'}", "\"body_base64\"" },
		{ "{'body':'','key_base64':'!!!!'}", "\"key_base64\"" },
		{ "{'body':'','key':1.5}", "\"key\"" },
		{ "{'body':'','tag':true}", "\"tag\"" },
		{ "{'body':'','unique':[]}", "\"unique\"" },
		{ "{'body':'','headers':[]}", "\"headers\"" },
		{ "{'body':'','headers':{'h':{}}}", "header \"h\"" },
		{ "{'body':'','event_time':1}", "\"event_time\"" },
		{ "{'body':'','event_time':'soon'}", "\"event_time\"" },
	};
	struct mq_envelope v = { 0 };

	(void)state;
	for (size_t i = 0; i < MQ_COUNT(cases); i++) {
		struct mq_error e = { 0 };
		struct mq_message m;

		if (mq_envelope_parse(&v, json(cases[i][0]), &m, &e) != -1 ||
		    strstr(e.what, cases[i][1]) == NULL)
			fail_msg("%s: got '%s'", cases[i][0], e.what);
		assert_int_equal(e.status, EX_DATAERR);
	}
	mq_envelope_free(&v);
}

static void
never_prints_bad_json(void **state)
{
	struct mq_buf headers = { 0 }, out = { 0 };
	struct mq_message m = { .topic = "t", .tag = mq_bytes_of("\xff") };
	struct mq_error e;

	(void)state;
	assert_int_equal(mq_envelope_format(&m, &out, &e), -1);
	mq_header_add(&headers, mq_bytes_of("\xff"), mq_bytes_of(""));
	m = (struct mq_message){ .topic = "t",
		.headers = mq_buf_bytes(&headers) };
	assert_int_equal(mq_envelope_format(&m, &out, &e), -1);
	assert_int_equal(out.size, 0);
	mq_buf_free(&headers);
	mq_buf_free(&out);
}

static void
assert_round_trip(struct mq_envelope *v, struct mq_bytes body,
    struct mq_bytes key)
{
	const struct mq_message m = { .topic = "t", .body = body, .key = key };
	struct mq_message got = { 0 };
	struct mq_buf out = { 0 };
	struct mq_error e;

	assert_int_equal(mq_envelope_format(&m, &out, &e), 0);
	assert_ptr_equal(memchr(out.data, '\n', out.size),
	    out.data + out.size - 1);
	assert_int_equal(mq_envelope_parse(v,
			     mq_bytes_at(out.data, out.size - 1), &got, &e),
	    1);
	mq_buf_free(&out);
	assert_same(got.body, body);
	assert_same(got.key, key);
}

static void
keeps_every_byte(void **state)
{
	unsigned short seed[3] = { 1, 2, 3 };
	struct mq_envelope v = { 0 };
	uint8_t bytes[256];

	(void)state;
	for (size_t i = 0; i < sizeof(bytes); i++) {
		bytes[i] = (uint8_t)i;
		assert_round_trip(&v, mq_bytes_at(bytes, i + 1),
		    mq_bytes_at(bytes + i, 1));
		assert_round_trip(&v, mq_bytes_at(bytes + i, 1),
		    mq_bytes_at(bytes, i + 1));
	}
	for (int i = 0; i < 5000; i++) {
		const size_t size = (size_t)nrand48(seed) % 40;

		for (size_t at = 0; at < size; at++)
			bytes[at] = (uint8_t)(nrand48(seed) %
			    (i % 2 ? 256 : 128));
		assert_round_trip(&v, mq_bytes_at(bytes, size),
		    mq_bytes_at(bytes, size / 8));
	}
	mq_envelope_free(&v);
}

#define PICK(seed, choices) (choices)[(size_t)nrand48(seed) % MQ_COUNT(choices)]

static void
add_random_string(unsigned short seed[3], struct mq_buf *line)
{
	static const char *const good[] = { "a", "1234567", "12345678", " ",
		"\\\"", "\\\\", "\\/", "\\b", "\\f", "\\n", "\\r", "\\t",
		"\x7f", "\u00e9", "\u20ac", "\U0010ffff", "\ufeff", "\uffff",
		"}", ",", ":", "!", "#", "[", "]" };
	static const char *const odd[] = { "\\u0041", "\\u0000", "\\ud800",
		"\\x", "\\", "\"", "\t", "\x1f", "\x80", "\xc3", "\xc0\x80",
		"\xe0\x80\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xff",
		"\xc3\\n\xa9" };

	mq_buf_printf(line, "\"");
	for (long left = nrand48(seed) % 8; left > 0; left--)
		mq_buf_printf(line, "%s",
		    nrand48(seed) % 40 ? PICK(seed, good) : PICK(seed, odd));
	mq_buf_printf(line, "\"");
}

/* Mostly plain, and otherwise a byte or a token away from that. */
static void
add_random_line(unsigned short seed[3], struct mq_buf *line)
{
	static const char *const names[] = { "body", "body", "body", "key",
		"tag", "unique", "Body", "id" };
	static const char *const blanks[] = { "", "", "", " ", "\r", " \r " };
	size_t at;

	mq_buf_printf(line, "%s{", PICK(seed, blanks));
	for (long left = nrand48(seed) % 3; left >= 0; left--) {
		mq_buf_printf(line, "%s\"", PICK(seed, blanks));
		mq_buf_printf(line, "%s\"", PICK(seed, names));
		mq_buf_printf(line, "%s:", PICK(seed, blanks));
		add_random_string(seed, line);
		mq_buf_printf(line, "%s%c", PICK(seed, blanks),
		    left > 0 ? ',' : '}');
	}
	mq_buf_printf(line, "%s", PICK(seed, blanks));
	at = (size_t)nrand48(seed) % line->size;
	switch (nrand48(seed) % 8) {
	case 0:
		line->data[at] = (uint8_t)nrand48(seed);
		break;
	case 1:
		memmove(line->data + at, line->data + at + 1,
		    --line->size - at);
		break;
	case 2:
		line->size = at + 1;
		break;
	case 3:
		mq_buf_add_le(line, (uint8_t)nrand48(seed), 1);
		break;
	default:
		break;
	}
}

/* A tab in front is nothing to jansson, and too much for the plain reader. */
static void
the_plain_reader_agrees_with_jansson(void **state)
{
	unsigned short seed[3] = { 4, 5, 6 };
	struct mq_buf tabbed = { 0 }, scratch = { 0 };
	struct mq_envelope v = { 0 };
	int plain = 0;

	(void)state;
	for (int i = 0; i < 200000; i++) {
		struct mq_buf line = { 0 };
		struct mq_message got, want;
		struct mq_error e;

		add_random_line(seed, &line);
		mq_buf_clear(&tabbed);
		mq_buf_printf(&tabbed, "\t");
		mq_buf_add_bytes(&tabbed, mq_buf_bytes(&line));
		assert_false(mq_envelope_parse_plain(mq_buf_bytes(&tabbed),
		    &scratch, &got));
		if (mq_envelope_parse_plain(mq_buf_bytes(&line), &scratch,
			&got)) {
			if (mq_envelope_parse(&v, mq_buf_bytes(&tabbed), &want,
				&e) != 1)
				fail_msg("line %d: %s", i, e.what);
			assert_same(got.body, want.body);
			assert_same(got.key, want.key);
			assert_same(got.tag, want.tag);
			assert_same(got.unique, want.unique);
			assert_same(got.headers, want.headers);
			assert_int_equal(got.has_event_time,
			    want.has_event_time);
			plain++;
		}
		mq_buf_free(&line);
	}
	assert_true(plain > 20000);
	mq_buf_free(&tabbed);
	mq_buf_free(&scratch);
	mq_envelope_free(&v);
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(prints_fields_in_order),
		cmocka_unit_test(tolerates_what_other_tools_write),
		cmocka_unit_test(takes_integers_as_their_digits),
		cmocka_unit_test(refuses_by_name),
		cmocka_unit_test(never_prints_bad_json),
		cmocka_unit_test(keeps_every_byte),
		cmocka_unit_test(the_plain_reader_agrees_with_jansson),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
