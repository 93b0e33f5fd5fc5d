/*
 * In-flight ranges: the messages of one queue that a group has leased and not
 * yet finished.  Only those are listed, as runs of consecutive offsets, so the
 * size depends on the work in progress and not on how much has been
 * acknowledged around it.  When there are no runs there is no record at all,
 * and the group's cursor says everything.
 *
 * If the clock turns out to be behind the time at which a deadline was set, all
 * deadlines move back by the difference.  So a lease made under a clock that
 * was a year ahead lasts its own length, not a year.  If the clock later jumps
 * forward by as much, the move is undone.
 */
#ifndef MQ_STORE_STATE_INFLIGHT_H
#define MQ_STORE_STATE_INFLIGHT_H

#include "base/clock.h"
#include "store/state/tree.h"

enum mq_run_status {
	MQ_RUN_DONE,
	MQ_RUN_LEASED,
	MQ_RUN_WAITING
};

/* A range of consecutive offsets that are all in the same state. */
struct mq_run {
	uint64_t first, end;
	enum mq_run_status status;
	uint32_t attempts; /* including any that is in progress */
	int64_t until_us;  /* when they can be leased again */
	uint64_t token;
};

/*
 * A summary of one group's in-flight ranges in one queue.  Unlike the runs
 * themselves, it can be read without the lock.
 */
struct mq_inflight {
	uint64_t id;
	uint64_t next_offset; /* the first that has never been leased */
	uint64_t leased, waiting;
	int64_t first_due_us; /* MQ_NEVER if nothing is in flight */
	char topic[MQ_NAME_MAX + 8];

	/* The fields below are stored as a separate record (MQ_KIND_CLOCK). */
	int64_t clock_us; /* the latest time at which a deadline was set */

	/*
	 * How far the deadlines have been moved back in total.  The tree stores
	 * each deadline plus this, so that a move need not touch the runs.
	 */
	uint64_t skew_us;
};

#define MQ_INFLIGHT_RECORD_SIZE offsetof(struct mq_inflight, clock_us)

static inline bool
mq_inflight_is_ahead(const struct mq_inflight *inflight, int64_t now_us)
{
	return inflight->clock_us > 0 &&
	    mq_is_future(inflight->clock_us, now_us);
}

/*
 * Move the deadlines if the clock has jumped, and return true if it did so.
 * This changes only the struct, not the state.
 */
bool mq_inflight_follow_clock(struct mq_inflight *inflight, int64_t now_us);

int mq_inflight_get(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, struct mq_inflight *inflight, struct mq_error *e);

/*
 * mq_inflight_set gives the run's offsets its status, replacing whatever they
 * had.  After the last such change, call mq_inflight_put to store the summary.
 */
int mq_inflight_set(struct mq_state *state, struct mq_inflight *inflight,
    const struct mq_run *run, struct mq_error *e);
int mq_inflight_put(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, struct mq_inflight *inflight, struct mq_error *e);

/*
 * Like mq_inflight_set for each run in turn, but faster if nothing is in
 * flight.
 */
int mq_inflight_set_all(struct mq_state *state, struct mq_inflight *inflight,
    const struct mq_run *runs, size_t count, struct mq_error *e);

/*
 * mq_inflight_find gets the first run that ends after offset.  mq_inflight_walk
 * starts an iteration in order of deadline (from_us 0 for all runs), and
 * mq_inflight_next_due gets its next run.  Both getters return 1, or 0 if there
 * is none.
 */
int mq_inflight_find(struct mq_state *state, const struct mq_inflight *inflight,
    uint64_t offset, struct mq_run *run, struct mq_error *e);
int mq_inflight_next_due(struct mq_items *walk, struct mq_run *run,
    struct mq_error *e);
struct mq_items mq_inflight_walk(struct mq_state *state,
    const struct mq_inflight *inflight, int64_t from_us);

#endif
