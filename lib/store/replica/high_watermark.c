#include "store/replica/high_watermark.h"

#include "base/clock.h"
#include "base/units.h"
#include "log/error_codes.h"
#include "store/replica/election.h"
#include "store/replica/replicas.h"

/*
 * How often a waiter polls.  Nothing wakes it after a recovery, and a read-only
 * process cannot ask to be woken at all.
 */
#define POLL_US (20 * MQ_MS)

int
mq_high_watermark_get(const struct mq_store *store, uint64_t *high_watermark,
    struct mq_error *e)
{
	const int leadership = mq_store_leadership(store, e);

	*high_watermark = leadership == MQ_UNELECTED ? UINT64_MAX : 0;
	if (leadership > MQ_UNELECTED && store->view == MQ_VIEW_SHARED) {
		const struct mq_election_state *const election =
		    &store->control->election;
		const uint64_t reached = election->high_watermark;

		if (reached >= election->term_start)
			*high_watermark = reached;
	}
	return leadership == -1 ? -1 : 0;
}

int
mq_high_watermark_wait(struct mq_store *store, uint64_t position,
    int64_t deadline_us, struct mq_error *e)
{
	while (mq_store_refresh(store, e) == 0) {
		const bool shared = store->view == MQ_VIEW_SHARED;
		static const mq_word unchanging;
		const mq_word *const acks = shared ? &store->control->acks :
						     &unchanging;
		const uint32_t seen = *acks;
		uint64_t high_watermark;
		int64_t now_us;

		if (mq_high_watermark_get(store, &high_watermark, e) == -1)
			break;
		if (high_watermark > 0 && high_watermark >= position)
			return 1;
		if (store->damage.status != 0) {
			*e = store->damage;
			break;
		}
		if ((now_us = mq_clock_steady_us()) >= deadline_us)
			return 0;
		if (shared && store->format.writable) {
			store->control->writers_asleep = 1;
			mq_high_watermark_advance(store);
		}
		if (store->no_wait)
			return 0;
		mq_futex_wait(acks, seen, UINT32_MAX,
		    mq_sooner(deadline_us, now_us + POLL_US));
	}
	return -1;
}

static int
fail_unconfirmed(const struct mq_store *store, int64_t waited_us,
    struct mq_error *e)
{
	char waited[MQ_UNITS_TEXT_SIZE];

	mq_duration_format(waited_us, waited);
	return mq_refuse(e, EX_TEMPFAIL,
	    "read store %s: after %s, its in-sync set has not confirmed the log; see mq-elect --status",
	    store->dir.path, waited);
}

int
mq_high_watermark_require(struct mq_store *store, uint64_t position,
    struct mq_error *e)
{
	const int reached = mq_high_watermark_wait(store, position,
	    mq_clock_steady_us() + store->timeout_us, e);

	if (reached != 0)
		return reached == -1 ? -1 : 0;
	(void)fail_unconfirmed(store, store->timeout_us, e);
	if (store->no_wait)
		e->code = MQ_WOULD_WAIT;
	return -1;
}

int
mq_high_watermark_require_soon(struct mq_store *store, uint64_t position,
    struct mq_error *e)
{
	const int64_t start_us = mq_clock_steady_us();
	int64_t waited_us = 0;
	int reached, leadership;

	do {
		waited_us = mq_sooner(waited_us + MQ_SECOND, store->timeout_us);
		if ((reached = mq_high_watermark_wait(store, position,
			 start_us + waited_us, e)) != 0)
			return reached == -1 ? -1 : 0;
		if ((leadership = mq_store_leadership(store, e)) == -1)
			return -1;
	} while (waited_us < store->timeout_us &&
	    mq_leadership_is_held((uint32_t)leadership));
	return fail_unconfirmed(store, waited_us, e);
}

void
mq_high_watermark_wake_later(struct mq_control *control,
    const struct mq_buckets *set)
{
	for (size_t i = 0; i < MQ_COUNT(set->bits); i++)
		if (set->bits[i] != 0)
			control->election.pending_wakeups[i] |= set->bits[i];
}

/*
 * Wake the consumers of the buckets that have new messages.  If more is still
 * above the watermark, put the buckets back before waking.  Another process may
 * have moved the watermark and found the set empty meanwhile, and this order
 * makes our wake-up come after its move.  If the watermark was unknown, any
 * reader may be waiting, so wake them all.
 */
static void
wake_readers(struct mq_control *control, bool was_unknown)
{
	struct mq_buckets set;

	for (size_t i = 0; i < MQ_COUNT(set.bits); i++)
		set.bits[i] =
		    atomic_exchange(&control->election.pending_wakeups[i], 0);
	if (control->writing || control->election.high_watermark < control->end)
		mq_high_watermark_wake_later(control, &set);
	mq_control_announce(control, was_unknown ? NULL : &set);
}

/*
 * If a writer asked for a flush, only flushed bytes count: once such a message
 * has been read, it must survive a power cut.
 */
uint64_t
mq_high_watermark_allowed(const struct mq_control *control,
    const struct mq_replica_progress *holding)
{
	return control->sync_wanted > holding->flushed ? holding->flushed :
							 holding->written;
}

/*
 * Compute how much the whole set holds, and how much it has flushed.  The log's
 * end is read before the set.  A member added in between must reach the end as
 * of that moment, so it has everything that we count.
 */
static void
compute_watermarks(const struct mq_store *store, uint64_t *high_watermark,
    uint64_t *durable)
{
	const struct mq_control *const control = store->control;
	const uint64_t end = control->end;
	bool alone = true;

	*high_watermark = *durable = end;
	for (size_t i = 0; i < MQ_REPLICAS_MAX; i++) {
		const struct mq_set_member *const member =
		    &control->election.members[i];
		struct mq_replica_progress holding;

		if (member->status == MQ_OUTSIDE)
			continue;
		alone = false;
		mq_replica_get_progress(store, member->name, &holding);
		*durable = mq_min(*durable, holding.flushed);
		*high_watermark = mq_min(*high_watermark,
		    mq_high_watermark_allowed(control, &holding));
	}
	if (alone)
		*high_watermark = mq_high_watermark_allowed(control,
		    &(struct mq_replica_progress){
			end, .flushed = mq_min(end, control->flushed) });
}

void
mq_high_watermark_advance(struct mq_store *store)
{
	struct mq_control *const control = store->control;
	struct mq_election_state *const election = &control->election;
	const uint64_t term_start = election->term_start;
	uint64_t high_watermark, durable;
	bool was_unknown, moved;

	if (!mq_leadership_is_held(election->leadership))
		return;
	compute_watermarks(store, &high_watermark, &durable);
	/*
	 * Members that lack this term's epoch frame may follow another primary.
	 */
	if (!mq_leadership_is_held(election->leadership) ||
	    election->term_start != term_start || high_watermark < term_start)
		return;
	was_unknown = election->high_watermark < term_start;
	moved = mq_position_raise(&election->high_watermark, high_watermark);
	if (mq_position_raise(&election->durable, durable) || moved)
		mq_control_wake_writers(control);
	if (moved)
		wake_readers(control, was_unknown);
}

void
mq_high_watermark_set(struct mq_store *store, uint64_t high_watermark)
{
	struct mq_control *const control = store->control;
	bool was_unknown;

	if (high_watermark == 0)
		return;
	was_unknown = atomic_exchange(&control->election.term_start, 0) != 0;
	if (!mq_position_raise(&control->election.high_watermark,
		high_watermark) &&
	    !was_unknown)
		return;
	mq_control_wake_writers(control);
	wake_readers(control, was_unknown);
}
