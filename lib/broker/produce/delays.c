#include "broker/produce/delays.h"

#include "broker/produce/release.h"
#include "store/index/index_log.h"

#define UNIT_BYTES (32 * MQ_MIB)

/* A review reads the head of every timer's frame.  To limit the cost, the next
 * review waits this many times as long as the last one took. */
#define REST_FACTOR 10

struct review {
	struct mq_release release;
	uint64_t generation;
	int64_t now_us;
	struct mq_delays before, after;
	struct mq_buf
	    due; /* struct mq_deferred, in the order of the timer list */
	uint64_t due_bytes;
};

static int
check_timer(struct review *r, struct mq_index_log *in,
    const struct mq_deferred *deferred, struct mq_error *e)
{
	struct mq_delays *const after = &r->after;
	struct mq_frame frame, inner;
	struct mq_batch_head head;
	struct mq_deferred stored;
	int64_t due_us;
	const int found = mq_index_log_at(in, deferred->position, &frame, e);

	if (found != 1 || frame.type != MQ_FRAME_DEFERRED)
		return found;
	if (mq_deferred_decode(&frame, &stored, &head, &inner, e) == -1)
		return -1;
	if (head.first_offset != MQ_DEFERRED_RELATIVE ||
	    !mq_is_future(frame.time_us, r->now_us))
		return 0;
	/* This is the first review, or the clock has been ahead again since the
	 * last one, so the delays count from now. */
	if (deferred->position >= after->noticed_position) {
		after->noticed_us = r->now_us;
		after->noticed_position = in->limit;
	}
	due_us = deferred->due_us - (frame.time_us - after->noticed_us);
	if (due_us > r->now_us || r->due_bytes >= UNIT_BYTES) {
		after->review_us = mq_sooner(after->review_us, due_us);
	} else {
		mq_buf_add(&r->due, deferred, sizeof(*deferred));
		r->due_bytes += deferred->size;
	}
	return mq_buf_check(&r->due, e);
}

/* Find the timers whose delays have passed.  This works on a copy of the state,
 * without the lock. */
static int
find_due(struct review *r, struct mq_store *store, struct mq_error *e)
{
	const int64_t start_us = mq_clock_steady_us();
	struct mq_state copy = { 0 };
	struct mq_items walk = mq_deferred_walk(&copy, MQ_LIST_TIMERS,
	    r->generation);
	struct mq_index_log in;
	struct mq_deferred deferred;
	int64_t rested_us;
	int rc = mq_index_log_open(&in, store, e);

	if (rc == 0 && (rc = mq_store_copy_state(store, &copy, e)) == 0)
		rc = mq_deferred_has_prepared(&copy, r->generation, e);
	in.limit = mq_table_position(&copy.staged);
	/* Committing prepared messages may add timers, so review again soon if
	 * there are any. */
	r->after.review_us = rc == 1 ? r->now_us + MQ_CLOCK_SLACK_US : MQ_NEVER;
	while (rc != -1 && (rc = mq_deferred_next(&walk, &deferred, e)) == 1)
		if (mq_is_future(deferred.due_us, r->now_us))
			rc = check_timer(r, &in, &deferred, e);
	mq_index_log_close(&in);
	mq_state_free(&copy);
	rested_us = r->now_us + REST_FACTOR * (mq_clock_steady_us() - start_us);
	if (r->after.review_us == MQ_NEVER)
		r->after = (struct mq_delays){ .newest_us = r->now_us };
	else if (r->after.review_us < rested_us)
		r->after.review_us = rested_us;
	return rc;
}

static bool
is_before(const struct mq_deferred *a, const struct mq_deferred *b)
{
	return a->due_us < b->due_us ||
	    (a->due_us == b->due_us && a->position < b->position);
}

/* Release the due timers.  A release record removes every timer up to the one
 * that it names, so those among them that are not due must be added back. */
static int
add_due(struct review *r, struct mq_state *state, struct mq_error *e)
{
	const struct mq_deferred *due = MQ_BUF_ITEMS(&r->due,
	    struct mq_deferred);
	const struct mq_deferred *const last =
	    &due[MQ_BUF_COUNT(&r->due, struct mq_deferred) - 1];
	struct mq_items walk = mq_deferred_walk(state, MQ_LIST_TIMERS,
	    r->generation);
	struct mq_work_record record = { MQ_WORK_RELEASE, .deferred = *last };
	int rc;

	mq_work_encode(&record, &r->release.records);
	record.kind = MQ_WORK_DEFER;
	while ((rc = mq_deferred_next(&walk, &record.deferred, e)) == 1 &&
	    !is_before(last, &record.deferred)) {
		while (is_before(due, &record.deferred))
			due++;
		if (due->position != record.deferred.position)
			mq_work_encode(&record, &r->release.records);
		else if ((rc = mq_release_open(&r->release, due, e)) == -1 ||
		    (rc == 1 && mq_release_add(&r->release, e) == -1))
			return -1;
	}
	return rc == -1 ? -1 : 0;
}

/* Always add a frame, even an empty one, because the state changes only when a
 * frame is written. */
static int
build_review(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct review *const r = arg;
	struct mq_delays delays;

	mq_release_begin(&r->release);
	if (mq_delays_get(&store->state, r->generation, &delays, e) == -1)
		return -1;
	if (memcmp(&delays, &r->before, sizeof(delays)) != 0)
		return 0; /* another process did this review first */
	if ((r->due.size > 0 && add_due(r, &store->state, e) == -1) ||
	    mq_delays_put(&store->state, r->generation, &r->after, e) == -1)
		return -1;
	return mq_unit_add_record(store, MQ_FRAME_WORK, &r->release.records, e);
}

/* Whether the clock has jumped forward.  A clock that was far behind may be
 * corrected in steps.  A jump past the time of the review, and more than half
 * way to the newest timer, is treated as such a step. */
static bool
clock_jumped(const struct mq_delays *delays, int64_t now_us)
{
	return mq_is_future(now_us, delays->review_us) &&
	    now_us > delays->noticed_us / 2 + delays->newest_us / 2;
}

static int
review(struct mq *mq, uint64_t generation, int64_t now_us,
    struct mq_delays *delays, struct mq_error *e)
{
	struct review r = { .generation = generation,
		.now_us = now_us,
		.before = *delays,
		.after = *delays };
	int rc;

	if (mq_is_future(delays->noticed_us, now_us) ||
	    clock_jumped(delays, now_us))
		r.after.noticed_position = 0;
	if ((rc = find_due(&r, &mq->store, e)) == 0 &&
	    (rc = mq_release_write(&r.release, mq,
		 (struct mq_write){ build_review, .arg = &r }, e)) == 0)
		rc = r.due.size > 0;
	*delays = r.after;
	mq_buf_free(&r.due);
	return rc;
}

int
mq_delays_review(struct mq *mq, uint64_t generation, int64_t now_us,
    int64_t *next_us, struct mq_error *e)
{
	struct mq_delays delays;
	int rc = mq_delays_get(&mq->store.state, generation, &delays, e);

	if (rc != 1 || !mq_is_future(delays.newest_us, now_us) ||
	    mq->store.view != MQ_VIEW_SHARED || !mq->store.format.writable)
		return rc == -1 ? -1 : 0;
	rc = 0;
	if (now_us >= delays.review_us ||
	    mq_is_future(delays.noticed_us, now_us))
		rc = review(mq, generation, now_us, &delays, e);
	if (rc != -1 && delays.review_us != 0)
		*next_us = mq_sooner(*next_us,
		    mq_clock_steady_at(delays.review_us));
	return rc;
}
