/* A subscriber and its deliveries in flight. */
#include <errno.h>
#include <stdlib.h>

#include "server/core/tracker_internal.h"

/* Every subscriber may have this many deliveries in flight, however short
 * memory is. */
#define LEAST_IN_FLIGHT 4

struct delivery {
	uint64_t tag;
	struct mq_lease lease;
	bool ended;
};

/* The memory for one delivery in flight.  The array may be half unused, and
 * half of the rest may have ended. */
#define DELIVERY_BYTES (4 * sizeof(struct delivery))

static struct delivery *
deliveries(const struct mq_subscriber *s)
{
	return MQ_BUF_ITEMS(&s->deliveries, struct delivery);
}

static size_t
delivery_count(const struct mq_subscriber *s)
{
	return MQ_BUF_COUNT(&s->deliveries, struct delivery);
}

/* Change how many deliveries in flight count against --max-memory. */
static int
reserve(struct mq_subscriber *s, size_t count, struct mq_error *e)
{
	struct mq_server *const server = mq_connection_server(s->connection);

	if (count < s->reserved)
		mq_server_release(server,
		    (s->reserved - count) * DELIVERY_BYTES);
	else if (count > s->reserved &&
	    mq_server_reserve(server, (count - s->reserved) * DELIVERY_BYTES,
		e) == -1)
		return -1;
	s->reserved = count;
	return 0;
}

void
mq_subscriber_update(struct mq_subscriber *s)
{
	const size_t limit = s->short_of_memory ?
	    (size_t)mq_min(s->prefetch, s->reserved) :
	    s->prefetch;
	size_t demand = limit - (size_t)mq_min(s->in_flight, limit);

	if (s->stage == MQ_SUBSCRIBER_JOINING ||
	    s->stage == MQ_SUBSCRIBER_FAILED)
		demand = 0;
	if (demand > 0 && !mq_connection_has_room(s->connection)) {
		mq_connection_await_room(s->connection, &s->room, true);
		demand = 0;
	}
	mq_shared_member_set_demand(s, demand);
}

static void
has_room(struct mq_room_waiter *waiter)
{
	mq_subscriber_update(MQ_CONTAINER(waiter, struct mq_subscriber, room));
}

struct mq_subscriber *
mq_subscriber_open(struct mq_connection *c,
    const struct mq_subscriber_options *options,
    const struct mq_subscriber_calls *calls, void *arg, struct mq_error *e)
{
	struct mq_subscriber *const s = malloc(sizeof(*s));

	if (s == NULL) {
		(void)mq_fail(e, errno, "subscribe");
		return NULL;
	}
	*s = (struct mq_subscriber){ c, calls, arg, options->prefetch,
		options->untracked, options->abandoned, .room = { has_room } };
	if (reserve(s, LEAST_IN_FLIGHT, e) == 0 &&
	    mq_shared_member_join(s, &options->consumer, e) == 0)
		return s;
	(void)reserve(s, 0, e);
	free(s);
	return NULL;
}

void
mq_subscriber_set_prefetch(struct mq_subscriber *s, size_t prefetch)
{
	s->prefetch = prefetch;
	mq_subscriber_update(s);
}

/* Record deliveries of up to count jobs, as memory allows.  Returns how many.
 */
static size_t
track(struct mq_subscriber *s, const struct mq_job *jobs, size_t count)
{
	struct mq_error e;

	if (s->in_flight + count > s->reserved &&
	    reserve(s, s->in_flight + count, &e) == -1) {
		s->short_of_memory = true;
		count = s->reserved - s->in_flight;
	}
	if (mq_buf_room(&s->deliveries, count * sizeof(struct delivery)) ==
	    NULL) {
		(void)mq_buf_check(&s->deliveries, &e);
		mq_connection_fail(s->connection, &e);
		return 0;
	}
	for (size_t i = 0; i < count; i++) {
		struct delivery d = { s->last_tag + 1 + i,
			.lease = jobs[i].lease };

		d.lease.group = mq_shared_member_options(s->member)->group;
		mq_buf_add(&s->deliveries, &d, sizeof(d));
	}
	s->in_flight += count;
	return count;
}

size_t
mq_subscriber_deliver(struct mq_subscriber *s, const struct mq_job *jobs,
    size_t count)
{
	const uint64_t first_tag = s->last_tag + 1;

	if (!mq_connection_has_room(s->connection))
		count = 0;
	else if (s->untracked)
		s->prefetch -= count;
	else
		count = track(s, jobs, count);
	s->last_tag += count;
	mq_subscriber_update(s);
	if (count > 0)
		s->calls->deliver(s->arg, jobs, count, first_tag);
	return count;
}

static int
tag_order(const void *tag, const void *delivery)
{
	return mq_order(*(const uint64_t *)tag,
	    ((const struct delivery *)delivery)->tag);
}

static struct delivery *
find(const struct mq_subscriber *s, uint64_t tag)
{
	struct delivery *const d = mq_buf_find(&s->deliveries, sizeof(*d),
	    tag_order, &tag);

	return d == NULL || d->ended ? NULL : d;
}

const struct mq_lease *
mq_subscriber_lease(const struct mq_subscriber *s, uint64_t tag)
{
	const struct delivery *const d = find(s, tag);

	return d == NULL ? NULL : &d->lease;
}

/* Drop the deliveries that have ended, once they are the greater part. */
static void
compact(struct mq_subscriber *s)
{
	struct mq_buf kept = { 0 };
	struct mq_error ignored; /* reserving less cannot fail */

	while (s->oldest < delivery_count(s) && deliveries(s)[s->oldest].ended)
		s->oldest++;
	if (2 * s->in_flight > delivery_count(s) ||
	    (s->in_flight > 0 &&
		mq_buf_room(&kept, s->in_flight * sizeof(struct delivery)) ==
		    NULL))
		return;
	for (size_t i = s->oldest; i < delivery_count(s); i++)
		if (!deliveries(s)[i].ended)
			mq_buf_add(&kept, &deliveries(s)[i],
			    sizeof(struct delivery));
	mq_buf_free(&s->deliveries);
	s->deliveries = kept;
	s->oldest = 0;
	(void)reserve(s, (size_t)mq_max(s->in_flight, LEAST_IN_FLIGHT),
	    &ignored);
}

/* Returns a copy of the group's name that lasts as long as acks. */
static const char *
copy_group(struct mq_acks *acks, const char *group)
{
	const size_t count = MQ_BUF_COUNT(&acks->groups, char *);
	char **names = MQ_BUF_ITEMS(&acks->groups, char *);

	if (count > 0 && strcmp(names[count - 1], group) == 0)
		return names[count - 1];
	if (mq_buf_room(&acks->groups, sizeof(*names)) != NULL) {
		names = MQ_BUF_ITEMS(&acks->groups, char *);
		if ((names[count] = strdup(group)) != NULL) {
			acks->groups.size += sizeof(*names);
			return names[count];
		}
	}
	acks->outcomes.failed = true;
	return "";
}

void
mq_acks_free(struct mq_acks *acks)
{
	for (size_t i = 0; i < MQ_BUF_COUNT(&acks->groups, char *); i++)
		free(MQ_BUF_ITEMS(&acks->groups, char *)[i]);
	mq_buf_free(&acks->groups);
	mq_buf_free(&acks->outcomes);
}

static void
end_delivery(struct mq_subscriber *s, struct delivery *d,
    const struct mq_delivery_verdict *verdict, struct mq_acks *acks)
{
	struct mq_outcome outcome = { d->lease, verdict->verdict,
		.error = verdict->error };

	if (verdict->verdict == MQ_RETRY && verdict->backoff_us > 0)
		outcome.delay_us = mq_backoff_us(verdict->backoff_us,
		    d->lease.attempt);
	d->ended = true;
	s->in_flight--;
	if (acks == NULL) {
		mq_shared_member_store(s->member, &outcome);
	} else {
		outcome.lease.group = copy_group(acks, d->lease.group);
		mq_buf_add(&acks->outcomes, &outcome, sizeof(outcome));
	}
}

size_t
mq_subscriber_acknowledge(struct mq_subscriber *s,
    const struct mq_delivery_verdict *verdict, struct mq_acks *acks)
{
	const size_t before = s->in_flight;
	struct delivery *d;

	if (verdict->cumulative) {
		for (size_t i = s->oldest; i < delivery_count(s) &&
		     (d = &deliveries(s)[i])->tag <= verdict->tag;
		     i++)
			if (!d->ended)
				end_delivery(s, d, verdict, acks);
	} else if ((d = find(s, verdict->tag)) != NULL) {
		end_delivery(s, d, verdict, acks);
	}
	if (s->in_flight < before) {
		s->short_of_memory = false;
		compact(s);
		mq_subscriber_update(s);
	}
	return before - s->in_flight;
}

bool
mq_subscriber_renew(struct mq_subscriber *s)
{
	struct mq_outcome renewal = { .verdict = MQ_EXTEND,
		.delay_us = mq_shared_member_options(s->member)->lease_us };

	for (size_t i = s->oldest; i < delivery_count(s); i++) {
		renewal.lease = deliveries(s)[i].lease;
		if (!deliveries(s)[i].ended)
			mq_shared_member_store(s->member, &renewal);
	}
	return s->in_flight > 0;
}

void
mq_subscriber_close(struct mq_subscriber *s)
{
	static const struct mq_delivery_verdict untried = { .verdict =
								MQ_RETURN };
	struct mq_error ignored; /* reserving less cannot fail */

	if (s == NULL)
		return;
	for (size_t i = s->oldest; i < delivery_count(s); i++) {
		const struct mq_delivery_verdict failed = { .verdict = MQ_RETRY,
			.error = s->abandoned };
		struct delivery *const d = &deliveries(s)[i];

		if (!d->ended)
			end_delivery(s, d,
			    i == s->oldest || !d->lease.last ? &failed :
							       &untried,
			    NULL);
	}
	if (s->room.waiting)
		mq_connection_await_room(s->connection, &s->room, false);
	mq_shared_member_leave(s);
	(void)reserve(s, 0, &ignored);
	mq_buf_free(&s->deliveries);
	free(s);
}
