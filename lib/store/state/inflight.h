/* A ledger: the messages of one queue that a group has been offered and has not
 * done.  It lists only those, in runs, so its size is that of the work in hand
 * whatever has been acknowledged around it.  With no runs there is no ledger,
 * and the group's cursor says all.
 *
 * When the clock proves to be behind the time at which a deadline was set, all
 * the ledger's deadlines move back by the difference.  A lease taken under a
 * clock that was a year ahead then lasts its own length, and not a year.  If
 * the clock later leaps forward by as much, it was the one that was wrong, and
 * the move is undone. */
#ifndef MQ_STORE_STATE_INFLIGHT_H
#define MQ_STORE_STATE_INFLIGHT_H

#include "base/clock.h"
#include "store/state/tree.h"

enum mq_run_status {
	MQ_RUN_DONE,
	MQ_RUN_LEASED,
	MQ_RUN_WAITING
};

/* Consecutive offsets of which the same is true. */
struct mq_run {
	uint64_t first, end;
	enum mq_run_status status;
	uint32_t attempts; /* made, counting one under way */
	int64_t until_us;  /* they are offered again then */
	uint64_t token;
};

/* This much can be read without the lock. */
struct mq_ledger {
	uint64_t id;
	uint64_t next_offset; /* the first that has never been offered */
	uint64_t leased, waiting;
	int64_t first_due_us; /* MQ_NEVER if there is no ledger */
	char topic[MQ_NAME_MAX + 8];

	/* The rest is a record of its own in the state. */
	int64_t clock_us; /* the latest time at which a deadline was set */

	/* The sum of those moves.  The tree has each deadline plus this, so
	 * that a move need not touch the runs. */
	uint64_t skew_us;
};

#define MQ_LEDGER_RECORD_SIZE offsetof(struct mq_ledger, clock_us)

static inline bool
mq_ledger_is_ahead(const struct mq_ledger *ledger, int64_t now_us)
{
	return ledger->clock_us > 0 && mq_is_future(ledger->clock_us, now_us);
}

/* Move its deadlines if the clock calls for that, and then return true.  Only
 * *ledger changes. */
bool mq_ledger_follow_clock(struct mq_ledger *ledger, int64_t now_us);

int mq_ledger_get(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, struct mq_ledger *ledger, struct mq_error *e);

/* Make the run true of its offsets, whatever was before; then, after the last
 * such change, put the ledger. */
int mq_ledger_set(struct mq_state *state, struct mq_ledger *ledger,
    const struct mq_run *run, struct mq_error *e);
int mq_ledger_put(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, struct mq_ledger *ledger, struct mq_error *e);

/* As mq_ledger_set for each run in turn, but faster on an empty ledger. */
int mq_ledger_set_all(struct mq_state *state, struct mq_ledger *ledger,
    const struct mq_run *runs, size_t count, struct mq_error *e);

/* Each returns 1 with a run, or 0: the first that ends after the offset; and
 * the next of a walk, which goes by deadline, from 0 for all of them. */
int mq_ledger_find(struct mq_state *state, const struct mq_ledger *ledger,
    uint64_t offset, struct mq_run *run, struct mq_error *e);
int mq_ledger_next_due(struct mq_items *walk, struct mq_run *run,
    struct mq_error *e);
struct mq_items mq_ledger_walk(struct mq_state *state,
    const struct mq_ledger *ledger, int64_t from_us);

#endif
