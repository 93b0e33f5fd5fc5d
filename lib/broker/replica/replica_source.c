/* The source's side of replication.  In each round it tells writers how much
 * the replica has, waits until there is something new, and then sends the log
 * up to where it ended at that moment.  Sending takes no lock, so a slow
 * replica does not hold up writers. */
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

/* Polling interval for a source without write access, which cannot ask to be
 * woken. */
#define POLL_US (50 * MQ_MS)

/* The interval between checks for due timers, which visit every topic. */
#define TIMERS_US (250 * MQ_MS)

/* How long a new high watermark waits for frames that it can be sent with. */
#define WATERMARK_DELAY_US (5 * MQ_MS)

struct mq_replica_source {
	struct mq_replica_reader reader;
	uint64_t view; /* the view in which its segment was opened */
	struct mq_attachment attachment;
	struct mq_futex_cancel canceller;
	int cancel_fd;
	struct mq_replica_progress holding;
	/* For the first chunk to a replica whose disk is full. */
	struct mq_log_size size;

	/* The current round. */
	size_t budget;
	int64_t deadline_us;
	uint64_t limit; /* 0 until there is something to send */

	uint64_t
	    sent_watermark; /* the high watermark last sent to the replica */
	int64_t watermark_due_us; /* when to send a newer one, or MQ_NEVER */

	uint64_t timers_end; /* the log's end when timers were last checked */
	int64_t timers_checked_us, due_us;
};

/* Fail with MQ_START_OVER after a recovery, which may have cut frames that the
 * replica already has. */
static int
check_history(struct mq *mq, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;

	if (mq->replica_source == NULL)
		return mq_start_over(e, "%s: no copy is under way",
		    store->dir.path);
	if (mq_store_refresh(store, e) == -1)
		return -1;
	if (mq->described != store->histories + 1)
		return mq_start_over(e, "%s has been recovered",
		    store->dir.path);
	return 0;
}

/* Refresh the view.  In a new view, close the open segment, which may have been
 * packed and must not be kept on the disk.  That invalidates the bytes of the
 * last chunk. */
static int
refresh_source(struct mq *mq, struct mq_error *e)
{
	struct mq_replica_source *const s = mq->replica_source;

	if (check_history(mq, e) == -1)
		return -1;
	if (s->view != mq->store.views)
		mq_log_close(&s->reader.log);
	s->view = mq->store.views;
	return 0;
}

/* Check that the replica's last frame matches ours.  Epochs normally tell logs
 * apart, but not if a machine was cloned or rolled back together with its
 * memory. */
static int
check_last_frame(struct mq_store *store,
    const struct mq_replica_source_options *options, struct mq_error *e)
{
	const struct mq_replica_progress *const holding = &options->holding;
	struct mq_index_log in;
	struct mq_frame frame;
	int rc;

	if (holding->written > mq_store_end(store))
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
attach_replica(struct mq *mq, const struct mq_replica_source_options *options,
    struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	int rc;

	if (refresh_source(mq, e) == -1 ||
	    check_last_frame(store, options, e) == -1)
		return -1;
	if (options->anonymous || !store->format.writable ||
	    store->view != MQ_VIEW_SHARED)
		return 0;
	/* Only the replica verifies the frames that we send.  If it got a
	 * damaged one, it attaches again just before that frame, so look for
	 * damage there. */
	mq_damage_search(store, options->holding.written,
	    options->holding.written + MQ_REPLICATION_CHUNK_TARGET);
	if (mq_store_lock(store, e) == -1)
		return -1;
	if ((rc = refresh_source(mq, e)) == 0)
		rc = mq_attachment_open(&mq->replica_source->attachment, store,
		    options->name, &options->holding, options->follows, e);
	mq_store_unlock(store);
	return rc == -1 ?
	    -1 :
	    mq_attachment_register(&mq->replica_source->attachment, store,
		options->name, &options->holding, e);
}

int
mq_local_replica_source_begin(struct mq *mq,
    const struct mq_replica_source_options *options, struct mq_error *e)
{
	struct mq_replica_source *s;

	mq_replica_source_close(mq);
	if (mq_name_check("replica", options->name, e) == -1)
		return -1;
	if ((mq->replica_source = s = calloc(1, sizeof(*s))) == NULL)
		return mq_fail(e, errno, "copy from %s", mq->store.dir.path);
	mq_replica_reader_begin(&s->reader, &mq->store,
	    options->holding.written);
	s->cancel_fd = options->cancel_fd;
	s->holding = options->holding;
	s->due_us = s->watermark_due_us = MQ_NEVER;
	if (attach_replica(mq, options, e) == 0 &&
	    (!options->holding.full ||
		mq_log_measure(&mq->store.dir, &s->size, e) == 0))
		return 0;
	mq_replica_source_close(mq);
	return -1;
}

int
mq_local_replica_source_ask(struct mq *mq,
    const struct mq_replica_progress *holding, size_t bytes, int64_t wait_us,
    struct mq_error *e)
{
	struct mq_replica_source *const s = mq->replica_source;

	if (refresh_source(mq, e) == -1)
		return -1;
	if (holding->written > s->reader.position ||
	    holding->flushed > holding->written)
		return mq_refuse(e, EX_USAGE,
		    "a replica claims more than it has been given");
	s->holding = *holding;
	s->budget = bytes;
	s->limit = 0;
	s->deadline_us = mq_clock_steady_us() + wait_us;
	return mq_attachment_report(&s->attachment, &mq->store, holding,
	    bytes == 0, e);
}

static int
release_each(void *arg, struct mq_error *e)
{
	struct mq *const mq = arg;

	mq->replica_source->due_us = MQ_NEVER;
	return mq_release_each(mq, &mq->replica_source->due_us, e);
}

/* Release the delayed messages that are due.  Readers of the replica cannot do
 * that, and this store may have no reader of its own.  Returns when to call
 * again, 0 for at once, or -1 on failure. */
static int64_t
release_timers(struct mq *mq, struct mq_error *e)
{
	struct mq_replica_source *const s = mq->replica_source;
	const int64_t now_us = mq_clock_steady_us();
	const uint64_t end = mq_store_end(&mq->store);

	if (s->attachment.slot == NULL)
		return MQ_NEVER;
	if (end != s->timers_end)
		s->due_us = mq_sooner(s->due_us,
		    s->timers_checked_us + TIMERS_US);
	if (now_us < s->due_us)
		return s->due_us;
	s->timers_end = end;
	s->timers_checked_us = now_us;
	return mq_broker_read(mq, release_each, mq, e) == -1 ? -1 : 0;
}

static bool
wants_sync(const struct mq *mq)
{
	const struct mq_replica_source *const s = mq->replica_source;

	return s->attachment.slot != NULL &&
	    mq_min(mq->store.control->sync_wanted, s->reader.position) >
	    s->holding.flushed;
}

static int
watermark_for_replica(const struct mq *mq, uint64_t *high_watermark,
    struct mq_error *e)
{
	*high_watermark = 0;
	return mq->replica_source->holding.election_incarnation == 0 ?
	    0 :
	    mq_high_watermark_get(&mq->store, high_watermark, e);
}

/* Wait until there are frames to send, a sync to request or a high watermark to
 * report, and return 1.  Returns 0 at the deadline or if cancelled. */
static int
await_log(struct mq *mq, struct mq_error *e)
{
	struct mq_replica_source *const s = mq->replica_source;
	struct mq_store *const store = &mq->store;

	while (refresh_source(mq, e) == 0) {
		const bool wakes = s->attachment.slot != NULL;
		struct mq_sleep sleep = { .bits = UINT32_MAX,
			.cancel_fd = s->cancel_fd };
		uint64_t high_watermark;
		int64_t now_us;
		int rc;

		if ((sleep.deadline_us = release_timers(mq, e)) == -1)
			return -1;
		if (sleep.deadline_us == 0)
			continue;
		/* Read the futex first, so that any write that the checks below
		 * miss ends the sleep at once. */
		if (wakes)
			sleep.seen = *(sleep.word = &store->control->log_news);
		if (mq_store_end(store) > s->reader.position || wants_sync(mq))
			return 1;
		if (watermark_for_replica(mq, &high_watermark, e) == -1)
			return -1;
		now_us = mq_clock_steady_us();
		if (high_watermark > s->sent_watermark)
			s->watermark_due_us = mq_sooner(s->watermark_due_us,
			    now_us + WATERMARK_DELAY_US);
		if (now_us >= s->watermark_due_us)
			return 1;
		if (now_us >= s->deadline_us)
			return 0;
		if (wakes)
			store->control->replica_sources_asleep = 1;
		else
			sleep.deadline_us = now_us + POLL_US;
		sleep.deadline_us = mq_sooner(sleep.deadline_us,
		    mq_sooner(s->deadline_us, s->watermark_due_us));
		if ((rc = mq_futex_cancel_sleep(&s->canceller, &sleep, e)) != 0)
			return rc == -1 ? -1 : 0;
	}
	return -1;
}

int
mq_local_replica_source_next(struct mq *mq, struct mq_replication_chunk *chunk,
    struct mq_error *e)
{
	struct mq_replica_source *const s = mq->replica_source;
	struct mq_store *const store = &mq->store;
	int rc;

	if (s == NULL || s->budget == 0)
		return 0;
	if (s->limit == 0) {
		if ((rc = await_log(mq, e)) != 1)
			return rc;
		s->limit = mq_store_end(store);
	}
	*chunk = (struct mq_replication_chunk){ s->reader.position,
		.bytes = mq_bytes_of("") };
	rc = s->reader.position < s->limit ?
	    mq_replica_reader_next(&s->reader, s->limit, chunk, e) :
	    0;
	/* Check for a recovery after reading, and before reporting a read
	 * error, which the recovery may have caused. */
	if (check_history(mq, e) == -1 || rc == -1 ||
	    watermark_for_replica(mq, &s->sent_watermark, e) == -1)
		return -1;
	s->watermark_due_us = MQ_NEVER;
	chunk->high_watermark = mq_min(s->sent_watermark, mq_store_end(store));
	s->budget -= (size_t)mq_min(s->budget, chunk->bytes.size);
	if (s->reader.position >= s->limit) {
		s->budget = 0;
		chunk->sync = wants_sync(mq);
	}
	chunk->source_end = mq_store_end(store);
	chunk->log_bytes = s->size.copy_bytes;
	s->size.copy_bytes = 0;
	return 1;
}

void
mq_replica_source_leave_bytes(struct mq *mq)
{
	mq->replica_source->reader.leaves_bytes = true;
}

bool
mq_replica_source_has_more(const struct mq *mq)
{
	return mq->replica_source->budget > 0;
}

const struct mq_segment *
mq_replica_source_segment(const struct mq *mq)
{
	return &mq->replica_source->reader.log.reading;
}

void
mq_replica_source_close(struct mq *mq)
{
	struct mq_replica_source *const s = mq->replica_source;

	if (s == NULL)
		return;
	mq_futex_cancel_stop(&s->canceller);
	mq_attachment_close(&s->attachment, &mq->store);
	mq_replica_reader_end(&s->reader);
	free(s);
	mq->replica_source = NULL;
}
