/* Split the text that input.c has read into messages, and give them to the
 * producer. See input.h. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <strings.h>
#include <unistd.h>

#include "base/io.h"
#include "base/lines.h"
#include "base/text.h"
#include "pipe/input_internal.h"
#include "text/envelope_large.h"

/* The longest envelope for a given body size. JSON may need six bytes for
 * one. */
#define ENVELOPE_MAX(body) (6 * ((body) + MQ_HEADERS_MAX + 3 * MQ_KEY_MAX))

/* Print the ids of newly acknowledged messages. Each write is small enough not
 * to block, so that a slow reader cannot delay a flush. */
static int
print_ids(struct mq_input *input, struct mq_error *e)
{
	const struct mq_id *ids;
	const size_t count = mq_producer_take_ids(input->producer, &ids);
	char text[PIPE_BUF];

	for (size_t i = 0; i < count;) {
		const int ready = mq_input_await(input, STDOUT_FILENO, POLLOUT,
		    MQ_NEVER, e);
		size_t size = 0;

		if (ready != 1)
			return ready;
		for (; i < count && size + MQ_ID_TEXT_SIZE <= sizeof(text);
		     i++) {
			mq_id_format(&ids[i], text + size);
			size += MQ_ID_TEXT_SIZE;
			text[size - 1] = '\n';
		}
		if (mq_write_all(STDOUT_FILENO, mq_bytes_at(text, size)) == -1)
			return mq_fail(e, errno, "print ids");
	}
	return 0;
}

/* Print the ids after a producer call that returned rc, even if it failed.
 * Returns rc, or -1 if printing fails. */
static int
print_ids_after(struct mq_input *input, int rc, struct mq_error *e)
{
	struct mq_error later;

	return print_ids(input, rc == -1 ? &later : e) == -1 ? -1 : rc;
}

int
mq_input_send(struct mq_input *input, struct mq_error *e)
{
	const int64_t start_us = mq_clock_steady_us();
	const int rc = mq_producer_send(input->producer, e);

	input->send_cost_us = mq_clock_steady_us() - start_us;
	input->unsent = 0;
	return print_ids_after(input, rc, e);
}

/* Handle the error in *e. If it is bad input, store everything before it and
 * add its file and line to the message. Always returns -1. */
static int
refuse(struct mq_input *input, struct mq_error *e)
{
	if (e->status != EX_DATAERR || mq_input_send(input, e) == -1)
		return -1;
	if (input->framing == MQ_IN_WHOLE)
		mq_error_prefix(e, "%s", input->name);
	else
		mq_error_prefix(e, "%s, line %" PRIu64, input->name,
		    input->line + 1);
	return -1;
}

/* Store one message: a line without its delimiter, or a whole file. */
static int
store_one(struct mq_input *input, struct mq_bytes text, struct mq_error *e)
{
	struct mq_message message = { .body = text };
	int rc = 1;

	if (input->framing == MQ_IN_JSON)
		rc = mq_envelope_large_parse(&input->envelope,
		    input->buffer.data + (text.data - input->buffer.data),
		    text.size, &message, e);
	if (rc == 1 && (rc = mq_input_apply_options(input, &message, e)) == 0) {
		rc = print_ids_after(input,
		    mq_produce(input->producer, &message, e), e);
		input->unsent++;
	}
	if (rc == -1)
		return refuse(input, e);
	input->line++;
	return input->batch_max > 0 && input->unsent >= input->batch_max ?
	    mq_input_send(input, e) :
	    0;
}

static int
store_lines(struct mq_input *input, struct mq_bytes text, struct mq_error *e)
{
	const struct mq_producer_status *const status =
	    mq_producer_status(input->producer);
	const uint8_t delimiter = mq_input_terminator(input);
	const bool one_by_one = input->framing == MQ_IN_JSON ||
	    mq_input_extracts_values(input) ||
	    input->shared.unique.data != NULL;

	while (text.size > 0 && one_by_one) {
		struct mq_bytes line = mq_lines_split_one(&text, delimiter);

		line.size--;
		if (store_one(input, line, e) == -1)
			return -1;
	}
	while (text.size > 0) {
		const uint64_t before = status->acknowledged + status->pending;
		uint64_t count = input->batch_max;
		struct mq_bytes lines = text;
		int rc;

		if (count > 0)
			lines = mq_lines_split(&text, delimiter, &count);
		else
			text.size = 0;
		rc = mq_produce_lines(input->producer, lines, delimiter,
		    &input->shared, e);
		input->line += status->acknowledged + status->pending - before;
		if (print_ids_after(input, rc, e) == -1)
			return refuse(input, e);
	}
	return 0;
}

/* Return the row without a byte order mark or the CR of a CRLF. */
static struct mq_bytes
bare_row(struct mq_bytes row)
{
	row = mq_without_bom(row);
	while (row.size > 0 && row.data[row.size - 1] == '\r')
		row.size--;
	return row;
}

static bool
is_blank_row(struct mq_bytes row)
{
	row = bare_row(row);
	while (row.size > 0 && row.data[row.size - 1] == ' ')
		row.size--;
	return row.size == 0;
}

/* Returns 1 for a line such as "sep=;", which tells Excel the delimiter. Fails
 * if that is not the delimiter given with -d. */
static int
is_separator_line(const struct mq_input *input, struct mq_bytes row,
    struct mq_error *e)
{
	const size_t size = strlen("sep=");

	if (row.size == size + 3 && row.data[0] == '"' &&
	    row.data[size + 2] == '"')
		row = mq_bytes_at(row.data + 1, size + 1);
	if (row.size != size + 1 ||
	    strncasecmp((const char *)row.data, "sep=", size) != 0)
		return 0;
	if (row.data[size] != input->delimiter.data[0])
		return mq_refuse(e, EX_DATAERR,
		    "the file says that its delimiter is '%c'; give that to -d",
		    row.data[size]);
	return 1;
}

static int
refuse_open_quote(struct mq_input *input, struct mq_error *e)
{
	mq_error_set(e, EX_DATAERR, 0,
	    "a cell starts with a quote that is not closed; in CSV, a cell "
	    "that holds a quote is put in quotes, with that one doubled");
	return refuse(input, e);
}

/* Store the complete CSV rows in the buffer, and set input->whole to their
 * size. */
static int
store_rows(struct mq_input *input, struct mq_error *e)
{
	struct mq_bytes rest = mq_buf_bytes(&input->buffer);
	enum mq_csv_result result;
	struct mq_csv_row row;

	while ((result = mq_csv_find_row(&input->csv, rest,
		    input->delimiter.data[0], input->ended, &row)) ==
	    MQ_CSV_ROW) {
		const struct mq_bytes text = { rest.data, row.size };
		const int skipped = input->line == 0 ?
		    is_separator_line(input, bare_row(text), e) :
		    0;

		if (skipped == -1)
			return refuse(input, e);
		if (skipped || is_blank_row(text))
			input->line++;
		else if (store_one(input, text, e) == -1)
			return -1;
		input->line += row.breaks;
		rest = mq_bytes_at(rest.data + row.length,
		    rest.size - row.length);
	}
	input->whole = input->buffer.size - rest.size;
	return result == MQ_CSV_UNCLOSED ? refuse_open_quote(input, e) : 0;
}

/* Refuse a file whose start shows that every line would be misread, such as
 * UTF-16 text or CSV with another delimiter. */
static int
check_start(struct mq_input *input, struct mq_bytes text, struct mq_error *e)
{
	struct mq_extract *const extracts[] = { &input->key_from.extract,
		&input->tag_from.extract, &input->unique_from.extract };

	if (input->begun ||
	    !(input->framing == MQ_IN_JSON ||
		(input->framing == MQ_IN_LINES &&
		    mq_input_extracts_values(input))) ||
	    mq_trimmed(text).size == 0)
		return 0;
	input->begun = true;
	if (text.size >= 4 &&
	    (memcmp(text.data, "\xff\xfe", 2) == 0 ||
		memcmp(text.data, "\xfe\xff", 2) == 0) &&
	    memchr(text.data, '\0', text.size) != NULL) {
		mq_error_set(e, EX_DATAERR, 0,
		    "it is UTF-16; convert it with iconv -f UTF-16 -t UTF-8");
		return refuse(input, e);
	}
	if (mq_input_reads_rows(input) &&
	    mq_csv_check_delimiter(text, input->delimiter.data[0], e) == -1)
		return refuse(input, e);
	for (size_t i = 0; i < MQ_COUNT(extracts); i++)
		if (input->framing == MQ_IN_LINES &&
		    extracts[i]->kind == MQ_EXTRACT_PATH &&
		    mq_path_check_lines(&extracts[i]->path, text, e) == -1)
			return refuse(input, e);
	return 0;
}

/* Store the first input->whole bytes of the buffer. */
static int
store_input(struct mq_input *input, struct mq_error *e)
{
	const struct mq_bytes text = { mq_buf_bytes(&input->buffer).data,
		input->whole };

	if (check_start(input, text, e) == -1)
		return -1;
	return mq_input_reads_rows(input) ? store_rows(input, e) :
					    store_lines(input, text, e);
}

size_t
mq_input_longest_allowed(const struct mq_input *input)
{
	const size_t max = mq_producer_status(input->producer)->max_message;

	return input->framing == MQ_IN_JSON ? ENVELOPE_MAX(max) : max;
}

/* Is this a whole file with no newline, whose lines end in CR alone? It would
 * become one message, with values extracted from the wrong lines. */
static bool
has_cr_line_ends(const struct mq_input *input, struct mq_bytes text)
{
	return input->line == 0 && input->framing == MQ_IN_LINES &&
	    mq_input_extracts_values(input) && !mq_input_reads_rows(input) &&
	    memchr(text.data, '\r', text.size) != NULL;
}

int
mq_input_store_rest(struct mq_input *input, struct mq_error *e)
{
	const struct mq_bytes rest = mq_buf_bytes(&input->buffer);
	const bool too_long = rest.size > mq_input_longest_allowed(input);

	if (too_long && input->framing == MQ_IN_JSON) {
		mq_error_set(e, EX_DATAERR, 0,
		    "the line is too long to be an envelope within the topic's "
		    "max-message");
		return refuse(input, e);
	}
	if (too_long && input->csv.state == MQ_CSV_QUOTED &&
	    input->csv.breaks > 0)
		return refuse_open_quote(input, e);
	if (too_long || input->framing == MQ_IN_WHOLE)
		return store_one(input, rest, e);
	if (rest.size == 0)
		return 0;
	if (has_cr_line_ends(input, mq_trimmed(rest))) {
		mq_error_set(e, EX_DATAERR, 0,
		    "its lines end in CR alone; convert them with tr '\\r' '\\n'");
		return refuse(input, e);
	}
	if (input->refuses_last_nul && input->framing == MQ_IN_LINES &&
	    rest.data[rest.size - 1] == '\0') {
		mq_error_set(e, EX_DATAERR, 0,
		    "it ends in NUL, not newline; -z compresses, and -0 reads "
		    "messages that end in NUL");
		return refuse(input, e);
	}
	if (input->strict) {
		mq_error_set(e, EX_DATAERR, 0,
		    "it has no %s, so it may be cut short",
		    input->framing == MQ_IN_NULS ? "NUL" : "newline");
		return refuse(input, e);
	}
	mq_buf_add(&input->buffer, &(uint8_t){ mq_input_terminator(input) }, 1);
	input->whole = input->buffer.size;
	return store_input(input, e);
}

int
mq_input_store_whole(struct mq_input *input, struct mq_error *e)
{
	if (store_input(input, e) == -1)
		return -1;
	mq_buf_drop(&input->buffer, input->whole);
	input->whole = 0;
	return input->buffer.size > mq_input_longest_allowed(input) ?
	    mq_producer_refresh(input->producer, e) :
	    0;
}
