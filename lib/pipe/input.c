#include "pipe/input.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "base/io.h"
#include "base/lines.h"
#include "base/text.h"
#include "cli/diagnostics.h"
#include "cli/stop.h"
#include "text/envelope_large.h"

#define READ_BYTES (256 * MQ_KIB)
#define PIPE_BYTES (1024 * MQ_KIB)
#define BUSY_BYTES (32 * MQ_KIB) /* a read this large means bulk input */

/* Sending a batch to thousands of queues costs about the same however few
 * messages it has. So if a send takes COSTLY_US or more, wait through pauses in
 * the input of up to 1/PAUSE_DIVISOR of that time, but hold no message for
 * longer than HOLD_US. */
#define COSTLY_US (MQ_SECOND / 200)
#define PAUSE_DIVISOR 8
#define HOLD_US (MQ_SECOND / 2)

/* The longest envelope for a given body size. JSON may need six bytes for
 * one. */
#define ENVELOPE_MAX(body) (6 * ((body) + MQ_HEADERS_MAX + 3 * MQ_KEY_MAX))

static uint8_t
delimiter_of(const struct mq_input *input)
{
	return input->framing == MQ_IN_NULS ? '\0' : '\n';
}

/* Is each message a CSV row, which may span lines? */
static bool
reads_rows(const struct mq_input *input)
{
	return input->framing == MQ_IN_LINES &&
	    mq_csv_has_delimiter(mq_buf_bytes(&input->delimiter));
}

static bool
extracts_values(const struct mq_input *input)
{
	return input->key_from.extract.kind != MQ_EXTRACT_NONE ||
	    input->tag_from.extract.kind != MQ_EXTRACT_NONE ||
	    input->unique_from.extract.kind != MQ_EXTRACT_NONE;
}

/* Wait for events on fd, flushing the store if that falls due meanwhile.
 * Returns 1 when fd is ready, 0 at the deadline or on a stop signal, and -1 on
 * error. */
static int
await(struct mq_input *input, int fd, short events, int64_t deadline_us,
    struct mq_error *e)
{
	struct pollfd fds[] = { { .fd = fd, .events = events },
		{ .fd = input->stop_fd, .events = POLLIN } };

	for (;;) {
		const int64_t flush_us = mq_flush_due(input->mq);
		int64_t now_us;

		if (mq_poll(fds, MQ_COUNT(fds),
			mq_sooner(deadline_us, flush_us)) == -1)
			return mq_fail(e, errno, "wait for %s", input->name);
		now_us = mq_clock_steady_us();
		if (now_us >= flush_us && mq_flush(input->mq, e) == -1)
			return -1;
		if (fds[0].revents != 0)
			return 1;
		if (now_us >= deadline_us || mq_stop_requested())
			return 0;
	}
}

/* Print the ids of newly acknowledged messages. Each write is small enough not
 * to block, so that a slow reader cannot delay a flush. */
static int
print_ids(struct mq_input *input, struct mq_error *e)
{
	const struct mq_id *ids;
	const size_t count = mq_producer_take_ids(input->producer, &ids);
	char text[PIPE_BUF];

	for (size_t i = 0; i < count;) {
		const int ready = await(input, STDOUT_FILENO, POLLOUT, MQ_NEVER,
		    e);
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

static int
send(struct mq_input *input, struct mq_error *e)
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
	if (e->status != EX_DATAERR || send(input, e) == -1)
		return -1;
	if (input->framing == MQ_IN_WHOLE)
		mq_error_prefix(e, "%s", input->name);
	else
		mq_error_prefix(e, "%s, line %" PRIu64, input->name,
		    input->line + 1);
	return -1;
}

/* Apply -u. Messages after the first get ID/2, ID/3 and so on, or they would be
 * dropped as duplicates of the first. */
static int
apply_shared_unique(struct mq_input *input, struct mq_message *message,
    struct mq_error *e)
{
	mq_buf_clear(&input->unique);
	mq_buf_add_bytes(&input->unique, input->shared.unique);
	if (++input->messages > 1)
		mq_buf_printf(&input->unique, "/%" PRIu64, input->messages);
	message->unique = mq_buf_bytes(&input->unique);
	return mq_buf_check(&input->unique, e);
}

/* Apply -k, -t, -u and -H. The key, tag and unique id replace those of an
 * envelope. A header replaces only the envelope's header of the same name. */
static int
apply_shared(struct mq_input *input, struct mq_message *message,
    struct mq_error *e)
{
	const struct mq_message *const shared = &input->shared;
	struct mq_bytes name, value;

	if (shared->key.data != NULL)
		message->key = shared->key;
	if (shared->tag.data != NULL)
		message->tag = shared->tag;
	if (shared->unique.data != NULL &&
	    apply_shared_unique(input, message, e) == -1)
		return -1;
	if (shared->headers.size == 0)
		return 0;
	mq_buf_clear(&input->headers);
	while (mq_header_next(&message->headers, &name, &value))
		if (mq_header_find(shared->headers, name).data == NULL)
			mq_header_add(&input->headers, name, value);
	mq_buf_add_bytes(&input->headers, shared->headers);
	message->headers = mq_buf_bytes(&input->headers);
	return mq_buf_check(&input->headers, e);
}

static void
record_missing(const struct mq_input *input,
    struct mq_input_extractor *extractor, const char *why)
{
	if (extractor->missing++ > 0)
		return;
	if (input->framing == MQ_IN_WHOLE)
		(void)snprintf(extractor->first, sizeof(extractor->first),
		    "%.400s: %s", input->name, why);
	else
		(void)snprintf(extractor->first, sizeof(extractor->first),
		    "%.400s, line %" PRIu64 ": %s", input->name,
		    input->line + 1, why);
}

/* Extract one value from the body into *value. A value that cannot be stored
 * counts as missing, not as an error: the body still holds it, and one odd line
 * should not stop a stream. */
static int
extract_value(struct mq_input *input, struct mq_input_extractor *extractor,
    struct mq_bytes body, struct mq_bytes *value, struct mq_error *e)
{
	struct mq_found found;

	if (extractor->extract.kind == MQ_EXTRACT_NONE)
		return 0;
	if (mq_extract(&extractor->extract, body,
		mq_buf_bytes(&input->delimiter), &found, e) == -1)
		return -1;
	if (found.value.size > MQ_KEY_MAX)
		found = mq_not_found("the value is longer than 64 KiB");
	else if (extractor != &input->key_from && found.value.size > 0 &&
	    !mq_is_utf8(found.value))
		found = mq_not_found("the value is not UTF-8");
	if (found.value.data == NULL)
		record_missing(input, extractor, found.why_not);
	*value = found.value;
	return 0;
}

static int
apply_options(struct mq_input *input, struct mq_message *m, struct mq_error *e)
{
	if (extract_value(input, &input->key_from, m->body, &m->key, e) == -1 ||
	    extract_value(input, &input->tag_from, m->body, &m->tag, e) == -1 ||
	    extract_value(input, &input->unique_from, m->body, &m->unique, e) ==
		-1)
		return -1;
	return apply_shared(input, m, e);
}

/* Store one message: a line without its delimiter, or a whole file. */
static int
store_one(struct mq_input *input, struct mq_bytes text, struct mq_error *e)
{
	struct mq_message message = { .body = text };
	int rc = 1;

	if (input->framing == MQ_IN_JSON)
		rc = mq_bulky_parse(&input->envelope,
		    input->buffer.data + (text.data - input->buffer.data),
		    text.size, &message, e);
	if (rc == 1 && (rc = apply_options(input, &message, e)) == 0) {
		rc = print_ids_after(input,
		    mq_produce(input->producer, &message, e), e);
		input->unsent++;
	}
	if (rc == -1)
		return refuse(input, e);
	input->line++;
	return input->batch_max > 0 && input->unsent >= input->batch_max ?
	    send(input, e) :
	    0;
}

static int
store_lines(struct mq_input *input, struct mq_bytes text, struct mq_error *e)
{
	const struct mq_producer_status *const status =
	    mq_producer_status(input->producer);
	const uint8_t delimiter = delimiter_of(input);
	const bool one_by_one = input->framing == MQ_IN_JSON ||
	    extracts_values(input) || input->shared.unique.data != NULL;

	while (text.size > 0 && one_by_one) {
		struct mq_bytes line = mq_lines_take_one(&text, delimiter);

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
			lines = mq_lines_take(&text, delimiter, &count);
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
		(input->framing == MQ_IN_LINES && extracts_values(input))) ||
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
	if (reads_rows(input) &&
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
	return reads_rows(input) ? store_rows(input, e) :
				   store_lines(input, text, e);
}

static size_t
longest_allowed(const struct mq_input *input)
{
	const size_t max = mq_producer_status(input->producer)->max_message;

	return input->framing == MQ_IN_JSON ? ENVELOPE_MAX(max) : max;
}

static int
read_more(struct mq_input *input, size_t size, struct mq_error *e)
{
	uint8_t *const room = mq_buf_room(&input->buffer, size + 1);
	const uint8_t *last = NULL;
	ssize_t n;

	if (room == NULL)
		return mq_buf_check(&input->buffer, e);
	if ((n = read(input->fd, room, size)) == -1)
		return errno == EINTR || errno == EAGAIN ?
		    0 :
		    mq_fail(e, errno, "read %s", input->name);
	input->ended = n == 0;
	input->short_reads = (size_t)n < mq_min(size, PIPE_BUF) ?
	    input->short_reads + 1 :
	    0;
	input->buffer.size += (size_t)n;
	if (input->framing != MQ_IN_WHOLE)
		last = memrchr(room, delimiter_of(input), (size_t)n);
	/* A CSV row may end in CR alone. Only store_rows can tell whether it
	 * does. */
	if (last == NULL && reads_rows(input))
		last = memrchr(room, '\r', (size_t)n);
	if (last != NULL)
		input->whole = (size_t)(last + 1 - input->buffer.data);
	/* With bulk input, a larger pipe lets its writer run on while we
	 * store. */
	if ((size_t)n >= BUSY_BYTES && !input->widened) {
		mq_pipe_enlarge(&input->permit, input->fd, PIPE_BYTES);
		input->widened = true;
	}
	return 0;
}

/* Is input arriving slowly? A short read has emptied the pipe, so there is no
 * need to poll. When sends are costly, wait for a second short read, because
 * one may just be the tail of bulk input. */
static bool
is_trickling(const struct mq_input *input)
{
	return input->short_reads > (input->send_cost_us < COSTLY_US ? 0 : 1);
}

/* Return the time until which to wait for more input before sending. */
static int64_t
pause_deadline(struct mq_input *input)
{
	const uint64_t count =
	    mq_producer_status(input->producer)->acknowledged;
	int64_t now_us, until_us;

	if (input->unsent == 0 || input->send_cost_us < COSTLY_US)
		return input->send_by_us;
	now_us = mq_clock_steady_us();
	if (count != input->held_count) {
		input->held_count = count;
		input->held_us = now_us;
	}
	until_us = mq_sooner(now_us + input->send_cost_us / PAUSE_DIVISOR,
	    input->held_us + HOLD_US);
	return until_us > input->send_by_us ? until_us : input->send_by_us;
}

/* Read until there is a full batch, or until the input pauses with something to
 * store. Returns 1 if it paused, otherwise 0, or -1 on error. */
static int
read_batch(struct mq_input *input, struct mq_error *e)
{
	/* Read at least a pipe's worth: bytes left in a full pipe hold up its
	 * writer. */
	const size_t batch = (size_t)mq_max(PIPE_BYTES,
	    mq_producer_status(input->producer)->batch_bytes);

	while (!input->ended && !mq_stop_requested() &&
	    (input->whole == 0 || input->buffer.size < batch) &&
	    input->buffer.size - input->whole <= longest_allowed(input)) {
		const bool holding = input->whole > 0 || input->unsent > 0;
		int ready;

		if (holding && is_trickling(input) && input->linger_us == 0)
			return 1;
		if (!holding)
			input->send_by_us = MQ_NEVER;
		else if (input->send_by_us == MQ_NEVER)
			input->send_by_us = mq_clock_steady_us() +
			    input->linger_us;
		if ((ready = await(input, input->fd, POLLIN,
			 pause_deadline(input), e)) != 1)
			return ready == -1 ? -1 : 1;
		if (!mq_stop_requested() &&
		    read_more(input,
			input->buffer.size < batch ?
			    batch - input->buffer.size :
			    READ_BYTES,
			e) == -1)
			return -1;
	}
	return 0;
}

/* Is this a whole file with no newline, whose lines end in CR alone? It would
 * become one message, with values extracted from the wrong lines. */
static bool
has_cr_line_ends(const struct mq_input *input, struct mq_bytes text)
{
	return input->line == 0 && input->framing == MQ_IN_LINES &&
	    extracts_values(input) && !reads_rows(input) &&
	    memchr(text.data, '\r', text.size) != NULL;
}

/* Store or refuse what is left in the buffer when the input ends, or when a
 * line outgrows the limit. */
static int
store_rest(struct mq_input *input, struct mq_error *e)
{
	const struct mq_bytes rest = mq_buf_bytes(&input->buffer);
	const bool too_long = rest.size > longest_allowed(input);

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
	mq_buf_add(&input->buffer, &(uint8_t){ delimiter_of(input) }, 1);
	input->whole = input->buffer.size;
	return store_input(input, e);
}

/* Store the whole lines in the buffer. If the rest looks too long, reread the
 * topic's settings, in case max-message has been raised. */
static int
store_whole(struct mq_input *input, struct mq_error *e)
{
	if (store_input(input, e) == -1)
		return -1;
	mq_buf_drop(&input->buffer, input->whole);
	input->whole = 0;
	return input->buffer.size > longest_allowed(input) ?
	    mq_producer_refresh(input->producer, e) :
	    0;
}

static int
read_and_store_all(struct mq_input *input, struct mq_error *e)
{
	while (!input->ended && !mq_stop_requested() &&
	    input->buffer.size <= longest_allowed(input)) {
		struct mq_error reading;
		const int paused = read_batch(input, &reading);

		if (store_whole(input, e) == -1 ||
		    (paused != 0 && send(input, e) == -1))
			return -1;
		if (paused == -1) {
			*e = reading;
			return -1;
		}
	}
	if (input->ended || !mq_stop_requested()) {
		if (store_rest(input, e) == -1)
			return -1;
	} else if (input->buffer.size > 0) {
		mq_reportf(
		    "%s: stopped within a message; its %zu bytes are not "
		    "stored",
		    input->name, input->buffer.size);
	}
	return send(input, e);
}

void
mq_input_begin(struct mq_input *input, int fd, const char *name)
{
	input->fd = fd;
	input->name = name;
	input->ended = input->widened = false;
	input->line = input->whole = 0;
	input->csv = (struct mq_csv){ 0 };
	input->send_by_us = MQ_NEVER;
	mq_buf_clear(&input->buffer);
}

int
mq_input_step(struct mq_input *input, struct mq_error *e)
{
	if (read_more(input, READ_BYTES, e) == -1)
		return -1;
	if (!input->ended &&
	    input->buffer.size <
		mq_producer_status(input->producer)->batch_bytes)
		return 0;
	if (store_whole(input, e) == -1)
		return -1;
	if (!input->ended && input->buffer.size <= longest_allowed(input))
		return 0;
	return store_rest(input, e) == -1 || send(input, e) == -1 ? -1 : 1;
}

int
mq_input_store_file(struct mq_input *input, const char *path,
    struct mq_error *e)
{
	const bool is_stdin = strcmp(path, "-") == 0;
	/* O_NONBLOCK keeps the open of a FIFO from blocking. We wait in poll
	 * instead, where flushes and stop signals are handled. */
	const int fd = is_stdin ? STDIN_FILENO :
				  open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	int rc;

	if (fd == -1)
		return mq_fail(e, errno, "open %s", path);
	mq_input_begin(input, fd, is_stdin ? "standard input" : path);
	input->begun = false;
	rc = read_and_store_all(input, e);
	if (!is_stdin)
		mq_close_fd(&input->fd);
	return rc;
}

static void
add_missing(const struct mq_input_extractor *extractor, const char *what,
    struct mq_error *warning)
{
	if (extractor->missing > 0)
		mq_error_suffix(warning,
		    "%s%" PRIu64 " message%s stored without a %s (%s%s)",
		    warning->what[0] == '\0' ? "" : "; ", extractor->missing,
		    extractor->missing == 1 ? "" : "s", what,
		    extractor->missing == 1 ? "" : "first at ",
		    extractor->first);
}

void
mq_input_warn(const struct mq_input *input)
{
	struct mq_error warning;

	warning.what[0] = '\0';
	add_missing(&input->key_from, "key", &warning);
	add_missing(&input->tag_from, "tag", &warning);
	add_missing(&input->unique_from, "unique id", &warning);
	if (warning.what[0] != '\0')
		mq_reportf("%s", warning.what);
}

void
mq_input_free(struct mq_input *input)
{
	mq_pipe_permit_release(&input->permit);
	mq_extract_free(&input->key_from.extract);
	mq_extract_free(&input->tag_from.extract);
	mq_extract_free(&input->unique_from.extract);
	mq_buf_free(&input->shared_tag);
	mq_buf_free(&input->shared_headers);
	mq_buf_free(&input->delimiter);
	mq_buf_free(&input->buffer);
	mq_buf_free(&input->headers);
	mq_buf_free(&input->unique);
	mq_envelope_free(&input->envelope);
}
