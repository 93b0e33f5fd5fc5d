#include "store/state/inflight.h"

#define CLOCK_SIZE (sizeof(struct mq_inflight) - MQ_INFLIGHT_RECORD_SIZE)
#define SKEW_MAX_US ((uint64_t)INT64_MAX)

/*
 * Encode a run as a tree item.  Each run is in two lists, one sorted by offset
 * and one by deadline, with the same words in a different order.  Its length,
 * attempts and status share the last word.
 */
static struct mq_item
item_of(enum mq_list_kind kind, const struct mq_inflight *inflight,
    const struct mq_run *run)
{
	const bool by_offset = kind == MQ_LIST_RUNS;
	const uint64_t until = (uint64_t)run->until_us + inflight->skew_us;

	return (struct mq_item){ { mq_list(kind, inflight->id),
	    by_offset ? run->end : until, by_offset ? until : run->end,
	    run->token,
	    (run->end - run->first) << 32 | (uint64_t)run->attempts << 2 |
		run->status } };
}

static struct mq_run
run_of(enum mq_list_kind kind, const struct mq_item *item, uint64_t skew_us)
{
	const bool by_offset = kind == MQ_LIST_RUNS;
	const uint64_t end = item->word[by_offset ? 1 : 2];

	return (struct mq_run){ end - (item->word[4] >> 32), end,
		(enum mq_run_status)(item->word[4] & 3),
		(uint32_t)item->word[4] >> 2,
		(int64_t)(item->word[by_offset ? 2 : 1] - skew_us),
		item->word[3] };
}

int
mq_inflight_get(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, struct mq_inflight *inflight, struct mq_error *e)
{
	const int found = mq_state_get(state,
	    mq_key_in(MQ_KIND_INFLIGHT, queue, group), inflight,
	    sizeof(*inflight), e);

	if (found != 1)
		inflight->first_due_us = MQ_NEVER;
	else if (mq_state_get(state, mq_key_in(MQ_KIND_CLOCK, queue, group),
		     (uint8_t *)inflight + MQ_INFLIGHT_RECORD_SIZE, CLOCK_SIZE,
		     e) == -1)
		return -1;
	return found;
}

bool
mq_inflight_follow_clock(struct mq_inflight *inflight, int64_t now_us)
{
	const uint64_t now = (uint64_t)now_us,
		       then = (uint64_t)inflight->clock_us;
	uint64_t skew_us = inflight->skew_us;

	if (mq_inflight_is_ahead(inflight, now_us))
		skew_us += mq_min(then - now, SKEW_MAX_US - skew_us);
	else if (skew_us > 0 && now_us > inflight->clock_us &&
	    now - then >= skew_us)
		skew_us = 0;
	else
		return false;
	inflight->first_due_us = (int64_t)((uint64_t)inflight->first_due_us +
	    inflight->skew_us - skew_us);
	inflight->skew_us = skew_us;
	inflight->clock_us = now_us;
	return true;
}

int
mq_inflight_find(struct mq_state *state, const struct mq_inflight *inflight,
    uint64_t offset, struct mq_run *run, struct mq_error *e)
{
	struct mq_item item = { { mq_list(MQ_LIST_RUNS, inflight->id),
	    offset + 1 } };
	const int found = inflight->leased + inflight->waiting == 0 ?
	    0 :
	    mq_tree_find(state, item, &item, e);

	if (found == 1)
		*run = run_of(MQ_LIST_RUNS, &item, inflight->skew_us);
	return found;
}

struct mq_items
mq_inflight_walk(struct mq_state *state, const struct mq_inflight *inflight,
    int64_t from_us)
{
	return (struct mq_items){ state,
		.from.word = { mq_list(MQ_LIST_DEADLINES, inflight->id),
		    from_us > 0 ? (uint64_t)from_us + inflight->skew_us : 0 },
		.context = inflight->skew_us };
}

int
mq_inflight_next_due(struct mq_items *walk, struct mq_run *run,
    struct mq_error *e)
{
	struct mq_item item;
	const int found = mq_items_next(walk, &item, e);

	if (found == 1)
		*run = run_of(MQ_LIST_DEADLINES, &item, walk->context);
	return found;
}

/* Add or remove the part of the run from first to end, if there is any. */
static int
change_part(struct mq_state *state, struct mq_inflight *inflight, bool add,
    struct mq_run run, uint64_t first, uint64_t end, struct mq_error *e)
{
	int (*const apply)(struct mq_state *, struct mq_item,
	    struct mq_error *) = add ? mq_tree_add : mq_tree_remove;
	uint64_t *const count = run.status == MQ_RUN_LEASED ?
	    &inflight->leased :
	    &inflight->waiting;

	if (first >= end || run.status == MQ_RUN_DONE)
		return 0;
	run.first = first;
	run.end = end;
	*count = add ? *count + (end - first) : *count - (end - first);
	if (apply(state, item_of(MQ_LIST_RUNS, inflight, &run), e) == -1 ||
	    apply(state, item_of(MQ_LIST_DEADLINES, inflight, &run), e) == -1)
		return -1;
	return 0;
}

static int
remove_all_runs(struct mq_state *state, struct mq_inflight *inflight,
    struct mq_error *e)
{
	const struct mq_item runs = { { mq_list(MQ_LIST_RUNS, inflight->id),
	    UINT64_MAX } };
	const struct mq_item deadlines = {
		{ mq_list(MQ_LIST_DEADLINES, inflight->id), UINT64_MAX }
	};

	inflight->leased = inflight->waiting = 0;
	if (mq_tree_remove_below(state, runs, e) == -1)
		return -1;
	return mq_tree_remove_below(state, deadlines, e);
}

int
mq_inflight_set(struct mq_state *state, struct mq_inflight *inflight,
    const struct mq_run *run, struct mq_error *e)
{
	struct mq_run old = { .end = run->first };
	int rc = 0;

	if (run->status == MQ_RUN_DONE && run->first == 0 &&
	    run->end == INT64_MAX)
		return remove_all_runs(state, inflight, e);
	while (old.end < run->end &&
	    (rc = mq_inflight_find(state, inflight, old.end, &old, e)) == 1 &&
	    old.first < run->end)
		/*
		 * Add the parts that remain before removing the old run, or its
		 * pages might be freed only to be allocated again.
		 */
		if (change_part(state, inflight, true, old, old.first,
			run->first, e) == -1 ||
		    change_part(state, inflight, true, old, run->end, old.end,
			e) == -1 ||
		    change_part(state, inflight, false, old, old.first, old.end,
			e) == -1)
			return -1;
	return rc == -1 ?
	    -1 :
	    change_part(state, inflight, true, *run, run->first, run->end, e);
}

static int
list_sorted(enum mq_list_kind kind, const struct mq_inflight *inflight,
    const struct mq_run *runs, size_t count, struct mq_buf *items,
    struct mq_error *e)
{
	mq_buf_clear(items);
	for (size_t i = 0; i < count; i++) {
		const struct mq_item item = item_of(kind, inflight, &runs[i]);

		mq_buf_add(items, &item, sizeof(item));
	}
	mq_buf_sort(items, sizeof(struct mq_item), mq_item_order);
	return mq_buf_check(items, e);
}

/*
 * Whether these items, sorted by offset, are all non-empty runs that are not
 * done and do not overlap.
 */
static bool
are_disjoint(const struct mq_item *items, size_t count)
{
	uint64_t end = 0;

	for (size_t i = 0; i < count; i++) {
		const struct mq_run run = run_of(MQ_LIST_RUNS, &items[i], 0);

		if (run.status == MQ_RUN_DONE || run.first < end ||
		    run.first == run.end)
			return false;
		end = run.end;
	}
	return true;
}

static int
add_items(struct mq_state *state, const struct mq_buf *items,
    struct mq_error *e)
{
	const size_t count = MQ_BUF_COUNT(items, struct mq_item);
	int added = 0;

	for (size_t i = 0;
	     added != -1 && i<count; i += added> 0 ? (size_t)added : 1)
		added = mq_tree_add_some(state,
		    MQ_BUF_ITEMS(items, struct mq_item) + i, count - i, e);
	return added == -1 ? -1 : 0;
}

/*
 * If nothing is in flight yet, add the runs a page at a time and return 1.
 * Returns 0 if they have to be set one by one.
 */
static int
bulk_load(struct mq_state *state, struct mq_inflight *inflight,
    const struct mq_run *runs, size_t count, struct mq_buf *items,
    struct mq_error *e)
{
	if (inflight->leased + inflight->waiting > 0)
		return 0;
	if (list_sorted(MQ_LIST_RUNS, inflight, runs, count, items, e) == -1)
		return -1;
	if (!are_disjoint(MQ_BUF_ITEMS(items, struct mq_item), count))
		return 0;
	if (add_items(state, items, e) == -1 ||
	    list_sorted(MQ_LIST_DEADLINES, inflight, runs, count, items, e) ==
		-1 ||
	    add_items(state, items, e) == -1)
		return -1;
	for (size_t i = 0; i < count; i++)
		*(runs[i].status == MQ_RUN_LEASED ?
			&inflight->leased :
			&inflight->waiting) += runs[i].end - runs[i].first;
	return 1;
}

int
mq_inflight_set_all(struct mq_state *state, struct mq_inflight *inflight,
    const struct mq_run *runs, size_t count, struct mq_error *e)
{
	struct mq_buf items = { 0 };
	int rc = count > 1 ?
	    bulk_load(state, inflight, runs, count, &items, e) :
	    0;

	mq_buf_free(&items);
	for (size_t i = 0; rc == 0 && i < count; i++)
		rc = mq_inflight_set(state, inflight, &runs[i], e);
	return rc == -1 ? -1 : 0;
}

int
mq_inflight_put(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, struct mq_inflight *inflight, struct mq_error *e)
{
	const struct mq_key key = mq_key_in(MQ_KIND_INFLIGHT, queue, group);
	const struct mq_key clock_key = mq_key_in(MQ_KIND_CLOCK, queue, group);
	struct mq_items walk = mq_inflight_walk(state, inflight, 0);
	struct mq_run first = { 0 };
	const int found = mq_inflight_next_due(&walk, &first, e);

	if (found == -1)
		return -1;
	if (found == 0)
		return mq_state_remove(state, key, MQ_INFLIGHT_RECORD_SIZE,
			   e) == -1 ?
		    -1 :
		    mq_state_remove(state, clock_key, CLOCK_SIZE, e);
	inflight->first_due_us = first.until_us;
	if (mq_state_put(state, key, inflight, MQ_INFLIGHT_RECORD_SIZE, e) ==
	    -1)
		return -1;
	return mq_state_put(state, clock_key,
	    (uint8_t *)inflight + MQ_INFLIGHT_RECORD_SIZE, CLOCK_SIZE, e);
}
