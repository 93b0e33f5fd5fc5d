/* A writer's waits for replicas: for enough to be attached, and for them to
 * hold what it has written. */
#include "broker/produce/quorum.h"

#include <inttypes.h>

#include "store/replica/election.h"
#include "store/replica/high_watermark.h"
#include "store/replica/replicas.h"
#include "store/replica/role.h"
#include "store/state/history.h"

/* Nothing announces a demotion or a recovery to those who sleep here. */
#define LOOK_US (100 * MQ_MS)

/* Returns 1 having slept, or 0 if the deadline has passed. */
static int
sleep_for_acks(struct mq *mq, uint32_t seen, int64_t deadline_us,
    struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	const int64_t now_us = mq_clock_steady_us();

	if (now_us >= deadline_us)
		return 0;
	if (now_us >= mq->flush_due_us)
		return mq_local_flush(mq, e) == -1 ? -1 : 1;
	store->control->writers_asleep = 1;
	mq_futex_wait(&store->control->acks, seen, UINT32_MAX,
	    mq_sooner(mq_sooner(deadline_us, mq->flush_due_us),
		now_us + LOOK_US));
	return 1;
}

/* A writer's view is private only if a recovery has failed, as this one may. */
static int
look(struct mq_store *store, struct mq_error *e)
{
	if (mq_store_refresh(store, e) == -1)
		return -1;
	if (store->view != MQ_VIEW_SHARED) {
		if (mq_store_lock(store, e) == -1)
			return -1;
		mq_store_unlock(store);
	}
	return 0;
}

static bool
is_elected(const struct mq_store *store)
{
	return store->control->office.mandate != MQ_UNELECTED;
}

/* The members that etcd is known to have; with attached, only those that are
 * here now and have room for so many bytes. */
static int
count_members(const struct mq_store *store, bool attached, uint64_t bytes,
    struct mq_error *e)
{
	int count = 0;

	for (size_t i = 0; i < MQ_REPLICAS_MAX; i++) {
		const struct mq_set_member *const member =
		    &store->control->office.members[i];
		int counts = member->standing == MQ_RECORDED;

		if (counts && attached &&
		    (counts = mq_replica_is_attached(store, member->name, e)) ==
			-1)
			return -1;
		count += counts &&
		    (!attached ||
			mq_replica_has_room(store, member->name, bytes));
	}
	return count;
}

static int
too_few(const struct mq *mq, uint32_t count, uint32_t wanted, const char *what,
    struct mq_error *e)
{
	char waited[MQ_UNITS_TEXT_SIZE];

	mq_duration_format(mq->store.timeout_us, waited);
	return mq_refuse(e, EX_TEMPFAIL,
	    "write to store %s: too few replicas: after %s, %" PRIu32
	    " of %" PRIu32 " %s",
	    mq->store.dir.path, waited, count, wanted, what);
}

static int
not_admitted(const struct mq *mq, uint32_t count, uint32_t wanted,
    uint64_t bytes, struct mq_error *e)
{
	const int full = mq_replicas_without_room(&mq->store, bytes, e);

	if (full == -1)
		return -1;
	if (full > 0)
		return too_few(mq, count, wanted,
		    "have room: No space left on device of a replica", e);
	return too_few(mq, count, wanted,
	    is_elected(&mq->store) ? "are attached and in sync" :
				     "are attached",
	    e);
}

/* A replica cannot skip a write that does not fit, and so would never get the
 * later commits and expiries that free its space. */
int
mq_quorum_admit(struct mq *mq, uint32_t replicas, uint64_t bytes,
    struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	int64_t deadline_us;

	if (replicas == 0)
		return 0;
	deadline_us = mq_clock_steady_us() + store->timeout_us;
	while (look(store, e) == 0 && mq_store_need_primary(store, e) == 0) {
		const uint32_t seen = store->control->acks;
		const int count = is_elected(store) ?
		    count_members(store, true, bytes, e) :
		    mq_replicas_with_room(store, bytes, e);
		int rc;

		if (count == -1 || (uint32_t)count >= replicas)
			return count == -1 ? -1 : 0;
		if ((rc = sleep_for_acks(mq, seen, deadline_us, e)) == -1)
			return -1;
		if (rc == 0)
			return not_admitted(mq, (uint32_t)count, replicas,
			    bytes, e);
	}
	return -1;
}

/* Replicas may since have filled that place from another history. */
static int
check_written(struct mq_store *store, const struct mq_witness *written,
    uint64_t *histories, struct mq_error *e)
{
	const int kept = *histories == store->histories ?
	    1 :
	    mq_history_keeps(&store->state, &store->log, mq_store_end(store),
		written, e);

	*histories = store->histories;
	if (kept == 0)
		return mq_refuse(e, EX_TEMPFAIL, MQ_CUT_UNCONFIRMED,
		    store->dir.path);
	return kept == -1 ? -1 : 0;
}

/* How a write stands with the replicas. */
struct tally {
	uint32_t count;
	bool awaits_member;
};

/* A horizon that has come from another primary says nothing of this set. */
static int
tally_set(struct mq_store *store, uint64_t end, bool sync, struct tally *tally,
    struct mq_error *e)
{
	const struct mq_office *const office = &store->control->office;

	mq_horizon_advance(store);
	tally->awaits_member = office->horizon < end ||
	    (sync && office->durable < end);
	tally->count = (uint32_t)count_members(store, false, 0, e);
	tally->awaits_member |= office->term_start == 0 ||
	    store->control->incarnation != store->incarnation;
	return !tally->awaits_member || mq_mandate_is_held(office->mandate) ?
	    0 :
	    mq_store_need_primary(store, e);
}

static int
tally_replicas(struct mq_store *store, uint64_t end, bool sync,
    struct tally *tally, struct mq_error *e)
{
	if (is_elected(store))
		return tally_set(store, end, sync, tally, e);
	*tally =
	    (struct tally){ .count = mq_replicas_holding(store, end, sync) };
	return mq_store_need_primary(store, e);
}

static int
unconfirmed(const struct mq *mq, const struct tally *tally, uint32_t wanted,
    struct mq_error *e)
{
	char waited[MQ_UNITS_TEXT_SIZE];

	if (!tally->awaits_member)
		return too_few(mq, tally->count, wanted,
		    "have confirmed what the primary has stored", e);
	mq_duration_format(mq->store.timeout_us, waited);
	return mq_refuse(e, EX_TEMPFAIL,
	    "write to store %s: too few replicas: after %s, the in-sync set has not confirmed what the primary has stored",
	    mq->store.dir.path, waited);
}

int
mq_broker_confirm(struct mq *mq, struct mq_demand demand,
    const struct mq_written *written, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	const int64_t deadline_us = mq_clock_steady_us() + store->timeout_us;
	const bool sync = demand.flush == MQ_FLUSH_SYNC;
	uint64_t histories = written->histories;

	while (look(store, e) == 0) {
		const uint32_t seen = store->control->acks;
		struct tally tally;
		int rc;

		if (tally_replicas(store, written->frame.end, sync, &tally,
			e) == -1 ||
		    check_written(store, &written->frame, &histories, e) == -1)
			return -1;
		if (!tally.awaits_member && tally.count >= demand.replicas) {
			store->promised = written->frame;
			return 0;
		}
		if (sync)
			mq_control_want_sync(store->control,
			    written->frame.end);
		if ((rc = sleep_for_acks(mq, seen, deadline_us, e)) == -1)
			return -1;
		if (rc == 0)
			return unconfirmed(mq, &tally, demand.replicas, e);
	}
	return -1;
}

int
mq_broker_fulfil(struct mq *mq, struct mq_demand demand, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	const struct mq_written written = store->written;
	const int mandate = mq_store_mandate(store, e);
	const bool waits = demand.replicas > 0 || mandate != MQ_UNELECTED;

	if (mandate == -1)
		return -1;
	/* First, so that the replicas' disks work while ours does. */
	if (waits && demand.flush == MQ_FLUSH_SYNC &&
	    store->view == MQ_VIEW_SHARED)
		mq_control_want_sync(store->control, written.frame.end);
	if (mq_broker_promise(mq, demand.flush, e) == -1)
		return -1;
	if (waits && written.frame.end != 0)
		return mq_broker_confirm(mq, demand, &written, e);
	store->promised = written.frame;
	return 0;
}

int
mq_broker_fulfil_change(struct mq *mq, struct mq_error *e)
{
	return mq_broker_fulfil(mq,
	    (struct mq_demand){ .flush = MQ_FLUSH_SYNC }, e);
}

/* A frame that the set has not confirmed was not acknowledged, and its loss in
 * a failover breaks no promise. */
struct mq_witness
mq_broker_owed(struct mq *mq)
{
	const struct mq_store *const store = &mq->store;

	if (store->view != MQ_VIEW_SHARED || !is_elected(store) ||
	    store->unflushed.end <= store->control->office.horizon)
		mq->owed = store->unflushed;
	return mq->owed;
}
