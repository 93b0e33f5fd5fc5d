#include "store/gc/liveness.h"

#include <sys/stat.h>

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/search.h"
#include "log/error_codes.h"
#include "store/replica/replicas.h"
#include "store/state/producer_sequence.h"
#include "store/state/uniques.h"
#include "store/state/work_records.h"

struct chain {
	uint64_t generation; /* the sort key, so it must be first */
	uint64_t oldest;
};

struct queue_count {
	struct mq_store *store;
	struct mq_liveness *liveness;
	int64_t future_us;
};

static int
compare_base(const void *item, const void *position)
{
	const struct mq_segment_usage *const usage = item;

	return mq_compare_u64(&usage->base, position);
}

/*
 * The segment that holds position, or the first if position is before them all.
 */
static struct mq_segment_usage *
segment_at(const struct mq_liveness *liveness, uint64_t position)
{
	struct mq_segment_usage *const segments =
	    MQ_BUF_ITEMS(&liveness->segments, struct mq_segment_usage);
	const size_t begun = mq_upper_bound(segments, mq_usage_count(liveness),
	    sizeof(*segments), compare_base, &position);

	return &segments[begun > 0 ? begun - 1 : 0];
}

/*
 * List the segments.  A packed file covers everything up to its own end, so
 * other files in that range are leftovers, and go in the hidden list.
 */
static int
list_segments(struct mq_store *store, struct mq_liveness *liveness,
    struct mq_error *e)
{
	const uint64_t log_end = mq_table_position(&liveness->state.staged);
	struct mq_log *const log = &store->log;
	uint64_t covered = 0;

	if (mq_log_list(log, e) == -1)
		return -1;
	for (size_t i = 0; i < MQ_BUF_COUNT(&log->bases, uint64_t); i++) {
		const uint64_t base = MQ_BUF_ITEMS(&log->bases, uint64_t)[i];
		struct mq_segment_usage usage = { base,
			.newest_us = INT64_MIN };
		struct stat st;

		if (base > log_end)
			break;
		if (base < covered) {
			mq_buf_add(&liveness->hidden, &base, sizeof(base));
			continue;
		}
		if (base > covered)
			return mq_log_damaged(log, covered,
			    "a segment is missing or damaged", e);
		if (mq_log_read_segment(log, base, e) == -1)
			return -1;
		if (fstat(log->reading.fd, &st) == -1)
			return mq_file_fail(e, log->dir, "examine",
			    "commitlog");
		usage.packed = log->reading.packed;
		usage.disk_bytes = (uint64_t)st.st_size;
		usage.end = usage.packed ?
		    log->pack.end :
		    mq_min(mq_min(log->reading.limit, log_end),
			base + usage.disk_bytes);
		usage.frame_bytes = usage.packed ? log->pack.frame_bytes :
						   usage.end - base;
		covered = mq_max(usage.end, base);
		mq_buf_add(&liveness->segments, &usage, sizeof(usage));
	}
	if (mq_buf_check(&liveness->hidden, e) == -1 ||
	    mq_buf_check(&liveness->segments, e) == -1)
		return -1;
	if (liveness->segments.size == 0 || covered < log_end)
		return mq_log_damaged(log, covered,
		    "a segment is missing or damaged", e);
	return 0;
}

static int
count_pinned(struct mq_store *store, struct mq_liveness *liveness,
    struct mq_error *e)
{
	const uint64_t *positions;

	if (mq_table_position(&liveness->state.staged) == 0)
		return 0;
	if (mq_state_pinned(&liveness->state, &liveness->pinned, e) == -1)
		return -1;
	positions = MQ_BUF_ITEMS(&liveness->pinned, uint64_t);
	for (size_t i = 0; i < MQ_BUF_COUNT(&liveness->pinned, uint64_t); i++) {
		struct mq_frame frame;

		if (mq_log_read_head(&store->log, positions[i], MQ_HEAD_MAX,
			&frame, e) == -1)
			return -1;
		/*
		 * Messages are counted elsewhere.  They are pinned only because
		 * the log's last frame always is.
		 */
		if (!mq_frame_has_messages(&frame) &&
		    frame.type != MQ_FRAME_PADDING)
			segment_at(liveness, frame.position)->live_bytes +=
			    frame.size;
	}
	/* The window may hold uncommitted bytes. */
	mq_buf_clear(&store->log.window);
	return 0;
}

static int
count_deferred(struct mq_liveness *liveness, struct mq_error *e)
{
	struct mq_items walk = mq_deferred_walk(&liveness->state, 0, 0);
	struct mq_deferred deferred;
	int rc;

	while ((rc = mq_deferred_next(&walk, &deferred, e)) == 1)
		segment_at(liveness, deferred.position)->live_bytes +=
		    deferred.size;
	return rc;
}

/*
 * Count a topic's uniques frames.  An expired frame stays if an older one is
 * still in effect, because the chain leads through it.
 */
static int
count_chain(struct mq_liveness *liveness, struct mq_chain_link *link,
    struct mq_error *e)
{
	const int64_t now_us = mq_clock_wall_us();
	int64_t bound_us = MQ_NEVER;
	struct chain chain = { link->generation, UINT64_MAX };
	uint64_t last, at;
	int rc;

	if (mq_uniques_last(&liveness->state, link->generation, &last, e) == -1)
		return -1;
	for (at = last; (rc = mq_chain_read(link, at, e)) == 1;
	     at = link->head.previous)
		if (mq_uniques_are_needed(&link->head, now_us, &bound_us))
			chain.oldest = at;
	if (rc == -1 || chain.oldest == UINT64_MAX)
		return rc;
	for (at = last;
	     at >= chain.oldest && (rc = mq_chain_read(link, at, e)) == 1;
	     at = link->head.previous)
		if (at != last) /* pinned, so already counted */
			segment_at(liveness, at)->live_bytes +=
			    link->frame.size;
	mq_buf_add(&liveness->chains, &chain, sizeof(chain));
	return rc == -1 ? -1 : mq_buf_check(&liveness->chains, e);
}

static int
count_chains(struct mq_store *store, struct mq_liveness *liveness,
    struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	struct mq_decoder d = { 0 };
	struct mq_index_log in;
	int rc = mq_index_log_open(&in, store, e);

	if (rc == 0)
		rc = mq_state_list(&liveness->state, MQ_KIND_UNIQUES, &keys, e);
	for (d.rest = mq_buf_bytes(&keys); rc == 0 && mq_decoder_more(&d);) {
		struct mq_bytes key = mq_decode_string(&d);
		struct mq_chain_link link = { &in,
			.generation = mq_key_number(&key) };

		rc = count_chain(liveness, &link, e);
	}
	mq_buf_free(&keys);
	mq_index_log_close(&in);
	return rc;
}

uint64_t
mq_liveness_oldest_uniques(const struct mq_liveness *liveness,
    uint64_t generation)
{
	const struct chain *const chain = mq_buf_find(&liveness->chains,
	    sizeof(*chain), mq_compare_u64, &generation);

	return chain == NULL ? UINT64_MAX : chain->oldest;
}

int
mq_liveness_ignore_deleted(struct mq_store *store, const struct mq_queue *queue,
    struct mq_error *e)
{
	struct mq_queue_state now;

	if (e->code != MQ_BAD_QUEUE)
		return -1;
	return mq_state_get_queue(&store->state, queue->id, &now, e) == 0 ? 0 :
									    -1;
}

static int
count_queue(void *arg, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e)
{
	const struct queue_count *const queue_count = arg;
	struct mq_entries entries = { &queue_count->store->queues,
		&queue_count->store->state, queue, state->first_entry,
		.end = state->next_entry };
	struct mq_liveness *const liveness = queue_count->liveness;
	const struct mq_gap *last = NULL;
	const struct mq_entry *entry;
	struct mq_gaps gaps;
	int rc;

	if (mq_gaps_get(queue_count->store, &liveness->state, queue->id, &gaps,
		e) == -1)
		return -1;
	if (liveness->adjust_gaps != NULL)
		liveness->adjust_gaps(liveness->arg, queue->id, &gaps);
	while ((rc = mq_entries_next(&entries, &entry, e)) == 1) {
		const struct mq_gap *const gap = mq_gaps_find(&gaps,
		    entry->first_offset, entry->count);
		struct mq_segment_usage *const usage = segment_at(liveness,
		    entry->position);

		if (entry->first_offset + entry->count <= state->first_offset)
			continue;
		if (gap != NULL && gap != last)
			mq_buf_add(&liveness->gap_starts, &entry->position,
			    sizeof(entry->position));
		if ((last = gap) != NULL)
			continue;
		usage->live_bytes += entry->size;
		if (entry->time_us > usage->newest_us &&
		    entry->time_us <= queue_count->future_us)
			usage->newest_us = entry->time_us;
	}
	return rc == -1 ?
	    mq_liveness_ignore_deleted(queue_count->store, queue, e) :
	    0;
}

/*
 * Account for the work frames since the last work snapshot.  They are live, but
 * only their total size is known.  Spread that over what seems dead in packed
 * segments, or those would be packed again on every run.  The amount is capped
 * so that it cannot keep much space from being freed.
 */
static int
count_later_work(struct mq_liveness *liveness, struct mq_error *e)
{
	struct mq_work_state work;
	uint64_t left;

	if (mq_work_get(&liveness->state, &work, e) == -1)
		return -1;
	left = mq_min(work.later_bytes, work.base_bytes);
	for (size_t i = 0; i < mq_usage_count(liveness); i++) {
		struct mq_segment_usage *const usage = mq_usage_at(liveness, i);
		const uint64_t share = mq_min(left,
		    usage->frame_bytes -
			mq_min(usage->live_bytes, usage->frame_bytes));

		if (usage->packed && usage->end > work.base_position) {
			usage->live_bytes += share;
			left -= share;
		}
	}
	return 0;
}

/*
 * Count all that the slowest replica still lacks as live.  Messages in that
 * range were counted already, so the total is capped at the segment's size.
 */
static int
count_kept_for_replicas(struct mq_store *store, struct mq_liveness *liveness,
    struct mq_error *e)
{
	struct mq_buf replicas = { 0 };
	const int rc = mq_replicas_list(store, &replicas, e);
	const struct mq_replica *const last = mq_replicas_slowest(&replicas);

	liveness->awaited = last != NULL ? last->flushed : UINT64_MAX;
	mq_buf_free(&replicas);
	for (size_t i = 0; i < mq_usage_count(liveness); i++) {
		struct mq_segment_usage *const usage = mq_usage_at(liveness, i);

		if (usage->end > liveness->awaited)
			usage->live_bytes = mq_min(usage->frame_bytes,
			    usage->live_bytes + usage->end -
				mq_max(usage->base, liveness->awaited));
	}
	return rc;
}

int
mq_liveness_count(struct mq_store *store, struct mq_liveness *liveness,
    struct mq_error *e)
{
	struct queue_count queue_count = { store, liveness,
		mq_clock_wall_us() + MQ_CLOCK_SLACK_US };

	mq_buf_clear(&liveness->pinned);
	mq_buf_clear(&liveness->chains);
	mq_buf_clear(&liveness->segments);
	mq_buf_clear(&liveness->hidden);
	mq_buf_clear(&liveness->gap_starts);
	if (list_segments(store, liveness, e) == -1 ||
	    count_pinned(store, liveness, e) == -1 ||
	    count_deferred(liveness, e) == -1 ||
	    count_chains(store, liveness, e) == -1 ||
	    mq_queues_visit(&liveness->state, count_queue, &queue_count, e) ==
		-1 ||
	    count_kept_for_replicas(store, liveness, e) == -1 ||
	    mq_buf_check(&liveness->gap_starts, e) == -1)
		return -1;
	mq_buf_sort_unique(&liveness->gap_starts);
	return count_later_work(liveness, e);
}

static int
is_work_live(struct mq_liveness *liveness, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_work_state work;
	struct mq_batch_head head;
	struct mq_frame inner;
	struct mq_deferred deferred;

	if (frame->type == MQ_FRAME_DEFERRED)
		return mq_deferred_decode(frame, &deferred, &head, &inner, e) ==
			-1 ?
		    -1 :
		    mq_deferred_is_waiting(&liveness->state, &deferred, e);
	return mq_work_get(&liveness->state, &work, e) == -1 ?
	    -1 :
	    frame->position >= work.base_position;
}

static int
are_uniques_live(const struct mq_liveness *liveness,
    const struct mq_frame *frame, struct mq_error *e)
{
	struct mq_uniques_head head;

	if (mq_uniques_head_decode(&head, frame, e) == -1)
		return -1;
	return frame->position >=
	    mq_liveness_oldest_uniques(liveness, head.generation);
}

static int
are_messages_live(struct mq_store *store, struct mq_liveness *liveness,
    const struct mq_frame *frame, struct mq_error *e)
{
	struct mq_queue_state queue;
	struct mq_batch_head head;
	struct mq_queue_id id;
	struct mq_gaps gaps;
	int found;

	if (mq_batch_head_decode(&head, frame, e) == -1)
		return -1;
	id = (struct mq_queue_id){ head.generation, head.queue };
	if ((found = mq_state_get_queue(&liveness->state, id, &queue, e)) != 1)
		return found;
	if (head.first_offset + head.count <= queue.first_offset)
		return 0;
	if (mq_gaps_get(store, &liveness->state, id, &gaps, e) == -1)
		return -1;
	return mq_gaps_find(&gaps, head.first_offset, head.count) == NULL;
}

int
mq_liveness_is_live(struct mq_store *store, struct mq_liveness *liveness,
    const struct mq_frame *frame, struct mq_error *e)
{
	if (frame->position >= liveness->awaited ||
	    mq_buf_find(&liveness->pinned, sizeof(uint64_t), mq_compare_u64,
		&frame->position) != NULL)
		return frame->type != MQ_FRAME_PADDING;
	if (frame->type == MQ_FRAME_DEFERRED || frame->type == MQ_FRAME_WORK)
		return is_work_live(liveness, frame, e);
	if (frame->type == MQ_FRAME_PROGRESS)
		return mq_producer_sequence_is_live(&liveness->state, frame, e);
	if (frame->type == MQ_FRAME_UNIQUES)
		return are_uniques_live(liveness, frame, e);
	/* Keep a frame of an unknown type: a later release may need it. */
	if (frame->type != MQ_FRAME_MESSAGES)
		return mq_frame_type_name(frame->type) == NULL;
	return are_messages_live(store, liveness, frame, e);
}

void
mq_liveness_free(struct mq_liveness *liveness)
{
	mq_state_free(&liveness->state);
	mq_buf_free(&liveness->pinned);
	mq_buf_free(&liveness->chains);
	mq_buf_free(&liveness->segments);
	mq_buf_free(&liveness->hidden);
	mq_buf_free(&liveness->gap_starts);
}
