/* What a delivery does between its writes: commit, flush and show life. */
#include <sys/stat.h>

#include <errno.h>
#include <unistd.h>

#include "base/io.h"
#include "pipe/output_internal.h"

/* What a kill can cause to be delivered again.  A file is flushed each time,
 * so that is done less often. */
#define COMMIT_US (50 * MQ_MS)
#define FILE_COMMIT_US MQ_SECOND

uint64_t
mq_delivery_proven(const struct mq_delivery *d)
{
	return mq_follows_pipe_rule(d) ? d->rule.proven : d->sink.written;
}

int
mq_delivery_retire(struct mq_delivery *d, uint64_t proven, struct mq_error *e)
{
	const int rc = mq_marks_retire(&d->marks, proven, d->consumer, e);

	d->uncommitted |= rc == 1;
	return rc == -1 ? -1 : 0;
}

/* A file must not lose what the cursor has passed, whether we wrote it or the
 * command did. */
static int
secure_output(struct mq_error *e)
{
	struct stat st;

	/* EINVAL: a file such as those in /proc, which has nothing to flush. */
	if (fstat(STDOUT_FILENO, &st) == -1 ||
	    (S_ISREG(st.st_mode) && fdatasync(STDOUT_FILENO) == -1 &&
		errno != EINVAL))
		return mq_fail(e, errno, "flush standard output");
	return 0;
}

static int
store_cursors(struct mq_delivery *d, struct mq_error *e)
{
	if (d->feed != NULL)
		return mq_producer_commit(d->feed->producer, d->consumer, e);
	if (d->commits == MQ_COMMIT_PROVEN && secure_output(e) == -1)
		return -1;
	return mq_commit(d->consumer, e);
}

int
mq_delivery_commit(struct mq_delivery *d, struct mq_error *e)
{
	/* The consumer may still have passed expired messages by itself. */
	if (!d->uncommitted)
		return d->ending ? mq_commit(d->consumer, e) : 0;
	if (store_cursors(d, e) == -1)
		return -1;
	d->uncommitted = false;
	d->committed_bytes = d->rule.proven;
	d->commit_us = mq_clock_steady_us() +
	    (d->sink.kind == MQ_SINK_FILE ? FILE_COMMIT_US : COMMIT_US);
	return 0;
}

/* Only a pipeline that has work and does not get on with it is stuck.  A
 * command never is: it is ours to wait for, however long it takes. */
static void
show_life(struct mq_delivery *d)
{
	const struct mq_sink *const sink = &d->sink;
	const uint64_t progress = sink->proving ?
	    sink->drained + d->rule.progress :
	    sink->written;

	if (d->command != NULL || progress != d->progress ||
	    (sink->drained == sink->written && !d->rule.held_up))
		mq_alive(d->consumer);
	d->progress = progress;
}

bool
mq_delivery_is_filtering(const struct mq_delivery *d)
{
	return d->feed != NULL && d->child.pid != 0 && d->child.output != -1;
}

/* A filter may not read on until what it has printed is taken. */
static int
read_filter(struct mq_delivery *d, struct mq_error *e)
{
	const int ended = mq_delivery_is_filtering(d) ?
	    mq_feed_step(d->feed, e) :
	    0;

	if (ended == 1)
		mq_close_fd(&d->child.output);
	return ended == -1 ? -1 : 0;
}

/* The pipe rule's first rounds take less than COMMIT_US between them, and a
 * kill should repeat only the last of them. */
static bool
is_growing(const struct mq_delivery *d)
{
	return mq_follows_pipe_rule(d) &&
	    d->rule.proven > d->committed_bytes + d->committed_bytes / 8;
}

int
mq_delivery_keep_up(void *arg, struct mq_error *e)
{
	struct mq_delivery *const d = arg;
	const bool by_sink = d->commits == MQ_COMMIT_PROVEN &&
	    d->command == NULL;
	int64_t now_us;

	if (d->commits == MQ_COMMIT_NEVER)
		return 0;
	show_life(d);
	if (read_filter(d, e) == -1 ||
	    mq_delivery_retire(d, by_sink ? mq_delivery_proven(d) : UINT64_MAX,
		e) == -1)
		return -1;
	if (mq_follows_pipe_rule(d))
		mq_marks_thin(&d->marks, d->rule.round_start, d->sink.written);
	now_us = mq_clock_steady_us();
	if ((by_sink ? now_us >= d->commit_us || is_growing(d) :
		       d->commits == MQ_COMMIT_FIRST) &&
	    mq_delivery_commit(d, e) == -1)
		return -1;
	return now_us >= mq_flush_due(d->mq) ? mq_flush(d->mq, e) : 0;
}

int
mq_delivery_open_sink(struct mq_delivery *d, int fd, const char *name,
    struct mq_error *e)
{
	d->sink = (struct mq_sink){ fd, name,
		.proving = d->commits == MQ_COMMIT_PROVEN,
		.stoppable = d->command == NULL,
		.restless = d->command != NULL && d->commits != MQ_COMMIT_NEVER,
		.wake_fd = d->feed != NULL ? &d->child.output : NULL,
		.hook = mq_delivery_keep_up, .arg = d };
	return mq_sink_open(&d->sink, e);
}
