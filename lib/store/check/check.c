#include "store/check/check.h"

#include <errno.h>

#include "log/error_codes.h"
#include "store/check/check_state.h"
#include "store/check/damage.h"
#include "store/check/verify_log.h"
#include "store/gc/liveness.h"
#include "store/lock.h"
#include "store/state/tree.h"

/* Check that each record of table is also in other, with the same value. */
static int
check_subset(const struct mq_table *table, const struct mq_table *other,
    struct mq_error *e)
{
	struct mq_record record, counterpart;
	size_t cursor = 0;
	int rc;

	while ((rc = mq_table_next(table, &cursor, &record, e)) == 1) {
		if (mq_table_find(table, record.key, &record, e) == -1 ||
		    (rc = mq_table_find(other, record.key, &counterpart, e)) ==
			-1)
			return -1;
		if (mq_state_comparable(&record).data != NULL &&
		    (rc == 0 || counterpart.gone ||
			!mq_bytes_equal(mq_state_comparable(&record),
			    mq_state_comparable(&counterpart))))
			return mq_fault(e, MQ_BAD_QUEUE,
			    "the state table differs from the log");
	}
	return rc;
}

/*
 * Compare two trees item by item.  Their pages may differ, since those depend
 * on which frames were replayed.
 */
static int
check_trees(struct mq_state *state, struct mq_state *other, struct mq_error *e)
{
	struct mq_items ours = { .state = state }, theirs = { .state = other };
	struct mq_item item, counterpart;
	int rc, found;

	do {
		if ((rc = mq_items_next(&ours, &item, e)) == -1 ||
		    (found = mq_items_next(&theirs, &counterpart, e)) == -1)
			return -1;
		if (rc != found ||
		    (rc == 1 && memcmp(&item, &counterpart, sizeof(item)) != 0))
			return mq_fault(e, MQ_BAD_QUEUE,
			    "the timers or leases differ from the log");
	} while (rc == 1);
	return 0;
}

/*
 * Check a consume queue.  Each entry's checksum covers its place in the queue,
 * so it only remains to compare the total size and last position with the
 * state.
 */
static int
check_queue(void *arg, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e)
{
	struct mq_store *const store = arg;
	struct mq_entries entries = { &store->queues, &store->state, queue,
		state->first_entry, .end = state->next_entry };
	uint64_t bytes = 0, position = state->last_position;
	const struct mq_entry *entry;
	int rc;

	while ((rc = mq_entries_next(&entries, &entry, e)) == 1) {
		bytes += entry->size;
		position = entry->position;
	}
	if (rc == 0 &&
	    (bytes != state->bytes || position != state->last_position))
		rc = mq_fault(e, MQ_BAD_QUEUE,
		    "a consume queue of topic %s differs from the log",
		    queue->topic);
	return rc == -1 ? mq_liveness_ignore_deleted(store, queue, e) : 0;
}

/*
 * Verify the log, and set or clear the damage mark.  A read error counts as
 * damage.
 */
static int
walk_and_mark(struct mq_verify_log *walk, struct mq_error *e)
{
	const struct mq_store *const store = walk->store;
	const int rc = mq_verify_log(walk, e);
	const bool damaged = walk->damages > 0 || (rc == -1 && e->code == EIO);
	struct mq_error failure;

	if (!store->format.writable || (rc == -1 && !damaged))
		return rc;
	if ((damaged ? mq_damage_mark(&store->dir, &failure) :
		       mq_damage_clear(&store->dir, &failure)) == -1)
		mq_notice(&store->observer, "%s", failure.what);
	return rc;
}

static int
check_once(struct mq_store *store, struct mq_error *e)
{
	struct mq_check_state expected = { .store = store };
	struct mq_verify_log walk = { .frame = mq_check_state_frame,
		.arg = &expected,
		.work = "checking" };
	struct mq_state state = { 0 };
	int rc = -1;

	if (mq_store_refresh(store, e) == -1 ||
	    mq_store_copy_state(store, &state, e) == -1 ||
	    mq_verify_log_init(&walk, store, e) == -1)
		goto out;
	if (store->damage.status == 0)
		walk.floor = walk.limit = mq_table_position(&state.staged);
	if (walk_and_mark(&walk, e) == -1)
		goto out;
	if (walk.damages > 0)
		rc = 1;
	else if (mq_state_put_tail(&expected.state, &expected.tail, e) == 0 &&
	    check_subset(&expected.state.staged, &state.staged, e) == 0 &&
	    check_subset(&state.staged, &expected.state.staged, e) == 0 &&
	    check_trees(&state, &expected.state, e) == 0)
		rc = mq_queues_visit(&state, check_queue, store, e);
out:
	mq_check_state_free(&expected);
	mq_state_free(&state);
	return rc;
}

int
mq_store_check(struct mq_store *store, struct mq_error *e)
{
	int tries = 0, rc;

	if (mq_layout_lock(store, MQ_LAYOUT_READ, e) == -1)
		return -1;
	while ((rc = check_once(store, e)) == -1) {
		const bool derived = e->code == MQ_BAD_TABLE ||
		    e->code == MQ_BAD_QUEUE;

		if (derived)
			mq_notice(&store->observer, "%s; %s", e->what,
			    store->format.writable ?
				"rebuilding it from the log" :
				"mq-index --rebuild mends it");
		if (derived && !store->format.writable)
			rc = 1;
		if (rc == 1 || !mq_store_recover_from_error(store, &tries, e))
			break;
	}
	mq_layout_unlock(store);
	return rc;
}
