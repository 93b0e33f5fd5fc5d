/* One worker of the pool; see worker.h. When a process fails, its message gets
 * a verdict only after the process has ended, so that a retry never overlaps
 * the attempt before it. */
#include "worker.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/diagnostics.h"

#define UNSENT_MAX (512 * MQ_KIB) /* bytes that may wait for room in a pipe */

/* Waking us for each answer costs a coprocess as much as the answer itself. So
 * while it has plenty of work we nap instead of polling it, for a time within
 * these bounds. */
#define NAP_MIN_US 100
#define NAP_MAX_US MQ_MS

#define SILENCE_US (3 * MQ_SECOND)
/* How long a coprocess that closed a pipe has to exit. */
#define EXIT_US MQ_SECOND
#define PAUSE_MIN_US (10 * MQ_MS)
#define PAUSE_MAX_US (500 * MQ_MS)
#define QUOTED_BYTES 40 /* of an invalid answer, in the error */

size_t
mq_worker_load(const struct mq_worker *w)
{
	return MQ_BUF_COUNT(&w->tasks, struct mq_task) - w->done;
}

/* Return the first task that has no verdict yet. The others follow it. */
static struct mq_task *
next_task(const struct mq_worker *w)
{
	return MQ_BUF_ITEMS(&w->tasks, struct mq_task) + w->done;
}

static void
finish_task(struct mq_worker *w, enum mq_verdict verdict, const char *error)
{
	mq_ack_batch_add(&w->shared->acks, next_task(w), verdict, error);
	w->done++;
}

static void
return_rest(struct mq_worker *w)
{
	while (mq_worker_load(w) > 0)
		finish_task(w, MQ_RETURN, NULL);
}

size_t
mq_worker_room(const struct mq_worker *w, int64_t now_us)
{
	const struct mq_worker_shared *const shared = w->shared;
	const struct mq_coprocess *const co = &w->coprocess;
	const size_t load = mq_worker_load(w);
	const size_t window = shared->singles > 0 ? 1 : shared->window;

	if (w->process.pid == 0)
		return now_us >= w->resume_us ? window : 0;
	if (!shared->coprocess || w->process.ending || co->input == -1 ||
	    load >= window ||
	    (load > 0 && (w->alone || co->queued - co->sent > UNSENT_MAX)))
		return 0;
	return window - load;
}

/* Prepare for count more tasks. Finished tasks are dropped only once they are
 * half of the list, which keeps the cost of moving the rest low. */
static int
make_room(struct mq_worker *w, size_t count, int64_t now_us, struct mq_error *e)
{
	if (mq_worker_load(w) == 0)
		w->since_us = w->answered_us = now_us;
	if (w->done >= mq_worker_load(w)) {
		mq_buf_drop(&w->tasks, w->done * sizeof(struct mq_task));
		w->done = 0;
	}
	if (w->process.pid == 0) {
		w->cause[0] = '\0';
		w->broken = 0;
		w->timed_out = w->self_ended = w->by_word = w->by_id = false;
		w->resume_us = 0;
	}
	return mq_buf_room(&w->tasks, count * sizeof(struct mq_task)) == NULL ?
	    mq_buf_check(&w->tasks, e) :
	    0;
}

int
mq_worker_start_job(struct mq_worker *w, const struct mq_job *job,
    struct mq_error *e)
{
	struct mq_worker_shared *const shared = w->shared;
	struct mq_task task;

	if (mq_ack_batch_make_task(&shared->acks, job, &task, e) == -1 ||
	    make_room(w, 1, mq_clock_steady_us(), e) == -1 ||
	    mq_job_start(&w->process, &shared->command, &shared->environment,
		job, e) == -1) {
		mq_ack_batch_add(&shared->acks, &task, MQ_RETURN, NULL);
		return -1;
	}
	mq_buf_add(&w->tasks, &task, sizeof(task));
	return 0;
}

int
mq_worker_send(struct mq_worker *w, struct mq_prefetch *prefetch, size_t count,
    int64_t now_us, struct mq_error *e)
{
	struct mq_worker_shared *const shared = w->shared;
	struct mq_coprocess *const co = &w->coprocess;
	struct mq_task *const tasks = mq_prefetch_first(prefetch);
	const uint64_t start = tasks[0].start;
	const size_t size = (size_t)(tasks[count - 1].end - start);
	/* A retry on its last attempt runs alone: if it kills mq-work, it must
	 * not cost other messages their last attempt. Retries are leased
	 * singly, so count is 1. */
	const bool alone = tasks[0].lease.last && tasks[0].lease.attempt > 1;

	if (alone && mq_worker_load(w) > 0)
		return 0;
	if (make_room(w, count, now_us, e) == -1 ||
	    (w->process.pid == 0 &&
		mq_coprocess_start(co, &w->process, &shared->command,
		    shared->epoll_fd, e) == -1) ||
	    mq_coprocess_put(co,
		mq_bytes_at(prefetch->lines.data + start, size), e) == -1)
		return -1;
	for (size_t i = 0; i < count; i++) {
		tasks[i].start += co->queued - size - start;
		tasks[i].end += co->queued - size - start;
	}
	mq_buf_add(&w->tasks, tasks, count * sizeof(*tasks));
	prefetch->next += count;
	w->line_bytes = size / mq_max(count, 1);
	w->alone = alone;
	return (int)count;
}

static void
end_process(struct mq_worker *w, int64_t now_us)
{
	mq_process_end(&w->process, now_us + w->shared->grace_us);
	if (w->shared->coprocess)
		mq_coprocess_close(&w->coprocess);
}

/* Escape bytes into text, because a stored error must be UTF-8. */
static const char *
escaped(struct mq_buf *text, struct mq_bytes bytes)
{
	mq_buf_add_escaped(text, bytes);
	mq_buf_add(text, "", 1);
	return text->failed ? "?" : (const char *)text->data;
}

static void
reject_answer(struct mq_worker *w, struct mq_bytes line, const char *why,
    int64_t now_us)
{
	struct mq_buf text = { 0 };

	(void)snprintf(w->cause, sizeof(w->cause), "answered \"%s%s\", %s",
	    escaped(&text,
		mq_bytes_at(line.data, mq_min(line.size, QUOTED_BYTES))),
	    line.size > QUOTED_BYTES ? "..." : "", why);
	mq_buf_free(&text);
	w->broken = EX_DATAERR;
	end_process(w, now_us);
}

static void
accept_answer(struct mq_worker *w, const struct mq_coprocess_answer *answer)
{
	struct mq_buf text = { 0 };

	if (answer->verdict == MQ_ACK) {
		finish_task(w, MQ_ACK, NULL);
	} else if (answer->text.size == 0) {
		finish_task(w, answer->verdict,
		    answer->verdict == MQ_DEAD ? "answered dead" :
						 "answered retry");
	} else {
		finish_task(w, answer->verdict, escaped(&text, answer->text));
		mq_buf_free(&text);
	}
}

/* Move the task with this id ahead of the others, which keep their order.
 * Returns false if there is no such task. */
static bool
bring_forward(struct mq_worker *w, const struct mq_id *id)
{
	struct mq_task *const tasks = next_task(w);

	for (size_t i = 0; i < mq_worker_load(w); i++) {
		if (memcmp(&tasks[i].id, id, sizeof(*id)) == 0) {
			const struct mq_task found = tasks[i];

			memmove(tasks + 1, tasks, i * sizeof(*tasks));
			tasks[0] = found;
			return true;
		}
	}
	return false;
}

/* Find the task that an answer is for, and make it the next task. Returns NULL,
 * or a description of what is wrong with the answer. */
static const char *
match_answer(struct mq_worker *w, const struct mq_coprocess_answer *answer,
    bool valid)
{
	const bool json = w->shared->output.form == 'j';

	if (answer->has_id && !json)
		return "but an answer in JSON needs -j";
	if (answer->has_id && !valid)
		return "not an object with the message's \"id\" and a \"result\" of ok, retry or dead";
	if (answer->has_id)
		return bring_forward(w, &answer->id) ?
		    NULL :
		    "but no message with that id awaits an answer";
	if (mq_worker_load(w) == 0 || next_task(w)->end > w->coprocess.sent ||
	    (valid && next_task(w)->start >= w->coprocess.consumed))
		return "when no answer was due";
	if (!valid)
		return "not ok, retry or dead";
	return w->by_id && mq_worker_load(w) > 1 ?
	    "with no id, among answers with ids" :
	    NULL;
}

static void
process_answers(struct mq_worker *w, int64_t now_us)
{
	struct mq_worker_shared *const shared = w->shared;
	const uint64_t oldest = mq_worker_load(w) > 0 ? next_task(w)->start : 0;
	struct mq_coprocess_answer answer;
	size_t count = 0;
	int rc;

	while (!w->process.ending &&
	    (rc = mq_coprocess_next(&w->coprocess, &answer)) != 0) {
		const char *const problem = match_answer(w, &answer, rc == 1);

		if (problem != NULL) {
			reject_answer(w, answer.line, problem, now_us);
			break;
		}
		accept_answer(w, &answer);
		w->by_id |= answer.has_id;
		w->by_word |= !answer.has_id;
		count++;
	}
	if (count == 0)
		return;
	w->pace_ns = (uint64_t)(now_us - w->answered_us) * 1000 / count;
	w->answered_us = now_us;
	/* Answers to later messages do not postpone the oldest one's
	 * timeout. */
	if (mq_worker_load(w) == 0 || next_task(w)->start != oldest)
		w->since_us = now_us;
	w->pause_us = 0;
	shared->answered = true;
	shared->answers += count;
	shared->singles -= mq_min(shared->singles, count);
	mq_command_check_pass(&shared->check, &shared->acks);
}

static int
exchange_lines(struct mq_worker *w, int64_t now_us, struct mq_error *e)
{
	struct mq_coprocess *const co = &w->coprocess;
	const char *const hung_up = co->hung_up;

	/* Answers that the coprocess wrote before it died still count. */
	for (int more = 1; more == 1 && !w->process.ending &&
	     (co->readable || w->process.reaped);) {
		if ((more = mq_coprocess_receive(co, e)) == -1)
			return -1;
		process_answers(w, now_us);
	}
	if (mq_coprocess_send(co, e) == -1)
		return -1;
	if (co->hung_up != hung_up)
		w->since_us = now_us;
	return 0;
}

static int64_t
timeout_due(const struct mq_worker *w)
{
	if (w->shared->timeout_us == MQ_NEVER ||
	    (mq_worker_load(w) == 0 && !w->dismissed))
		return MQ_NEVER;
	return w->since_us + w->shared->timeout_us;
}

static int64_t
exit_due(const struct mq_worker *w)
{
	if (w->coprocess.hung_up == NULL ||
	    (mq_worker_load(w) == 0 && w->dismissed))
		return MQ_NEVER;
	return w->since_us + EXIT_US;
}

static int64_t
hint_due(const struct mq_worker *w)
{
	if (!w->shared->coprocess || w->shared->answered ||
	    mq_worker_load(w) == 0)
		return MQ_NEVER;
	return w->since_us + SILENCE_US;
}

int64_t
mq_worker_due(const struct mq_worker *w)
{
	if (w->process.pid == 0)
		return w->resume_us != 0 ? w->resume_us : MQ_NEVER;
	if (w->process.ending)
		return w->process.kill_us;
	return mq_sooner(timeout_due(w), mq_sooner(exit_due(w), hint_due(w)));
}

int64_t
mq_worker_nap(const struct mq_worker *w)
{
	const size_t load = mq_worker_load(w);
	uint64_t in_hand, nap_us;

	if (load == 0)
		return MQ_NEVER;
	if (!w->shared->coprocess || load == 1)
		return 0;
	in_hand = mq_min(load, MQ_COPROCESS_PIPE_BYTES / w->line_bytes);
	nap_us = mq_min(in_hand / 4 * w->pace_ns / 1000, NAP_MAX_US);
	return nap_us < NAP_MIN_US ? 0 : w->answered_us + (int64_t)nap_us;
}

static void
check_deadlines(struct mq_worker *w, int64_t now_us)
{
	char limit[MQ_UNITS_TEXT_SIZE];

	if (now_us >= hint_due(w)) {
		mq_reportf("%s has yet to answer; it must read a line at a "
			   "time, and flush its output after each answer",
		    w->shared->command.argv[0]);
		w->shared->answered = true;
	}
	if (now_us >= timeout_due(w)) {
		mq_duration_format(w->shared->timeout_us, limit);
		(void)snprintf(w->cause, sizeof(w->cause), "timed out after %s",
		    limit);
		w->timed_out = true;
		end_process(w, now_us);
	} else if (now_us >= exit_due(w)) {
		(void)snprintf(w->cause, sizeof(w->cause), "closed its %s",
		    w->coprocess.hung_up);
		end_process(w, now_us);
	}
}

/* The process has ended by itself. Set w->cause if that is a failure. */
static void
find_cause(struct mq_worker *w, int64_t now_us)
{
	const bool expected = !w->shared->coprocess ||
	    (w->dismissed && mq_worker_load(w) == 0);

	if (!expected || w->process.status != 0)
		mq_process_describe(&w->process, w->cause, sizeof(w->cause));
	w->self_ended = true;
	if (!w->shared->check.passed)
		w->broken = mq_command_check_diagnose(&w->shared->command,
		    &w->process);
	if (!expected)
		end_process(w, now_us); /* its children may still be reading */
}

static bool
reader_is_gone(void)
{
	struct pollfd output = { .fd = STDOUT_FILENO };

	return mq_poll(&output, 1, 0) == 1;
}

/* The next task has failed with w->cause. Retry it, or hold it if the command
 * itself may be broken. */
static int
fail_next_task(struct mq_worker *w, struct mq_error *e)
{
	struct mq_worker_shared *const shared = w->shared;

	if (w->broken == 0 || shared->check.passed) {
		finish_task(w, MQ_RETRY, w->cause);
		return 0;
	}
	mq_command_check_hold(&shared->check, &shared->acks, next_task(w),
	    w->cause);
	w->done++;
	return mq_command_check_count_failure(&shared->check, &shared->command,
	    w->broken, w->cause, e);
}

static int
finish_job(struct mq_worker *w, struct mq_error *e)
{
	if (w->cause[0] != '\0' && reader_is_gone()) {
		/* Our output has lost its reader. Every job would fail, so do
		 * not count the attempt. */
		finish_task(w, MQ_RETURN, NULL);
		return mq_fail(e, EPIPE, "write standard output");
	}
	if (w->broken == 0)
		mq_command_check_pass(&w->shared->check, &w->shared->acks);
	if (w->cause[0] != '\0')
		return fail_next_task(w, e);
	finish_task(w, MQ_ACK, NULL); /* dropped if the lease was lost */
	return 0;
}

/* Decide which message, if any, loses an attempt for a coprocess's failure. */
static int
assign_failure(struct mq_worker *w, struct mq_error *e)
{
	struct mq_worker_shared *const shared = w->shared;
	const size_t load = mq_worker_load(w);
	const bool unread = load > 0 && w->self_ended &&
	    next_task(w)->start >= w->coprocess.consumed;

	if (unread && !w->by_word && !w->by_id)
		return mq_command_check_count_failure(&shared->check,
		    &shared->command,
		    w->broken != 0 ? w->broken : EX_UNAVAILABLE, w->cause, e);
	/* A coprocess that answers by id may have been working on any of its
	 * messages. Send them again one at a time to find out which. */
	if (load > 1 && shared->output.form == 'j' && !w->by_word &&
	    !w->timed_out) {
		shared->singles += load;
	} else if (load > 0 && !unread) {
		shared->singles -= shared->singles > 0;
		return fail_next_task(w, e);
	}
	mq_reportf("%s: %s", shared->command.argv[0], w->cause);
	return 0;
}

static int
finish_coprocess(struct mq_worker *w, int64_t now_us, struct mq_error *e)
{
	const int rc = w->cause[0] != '\0' ? assign_failure(w, e) : 0;

	mq_coprocess_close(&w->coprocess);
	return_rest(w);
	w->shared->lost_process = true;
	w->resume_us = now_us + w->pause_us;
	w->pause_us = w->pause_us == 0 ?
	    PAUSE_MIN_US :
	    mq_sooner(2 * w->pause_us, PAUSE_MAX_US);
	return rc;
}

int
mq_worker_update(struct mq_worker *w, int64_t now_us, struct mq_error *e)
{
	struct mq_process *const process = &w->process;

	if (process->pid == 0) {
		if (now_us >= w->resume_us)
			w->resume_us = 0;
		return 0;
	}
	if (w->shared->coprocess && !process->ending &&
	    exchange_lines(w, now_us, e) == -1) {
		end_process(w, now_us);
		return -1;
	}
	if (!process->ending && process->reaped)
		find_cause(w, now_us);
	else if (!process->ending)
		check_deadlines(w, now_us);
	if (!mq_process_check_ended(process, now_us))
		return 0;
	*process = (struct mq_process){ 0 };
	return w->shared->coprocess ? finish_coprocess(w, now_us, e) :
				      finish_job(w, e);
}

void
mq_worker_renew(struct mq_worker *w)
{
	for (size_t i = 0; i < mq_worker_load(w); i++)
		mq_ack_batch_add(&w->shared->acks, &next_task(w)[i], MQ_EXTEND,
		    NULL);
}

void
mq_worker_check_leases(struct mq_worker *w, int64_t now_us)
{
	for (size_t i = 0; i < mq_worker_load(w) && !w->process.ending; i++)
		if (next_task(w)[i].lost)
			end_process(w, now_us);
}

void
mq_worker_dismiss(struct mq_worker *w, int64_t now_us)
{
	struct mq_coprocess *const co = &w->coprocess;

	if (!w->shared->coprocess || w->process.pid == 0 || w->dismissed ||
	    co->sent < co->queued)
		return;
	mq_coprocess_close_input(co);
	w->dismissed = true;
	if (mq_worker_load(w) == 0)
		w->since_us = now_us;
}

void
mq_worker_close(struct mq_worker *w)
{
	if (w->process.pid != 0) {
		mq_process_kill(&w->process);
		if (w->shared->coprocess)
			mq_coprocess_close(&w->coprocess);
	}
	return_rest(w);
	mq_buf_free(&w->tasks);
}
