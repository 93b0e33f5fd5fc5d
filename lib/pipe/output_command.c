/* Run the command of mq-tail or mq-pipe, once for each batch of messages. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/io.h"
#include "cli/diagnostics.h"
#include "pipe/output_internal.h"

/* How often to tell the group that we are alive while the command runs. */
#define ALIVE_US (200 * MQ_MS)

static int
begin_filter(struct mq_output_loop *loop, struct mq_error *e)
{
	(void)snprintf(loop->output_name, sizeof(loop->output_name),
	    "output of %s", loop->command[0]);
	mq_input_begin(loop->from_filter, loop->child.output,
	    loop->output_name);
	if (fcntl(loop->child.output, F_SETFL, O_NONBLOCK) == -1)
		return mq_fail(e, errno, "read %s", loop->output_name);
	return 0;
}

static int
drain_filter(struct mq_output_loop *loop, struct mq_error *e)
{
	mq_close_fd(&loop->child.input);
	while (mq_output_is_filtering(loop)) {
		struct pollfd output = { .fd = loop->child.output,
			.events = POLLIN };

		if (mq_poll(&output, 1, mq_clock_steady_us() + ALIVE_US) == -1)
			return mq_fail(e, errno, "wait for %s",
			    loop->output_name);
		if (mq_output_do_due_work(loop, e) == -1)
			return -1;
	}
	return 0;
}

int
mq_output_start_command(struct mq_output_loop *loop, struct mq_error *e)
{
	if (loop->command == NULL || loop->child.pid != 0)
		return 0;
	loop->in_batch = 0;
	if (mq_output_mark_done(loop, UINT64_MAX, e) == -1 ||
	    mq_child_start(&loop->child, loop->command,
		loop->from_filter != NULL ? MQ_CHILD_BOTH : MQ_CHILD_INPUT,
		e) == -1 ||
	    mq_output_open_sink(loop, loop->child.input, "to the command", e) ==
		-1)
		return -1;
	return loop->from_filter != NULL ? begin_filter(loop, e) : 0;
}

static int
await_command(struct mq_output_loop *loop, struct mq_error *e)
{
	while (loop->commits != MQ_COMMIT_NEVER &&
	    !mq_child_ends_by(&loop->child, mq_clock_steady_us() + ALIVE_US))
		mq_alive(loop->consumer);
	return mq_child_wait(&loop->child, e);
}

int
mq_output_end_command(struct mq_output_loop *loop, int rc, struct mq_error *e)
{
	struct mq_error later;

	if (loop->child.pid != 0) {
		if (rc == 0)
			rc = mq_sink_finish(&loop->sink, e);
		/* Read the filter's output even if it stopped reading its
		 * input, so that it does not die of SIGPIPE. */
		if (loop->from_filter != NULL &&
		    (rc == 0 || e->code == EPIPE) &&
		    drain_filter(loop, e) == -1)
			rc = -1;
		mq_sink_close(&loop->sink);
		loop->status = await_command(loop, rc == -1 ? &later : e);
		loop->refused = rc == -1 || loop->status != 0;
		if (loop->status == -1 || (rc == -1 && e->code != EPIPE))
			return -1;
		if (rc == -1 && loop->status == 0 && loop->from_filter != NULL)
			return mq_refuse(e, EX_DATAERR,
			    "%s did not read all of its input, so the batch is "
			    "not stored; to skip the rest, follow it with "
			    "cat >/dev/null",
			    loop->command[0]);
		if (rc == -1 && loop->status == 0 &&
		    loop->commits == MQ_COMMIT_PROVEN)
			mq_reportf(
			    "%s did not read all of its input, so none of "
			    "that is committed",
			    loop->command[0]);
		rc = 0;
	}
	if (rc == -1 || loop->refused)
		return rc;
	if (mq_output_mark_done(loop, UINT64_MAX, e) == -1 ||
	    mq_output_commit(loop, e) == -1)
		return -1;
	return mq_flush(loop->mq, e); /* the next command may run for long */
}
