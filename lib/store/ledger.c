#include "store/ledger.h"

#define SKEW_MAX_US ((uint64_t)INT64_MAX)

/* A run is an item in each of two lists, with the same words in two orders.
 * Its length, attempts and status share one. */
static struct mq_item
item_of(enum mq_list_kind kind, const struct mq_ledger *ledger,
    const struct mq_run *run)
{
	const bool by_offset = kind == MQ_LIST_RUNS;
	const uint64_t until = (uint64_t)run->until_us + ledger->skew_us;

	return (struct mq_item){ { mq_list(kind, ledger->id),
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
mq_ledger_get(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, struct mq_ledger *ledger, struct mq_error *e)
{
	const int found = mq_state_get(state,
	    mq_key_in(MQ_KIND_LEDGER, queue, group), ledger, sizeof(*ledger),
	    e);

	if (found != 1)
		ledger->first_due_us = MQ_NEVER;
	return found;
}

bool
mq_ledger_follow_clock(struct mq_ledger *ledger, int64_t now_us)
{
	const uint64_t now = (uint64_t)now_us,
		       then = (uint64_t)ledger->clock_us;
	uint64_t skew_us = ledger->skew_us;

	if (mq_ledger_is_ahead(ledger, now_us))
		skew_us += mq_min(then - now, SKEW_MAX_US - skew_us);
	else if (skew_us > 0 && now_us > ledger->clock_us &&
	    now - then >= skew_us)
		skew_us = 0;
	else
		return false;
	ledger->first_due_us = (int64_t)((uint64_t)ledger->first_due_us +
	    ledger->skew_us - skew_us);
	ledger->skew_us = skew_us;
	ledger->clock_us = now_us;
	return true;
}

int
mq_ledger_find(struct mq_state *state, const struct mq_ledger *ledger,
    uint64_t offset, struct mq_run *run, struct mq_error *e)
{
	struct mq_item item = { { mq_list(MQ_LIST_RUNS, ledger->id),
	    offset + 1 } };
	const int found = ledger->leased + ledger->waiting == 0 ?
	    0 :
	    mq_tree_find(state, item, &item, e);

	if (found == 1)
		*run = run_of(MQ_LIST_RUNS, &item, ledger->skew_us);
	return found;
}

struct mq_items
mq_ledger_walk(struct mq_state *state, const struct mq_ledger *ledger,
    int64_t from_us)
{
	return (struct mq_items){ state,
		.from.word = { mq_list(MQ_LIST_DEADLINES, ledger->id),
		    from_us > 0 ? (uint64_t)from_us + ledger->skew_us : 0 },
		.context = ledger->skew_us };
}

int
mq_ledger_next_due(struct mq_items *walk, struct mq_run *run,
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
change(struct mq_state *state, struct mq_ledger *ledger, bool add,
    struct mq_run run, uint64_t first, uint64_t end, struct mq_error *e)
{
	int (*const apply)(struct mq_state *, struct mq_item,
	    struct mq_error *) = add ? mq_tree_add : mq_tree_remove;
	uint64_t *const count = run.status == MQ_RUN_LEASED ? &ledger->leased :
							      &ledger->waiting;

	if (first >= end || run.status == MQ_RUN_DONE)
		return 0;
	run.first = first;
	run.end = end;
	*count = add ? *count + (end - first) : *count - (end - first);
	if (apply(state, item_of(MQ_LIST_RUNS, ledger, &run), e) == -1 ||
	    apply(state, item_of(MQ_LIST_DEADLINES, ledger, &run), e) == -1)
		return -1;
	return 0;
}

int
mq_ledger_set(struct mq_state *state, struct mq_ledger *ledger,
    const struct mq_run *run, struct mq_error *e)
{
	struct mq_run old = { .end = run->first };
	int rc = 0;

	while (old.end < run->end &&
	    (rc = mq_ledger_find(state, ledger, old.end, &old, e)) == 1 &&
	    old.first < run->end)
		/* The rest first, or the pages would be freed and made again.
		 */
		if (change(state, ledger, true, old, old.first, run->first,
			e) == -1 ||
		    change(state, ledger, true, old, run->end, old.end, e) ==
			-1 ||
		    change(state, ledger, false, old, old.first, old.end, e) ==
			-1)
			return -1;
	return rc == -1 ?
	    -1 :
	    change(state, ledger, true, *run, run->first, run->end, e);
}

int
mq_ledger_put(struct mq_state *state, struct mq_queue_id queue,
    struct mq_bytes group, struct mq_ledger *ledger, struct mq_error *e)
{
	const struct mq_key key = mq_key_in(MQ_KIND_LEDGER, queue, group);
	struct mq_items walk = mq_ledger_walk(state, ledger, 0);
	struct mq_run first;
	const int found = mq_ledger_next_due(&walk, &first, e);

	if (found != 1)
		return found == -1 ?
		    -1 :
		    mq_state_remove(state, key, sizeof(*ledger), e);
	ledger->first_due_us = first.until_us;
	return mq_state_put(state, key, ledger, sizeof(*ledger), e);
}
