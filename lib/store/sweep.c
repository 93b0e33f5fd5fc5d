#include "store/sweep.h"

#include <errno.h>
#include <stdio.h>

#include "store/flush.h"
#include "store/index_build.h"
#include "store/snapshot.h"
#include "store/unique_index.h"

static int
drop_head(void *arg, const struct mq_queue *queue,
    const struct mq_queue_state *state, struct mq_error *e)
{
	struct mq_store *const store = arg;
	struct mq_queue_state now;
	/* A topic made again since has the same files. */
	const int found = mq_state_get_queue(&store->state, queue->id, &now, e);

	return found == 1 ?
	    mq_queue_drop_head(&store->queues, queue, state, e) :
	    found;
}

/* Under the write lock, or a topic of that name could come meanwhile. */
static int
remove_deleted_topics(struct mq_store *store, struct mq_error *e)
{
	struct mq_buf names = { 0 };
	const char *name = NULL;
	int rc = mq_dir_list(&store->dir, "queues", &names, e);

	if (rc == -1 && e->code == ENOENT)
		rc = 0;
	while (rc != -1 && (name = mq_names_next(&names, name)) != NULL) {
		struct mq_topic_state topic;
		char path[MQ_PATH_SIZE];

		(void)snprintf(path, sizeof(path), "queues/%s", name);
		rc = mq_state_get_topic(&store->state, mq_bytes_of(name),
		    &topic, e);
		if (rc == 0)
			rc = mq_file_remove(&store->dir, path, e);
	}
	mq_buf_free(&names);
	return rc == -1 ? -1 : 0;
}

int
mq_store_sweep(struct mq_store *store, const struct mq_census *census,
    struct mq_error *e)
{
	struct mq_state copy = { 0 };
	uint64_t histories;
	int rc;

	if (mq_index_sweep(store, census, e) == -1)
		return -1;
	/* Entries go only once no snapshot counts on them. */
	if ((rc = mq_store_flush_state(store, &copy, e)) == 0 &&
	    (rc = mq_snapshot_save_packed(store, &copy, e)) == -1 &&
	    e->status == EX_TEMPFAIL)
		rc = 0;
	histories = store->histories;
	if (rc == 0 && (rc = mq_store_lock(store, e)) == 0) {
		if (store->histories == histories &&
		    store->control->snapshot >= mq_table_position(&copy.staged))
			rc = mq_queues_visit(&copy, drop_head, store, e);
		if (rc == 0)
			rc = remove_deleted_topics(store, e);
		if (rc == 0)
			rc = mq_unique_index_sweep(store, census, e);
		mq_queues_close(&store->queues);
		mq_store_unlock(store);
	}
	mq_state_free(&copy);
	return rc;
}
