#include "state_log.h"

#include <errno.h>
#include <stdlib.h>

#include <bsd/stdlib.h>

#include "base/io.h"

#define COPY_AFTER_BYTES (4 * MQ_MIB)
#define RECORD_OVERHEAD 64
#define LOOK_US (10 * MQ_MS)
#define LOOKS_MAX 500

/* A server takes a moment to see that a killed gateway has gone. */
#define CLAIM_US MQ_SECOND
#define CLAIM_PAUSE_US (100 * MQ_MS)

struct posting {
	struct mq_parcel parcel;
	struct mq_message message;
	struct mq_buf value;
	uint8_t key[];
};

bool
ledger_hides(const char *topic)
{
	return strncmp(topic, LEDGER_PREFIX, strlen(LEDGER_PREFIX)) == 0;
}

static int
create(struct ledger *l, struct mq_error *e)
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
ledger_close(struct ledger *l)
{
	struct mq_error ignored; /* a lost commit only keeps more */

	if (l->member != NULL)
		mq_consumer_close(l->member);
	(void)mq_close(l->mq, &ignored);
	l->member = NULL;
	l->mq = NULL;
}

/* Members must agree on their filter, and no other has ours. */
static int
claim(struct ledger *l, struct mq_error *e)
{
	const int64_t deadline_us = mq_clock_steady_us() + CLAIM_US;
	struct mq_options store = l->gateway->store.options;

	store.patient = true;
	if (mq_gateway_store_open(&l->gateway->store, &store, &l->mq, e) ==
		-1 ||
	    create(l, e) == -1)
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
take_record(struct ledger *l, struct mq_map *records,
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
load(struct ledger *l, struct mq_map *records, struct mq_error *e)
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
			    (rc = take_record(l, records, &message, e)) == 0)
				continue;
	}
	mq_consumer_close(reader);
	return rc;
}

int
ledger_open(struct ledger *l, struct mq_gateway *gateway, const char *name,
    struct mq_map *records, struct mq_error *e)
{
	*l = (struct ledger){ gateway, .topics = { l->topic },
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.change = PTHREAD_COND_INITIALIZER };
	(void)snprintf(l->topic, sizeof(l->topic), LEDGER_PREFIX "%s", name);
	arc4random_buf(&l->token, sizeof(l->token));
	l->options = (struct mq_consumer_options){ l->topics, 1, MQ_ANY_QUEUE,
		.filter.key = mq_bytes_at(&l->token, sizeof(l->token)),
		.until_us = MQ_NEVER, .follow = true, .group = l->topic,
		.cancel_fd = -1 };
	return claim(l, e) == -1 ? -1 : load(l, records, e);
}

/* Bytes count only now, or a copy would be due before the cursor can pass them.
 */
static void
account(struct ledger *l, const struct posting *p,
    const struct mq_error *failure)
{
	(void)pthread_mutex_lock(&l->lock);
	l->done++;
	if (p != NULL) {
		l->bytes += p->message.key.size + p->value.size +
		    RECORD_OVERHEAD;
		mq_deferred_flush_add(&l->unflushed, &p->parcel);
	}
	if (failure != NULL) {
		l->failures++;
		l->failure = *failure;
	}
	(void)pthread_cond_broadcast(&l->change);
	(void)pthread_mutex_unlock(&l->lock);
}

static void
posted(struct mq_parcel *parcel, const struct mq_error *failure)
{
	struct posting *const p = (struct posting *)parcel;

	account(parcel->arg, p, failure);
	mq_buf_free(&p->value);
	free(p);
}

void
ledger_put(struct ledger *l, char kind, struct mq_bytes name,
    struct mq_buf *value)
{
	struct posting *const p = value->failed || l->lost ?
	    NULL :
	    malloc(sizeof(*p) + 1 + name.size);
	struct mq_error e;

	(void)pthread_mutex_lock(&l->lock);
	l->posted++;
	(void)pthread_mutex_unlock(&l->lock);
	if (p == NULL) {
		(void)mq_fail(&e, l->lost ? EBUSY : ENOMEM, "append to %s",
		    l->topic);
		account(l, NULL, &e);
		mq_buf_free(value);
		return;
	}
	p->key[0] = (uint8_t)kind;
	memcpy(p->key + 1, name.data, name.size);
	p->value = *value;
	*value = (struct mq_buf){ 0 };
	p->message = (struct mq_message){ .body = mq_buf_bytes(&p->value),
		.key = mq_bytes_at(p->key, 1 + name.size) };
	p->parcel = (struct mq_parcel){
		{ .topic = l->topic, .flush = mq_gateway_flush(l->gateway) },
		&p->message, 1, .done = posted, .arg = l, .defer_flush = true
	};
	mq_courier_post(l->gateway->courier, &p->parcel);
	mq_courier_dispatch(l->gateway->courier);
}

/* With the lock.  It fails unless there have been just so many failures. */
static int
await(struct ledger *l, const uint64_t *failures, struct mq_error *e)
{
	for (const uint64_t goal = l->posted; l->done < goal;)
		(void)pthread_cond_wait(&l->change, &l->lock);
	if (l->failures == *failures)
		return 0;
	*e = l->failure;
	return -1;
}

/* With the lock, which it drops meanwhile.  Other threads need the same
 * tickets, so it works on a copy.  A failure leaves records missing until the
 * next copy of them all, and until then nobody needs the tickets. */
static int
flush(struct ledger *l, struct mq_error *e)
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
ledger_await(struct ledger *l, struct mq_error *e)
{
	int rc;

	(void)pthread_mutex_lock(&l->lock);
	rc = await(l, &l->mended, e);
	(void)pthread_mutex_unlock(&l->lock);
	return rc;
}

int
ledger_sync(struct ledger *l, struct mq_error *e)
{
	int rc;

	(void)pthread_mutex_lock(&l->lock);
	if ((rc = await(l, &l->mended, e)) == 0)
		rc = flush(l, e);
	(void)pthread_mutex_unlock(&l->lock);
	return rc;
}

void
ledger_doubt(struct ledger *l, const struct mq_error *why)
{
	(void)pthread_mutex_lock(&l->lock);
	l->failures++;
	l->failure = *why;
	(void)pthread_mutex_unlock(&l->lock);
}

bool
ledger_needs_copy(struct ledger *l)
{
	bool needs;

	(void)pthread_mutex_lock(&l->lock);
	needs = l->failures != l->mended ||
	    l->bytes > 3 * l->copy_bytes + COPY_AFTER_BYTES;
	(void)pthread_mutex_unlock(&l->lock);
	return needs;
}

/* An end that it finds may be that of an earlier look, and a server may be slow
 * to answer the next; so it goes on, for a while, until the offset goal. */
static int
pass_over(struct ledger *l, uint64_t goal, struct mq_error *e)
{
	struct mq_batch batch;
	int rc;

	if (l->member == NULL && claim(l, e) == -1)
		return -1;
	for (int ends = 0; (rc = mq_fetch(l->member, &batch, e)) != -1;) {
		if (rc == 1) {
			mq_done(l->member, batch.source, batch.next_offset);
			l->passed = batch.next_offset;
		} else if (mq_consumer_supply(l->member) != MQ_MORE &&
		    ++ends >= 2 && (l->passed >= goal || ends >= LOOKS_MAX)) {
			return 0;
		} else if (mq_wait(l->member, mq_clock_steady_us() + LOOK_US,
			       e) == -1) {
			break;
		}
	}
	return -1;
}

int
ledger_hold(struct ledger *l, struct mq_error *e)
{
	if (l->lost)
		return mq_fail(e, EBUSY, "claim %s", l->topic);
	if (pass_over(l, 0, e) == 0)
		return 0;
	ledger_close(l);
	return -1;
}

static int
pass_to_end(struct ledger *l, struct mq_error *e)
{
	const struct mq_consumer_options options = { l->topics, 1, MQ_ANY_QUEUE,
		.start = MQ_START_LAST, .count = 1, .until_us = MQ_NEVER,
		.cancel_fd = -1 };
	struct mq_consumer *reader;
	struct mq_batch last = { 0 };
	int rc = mq_consumer_open(l->mq, &options, &reader, e);

	if (rc == 0) {
		rc = mq_fetch(reader, &last, e);
		mq_consumer_close(reader);
	}
	if (rc == 1)
		rc = pass_over(l, last.next_offset, e);
	if (rc == -1)
		ledger_close(l);
	return rc;
}

int
ledger_copy(struct ledger *l, void (*put_all)(void *), void *arg,
    struct mq_error *e)
{
	uint64_t failures, before;
	int rc;

	if (ledger_hold(l, e) == -1 || pass_to_end(l, e) == -1)
		return -1;
	(void)pthread_mutex_lock(&l->lock);
	failures = l->failures;
	before = l->bytes;
	(void)pthread_mutex_unlock(&l->lock);
	put_all(arg);
	(void)pthread_mutex_lock(&l->lock);
	if ((rc = await(l, &failures, e)) == 0 && (rc = flush(l, e)) == 0)
		l->mended = failures;
	l->copy_bytes = l->bytes -= before;
	(void)pthread_mutex_unlock(&l->lock);
	if (rc == 0 && (rc = mq_commit(l->member, e)) == -1)
		ledger_close(l);
	return rc;
}
