/*
 * The fan-out thread, which queues each new message for its subscribers.  It
 * follows every topic, so that one bookmark for each broker group says what all
 * sessions have been offered.
 */
#include <errno.h>

#include "base/io.h"
#include "log/error_codes.h"
#include "server.h"

#define RETRY_US (500 * MQ_MS)
#define TURN_MESSAGES 512 /* release the lock after this many */

int
fanout_find_end(struct mqtt_server *s, const char *topic,
    struct mq_buf *positions, struct mq_error *e)
{
	const struct mq_consumer_options options = { &topic, 1, MQ_ANY_QUEUE,
		.start = MQ_START_LAST, .until_us = MQ_NEVER, .follow = true,
		.cancel_fd = -1, .bookmarks = positions };
	struct mq_consumer *consumer;
	struct mq *mq;
	int rc;

	if (mq_gateway_borrow(&s->gateway, &mq, e) == -1)
		return -1;
	if ((rc = mq_consumer_open(mq, &options, &consumer, e)) == 0)
		mq_consumer_close(consumer);
	mq_gateway_return(&s->gateway, mq, rc == -1 ? e : NULL);
	return rc;
}

/* Queue a message for a session, or record that the session is behind. */
static void
offer(struct mqtt_server *s, struct mqtt_session *session,
    const struct message *message)
{
	const bool away = session->connection == NULL && !session->is_share;

	if (positions_passed(&session->positions, &message->place) ||
	    (away && session->offer.qos == 0))
		return;
	if (!session->behind &&
	    (away || session_is_full(session) ||
		!session_queue(session, &session->offer))) {
		session->behind = true;
		positions_advance_all(&session->positions, &s->positions);
		session->positions_us = mq_sooner(s->positions_us,
		    message->time_us);
	}
	if (session->behind)
		positions_advance_past(&session->missed, &message->place);
	if (session->is_share)
		share_distribute(session);
	else if (!session->behind || session->queue.count == 0)
		session_wake(session);
}

static int
distribute_message(struct mqtt_server *s, struct mq_bytes name,
    const struct mq_message *m, const struct mq_bookmark *place,
    struct mq_error *e)
{
	struct message *const message = message_make(name, m);

	if (message == NULL)
		return mq_fail(e, errno, "read topic %s", m->topic);
	message->place = *place;
	positions_advance(&s->positions, place);
	for (struct mqtt_session *session = subscriptions_match(s, message);
	     session != NULL; session = session->next_offered) {
		offer(s, session, message);
		session->offer.message = NULL;
	}
	message_unref(message);
	return 0;
}

static int
distribute_batch(struct mqtt_server *s, struct mq_consumer *consumer,
    const struct mq_batch *batch, struct mq_buf *scratch, struct mq_error *e)
{
	struct mq_bookmark place = batch->bookmark;
	struct mq_message m;
	int rc;

	if (place.position == 0)
		return mq_refuse(e, EX_PROTOCOL,
		    "the store's server cannot tell a reader's place; upgrade it");
	server_lock(s);
	for (size_t count = 1;
	     (rc = mq_next(consumer, &m, e)) == 1 && !is_state_topic(m.topic);
	     count++) {
		const struct mq_bytes name = mqtt_name_of(&m, scratch);

		if ((rc = mq_buf_check(scratch, e)) == -1 ||
		    name.data == NULL || !subscriptions_cover(s, name))
			break;
		place.offset = m.offset;
		if ((rc = distribute_message(s, name, &m, &place, e)) == -1)
			break;
		positions_advance_past(&s->positions, &place);
		s->positions_us = m.time_us + 1;
		timers_save_soon(s);
		if (count % TURN_MESSAGES == 0) {
			server_unlock(s);
			server_lock(s);
		}
	}
	place.offset = batch->next_offset;
	if (rc != -1)
		positions_advance(&s->positions, &place);
	server_unlock(s);
	return rc == -1 ? -1 : 0;
}

/* Returns false if the gateway is stopping. */
static bool
pause_until(const struct mqtt_server *s, int64_t deadline_us)
{
	struct pollfd stop = { .fd = s->stop_fd, .events = POLLIN };

	return mq_poll(&stop, 1, deadline_us) != 1;
}

/* Distribute messages until the gateway stops (returns 1) or an error
 * occurs. */
static int
follow(struct mqtt_server *s, struct mq *mq, struct mq_consumer *consumer,
    struct mq_error *e)
{
	struct mq_buf scratch = { 0 };
	struct mq_batch batch;
	int rc = 0;

	for (size_t count = 1;
	     rc == 0 && (rc = mq_fetch(consumer, &batch, e)) != -1; count++) {
		if (rc == 1)
			rc = distribute_batch(s, consumer, &batch, &scratch, e);
		else if (mq_flush_due(mq) == MQ_NEVER ||
		    (rc = mq_flush(mq, e)) == 0)
			rc = mq_wait(consumer, MQ_NEVER, e);
		if (rc == 0 && count % TURN_MESSAGES == 0)
			rc = !pause_until(s, 0);
	}
	mq_buf_free(&scratch);
	return rc;
}

static void
rewind_all(struct mqtt_server *s, const struct mq_error *why)
{
	server_lock(s);
	if (s->positions.size > 0) {
		state_log_invalidate(&s->state_log, why);
		timers_save_soon(s);
		mq_buf_clear(&s->positions);
		for (struct mqtt_session *session = mq_map_first(&s->sessions);
		     session != NULL; session = mq_map_next(session))
			session_rewind(s, session);
		for (struct mqtt_session *session = mq_map_first(&s->shares);
		     session != NULL; session = mq_map_next(session))
			session_rewind(s, session);
	}
	server_unlock(s);
}

/* Follow the log from where the fan-out stopped.  Only this thread changes
 * s->positions, so it reads them without the lock. */
static int
resume_following(struct mqtt_server *s, struct mq *mq, bool *moved,
    struct mq_error *e)
{
	static const char *const all = "*";
	struct mq_buf positions = { 0 };
	const struct mq_consumer_options options = { &all, 1, MQ_ANY_QUEUE,
		.start = MQ_START_TIME,
		.since_us = s->positions_us - MQ_CLOCK_SLACK_US,
		.until_us = MQ_NEVER, .follow = true, .cancel_fd = s->stop_fd,
		.bookmarks = &positions };
	struct mq_consumer *consumer;
	int rc;

	positions_advance_all(&positions, &s->positions);
	if ((rc = mq_buf_check(&positions, e)) == 0 &&
	    (rc = mq_consumer_open(mq, &options, &consumer, e)) == 0) {
		*moved = false;
		rc = follow(s, mq, consumer, e);
		mq_consumer_close(consumer);
	} else if (e->status == EX_CONFIG) {
		rewind_all(s, e);
	}
	*moved |= rc == -1 && e->code == MQ_REPLACED;
	mq_buf_free(&positions);
	return rc;
}

/* Open the store and follow it.  *moved is set once the path no longer leads to
 * the store that was being followed.  The path may later lead to the same log,
 * moved or mounted again.  But if that log lacks its end, it is a restored
 * backup rather than a failover, and the gateway must stop. */
static int
open_and_follow(struct mqtt_server *s, bool *moved, struct mq_error *e)
{
	struct mq *mq;
	int rc;

	if (mq_gateway_borrow(&s->gateway, &mq, e) == 0) {
		rc = resume_following(s, mq, moved, e);
		mq_gateway_return(&s->gateway, mq, rc == -1 ? e : NULL);
		return rc;
	}
	if (e->code == MQ_START_OVER && !*moved) {
		rewind_all(s, e);
	} else if (e->code == MQ_START_OVER || e->code == MQ_REPLACED) {
		(void)store_check_fail(s, MQ_REPLACED, e);
		server_abandon(s, e);
	}
	return -1;
}

void *
fanout_run(void *server)
{
	struct mqtt_server *const s = server;
	bool moved = false;
	struct mq_error e;

	while (open_and_follow(s, &moved, &e) == -1 && !s->state_log.lost) {
		/* If the store was replaced, the next attempt reports the
		 * outcome. */
		if (e.code != MQ_REPLACED)
			mq_log_limit_report(s->gateway.log, "follow the store",
			    e.what);
		/* The state log's handle has probably failed too, so have the
		 * timer thread claim the name again. */
		server_lock(s);
		s->claim_us = 0;
		(void)pthread_cond_signal(&s->timer_wake);
		server_unlock(s);
		if (!pause_until(s, mq_clock_steady_us() + RETRY_US))
			break;
	}
	return NULL;
}
