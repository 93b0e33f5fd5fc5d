/* The primary hands out references, some at a time, and decides everything else
 * as for any member. */
#include "cluster/consume/replica_consumer.h"

#include <errno.h>
#include <stdlib.h>

#include "cluster/consume/replica_fetch.h"
#include "driver.h"
#include "log/error_codes.h"
#include "wire/address.h"

/* A reader may want only one message, so the first round asks for little. */
#define FIRST_BYTES (32 * MQ_KIB)
#define ROUND_BYTES MQ_MIB

/* A primary that has stepped down names the next, and those may form a ring. */
#define HOPS_MAX 4

struct split {
	const struct mq_driver *driver;
	struct mq_referred referred;
	struct mq_consumer *member;
	struct mq_consumer_options options;

	struct mq_batch batches[MQ_REFERENCES_MAX];
	size_t next, count;
	size_t round_bytes;
	bool drained; /* the member's fetch found nothing after those */
};

static struct split *
split_of(const struct mq_consumer *consumer)
{
	return mq_unconst(consumer);
}

static int
gather(struct split *s, struct mq_error *e)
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
list_coming(void *arg, struct mq_reference references[MQ_REFERENCES_MAX])
{
	const struct split *const s = arg;
	size_t count = 0;

	for (size_t i = s->next; i < s->count; i++)
		if (s->batches[i].frame.size > 0)
			references[count++] = s->batches[i].frame;
	return count;
}

static int
fetch(struct mq_consumer *consumer, struct mq_batch *batch, struct mq_error *e)
{
	struct split *const s = split_of(consumer);

	s->referred.topic[0] = '\0';
	if (s->next == s->count && !s->drained && gather(s, e) == -1)
		return -1;
	if (s->next == s->count) {
		s->drained = false;
		return 0;
	}
	*batch = s->batches[s->next];
	if (mq_referred_open(&s->referred, batch, list_coming, s, e) == -1)
		return -1;
	s->next++;
	mq_alive(s->member);
	return 1;
}

static int
next(struct mq_consumer *consumer, struct mq_message *message,
    struct mq_error *e)
{
	return mq_referred_next(&split_of(consumer)->referred, message, e);
}

static enum mq_supply
supply(const struct mq_consumer *consumer)
{
	const struct split *const s = split_of(consumer);

	return s->next < s->count ? MQ_MORE : mq_consumer_supply(s->member);
}

static int
await(struct mq_consumer *consumer, int64_t deadline_us, struct mq_error *e)
{
	const struct split *const s = split_of(consumer);

	return s->next < s->count ? 0 : mq_wait(s->member, deadline_us, e);
}

static void
done(struct mq_consumer *consumer, uint32_t source, uint64_t offset)
{
	mq_done(split_of(consumer)->member, source, offset);
}

static int
commit(struct mq_consumer *consumer, struct mq_error *e)
{
	return mq_commit(split_of(consumer)->member, e);
}

static void
alive(struct mq_consumer *consumer)
{
	mq_alive(split_of(consumer)->member);
}

static void
close_split(struct mq_consumer *consumer)
{
	struct split *const s = split_of(consumer);

	mq_consumer_close(s->member);
	mq_referred_free(&s->referred);
	free(s);
}

static const struct mq_driver driver = { .fetch = fetch,
	.next = next,
	.consumer_supply = supply,
	.wait = await,
	.done = done,
	.commit = commit,
	.alive = alive,
	.consumer_close = close_split };

/* Open the store that *d names as its primary, and describe that instead.  What
 * a store says is never run as a command. */
static int
hop(struct split *s, const struct mq_options *options, struct mq_description *d,
    char location[MQ_LOCATION_SIZE], struct mq_error *e)
{
	struct mq_options there = *options;
	struct mq_error ignored; /* nothing was written there */

	if (mq_location_from(d->host, d->primary, location, e) == -1)
		return -1;
	if (location[0] == '\0' || mq_after_scheme(location, "exec:") != NULL)
		return mq_refuse(e, EX_TEMPFAIL,
		    "its address is not known; give mq-replicate --primary");
	(void)mq_close(s->referred.primary, &ignored);
	s->referred.primary = NULL;
	there.store = location;
	there.create = false;
	if (mq_open(&s->referred.primary, &there, e) == -1 ||
	    mq_describe(s->referred.primary, MQ_OF_ROLE, d, e) == -1)
		return -1;
	if (memcmp(&d->store_id, &s->referred.store_id,
		sizeof(s->referred.store_id)) != 0)
		return mq_refuse(e, EX_CONFIG,
		    "%s is another store; give mq-replicate --primary",
		    location);
	return 0;
}

static int
open_primary(struct split *s, const struct mq_options *options,
    struct mq_description *d, struct mq_error *e)
{
	char location[MQ_LOCATION_SIZE];
	uint64_t term;
	int rc, hops = 0;

	if (mq_describe(s->referred.replica, MQ_OF_ROLE, d, e) == -1)
		return -1;
	s->referred.store_id = d->store_id;
	term = d->term;
	do
		rc = hop(s, options, d, location, e);
	while (rc == 0 && d->replica && ++hops < HOPS_MAX);
	if (rc == 0 && d->replica)
		rc = mq_refuse(e, EX_TEMPFAIL,
		    "there is none, as %s is a replica too; give one to mq-replicate --promote",
		    location);
	/* Commits made there would be set aside when it rejoins. */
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
	struct split *s;
	int rc = mq_consumer_open(*mq, wanted, opened, e);

	if (rc == 0 || e->code != MQ_NOT_PRIMARY)
		return rc;
	if ((s = calloc(1, sizeof(*s))) == NULL)
		return mq_fail(e, errno, "start reading");
	s->driver = &driver;
	s->referred.replica = *mq;
	s->options = *wanted;
	s->options.by_reference = wanted->way == MQ_BY_QUEUE;
	s->referred.options = &s->options;
	s->referred.observer = options->observer;
	s->round_bytes = FIRST_BYTES;
	if ((rc = open_primary(s, options, &description, e)) == 0)
		rc = mq_consumer_open(s->referred.primary, &s->options,
		    &s->member, e);
	mq_description_free(&description);
	*mq = s->referred.primary;
	*opened = (struct mq_consumer *)(void *)s;
	if (rc == 0 && s->options.by_reference)
		return 0;
	*opened = s->member;
	s->member = NULL;
	close_split((struct mq_consumer *)(void *)s);
	return rc;
}
