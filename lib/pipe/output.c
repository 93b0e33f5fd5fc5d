#include <sys/epoll.h>

#include <errno.h>
#include <unistd.h>

#include "base/io.h"
#include "base/lines.h"
#include "cli/stop.h"
#include "pipe/output_internal.h"
#include "pipe/rule/detach.h"

/* When following, a command's batch ends here even if the input does not. */
#define BATCH_BYTES (64 * MQ_MIB)

int
mq_delivery_cancel_fd(int stop_fd, struct mq_error *e)
{
	struct epoll_event signal = { .events = EPOLLIN }, hangup = { 0 };
	int fd = epoll_create1(EPOLL_CLOEXEC);

	/* EPERM: it is a file, which has no reader to lose. */
	if (fd != -1 &&
	    ((stop_fd != -1 &&
		 epoll_ctl(fd, EPOLL_CTL_ADD, stop_fd, &signal) == -1) ||
		(epoll_ctl(fd, EPOLL_CTL_ADD, STDOUT_FILENO, &hangup) == -1 &&
		    errno != EPERM)))
		mq_close_fd(&fd);
	return fd == -1 ? mq_fail(e, errno, "watch standard output") : fd;
}

int
mq_delivery_prepare_pipeline(const struct mq_delivery *d, struct mq_error *e)
{
	const bool endless = d->follow && d->idle_us == MQ_NEVER &&
	    d->left == UINT64_MAX;

	return mq_pipeline_may_outlast_us(endless) ? mq_detach_prepare(e) : 0;
}

static int
open_output(struct mq_delivery *d, struct mq_error *e)
{
	if (mq_delivery_open_sink(d, STDOUT_FILENO, "standard output", e) == -1)
		return -1;
	if (!mq_sink_has_reader(&d->sink))
		return 0;
	d->rule = (struct mq_pipe_rule){ &d->sink, d->settle_us, d->follow,
		.handover = &d->handover };
	return d->handover.printed.size > 0 ?
	    mq_pipe_rule_take_over(&d->rule, e) :
	    0;
}

static int
put(struct mq_delivery *d, struct mq_bytes text, struct mq_bytes end,
    size_t last_size, struct mq_error *e)
{
	return mq_follows_pipe_rule(d) ?
	    mq_pipe_rule_put(&d->rule, text, end, last_size, e) :
	    mq_sink_put(&d->sink, text, end, last_size, e);
}

/* How many more messages may go out before something else has to happen. */
static uint64_t
allowance(const struct mq_delivery *d)
{
	return mq_min(d->left, d->batch_max - d->in_batch);
}

static int
count_out(struct mq_delivery *d, uint64_t count, struct mq_error *e)
{
	d->left -= count;
	d->last_message_us = 0;
	if (d->command == NULL)
		return 0;
	d->in_batch += count;
	if (d->in_batch == d->batch_max ||
	    (d->follow && d->sink.taken >= BATCH_BYTES))
		return mq_delivery_end_command(d, 0, e);
	return 0;
}

static bool
goes_on(const struct mq_delivery *d)
{
	return d->left > 0 && !d->refused && !mq_stop_requested();
}

/* Has an earlier mq-tail handed over, or might this one? */
static bool
tracks_printed(const struct mq_delivery *d)
{
	return d->handover.printed.size > 0 ||
	    (mq_follows_pipe_rule(d) && mq_can_detach());
}

/* Returns 1 if an earlier mq-tail has printed the message. */
static int
skip_if_printed(struct mq_delivery *d, uint32_t source,
    const struct mq_message *message, struct mq_error *e)
{
	if (!tracks_printed(d))
		return 0;
	if (mq_handover_offset(&d->handover, source) == NULL &&
	    mq_handover_identify(&d->handover, source, message, e) == -1)
		return -1;
	if (message->offset >= *mq_handover_offset(&d->handover, source))
		return 0;
	mq_marks_add(&d->marks, d->sink.taken, source, message->offset + 1);
	return 1;
}

static void
note_printed(const struct mq_delivery *d, uint32_t source, uint64_t next_offset)
{
	if (tracks_printed(d))
		*mq_handover_offset(&d->handover, source) = next_offset;
}

static size_t
last_line_size(struct mq_bytes lines, uint8_t delimiter)
{
	const uint8_t *const before = memrchr(lines.data, delimiter,
	    lines.size - 1);

	return before == NULL ? lines.size :
				(size_t)(lines.data + lines.size - before - 1);
}

/* Take the lines that may go out next off *rest, which has *count of them, and
 * set *count to how many were taken.  The pipe rule gets no more than it has
 * room for.  It gets the last line apart, as it may want the last two to go
 * singly. */
static struct mq_bytes
take_lines(const struct mq_delivery *d, struct mq_bytes *rest,
    uint8_t delimiter, uint64_t *count)
{
	struct mq_bytes lines = *rest;

	if (*count > allowance(d)) {
		*count = allowance(d);
		lines = mq_lines_take(&lines, delimiter, count);
	}
	if (mq_follows_pipe_rule(d) && *count > 1) {
		const uint64_t room = mq_pipe_rule_room(&d->rule);

		lines.size -= last_line_size(lines, delimiter);
		--*count;
		if (room < lines.size) {
			struct mq_bytes beyond = { lines.data + room - 1,
				lines.size - room + 1 };

			(void)mq_lines_take_one(&beyond, delimiter);
			lines.size -= beyond.size;
			*count = mq_lines_count(lines, delimiter);
		}
	}
	*rest = mq_bytes_at(rest->data + lines.size, rest->size - lines.size);
	return lines;
}

/* Returns 1 if all of the batch went out. */
static int
put_lines(struct mq_delivery *d, const struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_bytes rest = batch->lines;

	for (uint64_t offset = batch->first_offset; rest.size > 0;) {
		uint64_t count = batch->next_offset - offset;
		struct mq_bytes lines;
		size_t last_size;

		if (!goes_on(d))
			return 0;
		if (mq_delivery_start_command(d, e) == -1)
			return -1;
		lines = take_lines(d, &rest, batch->delimiter, &count);
		last_size = last_line_size(lines, batch->delimiter);
		offset += count;
		if (mq_follows_pipe_rule(d) && count > 1)
			mq_marks_add(&d->marks,
			    d->sink.taken + lines.size - last_size,
			    batch->source, offset - 1);
		if (d->commits != MQ_COMMIT_NEVER)
			mq_marks_add(&d->marks, d->sink.taken + lines.size,
			    batch->source, offset);
		if (put(d, lines, mq_bytes_of(""), last_size, e) == -1)
			return -1;
		note_printed(d, batch->source, offset);
		if (count_out(d, count, e) == -1)
			return -1;
	}
	return 1;
}

static int
put_message(struct mq_delivery *d, uint32_t source,
    const struct mq_message *message, struct mq_error *e)
{
	struct mq_bytes text, end;
	int more;

	if (d->commits == MQ_COMMIT_FIRST)
		mq_marks_add(&d->marks, d->sink.taken, source,
		    message->offset + 1);
	do {
		if ((more = mq_output_format(&d->output, message, &text, &end,
			 e)) == -1 ||
		    put(d, text, end, text.size + end.size, e) == -1)
			return -1;
	} while (more);
	note_printed(d, source, message->offset + 1);
	if (d->commits == MQ_COMMIT_PROVEN)
		mq_marks_add(&d->marks, d->sink.taken, source,
		    message->offset + 1);
	return 0;
}

/* Returns 1 if all of the batch went out. */
static int
put_messages(struct mq_delivery *d, const struct mq_batch *batch,
    struct mq_error *e)
{
	struct mq_message message;
	int rc;

	while (goes_on(d)) {
		if ((rc = mq_next(d->consumer, &message, e)) != 1)
			return rc == 0 ? 1 : -1;
		if ((rc = skip_if_printed(d, batch->source, &message, e)) == -1)
			return -1;
		if (rc == 1)
			continue;
		if (mq_delivery_start_command(d, e) == -1 ||
		    put_message(d, batch->source, &message, e) == -1 ||
		    count_out(d, 1, e) == -1)
			return -1;
	}
	return 0;
}

/* Lines do not name their queue, as a message does. */
static bool
can_put_lines(const struct mq_delivery *d, const struct mq_batch *batch)
{
	const uint64_t *const printed = mq_handover_offset(&d->handover,
	    batch->source);

	return batch->lines.data != NULL &&
	    (d->fetch != NULL ||
		mq_output_is_verbatim(&d->output, batch->delimiter)) &&
	    (!tracks_printed(d) ||
		(printed != NULL && *printed <= batch->first_offset));
}

static int
put_batch(struct mq_delivery *d, const struct mq_batch *batch,
    struct mq_error *e)
{
	const int rc = can_put_lines(d, batch) ? put_lines(d, batch, e) :
						 put_messages(d, batch, e);

	/* What the filter left out is done once all before it is. */
	if (rc == 1 && d->commits != MQ_COMMIT_NEVER && !d->refused)
		mq_marks_add(&d->marks, d->sink.taken, batch->source,
		    batch->next_offset);
	if (rc == -1)
		return -1;
	return d->commits == MQ_COMMIT_PROVEN && !d->refused ?
	    mq_delivery_keep_up(d, e) :
	    0;
}

/* Write all that is in hand.  *again_us is when to call this again. */
static int
pause_output(struct mq_delivery *d, int64_t *again_us, struct mq_error *e)
{
	return mq_follows_pipe_rule(d) ?
	    mq_pipe_rule_pause(&d->rule, again_us, e) :
	    mq_sink_write_until(&d->sink, d->sink.taken, e);
}

/* Having caught up, wait for more.  Returns 1 if that is worth looking for. */
static int
rest(struct mq_delivery *d, struct mq_error *e)
{
	int64_t deadline_us = MQ_NEVER;
	int cancelled;

	if (d->command != NULL ? mq_delivery_end_command(d, 0, e) == -1 :
				 pause_output(d, &deadline_us, e) == -1 ||
		    mq_delivery_keep_up(d, e) == -1)
		return -1;
	if (d->refused)
		return 0;
	if (d->idle_us != MQ_NEVER) {
		const int64_t now_us = mq_clock_steady_us();

		if (d->last_message_us == 0)
			d->last_message_us = now_us;
		else if (now_us >= d->last_message_us + d->idle_us)
			return 0;
		deadline_us = mq_sooner(deadline_us,
		    d->last_message_us + d->idle_us);
	}
	if (d->uncommitted)
		deadline_us = mq_sooner(deadline_us, d->commit_us);
	cancelled = mq_wait(d->consumer,
	    mq_sooner(deadline_us, mq_flush_due(d->mq)), e);
	if (cancelled != 1 || mq_stop_requested())
		return cancelled == -1 ? -1 : 1;
	return mq_fail(e, EPIPE, "write standard output");
}

/* Bring the output to its end, as rc and *e allow, and commit for the last
 * time. */
static int
end_output(struct mq_delivery *d, int rc, struct mq_error *e)
{
	struct mq_error later;

	if (rc == 0 && mq_stop_requested() && mq_follows_pipe_rule(d))
		rc = mq_fail(e, EINTR, "deliver");
	if (rc == 0)
		rc = mq_follows_pipe_rule(d) ?
		    mq_pipe_rule_finish(&d->rule, e) :
		    mq_sink_finish(&d->sink, e);
	if (rc == -1 && e->code == EINTR) {
		if (mq_follows_pipe_rule(d))
			mq_pipe_rule_stop(&d->rule);
		rc = 0;
	}
	mq_sink_close(&d->sink);
	/* A file that failed may have lost what was written before. */
	if (d->commits == MQ_COMMIT_NEVER ||
	    (rc == -1 && !mq_follows_pipe_rule(d) && e->code != EPIPE))
		return rc;
	if (mq_delivery_retire(d, mq_delivery_proven(d), &later) == 0 &&
	    mq_delivery_commit(d, &later) == 0)
		return rc;
	if (rc == 0 || e->code == EPIPE)
		*e = later;
	return -1;
}

int
mq_deliver(struct mq_delivery *d, struct mq_error *e)
{
	struct mq_error reading = { 0 };
	int rc = 1;

	if (d->command == NULL && open_output(d, e) == -1)
		return -1;
	while (rc == 1 && goes_on(d)) {
		struct mq_batch batch;
		struct mq_error fault;

		rc = d->fetch != NULL ? d->fetch(d->fetch_arg, &batch, &fault) :
					mq_fetch(d->consumer, &batch, &fault);
		if (rc == MQ_BATCH_ENDS)
			rc = mq_delivery_end_command(d, 0, e) == -1 ? -1 : 1;
		else if (rc == 1)
			rc = put_batch(d, &batch, e) == -1 ? -1 : 1;
		else if (rc == 0 && !mq_consumer_finished(d->consumer))
			rc = rest(d, e);
		else if (rc == -1)
			reading = fault;
	}
	d->ending = true;
	/* What was read before a fault in the store is still delivered, but not
	 * what has become another member's. */
	if (reading.code == ESTALE)
		*e = reading;
	rc = rc == -1 && (reading.status == 0 || reading.code == ESTALE) ? -1 :
									   0;
	rc = d->command != NULL ? mq_delivery_end_command(d, rc, e) :
				  end_output(d, rc, e);
	mq_marks_free(&d->marks);
	mq_pipe_rule_free(&d->rule);
	if (reading.status != 0) {
		*e = reading;
		return -1;
	}
	return rc == -1 ? -1 : d->status;
}
