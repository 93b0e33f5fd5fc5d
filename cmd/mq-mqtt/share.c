/* Distributing a shared subscription's messages to its members, round robin. */
#include "client.h"

static struct mqtt_subscription *
next_member(struct mqtt_session *share)
{
	struct mqtt_subscription *member;

	TAILQ_FOREACH (member, &share->members, turn) {
		const struct mqtt_session *const session = member->session;

		if (session->client != NULL && !session_is_full(session) &&
		    session->queue.count + session->inflight.count <
			memory_window(share->server, session->client->window))
			break;
	}
	return member;
}

void
share_distribute(struct mqtt_session *share)
{
	struct mqtt_subscription *member;
	struct delivery *d;

	while ((d = TAILQ_FIRST(&share->queue.list)) != NULL &&
	    (member = next_member(share)) != NULL) {
		const struct subscription_options *const options =
		    &member->options;

		deliveries_remove(&share->queue, d);
		delivery_pin(d);
		*d = (struct delivery){ .message = d->message,
			.pinned = true,
			.share = share,
			.ids = { options->id },
			.id_count = options->id != 0,
			.qos = (uint8_t)mq_min(options->qos, d->message->qos),
			.retain = d->message->retain &&
			    options->retain_as_published };
		deliveries_add(&member->session->queue, d);
		session_list(member->session, CACHING, true);
		session_wake(member->session);
		TAILQ_REMOVE(&share->members, member, turn);
		TAILQ_INSERT_TAIL(&share->members, member, turn);
		session_changed(share);
	}
	if (d == NULL && share->behind && next_member(share) != NULL)
		backlog_request(share);
}

void
shares_distribute(struct mqtt_session *session)
{
	for (struct mqtt_subscription *sub = session->shares > 0 ?
		 mq_map_first(&session->subscriptions) :
		 NULL;
	     sub != NULL; sub = mq_map_next(sub))
		if (sub->share != NULL)
			share_distribute(sub->share);
}

/* Move deliveries back to the front of their shares' queues.  Going backwards
 * keeps them in order. */
static void
give_back(struct deliveries *from, const struct mqtt_session *only)
{
	struct delivery *d, *previous;

	for (d = TAILQ_LAST(&from->list, delivery_list); d != NULL;
	     d = previous) {
		struct mqtt_session *const share = d->share;

		previous = TAILQ_PREV(d, delivery_list, link);
		if (share == NULL || (only != NULL && share != only))
			continue;
		d->share = NULL;
		deliveries_remove(from, d);
		TAILQ_INSERT_HEAD(&share->queue.list, d, link);
		share->queue.count++;
		share->queue.bytes += d->message->size;
		session_list(share, CACHING, true);
	}
}

void
share_take_back(struct mqtt_session *session, const struct mqtt_session *only)
{
	struct delivery *d;

	give_back(&session->queue, only);
	if (session->client == NULL)
		give_back(&session->inflight, only);
	/* A client that unsubscribes but stays connected must still acknowledge
	 * the messages in flight, so they become its own. */
	TAILQ_FOREACH (d, &session->inflight.list, link)
		if (d->share == only)
			d->share = NULL;
	shares_distribute(session);
}
