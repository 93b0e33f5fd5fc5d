/*
 * A subscription's thread, which reads messages and stores acks.  It reads only
 * while the connection has room for output, so a slow client's backlog stays in
 * the store.  It never blocks on the client, so leases are renewed whatever the
 * client does.
 */
#include <sys/eventfd.h>

#include <errno.h>
#include <inttypes.h>

#include "base/io.h"
#include "subscription.h"

#define RENEWALS 3 /* for each lease period */
#define FRAMES_BYTES (64 * MQ_KIB)

struct subscription_thread {
	struct stomp_subscription *sub;
	struct stomp_connection *connection;
	const struct stomp_server *server;
	bool leases;
	const char *topic;
	struct mq_consumer_options options;
	struct mq_buf bookmarks;
	uint64_t missed; /* messages that expired unread; not yet reported */
	struct mq *mq;
	struct mq_consumer *consumer;
	bool in_batch;
	int64_t renew_us;
	/* Frames to queue; their struct inflight. */
	struct mq_buf frames, fresh;
	struct mq_buf outcomes;

	/* Set by review_inflight. */
	size_t room; /* how many more messages may be sent */
	bool ending;
};

void
subscription_thread_wake(const struct stomp_subscription *sub)
{
	(void)eventfd_write(sub->wake_fd, 1);
}

static int
open_consumer(struct subscription_thread *thread, struct mq_error *e)
{
	const struct stomp_subscription *const sub = thread->sub;
	struct mq_consumer_options *const o = &thread->options;

	*o = (struct mq_consumer_options){ &thread->topic, 1, MQ_ANY_QUEUE,
		.until_us = MQ_NEVER, .follow = true,
		.cancel_fd = sub->wake_fd };
	if (sub->has_key)
		o->filter.key = mq_buf_bytes(&sub->key);
	if (sub->tags.size > 0)
		o->filter.tags = mq_buf_bytes(&sub->tags);
	if (thread->leases) {
		o->group = sub->group;
		o->sharing = MQ_BY_LEASE;
		o->lease_us = thread->server->lease_us;
		o->attempts = (uint32_t)thread->server->attempts;
	} else {
		o->start = MQ_START_LAST;
		o->bookmarks = &thread->bookmarks;
		o->missed = &thread->missed;
	}
	if ((sub->durable && durable_begin(sub, e) == -1) ||
	    mq_login_borrow(&sub->session->login, &thread->mq, e) == -1)
		return -1;
	return mq_consumer_open(thread->mq, o, &thread->consumer, e);
}

static void
add_outcome(struct subscription_thread *thread, const struct inflight *inflight,
    enum mq_verdict verdict, int64_t delay_us, const char *error)
{
	struct mq_outcome outcome = { inflight->lease, verdict, delay_us,
		.error = error };

	outcome.lease.group = thread->sub->group;
	if (thread->leases)
		mq_buf_add(&thread->outcomes, &outcome, sizeof(outcome));
}

static void
add_ack_outcome(struct subscription_thread *thread,
    const struct inflight *inflight)
{
	const bool retries = thread->leases && inflight->verdict == MQ_RETRY;

	add_outcome(thread, inflight, inflight->verdict,
	    retries ?
		mq_backoff_us(thread->server->backoff_us, inflight->attempt) :
		0,
	    inflight->verdict == MQ_ACK ? NULL : "NACK from a STOMP client");
}

/* Return a message that was in flight when the subscription ended.  A message
 * that crashes its clients must eventually run out of attempts, but messages
 * that were only prefetched behind it must not be dead-lettered with it. */
static void
add_unacked_outcome(struct subscription_thread *thread,
    const struct inflight *inflight, bool oldest)
{
	if (thread->sub->abandoned && thread->sub->mode != AUTO &&
	    (oldest || !inflight->lease.last))
		add_outcome(thread, inflight, MQ_RETRY, 0,
		    "the STOMP client went away with no answer");
	else
		add_outcome(thread, inflight, MQ_RETURN, 0, NULL);
}

/* Turn acks and due renewals into outcomes for the store, and work out how many
 * more messages may be sent.  Needs the lock. */
static void
review_inflight(struct subscription_thread *thread, bool renewing)
{
	struct stomp_subscription *const sub = thread->sub;
	struct inflight *const all = MQ_BUF_ITEMS(&sub->inflight,
	    struct inflight);
	size_t kept = 0;

	for (size_t i = 0; i < MQ_BUF_COUNT(&sub->inflight, *all); i++) {
		if (all[i].acked) {
			add_ack_outcome(thread, &all[i]);
		} else if (sub->mode == AUTO &&
		    all[i].end <= thread->connection->written) {
			add_outcome(thread, &all[i], MQ_ACK, 0, NULL);
		} else {
			if (thread->ending)
				add_unacked_outcome(thread, &all[i], kept == 0);
			else if (renewing)
				add_outcome(thread, &all[i], MQ_EXTEND,
				    thread->server->lease_us, NULL);
			all[kept++] = all[i];
		}
	}
	sub->inflight.size = thread->ending ? 0 : kept * sizeof(*all);
	sub->has_acks = false;
	sub->watches_output = !connection_has_room(thread->connection) ||
	    (sub->mode == AUTO && kept > 0);
	thread->room = sub->stage == RUNNING &&
		connection_has_room(thread->connection) ?
	    sub->prefetch - kept :
	    0;
	if (kept == 0)
		thread->renew_us = MQ_NEVER;
}

static int
store_outcomes(struct subscription_thread *thread, struct mq_error *e)
{
	struct stomp_subscription *const sub = thread->sub;
	const int64_t now_us = mq_clock_steady_us();
	const bool renewing = now_us >= thread->renew_us;
	enum mq_flush flush =
	    mq_gateway_background_flush(&thread->server->gateway);

	if (renewing)
		thread->renew_us = now_us + thread->server->lease_us / RENEWALS;
	mq_buf_clear(&thread->outcomes);
	(void)pthread_mutex_lock(&thread->connection->lock);
	thread->ending |= sub->stage == ENDING;
	/* The RECEIPT for UNSUBSCRIBE or DISCONNECT confirms all earlier
	 * acks. */
	if (sub->must_flush || thread->ending)
		flush = mq_gateway_flush(&thread->server->gateway);
	sub->must_flush = false;
	review_inflight(thread, renewing);
	(void)pthread_mutex_unlock(&thread->connection->lock);
	if (mq_buf_check(&thread->outcomes, e) == -1 ||
	    (thread->outcomes.size > 0 &&
		mq_acknowledge(thread->mq,
		    MQ_BUF_ITEMS(&thread->outcomes, struct mq_outcome),
		    MQ_BUF_COUNT(&thread->outcomes, struct mq_outcome), flush,
		    e) == -1))
		return -1;
	return flush == MQ_FLUSH_SYNC || now_us >= mq_flush_due(thread->mq) ?
	    mq_flush(thread->mq, e) :
	    0;
}

/* Add a MESSAGE frame.  The lease is NULL if the subscription has no group. */
static void
add_message(struct subscription_thread *thread,
    const struct mq_message *message, const struct mq_lease *lease)
{
	const struct stomp_subscription *const sub = thread->sub;
	struct inflight inflight = { message->id, .attempt = message->attempt };
	char id[MQ_ID_TEXT_SIZE];

	mq_id_format(&message->id, id);
	mq_buf_add_bytes(&thread->frames, mq_buf_bytes(&sub->head));
	frame_add_text(&thread->frames, sub->version, "message-id", id);
	if (sub->mode != AUTO)
		mq_buf_printf(&thread->frames, "ack:%s-%" PRIu64 "\n", id,
		    sub->number);
	if (thread->missed > 0)
		mq_buf_printf(&thread->frames, "mq-missed:%" PRIu64 "\n",
		    thread->missed);
	thread->missed = 0;
	message_add(&thread->frames, sub->version, message);
	inflight.end = thread->frames.size;
	if (lease != NULL)
		inflight.lease = *lease;
	if (lease != NULL || sub->mode != AUTO)
		mq_buf_add(&thread->fresh, &inflight, sizeof(inflight));
}

/* lease_messages and fetch_messages return 1 if more may be available at
 * once. */
static int
lease_messages(struct subscription_thread *thread, struct mq_error *e)
{
	const struct mq_job *jobs;
	const int count = mq_lease_jobs(thread->consumer, thread->room,
	    thread->room, &jobs, e);

	for (int i = 0; i < count; i++)
		add_message(thread, &jobs[i].message, &jobs[i].lease);
	if (count > 0 && thread->renew_us == MQ_NEVER)
		thread->renew_us = mq_clock_steady_us() +
		    thread->server->lease_us / RENEWALS;
	return count > 0 ? 1 : count;
}

static int
fetch_messages(struct subscription_thread *thread, struct mq_error *e)
{
	struct mq_message message;
	struct mq_batch batch;
	int rc = thread->in_batch ? 1 : mq_fetch(thread->consumer, &batch, e);

	if (rc != 1)
		return rc;
	for (size_t i = 0;
	     i < thread->room && thread->frames.size < FRAMES_BYTES &&
	     (rc = mq_next(thread->consumer, &message, e)) == 1;
	     i++)
		add_message(thread, &message, NULL);
	thread->in_batch = rc == 1;
	return rc == -1 ? -1 : 1;
}

/* Queue the new frames on the connection.  If the subscription is being ended,
 * their messages are returned to the group unsent instead. */
static int
queue_frames(struct subscription_thread *thread, struct mq_error *e)
{
	struct stomp_subscription *const sub = thread->sub;
	struct inflight *const fresh = MQ_BUF_ITEMS(&thread->fresh,
	    struct inflight);
	int rc;

	if (mq_buf_check(&thread->frames, e) == -1 ||
	    mq_buf_check(&thread->fresh, e) == -1)
		return -1;
	if (thread->frames.size == 0)
		return 0;
	(void)pthread_mutex_lock(&thread->connection->lock);
	for (size_t i = 0; i < MQ_BUF_COUNT(&thread->fresh, *fresh); i++) {
		fresh[i].end += thread->connection->queued;
		fresh[i].acked = sub->stage != RUNNING;
		fresh[i].verdict = MQ_RETURN;
	}
	mq_buf_add_bytes(&sub->inflight, mq_buf_bytes(&thread->fresh));
	if ((rc = mq_buf_check(&sub->inflight, e)) == 0 &&
	    sub->stage == RUNNING) {
		connection_queue(thread->connection, &thread->frames);
		connection_wake(thread->connection);
	}
	(void)pthread_mutex_unlock(&thread->connection->lock);
	buffer_reset(&thread->frames);
	mq_buf_clear(&thread->fresh);
	return rc;
}

static int
read_or_wait(struct subscription_thread *thread, struct mq_error *e)
{
	struct pollfd wake = { .fd = thread->sub->wake_fd, .events = POLLIN };
	int64_t due_us;
	eventfd_t count;
	int rc = 0;

	mq_alive(thread->consumer);
	if (thread->room > 0)
		rc = thread->leases ? lease_messages(thread, e) :
				      fetch_messages(thread, e);
	if (rc != 0)
		return rc == -1 ? -1 : queue_frames(thread, e);
	due_us = mq_sooner(thread->renew_us, mq_flush_due(thread->mq));
	if (thread->room > 0)
		rc = mq_wait(thread->consumer, due_us, e);
	else if ((rc = mq_poll(&wake, 1, due_us)) == -1)
		return mq_fail(e, errno, "wait for the client");
	if (rc == 1)
		(void)eventfd_read(wake.fd, &count);
	return rc == -1 ? -1 : 0;
}

/* Tell the connection's thread that this one has caught up, or has ended.  The
 * failure may be NULL. */
static void
report_state(struct subscription_thread *thread, bool ended,
    const struct mq_error *failure)
{
	struct stomp_subscription *const sub = thread->sub;

	(void)pthread_mutex_lock(&thread->connection->lock);
	if (failure != NULL && thread->connection->failure.status == 0)
		thread->connection->failure = *failure;
	if (ended || (!sub->caught_up && !sub->has_acks)) {
		sub->caught_up = true;
		sub->ended = ended;
		connection_wake(thread->connection);
	}
	(void)pthread_mutex_unlock(&thread->connection->lock);
}

static int
follow(struct subscription_thread *thread, struct mq_error *e)
{
	struct mq_error ignored; /* on failure the leases expire */

	while (store_outcomes(thread, e) == 0) {
		if (thread->ending)
			return 0;
		report_state(thread, false, NULL);
		if (read_or_wait(thread, e) == -1) {
			thread->ending = true;
			(void)store_outcomes(thread, &ignored);
			break;
		}
	}
	return -1;
}

void *
subscription_thread_run(void *arg)
{
	struct stomp_subscription *const sub = arg;
	struct subscription_thread f = { sub, &sub->session->connection,
		sub->session->server, sub->group[0] != '\0', sub->topic,
		.renew_us = MQ_NEVER };
	struct mq_error e;
	int rc = open_consumer(&f, &e);

	if (rc == 0) {
		rc = follow(&f, &e);
		mq_consumer_close(f.consumer);
	}
	mq_login_return(&sub->session->login, f.mq, rc == -1 ? &e : NULL);
	mq_buf_free(&f.bookmarks);
	mq_buf_free(&f.frames);
	mq_buf_free(&f.fresh);
	mq_buf_free(&f.outcomes);
	report_state(&f, true, rc == -1 ? &e : NULL);
	return NULL;
}
