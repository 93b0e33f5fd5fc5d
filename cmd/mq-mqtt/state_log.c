#include "state_log.h"

#include <errno.h>
#include <stdlib.h>

#include <bsd/stdlib.h>

#include "base/io.h"

#define COPY_AFTER_BYTES (4 * MQ_MIB)
#define RECORD_OVERHEAD 64
#define POLL_US (10 * MQ_MS)
#define POLLS_MAX 500

/* How long to retry a claim.  A server takes a moment to notice that a killed
 * gateway has gone. */
#define CLAIM_US MQ_SECOND
#define CLAIM_PAUSE_US (100 * MQ_MS)

struct pending_record {
	struct mq_append_request append;
	struct mq_message message;
	struct mq_buf value;
	uint8_t key[];
};

bool
is_state_topic(const char *topic)
{
	return strncmp(topic, STATE_LOG_PREFIX, strlen(STATE_LOG_PREFIX)) == 0;
}

static int
create_topic(struct state_log *l, struct mq_error *e)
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

	if (mq_topic_settings(l->mq, l->topic, &found, e) == 0)
		return 0;
	return e->status != EX_NOINPUT ?
	    -1 :
	    mq_topic_change(l->mq, MQ_TOPIC_CREATE, l->topic, &settings, e);
}

void
state_log_close(struct state_log *l)
{
	/* A lost commit only keeps old records longer. */
	struct mq_error ignored;

	if (l->member != NULL)
		mq_consumer_close(l->member);
	(void)mq_close(l->mq, &ignored);
	l->member = NULL;
	l->mq = NULL;
}

/* Claim the gateway's name by joining its group.  A group's members must all
 * have the same filter, and ours is a random token, so a second gateway cannot
 * join. */
static int
claim_name(struct state_log *l, struct mq_error *e)
{
	const int64_t deadline_us = mq_clock_steady_us() + CLAIM_US;
	struct mq_options store = l->gateway->store.options;

	store.retry_open = true;
	if (mq_gateway_store_open(&l->gateway->store, &store, &l->mq, e) ==
		-1 ||
	    create_topic(l, e) == -1)
		return -1;
	while (mq_consumer_open(l->mq, &l->options, &l->member, e) == -1) {
		l->member = NULL;
		if (e->status != EX_CONFIG)
			return -1;
		l->lost = mq_clock_steady_us() >= deadline_us;
		if (l->lost)
			return mq_refuse(e, EX_TEMPFAIL,
			    "another mq-mqtt is running with the state in %s; give this one another --name",
			    l->topic);
		(void)mq_poll(NULL, 0, mq_clock_steady_us() + CLAIM_PAUSE_US);
	}
	return 0;
}

static int
apply_record(struct state_log *l, struct mq_map *records,
    const struct mq_message *m, struct mq_error *e)
{
	struct record *r = mq_map_find(records, m->key);

	l->bytes += m->key.size + m->body.size + RECORD_OVERHEAD;
	if (r != NULL) {
		mq_buf_free(&r->value);
		mq_map_delete(records, r);
	}
	if (m->key.size == 0 || m->body.size == 0)
		return 0;
	if ((r = mq_map_add(records, m->key, sizeof(*r))) == NULL)
		return mq_fail(e, errno, "read %s", l->topic);
	mq_buf_add_bytes(&r->value, m->body);
	return mq_buf_check(&r->value, e);
}

static int
load_records(struct state_log *l, struct mq_map *records, struct mq_error *e)
{
	struct mq_consumer_options options = l->options;
	struct mq_consumer *reader;
	struct mq_message message;
	struct mq_batch batch;
	int rc = 0;

	options.filter.key = mq_bytes_of(NULL);
	options.peek = true;
	options.follow = false;
	if (mq_consumer_open(l->mq, &options, &reader, e) == -1)
		return -1;
	while (rc != -1 && (rc = mq_fetch(reader, &batch, e)) != -1) {
		if (rc == 0 && mq_consumer_finished(reader))
			break;
		if (rc == 0)
			rc = mq_wait(reader, MQ_NEVER, e);
		else
			while ((rc = mq_next(reader, &message, e)) == 1 &&
			    (rc = apply_record(l, records, &message, e)) == 0)
				continue;
	}
	mq_consumer_close(reader);
	return rc;
}

int
state_log_open(struct state_log *l, struct mq_gateway *gateway,
    const char *name, struct mq_map *records, struct mq_error *e)
{
	*l = (struct state_log){ gateway, .topics = { l->topic },
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.change = PTHREAD_COND_INITIALIZER };
	(void)snprintf(l->topic, sizeof(l->topic), STATE_LOG_PREFIX "%s", name);
	arc4random_buf(&l->token, sizeof(l->token));
	l->options = (struct mq_consumer_options){ l->topics, 1, MQ_ANY_QUEUE,
		.filter.key = mq_bytes_at(&l->token, sizeof(l->token)),
		.until_us = MQ_NEVER, .follow = true, .group = l->topic,
		.cancel_fd = -1 };
	return claim_name(l, e) == -1 ? -1 : load_records(l, records, e);
}

/* Count a finished write.  Its bytes are counted now rather than when queued,
 * or a copy could fall due before the cursor is able to move past them. */
static void
count_write(struct state_log *l, const struct pending_record *p,
    const struct mq_error *failure)
{
	(void)pthread_mutex_lock(&l->lock);
	l->done++;
	if (p != NULL) {
		l->bytes += p->message.key.size + p->value.size +
		    RECORD_OVERHEAD;
		mq_deferred_flush_add(&l->unflushed, &p->append);
	}
	if (failure != NULL) {
		l->failures++;
		l->failure = *failure;
	}
	(void)pthread_cond_broadcast(&l->change);
	(void)pthread_mutex_unlock(&l->lock);
}

static void
posted(struct mq_append_request *append, const struct mq_error *failure)
{
	struct pending_record *const p = (struct pending_record *)append;

	count_write(append->arg, p, failure);
	mq_buf_free(&p->value);
	free(p);
}

void
state_log_put(struct state_log *l, char kind, struct mq_bytes name,
    struct mq_buf *value)
{
	struct pending_record *const p = value->failed || l->lost ?
	    NULL :
	    malloc(sizeof(*p) + 1 + name.size);
	struct mq_error e;

	(void)pthread_mutex_lock(&l->lock);
	l->posted++;
	(void)pthread_mutex_unlock(&l->lock);
	if (p == NULL) {
		(void)mq_fail(&e, l->lost ? EBUSY : ENOMEM, "append to %s",
		    l->topic);
		count_write(l, NULL, &e);
		mq_buf_free(value);
		return;
	}
	p->key[0] = (uint8_t)kind;
	memcpy(p->key + 1, name.data, name.size);
	p->value = *value;
	*value = (struct mq_buf){ 0 };
	p->message = (struct mq_message){ .body = mq_buf_bytes(&p->value),
		.key = mq_bytes_at(p->key, 1 + name.size) };
	p->append = (struct mq_append_request){
		{ .topic = l->topic, .flush = mq_gateway_flush(l->gateway) },
		&p->message, 1, .done = posted, .arg = l, .defer_flush = true
	};
	mq_append_batcher_post(l->gateway->batcher, &p->append);
	mq_append_batcher_dispatch(l->gateway->batcher);
}

/* Wait for all queued records, with l->lock held.  Fails unless the count of
 * failures then equals *failures. */
static int
await_writes(struct state_log *l, const uint64_t *failures, struct mq_error *e)
{
	for (const uint64_t goal = l->posted; l->done < goal;)
		(void)pthread_cond_wait(&l->change, &l->lock);
	if (l->failures == *failures)
		return 0;
	*e = l->failure;
	return -1;
}

/* Wait for the flush.  Needs l->lock, and releases it while waiting.  Other
 * threads need the same flush tickets, so this works on a copy of them.  After
 * a failure, records count as missing until the next full copy, so the tickets
 * can be dropped. */
static int
flush(struct state_log *l, struct mq_error *e)
{
	struct mq_deferred_flush copy = l->unflushed;
	int rc;

	(void)pthread_mutex_unlock(&l->lock);
	rc = mq_deferred_flush_wait(&copy, e);
	(void)pthread_mutex_lock(&l->lock);
	if (rc == -1) {
		l->unflushed.count = 0;
		l->failures++;
		l->failure = *e;
	}
	return rc;
}

int
state_log_await(struct state_log *l, struct mq_error *e)
{
	int rc;

	(void)pthread_mutex_lock(&l->lock);
	rc = await_writes(l, &l->repaired, e);
	(void)pthread_mutex_unlock(&l->lock);
	return rc;
}

int
state_log_sync(struct state_log *l, struct mq_error *e)
{
	int rc;

	(void)pthread_mutex_lock(&l->lock);
	if ((rc = await_writes(l, &l->repaired, e)) == 0)
		rc = flush(l, e);
	(void)pthread_mutex_unlock(&l->lock);
	return rc;
}

void
state_log_invalidate(struct state_log *l, const struct mq_error *why)
{
	(void)pthread_mutex_lock(&l->lock);
	l->failures++;
	l->failure = *why;
	(void)pthread_mutex_unlock(&l->lock);
}

bool
state_log_needs_copy(struct state_log *l)
{
	bool needs;

	(void)pthread_mutex_lock(&l->lock);
	needs = l->failures != l->repaired ||
	    l->bytes > 3 * l->copy_bytes + COPY_AFTER_BYTES;
	(void)pthread_mutex_unlock(&l->lock);
	return needs;
}

/* Move the member to the end of the topic.  An end that a fetch reports may be
 * out of date, and a server may be slow to report the new one, so keep trying
 * for a limited time until the offset goal is reached. */
static int
skip_to(struct state_log *l, uint64_t goal, struct mq_error *e)
{
	struct mq_batch batch;
	int rc;

	for (int ends = 0; (rc = mq_fetch(l->member, &batch, e)) != -1;) {
		if (rc == 1) {
			mq_done(l->member, batch.source, batch.next_offset);
			l->passed = batch.next_offset;
		} else if (mq_consumer_fetch_state(l->member) != MQ_MORE &&
		    ++ends >= 2 && (l->passed >= goal || ends >= POLLS_MAX)) {
			return 0;
		} else if (mq_wait(l->member, mq_clock_steady_us() + POLL_US,
			       e) == -1) {
			break;
		}
	}
	return -1;
}

/* Get the offset that follows the topic's last record, or 0 if it has none. */
static int
find_end(struct state_log *l, uint64_t *end, struct mq_error *e)
{
	const struct mq_consumer_options options = { l->topics, 1, MQ_ANY_QUEUE,
		.start = MQ_START_LAST, .count = 1, .until_us = MQ_NEVER,
		.cancel_fd = -1 };
	struct mq_consumer *reader;
	struct mq_batch last;
	int rc;

	if (mq_consumer_open(l->mq, &options, &reader, e) == -1)
		return -1;
	rc = mq_fetch(reader, &last, e);
	*end = rc == 1 ? last.next_offset : 0;
	mq_consumer_close(reader);
	return rc == -1 ? -1 : 0;
}

/* Keep the claim by fetching as the group's member, joining again if need be.
 * With to_end, wait for the member to pass every record written so far. */
static int
keep_claim(struct state_log *l, bool to_end, struct mq_error *e)
{
	uint64_t goal = 0;

	if (l->lost)
		return mq_fail(e, EBUSY, "claim %s", l->topic);
	if ((l->member == NULL && claim_name(l, e) == -1) ||
	    (to_end && find_end(l, &goal, e) == -1) ||
	    skip_to(l, goal, e) == -1) {
		state_log_close(l);
		return -1;
	}
	return 0;
}

int
state_log_keep_claim(struct state_log *l, struct mq_error *e)
{
	return keep_claim(l, false, e);
}

int
state_log_copy(struct state_log *l, void (*put_all)(void *arg), void *arg,
    struct mq_error *e)
{
	uint64_t failures, before;
	int rc;

	if (keep_claim(l, true, e) == -1)
		return -1;
	(void)pthread_mutex_lock(&l->lock);
	failures = l->failures;
	before = l->bytes;
	(void)pthread_mutex_unlock(&l->lock);
	put_all(arg);
	(void)pthread_mutex_lock(&l->lock);
	if ((rc = await_writes(l, &failures, e)) == 0 &&
	    (rc = flush(l, e)) == 0)
		l->repaired = failures;
	l->copy_bytes = l->bytes -= before;
	(void)pthread_mutex_unlock(&l->lock);
	if (rc == 0 && (rc = mq_commit(l->member, e)) == -1)
		state_log_close(l);
	return rc;
}
