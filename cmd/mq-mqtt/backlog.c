/*
 * Reading the log for one session.  A session that is behind reads one full
 * queue at a time, until it has passed everything that the fan-out skipped.  A
 * delivery that has only a reference has its message read by id.
 *
 * A task copies the messages into a buffer, and the loop then queues them.
 * Sessions take turns, which bounds the memory in these buffers.
 */
#include <errno.h>
#include <stdlib.h>

#include "client.h"

#define READS_MAX 2

struct backlog_read {
	struct mqtt_server *server;
	struct mqtt_session *session; /* NULL once it is cancelled */
	struct mq_task task;
	struct mq_timer retry;

	struct mq_buf ids; /* of references; if there are none, use the scan */
	struct scan scan;
	struct mq_buf goal;

	/* The fan-out's positions before the topics were listed.  Moving past
	 * them could skip messages of a topic that was created since. */
	struct mq_buf listed;

	/* The result: for each message a struct found, and then its name,
	 * headers and body as strings.  The name is empty if there is none. */
	struct mq_buf messages, scratch;
	size_t count;
	bool is_full;
};

struct found {
	struct mq_bookmark place;
	struct mq_id id;
	int64_t time_us;
};

static int
add_message(struct backlog_read *r, const struct mq_message *m,
    const struct mq_bookmark *place, struct mq_error *e)
{
	const struct found found = { *place, m->id, m->time_us };

	mq_buf_add(&r->messages, &found, sizeof(found));
	mq_buf_add_string(&r->messages,
	    m->topic == NULL ? mq_bytes_of(NULL) :
			       mqtt_name_of(m, &r->scratch));
	mq_buf_add_string(&r->messages, m->headers);
	mq_buf_add_string(&r->messages, m->body);
	r->messages.failed |= r->scratch.failed;
	r->is_full = ++r->count >= QUEUE_MAX || r->messages.size >= QUEUE_BYTES;
	return mq_buf_check(&r->messages, e);
}

static int
add_batch(void *arg, struct mq_consumer *consumer, const struct mq_batch *batch,
    struct mq_error *e)
{
	struct backlog_read *const r = arg;
	struct mq_bookmark place = batch->bookmark;
	struct mq_message m;
	int rc = 0;

	while (!r->is_full && (rc = mq_next(consumer, &m, e)) == 1) {
		place.offset = m.offset;
		if (mq_bookmark_find(&r->listed, place.store) != NULL &&
		    !positions_passed(&r->listed, &place))
			return place.store == 0; /* not a cluster: the end */
		if (add_message(r, &m, &place, e) == -1)
			return -1;
	}
	return rc;
}

static int
find_ids(struct backlog_read *r, struct mq *mq, struct mq_error *e)
{
	static const struct mq_query_options options = { .until_us = MQ_NEVER };
	static const struct mq_bookmark nowhere;
	const struct mq_id *const ids = MQ_BUF_ITEMS(&r->ids, struct mq_id);
	struct mq_query *query;
	int rc = 0;

	if (mq_query_open(mq, &options, &query, e) == -1)
		return -1;
	while (rc == 0 && !r->is_full &&
	    r->count < MQ_BUF_COUNT(&r->ids, struct mq_id)) {
		struct mq_message m;

		if ((rc = mq_query_id(query, &ids[r->count], &m, e)) == 0)
			m = (struct mq_message){ .id = ids[r->count] };
		if (rc != -1)
			rc = add_message(r, &m, &nowhere, e);
	}
	mq_query_close(query);
	return rc;
}

static int
run(struct mq_task *task, struct mq *mq, struct mq_error *e)
{
	struct backlog_read *const r = MQ_CONTAINER(task, struct backlog_read,
	    task);

	if (r->ids.failed || r->goal.failed || r->listed.failed)
		return mq_fail(e, ENOMEM, "read a backlog");
	if (r->ids.size > 0)
		return find_ids(r, mq, e);
	return scan_run(&r->scan, mq, add_batch, r, e) == -1 ? -1 : 0;
}

/* Give the message to the deliveries that refer to it.  Returns false if out of
 * memory. */
static bool
resolve(struct deliveries *all, struct message *view)
{
	struct message *message;
	struct delivery *d;

	TAILQ_FOREACH (d, &all->list, link) {
		if (!message_needs_loading(d->message) ||
		    memcmp(&d->message->id, &view->id, sizeof(view->id)) != 0)
			continue;
		d->message->gone = view->name.size == 0;
		if (d->message->gone)
			continue;
		view->place = d->message->place;
		view->time_us = d->message->time_us;
		if ((message = message_keep(view)) == NULL)
			return false;
		delivery_replace(all, d, message);
	}
	return true;
}

static bool
queue_if_subscribed(struct mqtt_session *session, struct message *view)
{
	struct delivery offer = { 0 };

	for (struct mqtt_subscription *sub =
		 mq_map_first(&session->subscriptions);
	     sub != NULL && view->name.size > 0; sub = mq_map_next(sub))
		if (sub->share == NULL &&
		    mqtt_filter_matches(sub->filter, view->name))
			subscription_offer(sub, view, &offer);
	if (offer.message != NULL &&
	    (offer.qos > 0 || view->time_us >= session->joined_us) &&
	    !session_queue(session, &session->queue, &offer))
		return false;
	positions_advance_past(&session->positions, &view->place);
	session->positions_us = view->time_us;
	return true;
}

static int
take_messages(struct backlog_read *r, struct mq_error *e)
{
	struct mqtt_session *const session = r->session;
	struct mq_decoder d = { .rest = mq_buf_bytes(&r->messages) };
	bool taken = true;

	while (taken && mq_decoder_more(&d)) {
		struct message view;
		struct mq_bytes name;
		struct mq_message m;
		struct found found;

		memcpy(&found, mq_decode_bytes(&d, sizeof(found)).data,
		    sizeof(found));
		name = mq_decode_string(&d);
		m = (struct mq_message){ .headers = mq_decode_string(&d),
			.id = found.id,
			.time_us = found.time_us };
		m.body = mq_decode_string(&d);
		message_view(&view, r->server, name, &m, &found.place);
		taken = r->ids.size == 0 ? queue_if_subscribed(session, &view) :
					   resolve(&session->inflight, &view) &&
			resolve(&session->queue, &view);
		message_unref(&view);
	}
	session_list(session, CACHING, true);
	if (!taken)
		return mq_fail(e, ENOMEM, "read a backlog");
	if (r->ids.size == 0 && !r->is_full) {
		positions_advance_all(&session->positions, &r->goal);
		session->behind = !positions_reached(&session->positions,
		    &session->missed);
	}
	session_changed(session);
	return 0;
}

static void
finish(struct mq_timer *retry)
{
	struct backlog_read *const r = MQ_CONTAINER(retry, struct backlog_read,
	    retry);

	if (r->session != NULL) {
		r->session->reading = NULL;
		session_wake(r->session);
	}
	free(r);
}

static void start_reads(struct mqtt_server *s);

static void
done(struct mq_task *task, const struct mq_error *failure)
{
	struct backlog_read *const r = MQ_CONTAINER(task, struct backlog_read,
	    task);
	struct mqtt_server *const s = r->server;
	struct mqtt_client *const c = r->session == NULL ? NULL :
							   r->session->client;
	struct mq_error e;

	if (r->session != NULL && failure == NULL && take_messages(r, &e) == -1)
		failure = &e;
	if (r->session != NULL && failure != NULL) {
		mq_server_log(s->core, "read a backlog", failure->what);
		if (failure->status == EX_CONFIG && r->scan.positions.size > 0)
			session_rewind(r->session);
	}
	scan_free(&r->scan);
	mq_buf_free(&r->ids);
	mq_buf_free(&r->goal);
	mq_buf_free(&r->listed);
	mq_buf_free(&r->messages);
	mq_buf_free(&r->scratch);
	if (r->session != NULL && failure != NULL)
		mq_timer_set(s->core, &r->retry,
		    mq_server_now(s->core) + RETRY_US);
	else
		finish(&r->retry);
	s->backlog_reads--;
	/* The client had room when the read began.  If the message itself has
	 * spent the memory, it would be evicted and read again for ever. */
	if (c != NULL) {
		c->has_credit = failure == NULL;
		deliver(c);
		c->has_credit = false;
	}
	deliver_all(&s->deliver_timer);
	memory_trim(s);
	start_reads(s);
}

static void
list_references(const struct deliveries *all, struct mq_buf *ids)
{
	const struct delivery *d;

	TAILQ_FOREACH (d, &all->list, link)
		if (!d->sent && !d->received &&
		    message_needs_loading(d->message))
			mq_buf_add(ids, &d->message->id,
			    sizeof(d->message->id));
}

/* Returns false if the session needs nothing, or will ask again. */
static bool
prepare(struct backlog_read *r)
{
	struct mqtt_session *const session = r->session;

	if (!session->is_share) {
		if (session->client == NULL ||
		    !mq_connection_has_room(session->client->connection))
			return false;
		list_references(&session->inflight, &r->ids);
		list_references(&session->queue, &r->ids);
	}
	if (r->ids.size > 0 || r->ids.failed)
		return true;
	if (!session->behind || session->queue.count > 0)
		return false;
	positions_advance_all(&r->scan.positions, &session->positions);
	positions_advance_all(&r->goal, &session->missed);
	positions_advance_all(&r->listed, &r->server->fanout.positions);
	/* The fan-out may be in the middle of offering the last missed message.
	 */
	positions_advance_all(&r->listed, &session->missed);
	r->scan.since_us = mq_clock_wall_us();
	for (struct mqtt_subscription *sub =
		 mq_map_first(&session->subscriptions);
	     sub != NULL; sub = mq_map_next(sub)) {
		r->scan.since_us = mq_sooner(r->scan.since_us, sub->since_us);
		if (sub->share == NULL)
			scan_add(&r->scan, sub->topic);
	}
	return true;
}

/* If malloc fails, the session stays first in line for the next call. */
static void
start_reads(struct mqtt_server *s)
{
	struct sessions *const starved = &s->lists[STARVED];
	struct backlog_read *r;

	while (s->backlog_reads < READS_MAX && starved->count > 0 &&
	    !s->stopping && (r = malloc(sizeof(*r))) != NULL) {
		*r = (struct backlog_read){ s, TAILQ_FIRST(&starved->list),
			{ run, done, .store = MQ_TASK_UNCHECKED },
			.retry.expired = finish };
		session_list(r->session, STARVED, false);
		if (!prepare(r)) {
			free(r);
			continue;
		}
		r->session->reading = r;
		s->backlog_reads++;
		mq_task_submit(s->core, &r->task);
	}
}

void
backlog_request(struct mqtt_session *session)
{
	if (session->reading == NULL) {
		session_list(session, STARVED, true);
		start_reads(session->server);
	}
}

void
backlog_cancel(struct mqtt_session *session)
{
	session_list(session, STARVED, false);
	if (session->reading != NULL)
		session->reading->session = NULL;
	session->reading = NULL;
}
