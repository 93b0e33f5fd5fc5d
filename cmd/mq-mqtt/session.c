/* Creating and ending sessions, and managing their queues of deliveries. */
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
	struct mqtt_session *const n =
	    mq_map_add(share ? &s->shares : &s->sessions, key, sizeof(*n));

	if (n == NULL)
		return NULL;
	n->client = n->entry.key;
	(void)mqtt_level_next(&n->client);
	n->is_share = share;
	TAILQ_INIT(&n->queue.list);
	TAILQ_INIT(&n->inflight.list);
	TAILQ_INIT(&n->members);
	s->session_count++;
	return n;
}

void
session_end(struct mqtt_server *s, struct mqtt_session *n)
{
	struct mqtt_subscription *sub;

	will_release(s, n);
	save_end(s, n);
	while ((sub = mq_map_first(&n->subscriptions)) != NULL)
		subscription_end(s, sub);
	deliveries_free(&n->queue);
	deliveries_free(&n->inflight);
	mq_buf_free(&n->receipts);
	mq_buf_free(&n->positions);
	mq_buf_free(&n->missed);
	s->session_count--;
	mq_map_delete(n->is_share ? &s->shares : &s->sessions, n);
}

void
session_leave(struct mqtt_server *s, struct mqtt_session *n)
{
	n->connection = NULL;
	n->left_us = mq_clock_wall_us();
	(void)pthread_cond_broadcast(&s->disconnected);
	share_take_back(n, NULL);
	if (n->expiry == 0) {
		session_end(s, n);
		return;
	}
	if (n->will != NULL && n->will->delay == 0)
		will_release(s, n);
	else if (n->will != NULL)
		will_schedule(s, n->will,
		    n->left_us + n->will->delay * MQ_SECOND);
	save_session(s, n);
	timers_schedule(s, session_ends_us(n));
}

void
session_wake(struct mqtt_session *n)
{
	if (n->connection != NULL && !n->connection->woken) {
		n->connection->woken = true;
		(void)eventfd_write(n->connection->wake_fd, 1);
	}
}

bool
session_is_full(const struct mqtt_session *n)
{
	return n->queue.count >= QUEUE_MAX || n->queue.bytes >= QUEUE_BYTES;
}

bool
session_is_persistent(const struct mqtt_session *n)
{
	const struct mqtt_subscription *member;

	TAILQ_FOREACH(member, &n->members, turn)
	if (member->session->expiry > 0)
		return true;
	return n->expiry > 0;
}

int64_t
session_ends_us(const struct mqtt_session *n)
{
	return n->connection != NULL || n->expiry == FOREVER ?
	    MQ_NEVER :
	    n->left_us + n->expiry * MQ_SECOND;
}

bool
session_queue(struct mqtt_session *n, const struct delivery *offer)
{
	struct delivery *const d = malloc(sizeof(*d));

	if (d == NULL)
		return false;
	*d = *offer;
	(void)message_ref(d->message);
	deliveries_add(&n->queue, d);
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
    const struct mqtt_session *n, struct mq_buf *positions)
{
	int64_t time_us = n->behind ? n->positions_us : s->positions_us;
	const struct mqtt_subscription *member;

	if (positions != NULL) {
		positions_advance_all(positions, &n->positions);
		if (!n->behind)
			positions_advance_all(positions, &s->positions);
	}
	TAILQ_FOREACH(member, &n->members, turn)
	{
		time_us = lower_to_earliest(&member->session->queue, n,
		    positions, time_us);
		time_us = lower_to_earliest(&member->session->inflight, n,
		    positions, time_us);
	}
	return lower_to_earliest(&n->queue, NULL, positions, time_us);
}

int64_t
session_oldest_us(const struct mqtt_server *s, const struct mqtt_session *n)
{
	return lower_to_earliest(&n->inflight, NULL, NULL,
	    session_resume_position(s, n, NULL));
}

void
session_rewind(struct mqtt_server *s, struct mqtt_session *n)
{
	const int64_t time_us = n->behind ? n->positions_us : s->positions_us;

	mq_buf_clear(&n->positions);
	mq_buf_clear(&n->missed);
	for (struct mqtt_subscription *sub = mq_map_first(&n->subscriptions);
	     sub != NULL; sub = mq_map_next(sub)) {
		mq_buf_clear(&sub->since);
		if (sub->since_us < time_us)
			sub->since_us = time_us;
	}
	save_session(s, n);
}
