/* A subscription's thread.  It reads only while the link has room, so a slow
 * client's backlog stays in the store; and it never waits for the client, so
 * leases are renewed whatever that does. */
#include <sys/eventfd.h>

#include <errno.h>
#include <inttypes.h>

#include "base/io.h"
#include "subscription.h"

#define RENEWALS 3 /* in the length of a lease */
#define FRAMES_BYTES (64 * MQ_KIB)

struct feed {
	struct subscription *sub;
	struct link *link;
	const struct server *server;
	bool leases;
	const char *topic;
	struct mq_consumer_options options;
	struct mq_buf bookmarks;
	uint64_t missed; /* expired unread, and the client has not been told */
	struct mq *mq;
	struct mq_consumer *consumer;
	bool in_batch;
	int64_t renew_us;
	struct mq_buf frames, fresh; /* to be queued; struct held for them */
	struct mq_buf outcomes;

	/* As of the last review. */
	size_t room; /* for so many more messages */
	bool ending;
};

void
feed_wake(const struct subscription *sub)
{
	(void)eventfd_write(sub->wake_fd, 1);
}

static int
open_feed(struct feed *f, struct mq_error *e)
{
	const struct subscription *const sub = f->sub;
	struct mq_consumer_options *const o = &f->options;

	*o = (struct mq_consumer_options){ &f->topic, 1, MQ_ANY_QUEUE,
		.until_us = MQ_NEVER, .follow = true,
		.cancel_fd = sub->wake_fd };
	if (sub->has_key)
		o->filter.key = mq_buf_bytes(&sub->key);
	if (sub->tags.size > 0)
		o->filter.tags = mq_buf_bytes(&sub->tags);
	if (f->leases) {
		o->group = sub->group;
		o->way = MQ_BY_LEASE;
		o->lease_us = f->server->lease_us;
		o->attempts = (uint32_t)f->server->attempts;
	} else {
		o->start = MQ_START_LAST;
		o->bookmarks = &f->bookmarks;
		o->missed = &f->missed;
	}
	if ((sub->durable && durable_begin(sub, e) == -1) ||
	    mq_pass_borrow(&sub->session->pass, &f->mq, e) == -1)
		return -1;
	return mq_consumer_open(f->mq, o, &f->consumer, e);
}

static void
note(struct feed *f, const struct held *held, enum mq_verdict verdict,
    int64_t delay_us, const char *error)
{
	struct mq_outcome outcome = { held->lease, verdict, delay_us,
		.error = error };

	outcome.lease.group = f->sub->group;
	if (f->leases)
		mq_buf_add(&f->outcomes, &outcome, sizeof(outcome));
}

static void
note_answer(struct feed *f, const struct held *held)
{
	const bool retries = f->leases && held->verdict == MQ_RETRY;

	note(f, held, held->verdict,
	    retries ? mq_backoff_us(f->server->backoff_us, held->attempt) : 0,
	    held->verdict == MQ_ACK ? NULL : "NACK from a STOMP client");
}

/* A message that kills its clients must run out of attempts, but those that
 * were only prefetched behind it must not die with it. */
static void
note_unanswered(struct feed *f, const struct held *held, bool oldest)
{
	if (f->sub->abandoned && f->sub->mode != AUTO &&
	    (oldest || !held->lease.last))
		note(f, held, MQ_RETRY, 0,
		    "the STOMP client went away with no answer");
	else
		note(f, held, MQ_RETURN, 0, NULL);
}

/* With the lock: turn what is held into outcomes, and see what may be done. */
static void
review(struct feed *f, bool renewing)
{
	struct subscription *const sub = f->sub;
	struct held *const all = MQ_BUF_ITEMS(&sub->held, struct held);
	size_t kept = 0;

	for (size_t i = 0; i < MQ_BUF_COUNT(&sub->held, *all); i++) {
		if (all[i].answered) {
			note_answer(f, &all[i]);
		} else if (sub->mode == AUTO &&
		    all[i].end <= f->link->written) {
			note(f, &all[i], MQ_ACK, 0, NULL);
		} else {
			if (f->ending)
				note_unanswered(f, &all[i], kept == 0);
			else if (renewing)
				note(f, &all[i], MQ_EXTEND, f->server->lease_us,
				    NULL);
			all[kept++] = all[i];
		}
	}
	sub->held.size = f->ending ? 0 : kept * sizeof(*all);
	sub->has_answers = false;
	sub->watches_output = !link_has_room(f->link) ||
	    (sub->mode == AUTO && kept > 0);
	f->room = sub->stage == FEEDING && link_has_room(f->link) ?
	    sub->prefetch - kept :
	    0;
	if (kept == 0)
		f->renew_us = MQ_NEVER;
}

static int
settle(struct feed *f, struct mq_error *e)
{
	struct subscription *const sub = f->sub;
	const int64_t now_us = mq_clock_steady_us();
	const bool renewing = now_us >= f->renew_us;
	enum mq_flush flush = mq_gateway_background_flush(&f->server->gateway);

	if (renewing)
		f->renew_us = now_us + f->server->lease_us / RENEWALS;
	mq_buf_clear(&f->outcomes);
	(void)pthread_mutex_lock(&f->link->lock);
	f->ending |= sub->stage == ENDING;
	/* The RECEIPT of UNSUBSCRIBE or DISCONNECT covers the answers before
	 * it. */
	if (sub->must_flush || f->ending)
		flush = mq_gateway_flush(&f->server->gateway);
	sub->must_flush = false;
	review(f, renewing);
	(void)pthread_mutex_unlock(&f->link->lock);
	if (mq_buf_check(&f->outcomes, e) == -1 ||
	    (f->outcomes.size > 0 &&
		mq_settle(f->mq, MQ_BUF_ITEMS(&f->outcomes, struct mq_outcome),
		    MQ_BUF_COUNT(&f->outcomes, struct mq_outcome), flush,
		    e) == -1))
		return -1;
	return flush == MQ_FLUSH_SYNC || now_us >= mq_flush_due(f->mq) ?
	    mq_flush(f->mq, e) :
	    0;
}

/* The lease is NULL outside a group. */
static void
add_message(struct feed *f, const struct mq_message *message,
    const struct mq_lease *lease)
{
	const struct subscription *const sub = f->sub;
	struct held held = { message->id, .attempt = message->attempt };
	char id[MQ_ID_TEXT_SIZE];

	mq_id_format(&message->id, id);
	mq_buf_add_bytes(&f->frames, mq_buf_bytes(&sub->head));
	frame_add_text(&f->frames, sub->version, "message-id", id);
	if (sub->mode != AUTO)
		mq_buf_printf(&f->frames, "ack:%s-%" PRIu64 "\n", id,
		    sub->number);
	if (f->missed > 0)
		mq_buf_printf(&f->frames, "mq-missed:%" PRIu64 "\n", f->missed);
	f->missed = 0;
	message_add(&f->frames, sub->version, message);
	held.end = f->frames.size;
	if (lease != NULL)
		held.lease = *lease;
	if (lease != NULL || sub->mode != AUTO)
		mq_buf_add(&f->fresh, &held, sizeof(held));
}

/* These two return 1 if there may be more at once. */
static int
take_jobs(struct feed *f, struct mq_error *e)
{
	const struct mq_job *jobs;
	const int count = mq_take_jobs(f->consumer, f->room, f->room, &jobs, e);

	for (int i = 0; i < count; i++)
		add_message(f, &jobs[i].message, &jobs[i].lease);
	if (count > 0 && f->renew_us == MQ_NEVER)
		f->renew_us = mq_clock_steady_us() +
		    f->server->lease_us / RENEWALS;
	return count > 0 ? 1 : count;
}

static int
fetch(struct feed *f, struct mq_error *e)
{
	struct mq_message message;
	struct mq_batch batch;
	int rc = f->in_batch ? 1 : mq_fetch(f->consumer, &batch, e);

	if (rc != 1)
		return rc;
	for (size_t i = 0; i < f->room && f->frames.size < FRAMES_BYTES &&
	     (rc = mq_next(f->consumer, &message, e)) == 1;
	     i++)
		add_message(f, &message, NULL);
	f->in_batch = rc == 1;
	return rc == -1 ? -1 : 1;
}

/* What was taken while the subscription was being ended goes back unseen. */
static int
hand_over(struct feed *f, struct mq_error *e)
{
	struct subscription *const sub = f->sub;
	struct held *const fresh = MQ_BUF_ITEMS(&f->fresh, struct held);
	int rc;

	if (mq_buf_check(&f->frames, e) == -1 ||
	    mq_buf_check(&f->fresh, e) == -1)
		return -1;
	if (f->frames.size == 0)
		return 0;
	(void)pthread_mutex_lock(&f->link->lock);
	for (size_t i = 0; i < MQ_BUF_COUNT(&f->fresh, *fresh); i++) {
		fresh[i].end += f->link->queued;
		fresh[i].answered = sub->stage != FEEDING;
		fresh[i].verdict = MQ_RETURN;
	}
	mq_buf_add_bytes(&sub->held, mq_buf_bytes(&f->fresh));
	if ((rc = mq_buf_check(&sub->held, e)) == 0 && sub->stage == FEEDING) {
		link_queue(f->link, &f->frames);
		link_wake(f->link);
	}
	(void)pthread_mutex_unlock(&f->link->lock);
	buffer_reset(&f->frames);
	mq_buf_clear(&f->fresh);
	return rc;
}

static int
advance(struct feed *f, struct mq_error *e)
{
	struct pollfd wake = { .fd = f->sub->wake_fd, .events = POLLIN };
	int64_t due_us;
	eventfd_t count;
	int rc = 0;

	mq_alive(f->consumer);
	if (f->room > 0)
		rc = f->leases ? take_jobs(f, e) : fetch(f, e);
	if (rc != 0)
		return rc == -1 ? -1 : hand_over(f, e);
	due_us = mq_sooner(f->renew_us, mq_flush_due(f->mq));
	if (f->room > 0)
		rc = mq_wait(f->consumer, due_us, e);
	else if ((rc = mq_poll(&wake, 1, due_us)) == -1)
		return mq_fail(e, errno, "wait for the client");
	if (rc == 1)
		(void)eventfd_read(wake.fd, &count);
	return rc == -1 ? -1 : 0;
}

/* The failure may be NULL. */
static void
report(struct feed *f, bool ended, const struct mq_error *failure)
{
	struct subscription *const sub = f->sub;

	(void)pthread_mutex_lock(&f->link->lock);
	if (failure != NULL && f->link->failure.status == 0)
		f->link->failure = *failure;
	if (ended || (!sub->settled && !sub->has_answers)) {
		sub->settled = true;
		sub->ended = ended;
		link_wake(f->link);
	}
	(void)pthread_mutex_unlock(&f->link->lock);
}

static int
follow(struct feed *f, struct mq_error *e)
{
	struct mq_error ignored; /* the leases then run out */

	while (settle(f, e) == 0) {
		if (f->ending)
			return 0;
		report(f, false, NULL);
		if (advance(f, e) == -1) {
			f->ending = true;
			(void)settle(f, &ignored);
			break;
		}
	}
	return -1;
}

void *
feed_run(void *arg)
{
	struct subscription *const sub = arg;
	struct feed f = { sub, &sub->session->link, sub->session->server,
		sub->group[0] != '\0', sub->topic, .renew_us = MQ_NEVER };
	struct mq_error e;
	int rc = open_feed(&f, &e);

	if (rc == 0) {
		rc = follow(&f, &e);
		mq_consumer_close(f.consumer);
	}
	mq_pass_return(&sub->session->pass, f.mq, rc == -1 ? &e : NULL);
	mq_buf_free(&f.bookmarks);
	mq_buf_free(&f.frames);
	mq_buf_free(&f.fresh);
	mq_buf_free(&f.outcomes);
	report(&f, true, rc == -1 ? &e : NULL);
	return NULL;
}
