/* A writer's waits for replicas: before a write, until enough are attached, and
 * after it, until they have what was written. */
#include "broker/produce/quorum.h"

#include <inttypes.h>

#include "log/error_codes.h"
#include "store/replica/election.h"
#include "store/replica/high_watermark.h"
#include "store/replica/replicas.h"
#include "store/replica/role.h"
#include "store/state/history.h"

/* Sleep until a replica reports, or flush if that is due.  Returns 1, or 0 if
 * the deadline has already passed. */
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
		now_us + MQ_QUORUM_RECHECK_US));
	return 1;
}

/* A writer's view is private only after a failed recovery.  Taking the lock
 * tries the recovery again, which may fail again. */
int
mq_quorum_refresh(struct mq_store *store, struct mq_error *e)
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
	return store->control->election.leadership != MQ_UNELECTED;
}

/* Count the members of the in-sync set that are known to be recorded in etcd.
 * If attached is set, count only those that are connected now and have room for
 * this many bytes. */
static int
count_members(const struct mq_store *store, bool attached, uint64_t bytes,
    struct mq_error *e)
{
	int count = 0;

	for (size_t i = 0; i < MQ_REPLICAS_MAX; i++) {
		const struct mq_set_member *const member =
		    &store->control->election.members[i];
		int counts = member->status == MQ_RECORDED;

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
fail_too_few(const struct mq *mq, uint32_t count, uint32_t wanted,
    int64_t waited_us, const char *what, struct mq_error *e)
{
	char waited[MQ_UNITS_TEXT_SIZE];

	mq_duration_format(waited_us, waited);
	return mq_refuse(e, EX_TEMPFAIL,
	    "write to store %s: too few replicas: after %s, %" PRIu32
	    " of %" PRIu32 " %s",
	    mq->store.dir.path, waited, count, wanted, what);
}

int
mq_quorum_fail_unattached(const struct mq *mq, uint32_t count, uint32_t wanted,
    uint64_t bytes, int64_t waited_us, struct mq_error *e)
{
	const int full = mq_replicas_without_room(&mq->store, bytes, e);

	if (full == -1)
		return -1;
	if (full > 0)
		return fail_too_few(mq, count, wanted, waited_us,
		    "have room: No space left on device of a replica", e);
	return fail_too_few(mq, count, wanted, waited_us,
	    is_elected(&mq->store) ? "are attached and in sync" :
				     "are attached",
	    e);
}

int
mq_quorum_attached(const struct mq_store *store, uint64_t bytes,
    struct mq_error *e)
{
	return is_elected(store) ? count_members(store, true, bytes, e) :
				   mq_replicas_with_room(store, bytes, e);
}

/* Room is checked before writing because a replica cannot skip a write that
 * does not fit.  It would then never receive the later commits and expiries
 * that free its space. */
int
mq_quorum_wait_attached(struct mq *mq, uint32_t replicas, uint64_t bytes,
    struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	int64_t deadline_us;

	if (replicas == 0)
		return 0;
	deadline_us = mq_clock_steady_us() + store->timeout_us;
	while (mq_quorum_refresh(store, e) == 0 &&
	    mq_store_need_primary(store, e) == 0) {
		const uint32_t seen = store->control->acks;
		const int count = mq_quorum_attached(store, bytes, e);
		int rc;

		if (count == -1 || (uint32_t)count >= replicas)
			return count == -1 ? -1 : 0;
		if (store->no_wait) {
			(void)mq_quorum_fail_unattached(mq, (uint32_t)count,
			    replicas, bytes, store->timeout_us, e);
			e->code = MQ_WOULD_WAIT;
			return -1;
		}
		if ((rc = sleep_for_acks(mq, seen, deadline_us, e)) == -1)
			return -1;
		if (rc == 0)
			return mq_quorum_fail_unattached(mq, (uint32_t)count,
			    replicas, bytes, store->timeout_us, e);
	}
	return -1;
}

/* Fail if a recovery has cut the write from the log.  The replicas' positions
 * alone do not prove that they have it, as they may have filled that range from
 * another history. */
static int
check_written(struct mq_store *store, const struct mq_frame_marker *written,
    uint64_t *histories, struct mq_error *e)
{
	const int kept = *histories == store->histories ?
	    1 :
	    mq_history_contains(&store->state, &store->log, mq_store_end(store),
		written, e);

	*histories = store->histories;
	if (kept == 0)
		return mq_refuse(e, EX_TEMPFAIL, MQ_CUT_UNCONFIRMED,
		    store->dir.path);
	return kept == -1 ? -1 : 0;
}

/* How far a write has got with the replicas. */
struct quorum {
	uint32_t count;	    /* replicas that count toward the required number */
	bool awaits_member; /* the in-sync set does not have it yet */
};

/* Check a write against the in-sync set.  A high watermark that was learned
 * from another primary says nothing about this set, and does not count. */
static int
count_in_sync_set(struct mq_store *store, uint64_t end, bool sync,
    struct quorum *quorum, struct mq_error *e)
{
	const struct mq_election_state *const election =
	    &store->control->election;

	mq_high_watermark_advance(store);
	quorum->awaits_member = election->high_watermark < end ||
	    (sync && election->durable < end);
	quorum->count = (uint32_t)count_members(store, false, 0, e);
	quorum->awaits_member |= election->term_start == 0 ||
	    store->control->incarnation != store->incarnation;
	return !quorum->awaits_member ||
		mq_leadership_is_held(election->leadership) ?
	    0 :
	    mq_store_need_primary(store, e);
}

static int
count_replicas(struct mq_store *store, uint64_t end, bool sync,
    struct quorum *quorum, struct mq_error *e)
{
	if (is_elected(store))
		return count_in_sync_set(store, end, sync, quorum, e);
	*quorum =
	    (struct quorum){ .count = mq_replicas_holding(store, end, sync) };
	return mq_store_need_primary(store, e);
}

static int
fail_unconfirmed(const struct mq *mq, const struct quorum *quorum,
    uint32_t wanted, int64_t waited_us, struct mq_error *e)
{
	char waited[MQ_UNITS_TEXT_SIZE];

	if (!quorum->awaits_member)
		return fail_too_few(mq, quorum->count, wanted, waited_us,
		    "have confirmed what the primary has stored", e);
	mq_duration_format(waited_us, waited);
	return mq_refuse(e, EX_TEMPFAIL,
	    "write to store %s: too few replicas: after %s, the in-sync set has not confirmed what the primary has stored",
	    mq->store.dir.path, waited);
}

int
mq_quorum_confirmed(struct mq *mq, struct mq_durability durability,
    struct mq_written *written, int64_t timed_out_us, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	const bool sync = durability.flush == MQ_FLUSH_SYNC;
	struct quorum quorum;

	if (count_replicas(store, written->frame.end, sync, &quorum, e) == -1 ||
	    check_written(store, &written->frame, &written->histories, e) == -1)
		return -1;
	if (!quorum.awaits_member && quorum.count >= durability.replicas)
		return 1;
	if (sync)
		mq_control_want_sync(store->control, written->frame.end);
	return timed_out_us == -1 ?
	    0 :
	    fail_unconfirmed(mq, &quorum, durability.replicas, timed_out_us, e);
}

int
mq_broker_wait_replicas(struct mq *mq, struct mq_durability durability,
    const struct mq_written *written, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	const int64_t deadline_us = mq_clock_steady_us() + store->timeout_us;
	struct mq_written checked = *written;

	while (mq_quorum_refresh(store, e) == 0) {
		const uint32_t seen = store->control->acks;
		const int rc = mq_quorum_confirmed(mq, durability, &checked,
		    mq_clock_steady_us() < deadline_us ? -1 : store->timeout_us,
		    e);

		if (rc == 1) {
			store->acknowledged = checked.frame;
			return 0;
		}
		if (rc == -1 || sleep_for_acks(mq, seen, deadline_us, e) == -1)
			return -1;
	}
	return -1;
}

static void
leave_pending(struct mq_pending_write *write, struct mq_durability durability,
    const struct mq_written *written)
{
	if (write->pending) {
		durability.flush = (enum mq_flush)mq_max(durability.flush,
		    write->durability.flush);
		durability.replicas = (uint32_t)mq_max(durability.replicas,
		    write->durability.replicas);
	}
	*write = (struct mq_pending_write){ true, *written, durability };
}

int
mq_broker_make_durable(struct mq *mq, struct mq_durability durability,
    struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	const struct mq_written written = store->written;
	const int leadership = mq_store_leadership(store, e);
	const bool waits = durability.replicas > 0 ||
	    leadership != MQ_UNELECTED;

	if (leadership == -1)
		return -1;
	/* Ask the replicas to sync first, so that their disks work at the same
	 * time as ours. */
	if (waits && durability.flush == MQ_FLUSH_SYNC &&
	    store->view == MQ_VIEW_SHARED)
		mq_control_want_sync(store->control, written.frame.end);
	if (mq->pending_write != NULL && written.frame.end != 0 &&
	    (waits || durability.flush != MQ_FLUSH_NONE)) {
		leave_pending(mq->pending_write, durability, &written);
		return 0;
	}
	if (mq_broker_require_flush(mq, durability.flush, e) == -1)
		return -1;
	if (waits && written.frame.end != 0)
		return mq_broker_wait_replicas(mq, durability, &written, e);
	store->acknowledged = written.frame;
	return 0;
}

int
mq_broker_make_change_durable(struct mq *mq, struct mq_error *e)
{
	return mq_broker_make_durable(mq,
	    (struct mq_durability){ .flush = MQ_FLUSH_SYNC }, e);
}

/* Leave out a frame that the in-sync set has not confirmed.  It was never
 * acknowledged, so a failover may lose it. */
struct mq_frame_marker
mq_broker_pending_flush(struct mq *mq)
{
	const struct mq_store *const store = &mq->store;

	if (store->view != MQ_VIEW_SHARED || !is_elected(store) ||
	    store->unflushed.end <= store->control->election.high_watermark)
		mq->pending_flush = store->unflushed;
	return mq->pending_flush;
}
