/*
 * Catching up.  A session that is behind reads the log by itself, one full
 * queue at a time, until it has passed everything that the fan-out skipped.
 */
#include <errno.h>

#include "server.h"

#define TURN_MESSAGES                                          \
	65536 /* read at most this many, then serve the client \
	       */

struct reading {
	struct mqtt_server *server;
	struct mqtt_session *session;
	struct mq_buf names, topics, positions, goal, scratch;
	/* The fan-out's positions before topics were listed. */
	struct mq_buf listed;
	/* Start time for a broker group with no position. */
	int64_t since_us;
	size_t count;
};

static bool
subscribes_to(struct mqtt_session *session, const char *topic)
{
	for (struct mqtt_subscription *sub =
		 mq_map_first(&session->subscriptions);
	     sub != NULL; sub = mq_map_next(sub))
		if (sub->share == NULL &&
		    (sub->topic == NULL || strcmp(sub->topic, topic) == 0))
			return !is_state_topic(topic);
	return false;
}

/* Fix the goal before listing the topics, so that the list includes every topic
 * that has a message before the goal. */
static int
prepare_read(struct reading *r, struct mq *mq, struct mq_error *e)
{
	struct mqtt_session *const session = r->session;
	const char *name = NULL;

	server_lock(r->server);
	positions_advance_all(&r->positions, &session->positions);
	positions_advance_all(&r->goal, &session->missed);
	positions_advance_all(&r->listed, &r->server->positions);
	r->since_us = mq_clock_wall_us();
	for (struct mqtt_subscription *sub =
		 mq_map_first(&session->subscriptions);
	     sub != NULL; sub = mq_map_next(sub))
		r->since_us = mq_sooner(r->since_us, sub->since_us);
	server_unlock(r->server);
	if (mq_topic_list(mq, &r->names, e) == -1)
		return -1;
	server_lock(r->server);
	while ((name = mq_names_next(&r->names, name)) != NULL)
		if (subscribes_to(session, name))
			mq_buf_add(&r->topics, &name, sizeof(name));
	server_unlock(r->server);
	r->topics.failed |= r->positions.failed || r->goal.failed ||
	    r->listed.failed;
	return mq_buf_check(&r->topics, e);
}

static int
queue_if_subscribed(struct reading *r, const struct mq_message *m,
    const struct mq_bookmark *place, struct mq_error *e)
{
	const struct mq_bytes name = mqtt_name_of(m, &r->scratch);
	struct mqtt_session *const session = r->session;
	struct delivery offer = { 0 };
	struct message *message;
	bool queued = true;

	if (name.data == NULL)
		return mq_buf_check(&r->scratch, e);
	if ((message = message_make(name, m)) == NULL)
		return mq_fail(e, errno, "read topic %s", m->topic);
	message->place = *place;
	for (struct mqtt_subscription *sub =
		 mq_map_first(&session->subscriptions);
	     sub != NULL; sub = mq_map_next(sub))
		if (sub->share == NULL &&
		    mqtt_filter_matches(sub->filter, name))
			subscription_offer(sub, message, &offer);
	if (offer.message != NULL &&
	    (offer.qos > 0 || m->time_us >= session->joined_us))
		queued = session_queue(session, &offer);
	message_unref(message);
	return queued ? 0 : mq_fail(e, ENOMEM, "read topic %s", m->topic);
}

/* Is this place beyond where the fan-out was when the topics were listed?
 * Moving past it could skip messages of a topic that was created since. */
static bool
is_too_new(const struct reading *r, const struct mq_bookmark *place)
{
	return mq_bookmark_find(&r->listed, place->store) != NULL &&
	    !positions_passed(&r->listed, place);
}

/* Queue a batch's messages.  Returns 1 if the session has enough for now. */
static int
queue_batch(struct reading *r, struct mq_consumer *consumer,
    const struct mq_batch *batch, struct mq_error *e)
{
	struct mqtt_session *const session = r->session;
	struct mq_bookmark place = batch->bookmark;
	struct mq_message m;
	int rc;

	server_lock(r->server);
	while ((rc = mq_next(consumer, &m, e)) == 1) {
		place.offset = m.offset;
		if (is_too_new(r, &place)) {
			rc = 0;
			break;
		}
		if (session_is_full(session) || ++r->count > TURN_MESSAGES ||
		    (rc = queue_if_subscribed(r, &m, &place, e)) == -1)
			break;
		positions_advance_past(&session->positions, &place);
		session->positions_us = m.time_us;
	}
	server_unlock(r->server);
	return rc;
}

/* Returns 0 on reaching the end of the log, 1 on stopping earlier, or -1. */
static int
read_log(struct reading *r, struct mq *mq, struct mq_error *e)
{
	const struct mq_consumer_options options = { MQ_BUF_ITEMS(&r->topics,
							 const char *),
		MQ_BUF_COUNT(&r->topics, const char *), MQ_ANY_QUEUE,
		.start = MQ_START_TIME,
		.since_us = r->since_us - MQ_CLOCK_SLACK_US,
		.until_us = MQ_NEVER, .cancel_fd = -1,
		.bookmarks = &r->positions };
	struct mq_consumer *consumer;
	struct mq_batch batch;
	int rc = 0;

	if (options.topic_count == 0)
		return 0;
	if (mq_consumer_open(mq, &options, &consumer, e) == -1)
		return -1;
	while (rc == 0 && (rc = mq_fetch(consumer, &batch, e)) != -1) {
		if (rc == 0 && mq_consumer_finished(consumer))
			break;
		rc = rc == 1 ? queue_batch(r, consumer, &batch, e) :
			       mq_wait(consumer, MQ_NEVER, e);
	}
	mq_consumer_close(consumer);
	return rc;
}

int
backlog_read(struct mqtt_server *s, struct mqtt_session *session,
    struct mq_error *e)
{
	struct reading r = { .server = s, .session = session };
	struct mq *mq;
	int rc;

	if ((rc = mq_gateway_borrow(&s->gateway, &mq, e)) == 0) {
		if ((rc = prepare_read(&r, mq, e)) == 0)
			rc = read_log(&r, mq, e);
		mq_gateway_return(&s->gateway, mq, rc == -1 ? e : NULL);
	}
	server_lock(s);
	if (rc == 0) {
		positions_advance_all(&session->positions, &r.goal);
		session->behind = !positions_reached(&session->positions,
		    &session->missed);
	} else if (rc == -1 && e->status == EX_CONFIG &&
	    session->positions.size > 0) {
		session_rewind(s, session);
	}
	session->reading = false;
	session->dirty = true;
	timers_save_soon(s);
	if (session->is_share)
		share_distribute(session);
	server_unlock(s);
	mq_buf_free(&r.names);
	mq_buf_free(&r.topics);
	mq_buf_free(&r.positions);
	mq_buf_free(&r.goal);
	mq_buf_free(&r.listed);
	mq_buf_free(&r.scratch);
	return rc == -1 ? -1 : 0;
}
