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
/* A batch should be written and read within this. */
#define QUICK_US (20 * MQ_MS)
#define PIPELINE_START_US (20 * MQ_MS) /* for a shell to start the stages */

struct run {
	const struct mq_lease_output *options;
	struct mq_sink sink;
	struct mq_renewal renewal;
	uint64_t leased;
	uint64_t batch_size;
	int64_t quiet_since_us; /* 0 while there are messages */

	const struct mq_job *jobs;
	size_t job_count;
	size_t formatted;	  /* jobs given to the sink so far */
	uint64_t ends[BATCH_MAX]; /* where each ends in the sink's stream */
};

/* Return how many jobs at the end of the batch are not yet completely read. */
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
	return mq_sooner(mq_flush_due(run->options->mq),
	    mq_renewal_due(&run->renewal, count_unread(run)));
}

/* Also serves as the sink's hook, so that leases are renewed during a long
 * write. */
static int
renew_and_flush_if_due(void *arg, struct mq_error *e)
{
	struct run *const run = arg;
	struct mq *const mq = run->options->mq;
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
		if ((more = mq_output_format(run->options->output, &message,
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

/* After put_jobs failed with code, return to the group the jobs that cannot
 * reach the reader. Those in a pipe may still be worked on, unless its reader
 * has gone. */
static int
return_undelivered(struct run *run, int code, struct mq_error *e)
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
		rc = mq_acknowledge(run->options->mq,
		    MQ_BUF_ITEMS(&outcomes, struct mq_outcome),
		    MQ_BUF_COUNT(&outcomes, struct mq_outcome),
		    run->options->flush, e);
	mq_buf_free(&outcomes);
	return rc;
}

/* Returns 1 if it printed a batch, 0 if no message is available, and -1 on
 * error. */
static int
lease_and_print_batch(struct run *run, struct mq_error *e)
{
	const struct mq_lease_output *const options = run->options;
	const size_t wanted = (size_t)mq_min(run->batch_size,
	    options->max - run->leased);
	const int64_t leased_us = mq_clock_steady_us();
	const int count = mq_lease_jobs(options->consumer, wanted, wanted,
	    &run->jobs, e);
	struct mq_error later;

	if (count <= 0)
		return count;
	if (run->leased == 0 && !mq_output_shows_receipt(options->output))
		mq_report("this output has no receipts, so nothing can be "
			  "acknowledged; use -j, or {receipt} in -F");
	run->job_count = (size_t)count;
	run->leased += run->job_count;
	run->quiet_since_us = 0;
	/* Leases are renewed until the reader reaches them, and a file has no
	 * reader. */
	if (run->sink.kind != MQ_SINK_FILE)
		mq_renewal_add(&run->renewal, run->jobs, run->job_count,
		    leased_us);
	if (put_jobs(run, e) == 0)
		return 1;
	/* A stop signal or a lost reader is not reported as an error, so it
	 * must not hide a real one. */
	if (return_undelivered(run, e->code, &later) == -1 &&
	    (e->code == EINTR || e->code == EPIPE))
		*e = later;
	return -1;
}

/* Having caught up, wait for more messages. Returns 1 to lease again, 0 to
 * stop, and -1 on error. */
static int
wait_for_messages(struct run *run, struct mq_error *e)
{
	const struct mq_lease_output *const options = run->options;
	const int64_t now_us = mq_clock_steady_us();
	int64_t deadline_us = MQ_NEVER;
	int cancelled;

	run->batch_size = 1; /* an idle reader looks fast even if it is slow */
	if (run->quiet_since_us == 0)
		run->quiet_since_us = now_us;
	if (options->idle_us != MQ_NEVER &&
	    mq_consumer_fetch_state(options->consumer) != MQ_MORE &&
	    now_us >= (deadline_us = run->quiet_since_us + options->idle_us))
		return 0;
	if (renew_and_flush_if_due(run, e) == -1 ||
	    (cancelled = mq_wait(options->consumer,
		 mq_sooner(deadline_us, next_due(run)), e)) == -1)
		return -1;
	if (cancelled && !mq_stop_requested())
		return mq_fail(e, EPIPE, "write standard output");
	return 1;
}

/* Keep renewing leases until process pid exits, or none is left to renew. */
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
		    renew_and_flush_if_due(run, e);
	mq_close_fd(&process.fd);
	return rc;
}

/* Find the readers of our output. Returns true if they are known, and will see
 * end of file when we close it. Without /proc it returns false, and the leases
 * are left to expire. */
static bool
find_stages(struct mq_pipeline *pipeline)
{
	const int64_t deadline_us = mq_clock_steady_us() + PIPELINE_START_US;
	struct mq_error ignored;

	while (mq_pipeline_sample(pipeline, &ignored) != -1 &&
	    mq_stage_count(pipeline) > 0) {
		const struct mq_stage *const first = mq_stage_at(pipeline, 0);
		const int64_t now_us = mq_clock_steady_us();

		if (!pipeline->unsettled || now_us >= deadline_us)
			return first->kind == MQ_STAGE_ORDINARY &&
			    !first->shared;
		/* A failure only skips the pause. */
		(void)mq_poll(NULL, 0, now_us + MQ_MS);
	}
	return false;
}

/* Everything is written, but later stages of a pipeline may still have much of
 * it buffered, so keep renewing until they exit. The shell waits for those
 * stages anyway, so this delays nothing. It would if one of our ancestors reads
 * or holds the pipe, so those stages are not waited for. */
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
mq_lease_output_run(const struct mq_lease_output *options, struct mq_error *e)
{
	struct run run = { .options = options,
		.sink = { STDOUT_FILENO, "standard output",
		    .tracks_reader = true, .stoppable = true,
		    .hook = renew_and_flush_if_due, .arg = &run },
		.renewal = { options->mq, options->lease_us,
		    .flush = options->flush },
		.batch_size = 1 };
	int rc = mq_sink_open(&run.sink, e) == -1 ? -1 : 1;

	while (rc == 1 && run.leased < options->max && !mq_stop_requested())
		if ((rc = lease_and_print_batch(&run, e)) == 0 &&
		    !mq_consumer_finished(options->consumer))
			rc = wait_for_messages(&run, e);
	mq_sink_close(&run.sink);
	if (rc != -1 && !mq_stop_requested())
		rc = renew_for_pipeline(&run, e);
	mq_renewal_free(&run.renewal);
	return rc == -1 && e->code != EINTR ? -1 : 0;
}
