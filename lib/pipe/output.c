/* The loop that fetches messages and writes them out. See output.h. */
#include <sys/epoll.h>

#include <errno.h>
#include <unistd.h>

#include "base/io.h"
#include "base/lines.h"
#include "cli/stop.h"
#include "pipe/output_internal.h"
#include "pipe/rule/detach.h"
#include "pipe/rule/detach_check.h"

/* When following, end a command's batch after this many bytes even if more
 * messages are waiting. */
#define BATCH_BYTES (64 * MQ_MIB)

int
mq_output_cancel_fd(int stop_fd, struct mq_error *e)
{
	struct epoll_event signal = { .events = EPOLLIN }, hangup = { 0 };
	int fd = epoll_create1(EPOLL_CLOEXEC);

	/* EPERM means that standard output is a file, with no reader to
	 * lose. */
	if (fd != -1 &&
	    ((stop_fd != -1 &&
		 epoll_ctl(fd, EPOLL_CTL_ADD, stop_fd, &signal) == -1) ||
		(epoll_ctl(fd, EPOLL_CTL_ADD, STDOUT_FILENO, &hangup) == -1 &&
		    errno != EPERM)))
		mq_close_fd(&fd);
	return fd == -1 ? mq_fail(e, errno, "watch standard output") : fd;
}

int
mq_output_prepare_pipeline(const struct mq_output_loop *loop,
    struct mq_error *e)
{
	const bool endless = loop->follow && loop->idle_us == MQ_NEVER &&
	    loop->left == UINT64_MAX;

	return mq_pipeline_may_outlast_us(endless) ? mq_detach_prepare(e) : 0;
}

static int
open_output(struct mq_output_loop *loop, struct mq_error *e)
{
	if (mq_output_open_sink(loop, STDOUT_FILENO, "standard output", e) ==
	    -1)
		return -1;
	if (!mq_sink_has_reader(&loop->sink))
		return 0;
	loop->rule = (struct mq_pipe_rule){ &loop->sink, loop->settle_us,
		loop->follow, .handover = &loop->handover };
	return loop->handover.printed.size > 0 ?
	    mq_pipe_rule_take_over(&loop->rule, e) :
	    0;
}

static int
put_text(struct mq_output_loop *loop, struct mq_bytes text, struct mq_bytes end,
    size_t last_size, struct mq_error *e)
{
	return mq_follows_pipe_rule(loop) ?
	    mq_pipe_rule_put(&loop->rule, text, end, last_size, e) :
	    mq_sink_put(&loop->sink, text, end, last_size, e);
}

/* Return how many more messages may be written before -m or --batch is
 * reached. */
static uint64_t
messages_allowed(const struct mq_output_loop *loop)
{
	return mq_min(loop->left, loop->batch_max - loop->in_batch);
}

static int
count_delivered(struct mq_output_loop *loop, uint64_t count, struct mq_error *e)
{
	loop->left -= count;
	loop->last_message_us = 0;
	if (loop->command == NULL)
		return 0;
	loop->in_batch += count;
	if (loop->in_batch == loop->batch_max ||
	    (loop->follow && loop->sink.taken >= BATCH_BYTES))
		return mq_output_end_command(loop, 0, e);
	return 0;
}

static bool
should_continue(const struct mq_output_loop *loop)
{
	return loop->left > 0 && !loop->refused && !mq_stop_requested();
}

/* Must we track how far each queue has been printed? Yes if an earlier mq-tail
 * has handed over to us, or if we might hand over (rule/handover.h). */
static bool
tracks_printed(const struct mq_output_loop *loop)
{
	return loop->handover.printed.size > 0 ||
	    (mq_follows_pipe_rule(loop) && mq_can_detach());
}

/* Returns 1, and records the message as output, if an earlier mq-tail has
 * already printed it. */
static int
skip_if_printed(struct mq_output_loop *loop, uint32_t source,
    const struct mq_message *message, struct mq_error *e)
{
	if (!tracks_printed(loop))
		return 0;
	if (mq_handover_offset(&loop->handover, source) == NULL &&
	    mq_handover_identify(&loop->handover, source, message, e) == -1)
		return -1;
	if (message->offset >= *mq_handover_offset(&loop->handover, source))
		return 0;
	mq_output_offsets_add(&loop->offsets, loop->sink.taken, source,
	    message->offset + 1);
	return 1;
}

static void
record_printed(const struct mq_output_loop *loop, uint32_t source,
    uint64_t next_offset)
{
	if (tracks_printed(loop))
		*mq_handover_offset(&loop->handover, source) = next_offset;
}

static size_t
last_line_size(struct mq_bytes lines, uint8_t delimiter)
{
	const uint8_t *const before = memrchr(lines.data, delimiter,
	    lines.size - 1);

	return before == NULL ? lines.size :
				(size_t)(lines.data + lines.size - before - 1);
}

/* Split the lines to write next off *rest, which holds *count lines, and set
 * *count to the number split off. The pipe rule gets no more than it has room
 * for. It gets the last line separately, because it may write the last two one
 * at a time. */
static struct mq_bytes
split_off_lines(const struct mq_output_loop *loop, struct mq_bytes *rest,
    uint8_t delimiter, uint64_t *count)
{
	struct mq_bytes lines = *rest;

	if (*count > messages_allowed(loop)) {
		*count = messages_allowed(loop);
		lines = mq_lines_split(&lines, delimiter, count);
	}
	if (mq_follows_pipe_rule(loop) && *count > 1) {
		const uint64_t room = mq_pipe_rule_room(&loop->rule);

		lines.size -= last_line_size(lines, delimiter);
		--*count;
		if (room < lines.size) {
			struct mq_bytes beyond = { lines.data + room - 1,
				lines.size - room + 1 };

			(void)mq_lines_split_one(&beyond, delimiter);
			lines.size -= beyond.size;
			*count = mq_lines_count(lines, delimiter);
		}
	}
	*rest = mq_bytes_at(rest->data + lines.size, rest->size - lines.size);
	return lines;
}

/* Write a batch as ready-made lines. Returns 1 if all were written, 0 if we
 * stopped early, and -1 on error. */
static int
put_lines(struct mq_output_loop *loop, const struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_bytes rest = batch->lines;

	for (uint64_t offset = batch->first_offset; rest.size > 0;) {
		uint64_t count = batch->next_offset - offset;
		struct mq_bytes lines;
		size_t last_size;

		if (!should_continue(loop))
			return 0;
		if (mq_output_start_command(loop, e) == -1)
			return -1;
		lines = split_off_lines(loop, &rest, batch->delimiter, &count);
		last_size = last_line_size(lines, batch->delimiter);
		offset += count;
		if (mq_follows_pipe_rule(loop) && count > 1)
			mq_output_offsets_add(&loop->offsets,
			    loop->sink.taken + lines.size - last_size,
			    batch->source, offset - 1);
		if (loop->commits != MQ_COMMIT_NEVER)
			mq_output_offsets_add(&loop->offsets,
			    loop->sink.taken + lines.size, batch->source,
			    offset);
		if (put_text(loop, lines, mq_bytes_of(""), last_size, e) == -1)
			return -1;
		record_printed(loop, batch->source, offset);
		if (count_delivered(loop, count, e) == -1)
			return -1;
	}
	return 1;
}

static int
put_message(struct mq_output_loop *loop, uint32_t source,
    const struct mq_message *message, struct mq_error *e)
{
	struct mq_bytes text, end;
	int more;

	if (loop->commits == MQ_COMMIT_FIRST)
		mq_output_offsets_add(&loop->offsets, loop->sink.taken, source,
		    message->offset + 1);
	do {
		if ((more = mq_output_format(&loop->output, message, &text,
			 &end, e)) == -1 ||
		    put_text(loop, text, end, text.size + end.size, e) == -1)
			return -1;
	} while (more);
	record_printed(loop, source, message->offset + 1);
	if (loop->commits == MQ_COMMIT_PROVEN)
		mq_output_offsets_add(&loop->offsets, loop->sink.taken, source,
		    message->offset + 1);
	return 0;
}

/* Format and write a batch one message at a time. Returns 1 if all were
 * written, 0 if we stopped early, and -1 on error. */
static int
put_messages(struct mq_output_loop *loop, const struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_message message;
	int rc;

	while (should_continue(loop)) {
		if ((rc = mq_next(loop->consumer, &message, e)) != 1)
			return rc == 0 ? 1 : -1;
		if ((rc = skip_if_printed(loop, batch->source, &message, e)) ==
		    -1)
			return -1;
		if (rc == 1)
			continue;
		if (mq_output_start_command(loop, e) == -1 ||
		    put_message(loop, batch->source, &message, e) == -1 ||
		    count_delivered(loop, 1, e) == -1)
			return -1;
	}
	return 0;
}

/* Can the batch be written as it is, without formatting each message? While
 * printed offsets are tracked, a queue's first batch cannot, because only a
 * parsed message names its topic and queue. */
static bool
can_put_lines(const struct mq_output_loop *loop, const struct mq_batch *batch)
{
	const uint64_t *const printed = mq_handover_offset(&loop->handover,
	    batch->source);

	return batch->lines.data != NULL &&
	    (loop->fetch != NULL ||
		mq_output_is_verbatim(&loop->output, batch->delimiter)) &&
	    (!tracks_printed(loop) ||
		(printed != NULL && *printed <= batch->first_offset));
}

static int
put_batch(struct mq_output_loop *loop, const struct mq_batch *batch,
    struct mq_error *e)
{
	const int rc = can_put_lines(loop, batch) ?
	    put_lines(loop, batch, e) :
	    put_messages(loop, batch, e);

	/* Messages that -t, -k or -H left out are done once all before them
	 * are. */
	if (rc == 1 && loop->commits != MQ_COMMIT_NEVER && !loop->refused)
		mq_output_offsets_add(&loop->offsets, loop->sink.taken,
		    batch->source, batch->next_offset);
	if (rc == -1)
		return -1;
	return loop->commits == MQ_COMMIT_PROVEN && !loop->refused ?
	    mq_output_do_due_work(loop, e) :
	    0;
}

/* Write all buffered output. Under the pipe rule, sets *again_us to when to
 * call this again. */
static int
pause_output(struct mq_output_loop *loop, int64_t *again_us, struct mq_error *e)
{
	return mq_follows_pipe_rule(loop) ?
	    mq_pipe_rule_pause(&loop->rule, again_us, e) :
	    mq_sink_write_until(&loop->sink, loop->sink.taken, e);
}

/* Having caught up, wait for more messages. Returns 1 to fetch again, 0 to
 * stop, and -1 on error. */
static int
wait_for_messages(struct mq_output_loop *loop, struct mq_error *e)
{
	int64_t deadline_us = MQ_NEVER;
	int cancelled;

	if (loop->command != NULL ? mq_output_end_command(loop, 0, e) == -1 :
				    pause_output(loop, &deadline_us, e) == -1 ||
		    mq_output_do_due_work(loop, e) == -1)
		return -1;
	if (loop->refused)
		return 0;
	if (loop->idle_us != MQ_NEVER) {
		const int64_t now_us = mq_clock_steady_us();

		if (loop->last_message_us == 0)
			loop->last_message_us = now_us;
		else if (now_us >= loop->last_message_us + loop->idle_us)
			return 0;
		deadline_us = mq_sooner(deadline_us,
		    loop->last_message_us + loop->idle_us);
	}
	if (loop->uncommitted)
		deadline_us = mq_sooner(deadline_us, loop->commit_us);
	cancelled = mq_wait(loop->consumer,
	    mq_sooner(deadline_us, mq_flush_due(loop->mq)), e);
	if (cancelled != 1 || mq_stop_requested())
		return cancelled == -1 ? -1 : 1;
	return mq_fail(e, EPIPE, "write standard output");
}

/* Finish the output and make the last commit. rc and *e give the result of the
 * loop so far. */
static int
end_output(struct mq_output_loop *loop, int rc, struct mq_error *e)
{
	struct mq_error later;

	if (rc == 0 && mq_stop_requested() && mq_follows_pipe_rule(loop))
		rc = mq_fail(e, EINTR, "deliver");
	if (rc == 0)
		rc = mq_follows_pipe_rule(loop) ?
		    mq_pipe_rule_finish(&loop->rule, e) :
		    mq_sink_finish(&loop->sink, e);
	if (rc == -1 && e->code == EINTR) {
		if (mq_follows_pipe_rule(loop))
			mq_pipe_rule_stop(&loop->rule);
		rc = 0;
	}
	mq_sink_close(&loop->sink);
	/* After a failed write, a file may have lost earlier writes too, so do
	 * not commit. */
	if (loop->commits == MQ_COMMIT_NEVER ||
	    (rc == -1 && !mq_follows_pipe_rule(loop) && e->code != EPIPE))
		return rc;
	if (mq_output_mark_done(loop, mq_output_proven(loop), &later) == 0 &&
	    mq_output_commit(loop, &later) == 0)
		return rc;
	if (rc == 0 || e->code == EPIPE)
		*e = later;
	return -1;
}

int
mq_output_run(struct mq_output_loop *loop, struct mq_error *e)
{
	struct mq_error reading = { 0 };
	int rc = 1;

	if (loop->command == NULL && open_output(loop, e) == -1)
		return -1;
	while (rc == 1 && should_continue(loop)) {
		struct mq_batch batch;
		struct mq_error fault;

		rc = loop->fetch != NULL ?
		    loop->fetch(loop->fetch_arg, &batch, &fault) :
		    mq_fetch(loop->consumer, &batch, &fault);
		if (rc == MQ_BATCH_ENDS)
			rc = mq_output_end_command(loop, 0, e) == -1 ? -1 : 1;
		else if (rc == 1)
			rc = put_batch(loop, &batch, e) == -1 ? -1 : 1;
		else if (rc == 0 && !mq_consumer_finished(loop->consumer))
			rc = wait_for_messages(loop, e);
		else if (rc == -1)
			reading = fault;
	}
	loop->ending = true;
	/* Messages read before an error in the store are still delivered,
	 * unless the error is ESTALE: their queues then belong to another
	 * member. */
	if (reading.code == ESTALE)
		*e = reading;
	rc = rc == -1 && (reading.status == 0 || reading.code == ESTALE) ? -1 :
									   0;
	rc = loop->command != NULL ? mq_output_end_command(loop, rc, e) :
				     end_output(loop, rc, e);
	mq_output_offsets_free(&loop->offsets);
	mq_pipe_rule_free(&loop->rule);
	if (reading.status != 0) {
		*e = reading;
		return -1;
	}
	return rc == -1 ? -1 : loop->status;
}
