/* Sending a subscription's messages, and remembering those that are not
 * acknowledged yet.  The core supplies messages only while the connection has
 * room, so a slow client's backlog stays in the store. */
#include <errno.h>

#include "subscription.h"

static struct delivery *
all_of(const struct subscription *sub)
{
	return MQ_BUF_ITEMS(&sub->deliveries.all, struct delivery);
}

static size_t
end_of(const struct subscription *sub)
{
	return MQ_BUF_COUNT(&sub->deliveries.all, struct delivery);
}

/* Count the array of deliveries against --max-memory.  It needs no refusal,
 * since deliveries stop when memory is spent. */
static void
count_memory(struct subscription *sub)
{
	const size_t bytes = sub->deliveries.all.capacity;

	if (bytes > sub->deliveries.bytes)
		session_hold(sub->session, bytes - sub->deliveries.bytes);
	else if (bytes < sub->deliveries.bytes)
		session_release(sub->session, sub->deliveries.bytes - bytes);
	sub->deliveries.bytes = bytes;
}

static void
send_message(struct subscription *sub, const struct mq_message *message,
    uint64_t missed)
{
	struct session *const s = sub->session;
	struct mq_buf *const out = session_output(s);
	struct delivery d = { ++sub->last_tag, .id = message->id };
	char id[MQ_ID_TEXT_SIZE];

	mq_id_format(&message->id, id);
	mq_buf_add_bytes(out, mq_buf_bytes(&sub->head));
	mq_buf_add_bytes(out, mq_bytes_of("message-id:"));
	mq_buf_add(out, id, sizeof(id) - 1);
	if (sub->mode == AUTO) {
		mq_buf_add(out, "\n", 1);
	} else {
		mq_buf_add_bytes(out, mq_bytes_of("\nack:"));
		mq_buf_add(out, id, sizeof(id) - 1);
		frame_add_number(out, "-", sub->number);
	}
	if (missed > 0)
		frame_add_number(out, "mq-missed:", missed);
	message_add(out, s->parser.version, message);
	session_end_frame(s);
	if (sub->mode == AUTO && sub->reader != NULL)
		return;
	if (sub->mode == AUTO)
		d.end = mq_connection_counts(s->connection).added;
	mq_buf_add(&sub->deliveries.all, &d, sizeof(d));
	sub->deliveries.count += !sub->deliveries.all.failed;
	count_memory(sub);
}

static void
opened(void *arg)
{
	struct subscription *const sub = arg;

	sub->opened = true;
	session_resume(sub->session, NULL);
}

static void
failed(void *arg, const struct mq_error *why)
{
	struct subscription *const sub = arg;

	if (sub->opened)
		session_fail(sub->session, NULL, why);
	else
		session_resume(sub->session, why);
}

static void
read_messages(void *arg)
{
	struct subscription *const sub = arg;
	const uint64_t *const missed = mq_reader_options(sub->reader)->missed;
	struct mq_message message;
	struct mq_error e;
	int rc = 0;

	if (!sub->opened)
		opened(sub);
	while (!(sub->full = sub->deliveries.count == sub->prefetch) &&
	    (rc = mq_reader_next(sub->reader, &message, &e)) == 1) {
		send_message(sub, &message, *missed - sub->missed);
		sub->missed = *missed;
	}
	if (sub->full)
		mq_reader_pause(sub->reader);
	if (rc == -1 || mq_buf_check(&sub->deliveries.all, &e) == -1)
		failed(sub, &e);
}

static void
send_jobs(void *arg, const struct mq_job *jobs, size_t count,
    uint64_t first_tag)
{
	struct subscription *const sub = arg;
	struct mq_error e;

	sub->last_tag = first_tag - 1;
	for (size_t i = 0; i < count; i++)
		send_message(sub, &jobs[i].message, 0);
	if (mq_buf_check(&sub->deliveries.all, &e) == -1)
		failed(sub, &e);
	else if (sub->mode == AUTO)
		auto_ack_sent(sub);
}

int
deliveries_start(struct subscription *sub, struct mq_error *e)
{
	static const struct mq_reader_calls reader_calls = { read_messages,
		.failed = failed };
	static const struct mq_subscriber_calls subscriber_calls = { send_jobs,
		failed, .opened = opened };
	const struct gateway *const g = sub->session->gateway;
	struct mq_connection *const c = sub->session->connection;
	const char *const topic = sub->topic;
	struct mq_subscriber_options options = {
		{ &topic, 1, MQ_ANY_QUEUE, .until_us = MQ_NEVER, .follow = true,
		    .cancel_fd = -1 },
		sub->prefetch, .abandoned = ABANDONED
	};
	struct mq_consumer_options *const o = &options.consumer;
	struct mq_buf bookmarks = { 0 };

	if (sub->has_key)
		o->filter.key = mq_buf_bytes(&sub->key);
	if (sub->tags.size > 0)
		o->filter.tags = mq_buf_bytes(&sub->tags);
	if (sub->group[0] == '\0') {
		o->start = MQ_START_LAST;
		o->bookmarks = &bookmarks;
		o->missed = &sub->missed;
		sub->reader = mq_reader_open(mq_connection_server(c), c, o,
		    &reader_calls, sub, e);
		return sub->reader == NULL ? -1 : 0;
	}
	o->group = sub->group;
	o->sharing = MQ_BY_LEASE;
	o->lease_us = g->lease_us;
	o->attempts = (uint32_t)g->attempts;
	sub->subscriber = mq_subscriber_open(c, &options, &subscriber_calls,
	    sub, e);
	return sub->subscriber == NULL ? -1 : 0;
}

uint64_t
deliveries_find(const struct subscription *sub, const struct mq_id *id)
{
	const struct delivery *const all = all_of(sub);

	for (size_t i = sub->deliveries.oldest; i < end_of(sub); i++)
		if (!all[i].ended && memcmp(&all[i].id, id, sizeof(*id)) == 0)
			return all[i].tag;
	return 0;
}

/* Drop the deliveries that have ended, once they are the greater part. */
static void
compact(struct subscription *sub)
{
	struct delivery *const all = all_of(sub);
	size_t kept = 0;

	while (sub->deliveries.oldest < end_of(sub) &&
	    all[sub->deliveries.oldest].ended)
		sub->deliveries.oldest++;
	if (2 * sub->deliveries.count > end_of(sub))
		return;
	for (size_t i = sub->deliveries.oldest; i < end_of(sub); i++)
		if (!all[i].ended)
			all[kept++] = all[i];
	sub->deliveries.all.size = kept * sizeof(*all);
	sub->deliveries.oldest = 0;
	if (kept == 0)
		mq_buf_free(&sub->deliveries.all);
	count_memory(sub);
}

void
deliveries_end(struct subscription *sub,
    const struct mq_delivery_verdict *verdict, struct mq_acks *acks)
{
	struct delivery *const all = all_of(sub);

	for (size_t i = sub->deliveries.oldest;
	     i < end_of(sub) && all[i].tag <= verdict->tag; i++)
		if (!all[i].ended &&
		    (verdict->cumulative || all[i].tag == verdict->tag)) {
			all[i].ended = true;
			sub->deliveries.count--;
		}
	compact(sub);
	if (sub->subscriber != NULL)
		(void)mq_subscriber_acknowledge(sub->subscriber, verdict, acks);
	else if (sub->full && !sub->ended)
		read_messages(sub);
}

void
deliveries_stop(struct subscription *sub)
{
	mq_timer_set(mq_connection_server(sub->session->connection),
	    &sub->timer, MQ_NEVER);
	mq_reader_close(sub->reader);
	mq_subscriber_close(sub->subscriber);
	sub->reader = NULL;
	sub->subscriber = NULL;
	mq_buf_free(&sub->deliveries.all);
	sub->deliveries.oldest = sub->deliveries.count = 0;
	count_memory(sub);
}

/* It is not the client's fault if the gateway stops, so no attempt counts. */
void
deliveries_close(struct subscription *sub, const struct mq_error *why)
{
	static const struct mq_delivery_verdict untried = { UINT64_MAX, true,
		.verdict = MQ_RETURN };

	if (sub->subscriber != NULL && sub->mode == AUTO)
		auto_ack_close(sub, why);
	if (sub->subscriber != NULL &&
	    (sub->ended || (why != NULL && why->code == ESHUTDOWN)))
		deliveries_end(sub, &untried, NULL);
	deliveries_stop(sub);
}
