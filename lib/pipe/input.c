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
#define BUSY_BYTES (32 * MQ_KIB) /* one read of this shows bulk input */

/* A batch for thousands of queues costs much the same however few messages it
 * has, so a pause in bulk input that is short beside that cost is sat out. */
#define COSTLY_US (MQ_SECOND / 200)
#define PAUSE_SHARE 8
#define HOLD_US (MQ_SECOND / 2)

/* JSON may spell a byte as six. */
#define ENVELOPE_MAX(body) (6 * ((body) + MQ_HEADERS_MAX + 3 * MQ_KEY_MAX))

static uint8_t
delimiter_of(const struct mq_feed *feed)
{
	return feed->framing == MQ_IN_NULS ? '\0' : '\n';
}

/* Is a message a row of CSV, in place of a line? */
static bool
reads_rows(const struct mq_feed *feed)
{
	return feed->framing == MQ_IN_LINES &&
	    mq_csv_has_delimiter(mq_buf_bytes(&feed->delimiter));
}

static bool
takes_values(const struct mq_feed *feed)
{
	return feed->key_from.extract.kind != MQ_EXTRACT_NONE ||
	    feed->tag_from.extract.kind != MQ_EXTRACT_NONE ||
	    feed->unique_from.extract.kind != MQ_EXTRACT_NONE;
}

/* Returns 1 when fd is ready, and 0 at the deadline or on a stop signal.  A
 * flush that falls due meanwhile is done. */
static int
await(struct mq_feed *feed, int fd, short events, int64_t deadline_us,
    struct mq_error *e)
{
	struct pollfd fds[] = { { .fd = fd, .events = events },
		{ .fd = feed->stop_fd, .events = POLLIN } };

	for (;;) {
		const int64_t flush_us = mq_flush_due(feed->mq);
		int64_t now_us;

		if (mq_poll(fds, MQ_COUNT(fds),
			mq_sooner(deadline_us, flush_us)) == -1)
			return mq_fail(e, errno, "wait for %s", feed->name);
		now_us = mq_clock_steady_us();
		if (now_us >= flush_us && mq_flush(feed->mq, e) == -1)
			return -1;
		if (fds[0].revents != 0)
			return 1;
		if (now_us >= deadline_us || mq_stop_requested())
			return 0;
	}
}

/* In pieces that cannot block, so that a slow reader delays no flush. */
static int
print_ids(struct mq_feed *feed, struct mq_error *e)
{
	const struct mq_id *ids;
	const size_t count = mq_producer_take_ids(feed->producer, &ids);
	char text[PIPE_BUF];

	for (size_t i = 0; i < count;) {
		const int ready = await(feed, STDOUT_FILENO, POLLOUT, MQ_NEVER,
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

/* Whatever rc says, what has been acknowledged is told. */
static int
acknowledge(struct mq_feed *feed, int rc, struct mq_error *e)
{
	struct mq_error later;

	return print_ids(feed, rc == -1 ? &later : e) == -1 ? -1 : rc;
}

static int
send(struct mq_feed *feed, struct mq_error *e)
{
	const int64_t start_us = mq_clock_steady_us();
	const int rc = mq_producer_send(feed->producer, e);

	feed->send_cost_us = mq_clock_steady_us() - start_us;
	feed->unsent = 0;
	return acknowledge(feed, rc, e);
}

/* Bad input: store all before it, and say where it is. */
static int
refuse(struct mq_feed *feed, struct mq_error *e)
{
	if (e->status != EX_DATAERR || send(feed, e) == -1)
		return -1;
	if (feed->framing == MQ_IN_WHOLE)
		mq_error_prefix(e, "%s", feed->name);
	else
		mq_error_prefix(e, "%s, line %" PRIu64, feed->name,
		    feed->line + 1);
	return -1;
}

/* Messages after the first get ID/2, ID/3 and so on, or they would be dropped
 * as duplicates of the first. */
static int
apply_shared_unique(struct mq_feed *feed, struct mq_message *message,
    struct mq_error *e)
{
	mq_buf_clear(&feed->unique);
	mq_buf_add_bytes(&feed->unique, feed->shared.unique);
	if (++feed->messages > 1)
		mq_buf_printf(&feed->unique, "/%" PRIu64, feed->messages);
	message->unique = mq_buf_bytes(&feed->unique);
	return mq_buf_check(&feed->unique, e);
}

/* The options' key, tag and unique id take the place of the envelope's; their
 * headers are laid over its own. */
static int
apply_shared(struct mq_feed *feed, struct mq_message *message,
    struct mq_error *e)
{
	const struct mq_message *const shared = &feed->shared;
	struct mq_bytes name, value;

	if (shared->key.data != NULL)
		message->key = shared->key;
	if (shared->tag.data != NULL)
		message->tag = shared->tag;
	if (shared->unique.data != NULL &&
	    apply_shared_unique(feed, message, e) == -1)
		return -1;
	if (shared->headers.size == 0)
		return 0;
	mq_buf_clear(&feed->headers);
	while (mq_header_next(&message->headers, &name, &value))
		if (mq_header_find(shared->headers, name).data == NULL)
			mq_header_add(&feed->headers, name, value);
	mq_buf_add_bytes(&feed->headers, shared->headers);
	message->headers = mq_buf_bytes(&feed->headers);
	return mq_buf_check(&feed->headers, e);
}

static void
note_missing(const struct mq_feed *feed, struct mq_taker *taker,
    const char *why)
{
	if (taker->missing++ > 0)
		return;
	if (feed->framing == MQ_IN_WHOLE)
		(void)snprintf(taker->first, sizeof(taker->first), "%.400s: %s",
		    feed->name, why);
	else
		(void)snprintf(taker->first, sizeof(taker->first),
		    "%.400s, line %" PRIu64 ": %s", feed->name, feed->line + 1,
		    why);
}

/* A value that cannot be stored counts as missing: the body still holds it,
 * and one odd line should not stop a stream. */
static int
take_value(struct mq_feed *feed, struct mq_taker *taker, struct mq_bytes body,
    struct mq_bytes *value, struct mq_error *e)
{
	struct mq_found found;

	if (taker->extract.kind == MQ_EXTRACT_NONE)
		return 0;
	if (mq_extract(&taker->extract, body, mq_buf_bytes(&feed->delimiter),
		&found, e) == -1)
		return -1;
	if (found.value.size > MQ_KEY_MAX)
		found = mq_not_found("the value is longer than 64 KiB");
	else if (taker != &feed->key_from && found.value.size > 0 &&
	    !mq_is_utf8(found.value))
		found = mq_not_found("the value is not UTF-8");
	if (found.value.data == NULL)
		note_missing(feed, taker, found.why_not);
	*value = found.value;
	return 0;
}

static int
apply_options(struct mq_feed *feed, struct mq_message *m, struct mq_error *e)
{
	if (take_value(feed, &feed->key_from, m->body, &m->key, e) == -1 ||
	    take_value(feed, &feed->tag_from, m->body, &m->tag, e) == -1 ||
	    take_value(feed, &feed->unique_from, m->body, &m->unique, e) == -1)
		return -1;
	return apply_shared(feed, m, e);
}

/* One message, from a line without its delimiter or from a whole file. */
static int
store_one(struct mq_feed *feed, struct mq_bytes text, struct mq_error *e)
{
	struct mq_message message = { .body = text };
	int rc = 1;

	if (feed->framing == MQ_IN_JSON)
		rc = mq_bulky_parse(&feed->envelope,
		    feed->input.data + (text.data - feed->input.data),
		    text.size, &message, e);
	if (rc == 1 && (rc = apply_options(feed, &message, e)) == 0) {
		rc = acknowledge(feed, mq_produce(feed->producer, &message, e),
		    e);
		feed->unsent++;
	}
	if (rc == -1)
		return refuse(feed, e);
	feed->line++;
	return feed->batch_max > 0 && feed->unsent >= feed->batch_max ?
	    send(feed, e) :
	    0;
}

static int
store_lines(struct mq_feed *feed, struct mq_bytes text, struct mq_error *e)
{
	const struct mq_producer_status *const status =
	    mq_producer_status(feed->producer);
	const uint8_t delimiter = delimiter_of(feed);
	const bool one_by_one = feed->framing == MQ_IN_JSON ||
	    takes_values(feed) || feed->shared.unique.data != NULL;

	while (text.size > 0 && one_by_one) {
		struct mq_bytes line = mq_lines_take_one(&text, delimiter);

		line.size--;
		if (store_one(feed, line, e) == -1)
			return -1;
	}
	while (text.size > 0) {
		const uint64_t before = status->acknowledged + status->pending;
		uint64_t count = feed->batch_max;
		struct mq_bytes lines = text;
		int rc;

		if (count > 0)
			lines = mq_lines_take(&text, delimiter, &count);
		else
			text.size = 0;
		rc = mq_produce_lines(feed->producer, lines, delimiter,
		    &feed->shared, e);
		feed->line += status->acknowledged + status->pending - before;
		if (acknowledge(feed, rc, e) == -1)
			return refuse(feed, e);
	}
	return 0;
}

/* Without a byte order mark and the CR of a CRLF. */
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

/* Returns 1 for a line such as "sep=;", which tells Excel the delimiter. */
static int
is_separator_line(const struct mq_feed *feed, struct mq_bytes row,
    struct mq_error *e)
{
	const size_t size = strlen("sep=");

	if (row.size == size + 3 && row.data[0] == '"' &&
	    row.data[size + 2] == '"')
		row = mq_bytes_at(row.data + 1, size + 1);
	if (row.size != size + 1 ||
	    strncasecmp((const char *)row.data, "sep=", size) != 0)
		return 0;
	if (row.data[size] != feed->delimiter.data[0])
		return mq_refuse(e, EX_DATAERR,
		    "the file says that its delimiter is '%c'; give that to -d",
		    row.data[size]);
	return 1;
}

static int
refuse_open_quote(struct mq_feed *feed, struct mq_error *e)
{
	mq_error_set(e, EX_DATAERR, 0,
	    "a cell starts with a quote that is not closed; in CSV, a cell "
	    "that holds a quote is put in quotes, with that one doubled");
	return refuse(feed, e);
}

/* Store the whole rows of the input, and set feed->whole to their size. */
static int
store_rows(struct mq_feed *feed, struct mq_error *e)
{
	struct mq_bytes rest = mq_buf_bytes(&feed->input);
	enum mq_csv_result result;
	struct mq_csv_row row;

	while ((result = mq_csv_find_row(&feed->csv, rest,
		    feed->delimiter.data[0], feed->ended, &row)) ==
	    MQ_CSV_ROW) {
		const struct mq_bytes text = { rest.data, row.size };
		const int skipped = feed->line == 0 ?
		    is_separator_line(feed, bare_row(text), e) :
		    0;

		if (skipped == -1)
			return refuse(feed, e);
		if (skipped || is_blank_row(text))
			feed->line++;
		else if (store_one(feed, text, e) == -1)
			return -1;
		feed->line += row.breaks;
		rest = mq_bytes_at(rest.data + row.length,
		    rest.size - row.length);
	}
	feed->whole = feed->input.size - rest.size;
	return result == MQ_CSV_UNCLOSED ? refuse_open_quote(feed, e) : 0;
}

/* Refuse input whose start shows that no line of it would be read right. */
static int
check_start(struct mq_feed *feed, struct mq_bytes text, struct mq_error *e)
{
	struct mq_extract *const extracts[] = { &feed->key_from.extract,
		&feed->tag_from.extract, &feed->unique_from.extract };

	if (feed->begun ||
	    !(feed->framing == MQ_IN_JSON ||
		(feed->framing == MQ_IN_LINES && takes_values(feed))) ||
	    mq_trimmed(text).size == 0)
		return 0;
	feed->begun = true;
	if (text.size >= 4 &&
	    (memcmp(text.data, "\xff\xfe", 2) == 0 ||
		memcmp(text.data, "\xfe\xff", 2) == 0) &&
	    memchr(text.data, '\0', text.size) != NULL) {
		mq_error_set(e, EX_DATAERR, 0,
		    "it is UTF-16; convert it with iconv -f UTF-16 -t UTF-8");
		return refuse(feed, e);
	}
	if (reads_rows(feed) &&
	    mq_csv_check_delimiter(text, feed->delimiter.data[0], e) == -1)
		return refuse(feed, e);
	for (size_t i = 0; i < MQ_COUNT(extracts); i++)
		if (feed->framing == MQ_IN_LINES &&
		    extracts[i]->kind == MQ_EXTRACT_PATH &&
		    mq_path_check_lines(&extracts[i]->path, text, e) == -1)
			return refuse(feed, e);
	return 0;
}

/* Store the first feed->whole bytes of the input. */
static int
store_input(struct mq_feed *feed, struct mq_error *e)
{
	const struct mq_bytes text = { mq_buf_bytes(&feed->input).data,
		feed->whole };

	if (check_start(feed, text, e) == -1)
		return -1;
	return reads_rows(feed) ? store_rows(feed, e) :
				  store_lines(feed, text, e);
}

static size_t
longest_allowed(const struct mq_feed *feed)
{
	const size_t max = mq_producer_status(feed->producer)->max_message;

	return feed->framing == MQ_IN_JSON ? ENVELOPE_MAX(max) : max;
}

static int
read_more(struct mq_feed *feed, size_t size, struct mq_error *e)
{
	uint8_t *const room = mq_buf_room(&feed->input, size + 1);
	const uint8_t *last = NULL;
	ssize_t n;

	if (room == NULL)
		return mq_buf_check(&feed->input, e);
	if ((n = read(feed->fd, room, size)) == -1)
		return errno == EINTR || errno == EAGAIN ?
		    0 :
		    mq_fail(e, errno, "read %s", feed->name);
	feed->ended = n == 0;
	feed->short_reads = (size_t)n < mq_min(size, PIPE_BUF) ?
	    feed->short_reads + 1 :
	    0;
	feed->input.size += (size_t)n;
	if (feed->framing != MQ_IN_WHOLE)
		last = memrchr(room, delimiter_of(feed), (size_t)n);
	/* Only store_rows can tell whether a row ends there. */
	if (last == NULL && reads_rows(feed))
		last = memrchr(room, '\r', (size_t)n);
	if (last != NULL)
		feed->whole = (size_t)(last + 1 - feed->input.data);
	/* With bulk input, a larger pipe lets the producer run on while we
	 * write. */
	if ((size_t)n >= BUSY_BYTES && !feed->widened) {
		mq_pipe_enlarge(&feed->permit, feed->fd, PIPE_BYTES);
		feed->widened = true;
	}
	return 0;
}

/* A short read has emptied the pipe, so there is no need to ask.  But one alone
 * may be only the remainder of bulk input. */
static bool
is_trickling(const struct mq_feed *feed)
{
	return feed->short_reads > (feed->send_cost_us < COSTLY_US ? 0 : 1);
}

/* How long to wait for input before sending what is held. */
static int64_t
pause_deadline(struct mq_feed *feed)
{
	const uint64_t count = mq_producer_status(feed->producer)->acknowledged;
	int64_t now_us, until_us;

	if (feed->unsent == 0 || feed->send_cost_us < COSTLY_US)
		return feed->send_by_us;
	now_us = mq_clock_steady_us();
	if (count != feed->held_count) {
		feed->held_count = count;
		feed->held_us = now_us;
	}
	until_us = mq_sooner(now_us + feed->send_cost_us / PAUSE_SHARE,
	    feed->held_us + HOLD_US);
	return until_us > feed->send_by_us ? until_us : feed->send_by_us;
}

/* Read until there is a batch, or the input pauses with something to store.
 * Returns 1 if it has paused. */
static int
gather(struct mq_feed *feed, struct mq_error *e)
{
	/* What is left in a full pipe holds up its writer. */
	const size_t batch = (size_t)mq_max(PIPE_BYTES,
	    mq_producer_status(feed->producer)->batch_bytes);

	while (!feed->ended && !mq_stop_requested() &&
	    (feed->whole == 0 || feed->input.size < batch) &&
	    feed->input.size - feed->whole <= longest_allowed(feed)) {
		const bool holding = feed->whole > 0 || feed->unsent > 0;
		int ready;

		if (holding && is_trickling(feed) && feed->linger_us == 0)
			return 1;
		if (!holding)
			feed->send_by_us = MQ_NEVER;
		else if (feed->send_by_us == MQ_NEVER)
			feed->send_by_us = mq_clock_steady_us() +
			    feed->linger_us;
		if ((ready = await(feed, feed->fd, POLLIN, pause_deadline(feed),
			 e)) != 1)
			return ready == -1 ? -1 : 1;
		if (!mq_stop_requested() &&
		    read_more(feed,
			feed->input.size < batch ? batch - feed->input.size :
						   READ_BYTES,
			e) == -1)
			return -1;
	}
	return 0;
}

/* Would a whole input with no newline give one message the values of many? */
static bool
has_cr_line_ends(const struct mq_feed *feed, struct mq_bytes input)
{
	return feed->line == 0 && feed->framing == MQ_IN_LINES &&
	    takes_values(feed) && !reads_rows(feed) &&
	    memchr(input.data, '\r', input.size) != NULL;
}

/* What is left when the input ends, or a line outgrows the limit. */
static int
store_rest(struct mq_feed *feed, struct mq_error *e)
{
	const struct mq_bytes rest = mq_buf_bytes(&feed->input);
	const bool too_long = rest.size > longest_allowed(feed);

	if (too_long && feed->framing == MQ_IN_JSON) {
		mq_error_set(e, EX_DATAERR, 0,
		    "the line is too long to be an envelope within the topic's "
		    "max-message");
		return refuse(feed, e);
	}
	if (too_long && feed->csv.state == MQ_CSV_QUOTED &&
	    feed->csv.breaks > 0)
		return refuse_open_quote(feed, e);
	if (too_long || feed->framing == MQ_IN_WHOLE)
		return store_one(feed, rest, e);
	if (rest.size == 0)
		return 0;
	if (has_cr_line_ends(feed, mq_trimmed(rest))) {
		mq_error_set(e, EX_DATAERR, 0,
		    "its lines end in CR alone; convert them with tr '\\r' '\\n'");
		return refuse(feed, e);
	}
	if (feed->refuses_last_nul && feed->framing == MQ_IN_LINES &&
	    rest.data[rest.size - 1] == '\0') {
		mq_error_set(e, EX_DATAERR, 0,
		    "it ends in NUL, not newline; -z compresses, and -0 reads "
		    "messages that end in NUL");
		return refuse(feed, e);
	}
	if (feed->strict) {
		mq_error_set(e, EX_DATAERR, 0,
		    "it has no %s, so it may be cut short",
		    feed->framing == MQ_IN_NULS ? "NUL" : "newline");
		return refuse(feed, e);
	}
	mq_buf_add(&feed->input, &(uint8_t){ delimiter_of(feed) }, 1);
	feed->whole = feed->input.size;
	return store_input(feed, e);
}

/* Store the whole lines, and see that the limit on the rest is up to date. */
static int
store_whole(struct mq_feed *feed, struct mq_error *e)
{
	if (store_input(feed, e) == -1)
		return -1;
	mq_buf_drop(&feed->input, feed->whole);
	feed->whole = 0;
	return feed->input.size > longest_allowed(feed) ?
	    mq_producer_refresh(feed->producer, e) :
	    0;
}

static int
feed_all(struct mq_feed *feed, struct mq_error *e)
{
	while (!feed->ended && !mq_stop_requested() &&
	    feed->input.size <= longest_allowed(feed)) {
		struct mq_error reading;
		const int paused = gather(feed, &reading);

		if (store_whole(feed, e) == -1 ||
		    (paused != 0 && send(feed, e) == -1))
			return -1;
		if (paused == -1) {
			*e = reading;
			return -1;
		}
	}
	if (feed->ended || !mq_stop_requested()) {
		if (store_rest(feed, e) == -1)
			return -1;
	} else if (feed->input.size > 0) {
		mq_reportf(
		    "%s: stopped within a message; its %zu bytes are not "
		    "stored",
		    feed->name, feed->input.size);
	}
	return send(feed, e);
}

void
mq_feed_begin(struct mq_feed *feed, int fd, const char *name)
{
	feed->fd = fd;
	feed->name = name;
	feed->ended = feed->widened = false;
	feed->line = feed->whole = 0;
	feed->csv = (struct mq_csv){ 0 };
	feed->send_by_us = MQ_NEVER;
	mq_buf_clear(&feed->input);
}

int
mq_feed_step(struct mq_feed *feed, struct mq_error *e)
{
	if (read_more(feed, READ_BYTES, e) == -1)
		return -1;
	if (!feed->ended &&
	    feed->input.size < mq_producer_status(feed->producer)->batch_bytes)
		return 0;
	if (store_whole(feed, e) == -1)
		return -1;
	if (!feed->ended && feed->input.size <= longest_allowed(feed))
		return 0;
	return store_rest(feed, e) == -1 || send(feed, e) == -1 ? -1 : 1;
}

int
mq_feed_file(struct mq_feed *feed, const char *path, struct mq_error *e)
{
	const bool is_stdin = strcmp(path, "-") == 0;
	/* O_NONBLOCK: a FIFO is waited for where flushes and signals are. */
	const int fd = is_stdin ? STDIN_FILENO :
				  open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	int rc;

	if (fd == -1)
		return mq_fail(e, errno, "open %s", path);
	mq_feed_begin(feed, fd, is_stdin ? "standard input" : path);
	feed->begun = false;
	rc = feed_all(feed, e);
	if (!is_stdin)
		mq_close_fd(&feed->fd);
	return rc;
}

static void
add_missing(const struct mq_taker *taker, const char *what,
    struct mq_error *warning)
{
	if (taker->missing > 0)
		mq_error_suffix(warning,
		    "%s%" PRIu64 " message%s stored without a %s (%s%s)",
		    warning->what[0] == '\0' ? "" : "; ", taker->missing,
		    taker->missing == 1 ? "" : "s", what,
		    taker->missing == 1 ? "" : "first at ", taker->first);
}

void
mq_feed_warn(const struct mq_feed *feed)
{
	struct mq_error warning;

	warning.what[0] = '\0';
	add_missing(&feed->key_from, "key", &warning);
	add_missing(&feed->tag_from, "tag", &warning);
	add_missing(&feed->unique_from, "unique id", &warning);
	if (warning.what[0] != '\0')
		mq_reportf("%s", warning.what);
}

void
mq_feed_free(struct mq_feed *feed)
{
	mq_pipe_permit_release(&feed->permit);
	mq_extract_free(&feed->key_from.extract);
	mq_extract_free(&feed->tag_from.extract);
	mq_extract_free(&feed->unique_from.extract);
	mq_buf_free(&feed->shared_tag);
	mq_buf_free(&feed->shared_headers);
	mq_buf_free(&feed->delimiter);
	mq_buf_free(&feed->input);
	mq_buf_free(&feed->headers);
	mq_buf_free(&feed->unique);
	mq_envelope_free(&feed->envelope);
}
