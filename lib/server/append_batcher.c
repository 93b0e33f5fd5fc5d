/* Each topic with pending requests has a queue of them, which one append thread
 * at a time empties.  The thread that went idle last is woken first, since its
 * producers are still open. */
#include "server/append_batcher.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/map.h"
#include "base/text.h"
#include "base/thread.h"
#include "server/append_thread.h"

struct topic_queue {
	struct mq_map_entry entry; /* the key is the topic */
	struct mq_append_requests requests;
	STAILQ_ENTRY(topic_queue) link;
};

struct worker {
	struct mq_append_batcher *batcher;
	struct mq_append_thread append_thread;
	pthread_t thread;
	pthread_cond_t wake;
	bool idle;
	LIST_ENTRY(worker) link;
};

struct mq_append_batcher {
	pthread_mutex_t lock;
	struct mq_map topic_queues;
	STAILQ_HEAD(, topic_queue) waiting; /* topics that need a thread */
	LIST_HEAD(, worker) idle;

	/* Threads that were woken or started, and have no topic yet. */
	size_t waking;

	size_t count;
	bool closing;
	struct worker workers[MQ_APPEND_THREADS_MAX];
};

static void *run_worker(void *);

/* Wake or start a thread if a topic is waiting.  If none is available, a busy
 * thread gets to the topic eventually. */
static void
wake_thread(struct mq_append_batcher *batcher)
{
	struct worker *w = LIST_FIRST(&batcher->idle);

	if (batcher->waking > 0 || STAILQ_EMPTY(&batcher->waiting))
		return;
	if (w != NULL) {
		LIST_REMOVE(w, link);
		w->idle = false;
		batcher->waking++;
		(void)pthread_cond_signal(&w->wake);
	} else if (batcher->count < MQ_APPEND_THREADS_MAX &&
	    !batcher->closing) {
		w = &batcher->workers[batcher->count];
		if (mq_thread_start(&w->thread, run_worker, w) == 0) {
			batcher->count++;
			batcher->waking++;
		}
	}
}

/* Store a topic's queued requests.  Called with the lock held, which it
 * releases meanwhile. */
static void
drain_topic_queue(struct worker *w, struct topic_queue *queue)
{
	struct mq_append_batcher *const batcher = w->batcher;
	struct mq_append_requests requests = STAILQ_HEAD_INITIALIZER(requests);

	STAILQ_CONCAT(&requests, &queue->requests);
	(void)pthread_mutex_unlock(&batcher->lock);
	mq_append_thread_store(&w->append_thread, &requests);
	mq_append_thread_flush_if_due(&w->append_thread);
	(void)pthread_mutex_lock(&batcher->lock);
	if (!STAILQ_EMPTY(&queue->requests)) {
		STAILQ_INSERT_TAIL(&batcher->waiting, queue, link);
		return;
	}
	mq_map_delete(&batcher->topic_queues, queue);
}

/* Sleep until woken, or until the thread's handle is due to be flushed or
 * closed.  Called with the lock held. */
static void
wait_for_work(struct worker *w)
{
	struct mq_append_batcher *const batcher = w->batcher;
	const int64_t due_us = mq_append_thread_due(&w->append_thread);
	int code = 0;

	w->idle = true;
	LIST_INSERT_HEAD(&batcher->idle, w, link);
	while (w->idle && !batcher->closing && code == 0)
		code = mq_thread_wait(&w->wake, &batcher->lock, due_us);
	if (!w->idle) {
		batcher->waking--;
		return;
	}
	LIST_REMOVE(w, link);
	(void)pthread_mutex_unlock(&batcher->lock);
	mq_append_thread_flush_if_due(&w->append_thread);
	(void)pthread_mutex_lock(&batcher->lock);
}

static void *
run_worker(void *arg)
{
	struct worker *const w = arg;
	struct mq_append_batcher *const batcher = w->batcher;
	struct topic_queue *queue;

	(void)pthread_mutex_lock(&batcher->lock);
	batcher->waking--;
	while ((queue = STAILQ_FIRST(&batcher->waiting)) != NULL ||
	    !batcher->closing) {
		if (queue == NULL) {
			wait_for_work(w);
			continue;
		}
		STAILQ_REMOVE_HEAD(&batcher->waiting, link);
		wake_thread(batcher);
		drain_topic_queue(w, queue);
	}
	(void)pthread_mutex_unlock(&batcher->lock);
	return NULL;
}

int
mq_append_batcher_open(struct mq_append_batcher **opened,
    struct mq_gateway_store *store, struct mq_error *e)
{
	struct mq_append_batcher *const batcher = malloc(sizeof(*batcher));
	int code;

	if (batcher == NULL)
		return mq_fail(e, errno, "start appending");
	*batcher = (struct mq_append_batcher){ PTHREAD_MUTEX_INITIALIZER,
		.waking = 1, .count = 1 };
	STAILQ_INIT(&batcher->waiting);
	for (size_t i = 0; i < MQ_APPEND_THREADS_MAX; i++)
		batcher->workers[i] = (struct worker){ batcher,
			MQ_APPEND_THREAD_INITIALIZER(store),
			.wake = PTHREAD_COND_INITIALIZER };
	if ((code = mq_thread_start(&batcher->workers[0].thread, run_worker,
		 batcher->workers)) != 0) {
		free(batcher);
		return mq_fail(e, code, "start appending");
	}
	*opened = batcher;
	return 0;
}

int
mq_append_batcher_close(struct mq_append_batcher *batcher, struct mq_error *e)
{
	int rc = 0;

	if (batcher == NULL)
		return 0;
	(void)pthread_mutex_lock(&batcher->lock);
	batcher->closing = true;
	for (size_t i = 0; i < batcher->count; i++)
		(void)pthread_cond_signal(&batcher->workers[i].wake);
	(void)pthread_mutex_unlock(&batcher->lock);
	for (size_t i = 0; i < batcher->count; i++) {
		(void)pthread_join(batcher->workers[i].thread, NULL);
		if (mq_append_thread_close(&batcher->workers[i].append_thread,
			e) == -1)
			rc = -1;
	}
	free(batcher);
	return rc;
}

static struct topic_queue *
find_topic_queue(struct mq_append_batcher *batcher, const char *topic)
{
	struct topic_queue *queue = mq_map_find(&batcher->topic_queues,
	    mq_bytes_of(topic));

	if (queue != NULL)
		return queue;
	if ((queue = mq_map_add(&batcher->topic_queues, mq_bytes_of(topic),
		 sizeof(*queue))) == NULL)
		return NULL;
	STAILQ_INIT(&queue->requests);
	STAILQ_INSERT_TAIL(&batcher->waiting, queue, link);
	return queue;
}

void
mq_append_batcher_post(struct mq_append_batcher *batcher,
    struct mq_append_request *request)
{
	struct mq_error e;
	struct topic_queue *queue;

	request->stored = request->uncertain = 0;
	request->more = false;
	request->ticket.append_thread = NULL;
	if (mq_name_check("topic", request->options.topic, &e) == -1) {
		request->done(request, &e);
		return;
	}
	(void)pthread_mutex_lock(&batcher->lock);
	if ((queue = find_topic_queue(batcher, request->options.topic)) != NULL)
		STAILQ_INSERT_TAIL(&queue->requests, request, link);
	(void)pthread_mutex_unlock(&batcher->lock);
	if (queue == NULL) {
		(void)mq_fail(&e, ENOMEM, "append to %s",
		    request->options.topic);
		request->done(request, &e);
	}
}

void
mq_append_batcher_dispatch(struct mq_append_batcher *batcher)
{
	(void)pthread_mutex_lock(&batcher->lock);
	wake_thread(batcher);
	(void)pthread_mutex_unlock(&batcher->lock);
}

struct completion {
	sem_t finished;
	struct mq_error *e;
	int rc;
};

static void
signal_completion(struct mq_append_request *request,
    const struct mq_error *failure)
{
	struct completion *const completion = request->arg;

	if (failure != NULL) {
		*completion->e = *failure;
		completion->rc = -1;
	}
	(void)sem_post(&completion->finished);
}

int
mq_append_batcher_post_and_wait(struct mq_append_batcher *batcher,
    struct mq_append_request *request, struct mq_error *e)
{
	struct completion completion = { .e = e };

	if (sem_init(&completion.finished, 0, 0) == -1)
		return mq_fail(e, errno, "append to %s",
		    request->options.topic);
	request->done = signal_completion;
	request->arg = &completion;
	mq_append_batcher_post(batcher, request);
	mq_append_batcher_dispatch(batcher);
	while (sem_wait(&completion.finished) == -1)
		continue; /* only a signal can make it fail */
	(void)sem_destroy(&completion.finished);
	request->arg = NULL;
	return completion.rc;
}
