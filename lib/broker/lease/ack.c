/* mq_acknowledge for a local store: acknowledging, retrying, dead-lettering,
 * returning and extending leases.
 *
 * To renew a lease is to extend it (MQ_EXTEND).  The store never does that by
 * itself: the holder must ask in time, as renew_leases in cmd/mq-work/pool.c
 * does.  The holder also chooses a retry's delay; see model/lease.h. */
#include "broker/lease/ack.h"

#include <errno.h>
#include <stdlib.h>

#include "broker/lease/dead_letters.h"
#include "store/reserve.h"

static int
compare_queues(const struct mq_lease *a, const struct mq_lease *b)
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
	int order = compare_queues(&a->lease, &b->lease);

	if (order == 0)
		order = mq_order(a->lease.offset, b->lease.offset);
	return order != 0 ? order : (a > b) - (a < b);
}

/* Returns 1 if the lease is still held, with s->run set to the in-flight range
 * that contains it.  Otherwise returns 0. */
static int
lease_is_held(struct mq_ack_request *s, const struct mq_outcome *outcome,
    struct mq_error *e)
{
	const struct mq_lease *const lease = &outcome->lease;
	const struct mq_run *run = &s->update.last;

	/* Check the pending change first, as the same lease may be given
	 * twice. */
	if (lease->offset >= run->end || lease->offset < run->first) {
		run = &s->run;
		if (lease->offset >= run->end &&
		    mq_inflight_find(&s->mq->store.state, &s->update.inflight,
			lease->offset, &s->run, e) == -1)
			return -1;
	}
	return lease->offset >= run->first && lease->offset < run->end &&
	    run->status == MQ_RUN_LEASED && run->token == lease->token &&
	    (!outcome->strict_expiry || run->until_us > s->now_us);
}

/* Copy the message to the dead-letter topic.  If it has expired meanwhile,
 * there is nothing to copy. */
static int
dead_letter(struct mq_ack_request *s, const struct mq_outcome *outcome,
    struct mq_error *e)
{
	const uint64_t effort = s->reader.effort;
	uint64_t offset = outcome->lease.offset;
	struct mq_message message;
	int rc;

	s->reader.group = outcome->lease.group;
	s->reader.effort = 0;
	if ((rc = mq_offset_reader_select(&s->reader, s->update.queue, e)) == 0)
		rc = mq_offset_reader_next(&s->reader, &offset, offset + 1,
		    &message, e);
	s->reader.effort += effort;
	if (rc != 1)
		return rc;
	return mq_dead_letter_add(s->mq, outcome->lease.group, &message,
	    s->run.attempts,
	    outcome->error != NULL ? outcome->error : "rejected",
	    &s->durability, e);
}

static int
apply_outcome(struct mq_ack_request *s, struct mq_outcome *outcome,
    struct mq_error *e)
{
	const uint64_t offset = outcome->lease.offset;
	const int held = s->readable ? lease_is_held(s, outcome, e) : 0;
	struct mq_run run = { offset, offset + 1, MQ_RUN_WAITING,
		s->run.attempts, .until_us = s->now_us + outcome->delay_us };

	outcome->result = held == 1 ? MQ_APPLIED : MQ_STALE;
	if (held != 1)
		return held;
	if (outcome->verdict == MQ_DEAD ||
	    (outcome->verdict == MQ_RETRY && outcome->lease.last)) {
		if (dead_letter(s, outcome, e) == 0) {
			outcome->result = MQ_DEAD_LETTERED;
		} else if (!mq_is_disk_full(e)) {
			return -1;
		} else if (!outcome->lease.last) {
			/* Keep this lease, store the other outcomes, and report
			 * the error at the end. */
			if (s->no_room.status == 0) {
				s->no_room = *e;
				s->no_room_at = s->reached;
			}
			return 0;
		} else {
			/* The message has no attempts left, so a later
			 * mq_lease_jobs will dead-letter it. */
			run.until_us = s->now_us;
		}
	}
	if (outcome->verdict == MQ_ACK || outcome->result == MQ_DEAD_LETTERED) {
		run = (struct mq_run){ offset, offset + 1,
			.status = MQ_RUN_DONE };
	} else if (outcome->verdict == MQ_EXTEND) {
		run.status = MQ_RUN_LEASED;
		run.token = outcome->lease.token;
		/* A renewal must not undo a longer mq-ack --extend. */
		if (!outcome->strict_expiry && s->run.until_us > run.until_us)
			run.until_us = s->run.until_us;
	} else if (outcome->verdict == MQ_RETURN) {
		run.attempts -= run.attempts > 0;
		run.until_us = 0;
	}
	mq_inflight_update_add(&s->update, &run);
	return 0;
}

static bool
has_more(const struct mq_ack_request *s)
{
	return s->reached < s->count &&
	    (s->whole || s->reader.effort < MQ_EFFORT_MAX);
}

/* Apply the next outcomes that are for the same group and queue. */
static int
apply_to_queue(struct mq_ack_request *s, struct mq_error *e)
{
	const struct mq_lease *const first = &s->order[s->reached]->lease;
	const struct mq_queue queue = { .id = {
					    first->generation, first->queue } };
	struct mq_topic topic;

	if (mq_inflight_update_open(&s->update, &s->mq->store,
		mq_bytes_of(first->group), queue, e) == -1)
		return -1;
	/* Require the right to read the topic, because dead-lettering copies a
	 * message to where the group's owner can read it. */
	s->readable = !s->update.exists ||
	    mq_rights_allow(&s->mq->rights_check, MQ_READ, MQ_OF_TOPIC,
		s->update.queue.topic);
	s->run = (struct mq_run){ 0 };
	for (; has_more(s) &&
	     compare_queues(first, &s->order[s->reached]->lease) == 0;
	     s->reached++)
		if (apply_outcome(s, s->order[s->reached], e) == -1)
			return -1;
	if (!s->update.exists)
		return 0;
	if (mq_topic_find(s->mq, s->update.queue.topic, &topic, e) == -1)
		return -1;
	mq_durability_raise(&s->durability, &topic);
	return mq_inflight_update_close(&s->update, e);
}

int
mq_ack_request_build(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_ack_request *const s = arg;

	(void)store;
	s->now_us = mq_clock_wall_us();
	s->reader.effort = 0;
	/* If this unit is being built again, there may be room now. */
	if (s->no_room_at >= s->done)
		s->no_room.status = 0;
	for (s->reached = s->done; has_more(s);)
		if (apply_to_queue(s, e) == -1)
			return -1;
	return 0;
}

int
mq_ack_request_init(struct mq_ack_request *s, struct mq *mq,
    struct mq_outcome *outcomes, size_t count, struct mq_error *e)
{
	bool sorted = true;

	*s = (struct mq_ack_request){ mq, .count = count };
	mq_offset_reader_init(&s->reader, &mq->store, NULL);
	if ((s->order = calloc(count + 1, sizeof(struct mq_outcome *))) == NULL)
		return mq_fail(e, errno, "settle leases");
	for (size_t i = 0; i < count; i++) {
		s->order[i] = &outcomes[i];
		sorted = sorted &&
		    (i == 0 ||
			compare_outcomes(&s->order[i - 1], &s->order[i]) < 0);
	}
	if (!sorted)
		qsort(s->order, count, sizeof(struct mq_outcome *),
		    compare_outcomes);
	return 0;
}

void
mq_ack_request_free(struct mq_ack_request *s)
{
	mq_offset_reader_free(&s->reader);
	mq_inflight_update_free(&s->update);
	free(s->order);
}

int
mq_ack_request_check(const struct mq_ack_request *s, struct mq_error *e)
{
	if (s->no_room.status == 0)
		return 0;
	*e = s->no_room;
	mq_error_prefix(e, "store a dead letter");
	return -1;
}

int
mq_local_acknowledge(struct mq *mq, struct mq_outcome *outcomes, size_t count,
    enum mq_flush flush, struct mq_error *e)
{
	struct mq_ack_request s;
	struct mq_write write = { mq_ack_request_build, &s, .producer = false };
	int rc;

	if (count == 0)
		return 0;
	rc = mq_ack_request_init(&s, mq, outcomes, count, e);
	s.durability.flush = flush;
	for (; rc == 0 && s.done < count; s.done = s.reached)
		rc = mq_broker_write(mq, &write, e);
	mq_ack_request_free(&s);
	if (rc == -1 || mq_broker_make_durable(mq, s.durability, e) == -1)
		return -1;
	return mq_ack_request_check(&s, e);
}
