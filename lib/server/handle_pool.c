#include "server/handle_pool.h"

#include <errno.h>
#include <stdlib.h>

#include "base/thread.h"
#include "client/dial.h"
#include "cluster/cluster.h"

#define IDLE_MAX 8 /* idle handles of each kind: fail-fast and plain */

/* The timeout of fail-fast handles.  It bounds the wait for a frozen node until
 * the name servers notice. */
#define FAIL_FAST_TIMEOUT_US MQ_SECOND

struct idle_handle {
	struct mq *mq;

	/* When to flush it or, with no flush pending, to close it. */
	int64_t due_us;
};

struct idle_list {
	size_t count;
	struct idle_handle handles[IDLE_MAX]; /* most recently used last */
};

struct mq_handle_pool {
	struct mq_gateway_store *store;
	bool remote, cluster;
	pthread_t thread;

	pthread_mutex_t lock; /* protects the fields below */
	pthread_cond_t change;
	struct idle_list plain, fail_fast;
	int64_t waking_us; /* when the thread wakes next */
	bool closing;
};

static struct mq *
remove_idle(struct idle_list *list, size_t index)
{
	struct mq *const mq = list->handles[index].mq;

	for (list->count--; index < list->count; index++)
		list->handles[index] = list->handles[index + 1];
	return mq;
}

static void
close_and_report(const struct mq_handle_pool *pool, struct mq *mq)
{
	struct mq_error e;

	if (mq_close(mq, &e) == -1)
		mq_notice(&pool->store->options.observer, "%s", e.what);
}

static void
add_idle(struct mq_handle_pool *pool, struct mq *mq, int64_t due_us)
{
	struct idle_list *const list = pool->cluster &&
		mq_cluster_of(mq)->options.fail_fast ?
	    &pool->fail_fast :
	    &pool->plain;

	(void)pthread_mutex_lock(&pool->lock);
	if (list->count < IDLE_MAX) {
		list->handles[list->count++] = (struct idle_handle){ mq,
			due_us };
		mq = NULL;
		if (due_us < pool->waking_us)
			(void)pthread_cond_signal(&pool->change);
	}
	(void)pthread_mutex_unlock(&pool->lock);
	close_and_report(pool, mq);
}

static int64_t
local_due_us(const struct mq *mq)
{
	return mq_sooner(mq_flush_due(mq),
	    mq_clock_steady_us() + MQ_IDLE_CLOSE_US);
}

/* Flush or close an idle handle that is due.  A remote handle is not closed for
 * being idle, since it keeps none of the store's files open here. */
static void
flush_or_close(struct mq_handle_pool *pool, struct mq *mq)
{
	struct mq_error e, again;

	if (!pool->remote && mq_flush_due(mq) == MQ_NEVER) {
		close_and_report(pool, mq);
	} else if (mq_flush(mq, &e) == 0) {
		add_idle(pool, mq, pool->remote ? MQ_NEVER : local_due_us(mq));
	} else {
		mq_notice(&pool->store->options.observer, "%s", e.what);
		(void)mq_close(mq, &again);
	}
}

/* The pool's thread.  It ignores the fail-fast handles, which are only used for
 * reading and so never need a flush. */
static void *
run_pool_thread(void *arg)
{
	struct mq_handle_pool *const pool = arg;

	(void)pthread_mutex_lock(&pool->lock);
	while (!pool->closing) {
		size_t first = 0;
		struct mq *mq;

		pool->waking_us = MQ_NEVER;
		for (size_t i = 0; i < pool->plain.count; i++)
			if (pool->plain.handles[i].due_us < pool->waking_us) {
				pool->waking_us = pool->plain.handles[i].due_us;
				first = i;
			}
		if (mq_clock_steady_us() < pool->waking_us) {
			(void)mq_thread_wait(&pool->change, &pool->lock,
			    pool->waking_us);
			continue;
		}
		mq = remove_idle(&pool->plain, first);
		(void)pthread_mutex_unlock(&pool->lock);
		flush_or_close(pool, mq);
		(void)pthread_mutex_lock(&pool->lock);
	}
	(void)pthread_mutex_unlock(&pool->lock);
	return NULL;
}

int
mq_handle_pool_open(struct mq_handle_pool **opened,
    struct mq_gateway_store *store, struct mq_error *e)
{
	const struct mq_options *const options = &store->options;
	struct mq_handle_pool *const pool = malloc(sizeof(*pool));
	int code;

	if (pool == NULL)
		return mq_fail(e, errno, "open store %s", options->store);
	*pool = (struct mq_handle_pool){ store, mq_is_url(options->store),
		mq_is_cluster_url(options->store),
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.change = PTHREAD_COND_INITIALIZER };
	if ((code = mq_thread_start(&pool->thread, run_pool_thread, pool)) !=
	    0) {
		free(pool);
		return mq_fail(e, code, "open store %s", options->store);
	}
	*opened = pool;
	return 0;
}

static int
close_idle_list(struct idle_list *list, struct mq_error *e)
{
	int rc = 0;

	while (list->count > 0)
		if (mq_close(remove_idle(list, 0), e) == -1)
			rc = -1;
	return rc;
}

int
mq_handle_pool_close(struct mq_handle_pool *pool, struct mq_error *e)
{
	int rc;

	if (pool == NULL)
		return 0;
	(void)pthread_mutex_lock(&pool->lock);
	pool->closing = true;
	(void)pthread_cond_signal(&pool->change);
	(void)pthread_mutex_unlock(&pool->lock);
	(void)pthread_join(pool->thread, NULL);
	rc = close_idle_list(&pool->fail_fast, e);
	if (close_idle_list(&pool->plain, e) == -1)
		rc = -1;
	free(pool);
	return rc;
}

/* Remove a suitable handle from the list, or return NULL.  A brief loan prefers
 * a handle with a flush pending, so that unflushed writes collect in few
 * handles. */
static struct mq *
choose_idle(struct idle_list *list, bool brief)
{
	for (size_t i = list->count; i-- > 0;)
		if ((mq_flush_due(list->handles[i].mq) != MQ_NEVER) == brief)
			return remove_idle(list, i);
	return brief && list->count > 0 ? remove_idle(list, list->count - 1) :
					  NULL;
}

int
mq_handle_pool_get(struct mq_handle_pool *pool, enum mq_handle_kind kind,
    struct mq **mq, struct mq_error *e)
{
	struct mq_options options = pool->store->options;

	if (kind == MQ_HANDLE_FAIL_FAST && pool->cluster) {
		options.fail_fast = true;
		options.timeout_us = mq_sooner(options.timeout_us,
		    FAIL_FAST_TIMEOUT_US);
	}
	(void)pthread_mutex_lock(&pool->lock);
	*mq = choose_idle(options.fail_fast ? &pool->fail_fast : &pool->plain,
	    kind == MQ_HANDLE_BRIEF);
	(void)pthread_mutex_unlock(&pool->lock);
	return *mq != NULL ?
	    0 :
	    mq_gateway_store_open(pool->store, &options, mq, e);
}

void
mq_handle_pool_put(struct mq_handle_pool *pool, struct mq *mq)
{
	add_idle(pool, mq,
	    pool->remote ? mq_clock_steady_us() + MQ_IDLE_FLUSH_US :
			   local_due_us(mq));
}

void
mq_handle_pool_clear(struct mq_handle_pool *pool)
{
	struct idle_list lists[2];

	(void)pthread_mutex_lock(&pool->lock);
	lists[0] = pool->plain;
	lists[1] = pool->fail_fast;
	pool->plain.count = pool->fail_fast.count = 0;
	(void)pthread_mutex_unlock(&pool->lock);
	for (size_t i = 0; i < MQ_COUNT(lists); i++)
		while (lists[i].count > 0)
			close_and_report(pool, remove_idle(&lists[i], 0));
}
