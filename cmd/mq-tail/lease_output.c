#include "lease_output.h"

#include <sys/syscall.h>

#include <errno.h>
#include <unistd.h>

#include "base/io.h"
#include "cli/diagnostics.h"
#include "cli/stop.h"
#include "pipe/rule/detach.h"
#include "pipe/rule/pipeline.h"
#include "pipe/sink.h"
#include "renewal.h"

#define BATCH_MAX 4096
#define QUICK_US (20 * MQ_MS)  /* for a batch to be written and read */
#define WIRING_US (20 * MQ_MS) /* for a shell to start a pipeline's stages */

struct run {
	const struct mq_handout *handout;
	struct mq_sink sink;
	struct mq_renewal renewal;
	uint64_t taken;
	uint64_t batch_size;
	int64_t quiet_since_us; /* 0 while there are messages */

	const struct mq_job *jobs;
	size_t job_count;
	size_t formatted;	  /* of the jobs */
	uint64_t ends[BATCH_MAX]; /* of those, in the sink's stream */
};

/* How many of the last jobs have not wholly left the pipe. */
static size_t
count_unread(const struct run *run)
{
	size_t read = run->formatted;

	while (read > 0 && run->ends[read - 1] > run->sink.drained)
		read--;
	return run->job_count - read;
}

static int64_t
next_due(const struct run *run)
{
	return mq_sooner(mq_flush_due(run->handout->mq),
	    mq_renewal_due(&run->renewal, count_unread(run)));
}

/* Renew and flush, if that is due.  It is also the sink's hook. */
static int
keep_up(void *arg, struct mq_error *e)
{
	struct run *const run = arg;
	struct mq *const mq = run->handout->mq;
	const int64_t now_us = mq_clock_steady_us();

	if (now_us >= run->renewal.due_us &&
	    now_us >= mq_renewal_due(&run->renewal, count_unread(run)) &&
	    mq_renewal_run(&run->renewal, count_unread(run), e) == -1)
		return -1;
	return now_us >= mq_flush_due(mq) ? mq_flush(mq, e) : 0;
}

static int
put_job(struct run *run, const struct mq_job *job, struct mq_error *e)
{
	struct mq_message message = job->message;
	char receipt[MQ_RECEIPT_SIZE];
	struct mq_bytes text, end;
	int more;

	mq_receipt_format(&job->lease, receipt);
	message.receipt = receipt;
	do {
		if ((more = mq_output_format(run->handout->output, &message,
			 &text, &end, e)) == -1 ||
		    mq_sink_put(&run->sink, text, end, text.size + end.size,
			e) == -1)
			return -1;
	} while (more);
	return 0;
}

/* Write the jobs, wait until they are read, and size the next batch by how long
 * that took. */
static int
put_jobs(struct run *run, struct mq_error *e)
{
	const int64_t start_us = mq_clock_steady_us();
	const uint64_t count = run->job_count;
	int64_t spent_us;

	for (run->formatted = 0; run->formatted < count; run->formatted++) {
		if (put_job(run, &run->jobs[run->formatted], e) == -1)
			return -1;
		run->ends[run->formatted] = run->sink.taken;
	}
	if (mq_sink_finish(&run->sink, e) == -1)
		return -1;
	spent_us = mq_clock_steady_us() - start_us;
	run->batch_size = spent_us <= QUICK_US ?
	    mq_min(mq_max(run->batch_size, 2 * count), BATCH_MAX) :
	    mq_max(count * QUICK_US / (uint64_t)spent_us, 1);
	return 0;
}

/* After put_jobs failed with the code.  What lies in a pipe may yet be worked
 * on, unless its reader has gone. */
static int
give_back(struct run *run, int code, struct mq_error *e)
{
	const uint64_t reached = code == EPIPE &&
		run->sink.kind == MQ_SINK_PIPE ?
	    run->sink.drained :
	    run->sink.written;
	struct mq_buf outcomes = { 0 };
	int rc;

	for (size_t i = 0; i < run->job_count; i++) {
		const struct mq_outcome outcome = { .lease = run->jobs[i].lease,
			.verdict = MQ_RETURN };

		if (i >= run->formatted || run->ends[i] > reached)
			mq_buf_add(&outcomes, &outcome, sizeof(outcome));
	}
	if ((rc = mq_buf_check(&outcomes, e)) == 0 && outcomes.size > 0)
		rc = mq_settle(run->handout->mq,
		    MQ_BUF_ITEMS(&outcomes, struct mq_outcome),
		    MQ_BUF_COUNT(&outcomes, struct mq_outcome),
		    run->handout->flush, e);
	mq_buf_free(&outcomes);
	return rc;
}

/* Returns 1 if it has handed out a batch, or 0 if there is none for now. */
static int
hand_out_batch(struct run *run, struct mq_error *e)
{
	const struct mq_handout *const h = run->handout;
	const size_t wanted = (size_t)mq_min(run->batch_size,
	    h->max - run->taken);
	const int64_t taken_us = mq_clock_steady_us();
	const int count = mq_take_jobs(h->consumer, wanted, wanted, &run->jobs,
	    e);
	struct mq_error later;

	if (count <= 0)
		return count;
	if (run->taken == 0 && !mq_output_shows_receipt(h->output))
		mq_report("this output has no receipts, so nothing can be "
			  "acknowledged; use -j, or {receipt} in -F");
	run->job_count = (size_t)count;
	run->taken += run->job_count;
	run->quiet_since_us = 0;
	/* A file has no reader that could be on its way to them. */
	if (run->sink.kind != MQ_SINK_FILE)
		mq_renewal_add(&run->renewal, run->jobs, run->job_count,
		    taken_us);
	if (put_jobs(run, e) == 0)
		return 1;
	/* A signal or a reader's going is no error, and must not hide one. */
	if (give_back(run, e->code, &later) == -1 &&
	    (e->code == EINTR || e->code == EPIPE))
		*e = later;
	return -1;
}

/* Having caught up, wait for more.  Returns 1 if that is worth looking for. */
static int
rest(struct run *run, struct mq_error *e)
{
	const struct mq_handout *const h = run->handout;
	const int64_t now_us = mq_clock_steady_us();
	int64_t deadline_us = MQ_NEVER;
	int cancelled;

	run->batch_size = 1; /* any reader is quick while it is idle */
	if (run->quiet_since_us == 0)
		run->quiet_since_us = now_us;
	if (h->idle_us != MQ_NEVER &&
	    mq_consumer_supply(h->consumer) != MQ_MORE &&
	    now_us >= (deadline_us = run->quiet_since_us + h->idle_us))
		return 0;
	if (keep_up(run, e) == -1 ||
	    (cancelled = mq_wait(h->consumer,
		 mq_sooner(deadline_us, next_due(run)), e)) == -1)
		return -1;
	if (cancelled && !mq_stop_requested())
		return mq_fail(e, EPIPE, "write standard output");
	return 1;
}

/* Renew until the process exits, or until no lease is left to renew. */
static int
renew_during(struct run *run, pid_t pid, struct mq_error *e)
{
	struct pollfd process = { (int)syscall(SYS_pidfd_open, pid, 0),
		.events = POLLIN };
	int rc = 0;

	while (rc == 0 && process.fd != -1 && process.revents == 0 &&
	    !mq_stop_requested() &&
	    mq_renewal_due(&run->renewal, 0) != MQ_NEVER)
		rc = mq_poll(&process, 1,
			 mq_sooner(next_due(run),
			     mq_clock_steady_us() + MQ_SECOND)) == -1 ?
		    mq_fail(e, errno, "wait for the pipeline") :
		    keep_up(run, e);
	mq_close_fd(&process.fd);
	return rc;
}

/* Are the readers of our output known, and will they see its end if we close
 * it? Without /proc they are not, and the leases just run. */
static bool
find_stages(struct mq_pipeline *pipeline)
{
	const int64_t deadline_us = mq_clock_steady_us() + WIRING_US;
	struct mq_error ignored;

	while (mq_pipeline_sample(pipeline, &ignored) != -1 &&
	    mq_stage_count(pipeline) > 0) {
		const struct mq_stage *const first = mq_stage_at(pipeline, 0);
		const int64_t now_us = mq_clock_steady_us();

		if (!pipeline->unsettled || now_us >= deadline_us)
			return first->kind == MQ_STAGE_ORDINARY &&
			    !first->shared;
		(void)mq_poll(NULL, 0, now_us + MQ_MS); /* at worst, no pause */
	}
	return false;
}

/* All is written, but later stages of a pipeline may have much of it in their
 * buffers.  The shell waits for those stages anyway, so waiting here delays
 * nothing.  That is not so if one of our ancestors reads or holds the pipe. */
static int
renew_for_pipeline(struct run *run, struct mq_error *e)
{
	struct mq_pipeline pipeline = { 0 };
	int rc = 0;

	if (run->sink.kind == MQ_SINK_PIPE &&
	    mq_renewal_due(&run->renewal, 0) != MQ_NEVER &&
	    find_stages(&pipeline)) {
		rc = mq_close_inherited(&mq_stage_at(&pipeline, 0)->write_end,
		    e);
		for (size_t i = 0; rc == 0 && i < mq_process_count(&pipeline);
		     i++) {
			const struct mq_stage_process *const p =
			    mq_process_at(&pipeline, i);
			const struct mq_stage *const stage =
			    mq_stage_at(&pipeline, p->stage);

			if (p->reads && stage->kind == MQ_STAGE_ORDINARY &&
			    !stage->shared &&
			    mq_stage_matters(&pipeline, p->stage))
				rc = renew_during(run, p->proc.pid, e);
		}
	}
	mq_pipeline_free(&pipeline);
	return rc;
}

int
mq_hand_out(const struct mq_handout *h, struct mq_error *e)
{
	struct run run = { .handout = h,
		.sink = { STDOUT_FILENO, "standard output", .proving = true,
		    .stoppable = true, .hook = keep_up, .arg = &run },
		.renewal = { h->mq, h->lease_us, .flush = h->flush },
		.batch_size = 1 };
	int rc = mq_sink_open(&run.sink, e) == -1 ? -1 : 1;

	while (rc == 1 && run.taken < h->max && !mq_stop_requested())
		if ((rc = hand_out_batch(&run, e)) == 0 &&
		    !mq_consumer_finished(h->consumer))
			rc = rest(&run, e);
	mq_sink_close(&run.sink);
	if (rc != -1 && !mq_stop_requested())
		rc = renew_for_pipeline(&run, e);
	mq_renewal_free(&run.renewal);
	return rc == -1 && e->code != EINTR ? -1 : 0;
}
