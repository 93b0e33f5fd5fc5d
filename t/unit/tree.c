/* The tree against a bit for each possible item, and the ledger against an
 * array.  FAULT_SEED chooses other random steps. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/clock.h"
#include "model/lease.h"
#include "store/state/inflight.h"

#define LISTS 3
#define LIST_ITEMS 4096U
#define ITEMS (LISTS * LIST_ITEMS)
#define LEAF_ITEMS (MQ_PAGE_WORDS / MQ_ITEM_WORDS)
#define OFFSETS 600

static struct mq_state state;
static struct mq_error error;
static unsigned short chance[3];
static bool present[ITEMS];

static uint32_t
below(uint32_t bound)
{
	return (uint32_t)nrand48(chance) % bound;
}

static int
start_empty(void **unused)
{
	const char *const given = getenv("FAULT_SEED");
	const unsigned long seed = given != NULL ? strtoul(given, NULL, 10) : 1;

	(void)unused;
	print_message("# FAULT_SEED=%lu\n", seed);
	chance[0] = 0;
	chance[1] = (unsigned short)seed;
	chance[2] = (unsigned short)(seed >> 16);
	memset(present, 0, sizeof(present));
	return 0;
}

static int
free_state(void **unused)
{
	(void)unused;
	mq_state_free(&state);
	return 0;
}

/* They rise with n, and each word has its turn to decide the order. */
static struct mq_item
item_at(uint32_t n)
{
	return (struct mq_item){ { mq_list(MQ_LIST_TIMERS, n / LIST_ITEMS),
	    (uint64_t)(n >> 9 & 7) << 61, n >> 6 & 7,
	    (uint64_t)(n >> 3 & 7) << 30, n & 7 } };
}

static void
assert_item(const struct mq_item *item, uint32_t n)
{
	const struct mq_item expected = item_at(n);

	assert_memory_equal(item, &expected, sizeof(expected));
}

static void
set(uint32_t n, bool wanted)
{
	assert_int_equal((wanted ? mq_tree_add : mq_tree_remove)(&state,
			     item_at(n), &error),
	    present[n] != wanted);
	present[n] = wanted;
}

/* The first from n on that is present, or end. */
static uint32_t
next_present(uint32_t n, uint32_t end)
{
	while (n < end && !present[n])
		n++;
	return n;
}

static uint32_t
list_end(uint32_t n)
{
	return (n / LIST_ITEMS + 1) * LIST_ITEMS;
}

static void
check_find(uint32_t from)
{
	const uint32_t n = next_present(from, list_end(from));
	struct mq_item item;

	assert_int_equal(mq_tree_find(&state, item_at(from), &item, &error),
	    n < list_end(from));
	if (n < list_end(from))
		assert_item(&item, n);
}

/* On its way the walk removes so many in a hundred of what it is given. */
static void
check_walk(struct mq_items walk, uint32_t n, uint32_t end, uint32_t removing)
{
	struct mq_item item;

	for (; (n = next_present(n, end)) < end; n++) {
		assert_int_equal(mq_items_next(&walk, &item, &error), 1);
		assert_item(&item, n);
		if (below(100) < removing)
			set(n, false);
	}
	assert_int_equal(mq_items_next(&walk, &item, &error), 0);
}

static void
check_all(uint32_t removing)
{
	check_walk((struct mq_items){ .state = &state }, 0, ITEMS, removing);
	assert_int_equal(mq_tree_is_used(&state, &error),
	    next_present(0, ITEMS) < ITEMS);
}

/* Counts those in use and those that are spare; sets the greatest height. */
static uint64_t
count_pages(uint64_t *height)
{
	struct mq_page page;
	uint64_t count = 0;

	*height = 0;
	for (; mq_state_get(&state, mq_key_at(MQ_KIND_PAGE, count + 1), &page,
		   sizeof(page), &error) == 1;
	     count++)
		*height = mq_max(*height, page.height);
	return count;
}

/* A stretch of neighbours, upwards or downwards, or else scattered ones. */
static void
change_some(bool wanted)
{
	static const uint32_t strides[] = { 1, ITEMS - 1, 3, 1009 };
	const uint32_t stride = strides[below(MQ_COUNT(strides))];
	uint32_t n = below(ITEMS);

	for (uint32_t left = 1 + below(200); left > 0; left--)
		set(n = (n + stride) % ITEMS, wanted);
}

static void
tree_agrees_with_a_model(void **unused)
{
	uint64_t height;

	(void)unused;
	for (uint32_t round = 0; round < 6; round++) {
		for (int step = 0; step < 150; step++) {
			const uint32_t from = below(ITEMS);

			change_some(below(10) < (round % 2 == 0 ? 9 : 3));
			for (int i = 0; i < 10; i++)
				check_find(below(ITEMS));
			if (below(50) == 0)
				check_walk((struct mq_items){ &state,
					       .from = item_at(from) },
				    from, list_end(from), 95);
		}
		check_all(round % 2 == 0 ? 0 : 90 + 2 * round);
		check_all(0);
	}
	assert_false(mq_tree_is_used(&state, &error));
	(void)count_pages(&height);
	assert_true(height >= 2);
}

static void
tree_uses_its_pages_again(void **unused)
{
	uint64_t height, pages = 0;

	(void)unused;
	for (int round = 0; round < 3; round++) {
		for (uint32_t n = 0; n < LIST_ITEMS; n++)
			set(n, true);
		if (round == 0)
			pages = count_pages(&height);
		assert_int_equal(count_pages(&height), pages);
		check_all(100);
	}
	assert_true(pages < LIST_ITEMS / LEAF_ITEMS * 5 / 4);

	set(1, true);
	assert_int_equal(mq_tree_clear(&state, &error), 0);
	present[1] = false;
	check_all(0);
	assert_int_equal(count_pages(&height), 0);
}

static void
tree_drops_the_start_of_a_list(void **unused)
{
	(void)unused;
	for (int step = 0; step < 60; step++) {
		const uint32_t limit = below(ITEMS);

		for (int i = 0; i < 20; i++)
			change_some(true);
		assert_int_equal(mq_tree_remove_below(&state, item_at(limit),
				     &error),
		    0);
		for (uint32_t n = list_end(limit) - LIST_ITEMS; n < limit; n++)
			present[n] = false;
		check_all(0);
	}
	check_all(100);
	check_all(0);
}

/* Each comes just after the last item of a full page. */
static void
tree_stays_small_when_items_fall(void **unused)
{
	uint64_t height;

	(void)unused;
	for (uint32_t n = 0; n < LEAF_ITEMS; n++)
		set(n, true);
	for (uint32_t n = LIST_ITEMS; n > LEAF_ITEMS; n--)
		set(n, true);
	check_all(0);
	assert_true(count_pages(&height) < LIST_ITEMS / 3);
}

static bool
says_the_same(const struct mq_run *a, const struct mq_run *b)
{
	return a->status == b->status && a->attempts == b->attempts &&
	    a->until_us == b->until_us && a->token == b->token;
}

/* Returns how many offsets the run has. */
static uint64_t
check_run(const struct mq_run *run, const struct mq_run model[OFFSETS])
{
	assert_true(run->first < run->end && run->end <= OFFSETS);
	for (uint64_t offset = run->first; offset < run->end; offset++)
		assert_true(says_the_same(run, &model[offset]));
	return run->end - run->first;
}

static void
check_ledger(struct mq_queue_id queue, const struct mq_run model[OFFSETS])
{
	uint64_t counts[MQ_RUN_WAITING + 1] = { 0 }, by_offset = 0, by_time = 0;
	int64_t first_due_us = MQ_NEVER, last_us = 0;
	struct mq_run run = { 0 };
	struct mq_inflight ledger;
	struct mq_items walk;

	for (size_t i = 0; i < OFFSETS; i++) {
		counts[model[i].status]++;
		if (model[i].status != MQ_RUN_DONE)
			first_due_us = mq_sooner(first_due_us,
			    model[i].until_us);
	}
	assert_int_equal(mq_inflight_get(&state, queue, mq_bytes_of("g"),
			     &ledger, &error),
	    counts[MQ_RUN_DONE] < OFFSETS);
	assert_int_equal(ledger.leased, counts[MQ_RUN_LEASED]);
	assert_int_equal(ledger.waiting, counts[MQ_RUN_WAITING]);
	assert_int_equal(ledger.first_due_us, first_due_us);

	for (uint64_t at = 0;
	     mq_inflight_find(&state, &ledger, at, &run, &error) == 1;
	     at = run.end) {
		assert_true(run.first >= at);
		by_offset += check_run(&run, model);
	}
	walk = mq_inflight_walk(&state, &ledger, 0);
	for (; mq_inflight_next_due(&walk, &run, &error) == 1;
	     last_us = run.until_us) {
		assert_true(run.until_us >= last_us);
		by_time += check_run(&run, model);
	}
	assert_int_equal(by_offset, OFFSETS - counts[MQ_RUN_DONE]);
	assert_int_equal(by_time, by_offset);
}

/* With few values to choose from, a run is often set to what it was. */
static struct mq_run
random_run(void)
{
	const uint32_t first = below(OFFSETS);
	const uint32_t length = 1 + below(below(40) == 0 ? 200 : 4);

	return (struct mq_run){ first, mq_min(first + length, OFFSETS),
		(enum mq_run_status)below(3), below(2) * MQ_ATTEMPTS_MAX,
		below(4) * (INT64_MAX / 4), below(2) * UINT64_MAX };
}

static void
set_run(struct mq_queue_id queue, struct mq_run model[OFFSETS],
    struct mq_run run)
{
	struct mq_inflight ledger;

	if (mq_inflight_get(&state, queue, mq_bytes_of("g"), &ledger, &error) ==
	    0)
		ledger.id = 1 + queue.number;
	assert_int_equal(mq_inflight_set(&state, &ledger, &run, &error), 0);
	assert_int_equal(mq_inflight_put(&state, queue, mq_bytes_of("g"),
			     &ledger, &error),
	    0);
	for (uint64_t i = run.first; i < mq_min(run.end, OFFSETS); i++)
		model[i] = run;
}

static void
ledgers_agree_with_arrays(void **unused)
{
	static struct mq_run models[2][OFFSETS];

	(void)unused;
	for (int step = 0; step < 6000; step++) {
		const struct mq_queue_id queue = { 7, below(2) };

		set_run(queue, models[queue.number], random_run());
		if (step % 20 == 0)
			check_ledger(queue, models[queue.number]);
	}
	for (struct mq_queue_id queue = { 7, 0 }; queue.number < 2;
	     queue.number++) {
		check_ledger(queue, models[queue.number]);
		set_run(queue, models[queue.number],
		    (struct mq_run){ .end = INT64_MAX, .status = MQ_RUN_DONE });
		check_ledger(queue, models[queue.number]);
	}
	assert_false(mq_tree_is_used(&state, &error));
}

/* Runs that lie apart go in a page at a time, and any others one by one. */
static void
ledgers_are_filled_at_once(void **unused)
{
	static struct mq_run models[4][OFFSETS], runs[OFFSETS];

	(void)unused;
	for (uint32_t n = 0; n < MQ_COUNT(models); n++) {
		/* So that later ledgers go in among the items of earlier ones.
		 */
		const struct mq_queue_id queue = { 7, n * 3 % 4 };
		struct mq_inflight ledger = { .id = 1 + queue.number };

		for (uint32_t i = 0; i < OFFSETS; i++) {
			runs[i] = random_run();
			if (n > 0) {
				runs[i].first = OFFSETS - 1 - i;
				runs[i].end = OFFSETS - i;
				runs[i].status = MQ_RUN_LEASED + below(2);
			}
			for (uint64_t at = runs[i].first; at < runs[i].end;
			     at++)
				models[queue.number][at] = runs[i];
		}
		assert_int_equal(mq_inflight_set_all(&state, &ledger, runs,
				     OFFSETS, &error),
		    0);
		assert_int_equal(mq_inflight_put(&state, queue,
				     mq_bytes_of("g"), &ledger, &error),
		    0);
	}
	for (uint32_t n = 0; n < MQ_COUNT(models); n++)
		check_ledger((struct mq_queue_id){ 7, n }, models[n]);
}

#define TEST(name) \
	cmocka_unit_test_setup_teardown(name, start_empty, free_state)

int
main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(tree_agrees_with_a_model),
		TEST(tree_uses_its_pages_again),
		TEST(tree_drops_the_start_of_a_list),
		TEST(tree_stays_small_when_items_fall),
		TEST(ledgers_agree_with_arrays),
		TEST(ledgers_are_filled_at_once),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
