/* Describing a store's role and history, promoting it, and forgetting its
 * replicas. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include <bsd/string.h>

#include "base/checksum.h"
#include "base/text.h"
#include "broker/replica/replica_status.h"
#include "store/flush.h"
#include "store/gc/min_end.h"
#include "store/index/index_log.h"
#include "store/replica/election.h"
#include "store/replica/high_watermark.h"
#include "store/replica/replicas.h"
#include "store/replica/role.h"
#include "store/state/history.h"

struct describing {
	struct mq_store *store;
	enum mq_detail detail;
	struct mq_description *description;
};

static int
describe_location(const struct mq_store *store, struct mq_description *d,
    struct mq_error *e)
{
	char *const path = realpath(store->dir.path, NULL);
	struct mq_identity identity;
	uint64_t mount;

	if (path == NULL)
		return mq_fail(e, errno, "find store %s", store->dir.path);
	if (strlcpy(d->directory, path, sizeof(d->directory)) >=
	    sizeof(d->directory))
		d->directory[0] = '\0';
	free(path);
	mq_host_name(d->host);
	d->store_id = store->format.store_id;
	if (mq_identity_read(&identity, &mount, store->format.fd, e) == -1)
		return -1;
	d->instance = mq_checksum(0, mq_bytes_at(&identity, sizeof(identity)));
	return 0;
}

/* Set the replica's lag to the age of the first frame that it lacks.  Padding
 * has no time, so use the frame after it. */
static int
measure_lag(struct mq_store *store, struct mq_replica *replica,
    struct mq_error *e)
{
	struct mq_index_log in;
	struct mq_frame frame = { .type = MQ_FRAME_PADDING };
	int rc = mq_index_log_open(&in, store, e);

	for (uint64_t at = replica->written;
	     rc == 0 && at < in.limit && frame.type == MQ_FRAME_PADDING;
	     at = frame.position + frame.size)
		rc = mq_index_log_around(&in, at, &frame, e);
	mq_index_log_close(&in);
	if (rc == 0 && frame.type != MQ_FRAME_PADDING)
		replica->lag_us = mq_clock_wall_us() - frame.time_us;
	if (replica->lag_us < 0)
		replica->lag_us = 0;
	return rc;
}

static int
describe_replicas(struct mq_store *store, struct mq_description *d,
    struct mq_error *e)
{
	int rc = mq_replicas_list(store, &d->replicas, e);

	for (size_t i = 0;
	     rc == 0 && i < MQ_BUF_COUNT(&d->replicas, struct mq_replica);
	     i++) {
		struct mq_replica *const replica = &MQ_BUF_ITEMS(&d->replicas,
		    struct mq_replica)[i];

		rc = measure_lag(store, replica, e);
		replica->written = mq_min(replica->written, d->end);
		replica->flushed = mq_min(replica->flushed, d->end);
	}
	return rc;
}

/* Take the epoch and term from the list of epochs up to d->end.  The tail state
 * may have been read at a later moment. */
static int
describe_history(struct mq_store *store, struct mq_description *d,
    struct mq_error *e)
{
	struct mq_epoch last = { 0 };

	if (mq_epochs_list(&store->state, d->end, &d->epochs, e) == -1)
		return -1;
	if (d->epochs.size > 0)
		memcpy(&last, d->epochs.data + d->epochs.size - sizeof(last),
		    sizeof(last));
	d->epoch = last.number;
	d->term = last.term;
	return mq_repairs_list(&store->state, d->end, &d->repairs, e);
}

int
mq_describe_store(struct mq_store *store, enum mq_detail detail,
    struct mq_description *d, struct mq_error *e)
{
	struct mq_log_point min_end;
	struct mq_tail_state tail;
	struct mq_role role;
	int leadership;

	mq_buf_clear(&d->replicas);
	mq_buf_clear(&d->epochs);
	mq_buf_clear(&d->repairs);
	/* Read the leadership before the end, so that the end belongs to this
	 * term or a later one. */
	if ((leadership = mq_store_leadership(store, e)) == -1)
		return -1;
	d->leadership = (enum mq_leadership_state)leadership;
	d->end = mq_store_end(store);
	if (mq_high_watermark_get(store, &d->high_watermark, e) == -1 ||
	    describe_location(store, d, e) == -1 ||
	    mq_role_read(&store->dir, &role, e) == -1 ||
	    mq_min_end_read(&store->dir, &min_end, e) == -1 ||
	    mq_state_get_tail(&store->state, &tail, e) == -1)
		return -1;
	d->high_watermark = mq_min(d->high_watermark, d->end);
	d->replica = role.replica;
	memcpy(d->primary, role.primary, sizeof(d->primary));
	d->resting = store->view != MQ_VIEW_SHARED || store->control->epoch_due;
	d->epoch = tail.epoch;
	d->term = tail.term;
	d->goal = role.replica ?
	    mq_max(d->end, mq_max(role.seeding, min_end.position)) :
	    d->end;
	if (detail == MQ_OF_ROLE)
		return 0;
	return detail == MQ_OF_REPLICAS ? describe_replicas(store, d, e) :
					  describe_history(store, d, e);
}

static int
describe(void *arg, struct mq_error *e)
{
	const struct describing *const d = arg;

	if (d->detail == MQ_OF_HISTORY && d->store->damage.status != 0) {
		*e = d->store->damage;
		return -1;
	}
	return mq_describe_store(d->store, d->detail, d->description, e);
}

int
mq_local_describe(struct mq *mq, enum mq_detail detail,
    struct mq_description *description, struct mq_error *e)
{
	struct describing d = { &mq->store, detail, description };

	if (mq_broker_read(mq, describe, &d, e) == -1)
		return -1;
	if (detail == MQ_OF_HISTORY)
		mq->described = mq->store.histories + 1;
	return 0;
}

struct promotion {
	uint64_t least_term;
	const struct mq_elected_promotion
	    *election;	     /* NULL for a manual promotion */
	uint64_t epoch_mark; /* of the epoch that it started */
};

static int
check_may_promote(const struct mq_store *store, const struct promotion *p,
    struct mq_error *e)
{
	if (p->election == NULL)
		return mq_election_need_idle(store, e);
	if (store->control->election.election_incarnation !=
	    p->election->election_incarnation)
		return mq_refuse(e, EX_TEMPFAIL,
		    "promote %s: it may have lost data since it was elected",
		    store->dir.path);
	return 0;
}

/* Start a new epoch and term.  Once this frame is written, the store follows no
 * source unless told to, whatever its role file says. */
static int
build_promotion(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct promotion *const p = arg;
	const int replica = mq_store_is_replica(store, e);
	struct mq_log_point min_end;

	if (replica == -1 || check_may_promote(store, p, e) == -1 ||
	    mq_min_end_read(&store->dir, &min_end, e) == -1)
		return -1;
	if (replica && store->unit.end < min_end.position)
		return mq_refuse(e, EX_CONFIG,
		    "promote %s: it began past expired data, and its groups and timers are not whole before it has copied %" PRIu64
		    " more bytes",
		    store->dir.path, min_end.position - store->unit.end);
	if (mq_unit_add_epoch(store,
		mq_max(store->unit.tail.term + 1, p->least_term), e) == -1)
		return -1;
	p->epoch_mark = store->unit.tail.epoch_mark;
	store->control->replica_target_ticket = 0;
	return 0;
}

static int
stop_following(struct mq_store *store, const struct promotion *p,
    struct mq_error *e)
{
	const int replica = mq_store_is_replica(store, e);
	struct mq_tail_state tail;

	if (replica != 1)
		return replica;
	if (mq_state_get_tail(&store->state, &tail, e) == -1)
		return -1;
	if (tail.epoch_mark != p->epoch_mark ||
	    store->control->replica_target_ticket != 0)
		return mq_refuse(e, EX_TEMPFAIL,
		    "promote %s: another mq-replicate has changed it meanwhile",
		    store->dir.path);
	return mq_role_write(store, &(struct mq_role){ .replica = false }, e);
}

static int
become_primary(struct mq_store *store, const struct promotion *p,
    struct mq_error *e)
{
	if (check_may_promote(store, p, e) == -1 ||
	    stop_following(store, p, e) == -1)
		return -1;
	if (p->election == NULL)
		return mq_election_leave(store, e);
	return p->election->install(store, p->election->arg, e);
}

/* Sync the new term before allowing any write in it. */
int
mq_promote_store(struct mq *mq, uint64_t term,
    const struct mq_elected_promotion *election, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	struct promotion p = { term, .election = election };
	struct mq_write write = { build_promotion, &p,
		.kind = MQ_WRITE_PROMOTION };
	int rc;

	if (mq_broker_write(mq, &write, e) == -1 ||
	    mq_broker_require_flush(mq, MQ_FLUSH_SYNC, e) == -1 ||
	    mq_store_lock(store, e) == -1)
		return -1;
	rc = become_primary(store, &p, e);
	mq_store_unlock(store);
	/* Wake the consumers, which can now release timers. */
	mq_control_announce(store->control, NULL);
	return rc;
}

int
mq_local_promote(struct mq *mq, uint64_t term, struct mq_error *e)
{
	return mq_promote_store(mq, term, NULL, e);
}

int
mq_local_forget_replica(struct mq *mq, const char *name, struct mq_error *e)
{
	int known;

	if (mq_name_check("replica", name, e) == -1 ||
	    mq_store_lock(&mq->store, e) == -1)
		return -1;
	known = mq_replica_forget(&mq->store, name, e);
	mq_store_unlock(&mq->store);
	if (known == 0)
		return mq_refuse(e, EX_NOINPUT,
		    "replica %s: no such replica of %s; mq-stat lists them",
		    name, mq->store.dir.path);
	return known == -1 ? -1 : 0;
}
