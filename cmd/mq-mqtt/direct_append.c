#include "direct_append.h"

static void
copy_failure(struct mq_append_request *append, const struct mq_error *failure)
{
	if (failure != NULL)
		*(struct mq_error *)append->arg = *failure;
}

static void
maintain_and_unlock(struct direct_append *direct, int64_t *due_us)
{
	mq_append_thread_flush_if_due(&direct->append_thread);
	*due_us = mq_append_thread_due(&direct->append_thread);
	(void)pthread_mutex_unlock(&direct->lock);
}

int
direct_append_submit(struct direct_append *direct,
    struct mq_append_batcher *batcher, struct mq_append_request *append,
    int64_t *due_us, struct mq_error *e)
{
	struct mq_append_requests requests = STAILQ_HEAD_INITIALIZER(requests);

	*due_us = MQ_NEVER;
	if (pthread_mutex_trylock(&direct->lock) != 0)
		return mq_append_batcher_post_and_wait(batcher, append, e);
	append->stored = append->uncertain = 0;
	append->ticket.append_thread = NULL;
	append->done = copy_failure;
	append->arg = e;
	STAILQ_INSERT_TAIL(&requests, append, link);
	mq_append_thread_store(&direct->append_thread, &requests);
	maintain_and_unlock(direct, due_us);
	return append->stored == append->count ? 0 : -1;
}

/* If a client holds the lock, that client does the work when it unlocks. */
void
direct_append_maintain(struct direct_append *direct, int64_t *due_us)
{
	*due_us = MQ_NEVER;
	if (pthread_mutex_trylock(&direct->lock) == 0)
		maintain_and_unlock(direct, due_us);
}

int
direct_append_close(struct direct_append *direct, struct mq_error *e)
{
	int rc;

	if (pthread_mutex_trylock(&direct->lock) != 0)
		return mq_refuse(e, EX_TEMPFAIL,
		    "a client is still waiting for the store");
	rc = mq_append_thread_close(&direct->append_thread, e);
	(void)pthread_mutex_unlock(&direct->lock);
	return rc;
}
