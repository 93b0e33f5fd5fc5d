/*
 * Starting and stopping the server, and the timer thread, which saves state,
 * expires sessions, publishes wills and keeps the claim on the gateway's name.
 */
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

/* The claim is repeated because a server that restarts forgets who has it. */
#define CLAIM_EVERY_US (2 * MQ_SECOND)

int
server_append(struct mqtt_server *s, struct mq_append_request *append,
    struct mq_error *e)
{
	int64_t due_us;
	const int rc = direct_append_submit(&s->direct_append,
	    s->gateway.batcher, append, &due_us, e);

	if (due_us < s->maintain_us) {
		server_lock(s);
		s->maintain_us = mq_sooner(s->maintain_us, due_us);
		(void)pthread_cond_signal(&s->timer_wake);
		server_unlock(s);
	}
	return rc;
}

void
server_abandon(struct mqtt_server *s, const struct mq_error *why)
{
	server_lock(s);
	if (s->failure.status == 0)
		s->failure = *why;
	s->state_log.lost = true;
	server_unlock(s);
	(void)kill(getpid(), SIGTERM);
}

void
timers_schedule(struct mqtt_server *s, int64_t due_us)
{
	if (due_us < s->due_us) {
		s->due_us = due_us;
		(void)pthread_cond_signal(&s->timer_wake);
	}
}

void
timers_save_soon(struct mqtt_server *s)
{
	if (!s->dirty) {
		s->dirty = true;
		(void)pthread_cond_signal(&s->timer_wake);
	}
}

void
timers_save_now(struct mqtt_server *s)
{
	s->save_now = true;
	(void)pthread_cond_signal(&s->timer_wake);
	for (const uint64_t round = s->begun + 1;
	     s->ended < round && !s->stopping;)
		(void)pthread_cond_wait(&s->saved, &s->lock);
}

static void
expire_sessions(struct mqtt_server *s)
{
	const int64_t now_us = mq_clock_wall_us();
	struct mqtt_session *session, *next;

	for (session = mq_map_first(&s->sessions); session != NULL;
	     session = next) {
		next = mq_map_next(session);
		if (session_ends_us(session) <= now_us)
			session_end(s, session);
		else
			timers_schedule(s, session_ends_us(session));
	}
}

static void
save_dirty(struct mqtt_server *s, struct mq_map *sessions)
{
	for (struct mqtt_session *session = mq_map_first(sessions);
	     session != NULL; session = mq_map_next(session))
		if (session->dirty)
			save_progress(s, session);
}

/* One round of saving; releases the lock while it waits for the store.
 * Retention holds do not cover messages in flight, so they move only after
 * those are saved, and only to the positions planned before saving.  On a full
 * disk nothing can be saved until the holds move, so then they are planned to
 * cover messages in flight too. */
static void
save_state(struct mqtt_server *s)
{
	const bool was_full = s->full;
	struct mq_error e, unplanned;
	bool full;
	int64_t any_us;
	int planned, rc;

	save_dirty(s, &s->sessions);
	save_dirty(s, &s->shares);
	planned = holds_plan(s, &any_us, &unplanned);
	s->dirty = s->save_now = false;
	s->begun++;
	server_unlock(s);
	rc = state_log_sync(&s->state_log, &e);
	if (state_log_needs_copy(&s->state_log))
		rc = state_log_copy(&s->state_log, save_all, s, &e);
	full = rc == -1 && mq_is_disk_full(&e);
	if (full && was_full)
		rc = 0;
	if (rc == 0 && (rc = planned) == -1)
		e = unplanned;
	if (rc == 0)
		rc = holds_move(s, any_us, &e);
	/* The fan-out thread reports a replaced or truncated store. */
	if (rc == -1 && e.code != MQ_REPLACED && e.code != MQ_START_OVER)
		mq_log_limit_report(s->gateway.log, "save the sessions",
		    e.what);
	server_lock(s);
	s->dirty |= rc == -1 || full;
	s->full = full;
	s->saved_us = mq_clock_steady_us();
	s->ended++;
	(void)pthread_cond_broadcast(&s->saved);
}

/* Run direct_append_maintain with the lock released. */
static void
maintain_direct_append(struct mqtt_server *s)
{
	int64_t due_us;

	s->maintain_us = MQ_NEVER;
	server_unlock(s);
	direct_append_maintain(&s->direct_append, &due_us);
	server_lock(s);
	s->maintain_us = mq_sooner(s->maintain_us, due_us);
}

/* Renew the claim on the gateway's name, with the lock released.  A claim on a
 * local store needs renewing only after a failure. */
static void
renew_claim(struct mqtt_server *s)
{
	struct mq_error e;
	int rc;

	s->claim_us = MQ_NEVER;
	server_unlock(s);
	if ((rc = state_log_keep_claim(&s->state_log, &e)) == -1 &&
	    s->state_log.lost)
		server_abandon(s, &e);
	server_lock(s);
	if (!s->state_log.lost &&
	    (rc == -1 || mq_is_url(s->gateway.store.options.store)))
		s->claim_us = mq_sooner(s->claim_us,
		    mq_clock_steady_us() + CLAIM_EVERY_US);
}

static void *
timers_run(void *server)
{
	struct mqtt_server *const s = server;

	server_lock(s);
	while (!s->stopping) {
		const int64_t save_us = s->dirty ? s->saved_us + SAVE_EVERY_US :
						   MQ_NEVER;

		if (s->maintain_us <= mq_clock_steady_us()) {
			maintain_direct_append(s);
		} else if (s->claim_us <= mq_clock_steady_us()) {
			renew_claim(s);
		} else if (s->due_us <= mq_clock_wall_us()) {
			s->due_us = MQ_NEVER;
			expire_sessions(s);
			wills_publish(s);
		} else if (s->save_now || save_us <= mq_clock_steady_us()) {
			save_state(s);
		} else {
			(void)mq_thread_wait(&s->timer_wake, &s->lock,
			    mq_sooner(mq_sooner(save_us,
					  mq_sooner(s->maintain_us,
					      s->claim_us)),
				s->due_us == MQ_NEVER ?
				    MQ_NEVER :
				    mq_clock_steady_at(s->due_us)));
		}
	}
	if (!s->state_log.lost) {
		wills_publish(s);
		save_state(s);
	}
	server_unlock(s);
	return NULL;
}

static int
load_state(struct mqtt_server *s, struct mq_error *e)
{
	struct mq_map records = { 0 };
	struct record *r;
	int rc = 0;

	s->positions_us = mq_clock_wall_us();
	if (state_log_open(&s->state_log, &s->gateway, s->name, &records, e) ==
		-1 ||
	    fanout_find_end(s, "*", &s->positions, e) == -1 ||
	    store_check_start(s, e) == -1 ||
	    restore_all(s, &records, e) == -1 || holds_find(s, e) == -1)
		rc = -1;
	while ((r = mq_map_first(&records)) != NULL) {
		mq_buf_free(&r->value);
		mq_map_delete(&records, r);
	}
	return rc;
}

static void
stop_fanout(struct mqtt_server *s)
{
	(void)eventfd_write(s->stop_fd, 1);
	(void)pthread_join(s->fanout_thread, NULL);
}

int
server_start(void *server, struct mq_error *e)
{
	struct mqtt_server *const s = server;
	int code;

	if ((s->stop_fd = eventfd(0, EFD_CLOEXEC)) == -1)
		return mq_fail(e, errno, "start");
	s->dirty = true;
	s->claim_us = mq_is_url(s->gateway.store.options.store) ? 0 : MQ_NEVER;
	if (load_state(s, e) == 0) {
		if ((code = mq_thread_start(&s->fanout_thread, fanout_run,
			 s)) == 0) {
			if ((code = mq_thread_start(&s->timer_thread,
				 timers_run, s)) == 0)
				return 0;
			stop_fanout(s);
		}
		(void)mq_fail(e, code, "start");
	}
	state_log_close(&s->state_log);
	return -1;
}

/* The state is not freed, because a client thread that has not ended may still
 * use it. */
void
server_stop(void *server)
{
	struct mqtt_server *const s = server;
	struct mq_error e;

	stop_fanout(s);
	server_lock(s);
	s->stopping = true;
	(void)pthread_cond_signal(&s->timer_wake);
	server_unlock(s);
	(void)pthread_join(s->timer_thread, NULL);
	if (direct_append_close(&s->direct_append, &e) == -1 &&
	    s->failure.status == 0)
		s->failure = e;
	state_log_close(&s->state_log);
}
