/* Dealing a shared subscription's messages out to its members, in turn. */
#include "server.h"

static struct subscription *
next_member(struct session *share)
{
	struct subscription *member;

	TAILQ_FOREACH(member, &share->members, turn)
	{
		const struct session *const n = member->session;

		if (n->presence != NULL && !session_is_full(n) &&
		    n->queue.count + n->flights.count < n->presence->window)
			break;
	}
	return member;
}

void
share_deal(struct session *share)
{
	struct subscription *member;
	struct delivery *d;

	while ((d = TAILQ_FIRST(&share->queue.list)) != NULL &&
	    (member = next_member(share)) != NULL) {
		const struct terms *const t = &member->terms;

		deliveries_remove(&share->queue, d);
		*d = (struct delivery){ .note = d->note,
			.share = share,
			.ids = { t->id },
			.id_count = t->id != 0,
			.qos = (uint8_t)mq_min(t->qos, d->note->qos),
			.retain = d->note->retain && t->retain_as_published };
		deliveries_add(&member->session->queue, d);
		session_wake(member->session);
		TAILQ_REMOVE(&share->members, member, turn);
		TAILQ_INSERT_TAIL(&share->members, member, turn);
		share->dirty = true;
	}
	if (d == NULL && share->behind && !share->reading &&
	    (member = next_member(share)) != NULL)
		session_wake(member->session);
}

/* From the last to the first, so that they keep their order at the front. */
static void
give_back(struct deliveries *from, const struct session *only)
{
	struct delivery *d, *previous;

	for (d = TAILQ_LAST(&from->list, delivery_list); d != NULL;
	     d = previous) {
		struct session *const share = d->share;

		previous = TAILQ_PREV(d, delivery_list, link);
		if (share == NULL || (only != NULL && share != only))
			continue;
		d->share = NULL;
		deliveries_remove(from, d);
		TAILQ_INSERT_HEAD(&share->queue.list, d, link);
		share->queue.count++;
		share->queue.bytes += d->note->size;
	}
}

void
share_take_back(struct session *n, const struct session *only)
{
	struct delivery *d;

	give_back(&n->queue, only);
	if (n->presence == NULL)
		give_back(&n->flights, only);
	/* A client that only unsubscribes still answers for what it was sent.
	 */
	TAILQ_FOREACH(d, &n->flights.list, link)
	if (d->share == only)
		d->share = NULL;
	for (struct subscription *sub = mq_map_first(&n->subscriptions);
	     sub != NULL; sub = mq_map_next(sub))
		if (sub->share != NULL && (only == NULL || sub->share == only))
			share_deal(sub->share);
}
