/* mq_lease_jobs for a local store.  Each call leases from one queue, in one
 * unit, and the queues take turns.  An attempt is counted here, before the
 * worker sees the message, so a message that kills its worker runs out of
 * attempts like any other. */
#include <inttypes.h>

#include <bsd/stdlib.h>

#include "broker/consume/consumer.h"
#include "broker/lease/dead_letters.h"
#include "log/error_codes.h"
#include "store/reserve.h"

#define JOBS_MAX 8192
#define JOB_BYTES (512 * MQ_KIB)
#define DEAD_LETTERS_MAX 1024

/* For every 16 idle queues skipped to reach a busy one, lease from the busy one
 * once more before moving on. */
#define SKIPS_PER_EXTRA_TURN 16

/* A lease token has the member's id in its high bits, and the number of the
 * lease call in this many low bits. */
#define CALL_BITS (64 - MQ_MEMBER_ID_BITS)

static size_t
job_count(const struct mq_leasing *t)
{
	return MQ_BUF_COUNT(&t->jobs, struct mq_job);
}

static uint64_t
token_of(const struct mq_consumer *c)
{
	return mq_consumer_id(c) << CALL_BITS |
	    c->leasing.calls % (UINT64_C(1) << CALL_BITS);
}

static bool
is_due(const struct mq_lease_call *call, int64_t until_us)
{
	return until_us <= mq_sooner(call->now_us, call->t->cutoff_us);
}

/* Lease a message and add it to the jobs.  One that exceeds JOB_BYTES is the
 * last job of this call, and is not copied if it can stay in the frame of the
 * consumer's own reader. */
static void
add_job(struct mq_lease_call *call, const struct mq_message *message)
{
	struct mq_buf *const bytes = &call->t->bytes;
	const struct mq_consumer_options *const options = &call->c->options;
	struct mq_job job = { *message,
		{ options->group, call->queue_reader->queue.id.generation,
		    message->offset, call->lease.token, message->queue,
		    .last = call->lease.attempts >= options->attempts,
		    .attempt = call->lease.attempts } };
	const size_t size = bytes->size + mq_message_size(message);

	call->full = size > JOB_BYTES ||
	    (call->t->max_bytes > 0 && size >= call->t->max_bytes);
	if (!call->full || call->c->pool != NULL) {
		mq_message_add_parts(bytes, message);
		call->copied++;
	}
	job.message.attempt = call->lease.attempts;
	mq_buf_add(&call->t->jobs, &job, sizeof(job));
	call->lease.first = message->offset;
	call->lease.end = message->offset + 1;
	mq_inflight_update_add(&call->t->update, &call->lease);
}

/* Point the jobs at their copies, once the buffer has stopped growing. */
static void
point_at_copies(const struct mq_lease_call *call)
{
	const uint8_t *copy = call->t->bytes.data;

	for (size_t i = 0; i < call->copied; i++)
		mq_message_point_at(&MQ_BUF_ITEMS(&call->t->jobs,
					struct mq_job)[i]
					 .message,
		    &copy);
}

static bool
has_room(const struct mq_lease_call *call, size_t max)
{
	if (call->c->options.sharing == MQ_IN_ORDER)
		max = max > 0;
	return !call->full && job_count(call->t) < mq_min(max, JOBS_MAX) &&
	    call->dead_lettered < DEAD_LETTERS_MAX;
}

static void
mark_done(struct mq_lease_call *call, uint64_t first, uint64_t end)
{
	if (first < end)
		mq_inflight_update_add(&call->t->update,
		    &(struct mq_run){ first, end, .status = MQ_RUN_DONE });
}

static void
count_missed(struct mq_lease_call *call, uint64_t first, uint64_t end)
{
	end = mq_min(end, call->t->reader->queue_reader.state.first_offset);
	call->missed += end - mq_min(first, end);
}

/* Dead-letter a message that has no attempts left.  If the disk has no room for
 * the dead letter, leave the message as it is. */
static int
dead_letter(struct mq_lease_call *call, const struct mq_run *run,
    const struct mq_message *message, struct mq_error *e)
{
	if (mq_dead_letter_add(call->c->mq, call->c->options.group, message,
		run->attempts,
		run->status == MQ_RUN_LEASED ?
		    "the lease ended with no answer" :
		    "no attempt is left",
		&call->durability, e) == -1) {
		call->no_room = *e;
		return mq_is_disk_full(e) ? 0 : -1;
	}
	call->dead_lettered++;
	mark_done(call, message->offset, message->offset + 1);
	return 0;
}

static bool
awaits_room(const struct mq_lease_call *call, const struct mq_run *run)
{
	return call->no_room.status != 0 &&
	    run->attempts >= call->c->options.attempts;
}

/* Lease or dead-letter the messages of an in-flight range that is due.  Those
 * that have expired, or that the current filter rejects, are marked as done.
 * Returns 1 if the caller should go on to the next range. */
static int
lease_range(struct mq_lease_call *call, const struct mq_run *run,
    struct mq_error *e)
{
	const bool spent = run->attempts >= call->c->options.attempts;
	const size_t max = run->attempts == 0 ? call->max_new : call->max_again;
	uint64_t offset = run->first;
	int rc = 1;

	call->over_limit = !spent && max == 0;
	call->lease.attempts = run->attempts + 1;
	while (rc == 1 && !awaits_room(call, run) &&
	    has_room(call, spent ? JOBS_MAX : max)) {
		const uint64_t from = offset;
		struct mq_message message;

		if ((rc = mq_offset_reader_next(call->t->reader, &offset,
			 run->end, &message, e)) == -1)
			return -1;
		count_missed(call, from, offset);
		mark_done(call, from, offset - (uint64_t)rc);
		if (rc == 1 && !spent)
			add_job(call, &message);
		else if (rc == 1 && dead_letter(call, run, &message, e) == -1)
			return -1;
	}
	return offset == run->end || awaits_room(call, run);
}

/* Returns 1 if the range is leased by a member that has died.  Without this
 * check, an MQ_IN_ORDER queue would be blocked until that lease ran out. */
static int
holder_is_dead(const struct mq_lease_call *call, const struct mq_run *run,
    struct mq_error *e)
{
	const uint64_t holder = run->token >> CALL_BITS;
	int lives = 1;

	if (call->probing && run->status == MQ_RUN_LEASED &&
	    holder != mq_consumer_id(call->c))
		lives = mq_member_is_alive(&call->c->store->dir,
		    call->c->options.group, holder, NULL, e);
	return lives == -1 ? -1 : !lives;
}

/* Lease the messages that are due again.  Returns 1 if there were any.
 * Messages that were returned untried count as new, so one call does not mix
 * them with messages that have failed. */
static int
lease_due(struct mq_lease_call *call, struct mq_error *e)
{
	const struct mq_inflight *const inflight = &call->t->update.inflight;
	struct mq_items walk = mq_inflight_walk(&call->c->store->state,
	    inflight, 0);
	struct mq_run run;
	int rc = call->t->update.exists, any = 0;

	while (rc == 1 && (rc = mq_inflight_next_due(&walk, &run, e)) == 1) {
		if (!is_due(call, run.until_us) &&
		    (rc = holder_is_dead(call, &run, e)) != 1)
			break;
		if (job_count(call->t) > 0 &&
		    (run.attempts == 0) != (call->lease.attempts == 1))
			break;
		rc = lease_range(call, &run, e);
		any |= !awaits_room(call, &run);
	}
	return rc == -1 ? -1 : any;
}

static int
lease_new(struct mq_lease_call *call, struct mq_error *e)
{
	struct mq_inflight_update *const update = &call->t->update;
	const uint64_t end = mq_min(call->queue_reader->stop_offset,
	    call->t->reader->queue_reader.state.next_offset);
	struct mq_message message;
	int rc = 1;

	if (call->c->options.sharing == MQ_IN_ORDER && update->exists)
		return 0;
	count_missed(call, update->next_offset, end);
	call->over_limit = call->max_new == 0;
	call->lease.attempts = 1;
	while (has_room(call, call->max_new) &&
	    (rc = mq_offset_reader_next(call->t->reader, &update->next_offset,
		 end, &message, e)) == 1)
		add_job(call, &message);
	return rc == -1 ? -1 : 0;
}

static int
select_reader(const struct mq_lease_call *call, struct mq_error *e)
{
	struct mq_consumer *const c = call->c;
	const struct mq_queue queue = call->queue_reader->queue;
	struct mq_offset_reader *const reader = c->pool == NULL ?
	    &call->t->own_reader :
	    mq_read_pool_reader(c->pool, c->store, queue.id, c->options.group,
		e);

	if ((call->t->reader = reader) == NULL)
		return -1;
	reader->filter = &c->options.filter;
	reader->effort = 0;
	return mq_offset_reader_select(reader, queue, e);
}

int
mq_lease_stage(struct mq_store *store, void *arg, struct mq_error *e)
{
	const uint64_t start = store->unit.end;
	struct mq_lease_call *const call = arg;
	struct mq_consumer *const c = call->c;
	struct mq_leasing *const t = call->t;
	int rc;

	mq_buf_clear(&t->jobs);
	mq_buf_clear(&t->bytes);
	call->durability = c->durability;
	call->full = call->over_limit = false;
	call->dead_lettered = call->missed = call->copied = 0;
	call->now_us = mq_clock_wall_us();
	call->lease = (struct mq_run){ .status = MQ_RUN_LEASED,
		.until_us = call->now_us + c->options.lease_us,
		.token = token_of(c) };
	if (mq_consumer_check_log(c, e) == -1 ||
	    mq_member_confirm(c, e) == -1 || select_reader(call, e) == -1 ||
	    mq_inflight_update_open(&t->update, store,
		mq_bytes_of(c->options.group), call->queue_reader->queue,
		e) == -1)
		return -1;
	if ((rc = lease_due(call, e)) == 0)
		rc = lease_new(call, e);
	if (rc == -1 || mq_buf_check(&t->jobs, e) == -1 ||
	    mq_buf_check(&t->bytes, e) == -1)
		return -1;
	point_at_copies(call);
	if (c->pool != NULL)
		mq_read_pool_trim(t->reader);
	rc = mq_inflight_update_close(&t->update, e);
	call->wrote = store->unit.end != start;
	return rc;
}

/* Returns 1 if the queue seems to have a message to lease, without taking the
 * lock.  Also lowers c->due_us to when it may next have one. */
static int
may_have_jobs(struct mq_lease_call *call, struct mq_error *e)
{
	struct mq_consumer *const c = call->c;
	struct mq_queue_reader *const queue_reader = call->queue_reader;
	struct mq_inflight_update *const update = &call->t->update;
	const bool in_order = c->options.sharing == MQ_IN_ORDER;

	if (mq_inflight_update_peek(update, c->store,
		mq_bytes_of(c->options.group), queue_reader->queue, e) == -1 ||
	    mq_queue_reader_load(c->store, queue_reader, e) == -1)
		return -1;
	call->t->pending |= update->exists && c->options.drain;
	if (update->exists)
		c->due_us = mq_sooner(c->due_us,
		    mq_clock_steady_at(update->inflight.first_due_us));
	call->probing = false;
	if (in_order && update->inflight.leased > 0) {
		const int64_t now_us = mq_clock_steady_us();

		call->probing = now_us >= queue_reader->probe_us;
		if (call->probing && !call->only_looks)
			queue_reader->probe_us = now_us + MQ_POLL_US;
		c->due_us = mq_sooner(c->due_us, queue_reader->probe_us);
	}
	return call->probing || is_due(call, update->inflight.first_due_us) ||
	    mq_inflight_is_ahead(&update->inflight, call->now_us) ||
	    (!(in_order && update->exists) &&
		update->next_offset < mq_min(queue_reader->stop_offset,
					  queue_reader->state.next_offset));
}

static void
report_losses(const struct mq_lease_call *call)
{
	const struct mq_consumer *const c = call->c;
	const struct mq_queue *const queue = &call->queue_reader->queue;

	if (call->missed > 0)
		mq_consumer_report_group_missed(c, call->queue_reader,
		    call->missed);
	if (call->dead_lettered > 0)
		mq_notice(&c->store->observer,
		    "%" PRIu64
		    " message%s of %s had no attempt left, and went to %s.dead",
		    call->dead_lettered, call->dead_lettered == 1 ? "" : "s",
		    queue->topic, c->options.group);
}

static void
pass_turn(struct mq_leasing *t, size_t skipped)
{
	t->turn += skipped;
	if (skipped > 0)
		t->extra_turns = skipped / SKIPS_PER_EXTRA_TURN;
	if (t->extra_turns > 0)
		t->extra_turns--;
	else
		t->turn++;
}

/* Handle the case that the only messages left need dead letters that do not
 * fit.  A follower tries again later, and any other consumer fails. */
static int
wait_for_room(const struct mq_lease_call *call, struct mq_error *e)
{
	if (call->c->options.follow) {
		call->c->due_us = mq_clock_steady_us() + MQ_POLL_US;
		return 0;
	}
	*e = call->no_room;
	mq_error_prefix(e, "store a dead letter");
	return -1;
}

/* Returns 1 with the next queue that seems to have a message to lease, or 0 if
 * none is left. */
static int
find_queue(struct mq_lease_call *call, struct mq_error *e)
{
	struct mq_consumer *const c = call->c;
	const size_t count = mq_consumer_reader_count(c);

	for (; call->skipped < count; call->skipped++) {
		int rc;

		call->queue_reader = mq_consumer_reader(c,
		    (call->t->turn + call->skipped) % count);
		if (!call->queue_reader->gone &&
		    (rc = may_have_jobs(call, e)) != 0)
			return rc;
	}
	return call->no_room.status != 0 ? wait_for_room(call, e) : 0;
}

/* Refresh the consumer, and find the first queue. */
static int
begin_call(struct mq_lease_call *call, struct mq_error *e)
{
	struct mq_leasing *const t = call->t;

	mq_buf_clear(&t->jobs);
	if (mq_consumer_refresh(call->c, e) == -1)
		return -1;
	t->pending = t->more_now = t->over_limit = false;
	call->no_room.status = 0;
	call->skipped = 0;
	call->now_us = mq_clock_wall_us();
	return find_queue(call, e);
}

/* After the write for one queue.  Returns 1 if the call should end here, or 0
 * if it should try the next queue.  It may end without jobs: long runs of
 * unwanted messages are skipped in steps, so that the caller can renew its
 * leases in between. */
static int
end_queue(struct mq_lease_call *call, struct mq_error *e)
{
	struct mq_consumer *const c = call->c;
	struct mq_leasing *const t = call->t;
	int rc = call->over_limit;

	t->dead_lettered += call->dead_lettered;
	/* Dead letters are reported, so they must survive a power cut. */
	if (call->dead_lettered > 0)
		call->durability.flush = MQ_FLUSH_SYNC;
	if (call->wrote)
		rc = mq_broker_make_durable(c->mq, call->durability, e) == -1 ?
		    -1 :
		    1;
	report_losses(call);
	if (rc != 1)
		return rc;
	t->pending = true;
	t->more_now = !call->over_limit;
	t->over_limit = call->over_limit;
	c->due_us = call->over_limit ? mq_clock_steady_us() + MQ_POLL_US : 0;
	if (call->over_limit)
		t->turn += call->skipped;
	else
		pass_turn(t, call->skipped);
	return 1;
}

static int
lease_from_any(struct mq_lease_call *call, struct mq_error *e)
{
	struct mq_write write = { mq_lease_stage, call, .producer = false };
	int rc = begin_call(call, e);

	for (; rc == 1; call->skipped++, rc = find_queue(call, e))
		if ((rc = mq_broker_write(call->c->mq, &write, e)) == -1 ||
		    (rc = end_queue(call, e)) != 0)
			break;
	return rc;
}

static int
return_leases(struct mq_consumer *c, const struct mq_queue_reader *queue_reader,
    struct mq_error *e)
{
	struct mq_inflight_update *const update = &c->leasing.update;
	struct mq_items walk;
	struct mq_run run;
	int rc;

	if (mq_inflight_update_open(update, c->store,
		mq_bytes_of(c->options.group), queue_reader->queue, e) == -1)
		return -1;
	if (!update->exists)
		return 0;
	walk = mq_inflight_walk(&c->store->state, &update->inflight, 0);
	while ((rc = mq_inflight_next_due(&walk, &run, e)) == 1)
		if (run.status == MQ_RUN_LEASED && run.token == token_of(c))
			mq_inflight_update_add(update,
			    &(struct mq_run){ run.first, run.end,
				MQ_RUN_WAITING,
				.attempts = run.attempts -
				    (run.attempts > 0) });
	return rc == -1 ? -1 : mq_inflight_update_close(update, e);
}

static int
build_returns(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_consumer *const c = arg;

	(void)store;
	if (mq_member_confirm(c, e) == -1)
		return -1;
	for (size_t i = 0; i < mq_consumer_reader_count(c); i++)
		if (!mq_consumer_reader(c, i)->gone &&
		    return_leases(c, mq_consumer_reader(c, i), e) == -1)
			return -1;
	return 0;
}

static int
with_retries(int (*step)(struct mq_lease_call *, struct mq_error *),
    struct mq_lease_call *call, struct mq_error *e)
{
	int tries = 0, rc;

	while ((rc = step(call, e)) == -1 &&
	    mq_consumer_retry(call->c, &tries, e))
		continue;
	return rc;
}

int
mq_leasing_has_jobs(struct mq_consumer *c, struct mq_error *e)
{
	struct mq_lease_call call = { c, &c->leasing, .only_looks = true };
	const int rc = with_retries(begin_call, &call, e);

	c->leasing.pending |= rc == 1;
	return rc;
}

static int
return_call(struct mq_consumer *c, struct mq_error *e)
{
	struct mq_write write = { build_returns, c, .producer = false };

	return mq_broker_write(c->mq, &write, e);
}

void
mq_leasing_undo(struct mq_consumer *c)
{
	struct mq_error ignored; /* the leases then just run out */

	if (job_count(&c->leasing) == 0)
		return;
	c->leasing.calls--;
	(void)return_call(c, &ignored);
	c->leasing.calls++;
}

static int
prepare_call(struct mq_lease_call *call, struct mq_consumer *c, size_t max_new,
    size_t max_again, struct mq_error *e)
{
	*call = (struct mq_lease_call){ c, &c->leasing, max_new,
		.max_again = max_again };
	if (c->leasing.repeated && return_call(c, e) == -1)
		return -1;
	c->leasing.repeated = false;
	return 0;
}

/* A call that leases nothing does not use up its number, so an operation keeps
 * one number however often it has to look. */
static int
end_call(struct mq_consumer *c, int rc, const struct mq_job **jobs,
    const struct mq_error *e)
{
	if (rc == -1 && e->code == MQ_WOULD_WAIT)
		return -1;
	if (job_count(&c->leasing) > 0)
		c->leasing.calls++;
	if (rc == -1)
		mq_leasing_undo(c);
	*jobs = MQ_BUF_ITEMS(&c->leasing.jobs, struct mq_job);
	return rc == -1 ? -1 : (int)job_count(&c->leasing);
}

int
mq_local_lease_jobs(struct mq_consumer *c, size_t max_new, size_t max_again,
    const struct mq_job **jobs, struct mq_error *e)
{
	struct mq_lease_call call;

	if (prepare_call(&call, c, max_new, max_again, e) == -1)
		return -1;
	return end_call(c, with_retries(lease_from_any, &call, e), jobs, e);
}

int
mq_lease_begin(struct mq_lease_call *call, struct mq_consumer *c,
    size_t max_new, size_t max_again, struct mq_error *e)
{
	if (prepare_call(call, c, max_new, max_again, e) == -1)
		return -1;
	return with_retries(begin_call, call, e);
}

int
mq_lease_end(struct mq_lease_call *call, const struct mq_job **jobs,
    struct mq_error *e)
{
	return end_call(call->c, end_queue(call, e), jobs, e);
}

void
mq_leasing_set_call_number(struct mq_consumer *c, uint64_t number,
    bool repeated)
{
	c->leasing.calls = number;
	c->leasing.repeated = repeated;
}

uint64_t
mq_local_consumer_dead_lettered(const struct mq_consumer *c)
{
	return c->leasing.dead_lettered;
}

void
mq_leasing_begin(struct mq_consumer *c)
{
	const bool endless = c->options.follow || c->options.drain;

	c->leasing.cutoff_us = endless ? MQ_NEVER : mq_clock_wall_us();
	/* Start at a random number, so that a resumed member does not repeat
	 * its tokens. */
	c->leasing.calls = arc4random();
	for (size_t i = 0; !endless && i < mq_consumer_reader_count(c); i++) {
		struct mq_queue_reader *const queue_reader =
		    mq_consumer_reader(c, i);

		queue_reader->stop_offset = mq_min(queue_reader->stop_offset,
		    queue_reader->state.next_offset);
	}
}

void
mq_leasing_free(struct mq_leasing *t)
{
	mq_inflight_update_free(&t->update);
	mq_offset_reader_free(&t->own_reader);
	mq_buf_free(&t->jobs);
	mq_buf_free(&t->bytes);
}
