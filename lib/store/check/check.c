#include "store/check/check.h"

#include <errno.h>

#include "log/error_codes.h"
#include "store/check/check_state.h"
#include "store/check/damage.h"
#include "store/check/verify_log.h"
#include "store/gc/liveness.h"
#include "store/lock.h"
#include "store/state/tree.h"

/* Is each record of one table in the other, and the same? */
static int
check_within(const struct mq_table *table, const struct mq_table *other,
    struct mq_error *e)
{
	struct mq_record record, twin;
	size_t cursor = 0;
	int rc;

	while ((rc = mq_table_next(table, &cursor, &record, e)) == 1) {
		if (mq_table_find(table, record.key, &record, e) == -1 ||
		    (rc = mq_table_find(other, record.key, &twin, e)) == -1)
			return -1;
		if (mq_state_lasting(&record).data != NULL &&
		    (rc == 0 || twin.gone ||
			!mq_bytes_equal(mq_state_lasting(&record),
			    mq_state_lasting(&twin))))
			return mq_fault(e, MQ_BAD_QUEUE,
			    "the state table differs from the log");
	}
	return rc;
}

/* Their pages depend on the frames that were left to be replayed. */
static int
check_trees(struct mq_state *state, struct mq_state *other, struct mq_error *e)
{
	struct mq_items ours = { .state = state }, theirs = { .state = other };
	struct mq_item item, twin;
	int rc, found;

	do {
		if ((rc = mq_items_next(&ours, &item, e)) == -1 ||
		    (found = mq_items_next(&theirs, &twin, e)) == -1)
			return -1;
		if (rc != found ||
		    (rc == 1 && memcmp(&item, &twin, sizeof(item)) != 0))
			return mq_fault(e, MQ_BAD_QUEUE,
			    "the timers or leases differ from the log");
	} while (rc == 1);
	return 0;
}

/* Entries vouch for their own place; their sizes must add up to the log's. */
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
	return rc == -1 ? mq_census_excuse(store, queue, e) : 0;
}

/* A log that the disk cannot read is damaged too. */
static int
walk_and_mark(struct mq_walk *walk, struct mq_error *e)
{
	const struct mq_store *const store = walk->store;
	const int rc = mq_walk(walk, e);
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
	struct mq_shadow shadow = { .store = store };
	struct mq_walk walk = {
		.frame = mq_shadow_frame, .arg = &shadow, .work = "checking"
	};
	struct mq_state state = { 0 };
	int rc = -1;

	if (mq_store_refresh(store, e) == -1 ||
	    mq_store_copy_state(store, &state, e) == -1 ||
	    mq_walk_of_view(&walk, store, e) == -1)
		goto out;
	if (store->damage.status == 0)
		walk.floor = walk.limit = mq_table_position(&state.staged);
	if (walk_and_mark(&walk, e) == -1)
		goto out;
	if (walk.damages > 0)
		rc = 1;
	else if (mq_state_put_tail(&shadow.state, &shadow.tail, e) == 0 &&
	    check_within(&shadow.state.staged, &state.staged, e) == 0 &&
	    check_within(&state.staged, &shadow.state.staged, e) == 0 &&
	    check_trees(&state, &shadow.state, e) == 0)
		rc = mq_queues_visit(&state, check_queue, store, e);
out:
	mq_shadow_free(&shadow);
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
		if (rc == 1 || !mq_store_heal(store, &tries, e))
			break;
	}
	mq_layout_unlock(store);
	return rc;
}
