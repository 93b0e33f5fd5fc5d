/*
 * The rounds in which the gateway looks after its stored state, at most two a
 * second.  A round has these steps, and skips those that it does not need:
 *
 * 1. Plan the retention holds, and save the progress of sessions.
 * 2. Renew the claim on the gateway's name, and check the store.
 * 3. Copy all live records, and commit so that the older ones can expire.
 * 4. Move the holds.  They go only to the places planned before saving, so
 *    they never pass a message that a stored record needs.
 */
#include <errno.h>
#include <stdlib.h>

#include "client/dial.h"
#include "log/error_codes.h"
#include "server.h"
#include "store/reserve.h"

#define SAVE_EVERY_US (500 * MQ_MS)

/* A server that restarts forgets who has the claim. */
#define CLAIM_EVERY_US (2 * MQ_SECOND)

#define COPY_AFTER_BYTES (4 * MQ_MIB)
#define WRITE_BYTES MQ_MIB /* a round queues about this much at a time */

struct save_round {
	struct mqtt_server *server;
	struct mq_timer timer;
	bool running, dirty, is_last;
	bool moved; /* the path stopped leading to the store */
	int64_t saved_us, claim_us;
	struct waiters waiters[2], *next_waiters;

	/* For the round in progress. */
	struct waiter waiter;
	struct mq_task task;
	bool saves, copies, reopens;
	size_t unsaved;
	uint64_t failures, bytes; /* of the state log, as the copy began */
	struct mq_buf place;
	struct mq_error failure; /* the first; status is 0 if there is none */
};

#define ROUND_OF(pointer, member) \
	MQ_CONTAINER(pointer, struct save_round, member)

static void
schedule(struct save_round *r)
{
	struct mqtt_server *const s = r->server;
	int64_t due_us = r->claim_us;

	if (s->abandoned || r->is_last)
		due_us = MQ_NEVER;
	else if (s->stopping || !LIST_EMPTY(r->next_waiters))
		due_us = 0;
	else if (r->dirty)
		due_us = mq_sooner(due_us, r->saved_us + SAVE_EVERY_US);
	if (!r->running)
		mq_timer_set(s->core, &r->timer, due_us);
}

static void
claim_by(struct save_round *r, int64_t wait_us)
{
	const int64_t due_us = mq_server_now(r->server->core) + wait_us;

	if (due_us < r->claim_us) {
		r->claim_us = due_us;
		schedule(r);
	}
}

static void
note_failure(struct save_round *r, const struct mq_error *failure)
{
	if (failure != NULL && r->failure.status == 0)
		r->failure = *failure;
}

static void
run_task(struct save_round *r, enum mq_task_store store,
    int (*run)(struct mq_task *, struct mq *, struct mq_error *),
    void (*done)(struct mq_task *, const struct mq_error *))
{
	r->task = (struct mq_task){ run, done, .store = store };
	mq_task_submit(r->server->core, &r->task);
}

/* The claim's step reports a store that was replaced or cut. */
static void
end(struct mq_task *task, const struct mq_error *failure)
{
	struct save_round *const r = ROUND_OF(task, task);
	struct mqtt_server *const s = r->server;

	note_failure(r, failure);
	if (r->failure.status != 0 && r->saves) {
		r->dirty = true;
		if (r->failure.code != MQ_REPLACED &&
		    r->failure.code != MQ_START_OVER && !s->abandoned)
			mq_server_log(s->core, "save the sessions",
			    r->failure.what);
	}
	waiters_finish(&r->waiters[r->next_waiters == r->waiters], NULL);
	r->running = false;
	if (r->saves)
		r->saved_us = mq_server_now(s->core);
	schedule(r);
}

static int
move_holds(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	return holds_move(ROUND_OF(task, task)->server, mq, e);
}

/* On a full disk nothing can be saved until the holds have moved. */
static void
begin_holds(struct save_round *r)
{
	if (r->saves && !r->server->abandoned && !RB_EMPTY(&r->server->holds) &&
	    (r->failure.status == 0 || mq_is_disk_full(&r->failure)))
		run_task(r, MQ_TASK_UNCHECKED, move_holds, end);
	else
		end(&r->task, NULL);
}

static int
commit(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	(void)mq;
	return mq_commit(ROUND_OF(task, task)->server->claim.member, e);
}

static void
committed(struct mq_task *task, const struct mq_error *failure)
{
	struct save_round *const r = ROUND_OF(task, task);
	struct state_log *const l = &r->server->state_log;

	note_failure(r, failure);
	if (failure == NULL) {
		l->repaired = r->failures;
		l->copy_bytes = l->bytes -= r->bytes;
	}
	begin_holds(r);
}

/* The waiter's failure may be an earlier one, which this copy repairs. */
static void
copy_more(struct waiter *w, const struct mq_error *failure)
{
	struct save_round *const r = ROUND_OF(w, waiter);
	struct mqtt_server *const s = r->server;
	const struct state_log *const l = &s->state_log;

	(void)failure;
	if (l->failures != r->failures) {
		note_failure(r, &l->failure);
		begin_holds(r);
	} else if (!r->copies) {
		run_task(r, MQ_TASK_NO_STORE, commit, committed);
	} else {
		for (const uint64_t limit = l->queued_bytes + WRITE_BYTES;
		     r->copies && l->queued_bytes < limit;)
			r->copies = save_next(s, &r->place);
		state_log_await(s, w, !r->copies, copy_more);
	}
}

static int
renew(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	struct save_round *const r = ROUND_OF(task, task);
	struct claim *const c = &r->server->claim;

	(void)mq;
	r->reopens = c->mq == NULL;
	if ((r->reopens && claim_open(c, e) == -1) ||
	    claim_renew(c, r->copies, e) == -1 ||
	    store_check_positions(r->server, c->mq, true, e) == -1) {
		if (e->code != MQ_START_OVER || c->member == NULL)
			claim_close(c);
		return -1;
	}
	return 0;
}

/* A path that stopped leading to the store may lead to the same log later,
 * moved or mounted again.  But if that log lacks its end, it is a restored
 * backup rather than a failover, and the gateway must stop. */
static void
claim_failed(struct save_round *r, const struct mq_error *why)
{
	struct mqtt_server *const s = r->server;
	struct mq_error e = *why;

	if (s->claim.taken ||
	    (r->reopens &&
		(e.code == MQ_REPLACED ||
		    (e.code == MQ_START_OVER && r->moved)))) {
		if (!s->claim.taken)
			(void)store_check_fail(s, MQ_REPLACED, &e);
		s->abandoned = true;
		mq_server_stop(s->core, &e);
	} else if (e.code == MQ_START_OVER) {
		fanout_rewind(s, &e);
	}
	r->moved |= e.code == MQ_REPLACED;
	claim_by(r, r->reopens ? RETRY_US : 0);
}

static void
renewed(struct mq_task *task, const struct mq_error *failure)
{
	struct save_round *const r = ROUND_OF(task, task);
	struct mqtt_server *const s = r->server;

	if (failure != NULL) {
		note_failure(r, failure);
		claim_failed(r, failure);
		begin_holds(r);
		return;
	}
	r->moved &= !r->reopens;
	if (mq_is_url(s->claim.store.store))
		claim_by(r, CLAIM_EVERY_US);
	if (!r->copies) {
		begin_holds(r);
		return;
	}
	r->failure.status = 0;
	r->failures = s->state_log.failures;
	r->bytes = s->state_log.bytes;
	mq_buf_clear(&r->place);
	copy_more(&r->waiter, NULL);
}

/* A copy is needed after a failure, or when the topic has grown well beyond the
 * last copy. */
static void
begin_claim(struct waiter *w, const struct mq_error *failure)
{
	struct save_round *const r = ROUND_OF(w, waiter);
	struct mqtt_server *const s = r->server;
	const struct state_log *const l = &s->state_log;

	note_failure(r, failure);
	r->copies = r->saves &&
	    (l->failures != l->repaired ||
		l->bytes > 3 * l->copy_bytes + COPY_AFTER_BYTES);
	if (!s->abandoned &&
	    (r->copies ||
		(!r->is_last && r->claim_us <= mq_server_now(s->core)))) {
		r->claim_us = MQ_NEVER;
		run_task(r, MQ_TASK_NO_STORE, renew, renewed);
	} else {
		begin_holds(r);
	}
}

/* A failure is reported again by the last wait. */
static void
save_more(struct waiter *w, const struct mq_error *failure)
{
	struct save_round *const r = ROUND_OF(w, waiter);
	struct mqtt_server *const s = r->server;
	struct sessions *const unsaved = &s->lists[UNSAVED];
	const uint64_t limit = s->state_log.queued_bytes + WRITE_BYTES;

	(void)failure;
	for (r->unsaved = mq_min(r->unsaved, unsaved->count);
	     r->unsaved > 0 && s->state_log.queued_bytes < limit; r->unsaved--)
		save_progress(TAILQ_FIRST(&unsaved->list));
	state_log_await(s, w, r->unsaved == 0,
	    r->unsaved == 0 ? begin_claim : save_more);
}

static void
begin(struct mq_timer *timer)
{
	struct save_round *const r = ROUND_OF(timer, timer);
	struct mqtt_server *const s = r->server;

	r->running = true;
	r->is_last = s->stopping;
	r->saves = r->is_last || r->dirty || !LIST_EMPTY(r->next_waiters);
	r->next_waiters = &r->waiters[r->next_waiters == r->waiters];
	r->dirty = false;
	r->failure.status = 0;
	r->unsaved = s->lists[UNSAVED].count;
	if (!r->saves)
		begin_claim(&r->waiter, NULL);
	else if (holds_plan(s, &r->failure) == 0)
		save_more(&r->waiter, NULL);
	else
		end(&r->task, NULL);
}

int
round_start(struct mqtt_server *s, struct mq_error *e)
{
	struct save_round *const r = s->round = malloc(sizeof(*r));

	if (r == NULL)
		return mq_fail(e, errno, "start");
	*r = (struct save_round){ s, { .expired = begin }, .dirty = true,
		.next_waiters = r->waiters };
	schedule(r);
	return 0;
}

void
round_soon(struct mqtt_server *s)
{
	if (!s->round->dirty) {
		s->round->dirty = true;
		schedule(s->round);
	}
}

/* The claim's step notes the log's end, so that a backup from before this
 * record will be recognized. */
void
round_note_write(struct mqtt_server *s)
{
	round_soon(s);
	claim_by(s->round, CLAIM_EVERY_US);
}

void
round_await(struct mqtt_server *s, struct waiter *w, waiter_fn *done)
{
	waiters_add(s->round->next_waiters, w, done);
	schedule(s->round);
}

bool
round_has_held(struct mqtt_server *s, const char *topic)
{
	return !s->round->running && holds_cover(s, topic);
}

void
round_check_store(struct mqtt_server *s, const struct mq_error *why)
{
	if (why->code == MQ_REPLACED)
		s->round->moved = true;
	else if (why->code != MQ_START_OVER)
		mq_server_log(s->core, "follow the store", why->what);
	claim_by(s->round, 0);
}

void
round_stop(struct mqtt_server *s)
{
	schedule(s->round);
}
