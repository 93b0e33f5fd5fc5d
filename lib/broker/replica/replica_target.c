/* The replica's side of replication: storing chunks of the source's log.  A
 * unit that arrives in several chunks is collected in an unnamed temporary
 * file, so that no lock is held while waiting for the rest. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/io.h"
#include "broker/replica/replica_status.h"
#include "log/error_codes.h"
#include "store/check/damage.h"
#include "store/flush.h"
#include "store/gc/min_end.h"
#include "store/lock.h"
#include "store/replica/high_watermark.h"
#include "store/replica/replica_read.h"
#include "store/replica/replica_write.h"
#include "store/replica/rewind.h"
#include "store/replica/role.h"
#include "store/reserve.h"
#include "store/room.h"

/* Start a new segment after this span of positions.  A longer sparse file might
 * exceed a file system's size limit. */
#define SEGMENT_SPAN_MAX (UINT64_C(1024) * MQ_GIB)

/* A replica uses at most this much of min-free for messages. */
#define OVERDRAFT_BYTES ((int64_t)(64 * MQ_MIB))

/* A replica with less room than this measures and reports it after every
 * round. */
#define AMPLE_BYTES ((int64_t)(256 * MQ_MIB))

/* With more room, it checks the damage mark and the free space after this much
 * time or data. */
#define DISK_CHECK_US MQ_SECOND
#define DISK_CHECK_BYTES (64 * MQ_MIB)

struct mq_replica_target {
	char *source_name;
	uint64_t ticket;
	uint64_t histories;
	uint64_t seeding;
	struct mq_log_point min_end; /* the store's minimum end */
	struct mq_replica_progress holding;
	bool skips_expired;
	bool seeded;	    /* MQ_RESEEDING_DIR has been removed */
	int64_t check_us;   /* the time of the next check of the disk */
	uint64_t check_end; /* the end of the log that also triggers one */
	/* The size of the source's log, until something is stored. */
	uint64_t source_bytes;

	/* A unit that has partly arrived: its first chunk, without the bytes,
	 * which are in the temporary file. */
	struct mq_replication_chunk begun;
	int spool_fd;
	uint64_t spooled;
};

struct storing {
	struct mq_replica_target *replica_target;
	struct mq_raw_frames raw_frames;
	struct mq_log_point min_end;
};

/* Record how much of the log the replica has.  A last frame without a time is
 * padding, and is not reported. */
static void
set_progress(struct mq_replica_target *m, const struct mq_tail_state *tail,
    uint64_t end)
{
	const bool real = tail->last_time_us != 0;

	m->holding.written = end;
	m->holding.complete = end >= m->min_end.position;
	m->holding.last_position = real ? tail->last_position : 0;
	m->holding.last_checksum = real ? (uint32_t)tail->last_checksum : 0;
}

/* Load the replica's position.  Its last frames must be flushed before they are
 * reported, since whoever stored them may have died before flushing. */
static int
build_start(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct mq_replica_target *const m = arg;
	struct mq_role role;

	if (mq_replica_check_attached(store, m->ticket, e) == -1 ||
	    mq_role_read(&store->dir, &role, e) == -1 ||
	    mq_min_end_read(&store->dir, &m->min_end, e) == -1)
		return -1;
	m->histories = store->histories;
	m->seeding = role.seeding;
	if (store->control->election.leadership != MQ_UNELECTED)
		m->holding.election_incarnation =
		    store->control->election.election_incarnation;
	set_progress(m, &store->unit.tail, store->unit.end);
	return mq_store_require_flush(store, e);
}

int
mq_local_replica_target_begin(struct mq *mq,
    const struct mq_replica_target_options *options,
    struct mq_replica_progress *holding, struct mq_error *e)
{
	struct mq_write write = { build_start, .kind = MQ_WRITE_COPY };
	struct mq_replica_target *m;

	mq_replica_target_close(mq);
	if ((m = calloc(1, sizeof(*m))) == NULL)
		return mq_fail(e, errno, "copy to %s", mq->store.dir.path);
	m->spool_fd = -1;
	m->skips_expired = options->skips_expired;
	write.arg = mq->replica_target = m;
	if ((m->source_name = strdup(options->source_name)) == NULL)
		(void)mq_fail(e, errno, "copy to %s", mq->store.dir.path);
	else if (mq_replica_attach(&mq->store, options, &m->ticket, e) == 0 &&
	    mq_broker_write(mq, &write, e) == 0 &&
	    mq_local_replica_target_progress(mq, true, holding, e) == 0)
		return 0;
	mq_replica_target_close(mq);
	return -1;
}

static int
check_attached(const struct mq_store *store, const struct mq_replica_target *m,
    struct mq_error *e)
{
	if (store->histories != m->histories)
		return mq_start_over(e, "%s has been recovered",
		    store->dir.path);
	return mq_replica_check_attached(store, m->ticket, e);
}

static int
build_copy(struct mq_store *store, void *arg, struct mq_error *e)
{
	struct storing *const s = arg;
	struct mq_replica_target *const m = s->replica_target;

	if (check_attached(store, m, e) == -1)
		return -1;
	if (s->raw_frames.padded && s->min_end.position > m->min_end.position) {
		if (mq_min_end_raise(&store->dir, s->min_end, e) == -1)
			return -1;
		m->min_end = s->min_end;
	}
	return mq_unit_add_raw_frames(store, &s->raw_frames, e);
}

static int
build_nothing(struct mq_store *store, void *arg, struct mq_error *e)
{
	const struct storing *const s = arg;

	return check_attached(store, s->replica_target, e);
}

static int
check_chunk(const struct mq *mq, struct storing *s, struct mq_error *e)
{
	const struct mq_replica_target *const m = s->replica_target;

	if (mq_raw_frames_verify(&s->raw_frames, e) == -1)
		return -1;
	if (s->raw_frames.dropped == UINT64_MAX ||
	    s->raw_frames.dropped < mq_max(m->seeding, m->min_end.position))
		return 0;
	if (!m->skips_expired)
		return mq_needs_reseed(e,
		    "copy %s to %s: the target is behind retention, as the source has dropped what it had at position %" PRIu64
			MQ_RESEED_REMEDY,
		    m->source_name, mq->store.dir.path, s->raw_frames.dropped);
	/* Skipping is safe: the log is then like one that mq-gc has only partly
	 * packed. */
	mq_notice(&mq->store.observer,
	    "%s is behind retention from position %" PRIu64
	    ", and skips what has expired at %s",
	    mq->store.dir.path, s->raw_frames.dropped, m->source_name);
	return 0;
}

/* Write the units, using min-free if the disk is full.  Only commits and
 * expiries can free a replica's space, and they come after the messages that
 * did not fit.  So the replica reports that it is full, which stops the
 * producers that wait for it, and keeps copying. */
static int
write_copy(struct mq *mq, struct mq_write *write,
    const struct mq_raw_frames *units, struct mq_error *e)
{
	struct mq_error ignored; /* report the full disk instead */
	struct mq_disk_room room;

	if (mq_broker_write(mq, write, e) == 0)
		return 0;
	if (!mq_is_disk_full(e))
		return -1;
	mq->replica_target->holding.full = true;
	if (units->has_messages &&
	    (mq_store_refresh(&mq->store, &ignored) == -1 ||
		mq_room_measure(&mq->store, &room, &ignored) == -1 ||
		room.spare_bytes + OVERDRAFT_BYTES <
		    (int64_t)units->bytes.size))
		return -1;
	write->producer = units->has_messages;
	write->accepted = true;
	return mq_broker_write(mq, write, e);
}

static int
store_units(struct mq *mq, const struct mq_replication_chunk *chunk,
    struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	struct mq_replica_target *const m = mq->replica_target;
	struct storing s = { m,
		{ .position = chunk->position, .bytes = chunk->bytes },
		chunk->min_end };
	struct mq_write write = { build_copy, &s, .producer = true,
		.flush_next = chunk->sync, .kind = MQ_WRITE_COPY };

	if (chunk->position != m->holding.written)
		return mq_start_over(e, "%s: a shipment is out of turn",
		    store->dir.path);
	write.starts_segment = chunk->starts_segment ||
	    (store->view == MQ_VIEW_SHARED &&
		chunk->position - store->log.writing.base >= SEGMENT_SPAN_MAX &&
		store->log.writing.fd != -1);
	if (check_chunk(mq, &s, e) == -1 ||
	    write_copy(mq, &write, &s.raw_frames, e) == -1) {
		if (e->code == MQ_BAD_LOG)
			mq_error_prefix(e, "copy %s", m->source_name);
		return -1;
	}
	set_progress(m, &store->unit.tail, s.raw_frames.end);
	m->source_bytes = 0;
	/* If the segment is complete, start the next one now, so that this one
	 * can be packed. */
	write = (struct mq_write){ build_nothing, &s, .kind = MQ_WRITE_COPY };
	return s.raw_frames.sealed ? mq_broker_write(mq, &write, e) : 0;
}

static int
spool(struct mq *mq, const struct mq_replication_chunk *chunk,
    struct mq_error *e)
{
	const struct mq_dir *const dir = &mq->store.dir;
	struct mq_replica_target *const m = mq->replica_target;

	if (m->spool_fd == -1) {
		m->begun = *chunk;
		m->spooled = 0;
		m->spool_fd = openat(dir->fd, ".",
		    O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	}
	if (m->spool_fd == -1 ||
	    mq_write_at(m->spool_fd, chunk->bytes, m->spooled) == -1)
		return mq_fail(e, errno, "write a temporary file in %s",
		    dir->path);
	m->spooled += chunk->bytes.size;
	if (chunk->min_end.position > m->begun.min_end.position)
		m->begun.min_end = chunk->min_end;
	return 0;
}

static int
store_spool(struct mq *mq, struct mq_error *e)
{
	struct mq_replica_target *const m = mq->replica_target;
	struct mq_mapping spool = { 0 };
	int rc = mq_mapping_from_fd(&spool, m->spool_fd, (size_t)m->spooled,
	    false);

	m->spool_fd = -1;
	if (rc == -1)
		return mq_fail(e, errno, "map a temporary file in %s",
		    mq->store.dir.path);
	m->begun.bytes = mq_bytes_at(spool.base, spool.size);
	/* An unreadable page turns into zeros and fails a checksum, so report
	 * the I/O error if there was one. */
	if ((rc = store_units(mq, &m->begun, e)) == -1)
		(void)mq_mapping_check(&spool, &mq->store.dir, e);
	mq_mapping_close(&spool);
	return rc;
}

static int
store_chunk(struct mq *mq, const struct mq_replication_chunk *chunk,
    struct mq_error *e)
{
	if (chunk->log_bytes != 0)
		mq->replica_target->source_bytes = chunk->log_bytes;
	if (chunk->bytes.size == 0)
		return 0;
	if (!chunk->more && mq->replica_target->spool_fd == -1)
		return store_units(mq, chunk, e);
	if (spool(mq, chunk, e) == -1)
		return -1;
	return chunk->more ? 0 : store_spool(mq, e);
}

static int
need_target(const struct mq *mq, struct mq_error *e)
{
	if (mq->replica_target == NULL)
		return mq_start_over(e, "%s: no copy is under way",
		    mq->store.dir.path);
	return 0;
}

static int
adopt_watermark(struct mq *mq, uint64_t watermark, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	const struct mq_replica_target *const m = mq->replica_target;

	if (m->holding.election_incarnation == 0)
		return 0;
	if (mq_store_refresh(store, e) == -1 ||
	    check_attached(store, m, e) == -1)
		return -1;
	mq_high_watermark_set(store, mq_min(watermark, m->holding.written));
	return 0;
}

/* Whether a fresh copy would fit in the space that deleting the log would free.
 * An eighth is added for growth, so that one reseed does not lead straight to
 * another. */
static bool
reseed_would_fit(struct mq *mq)
{
	const uint64_t wanted = mq->replica_target->source_bytes;
	struct mq_error ignored; /* report the full disk instead */
	struct mq_log_size size;
	struct mq_disk_room room;

	if (wanted == 0 || wanted > INT64_MAX / 4 ||
	    mq_store_refresh(&mq->store, &ignored) == -1 ||
	    mq_log_measure(&mq->store.dir, &size, &ignored) == -1 ||
	    mq_room_measure(&mq->store, &room, &ignored) == -1)
		return false;
	return wanted + wanted / 8 +
	    (room.spare_bytes < 0 ? (uint64_t)-room.spare_bytes : 0) <=
	    size.disk_bytes;
}

/* Handle a chunk that did not fit.  Still adopt its high watermark: mq-gc packs
 * only up to the high watermark, which would otherwise stay short of the last
 * chunk that did fit. */
static void
handle_full_disk(struct mq *mq, const struct mq_replication_chunk *chunk,
    struct mq_error *e)
{
	struct mq_error ignored; /* report the full disk instead */

	e->code = ENOSPC; /* the protocol cannot express EDQUOT */
	(void)adopt_watermark(mq, chunk->high_watermark, &ignored);
	(void)mq_file_remove(&mq->store.dir, MQ_RESEEDING_DIR, &ignored);
	if (reseed_would_fit(mq))
		(void)mq_may_reseed(e,
		    "copy %s to %s: No space left on device, which is full of what has expired at the source" MQ_RESEED_REMEDY,
		    mq->replica_target->source_name, mq->store.dir.path);
}

/* A failure ends the copy, so that chunks already sent after this one are
 * rejected. */
int
mq_local_replica_target_write(struct mq *mq,
    const struct mq_replication_chunk *chunk, struct mq_error *e)
{
	if (need_target(mq, e) == 0 && store_chunk(mq, chunk, e) == 0 &&
	    adopt_watermark(mq, chunk->high_watermark, e) == 0 &&
	    mq_broker_require_flush(mq,
		chunk->sync ? MQ_FLUSH_SYNC : MQ_FLUSH_ASYNC, e) == 0)
		return 0;
	if (mq->replica_target != NULL && mq_is_disk_full(e))
		handle_full_disk(mq, chunk, e);
	mq_replica_target_close(mq);
	return -1;
}

static int
check_disk(void *arg, struct mq_error *e)
{
	struct mq *const mq = arg;
	struct mq_replica_progress *const holding =
	    &mq->replica_target->holding;
	const int damaged = mq_damage_is_marked(&mq->store.dir, e);
	struct mq_disk_room room;

	if (damaged == -1 || mq_room_measure(&mq->store, &room, e) == -1)
		return -1;
	holding->damaged = damaged;
	holding->full = room.spare_bytes < (int64_t)MQ_KIB;
	holding->room_kib = holding->full || room.spare_bytes >= AMPLE_BYTES ?
	    0 :
	    (uint32_t)((uint64_t)room.spare_bytes / MQ_KIB);
	mq->replica_target->check_us = room.spare_bytes < AMPLE_BYTES ?
	    0 :
	    mq_clock_steady_us() + DISK_CHECK_US;
	mq->replica_target->check_end = holding->written + DISK_CHECK_BYTES;
	return 0;
}

/* Check the ticket here too.  A replica that has been promoted must stop
 * confirming writes to its former source. */
int
mq_local_replica_target_progress(struct mq *mq, bool flush,
    struct mq_replica_progress *holding, struct mq_error *e)
{
	struct mq_store *const store = &mq->store;
	struct mq_replica_target *const m = mq->replica_target;

	if (need_target(mq, e) == -1 || mq_store_refresh(store, e) == -1 ||
	    (flush && mq_broker_require_flush(mq, MQ_FLUSH_SYNC, e) == -1) ||
	    ((m->holding.full || m->holding.written >= m->check_end ||
		 mq_clock_steady_us() >= m->check_us) &&
		mq_broker_read(mq, check_disk, mq, e) == -1) ||
	    check_attached(store, m, e) == -1)
		return -1;
	if (store->unflushed.end == 0)
		m->holding.flushed = m->holding.written;
	else if (!store->control->flush_all)
		m->holding.flushed = mq_min(store->control->flushed,
		    m->holding.written);
	store->acknowledged = store->unflushed;
	*holding = m->holding;
	if (m->seeded ||
	    holding->flushed < mq_max(m->seeding, m->min_end.position))
		return 0;
	m->seeded = true;
	return mq_file_remove(&store->dir, MQ_RESEEDING_DIR, e);
}

void
mq_replica_target_close(struct mq *mq)
{
	struct mq_replica_target *const m = mq->replica_target;

	if (m == NULL)
		return;
	mq_presence_hide(&mq->store, MQ_PRESENCE_REPLICA_TARGET);
	mq_close_fd(&m->spool_fd);
	free(m->source_name);
	free(m);
	mq->replica_target = NULL;
}
