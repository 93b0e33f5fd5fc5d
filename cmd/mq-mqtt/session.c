/* Creating and ending sessions, and managing their queues of deliveries.
 * records.c saves a persistent session in the state log (state_log.h). */
#include <sys/eventfd.h>

#include <stdlib.h>

#include "server.h"

#define QUEUE_MAX 8192
#define QUEUE_BYTES (2 * MQ_MIB)

void
deliveries_add(struct deliveries *all, struct delivery *d)
{
	TAILQ_INSERT_TAIL(&all->list, d, link);
	all->count++;
	all->bytes += d->message->size;
	if (d->message->place.position == 0)
		all->retained_bytes += d->message->size;
}

void
deliveries_remove(struct deliveries *all, struct delivery *d)
{
	TAILQ_REMOVE(&all->list, d, link);
	all->count--;
	all->bytes -= d->message->size;
	if (d->message->place.position == 0)
		all->retained_bytes -= d->message->size;
}

void
delivery_free(struct delivery *d)
{
	message_unref(d->message);
	free(d);
}

static void
deliveries_free(struct deliveries *all)
{
	struct delivery *d, *next;

	for (d = TAILQ_FIRST(&all->list); d != NULL; d = next) {
		next = TAILQ_NEXT(d, link);
		delivery_free(d);
	}
}

struct mqtt_session *
session_make(struct mqtt_server *s, struct mq_bytes key, bool share)
{
	struct mqtt_session *const session = mq_map_add(share ? &s->shares :
								&s->sessions,
	    key, sizeof(*session));

	if (session == NULL)
		return NULL;
	session->client = session->entry.key;
	(void)mqtt_level_next(&session->client);
	session->is_share = share;
	TAILQ_INIT(&session->queue.list);
	TAILQ_INIT(&session->inflight.list);
	TAILQ_INIT(&session->members);
	s->session_count++;
	return session;
}

void
session_end(struct mqtt_server *s, struct mqtt_session *session)
{
	struct mqtt_subscription *sub;

	will_release(s, session);
	save_end(s, session);
	while ((sub = mq_map_first(&session->subscriptions)) != NULL)
		subscription_end(s, sub);
	deliveries_free(&session->queue);
	deliveries_free(&session->inflight);
	mq_buf_free(&session->receipts);
	mq_buf_free(&session->positions);
	mq_buf_free(&session->missed);
	s->session_count--;
	mq_map_delete(session->is_share ? &s->shares : &s->sessions, session);
}

void
session_leave(struct mqtt_server *s, struct mqtt_session *session)
{
	session->connection = NULL;
	session->left_us = mq_clock_wall_us();
	(void)pthread_cond_broadcast(&s->disconnected);
	share_take_back(session, NULL);
	if (session->expiry == 0) {
		session_end(s, session);
		return;
	}
	if (session->will != NULL && session->will->delay == 0)
		will_release(s, session);
	else if (session->will != NULL)
		will_schedule(s, session->will,
		    session->left_us + session->will->delay * MQ_SECOND);
	save_session(s, session);
	timers_schedule(s, session_ends_us(session));
}

void
session_wake(struct mqtt_session *session)
{
	if (session->connection != NULL && !session->connection->woken) {
		session->connection->woken = true;
		(void)eventfd_write(session->connection->wake_fd, 1);
	}
}

bool
session_is_full(const struct mqtt_session *session)
{
	return session->queue.count >= QUEUE_MAX ||
	    session->queue.bytes >= QUEUE_BYTES;
}

bool
session_is_persistent(const struct mqtt_session *session)
{
	const struct mqtt_subscription *member;

	TAILQ_FOREACH(member, &session->members, turn)
	if (member->session->expiry > 0)
		return true;
	return session->expiry > 0;
}

int64_t
session_ends_us(const struct mqtt_session *session)
{
	return session->connection != NULL || session->expiry == FOREVER ?
	    MQ_NEVER :
	    session->left_us + session->expiry * MQ_SECOND;
}

bool
session_queue(struct mqtt_session *session, const struct delivery *offer)
{
	struct delivery *const d = malloc(sizeof(*d));

	if (d == NULL)
		return false;
	*d = *offer;
	(void)message_ref(d->message);
	deliveries_add(&session->queue, d);
	return true;
}

/* Lower the positions and the time to the earliest delivery that came through
 * this share (or through no share, if it is NULL).  Returns the time. */
static int64_t
lower_to_earliest(const struct deliveries *all,
    const struct mqtt_session *share, struct mq_buf *positions, int64_t time_us)
{
	const struct delivery *d;

	TAILQ_FOREACH(d, &all->list, link)
	{
		if (d->share != share || d->message->place.position == 0)
			continue;
		if (positions != NULL)
			positions_lower(positions, &d->message->place);
		time_us = mq_sooner(time_us, d->message->time_us);
	}
	return time_us;
}

int64_t
session_resume_position(const struct mqtt_server *s,
    const struct mqtt_session *session, struct mq_buf *positions)
{
	int64_t time_us = session->behind ? session->positions_us :
					    s->positions_us;
	const struct mqtt_subscription *member;

	if (positions != NULL) {
		positions_advance_all(positions, &session->positions);
		if (!session->behind)
			positions_advance_all(positions, &s->positions);
	}
	TAILQ_FOREACH(member, &session->members, turn)
	{
		time_us = lower_to_earliest(&member->session->queue, session,
		    positions, time_us);
		time_us = lower_to_earliest(&member->session->inflight, session,
		    positions, time_us);
	}
	return lower_to_earliest(&session->queue, NULL, positions, time_us);
}

int64_t
session_oldest_us(const struct mqtt_server *s,
    const struct mqtt_session *session)
{
	return lower_to_earliest(&session->inflight, NULL, NULL,
	    session_resume_position(s, session, NULL));
}

void
session_rewind(struct mqtt_server *s, struct mqtt_session *session)
{
	const int64_t time_us = session->behind ? session->positions_us :
						  s->positions_us;

	mq_buf_clear(&session->positions);
	mq_buf_clear(&session->missed);
	for (struct mqtt_subscription *sub =
		 mq_map_first(&session->subscriptions);
	     sub != NULL; sub = mq_map_next(sub)) {
		mq_buf_clear(&sub->since);
		if (sub->since_us < time_us)
			sub->since_us = time_us;
	}
	save_session(s, session);
}
