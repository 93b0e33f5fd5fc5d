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
	uint64_t generation; /* first, as it is the key */
	uint64_t oldest;
};

struct counting {
	struct mq_store *store;
	struct mq_census *census;
	int64_t future_us;
};

static int
compare_base(const void *item, const void *position)
{
	const struct mq_tally *const tally = item;

	return mq_compare_u64(&tally->base, position);
}

/* A position before the first segment counts as in it. */
static struct mq_tally *
tally_of(const struct mq_census *census, uint64_t position)
{
	struct mq_tally *const tallies = MQ_BUF_ITEMS(&census->tallies,
	    struct mq_tally);
	const size_t begun = mq_upper_bound(tallies,
	    MQ_BUF_COUNT(&census->tallies, struct mq_tally), sizeof(*tallies),
	    compare_base, &position);

	return &tallies[begun > 0 ? begun - 1 : 0];
}

/* A packed file covers all up to its own end, whatever else is still there. */
static int
list_segments(struct mq_store *store, struct mq_census *census,
    struct mq_error *e)
{
	const uint64_t log_end = mq_table_position(&census->state.staged);
	struct mq_log *const log = &store->log;
	uint64_t covered = 0;

	if (mq_log_list(log, e) == -1)
		return -1;
	for (size_t i = 0; i < MQ_BUF_COUNT(&log->bases, uint64_t); i++) {
		const uint64_t base = MQ_BUF_ITEMS(&log->bases, uint64_t)[i];
		struct mq_tally tally = { base, .newest_us = INT64_MIN };
		struct stat st;

		if (base > log_end)
			break;
		if (base < covered) {
			mq_buf_add(&census->hidden, &base, sizeof(base));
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
		tally.packed = log->reading.packed;
		tally.disk_bytes = (uint64_t)st.st_size;
		tally.end = tally.packed ?
		    log->pack.end :
		    mq_min(mq_min(log->reading.limit, log_end),
			base + tally.disk_bytes);
		tally.frame_bytes = tally.packed ? log->pack.frame_bytes :
						   tally.end - base;
		covered = mq_max(tally.end, base);
		mq_buf_add(&census->tallies, &tally, sizeof(tally));
	}
	if (mq_buf_check(&census->hidden, e) == -1 ||
	    mq_buf_check(&census->tallies, e) == -1)
		return -1;
	if (census->tallies.size == 0 || covered < log_end)
		return mq_log_damaged(log, covered,
		    "a segment is missing or damaged", e);
	return 0;
}

static int
count_pinned(struct mq_store *store, struct mq_census *census,
    struct mq_error *e)
{
	const uint64_t *positions;

	if (mq_table_position(&census->state.staged) == 0)
		return 0;
	if (mq_state_pinned(&census->state, &census->pinned, e) == -1)
		return -1;
	positions = MQ_BUF_ITEMS(&census->pinned, uint64_t);
	for (size_t i = 0; i < MQ_BUF_COUNT(&census->pinned, uint64_t); i++) {
		struct mq_frame frame;

		if (mq_log_read_head(&store->log, positions[i], MQ_HEAD_MAX,
			&frame, e) == -1)
			return -1;
		/* The last frame is pinned, of whatever type. */
		if (!mq_frame_has_messages(&frame) &&
		    frame.type != MQ_FRAME_PADDING)
			tally_of(census, frame.position)->live_bytes +=
			    frame.size;
	}
	/* It may reach past the published end. */
	mq_buf_clear(&store->log.window);
	return 0;
}

static int
count_held(struct mq_census *census, struct mq_error *e)
{
	struct mq_items walk = mq_held_walk(&census->state, 0, 0);
	struct mq_held held;
	int rc;

	while ((rc = mq_held_next(&walk, &held, e)) == 1)
		tally_of(census, held.position)->live_bytes += held.size;
	return rc;
}

/* A frame that has lapsed before an older one stays, as the way to that one. */
static int
count_chain(struct mq_census *census, struct mq_chain_link *link,
    struct mq_error *e)
{
	const int64_t now_us = mq_clock_wall_us();
	int64_t bound_us = MQ_NEVER;
	struct chain chain = { link->generation, UINT64_MAX };
	uint64_t last, at;
	int rc;

	if (mq_uniques_last(&census->state, link->generation, &last, e) == -1)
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
		if (at != last) /* which is pinned, and so counted */
			tally_of(census, at)->live_bytes += link->frame.size;
	mq_buf_add(&census->chains, &chain, sizeof(chain));
	return rc == -1 ? -1 : mq_buf_check(&census->chains, e);
}

static int
count_chains(struct mq_store *store, struct mq_census *census,
    struct mq_error *e)
{
	struct mq_buf keys = { 0 };
	struct mq_decoder d = { 0 };
	struct mq_index_log in;
	int rc = mq_index_log_open(&in, store, e);

	if (rc == 0)
		rc = mq_state_list(&census->state, MQ_KIND_UNIQUES, &keys, e);
	for (d.rest = mq_buf_bytes(&keys); rc == 0 && mq_decoder_more(&d);) {
		struct mq_bytes key = mq_take_string(&d);
		struct mq_chain_link link = { &in,
			.generation = mq_key_number(&key) };

		rc = count_chain(census, &link, e);
	}
	mq_buf_free(&keys);
	mq_index_log_close(&in);
	return rc;
}

uint64_t
mq_census_oldest_uniques(const struct mq_census *census, uint64_t generation)
{
	const struct chain *const chain = mq_buf_find(&census->chains,
	    sizeof(*chain), mq_compare_u64, &generation);

	return chain == NULL ? UINT64_MAX : chain->oldest;
}

int
mq_census_excuse(struct mq_store *store, const struct mq_queue *queue,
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
	const struct counting *const counting = arg;
	struct mq_entries entries = { &counting->store->queues,
		&counting->store->state, queue, state->first_entry,
		.end = state->next_entry };
	struct mq_census *const census = counting->census;
	const struct mq_gap *last = NULL;
	const struct mq_entry *entry;
	struct mq_gaps gaps;
	int rc;

	if (mq_gaps_get(counting->store, &census->state, queue->id, &gaps, e) ==
	    -1)
		return -1;
	if (census->foresee != NULL)
		census->foresee(census->arg, queue->id, &gaps);
	while ((rc = mq_entries_next(&entries, &entry, e)) == 1) {
		const struct mq_gap *const gap = mq_gaps_find(&gaps,
		    entry->first_offset, entry->count);
		struct mq_tally *const tally = tally_of(census,
		    entry->position);

		if (entry->first_offset + entry->count <= state->first_offset)
			continue;
		if (gap != NULL && gap != last)
			mq_buf_add(&census->gap_starts, &entry->position,
			    sizeof(entry->position));
		if ((last = gap) != NULL)
			continue;
		tally->live_bytes += entry->size;
		if (entry->time_us > tally->newest_us &&
		    entry->time_us <= counting->future_us)
			tally->newest_us = entry->time_us;
	}
	return rc == -1 ? mq_census_excuse(counting->store, queue, e) : 0;
}

/* The work frames since the restatement are live, but only their total is
 * known. It is set against what seems dead in packed files, or those would be
 * packed again at every run; but never so much of it that space would be held
 * up. */
static int
count_later_work(struct mq_census *census, struct mq_error *e)
{
	struct mq_work_state work;
	uint64_t left;

	if (mq_work_get(&census->state, &work, e) == -1)
		return -1;
	left = mq_min(work.later_bytes, work.base_bytes);
	for (size_t i = 0; i < MQ_BUF_COUNT(&census->tallies, struct mq_tally);
	     i++) {
		struct mq_tally *const tally = &MQ_BUF_ITEMS(&census->tallies,
		    struct mq_tally)[i];
		const uint64_t share = mq_min(left,
		    tally->frame_bytes -
			mq_min(tally->live_bytes, tally->frame_bytes));

		if (tally->packed && tally->end > work.base_position) {
			tally->live_bytes += share;
			left -= share;
		}
	}
	return 0;
}

/* Messages among them have been counted already, hence the bound. */
static int
count_awaited(struct mq_store *store, struct mq_census *census,
    struct mq_error *e)
{
	struct mq_buf replicas = { 0 };
	const int rc = mq_replicas_list(store, &replicas, e);
	const struct mq_replica *const last = mq_replicas_last(&replicas);

	census->awaited = last != NULL ? last->flushed : UINT64_MAX;
	mq_buf_free(&replicas);
	for (size_t i = 0; i < MQ_BUF_COUNT(&census->tallies, struct mq_tally);
	     i++) {
		struct mq_tally *const tally = &MQ_BUF_ITEMS(&census->tallies,
		    struct mq_tally)[i];

		if (tally->end > census->awaited)
			tally->live_bytes = mq_min(tally->frame_bytes,
			    tally->live_bytes + tally->end -
				mq_max(tally->base, census->awaited));
	}
	return rc;
}

int
mq_census_take(struct mq_store *store, struct mq_census *census,
    struct mq_error *e)
{
	struct counting counting = { store, census,
		mq_clock_wall_us() + MQ_CLOCK_SLACK_US };

	mq_buf_clear(&census->pinned);
	mq_buf_clear(&census->chains);
	mq_buf_clear(&census->tallies);
	mq_buf_clear(&census->hidden);
	mq_buf_clear(&census->gap_starts);
	if (list_segments(store, census, e) == -1 ||
	    count_pinned(store, census, e) == -1 ||
	    count_held(census, e) == -1 ||
	    count_chains(store, census, e) == -1 ||
	    mq_queues_visit(&census->state, count_queue, &counting, e) == -1 ||
	    count_awaited(store, census, e) == -1 ||
	    mq_buf_check(&census->gap_starts, e) == -1)
		return -1;
	mq_buf_sort_unique(&census->gap_starts);
	return count_later_work(census, e);
}

static int
is_work_live(struct mq_census *census, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_work_state work;
	struct mq_batch_head head;
	struct mq_frame inner;
	struct mq_held held;

	if (frame->type == MQ_FRAME_HELD)
		return mq_held_decode(frame, &held, &head, &inner, e) == -1 ?
		    -1 :
		    mq_held_waits(&census->state, &held, e);
	return mq_work_get(&census->state, &work, e) == -1 ?
	    -1 :
	    frame->position >= work.base_position;
}

static int
are_uniques_live(const struct mq_census *census, const struct mq_frame *frame,
    struct mq_error *e)
{
	struct mq_uniques_head head;

	if (mq_uniques_head_decode(&head, frame, e) == -1)
		return -1;
	return frame->position >=
	    mq_census_oldest_uniques(census, head.generation);
}

static int
are_messages_live(struct mq_store *store, struct mq_census *census,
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
	if ((found = mq_state_get_queue(&census->state, id, &queue, e)) != 1)
		return found;
	if (head.first_offset + head.count <= queue.first_offset)
		return 0;
	if (mq_gaps_get(store, &census->state, id, &gaps, e) == -1)
		return -1;
	return mq_gaps_find(&gaps, head.first_offset, head.count) == NULL;
}

int
mq_census_is_live(struct mq_store *store, struct mq_census *census,
    const struct mq_frame *frame, struct mq_error *e)
{
	if (frame->position >= census->awaited ||
	    mq_buf_find(&census->pinned, sizeof(uint64_t), mq_compare_u64,
		&frame->position) != NULL)
		return frame->type != MQ_FRAME_PADDING;
	if (frame->type == MQ_FRAME_HELD || frame->type == MQ_FRAME_WORK)
		return is_work_live(census, frame, e);
	if (frame->type == MQ_FRAME_PROGRESS)
		return mq_progress_is_live(&census->state, frame, e);
	if (frame->type == MQ_FRAME_UNIQUES)
		return are_uniques_live(census, frame, e);
	/* A frame of an unknown type is not ours to judge. */
	if (frame->type != MQ_FRAME_MESSAGES)
		return mq_frame_type_name(frame->type) == NULL;
	return are_messages_live(store, census, frame, e);
}

void
mq_census_free(struct mq_census *census)
{
	mq_state_free(&census->state);
	mq_buf_free(&census->pinned);
	mq_buf_free(&census->chains);
	mq_buf_free(&census->tallies);
	mq_buf_free(&census->hidden);
	mq_buf_free(&census->gap_starts);
}
