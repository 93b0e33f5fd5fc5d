/* The input is text that a user gives: JSON, CSV or a time.  JSON that jansson
 * takes must have the same member, and CSV the same rows in whatever pieces it
 * comes. */
#include <jansson.h>

#include "base/timestamp.h"
#include "fuzz.h"
#include "text/csv.h"
#include "text/json_scan.h"

static void
check_json(struct mq_bytes text)
{
	const struct mq_json_step path[] = { { .name = mq_bytes_of("a") },
		{ .index = 1 } };
	json_t *const tree = json_loadb((const char *)text.data, text.size,
	    JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
	const json_t *const want = json_array_get(json_object_get(tree, "a"),
	    1);
	struct mq_json_scan scan = { 0 };
	struct mq_buf scratch = { 0 };
	struct mq_bytes got = { 0 };
	struct mq_error e;

	require(mq_json_scan(&scan, text, path, MQ_COUNT(path), &e) == 0,
	    "a scan fails");
	if (scan.value.data != NULL && scan.value.data[0] == '"')
		got = mq_json_unquote(scan.value, &scratch);
	/* jansson passes over a NUL that follows a number or a word. */
	if (tree != NULL && memchr(text.data, '\0', text.size) == NULL)
		require(scan.shape == MQ_JSON_ONE &&
			(scan.value.data == NULL) == (want == NULL) &&
			mq_bytes_equal(got,
			    mq_bytes_at(json_string_value(want),
				json_string_length(want))),
		    "jansson finds another value");
	json_decref(tree);
	mq_json_scan_free(&scan);
	mq_buf_free(&scratch);
}

/* Returns a checksum of the rows, and of how the search ended. */
static uint32_t
read_rows(struct mq_bytes text, size_t step)
{
	enum mq_csv_result result = MQ_CSV_MORE;
	struct mq_csv csv = { 0 };
	struct mq_csv_row row;
	uint32_t sum = 0;

	for (size_t start = 0, end = 0;
	     end < text.size && result == MQ_CSV_MORE;) {
		end = (size_t)mq_min(end + step, text.size);
		while ((result = mq_csv_find_row(&csv,
			    mq_bytes_at(text.data + start, end - start), ',',
			    end == text.size, &row)) == MQ_CSV_ROW) {
			sum = mq_checksum(sum + (uint32_t)row.breaks + 1,
			    mq_bytes_at(text.data + start, row.size));
			start += row.length;
		}
	}
	return sum + result;
}

static void
check_time(struct mq_bytes text)
{
	char *const string = strndup((const char *)text.data, text.size);
	struct mq_error e;
	int64_t us;

	require(string != NULL, "no memory");
	require(mq_due_time_parse(string, 0, "", &us, &e) == 0 ||
		e.status == EX_USAGE,
	    "a bad time is no usage error");
	free(string);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct mq_bytes text = { data, size };

	check_json(text);
	require(read_rows(text, size) == read_rows(text, size % 5 + 1),
	    "the pieces matter");
	check_time(text);
	return 0;
}
