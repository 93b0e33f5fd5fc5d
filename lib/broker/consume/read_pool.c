#include "broker/consume/read_pool.h"

#include <errno.h>
#include <stdlib.h>

#include <bsd/string.h>

/* Larger buffers are freed as soon as they have no user. */
#define KEPT_BYTES (2 * MQ_MIB)

static bool
is_large(const struct mq_log *log, const struct mq_unpacker *unpacker)
{
	return log->window.capacity + unpacker->plain.capacity > KEPT_BYTES;
}

static void
free_log(struct mq_pooled_log *pooled)
{
	mq_log_close(&pooled->log);
	mq_unpack_free(&pooled->unpacker);
	free(pooled);
}

void
mq_read_pool_release(struct mq_pooled_log **held)
{
	struct mq_pooled_log *const pooled = *held;

	*held = NULL;
	if (pooled == NULL || --pooled->users > 0)
		return;
	if (!pooled->in_pool) {
		free_log(pooled);
	} else if (is_large(&pooled->log, &pooled->unpacker)) {
		mq_buf_free(&pooled->log.window);
		mq_buf_free(&pooled->unpacker.plain);
		pooled->unpacked = false;
	}
}

/* Take a log out of the pool.  Its users keep its window, and *files gets the
 * rest. */
static void
leave_to_users(struct mq_pooled_log *pooled, struct mq_log *files)
{
	*files = pooled->log;
	mq_log_init(&pooled->log, files->dir);
	pooled->log.window = files->window;
	pooled->log.window_start = files->window_start;
	files->window = (struct mq_buf){ 0 };
	pooled->in_pool = false;
}

/* The ways to use a place in the pool for a frame, from worst to best. */
enum fit {
	IN_USE,
	UNUSED,
	EMPTY,
	CALLERS_LAST, /* its buffer is likely to be in the processor's cache */
	HAS_BYTES,
	HAS_FRAME
};

static enum fit
fit_of(const struct mq_pooled_log *pooled, const struct mq_store *store,
    const struct mq_entry *entry, bool may_share, bool callers_last)
{
	bool current;

	if (pooled == NULL)
		return EMPTY;
	current = pooled->view == store->views;
	if (may_share && current && pooled->unpacked &&
	    pooled->unpacker.frame.position == entry->position)
		return HAS_FRAME;
	if (pooled->users > 0)
		return IN_USE;
	if (current &&
	    mq_log_has_cached(&pooled->log, entry->position, entry->size))
		return HAS_BYTES;
	return callers_last ? CALLERS_LAST : UNUSED;
}

static int
replace_log(struct mq_pooled_log **place, struct mq_store *store,
    struct mq_error *e)
{
	struct mq_pooled_log *const fresh = calloc(1, sizeof(*fresh));

	if (fresh == NULL)
		return mq_fail(e, errno, "read store %s", store->dir.path);
	mq_log_init(&fresh->log, &store->dir);
	fresh->in_pool = true;
	if (*place != NULL) {
		fresh->view = (*place)->view;
		leave_to_users(*place, &fresh->log);
	}
	*place = fresh;
	return 0;
}

int
mq_read_pool_log(struct mq_read_pool *pool, struct mq_store *store,
    const struct mq_entry *entry, bool may_share, struct mq_pooled_log **held,
    struct mq_error *e)
{
	size_t last = MQ_POOL_LOGS, best = 0;
	enum fit best_fit = IN_USE;
	struct mq_pooled_log *pooled;

	for (size_t i = 0; *held != NULL && i < MQ_POOL_LOGS; i++)
		last = pool->logs[i] == *held ? i : last;
	mq_read_pool_release(held);
	for (size_t i = 0; i < MQ_POOL_LOGS && best_fit != HAS_FRAME; i++) {
		const enum fit fit = fit_of(pool->logs[i], store, entry,
		    may_share, i == last);

		if (fit > best_fit ||
		    (fit == best_fit && fit != EMPTY &&
			pool->logs[i]->last_use < pool->logs[best]->last_use)) {
			best = i;
			best_fit = fit;
		}
	}
	if ((best_fit == IN_USE || best_fit == EMPTY) &&
	    replace_log(&pool->logs[best], store, e) == -1)
		return -1;
	pooled = *held = pool->logs[best];
	if (pooled->view != store->views)
		mq_log_close(&pooled->log);
	pooled->view = store->views;
	pooled->unpacked = best_fit == HAS_FRAME;
	pooled->log.cached_only = pool->cached_only;
	pooled->last_use = ++pool->uses;
	if (!pooled->unpacked)
		pooled->filled = pooled->last_use;
	pooled->users++;
	return 0;
}

struct mq_pooled_log *
mq_read_pool_regain(struct mq_read_pool *pool, uint64_t filled)
{
	for (size_t i = 0; i < MQ_POOL_LOGS; i++) {
		struct mq_pooled_log *const pooled = pool->logs[i];

		if (pooled != NULL && pooled->unpacked &&
		    pooled->filled == filled) {
			pooled->last_use = ++pool->uses;
			pooled->users++;
			return pooled;
		}
	}
	return NULL;
}

static bool
reads_queue(const struct mq_pooled_reader *pooled, struct mq_queue_id queue,
    const char *group)
{
	const struct mq_queue_id *const id =
	    &pooled->reader.queue_reader.queue.id;

	return id->generation == queue.generation &&
	    id->number == queue.number && strcmp(pooled->group, group) == 0;
}

struct mq_offset_reader *
mq_read_pool_reader(struct mq_read_pool *pool, struct mq_store *store,
    struct mq_queue_id queue, const char *group, struct mq_error *e)
{
	const char *const name = group != NULL ? group : "";
	struct mq_pooled_reader **place = &pool->readers[0], *pooled;

	for (size_t i = 0; i < MQ_POOL_READERS; i++) {
		pooled = pool->readers[i];
		if (pooled == NULL || reads_queue(pooled, queue, name)) {
			place = &pool->readers[i];
			break;
		}
		if (pooled->last_use < (*place)->last_use)
			place = &pool->readers[i];
	}
	if (*place == NULL) {
		if ((*place = calloc(1, sizeof(**place))) == NULL) {
			(void)mq_fail(e, errno, "read store %s",
			    store->dir.path);
			return NULL;
		}
		mq_offset_reader_init(&(*place)->reader, store, NULL);
	}
	pooled = *place;
	if (strcmp(pooled->group, name) != 0) {
		/* The frame may be private to the other group. */
		pooled->reader.unpacking = false;
		(void)strlcpy(pooled->group, name, sizeof(pooled->group));
	}
	pooled->reader.group = group != NULL ? pooled->group : NULL;
	pooled->reader.filter = NULL;
	pooled->reader.log.cached_only = pool->cached_only;
	pooled->last_use = ++pool->uses;
	return &pooled->reader;
}

/* A frame with messages left is kept, or each lease of one would read it all.
 */
void
mq_read_pool_trim(struct mq_offset_reader *reader)
{
	if (!is_large(&reader->log, &reader->unpacker) ||
	    (reader->unpacking &&
		reader->unpacker.index < reader->unpacker.head.count))
		return;
	mq_buf_free(&reader->log.window);
	mq_buf_free(&reader->unpacker.plain);
	reader->unpacking = false;
}

void
mq_read_pool_clear(struct mq_read_pool *pool)
{
	for (size_t i = 0; i < MQ_POOL_LOGS; i++) {
		struct mq_pooled_log *const pooled = pool->logs[i];
		struct mq_log files;

		if (pooled != NULL && pooled->users > 0) {
			leave_to_users(pooled, &files);
			mq_log_close(&files);
		} else if (pooled != NULL) {
			free_log(pooled);
		}
		pool->logs[i] = NULL;
	}
	for (size_t i = 0; i < MQ_POOL_READERS; i++) {
		if (pool->readers[i] != NULL)
			mq_offset_reader_free(&pool->readers[i]->reader);
		free(pool->readers[i]);
		pool->readers[i] = NULL;
	}
}

struct mq_read_pool *
mq_read_pool_of(struct mq *mq, struct mq_error *e)
{
	if (mq->pool == NULL &&
	    (mq->pool = calloc(1, sizeof(*mq->pool))) == NULL)
		(void)mq_fail(e, errno, "read store %s", mq->store.dir.path);
	return mq->pool;
}

void
mq_read_pool_free(struct mq_read_pool *pool)
{
	if (pool != NULL)
		mq_read_pool_clear(pool);
	free(pool);
}

int
mq_read_pool_refresh(struct mq_read_pool *pool, struct mq_store *store,
    struct mq_error *e)
{
	if (pool == NULL || !pool->checks_once)
		return mq_store_refresh(store, e);
	if (pool->checked_view == store->views && store->view == MQ_VIEW_SHARED)
		return 0;
	if (mq_store_refresh(store, e) == -1)
		return -1;
	pool->checked_view = store->views;
	return 0;
}
