/* The engine's thread for what waits on the disk: opening the store, and
 * flushing it through a handle of its own.
 *
 * Flushes are numbered rounds.  A round that succeeds has made durable all that
 * was in the log when it started, whoever wrote it. */
#ifndef MQ_BROKER_ASYNC_FLUSHER_H
#define MQ_BROKER_ASYNC_FLUSHER_H

#include <pthread.h>

#include "async/async.h"
#include "store/store.h"

/* What the thread has done since it was last asked. */
struct mq_flusher_news {
	/* The result of mq_flusher_open: a handle, or else an error. */
	bool open_ended;
	struct mq *opened;

	uint64_t succeeded, failed; /* the last such rounds, or 0 */

	/* A sync failed, or the store is gone.  No round follows until the
	 * store is opened again. */
	bool stopped;
	struct mq_error error;
};

struct mq_flusher {
	struct mq_async *async;
	pthread_t thread;
	bool running;

	_Atomic uint64_t started; /* the last round that was */
	atomic_bool has_news;

	/* The caller's: the last rounds that it has requested and scheduled. */
	uint64_t requested, scheduled;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t change;
	bool open_wanted, close_wanted, exit_wanted;
	bool found;	/* as in struct mq_async */
	int64_t due_us; /* when to start the next round, or MQ_NEVER */
	struct mq_flusher_news news;

	/* The thread's own. */
	struct mq_store store;
	bool store_is_open;
};

void mq_flusher_init(struct mq_flusher *f, struct mq_async *async);

/* Have the store opened, starting the thread if necessary. */
int mq_flusher_open(struct mq_flusher *f, struct mq_error *e);

/* Give up the store after any flush that is due, and discard the news.  Later
 * writes get a higher round than any earlier one did. */
void mq_flusher_close(struct mq_flusher *f);

/* The first round that will cover what has been written so far. */
static inline uint64_t
mq_flusher_next_round(const struct mq_flusher *f)
{
	return f->started + 1;
}

/* Have this round start now, or the next one by the given time. */
void mq_flusher_request(struct mq_flusher *f, uint64_t round);
void mq_flusher_schedule(struct mq_flusher *f, int64_t due_us);

/* Returns false if there is no news.  The thread wakes the engine for any. */
bool mq_flusher_take_news(struct mq_flusher *f, struct mq_flusher_news *news);

/* End the thread after any flush that is due.  Fails if the last round did, and
 * that is news. */
int mq_flusher_end(struct mq_flusher *f, struct mq_error *e);

#endif
