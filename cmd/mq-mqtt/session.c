/* Creating and ending sessions, and managing their queues of deliveries. */
#include <stdlib.h>

#include "client.h"

/* What a session takes beyond its struct and key, mostly for positions. */
#define SESSION_EXTRA_BYTES 600

static void
count_bytes(struct deliveries *all, const struct message *message, bool adds)
{
	const size_t bytes = adds ? message->size : -message->size;

	all->bytes += bytes;
	all->retained_bytes += message->logged ? 0 : bytes;
}

void
deliveries_add(struct deliveries *all, struct delivery *d)
{
	TAILQ_INSERT_TAIL(&all->list, d, link);
	all->count++;
	count_bytes(all, d->message, true);
}

void
deliveries_remove(struct deliveries *all, struct delivery *d)
{
	TAILQ_REMOVE(&all->list, d, link);
	all->count--;
	count_bytes(all, d->message, false);
}

void
delivery_pin(struct delivery *d)
{
	if (d->pinned)
		return;
	d->pinned = true;
	memory_cache(d->message->server, -(ssize_t)sizeof(*d));
	memory_keep(d->message->server, DELIVERY_BYTES);
}

void
delivery_drop(struct deliveries *all, struct delivery *d)
{
	deliveries_remove(all, d);
	if (d->pinned)
		memory_keep(d->message->server, -(ssize_t)DELIVERY_BYTES);
	else
		memory_cache(d->message->server, -(ssize_t)sizeof(*d));
	message_unref(d->message);
	free(d);
}

static void
drop_all(struct deliveries *all)
{
	struct delivery *d, *next;

	for (d = TAILQ_FIRST(&all->list); d != NULL; d = next) {
		next = TAILQ_NEXT(d, link);
		delivery_drop(all, d);
	}
}

void
delivery_replace(struct deliveries *all, struct delivery *d,
    struct message *message)
{
	count_bytes(all, d->message, false);
	message_unref(d->message);
	count_bytes(all, d->message = message, true);
}

bool
session_queue(struct mqtt_session *session, struct deliveries *to,
    const struct delivery *offer)
{
	struct delivery *const d = malloc(sizeof(*d));

	if (d == NULL)
		return false;
	*d = *offer;
	if ((d->message = message_keep(offer->message)) == NULL) {
		free(d);
		return false;
	}
	deliveries_add(to, d);
	memory_cache(session->server, sizeof(*d));
	if (!d->message->logged || to == &session->inflight)
		delivery_pin(d);
	session_list(session, CACHING, true);
	return true;
}

void
session_list(struct mqtt_session *session, enum session_list which, bool listed)
{
	struct sessions *const all = &session->server->lists[which];

	if (listed == (session->links[which].tqe_prev != NULL))
		return;
	if (listed) {
		TAILQ_INSERT_TAIL(&all->list, session, links[which]);
		all->count++;
	} else {
		TAILQ_REMOVE(&all->list, session, links[which]);
		session->links[which].tqe_prev = NULL;
		all->count--;
	}
}

static ssize_t
session_size(const struct mqtt_session *session)
{
	return (ssize_t)(sizeof(*session) + session->entry.key.size +
	    session->receipts.capacity + SESSION_EXTRA_BYTES);
}

static void
expire(struct mq_timer *timer)
{
	session_end(MQ_CONTAINER(timer, struct mqtt_session, expiry_timer));
}

struct mqtt_session *
session_make(struct mqtt_server *s, struct mq_bytes key, bool share)
{
	struct mqtt_session *const session = mq_map_add(share ? &s->shares :
								&s->sessions,
	    key, sizeof(*session));

	if (session == NULL)
		return NULL;
	session->server = s;
	session->is_share = share;
	session->expiry_timer.expired = expire;
	TAILQ_INIT(&session->queue.list);
	TAILQ_INIT(&session->inflight.list);
	TAILQ_INIT(&session->members);
	s->session_count++;
	memory_keep(s, session_size(session));
	return session;
}

void
session_end(struct mqtt_session *session)
{
	struct mqtt_server *const s = session->server;
	struct mqtt_subscription *sub;

	will_publish(session->will);
	save_end(session);
	while ((sub = mq_map_first(&session->subscriptions)) != NULL)
		subscription_end(sub);
	drop_all(&session->queue);
	drop_all(&session->inflight);
	backlog_cancel(session);
	session_list(session, UNSAVED, false);
	session_list(session, CACHING, false);
	mq_timer_set(s->core, &session->expiry_timer, MQ_NEVER);
	memory_keep(s, -session_size(session));
	mq_buf_free(&session->receipts);
	mq_buf_free(&session->positions);
	mq_buf_free(&session->missed);
	s->session_count--;
	mq_map_delete(session->is_share ? &s->shares : &s->sessions, session);
}

void
session_leave(struct mqtt_session *session)
{
	session->client = NULL;
	session->left_us = mq_clock_wall_us();
	share_take_back(session, NULL);
	if (session->expiry == 0) {
		session_end(session);
		return;
	}
	if (session->will != NULL && session->will->delay == 0)
		will_publish(session->will);
	else if (session->will != NULL)
		will_schedule(session->will);
	save_session(session);
	session_schedule_expiry(session);
}

void
session_schedule_expiry(struct mqtt_session *session)
{
	mq_timer_set(session->server->core, &session->expiry_timer,
	    mq_clock_steady_at(session_ends_us(session)));
}

int64_t
session_ends_us(const struct mqtt_session *session)
{
	return session->client != NULL || session->expiry == FOREVER ?
	    MQ_NEVER :
	    session->left_us + session->expiry * MQ_SECOND;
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

	TAILQ_FOREACH (member, &session->members, turn)
		if (member->session->expiry > 0)
			return true;
	return session->expiry > 0;
}

void
session_changed(struct mqtt_session *session)
{
	if (session->expiry > 0 || (session->is_share && session->stored)) {
		session_list(session, UNSAVED, true);
		round_soon(session->server);
	}
}

void
session_wake(struct mqtt_session *session)
{
	if (session->is_share)
		share_distribute(session);
	else if (session->client != NULL)
		deliver_soon(session->client, true);
}

void
session_fall_behind(struct mqtt_session *session)
{
	const struct fanout *const fanout = &session->server->fanout;

	if (session->behind)
		return;
	session->behind = true;
	positions_advance_all(&session->positions, &fanout->positions);
	session->positions_us = fanout->positions_us;
}

static void
evict(struct mqtt_session *session, struct deliveries *all)
{
	struct delivery *d, *next;
	struct message *reference;

	for (d = TAILQ_FIRST(&all->list); d != NULL; d = next) {
		const struct message *const m = d->message;

		next = TAILQ_NEXT(d, link);
		if (!d->pinned) {
			session_fall_behind(session);
			positions_lower(&session->positions, &m->place);
			session->positions_us = mq_sooner(session->positions_us,
			    m->time_us);
			positions_advance_past(&session->missed, &m->place);
			delivery_drop(all, d);
		} else if (m->logged && m->shared != NULL &&
		    (reference = message_reference(m)) != NULL) {
			delivery_replace(all, d, reference);
		}
	}
}

void
session_evict(struct mqtt_session *session)
{
	evict(session, &session->queue);
	evict(session, &session->inflight);
	session_wake(session);
	session_list(session, CACHING, false);
}

/* Lower the positions and the time to the earliest delivery that came through
 * this share (or through no share, if it is NULL).  Returns the time. */
static int64_t
lower_to_earliest(const struct deliveries *all,
    const struct mqtt_session *share, struct mq_buf *positions, int64_t time_us)
{
	const struct delivery *d;

	TAILQ_FOREACH (d, &all->list, link) {
		if (d->share != share || !d->message->logged || d->received ||
		    d->message->gone)
			continue;
		if (positions != NULL)
			positions_lower(positions, &d->message->place);
		time_us = mq_sooner(time_us, d->message->time_us);
	}
	return time_us;
}

int64_t
session_resume_position(const struct mqtt_session *session,
    struct mq_buf *positions)
{
	const struct fanout *const fanout = &session->server->fanout;
	int64_t time_us = session->behind ? session->positions_us :
					    fanout->positions_us;
	const struct mqtt_subscription *member;

	if (positions != NULL) {
		positions_advance_all(positions, &session->positions);
		if (!session->behind)
			positions_advance_all(positions, &fanout->positions);
	}
	TAILQ_FOREACH (member, &session->members, turn) {
		time_us = lower_to_earliest(&member->session->queue, session,
		    positions, time_us);
		time_us = lower_to_earliest(&member->session->inflight, session,
		    positions, time_us);
	}
	return lower_to_earliest(&session->queue, NULL, positions, time_us);
}

int64_t
session_oldest_us(const struct mqtt_session *session)
{
	return lower_to_earliest(&session->inflight, NULL, NULL,
	    session_resume_position(session, NULL));
}

void
session_rewind(struct mqtt_session *session)
{
	const int64_t time_us = session->behind ?
	    session->positions_us :
	    session->server->fanout.positions_us;

	backlog_cancel(session);
	mq_buf_clear(&session->positions);
	mq_buf_clear(&session->missed);
	for (struct mqtt_subscription *sub =
		 mq_map_first(&session->subscriptions);
	     sub != NULL; sub = mq_map_next(sub)) {
		mq_buf_clear(&sub->since);
		if (sub->since_us < time_us)
			sub->since_us = time_us;
	}
	save_session(session);
	session_wake(session);
}
