#include "receipts.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/io.h"
#include "base/lines.h"
#include "base/text.h"
#include "cli/diagnostics.h"
#include "cli/stop.h"
#include "text/json.h"

#define BATCH_MAX 2048
#define READ_BYTES (128 * MQ_KIB)
#define LINE_BYTES_MAX (4 * MQ_KIB)
#define ENVELOPE_BYTES_MAX (256 * MQ_MIB)
#define SHOWN_MAX 60 /* bytes of a malformed receipt to quote */

struct ack_batch {
	struct mq_receipts *receipts;
	const char *place; /* "line" or "operand", for errors */
	uint64_t number;   /* of the current line or operand */
	size_t searched;   /* bytes of input known to hold no newline */

	size_t count;
	struct mq_outcome outcomes[BATCH_MAX];
	uint64_t numbers[BATCH_MAX];
	char groups[BATCH_MAX][MQ_NAME_MAX + 1];
};

static int
ack_batch(struct ack_batch *batch, struct mq_error *e)
{
	struct mq_receipts *const r = batch->receipts;

	if (batch->count == 0)
		return 0;
	/* Open the store only now. It may not have existed at our start, if a
	 * follower earlier in the pipeline was waiting for it. */
	if ((r->mq == NULL && mq_cli_open(r->cli, false, &r->mq, e) == -1) ||
	    mq_acknowledge(r->mq, batch->outcomes, batch->count, MQ_FLUSH_ASYNC,
		e) == -1)
		return -1;
	for (size_t i = 0; i < batch->count; i++) {
		const struct mq_outcome *const outcome = &batch->outcomes[i];

		r->dead_lettered += outcome->result == MQ_DEAD_LETTERED;
		if (outcome->result != MQ_STALE)
			continue;
		r->refused++;
		mq_reportf("%s %" PRIu64 ": stale receipt: group %s's lease on "
			   "offset %" PRIu64
			   " has run out, is settled, or is not of this store",
		    batch->place, batch->numbers[i], outcome->lease.group,
		    outcome->lease.offset);
	}
	batch->count = 0;
	return 0;
}

static struct mq_bytes
unquoted(struct mq_bytes text)
{
	if (text.size < 2 || (text.data[0] != '"' && text.data[0] != '\'') ||
	    text.data[text.size - 1] != text.data[0])
		return text;
	return mq_bytes_at(text.data + 1, text.size - 2);
}

/* Parse the receipt in a JSON envelope. Returns NULL, or a description of what
 * is wrong. */
static const char *
parse_envelope(struct mq_bytes text, struct mq_lease *lease, char *group)
{
	struct mq_error ignored; /* too much structure for an envelope */
	const char *problem = NULL;
	const json_t *receipt;
	json_t *json;

	if (text.size >= ENVELOPE_BYTES_MAX)
		return "over 256 MiB, so give only its receipt";
	if (mq_json_check_structure(text, &ignored) == -1 ||
	    (json = json_loadb((const char *)text.data, text.size,
		 JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL)) == NULL)
		return "not one whole envelope; " MQ_JSON_LINES_ADVICE;
	if (!json_is_string(receipt = json_object_get(json, "receipt")))
		problem =
		    "no receipt in this envelope; only mq-tail --lease gives one";
	else if (!mq_receipt_parse(mq_bytes_at(json_string_value(receipt),
				       json_string_length(receipt)),
		     lease, group))
		problem = "not a whole receipt in this envelope";
	json_decref(json);
	return problem;
}

static const char *
parse_receipt(struct mq_bytes text, struct mq_lease *lease, char *group)
{
	if (mq_starts_with(text, "{"))
		return parse_envelope(text, lease, group);
	if (mq_starts_with(text, "["))
		return "an array; " MQ_JSON_ARRAY_ADVICE;
	return mq_receipt_parse(unquoted(text), lease, group) ?
	    NULL :
	    "not a whole receipt";
}

static int
add_receipt(struct ack_batch *batch, struct mq_bytes text, struct mq_error *e)
{
	struct mq_outcome *const outcome = &batch->outcomes[batch->count];
	const char *problem;

	*outcome = batch->receipts->verdict;
	if ((problem = parse_receipt(text, &outcome->lease,
		 batch->groups[batch->count])) != NULL) {
		batch->receipts->refused++;
		mq_reportf("%s %" PRIu64 ": %s: \"%.*s%s\"", batch->place,
		    batch->number, problem, (int)mq_min(text.size, SHOWN_MAX),
		    (const char *)text.data,
		    text.size > SHOWN_MAX ? "..." : "");
		return 0;
	}
	if (batch->receipts->backs_off)
		outcome->delay_us = mq_lease_backoff_us(&outcome->lease);
	batch->numbers[batch->count++] = batch->number;
	return batch->count == BATCH_MAX ? ack_batch(batch, e) : 0;
}

/* Return the most bytes to keep of this line. An envelope may be much longer
 * than a bare receipt. */
static size_t
line_limit(struct mq_bytes line)
{
	const struct mq_bytes start = mq_bytes_at(line.data,
	    mq_min(line.size, LINE_BYTES_MAX));

	return mq_starts_with(mq_trimmed(start), "{") ? ENVELOPE_BYTES_MAX :
							LINE_BYTES_MAX;
}

/* Add one line's receipt to the batch. Pretty-printed JSON stops the run with
 * one error, in place of an error for each line. */
static int
add_line(struct ack_batch *batch, struct mq_bytes line, struct mq_error *e)
{
	if (line.size <= line_limit(line))
		line = mq_trimmed(line);
	if (line.size != 1 || (line.data[0] != '{' && line.data[0] != '['))
		return line.size > 0 ? add_receipt(batch, line, e) : 0;
	if (ack_batch(batch, e) == -1)
		return -1;
	return mq_refuse(e, EX_DATAERR,
	    "%s %" PRIu64 ": JSON on several lines; %s", batch->place,
	    batch->number,
	    line.data[0] == '{' ? MQ_JSON_LINES_ADVICE : MQ_JSON_ARRAY_ADVICE);
}

/* An operand such as "$jobs" may have several lines. */
static int
add_operand(struct ack_batch *batch, const char *operand, struct mq_error *e)
{
	struct mq_bytes rest = mq_trimmed(mq_bytes_of(operand));

	if (rest.size == 0 || mq_starts_with(rest, "{\n"))
		return add_receipt(batch, rest, e);
	while (rest.size > 0)
		if (add_line(batch, mq_lines_split_one(&rest, '\n'), e) == -1)
			return -1;
	return 0;
}

static int
ack_operands(struct ack_batch *batch, struct mq_error *e)
{
	const struct mq_cli *const cli = batch->receipts->cli;

	batch->place = "operand";
	while (batch->number < cli->operand_count)
		if (add_operand(batch, cli->operands[batch->number++], e) == -1)
			return -1;
	return ack_batch(batch, e);
}

/* Acknowledge the receipts in the whole lines of input, and leave the
 * unfinished last line there. If that is too long, keep only enough to show
 * that it is. */
static int
ack_lines(struct ack_batch *batch, struct mq_buf *input, struct mq_error *e)
{
	struct mq_bytes rest = mq_buf_bytes(input);

	while (memchr(rest.data + batch->searched, '\n',
		   rest.size - batch->searched) != NULL) {
		batch->searched = 0;
		batch->number++;
		if (add_line(batch, mq_lines_split_one(&rest, '\n'), e) == -1)
			return -1;
	}
	if (rest.size < input->size)
		mq_buf_drop(input, input->size - rest.size);
	batch->searched = input->size = (size_t)mq_min(input->size,
	    line_limit(mq_buf_bytes(input)));
	return ack_batch(batch, e);
}

/* Read more of standard input, waking for a flush that is due or a stop signal.
 * Returns 0 at end of input, otherwise 1, or -1 on error. */
static int
read_more(struct mq *mq, int stop_fd, struct mq_buf *input, struct mq_error *e)
{
	struct pollfd fds[] = { { .fd = STDIN_FILENO, .events = POLLIN },
		{ .fd = stop_fd, .events = POLLIN } };
	const int64_t flush_us = mq == NULL ? MQ_NEVER : mq_flush_due(mq);
	uint8_t *const room = mq_buf_room(input, READ_BYTES);
	ssize_t n;

	if (room == NULL)
		return mq_buf_check(input, e);
	if (mq_poll(fds, MQ_COUNT(fds), flush_us) == -1)
		return mq_fail(e, errno, "wait for standard input");
	if (mq_clock_steady_us() >= flush_us && mq_flush(mq, e) == -1)
		return -1;
	if (fds[0].revents == 0)
		return 1;
	if ((n = read(STDIN_FILENO, room, READ_BYTES)) == -1)
		return errno == EINTR || errno == EAGAIN ?
		    1 :
		    mq_fail(e, errno, "read standard input");
	if (n == 0)
		*room = '\n'; /* supply a missing last newline */
	input->size += n == 0 ? 1 : (size_t)n;
	return n > 0;
}

static int
ack_input(struct ack_batch *batch, int stop_fd, struct mq_error *e)
{
	struct mq_buf input = { 0 };
	int rc = 1;

	batch->place = "line";
	while (rc == 1 && !mq_stop_requested())
		if ((rc = read_more(batch->receipts->mq, stop_fd, &input, e)) !=
			-1 &&
		    ack_lines(batch, &input, e) == -1)
			rc = -1;
	mq_buf_free(&input);
	return rc == -1 ? -1 : 0;
}

int
mq_receipts_ack(struct mq_receipts *receipts, struct mq_error *e)
{
	const struct mq_cli *const cli = receipts->cli;
	const int stop_fd = mq_stop_catch(e);
	struct ack_batch *batch;
	int rc;

	if (stop_fd == -1)
		return -1;
	if ((batch = calloc(1, sizeof(*batch))) == NULL)
		return mq_fail(e, errno, "read receipts");
	batch->receipts = receipts;
	if (cli->operand_count == 0 ||
	    (cli->operand_count == 1 && strcmp(cli->operands[0], "-") == 0))
		rc = ack_input(batch, stop_fd, e);
	else
		rc = ack_operands(batch, e);
	free(batch);
	return rc;
}
