/* Ending, shortening and extending leases. */
#include <errno.h>
#include <stdlib.h>

#include "broker/consume/offset_reader.h"
#include "broker/lease/dead_letters.h"
#include "broker/lease/inflight_update.h"
#include "store/reserve.h"

struct settling {
	struct mq *mq;
	struct mq_outcome **order; /* by ledger and offset, and then as given */
	size_t count;
	size_t done, reached; /* by the units before this one, and by this */
	int64_t now_us;
	struct mq_demand demand;
	struct mq_book book;
	bool readable;	   /* its topic, by whoever is asking */
	struct mq_run run; /* the last that was looked up in the book */
	struct mq_reader reader;
	struct mq_error no_room; /* for a rejected message, if status */
	size_t no_room_at;	 /* the index of that message in order */
};

static int
compare_ledgers(const struct mq_lease *a, const struct mq_lease *b)
{
	if (a->generation != b->generation)
		return mq_order(a->generation, b->generation);
	if (a->queue != b->queue)
		return mq_order(a->queue, b->queue);
	return a->group == b->group ? 0 : strcmp(a->group, b->group);
}

static int
compare_outcomes(const void *left, const void *right)
{
	const struct mq_outcome *const a = *(struct mq_outcome *const *)left;
	const struct mq_outcome *const b = *(struct mq_outcome *const *)right;
	int order = compare_ledgers(&a->lease, &b->lease);

	if (order == 0)
		order = mq_order(a->lease.offset, b->lease.offset);
	return order != 0 ? order : (a > b) - (a < b);
}

/* Returns 1, with s->run around it, if the lease is still held. */
static int
is_held(struct settling *s, const struct mq_outcome *outcome,
    struct mq_error *e)
{
	const struct mq_lease *const lease = &outcome->lease;
	const struct mq_run *run = &s->book.last;

	/* The same one may have been given twice. */
	if (lease->offset >= run->end || lease->offset < run->first) {
		run = &s->run;
		if (lease->offset >= run->end &&
		    mq_ledger_find(&s->mq->store.state, &s->book.ledger,
			lease->offset, &s->run, e) == -1)
			return -1;
	}
	return lease->offset >= run->first && lease->offset < run->end &&
	    run->status == MQ_RUN_LEASED && run->token == lease->token &&
	    (!outcome->punctual || run->until_us > s->now_us);
}

/* If it has expired meanwhile, there is nothing left to copy. */
static int
bury(struct settling *s, const struct mq_outcome *outcome, struct mq_error *e)
{
	const uint64_t effort = s->reader.effort;
	uint64_t offset = outcome->lease.offset;
	struct mq_message message;
	int rc;

	s->reader.group = outcome->lease.group;
	s->reader.effort = 0;
	if ((rc = mq_reader_turn(&s->reader, s->book.queue, e)) == 0)
		rc = mq_reader_next(&s->reader, &offset, offset + 1, &message,
		    e);
	s->reader.effort += effort;
	if (rc != 1)
		return rc;
	return mq_dead_add(s->mq, outcome->lease.group, &message,
	    s->run.attempts,
	    outcome->error != NULL ? outcome->error : "rejected", &s->demand,
	    e);
}

static int
settle_one(struct settling *s, struct mq_outcome *outcome, struct mq_error *e)
{
	const uint64_t offset = outcome->lease.offset;
	const int held = s->readable ? is_held(s, outcome, e) : 0;
	struct mq_run run = { offset, offset + 1, MQ_RUN_WAITING,
		s->run.attempts, .until_us = s->now_us + outcome->delay_us };

	outcome->result = held == 1 ? MQ_SETTLED : MQ_STALE;
	if (held != 1)
		return held;
	if (outcome->verdict == MQ_DEAD ||
	    (outcome->verdict == MQ_RETRY && outcome->lease.last)) {
		if (bury(s, outcome, e) == 0) {
			outcome->result = MQ_BURIED;
		} else if (!mq_is_disk_full(e)) {
			return -1;
		} else if (!outcome->lease.last) {
			/* The other outcomes are stored all the same. */
			if (s->no_room.status == 0) {
				s->no_room = *e;
				s->no_room_at = s->reached;
			}
			return 0;
		} else {
			/* With no attempt left, a later take buries it. */
			run.until_us = s->now_us;
		}
	}
	if (outcome->verdict == MQ_ACK || outcome->result == MQ_BURIED) {
		run = (struct mq_run){ offset, offset + 1,
			.status = MQ_RUN_DONE };
	} else if (outcome->verdict == MQ_EXTEND) {
		run.status = MQ_RUN_LEASED;
		run.token = outcome->lease.token;
		/* A renewal must not undo a longer mq-ack --extend. */
		if (!outcome->punctual && s->run.until_us > run.until_us)
			run.until_us = s->run.until_us;
	} else if (outcome->verdict == MQ_RETURN) {
		run.attempts -= run.attempts > 0;
		run.until_us = 0;
	}
	mq_book_note(&s->book, &run);
	return 0;
}

static bool
has_more(const struct settling *s)
{
	return s->reached < s->count && s->reader.effort < MQ_EFFORT_MAX;
}

/* Settle those of the next outcomes that are of one ledger. */
static int
settle_ledger(struct settling *s, struct mq_error *e)
{
	const struct mq_lease *const first = &s->order[s->reached]->lease;
	const struct mq_queue queue = { .id = {
					    first->generation, first->queue } };
	struct mq_topic topic;

	if (mq_book_open(&s->book, &s->mq->store, mq_bytes_of(first->group),
		queue, e) == -1)
		return -1;
	/* To give a message up copies it to where the group's owner can read.
	 */
	s->readable = !s->book.exists ||
	    mq_guard_allows(&s->mq->guard, MQ_READ, MQ_OF_TOPIC,
		s->book.queue.topic);
	s->run = (struct mq_run){ 0 };
	for (; has_more(s) &&
	     compare_ledgers(first, &s->order[s->reached]->lease) == 0;
	     s->reached++)
		if (settle_one(s, s->order[s->reached], e) == -1)
			return -1;
	if (!s->book.exists)
		return 0;
	if (mq_topic_find(s->mq, s->book.queue.topic, &topic, e) == -1)
		return -1;
	mq_demand_raise(&s->demand, &topic);
	return mq_book_close(&s->book, e);
}

static int
build(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct settling *const s = arg;

	(void)store;
	s->now_us = mq_clock_wall_us();
	s->reader.effort = 0;
	/* A write that is built again may find room this time. */
	if (s->no_room_at >= s->done)
		s->no_room.status = 0;
	for (s->reached = s->done; has_more(s);)
		if (settle_ledger(s, e) == -1)
			return -1;
	return 0;
}

int
mq_local_settle(struct mq *mq, struct mq_outcome *outcomes, size_t count,
    enum mq_flush flush, struct mq_error *e)
{
	struct settling s = { mq, .count = count, .demand.flush = flush };
	struct mq_write write = { build, &s, .producer = false };
	bool sorted = true;
	int rc = 0;

	if (count == 0)
		return 0;
	if ((s.order = calloc(count, sizeof(struct mq_outcome *))) == NULL)
		return mq_fail(e, errno, "settle leases");
	for (size_t i = 0; i < count; i++) {
		s.order[i] = &outcomes[i];
		sorted = sorted &&
		    (i == 0 ||
			compare_outcomes(&s.order[i - 1], &s.order[i]) < 0);
	}
	if (!sorted)
		qsort(s.order, count, sizeof(struct mq_outcome *),
		    compare_outcomes);
	mq_reader_init(&s.reader, &mq->store, NULL);
	for (; rc == 0 && s.done < count; s.done = s.reached)
		rc = mq_broker_write(mq, &write, e);
	mq_reader_free(&s.reader);
	mq_book_free(&s.book);
	free(s.order);
	if (rc == -1 || mq_broker_fulfil(mq, s.demand, e) == -1)
		return -1;
	if (s.no_room.status == 0)
		return 0;
	*e = s.no_room;
	mq_error_prefix(e, "store a dead letter");
	return -1;
}
