/* Sessions and their queues. */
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
	all->bytes += d->note->size;
	if (d->note->place.position == 0)
		all->retained_bytes += d->note->size;
}

void
deliveries_remove(struct deliveries *all, struct delivery *d)
{
	TAILQ_REMOVE(&all->list, d, link);
	all->count--;
	all->bytes -= d->note->size;
	if (d->note->place.position == 0)
		all->retained_bytes -= d->note->size;
}

void
delivery_free(struct delivery *d)
{
	note_drop(d->note);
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

struct session *
session_make(struct server *s, struct mq_bytes key, bool share)
{
	struct session *const n = mq_map_add(share ? &s->shares : &s->sessions,
	    key, sizeof(*n));

	if (n == NULL)
		return NULL;
	n->client = n->entry.key;
	(void)mqtt_level_next(&n->client);
	n->is_share = share;
	TAILQ_INIT(&n->queue.list);
	TAILQ_INIT(&n->flights.list);
	TAILQ_INIT(&n->members);
	s->session_count++;
	return n;
}

void
session_end(struct server *s, struct session *n)
{
	struct subscription *sub;

	will_release(s, n);
	save_end(s, n);
	while ((sub = mq_map_first(&n->subscriptions)) != NULL)
		subscription_end(s, sub);
	deliveries_free(&n->queue);
	deliveries_free(&n->flights);
	mq_buf_free(&n->receipts);
	mq_buf_free(&n->marks);
	mq_buf_free(&n->missed);
	s->session_count--;
	mq_map_delete(n->is_share ? &s->shares : &s->sessions, n);
}

void
session_leave(struct server *s, struct session *n)
{
	n->presence = NULL;
	n->left_us = mq_clock_wall_us();
	(void)pthread_cond_broadcast(&s->departure);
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
	keeper_call(s, session_ends_us(n));
}

void
session_wake(struct session *n)
{
	if (n->presence != NULL && !n->presence->woken) {
		n->presence->woken = true;
		(void)eventfd_write(n->presence->wake_fd, 1);
	}
}

bool
session_is_full(const struct session *n)
{
	return n->queue.count >= QUEUE_MAX || n->queue.bytes >= QUEUE_BYTES;
}

bool
session_lasts(const struct session *n)
{
	const struct subscription *member;

	TAILQ_FOREACH(member, &n->members, turn)
	if (member->session->expiry > 0)
		return true;
	return n->expiry > 0;
}

int64_t
session_ends_us(const struct session *n)
{
	return n->presence != NULL || n->expiry == FOREVER ?
	    MQ_NEVER :
	    n->left_us + n->expiry * MQ_SECOND;
}

bool
session_queue(struct session *n, const struct delivery *offer)
{
	struct delivery *const d = malloc(sizeof(*d));

	if (d == NULL)
		return false;
	*d = *offer;
	(void)note_hold(d->note);
	deliveries_add(&n->queue, d);
	return true;
}

/* Go back to the earliest that came through this share, or through none. */
static int64_t
go_back(const struct deliveries *all, const struct session *share,
    struct mq_buf *marks, int64_t time_us)
{
	const struct delivery *d;

	TAILQ_FOREACH(d, &all->list, link)
	{
		if (d->share != share || d->note->place.position == 0)
			continue;
		if (marks != NULL)
			marks_lower(marks, &d->note->place);
		time_us = mq_sooner(time_us, d->note->time_us);
	}
	return time_us;
}

int64_t
session_place(const struct server *s, const struct session *n,
    struct mq_buf *marks)
{
	int64_t time_us = n->behind ? n->marks_us : s->marks_us;
	const struct subscription *member;

	if (marks != NULL) {
		marks_raise_all(marks, &n->marks);
		if (!n->behind)
			marks_raise_all(marks, &s->marks);
	}
	TAILQ_FOREACH(member, &n->members, turn)
	{
		time_us = go_back(&member->session->queue, n, marks, time_us);
		time_us = go_back(&member->session->flights, n, marks, time_us);
	}
	return go_back(&n->queue, NULL, marks, time_us);
}

int64_t
session_oldest_us(const struct server *s, const struct session *n)
{
	return go_back(&n->flights, NULL, NULL, session_place(s, n, NULL));
}

void
session_rewind(struct server *s, struct session *n)
{
	const int64_t time_us = n->behind ? n->marks_us : s->marks_us;

	mq_buf_clear(&n->marks);
	mq_buf_clear(&n->missed);
	for (struct subscription *sub = mq_map_first(&n->subscriptions);
	     sub != NULL; sub = mq_map_next(sub)) {
		mq_buf_clear(&sub->since);
		if (sub->since_us < time_us)
			sub->since_us = time_us;
	}
	save_session(s, n);
}
