/* Starting and stopping, and the thread that does what is due meanwhile. */
#include <sys/eventfd.h>

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/io.h"
#include "base/thread.h"
#include "client/dial.h"
#include "log/error_codes.h"
#include "server.h"
#include "store/reserve.h"

#define SAVE_EVERY_US (500 * MQ_MS)

/* A server that restarts forgets who has the name. */
#define CLAIM_EVERY_US (2 * MQ_SECOND)

int
server_append(struct server *s, struct mq_parcel *parcel, struct mq_error *e)
{
	int64_t due_us;
	const int rc = express_deliver(&s->express, s->gateway.courier, parcel,
	    &due_us, e);

	if (due_us < s->tend_us) {
		server_lock(s);
		s->tend_us = mq_sooner(s->tend_us, due_us);
		(void)pthread_cond_signal(&s->chores);
		server_unlock(s);
	}
	return rc;
}

void
server_abandon(struct server *s, const struct mq_error *why)
{
	server_lock(s);
	if (s->failure.status == 0)
		s->failure = *why;
	s->ledger.lost = true;
	server_unlock(s);
	(void)kill(getpid(), SIGTERM);
}

void
keeper_call(struct server *s, int64_t due_us)
{
	if (due_us < s->due_us) {
		s->due_us = due_us;
		(void)pthread_cond_signal(&s->chores);
	}
}

void
keeper_remind(struct server *s)
{
	if (!s->dirty) {
		s->dirty = true;
		(void)pthread_cond_signal(&s->chores);
	}
}

void
keeper_hurry(struct server *s)
{
	s->hurried = true;
	(void)pthread_cond_signal(&s->chores);
	for (const uint64_t round = s->begun + 1;
	     s->ended < round && !s->stopping;)
		(void)pthread_cond_wait(&s->kept, &s->lock);
}

static void
expire(struct server *s)
{
	const int64_t now_us = mq_clock_wall_us();
	struct session *n, *next;

	for (n = mq_map_first(&s->sessions); n != NULL; n = next) {
		next = mq_map_next(n);
		if (session_ends_us(n) <= now_us)
			session_end(s, n);
		else
			keeper_call(s, session_ends_us(n));
	}
}

static void
save_dirty(struct server *s, struct mq_map *sessions)
{
	for (struct session *n = mq_map_first(sessions); n != NULL;
	     n = mq_map_next(n))
		if (n->dirty)
			save_progress(s, n);
}

/* It drops the lock meanwhile.  The pins move only once what is in flight is
 * stored, as they do not cover that; and only to the places of that moment.
 * On a full disk nothing can be stored until they move, so then they are made
 * to cover what is in flight. */
static void
keep(struct server *s)
{
	const bool was_full = s->full;
	struct mq_error e, unplanned;
	bool full;
	int64_t any_us;
	int planned, rc;

	save_dirty(s, &s->sessions);
	save_dirty(s, &s->shares);
	planned = pins_plan(s, &any_us, &unplanned);
	s->dirty = s->hurried = false;
	s->begun++;
	server_unlock(s);
	rc = ledger_sync(&s->ledger, &e);
	if (ledger_needs_copy(&s->ledger))
		rc = ledger_copy(&s->ledger, save_all, s, &e);
	full = rc == -1 && mq_is_disk_full(&e);
	if (full && was_full)
		rc = 0;
	if (rc == 0 && (rc = planned) == -1)
		e = unplanned;
	if (rc == 0)
		rc = pins_move(s, any_us, &e);
	/* The hub reports what comes of a change of store. */
	if (rc == -1 && e.code != MQ_REPLACED && e.code != MQ_START_OVER)
		mq_throttle_report(s->gateway.log, "save the sessions", e.what);
	server_lock(s);
	s->dirty |= rc == -1 || full;
	s->full = full;
	s->kept_us = mq_clock_steady_us();
	s->ended++;
	(void)pthread_cond_broadcast(&s->kept);
}

/* Both drop the lock meanwhile. */
static void
tend(struct server *s)
{
	int64_t due_us;

	s->tend_us = MQ_NEVER;
	server_unlock(s);
	express_tend(&s->express, &due_us);
	server_lock(s);
	s->tend_us = mq_sooner(s->tend_us, due_us);
}

/* A claim on a local store lasts, unless the hub has met a failure. */
static void
keep_name(struct server *s)
{
	struct mq_error e;
	int rc;

	s->claim_us = MQ_NEVER;
	server_unlock(s);
	if ((rc = ledger_hold(&s->ledger, &e)) == -1 && s->ledger.lost)
		server_abandon(s, &e);
	server_lock(s);
	if (!s->ledger.lost &&
	    (rc == -1 || mq_is_url(s->gateway.store.options.store)))
		s->claim_us = mq_sooner(s->claim_us,
		    mq_clock_steady_us() + CLAIM_EVERY_US);
}

static void *
keeper_run(void *server)
{
	struct server *const s = server;

	server_lock(s);
	while (!s->stopping) {
		const int64_t save_us = s->dirty ? s->kept_us + SAVE_EVERY_US :
						   MQ_NEVER;

		if (s->tend_us <= mq_clock_steady_us()) {
			tend(s);
		} else if (s->claim_us <= mq_clock_steady_us()) {
			keep_name(s);
		} else if (s->due_us <= mq_clock_wall_us()) {
			s->due_us = MQ_NEVER;
			expire(s);
			wills_publish(s);
		} else if (s->hurried || save_us <= mq_clock_steady_us()) {
			keep(s);
		} else {
			(void)mq_thread_wait(&s->chores, &s->lock,
			    mq_sooner(mq_sooner(save_us,
					  mq_sooner(s->tend_us, s->claim_us)),
				s->due_us == MQ_NEVER ?
				    MQ_NEVER :
				    mq_clock_steady_at(s->due_us)));
		}
	}
	if (!s->ledger.lost) {
		wills_publish(s);
		keep(s);
	}
	server_unlock(s);
	return NULL;
}

static int
load(struct server *s, struct mq_error *e)
{
	struct mq_map records = { 0 };
	struct record *r;
	int rc = 0;

	s->marks_us = mq_clock_wall_us();
	if (ledger_open(&s->ledger, &s->gateway, s->name, &records, e) == -1 ||
	    hub_find_end(s, "*", &s->marks, e) == -1 ||
	    guard_start(s, e) == -1 || restore_all(s, &records, e) == -1 ||
	    pins_find(s, e) == -1)
		rc = -1;
	while ((r = mq_map_first(&records)) != NULL) {
		mq_buf_free(&r->value);
		mq_map_delete(&records, r);
	}
	return rc;
}

static void
stop_hub(struct server *s)
{
	(void)eventfd_write(s->stop_fd, 1);
	(void)pthread_join(s->hub, NULL);
}

int
server_start(void *server, struct mq_error *e)
{
	struct server *const s = server;
	int code;

	if ((s->stop_fd = eventfd(0, EFD_CLOEXEC)) == -1)
		return mq_fail(e, errno, "start");
	s->dirty = true;
	s->claim_us = mq_is_url(s->gateway.store.options.store) ? 0 : MQ_NEVER;
	if (load(s, e) == 0) {
		if ((code = mq_thread_start(&s->hub, hub_run, s)) == 0) {
			if ((code = mq_thread_start(&s->keeper, keeper_run,
				 s)) == 0)
				return 0;
			stop_hub(s);
		}
		(void)mq_fail(e, code, "start");
	}
	ledger_close(&s->ledger);
	return -1;
}

/* The state is left in memory, where a client that would not end may use it. */
void
server_stop(void *server)
{
	struct server *const s = server;
	struct mq_error e;

	stop_hub(s);
	server_lock(s);
	s->stopping = true;
	(void)pthread_cond_signal(&s->chores);
	server_unlock(s);
	(void)pthread_join(s->keeper, NULL);
	if (express_close(&s->express, &e) == -1 && s->failure.status == 0)
		s->failure = e;
	ledger_close(&s->ledger);
}
