#include "store/replica/high_watermark.h"

#include "base/clock.h"
#include "base/units.h"
#include "store/replica/election.h"
#include "store/replica/replicas.h"

/*
 * How often a waiter polls.  Nothing wakes it after a recovery, and a read-only
 * process cannot ask to be woken at all.
 */
#define POLL_US (20 * MQ_MS)

int
mq_horizon_get(const struct mq_store *store, uint64_t *horizon,
    struct mq_error *e)
{
	const int mandate = mq_store_mandate(store, e);

	*horizon = mandate == MQ_UNELECTED ? UINT64_MAX : 0;
	if (mandate > MQ_UNELECTED && store->view == MQ_VIEW_SHARED) {
		const struct mq_office *const office = &store->control->office;
		const uint64_t reached = office->horizon;

		if (reached >= office->term_start)
			*horizon = reached;
	}
	return mandate == -1 ? -1 : 0;
}

int
mq_horizon_await(struct mq_store *store, uint64_t position, int64_t deadline_us,
    struct mq_error *e)
{
	while (mq_store_refresh(store, e) == 0) {
		const bool shared = store->view == MQ_VIEW_SHARED;
		static const mq_word unchanging;
		const mq_word *const acks = shared ? &store->control->acks :
						     &unchanging;
		const uint32_t seen = *acks;
		uint64_t horizon;
		int64_t now_us;

		if (mq_horizon_get(store, &horizon, e) == -1)
			break;
		if (horizon > 0 && horizon >= position)
			return 1;
		if (store->damage.status != 0) {
			*e = store->damage;
			break;
		}
		if ((now_us = mq_clock_steady_us()) >= deadline_us)
			return 0;
		if (shared && store->format.writable) {
			store->control->writers_asleep = 1;
			mq_horizon_advance(store);
		}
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
mq_horizon_need(struct mq_store *store, uint64_t position, struct mq_error *e)
{
	const int reached = mq_horizon_await(store, position,
	    mq_clock_steady_us() + store->timeout_us, e);

	if (reached != 0)
		return reached == -1 ? -1 : 0;
	return fail_unconfirmed(store, store->timeout_us, e);
}

int
mq_horizon_need_soon(struct mq_store *store, uint64_t position,
    struct mq_error *e)
{
	const int64_t start_us = mq_clock_steady_us();
	int64_t waited_us = 0;
	int reached, mandate;

	do {
		waited_us = mq_sooner(waited_us + MQ_SECOND, store->timeout_us);
		if ((reached = mq_horizon_await(store, position,
			 start_us + waited_us, e)) != 0)
			return reached == -1 ? -1 : 0;
		if ((mandate = mq_store_mandate(store, e)) == -1)
			return -1;
	} while (waited_us < store->timeout_us &&
	    mq_mandate_is_held((uint32_t)mandate));
	return fail_unconfirmed(store, waited_us, e);
}

void
mq_horizon_expect(struct mq_control *control, const struct mq_buckets *set)
{
	for (size_t i = 0; i < MQ_COUNT(set->bits); i++)
		if (set->bits[i] != 0)
			control->office.pending_wakeups[i] |= set->bits[i];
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
		    atomic_exchange(&control->office.pending_wakeups[i], 0);
	if (control->writing || control->office.horizon < control->end)
		mq_horizon_expect(control, &set);
	mq_control_announce(control, was_unknown ? NULL : &set);
}

/*
 * If a writer asked for a flush, only flushed bytes count: once such a message
 * has been read, it must survive a power cut.
 */
uint64_t
mq_horizon_allowed(const struct mq_control *control,
    const struct mq_holding *holding)
{
	return control->sync_wanted > holding->flushed ? holding->flushed :
							 holding->held;
}

/*
 * Compute how much the whole set holds, and how much it has flushed.  The log's
 * end is read before the set.  A member added in between must reach the end as
 * of that moment, so it has everything that we count.
 */
static void
compute_watermarks(const struct mq_store *store, uint64_t *horizon,
    uint64_t *durable)
{
	const struct mq_control *const control = store->control;
	const uint64_t end = control->end;
	bool alone = true;

	*horizon = *durable = end;
	for (size_t i = 0; i < MQ_REPLICAS_MAX; i++) {
		const struct mq_set_member *const member =
		    &control->office.members[i];
		struct mq_holding holding;

		if (member->standing == MQ_OUTSIDE)
			continue;
		alone = false;
		mq_replica_holding(store, member->name, &holding);
		*durable = mq_min(*durable, holding.flushed);
		*horizon = mq_min(*horizon,
		    mq_horizon_allowed(control, &holding));
	}
	if (alone)
		*horizon = mq_horizon_allowed(control,
		    &(struct mq_holding){
			end, .flushed = mq_min(end, control->flushed) });
}

void
mq_horizon_advance(struct mq_store *store)
{
	struct mq_control *const control = store->control;
	struct mq_office *const office = &control->office;
	const uint64_t term_start = office->term_start;
	uint64_t horizon, durable;
	bool was_unknown, moved;

	if (!mq_mandate_is_held(office->mandate))
		return;
	compute_watermarks(store, &horizon, &durable);
	/*
	 * Members that lack this term's epoch frame may follow another primary.
	 */
	if (!mq_mandate_is_held(office->mandate) ||
	    office->term_start != term_start || horizon < term_start)
		return;
	was_unknown = office->horizon < term_start;
	moved = mq_position_raise(&office->horizon, horizon);
	if (mq_position_raise(&office->durable, durable) || moved)
		mq_control_wake_writers(control);
	if (moved)
		wake_readers(control, was_unknown);
}

void
mq_horizon_adopt(struct mq_store *store, uint64_t horizon)
{
	struct mq_control *const control = store->control;
	bool was_unknown;

	if (horizon == 0)
		return;
	was_unknown = atomic_exchange(&control->office.term_start, 0) != 0;
	if (!mq_position_raise(&control->office.horizon, horizon) &&
	    !was_unknown)
		return;
	mq_control_wake_writers(control);
	wake_readers(control, was_unknown);
}
