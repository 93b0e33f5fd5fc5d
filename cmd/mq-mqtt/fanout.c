/* Following every topic, so that one bookmark for each broker group tells what
 * all sessions have been offered. */
#include <errno.h>

#include "base/io.h"
#include "log/error_codes.h"
#include "server.h"

#define RETRY_US (500 * MQ_MS)
#define TURN_MESSAGES 512 /* for which it keeps the lock */

int
hub_find_end(struct server *s, const char *topic, struct mq_buf *marks,
    struct mq_error *e)
{
	const struct mq_consumer_options options = { &topic, 1, MQ_ANY_QUEUE,
		.start = MQ_START_LAST, .until_us = MQ_NEVER, .follow = true,
		.cancel_fd = -1, .bookmarks = marks };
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

static void
offer(struct server *s, struct session *n, const struct note *note)
{
	const bool away = n->presence == NULL && !n->is_share;

	if (marks_passed(&n->marks, &note->place) ||
	    (away && n->offer.qos == 0))
		return;
	if (!n->behind &&
	    (away || session_is_full(n) || !session_queue(n, &n->offer))) {
		n->behind = true;
		marks_raise_all(&n->marks, &s->marks);
		n->marks_us = mq_sooner(s->marks_us, note->time_us);
	}
	if (n->behind)
		marks_pass(&n->missed, &note->place);
	if (n->is_share)
		share_deal(n);
	else if (!n->behind || n->queue.count == 0)
		session_wake(n);
}

static int
spread(struct server *s, struct mq_bytes name, const struct mq_message *m,
    const struct mq_bookmark *place, struct mq_error *e)
{
	struct note *const note = note_make(name, m);

	if (note == NULL)
		return mq_fail(e, errno, "read topic %s", m->topic);
	note->place = *place;
	marks_raise(&s->marks, place);
	for (struct session *n = subscriptions_match(s, note); n != NULL;
	     n = n->next_offered) {
		offer(s, n, note);
		n->offer.note = NULL;
	}
	note_drop(note);
	return 0;
}

static int
take_batch(struct server *s, struct mq_consumer *consumer,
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
	     (rc = mq_next(consumer, &m, e)) == 1 && !ledger_hides(m.topic);
	     count++) {
		const struct mq_bytes name = mqtt_name_of(&m, scratch);

		if ((rc = mq_buf_check(scratch, e)) == -1 ||
		    name.data == NULL || !subscriptions_cover(s, name))
			break;
		place.offset = m.offset;
		if ((rc = spread(s, name, &m, &place, e)) == -1)
			break;
		marks_pass(&s->marks, &place);
		s->marks_us = m.time_us + 1;
		keeper_remind(s);
		if (count % TURN_MESSAGES == 0) {
			server_unlock(s);
			server_lock(s);
		}
	}
	place.offset = batch->next_offset;
	if (rc != -1)
		marks_raise(&s->marks, &place);
	server_unlock(s);
	return rc == -1 ? -1 : 0;
}

static bool
pause_until(const struct server *s, int64_t deadline_us)
{
	struct pollfd stop = { .fd = s->stop_fd, .events = POLLIN };

	return mq_poll(&stop, 1, deadline_us) != 1;
}

/* Returns 1 once the gateway is stopping. */
static int
follow(struct server *s, struct mq *mq, struct mq_consumer *consumer,
    struct mq_error *e)
{
	struct mq_buf scratch = { 0 };
	struct mq_batch batch;
	int rc = 0;

	for (size_t count = 1;
	     rc == 0 && (rc = mq_fetch(consumer, &batch, e)) != -1; count++) {
		if (rc == 1)
			rc = take_batch(s, consumer, &batch, &scratch, e);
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
rewind_all(struct server *s, const struct mq_error *why)
{
	server_lock(s);
	if (s->marks.size > 0) {
		ledger_doubt(&s->ledger, why);
		keeper_remind(s);
		mq_buf_clear(&s->marks);
		for (struct session *n = mq_map_first(&s->sessions); n != NULL;
		     n = mq_map_next(n))
			session_rewind(s, n);
		for (struct session *n = mq_map_first(&s->shares); n != NULL;
		     n = mq_map_next(n))
			session_rewind(s, n);
	}
	server_unlock(s);
}

/* Only this thread moves the hub's marks, so it may read them freely. */
static int
resume(struct server *s, struct mq *mq, bool *moved, struct mq_error *e)
{
	static const char *const all = "*";
	struct mq_buf marks = { 0 };
	const struct mq_consumer_options options = { &all, 1, MQ_ANY_QUEUE,
		.start = MQ_START_TIME,
		.since_us = s->marks_us - MQ_CLOCK_SLACK_US,
		.until_us = MQ_NEVER, .follow = true, .cancel_fd = s->stop_fd,
		.bookmarks = &marks };
	struct mq_consumer *consumer;
	int rc;

	marks_raise_all(&marks, &s->marks);
	if ((rc = mq_buf_check(&marks, e)) == 0 &&
	    (rc = mq_consumer_open(mq, &options, &consumer, e)) == 0) {
		*moved = false;
		rc = follow(s, mq, consumer, e);
		mq_consumer_close(consumer);
	} else if (e->status == EX_CONFIG) {
		rewind_all(s, e);
	}
	*moved |= rc == -1 && e->code == MQ_REPLACED;
	mq_buf_free(&marks);
	return rc;
}

/* *moved is set once the path has stopped leading to the store that was being
 * followed.  What is there afterwards may be the same log, moved or mounted
 * again; but if it lacks the end, it is a backup and not a failover. */
static int
attend(struct server *s, bool *moved, struct mq_error *e)
{
	struct mq *mq;
	int rc;

	if (mq_gateway_borrow(&s->gateway, &mq, e) == 0) {
		rc = resume(s, mq, moved, e);
		mq_gateway_return(&s->gateway, mq, rc == -1 ? e : NULL);
		return rc;
	}
	if (e->code == MQ_START_OVER && !*moved) {
		rewind_all(s, e);
	} else if (e->code == MQ_START_OVER || e->code == MQ_REPLACED) {
		(void)guard_fail(s, MQ_REPLACED, e);
		server_abandon(s, e);
	}
	return -1;
}

void *
hub_run(void *server)
{
	struct server *const s = server;
	bool moved = false;
	struct mq_error e;

	while (attend(s, &moved, &e) == -1 && !s->ledger.lost) {
		/* What comes of a replacement is reported by the next try. */
		if (e.code != MQ_REPLACED)
			mq_throttle_report(s->gateway.log, "follow the store",
			    e.what);
		/* The ledger's handle has probably failed in the same way. */
		server_lock(s);
		s->claim_us = 0;
		(void)pthread_cond_signal(&s->chores);
		server_unlock(s);
		if (!pause_until(s, mq_clock_steady_us() + RETRY_US))
			break;
	}
	return NULL;
}
