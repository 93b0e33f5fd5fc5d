#include "store/state_commit.h"

#include "log/error_codes.h"
#include "store/view.h"

/*
 * Replace the shared table's file with copy, map the new file, and free copy.
 */
static int
replace_table(struct mq_store *store, struct mq_table *copy, struct mq_error *e)
{
	const struct mq_bytes used = mq_table_used(copy);
	int rc = mq_file_replace(&store->dir, MQ_TABLE_FILE, used,
	    copy->size - used.size, false, e);

	mq_table_free(copy);
	if (rc == -1)
		return -1;
	store->control->table_version++;
	if ((rc = mq_view_map_table(store, e)) != 1)
		store->view = MQ_VIEW_NONE;
	if (rc == 0)
		return mq_fault(e, MQ_BAD_TABLE, "the state table is damaged");
	return rc == -1 ? -1 : 0;
}

int
mq_state_commit_prepare(struct mq_store *store, struct mq_error *e)
{
	struct mq_state *const state = &store->state;
	struct mq_room room = { 0 },
		       all = { 0, mq_table_used(&state->staged).size };
	struct mq_record record;
	struct mq_table larger;
	size_t cursor = 0;
	int rc;

	/* Stop if our mapping is private: others must see control->writing. */
	if (mq_dir_check_mappings(&store->dir, e) == -1)
		return -1;
	for (; (rc = mq_table_next(&state->staged, &cursor, &record, e)) == 1;
	     all.records++)
		if (mq_table_measure(&state->shared, &record, &room, e) == -1)
			return -1;
	/* A record that was staged at two sizes needs room for both. */
	room.bytes += state->topics_changed ? all.bytes : 0;
	if (rc == -1 || mq_table_fits(&state->shared, room))
		return rc;
	/*
	 * Ask for room for every staged record: the copy drops deleted records,
	 * whose space the measurement above counted on reusing.
	 */
	if (mq_table_expand(&state->shared, all, false, &larger, e) == -1)
		return -1;
	return replace_table(store, &larger, e);
}

int
mq_store_compact(struct mq_store *store, struct mq_error *e)
{
	struct mq_table copy = { 0 };
	int rc;

	if (mq_store_lock(store, e) == -1)
		return -1;
	rc = mq_table_expand(&store->state.shared, (struct mq_room){ 0 }, false,
	    &copy, e);
	if (rc == 0 && copy.size < store->state.shared.size / 2) {
		store->control->writing = 1;
		if ((rc = replace_table(store, &copy, e)) == 0)
			store->control->writing = 0;
	}
	mq_table_free(&copy);
	mq_store_unlock(store);
	return rc;
}

int
mq_state_commit(struct mq_store *store, bool epoch_due, struct mq_error *e)
{
	struct mq_control *const control = store->control;
	struct mq_state *const state = &store->state;
	struct mq_record record;
	size_t cursor = 0;
	int rc;

	control->sequence++;
	while ((rc = mq_table_next(&state->staged, &cursor, &record, e)) == 1)
		if (mq_table_find(&state->staged, record.key, &record, e) ==
			-1 ||
		    mq_table_put(&state->shared, &record, e) == -1)
			break;
	if (rc == 0) {
		mq_table_set_position(&state->shared, store->unit.end);
		control->end = store->seen_end = store->unit.end;
		control->topics_version += state->topics_changed;
		control->sequence++;
		control->epoch_due = epoch_due;
		control->writing = 0;
	}
	if (mq_dir_check_mappings(&store->dir, e) == 0 && rc == 0)
		return 0;
	/*
	 * The sequence is left odd, which forces a recovery, and that will find
	 * the unit in the log.  Clear the code so that the caller does not
	 * retry and write the unit twice.
	 */
	e->code = 0;
	return -1;
}
