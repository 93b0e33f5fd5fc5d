/* The source's side of replication.  A round tells writers what the replica
 * holds, and then ships what the log had when there first was anything to ship.
 * It takes no lock, so a replica that lags costs writers nothing. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "broker/futex_cancel.h"
#include "broker/produce/release.h"
#include "broker/replica/replica_status.h"
#include "log/error_codes.h"
#include "store/check/damage.h"
#include "store/index/index_log.h"
#include "store/replica/high_watermark.h"
#include "store/replica/replica_read.h"
#include "store/replica/replicas.h"

/* One that may not write cannot ask to be woken. */
#define POLL_US (50 * MQ_MS)

/* Between looks at the timers, which go through every topic. */
#define TIMERS_US (250 * MQ_MS)

/* News of the horizon waits so long for frames to go with. */
#define HORIZON_US (5 * MQ_MS)

struct mq_shipper {
	struct mq_shipping shipping;
	uint64_t view; /* in which it opened its segment */
	struct mq_berth berth;
	struct mq_waker waker;
	int cancel_fd;
	struct mq_holding holding;
	struct mq_log_size size; /* for a full replica's first shipment */

	/* The round. */
	size_t budget;
	int64_t deadline_us;
	uint64_t limit; /* 0 until there is something to ship */

	uint64_t told;	 /* the horizon, as the replica knows it */
	int64_t tell_us; /* when to tell it of a later one; or MQ_NEVER */

	uint64_t timers_end; /* of the log, at the last look */
	int64_t looked_us, due_us;
};

/* A recovery may have cut what the replica has been given. */
static int
check_history(struct mq *mq, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;

	if (mq->shipper == NULL)
		return mq_start_over(e, "%s: no copy is under way",
		    store->dir.path);
	if (mq_store_refresh(store, e) == -1)
		return -1;
	if (mq->described != store->histories + 1)
		return mq_start_over(e, "%s has been recovered",
		    store->dir.path);
	return 0;
}

/* Segments may have been packed, and must not be kept on the disk.  The last
 * shipment's bytes go with the segment. */
static int
look(struct mq *mq, struct mq_error *e)
{
	struct mq_shipper *const s = mq->shipper;

	if (check_history(mq, e) == -1)
		return -1;
	if (s->view != mq->store.views)
		mq_log_close(&s->shipping.log);
	s->view = mq->store.views;
	return 0;
}

/* Epochs tell logs apart unless a machine was cloned or rolled back together
 * with its memory.  Then the frames do. */
static int
check_last(struct mq_store *store, const struct mq_ship_options *options,
    struct mq_error *e)
{
	const struct mq_holding *const holding = &options->holding;
	struct mq_index_log in;
	struct mq_frame frame;
	int rc;

	if (holding->held > mq_store_end(store))
		return mq_refuse(e, EX_CONFIG, "replica %s is ahead of %s",
		    options->name, store->dir.path);
	if (holding->last_position == 0 && holding->last_checksum == 0)
		return 0;
	if ((rc = mq_index_log_open(&in, store, e)) == 0)
		rc = mq_index_log_around(&in, holding->last_position, &frame,
		    e);
	mq_index_log_close(&in);
	if (rc == 0 && frame.type != MQ_FRAME_PADDING &&
	    frame.head_checksum != holding->last_checksum)
		return mq_refuse(e, EX_CONFIG,
		    "replica %s differs from %s at position %" PRIu64
		    ", within one epoch; save what it has, and then give --reseed",
		    options->name, store->dir.path, holding->last_position);
	return rc;
}

static int
attach(struct mq *mq, const struct mq_ship_options *options, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	int rc;

	if (look(mq, e) == -1 || check_last(store, options, e) == -1)
		return -1;
	if (options->anonymous || !store->format.writable ||
	    store->view != MQ_VIEW_SHARED)
		return 0;
	/* Only the replica verifies what is shipped.  One that has been sent a
	 * damaged frame attaches again just before it. */
	mq_damage_search(store, options->holding.held,
	    options->holding.held + MQ_SHIPMENT_TARGET);
	if (mq_store_lock(store, e) == -1)
		return -1;
	if ((rc = look(mq, e)) == 0)
		rc = mq_berth_take(&mq->shipper->berth, store, options->name,
		    &options->holding, options->follows, e);
	mq_store_unlock(store);
	return rc == -1 ? -1 :
			  mq_berth_enrol(&mq->shipper->berth, store,
			      options->name, &options->holding, e);
}

int
mq_local_ship_begin(struct mq *mq, const struct mq_ship_options *options,
    struct mq_error *e)
{
	struct mq_shipper *s;

	mq_shipper_close(mq);
	if (mq_name_check("replica", options->name, e) == -1)
		return -1;
	if ((mq->shipper = s = calloc(1, sizeof(*s))) == NULL)
		return mq_fail(e, errno, "copy from %s", mq->store.dir.path);
	mq_shipping_begin(&s->shipping, &mq->store, options->holding.held);
	s->cancel_fd = options->cancel_fd;
	s->holding = options->holding;
	s->due_us = s->tell_us = MQ_NEVER;
	if (attach(mq, options, e) == 0 &&
	    (!options->holding.full ||
		mq_log_measure(&mq->store.dir, &s->size, e) == 0))
		return 0;
	mq_shipper_close(mq);
	return -1;
}

int
mq_local_ship_ask(struct mq *mq, const struct mq_holding *holding, size_t bytes,
    int64_t wait_us, struct mq_error *e)
{
	struct mq_shipper *const s = mq->shipper;

	if (look(mq, e) == -1)
		return -1;
	if (holding->held > s->shipping.position ||
	    holding->flushed > holding->held)
		return mq_refuse(e, EX_USAGE,
		    "a replica claims more than it has been given");
	s->holding = *holding;
	s->budget = bytes;
	s->limit = 0;
	s->deadline_us = mq_clock_steady_us() + wait_us;
	return mq_berth_report(&s->berth, &mq->store, holding, bytes == 0, e);
}

static int
release_each(void *arg, struct mq_error *e)
{
	struct mq *const mq = arg;

	mq->shipper->due_us = MQ_NEVER;
	return mq_release_each(mq, &mq->shipper->due_us, e);
}

/* Those who read the replica cannot release delayed messages, and there may be
 * nobody here who does.  Returns when to come again. */
static int64_t
tend_timers(struct mq *mq, struct mq_error *e)
{
	struct mq_shipper *const s = mq->shipper;
	const int64_t now_us = mq_clock_steady_us();
	const uint64_t end = mq_store_end(&mq->store);

	if (s->berth.slot == NULL)
		return MQ_NEVER;
	if (end != s->timers_end)
		s->due_us = mq_sooner(s->due_us, s->looked_us + TIMERS_US);
	if (now_us < s->due_us)
		return s->due_us;
	s->timers_end = end;
	s->looked_us = now_us;
	return mq_broker_read(mq, release_each, mq, e) == -1 ? -1 : 0;
}

static bool
wants_sync(const struct mq *mq)
{
	const struct mq_shipper *const s = mq->shipper;

	return s->berth.slot != NULL &&
	    mq_min(mq->store.control->sync_wanted, s->shipping.position) >
	    s->holding.flushed;
}

static int
horizon_for_replica(const struct mq *mq, uint64_t *horizon, struct mq_error *e)
{
	*horizon = 0;
	return mq->shipper->holding.life == 0 ?
	    0 :
	    mq_horizon_get(&mq->store, horizon, e);
}

/* Returns 1 once there is something to ship, to flush or to tell; or 0. */
static int
await_log(struct mq *mq, struct mq_error *e)
{
	struct mq_shipper *const s = mq->shipper;
	struct mq_store *const store = &mq->store;

	while (look(mq, e) == 0) {
		const bool wakes = s->berth.slot != NULL;
		struct mq_sleep sleep = { .bits = UINT32_MAX,
			.cancel_fd = s->cancel_fd };
		uint64_t horizon;
		int64_t now_us;
		int rc;

		if ((sleep.deadline_us = tend_timers(mq, e)) == -1)
			return -1;
		if (sleep.deadline_us == 0)
			continue;
		/* First, so that whatever we then miss cuts the sleep short. */
		if (wakes)
			sleep.seen = *(sleep.word = &store->control->log_news);
		if (mq_store_end(store) > s->shipping.position ||
		    wants_sync(mq))
			return 1;
		if (horizon_for_replica(mq, &horizon, e) == -1)
			return -1;
		now_us = mq_clock_steady_us();
		if (horizon > s->told)
			s->tell_us = mq_sooner(s->tell_us, now_us + HORIZON_US);
		if (now_us >= s->tell_us)
			return 1;
		if (now_us >= s->deadline_us)
			return 0;
		if (wakes)
			store->control->shippers_asleep = 1;
		else
			sleep.deadline_us = now_us + POLL_US;
		sleep.deadline_us = mq_sooner(sleep.deadline_us,
		    mq_sooner(s->deadline_us, s->tell_us));
		if ((rc = mq_waker_sleep(&s->waker, &sleep, e)) != 0)
			return rc == -1 ? -1 : 0;
	}
	return -1;
}

int
mq_local_ship_next(struct mq *mq, struct mq_shipment *shipment,
    struct mq_error *e)
{
	struct mq_shipper *const s = mq->shipper;
	struct mq_store *const store = &mq->store;
	int rc;

	if (s == NULL || s->budget == 0)
		return 0;
	if (s->limit == 0) {
		if ((rc = await_log(mq, e)) != 1)
			return rc;
		s->limit = mq_store_end(store);
	}
	*shipment = (struct mq_shipment){ s->shipping.position,
		.bytes = mq_bytes_of("") };
	rc = s->shipping.position < s->limit ?
	    mq_shipping_next(&s->shipping, s->limit, shipment, e) :
	    0;
	/* Afterwards, and before any failure is believed. */
	if (check_history(mq, e) == -1 || rc == -1 ||
	    horizon_for_replica(mq, &s->told, e) == -1)
		return -1;
	s->tell_us = MQ_NEVER;
	shipment->horizon = mq_min(s->told, mq_store_end(store));
	s->budget -= (size_t)mq_min(s->budget, shipment->bytes.size);
	if (s->shipping.position >= s->limit) {
		s->budget = 0;
		shipment->sync = wants_sync(mq);
	}
	shipment->source_end = mq_store_end(store);
	shipment->log_bytes = s->size.copy_bytes;
	s->size.copy_bytes = 0;
	return 1;
}

void
mq_shipper_leave_bytes(struct mq *mq)
{
	mq->shipper->shipping.leaves_bytes = true;
}

const struct mq_segment *
mq_shipper_segment(const struct mq *mq)
{
	return &mq->shipper->shipping.log.reading;
}

void
mq_shipper_close(struct mq *mq)
{
	struct mq_shipper *const s = mq->shipper;

	if (s == NULL)
		return;
	mq_waker_stop(&s->waker);
	mq_berth_leave(&s->berth, &mq->store);
	mq_shipping_end(&s->shipping);
	free(s);
	mq->shipper = NULL;
}
