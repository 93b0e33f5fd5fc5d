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
wake_thread(struct mq_append_batcher *c)
{
	struct worker *w = LIST_FIRST(&c->idle);

	if (c->waking > 0 || STAILQ_EMPTY(&c->waiting))
		return;
	if (w != NULL) {
		LIST_REMOVE(w, link);
		w->idle = false;
		c->waking++;
		(void)pthread_cond_signal(&w->wake);
	} else if (c->count < MQ_APPEND_THREADS_MAX && !c->closing) {
		w = &c->workers[c->count];
		if (mq_thread_start(&w->thread, run_worker, w) == 0) {
			c->count++;
			c->waking++;
		}
	}
}

/* Store a topic's queued requests.  Called with the lock held, which it
 * releases meanwhile. */
static void
drain_topic_queue(struct worker *w, struct topic_queue *queue)
{
	struct mq_append_batcher *const c = w->batcher;
	struct mq_append_requests requests = STAILQ_HEAD_INITIALIZER(requests);

	STAILQ_CONCAT(&requests, &queue->requests);
	(void)pthread_mutex_unlock(&c->lock);
	mq_append_thread_store(&w->append_thread, &requests);
	mq_append_thread_flush_if_due(&w->append_thread);
	(void)pthread_mutex_lock(&c->lock);
	if (!STAILQ_EMPTY(&queue->requests)) {
		STAILQ_INSERT_TAIL(&c->waiting, queue, link);
		return;
	}
	mq_map_delete(&c->topic_queues, queue);
}

/* Sleep until woken, or until the thread's handle is due to be flushed or
 * closed.  Called with the lock held. */
static void
wait_for_work(struct worker *w)
{
	struct mq_append_batcher *const c = w->batcher;
	const int64_t due_us = mq_append_thread_due(&w->append_thread);
	int code = 0;

	w->idle = true;
	LIST_INSERT_HEAD(&c->idle, w, link);
	while (w->idle && !c->closing && code == 0)
		code = mq_thread_wait(&w->wake, &c->lock, due_us);
	if (!w->idle) {
		c->waking--;
		return;
	}
	LIST_REMOVE(w, link);
	(void)pthread_mutex_unlock(&c->lock);
	mq_append_thread_flush_if_due(&w->append_thread);
	(void)pthread_mutex_lock(&c->lock);
}

static void *
run_worker(void *arg)
{
	struct worker *const w = arg;
	struct mq_append_batcher *const c = w->batcher;
	struct topic_queue *queue;

	(void)pthread_mutex_lock(&c->lock);
	c->waking--;
	while ((queue = STAILQ_FIRST(&c->waiting)) != NULL || !c->closing) {
		if (queue == NULL) {
			wait_for_work(w);
			continue;
		}
		STAILQ_REMOVE_HEAD(&c->waiting, link);
		wake_thread(c);
		drain_topic_queue(w, queue);
	}
	(void)pthread_mutex_unlock(&c->lock);
	return NULL;
}

int
mq_append_batcher_open(struct mq_append_batcher **opened,
    struct mq_gateway_store *store, struct mq_error *e)
{
	struct mq_append_batcher *const c = malloc(sizeof(*c));
	int code;

	if (c == NULL)
		return mq_fail(e, errno, "start appending");
	*c = (struct mq_append_batcher){ PTHREAD_MUTEX_INITIALIZER, .waking = 1,
		.count = 1 };
	STAILQ_INIT(&c->waiting);
	for (size_t i = 0; i < MQ_APPEND_THREADS_MAX; i++)
		c->workers[i] = (struct worker){ c,
			MQ_APPEND_THREAD_INITIALIZER(store),
			.wake = PTHREAD_COND_INITIALIZER };
	if ((code = mq_thread_start(&c->workers[0].thread, run_worker,
		 c->workers)) != 0) {
		free(c);
		return mq_fail(e, code, "start appending");
	}
	*opened = c;
	return 0;
}

int
mq_append_batcher_close(struct mq_append_batcher *c, struct mq_error *e)
{
	int rc = 0;

	if (c == NULL)
		return 0;
	(void)pthread_mutex_lock(&c->lock);
	c->closing = true;
	for (size_t i = 0; i < c->count; i++)
		(void)pthread_cond_signal(&c->workers[i].wake);
	(void)pthread_mutex_unlock(&c->lock);
	for (size_t i = 0; i < c->count; i++) {
		(void)pthread_join(c->workers[i].thread, NULL);
		if (mq_append_thread_close(&c->workers[i].append_thread, e) ==
		    -1)
			rc = -1;
	}
	free(c);
	return rc;
}

static struct topic_queue *
find_topic_queue(struct mq_append_batcher *c, const char *topic)
{
	struct topic_queue *queue = mq_map_find(&c->topic_queues,
	    mq_bytes_of(topic));

	if (queue != NULL)
		return queue;
	if ((queue = mq_map_add(&c->topic_queues, mq_bytes_of(topic),
		 sizeof(*queue))) == NULL)
		return NULL;
	STAILQ_INIT(&queue->requests);
	STAILQ_INSERT_TAIL(&c->waiting, queue, link);
	return queue;
}

void
mq_append_batcher_post(struct mq_append_batcher *c,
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
	(void)pthread_mutex_lock(&c->lock);
	if ((queue = find_topic_queue(c, request->options.topic)) != NULL)
		STAILQ_INSERT_TAIL(&queue->requests, request, link);
	(void)pthread_mutex_unlock(&c->lock);
	if (queue == NULL) {
		(void)mq_fail(&e, ENOMEM, "append to %s",
		    request->options.topic);
		request->done(request, &e);
	}
}

void
mq_append_batcher_dispatch(struct mq_append_batcher *c)
{
	(void)pthread_mutex_lock(&c->lock);
	wake_thread(c);
	(void)pthread_mutex_unlock(&c->lock);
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
mq_append_batcher_post_and_wait(struct mq_append_batcher *c,
    struct mq_append_request *request, struct mq_error *e)
{
	struct completion completion = { .e = e };

	if (sem_init(&completion.finished, 0, 0) == -1)
		return mq_fail(e, errno, "append to %s",
		    request->options.topic);
	request->done = signal_completion;
	request->arg = &completion;
	mq_append_batcher_post(c, request);
	mq_append_batcher_dispatch(c);
	while (sem_wait(&completion.finished) == -1)
		continue; /* only a signal can make it fail */
	(void)sem_destroy(&completion.finished);
	request->arg = NULL;
	return completion.rc;
}
