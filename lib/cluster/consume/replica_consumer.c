/* The primary treats this consumer like any other member, but sends references
 * to frames instead of the frames.  They are fetched several at a time, in
 * rounds. */
#include "cluster/consume/replica_consumer.h"

#include <errno.h>
#include <stdlib.h>

#include "cluster/consume/replica_fetch.h"
#include "driver.h"
#include "log/error_codes.h"
#include "wire/address.h"

/* The first round is small, since the reader may want only one message. */
#define FIRST_BYTES (32 * MQ_KIB)
#define ROUND_BYTES MQ_MIB

/* A former primary names its successor, and such pointers can form a cycle. */
#define HOPS_MAX 4

struct replica_consumer {
	const struct mq_driver *driver;
	struct mq_replica_fetch replica_fetch;
	struct mq_consumer *member;
	struct mq_consumer_options options;

	struct mq_batch batches[MQ_REFERENCES_MAX];
	size_t next, count;
	size_t round_bytes;
	bool drained; /* the primary had no more batches after these */
};

static struct replica_consumer *
consumer_of(const struct mq_consumer *consumer)
{
	return mq_unconst(consumer);
}

static int
fetch_references(struct replica_consumer *s, struct mq_error *e)
{
	size_t bytes = 0;

	s->next = s->count = 0;
	while (s->count < MQ_COUNT(s->batches) && bytes < s->round_bytes) {
		const int rc = mq_fetch(s->member, &s->batches[s->count], e);

		if (rc != 1) {
			s->drained = rc == 0;
			return rc;
		}
		bytes += s->batches[s->count++].frame.size;
	}
	s->round_bytes = (size_t)mq_min(2 * s->round_bytes, ROUND_BYTES);
	return 0;
}

static size_t
list_upcoming(void *arg,
    struct mq_frame_reference references[MQ_REFERENCES_MAX])
{
	const struct replica_consumer *const s = arg;
	size_t count = 0;

	for (size_t i = s->next; i < s->count; i++)
		if (s->batches[i].frame.size > 0)
			references[count++] = s->batches[i].frame;
	return count;
}

static int
fetch_batch(struct mq_consumer *consumer, struct mq_batch *batch,
    struct mq_error *e)
{
	struct replica_consumer *const s = consumer_of(consumer);

	s->replica_fetch.topic[0] = '\0';
	if (s->next == s->count && !s->drained && fetch_references(s, e) == -1)
		return -1;
	if (s->next == s->count) {
		s->drained = false;
		return 0;
	}
	*batch = s->batches[s->next];
	if (mq_replica_fetch_open(&s->replica_fetch, batch, list_upcoming, s,
		e) == -1)
		return -1;
	s->next++;
	mq_alive(s->member);
	return 1;
}

static int
next(struct mq_consumer *consumer, struct mq_message *message,
    struct mq_error *e)
{
	return mq_replica_fetch_next(&consumer_of(consumer)->replica_fetch,
	    message, e);
}

static enum mq_fetch_state
get_supply(const struct mq_consumer *consumer)
{
	const struct replica_consumer *const s = consumer_of(consumer);

	return s->next < s->count ? MQ_MORE :
				    mq_consumer_fetch_state(s->member);
}

static int
wait_for_batch(struct mq_consumer *consumer, int64_t deadline_us,
    struct mq_error *e)
{
	const struct replica_consumer *const s = consumer_of(consumer);

	return s->next < s->count ? 0 : mq_wait(s->member, deadline_us, e);
}

static void
mark_done(struct mq_consumer *consumer, uint32_t source, uint64_t offset)
{
	mq_done(consumer_of(consumer)->member, source, offset);
}

static int
commit_cursors(struct mq_consumer *consumer, struct mq_error *e)
{
	return mq_commit(consumer_of(consumer)->member, e);
}

static void
show_alive(struct mq_consumer *consumer)
{
	mq_alive(consumer_of(consumer)->member);
}

static void
close_consumer(struct mq_consumer *consumer)
{
	struct replica_consumer *const s = consumer_of(consumer);

	mq_consumer_close(s->member);
	mq_replica_fetch_free(&s->replica_fetch);
	free(s);
}

static const struct mq_driver driver = { .fetch = fetch_batch,
	.next = next,
	.consumer_fetch_state = get_supply,
	.wait = wait_for_batch,
	.done = mark_done,
	.commit = commit_cursors,
	.alive = show_alive,
	.consumer_close = close_consumer };

/* Open the store that *d names as its primary, and replace *d with that store's
 * description.  An exec: URL is refused, because a location supplied by a store
 * must never run a command. */
static int
follow_to_primary(struct replica_consumer *s, const struct mq_options *options,
    struct mq_description *d, char location[MQ_LOCATION_SIZE],
    struct mq_error *e)
{
	struct mq_options there = *options;
	struct mq_error ignored; /* nothing was written to it */

	if (mq_location_from(d->host, d->primary, location, e) == -1)
		return -1;
	if (location[0] == '\0' || mq_after_scheme(location, "exec:") != NULL)
		return mq_refuse(e, EX_TEMPFAIL,
		    "its address is not known; give mq-replicate --primary");
	(void)mq_close(s->replica_fetch.primary, &ignored);
	s->replica_fetch.primary = NULL;
	there.store = location;
	there.create = false;
	if (mq_open(&s->replica_fetch.primary, &there, e) == -1 ||
	    mq_describe(s->replica_fetch.primary, MQ_OF_ROLE, d, e) == -1)
		return -1;
	if (memcmp(&d->store_id, &s->replica_fetch.store_id,
		sizeof(s->replica_fetch.store_id)) != 0)
		return mq_refuse(e, EX_CONFIG,
		    "%s is another store; give mq-replicate --primary",
		    location);
	return 0;
}

static int
open_primary(struct replica_consumer *s, const struct mq_options *options,
    struct mq_description *d, struct mq_error *e)
{
	char location[MQ_LOCATION_SIZE];
	uint64_t term;
	int rc, hops = 0;

	if (mq_describe(s->replica_fetch.replica, MQ_OF_ROLE, d, e) == -1)
		return -1;
	s->replica_fetch.store_id = d->store_id;
	term = d->term;
	do
		rc = follow_to_primary(s, options, d, location, e);
	while (rc == 0 && d->replica && ++hops < HOPS_MAX);
	if (rc == 0 && d->replica)
		rc = mq_refuse(e, EX_TEMPFAIL,
		    "there is none, as %s is a replica too; give one to mq-replicate --promote",
		    location);
	/* This primary is out of date.  Commits made there would be set aside
	 * when it rejoins as a replica. */
	if (rc == 0 && d->term < term)
		rc = mq_refuse(e, EX_TEMPFAIL,
		    "%s has been superseded; run mq-replicate from the new one",
		    location);
	if (rc == -1)
		mq_error_prefix(e,
		    "%s is a replica, and a group commits to its primary",
		    options->store);
	return rc;
}

int
mq_consumer_open_anywhere(struct mq **mq, const struct mq_options *options,
    const struct mq_consumer_options *wanted, struct mq_consumer **opened,
    struct mq_error *e)
{
	struct mq_description description = { 0 };
	struct replica_consumer *s;
	int rc = mq_consumer_open(*mq, wanted, opened, e);

	if (rc == 0 || e->code != MQ_NOT_PRIMARY)
		return rc;
	if ((s = calloc(1, sizeof(*s))) == NULL)
		return mq_fail(e, errno, "start reading");
	s->driver = &driver;
	s->replica_fetch.replica = *mq;
	s->options = *wanted;
	s->options.by_reference = wanted->sharing == MQ_BY_QUEUE;
	s->replica_fetch.options = &s->options;
	s->replica_fetch.observer = options->observer;
	s->round_bytes = FIRST_BYTES;
	if ((rc = open_primary(s, options, &description, e)) == 0)
		rc = mq_consumer_open(s->replica_fetch.primary, &s->options,
		    &s->member, e);
	mq_description_free(&description);
	*mq = s->replica_fetch.primary;
	*opened = (struct mq_consumer *)(void *)s;
	if (rc == 0 && s->options.by_reference)
		return 0;
	*opened = s->member;
	s->member = NULL;
	close_consumer((struct mq_consumer *)(void *)s);
	return rc;
}
