#include "store/gc/gc_derived.h"

#include <errno.h>
#include <stdio.h>

#include "store/flush.h"
#include "store/index/index_build.h"
#include "store/index/unique_index.h"
#include "store/recover.h"
#include "store/state/snapshot.h"

/*
 * A deleted topic's queues are renamed to this, and then removed without the
 * write lock.
 */
#define DISCARDED "queues.old"

struct gc_derived {
	struct mq_store *store;
	uint64_t histories, position; /* when the state was copied */
};

/*
 * Free one queue's expired entries.  The write lock is taken for each queue
 * separately, so that other writers get a turn.
 */
static int
drop_expired_entries(void *arg, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e)
{
	const struct gc_derived *const gc = arg;
	struct mq_store *const store = gc->store;
	struct mq_queue_state now;
	int rc = 0;

	if (state->first_entry == 0)
		return 0;
	if (mq_store_lock(store, e) == -1)
		return -1;
	/*
	 * Check that the queue still exists: a topic that was created again
	 * since the copy uses the same files.
	 */
	if (store->histories == gc->histories &&
	    store->control->snapshot >= gc->position &&
	    (rc = mq_state_get_queue(&store->state, queue->id, &now, e)) == 1)
		rc = mq_queue_drop_head(&store->queues, queue, state, e);
	mq_store_unlock(store);
	return rc;
}

/*
 * Remove a topic's consume queues if the topic does not exist.  The check and
 * the rename hold the write lock, so that the topic cannot be created in
 * between.
 */
static int
remove_if_deleted(struct mq_store *store, const char *name, struct mq_error *e)
{
	struct mq_topic_state topic;
	char path[MQ_PATH_SIZE];
	int rc;

	(void)snprintf(path, sizeof(path), "queues/%s", name);
	if (mq_store_lock(store, e) == -1)
		return -1;
	rc = mq_state_get_topic(&store->state, mq_bytes_of(name), &topic, e);
	/* A full disk may have no room for the new name. */
	if (rc == 0 && mq_file_rename(&store->dir, path, DISCARDED, e) == -1)
		rc = mq_file_remove(&store->dir, path, e);
	mq_store_unlock(store);
	return rc == 0 ? mq_file_remove(&store->dir, DISCARDED, e) : rc;
}

static int
remove_deleted_topics(struct mq_store *store, struct mq_state *copy,
    struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	int rc = mq_file_remove(&store->dir, DISCARDED, e);

	if (rc == 0 &&
	    (rc = mq_dir_list(&store->dir, "queues", &names, e)) == -1 &&
	    e->code == ENOENT)
		rc = 0;
	while (rc != -1 && (name = mq_names_next(&names, name)) != NULL) {
		struct mq_topic_state topic;

		if ((rc = mq_state_get_topic(copy, mq_bytes_of(name), &topic,
			 e)) == 0)
			rc = remove_if_deleted(store, name, e);
	}
	mq_buf_free(&names);
	return rc == -1 ? -1 : 0;
}

int
mq_gc_derived(struct mq_store *store, const struct mq_liveness *liveness,
    struct mq_error *e)
{
	struct mq_state copy = { 0 };
	struct gc_derived gc = { .store = store };
	int rc;

	/*
	 * Remove the queues that a killed rebuild left.  No rebuild is running,
	 * since we hold the layout lock.
	 */
	if (mq_file_remove(&store->dir, MQ_REBUILD_QUEUES, e) == -1 ||
	    mq_index_gc(store, liveness, e) == -1)
		return -1;
	/* Save a snapshot first: the old one may still refer to the entries. */
	if ((rc = mq_store_flush_state(store, &copy, e)) == 0 &&
	    (rc = mq_snapshot_save_packed(store, &copy, e)) == -1 &&
	    e->status == EX_TEMPFAIL)
		rc = 0;
	gc.histories = store->histories;
	gc.position = mq_table_position(&copy.staged);
	if (rc == 0)
		rc = mq_queues_visit(&copy, drop_expired_entries, &gc, e);
	if (rc == 0)
		rc = remove_deleted_topics(store, &copy, e);
	if (rc == 0)
		rc = mq_unique_index_gc(store, liveness, e);
	mq_queues_close(&store->queues);
	mq_state_free(&copy);
	return rc;
}
