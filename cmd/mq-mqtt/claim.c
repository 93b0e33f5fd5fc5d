/* The claim on the gateway's name.  A group's members must all have the same
 * filter, and ours is a random token, so a second gateway cannot join. */
#include <bsd/stdlib.h>

#include "base/io.h"
#include "server.h"

#define POLL_US (10 * MQ_MS)
#define POLLS_MAX 500

/* How long to retry a claim.  A server takes a moment to notice that a killed
 * gateway has gone. */
#define CLAIM_US MQ_SECOND
#define CLAIM_PAUSE_US (100 * MQ_MS)

void
claim_init(struct claim *c, const struct mq_options *store, const char *topic)
{
	*c = (struct claim){ *store, .topics = { topic } };
	c->store.retry_open = true;
	c->store.observer.progress = NULL;
	arc4random_buf(&c->token, sizeof(c->token));
	c->options = (struct mq_consumer_options){ c->topics, 1, MQ_ANY_QUEUE,
		.filter.key = mq_bytes_at(&c->token, sizeof(c->token)),
		.until_us = MQ_NEVER, .follow = true, .group = topic,
		.cancel_fd = -1 };
}

static int
create_topic(struct claim *c, struct mq_error *e)
{
	struct mq_settings settings = { .given = 1U << MQ_SET_QUEUES |
		    1U << MQ_SET_MAX_AGE | 1U << MQ_SET_MAX_SIZE |
		    1U << MQ_SET_UNREAD | 1U << MQ_SET_MAX_MESSAGE,
		.value = { [MQ_SET_QUEUES] = 1,
		    [MQ_SET_MAX_AGE] = MQ_CONSUMED,
		    [MQ_SET_MAX_SIZE] = MQ_UNLIMITED,
		    [MQ_SET_UNREAD] = MQ_UNREAD_KEEP,
		    [MQ_SET_MAX_MESSAGE] = MQ_BODY_MAX } };
	struct mq_settings found;

	if (mq_topic_settings(c->mq, c->topics[0], &found, e) == 0)
		return 0;
	return e->status != EX_NOINPUT ?
	    -1 :
	    mq_topic_change(c->mq, MQ_TOPIC_CREATE, c->topics[0], &settings, e);
}

int
claim_open(struct claim *c, struct mq_error *e)
{
	const int64_t deadline_us = mq_clock_steady_us() + CLAIM_US;
	struct mq_consumer *member;
	struct mq *mq;

	if (mq_open(&mq, &c->store, e) == -1)
		return -1;
	c->mq = mq;
	c->store.create = false;
	if (create_topic(c, e) == -1)
		return -1;
	while (mq_consumer_open(mq, &c->options, &member, e) == -1) {
		if (e->status != EX_CONFIG)
			return -1;
		if ((c->taken = mq_clock_steady_us() >= deadline_us))
			return mq_refuse(e, EX_TEMPFAIL,
			    "another mq-mqtt is running with the state in %s; give this one another --name",
			    c->topics[0]);
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + CLAIM_PAUSE_US);
	}
	c->member = member;
	return 0;
}

void
claim_close(struct claim *c)
{
	struct mq_error ignored; /* a lost commit only keeps old records */

	mq_consumer_close(c->member);
	(void)mq_close(c->mq, &ignored);
	c->member = NULL;
	c->mq = NULL;
}

static int
note_end(void *end, struct mq_consumer *consumer, const struct mq_batch *batch,
    struct mq_error *e)
{
	(void)consumer;
	(void)e;
	*(uint64_t *)end = batch->next_offset;
	return 0;
}

/* An end that a fetch reports may be out of date, and a server may be slow to
 * report the new one, so keep trying for a limited time. */
int
claim_renew(struct claim *c, bool to_end, struct mq_error *e)
{
	const struct mq_consumer_options last = { c->topics, 1, MQ_ANY_QUEUE,
		.start = MQ_START_LAST, .count = 1, .until_us = MQ_NEVER,
		.cancel_fd = -1 };
	struct mq_batch batch;
	uint64_t goal = 0;
	int rc;

	if (to_end && log_read(c->mq, &last, note_end, &goal, e) == -1)
		return -1;
	for (int ends = 0; (rc = mq_fetch(c->member, &batch, e)) != -1;) {
		if (rc == 1) {
			mq_done(c->member, batch.source, batch.next_offset);
			c->passed = batch.next_offset;
		} else if (mq_consumer_fetch_state(c->member) != MQ_MORE &&
		    ++ends >= 2 && (c->passed >= goal || ends >= POLLS_MAX)) {
			return 0;
		} else if (mq_wait(c->member, mq_clock_steady_us() + POLL_US,
			       e) == -1) {
			break;
		}
	}
	return -1;
}
