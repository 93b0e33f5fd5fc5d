#include "broker/async/indexer.h"

#include "base/thread.h"

static void *
run_thread(void *arg)
{
	struct mq_indexer *const indexer = arg;

	if (mq_store_refresh(&indexer->store, &indexer->failure) == -1)
		mq_unique_file_close(&indexer->index.file);
	else if (mq_unique_index_update(&indexer->index, &indexer->failure) ==
	    0)
		indexer->failure.status = 0;
	mq_store_close(&indexer->store);
	indexer->done = true;
	return NULL;
}

static int
start_update(struct mq_indexer *indexer, const struct mq_unique_index *index,
    struct mq_error *e)
{
	int code;

	if (mq_store_open_again(&indexer->store, index->file.store, e) == -1)
		return -1;
	indexer->index = *index;
	indexer->index.file.store = &indexer->store;
	indexer->done = false;
	if ((code = mq_thread_start(&indexer->thread, run_thread, indexer)) !=
	    0) {
		mq_store_close(&indexer->store);
		return mq_fail(e, code, "start a thread to index unique ids");
	}
	indexer->started = true;
	return 0;
}

int
mq_indexer_offer(struct mq_indexer *indexer, struct mq_unique_index *index,
    struct mq_error *e)
{
	int rc = -1;

	if (indexer->started && !indexer->done) {
		rc = 0;
	} else {
		mq_indexer_end(indexer);
		if (indexer->failure.status != 0 &&
		    indexer->index.file.generation == index->file.generation)
			*e = indexer->failure;
		else if (start_update(indexer, index, e) == 0)
			return 0;
		indexer->failure.status = 0;
	}
	mq_unique_file_close(&index->file);
	return rc;
}

void
mq_indexer_end(struct mq_indexer *indexer)
{
	if (indexer->started)
		(void)pthread_join(indexer->thread, NULL);
	indexer->started = false;
}
