/* Read the input, and decide when a batch is ready to send. See input.h. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/diagnostics.h"
#include "cli/stop.h"
#include "pipe/input_internal.h"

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

int
mq_input_await(struct mq_input *input, int fd, short events,
    int64_t deadline_us, struct mq_error *e)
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
		last = memrchr(room, mq_input_terminator(input), (size_t)n);
	/* A CSV row may end in CR alone. Only store_rows can tell whether it
	 * does. */
	if (last == NULL && mq_input_reads_rows(input))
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
	    input->buffer.size - input->whole <=
		mq_input_longest_allowed(input)) {
		const bool holding = input->whole > 0 || input->unsent > 0;
		int ready;

		if (holding && is_trickling(input) && input->linger_us == 0)
			return 1;
		if (!holding)
			input->send_by_us = MQ_NEVER;
		else if (input->send_by_us == MQ_NEVER)
			input->send_by_us = mq_clock_steady_us() +
			    input->linger_us;
		if ((ready = mq_input_await(input, input->fd, POLLIN,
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

static int
read_and_store_all(struct mq_input *input, struct mq_error *e)
{
	while (!input->ended && !mq_stop_requested() &&
	    input->buffer.size <= mq_input_longest_allowed(input)) {
		struct mq_error reading;
		const int paused = read_batch(input, &reading);

		if (mq_input_store_whole(input, e) == -1 ||
		    (paused != 0 && mq_input_send(input, e) == -1))
			return -1;
		if (paused == -1) {
			*e = reading;
			return -1;
		}
	}
	if (input->ended || !mq_stop_requested()) {
		if (mq_input_store_rest(input, e) == -1)
			return -1;
	} else if (input->buffer.size > 0) {
		mq_reportf(
		    "%s: stopped within a message; its %zu bytes are not "
		    "stored",
		    input->name, input->buffer.size);
	}
	return mq_input_send(input, e);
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
	if (mq_input_store_whole(input, e) == -1)
		return -1;
	if (!input->ended &&
	    input->buffer.size <= mq_input_longest_allowed(input))
		return 0;
	return mq_input_store_rest(input, e) == -1 ||
		mq_input_send(input, e) == -1 ?
	    -1 :
	    1;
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
