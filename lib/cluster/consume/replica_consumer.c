/* The primary treats this consumer like any other member, but sends references
 * to frames instead of the frames.  They are fetched several at a time, in
 * rounds. */
#include "cluster/consume/replica_consumer.h"

#include <errno.h>
#include <stdlib.h>

#include "async/fork_guard.h"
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
consumer_of(const struct mq_consumer *handle)
{
	return mq_unconst(handle);
}

static int
fetch_references(struct replica_consumer *consumer, struct mq_error *e)
{
	size_t bytes = 0;

	consumer->next = consumer->count = 0;
	while (consumer->count < MQ_COUNT(consumer->batches) &&
	    bytes < consumer->round_bytes) {
		const int rc = mq_fetch(consumer->member,
		    &consumer->batches[consumer->count], e);

		if (rc != 1) {
			consumer->drained = rc == 0;
			return rc;
		}
		bytes += consumer->batches[consumer->count++].frame.size;
	}
	consumer->round_bytes = (size_t)mq_min(2 * consumer->round_bytes,
	    ROUND_BYTES);
	return 0;
}

static size_t
list_upcoming(void *arg,
    struct mq_frame_reference references[MQ_REFERENCES_MAX])
{
	const struct replica_consumer *const consumer = arg;
	size_t count = 0;

	for (size_t i = consumer->next; i < consumer->count; i++)
		if (consumer->batches[i].frame.size > 0)
			references[count++] = consumer->batches[i].frame;
	return count;
}

static int
fetch_batch(struct mq_consumer *handle, struct mq_batch *batch,
    struct mq_error *e)
{
	struct replica_consumer *const consumer = consumer_of(handle);

	consumer->replica_fetch.topic[0] = '\0';
	if (consumer->next == consumer->count && !consumer->drained &&
	    fetch_references(consumer, e) == -1)
		return -1;
	if (consumer->next == consumer->count) {
		consumer->drained = false;
		return 0;
	}
	*batch = consumer->batches[consumer->next];
	if (mq_replica_fetch_open(&consumer->replica_fetch, batch,
		list_upcoming, consumer, e) == -1)
		return -1;
	consumer->next++;
	mq_alive(consumer->member);
	return 1;
}

static int
next(struct mq_consumer *handle, struct mq_message *message, struct mq_error *e)
{
	return mq_replica_fetch_next(&consumer_of(handle)->replica_fetch,
	    message, e);
}

static enum mq_fetch_state
get_supply(const struct mq_consumer *handle)
{
	const struct replica_consumer *const consumer = consumer_of(handle);

	return consumer->next < consumer->count ?
	    MQ_MORE :
	    mq_consumer_fetch_state(consumer->member);
}

static int
wait_for_batch(struct mq_consumer *handle, int64_t deadline_us,
    struct mq_error *e)
{
	const struct replica_consumer *const consumer = consumer_of(handle);

	return consumer->next < consumer->count ?
	    0 :
	    mq_wait(consumer->member, deadline_us, e);
}

static void
mark_done(struct mq_consumer *handle, uint32_t source, uint64_t offset)
{
	mq_done(consumer_of(handle)->member, source, offset);
}

static int
commit_cursors(struct mq_consumer *handle, struct mq_error *e)
{
	return mq_commit(consumer_of(handle)->member, e);
}

static void
show_alive(struct mq_consumer *handle)
{
	mq_alive(consumer_of(handle)->member);
}

static void
close_consumer(struct mq_consumer *handle)
{
	struct replica_consumer *const consumer = consumer_of(handle);

	mq_consumer_close(consumer->member);
	mq_replica_fetch_free(&consumer->replica_fetch);
	free(consumer);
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
follow_to_primary(struct replica_consumer *consumer,
    const struct mq_options *options, struct mq_description *d,
    char location[MQ_LOCATION_SIZE], struct mq_error *e)
{
	struct mq_options there = *options;
	struct mq_error ignored; /* nothing was written to it */

	if (mq_location_from(d->host, d->primary, location, e) == -1)
		return -1;
	if (location[0] == '\0' || mq_after_scheme(location, "exec:") != NULL)
		return mq_refuse(e, EX_TEMPFAIL,
		    "its address is not known; give mq-replicate --primary");
	(void)mq_close(consumer->replica_fetch.primary, &ignored);
	consumer->replica_fetch.primary = NULL;
	there.store = location;
	there.create = false;
	if (mq_open(&consumer->replica_fetch.primary, &there, e) == -1 ||
	    mq_describe(consumer->replica_fetch.primary, MQ_OF_ROLE, d, e) ==
		-1)
		return -1;
	if (memcmp(&d->store_id, &consumer->replica_fetch.store_id,
		sizeof(consumer->replica_fetch.store_id)) != 0)
		return mq_refuse(e, EX_CONFIG,
		    "%s is another store; give mq-replicate --primary",
		    location);
	return 0;
}

static int
open_primary(struct replica_consumer *consumer,
    const struct mq_options *options, struct mq_description *d,
    struct mq_error *e)
{
	char location[MQ_LOCATION_SIZE];
	uint64_t term;
	int rc, hops = 0;

	if (mq_describe(consumer->replica_fetch.replica, MQ_OF_ROLE, d, e) ==
	    -1)
		return -1;
	consumer->replica_fetch.store_id = d->store_id;
	term = d->term;
	do
		rc = follow_to_primary(consumer, options, d, location, e);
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
	struct replica_consumer *consumer;
	int rc = mq_consumer_open(*mq, wanted, opened, e);

	if (rc == 0 || e->code != MQ_NOT_PRIMARY)
		return rc;
	if ((consumer = calloc(1, sizeof(*consumer))) == NULL)
		return mq_fail(e, errno, "start reading");
	consumer->driver = &driver;
	consumer->replica_fetch.replica = *mq;
	consumer->options = *wanted;
	consumer->options.by_reference = wanted->sharing == MQ_BY_QUEUE;
	consumer->replica_fetch.options = &consumer->options;
	consumer->replica_fetch.observer = options->observer;
	consumer->round_bytes = FIRST_BYTES;
	if ((rc = open_primary(consumer, options, &description, e)) == 0 &&
	    (rc = mq_handle_claim(consumer, e)) == 0)
		rc = mq_consumer_open(consumer->replica_fetch.primary,
		    &consumer->options, &consumer->member, e);
	mq_description_free(&description);
	*mq = consumer->replica_fetch.primary;
	*opened = (struct mq_consumer *)(void *)consumer;
	if (rc == 0 && consumer->options.by_reference)
		return 0;
	*opened = consumer->member;
	consumer->member = NULL;
	close_consumer((struct mq_consumer *)(void *)consumer);
	return rc;
}
