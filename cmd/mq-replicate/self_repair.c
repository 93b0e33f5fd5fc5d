#include "self_repair.h"

#include "base/clock.h"
#include "log/error_codes.h"

/* After work whose cost grows with the store, pause for this many times as long
 * as it took. */
#define PAUSE_FACTOR 5

/* A replica with less free space than this is probably causing producers to be
 * refused. */
#define LOW_KIB (64 * 1024)

#define GC_PAUSE_US MQ_SECOND
#define RESEED_PAUSE_US (10 * MQ_SECOND)

static int64_t
after_pause(int64_t start_us)
{
	const int64_t now_us = mq_clock_steady_us();

	return now_us + PAUSE_FACTOR * (now_us - start_us);
}

/* Run gc on the replica, which frees only what the primary has expired. */
static void
collect_garbage(struct mq_self_repair *repair, struct mq *to)
{
	static const struct mq_gc_options options = { .pack_after_us =
							  MQ_NEVER };
	const int64_t start_us = mq_clock_steady_us();
	struct mq_gc_report report = { 0 };
	struct mq_error
	    ignored; /* the copy reports it if the disk stays full */

	(void)mq_gc(to, &options, &report, &ignored);
	mq_buf_free(&report.topics);
	repair->gc_us = after_pause(start_us);
}

/* A reseed discards the replica's log, so first check that the source is
 * complete and undamaged. */
int
mq_self_repair_prepare(struct mq_self_repair *repair, struct mq *from,
    const struct mq_description *source, struct mq *to, struct mq_error *e)
{
	const struct mq_replication *const job = repair->job;
	const int64_t start_us = mq_clock_steady_us();
	int unfit = 1;

	if (!repair->wants_reseed || start_us < repair->reseed_us) {
		repair->gc_was_first = repair->stopped_full &&
		    start_us >= repair->gc_us;
		if (repair->gc_was_first)
			collect_garbage(repair, to);
		return 0;
	}
	if (source->goal == source->end &&
	    (unfit = mq_check(from, false, e)) == -1)
		return -1;
	if (unfit) {
		repair->reseed_us = after_pause(start_us) + RESEED_PAUSE_US;
		mq_notice(&job->from.observer,
		    "%s is not reseeded, as its source %s is %s", job->to.store,
		    job->from.store,
		    source->goal == source->end ? "damaged" : "not yet whole");
	} else {
		repair->reseeded_bytes = repair->source_bytes;
		mq_notice(&job->from.observer, "reseeding %s from %s",
		    job->to.store, job->from.store);
	}
	return !unfit;
}

/* A replica is reseeded only if gc has not helped.  A copy can take more space
 * than the source estimated, so after a reseed that did not fit, the next waits
 * until the source has shrunk by an eighth. */
void
mq_self_repair_filter_chunk(struct mq_self_repair *repair,
    struct mq_replication_chunk *chunk)
{
	const uint64_t failed = repair->reseeded_bytes;

	if (chunk->log_bytes != 0)
		repair->source_bytes = chunk->log_bytes;
	if (!repair->job->follow || !repair->gc_was_first ||
	    (failed != 0 && chunk->log_bytes > failed - failed / 8))
		chunk->log_bytes = 0;
}

int
mq_self_repair_after_round(struct mq_self_repair *repair,
    const struct mq_description *source, struct mq *to,
    const struct mq_replica_progress *holding, bool idle, struct mq_error *e)
{
	int damaged;

	if (holding->written >= source->end && !holding->full)
		repair->source_bytes = repair->reseeded_bytes = 0;
	/* mq_gc waits for the high watermark to reach the end of the log, which
	 * happens only after an idle round. */
	if ((holding->full ||
		(holding->room_kib != 0 && holding->room_kib < LOW_KIB)) &&
	    idle && holding->written != repair->collected &&
	    mq_clock_steady_us() >= repair->gc_us + GC_PAUSE_US) {
		repair->collected = holding->written;
		collect_garbage(repair, to);
	}
	if (!holding->damaged || mq_clock_steady_us() < repair->reseed_us)
		return 0;
	/* The damaged frame may have been removed by packing since, or the file
	 * restored from a backup.  The check then clears the damage mark. */
	if ((damaged = mq_check(to, false, e)) == 0) {
		repair->reseed_us = mq_clock_steady_us() + 2 * MQ_SECOND;
		return 0;
	}
	if (damaged == -1 && e->status != EX_IOERR)
		return -1;
	repair->wants_reseed = true;
	return mq_start_over(e, "%s is damaged", repair->job->to.store);
}
