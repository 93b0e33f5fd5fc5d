/* Running a delivery's command, once for each batch. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/io.h"
#include "cli/diagnostics.h"
#include "pipe/output_internal.h"

/* How often the group hears that a command is still running. */
#define ALIVE_US (200 * MQ_MS)

static int
begin_filter(struct mq_delivery *d, struct mq_error *e)
{
	(void)snprintf(d->output_name, sizeof(d->output_name), "output of %s",
	    d->command[0]);
	mq_feed_begin(d->feed, d->child.output, d->output_name);
	if (fcntl(d->child.output, F_SETFL, O_NONBLOCK) == -1)
		return mq_fail(e, errno, "read %s", d->output_name);
	return 0;
}

static int
drain_filter(struct mq_delivery *d, struct mq_error *e)
{
	mq_close_fd(&d->child.input);
	while (mq_delivery_is_filtering(d)) {
		struct pollfd output = { .fd = d->child.output,
			.events = POLLIN };

		if (mq_poll(&output, 1, mq_clock_steady_us() + ALIVE_US) == -1)
			return mq_fail(e, errno, "wait for %s", d->output_name);
		if (mq_delivery_keep_up(d, e) == -1)
			return -1;
	}
	return 0;
}

int
mq_delivery_start_command(struct mq_delivery *d, struct mq_error *e)
{
	if (d->command == NULL || d->child.pid != 0)
		return 0;
	d->in_batch = 0;
	if (mq_delivery_retire(d, UINT64_MAX, e) == -1 ||
	    mq_child_start(&d->child, d->command,
		d->feed != NULL ? MQ_CHILD_BOTH : MQ_CHILD_INPUT, e) == -1 ||
	    mq_delivery_open_sink(d, d->child.input, "to the command", e) == -1)
		return -1;
	return d->feed != NULL ? begin_filter(d, e) : 0;
}

static int
await_command(struct mq_delivery *d, struct mq_error *e)
{
	while (d->commits != MQ_COMMIT_NEVER &&
	    !mq_child_ends_by(&d->child, mq_clock_steady_us() + ALIVE_US))
		mq_alive(d->consumer);
	return mq_child_wait(&d->child, e);
}

int
mq_delivery_end_command(struct mq_delivery *d, int rc, struct mq_error *e)
{
	struct mq_error later;

	if (d->child.pid != 0) {
		if (rc == 0)
			rc = mq_sink_finish(&d->sink, e);
		/* A filter that stopped reading must not die of SIGPIPE. */
		if (d->feed != NULL && (rc == 0 || e->code == EPIPE) &&
		    drain_filter(d, e) == -1)
			rc = -1;
		mq_sink_close(&d->sink);
		d->status = await_command(d, rc == -1 ? &later : e);
		d->refused = rc == -1 || d->status != 0;
		if (d->status == -1 || (rc == -1 && e->code != EPIPE))
			return -1;
		if (rc == -1 && d->status == 0 && d->feed != NULL)
			return mq_refuse(e, EX_DATAERR,
			    "%s did not read all of its input, so the batch is "
			    "not stored; to skip the rest, follow it with "
			    "cat >/dev/null",
			    d->command[0]);
		if (rc == -1 && d->status == 0 &&
		    d->commits == MQ_COMMIT_PROVEN)
			mq_reportf(
			    "%s did not read all of its input, so none of "
			    "that is committed",
			    d->command[0]);
		rc = 0;
	}
	if (rc == -1 || d->refused)
		return rc;
	if (mq_delivery_retire(d, UINT64_MAX, e) == -1 ||
	    mq_delivery_commit(d, e) == -1)
		return -1;
	return mq_flush(d->mq, e); /* the next may run for long */
}
