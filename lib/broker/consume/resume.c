#include "broker/consume/resume.h"

#include <stdlib.h>

#include "broker/consume/consumer.h"

/* After a restart, a member takes no new queues for this long, so that the
 * other members have time to reconnect and keep theirs. */
#define REJOIN_GRACE_US MQ_SECOND

struct mq_resumption
mq_resumption_of(const struct mq_consumer *c)
{
	return (struct mq_resumption){ mq_consumer_id(c),
		c->member.peers.size > 0, c->limit, .seen = c->seen,
		.missed = c->missed };
}

/* For an owned queue, report the committed offset.  A fetch may have moved the
 * read offset since the reader was placed, but no commit has happened yet. */
struct mq_resume_position
mq_resume_position_of(const struct mq_queue_reader *reader)
{
	const uint64_t start = reader->owned ? reader->committed :
					       reader->offset;

	return (struct mq_resume_position){ reader->queue.id, start,
		reader->stop_offset, reader->before_start, .committed = start };
}

/* The process that served this member before may still be running.  Removing
 * its member file stops it from committing anything more. */
int
mq_resume_begin(struct mq_consumer *c, struct mq_resumption *resumption,
    struct mq_error *e)
{
	int rc;

	c->resumption = resumption;
	if (mq_consumer_commits(c))
		c->member.file.id = resumption->member;
	if (resumption->limit == 0)
		return 0;
	mq_buf_sort(&resumption->places, sizeof(struct mq_resume_position),
	    mq_queue_order);
	/* Read from the start of any queue that the consumer had not seen. */
	if (c->options.start != MQ_START_TIME || mq_consumer_commits(c))
		c->options.start = MQ_START_OLDEST;
	c->seen = resumption->seen;
	c->histories = c->store->histories - 1; /* so that the log is checked */
	if (!mq_consumer_commits(c) || resumption->member == 0)
		return 0;
	if (resumption->has_peers || c->options.sharing == MQ_IN_ORDER)
		c->member.grace_until_us = mq_clock_steady_us() +
		    REJOIN_GRACE_US;
	if (mq_store_lock(c->store, e) == -1)
		return -1;
	rc = mq_member_remove(&c->store->dir, c->options.group,
	    resumption->member, e);
	mq_store_unlock(c->store);
	return rc;
}

/* Restore the position in one queue and mark the queue as owned.  The rebalance
 * that follows fences the member if another member has taken the queue or moved
 * its cursor. */
static int
resume_reader(struct mq_consumer *c, struct mq_queue_reader *reader,
    const struct mq_resume_position *place, struct mq_error *e)
{
	uint64_t cursor = 0;

	reader->stop_offset = place->stop_offset;
	if (c->options.sharing != MQ_BY_QUEUE)
		return 0;
	if (mq_consumer_commits(c) &&
	    mq_group_cursor(c, reader, &cursor, e) == -1)
		return -1;
	reader->offset = reader->fetched = mq_min(place->offset,
	    mq_consumer_commits(c) ? reader->state.next_offset : UINT64_MAX);
	reader->done = reader->committed = cursor != 0 &&
		cursor == place->doubtful ?
	    cursor :
	    place->committed;
	reader->before_start = place->before_start;
	reader->placed = false;
	reader->owned = true;
	return 0;
}

int
mq_resume_place(struct mq_consumer *c, struct mq_error *e)
{
	const struct mq_buf *const places = &c->resumption->places;

	if (c->resumption->limit == 0)
		return 0;
	if (!c->options.follow && !c->options.drain)
		c->limit = c->resumption->limit;
	for (size_t i = 0; places->size > 0 && i < mq_consumer_reader_count(c);
	     i++) {
		struct mq_queue_reader *const reader = mq_consumer_reader(c, i);
		const struct mq_resume_position *const place =
		    mq_buf_find(places, sizeof(*place), mq_queue_order,
			&reader->queue.id);

		reader->probe_us = c->member.grace_until_us;
		if (place != NULL && resume_reader(c, reader, place, e) == -1)
			return -1;
	}
	return 0;
}
