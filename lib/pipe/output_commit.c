/* What the output loop does between writes: commit, flush, and tell the group
 * that this member is alive.
 *
 * When writing to a pipe, we commit only what the pipe rule has proven
 * (rule/pipe_rule.h). We do so every COMMIT_US, sooner while the proven output
 * is growing fast, and at the end. */
#include <sys/stat.h>

#include <errno.h>
#include <unistd.h>

#include "base/io.h"
#include "pipe/output_internal.h"

/* The interval between commits, which bounds what a kill causes to be delivered
 * again. It is longer for a file, which is synced before each commit. */
#define COMMIT_US (50 * MQ_MS)
#define FILE_COMMIT_US MQ_SECOND

uint64_t
mq_output_proven(const struct mq_output_loop *loop)
{
	return mq_follows_pipe_rule(loop) ? loop->rule.proven :
					    loop->sink.written;
}

int
mq_output_mark_done(struct mq_output_loop *loop, uint64_t proven,
    struct mq_error *e)
{
	const int rc = mq_output_offsets_mark_done(&loop->offsets, proven,
	    loop->consumer, e);

	loop->uncommitted |= rc == 1;
	return rc == -1 ? -1 : 0;
}

/* If standard output is a file, sync it before a commit, whether we or the
 * command wrote it. Otherwise a power cut could lose output that the cursor has
 * passed. */
static int
sync_output(struct mq_error *e)
{
	struct stat st;

	/* EINVAL means a file with nothing to sync, such as those in /proc. */
	if (fstat(STDOUT_FILENO, &st) == -1 ||
	    (S_ISREG(st.st_mode) && fdatasync(STDOUT_FILENO) == -1 &&
		errno != EINVAL))
		return mq_fail(e, errno, "flush standard output");
	return 0;
}

static int
store_cursors(struct mq_output_loop *loop, struct mq_error *e)
{
	if (loop->from_filter != NULL)
		return mq_producer_commit(loop->from_filter->producer,
		    loop->consumer, e);
	if (loop->commits == MQ_COMMIT_PROVEN && sync_output(e) == -1)
		return -1;
	return mq_commit(loop->consumer, e);
}

int
mq_output_commit(struct mq_output_loop *loop, struct mq_error *e)
{
	/* Commit at the end even if nothing was delivered: the consumer may
	 * have skipped expired messages. */
	if (!loop->uncommitted)
		return loop->ending ? mq_commit(loop->consumer, e) : 0;
	if (store_cursors(loop, e) == -1)
		return -1;
	loop->uncommitted = false;
	loop->committed_bytes = loop->rule.proven;
	loop->commit_us = mq_clock_steady_us() +
	    (loop->sink.kind == MQ_SINK_FILE ? FILE_COMMIT_US : COMMIT_US);
	return 0;
}

/* Tell the group that we are alive, unless the pipeline has work and is making
 * no progress. A command is never considered stuck: we wait for it however long
 * it takes. */
static void
report_alive(struct mq_output_loop *loop)
{
	const struct mq_sink *const sink = &loop->sink;
	const uint64_t progress = sink->tracks_reader ?
	    sink->drained + loop->rule.progress :
	    sink->written;

	if (loop->command != NULL || progress != loop->progress ||
	    (sink->drained == sink->written && !loop->rule.held_up))
		mq_alive(loop->consumer);
	loop->progress = progress;
}

bool
mq_output_is_filtering(const struct mq_output_loop *loop)
{
	return loop->from_filter != NULL && loop->child.pid != 0 &&
	    loop->child.output != -1;
}

/* Read what the filter has printed. It may be blocked writing, and read no more
 * input until we do. */
static int
read_filter(struct mq_output_loop *loop, struct mq_error *e)
{
	const int ended = mq_output_is_filtering(loop) ?
	    mq_input_step(loop->from_filter, e) :
	    0;

	if (ended == 1)
		mq_close_fd(&loop->child.output);
	return ended == -1 ? -1 : 0;
}

/* Has the proven output grown by an eighth since the last commit? Then commit
 * early. The pipe rule's first rounds take less than COMMIT_US together, and a
 * kill should repeat only the last of them. */
static bool
is_proven_growing_fast(const struct mq_output_loop *loop)
{
	return mq_follows_pipe_rule(loop) &&
	    loop->rule.proven >
	    loop->committed_bytes + loop->committed_bytes / 8;
}

int
mq_output_do_due_work(void *arg, struct mq_error *e)
{
	struct mq_output_loop *const loop = arg;
	const bool by_sink = loop->commits == MQ_COMMIT_PROVEN &&
	    loop->command == NULL;
	int64_t now_us;

	if (loop->commits == MQ_COMMIT_NEVER)
		return 0;
	report_alive(loop);
	if (read_filter(loop, e) == -1 ||
	    mq_output_mark_done(loop,
		by_sink ? mq_output_proven(loop) : UINT64_MAX, e) == -1)
		return -1;
	if (mq_follows_pipe_rule(loop))
		mq_output_offsets_thin(&loop->offsets, loop->rule.round_start,
		    loop->sink.written);
	now_us = mq_clock_steady_us();
	if ((by_sink ?
		    now_us >= loop->commit_us || is_proven_growing_fast(loop) :
		    loop->commits == MQ_COMMIT_FIRST) &&
	    mq_output_commit(loop, e) == -1)
		return -1;
	return now_us >= mq_flush_due(loop->mq) ? mq_flush(loop->mq, e) : 0;
}

int
mq_output_open_sink(struct mq_output_loop *loop, int fd, const char *name,
    struct mq_error *e)
{
	loop->sink = (struct mq_sink){ fd, name,
		.tracks_reader = loop->commits == MQ_COMMIT_PROVEN,
		.stoppable = loop->command == NULL,
		.keeps_calling_hook = loop->command != NULL &&
		    loop->commits != MQ_COMMIT_NEVER,
		.wake_fd = loop->from_filter != NULL ? &loop->child.output :
						       NULL,
		.hook = mq_output_do_due_work, .arg = loop };
	return mq_sink_open(&loop->sink, e);
}
