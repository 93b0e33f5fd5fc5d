#include "store/index/unique_index.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"

/*
 * How many bytes of probes to insert at once.  More of them then share each
 * write of a bucket.
 */
#define GATHER_BYTES (3 * MQ_MIB)

/*
 * The most catching up that is done under the write lock, about one large
 * batch, and the extra cost of each frame.  Both are counted in ids.
 */
#define EFFORT_MAX (GATHER_BYTES / sizeof(struct mq_probe))
#define FRAME_EFFORT 16

struct catch_up_state {
	struct mq_unique_file *file;
	struct mq_chain_link *link;
	int64_t now_us;
	struct mq_coverage coverage;
	struct mq_buf gathered; /* struct mq_probe */
};

static int
add_gathered(struct catch_up_state *c, struct mq_error *e)
{
	const size_t count = MQ_BUF_COUNT(&c->gathered, struct mq_probe);

	if (mq_buf_check(&c->gathered, e) == -1)
		return -1;
	mq_buf_clear(&c->gathered);
	return mq_unique_file_add(c->file,
	    MQ_BUF_ITEMS(&c->gathered, struct mq_probe), count, c->now_us, e);
}

/*
 * Collect one frame's ids.  Ids that are not in effect now are left out, or
 * they could hide earlier ones that are.
 */
static int
gather_frame(struct catch_up_state *c, struct mq_error *e)
{
	const struct mq_uniques_head *const head = &c->link->head;
	const struct mq_frame *const frame = &c->link->frame;
	struct mq_probe probe = {
		.slot = { .position = frame->position,
		    .last_minute = mq_minute_of(mq_uniques_until(head)) }
	};
	int found;

	if (mq_uniques_from(head) > c->now_us)
		c->coverage.until_us = mq_sooner(c->coverage.until_us,
		    mq_uniques_from(head));
	if (!mq_uniques_count_at(head, c->now_us))
		return 0;
	if ((found = mq_chain_read_body(c->link, e)) != 1)
		return found;
	if (c->gathered.size + head->count * sizeof(probe) > GATHER_BYTES &&
	    add_gathered(c, e) == -1)
		return -1;
	for (; probe.slot.entry < head->count; probe.slot.entry++) {
		probe.slot.digest = mq_uniques_digest(frame, probe.slot.entry);
		mq_buf_add(&c->gathered, &probe, sizeof(probe));
	}
	return 0;
}

static int
gather_chain(struct catch_up_state *c, uint64_t last, struct mq_error *e)
{
	uint64_t effort = 0;
	int rc = 0;

	for (uint64_t at = last; at > c->coverage.position &&
	     (rc = mq_chain_read(c->link, at, e)) == 1;
	     at = c->link->head.previous) {
		if ((effort += FRAME_EFFORT + c->link->head.count) >
		    EFFORT_MAX) {
			if (c->file->write_locked)
				return mq_uniques_late(e);
			mq_unique_file_touch(c->file);
			effort = 0;
		}
		if (gather_frame(c, e) == -1)
			return -1;
	}
	return rc == -1 ? -1 : add_gathered(c, e);
}

static int
catch_up(struct mq_unique_index *index, struct mq_chain_link *link,
    struct mq_error *e)
{
	struct mq_unique_file *const file = &index->file;
	struct catch_up_state c = { file, link, index->now_us,
		.coverage = file->header.coverage };
	const int64_t start_us = file->write_locked ? 0 : mq_clock_steady_us();
	int64_t end_us = index->now_us;
	int rc;

	if (c.coverage.position >= index->last)
		return 0;
	rc = gather_chain(&c, index->last, e);
	mq_buf_free(&c.gathered);
	/*
	 * Account for the time that a long update took.  Use the steady clock,
	 * so that this neither looks like a jump of the wall clock nor hides
	 * one.
	 */
	if (!file->write_locked)
		end_us = mq_sooner(mq_clock_wall_us(),
		    end_us + mq_clock_steady_us() - start_us);
	/*
	 * Ids that had expired by this clock were left out.  Record that, so
	 * that the table is rebuilt if the clock turns out to have been far
	 * ahead.
	 */
	end_us = end_us > index->now_us ? end_us : index->now_us;
	if (c.coverage.from_us < end_us - MQ_CLOCK_SLACK_US)
		c.coverage.from_us = end_us - MQ_CLOCK_SLACK_US;
	c.coverage.position = index->last;
	return rc == -1 ? -1 : mq_unique_file_cover(file, c.coverage, e);
}

/*
 * Whether the table must be rebuilt.  Ids dated in the future were left out of
 * it, so it is stale if the clock jumps forward to them: the clock was behind.
 * It is not stale if the clock merely runs up to them, because rebuilding for
 * each of their frames would stall the topic's producers.
 */
static bool
is_stale(const struct mq_unique_index *index)
{
	const struct mq_coverage *const coverage = &index->file.header.coverage;

	return coverage->position > index->last ||
	    index->now_us < coverage->from_us ||
	    (index->now_us >= coverage->until_us &&
		mq_is_future(index->now_us,
		    coverage->from_us + MQ_CLOCK_SLACK_US));
}

static int
look_up(struct mq_unique_index *index, struct mq_chain_link *link,
    struct mq_probe *probes, size_t count, struct mq_error *e)
{
	if (catch_up(index, link, e) == -1)
		return -1;
	return mq_unique_file_find(&index->file, probes, count, e);
}

int
mq_unique_index_find(struct mq_unique_index *index, struct mq_chain_link *link,
    uint64_t min_free_bytes, struct mq_probe *probes, size_t count,
    struct mq_error *e)
{
	struct mq_unique_file *const file = &index->file;
	struct mq_state committed = mq_state_committed(&link->in->store->state);
	int rc;

	file->store = link->in->store;
	file->generation = link->generation;
	file->min_free_bytes = min_free_bytes;
	index->now_us = file->store->unit.time_us;
	if (mq_uniques_last(&committed, link->generation, &index->last, e) ==
		-1 ||
	    mq_unique_file_open(file, e) == -1)
		return -1;
	if ((rc = mq_unique_file_lock(file, e)) == 1)
		rc = is_stale(index) ? mq_unique_file_clear(file, e) : 0;
	if (rc == 0)
		rc = look_up(index, link, probes, count, e);
	if (rc == -1 && e->code == MQ_BAD_UNIQUES &&
	    (rc = mq_unique_file_clear(file, e)) == 0)
		rc = look_up(index, link, probes, count, e);
	if (rc == 0 || e->code != MQ_UNIQUES_LATE)
		mq_unique_file_close(file);
	return rc;
}

static int
update_unlocked(struct mq_unique_index *index, struct mq_error *e)
{
	struct mq_unique_file *const file = &index->file;
	struct mq_index_log in = { .store = file->store };
	struct mq_chain_link link = { &in, .generation = file->generation };
	int rc;

	mq_log_init(&in.log, &file->store->dir);
	if ((rc = mq_unique_file_lock(file, e)) == 1)
		rc = catch_up(index, &link, e);
	if (rc == -1 && e->code == MQ_BAD_UNIQUES &&
	    (rc = mq_unique_file_clear(file, e)) == 0)
		rc = catch_up(index, &link, e);
	mq_index_log_close(&in);
	return rc;
}

int
mq_unique_index_update(struct mq_unique_index *index, struct mq_error *e)
{
	struct mq_store *const store = index->file.store;
	const uint64_t histories = store->histories;
	struct mq_error later; /* the first failure is the cause */
	int rc;

	index->file.write_locked = false;
	rc = update_unlocked(index, e);
	mq_unique_file_close(&index->file);
	/* A recovery may have cut the log while it was being read. */
	if (rc == -1 && mq_store_refresh(store, &later) == 0 &&
	    store->histories != histories)
		return 0;
	return rc;
}

/*
 * Remove a table unless it is still needed.  Removing one that is in use is
 * safe: the next writer rebuilds it.
 */
static int
sweep_one(struct mq_store *store, const struct mq_liveness *liveness,
    const char *name, struct mq_error *e)
{
	char *suffix;
	const uint64_t generation = strtoull(name, &suffix, 10);
	char path[MQ_PATH_SIZE];
	uint64_t last;

	if (mq_uniques_last(&store->state, generation, &last, e) == -1)
		/* Leave it to the next run. */
		return e->code == MQ_MOVED ? 0 : -1;
	if (strcmp(suffix, MQ_UNIQUE_SUFFIX) == 0 &&
	    (mq_liveness_oldest_uniques(liveness, generation) != UINT64_MAX ||
		last >= mq_table_position(&liveness->state.staged)))
		return 0;
	(void)snprintf(path, sizeof(path), MQ_UNIQUE_DIR "/%s", name);
	return mq_file_remove(&store->dir, path, e);
}

int
mq_unique_index_gc(struct mq_store *store, const struct mq_liveness *liveness,
    struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	int rc = mq_dir_list(&store->dir, MQ_UNIQUE_DIR, &names, e);

	if (rc == -1 && e->code == ENOENT)
		rc = 0;
	while (rc == 0 && (name = mq_names_next(&names, name)) != NULL)
		rc = sweep_one(store, liveness, name, e);
	mq_buf_free(&names);
	return rc;
}
